"""The phylogenetic commands: likelihood, mrbayes and sequences."""

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import (
    CHECK_FAILED,
    DONE,
    Outcome,
    add_build_options,
    build_options,
    whole_number,
)
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files
from streamhw.util.progress import log, working
from streamhw.util.rendering import render

if TYPE_CHECKING:
    from streamhw.api.accelerator import Accelerator
    from streamhw.phylo import TreeEngine

#: By the number of states. More FCAs take longer to compile and are no quicker to simulate.
_DEFAULT_FCAS = {4: 4, 20: 1}

MODEL = "GTR{1.5,5,1,0.8,6}+F{0.3,0.2,0.2,0.3}+G4{0.5}"
MEAN_BRANCH = 0.1


def add_likelihood(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "alignment", type=Path, help="DNA, RNA or protein, as FASTA, PHYLIP or NEXUS"
    )
    parser.add_argument("tree", type=Path, help="Newick, with branch lengths")
    parser.add_argument(
        "--model",
        required=True,
        help="as IQ-TREE writes it, in quotes: JC, 'HKY{4}+F+I{0.1}+G4{0.5}' or 'LG+G4{1}'",
    )
    parser.add_argument(
        "--min-branch",
        type=float,
        metavar="LENGTH",
        help="raise shorter branches to this length (IQ-TREE uses 1e-6)",
    )
    parser.add_argument(
        "--per-site",
        action="store_true",
        help="also give each site's log-likelihood",
    )
    parser.add_argument(
        "--backend",
        choices=["simulation", "cpu"],
        default="simulation",
        help="cpu runs the same graphs as native code, and counts no cycles",
    )
    add_build_options(parser)


def run_likelihood(args: argparse.Namespace) -> Outcome:
    from streamhw.phylo.likelihood import evaluate
    from streamhw.phylo.problem import load_problem

    if args.min_branch is not None and not 0 <= args.min_branch < math.inf:
        raise InputError("--min-branch must be 0 or more")
    with working("Reading the alignment and the tree"):
        problem = load_problem(args.alignment, args.tree, args.model, args.min_branch)
    hardware = _hardware(args, len(problem.model.alphabet))
    taxa, sites, patterns = len(problem.patterns), int(problem.counts.sum()), len(problem.counts)
    with working(f"Computing {taxa - 1} nodes of {patterns} site patterns"):
        found = evaluate(problem, hardware, args.per_site)
    data = {"log_likelihood": found.total, "taxa": taxa, "sites": sites, "patterns": patterns}
    figures = _figures(hardware)
    if args.per_site and found.sites is not None:
        figures["site_log_likelihoods"] = found.sites.tolist()
        figures["site_numbers"] = [problem.site_number(site) for site in range(sites)]
    return Outcome(data | figures, render(__package__, "likelihood.txt", **data, **figures))


def _hardware(args: argparse.Namespace, states: int) -> "Accelerator | TreeEngine":
    from streamhw import build
    from streamhw.designs.plf import plf
    from streamhw.phylo import TreeEngine

    options: dict[str, Any] = {"fcas": _DEFAULT_FCAS[states]} | build_options(args)
    if args.format and states == 4 and args.backend == "simulation":
        log.warning("The tree engine is float32, so --format runs plf, with a call for each node.")
        return build(plf, **options)
    return TreeEngine(states, args.backend, **options)


def _figures(hardware: "Accelerator | TreeEngine") -> dict[str, Any]:
    from streamhw.phylo import TreeEngine

    if not isinstance(hardware, TreeEngine):
        return {"cycles": hardware.cycles, "fcas": hardware.fcas, "fold": hardware.fold}
    usage, chain = hardware.usage, hardware.chain
    data = {"cycles": usage.cycles, "fcas": chain.fcas, "fold": chain.fold}
    bus = {"busy_cycles": usage.busy_cycles, "bus_bytes": usage.bus_bytes} if usage.cycles else {}
    return {**data, **bus, "computed_by": hardware.describe()}


