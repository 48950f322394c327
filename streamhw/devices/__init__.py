"""FPGAs and their boards, each described by a TOML file: ours by name, a user's by its path."""

import os
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeVar

from streamhw.util.errors import InputError
from streamhw.util.formats import BOARD, DEVICE, Format, convert, nearest_name, require

FAMILIES = ("ecp5", "ice40", "virtex4", "virtex5", "series7", "ultrascale")
_PARTS, _BOARDS = Path(__file__).with_name("parts"), Path(__file__).with_name("boards")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Device:
    """An FPGA: its family, and how much it has of each resource."""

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
        for name in ("dsp", "bram"):
            count = getattr(self, name)
            require(name, count, count >= 0, "a whole number, 0 or more")


@dataclass(frozen=True)
class Board:
    """An FPGA's memory and its link to the host. A transfer takes bytes / rate + a fixed time."""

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


_Described = TypeVar("_Described", Device, Board)


def device_names() -> list[str]:
    return _names(_PARTS)


def board_names() -> list[str]:
    return _names(_BOARDS)


def load_device(name_or_path: str | PathLike[str]) -> Device:
    return _load(Device, DEVICE, _find("device", _PARTS, name_or_path))


def load_board(name_or_path: str | PathLike[str]) -> Board:
    return _load(Board, BOARD, _find("board", _BOARDS, name_or_path))


def board_for(device: Device, name_or_path: str | PathLike[str] | None = None) -> Board | None:
    """The board that is named, or else the device's usual one if it has one."""
    chosen = name_or_path or device.board
    return load_board(chosen) if chosen else None


def _require_positive(record: object, *names: str) -> None:
    for name in names:
        require(name, getattr(record, name), getattr(record, name) > 0, "a number above 0")


def _names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def _find(noun: str, folder: Path, given: str | PathLike[str]) -> Path:
    if not isinstance(given, str | PathLike):
        raise InputError(f"a {noun} is a name or a path, not {given!r}")
    name, names = os.fspath(given).strip().lower(), _names(folder)
    if name in names:
        return folder / f"{name}.toml"
    if name.endswith(".toml") or os.sep in name:
        return Path(given)
    hint = f" Did you mean {near}?" if (near := nearest_name(name, names)) else ""
    raise InputError(
        f"unknown {noun} {os.fspath(given)!r}.{hint}"
        f" Use one of {', '.join(names)}, or the path of your own .toml file."
    )


def _load(kind: type[_Described], format: Format, path: Path) -> _Described:
    with format.parsed(path) as table:
        has_version = "version" in table
        table = {"name": path.stem} | format.migrated(table)
        for name, value in table.items():
            if isinstance(value, dict) and name not in kind.__annotations__:
                raise InputError(f"it has the table [{name}], but its fields must stand under none")
            if isinstance(value, str):
                require(name, value, not _CONTROL.search(value), "one line of text in quotes")
        if isinstance(board := table.get("board"), str) and board.lower().endswith(".toml"):
            table["board"] = str(path.parent / board)
        record = convert(kind, table)
        if not has_version:
            raise InputError(f"it has no version: add the line version = {format.version}")
    return record
