"""Divides a trace into intervals, and chooses and saves a few that stand for all of it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.reader import TracedJob
from streamhw.tools.traces.trace import Table, Trace, tables_of
from streamhw.tools.traces.units import TracedKernel
from streamhw.util.errors import InputError, ToolError
from streamhw.util.files import write_own_files
from streamhw.util.formats import SELECTION, require
from streamhw.util.progress import log, working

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

#: A job's usual scatter in cycles, from where refreshes and DRAM's rows happen to fall.
_JOB_SCATTER = 30
#: The interval reaches this many standard deviations either way.
_DEVIATIONS = 2
DEFAULT_MAX_ERROR = 0.02
_CLUSTER_COUNTS = (1, 2, 3, 4, 6, 9, 14, 20, 30)
#: Of each division, the intervals that are clustered. Memory does not grow beyond them.
_MOST_INTERVALS = 3000
_MOST_REPRESENTATIVES = 400
#: A faster design has shorter jobs with the same scatter. There are spares for so many times.
_SPARES_FOR = 5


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
    for table, starts, jobs in _job_intervals(trace, machine, features):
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


def _job_intervals(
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


# The selection: clusters of intervals, and the representatives of each.


class Totals(NamedTuple):
    """One row for each cluster."""

    modelled: Floats
    jobs: Floats
    error_terms: Floats


def variances(whole: Totals, chosen: Totals) -> Floats:
    """Of each cluster's extrapolated cycles, from the scatter of its simulated jobs."""
    return (whole.modelled / chosen.modelled) ** 2 * chosen.jobs * _JOB_SCATTER**2


def relative_error(whole: Totals, chosen: Totals, scatter_times: float = 1) -> float:
    """Two standard deviations, as a share of the cycles: each term's bias, and the jobs' scatter.

    An error term is extrapolated as the cycles will be, and compared with its known total.
    """
    scales = whole.modelled / chosen.modelled
    biases = (scales[:, None] * chosen.error_terms - whole.error_terms).sum(axis=0)
    scatter = np.where(chosen.jobs < whole.jobs, scatter_times**2 * variances(whole, chosen), 0)
    return float(_DEVIATIONS * np.sqrt((biases**2).sum() + scatter.sum()) / whole.modelled.sum())


class Representative(NamedTuple):
    cluster: int
    first_job: int
    jobs: int


@dataclass(frozen=True)
class Selection:
    #: The digest of the trace that it was made from.
    trace: str
    max_error: float
    division: str
    features: str
    centres: list[list[float]]
    #: One for each cluster, and then more, in the order in which they lower the error most.
    representatives: list[Representative]

    def clusters_of(self, vectors: Floats) -> np.ndarray:
        return nearest(vectors, np.array(self.centres))

    def save(self, path: Path) -> None:
        write_own_files({path: SELECTION.dumps(self)})

    @staticmethod
    def load(path: Path) -> "Selection":
        return SELECTION.load(Selection, path, least=-np.inf)

    def __post_init__(self) -> None:
        require("max_error", self.max_error, 0 < self.max_error < 1, "between 0 and 1")
        require("division", self.division, self.division in DIVISIONS, " or ".join(DIVISIONS))
        require("features", self.features, self.features in FEATURES, " or ".join(FEATURES))
        count = len(self.centres)
        require("centres", self.centres, count > 0, "a list of one centre or more")
        for number, centre in enumerate(self.centres):
            fits = len(centre) == DIMENSIONS
            require(f"centres[{number}]", centre, fits, f"a list of {DIMENSIONS} numbers")
        clusters = {each.cluster for each in self.representatives[:count]}
        if missing := set(range(count)) - clusters:
            raise InputError(
                f"cluster {min(missing)} is not among the first {count} representatives,"
                " which must be one for each centre"
            )


def nearest(vectors: Floats, centres: Floats) -> np.ndarray:
    distances = (centres**2).sum(axis=1) - 2 * vectors @ centres.T
    return np.asarray(distances.argmin(axis=1))


class _Clustering(NamedTuple):
    division: str
    feature: int
    centres: Floats


@dataclass(frozen=True)
class _Candidate:
    clustering: _Clustering
    representatives: list[Representative]
    error: float
    #: Modelled cycles to simulate.
    cost: float


class _PrioritySample:
    """A priority sample: long intervals are sure to be in it, and short ones stand for others."""

    def __init__(self, first: Intervals) -> None:
        self._random = np.random.default_rng(0)
        self.intervals, self._priorities = first.taken(np.arange(0)), np.zeros(0)
        self._threshold = 0.0

    def add(self, more: Intervals) -> None:
        drawn = more.modelled / (1 - self._random.random(len(more.modelled)))
        priorities = np.concatenate([self._priorities, drawn])
        order = np.argsort(-priorities, kind="stable")
        if len(order) > _MOST_INTERVALS:
            self._threshold = max(self._threshold, priorities[order[_MOST_INTERVALS]])
        kept = order[:_MOST_INTERVALS]
        self.intervals, self._priorities = self.intervals.joined(more).taken(kept), priorities[kept]

    @property
    def multiples(self) -> Floats:
        """How many intervals each stands for."""
        return np.maximum(1, self._threshold / self.intervals.modelled)


