"""Rough cycles of statements on the inputs' sizes, only to compare two forms of a loop.

They know neither the board nor the FCAs, so every design of a program has the same loops.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from math import prod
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
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable

#: To start and end a task, for the sequencer's trip to memory, and for its other steps.
TASK, _ACCESS, _STEP = 250, 100, 2
#: The least for a row, and for a point that waits for the one before.
ROW, RECURRENCE = 4, 20
#: For an element: in a burst, alone, gathered or scattered, and copied into a transposed array.
_IN_BURST, _ALONE, _INDIRECT, _TRANSPOSING = 0.125, 4.0, 8.0, 0.5
#: For a term on a systolic array.
_SYSTOLIC = 1 / 32
UNKNOWN_EXTENT = 64
#: A new form is taken if it needs no more than this share of the cycles.
WORTH = 0.9
_SAMPLES = 16
#: Where each visit stands in a loop. Loops at different depths take the places in other orders.
_PLACES = (np.arange(_SAMPLES) + 0.5) / _SAMPLES

Numbers: TypeAlias = NDArray[np.float64]


class Site(NamedTuple):
    """A place in a program, on a few of the visits that the inputs make to it."""

    values: Mapping[Variable, Any]
    depth: int = 0

    def of(self, number: Index, unknown: float = UNKNOWN_EXTENT) -> Numbers:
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
        return Site({**self.values, statement.axis.variable: trips}, self.depth + 1)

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
        own = _STEP + _ACCESS * len(s.elements_read(statement) + s.elements_written(statement))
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
        return own + sum(parts) * (UNKNOWN_EXTENT if isinstance(statement, s.Loop) else 1)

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
            narrow = _ALONE / np.minimum(np.minimum(rows, columns), terms)
            yield prod(map(self._length, nest.axes)) * np.maximum(_SYSTOLIC, narrow)

    def _orders(self, nest: s.Nest, least: int) -> Iterator[Numbers]:
        """With each axis innermost that may be. A row takes at `least` so long."""
        points, targets = prod(map(self._length, nest.axes)), s.elements_written(nest)
        is_carried = isinstance(nest, s.Compute) and bool(s.variables_written(nest))
        is_fixed = is_carried or any(each.operands for each in targets)
        # A reduction stores once for all its terms.
        share = 1 / prod(map(self._length, getattr(nest, "reduced", ())))
        long = [axis for axis in nest.axes if self._length(axis).mean() >= LEAST_SIDE]
        long *= bool(points.mean() >= LEAST_POINTS)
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
            total += _ALONE * len({each.offset for each in group})
    return total
