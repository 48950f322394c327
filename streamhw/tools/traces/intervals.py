"""A trace divided into intervals of whole jobs, with their feature vectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.reader import TracedJob
from streamhw.tools.traces.tables import Table, tables_of
from streamhw.tools.traces.trace import Trace
from streamhw.tools.traces.units import TracedKernel

Floats: TypeAlias = NDArray[np.float64]

#: KN is the kernel, ARGS its parameters, GWS its length, BB its blocks, R and W its bytes.
FEATURES = (
    *("KN", "KN-ARGS", "KN-GWS", "KN-ARGS-GWS"),
    *("BB", "BB-W", "BB-R", "BB-R+W", "BB-RW", "KN-RW"),
)
DIMENSIONS = 15
#: Starting a call, loading a word of a parameter and waiting for a bin are blocks too. Their
#: sizes are in items of the kernel's work.
_ENTRY_ITEMS, _LOAD_ITEMS, _WAIT_ITEMS = 256, 4, 4
_KERNEL, _ARGUMENTS, _SIZE, _BOTH, _READ, _WRITTEN, _BYTES, _ENTRY, _LOAD, _WAIT, _BLOCK = range(11)
DIVISIONS = ("sync", "work", "call")
#: The talk's 100 million instructions were about this share of an average program.
_WORK_SHARE = 1 / 3000
#: Assumed: how many cycles the model may miss for each job, call of a list, bus word, loaded
#: parameter word and waiting update; and which share of a unit's cycles.
_JOB, _CALL, _WORD, _PARAMETER_WORD, _WAIT_COLUMN, _UNIT = 60, 10, 0.15, 3, 4, 0.1
_GENERAL_TERMS = 6
_MOST_UNIT_TERMS = 32
_MODELLED, _JOBS, _ERROR_TERMS = range(3)


class Features:
    def __init__(self, kernels: Sequence[TracedKernel]) -> None:
        self._item_work = np.array([max(1, kernel.operations[1]) for kernel in kernels])
        self._per_call = np.zeros((len(kernels), DIMENSIONS + 1))
        self._per_item = np.zeros_like(self._per_call)
        for number, kernel in enumerate(kernels):
            for place, block in enumerate(kernel.blocks):
                part = self._per_item if block.phase == "stream" else self._per_call
                part[number] += _counted([block.size], _BLOCK, [number], [place])[0]

    def of(self, table: Table, names: Sequence[str]) -> list[Floats]:
        """For each name, a row for each call: its vector, and then the sum of its counts."""
        kernel, items = table["kernel"], table["items"]
        read, written, work = table["bytes_read"], table["bytes_written"], self._item_work[kernel]
        operations = table["operations"] + work

        def blocks() -> Floats:
            found: Floats = self._per_call[kernel] + items[:, None] * self._per_item[kernel]
            found += _counted(_ENTRY_ITEMS * work, _ENTRY, kernel)
            found += _counted(_LOAD_ITEMS * work * table["changed_words"], _LOAD, kernel)
            return found + _counted(_WAIT_ITEMS * work * table["collisions"], _WAIT, kernel)

        def both_ways() -> Floats:
            return _counted(read, _READ, kernel) + _counted(written, _WRITTEN, kernel)

        arguments = table["arguments"]
        makers: dict[str, Callable[[], Floats]] = {
            "KN": lambda: _counted(operations, _KERNEL, kernel),
            "KN-ARGS": lambda: _counted(operations, _ARGUMENTS, kernel, arguments),
            "KN-GWS": lambda: _counted(operations, _SIZE, kernel, items),
            "KN-ARGS-GWS": lambda: _counted(operations, _BOTH, kernel, arguments, items),
            "BB": blocks,
            "BB-W": lambda: blocks() + _counted(written, _WRITTEN, kernel),
            "BB-R": lambda: blocks() + _counted(read, _READ, kernel),
            "BB-R+W": lambda: blocks() + _counted(read + written, _BYTES, kernel),
            "BB-RW": lambda: blocks() + both_ways(),
            "KN-RW": lambda: _counted(operations, _KERNEL, kernel) + both_ways(),
        }
        return [makers[name]() for name in names]


def normalised(sums: Floats) -> Floats:
    return sums[:, :-1] / sums[:, -1:]


def _counted(counts: ArrayLike, kind: int, *keys: ArrayLike) -> Floats:
    """Each key has a direction of its own. Saved selections depend on this hash."""
    state = np.full(np.shape(counts), kind, np.uint64)
    for key in keys:
        state = _mixed(state) + np.asarray(key).astype(np.uint64)
    bits = _mixed(np.add.outer(_mixed(state), np.arange(DIMENSIONS, dtype=np.uint64)))
    directions = np.pad(bits / 2.0**63 - 1, [(0, 0), (0, 1)], constant_values=1)
    return np.asarray(counts, np.float64)[:, None] * directions


def _mixed(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)


class Intervals(NamedTuple):
    first_jobs: Floats
    #: For each interval: modelled cycles, jobs, error terms, and the sums of each feature vector.
    sums: Floats
    error_term_count: int

    @property
    def modelled(self) -> Floats:
        return self.sums[:, _MODELLED]

    @property
    def jobs(self) -> Floats:
        return self.sums[:, _JOBS]

    @property
    def error_terms(self) -> Floats:
        """By cause, the cycles that the model may miss."""
        return self.sums[:, _ERROR_TERMS:][:, : self.error_term_count]

    def vectors(self, feature: int) -> Floats:
        first = _ERROR_TERMS + self.error_term_count + feature * (DIMENSIONS + 1)
        return normalised(self.sums[:, first : first + DIMENSIONS + 1])

    def taken(self, places: np.ndarray) -> "Intervals":
        return Intervals(self.first_jobs[places], self.sums[places], self.error_term_count)

    def joined(self, other: "Intervals") -> "Intervals":
        first_jobs = np.concatenate([self.first_jobs, other.first_jobs])
        return Intervals(first_jobs, np.concatenate([self.sums, other.sums]), self.error_term_count)


def intervals_of(
    trace: Trace, machine: Machine, divisions: Sequence[str], features: Sequence[str]
) -> Iterator[tuple[str, Intervals]]:
    """In one pass. The last interval of each batch may go on, so it waits for the next batch."""
    quantum = max(1.0, _WORK_SHARE * float(trace.totals["operations"].sum()))
    waiting: dict[str, tuple[np.ndarray, Intervals]] = {}
    work = 0
    for table, starts, jobs in _jobs(trace, machine, features):
        done = work + np.cumsum(table["operations"]) - table["operations"]
        work += int(table["operations"].sum())
        syncs = table["sync"][starts]
        # Neither count ever falls, so their sum changes whenever one of them does.
        every = {"sync": syncs, "work": syncs + done[starts] // quantum, "call": jobs.first_jobs}
        for division in divisions:
            keys, parts = every[division], jobs
            if division in waiting:
                key, part = waiting[division]
                keys, parts = np.concatenate([key, keys]), part.joined(parts)
            edges = np.flatnonzero(np.diff(keys, prepend=-1))
            sums = np.add.reduceat(parts.sums, edges)
            found = Intervals(parts.first_jobs[edges], sums, jobs.error_term_count)
            waiting[division] = keys[-1:], found.taken(np.array([-1]))
            if len(edges) > 1:
                yield division, found.taken(np.arange(len(edges) - 1))
    for division, (_, last) in waiting.items():
        yield division, last


def _jobs(
    trace: Trace, machine: Machine, names: Sequence[str]
) -> Iterator[tuple[Table, np.ndarray, Intervals]]:
    """A table of calls, the first row of each job in it, and each job as an interval."""
    features = Features(trace.traced_kernels)
    places = {number: at % _MOST_UNIT_TERMS for at, number in enumerate(machine.replayers)}
    unit_terms = np.eye(min(len(places), _MOST_UNIT_TERMS))
    noted: list[tuple[float, int, int]] = []

    def noting() -> Iterator[TracedJob]:
        for job in trace.jobs():
            replayer = machine.replayers[job.unit.number]
            cycles = replayer.modelled(job).cycles
            noted.append((cycles, replayer.word_bytes, places[job.unit.number]))
            yield job

    for table in tables_of(noting(), trace.marks > 0, with_collisions=True):
        starts = np.flatnonzero(np.diff(table["job"], prepend=-1))
        modelled, word_bytes, place = np.array(noted).T
        noted.clear()
        counted = ("bytes_read", "bytes_written", "changed_words", "collisions")
        read, written, loaded, waits = (np.add.reduceat(table[name], starts) for name in counted)
        ones, calls = np.ones(len(starts)), np.diff(starts, append=len(table))
        general = [_JOB * ones, _CALL * calls, _WORD * read / word_bytes]
        general += [_WORD * written / word_bytes, _PARAMETER_WORD * loaded, _WAIT_COLUMN * waits]
        by_unit = _UNIT * modelled[:, None] * unit_terms[place.astype(int)]
        vectors = (np.add.reduceat(each, starts) for each in features.of(table, names))
        sums = np.column_stack([modelled, ones, *general, by_unit, *vectors])
        first_jobs = table["job"][starts].astype(np.float64)
        yield table, starts, Intervals(first_jobs, sums, _GENERAL_TERMS + len(unit_terms))
