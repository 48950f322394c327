"""The policies that say how many jobs a device gets when it asks."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from streamhw.tools.distribute.history import BatchCost, Phases, fit
from streamhw.tools.distribute.jobs import JobQueue
from streamhw.tools.distribute.slots import Batch, WorkerSlot
from streamhw.util.integers import ceil_div

NAMES = ("tuning", "fcfs", "exhaustive")
_BATCHES_EACH = 8

#: Of refining the self-tuning shares.
_ROUNDS = 3
#: Smaller batches must gain at least this share of the time.
_WORTHWHILE = 1e-3
#: A first batch is an equal share over this.
_PROBES_IN_A_SHARE = 64
#: A batch is at most so many times the largest that the device has been timed on.
_GROWTH = 8
#: Half a share is held back against error where one more batch costs at most this part of it.
_HEDGE = 0.005


class Scheduler(ABC):
    def start(self, queue: JobQueue, slots: Sequence[WorkerSlot]) -> None:
        self._queue = queue
        self._slots = slots
        self.changed(0.0)

    @abstractmethod
    def size(self, slot: WorkerSlot) -> int:
        """The jobs that the device should take now. While jobs wait, some device must want some."""

    @abstractmethod
    def changed(self, now: float) -> None:
        """A device has gone, and its jobs are back in the queue."""

    def dealt(self, slot: WorkerSlot, batch: Batch, now: float) -> None:
        return

    def finished(self, slot: WorkerSlot, batch: Batch, now: float) -> None:
        return

    def overtaking_time(self, slot: WorkerSlot, now: float) -> float:
        """When the devices that are idle should take over this one's jobs."""
        return math.inf

    def overtaken(self, slot: WorkerSlot, now: float) -> None:
        return


class FirstComeFirstServed(Scheduler):
    """`sizes` gives a batch's jobs for each group of devices, and 0 leaves the group out.

    Without them, a device asks for an eighth of the share that its speed so far would earn.
    """

    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        self._chosen = sizes or {}

    def changed(self, now: float) -> None:
        slots = [slot for slot in self._slots if slot.is_in]
        self._sizes = {slot: self._chosen.get(slot.group, 0) for slot in slots}
        if not any(self._sizes.values()):
            rates = [slot.record.jobs_per_second for slot in slots]
            rates = rates if all(rates) else [1.0] * len(slots)
            for slot, rate in zip(slots, rates, strict=True):
                share = len(self._queue) * rate / sum(rates)
                self._sizes[slot] = max(1, round(share / _BATCHES_EACH))

    def size(self, slot: WorkerSlot) -> int:
        return self._sizes[slot]


@dataclass(frozen=True)
class BestSizes:
    #: The best batch for each group of devices. With 0 the group is better left out.
    sizes: dict[str, int]
    trials: int
    #: Whether every size was tried.
    is_complete: bool


def search(
    slots: Sequence[WorkerSlot], trial: Callable[[FirstComeFirstServed], float], most_trials: int
) -> BestSizes:
    """Where there are more combinations than trials, sizes are spaced evenly in their logarithm."""
    largest = {slot.group: slot.limits.jobs for slot in slots if not slot.limits.reserved}
    rungs = max(largest.values(), default=1)
    while rungs > 1 and math.prod(min(rungs, n) + 1 for n in largest.values()) > most_trials + 1:
        rungs = min(rungs - 1, most_trials)
    ladders = [[0, *_ladder(size, rungs)] for size in largest.values()]
    candidates = [
        dict(zip(largest, sizes, strict=True))
        for sizes in itertools.product(*ladders)
        if any(sizes)
    ]
    best = min(candidates, key=lambda sizes: trial(FirstComeFirstServed(sizes)), default={})
    return BestSizes(best, len(candidates), rungs >= max(largest.values(), default=1))


