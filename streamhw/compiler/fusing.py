"""Turns the sums of products that NumPy leaves open into fused dot products.

A sum within an item is cut into equal groups of neighbours, one `dot` for each, and the groups
pair up as any terms do. The groups depend on the kernel alone, so no fold changes a bit.
"""

from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, rewrite
from streamhw.ir.nodes import COMPLEX_ARITHMETIC, SUM_OF_PRODUCTS, constant, uniform_bits
from streamhw.operators.models.dot import MOST_TERMS, has_dot
from streamhw.operators.scalars import BOOL, FloatType
from streamhw.util.integers import ceil_div

Pairs = list[tuple[g.Node, g.Node]]


@dataclass(frozen=True, kw_only=True)
class FusedGraph(Graph):
    #: The products and sums that it stands for, which are what a roofline counts.
    unfused: Graph = field(compare=False)


def fuse(graph: Graph) -> Graph:
    fused = graph.rewritten(_rule)
    if fused.roots == graph.roots:
        return graph
    return FusedGraph(**{f.name: getattr(fused, f.name) for f in fields(Graph)}, unfused=graph)


def _rule(node: g.Node) -> g.Node:
    if isinstance(node, g.Scan):
        inner = rewrite(node.step, _rule)
        step = tuple(inner[each] for each in node.step)
        return node if step == node.step else replace(node, step=step)
    if not _is_open(node):
        return node
    if isinstance(node, g.ReduceAxis) and node.op == "add":
        pairs = _products(node.operands[0])
        return _grouped(node, pairs) if len(pairs) * node.operands[0].shape[-1] > 1 else node
    if isinstance(node, g.Elementwise) and node.op in ("add", "sub"):
        left, right = map(_products, node.operands)
        if len(left) == len(right) == 1:
            ((a, b),) = right
            right = [(a, _like(b, "neg", b))] if node.op == "sub" else right
            return _dot(node, node.shape, left + right, COMPLEX_ARITHMETIC)
    return node


def _is_open(node: g.Node) -> bool:
    is_float = isinstance(node.type, FloatType) and has_dot(node.type)
    return is_float and node.size > 0 and node.inexact in (SUM_OF_PRODUCTS, COMPLEX_ARITHMETIC)


def _products(node: g.Node) -> Pairs:
    """Factors in the node's shape, whose products add up to it. None if it is no such sum."""
    match node:
        case g.Elementwise(op="mul" | "dot", operands=factors) if _is_open(node):
            # Of dots, only a complex product's part: longer ones are a sum that stands already.
            is_term = node.op == "mul" or (node.inexact == COMPLEX_ARITHMETIC and len(factors) == 4)
            return list(zip(factors[::2], factors[1::2], strict=True)) if is_term else []
        case g.Elementwise(op="select", operands=(counts, value, zero)) if _is_zero(zero):
            # Both factors, since the other may be infinite.
            return [
                (_like(node, "select", counts, a, zero), _like(node, "select", counts, b, zero))
                for a, b in _products(value)
            ]
        case g.Shuffle(operands=(whole,)):
            return [
                (replace(node, operands=(a,)), replace(node, operands=(b,)))
                for a, b in _products(whole)
            ]
    return []


def _is_zero(node: g.Node) -> bool:
    if isinstance(node, g.Shuffle):
        return all(map(_is_zero, node.operands))
    return uniform_bits(node) == 0


def _like(node: g.Node, op: str, *operands: g.Node) -> g.Node:
    return g.Elementwise(
        op=op, type=node.type, shape=node.shape, operands=operands, source=node.source
    )


def _dot(node: g.Node, shape: tuple[int, ...], pairs: Pairs, inexact: str) -> g.Elementwise:
    return g.Elementwise(
        op="dot",
        type=node.type,
        shape=shape,
        operands=tuple(factor for pair in pairs for factor in pair),
        source=node.source,
        label=node.label,
        inexact=inexact,
    )


def _grouped(node: g.ReduceAxis, pairs: Pairs) -> g.Node:
    """Products of zeros fill the last group."""
    terms = node.operands[0]
    length = terms.shape[-1]
    groups = ceil_div(length * len(pairs), MOST_TERMS)
    size = ceil_div(length, groups)
    shape = (*node.shape, groups) if groups > 1 else node.shape
    index = np.full((node.size, groups * size), terms.size)
    index[:, :length] = np.arange(terms.size).reshape(node.size, length)

    def picked(factor: g.Node, places: NDArray[np.intp]) -> g.Node:
        is_padded = places.max() == terms.size
        operands = (factor, constant(0, node.type)) if is_padded else (factor,)
        return g.Shuffle(type=node.type, shape=shape, operands=operands, index=places)

    columns = [index[:, at::size].reshape(shape) for at in range(size)]
    grouped = [(picked(a, column), picked(b, column)) for column in columns for a, b in pairs]
    dots = _dot(node, shape, grouped, COMPLEX_ARITHMETIC if len(pairs) > 1 else node.inexact)
    if len(grouped) == 2:
        # NumPy's sum starts from +0, and a dot of two terms keeps the sign of a zero.
        zero = constant(0, node.type, shape)
        return _like(node, "select", g.apply("eq", BOOL, dots, zero), zero, dots)
    return replace(node, operands=(dots,)) if groups > 1 else dots
