"""When each element passes which lane, and the delays, memories and counters that bring it."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.nodes import Counter, Gather, Lag, Node, apply, constant, converted, integer
from streamhw.operators.scalars import BOOL, INT64, Bits, IntType, ScalarType
from streamhw.util.errors import SourceLine
from streamhw.util.integers import ceil_div, divisors

Ints: TypeAlias = NDArray[np.intp]

#: A delay up to this long is never dearer than a memory with its counters.
_SHORT_LAG = 32
_MOST_LAGS = 3
_MOST_CHAINED_CHOICES = 3
_MOST_MULTIPLEXED = 4


# Control signals: counters that give set values at set beats of every item. Beats are counted from
# the item's first. A list of them rises, and spans at most `trip_count`.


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
        for copies in (d for d in divisors(outer)[:0:-1] if bits[(d - 1) * inner] == bits[0]):
            blocks = bits.reshape(-1, copies, inner)
            if (blocks[0] == blocks[0, 0]).all() and (blocks == blocks[:, :1]).all():
                bits = blocks[:, 0].ravel()
                addresses = addresses // (copies * inner) * inner + addresses % inner
                break
        inner = next((d for d in divisors(len(bits)) if d > inner), len(bits))
    return bits, addresses


# Timetables, and the routes of their operands.


class Holds(Enum):
    """For how long a wire holds a value."""

    BEAT = 0
    ITEM = 1
    CALL = 2


class Carrier(NamedTuple):
    """A scalar node, or any array that holds for the whole call."""

    node: Node
    holds: Holds


class Placement(NamedTuple):
    """For each element of an array: its wire's number, and its beat or its index in that wire."""

    wire: Ints
    beat: Ints
    element: Ints

    def at(self, elements: Ints) -> "Placement":
        return Placement(*(column[elements] for column in self))


@dataclass(frozen=True)
class OperandRoute:
    """Takes elements from one wire to one lane, where they arrive at `beats`."""

    wire: Carrier
    beats: Ints
    origins: Placement
    #: The delay on the way, or None for a memory.
    lag: int | None

    @property
    def cost(self) -> float:
        """Roughly, in operators."""
        if self.wire.holds is Holds.CALL:
            return 0.3 if np.ptp(self.origins.element) else 0.0
        if self.lag is None:
            return 0.5 + len(_distinct(self.origins.beat)) / 1000
        return 0.05 + self.lag / 1000


@dataclass(frozen=True)
class Timetable:
    beats: Ints
    #: The elements of each lane, in the order in which they pass.
    lanes: list[Ints]
    #: For each lane and each operand.
    routes: list[list[list[OperandRoute]]]

    @property
    def cost(self) -> float:
        fetches = [operand for lane in self.routes for operand in lane]
        choices = sum(len(routes) - 1 for routes in fetches)
        return len(self.lanes) + 0.3 * choices + sum(r.cost for routes in fetches for r in routes)


