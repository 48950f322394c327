"""How far NumPy's value can be from ours, after one operator or one reduction.

A radius of 0 promises the same bits, or NaN on both sides. `TINY` leaves a zero's sign open, and
infinity promises nothing. Allowances for rounding are fixed beforehand and centred on our value,
so a wrong model cannot widen its own bound.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.nodes import COMPLEX_ARITHMETIC, Elementwise
from streamhw.operators.scalars import BOOL, Bits, FloatType, IntType, ScalarType, all_ones, is_nan

Reals: TypeAlias = NDArray[np.float64]
#: Reduces an array of terms by a ufunc, given its identity, as some node groups them.
Grouping: TypeAlias = Callable[[np.ufunc, NDArray[Any], float], NDArray[Any]]

TINY = float(np.finfo(np.float64).smallest_subnormal)
#: NumPy's own limit for the vector forms of its transcendental functions.
NUMPY_ULPS = 4.0
#: For each inexact operation: half a place for us, and one for a library's other formula.
_REFORMULATED_ULPS = 1.5
#: Covers the rounding of the radii themselves.
_PAD = 1 + 2.0**-20

#: Marks a square root that some versions of NumPy take with `pow`, which differs at -inf.
POWER_OF_A_HALF = "a floating-point power of a half"
#: These mark what NumPy works out by another algorithm, and not just in another order.
FOURIER = "a Fourier transform, whose order NumPy leaves open"
FACTORISATION = "a factorisation, whose order NumPy leaves to LAPACK"
RUNNING_SUMS = "a histogram, which NumPy takes from the differences of a running sum"

_ROUNDED = frozenset({"add", "sub", "mul", "div", "fma", "sqrt"})
_EXTREMES = frozenset({"min", "max", "fmin", "fmax"})
_DOMAINS = {"sqrt": 0.0, "log": 0.0, "log2": 0.0, "log1p": -1.0}


@dataclass(frozen=True)
class Ball:
    """Our value, and the radius around it that holds NumPy's."""

    type: ScalarType
    bits: Bits
    radius: Reals

    @cached_property
    def value(self) -> Reals:
        return operators.decode(self.bits, self.type)

    @cached_property
    def magnitude(self) -> Reals:
        return np.abs(self.value) + self.radius

    @cached_property
    def ends(self) -> tuple[Bits, Bits]:
        """The bits of the least and the greatest value. A NaN may have either sign."""
        reach = self.radius * _PAD
        low, high = self.value - reach, self.value + reach
        if isinstance(self.type, IntType):
            return self._whole_end(np.ceil(low), self.type), self._whole_end(
                np.floor(high), self.type
            )
        nan, sign = np.isnan(self.value), np.uint64(self.type.sign_bit)
        return (
            np.where(nan, self.bits | sign, self._end(operators.encode(low, self.type))),
            np.where(nan, self.bits & ~sign, self._end(operators.encode(high, self.type))),
        )

    def _end(self, bits: Bits) -> Bits:
        return np.where(self.radius > 0, bits, self.bits)

    def _whole_end(self, end: Reals, type_: IntType) -> Bits:
        small = np.clip(end, max(type_.min, -(2**53)), min(type_.max, 2**53)).astype(np.int64)
        limit = np.where(end < 0, np.uint64(type_.min & all_ones(type_)), np.uint64(type_.max))
        bits = np.where(np.abs(end) < 2**53, small.astype(np.uint64), limit)
        return self._end(bits & np.uint64(all_ones(type_)))

    def distance(self, other: Bits) -> Reals:
        value = operators.decode(other, self.type)
        gap = np.maximum(np.abs(value - self.value) * _PAD, TINY)
        if isinstance(self.type, IntType):
            gap = np.where(np.abs(self.value) < 2**53, np.floor(gap), np.inf)
        same = (other == self.bits) | (np.isnan(value) & np.isnan(self.value))
        return np.where(same, 0.0, or_infinite(gap))


