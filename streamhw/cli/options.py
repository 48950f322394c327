"""The arguments that commands share, and what a command gives back."""

import argparse
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.util.errors import InputError
from streamhw.util.names import design_name

if TYPE_CHECKING:
    from streamhw.api.design import BaseDesign, ChainDesign, Design
    from streamhw.api.program import ProgramDesign


DONE, CHECK_FAILED, BAD_INPUT = 0, 1, 2
INPUTS_HELP = (
    "the arguments of a function with no decorator: FILE.npz, or file.py:function that returns them"
)


@dataclass(frozen=True)
class Outcome:
    #: Printed with --json.
    data: dict[str, Any]
    text: str
    status: int = DONE

    def as_json(self) -> str:
        return json.dumps(_finite(self.data), indent=2)


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.25 or 25%") from None


def _fold(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else whole_number(text)


_BUILD_OPTIONS: dict[str, dict[str, Any]] = {
    "fcas": {"type": whole_number, "metavar": "N", "help": "the number of compute units"},
    "fold": {
        "type": _fold,
        "metavar": "K",
        "help": "cycles between two items entering one unit (default: 1, or more for a large "
        "item); auto is the least that leaves room",
    },
    "device": {"metavar": "NAME", "help": "a part from `streamhw list`, or a device file"},
    "board": {
        "metavar": "NAME",
        "help": "a board from `streamhw list`, or a board file; it selects its device",
    },
    "mhz": {"type": float, "metavar": "F", "help": "the clock to pipeline for"},
    "format": {
        "metavar": "NAME",
        "help": "build floats as float16, bfloat16, float32, float64, eXmY or fixed-point qI.F",
    },
    "flush_subnormals": {
        "action": argparse.BooleanOptionalAction,
        "help": "flush subnormals to zero, for smaller hardware",
    },
    "fuse": {
        "action": argparse.BooleanOptionalAction,
        "help": "round a kernel's dot products once (default), or after each product and sum",
    },
    "primitives": {
        "action": argparse.BooleanOptionalAction,
        "help": "instantiate the ECP5's DSP primitive (default), or write portable Verilog",
    },
    "dsps_per_multiplier": {
        "type": whole_number,
        "metavar": "N",
        "help": "the most DSP blocks for one multiplier; LUTs do the rest",
    },
    "stages": {
        "type": whole_number,
        "metavar": "N",
        "help": "the depth of floating-point adders and multipliers, whatever the clock",
    },
    "schedule": {
        "metavar": "CHOICES",
        "help": "any part of a program's schedule, such as array=2x4; or a call's pieces=N",
    },
}


def add_build_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware options")
    for name, settings in _BUILD_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", **settings)


def build_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `streamhw.build` that were given."""
    return {name: getattr(args, name) for name in _BUILD_OPTIONS if getattr(args, name) is not None}


def add_design(parser: argparse.ArgumentParser, inputs: str = INPUTS_HELP) -> None:
    parser.add_argument("design", metavar="DESIGN", help="a bundled name, or file.py:name")
    parser.add_argument("--inputs", metavar="FILE", help=inputs)
    add_build_options(parser)


def core_flag(args: argparse.Namespace) -> str:
    """The first that was given of those which only the streaming core has."""
    flags = [f"--{name}" for name in ("predictable", "netlist") if getattr(args, name, False)]
    is_stream = getattr(args, "interface", None) == "stream"
    return "--interface stream" if is_stream else next(iter(flags), "")


def any_design_of(
    args: argparse.Namespace, core_for: str = "", is_planned: bool = True
) -> "Design | ChainDesign | ProgramDesign":
    """For a command that takes a kernel, a chain or a program. See `design_for`."""
    from streamhw.api.loading import design_from, load

    how = core_for or core_flag(args), is_planned
    design = design_from(load(args.design), args.design, args.inputs, *how, **build_options(args))
    design.warn_of_a_capped_clock()
    return design


def unchained_design_of(
    args: argparse.Namespace, core_for: str = "", is_planned: bool = True
) -> "Design | ProgramDesign":
    from streamhw.api.design import ChainDesign

    if isinstance(design := any_design_of(args, core_for, is_planned), ChainDesign):
        names = ", ".join(kernel.name for kernel in design.kernels)
        raise InputError(
            f"{args.design} is a chain, and this takes one kernel, such as its {names}"
        )
    return design


def add_out(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"the folder for {what} (default: build/NAME)"
    )


def out_of(args: argparse.Namespace, design: "BaseDesign") -> Path:
    # The names of all a chain's kernels can be too long for a folder.
    return args.out or Path(
        "build", design_name(design.name) if design.kernels[1:] else design.name
    )


def refuse_flags(args: argparse.Namespace, names: Iterable[str], because: str) -> None:
    for name in names:
        if getattr(args, name) is not None and getattr(args, name) is not False:
            raise InputError(f"--{name.replace('_', '-')} {because}")