def _ladder(largest: int, rungs: int) -> Sequence[int]:
    if largest <= rungs:
        return range(1, largest + 1)
    # Batches below this are all overhead, and their trials would take the longest.
    least = max(1, largest // 256)
    ratios = (step / (rungs - 1) if rungs > 1 else 0.5 for step in range(rungs))
    return sorted({round(least * (largest / least) ** ratio) for ratio in ratios})


# The self-tuning scheduler, and its forecast of when devices would finish.


def after_batches(free: Phases, times: Phases, batches: int) -> Phases:
    """When each phase's engine is free, after so many equal batches have passed through them."""
    if not batches:
        return free
    ends = []
    for last in range(len(times)):
        end = total = slowest = 0.0
        for first in range(last, -1, -1):
            total += times[first]
            slowest = max(slowest, times[first])
            end = max(end, free[first] + total + (batches - 1) * slowest)
        ends.append(end)
    return tuple(ends)


@dataclass(frozen=True)
class FinishTime:
    """For one device. The phases of its cost overlap from batch to batch."""

    cost: BatchCost
    largest_batch: int
    free: Phases

    @property
    def seconds_per_job(self) -> float:
        return max(*self.cost.phases(self.largest_batch), 1e-12) / self.largest_batch

    def end(self, jobs: int, size: int) -> float:
        whole, rest = divmod(jobs, size)
        free = after_batches(self.free, self.cost.phases(size), whole)
        return after_batches(free, self.cost.phases(rest), rest > 0)[-1]

    def best(self, jobs: int) -> tuple[float, int]:
        """The soonest end of so many jobs, and the size of batch that gives it."""
        batches = ceil_div(jobs, self.largest_batch)
        size = ceil_div(jobs, batches)
        end = self.end(jobs, size)
        while size > 1 and len(self.free) > 1:
            smaller = min(size - 1, ceil_div(jobs, batches + 1 + batches // 3))
            sooner = self.end(jobs, smaller)
            if sooner > end - _WORTHWHILE * (end - self.free[0]):
                break
            end, size, batches = sooner, smaller, ceil_div(jobs, smaller)
        return end, size


def best_shares(forecasts: Sequence[FinishTime], jobs: int) -> list[int]:
    """A device gets no job that the others would finish sooner."""
    slopes = [forecast.seconds_per_job for forecast in forecasts]
    shares = _level([0.0] * len(slopes), slopes, jobs)
    for _ in range(_ROUNDS):
        near = [max(1, share) for share in shares]
        starts = [f.best(n)[0] - n * s for f, n, s in zip(forecasts, near, slopes, strict=True)]
        before, shares = shares, _level(starts, slopes, jobs)
        if shares == before:
            break
    return _settled(forecasts, shares, jobs)


def _level(starts: Sequence[float], slopes: Sequence[float], jobs: int) -> list[int]:
    """Shares, rounded down, with which devices of steady speeds would end together."""
    work, rate, end = float(jobs), 0.0, 0.0
    for start, slope in sorted(zip(starts, slopes, strict=True)):
        if rate and start >= end:
            break
        work, rate = work + start / slope, rate + 1 / slope
        end = work / rate
    shares = []
    for start, slope in zip(starts, slopes, strict=True):
        shares.append(min(max(0, int((end - start) / slope)), jobs))
        jobs -= shares[-1]
    return shares


def _settled(forecasts: Sequence[FinishTime], shares: list[int], jobs: int) -> list[int]:
    """Deals out what rounding left, then moves single jobs from the last device to end."""
    devices = range(len(shares))

    def ends(device: int) -> tuple[float, float]:
        best, share = forecasts[device].best, shares[device]
        return best(share)[0] if share else 0.0, best(share + 1)[0]

    known = [ends(device) for device in devices]
    spare = jobs - sum(shares)
    for _ in range(spare + 2 * len(shares)):
        taker = min(devices, key=lambda device: known[device][1])
        if spare:
            spare -= 1
        else:
            last = max(devices, key=lambda device: known[device][0])
            if taker == last or known[taker][1] >= known[last][0]:
                break
            shares[last] -= 1
            known[last] = ends(last)
        shares[taker] += 1
        known[taker] = ends(taker)
    return shares


@dataclass
class _Allocation:
    """For one device."""

    cost: BatchCost | None = None
    #: When its engines will be free of the batches that it holds, and when each of those ends.
    free: Phases = ()
    due: dict[Batch, float] = field(default_factory=dict)
    share: int = 0
    left: int = 0
    size: int = 0

    def expect(self, batch: Batch) -> None:
        if self.cost and batch not in self.due:
            free = _from(batch.issued, self.free, self.cost)
            self.free = after_batches(free, self.cost.phases(len(batch.jobs)), 1)
            self.due[batch] = self.free[-1]


class SelfTuning(Scheduler):
    """Fits each device's costs to its history, and plans the shares with which all end together.

    It plans again whenever a device has used half of its share. A device with no history is tried
    on a small batch, and idle devices take over from one that is more than `jitter` seconds late.
    """

    def __init__(self, jitter: float = 0.0) -> None:
        self._jitter = jitter

    def start(self, queue: JobQueue, slots: Sequence[WorkerSlot]) -> None:
        self._plans = {slot: _Allocation() for slot in slots}
        self._probe = max(1, len(queue) // (_PROBES_IN_A_SHARE * max(1, len(slots))))
        super().start(queue, slots)

    def size(self, slot: WorkerSlot) -> int:
        plan = self._plans[slot]
        return min(plan.size, plan.left)

    def dealt(self, slot: WorkerSlot, batch: Batch, now: float) -> None:
        plan = self._plans[slot]
        plan.left -= len(batch.jobs)
        plan.expect(batch)

    def finished(self, slot: WorkerSlot, batch: Batch, now: float) -> None:
        plan = self._plans[slot]
        late = now - plan.due.pop(batch, now)
        plan.due = {other: due + late for other, due in plan.due.items()}
        plan.free = tuple(free + late for free in plan.free) if plan.due else ()
        if 2 * plan.left <= plan.share or len(slot.record.samples) <= 3:
            self.changed(now)

    def changed(self, now: float) -> None:
        slots = [slot for slot in self._slots if slot.is_in]
        for slot in slots:
            plan = self._plans[slot]
            plan.cost = _cost(slot)
            plan.share = plan.left = plan.size = 0
            for batch in slot.running:
                plan.expect(batch)
        if not self._queue or not slots:
            return
        if len(slots) == 1 and slots[0].limits.depth == 1:
            self._give(slots[0], len(self._queue), len(self._queue))
            return
        known = [slot for slot in slots if self._plans[slot].cost]
        untried = [slot for slot in slots if slot not in known]
        if known and self._queue.stage.in_order:
            known = [min(known, key=lambda slot: self._forecast(slot, now).seconds_per_job)]
        forecasts = [self._forecast(slot, now) for slot in known]
        if known:
            jobs = len(self._queue)
            time_left = jobs / sum(1 / forecast.seconds_per_job for forecast in forecasts)
            untried = [s for s in untried if s.batches or 2 * s.record.outrun <= time_left]
            shares = best_shares(forecasts, jobs)
            for slot, forecast, share in zip(known, forecasts, shares, strict=True):
                self._plan(slot, forecast, share, time_left, cautious=bool(untried))
        for slot in untried:
            if not slot.running:
                self._give(slot, self._probe, self._probe)

    def overtaking_time(self, slot: WorkerSlot, now: float) -> float:
        jobs = sum(len(batch.jobs) for batch in slot.running)
        idle = [s for s in self._slots if s.is_in and not s.batches and self._plans[s].cost]
        if not idle or not jobs:
            return math.inf
        again = min(self._forecast(other, now).best(jobs)[0] for other in idle) - now
        due = max(self._plans[slot].due.values(), default=None)
        if due is None:
            return slot.since + 2 * again + self._jitter
        if due - now > 1.5 * again + self._jitter:
            return now
        return due + max(again, (due - slot.since) / 2) + self._jitter

    def overtaken(self, slot: WorkerSlot, now: float) -> None:
        """The batch will have no timing, so its history keeps the least that it would have been."""
        plan, waited = self._plans[slot], now - slot.since
        if slot.record.samples:
            jobs = len(slot.running[0].jobs)
            expected = fit(slot.record.samples).phases(jobs)
            stretch = max(1.0, waited / (sum(expected) or waited or 1.0))
            slot.record.add(jobs, tuple(stretch * seconds for seconds in expected))
        else:
            slot.record.outrun = waited
        plan.due, plan.free = {}, ()

    def _forecast(self, slot: WorkerSlot, now: float) -> FinishTime:
        plan = self._plans[slot]
        assert plan.cost
        return FinishTime(plan.cost, slot.limits.jobs, _from(now, plan.free, plan.cost))

    def _plan(
        self, slot: WorkerSlot, forecast: FinishTime, share: int, time_left: float, cautious: bool
    ) -> None:
        sizes = {jobs for jobs, _ in slot.record.samples}
        timed, cost = max(sizes), forecast.cost
        if len(sizes) == 1 and share < 2 * timed <= slot.limits.jobs:
            # One size cannot tell a slow device from a fast one that is slow to start.
            if not slot.batches and 2 * sum(cost.phases(timed)) < time_left:
                self._give(slot, 2 * timed, 2 * timed)
                return
        if share:
            size = min(forecast.best(share)[1], _GROWTH * timed)
            is_cheap = sum(cost.fixed) <= _HEDGE * sum(cost.phases(share))
            if cautious or (is_cheap and share > self._probe):
                size = min(size, ceil_div(share, 2))
            self._give(slot, share, size)

    def _give(self, slot: WorkerSlot, share: int, size: int) -> None:
        plan = self._plans[slot]
        plan.share, plan.left, plan.size = share, share, size


def _cost(slot: WorkerSlot) -> BatchCost | None:
    if not slot.record.samples:
        return None
    cost = fit(slot.record.samples)
    return cost if slot.limits.depth > 1 else cost.in_series()


def _from(now: float, free: Phases, cost: BatchCost) -> Phases:
    return tuple(max(now, each) for each in free or [now] * len(cost.fixed))
