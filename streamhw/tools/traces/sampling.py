"""Chooses a few intervals of a trace that stand for all of it, and keeps them in a file."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamhw.tools.traces.intervals import (
    DIMENSIONS,
    DIVISIONS,
    FEATURES,
    Floats,
    Intervals,
    intervals_of,
)
from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.trace import Trace
from streamhw.util.errors import InputError, ToolError
from streamhw.util.files import write_own_files
from streamhw.util.formats import SELECTION, require
from streamhw.util.progress import log, working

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
