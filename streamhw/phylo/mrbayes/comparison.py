"""Each likelihood of a run beside the real BEAGLE's, in double precision, for the same calls."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhw.phylo.mrbayes.beagle import Beagle
from streamhw.phylo.mrbayes.instance import (
    LIKELIHOODS,
    OPERATION_FIELDS,
    SCALING,
    Instance,
    Ints,
    Sizes,
)
from streamhw.phylo.mrbayes.wire import Answer

#: Of a log-likelihood, for each taxon and site: what float32 is held to.
TOLERANCE = 1e-7
_NONE = -1


@dataclass
class Comparison:
    #: Likelihoods, and the calls that fetch one for each site.
    calls: int = 0
    mismatches: int = 0
    largest_error: float = 0
    #: The largest of the errors, each as a share of its own tolerance.
    largest_share: float = 0

    def add(self, found: float, expected: float, tolerance: float) -> None:
        error = 0 if found == expected else float(np.nan_to_num(abs(found - expected), nan=np.inf))
        self.calls += 1
        self.mismatches += error > tolerance
        self.largest_error = max(self.largest_error, error)
        self.largest_share = max(self.largest_share, error / tolerance)


class ComparedInstance:
    """Gives `inner`'s answers.

    MrBayes rescales less and less while the engine never underflows, so its plan is not followed:
    BEAGLE rescales every node, into the scale buffer that has the node's number.
    """

    def __init__(
        self, inner: Instance, sizes: Sizes, beagle: Beagle, comparison: Comparison
    ) -> None:
        self._inner, self._comparison, self._taxa = inner, comparison, sizes.tips
        self._total_scale = sizes.partials + sizes.compact
        self._beagle = beagle
        self._number = beagle.create(*sizes._replace(scales=self._total_scale + 1))
        self._weights = np.ones(sizes.patterns)
        self._children: dict[int, list[int]] = {}

    def call(self, function: str, *arguments: Any) -> Answer | None:
        found = self._inner.call(function, *arguments)
        if function in SCALING:
            return found
        given = list(arguments)
        if function == "SetPatternWeights":
            (self._weights,) = given
        elif function == "UpdatePartials":
            given = [self._rescaling(given[0]), given[1], _NONE]
        elif function in LIKELIHOODS:
            given[-2] = self._scale_below(int(given[0][0]))
        expected = self._call(function, *given)
        if found and expected:
            weights = np.ones(1) if function in LIKELIHOODS else self._weights
            totals = (float(weights @ np.asarray(each.values)) for each in (found, expected))
            tolerance = TOLERANCE * self._taxa * float(self._weights.sum())
            self._comparison.add(next(totals), next(totals), tolerance)
        return found

    def _call(self, function: str, *arguments: Any) -> Answer | None:
        given = self._number, *arguments
        if function not in (*LIKELIHOODS, "GetSiteLogLikelihoods"):
            self._beagle.tell(function, *given)
            return None
        values = np.zeros(1 if function in LIKELIHOODS else len(self._weights))
        derivatives = (None, None) if "Edge" in function else ()
        return Answer(*self._beagle.ask(function, *given, values, *derivatives, result=len(given)))

    def _rescaling(self, operations: Ints) -> Ints:
        rows = operations.reshape(-1, OPERATION_FIELDS).copy()
        rows[:, 1], rows[:, 2] = rows[:, 0], _NONE
        self._children.update(zip(rows[:, 0].tolist(), rows[:, [3, 5]].tolist(), strict=True))
        return rows

    def _scale_below(self, root: int) -> Ints:
        nodes = [root]
        for node in nodes:
            nodes.extend(child for child in self._children[node] if child in self._children)
        self._call("ResetScaleFactors", self._total_scale)
        scales = np.array(nodes, np.int32)
        self._call("AccumulateScaleFactors", scales, len(nodes), self._total_scale)
        return np.array([self._total_scale], np.int32)
