"""Bounds on the difference between the interpreter and NumPy, for the arguments of one call.

They hold for a graph as it was traced or fused: later passes lose track of what NumPy leaves open.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.bounds.balls import (
    ANYTHING,
    TINY,
    Ball,
    Interval,
    Reals,
    across_groups,
    after_choice,
    after_operator,
    after_reduction,
    as_for_nan,
    interval_after,
    interval_of,
    largest,
    or_infinite,
)
from streamhw.ir.graph import Graph, Result, every_node, in_order, rewrite
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.ir.nodes import states_of
from streamhw.operators.scalars import BOOL, Bits, FloatType, all_ones, scalar_type, to_bits
from streamhw.util.errors import SourceLine

#: An unsure index is followed this far to either side.
_MOST_NEIGHBOURS = 128


def error_bounds(graph: Graph, arrays: Sequence[Any]) -> list[Reals]:
    """For each result, in its shape, the most that an element or its parts can differ by.

    0 means the same bits, and infinity that NumPy may give a NaN or anything else. A filter whose
    condition could go either way gets one infinity with no axes, since even its length is open.
    So these are no judge of a result: `Tolerance` is.
    """
    with np.errstate(all="ignore"):
        walk = Walk(graph, arrays)
        return [walk.bound(result) for result in graph.results]


def exceeds(got: NDArray[Any], expected: NDArray[Any], bound: Reals) -> NDArray[np.bool_]:
    """Where `got` is further from `expected` than `bound`; one value if the shapes differ."""
    if (got.dtype, expected.dtype) == (np.float64, np.intp):
        # A weighted np.bincount of no items is the one result whose dtype depends on the data.
        expected = expected.astype(got.dtype)
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return np.asarray(got.dtype != expected.dtype or bound.ndim >= got.ndim)
    with np.errstate(all="ignore"):
        gap = Ball(scalar_type(got.dtype), to_bits(got), np.zeros(())).distance(to_bits(expected))
        gap = gap.max(axis=-1) if got.dtype.kind == "c" else gap
        return np.asarray(~(gap <= bound * (1 + 2.0**-19)))


def inexact_lines(graph: Graph) -> list[tuple[SourceLine, str]]:
    """The lines at which NumPy may give other bits, each with the reason."""
    found = {(n.source, n.inexact) for n in every_node(graph) if n.source and n.inexact}
    return sorted(found, key=lambda each: (each[0].file, each[0].line, each[1]))


def _roots(graph: Graph, nodes: Sequence[g.Node]) -> Graph:
    """`graph`, made to evaluate `nodes` as well."""
    extra = (Result(node, None, np.dtype(bool), ()) for node in nodes)
    return replace(graph, results=(*graph.results, *extra))


class Walk:
    """Each node's ball. Arrays have a first axis of positions, or of 1, as in the interpreter."""

    def __init__(self, graph: Graph, arrays: Sequence[Any]) -> None:
        arguments, length = encode_arguments(graph, arrays)
        self.positions = length + graph.overhang
        self.states = {scan: states_of(scan) for scan in graph.nodes() if isinstance(scan, g.Scan)}
        every_state = [state for states in self.states.values() for state in states]
        self.bits = evaluate(_roots(graph, every_state), arguments, length)
        self.balls: dict[g.Node, Ball] = {}
        self.ranges: dict[g.Node, Interval] = {}
        self.histories: dict[g.Node, list[Reals]] = {}
        self.steps: list[_Step] = []
        for node in graph.nodes():
            if isinstance(node, g.Scan):
                self.histories[node] = self._scan(node)
            else:
                self.balls[node] = _ball(node, self.bits[node], self._radius(node))

    def among_numbers(self) -> "Walk":
        """The same with smaller radii, which hold wherever NumPy's value is not a NaN."""
        walk = copy.copy(self)
        ranges: dict[g.Node, Interval] = {}
        walk.balls, walk.ranges = {}, ranges

        def range_of(node: g.Node) -> Interval:
            return ranges[node] if node in ranges else interval_of(walk.balls[node])

        for node, ball in self.balls.items():
            walk.balls[node], is_open = ball, np.isinf(ball.radius)
            if not isinstance(node.type, FloatType):
                if isinstance(node, g.Elementwise) and ball.radius.any():
                    walk.balls[node] = _ball(node, ball.bits, walk._decided(node, range_of))
                continue
            if not is_open.any():
                continue
            if isinstance(node, g.Elementwise) and node.op != "dot":
                found = interval_after(node, [range_of(x) for x in node.operands])
                if node.inexact and node.op in ("add", "sub"):
                    # Complex products and transforms treat infinities in ways of their own.
                    found = found.where(np.isfinite(ball.value), ANYTHING)
                ranges[node] = found.where(is_open, interval_of(ball))
                radius = _reach(ball, ranges[node])
            elif getattr(node, "op", "") in ("fmin", "fmax"):
                continue
            else:
                radius = walk._radius(node)
            walk.balls[node] = _ball(node, ball.bits, np.where(is_open, radius, ball.radius))
        return walk

    def _decided(self, node: g.Elementwise, range_of: Callable[[g.Node], Interval]) -> Reals:
        """An integer's or a flag's radius. A NaN does not pass through them, so it counts here."""
        if not any(isinstance(operand.type, FloatType) for operand in node.operands):
            return self._radius(node)
        ball = self.balls[node]
        is_sure = as_for_nan(node.op, [range_of(x) for x in node.operands])
        return np.where(is_sure & (ball.bits == (node.op == "ne")), 0.0, ball.radius)

    def bound(self, result: Result, as_kept: bool = False) -> Reals:
        """With `as_kept`, for the items that our filter keeps, even if NumPy's may keep others."""
        if result.mask is None:
            return _returned(result, self._final(result.value).reshape(result.graph_shape))
        mask = self.stream(result.mask)
        if mask.radius.any() and not as_kept:
            return np.full((), np.inf)
        return self.radii_at(result, mask.bits != 0)

    def radii_at(self, result: Result, kept: NDArray[np.bool_]) -> Reals:
        radius = np.broadcast_to(self._final(result.value), (self.positions, *result.value.shape))
        return _returned(result, radius[kept].reshape(-1, *result.graph_shape))

    def _final(self, node: g.Node) -> Reals:
        """The radius, where an infinity counts as the largest number, since nothing follows."""
        ball = self.balls[node]
        if node not in self.ranges:
            return ball.radius
        assert isinstance(node.type, FloatType)
        top = largest(node.type)
        with np.errstate(all="ignore"):
            low, high, ours = (np.clip(x, -top, top) for x in (*self.ranges[node], ball.value))
            reach = np.maximum(np.maximum(ours - low, high - ours), TINY)
            return np.where(np.isinf(ball.radius) & (reach < top / 2), reach, ball.radius)

    def stream(self, node: g.Node) -> Ball:
        ball, shape = self.balls[node], (self.positions, *node.shape)
        return _ball(node, np.broadcast_to(ball.bits, shape), ball.radius)

    def _radius(self, node: g.Node) -> Reals:
        bits = self.bits[node]
        match node:
            case g.State(operands=(scan,)):
                return self.histories[scan][node.which]
            case g.Delay(operands=(value,)):
                before = np.zeros((min(node.items, self.positions), *node.shape))
                return np.concatenate([before, self.stream(value).radius])[: self.positions]
            case g.AssociativeScan(operands=(value,)):
                return after_reduction(
                    node.op, bits, self.stream(value), lambda f, x, _: f.accumulate(x), False
                )
            case g.Reduce(operands=(value, mask)):
                counted = self.stream(mask)
                shape = (self.positions, *[1] * len(node.shape))
                counted = Ball(BOOL, counted.bits.reshape(shape), counted.radius.reshape(shape))
                return after_reduction(
                    node.op,
                    bits,
                    _masked(node.op, counted, self.stream(value)),
                    lambda f, x, neutral: f.reduce(x, keepdims=True, initial=neutral),
                    bool(node.inexact),
                )
            case g.Scatter():
                return self._scatter(node)
            case g.ReduceAxis(op="add", operands=(g.Elementwise(op="dot") as dots,)) if (
                node.inexact in (g.SUM_OF_PRODUCTS, g.COMPLEX_ARITHMETIC)
            ):
                radius = _within_item(node, bits, [self.balls[dots]])
                factors = [self.balls[each] for each in dots.operands]
                return across_groups(radius, Ball(node.type, bits, radius), factors)
        return _within_item(node, bits, [self.balls[operand] for operand in node.operands])

    def _scatter(self, node: g.Scatter) -> Reals:
        index, value, mask, seed = map(self.stream, node.operands)
        possible = (mask.bits != 0) | (mask.radius > 0)
        reach = np.where(possible, np.minimum(index.radius, node.size), 0).astype(np.intp)
        is_far = (reach == node.size) & (index.bits >= node.size)
        is_costly = reach.sum() > _MOST_NEIGHBOURS * max(reach.size, node.size)
        if reach.any() and (node.op != "add" or is_far.any() or is_costly):
            return np.full((), np.inf)
        if reach.any():
            index, value, mask, seed = _in_every_bin(reach, index, value, mask, seed)
            possible = (mask.bits != 0) | (mask.radius > 0)
        possible &= index.bits < node.size
        bins, terms = index.bits[possible].astype(np.intp), _masked(node.op, mask, value)
        seeded, first = np.unique(bins, return_index=True)
        terms = Ball(
            node.type,
            np.concatenate([seed.bits[possible][first], terms.bits[possible]]),
            np.concatenate([seed.radius[possible][first], terms.radius[possible]]),
        )

        def over(ufunc: np.ufunc, array: NDArray[Any], neutral: float) -> Reals:
            totals = np.full(node.size, neutral)
            ufunc.at(totals, np.concatenate([seeded, bins]), array)
            return totals.reshape(1, *node.shape)

        radius = after_reduction(node.op, self.bits[node], terms, over, bool(node.inexact))
        # A bin whose first update may not happen may not get its seed either.
        is_open = np.zeros(node.size, bool)
        is_open[seeded] = (mask.radius[possible][first] > 0) & isinstance(node.type, FloatType)
        return np.where(is_open.reshape(radius.shape), np.inf, radius)

    def _scan(self, scan: g.Scan) -> list[Reals]:
        """Each state's radius before each position."""
        count, states = len(scan.step), self.states[scan]
        mask, *given = (self.stream(operand) for operand in scan.operands)
        given[:count] = [_ball(state, self.bits[state], 0.0) for state in states]
        step = _Step(scan, given, self.positions)
        self.steps.append(step)
        now = [self.balls[initial].radius for initial in scan.operands[1 : 1 + count]]
        history = [np.zeros(ball.bits.shape) for ball in given[:count]]

        # Nothing needs following until the first position at which something is unsure.
        fresh = step.radii(slice(None), history)
        unsure = mask.radius > 0
        for radius in fresh:
            unsure |= (mask.bits != 0) & radius.any(axis=tuple(range(1, radius.ndim)))
        first = 0 if any(map(np.any, now)) else min(np.flatnonzero(unsure), default=self.positions)
        for position in range(first, self.positions):
            for past, radius in zip(history, now, strict=True):
                past[position] = radius[0]
            if mask.radius[position]:
                now = [np.full(radius.shape, np.inf) for radius in now]
            elif mask.bits[position]:
                now = step.radii(slice(position, position + 1), now)
        return history


