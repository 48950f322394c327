"""Masks that only the position and the stream's length decide. These are no filters.

Most are a `Span`, but a convolution's also covers streams shorter than its taps, and a slice may
end anywhere. Such a mask is evaluated at both ends of each stretch between the bounds that it
names, and taken to repeat in between. That serves estimates: no result may depend on it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, in_order, rewrite
from streamhw.ir.interpret import evaluate_node
from streamhw.operators.scalars import BOOL, IntType, all_ones

LONGEST_PERIOD = 1 << 16
#: At least so many positions are evaluated together.
WINDOW = 4096
#: The most true positions in a period that is looked for.
_MOST_IN_PERIOD = 256
#: A stream that is long beside any bound, and whose positions still fit an int32.
_LONG = 1 << 30
_OFF, _ON = b"\0", b"\1"
_NO_GRAPH = Graph("mask", (), ())


class Run(NamedTuple):
    """From `start` to before `stop`, a mask is `pattern[position % len(pattern)]`."""

    start: int
    stop: int
    #: None if it was not seen to repeat.
    pattern: bytes | None


def positional(nodes: Iterable[g.Node]) -> set[g.Node]:
    """Of nodes in order: those that depend on no argument's values, and carry no state."""
    found: set[g.Node] = set()
    for node in nodes:
        if isinstance(node, g.Elementwise | g.Shuffle | g.ReduceAxis | g.Gather | g.Delay):
            if found.issuperset(node.operands):
                found.add(node)
        elif isinstance(node, g.Constant | g.Span | g.Position) or _is_length(node):
            found.add(node)
    return found


def _is_length(node: g.Node) -> bool:
    return isinstance(node, g.Parameter) and node.name == g.LENGTH


def is_filter(mask: g.Node) -> bool:
    """Whether the data decides what it keeps."""
    return mask not in positional(in_order([mask]))


def positional_masks(graph: Graph) -> list[g.Node]:
    """The scalar ones that are more than a part of another."""
    nodes = graph.nodes()
    scalars = {node for node in positional(nodes) if not node.shape}
    used = {*graph.roots, *(each for n in nodes if n not in scalars for each in n.operands)}
    return [n for n in nodes if n in scalars and n in used and _is_boolean_stream(n)]


def _is_boolean_stream(node: g.Node) -> bool:
    return node.type == BOOL and node.rate is g.Rate.STREAM


def history(nodes: Iterable[g.Node]) -> int:
    """The most positions that any of these nodes, which are in order, looks back."""
    back: dict[g.Node, int] = {}
    for node in nodes:
        own = node.items if isinstance(node, g.Delay) else 0
        back[node] = own + max((back[each] for each in node.operands), default=0)
    return max(back.values(), default=0)


@lru_cache(maxsize=256)
def runs(mask: g.Node, length: int) -> tuple[Run, ...]:
    """Of a positional mask, in a call of this length: in order, where it may be true."""
    if isinstance(mask, g.Span):
        pattern = (_OFF * (mask.start % mask.step) + _ON).ljust(mask.step, _OFF)
        stop = length + mask.overhang
        return (Run(mask.start, stop, pattern),) * (mask.start < stop)
    probe, merged = _Probe(mask, length), list[Run]()
    for run in (run for ends in pairwise(probe.bounds()) for run in probe.runs(*ends)):
        if merged and merged[-1][1:] == (run.start, run.pattern):
            merged[-1] = merged[-1]._replace(stop=run.stop)
        elif run.pattern != _OFF:
            merged.append(run)
    return tuple(merged)


def pattern_at(mask: g.Node, length: int, position: int) -> bytes | None:
    return next((r.pattern for r in runs(mask, length) if r.start <= position < r.stop), _OFF)


def share_kept(mask: g.Node, length: int = _LONG) -> float:
    """The items under a result's mask, for each of the stream's. A filter keeps all that it may."""
    counts = [
        sum(
            (stop - start) * (pattern.count(_ON) / len(pattern) if pattern else 1)
            for start, stop, pattern in runs(each, length)
        )
        for each in _bounding(mask)
    ]
    return min(1, min(counts, default=length) / max(length, 1))


def _bounding(mask: g.Node) -> list[g.Node]:
    """Positional masks outside which this one is false."""
    if not is_filter(mask):
        return [mask]
    if isinstance(mask, g.Elementwise) and mask.op == "and":
        return [each for part in mask.operands if part.type == BOOL for each in _bounding(part)]
    return []


