"""Run MrBayes on the simulated hardware, and project its time on a board."""

import argparse
import sys
from pathlib import Path
from typing import Any

from streamhw.cli.options import (
    CHECK_FAILED,
    DONE,
    Outcome,
    add_build_options,
    build_options,
    whole_number,
)
from streamhw.util.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.nex", help="as you would give it to mb")
    parser.add_argument(
        "--commands",
        default="",
        metavar="TEXT",
        help="MrBayes commands to run after the file: 'lset nst=6; mcmc ngen=1000'",
    )
    parser.add_argument(
        "--backend",
        choices=["simulation", "cpu"],
        default="simulation",
        help="cpu runs the engine's graph as native code, and counts no cycles",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare each likelihood with the real BEAGLE's, in double precision",
    )
    parser.add_argument("--record", type=Path, metavar="TRACE", help="write a trace for `replay`")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the folder for MrBayes's files (default: as mb)"
    )
    group = parser.add_argument_group("projection")
    group.add_argument(
        "--board", metavar="NAME", help="a board or its file (default: the device's)"
    )
    group.add_argument(
        "--board-fcas",
        type=whole_number,
        metavar="N",
        help="FCAs on the board (default: the fastest number that fits); --fcas are simulated",
    )
    group.add_argument(
        "--no-projection", action="store_true", help="do not run stock MrBayes as well, to time it"
    )
    add_build_options(parser)


def run(args: argparse.Namespace) -> Outcome:
    import streamhw
    from streamhw.phylo.mrbayes.analysis import analyse, as_data, as_text
    from streamhw.phylo.mrbayes.script import Script
    from streamhw.phylo.mrbayes.server import Server

    script, options = Script(args.file, args.commands), build_options(args)
    target = None if args.no_projection else _target(args)
    server = Server(args.backend, args.check, options)
    recording = streamhw.record(args.record) if args.record else None
    forecast = analyse(script, server, sys.stdout, args.out, target, recording)
    status = CHECK_FAILED if server.comparison and server.comparison.mismatches else DONE
    data = as_data(server, forecast)
    return Outcome(data, as_text(data), status)


def _target(args: argparse.Namespace) -> dict[str, Any]:
    """Checked now, and not after a long run."""
    from streamhw.compiler.schedule.planner import MOST_FCAS
    from streamhw.devices import load_board

    if args.board:
        load_board(args.board)
    if args.board_fcas is not None and not 1 <= args.board_fcas <= MOST_FCAS:
        raise InputError(f"--board-fcas must be from 1 to {MOST_FCAS}")
    return build_options(args) | {"board": args.board, "fcas": args.board_fcas}
