"""A `System` on the compiled simulator."""

from collections.abc import Sequence
from pathlib import Path

from streamhw.rtl.shell.system import System
from streamhw.sim.driver import longest_silence
from streamhw.sim.system import Competitor, Dram, Ideal, SystemSimulator
from streamhw.sim.verilator import blocks_of

_LEAST_TIMEOUT = 1 << 22


def compiled_simulator(
    system: System,
    *,
    memory: Ideal | Dram | None = None,
    competitors: Sequence[Competitor] = (),
    seed: int = 0,
    timeout_cycles: int | None = None,
    waveform: Path | None = None,
) -> SystemSimulator:
    """The options are those of `SystemSimulator`. The default timeout suits the design."""
    return SystemSimulator(
        system.for_simulation,
        system.interface,
        blocks=blocks_of(*system.cores),
        memory=memory or Ideal(),
        competitors=competitors,
        seed=seed,
        timeout_cycles=timeout_cycles or max(_LEAST_TIMEOUT, timeout_cycles_of(system)),
        waveform=waveform,
    )


def timeout_cycles_of(system: System) -> int:
    """Far more cycles than a working system spends without moving data on its ports."""
    plans = system.core_plans
    return sum(longest_silence(p) + 4 * sum(each.size for each in p.parameters) for p in plans)
