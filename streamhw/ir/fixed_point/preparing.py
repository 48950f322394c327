"""Rewrites a graph of floats into the operations that fixed point has."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, rewrite
from streamhw.ir.order import reduce_terms
from streamhw.ir.simplify import simplify
from streamhw.operators.scalars import BOOL, INT64, FloatType, IntType, decode, encode
from streamhw.util.errors import KernelError

#: A whole exponent up to this is multiplied out.
_MOST_MULTIPLIED_OUT = 16
#: Below this, `f(x) / x` is its Taylor series, since the quotient would magnify `f`'s rounding.
_SERIES_BELOW = 1 / 8
#: Each holds 32 bits there. Those of the odd functions are in powers of the square.
_ODD_RATIOS = {
    "sin": [(-1) ** k / math.factorial(2 * k + 1) for k in range(4)],
    "tanh": [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835],
    "arctan": [(-1) ** k / (2 * k + 1) for k in range(5)],
}


def is_float(node: g.Node) -> bool:
    return isinstance(node.type, FloatType)


def is_op(node: g.Node, *ops: str) -> bool:
    return isinstance(node, g.Elementwise) and node.op in ops


def prepared(graph: Graph, huge: float) -> Graph:
    """A constant of `huge` or more becomes infinite, as its writer will have meant it to be."""
    graph = simplify(_everywhere(simplify(graph), _Expansion(graph.overhang, huge)))
    return _everywhere(graph, _Rounding())


def _everywhere(graph: Graph, rule: "_Expansion | _Rounding") -> Graph:
    def in_steps_too(node: g.Node) -> g.Node:
        if isinstance(node, g.Scan):
            inner = rewrite(node.step, rule)
            return replace(node, step=tuple(inner[each] for each in node.step))
        return rule(node)

    return graph.rewritten(in_steps_too)


def _number(like: g.Node, value: float) -> g.Node:
    assert isinstance(like.type, FloatType)
    bits = encode(np.array(value, np.float64), like.type)
    return replace(g.constant(bits, like.type, like.shape), source=like.source)


def _value(node: g.Node) -> float | None:
    bits = g.uniform_bits(node)
    return None if bits is None else float(decode(np.array(bits, np.uint64), node.type))


def _made(node: g.Node, op: str, *operands: g.Node | float) -> g.Node:
    """With the type, shape and line of `node`. A comparison is boolean."""
    return g.Elementwise(
        op=op,
        type=BOOL if op in ("lt", "eq") else node.type,
        shape=node.shape,
        operands=tuple(o if isinstance(o, g.Node) else _number(node, o) for o in operands),
        source=node.source,
    )


def _picked(node: g.Node, index: np.ndarray) -> g.Node:
    return g.Shuffle(
        type=node.type, shape=index.shape, operands=(node,), index=index, source=node.source
    )


class _Expansion:
    def __init__(self, overhang: int, huge: float) -> None:
        self._overhang, self._huge = overhang, huge

    def __call__(self, node: g.Node) -> g.Node:
        if is_op(node, "bitcast") and any(map(is_float, (node, *node.operands))):
            raise KernelError(
                "This line works on a float's bits, which fixed point does not have.",
                node.source,
                "build this kernel in its own format, or use np.frexp and np.ldexp.",
            )
        if not isinstance(node.type, FloatType):
            return node
        match node:
            case g.Constant():
                real = decode(node.bits, node.type)
                real = np.where(np.abs(real) >= self._huge, np.copysign(np.inf, real), real)
                return replace(node, bits=encode(real, node.type))
            case g.Elementwise():
                return _elementwise(node)
            case g.ReduceAxis(op="mul", operands=(terms,)):
                index = np.arange(terms.size).reshape(terms.shape)
                factors = [_picked(terms, index[..., k]) for k in range(terms.shape[-1])]
                return reduce_terms(factors, lambda a, b: _made(node, "mul", a, b))
            case g.Reduce(op="mul"):
                return self._product(node)
            case g.Scatter(op="add"):
                return _unseeded(node)
            case g.Scatter(op="mul"):
                raise KernelError(
                    "fixed point cannot multiply into bins, since a product has no room to grow",
                    node.source,
                    "add logarithms with np.add.at, or use a floating-point format",
                )
        return node

    def _product(self, node: g.Reduce) -> g.Node:
        """A running product, of which the last position is kept."""
        factor, mask = node.operands
        state, term = (g.Argument(type=node.type, shape=node.shape) for _ in range(2))
        scan = g.Scan(
            type=BOOL,
            operands=(mask, _number(node, 1), factor),
            arguments=(state, term),
            step=(_made(node, "mul", state, term),),
            source=node.source,
        )
        (before,) = g.states_of(scan)
        counts = _picked(mask, np.zeros(node.shape, np.intp))
        after = _made(node, "select", counts, _made(node, "mul", before, factor), before)
        counter = IntType(32, signed=False)
        length = g.Parameter(name=g.LENGTH, type=counter)
        last = g.apply("add", INT64, length, g.integer(self._overhang - 1))
        is_last = g.apply("eq", BOOL, g.Position(type=counter), last)
        is_last = g.apply("and", BOOL, is_last, g.Span(type=BOOL, overhang=self._overhang))
        # Less one, so that an empty stream gives one.
        total = replace(node, op="add", operands=(_made(node, "sub", after, 1), is_last))
        return _made(node, "add", total, 1)


def _unseeded(node: g.Scatter) -> g.Node:
    """Integer bins start from zero, so each bin's seed is added afterwards."""
    index, value, mask, seed = node.operands
    total = replace(node, operands=(index, value, mask, _number(value, 0)), empty=0)
    if g.uniform_bits(seed) == node.empty:
        return _made(node, "add", total, _value(seed) or 0)
    lowest = _number(value, -math.inf)
    empty = g.uniform_bits(lowest) or 0
    seeds = replace(node, op="max", operands=(index, seed, mask, lowest), empty=empty)
    return _made(node, "add", total, seeds)


