"""Integers that depend on the stream's length n, known exactly for every n.

Whatever slicing does to n ends up repeating with a steady rise, so a finite table holds it, and
questions such as "are these two lengths equal for every n?" have exact answers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import LengthTest
from streamhw.util.errors import KernelError
from streamhw.util.integers import ceil_div

#: How far along the stream a slice, a window or a stride may reach, in items.
MAX_REACH = 1 << 21

LENGTH_BRANCH = (
    "the kernel branches on the stream's length",
    "make the choice outside the kernel, or with np.where",
)


@dataclass(frozen=True, eq=False)
class Length:
    #: The values from n = 0. The last `period` of them repeat, each time higher by `rise`.
    table: NDArray[np.int64]
    period: int = 1
    rise: int = 0
    #: An integer operator and its operands, for computing the value in hardware.
    recipe: tuple[Any, ...] = ()

    @property
    def head(self) -> int:
        return len(self.table) - self.period

    @property
    def slope(self) -> Fraction:
        return Fraction(self.rise, self.period)

    @property
    def eventual(self) -> int | None:
        """The value for all long streams, if they share one."""
        return int(self.table[-1]) if (self.period, self.rise) == (1, 0) else None

    @property
    def constant(self) -> int | None:
        return self.eventual if self.head == 0 else None

    @property
    def most(self) -> float:
        return math.inf if self.rise > 0 else int(self.table.max())

    def at(self, n: Any) -> Any:
        laps = np.maximum(n - self.head, 0) // self.period
        return self.table[n - laps * self.period] + laps * self.rise

    def within(self, low: int, high: int) -> LengthTest:
        return LengthTest(self.table, self.period, self.rise, low, high)

    def __add__(self, other: "Length | int") -> "Length":
        return _linear("add", self, length(other), 1)

    def __sub__(self, other: "Length | int") -> "Length":
        return _linear("sub", self, length(other), -1)

    def __mul__(self, factor: int) -> "Length":
        if factor == 1:
            return self
        recipe = ("mul", self, length(factor))
        return _trimmed(self.table * factor, self.period, self.rise * factor, recipe)

    def __floordiv__(self, divisor: int) -> "Length":
        if divisor == 1:
            return self
        laps = abs(divisor) // math.gcd(self.rise, divisor)
        table = self.at(_first(self.head + self.period * laps)) // divisor
        recipe = ("floordiv", self, length(divisor))
        return _trimmed(table, self.period * laps, self.rise * laps // divisor, recipe)

    def __mod__(self, divisor: int) -> "Length":
        return self - self // divisor * divisor

    def __abs__(self) -> "Length":
        return larger(self, self * -1)

    def __str__(self) -> str:
        """The value for long streams, near enough for a message."""
        offset = int(self.table[-1] - self.slope * (len(self.table) - 1))
        if self.rise == 0:
            return str(offset)
        times, over = self.slope.as_integer_ratio()
        scaled = f"{'' if times == 1 else times}n{'' if over == 1 else f'/{over}'}"
        return scaled + (f" {'+' if offset > 0 else '-'} {abs(offset)}" if offset else "")


def length(value: Length | int) -> Length:
    return value if isinstance(value, Length) else Length(np.array([value], np.int64))


N = Length(np.array([0], np.int64), rise=1)


def _first(count: int) -> NDArray[np.int64]:
    if count > 2 * MAX_REACH:
        raise KernelError(
            f"this reaches past the limit of {MAX_REACH:,} items along the stream",
            instead="slice the array before calling the kernel",
        )
    return np.arange(count)


def _trimmed(table: NDArray[np.int64], period: int, rise: int, recipe: tuple[Any, ...]) -> Length:
    if period > 1 and rise % period == 0 and (np.diff(table[-period:]) == rise // period).all():
        period, rise = 1, rise // period
    (irregular,) = (table[period:] - table[:-period] != rise).nonzero()
    head = int(irregular[-1]) + 1 if irregular.size else 0
    return Length(table[: head + period], period, rise, recipe)


def _common(*lengths: Length, head: int = 0) -> tuple[int, list[Any], list[int]]:
    """A shared period, and each length's table and rise over it."""
    period = math.lcm(*(each.period for each in lengths))
    n = _first(max(head, *(each.head for each in lengths)) + period)
    tables = [each.table if len(each.table) == len(n) else each.at(n) for each in lengths]
    return period, tables, [each.rise * (period // each.period) for each in lengths]


def _linear(op: str, a: Length, b: Length, sign: int) -> Length:
    if b.constant is not None:
        if b.constant == 0:
            return a
        return Length(a.table + sign * b.constant, a.period, a.rise, (op, a, b))
    period, (left, right), (left_rise, right_rise) = _common(a, b)
    return _trimmed(left + sign * right, period, left_rise + sign * right_rise, (op, a, b))


def _extreme(op: str, a: Length, b: Length, sign: int) -> Length:
    lead = (a - b) * sign
    if lead.rise >= 0 and lead.table.min() >= 0:
        return a
    if lead.rise <= 0 and lead.table.max() <= 0:
        return b
    # The table must run past the point where the steeper one overtakes for good.
    behind = int((-np.sign(lead.rise) * lead.table[lead.head :]).max())
    laps = max(0, ceil_div(behind, abs(lead.rise))) if lead.rise else 0
    period, (left, right), rises = _common(a, b, head=lead.head + laps * lead.period)
    table = sign * np.maximum(sign * left, sign * right)
    return _trimmed(table, period, rises[lead.rise < 0], (op, a, b))


def larger(a: Length | int, b: Length | int) -> Length:
    return _extreme("max", length(a), length(b), 1)


def smaller(a: Length | int, b: Length | int) -> Length:
    return _extreme("min", length(a), length(b), -1)


def positive(value: Length) -> Length:
    """1 where the value is above zero, and otherwise 0."""
    return smaller(larger(value, 0), 1)


def where(condition: Length, a: Length | int, b: Length | int) -> Length:
    """`a` for the lengths at which `condition`, which does not rise, is not zero; else `b`."""
    a, b = length(a), length(b)
    if condition.constant is not None:
        return a if condition.constant else b
    period, (chosen, left, right), (_, *rises) = _common(condition, a, b)
    eventual_rises = set(np.where(chosen[-period:], *rises).tolist())
    if len(eventual_rises) > 1:
        raise KernelError(
            "this bound changes sign with the stream's length", instead="use one that does not"
        )
    table = np.where(chosen, left, right)
    return _trimmed(table, period, eventual_rises.pop(), ("select", condition, a, b))


def when(condition: Length, value: Length) -> Length:
    """The value where `condition` is above zero, and otherwise 0."""
    return value if value.constant == 0 else where(positive(condition), value, 0)


#: Each gives 1 or 0 from the difference of its operands.
COMPARISONS: dict[np.ufunc, Callable[[Length], Length]] = {
    np.greater: positive,
    np.greater_equal: lambda gap: positive(gap + 1),
    np.less: lambda gap: positive(gap * -1),
    np.less_equal: lambda gap: positive(gap * -1 + 1),
    np.not_equal: lambda gap: positive(abs(gap)),
    np.equal: lambda gap: length(1) - positive(abs(gap)),
}


def after_ufunc(ufunc: np.ufunc, a: Length, b: Length | None = None) -> Length | None:
    """The result, where that is a `Length` again."""
    if b is None:
        return a * -1 if ufunc is np.negative else abs(a) if ufunc is np.absolute else None
    if ufunc is np.add:
        return a + b
    if ufunc is np.subtract:
        return a - b
    if ufunc is np.multiply and a.constant is not None:
        a, b = b, a
    if b.constant is None or abs(b.constant) > MAX_REACH:
        return None
    if ufunc is np.multiply:
        return a * b.constant
    if ufunc is np.floor_divide and b.constant:
        return a // b.constant
    return a % b.constant if ufunc is np.remainder and b.constant else None
