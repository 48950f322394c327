"""Reads a kernel's graph to choose how it is cut into jobs.

A job owns a run of positions, and needs only its own items and a halo of earlier ones. It gives
the rows of each stream result at its positions, and a total for each reduction. What the kernel
does with the totals is done once, after they are merged.

A `scan` needs its state too, so its jobs run in order, and each hands the state on to the next.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import numpy as np

from streamhw.compiler.passes import run_passes
from streamhw.compiler.tiling import dependences
from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import dtype_holding
from streamhw.ir.graph import Graph, Port, Result, in_order
from streamhw.ir.nodes import Node, apply, constant, converted, integer, states_of, uniform_bits
from streamhw.operators import identity
from streamhw.operators.scalars import BOOL, INT64, IntType, ScalarType, scalar_type
from streamhw.util.integers import ceil_div

#: The arguments that follow the kernel's own: the position of the first item given, the job's own
#: positions, and the stream's length. Then come the carries, as the totals or handovers do.
BOUNDS = ("first", "start", "stop", "length")
BOUND_DTYPE = np.dtype(np.uint32)
_COUNTER = IntType(32, signed=False)


@dataclass(frozen=True)
class Total:
    """The jobs' values of `node`, merged by `op`. With one job there is no need of an `op`."""

    node: Node
    op: str | None


@dataclass(frozen=True, eq=False)
class StreamPass:
    """One pass of jobs over the stream. The graph's results are its streams, then its totals."""

    graph: Graph
    totals: tuple[Total, ...]
    #: Which of the function's results those are, if a job is just a call of the function.
    picks: tuple[int, ...] | None = None
    #: Results after the totals, each of one row: the states that a job hands on to the next.
    handovers: int = 0

    @property
    def streams(self) -> tuple[Result, ...]:
        results = self.graph.results
        return results[: len(results) - len(self.totals) - self.handovers]


@dataclass(frozen=True)
class Decomposition:
    """Every pass but the last finds where running totals stand at the start of each job."""

    graph: Graph
    passes: tuple[StreamPass, ...]
    #: The halo, and the number of items in a job, are multiples of the period.
    halo: int = 0
    period: int = 1


def as_result(node: Node) -> Result:
    return Result(node, None, dtype_holding(node.type), node.shape, node.source)


def by_rows(result: Result) -> Result:
    """With the stream along axis 0, one row for each position, and no argument changed."""
    return replace(result, flattened=False, axis=0, updates="")


def recurrence_in(graph: Graph) -> str:
    """Says where the graph has a scan. Empty if it has none."""
    if not (scan := dependences(graph).recurrence):
        return ""
    where = scan.source.short if scan.source else graph.name
    return f"{where} carries state from each item to the next"


def rounded_up(count: int, period: int) -> int:
    return ceil_div(count, period) * period


def unsplit(graph: Graph) -> Decomposition:
    """For one job."""
    return Decomposition(graph, (_calling_the_function(graph, {}),))


def by_slices(graph: Graph) -> Decomposition | None:
    """The split in which each job calls the function on a slice, if that is sure to be right.

    Where a graph knows neither its position nor its length, a slice gives the same values as the
    stream, from the first position at which every `Span` has begun, throughout the reach.
    """
    along = dependences(graph)
    if not along.is_local:
        return None
    halo = along.halo + graph.lead
    ops = _merging_ops(graph)
    totals = [result.value for result in graph.results if _is_total(result)]
    checks = [check.failed for check in graph.checks if check.failed.rate is g.Rate.FINAL]
    is_filtered = any(r.mask and not isinstance(r.mask, g.Span) for r in graph.results)
    # The function gives no way to keep a halo out of a total or a check, or to find it in a filter.
    if (halo or graph.overhang) and (totals or checks or is_filtered):
        return None
    if not all(node in ops for node in totals):
        return None
    if not all(isinstance(node, g.Reduce) and node.op == "or" for node in checks):
        return None
    period = along.period
    return Decomposition(
        graph, (_calling_the_function(graph, ops),), rounded_up(halo, period), period
    )


def _is_total(result: Result) -> bool:
    return result.mask is None and result.value.rate is g.Rate.FINAL


def _calling_the_function(graph: Graph, ops: dict[g.Node, str]) -> StreamPass:
    results = graph.results
    streams = [number for number, result in enumerate(results) if result.mask is not None]
    finals = [number for number, result in enumerate(results) if _is_total(result)]
    picks = (*streams, *finals)
    totals = tuple(Total(results[n].value, ops.get(results[n].value)) for n in finals)
    own = tuple(by_rows(results[number]) for number in picks)
    return StreamPass(replace(graph, results=own, returns_tuple=True), totals, picks)


