"""What a user asks of a sweep, by keywords or in a TOML file."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from streamhw.compiler.options import Options, format_name, parse_format
from streamhw.devices import Board, load_board, load_device
from streamhw.estimate.model import UseCase
from streamhw.tools.sweeps.points import OBJECTIVES, Goal
from streamhw.util.errors import InputError
from streamhw.util.formats import SWEEP_REQUEST, require, suggestion
from streamhw.util.progress import log

#: The largest grid. Its report is about 10 MB.
MOST_POINTS = 50_000
_MOST_WORKERS = 256
AXES = ("fcas", "fold", "format", "mhz", "device", "board")
_LIMITS = ("max_watts", "max_error", "min_throughput")
_FIXED = tuple(option.name for option in fields(Options) if option.name not in AXES)
_SWITCHES = tuple(option.name for option in fields(Options) if "bool" in str(option.type))
SETTINGS = (
    *AXES,
    *_FIXED,
    *_LIMITS,
    *("objective", "size", "inputs", "confirm", "timeout", "workers", "scheduler"),
)


def numbers(axis: str, given: Any) -> tuple[Any, ...]:
    """For `fcas`, `fold` and `mhz`. Each value is checked as a build would check it."""

    def checked(entry: Any) -> Iterator[Any]:
        for value in _span(axis, entry) if isinstance(entry, str) else [entry]:
            if value is None or isinstance(value, bool):
                raise InputError(f"{axis} is {value!r}, but must be a number")
            yield getattr(Options(**{axis: value}), axis)

    return _distinct(axis, given, checked)


def formats(given: Any) -> tuple[str, ...]:
    return _distinct("format", given, lambda entry: [format_name(parse_format(entry))])


def names(axis: str, given: Any) -> tuple[str, ...]:
    """For `device` and `board`: bundled names, or paths."""

    def checked(entry: Any) -> list[str]:
        if not isinstance(entry, str | os.PathLike):
            raise InputError(f"a {axis} is a name or a path, not {entry!r}")
        return [os.fspath(entry)]

    return _distinct(axis, given, checked)


def _distinct(axis: str, given: Any, expand: Callable[[Any], Iterable[Any]]) -> tuple[Any, ...]:
    if isinstance(given, str):
        given = [part.strip() for part in given.split(",") if part.strip()]
    entries = given if isinstance(given, Iterable) else [given]
    expanded = (value for entry in entries for value in expand(entry))
    values = list(islice(expanded, MOST_POINTS + 1))
    if len(values) > MOST_POINTS:
        raise InputError(f"{axis} has more values than the limit of {MOST_POINTS:,} points")
    if not values:
        raise InputError(f"{axis} is empty: give it a value, or leave it out")
    return tuple(dict.fromkeys(values))


def _span(axis: str, text: str) -> Iterator[Any]:
    """One value, `first:last` or `first:last:step`, with both ends included."""
    if text.lower() == "auto" and axis == "fold":
        yield "auto"
        return
    try:
        # Through float, so that a huge exponent is never worked out; exact, so that steps add up.
        parts = [Fraction(repr(float(part))) for part in text.split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3:
        raise InputError(f"{axis} has {text!r}: write a list, as 4,8,16, or a range, as 4:64:4")
    first, last, step = (*parts, Fraction(1))[:3] if parts[1:] else (*parts * 2, Fraction(1))
    if step <= 0 or last < first:
        raise InputError(f"{axis} has {text!r}, but a range is first:last:step, and must rise")
    for count in range(math.floor((last - first) / step) + 1):
        value = first + count * step
        yield int(value) if value.denominator == 1 else float(value)


@dataclass(frozen=True)
class Request:
    """A sweep's settings, checked."""

    #: The values of each axis that the user named.
    axes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    #: Build options that all points share.
    fixed: dict[str, Any] = field(default_factory=dict)
    goal: Goal = field(default_factory=Goal)
    #: Stream elements in one call.
    size: int = UseCase.length
    #: The data to find each format's error on: an .npz file, or arrays by argument name.
    #: For a program, its arguments.
    inputs: Path | Mapping[str, Any] | Sequence[Any] | None = None
    confirm: int = 0
    #: Seconds for each run of a synthesis tool.
    timeout: float = 3600.0
    workers: int | None = None
    scheduler: str | None = None

    @staticmethod
    def of(settings: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> "Request":
        """The settings that are not None, over those of the file `config`."""
        merged = _read_config(Path(config)) if config else {}
        given = _checked({name: value for name, value in settings.items() if value is not None})
        if {"device", "board"} <= merged.keys() - given.keys():
            merged["board"] = _stored_boards(merged["device"], merged["board"], config)
        merged |= given
        if "workers" in merged and "scheduler" in merged:
            raise InputError("workers starts a local cluster, and scheduler names one: choose one")

        def take(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: merged.pop(name) for name in names if name in merged}

        return Request(take(AXES), take(_FIXED), Goal(**take((*_LIMITS, "objective"))), **merged)


def _read_config(path: Path) -> dict[str, Any]:
    with SWEEP_REQUEST.parsed(path) as table:
        settings = {_spelt(name): value for name, value in table.items()}
        for name in table:
            if len(same := [each for each in table if _spelt(each) == _spelt(name)]) > 1:
                raise InputError(f"it gives one setting twice, as {' and '.join(same)}")
        settings = _checked(SWEEP_REQUEST.migrated(settings))
    for axis in {"device", "board"} & set(settings):
        settings[axis] = tuple(
            str(path.parent / name) if name.lower().endswith(".toml") else name
            for name in settings[axis]
        )
    if isinstance(settings.get("inputs"), Path):
        settings["inputs"] = path.parent / settings["inputs"]
    return settings


def _stored_boards(devices: Any, names: Any, path: object) -> tuple[Board | str, ...]:
    """In a stored file, boards that lack its devices mean only their memory and link."""
    boards = list(map(load_board, names))
    takes = [[board.takes(load_device(device)) for board in boards] for device in devices]
    if all(map(any, takes)) and all(map(any, zip(*takes, strict=True))):
        return tuple(names)
    log.warning(
        "The boards in %s do not have its devices. Each device gets their memory and link, as on "
        "a board that does not exist. To rank real boards, take out the device line.",
        path,
    )
    return tuple(board.for_any_device() for board in boards)


def _spelt(name: str) -> str:
    return name.lower().replace("-", "_")


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _setting(name, value) for name, value in settings.items()}


