"""Simulate an alignment of any taxa and sites, and write it with its tree."""

import argparse
from pathlib import Path

from streamhw.cli.options import Outcome, whole_number
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files
from streamhw.util.progress import log, working

MODEL = "GTR{1.5,5,1,0.8,6}+F{0.3,0.2,0.2,0.3}+G4{0.5}"
MEAN_BRANCH = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> Outcome:
    import numpy as np

    from streamhw.phylo.model import parse_model
    from streamhw.phylo.problem import portable_names
    from streamhw.phylo.simulation import newick_of, nexus_of, random_tree, simulate
    from streamhw.phylo.tree import read_tree
    from streamhw.util.rendering import render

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