def _merging_ops(graph: Graph) -> dict[g.Node, str]:
    """For each node whose value on a stream is an operator of its values on the parts."""
    ops: dict[g.Node, str] = {}
    for node in graph.nodes():
        match node:
            case g.Reduce(op=op):
                ops[node] = op
            case g.Scatter(op=op) if starts_from_nothing(node):
                ops[node] = op
            case g.Shuffle(operands=(first, *_)) if first in ops:
                if all(ops.get(operand) == ops[first] for operand in node.operands):
                    ops[node] = ops[first]
            case g.Elementwise(op="select", operands=(test, zero, total)) if (
                ops.get(total) == "add"
            ):
                # NumPy's sums start from +0, which the graph has as `0 if total == 0 else total`.
                is_test = isinstance(test, g.Elementwise) and test.op == "eq"
                if is_test and set(test.operands) == {total, zero} and uniform_bits(zero) == 0:
                    ops[node] = "add"
    return ops


def starts_from_nothing(scatter: g.Scatter) -> bool:
    """Whether its bins start at a value that may be counted any number of times."""
    neutral = {identity(scatter.op, scatter.type), *([0] if scatter.op == "add" else [])}
    return uniform_bits(scatter.operands[3]) == scatter.empty and scatter.empty in neutral


# The general split: the graph, rewritten to compute one window of a longer stream.
#
# Parameters tell it where the window lies. Positions, spans and the length then have their values
# in the whole stream, and only the job's own positions count in results. A running total starts
# from a carry, which an earlier pass finds by totalling the same values. A scan's state cannot be
# found so. Its graph has one pass, in which each job gives the next all its carries.


def by_windows(graph: Graph) -> Decomposition:
    graph = graph.rewritten(_unseeded)
    return _Window(graph).split()


def rebuilt(
    roots: Iterable[g.Node], rule: Callable[[g.Node, g.Node], g.Node]
) -> dict[g.Node, g.Node]:
    """Maps each node to `rule` of it and of its copy over the mapped operands."""
    new: dict[g.Node, g.Node] = {}
    for node in in_order(roots):
        new[node] = rule(node, replace(node, operands=tuple(new[each] for each in node.operands)))
    return new


def _unseeded(node: g.Node) -> g.Node:
    """Bins that start from values of their own get those once, after the merge."""
    if not isinstance(node, g.Scatter) or starts_from_nothing(node):
        return node
    index, _, mask, seed = node.operands

    def scatter(op: str, value: g.Node) -> g.Scatter:
        nothing = identity(op, value.type)
        operands = index, value, mask, constant(nothing, value.type, value.shape)
        return replace(node, op=op, type=value.type, operands=operands, empty=nothing)

    total = scatter(node.op, node.operands[1])
    empty = constant(node.empty, node.type, node.shape)
    if uniform_bits(seed) == node.empty:
        return apply(node.op, node.type, empty, total)
    # The updates of one bin all have one seed: its value before the call.
    seeded = apply(node.op, node.type, scatter("fmax", seed), total)
    touched = scatter("or", constant(1, BOOL, mask.shape))
    return apply("select", node.type, touched, seeded, empty)


def _both(*conditions: g.Node) -> g.Node:
    return reduce(lambda a, b: apply("and", BOOL, a, b), conditions)


def _broadcast(scalar: g.Node, shape: tuple[int, ...]) -> g.Node:
    index = np.zeros(shape, np.intp)
    return g.Shuffle(type=scalar.type, shape=shape, operands=(scalar,), index=index)


