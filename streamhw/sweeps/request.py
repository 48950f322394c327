"""What a user asks of a sweep, by keywords or in a TOML file."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any

from streamhw.documents import parse_toml, require, require_version, suggestion
from streamhw.errors import InputError
from streamhw.estimate import Workload
from streamhw.options import Options
from streamhw.sweeps import ranges
from streamhw.sweeps.ranking import OBJECTIVES, Goal
from streamhw.text import read_text

_VERSION = 1
_SIZE_LIMIT = 1 << 20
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


@dataclass(frozen=True)
class Request:
    #: The values of each axis that the user named.
    axes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    #: Build options that all points share.
    fixed: dict[str, Any] = field(default_factory=dict)
    goal: Goal = field(default_factory=Goal)
    #: Stream elements in one call.
    size: int = Workload.length
    #: The data to find each format's error on: an .npz file, or arrays by argument name.
    inputs: Path | Mapping[str, Any] | None = None
    confirm: int = 0
    #: Seconds for each run of a synthesis tool.
    timeout: float = 3600.0
    workers: int | None = None
    scheduler: str | None = None

    @staticmethod
    def of(settings: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> "Request":
        """The settings that are not None, over those of the file `config`."""
        merged = _read_config(Path(config)) if config else {}
        merged |= _checked({name: value for name, value in settings.items() if value is not None})
        if "workers" in merged and "scheduler" in merged:
            raise InputError("workers starts a local cluster, and scheduler names one: choose one")

        def take(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: merged.pop(name) for name in names if name in merged}

        return Request(take(AXES), take(_FIXED), Goal(**take((*_LIMITS, "objective"))), **merged)


def _read_config(path: Path) -> dict[str, Any]:
    text = read_text(path, _SIZE_LIMIT)
    try:
        table = parse_toml(text)
        settings = {_spelt(name): value for name, value in table.items()}
        for name in table:
            if len(same := [each for each in table if _spelt(each) == _spelt(name)]) > 1:
                raise InputError(f"it gives one setting twice, as {' and '.join(same)}")
        require_version(settings.pop("version", _VERSION), _VERSION)
        settings = _checked(settings)
    except InputError as error:
        raise InputError(f"sweep file {path}: {error}") from error
    for axis in {"device", "board"} & set(settings):
        settings[axis] = tuple(
            str(path.parent / name) if name.lower().endswith(".toml") else name
            for name in settings[axis]
        )
    if isinstance(settings.get("inputs"), Path):
        settings["inputs"] = path.parent / settings["inputs"]
    return settings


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
            return ranges.numbers(name, value)
        case "format":
            return ranges.formats(value)
        case "device" | "board":
            return ranges.names(name, value)
        case "size":
            return Workload(_whole(name, value, 1, math.inf)).length
        case "confirm":
            return _whole(name, value, 0, ranges.MOST_POINTS)
        case "workers":
            return _whole(name, value, 1, _MOST_WORKERS)
        case "objective":
            require(name, value, str(value).lower() in OBJECTIVES, " or ".join(OBJECTIVES))
            return value.lower()
        case "scheduler":
            require(name, value, isinstance(value, str) and value != "", "an address")
        case "inputs":
            require(name, value, isinstance(value, str | os.PathLike | Mapping), "an .npz file")
            return value if isinstance(value, Mapping) else Path(value)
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
