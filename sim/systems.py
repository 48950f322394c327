"""A `System` on the compiled simulator."""

from typing import Any

from streamhw.rtl.shell.system import System
from streamhw.sim.driver import longest_silence
from streamhw.sim.system import SystemSimulator
from streamhw.sim.verilator import blocks_of

_LEAST_TIMEOUT = 1 << 22


def compiled_simulator(system: System, **options: Any) -> SystemSimulator:
    """The options are those of `SystemSimulator`."""
    options.setdefault("timeout_cycles", max(_LEAST_TIMEOUT, timeout_cycles_of(system)))
    blocks = blocks_of(*system.cores)
    return SystemSimulator(system.for_simulation, system.interface, blocks=blocks, **options)


def timeout_cycles_of(system: System) -> int:
    """Far more cycles than a working system spends without moving data on its ports."""
    plans = system.core_plans
    return sum(longest_silence(p) + 4 * sum(each.size for each in p.parameters) for p in plans)