def _elementwise(node: g.Elementwise) -> g.Node:
    a, b = node.operands[0], node.operands[-1]
    match node.op:
        case "fma":
            return _made(node, "add", _made(node, "mul", *node.operands[:2]), b)
        case "expm1":
            return _made(node, "sub", _made(node, "exp", a), 1)
        case "log1p":
            return _made(node, "log", _made(node, "add", a, 1))
        case "div" if is_op(a, *_ODD_RATIOS) and a.operands[0] is b:
            return _ratio(node, _ODD_RATIOS[cast(g.Elementwise, a).op])
        case "power":
            return _power(node, a, b)
        case "exp2" if is_op(a, "mul") and is_op(a.operands[0], "log2"):
            # A root of zero passes through minus infinity.
            if (_value(a.operands[1]) or 0) > 0:
                is_zero = _made(node, "eq", a.operands[0].operands[0], 0)
                return _made(node, "select", is_zero, 0, node)
        case "ldexp" if legs := _legs(node):
            squares = (_made(node, "mul", leg, leg) for leg in legs)
            return _made(node, "sqrt", _made(node, "add", *squares))
        case "select" if _value(b) == 0 and is_op(product := node.operands[1], "mul"):
            # No weight is infinite, so the narrow factor can be masked in place of the product.
            stream, weight = sorted(product.operands, key=lambda each: -each.rate)
            if _is_loaded(weight):
                return replace(product, operands=(_made(node, "select", a, stream, 0), weight))
    return node


def _ratio(node: g.Node, series: list[float]) -> g.Node:
    """At zero it is still a division by zero."""
    x = node.operands[1]
    square, total = _made(node, "mul", x, x), _number(node, series[-1])
    for coefficient in reversed(series[:-1]):
        total = _made(node, "add", _made(node, "mul", total, square), coefficient)
    near_zero = _made(node, "select", _made(node, "eq", x, 0), node, total)
    is_small = _made(node, "lt", _made(node, "abs", x), _SERIES_BELOW)
    return _made(node, "select", is_small, near_zero, node)


def _is_loaded(node: g.Node) -> bool:
    if isinstance(node, g.Shuffle):
        return all(map(_is_loaded, node.operands))
    if isinstance(node, g.Constant):
        return bool(np.isfinite(decode(node.bits, node.type)).all())
    return isinstance(node, g.Parameter)


def _legs(node: g.Elementwise) -> list[g.Node]:
    """Of `np.hypot`, whose scaling only a float needs."""
    root, scale = node.operands
    if not (is_op(root, "sqrt") and is_op(root.operands[0], "add")):
        return []
    legs = []
    for square in root.operands[0].operands:
        if is_op(square, "mul") and is_op(scaled := square.operands[0], "ldexp"):
            leg, count = scaled.operands
            if square.operands[1] is scaled and is_op(count, "neg") and count.operands[0] is scale:
                legs.append(leg)
    return legs if len(legs) == 2 else []


def _power(node: g.Node, x: g.Node, y: g.Node) -> g.Node:
    exponent = _value(y)
    if exponent is not None and exponent.is_integer() and abs(exponent) <= _MOST_MULTIPLIED_OUT:
        return _whole_power(node, x if exponent > 0 else _made(node, "div", 1, x), abs(exponent))

    def made(op: str, *operands: g.Node | float) -> g.Node:
        return _made(node, op, *operands)

    size = made("exp2", made("mul", made("log2", made("abs", x)), y))
    is_whole, half = made("eq", made("floor", y), y), made("mul", y, 0.5)
    signed = made("select", made("eq", made("floor", half), half), size, made("neg", size))
    of_negative = made("select", is_whole, signed, math.nan)
    of_zero = made("select", made("eq", y, 0), 1, made("select", made("lt", 0, y), 0, math.nan))
    of_others = made("select", made("lt", x, 0), of_negative, size)
    return made("select", made("eq", x, 0), of_zero, of_others)


def _whole_power(node: g.Node, x: g.Node, exponent: float) -> g.Node:
    if exponent < 2:
        return x if exponent else _number(node, 1)
    root = _whole_power(node, x, exponent // 2)
    square = _made(node, "mul", root, root)
    return _made(node, "mul", square, x) if exponent % 2 else square


class _Rounding:
    """Marks where each factor is rounded, by a conversion to its own type.

    The mark lies before any broadcast or delay, so that a value is rounded once for all its uses.
    """

    def __init__(self) -> None:
        self._marked: dict[g.Node, g.Node] = {}

    def __call__(self, node: g.Node) -> g.Node:
        if not (is_op(node, "mul") and is_float(node)):
            return node
        return replace(node, operands=tuple(map(self._mark, node.operands)))

    def _mark(self, node: g.Node) -> g.Node:
        if node not in self._marked:
            self._marked[node] = self._new_mark(node)
        return self._marked[node]

    def _new_mark(self, node: g.Node) -> g.Node:
        if not is_float(node) or isinstance(node, g.Constant | g.Input | g.Parameter):
            return node
        masks = is_op(node, "select") and isinstance(node.operands[2], g.Constant)
        if masks or isinstance(node, g.Shuffle | g.Delay):
            return replace(node, operands=tuple(map(self._mark, node.operands)))
        return _made(node, "convert", node)


def is_mark(node: g.Node) -> bool:
    return is_op(node, "convert") and node.operands[0].type == node.type
