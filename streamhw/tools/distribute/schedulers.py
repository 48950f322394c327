"""The policies that say how many jobs a device gets when it asks."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from streamhw.tools.distribute.jobs import JobQueue
from streamhw.tools.distribute.slots import Batch, WorkerSlot

NAMES = ("tuning", "fcfs", "exhaustive")
_BATCHES_EACH = 8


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
