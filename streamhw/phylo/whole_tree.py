"""A whole tree as one list of calls to the tree engine."""

from contextlib import closing

import numpy as np

from streamhw.designs.tree_join import BIAS, HEADROOM
from streamhw.phylo.engine import Likelihood, TreeEngine
from streamhw.phylo.model import Floats
from streamhw.phylo.problem import Problem
from streamhw.phylo.tree import Clade

#: How far below a node's likeliest state another may fall, and how small a matrix's entry may be.
_STATE_BITS, _ENTRY_BITS = BIAS - 1 + HEADROOM, BIAS - 1


class WholeTree:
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
