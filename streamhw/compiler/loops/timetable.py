"""When each element passes which lane, and the delays and memories that bring its operands."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from streamhw.compiler.loops.control import Ints, LoopControl
from streamhw.ir import nodes as g
from streamhw.ir.nodes import Node, apply, converted, integer
from streamhw.operators.scalars import INT64, IntType
from streamhw.util.integers import ceil_div

#: A delay up to this long is never dearer than a memory with its counters.
_SHORT_LAG = 32
_MOST_LAGS = 3
_MOST_CHAINED_CHOICES = 3
_MOST_MULTIPLEXED = 4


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
        lanes = [order[rank == lane] for lane in range(rank.max() + 1)]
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


class Router:
    """Makes the delays, memories and multiplexers that routes stand for."""

    def __init__(self, control: LoopControl, ports: Collection[str]) -> None:
        self.control = control
        self.ports = ports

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
        return g.Buffer(type=data.type, operands=operands, depth=words * pages, source=data.source)

    def _carried(self, route: OperandRoute) -> g.Node:
        node = route.wire.node
        if route.wire.holds is Holds.CALL:
            return self._from_table(node, route.beats, route.origins.element)
        if route.lag is not None:
            return g.Lag(type=node.type, operands=(node,), beats=route.lag, source=node.source)
        written, words = np.unique(route.origins.beat, return_inverse=True)
        wait = int((route.beats - route.origins.beat).max())
        return self.stored(
            node, written, route.beats, self.control.number(route.beats, words), wait
        )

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