def add_mrbayes(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument(
        "--copies",
        type=whole_number,
        default=1,
        metavar="N",
        help="simulate N copies of the engine, with --fcas each, and split the sites among them",
    )
    group = parser.add_argument_group("projection")
    group.add_argument(
        "--board-copies",
        type=whole_number,
        metavar="N",
        help="copies on the board, each in a die (default: the fastest, or 1 with --board-fcas)",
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


def run_mrbayes(args: argparse.Namespace) -> Outcome:
    import streamhw
    from streamhw.phylo.mrbayes.analysis import analyse, as_data, as_text
    from streamhw.phylo.mrbayes.script import Script
    from streamhw.phylo.mrbayes.supervisor import Supervisor

    script, options = Script(args.file, args.commands), build_options(args)
    target = None if args.no_projection else _target(args)
    supervisor = Supervisor(args.backend, args.check, options, args.copies)
    recording = streamhw.record(args.record) if args.record else None
    forecast = analyse(script, supervisor, sys.stdout, args.out, target, recording)
    status = CHECK_FAILED if supervisor.comparison and supervisor.comparison.mismatches else DONE
    data = as_data(supervisor, forecast)
    return Outcome(data, as_text(data), status)


def _target(args: argparse.Namespace) -> dict[str, Any]:
    """Checked now, and not after a long run."""
    from streamhw.compiler.schedule.planner import MOST_FCAS
    from streamhw.devices import load_board, select, separate_dies
    from streamhw.phylo.engine import DEVICE
    from streamhw.phylo.projection import check_copies

    has_device = args.device or (args.board and load_board(args.board).device)
    dies = separate_dies(*select(args.device if has_device else DEVICE, args.board))
    check_copies(args.board_copies, args.board_fcas, dies)
    if args.board_fcas is not None and not 1 <= args.board_fcas <= MOST_FCAS:
        raise InputError(f"--board-fcas must be from 1 to {MOST_FCAS}")
    return build_options(args) | {"fcas": args.board_fcas, "copies": args.board_copies}


def add_sequences(parser: argparse.ArgumentParser) -> None:
    tree = parser.add_mutually_exclusive_group(required=True)
    tree.add_argument("--taxa", type=whole_number, metavar="X", help="the tips of a random tree")
    tree.add_argument("--tree", type=Path, metavar="FILE", help="Newick, with branch lengths")
    parser.add_argument("--sites", type=whole_number, metavar="Y", required=True)
    parser.add_argument(
        "--model", default=MODEL, help="as for `likelihood` (default: '%(default)s')"
    )
    parser.add_argument(
        "--distinct", action="store_true", help="no two sites alike, so that Y is the work's size"
    )
    parser.add_argument(
        "--mean-branch",
        type=float,
        metavar="LENGTH",
        help=f"of a random tree (default: {MEAN_BRANCH})",
    )
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the folder for X_Y.nex and X_Y.nwk"
    )


def run_sequences(args: argparse.Namespace) -> Outcome:
    import numpy as np

    from streamhw.phylo.model import parse_model
    from streamhw.phylo.problem import portable_names
    from streamhw.phylo.simulation import newick_of, nexus_of, random_tree, simulate
    from streamhw.phylo.tree import read_tree

    if args.tree and args.mean_branch is not None:
        raise InputError("--mean-branch is for a random tree, and --tree has its own lengths")
    random, model = np.random.default_rng(args.seed), parse_model(args.model)
    mean = MEAN_BRANCH if args.mean_branch is None else args.mean_branch
    tree = read_tree(args.tree) if args.tree else random_tree(args.taxa, mean, random)
    with working("Simulating sequences"):
        alignment = simulate(tree, model, args.sites, random, args.distinct)
    taxa = len(alignment.names)
    data, tree_file = (args.out / f"{taxa}_{args.sites}.{ending}" for ending in ("nex", "nwk"))
    remark = f"Simulated by streamhw with seed {args.seed}"
    files = {data: nexus_of(alignment, f"{remark}, under {args.model}")}
    spellings = zip(alignment.names, portable_names(alignment.names), strict=True)
    renamed = [(old, new) for old, new in spellings if old != new]
    if renamed:
        log.warning(
            "MrBayes cannot read every name, so %s is written as %s (%d changed).",
            *renamed[0],
            len(renamed),
        )
    if args.tree and (not renamed or args.tree.resolve() == tree_file.resolve()):
        tree_file = args.tree
    else:
        files[tree_file] = newick_of(tree, remark)
    write_own_files(files)
    found = {"alignment": str(data), "tree": str(tree_file), "model": args.model}
    found |= {"taxa": taxa, "sites": args.sites, "seed": args.seed}
    return Outcome(found, render(__package__, "sequences.txt", **found))
