"""How a CPU should run a nest: which axis goes innermost, and whether it is a product for BLAS."""

from collections.abc import Mapping
from itertools import product
from statistics import fmean
from typing import NamedTuple

from streamhw.ir.nodes import Elementwise
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Index, Variable, index, sampled
from streamhw.operators.scalars import FLOAT32, FLOAT64

#: Rough costs, only to compare orders: of an access that no vector makes, and of starting a loop.
_SCATTERED, _START = 8.0, 40.0
_UNKNOWN_EXTENT = 64


def stride(element: s.Element, axis: s.Axis) -> Index | None:
    """In bytes. None if its address is not affine in that axis."""
    if axis.variable in s.variables_in(at for at, _ in element.computed):
        return None
    steps = element.offset.affine([axis.variable])
    return steps and steps[1][0]


def is_sequential(nest: s.Nest) -> bool:
    """Whether its points must keep their order."""
    return isinstance(nest, s.Compute) and bool(
        s.variables_written(nest) or any(each.operands for each in s.elements_written(nest))
    )


def _extent(axis: s.Axis, examples: Mapping[Variable, int]) -> float:
    return max(fmean(sampled(axis.extent, examples) or [_UNKNOWN_EXTENT]), 1)


def innermost(nest: s.Nest, examples: Mapping[Variable, int]) -> s.Axis:
    def cost(axis: s.Axis) -> float:
        total = _START / _extent(axis, examples)
        for element in (*s.elements_read(nest), *s.elements_written(nest)):
            if (step := stride(element, axis)) != ZERO:
                elements = abs((step or ZERO).constant or 0) / s.bytes_of(element.type)
                total += min(elements or _SCATTERED, _SCATTERED)
        return total

    return nest.axes[-1] if is_sequential(nest) else min(reversed(nest.axes), key=cost)


class Matrix(NamedTuple):
    """As BLAS takes one: neighbours lie along `rows`."""

    element: s.Element
    rows: s.Axis
    columns: s.Axis


class Product(NamedTuple):
    """`c[m, n]` is the sum over `k` of `a` times `b`. The nest's other axes loop around it."""

    m: s.Axis
    n: s.Axis
    k: s.Axis
    a: Matrix
    b: Matrix
    c: Matrix


def as_product(reduce: s.Reduce, examples: Mapping[Variable, int]) -> Product | None:
    """The largest product of matrices within it."""
    term, target = reduce.terms[0], reduce.targets[0]
    is_sum = reduce.op == "add" and len(reduce.terms) == 1 and not reduce.checks
    is_product = isinstance(term, Elementwise) and term.op == "mul"
    factors = [e for e in term.operands if isinstance(e, s.Element) and e.type == term.type]
    if not (is_sum and is_product and len(factors) == 2 and term.type in (FLOAT32, FLOAT64)):
        return None
    if not isinstance(target, s.Element) or any(each.operands for each in factors):
        return None

    def matrix(element: s.Element, x: s.Axis, y: s.Axis, absent: s.Axis) -> Matrix | None:
        steps = element.offset.affine(axis.variable for axis in (x, y, absent))
        size = index(s.bytes_of(element.type))
        if steps is None or steps[1][2] != ZERO or size not in steps[1] or ZERO in steps[1][:2]:
            return None
        return Matrix(element, x, y) if steps[1][0] == size else Matrix(element, y, x)

    found = []
    for m, n, k, pair in product(reduce.kept, reduce.kept, reduce.reduced, (1, -1)):
        left, right = factors[::pair]
        a, b, c = matrix(left, m, k, n), matrix(right, k, n, m), matrix(target, m, n, k)
        if m is not n and a and b and c and c.rows is m:
            found.append(Product(m, n, k, a, b, c))
    return min(found, key=lambda p: sum(1 / _extent(x, examples) for x in p[:3]), default=None)
