"""Write all that a hardware engineer needs to put a design into a system."""

import argparse
import shlex
from typing import TYPE_CHECKING

from streamhw.cli.options import (
    BUS_FLAGS,
    CHECK_FAILED,
    Outcome,
    add_bus_options,
    add_design,
    add_out,
    add_predictable,
    any_design_of,
    bus_fields,
    out_of,
    predictable_options,
    refuse_flags,
    whole_number,
)
from streamhw.compiler.interface.bus import INTERFACES, BusOptions
from streamhw.util.errors import InputError

if TYPE_CHECKING:
    from streamhw.packaging.package import Package

#: By the flag's name, the field of `Ulx3s` that it sets.
_BOARD_FIELDS = {"board_mhz": "mhz", "baud": "baud", "board_memory": "memory_kib", "seed": "seed"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    add_out(parser, "the package")
    parser.add_argument(
        "--synth",
        action="store_true",
        help="synthesise the whole design, for its area and clock in the data sheet",
    )
    add_bus_options(parser).add_argument(
        "--interface",
        type=str.lower,
        choices=INTERFACES,
        default="dma",
        help="AXI4 masters that reach memory themselves (default), or AXI4-Stream ports",
    )
    add_predictable(parser)

    board = parser.add_argument_group("board options")
    board.add_argument(
        "--board",
        type=str.lower,
        metavar="NAME",
        help="add a serial link, and make a bitstream: ulx3s-25f, ulx3s-45f or ulx3s-85f",
    )
    board.add_argument(
        "--board-mhz", type=float, metavar="F", help="its clock, a multiple of 12.5 (50)"
    )
    board.add_argument("--baud", type=whole_number, metavar="N", help="of the link (3000000)")
    board.add_argument(
        "--board-memory", type=whole_number, metavar="KIB", help="block RAM for the buffers (64)"
    )
    board.add_argument("--seed", type=whole_number, metavar="N", help="for placement (1)")
    board.add_argument(
        "--no-bitstream", action="store_true", help="simulate the board, but run no synthesis"
    )


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.packaging.board import BoardCheckError
    from streamhw.util.rendering import render

    _check_flags(args)
    package = _for_system(args) if args.board is None else _for_board(args)
    directory = out_of(args, package.design)
    try:
        package.save(directory)
    except BoardCheckError as failure:
        return Outcome({"error": str(failure)}, f"FAILED: {failure}", CHECK_FAILED)
    paths = {role: str((directory / file.name).absolute()) for role, file in package.files.items()}
    data = {
        **paths,
        "verilog": [paths[role] for role in ("verilog", "models") if role in paths],
        "top": package.system.top,
        "interface": package.system.interface.options.interface,
        "bus_width": package.system.interface.options.width,
        "fcas": package.point.fcas,
        "fold": package.point.fold,
        **package.figures(),
    }
    folder = {"directory": directory, "quoted": shlex.quote(str(directory))}
    return Outcome(data, render(__package__, "summary.txt", package=package, **folder))


def _check_flags(args: argparse.Namespace) -> None:
    """A flag that would do nothing is a misunderstanding."""
    if args.board is None:
        refuse_flags(args, [*_BOARD_FIELDS, "no_bitstream"], "needs --board")
    else:
        refuse_flags(args, BUS_FLAGS, "cannot go with --board, whose memory has one 32-bit port")
        refuse_flags(
            args, ["predictable"], "cannot go with --board, whose memory has no other masters"
        )
        refuse_flags(
            args, ["synth"], "cannot go with --board, whose bitstream gives the same figures"
        )
    if args.interface != "dma":
        refuse_flags(args, [*BUS_FLAGS[1:], "board"], "needs --interface dma")


def _for_system(args: argparse.Namespace) -> "Package":
    from streamhw.api.design import ChainDesign, predictable_of
    from streamhw.packaging.package import ChainPackage, KernelPackage

    bus, tiles = BusOptions(args.interface, **bus_fields(args)), predictable_options(args)
    design = any_design_of(args)
    if isinstance(design, ChainDesign):
        refuse_flags(args, ["predictable"], "cannot go with a chain, whose program times its tiles")
        return ChainPackage(design, design.system(bus), synthesises=args.synth)
    if not tiles:
        return KernelPackage(design, design.system(bus), synthesises=args.synth)
    predictable = predictable_of(design, bus, tiles)
    return KernelPackage(design, predictable.system, predictable, synthesises=args.synth)


def _for_board(args: argparse.Namespace) -> "Package":
    from streamhw.api.design import ChainDesign
    from streamhw.packaging.board import BoardTop, Ulx3s
    from streamhw.packaging.package import KernelPackage

    predictable_options(args)
    given = {field: getattr(args, name) for name, field in _BOARD_FIELDS.items()}
    board = Ulx3s(args.board, **{field: each for field, each in given.items() if each is not None})
    if args.device and args.device.lower() != board.device.name:
        raise InputError(f"the {board.name} has an {board.device.name}: leave out --device")
    args.device = board.device.name
    if args.mhz is None:
        args.mhz = board.pipelining_mhz
    design = any_design_of(args)
    if isinstance(design, ChainDesign):
        raise InputError("--board cannot go with a chain: name one of its kernels")
    top = BoardTop.of(design, board)
    return KernelPackage(top.design, top.system, board_top=top, synthesises=not args.no_bitstream)