class _Step:
    """A scan's step, with the values that it had at every position."""

    def __init__(self, scan: g.Scan, given: Sequence[Ball], positions: int) -> None:
        inputs: dict[g.Node, g.Node] = {
            argument: g.Input(name=str(number), type=argument.type, shape=argument.shape)
            for number, argument in enumerate(scan.arguments)
        }
        new = rewrite(scan.step, lambda node: inputs.get(node, node))
        self.results = [new[each] for each in scan.step]
        self.given = given
        self.positions = positions
        arguments = {str(number): ball.bits for number, ball in enumerate(given)}
        self.bits = evaluate(_roots(Graph("step", (), ()), self.results), arguments, positions)

    def radii(self, at: slice, states: Sequence[Reals]) -> list[Reals]:
        given = [*states, *(ball.radius[at] for ball in self.given[len(states) :])]
        balls: dict[g.Node, Ball] = {}
        for node in in_order(self.results):
            bits = np.broadcast_to(self.bits[node], (self.positions, *node.shape))[at]
            if isinstance(node, g.Input):
                radius = given[int(node.name)]
            else:
                radius = _within_item(node, bits, [balls[operand] for operand in node.operands])
            balls[node] = _ball(node, bits, radius)
        return [balls[result].radius for result in self.results]


def _ball(node: g.Node, bits: Bits, radius: Reals | float) -> Ball:
    return Ball(node.type, bits, np.broadcast_to(or_infinite(np.asarray(radius)), bits.shape))


