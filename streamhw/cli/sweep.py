"""The sweep command, of a design or of a trace."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from streamhw.cli.options import (
    CHECK_FAILED,
    DONE,
    INPUTS_HELP,
    Outcome,
    add_build_options,
    add_out,
    out_of,
    refuse_flags,
    whole_number,
)
from streamhw.util.errors import InputError
from streamhw.util.rendering import render

if TYPE_CHECKING:
    from streamhw.tools.sweeps.request import Request

_NOT_FOR_TRACES = (
    *("objective", "max_watts", "max_error", "min_throughput", "size", "inputs"),
    *("timeout", "workers", "scheduler"),
)
_TRACE_FCAS, _TRACE_DEVICES = (1, 2, 4, 8, 16, 32, 64), ("xc7z020", "xcu250")
_RANGES = {
    "fcas": "numbers of compute units (default: up to the most that fit)",
    "fold": "cycles between two items entering one unit, or auto",
    "format": "float16, bfloat16, float32, float64, eXmY or qI.F",
    "mhz": "clocks to pipeline for",
    "device": "parts from `streamhw list`, or device files",
    "board": "boards or board files, each with its own device (default: each device's usual one)",
}


def add_sweep(parser: argparse.ArgumentParser) -> None:
    # The ranges take the place of the hardware options of the same names.
    parser.conflict_handler = "resolve"
    parser.add_argument(
        "design", nargs="?", metavar="DESIGN", help="a bundled name, or file.py:function"
    )
    parser.add_argument(
        "--trace",
        type=Path,
        metavar="TRACE",
        help="in place of a DESIGN: rank points by this recorded program's whole time",
    )
    add_build_options(parser)
    group = parser.add_argument_group(
        "ranges",
        "Each is a list, as 4,8,16, or first:last:step, as 4:64:4. "
        "With none, every bundled board and device is explored.",
    )
    for name, summary in _RANGES.items():
        group.add_argument(f"--{name}", metavar="LIST", help=summary)
    group.add_argument(
        "--config", type=Path, metavar="FILE.toml", help="any of these flags, as fcas = [4, 8]"
    )
    group = parser.add_argument_group("what to recommend")
    group.add_argument(
        "--objective", metavar="NAME", help="throughput (default), area, power or energy"
    )
    group.add_argument("--max-watts", type=float, metavar="W", help="for the FPGA's core")
    group.add_argument(
        "--max-error",
        type=float,
        metavar="E",
        help="relative to the largest result; without --format, narrower formats are tried",
    )
    group.add_argument(
        "--min-throughput", type=float, metavar="R", help="items a second, transfers included"
    )
    group.add_argument("--size", type=float, metavar="N", help="stream elements in a call (1e6)")
    group.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help=f"{INPUTS_HELP}. For a kernel, an .npz to find the error on",
    )
    group = parser.add_argument_group("running")
    group.add_argument(
        "--confirm",
        type=whole_number,
        metavar="N",
        help="verify and synthesise the best N; with --trace, replay a sample on them (1)",
    )
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="for each tool (3600)")
    group.add_argument("--workers", type=whole_number, metavar="N", help="local Dask workers")
    group.add_argument("--scheduler", metavar="ADDRESS", help="the scheduler of a Dask cluster")
    add_out(parser, "the report, and the results that a later run goes on from")


def run_sweep(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.sweeps.report import run_and_report
    from streamhw.tools.sweeps.request import SETTINGS, Request
    from streamhw.tools.sweeps.study import KernelSweep

    settings = {name: getattr(args, name) for name in SETTINGS}
    request = Request.of(settings, args.config)
    if args.trace:
        return _rank_for_trace(args, request)
    if not args.design:
        raise InputError("name a DESIGN, or a recorded program with --trace")
    study = KernelSweep(args.design, request)
    folder = out_of(args, study.design)
    report = run_and_report(study, folder)
    page = folder / "report.html"
    data = report.as_json() | {"report": str(page.absolute())}
    text = render("streamhw.tools.sweeps", "summary.txt", page=page, **data)
    is_wrong = any(result.verified is False for result in study.results)
    return Outcome(data, text, CHECK_FAILED if is_wrong else DONE)


def _rank_for_trace(args: argparse.Namespace, request: "Request") -> Outcome:
    from streamhw.devices import load_board
    from streamhw.tools.traces.ranking import TraceSweep
    from streamhw.tools.traces.trace import Trace

    if args.design:
        raise InputError("a trace holds its own kernels: leave out the DESIGN")
    refuse_flags(args, _NOT_FOR_TRACES, "cannot go with --trace")
    boards = map(load_board, request.axes.get("board", ()))
    devices = {} if any(board.device for board in boards) else {"device": _TRACE_DEVICES}
    fixed = {name: (each,) for name, each in request.fixed.items()}
    axes = {"fcas": _TRACE_FCAS, **devices, **request.axes, **fixed}
    confirm = request.confirm or int(args.confirm is None)
    folder = args.out or Path("build", f"{args.trace.stem}-ranking")
    found, page = TraceSweep(Trace(args.trace), axes).run(folder, confirm), folder / "report.html"
    text = render("streamhw.tools.traces", "ranking.txt", found=found)
    text += f"\n\nWrote {page}, and beside it points.csv and ranking.json"
    return Outcome(found | {"report": str(page.absolute())}, text)