def after_operator(node: Elementwise, bits: Bits, operands: list[Ball]) -> Reals:
    ours, op, first = Ball(node.type, bits, np.zeros(())), node.op, operands[0]
    if op == "dot":
        return _after_dot(node, bits, operands)
    if op == "select":
        if node.inexact:
            # Some versions of the library make this choice, and others always take the first.
            doubt = np.maximum(first.radius, first.bits == 0)
            operands = [Ball(BOOL, first.bits, doubt), *operands[1:]]
        return after_choice(bits, *operands)
    radius = np.zeros(bits.shape)
    if op == "frexp_exponent" and node.inexact:
        # A scale that is undone later. Ours serves NumPy's operands as well as any.
        return radius
    reads_sign = op in ("signbit", "copysign") and np.isnan(operands[-1].value).any()
    if reads_sign or any(operand.radius.any() for operand in operands):
        radius = radius + _propagated(op, ours, operands)
    if isinstance(node.type, FloatType):
        if operators.error_ulps(op, node.type) > 1 or (node.inexact and op in _ROUNDED):
            radius = _reformulated(op, node.type, Ball(node.type, bits, radius), operands)
        elif op in _EXTREMES:
            second = operands[1]
            tie = (first.value == 0) & (second.value == 0) & (first.bits != second.bits)
            radius = np.maximum(radius, TINY * tie)
            radius = _open(radius, _signals(op, first) | _signals(op, second))
        if node.inexact == POWER_OF_A_HALF:
            radius = _open(radius, first.value == -np.inf)
        if op == "power":
            # For one exponent of 0.5 NumPy takes a square root, which differs at -inf.
            root = (first.value == -np.inf) & (operands[1].value == 0.5)
            radius = _open(radius, root | _signals(op, first) | _signals(op, operands[1]))
    if op == "bitcast":
        return _open(radius, is_nan(first.bits, first.type))
    if op == "convert" and isinstance(first.type, FloatType) and isinstance(node.type, IntType):
        return radius if node.type == BOOL else np.maximum(radius, _truncated(ours, first))
    return radius


def _after_dot(node: Elementwise, bits: Bits, factors: list[Ball]) -> Reals:
    """What rounded products are allowed, added in any order."""
    type_, terms = node.type, []
    assert isinstance(type_, FloatType)
    for a, b in zip(factors[::2], factors[1::2], strict=True):
        rounded = operators.evaluate("mul", (type_, type_), type_, a.bits, b.bits)
        rounded = np.broadcast_to(rounded, bits.shape)
        radius = after_operator(replace(node, op="mul"), rounded, [a, b])
        terms.append((rounded, np.broadcast_to(or_infinite(radius), bits.shape)))
    products = Ball(type_, *map(np.stack, zip(*terms, strict=True)))
    radius = after_reduction("add", bits, products, lambda f, x, _: f.reduce(x), True)
    if node.inexact != COMPLEX_ARITHMETIC:
        return radius
    halves = [Ball(type_, *each) for each in terms[:2]]
    return _reformulated("add", type_, Ball(type_, bits, radius), halves)


def across_groups(radius: Reals, ours: Ball, factors: list[Ball]) -> Reals:
    """Of a sum of dots along their last axis. In NumPy, terms of different dots meet too.

    So they may overflow where no dot does, and turn an infinite term into NaN.
    """
    assert isinstance(ours.type, FloatType)
    sizes = (a.magnitude * b.magnitude for a, b in zip(factors[::2], factors[1::2], strict=True))
    total = reduce(np.add, (np.where(np.isfinite(each), each, 0.0) for each in sizes))
    count = len(factors) // 2 * total.shape[-1]
    most = total.sum(axis=-1) * (1 + count * 2.0**-ours.type.fraction)
    return _open(radius, (most >= largest(ours.type)) & ~np.isnan(ours.value))


