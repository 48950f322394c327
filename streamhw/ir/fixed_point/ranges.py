"""The sizes that a graph's floats reach on samples, wherever a result depends on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point.preparing import is_float, is_op
from streamhw.ir.graph import Graph, every_node, in_order
from streamhw.ir.interpret import encode_arguments, evaluate, evaluate_steps
from streamhw.ir.samples import Sampler
from streamhw.operators.scalars import Bits, Flags, decode

_RANDOM_CALLS = 6
#: The shares of streams' and parameters' values at the top of their ranges. The rest lie at the
#: bottom.
_CORNERS = ((1, 1), (0, 0), (1, 0), (0, 1), (0.5, 0.5), (0.5, 0.5), (0.5, 1))
_ITEMS, _STEPS, _UPDATES = 1024, 64, 256
_ELEMENTS = 1 << 16
#: Of any one value, in a piece of the user's inputs.
_MOST_ELEMENTS = 1 << 19
#: A state that is so many times larger by the end of a call than halfway is still rising, or else
#: unstable.
_RISING, _UNSTABLE = 1.25, 64


@dataclass(frozen=True)
class Seen:
    """The magnitudes of a value."""

    largest: float = 0.0
    #: Other than zero.
    least: float = math.inf
    is_rising: bool = False

    def __or__(self, other: "Seen") -> "Seen":
        largest, least = max(self.largest, other.largest), min(self.least, other.least)
        return Seen(largest, least, self.is_rising or other.is_rising)


def observe(graph: Graph, sampler: Sampler, inputs: Sequence[NDArray[Any]]) -> dict[g.Node, Seen]:
    """On the user's `inputs`, if any, and on random and extreme values in the arguments' ranges."""
    nodes = every_node(graph)
    largest = max([1, *(node.size for node in nodes if node.rate is g.Rate.STREAM)])
    calls = [_Call(graph, *piece) for piece in _pieces(graph, inputs, _MOST_ELEMENTS // largest)]
    if not inputs or any(port.sample for port in graph.ports):
        most = min(map(_most_items, nodes), default=_ITEMS)
        length = sampler.allowed_length(graph.lead + max(min(_ELEMENTS // largest, most), 2))
        drawn = [sampler.ordinary(length) for _ in range(_RANDOM_CALLS)]
        drawn += [sampler.extreme(length, *shares) for shares in _CORNERS]
        made = [_Call(graph, *encode_arguments(graph, arrays)) for arrays in drawn]
        # Random coefficients may make a filter that nobody would run.
        calls += [call for call in made if not call.is_unstable] or made
    seen = dict.fromkeys(filter(is_float, nodes), Seen())
    for call in calls:
        for node, found in call.seen.items():
            seen[node] |= found
    return seen


def _most_items(node: g.Node) -> int:
    """The interpreter takes a recurrence, and the updates of one bin, a step at a time."""
    if isinstance(node, g.Scatter) and is_float(node):
        return _UPDATES // max(node.operands[0].size, 1)
    is_serial = isinstance(node, g.Scan) or (isinstance(node, g.Reduce) and node.in_order)
    return _STEPS if is_serial else _ITEMS


def _pieces(
    graph: Graph, inputs: Sequence[NDArray[Any]], items: int
) -> Iterator[tuple[dict[str, Bits], int]]:
    if not inputs:
        return
    bits, length = encode_arguments(graph, inputs)
    streams = [port.name for port in graph.ports if port.is_stream]
    items = max(items, graph.lead, 1)
    for start in range(0, max(length - graph.lead, 1), items):
        stop = min(start + items + graph.lead, length)
        piece = {name: bits[name][start:stop] for name in streams}
        yield bits | piece | {g.LENGTH: np.asarray(stop - start, np.uint64)}, stop - start


class _Call:
    """A branch that `np.where` passes over, or a position outside a mask, may hold anything."""

    def __init__(self, graph: Graph, bits: dict[str, Bits], length: int) -> None:
        self.seen: dict[g.Node, Seen] = {}
        self.is_unstable = False
        self._beats = length + graph.overhang
        self._values = evaluate(graph, bits, length)
        self._used: dict[g.Node, Flags] = {}
        for result in graph.results:
            self._use(result.value, self._under(result.mask, result.value))
        for root in graph.roots[len(graph.results) :]:
            self._use(root, np.ones(1, bool))
        self._walk(graph.nodes())
        self._values.clear()

    def _under(self, mask: g.Node | None, node: g.Node) -> Flags:
        flags = np.ones(1, bool) if mask is None else self._values[mask].astype(bool)
        return flags.reshape(-1, *[1] * len(node.shape))

    def _use(self, node: g.Node, where: Flags) -> None:
        shape = self._values[node].shape
        if where.ndim == len(shape) and len(where) != shape[0] == 1:
            where = np.asarray(where.any(axis=0))[None]
        self._used[node] = np.broadcast_to(where, shape) | self._used.get(node, False)

    def _walk(self, nodes: list[g.Node]) -> None:
        for node in reversed(nodes):
            if isinstance(node, g.Scan):
                self._scan(node)
            elif (used := self._used.pop(node, None)) is not None:
                self._note(node, used)
                for operand, where in zip(node.operands, self._uses(node, used), strict=False):
                    self._use(operand, where)

    def _uses(self, node: g.Node, used: Flags) -> list[Flags]:
        """Where each operand counts."""
        everywhere = np.ones(1, bool)
        match node:
            case g.Elementwise() if is_op(node, "select"):
                chosen = self._values[node.operands[0]].astype(bool)
                return [used, used & chosen, used & ~chosen]
            case g.Elementwise():
                return [used] * len(node.operands)
            case g.Shuffle():
                sizes = [operand.size for operand in node.operands]
                joined = np.zeros((len(used), sum(sizes)), bool)
                beats, places = np.nonzero(used.reshape(len(used), node.size))
                joined[beats, node.index.ravel()[places]] = True
                parts = np.split(joined, np.cumsum(sizes[:-1]), axis=1)
                return [
                    p.reshape(len(p), *o.shape) for p, o in zip(parts, node.operands, strict=True)
                ]
            case g.ReduceAxis():
                return [used[..., None]]
            case g.Gather():
                reads = np.asarray(used.reshape(len(used), node.size).any(axis=1))
                return [reads.reshape(-1, *[1] * len(node.operands[0].shape)), used]
            case g.Delay():
                earlier = np.zeros_like(used)
                earlier[: max(len(used) - node.items, 0)] = used[node.items :]
                return [earlier]
            case g.Reduce():
                return [self._under(node.operands[1], node) & used, everywhere]
            case g.Scatter():
                mask = self._values[node.operands[2]].astype(bool)
                return [mask, mask, everywhere, mask]
            case g.AssociativeScan():
                return [everywhere]
        return []

    def _scan(self, scan: g.Scan) -> None:
        mask, *operands = scan.operands
        self._values |= evaluate_steps(scan, self._values, self._beats)
        for following in scan.step:
            self._use(following, self._under(mask, following))
        self._use(mask, np.ones(1, bool))
        for number, operand in enumerate(operands):
            self._use(operand, self._under(mask if number >= len(scan.step) else None, operand))
        counts = np.broadcast_to(self._values[mask].astype(bool), self._beats)
        self._walk([node for node in in_order(scan.step) if not isinstance(node, g.Constant)])
        for state, following in zip(scan.arguments, scan.step, strict=False):
            if is_float(state) and counts.sum() > 1:
                real = decode(self._values[following], following.type)
                sizes = np.abs(np.broadcast_to(real, (self._beats, *state.shape))[counts])
                sizes = np.nan_to_num(sizes, posinf=0)
                early, late = sizes[: len(sizes) // 2].max(initial=0), sizes.max(initial=0)
                self.is_unstable |= bool(late / _UNSTABLE > early > 0)
                seen = self.seen.get(state, Seen()) | Seen(float(late))
                self.seen[state] = replace(seen, is_rising=self._rises(sizes))

    @staticmethod
    def _rises(sizes: NDArray[np.float64]) -> bool:
        """Steadily, from each quarter of the call to the next, as noise does not."""
        peaks = [part.max(initial=0) for part in np.array_split(sizes, 4)]
        return bool(np.all(np.diff(peaks) > 0) and peaks[3] / _RISING > peaks[1])

    def _note(self, node: g.Node, used: Flags) -> None:
        if is_float(node):
            sizes = np.abs(decode(self._values[node][used], node.type))
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            found = Seen(float(sizes.max(initial=0)), float(sizes.min(initial=math.inf)))
            self.seen[node] = self.seen.get(node, Seen()) | found
