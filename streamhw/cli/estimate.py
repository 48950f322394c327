"""Model a design's resources, clock, speedup and power, with no synthesis."""

import argparse

from streamhw.cli.options import Outcome, add_design, any_design_of
from streamhw.util.errors import InputError


def _size(text: str) -> int:
    try:
        if (size := float(text)).is_integer():
            return int(size)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 5000 or 1e6")


def _timings(text: str) -> list[tuple[float, float]]:
    try:
        pairs = (pair.split(":") for pair in text.split(","))
        return [(float(size), float(seconds)) for size, seconds in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(
            "write BYTES:SECONDS,..., as in 4096:3e-5,1e8:0.01"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    group = parser.add_argument_group("how the kernel is used")
    group.add_argument(
        "--size", type=_size, default=10**6, metavar="N", help="stream elements in a call (1e6)"
    )
    group.add_argument(
        "--share", type=float, metavar="F", help="the kernel's share of its program's time, 0 to 1"
    )
    group.add_argument("--board", metavar="NAME", help="a bundled board, or a board file")
    group.add_argument(
        "--link-timings",
        type=_timings,
        metavar="BYTES:SECONDS,...",
        help="your own timed transfers, to fit the board's link to",
    )
    group.add_argument(
        "--reconfigure",
        type=float,
        default=0,
        metavar="SECONDS",
        help="time to load the FPGA before each call, where kernels alternate",
    )
    group.add_argument("--remeasure", action="store_true", help="time the CPU again")


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.devices import board_for
    from streamhw.estimate.model import UseCase, estimate_text
    from streamhw.estimate.time import with_fitted_link
    from streamhw.util.progress import working

    design = any_design_of(args)
    board = board_for(design.device, args.board)
    if args.link_timings:
        if not board:
            raise InputError(f"{design.device.name} has no usual board: name one with --board")
        board = with_fitted_link(board, args.link_timings)
    workload = UseCase(args.size, args.share, board, args.reconfigure)
    estimate = design.estimate(workload, args.remeasure)
    with working("Trying other folds and FCA counts"):
        data = estimate.as_json()
    return Outcome(data, estimate_text(data))
