"""Whether a graph needs a loop, its trip count and lanes, and the rewrites that prepare it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamhw import operators
from streamhw.compiler.loops.timetable import Ints
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, in_order
from streamhw.ir.nodes import apply, constant, integer
from streamhw.ir.order import order_matters, tree
from streamhw.operators.scalars import BOOL, IntType
from streamhw.util.integers import ceil_div

#: Up to these, a graph is built with an operator for each operation.
MOST_UNROLLED_OPERATIONS = 2048
MOST_UNROLLED_ELEMENTS = 128

#: More totals or states than this are kept in a memory, where their order allows.
MOST_IN_REGISTERS = 8

#: The most lanes for one operation, and the most for all of them beyond their first.
MOST_LANES = 16
_MOST_EXTRA_LANES = 48
#: A last axis this short, such as a pixel's colours, passes a port in one beat.
_MOST_PORT_LANES = 4
#: Work this small on parameters alone stays outside the loop.
_MOST_STEADY_ELEMENTS = 16


def needs_loop(graph: Graph) -> bool:
    if graph.unrolled or any(port.spread is not None for port in graph.ports):
        return False
    in_order = any(isinstance(node, g.Reduce) and node.in_order for _, node in graph.accumulators)
    return in_order or is_large(graph)


def is_large(graph: Graph) -> bool:
    nodes = graph.nodes()
    at_ports = [
        *(node for node in nodes if isinstance(node, g.Input)),
        *(result.value for result in graph.results),
        *(
            accumulator
            for _, accumulator in graph.accumulators
            if isinstance(accumulator, g.Reduce)
        ),
    ]
    if any(node.size > MOST_UNROLLED_ELEMENTS for node in at_ports):
        return True
    operations = sum(map(_operations, nodes))
    # A loop has an operator for each node, so it gains little on a graph of many small ones.
    return operations > max(MOST_UNROLLED_OPERATIONS, 2 * len(nodes))


def _operations(node: g.Node) -> int:
    match node:
        case g.ReduceAxis(operands=(terms,)):
            return terms.size - node.size
        case g.Gather(operands=(table, _)) if not isinstance(table, g.Constant | g.Parameter):
            return node.size * table.size // 4
        case g.Scatter(operands=(index, *_)):
            return index.size
        case g.Elementwise(op="dot"):
            return node.size * (len(node.operands) - 1)
        case g.Elementwise() | g.Gather() | g.AssociativeScan() | g.Reduce():
            return node.size
    return 0


def steady_nodes(nodes: Iterable[g.Node]) -> set[g.Node]:
    """Those whose elements are all at hand in every beat."""
    steady: set[g.Node] = set()
    for node in nodes:
        is_free = node.size <= _MOST_STEADY_ELEMENTS or not isinstance(
            node, g.Elementwise | g.Gather
        )
        if node.rate < g.Rate.STREAM and is_free and steady.issuperset(node.operands):
            steady.add(node)
    return steady


def is_elementwise(scan: g.Scan) -> bool:
    """Whether a scan is many equal scalar ones side by side, too many for registers."""
    inner = [*scan.arguments, *in_order(scan.step)]
    return inner[0].size > MOST_IN_REGISTERS and all(
        isinstance(node, g.Elementwise | g.Argument | g.Constant) and node.shape == inner[0].shape
        for node in inner
    )


class BeatOrder(NamedTuple):
    """Row-major order, in rows that each start a new beat."""

    size: int
    row: int
    lanes: int

    @property
    def length(self) -> int:
        return self.size // self.row * ceil_div(self.row, self.lanes)

    def beats(self) -> Ints:
        rows, columns = np.divmod(np.arange(self.size), self.row)
        return rows * ceil_div(self.row, self.lanes) + columns // self.lanes


def layouts(shape: tuple[int, ...]) -> Iterator[BeatOrder]:
    """By rising lane count. Powers of two keep the pairs of a `ReduceAxis` within a beat."""
    size, inner = math.prod(shape), 1
    for length in reversed(shape):
        for power in range((length - 1).bit_length()):
            yield BeatOrder(size, inner * length, inner << power)
        inner *= length
    yield BeatOrder(size, size, size)


def port_lanes(shape: tuple[int, ...], trip_count: int) -> int:
    return 1 if math.prod(shape) <= trip_count else shape[-1]


def choose_trip_count(graph: Graph, steady: set[g.Node]) -> int:
    """The fewest that keep the ports narrow and the operators few."""
    nodes = [node for node in graph.nodes() if node not in steady]
    work: list[g.Node] = [node for node in nodes if isinstance(node, g.Elementwise | g.Gather)]
    work += [node.step[0] for node in nodes if isinstance(node, g.Scan) and is_elementwise(node)]
    ports = [node.shape for node in nodes if isinstance(node, g.Input)]
    ports += [result.value.shape for result in graph.results]
    # A memory is written one word at a time.
    written = [node.operands[0] for node in nodes if isinstance(node, g.Scatter)]
    written += [
        n.operands[0] for n in work if isinstance(n, g.Gather) and n.operands[0] not in steady
    ]

    lanes = MOST_LANES
    while True:
        trip_count = max(
            [
                1,
                *(node.size for node in written),
                *(_port_beats(shape, min(lanes, _MOST_PORT_LANES)) for shape in ports),
                *(_fewest_beats(shape, lanes) for shape in {node.shape for node in work}),
            ]
        )
        # A few more steps are better than a second lane for the sake of some padding.
        trip_count = max(
            [trip_count, *(node.size for node in work if node.size <= trip_count * 5 // 4)]
        )
        if sum((node.size - 1) // trip_count for node in work) <= _MOST_EXTRA_LANES:
            return trip_count
        lanes //= 2


def _port_beats(shape: tuple[int, ...], lanes: int) -> int:
    return math.prod(shape[:-1] if len(shape) > 1 and shape[-1] <= lanes else shape)


def _fewest_beats(shape: tuple[int, ...], lanes: int) -> int:
    return min(layout.length for layout in layouts(shape) if layout.lanes <= lanes)


def order_large_sums(graph: Graph) -> Graph:
    """Fixes the order of large float reductions as item after item, which a memory can keep."""

    def rule(node: g.Node) -> g.Node:
        if isinstance(node, g.Reduce) and order_matters(node.op, node.type):
            return replace(node, in_order=node.in_order or node.size > MOST_UNROLLED_ELEMENTS)
        return node

    return graph.rewritten(rule)


def takes_turns(graph: Graph) -> bool:
    """Whether the loop depends on the number of FCAs, which must then update bins in turn."""
    return any(map(_needs_turns, graph.nodes()))


def expanded(graph: Graph, fcas: int) -> Graph:
    """With fewer kinds of node for the loop to handle."""

    def rule(node: g.Node) -> g.Node:
        if isinstance(node, g.ReduceAxis):
            return _tree(node)
        if isinstance(node, g.AssociativeScan) and node.size > MOST_IN_REGISTERS:
            return _as_scan(node)
        if isinstance(node, g.Reduce):
            if node.in_order or (
                node.size > MOST_IN_REGISTERS and not order_matters(node.op, node.type)
            ):
                return _bins(node)
        return _in_turns(node, fcas) if fcas > 1 and _needs_turns(node) else node

    return graph.rewritten(rule)


def _needs_turns(node: g.Node) -> bool:
    return (
        isinstance(node, g.Scatter)
        and order_matters(node.op, node.type)
        and node.operands[0].size > 1
    )


def _picked(index: ArrayLike, *operands: g.Node) -> g.Shuffle:
    index = np.asarray(index)
    return g.Shuffle(type=operands[0].type, shape=index.shape, operands=operands, index=index)


def _numbered(node: g.Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


def _tree(node: g.ReduceAxis) -> g.Node:
    """One operation for each level. In a loop, each finds its left operand a fixed time back."""
    (terms,) = node.operands
    for level in tree(terms.shape[-1]):
        index = _numbered(terms)
        halves = _picked(index[..., level.left], terms), _picked(index[..., level.right], terms)
        pairs = replace(apply(node.op, node.type, *halves), source=node.source, label=node.label)
        waiting = pairs.size + index[..., level.waiting]
        following = np.concatenate([_numbered(pairs), waiting], axis=-1)
        terms = _picked(following, pairs, terms) if level.is_odd else pairs
    return _picked(_numbered(terms)[..., 0], terms)


def _as_scan(node: g.AssociativeScan) -> g.Node:
    (value,) = node.operands
    total, term = (g.Argument(type=node.type, shape=node.shape) for _ in range(2))
    start = constant(operators.identity(node.op, node.type), node.type, node.shape)
    scan = g.Scan(
        type=BOOL,
        operands=(integer(1), start, value),
        arguments=(total, term),
        step=(apply(node.op, node.type, total, term),),
        source=node.source,
    )
    (before,) = g.states_of(scan)
    return replace(apply(node.op, node.type, before, value), label=node.label)


def _bins(node: g.Reduce) -> g.Scatter:
    """Every bin is updated once for each item, always at the same step: so in order."""
    value, mask = node.operands
    neutral = operators.identity(node.op, node.type)
    operands = (
        constant(_numbered(node), IntType.holding(0, node.size - 1), node.shape),
        value,
        _picked(np.zeros(node.shape, np.intp), mask),
        constant(neutral, node.type, node.shape),
    )
    return g.Scatter(
        op=node.op,
        empty=neutral,
        type=node.type,
        shape=node.shape,
        operands=operands,
        source=node.source,
        label=node.label,
    )


def _in_turns(node: g.Node, fcas: int) -> g.Node:
    """Offers each item's updates once for each FCA, and lets an FCA make them in its own turn."""
    size = node.operands[0].size
    turns, elements = np.indices((fcas, size))
    index, value, mask, seed = (_picked(elements, operand) for operand in node.operands)
    number = IntType.holding(0, fcas - 1)
    own = apply("mod", number, g.Position(type=IntType(32, signed=False)), integer(fcas))
    own_turn = apply("eq", BOOL, _picked(turns * 0, own), constant(turns, number, turns.shape))
    return replace(node, operands=(index, value, apply("and", BOOL, mask, own_turn), seed))