def _truncated(ours: Ball, operand: Ball) -> Reals:
    """What a cast to an integer adds: a wrap inside the operand's ball, and NumPy's other loop."""
    type_ = ours.type
    assert isinstance(type_, IntType)
    low, high = (np.trunc(operators.decode(end, operand.type)) for end in operand.ends)
    casts = (operators.evaluate("convert", (operand.type,), type_, end) for end in operand.ends)
    first, last = (operators.decode(bits, type_) for bits in casts)
    jumps = (low < high) & (last - first != high - low)
    radius = np.zeros(())
    if type_ == IntType(32, signed=False):
        # The vector loop goes through int32, where the scalar loop goes through int64.
        above, below = high >= 2.0**32, ~(low >= -(2.0**31))
        vector = np.where(above, np.uint64(0), np.where(below, np.uint64(1 << 31), ours.bits))
        radius, jumps = ours.distance(vector), jumps | (low < high) & (above | below)
    limits = (np.asarray(limit & all_ones(type_), np.uint64) for limit in (type_.min, type_.max))
    return np.where(jumps, np.maximum(*map(ours.distance, limits)), radius)


def after_choice(bits: Bits, condition: Ball, if_true: Ball, if_false: Ball) -> Reals:
    chosen = np.where(condition.bits, if_true.radius, if_false.radius)
    if not condition.radius.any():
        return chosen
    ours = Ball(if_true.type, bits, chosen)
    either = [ours.distance(side.bits) + side.radius for side in (if_true, if_false)]
    return np.where(condition.radius > 0, np.maximum(*either), chosen)


def _open(radius: Reals, where: NDArray[np.bool_]) -> Reals:
    return np.where(where, np.inf, radius)


def or_infinite(radius: Reals) -> Reals:
    return _open(radius, np.isnan(radius))


def _signals(op: str, ball: Ball) -> NDArray[np.bool_]:
    """Where fmin, fmax or power meets a signalling NaN, which wins in some of NumPy's loops."""
    if op not in ("fmin", "fmax", "power") or isinstance(ball.type, IntType):
        return np.zeros(ball.bits.shape, bool)
    nan = np.uint64(ball.type.nan)
    return np.isnan(ball.value) & (ball.bits & nan != nan)


def _propagated(op: str, ours: Ball, operands: list[Ball]) -> Reals:
    """What the operands' radii do to an operator that NumPy computes as we do."""
    first, last = operands[0], operands[-1]
    unsure = reduce(np.logical_or, [operand.radius > 0 for operand in operands])
    unknown = reduce(
        np.logical_or, [np.isinf(o.radius) & isinstance(o.type, FloatType) for o in operands]
    )
    if op == "bitcast":
        return _open(np.zeros(()), unsure)
    if op in ("sin", "cos"):
        return _open(np.minimum(first.radius, 2.0), unknown)
    if op in ("eq", "ne"):
        apart = np.abs(first.value - last.value) * (1 - 2.0**-50) > first.radius + last.radius
        nan = np.isnan(first.value) | np.isnan(last.value)
        return np.where(unsure & ~apart & ~nan | unknown, 1.0, 0.0)
    if isinstance(ours.type, IntType) and isinstance(first.type, IntType):
        if op not in ("lt", "le") and not all(each.type == BOOL for each in operands):
            return _unwrapped(ours, np.where(unsure, _integer_radius(op, first, last), 0.0))

    # Everything else is monotonic in each operand, but for the jumps below.
    types = tuple(operand.type for operand in operands)
    corners = product(*(operand.ends for operand in operands))
    results = (operators.evaluate(op, types, ours.type, *corner) for corner in corners)
    radius = reduce(np.maximum, map(ours.distance, results))
    spans_zero = (last.radius > 0) & (last.radius >= np.abs(last.value))
    if op == "div":
        unknown = unknown | spans_zero & ~np.isnan(first.value)
    elif op == "power":
        at_zero = (first.radius > 0) & (first.radius >= np.abs(first.value))
        at_one = (first.radius > 0) & (first.radius >= np.abs(first.value - 1))
        unknown = unknown | at_zero | (first.value <= 0) & (last.radius > 0)
        unknown = unknown | np.isnan(first.value) & spans_zero | np.isnan(last.value) & at_one
    elif op == "abs" or op == "copysign":
        radius = np.fmax(radius, np.minimum(first.radius, np.abs(first.value)))
    elif op == "convert" and ours.type == BOOL:
        return np.where(unknown | spans_zero, 1.0, radius)
    elif op == "fmod":
        dividend, divisor = np.abs(first.value), np.abs(last.value)
        fewest = np.floor((dividend - first.radius) / last.magnitude / _PAD)
        most = np.floor(first.magnitude / (divisor - last.radius) * _PAD)
        jumps = unsure & (most > 0) & (fewest != most)
        radius = np.maximum(radius, np.where(jumps, or_infinite(2 * last.magnitude), 0.0))
        unknown = unknown | spans_zero
    elif op.startswith("frexp"):
        low, high = (np.frexp(operators.decode(end, first.type))[1] for end in first.ends)
        if isinstance(first.type, FloatType) and op == "frexp_exponent":
            least = -first.type.bias - first.type.fraction
            # Zero and infinity have the exponent 0, and their neighbours do not.
            radius = np.maximum(radius, spans_zero * (np.abs(ours.value) - least))
            unknown = unknown | unsure & (first.magnitude >= largest(first.type))
        else:
            radius = np.maximum(radius, np.where(spans_zero, 2.0, 0.5 * (low != high)))
    return _open(radius, unknown)


