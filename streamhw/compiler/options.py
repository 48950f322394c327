"""The choices that turn a kernel into one design."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal

import numpy as np

from streamhw.compiler.choices import Schedule
from streamhw.devices import (
    DEFAULT_DEVICE,
    Board,
    BoardOption,
    Device,
    load_board,
    load_device,
    pipelining_mhz,
)
from streamhw.ir.fixed_point.formats import MOST_WORD_BITS, FixedFormat
from streamhw.operators.base import Target
from streamhw.operators.scalars import FLOAT_FORMATS, FloatType, type_name
from streamhw.util.errors import InputError

_MOST_STAGES = 64
_FORMAT_NAMES = FLOAT_FORMATS | {
    f"binary{bits}": FLOAT_FORMATS[f"float{bits}"] for bits in (16, 32, 64)
}


@dataclass(frozen=True)
class Options:
    #: Compute units. By default one, or one for each slice of a spread axis.
    fcas: int | None = None
    #: Cycles between two items entering one unit, or the smallest that fits the device. By default
    #: 1, or more for a large item.
    fold: int | Literal["auto"] | None = None
    device: str | PathLike[str] = DEFAULT_DEVICE
    #: By default the device's usual one.
    board: BoardOption | None = None
    #: The clock to pipeline for, as far as the device and board allow. By default the device's.
    mhz: float | None = None
    #: Build every float in this format: a NumPy dtype, or a name such as "bfloat16" or "q1.15".
    format: Any = None
    flush_subnormals: bool = False
    #: Round a sum of products once where NumPy leaves that open, not after each operation.
    fuse: bool = True
    #: Instantiate the ECP5's DSP primitive. Other families always get portable Verilog.
    primitives: bool = True
    dsps_per_multiplier: int | None = None
    #: The depth of floating-point adders and multipliers, whatever the clock.
    stages: int | None = None
    #: What the user has chosen of a program's `Schedule`, as its text.
    schedule: str | None = None

    def __post_init__(self) -> None:
        for name, least in {"fcas": 1, "fold": 1, "dsps_per_multiplier": 0, "stages": 1}.items():
            value = getattr(self, name)
            if value is None or (name, value) == ("fold", "auto"):
                continue
            if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
                also = ', or "auto"' if name == "fold" else ""
                raise InputError(
                    f"{name} is {value!r}, but must be a whole number from {least}{also}"
                )
            object.__setattr__(self, name, int(value))
        if (self.stages or 0) > _MOST_STAGES:
            raise InputError(f"stages is {self.stages}, but must be at most {_MOST_STAGES}")
        if self.mhz is not None and not (
            isinstance(self.mhz, Real) and math.isfinite(self.mhz) and 1 <= self.mhz <= 2000
        ):
            raise InputError(f"mhz is {self.mhz!r}, but must be a number from 1 to 2000")
        if self.schedule is not None:
            object.__setattr__(self, "schedule", str(Schedule.of(self.schedule)) or None)
        if self.format is not None:
            object.__setattr__(self, "format", parse_format(self.format))

    @staticmethod
    def of(defaults: dict[str, Any], given: dict[str, Any]) -> "Options":
        """The caller's options, where they are not None, over the kernel's."""
        known = [field.name for field in fields(Options)]
        for name in (*defaults, *given):
            if name not in known:
                raise InputError(f"{name} is no build option; they are {', '.join(known)}")
        return Options(**overlaid(defaults, given))

    def target_for(self, device: Device, board: Board | None) -> Target:
        return Target(
            device.family,
            pipelining_mhz(self.mhz, device, board),
            self.primitives and device.family == "ecp5",
            self.dsps_per_multiplier,
            self.stages,
        )

    @property
    def concessions(self) -> list[str]:
        """What the design gives up of NumPy's results."""
        if isinstance(self.format, FixedFormat):
            overflow = "saturates" if self.format.is_quiet else "saturates, and the call raises"
            return [f"floats are in fixed point, {self.format}, where an overflow {overflow}"]
        return [
            *([f"every float is {type_name(self.format)}"] if self.format else []),
            *(["subnormals are flushed to zero"] if self.flush_subnormals else []),
        ]


def overlaid(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options, where they are not None, over the defaults.

    A board brings its device, and a given device displaces a default board that lacks it.
    """
    named = {name: value for name, value in given.items() if value is not None}
    merged = {name: value for name, value in defaults.items() if value is not None} | named
    if "board" not in merged:
        return merged
    board = load_board(merged["board"])
    if "device" in named:
        if "board" not in named and not board.takes(load_device(named["device"])):
            del merged["board"]
    elif board.device and ("board" in named or "device" not in merged):
        merged["device"] = board.device
    return merged


def format_name(format: FloatType | FixedFormat) -> str:
    return str(format) if isinstance(format, FixedFormat) else type_name(format)


def parse_format(given: Any) -> FloatType | FixedFormat:
    if isinstance(given, FloatType | FixedFormat):
        return given
    if isinstance(given, str):
        if match := re.fullmatch(r"q([0-9]{1,3})\.([0-9]{1,3})(:saturate)?", given.lower()):
            fixed = FixedFormat(int(match[1]), int(match[2]), is_quiet=bool(match[3]))
            if fixed.integer >= 1 and 2 <= fixed.width <= MOST_WORD_BITS:
                return fixed
            raise InputError(
                f"format is {given!r}, but fixed point has from 2 to {MOST_WORD_BITS} bits, and "
                "its integer bits include the sign: a 16-bit fraction is q1.15"
            )
        if given.lower() in _FORMAT_NAMES:
            return _FORMAT_NAMES[given.lower()]
        if match := re.fullmatch(r"e(\d{1,2})m(\d{1,2})", given.lower()):
            format_ = FloatType(int(match[1]), int(match[2]))
            if format_.exponent >= 2 and format_.fraction >= 1 and format_.width <= 64:
                return format_
    elif isinstance(given, type | np.dtype) and np.dtype(given).name in FLOAT_FORMATS:
        return FLOAT_FORMATS[np.dtype(given).name]
    raise InputError(
        f"format is {given!r}: use float16, bfloat16, float32, float64, qI.F for fixed point, "
        "or eXmY with at least 2 exponent bits, 1 fraction bit, and at most 64 bits with the sign"
    )
