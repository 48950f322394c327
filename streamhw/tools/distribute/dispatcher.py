"""Deals a stage's jobs to devices, and sees that each result is applied exactly once.

It never waits and reads no clock: a clock calls it, one call at a time, and says what time it is.
"""

import math
from collections.abc import Sequence

from streamhw.tools.distribute.jobs import JobQueue, StageSpec
from streamhw.tools.distribute.schedulers import Scheduler
from streamhw.tools.distribute.slots import Batch, BatchState, WorkerSlot

#: With no timeout, a device has hung after so many seconds, or so many times what its jobs should
#: take, whichever is more. Where no batch has ever ended, there is less to go by.
_DEADLINE_SECONDS, _DEADLINE_FACTOR, _BLIND_DEADLINE_SECONDS = 30.0, 10, 600.0
#: With a timeout, a batch is expected to take at most this share of it.
_SHARE_OF_TIMEOUT = 0.2


class Dispatcher:
    def __init__(
        self,
        stage: StageSpec,
        slots: Sequence[WorkerSlot],
        scheduler: Scheduler,
        timeout: float | None = None,
    ) -> None:
        self.slots = slots
        self.batches: list[Batch] = []
        self.unfinished = stage.count
        self._scheduler = scheduler
        self._timeout = timeout
        self._queue = JobQueue(stage, range(stage.count))
        self._reserved = {
            slot: JobQueue(stage, self._queue.take(slot.limits.reserved, math.inf))
            for slot in slots
            if slot.limits.reserved and self._queue
        }
        self._scheduled = [slot for slot in slots if not slot.limits.reserved]
        scheduler.start(self._queue, self._scheduled)

    @property
    def is_stuck(self) -> bool:
        """Jobs wait, and no device is left to take them."""
        return bool(self._queue) and not any(slot.is_in for slot in self._scheduled)

    def request(self, slot: WorkerSlot, now: float) -> Batch | None:
        """None if there is nothing for this device until something else happens."""
        queue = self._reserved.get(slot) if slot.limits.reserved else self._queue
        if not queue or not slot.is_in or len(slot.batches) >= slot.limits.depth:
            return None
        if queue.stage.in_order and queue.first != queue.stage.count - self.unfinished:
            return None
        size = len(queue) if slot.limits.reserved else self._scheduler.size(slot)
        if not size:
            return None
        if self._timeout and self._timeout < math.inf:
            in_time = slot.record.jobs_per_second * self._timeout * _SHARE_OF_TIMEOUT
            size = min(size, max(1, int(in_time)))
        batch = Batch(slot.name, queue.take(min(size, slot.limits.jobs), slot.limits.memory), now)
        if not slot.batches:
            slot.since = now
        slot.batches.append(batch)
        self.batches.append(batch)
        if not slot.limits.reserved:
            self._scheduler.dealt(slot, batch, now)
        return batch

    def claim(self, slot: WorkerSlot, batch: Batch) -> bool:
        """Whether to apply the batch's results, and then `finish` it. If not, they came late."""
        if batch.state is BatchState.RUNNING:
            batch.state = BatchState.CLAIMED
            return True
        slot.batches.remove(batch)
        return False

    def finish(self, slot: WorkerSlot, batch: Batch, now: float) -> None:
        batch.state, batch.ended = BatchState.APPLIED, now
        slot.batches.remove(batch)
        slot.since = now
        slot.record.add(len(batch.jobs), batch.phases)
        self.unfinished -= len(batch.jobs)
        if not slot.limits.reserved:
            self._scheduler.finished(slot, batch, now)

    def lose(self, slot: WorkerSlot, why: str, now: float) -> None:
        """The device has failed or hung."""
        slot.lost = slot.lost or why
        if not any(other.is_in for other in self._scheduled):
            for other in self._scheduled:
                other.overtaken = False
        if reserved := self._reserved.get(slot):
            self._queue.give_back(reserved.take(len(reserved), math.inf))
        self._take_back(slot, now)

    def watch(self, now: float) -> float:
        """Takes jobs back from devices that are too late. Returns when to look again."""
        has_idle = any(slot.is_in and not slot.batches for slot in self._scheduled)
        if not has_idle and self._timeout is None:
            return math.inf
        alarm = math.inf
        for slot in self.slots:
            if slot.is_in and any(batch.state is not BatchState.CLAIMED for batch in slot.batches):
                deadline = self._timeout or self._deadline(slot)
                if now >= slot.since + deadline:
                    self.lose(slot, f"hung: no result in {deadline:.3g} s", now)
                    return now
                overtaking = math.inf
                if has_idle and not slot.limits.reserved:
                    overtaking = self._scheduler.overtaking_time(slot, now)
                if now >= overtaking:
                    self._scheduler.overtaken(slot, now)
                    slot.overtaken = True
                    self._take_back(slot, now)
                    return now
                alarm = min(alarm, slot.since + deadline, overtaking)
        return alarm

    def _deadline(self, slot: WorkerSlot) -> float:
        """A simulator is slow by nature, and itself notices when its hardware hangs."""
        if slot.limits.reserved:
            return math.inf
        rates = [other.record.jobs_per_second for other in (slot, *self._scheduled)]
        if not any(rates):
            return _BLIND_DEADLINE_SECONDS
        jobs = sum(len(batch.jobs) for batch in slot.batches)
        return max(_DEADLINE_SECONDS, _DEADLINE_FACTOR * jobs / next(filter(None, rates)))

    def _take_back(self, slot: WorkerSlot, now: float) -> None:
        for batch in reversed(slot.running):
            batch.state, batch.ended = BatchState.GIVEN_BACK, now
            self._queue.give_back(batch.jobs)
        self._scheduler.changed(now)
