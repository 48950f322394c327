"""A shared DRAM as a timing model: what the system simulator runs, and what the bound assumes.

One controller serves all ports. It takes the oldest burst, but lets a few others overtake it if
they need neither a new row nor a turn of the data bus. Rows stay open, and consecutive rows lie in
consecutive banks. sim/cpp/dram.h is the same model in motion.
"""

import math
from dataclasses import dataclass

from streamhw.util.errors import InputError

#: One x16 DDR3-1600 chip: its peak rate, and its row of 1,024 columns.
_CHIP_GIGABYTES_PER_SECOND, _CHIP_ROW_BYTES = 3.2, 2048


@dataclass(frozen=True)
class Dram:
    """DDR3 as a design clocked at `mhz` sees it, on as many chips as its peak rate needs.

    The defaults, in nanoseconds, are quoted for Micron's MT41K256M16 in speed grade -125.
    """

    mhz: float
    gigabytes_per_second: float
    #: Activate to access, precharge to activate, and access to data.
    t_rcd: float = 13.75
    t_rp: float = 13.75
    t_cl: float = 13.75
    #: Activate to precharge, and activate to activate: a quarter of the four-activate window.
    t_ras: float = 35.0
    t_rrd: float = 10.0
    #: The end of a write to a precharge and to a read, and the end of a read to a write.
    t_wr: float = 15.0
    t_wtr: float = 7.5
    t_rtw: float = 2.5
    #: How long a refresh takes, and how often one comes.
    t_rfc: float = 260.0
    t_refi: float = 7800.0
    banks: int = 8
    #: Not the chip's, and so assumed: the round trip through interconnect and controller, the
    #: bursts that a port holds in each direction, and how often in a row the oldest is overtaken.
    t_latency: float = 100.0
    depth: int = 16
    most_overtakes: int = 4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            may_be_zero = name == "most_overtakes" or name.startswith("t_")
            if not (0 < value < math.inf or (may_be_zero and value == 0)):
                raise InputError(f"a DRAM cannot have {name} = {value}")
        if self.t_refi < 2 * (self.t_rfc + self.t_ras + self.t_wr + 2 * self.t_rp + self.t_rcd):
            raise InputError("this DRAM would spend most of its time on refresh: raise t_refi")

    @classmethod
    def matching(cls, word_bytes: int, mhz: float) -> "Dram":
        """With the peak rate of one bus, a word in each cycle, as FPGA memory controllers have."""
        return cls(mhz, word_bytes * mhz / 1000)

    @property
    def bytes_per_cycle(self) -> float:
        return self.gigabytes_per_second * 1000 / self.mhz

    @property
    def availability(self) -> float:
        """The share of the time that is not spent on refresh, or on opening a row after it."""
        return 1 - (self.t_rp + self.t_rfc + self.t_rcd + self.t_cl) / self.t_refi

    @property
    def t_read(self) -> float:
        """From a read's address to its first word, in a row that must be opened."""
        return self.t_latency + self.t_rcd + self.t_cl

    @property
    def t_turns(self) -> float:
        """What the data bus loses in turning from reads to writes, and back."""
        return self.t_rtw + self.t_wtr + self.t_cl

    @property
    def bursts_a_turn(self) -> int:
        """Between two turns to writing, when both ways have bursts waiting."""
        return 2 * (self.most_overtakes + 1)

    @property
    def row_bytes(self) -> int:
        chips = math.ceil(self.gigabytes_per_second / _CHIP_GIGABYTES_PER_SECOND)
        return _CHIP_ROW_BYTES << (chips - 1).bit_length()

    def cycles(self, nanoseconds: float) -> float:
        return nanoseconds * self.mhz / 1000
