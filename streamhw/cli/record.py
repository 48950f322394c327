"""`streamhw record`"""

import argparse
from pathlib import Path
from typing import Any

from streamhw.cli.options import Outcome
from streamhw.util.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] SCRIPT.py [-- ARGS]"
    parser.add_argument("script", type=Path, metavar="SCRIPT.py", help="a program with kernels")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--trace", type=Path, metavar="FILE", help="default: build/SCRIPT.trace")
    where.add_argument("--out", type=Path, metavar="DIR", help="the folder for SCRIPT.trace")
    parser.add_argument(
        "--all-data",
        action="store_true",
        help="keep whole every argument that can change a call's cycles, however large",
    )


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.traces.scripts import run_recorded
    from streamhw.tools.traces.trace import Trace
    from streamhw.util.rendering import render

    if not args.script.is_file():
        raise InputError(f"{args.script} is not a file: name a Python script")
    path = args.trace or Path(args.out or "build", f"{args.script.stem}.trace")
    status, kept = run_recorded(args.script, args.passed_on, path, args.all_data)
    data: dict[str, Any] = {"trace": None, "calls": 0, "kernels": [], "bytes": 0}
    if kept is not None:
        trace = Trace(path := path.with_name(kept.name))
        data = {"trace": str(path.absolute()), "calls": len(trace), "kernels": trace.kernels}
        data["bytes"] = path.stat().st_size
    data["exit_status"] = status
    return Outcome(data, render(__package__, "record.txt", path=path, **data), status)