class Timetabler:
    def __init__(self, trip_count: int) -> None:
        self.trip_count = trip_count
        self.wires: list[Carrier] = []

    def add(self, node: Node, holds: Holds) -> int:
        self.wires.append(Carrier(node, holds))
        return len(self.wires) - 1

    def best(
        self, operands: Sequence[Placement], patterns: Sequence[Ints], earliest: int = 0
    ) -> Timetable:
        """The cheapest of some patterns of beats, each put off until its operands are ready."""
        distinct = {(each - each.min()).tobytes(): each - each.min() for each in patterns}
        options = [self._following(operands, each, earliest) for each in distinct.values()]
        return options[0] if len(options) == 1 else min(options, key=lambda option: option.cost)

    def _following(self, operands: Sequence[Placement], pattern: Ints, earliest: int) -> Timetable:
        order = np.argsort(pattern, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(pattern[order], pattern[order])
        by_lane = order[np.argsort(rank, kind="stable")]
        lanes = np.split(by_lane, np.cumsum(np.bincount(rank))[:-1])
        beats = pattern + max(earliest, *((each.beat - pattern).max() for each in operands))
        while True:
            routes = [
                [list(self._routes(operand.at(lane), beats[lane])) for operand in operands]
                for lane in lanes
            ]
            # A memory gives a word back one beat after it took it, at the soonest.
            stored = (r for lane in routes for operand in lane for r in operand if r.lag is None)
            if all((route.beats > route.origins.beat).all() for route in stored):
                return Timetable(beats, lanes, routes)
            beats = beats + 1

    def _routes(self, wanted: Placement, beats: Ints) -> Iterator[OperandRoute]:
        for number in _distinct(wanted.wire):
            here = np.flatnonzero(wanted.wire == number)
            wire, origins, arrivals = self.wires[number], wanted.at(here), beats[here]
            if wire.holds is Holds.BEAT:
                waits = arrivals - origins.beat
            else:
                late = 0 if wire.holds is Holds.CALL else max(0, arrivals[-1] + 1 - self.trip_count)
                waits = np.full(len(here), late)
            lags = _distinct(waits)
            if len(lags) > _MOST_LAGS or lags[-1] > max(
                _SHORT_LAG, 2 * len(_distinct(origins.beat))
            ):
                yield OperandRoute(wire, arrivals, origins, None)
            else:
                for lag in lags:
                    same = np.flatnonzero(waits == lag)
                    yield OperandRoute(wire, arrivals[same], origins.at(same), int(lag))


def _distinct(values: Ints) -> Ints:
    """`np.unique`, and much faster than it on values that lie close together."""
    least = values.min()
    return np.flatnonzero(np.bincount(values - least)) + least


def element(array: g.Node, index: int) -> g.Node:
    return g.Shuffle(type=array.type, operands=(array,), index=np.asarray(index, np.intp))


def stacked(scalars: Sequence[g.Node], shape: tuple[int, ...] | None = None) -> g.Node:
    index = np.arange(len(scalars)).reshape(-1 if shape is None else shape)
    return g.Shuffle(type=scalars[0].type, shape=index.shape, operands=tuple(scalars), index=index)


class TooManyMemories(Exception):
    """Each lane has a memory for each wire that it reads, and these have become too many."""

    def __init__(self, source: SourceLine | None) -> None:
        self.source = source


class Router:
    """Makes the delays, memories and multiplexers that routes stand for."""

    def __init__(self, control: LoopControl, ports: Collection[str], most_memories: float) -> None:
        self.control = control
        self.ports = ports
        self._most_memories = most_memories
        #: By wire and timing. Lanes that want the same elements at the same beats share one.
        self._memories: dict[tuple[Node, bytes], Node] = {}

    def fetch(self, routes: Sequence[OperandRoute]) -> g.Node:
        """The scalar that shows each route's elements at its beats."""
        values = [self._carried(route) for route in routes]
        if len(routes) == 1:
            return values[0]
        arrivals = np.concatenate([route.beats for route in routes])
        order = np.argsort(arrivals)
        if len(routes) > _MOST_CHAINED_CHOICES:
            numbers = np.repeat(np.arange(len(routes)), [len(route.beats) for route in routes])
            number = self.control.number(arrivals[order], numbers[order])
            return g.Gather(type=values[0].type, operands=(stacked(values), number))
        chosen = values[-1]
        for route, value in zip(routes[:-1], values, strict=False):
            is_due = self.control.choice(arrivals[order], route.beats)
            chosen = apply("select", value.type, is_due, value, chosen)
        return chosen

    def stored(self, data: g.Node, written: Ints, read: Ints, word: g.Node, wait: int) -> g.Node:
        """Keeps `data` at the beats `written`, and shows the word of that number at beats `read`.

        No word waits more than `wait` beats. Each item that is under way by then has a page.
        """
        words, pages = len(written), ceil_div(wait, self.control.trip_count)

        def address(word: g.Node, first_beat: int) -> g.Node:
            page = apply("mul", INT64, self.control.item(first_beat, pages), integer(words))
            return converted(apply("add", INT64, page, word), IntType.holding(0, words * pages - 1))

        operands = (
            self.control.among(written),
            address(self.control.number(written, np.arange(words)), written[0]),
            data,
            address(word, read[0]),
        )
        return g.Memory(type=data.type, operands=operands, depth=words * pages, source=data.source)

    def _carried(self, route: OperandRoute) -> g.Node:
        node = route.wire.node
        if route.wire.holds is Holds.CALL:
            return self._from_table(node, route.beats, route.origins.element)
        if route.lag is not None:
            return g.Lag(type=node.type, operands=(node,), beats=route.lag, source=node.source)
        key = node, hashlib.sha256(np.stack([route.beats, route.origins.beat]).data).digest()
        if key not in self._memories:
            if len(self._memories) >= self._most_memories:
                raise TooManyMemories(node.source)
            written, words = np.unique(route.origins.beat, return_inverse=True)
            wait = int((route.beats - route.origins.beat).max())
            word = self.control.number(route.beats, words)
            self._memories[key] = self.stored(node, written, route.beats, word, wait)
        return self._memories[key]

    def _from_table(self, table: g.Node, beats: Ints, indices: Ints) -> g.Node:
        if (indices == indices[0]).all():
            return element(table, indices[0])
        if isinstance(table, g.Constant):
            values = np.ravel(table.bits)[indices]
            if isinstance(table.type, IntType) and values.max() <= min(table.type.max, 1 << 32):
                return converted(self.control.number(beats, values.astype(np.intp)), table.type)
            return self.control.look_up(beats, values, table.type)
        used, ranks = np.unique(indices, return_inverse=True)
        if len(used) <= _MOST_MULTIPLEXED or not isinstance(table, g.Parameter):
            table, indices = stacked([element(table, k) for k in used]), ranks
        elif table.name in self.ports and 4 * len(used) <= 3 * table.size:
            # Each lane keeps only its own share of a matrix.
            name = f"{table.name}#{hashlib.sha256(used.astype('<i8').data).hexdigest()[:16]}"
            table = g.Bank(name=name, of=table.name, index=used, type=table.type, shape=used.shape)
            indices = ranks
        address = self.control.number(beats, indices)
        return g.Gather(type=table.type, operands=(table, address), source=table.source)