def _in_every_bin(reach: NDArray[np.intp], *operands: Ball) -> tuple[Ball, Ball, Ball, Ball]:
    """Turns an update with an unsure index into one unsure update for each bin within reach."""
    counts = 2 * reach.ravel() + 1
    source = np.repeat(np.arange(reach.size), counts)
    far = reach.ravel()[source]
    step = np.arange(len(source)) - (np.cumsum(counts) - counts)[source] - far
    index, value, mask, seed = (
        Ball(each.type, each.bits.ravel()[source], each.radius.ravel()[source]) for each in operands
    )
    index = replace(
        index, bits=(index.bits + step.astype(np.uint64)) & np.uint64(all_ones(index.type))
    )
    mask = Ball(BOOL, np.where(step, np.uint64(0), mask.bits), np.maximum(mask.radius, far > 0))
    return index, value, mask, seed


def _reach(ball: Ball, found: Interval) -> Reals:
    reach = np.maximum(np.maximum(ball.value - found.low, found.high - ball.value), TINY)
    return np.where(np.isnan(found.low) & np.isnan(ball.value), 0.0, or_infinite(reach))


def _returned(result: Result, radius: Reals) -> Reals:
    return result.as_returned(radius.max(axis=-1) if result.dtype.kind == "c" else np.array(radius))


