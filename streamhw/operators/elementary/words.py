"""Fixed-point numbers whose arithmetic records a circuit.

Arithmetic is exact. Every word knows its range, and so its width; bits are lost only in `at`,
`wrapped`, `times_wrapped`, `bits` and `>>`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from streamhw.operators.scalars import IntType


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
