"""A tree's log-likelihood, from the tree engine or from one call of a kernel for each node."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from streamhw import InputError
from streamhw.designs.tree_join import BIAS, HEADROOM
from streamhw.phylo.engine import Likelihood, TreeEngine
from streamhw.phylo.model import Floats
from streamhw.phylo.problem import Problem
from streamhw.phylo.tree import Clade
from streamhw.util.progress import log

#: `designs.plf.plf`, or anything that is called like it.
Plf = Callable[..., Any]

#: The rate axis of the kernel's streams and matrices.
_SLOTS = 4
#: Matrices go in times 2**60, so that the product of two tiny probabilities is still normal.
_HEADROOM = 60
#: The exponent of a zero: below any other, and safe to add.
_ZERO_EXPONENT = -(1 << 40)

#: How far below a node's likeliest state another may fall, and how small a matrix's entry may be.
_STATE_BITS, _ENTRY_BITS = BIAS - 1 + HEADROOM, BIAS - 1


def _node_by_node(problem: Problem, plf: Plf) -> Floats:
    """Each pattern's log-likelihood, from one call of `plf` for each node."""
    model = problem.model
    with np.errstate(divide="ignore"):
        groups = [_Pruning(problem, rates, plf).log_likelihoods() for rates in _groups(model.rates)]
        varying = logsumexp(np.concatenate(groups, axis=1) + np.log(model.weights), axis=1)
        logs: Floats = np.logaddexp(varying, np.log(problem.invariant))
    return logs


def _groups(rates: Floats) -> list[Floats]:
    """The rates in fours, twos and ones, each of which fills the slots with whole sites."""
    groups = []
    for size in (4, 2, 1):
        while len(rates) >= size:
            groups.append(rates[:size])
            rates = rates[size:]
    return groups


@dataclass(frozen=True)
class _Conditionals:
    """`fraction * 2**exponent` for each (row, slot, state), at the foot of a branch."""

    fraction: NDArray[np.float32]
    exponent: NDArray[np.int64]
    length: float


class _Pruning:
    """One pass from the tips to the root, for one, two or four rate categories."""

    def __init__(self, problem: Problem, rates: Floats, plf: Plf) -> None:
        self._problem = problem
        self._rates = rates
        self._plf = plf
        self._sites_per_row = _SLOTS // len(rates)

    def log_likelihoods(self) -> Floats:
        """For each (pattern, rate)."""
        done: dict[Clade, _Conditionals] = {}
        for clade in self._problem.tree.inner_clades():
            # A third child, and any more, joins the product so far over a branch of length zero.
            children = (done.pop(c) if c.children else self._tip(c) for c in clade.children)
            product = next(children)
            for child in children:
                product = self._join(product, child)
            done[clade] = _Conditionals(product.fraction, product.exponent, clade.length)
        root = done[self._problem.tree]
        logs = np.log(root.fraction.astype(np.float64)) + root.exponent * np.log(2)
        by_slot = logsumexp(logs + np.log(self._problem.model.frequencies), axis=-1)
        return by_slot.reshape(-1, len(self._rates))[: len(self._problem.counts)]

    def _tip(self, tip: Clade) -> _Conditionals:
        states = self._problem.patterns[tip.name]
        states = np.pad(states, (0, -len(states) % self._sites_per_row), mode="edge")
        slots = np.repeat(states, len(self._rates)).reshape(-1, _SLOTS)
        members = self._problem.model.alphabet.members(slots)
        return _normalised(members.astype(np.float32), np.int64(0), tip.length)

    def _join(self, left: _Conditionals, right: _Conditionals) -> _Conditionals:
        left, right = _ready_to_mix(left), _ready_to_mix(right)
        product = self._plf(
            left.fraction, right.fraction, self._matrices(left), self._matrices(right)
        )
        return _normalised(product, left.exponent + right.exponent - 2 * _HEADROOM, length=0)

    def _matrices(self, below: _Conditionals) -> NDArray[np.float32]:
        matrices = np.ldexp(self._problem.model.transitions(below.length, self._rates), _HEADROOM)
        return np.tile(matrices, (self._sites_per_row, 1, 1)).astype(np.float32)


def _normalised(values: NDArray[Any], exponent: Any, length: float) -> _Conditionals:
    fraction, shift = np.frexp(values)
    exponent = np.where(values > 0, exponent + shift, _ZERO_EXPONENT)
    return _Conditionals(fraction.astype(np.float32), exponent, length)


