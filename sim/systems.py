"""A `System` on the compiled simulator."""

from typing import Any

from streamhw.rtl.shell.top import KernelSystem
from streamhw.sim.driver import longest_silence
from streamhw.sim.system import SystemSimulator
from streamhw.sim.verilator import blocks_of

_LEAST_TIMEOUT = 1 << 22


def compiled_simulator(system: KernelSystem, **options: Any) -> SystemSimulator:
    """The options are those of `SystemSimulator`."""
    options.setdefault("timeout_cycles", max(_LEAST_TIMEOUT, timeout_cycles_of(system)))
    blocks = blocks_of(*system.cores)
    return SystemSimulator(system.for_simulation, system.interface, blocks=blocks, **options)


def timeout_cycles_of(system: KernelSystem) -> int:
    """Far more cycles than a working system spends without moving data on its ports."""
    return longest_silence(system.plan) + 4 * sum(each.size for each in system.plan.parameters)
