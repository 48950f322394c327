"""Compute a tree's log-likelihood on the simulated hardware."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import Outcome, add_build_options, build_options
from streamhw.util.errors import InputError
from streamhw.util.progress import log, working

if TYPE_CHECKING:
    from streamhw.api.accelerator import Accelerator
    from streamhw.phylo import TreeEngine

#: By the number of states. More FCAs take longer to compile and are no quicker to simulate.
_DEFAULT_FCAS = {4: 4, 20: 1}


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.phylo.likelihood import evaluate
    from streamhw.phylo.problem import load_problem
    from streamhw.util.rendering import render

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
