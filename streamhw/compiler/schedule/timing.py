"""The cycles that calls take when nothing stalls them, from the plan alone.

Times count cycles from reset. The constants are the registers in `rtl.core.control` and
`rtl.core.accumulators`, and the tests hold them to the RTL.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from streamhw.compiler.schedule.plan import Array, Bins, Plan, Reducer
from streamhw.compiler.schedule.stateful import registered_latency
from streamhw.ir.order import tree_levels

#: The first cycle after reset that is in phase 0, where `sync` passes no relay.
_FIRST_PHASE_ZERO = 3
#: The tail of a floating-point sum depends on its whole history, so it has to be replayed.
MOST_REPLAYED_BEATS = 1 << 18


def call_cycles(plan: Plan, length: int, replayed: int = MOST_REPLAYED_BEATS) -> int:
    """For a call that follows another at once."""
    timeline = Timeline(plan, replayed)
    timeline.call(1)
    return timeline.call(length)


class Timeline:
    """Follows one design through its calls, each of which loads every parameter.

    It is exact, with two exceptions. Where the rate depends on the data, it gives the least.
    For a floating-point sum or product of more than `replayed` beats, the tail is approximate.
    """

    def __init__(self, plan: Plan, replayed: int = MOST_REPLAYED_BEATS) -> None:
        self._plan = plan
        self._replayed = replayed
        #: The cycle in which the next call starts. Add to it for time spent idle.
        self.now = 0
        self._main_finished = self._final_finished = -1

    def call(self, length: int) -> int:
        """The cycles up to and including that of the call's last result."""
        plan, main, start = self._plan, self._plan.main, self.now
        ready = [start, self._main_finished + 1 + main.settle]
        if words := sum(region.size for region in plan.parameters):
            ready.append(max(start, self._main_finished + 2) + words + main.settle)
        emptied = (
            self._final_finished + 3 + s.size for s in main.accumulators if isinstance(s, Bins)
        )
        # A short last beat of the ports takes all of its turns.
        whole = plan.beats(length) // main.trip_count * plan.lanes
        first, last = _beats(main, max([*ready, *emptied]), whole)
        ends = [last + main.latency] if main.queued else []
        if plan.epilogue:
            written = self._accumulators_written(first, last)
            ends.append(_beats(plan.epilogue, written, 1)[1] + plan.epilogue.latency)
            self._final_finished = ends[-1] + 1
        self.now = max(ends, default=last) + 1
        self._main_finished = max(self.now, self._final_finished + 1)
        if main.queued:
            self.now = max(self.now, last + plan.latency + 1)
        return self.now - start

    def _accumulators_written(self, first: int, last: int) -> int:
        """When the epilogue can start, for main beats taken from `first` to `last`."""
        main, go = self._plan.main, last + 1
        first, last = first + main.fca.latency, last + main.fca.latency
        for accumulator in main.accumulators:
            latency = registered_latency(accumulator.operator)
            if isinstance(accumulator, Reducer):
                go = max(go, self._reduced(accumulator, first, last)) + 2
                continue
            updates = main.lanes * len(accumulator.updates)
            if accumulator.in_order:
                complete, reading = last + updates + 2 + accumulator.busy_cycles, 2
            else:
                complete, reading = last + 4, 3 + tree_levels(updates) * latency
            go = max(go, complete) + accumulator.size + reading + 1
        return go + self._plan.arrays[-1].settle * bool(main.accumulators)

    def _reduced(self, reducer: Reducer, first: int, last: int) -> int:
        """When a reducer has its total, for beats that reach it from `first` to `last`."""
        main, latency = self._plan.main, registered_latency(reducer.operator)
        columns = reducer.columns(main.lanes)
        levels = tree_levels(columns)
        entering = 1 + levels * latency + (levels + 1) * (columns != main.lanes)
        if reducer.accumulates:
            return last + entering + 1
        skipped = reducer.first_beat * main.ii
        counted = range(skipped, last - first + 1, main.trip_count * main.ii)
        if len(counted) > self._replayed:
            return last + entering + (2 * tree_levels(len(counted)) + 1) * (latency + 1)
        return first + entering + _paired_up(counted, last - first, main.lanes, columns, latency)


def _beats(array: Array, ready: int, length: int) -> tuple[int, int]:
    """The cycles of a call's first and last beats."""
    first = ready + (_FIRST_PHASE_ZERO + array.relays - ready) % array.ii
    return first, first + (array.beats(length) + array.flush_beats - 1) * array.ii


def _rows(counted: range, last: int, lanes: int, columns: int) -> Iterator[int]:
    """When each row of `columns` values is full. If lanes are regrouped, one more closes them."""
    for number, time in enumerate(counted):
        if number * lanes % columns + lanes >= columns:
            yield time
    if columns != lanes:
        yield last + 1


@lru_cache(maxsize=64)
def _paired_up(counted: range, last: int, lanes: int, columns: int, latency: int) -> int:
    """Replays the binary counter that builds `order.tree` in time, and the climb to its root."""
    lap = latency + 1
    pairs = deque(time + 1 for time in list(_rows(counted, last, lanes, columns))[1::2])
    going_round: deque[tuple[int, int]] = deque()
    occupied, started = 0, -lap - 1
    while pairs or going_round:
        if going_round and not (pairs and max(pairs[0], started + 1) < going_round[0][0]):
            started, level = going_round.popleft()
        else:
            started, level = max(pairs.popleft(), started + 1), 0
        if occupied >> level & 1:
            going_round.append((started + lap, level + 1))
        occupied ^= 1 << level
    quiet = max(last + (columns != lanes), started + lap) + 1
    return quiet + 2 + (occupied.bit_length() + 1) * lap + 1
