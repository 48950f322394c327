"""The least and the greatest number that NumPy can have after an operator, if it has no NaN.

They serve where a radius is infinite: at the edge of a domain, at a pole or at an overflow. The
ends may be infinite, and are NaN where NumPy can have nothing else.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.bounds.balls import Ball, Reals, allowed_ulps, largest, quantum
from streamhw.ir.nodes import Elementwise
from streamhw.operators.scalars import FloatType

_FUNCTIONS: dict[str, Callable[..., Reals]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "convert": np.positive,
    "min": np.minimum,
    "max": np.maximum,
    "ldexp": lambda x, count: np.ldexp(x, np.clip(count, -9999, 9999).astype(np.intc)),
    **{
        name: getattr(np, name)
        for name in """sqrt exp exp2 expm1 log log2 log1p tanh arctan power
        floor ceil trunc rint sign""".split()
    },
}
_DOMAINS = {"sqrt": 0.0, "log": 0.0, "log2": 0.0, "log1p": -1.0}


class Interval(NamedTuple):
    low: Reals
    high: Reals

    def holds(self, number: float) -> NDArray[np.bool_]:
        return (self.low <= number) & (self.high >= number)

    def where(self, chosen: NDArray[np.bool_], otherwise: "Interval") -> "Interval":
        return Interval(*(np.where(chosen, a, b) for a, b in zip(self, otherwise, strict=True)))

    def union(self, other: "Interval") -> "Interval":
        return Interval(np.fmin(self.low, other.low), np.fmax(self.high, other.high))

    def sizes(self) -> "Interval":
        near, far = np.minimum(*map(np.abs, self)), np.maximum(*map(np.abs, self))
        return Interval(np.where(self.holds(0), 0.0, near), far)


def _between(low: float, high: float) -> Interval:
    return Interval(np.asarray(low), np.asarray(high))


ANYTHING = _between(-np.inf, np.inf)


def interval_of(ball: Ball) -> Interval:
    ends = Interval(*(operators.decode(end, ball.type) for end in ball.ends))
    return ANYTHING.where(np.isinf(ball.radius), ends)


def after_operator(node: Elementwise, operands: list[Interval]) -> Interval:
    """For an operator whose result is a float."""
    op, first, last = node.op, operands[0], operands[-1]
    match op:
        case "select":
            if_true, if_false = operands[1:]
            either = if_true.union(if_false).where(first.high > 0, if_false)
            return if_true.where(first.low > 0, either)
        case "abs":
            return first.sizes()
        case "fmin" | "fmax":
            return first.union(last)
        case "copysign" | "fmod":
            most = first.sizes().high
            most = np.minimum(most, last.sizes().high) if op == "fmod" else most
            return Interval(-most, most)
        case "sin" | "cos":
            return _between(-1, 1)
        case "power":
            return _rounded(node, _power(first, last), operands)
    if op not in _FUNCTIONS:
        return ANYTHING
    if op in _DOMAINS:
        operands = [Interval(np.maximum(first.low, _DOMAINS[op]), first.high)]
    elif op == "mul" and node.operands[0] is node.operands[1]:
        operands = [first.sizes()] * 2
    found = _rounded(node, _corners(op, operands), operands)
    return ANYTHING.where(last.holds(0) & ~np.isnan(first.low), found) if op == "div" else found


def as_for_nan(op: str, operands: list[Interval]) -> NDArray[np.bool_]:
    """Where a test gives for every number in its operands' intervals what it gives for a NaN."""
    first, last = operands[0], operands[-1]
    match op:
        case "lt":
            return first.low >= last.high
        case "le":
            return first.low > last.high
        case "eq" | "ne":
            return (first.low > last.high) | (first.high < last.low)
        case "isinf":
            return np.isfinite(first.sizes().high)
    return np.zeros((), bool)


def _corners(op: str, operands: list[Interval]) -> Interval:
    """For an operator that is monotonic in each operand."""
    values = [_FUNCTIONS[op](*corner) for corner in product(*operands)]
    if op in ("mul", "div"):
        # Beside a corner of 0 times infinity, or infinity over infinity, lies 0.
        has_numbers = ~np.isnan(operands[0].low) & ~np.isnan(operands[1].low)
        values = [np.where(np.isnan(value) & has_numbers, 0.0, value) for value in values]
    return Interval(reduce(np.fmin, values), reduce(np.fmax, values))


def _power(x: Interval, y: Interval) -> Interval:
    size = _corners("power", [x.sizes(), y])
    may_be_odd = (y.low != y.high) | (np.abs(y.low) % 2 == 1)
    signed = Interval(-size.high, size.high).where((x.low <= 0) & may_be_odd, size)
    return signed.union(_between(1, 1)).where(x.holds(1) | y.holds(0), signed)


def _rounded(node: Elementwise, exact: Interval, operands: list[Interval]) -> Interval:
    type_ = node.type
    assert isinstance(type_, FloatType)
    if not operators.error_ulps(node.op, type_):
        return exact
    # The one more place is for the rounding of the ends themselves.
    ulps, top = allowed_ulps(node.op, type_) + 1, largest(type_)
    low, high = np.minimum(exact.low, top), np.maximum(exact.high, -top)
    sizes = [np.abs(low), np.abs(high)]
    if node.inexact and node.op in ("add", "sub"):
        a, b = operands if node.op == "add" else (operands[0], Interval(*operands[1][::-1]))
        sizes = [np.abs(a.low) + np.abs(b.low), np.abs(a.high) + np.abs(b.high)]
    below, above = (
        ulps * np.maximum(size * 2.0**-type_.fraction, quantum(type_)) for size in sizes
    )
    low, high = low - below, high + above
    return Interval(np.where(low < -top, -np.inf, low), np.where(high > top, np.inf, high))
