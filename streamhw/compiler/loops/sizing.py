"""Whether a graph needs a loop, its lanes at each trip count, and the rewrites that prepare it."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamhw import operators
from streamhw.compiler.loops.timetable import Ints
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, in_order
from streamhw.ir.nodes import apply, constant, integer
from streamhw.ir.order import order_matters, tree
from streamhw.operators.scalars import BOOL, FloatType, IntType
from streamhw.util.errors import SourceLine
from streamhw.util.integers import ceil_div, divisors

#: Up to these, an item passes its ports whole at every fold.
MOST_UNROLLED_OPERATIONS = 2048
MOST_UNROLLED_ELEMENTS = 128

#: More totals or states than this are kept in a memory, where their order allows.
MOST_IN_REGISTERS = 8

#: The most that any fold gives one FCA, and one whose items are too large to pass a port whole.
_MOST_OPERATORS = 8192
_MOST_OPERATORS_ON_PARTS = 1024

#: With no fold given: the lanes of a large operation, and the most for all beyond their first.
_USUAL_LANES = 16
_MOST_EXTRA_LANES = 48
#: A last axis this short, such as a pixel's colours, passes a port in one beat.
_USUAL_PORT_LANES = 4
#: Work this small on parameters alone stays outside the loop.
_MOST_STEADY_ELEMENTS = 16
#: Beside a float32 adder, as the estimator has them: fetching an operand, and choosing it.
_OPERAND_PRICE = 0.04
_MULTIPLEXER_PRICE = 0.03


class Obstacle(NamedTuple):
    reason: str
    source: SourceLine | None


def needs_loop(graph: Graph) -> bool:
    """At any fold above 1."""
    return _may_loop(graph) and (_sums_in_order(graph) or is_large(graph))


def is_large(graph: Graph) -> bool:
    nodes = graph.nodes()
    # A loop has an operator for each node, so it gains little on a graph of many small ones.
    most = max(MOST_UNROLLED_OPERATIONS, 2 * len(nodes))
    return _has_wide_ports(graph) or sum(map(_operations, nodes)) > most


def can_unroll(graph: Graph) -> bool:
    """Whether a graph that `needs_loop` can also take a whole item in a beat."""
    if _sums_in_order(graph) or _has_wide_ports(graph):
        return False
    nodes = graph.nodes()
    has_banked_bins = any(isinstance(node, g.Scatter) for node in nodes)
    return not has_banked_bins and sum(map(_operations, nodes)) <= most_operators(graph)


def most_operators(graph: Graph) -> int:
    return _MOST_OPERATORS_ON_PARTS if _has_wide_ports(graph) else _MOST_OPERATORS


def _may_loop(graph: Graph) -> bool:
    return not graph.unrolled and all(port.spread is None for port in graph.ports)


def _sums_in_order(graph: Graph) -> bool:
    return any(isinstance(node, g.Reduce) and node.in_order for _, node in graph.accumulators)


def _has_wide_ports(graph: Graph) -> bool:
    at_ports = [
        *(node for node in graph.nodes() if isinstance(node, g.Input)),
        *(result.value for result in graph.results),
        *(node for _, node in graph.accumulators if isinstance(node, g.Reduce)),
    ]
    return any(node.size > MOST_UNROLLED_ELEMENTS for node in at_ports)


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


def layout(shape: tuple[int, ...], trip_count: int) -> BeatOrder:
    """The fewest lanes that take an array in so many beats, along its innermost axes."""
    size, inner = math.prod(shape), 1
    for length in reversed(shape):
        if beats := trip_count // (size // (inner * length)):
            side_by_side = ceil_div(length, beats)
            if inner == 1 and len(shape) > 1:
                # Powers of two keep the pairs of a `ReduceAxis` within a beat.
                side_by_side = min(length, 1 << (side_by_side - 1).bit_length())
            return BeatOrder(size, inner * length, inner * side_by_side)
        inner *= length
    return BeatOrder(size, size, size)


def port_lanes(shape: tuple[int, ...], trip_count: int) -> int:
    """The elements in a beat of a port. They divide the item, and its rows if that costs little."""
    size = math.prod(shape)
    widths = [width for width in divisors(size) if width * trip_count >= size]
    rows = [math.prod(shape[axis:]) for axis in range(len(shape))]
    aligned = (w for w in widths if all(w % row == 0 or row % w == 0 for row in rows))
    most = min(2 * widths[0], MOST_UNROLLED_ELEMENTS)
    return width if (width := next(aligned)) <= most else widths[0]


def products(node: g.Node) -> int:
    """The operators that one element of a node stands for."""
    return len(node.operands) // 2 if isinstance(node, g.Elementwise) and node.op == "dot" else 1


def usual_lanes(work: int) -> int:
    """With no fold given, the operators for a statement of so many operations.

    Up to `MOST_UNROLLED_ELEMENTS` that is all of them. Beyond, twice the work gets half as many,
    down to `_USUAL_LANES`.
    """
    return max(_USUAL_LANES, MOST_UNROLLED_ELEMENTS**2 // work)


def usual_unrolled_fold(graph: Graph) -> int:
    """For a graph that needs no loop. Windows over small items, and logic, stay fully parallel."""
    nodes = graph.nodes()
    items = [node.size for node in nodes if isinstance(node, g.Input)]
    if not _may_loop(graph) or max(items, default=0) <= MOST_IN_REGISTERS:
        return 1
    work = max(
        (
            node.size * products(node)
            for node in nodes
            if isinstance(node, g.Elementwise)
            and node.rate is g.Rate.STREAM
            and node.op in ("mul", "dot")
        ),
        default=1,
    )
    # A power of two, which FCAs can share.
    return 1 << max(1, work // usual_lanes(work)).bit_length() - 1


class LoopSizes:
    """What a graph's loop would need at each trip count. The graph has been `expanded`."""

    def __init__(self, graph: Graph) -> None:
        steady = steady_nodes(graph.nodes())
        nodes = [node for node in graph.nodes() if node not in steady]
        self._work: list[g.Node] = [n for n in nodes if isinstance(n, g.Elementwise | g.Gather)]
        self._work += [n.step[0] for n in nodes if isinstance(n, g.Scan) and is_elementwise(n)]
        self._ports: list[g.Node] = [node for node in nodes if isinstance(node, g.Input)]
        self._ports += [result.value for result in graph.results]
        #: What goes into a memory one word at a time, by the node that asks for that.
        self._written = {n: n.operands[0].size for n in nodes if isinstance(n, g.Scatter)} | {
            node: node.operands[0].size
            for node in self._work
            if isinstance(node, g.Gather) and node.operands[0] not in steady
        }
        self._most_operators = most_operators(graph)
        #: From this trip count on, each node has one operator, and each port one element.
        self.serial = max(
            [1, *(n.size for n in (*self._work, *self._ports)), *self._written.values()]
        )

    @cached_property
    def usual(self) -> int:
        """With no fold given: the fewest beats that keep the ports narrow and the operators few."""
        work = self._work
        lanes = usual_lanes(max((node.size * products(node) for node in work), default=1))
        while True:
            shares = {(node.shape, max(1, lanes // products(node))) for node in work}
            trip_count = max(
                [
                    1,
                    *self._written.values(),
                    *(_port_beats(n.shape, min(lanes, _USUAL_PORT_LANES)) for n in self._ports),
                    *(_fewest_beats(*share) for share in shares),
                ]
            )
            # A few more steps are better than a second lane for the sake of some padding.
            trip_count = max(
                [trip_count, *(node.size for node in work if node.size <= trip_count * 5 // 4)]
            )
            if sum((n.size - 1) // trip_count * products(n) for n in work) <= _MOST_EXTRA_LANES:
                return trip_count
            lanes //= 2

    def obstacle(self, trip_count: int) -> Obstacle | None:
        """Why there is no loop of so few beats."""
        if trip_count >= self.usual:
            return None
        for writer, words in self._written.items():
            if words > trip_count:
                return Obstacle(
                    f"a memory takes {words:,} words for each item, one in a cycle", writer.source
                )
        for node in self._ports:
            if port_lanes(node.shape, trip_count) > MOST_UNROLLED_ELEMENTS:
                reason = (
                    f"an item of {node.size:,} elements passes its port in equal parts of at most "
                    f"{MOST_UNROLLED_ELEMENTS}"
                )
                return Obstacle(reason, node.source)
        if sum(self._operators(node, trip_count) for node in self._work) > self._most_operators:
            busiest = max(self._work, key=lambda node: self._operators(node, trip_count))
            reason = f"an FCA for such items has at most {self._most_operators:,} operations"
            return Obstacle(reason, busiest.source)
        return None

    @cached_property
    def least(self) -> int:
        """The fewest beats with no `obstacle`."""
        return 1 + bisect_left(range(1, self.usual), True, key=lambda n: not self.obstacle(n))

    def price(self, trip_count: int, ii: int) -> float:
        """Roughly, in operators. Statements share those of a kind through multiplexers."""
        price = _OPERAND_PRICE * sum(port_lanes(node.shape, trip_count) for node in self._ports)
        shared: Counter[tuple[str, object, int]] = Counter()
        for node in self._work:
            lanes = layout(node.shape, trip_count).lanes
            price += _OPERAND_PRICE * lanes * len(node.operands)
            if isinstance(node, g.Elementwise) and _is_pipelined(node):
                shared[node.op, node.type, products(node)] += lanes
                price += _MULTIPLEXER_PRICE * lanes * len(node.operands) * (ii > 1)
                if node.op == "dot":
                    # Its multipliers can be shared one by one, and its sum only as a whole.
                    shared["mul", node.type, 1] += lanes * products(node)
        return price + sum(ceil_div(n, ii) * (1 + terms) / 2 for (_, _, terms), n in shared.items())

    def _operators(self, node: g.Node, trip_count: int) -> int:
        return layout(node.shape, trip_count).lanes * (2 * products(node) - 1)


def _is_pipelined(node: g.Elementwise) -> bool:
    if isinstance(node.type, FloatType):
        return node.op not in ("select", "neg", "abs", "min", "max", "copysign")
    return node.op in ("mul", "floordiv", "mod")


def _port_beats(shape: tuple[int, ...], lanes: int) -> int:
    return math.prod(shape[:-1] if len(shape) > 1 and shape[-1] <= lanes else shape)


def _fewest_beats(shape: tuple[int, ...], lanes: int) -> int:
    """With at most so many lanes: whole inner axes, and a power of two along the next."""
    size, inner = math.prod(shape), 1
    for length in reversed(shape):
        if inner * length > lanes:
            return BeatOrder(
                size, inner * length, inner << (lanes // inner).bit_length() - 1
            ).length
        inner *= length
    return 1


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
