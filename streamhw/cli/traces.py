"""The commands for traces: record, profile and replay."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from streamhw.cli.options import (
    Outcome,
    add_build_options,
    add_out,
    build_options,
    refuse_flags,
    share,
)
from streamhw.util.errors import InputError
from streamhw.util.files import check_own_files
from streamhw.util.rendering import render


def add_record(parser: argparse.ArgumentParser) -> None:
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


def run_record(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.traces.scripts import run_recorded
    from streamhw.tools.traces.trace import Trace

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


def add_profile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="TRACE", help="from `record` or `mrbayes`")
    add_out(parser, "the report")


def run_profile(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.traces.trace import Trace

    folder = args.out or Path("build", args.trace.stem)
    check_own_files([folder / "profile.html", folder / "profile.json"])
    profile = Trace(args.trace).profile()
    page = profile.save(folder)
    data = profile.as_json() | {"report": str(page.absolute())}
    return Outcome(data, f"{profile}\n\nWrote {page}")


def add_replay(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="TRACE", help="from `record` or `mrbayes`")
    parser.add_argument(
        "--sample", action="store_true", help="simulate a few intervals, and extrapolate"
    )
    parser.add_argument(
        "--max-error", type=share, metavar="E", help="the interval to aim for, such as 1%% (2%%)"
    )
    parser.add_argument(
        "--selection",
        type=Path,
        metavar="FILE",
        help="is reused if it exists, and else saved (default: TRACE.selection.json)",
    )
    add_build_options(parser)


def run_replay(args: argparse.Namespace) -> Outcome:
    from streamhw.devices import warn_of_a_capped_clock
    from streamhw.tools.traces.machine import Machine
    from streamhw.tools.traces.replaying import Application, replay_all, replay_sample
    from streamhw.tools.traces.sampling import default_path, selection_for
    from streamhw.tools.traces.trace import Trace

    if not args.sample:
        refuse_flags(args, ["max_error", "selection"], "needs --sample")
    trace = Trace(args.trace)
    machine = Machine(trace.units, **build_options(args))
    warn_of_a_capped_clock(args.mhz, machine.device, machine.board)
    chosen = None
    if args.sample:
        selection, reused = selection_for(trace, machine, args.max_error, args.selection)
        found = replay_sample(trace, machine, selection)
        chosen = {
            "path": str(args.selection or default_path(trace)),
            "reused": reused,
            "division": selection.division,
            "features": selection.features,
            "intervals": found.intervals,
            "weights": found.weights,
        }
    else:
        found = replay_all(trace, machine)
    times = Application(trace).times(machine, found.cycles)
    of_sample = ("weights", "intervals")
    data: dict[str, Any] = {
        **{name: value for name, value in asdict(found).items() if name not in of_sample},
        "interval": [round(found.cycles * (1 + sign * found.error)) for sign in (-1, 1)],
        "selection": chosen,
        "trace": trace.path.name,
        "calls": len(trace),
        "jobs": trace.job_count,
        "device": machine.device.name,
        "board": machine.board and machine.board.name,
        "fits": machine.fits and times["fits_memory"],
        "mhz": machine.mhz,
        "units": [
            {
                "name": unit.name,
                "fcas": on.point.fcas,
                "fold": on.point.fold,
                "bus_width": 8 * on.word_bytes,
            }
            for unit, on in zip(machine.units, machine.replayers.values(), strict=True)
        ],
        "application": times,
        "remarks": trace.remarks,
    }
    return Outcome(data, render("streamhw.tools.traces", "replay.txt", found=data))
