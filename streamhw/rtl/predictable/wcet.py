"""The most cycles that the adapter and the core can take, when no scratchpad holds them up.

Times that depend on the data are taken at their worst: every update meets a busy bin, and a
filter keeps everything.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from streamhw.compiler.interface.layout import ArrayRoute, Layout, exits, input_routes, runs_of
from streamhw.compiler.schedule.plan import Array, Bins, Plan, Reducer
from streamhw.compiler.schedule.stateful import registered_latency
from streamhw.compiler.schedule.timing import Timeline
from streamhw.rtl.adapter.gearbox import Conversion
from streamhw.rtl.adapter.parameters import conversions_of

#: The registers from a scratchpad to the core and on to another: gearboxes, stages and queues.
_ADAPTER_REGISTERS = 32
#: For a round to pass from one half of a lane's memory to the other.
_HANDOVER = 4


@dataclass(frozen=True)
class DatapathWcet:
    """Worst-case execution times of the adapter and the core, in cycles."""

    plan: Plan
    layout: Layout
    word_bytes: int

    @cached_property
    def inputs(self) -> list[ArrayRoute]:
        return input_routes(self.plan, self.layout)

    @cached_property
    def outputs(self) -> list[ArrayRoute]:
        """One for each of `layout.outputs`."""
        routes = {r.array: r for each in exits(self.plan, self.layout) for r in each.results}
        return [routes[array] for array in self.layout.outputs]

    @property
    def streams(self) -> list[ArrayRoute]:
        return [*self.inputs, *(route for route in self.outputs if route.array.is_stream)]

    @property
    def needs_whole_rounds(self) -> bool:
        """A round is one item for each lane. Large ones are dealt to the lanes as a whole."""
        return any(route.is_interleaved for route in self.streams)

    def beats(self, length: int) -> int:
        """Of a job. Dealing items to lanes, and gathering them again, each lag by a round."""
        main = self.plan.main
        lags = sum(any(r.is_interleaved for r in way) for way in (self.inputs, self.outputs))
        return main.beats(length) + main.flush_beats + lags * main.trip_count

    def most_bytes(self, route: ArrayRoute, beats: int) -> int:
        """Of a stream, in any run of so many beats."""
        return _carrying(route, self.plan.main, beats) * _beat_bytes(route)

    def cycles(self, beats: int) -> int:
        """For any run of so many beats."""
        main = self.plan.main
        direct = [route for route in self.streams if not route.is_interleaved]
        cycles = beats * self._ii + self._stalls(direct, main, beats, self._ii)
        if not self.needs_whole_rounds:
            return cycles
        rounds = math.ceil(beats / main.trip_count)
        dealing = max(self._dealing(route) for route in self.streams if route.is_interleaved)
        return max(cycles, rounds * dealing) + rounds * _rounded(_HANDOVER, main.ii)

    @property
    def latency(self) -> int:
        """Beyond `cycles`, from a tile's first word to its last result."""
        converting = sum(
            Conversion(route.array.stored_type, route.type, self.plan.target).latency
            + Conversion(route.type, route.array.stored_type, self.plan.target).latency
            for route in (*self.inputs, *self.outputs)
        )
        crossing = sum(math.ceil(_beat_bytes(r) / self.word_bytes) for r in self.streams)
        return _ADAPTER_REGISTERS + converting + crossing + self.plan.main.latency + self._ii

    @property
    def prologue(self) -> int:
        """From a job's beginning until the core is sure to take a beat."""
        plan = self.plan
        converting = sum(each.latency for each in conversions_of(plan, self.layout).values())
        copying = self._parameter_words + len(runs_of(plan)) + converting
        settling = sum(array.settle + array.ii for array in plan.arrays)
        return max(copying, self._emptying) + settling + _ADAPTER_REGISTERS

    @cached_property
    def epilogue(self) -> int:
        """From the last result of the stream to the last that is not a stream."""
        plan, main = self.plan, self.plan.main
        if not plan.epilogue:
            return 0
        before = max(self._parameter_words, self._emptying)
        shortest = Timeline(plan).call(1) - before
        shortest -= (main.beats(1) + main.flush_beats - 1) * main.ii
        # A longer floating-point sum has more partial results, which go round twice at most.
        climbs = (
            2 * (accumulator.levels + 2) * (registered_latency(accumulator.operator) + 1)
            for accumulator in main.accumulators
            if isinstance(accumulator, Reducer) and not accumulator.accumulates
        )
        epilogue, routes = plan.epilogue, [r for r in self.outputs if not r.array.is_stream]
        stalls = self._stalls(
            routes, epilogue, epilogue.trip_count + epilogue.flush_beats, epilogue.ii
        )
        crossing = sum(math.ceil(_beat_bytes(route) / self.word_bytes) for route in routes)
        rest = crossing + epilogue.ii + _ADAPTER_REGISTERS
        return shortest + max(climbs, default=0) + stalls + rest

    @property
    def _ii(self) -> int:
        main = self.plan.main
        waits = (
            main.lanes * len(accumulator.updates) * accumulator.busy_cycles
            for accumulator in main.accumulators
            if isinstance(accumulator, Bins) and accumulator.in_order
        )
        return _rounded(max(waits, default=1), main.ii)

    @property
    def _parameter_words(self) -> int:
        return sum(region.size for region in self.plan.parameters)

    @property
    def _emptying(self) -> int:
        return max((s.size for s in self.plan.main.accumulators if isinstance(s, Bins)), default=0)

    def _stalls(self, routes: list[ArrayRoute], array: Array, beats: int, ii: int) -> int:
        """A port passes a word in each cycle, and a beat that is late waits for its phase."""
        stalls = [
            _carrying(route, array, beats)
            * max(0, _rounded(_beat_bytes(route) / self.word_bytes, array.ii) - ii)
            for route in routes
        ]
        # Where all ports work in every beat, they wait together.
        return max(stalls, default=0) if array.trip_count == 1 else sum(stalls)

    def _dealing(self, route: ArrayRoute) -> int:
        """A round between a port and the lanes' memories."""
        chunks = math.ceil(route.pieces / route.chunk(self.word_bytes))
        return route.lanes * (max(chunks, math.ceil(route.array.item_bytes / self.word_bytes)) + 2)


def _beat_bytes(route: ArrayRoute) -> int:
    return route.field.count * route.array.element_bytes


def _carrying(route: ArrayRoute, array: Array, beats: int) -> int:
    """The most of so many beats in a row that bring a piece of this array."""
    rounds, rest = divmod(beats, array.trip_count)
    return rounds * route.pieces + min(rest, route.pieces)


def _rounded(cycles: float, ii: int) -> int:
    return math.ceil(cycles / ii) * ii
