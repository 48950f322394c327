"""Fixed-point numbers whose arithmetic records a circuit.

Arithmetic is exact. Every word knows its range, and so its width; bits are lost only in `at`,
`wrapped`, `times_wrapped`, `bits` and `>>`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, TypeAlias

from streamhw.operators.scalars import FloatType, IntType


@dataclass(frozen=True, eq=False, repr=False)
class Word:
    """An integer from `low` to `high`, which stands for itself divided by `2**point`."""

    operation: str
    operands: tuple["Word", ...]
    low: int
    high: int
    point: int = 0
    #: What the operation needs beside its operands: a count of places, a table or a format.
    detail: Any = None

    @cached_property
    def type(self) -> IntType:
        return IntType.holding(self.low, self.high)

    @property
    def width(self) -> int:
        return self.type.width

    def _moved(self, places: int, point: int) -> "Word":
        low, high = (end << max(places, 0) >> max(-places, 0) for end in (self.low, self.high))
        return Word("shift", (self,), low, high, point, places)

    def at(self, point: int) -> "Word":
        """With `point` bits after the binary point, rounded down."""
        return self if point == self.point else self._moved(point - self.point, point)

    def scaled(self, exponent: int) -> "Word":
        """Times `2**exponent`."""
        return self._moved(0, self.point - exponent)

    def wrapped(self, top: int, signed: bool = False) -> "Word":
        """Modulo `2**top`."""
        type_ = IntType(top + self.point, signed)
        return Word("wrap", (self,), type_.min, type_.max, self.point)

    def bits(self, start: int, stop: int) -> "Word":
        """Some bits of the two's complement, as an unsigned integer."""
        return self._moved(-start, 0).wrapped(stop - start)

    def __add__(self, other: "Word | int") -> "Word":
        a, b = _aligned(self, other)
        return Word("add", (a, b), a.low + b.low, a.high + b.high, a.point)

    def __sub__(self, other: "Word | int") -> "Word":
        a, b = _aligned(self, other)
        return Word("subtract", (a, b), a.low - b.high, a.high - b.low, a.point)

    def __mul__(self, other: "Word") -> "Word":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Word("multiply", (self, other), min(corners), max(corners), self.point + other.point)

    def times_wrapped(self, other: "Word", top: int) -> "Word":
        """The product modulo `2**top`, which needs no multiplier for the bits above."""
        point = self.point + other.point
        return Word("low_product", (self, other), 0, (1 << top + point) - 1, point)

    def __rshift__(self, count: "Word") -> "Word":
        assert self.low >= 0 and count.low >= 0
        return Word("shift_right", (self, count), 0, self.high, self.point)

    def _logic(self, operation: str, other: "Word | int") -> "Word":
        a, b = _aligned(self, other)
        type_ = IntType.holding(min(a.low, b.low), max(a.high, b.high))
        return Word(operation, (a, b), type_.min, type_.max, a.point)

    def __and__(self, other: "Word | int") -> "Word":
        return self._logic("and", other)

    def __or__(self, other: "Word | int") -> "Word":
        return self._logic("or", other)

    def __xor__(self, other: "Word | int") -> "Word":
        return self._logic("xor", other)

    def __invert__(self) -> "Word":
        """The opposite of a flag."""
        return self ^ 1

    def equals(self, raw: int) -> "Word":
        return Word("equal", (self, constant(raw)), 0, 1)

    def is_negative(self) -> "Word":
        return self.bits(self.width, self.width + 1)

    def flipped_if(self, flag: "Word") -> "Word":
        """The ones' complement where `flag` is set: the negative, less one in the last place."""
        return self ^ flag.wrapped(1, signed=True).scaled(-self.point)

    def negated_if(self, flag: "Word") -> "Word":
        """For a word that is not negative."""
        total = self.flipped_if(flag) + flag.scaled(-self.point)
        return total.wrapped(self.width - self.point + 1, signed=True)


def constant(raw: int, point: int = 0) -> Word:
    return Word("constant", (), raw, raw, point)


def _aligned(*numbers: Word | int) -> list[Word]:
    words = [number if isinstance(number, Word) else constant(number) for number in numbers]
    point = max(word.point for word in words)
    return [
        constant(word.low << point - word.point, point) if word.low == word.high else word.at(point)
        for word in words
    ]


def select(flag: Word, if_set: Word | int, if_clear: Word | int) -> Word:
    a, b = _aligned(if_set, if_clear)
    return Word("select", (flag, a, b), min(a.low, b.low), max(a.high, b.high), a.point)


def positive_part(word: Word) -> Word:
    """The word, or 0 if it is negative."""
    return select(word.is_negative(), 0, word).wrapped(max(1, word.high).bit_length() - word.point)


