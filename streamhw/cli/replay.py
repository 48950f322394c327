"""`streamhw replay`"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from streamhw.cli.options import Outcome, add_build_options, build_options, refuse_flags, share


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument("--board", metavar="NAME", help="for the link (default: the device's)")
    add_build_options(parser)


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.traces.machine import Machine
    from streamhw.tools.traces.replaying import Application, replay_all, replay_sample
    from streamhw.tools.traces.sampling import default_path, selection_for
    from streamhw.tools.traces.trace import Trace
    from streamhw.util.rendering import render

    if not args.sample:
        refuse_flags(args, ["max_error", "selection"], "needs --sample")
    trace = Trace(args.trace)
    machine = Machine(trace.units, args.board, **build_options(args))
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
        "fits": machine.fits,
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
        "application": Application(trace).times(machine, found.cycles),
        "remarks": trace.remarks,
    }
    return Outcome(data, render("streamhw.tools.traces", "replay.txt", found=data))