class _Window:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.along = dependences(graph)
        self.halo = rounded_up(self.along.halo, self.along.period)
        self.ports = list(graph.ports)
        self.first, self.start, self.stop, self.length = (
            self.parameter(name, _COUNTER) for name in BOUNDS
        )
        self.position = apply("add", _COUNTER, g.Position(type=_COUNTER), self.first)
        self.is_relay = self.along.recurrence is not None
        self.levels = [] if self.is_relay else _prefixes_by_level(graph)
        self.carries: dict[g.Node, list[g.Node]] = {
            node: [self.parameter("carry", each.type, each.shape) for each in _states(node)]
            for node in (self.along.carried if self.is_relay else chain(*self.levels))
        }
        self.new = rebuilt(graph.roots, self.rule)

    def split(self) -> Decomposition:
        passes = [self.carrying_pass(level) for level in self.levels]
        accumulators = self.along.accumulators
        streams = [self.stream(result) for result in self.graph.results if result.mask is not None]
        results = [*streams, *(as_result(self.new[accumulator]) for accumulator in accumulators)]
        handed = [each for node in self.carries if self.is_relay for each in self.handovers(node)]
        totals = tuple(Total(accumulator, accumulator.op) for accumulator in accumulators)
        passes.append(StreamPass(self.graph_of(results + handed), totals, handovers=len(handed)))
        return Decomposition(self.graph, tuple(passes), self.halo, self.along.period)

    def graph_of(self, results: list[Result]) -> Graph:
        graph = Graph(self.graph.name, tuple(self.ports), tuple(results), returns_tuple=True)
        return run_passes(graph, "simplify")

    def carrying_pass(self, prefixes: list[g.AssociativeScan]) -> StreamPass:
        results = []
        for prefix in prefixes:
            operands = self.new[prefix.operands[0]], self.owned(self.head_start(prefix))
            total = g.Reduce(op=prefix.op, type=prefix.type, shape=prefix.shape, operands=operands)
            results.append(as_result(total))
        return StreamPass(self.graph_of(results), tuple(Total(each, each.op) for each in prefixes))

    def handovers(self, node: g.Node) -> list[Result]:
        """From where the next job will start the node. A state is that before its position."""
        is_there = apply(
            "eq",
            BOOL,
            self.ahead(self.head_start(node) + isinstance(node, g.AssociativeScan)),
            self.stop,
        )
        mask = _both(g.Span(type=BOOL, overhang=max(1, self.graph.overhang)), is_there)
        return [replace(as_result(state), mask=mask) for state in _states(self.new[node])]

    def carried(self, initial: g.Node, carry: g.Node) -> g.Node:
        is_first = apply("eq", BOOL, self.start, integer(0))
        return apply("select", carry.type, _broadcast(is_first, carry.shape), initial, carry)

    def parameter(self, name: str, type_: ScalarType, shape: tuple[int, ...] = ()) -> g.Node:
        name = f"job_{name}"
        while any(port.name == name for port in self.ports):
            name += "_"
        dtype = dtype_holding(type_)
        self.ports.append(Port(name, False, dtype, shape, scalar_type(dtype)))
        return converted(g.Parameter(name=name, type=scalar_type(dtype), shape=shape), type_)

    def head_start(self, node: g.Node) -> int:
        """How long before the job's own positions a carry takes effect: as soon as it can."""
        return self.halo - self.along.reach[node]

    def begun(self, node: g.Node) -> g.Node:
        return apply("le", BOOL, self.start, self.ahead(self.head_start(node)))

    def ahead(self, positions: int) -> g.Node:
        return (
            apply("add", INT64, self.position, integer(positions)) if positions else self.position
        )

    def owned(self, earlier: int = 0) -> g.Node:
        """True at the job's own positions, all moved so many earlier."""
        position = self.ahead(earlier)
        present = g.Span(type=BOOL, overhang=self.graph.overhang)
        begun = apply("le", BOOL, self.start, position)
        return _both(present, begun, apply("lt", BOOL, position, self.stop))

    def every_step(self, span: g.Span) -> g.Span:
        """The span's rhythm throughout the window, which starts at a multiple of the period."""
        return replace(span, start=span.start % span.step, overhang=self.graph.overhang)

    def stream(self, result: Result) -> Result:
        """The rows under a plain span are cut out afterwards, which is quicker than a filter."""
        assert result.mask is not None
        if isinstance(result.mask, g.Span):
            mask: g.Node = self.every_step(result.mask)
        else:
            mask = _both(self.new[result.mask], self.owned())
        return replace(by_rows(result), value=self.new[result.value], mask=mask)

    def rule(self, old: g.Node, node: g.Node) -> g.Node:
        match node:
            case g.Parameter(name=g.LENGTH):
                return converted(self.length, node.type)
            case g.Position():
                return converted(self.position, node.type)
            case g.Span():
                end = apply("add", _COUNTER, self.length, integer(node.overhang))
                begun = apply("le", BOOL, integer(node.start), self.position)
                return _both(self.every_step(node), begun, apply("lt", BOOL, self.position, end))
            case g.Reduce(operands=(value, mask)):
                return replace(node, operands=(value, _both(mask, self.owned())))
            case g.Scatter(operands=(index, value, mask, seed)):
                mask = _both(mask, _broadcast(self.owned(), mask.shape))
                return replace(node, operands=(index, value, mask, seed))
            case g.AssociativeScan(operands=(value,)):
                assert isinstance(old, g.AssociativeScan)
                nothing = constant(identity(node.op, node.type), node.type, node.shape)
                started = _broadcast(self.begun(old), node.shape)
                own = replace(node, operands=(apply("select", node.type, started, value, nothing),))
                return apply(node.op, node.type, own, self.carried(nothing, *self.carries[old]))
            case g.Scan(operands=(mask, *given)):
                assert isinstance(old, g.Scan)
                initial = map(self.carried, given, self.carries[old])
                mask = _both(mask, self.begun(old))
                return replace(node, operands=(mask, *initial, *given[len(node.step) :]))
        return node


def _states(node: g.Node) -> Sequence[g.Node]:
    return states_of(node) if isinstance(node, g.Scan) else [node]


def _prefixes_by_level(graph: Graph) -> list[list[g.AssociativeScan]]:
    """Each level's running totals need only those of the levels before."""
    depth: dict[g.Node, int] = {}
    levels: list[list[g.AssociativeScan]] = []
    for node in graph.nodes():
        depth[node] = max((depth[operand] for operand in node.operands), default=0)
        if isinstance(node, g.AssociativeScan):
            if depth[node] == len(levels):
                levels.append([])
            levels[depth[node]].append(node)
            depth[node] += 1
    return levels
