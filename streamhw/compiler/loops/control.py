"""Control signals: counters that give set values at set beats of every item.

Beats are counted from the item's first. A list of them rises, and spans at most `trip_count`.
"""

import math
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.nodes import Counter, Gather, Lag, Node, apply, constant, converted, integer
from streamhw.operators.scalars import BOOL, INT64, Bits, IntType, ScalarType

Ints: TypeAlias = NDArray[np.intp]


class _Level(NamedTuple):
    """One of some nested loops: its turns, and what each adds to the beat and to the value."""

    turns: int
    beats: int
    gain: int


def both(*conditions: Node) -> Node:
    return reduce(partial(apply, "and", BOOL), conditions)


class LoopControl:
    def __init__(self, trip_count: int) -> None:
        self.trip_count = trip_count

    def number(self, beats: Ints, values: Ints) -> Node:
        """`values`, which are not negative, at `beats`."""
        type_ = IntType.holding(0, int(values.max()))
        counted = self._counted(beats, values)
        if counted is None:
            return self.look_up(beats, values.astype(np.uint64), type_)
        return converted(counted, type_)

    def look_up(self, beats: Ints, bits: Bits, type_: ScalarType) -> Node:
        """`bits` at `beats`, from a table without their repeats."""
        table, addresses = _without_repeats(bits)
        if len(table) == 1:
            return constant(table[0], type_)
        address = self._counted(beats, addresses)
        if address is None:
            table = np.zeros(beats[-1] - beats[0] + 1, np.uint64)
            table[beats - beats[0]] = bits
            address = self._step(beats[0])
        return Gather(type=type_, operands=(constant(table, type_, table.shape), address))

    def among(self, beats: Ints) -> Node:
        """True at `beats`, and false at the other steps."""
        return self._pattern(beats) or self.choice(beats[0] + np.arange(self.trip_count), beats)

    def choice(self, beats: Ints, chosen: Ints) -> Node:
        """True at `chosen`, and false at the rest of `beats`."""
        others = np.setdiff1d(beats, chosen, assume_unique=True)
        if chosen[-1] < others[0]:
            return apply("le", BOOL, self._step(beats[0]), integer(int(chosen[-1] - beats[0])))
        if pattern := self._pattern(chosen):
            return pattern
        if pattern := self._pattern(others):
            return apply("not", BOOL, pattern)
        return self.look_up(beats, np.isin(beats, chosen).astype(np.uint64), BOOL)

    def during(self, beats: Ints) -> Node:
        """As `among`, but false until the first item has got there."""
        overrun = max(0, int(beats[-1]) + 1 - self.trip_count)
        started = Lag(type=BOOL, operands=(integer(1),), beats=overrun, cleared=True)
        return both(self.among(beats), started)

    def item(self, first_beat: int, count: int) -> Node:
        """Counts items, modulo `count`, as they reach `first_beat`."""
        return _counter(self.trip_count, count, int(first_beat))

    def _step(self, first_beat: int) -> Node:
        return _counter(1, self.trip_count, int(first_beat) % self.trip_count)

    def _pattern(self, beats: Ints) -> Node | None:
        if len(beats) == 1:
            return apply("eq", BOOL, self._step(0), integer(int(beats[0]) % self.trip_count))
        levels = _nest(beats, np.zeros_like(beats))
        if levels is None:
            return None
        *digits, rest = self._digits(beats[0], levels)
        inside = [
            apply("lt", BOOL, digit, integer(level.turns))
            for digit, level in zip(digits, levels, strict=True)
        ]
        return both(*inside, apply("eq", BOOL, rest, integer(0)))

    def _counted(self, beats: Ints, values: Ints) -> Node | None:
        """`values` as a weighted sum of loop counters, if they are one."""
        total: Node = integer(int(values[0]), INT64)
        if (values == values[0]).all():
            return total
        levels = _nest(beats, values)
        if levels is None:
            return None
        for digit, level in zip(self._digits(beats[0], levels), levels, strict=False):
            total = apply("add", INT64, total, _scaled(digit, level.gain))
        return total

    def _digits(self, first_beat: int, levels: list[_Level]) -> list[Node]:
        """The turn of each level, and then the beat within the innermost turn."""
        rest, period, is_regular = self._step(first_beat), self.trip_count, True
        digits: list[Node] = []
        for level in levels:
            is_regular = is_regular and period % level.beats == 0
            if is_regular and level.beats.bit_count() > 1:
                # Counters of their own are smaller than a division.
                lag = int(first_beat) % self.trip_count
                digits.append(_counter(level.beats, period // level.beats, lag))
                rest = _counter(1, level.beats, lag)
            else:
                digits.append(apply("floordiv", INT64, rest, integer(level.beats)))
                rest = apply("mod", INT64, rest, integer(level.beats))
            period = level.beats
        return [*digits, rest]


def _counter(every: int, count: int, lag: int) -> Counter:
    type_ = IntType.holding(0, count - 1)
    return Counter(type=type_, every=every, count=count, lag=lag % (every * count))


def _scaled(value: Node, factor: int) -> Node:
    if factor > 0 and factor.bit_count() == 1:
        return apply("shl", INT64, value, integer(factor.bit_length() - 1))
    return apply("mul", INT64, value, integer(factor))


def _nest(beats: Ints, values: Ints) -> list[_Level] | None:
    """The nested loops, outermost first, that visit these beats with these values."""
    points = np.stack([beats, values], axis=1)
    levels: list[_Level] = []
    while len(points) > 1:
        moves = np.diff(points, axis=0)
        changes = np.flatnonzero((moves != moves[0]).any(axis=1))
        turns = int(changes[0]) + 1 if len(changes) else len(points)
        if len(points) % turns or ((changes + 1) % turns).any():
            return None
        levels.insert(0, _Level(turns, int(moves[0, 0]), int(moves[0, 1])))
        points = points[::turns]
    return levels


def _without_repeats(bits: Bits) -> tuple[Bits, Ints]:
    """A table and addresses that give `bits`, with every broadcast axis taken out."""
    addresses = np.arange(len(bits))
    inner = 1
    while inner < len(bits):
        outer = len(bits) // inner
        for copies in (d for d in _divisors(outer)[:0:-1] if bits[(d - 1) * inner] == bits[0]):
            blocks = bits.reshape(-1, copies, inner)
            if (blocks[0] == blocks[0, 0]).all() and (blocks == blocks[:, :1]).all():
                bits = blocks[:, 0].ravel()
                addresses = addresses // (copies * inner) * inner + addresses % inner
                break
        inner = next((d for d in _divisors(len(bits)) if d > inner), len(bits))
    return bits, addresses


def _divisors(number: int) -> list[int]:
    low = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*low, *(number // d for d in low)})
