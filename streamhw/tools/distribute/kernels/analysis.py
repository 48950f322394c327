"""Reads a kernel's graph to choose how it is cut into jobs.

A job owns a run of positions, and needs only its own items and a halo of earlier ones. It gives
the rows of each stream result at its positions, and a total for each reduction. What the kernel
does with the totals is done once, after they are merged.

A `scan` needs its state too, so its jobs run in order, and each hands the state on to the next.
"""

from dataclasses import dataclass, replace

from streamhw.compiler.tiling import dependences
from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import dtype_holding
from streamhw.ir.graph import Graph, Result
from streamhw.ir.nodes import Node, uniform_bits
from streamhw.operators import identity
from streamhw.util.integers import ceil_div


@dataclass(frozen=True)
class Total:
    """The jobs' values of `node`, merged by `op`. With one job there is no need of an `op`."""

    node: Node
    op: str | None


@dataclass(frozen=True, eq=False)
class StreamPass:
    """One sweep of jobs over the stream. The graph's results are its streams, then its totals."""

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


def whole(graph: Graph) -> Decomposition:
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