def _masked(op: str, mask: Ball, value: Ball) -> Ball:
    neutral = Ball(
        value.type, np.asarray(operators.identity(op, value.type), np.uint64), np.zeros(())
    )
    bits = np.where(mask.bits, value.bits, neutral.bits)
    return Ball(value.type, bits, after_choice(bits, mask, value, neutral))


def _within_item(node: g.Node, bits: Bits, operands: list[Ball]) -> Reals:
    def rows(ball: Ball) -> Reals:
        size = int(np.prod(ball.radius.shape[1:]))
        return np.broadcast_to(ball.radius.reshape(len(ball.radius), size), (len(bits), size))

    if isinstance(node, g.Elementwise):
        return after_operator(node, bits, operands)
    if isinstance(node, g.ReduceAxis):
        return after_reduction(
            node.op, bits, operands[0], lambda f, x, _: f.reduce(x, axis=-1), bool(node.inexact)
        )
    if not any(operand.radius.any() for operand in operands):
        return np.zeros(())
    if isinstance(node, g.Shuffle):
        return np.concatenate([rows(operand) for operand in operands], axis=1)[:, node.index]
    table, index = rows(operands[0]), operands[1]
    row = np.arange(len(bits)).reshape(-1, *[1] * len(node.shape))
    entries = operands[0].bits.reshape(len(operands[0].bits), -1)
    entries = np.broadcast_to(entries, table.shape)
    ours, size = Ball(node.type, bits, np.zeros(())), table.shape[1]
    own = (index.bits % np.uint64(size)).astype(np.intp)
    radius = table[row, own]
    # An unsure index may pick any entry within its reach.
    reach = int(min(index.radius.max(initial=0), size // 2, _MOST_NEIGHBOURS))
    for step in range(-reach, reach + 1):
        at = row, (own + step) % size
        other = ours.distance(entries[at]) + table[at]
        radius = np.where(index.radius >= abs(step), np.maximum(radius, other), radius)
    return np.where(np.minimum(index.radius, size // 2) > _MOST_NEIGHBOURS, np.inf, radius)