def _setting(name: str, value: Any) -> Any:
    if name not in SETTINGS:
        raise InputError(f"{name!r} is not a setting of a sweep. {suggestion(name, SETTINGS)}")
    if name in AXES and isinstance(value, Mapping):
        raise InputError(f"{name} must be a value, a list or a range, not a table")
    match name:
        case "fcas" | "fold" | "mhz":
            return numbers(name, value)
        case "format":
            return formats(value)
        case "device" | "board":
            return names(name, value)
        case "size":
            return UseCase(_whole(name, value, 1, math.inf)).length
        case "confirm":
            return _whole(name, value, 0, MOST_POINTS)
        case "workers":
            return _whole(name, value, 1, _MOST_WORKERS)
        case "objective":
            require(name, value, str(value).lower() in OBJECTIVES, " or ".join(OBJECTIVES))
            return value.lower()
        case "scheduler":
            require(name, value, isinstance(value, str) and value != "", "an address")
        case "inputs":
            if isinstance(value, Mapping | tuple):
                return value
            require(name, value, isinstance(value, str | os.PathLike), "a file, a dict or a tuple")
            return Path(value)
        case "timeout":
            require(name, value, _is_number(value) and value > 0, "a number above 0")
        case _ if name in _LIMITS:
            require(name, value, _is_number(value) and value >= 0, "a number, 0 or more")
        case _ if name in _SWITCHES:
            require(name, value, isinstance(value, bool), "true or false")
        case _:
            return getattr(Options(**{name: value}), name)
    return value


def _is_number(value: Any) -> bool:
    is_real: bool = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and bool(abs(value) < math.inf)


def _whole(name: str, value: Any, least: int, most: float) -> int:
    is_whole = _is_number(value) and value == int(value) and least <= value <= most
    require(name, value, is_whole, f"a whole number from {least}{f' to {most:,}' * (most < 1e9)}")
    return int(value)
