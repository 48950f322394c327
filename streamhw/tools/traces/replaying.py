"""A trace's cycles on a design point, from all its jobs or a selection, and the program's time."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamhw.estimate.time import Time
from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.reader import TracedJob
from streamhw.tools.traces.sampling import Selection, Totals, intervals_of, relative_error
from streamhw.tools.traces.trace import Trace
from streamhw.util.errors import InputError
from streamhw.util.progress import log, working

_NOTICE_SECONDS = 10
#: Where the error cannot be met, no more is simulated once it is this near to its least.
_NEAR_THE_BEST = 1.1
#: Jobs of one unit are taken as alike if their work is within this many parts of an octave.
_BUCKETS_IN_AN_OCTAVE = 8


@dataclass(frozen=True)
class Replay:
    cycles: int
    #: Warm-up included.
    simulated_cycles: int
    simulated_jobs: int
    #: What the estimator alone gives.
    modelled_cycles: int
    #: Modelled, as a share of `cycles`. It is 0 for a full replay.
    error: float = 0.0
    #: Of a sample: each cluster's share of the cycles.
    weights: list[float] = field(default_factory=list)
    intervals: int = 0


def job_cycles(trace: Trace, machine: Machine) -> Iterator[tuple[TracedJob, int]]:
    noticed = time.monotonic()
    for number, job in enumerate(trace.jobs()):
        yield job, machine.replayers[job.unit.number].simulated(job)
        if time.monotonic() - noticed > _NOTICE_SECONDS:
            noticed = time.monotonic()
            log.info("Replayed %s of %s jobs", f"{number + 1:,}", f"{trace.job_count:,}")


def replay_all(trace: Trace, machine: Machine) -> Replay:
    cycles, modelled = 0, 0.0
    for job, spent in job_cycles(trace, machine):
        cycles += spent
        modelled += machine.modelled(job).cycles
    return Replay(cycles, cycles, trace.job_count, round(modelled))


def replay_sample(trace: Trace, machine: Machine, selection: Selection) -> Replay:
    """Each cluster's modelled cycles, corrected as simulation corrects its representatives'."""
    with working("Weighing the clusters"):
        whole, starts = _totals(trace, machine, selection)
    least = len(selection.centres)
    errors = [relative_error(whole, each) for each in starts[least - 1 :]]
    enough = max(selection.max_error, _NEAR_THE_BEST * min(errors))
    count = next(count for count, error in enumerate(errors, least) if error <= enough)
    chosen = starts[count - 1]
    clusters = {
        number: each.cluster
        for each in selection.representatives[:count]
        for number in range(each.first_job, each.first_job + each.jobs)
    }
    simulated, warm_up = np.zeros(len(selection.centres)), 0
    previous: dict[int, TracedJob] = {}
    with working(f"Simulating {len(clusters):,} jobs"):
        for number, job in zip(range(max(clusters) + 1), trace.jobs(), strict=False):
            unit = job.unit.number
            if number in clusters:
                replayer = machine.replayers[unit]
                warm_up += replayer.warm_up(previous[unit]) if unit in previous else 0
                simulated[clusters[number]] += replayer.simulated(job)
            previous[unit] = job
    cycles = whole.modelled * simulated / chosen.modelled
    return Replay(
        round(cycles.sum()),
        round(simulated.sum()) + warm_up,
        len(clusters),
        round(whole.modelled.sum()),
        relative_error(whole, chosen),
        (cycles / cycles.sum()).tolist(),
        count,
    )


def _totals(trace: Trace, machine: Machine, selection: Selection) -> tuple[Totals, list[Totals]]:
    """By cluster: of all its intervals, and of each start of the list of representatives."""
    identity, ranked = np.eye(len(selection.centres)), selection.representatives
    whole = np.zeros(())
    rows: dict[int, np.ndarray] = {}
    firsts = [each.first_job for each in ranked]
    for _, found in intervals_of(trace, machine, [selection.division], [selection.features]):
        columns = np.column_stack([found.modelled, found.jobs, found.error_terms])
        whole = whole + identity[selection.clusters_of(found.vectors(0))].T @ columns
        places = np.flatnonzero(np.isin(found.first_jobs, firsts))
        rows |= {int(found.first_jobs[at]): columns[at] for at in places}
    if any(each.first_job not in rows or rows[each.first_job][1] != each.jobs for each in ranked):
        raise InputError("the selection does not match the trace's intervals: make a new one")
    parts = [np.outer(identity[each.cluster], rows[each.first_job]) for each in ranked]
    sums = [whole, *np.cumsum(parts, axis=0)]
    of_all, *of_starts = (Totals(each[:, 0], each[:, 1], each[:, 2:]) for each in sums)
    return of_all, of_starts


@dataclass
class _Bucket:
    example: TracedJob
    largest: TracedJob
    jobs: int = 0
    work: int = 0

    @property
    def examples(self) -> float:
        """How many jobs like the example make the same work."""
        return self.work / _work_of(self.example)


class Application:
    """A trace reduced to a few hundred jobs, which can be modelled on many design points."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        buckets: dict[tuple[int, int], _Bucket] = {}
        for job in trace.jobs():
            work = _work_of(job)
            key = job.unit.number, round(_BUCKETS_IN_AN_OCTAVE * math.log2(work))
            bucket = buckets.get(key) or buckets.setdefault(key, _Bucket(job, job))
            if work > _work_of(bucket.largest):
                bucket.largest = job
            bucket.jobs += 1
            bucket.work += work
        self._buckets = list(buckets.values())

    def modelled_cycles(self, machine: Machine) -> float:
        return sum(each.examples * machine.modelled(each.example).cycles for each in self._buckets)

    def times(self, machine: Machine, cycles: float) -> dict[str, Any]:
        trace = self.trace
        link = sum((each.jobs * machine.modelled(each.example) for each in self._buckets), Time())
        parts = {
            "host_seconds": trace.host_seconds,
            "fpga_seconds": cycles / (1e6 * machine.mhz),
            "link_seconds": max(0, link.link_in + link.link_out - link.overlap),
            "driver_seconds": link.host,
        }
        seconds = sum(parts.values())
        largest = [machine.modelled(each.largest) for each in self._buckets]
        fits_memory = all(each.fits_memory for each in largest)
        # A recording of simulated calls is no baseline.
        has_speedup = fits_memory and not trace.simulated_seconds
        return {
            "seconds": seconds,
            **parts,
            "recorded_seconds": trace.seconds,
            "speedup": trace.seconds / seconds if has_speedup else None,
            "fits_memory": fits_memory,
            "most_pieces": round(max((e.pieces for e in largest if e.is_too_large), default=1)),
        }


def _work_of(job: TracedJob) -> int:
    return 1 + (sum(step.items for step in job.call_list.steps) if job.call_list else job.length)
