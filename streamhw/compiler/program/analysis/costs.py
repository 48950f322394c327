"""How much a program does on its inputs, and rough cycles for that.

They only serve to choose among forms and schedules. An estimate has the exact counts and cycles.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from math import prod
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.program.analysis.dependence import is_affine
from streamhw.compiler.program.analysis.streams import grouped, is_burst, is_packed, stride_along
from streamhw.compiler.program.analysis.transpositions import (
    LEAST_POINTS,
    LEAST_SIDE,
    transposition_of,
)
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable, sampled

#: For a trip to memory and back, to start and end a task or a pass, and for any other step.
WAIT, TASK, _STEP = 100, 250, 2
#: The least for a row, and for a point that waits for the one before.
ROW, RECURRENCE = 4, 20
#: For an element: in a burst, alone, gathered or scattered, and copied into a transposed array.
_IN_BURST, ALONE, _INDIRECT, _TRANSPOSING = 0.125, 4.0, 8.0, 0.5
#: For a term on a systolic array.
_SYSTOLIC = 1 / 32
#: Of a loop or an axis that the data end.
_UNKNOWN_EXTENT = 64
#: A new form is taken if it needs no more than so many percent of the cycles.
_WORTH = 90
_SAMPLES = 16
#: Where each visit stands in a loop. Loops at different depths take the places in other orders.
_PLACES = (np.arange(_SAMPLES) + 0.5) / _SAMPLES

Numbers: TypeAlias = NDArray[np.float64]


def worth_of(choice: tuple[int, ...]) -> float:
    """The share of the cycles that a new form may need, by a schedule. "off" gives 0."""
    (percent,) = choice or (_WORTH,)
    return percent / 100


def typical(number: Index, examples: Mapping[Variable, int]) -> float:
    """For the inputs, over the loops that it depends on."""
    return fmean(sampled(number, examples) or [_UNKNOWN_EXTENT])


def typical_points(axes: Iterable[s.Axis], examples: Mapping[Variable, int]) -> float:
    return prod((max(0, typical(axis.extent, examples)) for axis in axes), start=1.0)


class Site(NamedTuple):
    """A place in a program, on a few of the visits that the inputs make to it.

    Its cycles know neither the board nor the FCAs, so every design of a program has the same loops.
    """

    values: Mapping[Variable, Any]
    depth: int = 0
    #: How many visits each of those stands for.
    weights: Numbers = np.full(_SAMPLES, 1 / _SAMPLES)

    def of(self, number: Index, unknown: float = _UNKNOWN_EXTENT) -> Numbers:
        is_known = number.variables <= self.values.keys()
        return np.zeros(_SAMPLES) + (number.evaluated(self.values) if is_known else unknown)

    def _length(self, axis: s.Axis) -> Numbers:
        """Inputs that leave a loop empty say nothing of other calls."""
        return np.maximum(self.of(axis.extent), 1)

    def within(self, statement: s.Statement) -> "Site":
        if not isinstance(statement, s.For):
            return self
        places = _PLACES[(np.arange(_SAMPLES) * (2 * self.depth + 1) + 5 * self.depth) % _SAMPLES]
        trips = (places * np.minimum(self._length(statement.axis), s.MAX_BYTES)).astype(np.int64)
        weights = self.weights * np.maximum(self.of(statement.axis.extent), 0)
        return Site({**self.values, statement.axis.variable: trips}, self.depth + 1, weights)

    def through(self, body: s.Body) -> Iterator[tuple[s.Statement, "Site"]]:
        """Every statement. A branch on data is taken both ways."""
        for statement in body:
            yield statement, self
            inner = self.within(statement)
            shares: list[Any] = [_UNKNOWN_EXTENT if isinstance(statement, s.Loop) else 1, 1]
            if isinstance(statement, s.If) and (truth := s.index_of(statement.condition)):
                shares = [self.of(truth, 1), self.of(1 - truth, 1)]
            for part, share in zip(s.bodies_of(statement), shares, strict=False):
                yield from inner._replace(weights=inner.weights * share).through(part)

    def total(self, *extents: Index) -> float:
        """The points of a box, over all the visits."""
        return float(prod((np.maximum(self.of(n), 0) for n in extents), start=self.weights).sum())

    def cycles(self, body: Iterable[s.Statement]) -> float:
        return float(self._body(body).mean())

    def _body(self, body: Iterable[s.Statement]) -> Numbers:
        return sum(map(self._statement, body), np.zeros(_SAMPLES))

    def _statement(self, statement: s.Statement) -> Any:
        if isinstance(statement, s.Nest) and statement.axes:
            if transposition_of(statement):
                return TASK + prod(map(self._length, statement.axes)) * _TRANSPOSING
            ways = [*self._orders(statement, ROW), *self._as_product(statement)]
            return TASK + np.minimum.reduce(ways)
        own = _STEP + WAIT * len(s.elements_read(statement) + s.elements_written(statement))
        if isinstance(statement, s.For):
            inner, trips = self.within(statement), self._length(statement.axis)
            apart = trips * (own + inner._body(statement.body))
            if statement.is_sweep and isinstance(nest := statement.body[0], s.Nest):
                rows = np.minimum.reduce(list(inner._orders(nest, RECURRENCE)))
                return np.minimum(apart, TASK + trips * rows)
            return apart
        parts = [self._body(each) for each in s.bodies_of(statement)]
        if isinstance(statement, s.If):
            truth = s.index_of(statement.condition)
            if truth is None or truth.is_static or not truth.variables <= self.values.keys():
                return own + np.maximum(*parts)
            return own + np.where(self.of(truth), *parts)
        return own + sum(parts) * (_UNKNOWN_EXTENT if isinstance(statement, s.Loop) else 1)

    def _as_product(self, nest: s.Nest) -> Iterator[Numbers]:
        """If each factor is read for many results."""
        ops = [getattr(term, "op", "") for term in getattr(nest, "terms", ())]
        if isinstance(nest, s.Reduce) and nest.op == "add" and ops == ["mul"]:
            left, right = (s.variables_in([each]) for each in nest.terms[0].operands)
            rows, columns = (
                np.maximum.reduce(
                    [self.of(ONE), *(self._length(a) for a in nest.kept if a[0] in own)]
                )
                for own in (left - right, right - left)
            )
            terms = prod(map(self._length, nest.reduced))
            narrow = ALONE / np.minimum(np.minimum(rows, columns), terms)
            yield prod(map(self._length, nest.axes)) * np.maximum(_SYSTOLIC, narrow)

    def _orders(self, nest: s.Nest, least: int) -> Iterator[Numbers]:
        """With each axis innermost that may be. A row takes at `least` so long."""
        points, targets = prod(map(self._length, nest.axes)), s.elements_written(nest)
        is_carried = isinstance(nest, s.Compute) and bool(s.variables_written(nest))
        is_fixed = is_carried or any(each.operands for each in targets)
        # A reduction stores once for all its terms.
        share = 1 / prod(map(self._length, getattr(nest, "reduced", ())))
        long = [axis for axis in nest.axes if self._length(axis).mean() >= LEAST_SIDE]
        long *= bool(np.mean(points) >= LEAST_POINTS)
        for axis in nest.axes[-1:] if is_fixed else nest.axes:
            others = () if is_fixed else tuple(a for a in long if a != axis and axis in long)
            streams = (
                _streams(nest, axis, others, False) + _streams(nest, axis, others, True) * share
            )
            point = np.maximum(_IN_BURST + streams, RECURRENCE * is_carried)
            yield points * np.maximum(point, least / self._length(axis))


@lru_cache(maxsize=1 << 10)
def _streams(nest: s.Nest, axis: s.Axis, others: tuple[s.Axis, ...], is_write: bool) -> float:
    """For one point, with this axis innermost. A transposer can turn any of the `others` to it."""
    elements = s.elements_written(nest) if is_write else s.elements_read(nest)
    total = 0.0
    for group in grouped(elements):
        stride = stride_along(group[0], axis)
        if not is_affine(group[0], nest):
            total += _INDIRECT * len(group)
        elif is_packed(group, axis) if is_write else is_burst(stride):
            total += _IN_BURST
        elif stride != ZERO and any(is_packed(group, each) for each in others):
            total += _TRANSPOSING + _IN_BURST
        elif stride != ZERO:
            total += ALONE * len({each.offset for each in group})
    return total
