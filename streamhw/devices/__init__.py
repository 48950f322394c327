"""FPGAs and their boards, each described by a TOML file: ours by name, a user's by its path."""

from dataclasses import dataclass
from os import PathLike

from streamhw.devices.records import Shelf
from streamhw.util.errors import InputError
from streamhw.util.formats import require

FAMILIES = ("ecp5", "ice40", "virtex4", "virtex5", "series7", "ultrascale")


@dataclass(frozen=True)
class Device:
    name: str
    family: str
    lut: int
    ff: int
    dsp: int
    #: In the family's own blocks: 4 kb on iCE40, 18 kb on ECP5 and Virtex-4, else 36 kb.
    bram: int
    #: A sensible clock to pipeline for.
    default_mhz: float
    #: The part as its tools name it: nextpnr's option (`85k`, `up5k`), or Xilinx's full name.
    part: str = ""
    #: nextpnr's `--package` and `--speed`.
    package: str = ""
    speed: str = ""
    #: The board that estimates assume, by name or path.
    board: str = ""
    source: str = ""
    checked: str = ""

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise InputError(f"family is {self.family!r}; use one of {', '.join(FAMILIES)}")
        _require_positive(self, "lut", "ff", "default_mhz")


@dataclass(frozen=True)
class Board:
    """Rates are in GB/s. A transfer over the link takes bytes / rate + a fixed time."""

    name: str
    #: What the FPGA can read and write of the board's memory, both ways together.
    memory_gb_per_second: float
    #: Between the host's arrays and that memory, each way.
    link_gb_per_second: float
    link_microseconds: float
    source: str = ""
    checked: str = ""

    def __post_init__(self) -> None:
        _require_positive(self, "memory_gb_per_second", "link_gb_per_second")


def _require_positive(record: object, *names: str) -> None:
    for name in names:
        require(name, getattr(record, name), getattr(record, name) > 0, "above 0")


_DEVICES = Shelf(Device, "parts")
_BOARDS = Shelf(Board, "boards")


def device_names() -> list[str]:
    return _DEVICES.names()


def board_names() -> list[str]:
    return _BOARDS.names()


def load_device(name_or_path: str | PathLike[str]) -> Device:
    return _DEVICES.load(name_or_path)


def load_board(name_or_path: str | PathLike[str]) -> Board:
    return _BOARDS.load(name_or_path)