class _Probe:
    """Evaluates a mask at any positions of a call, however long."""

    def __init__(self, mask: g.Node, length: int) -> None:
        self._length, self._nodes = length, in_order([mask])
        self._given: dict[g.Node, g.Input] = {
            node: g.Input(name=f"given{number}", type=node.type)
            for number, node in enumerate(self._nodes)
            if isinstance(node, g.Span | g.Position)
        }
        self._mask = rewrite([mask], lambda node: self._given.get(node, node))[mask]
        self._history = history(self._nodes)
        self._numbers = self._fixed_numbers()
        streams = [node for node in self._nodes if node.rate is g.Rate.STREAM]
        periods = [node.step for node in streams if isinstance(node, g.Span)]
        periods += [1 << node.type.width for node in streams] + self._numbers
        self._window = max([WINDOW, *(3 * each for each in periods if each <= LONGEST_PERIOD)])

    def _fixed_numbers(self) -> list[int]:
        """The integers that meet the positions."""
        streams = (node for node in self._nodes if node.rate is g.Rate.STREAM)
        bits = {g.LENGTH: np.array(self._length, np.uint64)}
        return [
            g.integer_value(int(evaluate_node(_NO_GRAPH, each, bits).item()), each.type)
            for each in {operand for node in streams for operand in node.operands}
            if each.rate < g.Rate.STREAM and each.size == 1 and isinstance(each.type, IntType)
        ]

    def bounds(self) -> list[int]:
        spans = [node for node in self._nodes if isinstance(node, g.Span)]
        ends = [self._length + span.overhang for span in spans]
        end = max(ends, default=self._length) + self._history
        inner = [*self._numbers, *ends, *(span.start for span in spans)]
        return sorted({0, end, *(each for each in inner if 0 < each < end)})

    def runs(self, start: int, stop: int) -> Iterator[Run]:
        if stop - start <= self._window:
            kept = self._kept(start, stop)
            yield Run(start, stop, _pattern(kept, start) or np.roll(kept, start).tobytes())
            return
        ends = start, stop - self._window
        first, last = (_pattern(self._kept(at, at + self._window), at) for at in ends)
        if first == last and (first or stop - start > 2 * self._window):
            yield Run(start, stop, first)
        else:
            yield from self.runs(start, (start + stop) // 2)
            yield from self.runs((start + stop) // 2, stop)

    def _kept(self, start: int, stop: int) -> NDArray[np.bool_]:
        at = np.arange(start - self._history, stop)
        bits = {g.LENGTH: np.array(self._length, np.uint64)}
        for node, given in self._given.items():
            if isinstance(node, g.Span):
                inside = (at >= node.start) & (at < self._length + node.overhang)
                value = inside & ((at - node.start) % node.step == 0)
            else:
                value = at
            bits[given.name] = value.astype(np.uint64) & np.uint64(all_ones(node.type))
        found = evaluate_node(_NO_GRAPH, self._mask, bits, len(at))
        return np.broadcast_to(found, at.shape)[self._history :].astype(bool)


def _pattern(kept: NDArray[np.bool_], start: int) -> bytes | None:
    """What repeats in these values of a mask, the first of which is at `start`."""
    if not (true := np.flatnonzero(kept)).size or true.size == kept.size:
        return _ON if true.size else _OFF
    for period in true[1 : _MOST_IN_PERIOD + 1] - true[0]:
        if np.array_equal(kept[period:], kept[:-period]):
            return np.roll(kept[:period], start).tobytes()
    return None


def for_timing(graph: Graph) -> Graph:
    """The work at each position of a long call, with a `Span` for each mask that is a slice.

    It leaves out what only short streams need. A slice that begins or ends in the middle of the
    stream is given the whole of it: `positions_visited` says how much of that a call takes.
    """
    nodes = graph.nodes()
    fixed, new = positional(nodes), dict[g.Node, g.Node]()
    short = WINDOW + 2 * graph.lead
    for node in nodes:
        if isinstance(node, g.Elementwise) and node.op in ("lt", "le") and node in fixed:
            if node.rate is g.Rate.PARAMETER and not node.shape:
                lengths = [np.array(n + k, np.uint64) for n in (short, _LONG) for k in range(4)]
                seen = {evaluate_node(graph, node, {g.LENGTH: n}).item() for n in lengths}
                new |= {node: g.constant(seen.pop(), BOOL)} if len(seen) == 1 else {}
    ends = [result.mask for result in graph.results if result.mask]
    ends += [node.operands[1] for node in nodes if isinstance(node, g.Reduce)]
    for mask in {each for end in ends for each in _bounding(end)}:
        if not isinstance(mask, g.Span) and (span := _as_span(mask, history(nodes))):
            new[mask] = span
    made: dict[g.Node, g.Node] = {}
    for node in nodes:
        operands = tuple(made[each] for each in node.operands)
        same = node if operands == node.operands else replace(node, operands=operands)
        made[node] = new.get(node, same)
    return graph.with_nodes(made.__getitem__)


def _as_span(mask: g.Node, lead: int) -> g.Span | None:
    """One that begins in the middle begins at `lead`, where every delay holds an item."""
    found = runs(mask, _LONG)
    long = [run for run in found if run.stop - run.start > _LONG >> 10]
    if len(long) != 1 or not (pattern := long[0].pattern) or pattern.count(_ON) != 1:
        return None
    start, step = found[0].start if found[0].start < _LONG >> 10 else lead, len(pattern)
    return g.Span(type=BOOL, start=start + (pattern.index(_ON) - start) % step, step=step)


def positions_visited(graph: Graph, length: int) -> int:
    """From the first position that the results of a call need, to the last."""
    nodes = graph.nodes()
    masks = [result.mask for result in graph.results if result.mask]
    masks += [node.operands[1] for node in nodes if isinstance(node, g.Reduce)]
    if not masks or any(isinstance(node, g.Scatter) for node in nodes):
        return length
    first, last = length, 0
    for mask in masks:
        start, stop = 0, length
        for found in (runs(each, length) for each in _bounding(mask)):
            start = max(start, found[0].start if found else length)
            stop = min(stop, found[-1].stop if found else 0)
        first, last = min(first, start), max(last, stop)
    has_state = any(isinstance(node, g.Scan | g.AssociativeScan) for node in nodes)
    return max(1, last - (0 if has_state else max(0, first - history(nodes))))
