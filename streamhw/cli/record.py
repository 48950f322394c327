"""`streamhw record`"""

import argparse
import shlex
from pathlib import Path

from streamhw.cli.options import Outcome
from streamhw.util.errors import InputError
from streamhw.util.wording import counted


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

    if not args.script.is_file():
        raise InputError(f"{args.script} is not a file: name a Python script")
    path = args.trace or Path(args.out or "build", f"{args.script.stem}.trace")
    status, kept = run_recorded(args.script, args.passed_on, path, args.all_data)
    if kept is None:
        empty = {"trace": None, "calls": 0, "kernels": list[str](), "bytes": 0}
        return Outcome(empty | {"exit_status": status}, "Recorded no calls.", status)
    path = path.with_name(kept.name)
    trace = Trace(path)
    size, name = path.stat().st_size, shlex.quote(str(path))
    data = {"trace": str(path.absolute()), "calls": len(trace), "kernels": trace.kernels}
    lines = [f"Recorded {counted(len(trace), 'call')} in {path}, {counted(size, 'byte')}."]
    if len(trace):
        lines.append(f"Next: streamhw profile {name}, or streamhw replay {name} --sample")
    elif not status:
        lines.append("Only functions under @streamhw.kernel count. `streamhw advise` finds others.")
    return Outcome(data | {"bytes": size, "exit_status": status}, "\n".join(lines), status)
