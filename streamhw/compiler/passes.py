"""The passes, from the traced graph to the scalar work of one FCA. The verifier follows each.

A kernel runs them all. Whatever needs less names the stretch that it runs:

- the reference, whose bits the hardware must give, ends at `fuse`, and no later pass changes one;
- the CPU runs `simplify`, and for a chain `format` to `narrow`.

The passes above a task, on programs and loop nests, belong at the head of this list, each with the
`Level` that it leaves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from streamhw.compiler.fusing import fuse
from streamhw.compiler.loops.rolling import roll
from streamhw.compiler.loops.sizing import can_unroll, needs_loop, order_large_sums
from streamhw.compiler.lowering import (
    gather_from_leaves,
    optimise_scalars,
    scalarise,
    split_epilogue,
    spread,
)
from streamhw.compiler.options import Options
from streamhw.ir.graph import Graph
from streamhw.ir.narrow import narrow
from streamhw.ir.reformat import reformat
from streamhw.ir.simplify import simplify
from streamhw.ir.verifier import KERNEL, LOOP, SCALAR, TASK, Level, verify

_DEFAULTS = Options()


class Context(NamedTuple):
    options: Options
    #: FCAs that take items side by side.
    lanes: int
    #: The beats for each large item of the stream. By default the usual ones.
    trip_count: int | None


def _loops(graph: Graph, at: Context) -> Graph:
    is_epilogue = not any(port.is_stream for port in graph.ports)
    trip_count = None if is_epilogue else at.trip_count
    if not needs_loop(graph) or (trip_count == 1 and can_unroll(graph)):
        return graph
    return roll(graph, at.lanes, trip_count)


@dataclass(frozen=True)
class Pass:
    name: str
    #: Of the graphs that it gives.
    level: Level
    summary: str
    #: Gives the graph's replacement, or the tasks that it splits into.
    run: Callable[[Graph, Context], Graph | tuple[Graph, ...]]


PASSES = (
    Pass("trace", KERNEL, "the graph as the tracer made it", lambda graph, _: graph),
    Pass(
        "order",
        KERNEL,
        "fixes the order of float reductions of large items",
        lambda graph, _: order_large_sums(graph),
    ),
    Pass(
        "format",
        KERNEL,
        "moves floats to the design's format",
        lambda graph, at: reformat(graph, at.options.format, at.options.flush_subnormals),
    ),
    Pass(
        "fuse",
        KERNEL,
        "makes dot products of the sums of products that NumPy leaves open",
        lambda graph, at: fuse(graph) if at.options.fuse else graph,
    ),
    Pass(
        "simplify",
        KERNEL,
        "folds constants, shares equal nodes and applies exact identities",
        lambda graph, _: simplify(graph),
    ),
    Pass("narrow", KERNEL, "gives each integer its fewest bits", lambda graph, _: narrow(graph)),
    Pass(
        "epilogue",
        TASK,
        "splits off what happens once, after the stream",
        lambda graph, _: split_epilogue(graph),
    ),
    Pass(
        "tables",
        TASK,
        "moves look-ups in computed tables down to what is loaded",
        lambda graph, _: simplify(gather_from_leaves(graph)),
    ),
    Pass(
        "loops",
        LOOP,
        "turns work on large items into loops over memories",
        _loops,
    ),
    Pass("scalarise", SCALAR, "splits arrays into scalars", lambda graph, _: scalarise(graph)),
    Pass(
        "spread",
        SCALAR,
        "keeps one FCA's share of a spread axis",
        lambda graph, _: spread(graph),
    ),
    Pass(
        "optimise",
        SCALAR,
        "simplifies and narrows again, element by element",
        lambda graph, _: optimise_scalars(graph),
    ),
)
_NUMBERS = {each.name: number for number, each in enumerate(PASSES)}
_FIRST_OF_A_LEVEL = {next(passes).name for _, passes in groupby(PASSES, lambda each: each.level)}


def graphs_after(
    graph: Graph,
    first: str,
    last: str,
    options: Options = _DEFAULTS,
    lanes: int = 1,
    trip_count: int | None = None,
) -> dict[str, tuple[Graph, ...]]:
    """By name, what each pass from `first` to `last` gives: one graph, and then any epilogue."""
    context, after = Context(options, lanes, trip_count), {}
    graphs: tuple[Graph, ...] = (graph,)
    for each in PASSES[_NUMBERS[first] : _NUMBERS[last] + 1]:
        graphs = after[each.name] = tuple(_verified(each, graphs, context))
    return after


def run_passes(graph: Graph, first: str, last: str = "", options: Options = _DEFAULTS) -> Graph:
    """The passes from `first` to `last`, or `first` alone. They must leave the kernel whole."""
    (graph,) = graphs_after(graph, first, last or first, options)[last or first]
    return graph


def _verified(pass_: Pass, graphs: tuple[Graph, ...], context: Context) -> Iterator[Graph]:
    for graph in graphs:
        made = pass_.run(graph, context)
        for each in made if isinstance(made, tuple) else (made,):
            # What a pass leaves alone has been verified, unless its level is new.
            if each is not graph or pass_.name in _FIRST_OF_A_LEVEL:
                verify(each, pass_.level, f'the pass "{pass_.name}"')
            yield each