def lookup(address: Word, entries: Sequence[int], point: int = 0) -> Word:
    assert address.low >= 0 and len(entries) == 1 << address.width
    return Word("lookup", (address,), min(entries), max(entries), point, tuple(entries))


def total(terms: Sequence[Word]) -> Word:
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


def normalised(word: Word, most: int) -> tuple[Word, Word]:
    """`(m, n)` with `1 <= m < 2` and `m = word * 2**n`, for a word below 2 and `n <= most`."""
    word, count = word.wrapped(1), constant(0)
    for place in reversed(range(most.bit_length())):
        distance = 1 << place
        empty = word.bits(word.width - distance, word.width).equals(0)
        word = select(empty, word.scaled(distance).wrapped(1), word)
        count |= empty.scaled(place)
    return word, count


def in_order(result: Word) -> list[Word]:
    """Every word that `result` needs, operands first."""
    needs: dict[Word, tuple[Word, ...]] = {}
    pending = [result]
    while pending:
        word = pending.pop()
        if word not in needs:
            needs[word] = word.operands
            pending += word.operands
    return list(TopologicalSorter(needs).static_order())


# Floating-point numbers, at the two ends of a circuit.


#: From an operand's bits to the result's.
Algorithm: TypeAlias = Callable[[Word, FloatType], Word]

NEVER = constant(0)


@dataclass(frozen=True)
class Number:
    """`significand * 2**(exponent - bias)`, unless a flag is set: nan first, then infinite."""

    sign: Word
    exponent: Word
    significand: Word
    zero: Word = NEVER
    infinite: Word = NEVER
    nan: Word = NEVER


def _flushing(type_: FloatType) -> FloatType:
    return replace(type_, subnormals=False)


def _exponent_field(bits: Word, type_: FloatType) -> Word:
    return bits.bits(type_.fraction, type_.width - 1)


def unpack(bits: Word, type_: FloatType) -> Number:
    sign = bits.bits(type_.width - 1, type_.width)
    exponent = _exponent_field(bits, type_)
    fraction = bits.bits(0, type_.fraction).scaled(-type_.fraction)
    lowest, highest, whole = exponent.equals(0), exponent.equals(exponent.high), fraction.equals(0)
    x = Number(sign, exponent, fraction | 1, lowest, highest & whole, highest & ~whole)
    if not type_.subnormals:
        return x
    return replace(
        x, exponent=exponent | lowest, significand=fraction | ~lowest, zero=lowest & whole
    )


def unpack_normalised(bits: Word, type_: FloatType) -> Number:
    x = unpack(bits, type_)
    if not type_.subnormals:
        return x
    significand, count = normalised(x.significand, type_.fraction)
    return replace(x, exponent=x.exponent - count, significand=significand)


def is_below(x: Number, type_: FloatType, power: int) -> Word:
    """Whether a normalised number's magnitude is below `2**power`."""
    return (x.exponent - (type_.bias + power)).is_negative()


def to_fixed(x: Number, type_: FloatType, top: int, point: int) -> tuple[Word, Word]:
    """The magnitude, rounded down, and a flag that it is `2**top` or more and so means nothing."""
    distance = constant(type_.bias + top - 1) - x.exponent
    word = x.significand.scaled(top - 1).at(point)
    places = distance.bits(0, max(1, distance.high).bit_length())
    if not type_.subnormals and type_.bias <= point:
        places = select(x.zero, word.width, places)
    return word >> places, distance.is_negative()


def pack(x: Number, type_: FloatType) -> Word:
    """Rounds a significand in [1, 2). It is only approximate, so a tie may as well go up."""
    fraction = x.significand.at(type_.fraction + 1).wrapped(0)
    significand = fraction | constant((1 << type_.fraction + 2) + 1, type_.fraction + 2)
    operands = (x.sign, x.exponent, significand, x.zero, x.infinite, x.nan)
    # A result that cannot be subnormal needs no shifter.
    format_ = type_ if x.exponent.low < 1 else _flushing(type_)
    return Word("pack", operands, 0, (1 << type_.width) - 1, detail=format_)


def passing_subnormals(algorithm: Algorithm, a: Word, type_: FloatType, least: int) -> Word:
    """For a function that is x near 0, and whose other results are at least `2**least`.

    A subnormal borrows the smallest normal exponent and gives it back, which saves two shifters.
    """
    if not type_.subnormals or least < 1 - type_.bias:
        return algorithm(a, type_)
    borrowed = _exponent_field(a, type_).equals(0).scaled(type_.fraction)
    return algorithm(a | borrowed, _flushing(type_)) ^ borrowed