def _ready_to_mix(below: _Conditionals) -> _Conditionals:
    """Gives the states one exponent, if the branch mixes them.

    Over a branch of length zero each keeps its own. In a wide polytomy a state can fall far below
    the range of float32 and still win in the end.
    """
    if not below.length:
        return below
    largest = below.exponent.max(axis=-1, keepdims=True)
    return _Conditionals(np.ldexp(below.fraction, below.exponent - largest), largest, below.length)


class WholeTree:
    """A problem as one list of the tree engine."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        model, branches = problem.model, problem.tree.walk()[1:]
        self._matrices = {each: model.transitions(each.length, model.rates) for each in branches}

    def is_in_range(self) -> bool:
        """Whether the states of a node, which share one power of two, are all sure to be kept.

        A branch leaves its states no further apart than its smallest entry, whatever lies below.
        Each child of a node adds its spread, and a branch that keeps some states apart hands on
        the spread below it.
        """
        spreads: dict[Clade, Floats | float] = {}
        present = self._problem.model.frequencies > 0
        for clade in self._problem.tree.inner_clades():
            total = np.zeros(len(self._problem.model.rates))
            for child in clade.children:
                matrices = self._matrices[child][:, present][:, :, present]
                own = -np.log2(matrices.min(axis=(1, 2), where=matrices > 0, initial=1))
                if own.max() > _ENTRY_BITS:
                    return False
                total += own + np.where(matrices.all(axis=(1, 2)), 0, spreads.pop(child, 0.0))
            if total.max() > _STATE_BITS:
                return False
            spreads[clade] = total
        return True

    def log_likelihood(self, engine: TreeEngine, per_site: bool) -> Likelihood:
        problem, model = self._problem, self._problem.model
        numbers = {clade: number for number, clade in enumerate(problem.tree.walk())}
        with closing(engine.partition(len(problem.counts), len(model.rates), "none")) as partition:
            partition.set_weights(problem.counts)
            if model.invariant:
                partition.set_invariant(problem.invariant)
            for tip in problem.tree.tips():
                partition.set_tip(numbers[tip], problem.patterns[tip.name])
            for clade in problem.tree.inner_clades():
                # A third child, and any more, joins the product so far over a branch of length 0.
                first, *others = ((numbers[each], self._matrices[each]) for each in clade.children)
                for other in others:
                    partition.join(numbers[clade], *first, *other)
                    first = numbers[clade], model.transitions(0, model.rates)
            root = numbers[problem.tree]
            return partition.log_likelihood(
                root, model.frequencies, model.weights, per_site=per_site
            )


def log_likelihood(problem: Problem, plf: Plf | TreeEngine) -> float:
    """The tree's log-likelihood, by a `TreeEngine` or by a call of `plf` for each node.

    `plf` is the bundled kernel, in NumPy or as `streamhw.build` gives it.

    >>> from pathlib import Path
    >>> from streamhw.phylo import load_problem, log_likelihood
    >>> _ = Path("three.fasta").write_text(">a\\nAACG\\n>b\\nAACT\\n>c\\nAAGT\\n")
    >>> _ = Path("three.nwk").write_text("(a:0.1, b:0.2, c:0.3);")
    >>> problem = load_problem(Path("three.fasta"), Path("three.nwk"), "JC")
    >>> from streamhw.designs.plf import plf
    >>> round(log_likelihood(problem, plf), 3)
    -13.183
    """
    return evaluate(problem, plf, per_site=False).total


def site_log_likelihoods(problem: Problem, plf: Plf | TreeEngine) -> Floats:
    """The terms of `log_likelihood`, one for each site in the alignment's order.

    >>> from pathlib import Path
    >>> from streamhw.phylo import load_problem, site_log_likelihoods
    >>> _ = Path("three.fasta").write_text(">a\\nAACG\\n>b\\nAACT\\n>c\\nAAGT\\n")
    >>> _ = Path("three.nwk").write_text("(a:0.1, b:0.2, c:0.3);")
    >>> problem = load_problem(Path("three.fasta"), Path("three.nwk"), "JC")
    >>> from streamhw.designs.plf import plf
    >>> site_log_likelihoods(problem, plf).round(2)
    array([-1.96, -1.96, -4.15, -5.11])
    """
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
    patterns = _node_by_node(problem, hardware)
    return Likelihood(float(problem.counts @ patterns), patterns)