def choose(trace: Trace, machine: Machine, max_error: float = DEFAULT_MAX_ERROR) -> Selection:
    if not 0 < max_error < 1:
        raise InputError(f"--max-error is {max_error:g}, but must be a share such as 0.01 or 1%")
    pools: dict[str, _PrioritySample] = {}
    with working("Dividing the trace"):
        for division, intervals in intervals_of(trace, machine, DIVISIONS, FEATURES):
            (pools.get(division) or pools.setdefault(division, _PrioritySample(intervals))).add(
                intervals
            )
    with working(f"Clustering {len(DIVISIONS) * len(FEATURES)} ways"):
        candidates = [
            _candidate(_Clustering(division, feature, centres), pool, max_error)
            for division, pool in pools.items()
            for feature in range(len(FEATURES))
            for centres in _clusterings(pool, feature)
        ]
    clustering = min(
        candidates, key=lambda each: (max(each.error, max_error), each.cost)
    ).clustering
    ranked = _candidate(
        clustering, pools[clustering.division], max_error, _SPARES_FOR
    ).representatives
    features, centres = FEATURES[clustering.feature], clustering.centres.tolist()
    return Selection(trace.digest, max_error, clustering.division, features, centres, ranked)


def _clusterings(pool: _PrioritySample, feature: int) -> Iterator[Floats]:
    """The centres, for each number of clusters."""
    try:
        from sklearn.cluster import KMeans
    except ImportError:
        raise ToolError("sampling needs scikit-learn: pip install scikit-learn") from None
    from threadpoolctl import threadpool_limits

    every = pool.intervals.vectors(feature)
    vectors, places = np.unique(every.round(6), axis=0, return_inverse=True)
    weights = np.bincount(places.ravel(), pool.multiples * pool.intervals.modelled)
    # On one thread the sums have one order, so that the same trace gives the same selection.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for count in sorted({min(count, len(vectors)) for count in _CLUSTER_COUNTS}):
            means = KMeans(count, n_init=1, max_iter=30, random_state=0)
            centres = means.fit(vectors, sample_weight=weights).cluster_centers_
            yield centres[np.unique(nearest(every, centres))]


def _candidate(
    clustering: _Clustering, pool: _PrioritySample, max_error: float, scatter_times: float = 1
) -> _Candidate:
    intervals, (_, feature, centres) = pool.intervals, clustering
    vectors = intervals.vectors(feature)
    clusters = nearest(vectors, centres)
    members = np.eye(len(centres))[clusters].T * pool.multiples
    whole = Totals(*(members @ each for each in _parts(intervals)))
    # Nearest the centre, and among those the most like their cluster in what the model may miss.
    unlikeness = intervals.error_terms / intervals.modelled[:, None]
    unlikeness -= (whole.error_terms / whole.modelled[:, None])[clusters]
    distances = ((vectors - centres[clusters]) ** 2).mean(axis=1) + (unlikeness**2).sum(axis=1)
    order = np.argsort(distances.round(9), kind="stable")
    queues = [list(order[clusters[order] == number][::-1]) for number in range(len(centres))]
    places = [queue.pop() for queue in queues]
    chosen = Totals(*(each[places] for each in _parts(intervals)))
    floor = relative_error(whole, chosen, scatter_times=0)
    # More intervals of a cluster average out the scatter, but not a bias.
    while floor < max_error < relative_error(whole, chosen, scatter_times):
        gains = variances(whole, chosen) / chosen.modelled * [bool(queue) for queue in queues]
        if not gains.any() or len(places) >= _MOST_REPRESENTATIVES:
            break
        cluster = int(gains.argmax())
        places.append(queues[cluster].pop())
        for total, each in zip(chosen, _parts(intervals), strict=True):
            total[cluster] += each[places[-1]]
    representatives = [
        Representative(int(clusters[at]), int(intervals.first_jobs[at]), int(intervals.jobs[at]))
        for at in places
    ]
    cost = float(chosen.modelled.sum())
    return _Candidate(clustering, representatives, relative_error(whole, chosen), cost)


def _parts(intervals: Intervals) -> Totals:
    return Totals(intervals.modelled, intervals.jobs, intervals.error_terms)


def default_path(trace: Trace) -> Path:
    return trace.path.with_name(f"{trace.path.name}.selection.json")


def selection_for(
    trace: Trace, machine: Machine, max_error: float | None = None, named: Path | None = None
) -> tuple[Selection, bool]:
    """Also says whether it was reused. A file that the user `named` is never replaced."""
    path = named or default_path(trace)
    if path.exists():
        saved = Selection.load(path)
        if saved.trace == trace.digest and max_error in (None, saved.max_error):
            return saved, True
        if named:
            other = "--max-error" if saved.trace == trace.digest else "trace"
            raise InputError(f"{path} was made for another {other}: name a new file")
    selection = choose(trace, machine, DEFAULT_MAX_ERROR if max_error is None else max_error)
    try:
        selection.save(path)
    except InputError as error:
        log.warning("The selection is not saved: %s", error)
    return selection, False
