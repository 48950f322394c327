"""Fixed-point numbers whose arithmetic makes a graph's integer nodes.

Arithmetic is exact, and each number knows its range, and so its width. What the ranges decide
makes no node.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.operators.elementary.words import Word, in_order
from streamhw.operators.scalars import IntType, all_ones
from streamhw.util.errors import SourceLine

#: The widest integer of a graph.
MOST_BITS = 64

_OPERATORS = {"subtract": "sub", "multiply": "mul", "equal": "eq", "shift_right": "shr"}


@dataclass(frozen=True)
class Fixed:
    """An integer from `low` to `high`, which stands for itself divided by `2**point`."""

    node: g.Node
    low: int
    high: int
    point: int = 0
    #: The user's line, for the nodes that are made from it.
    source: SourceLine | None = None
    #: Its node has a wider, signed type, whose two ends stand for the infinities.
    may_be_infinite: bool = False

    @property
    def type(self) -> IntType:
        return IntType.holding(self.low, self.high)

    @property
    def width(self) -> int:
        return self.type.width

    @property
    def integer_bits(self) -> int:
        """With a sign bit, whether or not it needs one."""
        return self.width + (self.low >= 0) - self.point

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    def constant(self, raw: int, point: int = 0) -> "Fixed":
        """In this number's shape."""
        return Fixed(g.integer(raw, shape=self.node.shape), raw, raw, point, self.source)

    def made(self, op: str, low: int, high: int, point: int, *operands: "Fixed") -> "Fixed":
        if low == high:
            return self.constant(low, point)
        node = g.Elementwise(
            op=op,
            type=IntType.holding(low, high),
            shape=self.node.shape,
            operands=tuple(each.node for each in operands),
            source=self.source,
        )
        return Fixed(node, low, high, point, self.source)

    def typed(self, type_: IntType) -> g.Node:
        if self.node.type == type_:
            return self.node
        return replace(g.apply("convert", type_, self.node), source=self.source)

    def within(self, low: int, high: int) -> "Fixed":
        """For a number that is known to lie in this range wherever it is used."""
        low = min(max(low, self.low), high)
        high = max(min(high, self.high), low)
        return self.made("convert", low, high, self.point, self)

    def scaled(self, exponent: int) -> "Fixed":
        """Times `2**exponent`."""
        return replace(self, point=self.point - exponent)

    def at(self, point: int) -> "Fixed":
        """With `point` bits after the binary point, rounded down."""
        if (places := point - self.point) == 0:
            return self
        low, high = (end << max(places, 0) >> max(-places, 0) for end in (self.low, self.high))
        count = self.constant(abs(places))
        return self.made("shl" if places > 0 else "shr", low, high, point, self, count)

    def low_bits(self, count: int) -> "Fixed":
        """Of the two's complement, as an unsigned integer."""
        ones = (1 << min(count, MOST_BITS)) - 1
        return self.made("convert", 0, ones, self.point, self)

    def bit(self, place: int) -> "Fixed":
        return replace(self.at(self.point - place).low_bits(1), point=0)

    def rounded(self, point: int) -> "Fixed":
        """With at most `point` bits after the binary point: to nearest, and a tie to even."""
        if (places := self.point - point) <= 0:
            return self
        is_up = self.bit(places - 1) & (self.bit(places) | ~self.low_bits(places - 1).equals(0))
        low, high = (_nearest(end, places) for end in (self.low, self.high))
        return self.made("add", low, high, point, self.at(point), is_up)

    def saturated(self, integer_bits: int) -> tuple["Fixed", "Fixed"]:
        """With at most so many integer bits, the sign among them, and a flag that it had more."""
        if self.integer_bits <= integer_bits:
            return self, self.constant(0)
        most = (1 << max(integer_bits + self.point - 1, 1)) - 1
        above = replace(self.at(self.point - most.bit_length()), point=0)
        overflows = (above < -1) | (self.constant(0) < above)
        end = where(self < 0, self.constant(~most, self.point), self.constant(most, self.point))
        return where(overflows, end, self.within(~most, most)), overflows

    def __add__(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        return self.made("add", a.low + b.low, a.high + b.high, a.point, a, b)

    def __sub__(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        return self.made("sub", a.low - b.high, a.high - b.low, a.point, a, b)

    def __mul__(self, other: "Fixed") -> "Fixed":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        low = max(0, min(corners)) if self.node is other.node else min(corners)
        return self.made("mul", low, max(corners), self.point + other.point, self, other)

    def __neg__(self) -> "Fixed":
        return self.made("neg", -self.high, -self.low, self.point, self)

    def __abs__(self) -> "Fixed":
        if self.low >= 0:
            return self
        return self.made("abs", max(0, -self.high), max(-self.low, self.high), self.point, self)

    def negated_if(self, flag: "Fixed") -> "Fixed":
        return where(flag, -self, self)

    def minimum(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        if a.high <= b.low or b.high <= a.low:
            return a if a.high <= b.low else b
        return self.made("min", min(a.low, b.low), min(a.high, b.high), a.point, a, b)

    def maximum(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        if a.high <= b.low or b.high <= a.low:
            return b if a.high <= b.low else a
        return self.made("max", max(a.low, b.low), max(a.high, b.high), a.point, a, b)

    def clamped(self, low: int, high: int) -> "Fixed":
        """Between two values of its integer."""
        return self.maximum(self.constant(low, self.point)).minimum(self.constant(high, self.point))

    def __lt__(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        return self.made("lt", int(a.high < b.low), int(a.low < b.high), 0, a, b)

    def equals(self, other: "Fixed | int") -> "Fixed":
        a, b = self._aligned(other)
        overlaps = a.low <= b.high and b.low <= a.high
        return self.made("eq", int(overlaps and a.is_constant and b.is_constant), overlaps, 0, a, b)

    # Of flags.

    def __and__(self, other: "Fixed") -> "Fixed":
        if self.low or other.low:
            return other if self.low else self
        return self.made("and", 0, self.high & other.high, 0, self, other)

    def __or__(self, other: "Fixed") -> "Fixed":
        if not (self.high and other.high):
            return self if self.high else other
        return self.made("or", self.low | other.low, 1, 0, self, other)

    def __invert__(self) -> "Fixed":
        return self.made("not", 1 - self.high, 1 - self.low, 0, self)

    def differs(self, other: "Fixed") -> "Fixed":
        if not (self.high and other.high):
            return self if self.high else other
        return ~self.equals(other)

    def _aligned(self, other: "Fixed | int") -> tuple["Fixed", "Fixed"]:
        if isinstance(other, int):
            other = self.constant(other, 0 if other else self.point)
        point = max(self.point, other.point)
        return self.at(point), other.at(point)

    def through(self, circuit: Callable[..., Word], *settings: Any) -> "Fixed":
        """The value of `circuit(word, *settings)`, for a word that stands for this number."""
        type_ = self.type
        made: dict[Word, Fixed] = {}
        for word in _words(circuit, type_.min, type_.max, self.point, *settings):
            made[word] = result = self._of_word(word, [made[each] for each in word.operands])
        return result

    def _of_word(self, word: Word, operands: list["Fixed"]) -> "Fixed":
        match word.operation:
            case "operand":
                return self
            case "shift":
                moved = operands[0].at(operands[0].point + word.detail)
                return replace(moved, point=word.point)
            case "lookup" if word.low < word.high:
                table = integers(np.array(word.detail, np.int64)).node
                node = g.Gather(
                    type=table.type,
                    shape=self.node.shape,
                    operands=(table, operands[0].node),
                    source=self.source,
                )
                return Fixed(node, word.low, word.high, word.point, self.source)
        op = "convert" if word.operation == "wrap" else word.operation
        return self.made(_OPERATORS.get(op, op), word.low, word.high, word.point, *operands)


@cache
def _words(
    circuit: Callable[..., Word], low: int, high: int, point: int, *settings: Any
) -> list[Word]:
    return in_order(circuit(Word("operand", (), low, high, point), *settings))


def _nearest(raw: int, places: int) -> int:
    return (raw + (1 << places - 1) - 1 + (raw >> places & 1)) >> places


def integers(values: NDArray[np.int64], point: int = 0, source: SourceLine | None = None) -> Fixed:
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    type_ = IntType.holding(low, high)
    bits = values.astype(np.uint64) & np.uint64(all_ones(type_))
    return Fixed(g.constant(bits, type_, values.shape), low, high, point, source)


def where(flag: Fixed, if_set: Fixed, if_clear: Fixed) -> Fixed:
    a, b = if_set._aligned(if_clear)
    if flag.is_constant:
        return a if flag.low else b
    return flag.made("select", min(a.low, b.low), max(a.high, b.high), a.point, flag, a, b)


def signed_type(low: int, high: int) -> IntType:
    return IntType.holding(min(low, -1), high)


def infinities(x: Fixed) -> tuple[Fixed, Fixed]:
    """Flags that it is minus infinity, and that it is plus infinity."""
    if not x.may_be_infinite:
        return x.constant(0), x.constant(0)
    code = codes(x)
    return code.equals(code.low), code.equals(code.high)


def codes(x: Fixed) -> Fixed:
    """Its node as a plain integer, in which the infinities keep their order."""
    type_ = x.node.type
    assert isinstance(type_, IntType)
    low, high = (type_.min, type_.max) if x.may_be_infinite else (x.low, x.high)
    return Fixed(x.node, low, high, 0, x.source)


def with_infinities(x: Fixed, flags: tuple[Fixed, Fixed], type_: IntType) -> Fixed:
    """At the ends of `type_` where the flags of `infinities` are set."""
    whole = x
    for flag, end in zip(flags, (type_.min, type_.max), strict=True):
        whole = where(flag, x.constant(end, x.point), whole)
    return replace(x, node=whole.typed(type_), may_be_infinite=True)


def in_one_type(
    finite: Sequence[Fixed], wholes: Sequence[Fixed], has_infinities: bool = False
) -> list[Fixed]:
    """With one type and range. `finite` are the finite parts of `wholes`, at one point."""
    low, high = min(each.low for each in finite), max(each.high for each in finite)
    has_infinities |= any(each.may_be_infinite for each in wholes)
    type_ = signed_type(low - 1, high + 1) if has_infinities else IntType.holding(low, high)
    alike = []
    for part, whole in zip(finite, wholes, strict=True):
        if whole.may_be_infinite and (whole.node.type, whole.point) == (type_, part.point):
            part = whole
        elif whole.may_be_infinite:
            part = with_infinities(part, infinities(whole), type_)
        alike.append(Fixed(part.typed(type_), low, high, part.point, part.source, has_infinities))
    return alike
