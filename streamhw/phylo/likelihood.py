"""A tree's log-likelihood, from the tree engine or from one call of a kernel for each node."""

import math

import numpy as np

from streamhw.errors import InputError
from streamhw.phylo import per_node
from streamhw.phylo.engine import Likelihood, TreeEngine
from streamhw.phylo.model import Floats
from streamhw.phylo.per_node import Plf
from streamhw.phylo.problem import Problem, load_problem
from streamhw.phylo.whole_tree import WholeTree
from streamhw.progress import log

__all__ = ["Problem", "evaluate", "load_problem", "log_likelihood", "site_log_likelihoods"]


def log_likelihood(problem: Problem, plf: Plf | TreeEngine) -> float:
    return evaluate(problem, plf, per_site=False).total


def site_log_likelihoods(problem: Problem, plf: Plf | TreeEngine) -> Floats:
    """In the alignment's order."""
    sites = evaluate(problem, plf, per_site=True).sites
    assert sites is not None
    return sites


def evaluate(problem: Problem, hardware: Plf | TreeEngine, per_site: bool) -> Likelihood:
    total, patterns = _by_pattern(problem, hardware, per_site)
    if patterns is None:
        return (
            Likelihood(total, None) if math.isfinite(total) else evaluate(problem, hardware, True)
        )
    impossible = problem.first_sites[np.isneginf(patterns)]
    if len(impossible):
        raise InputError(
            f"site {problem.site_number(impossible.min())} has a likelihood of zero: taxa that"
            " differ there are joined by branches of length 0, or the model forbids the change."
            " --min-branch 1e-6 lengthens such branches, as IQ-TREE does."
        )
    return Likelihood(total, patterns if problem.sites is None else patterns[problem.sites])


def _by_pattern(problem: Problem, hardware: Plf | TreeEngine, per_site: bool) -> Likelihood:
    states = len(problem.model.alphabet)
    if states != (hardware.states if isinstance(hardware, TreeEngine) else 4):
        raise InputError(f"this model has {states} states, so it needs TreeEngine({states})")
    if isinstance(hardware, TreeEngine):
        tree = WholeTree(problem)
        if tree.is_in_range():
            return tree.log_likelihood(hardware, per_site)
        log.warning(
            "A wide polytomy, tiny branches or a tiny rate could put a node's states further apart "
            "than float32 reaches. So the hardware does one node at a time, and the host rescales."
        )
        hardware = hardware.plf
    patterns = per_node.by_pattern(problem, hardware)
    return Likelihood(float(problem.counts @ patterns), patterns)