def _integer_radius(op: str, a: Ball, b: Ball) -> Reals:
    if op in ("add", "sub"):
        return a.radius + b.radius
    if op == "mul":
        return or_infinite(a.magnitude * b.radius + np.abs(b.value) * a.radius)
    if op in ("convert", "neg", "not", "abs", "sign", "min", "max"):
        return np.maximum(a.radius, b.radius)
    if op in ("floordiv", "shr"):
        return _open(a.radius, b.radius > 0)
    return np.full((), np.inf)


def _unwrapped(ours: Ball, radius: Reals) -> Reals:
    """An integer that may wrap may be anything."""
    assert isinstance(ours.type, IntType)
    low, high = max(ours.type.min, -(2**53)), min(ours.type.max, 2**53)
    return _open(
        radius, (radius > 0) & ((ours.value - radius < low) | (ours.value + radius > high))
    )


def largest(type_: FloatType) -> float:
    return (2 - 2.0**-type_.fraction) * 2.0**type_.bias


def quantum(type_: FloatType) -> float:
    return 2.0 ** (1 - type_.bias - type_.fraction)


def allowed_ulps(op: str, type_: FloatType) -> float:
    stated = operators.error_ulps(op, type_)
    return stated + NUMPY_ULPS if stated > 1 else _REFORMULATED_ULPS


def _reformulated(op: str, type_: FloatType, ours: Ball, operands: list[Ball]) -> Reals:
    """Adds the rounding of an operator that NumPy may fuse, reorder or approximate otherwise."""
    ulps = allowed_ulps(op, type_)
    size = operands[0].magnitude + operands[1].magnitude if op in ("add", "sub") else ours.magnitude
    rounding = ulps * np.maximum(size * 2.0**-type_.fraction, quantum(type_))
    radius = _open(ours.radius + rounding, size + rounding >= largest(type_))
    # An infinity or a NaN is settled, unless finite numbers overflowed.
    overflowed = reduce(np.logical_and, [np.isfinite(operand.value) for operand in operands])
    first, last = operands[0], operands[-1]
    if op in ("add", "sub"):
        # Complex products and transforms turn infinities into NaNs in ways of their own.
        overflowed = np.ones((), bool)
    elif op == "div":
        overflowed = overflowed & (last.value != 0)
    elif op in ("exp", "exp2", "expm1"):
        power = (first.value - first.radius) * (1 if op == "exp2" else np.log2(np.e))
        overflowed = np.isinf(ours.value) & (np.abs(power - type_.bias) < 1.1)
    elif op == "power":
        power = last.value * np.log2(np.abs(first.value))
        overflowed = np.isinf(ours.value) & (np.abs(power - type_.bias) < 1.1)
    elif op not in ("mul", "fma"):
        overflowed = np.zeros((), bool)
    return np.where(np.isfinite(ours.value), radius, _open(ours.radius, overflowed))


