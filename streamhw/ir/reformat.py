"""Moves a graph's floats to another format."""

from dataclasses import replace

import numpy as np

from streamhw import operators
from streamhw.ir.fixed_point.formats import FixedFormat
from streamhw.ir.graph import Graph, every_node, rewrite
from streamhw.ir.nodes import Constant, Elementwise, Node, Scan, Scatter
from streamhw.operators.scalars import FLOAT32, FLOAT64, Bits, FloatType, ScalarType
from streamhw.util.errors import KernelError


def reformat(graph: Graph, format: FloatType | FixedFormat | None, flush: bool) -> Graph:
    """Every float in `format`, or in its own if that is None; with `flush`, without subnormals."""
    if isinstance(format, FixedFormat):
        # Imported here because it loads mpmath, which most kernels do not need.
        from streamhw.ir.fixed_point.lowering import to_fixed_point

        # The samples run in one format, in which no 16-bit sum overflows or stops growing.
        is_wide = any(node.type == FLOAT64 for node in every_node(graph))
        return to_fixed_point(reformat(graph, FLOAT64 if is_wide else FLOAT32, False), format)
    if format is None and not flush:
        return graph

    def new_type(old: ScalarType) -> ScalarType:
        if not isinstance(old, FloatType):
            return old
        new = format or old
        return replace(new, subnormals=new.subnormals and not flush)

    def rule(node: Node) -> Node:
        if isinstance(node, Scan):
            inner = rewrite([*node.arguments, *node.step], rule)
            arguments = tuple(inner[argument] for argument in node.arguments)
            step = tuple(inner[each] for each in node.step)
            node = replace(node, arguments=arguments, step=step)  # type: ignore[arg-type]
        old, new = node.type, new_type(node.type)
        if new == old:
            return node
        if isinstance(node, Constant):
            node = replace(node, bits=_rounded(node.bits, old, new))
        elif isinstance(node, Scatter):
            node = replace(node, empty=int(_rounded(np.asarray(node.empty, np.uint64), old, new)))
        return replace(node, type=new)

    for node in every_node(graph):
        if isinstance(node, Elementwise) and node.op == "bitcast":
            if not all(
                _same_layout(each.type, new_type(each.type)) for each in (node, *node.operands)
            ):
                raise KernelError(
                    "This line works on a float's bits, which another format would change.",
                    node.source,
                    "build this kernel in its own format, or use np.frexp and np.ldexp.",
                )
    ports = tuple(replace(port, type=new_type(port.type)) for port in graph.ports)
    return replace(graph.rewritten(rule), ports=ports)


def _same_layout(old: ScalarType, new: ScalarType) -> bool:
    if isinstance(old, FloatType) and isinstance(new, FloatType):
        return (old.exponent, old.fraction) == (new.exponent, new.fraction)
    return True


def _rounded(bits: Bits, old: ScalarType, new: ScalarType) -> Bits:
    if _same_layout(old, new):
        return bits
    return np.asarray(operators.evaluate("convert", (old,), new, bits))
