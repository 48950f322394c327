"""Separates what happens along the stream from what happens once, after it."""

from dataclasses import replace

import numpy as np

from streamhw.ir.graph import Graph, Result, in_order
from streamhw.ir.nodes import Node, Parameter, Rate, Reduce, Scatter, Span
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import KernelError


def split_epilogue(graph: Graph) -> tuple[Graph, ...]:
    """The main graph, and any epilogue, which reads its accumulators as parameters.

    The epilogue runs on one position. Its results are the kernel's results that are not
    streams, in order, and then one for each check.
    """
    streams = tuple(result for result in graph.results if result.mask is not None)
    finals = [result for result in graph.results if result.mask is None]
    finals += [
        Result(check.failed, None, np.dtype(bool), (), check.source) for check in graph.checks
    ]
    roots = [result.value for result in finals]
    accumulators = [node for node in in_order(roots) if isinstance(node, Reduce | Scatter)]
    for accumulator in accumulators:
        if any(operand.rate is Rate.FINAL for operand in accumulator.operands):
            raise KernelError(
                "this needs a result of the whole stream before it can start",
                accumulator.source,
                "return that result from one kernel, and pass it to a second as a Param",
            )
    # The names are no Python identifiers, so no argument has them.
    names = {
        accumulator: f"{accumulator.label or 'total'}#{number}"
        for number, accumulator in enumerate(accumulators)
    }
    main = replace(
        graph,
        results=streams,
        checks=(),
        accumulators=tuple((names[accumulator], accumulator) for accumulator in accumulators),
    )
    if not finals:
        return (main,)

    final: dict[Node, Node] = {
        accumulator: Parameter(
            name=name, type=accumulator.type, shape=accumulator.shape, source=accumulator.source
        )
        for accumulator, name in names.items()
    }
    for node in in_order(roots):
        if node not in final and node.rate is not Rate.STREAM:
            final[node] = replace(node, operands=tuple(final[each] for each in node.operands))
    once = Span(type=BOOL)
    return main, Graph(
        name=graph.name,
        ports=tuple(replace(port, spread=None) for port in graph.ports if not port.is_stream),
        results=tuple(replace(each, value=final[each.value], mask=once) for each in finals),
        source=graph.source,
    )