def after_reduction(op: str, bits: Bits, terms: Ball, over: Grouping, any_order: bool) -> Reals:
    """`any_order` says that NumPy may combine the terms in an order other than ours."""
    type_, ours = terms.type, Ball(terms.type, bits, np.zeros(()))
    worst = over(np.maximum, terms.radius, 0.0)
    if op in _EXTREMES or (type_ == BOOL and op in ("and", "or")):
        radius = _extreme(op, ours, terms, over) if worst.any() else worst
        if isinstance(type_, IntType):
            return radius
        zeros = [over(np.maximum, 1.0 * (terms.bits == z), 0.0) > 0 for z in (0, type_.sign_bit)]
        radius = np.maximum(radius, TINY * ((ours.value == 0) & zeros[0] & zeros[1]))
        return _open(
            radius, np.isinf(worst) | (over(np.maximum, 1.0 * _signals(op, terms), 0.0) > 0)
        )
    if isinstance(type_, IntType):
        if op == "add":
            return _unwrapped(ours, over(np.add, terms.radius, 0.0))
        return _open(worst, worst > 0)
    if not any_order and not worst.any():
        return worst
    radius = (_sum if op == "add" else _product)(type_, ours, terms, over)
    has_nan = over(np.maximum, 1.0 * (np.isnan(terms.value) & np.isfinite(terms.radius)), 0.0) > 0
    radius = _open(or_infinite(radius * _PAD), np.isinf(worst))
    return np.where(has_nan | ((worst == 0) & (not any_order)), 0.0, radius)


def _extreme(op: str, ours: Ball, terms: Ball, over: Grouping) -> Reals:
    sign = 1.0 if op in ("max", "fmax", "or") else -1.0
    radius = np.zeros(())
    for end in terms.ends:
        reached = sign * over(np.fmax, sign * operators.decode(end, terms.type), -np.inf)
        gap = np.where(reached == ours.value, 0.0, np.abs(reached - ours.value) * _PAD)
        radius = np.maximum(radius, or_infinite(gap))
    # Equal ends can still hide the other zero, or a large integer's neighbour.
    is_unsure = over(np.maximum, terms.radius, 0.0) > 0
    if isinstance(terms.type, IntType):
        return _open(np.floor(radius), is_unsure & (np.abs(ours.value) >= 2**53))
    radius = np.maximum(radius, TINY * (is_unsure & (ours.value == 0)))
    return np.where(np.isnan(ours.value), 0.0, radius)


def _sum(type_: FloatType, ours: Ball, terms: Ball, over: Grouping) -> Reals:
    """In any order, k terms err by at most (k - 1) u times the sum of their magnitudes."""
    sizes = np.where(np.isfinite(terms.value), terms.magnitude, 0.0)
    total, count = over(np.add, sizes, 0.0), over(np.add, 1.0 * (sizes > 0), 0.0)
    rounding = np.maximum(count - 1, 0) * 2.0**-type_.fraction * total
    radius = np.maximum(over(np.add, terms.radius, 0.0) + rounding, TINY)
    return _open(np.where(np.isfinite(ours.value), radius, 0.0), total + rounding >= largest(type_))


def _product(type_: FloatType, ours: Ball, terms: Ball, over: Grouping) -> Reals:
    """Relative errors add up. An underflow on the way grows with the factors that follow it."""
    count = over(np.add, 1.0 * (terms.magnitude != 1), 0.0)
    growth = np.expm1(count * 2.0**-type_.fraction)
    relative = over(np.add, np.where(terms.radius > 0, terms.radius / terms.magnitude, 0.0), 0.0)
    size = np.exp(over(np.add, np.log(terms.magnitude), 0.0))
    peak = over(np.multiply, np.maximum(terms.magnitude, 1.0), 1.0) * (1 + growth)
    radius = size * (relative + growth) + count * quantum(type_) * peak
    return _open(radius, peak >= largest(type_))


# Intervals: the least and the greatest number that NumPy can have, if it has no NaN. They serve
# where a radius is infinite: at the edge of a domain, at a pole or at an overflow. The ends may be
# infinite, and are NaN where NumPy can have nothing else.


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


def interval_after(node: Elementwise, operands: list[Interval]) -> Interval:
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
