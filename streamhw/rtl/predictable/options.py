"""What a user chooses of a predictable design, at the build and in its registers."""

from dataclasses import dataclass

from streamhw.compiler.interface.bus import COUNT_BITS
from streamhw.compiler.interface.registers import Csr
from streamhw.devices.dram import Dram
from streamhw.util.errors import InputError

MOST_OTHERS = 8
MOST_SCRATCHPAD_BYTES = 16 << 20
TIME_BITS = 32
_SUMMARIES = {
    "lead_cycles": "From the job's beginning to its first window.",
    "window_cycles": "How long the memory is kept for a tile's load and write-back.",
    "period_cycles": "From one window to the next. Other masters have the rest.",
}


@dataclass(frozen=True)
class TileOptions:
    #: For two tiles of all buffers together. None is what makes a window's fixed cost small.
    scratchpad_bytes: int | None = None
    #: Of the memory's time, after a reset. The host can set another for each job.
    share: float = 0.5
    #: The other masters that the arbiter has ports for.
    others: int = 2
    #: Of the DDR3 that the windows are sized for. None is a bus word in each cycle.
    gigabytes_per_second: float | None = None
    latency_ns: float = Dram.t_latency

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"the share is {self.share!r}, but must be above 0 and at most 1")
        if not 1 <= self.others <= MOST_OTHERS:
            raise InputError(
                f"the arbiter takes 1 to {MOST_OTHERS} other masters, not {self.others}"
            )
        if (self.scratchpad_bytes or 0) > MOST_SCRATCHPAD_BYTES:
            raise InputError(
                f"a scratchpad of {self.scratchpad_bytes:,} bytes is more than the "
                f"{MOST_SCRATCHPAD_BYTES >> 20} MB that can be built"
            )
        rate = self.gigabytes_per_second
        if rate is not None and not 0.01 <= rate <= 1000:
            raise InputError(f"the memory's rate is {rate:g} GB/s, but must be 0.01 to 1000")
        if not 0 <= self.latency_ns <= 10_000:
            raise InputError(f"the latency is {self.latency_ns:g} ns, but must be 0 to 10000")

    def dram(self, word_bytes: int, mhz: float) -> Dram:
        rate = self.gigabytes_per_second or Dram.matching(word_bytes, mhz).gigabytes_per_second
        return Dram(mhz, rate, t_latency=self.latency_ns)


@dataclass(frozen=True)
class TdmSplit:
    """How a job divides the memory's time, in cycles. Each is the register NAME_cycles."""

    lead: int
    window: int
    period: int

    @property
    def share(self) -> float:
        """Of the memory's time that is kept for the design."""
        return self.window / self.period

    @property
    def registers(self) -> dict[str, int]:
        return {f"{name}_cycles": cycles for name, cycles in vars(self).items()}


def window_registers(split: TdmSplit) -> tuple[Csr, ...]:
    """After a reset they hold `split`."""
    return (
        *(
            Csr(name, "argument", _SUMMARIES[name], TIME_BITS, reset=cycles)
            for name, cycles in split.registers.items()
        ),
        Csr("windows", "report", "The windows that the job took.", COUNT_BITS),
        Csr(
            "late_cycles",
            "report",
            "By how much the windows slipped. If not 0, an assumption of the bound was broken.",
            COUNT_BITS,
        ),
    )
