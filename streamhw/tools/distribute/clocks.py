"""The two clocks that drive a dispatcher: real devices in wall time, and models in virtual time."""

import heapq
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from streamhw.tools.distribute.devices import Session, Worker, WorkerModel
from streamhw.tools.distribute.dispatcher import Dispatcher
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.jobs import Stage
from streamhw.tools.distribute.slots import Batch, WorkerSlot

_WATCH_SECONDS, _RETRY_SECONDS = 0.05, 1e-4
#: After Ctrl-C, the time that devices get to finish their calls.
_WINDING_DOWN_SECONDS = 5.0


class Clock(ABC):
    name: str
    #: The lateness, in seconds, that says nothing of a device.
    jitter: float
    #: How often an exhaustive search may run a stage.
    most_trials: int

    def __init__(self, devices: Iterable[str]) -> None:
        self.devices = list(devices)
        #: By device, how it computes, or where its model is from.
        self.methods: dict[str, str] = {}

    @abstractmethod
    def prepare(self, device: str, stage: Any, history: History) -> Callable[[], WorkerSlot]:
        """Readies a device for the stage, and gives a maker of its slot. Raises Unfit."""

    @abstractmethod
    def drive(self, stage: Any, dispatcher: Dispatcher, is_trial: bool) -> float:
        """Runs until the stage is done or stuck, and gives the seconds. A trial changes nothing."""


class RealClock(Clock):
    """Wall time: threads ask the dispatcher for batches, and run them on devices."""

    name, jitter, most_trials = "real", 0.1, 24

    def __init__(self, devices: Sequence[Worker]) -> None:
        self._devices = {device.name: device for device in devices}
        super().__init__(self._devices)
        self._sessions: dict[str, Session] = {}
        self.failures: dict[str, Exception] = {}

    def prepare(self, device: str, stage: Stage, history: History) -> Callable[[], WorkerSlot]:
        own = self._devices[device]
        limits = own.limits(stage)
        session = self._sessions[device] = own.open(stage)
        self.methods[device] = session.method
        record = history.record(own.identity, stage, session.method)
        return partial(WorkerSlot, device, own.group, limits, record)

    def drive(self, stage: Stage, dispatcher: Dispatcher, is_trial: bool) -> float:
        return _Drive(stage, dispatcher, is_trial, self.failures).run(self._sessions)


class _RetryingCondition(threading.Condition):
    """A thread that blocks is handed the lock before it has the GIL, so the running thread blocks
    in its turn, and from then on every batch costs several switches. Retrying avoids that."""

    def __enter__(self) -> bool:
        while not self.acquire(blocking=False):
            time.sleep(_RETRY_SECONDS)
        return True


@dataclass
class _Drive:
    stage: Stage
    dispatcher: Dispatcher
    is_trial: bool
    failures: dict[str, Exception]
    #: Guards the dispatcher, and tells waiting threads that something has changed.
    changed: threading.Condition = field(default_factory=_RetryingCondition)
    over: threading.Event = field(default_factory=threading.Event)
    #: A fault of the host's own, from which nothing can recover.
    fault: BaseException | None = None
    started: float = field(default_factory=time.perf_counter)

    def now(self) -> float:
        return time.perf_counter() - self.started

    def run(self, sessions: dict[str, Session]) -> float:
        self.stage.begin()
        threads = []
        try:
            for slot in self.dispatcher.slots:
                engines = [threading.Lock() for _ in range(3)]
                for _ in range(slot.limits.depth):
                    # As daemons, so that a device that hangs cannot keep the process alive.
                    work = partial(self._work, slot, sessions[slot.name], engines)
                    thread = threading.Thread(
                        target=work, name=f"streamhw {slot.name}", daemon=True
                    )
                    threads.append(thread)
                    thread.start()
            self._watch()
        except BaseException:
            self._stop()
            deadline = time.monotonic() + _WINDING_DOWN_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0.0, deadline - time.monotonic()))
            raise
        return self.now()

    def _watch(self) -> None:
        while True:
            with self.changed:
                now = self.now()
                if self.dispatcher.watch(now) <= now or self.dispatcher.is_stuck:
                    self._tell()
            if self.over.wait(_WATCH_SECONDS):
                break
        if self.fault:
            raise self.fault

    def _tell(self) -> None:
        if not self.dispatcher.unfinished or self.dispatcher.is_stuck:
            self.over.set()
        self.changed.notify_all()

    def _stop(self) -> None:
        with self.changed:
            self.over.set()
            self.changed.notify_all()

    def _work(self, slot: WorkerSlot, session: Session, engines: Sequence[threading.Lock]) -> None:
        """A device has a thread for each batch that it can hold. They share its three engines."""
        try:
            while self._serve(slot, session, engines):
                pass
        except BaseException as fault:
            self.fault = fault
            self._stop()

    def _serve(self, slot: WorkerSlot, session: Session, engines: Sequence[threading.Lock]) -> bool:
        with engines[0]:
            batch = self._next_batch(slot)
            if batch is None:
                return False
            calls = self.stage.calls(batch.jobs)
            held = self._step(slot, batch, session.upload, [call.arguments for call in calls])
        with engines[1]:
            held = self._step(slot, batch, session.compute, held)
        with engines[2]:
            held = self._step(slot, batch, session.download, held)
        with self.changed:
            if held is None or self.over.is_set():
                return False
            if not self.dispatcher.claim(slot, batch):
                return True
        if not self.is_trial:
            for call, results in zip(calls, held, strict=True):
                call.apply(results)
        with self.changed:
            batch.spans[-1] = batch.spans[-1][0], self.now()
            self.dispatcher.finish(slot, batch, self.now())
            self._tell()
        return True

    def _next_batch(self, slot: WorkerSlot) -> Batch | None:
        with self.changed:
            while not (self.over.is_set() or slot.lost):
                if batch := self.dispatcher.request(slot, self.now()):
                    return batch
                self.changed.wait()
        return None

    def _step(
        self, slot: WorkerSlot, batch: Batch, step: Callable[[Any], Any], held: list[Any] | None
    ) -> list[Any] | None:
        """One phase of each of the batch's calls. None if the device is lost or the stage over."""
        if held is None:
            return None
        start, done = self.now(), []
        try:
            for each in held:
                if self.over.is_set():
                    return None
                done.append(step(each))
        except Exception as error:
            with self.changed:
                if not self.over.is_set():
                    self.failures[slot.name] = error
                    why = f"failed: {type(error).__name__}: {error}"
                    self.dispatcher.lose(slot, why, self.now())
                    self._tell()
            return None
        batch.spans.append((start, self.now()))
        return done


class VirtualClock(Clock):
    """Events on models of devices. `model_of` takes a name and a stage, and may raise Unfit."""

    name, jitter, most_trials = "virtual", 0.0, 2000

    def __init__(self, devices: Sequence[str], model_of: Callable[[str, Any], WorkerModel]) -> None:
        super().__init__(devices)
        self._model_of = model_of
        self._models: dict[str, WorkerModel] = {}
        #: How far into the next stage an overtaken device is still at work.
        self._busy = dict.fromkeys(devices, 0.0)

    def prepare(self, device: str, stage: Any, history: History) -> Callable[[], WorkerSlot]:
        model = self._models[device] = self._model_of(device, stage)
        self.methods[device] = model.origin
        record = history.record(device, stage)
        return partial(WorkerSlot, device, model.group or device, model.limits, record)

    def drive(self, stage: Any, dispatcher: Dispatcher, is_trial: bool) -> float:
        engines = {slot: [0.0, self._busy[slot.name], 0.0] for slot in dispatcher.slots}
        #: A batch ends, or with None, a link is free for the next.
        events: list[tuple[float, int, WorkerSlot, Batch | None]] = []
        order, now = count(), 0.0
        while dispatcher.unfinished and not dispatcher.is_stuck:
            for slot, free in engines.items():
                while free[0] <= now and (batch := dispatcher.request(slot, now)):
                    self._run(batch, free, now)
                    heapq.heappush(events, (free[-1], next(order), slot, batch))
                    if slot.limits.depth > 1:
                        heapq.heappush(events, (free[0], next(order), slot, None))
            now = min(dispatcher.watch(now), events[0][0] if events else math.inf)
            if now == math.inf:
                break
            while events and events[0][0] <= now:
                _, _, slot, batch = heapq.heappop(events)
                if batch and dispatcher.claim(slot, batch):
                    dispatcher.finish(slot, batch, now)
        if not is_trial:
            self._busy |= {slot.name: max(0.0, free[1] - now) for slot, free in engines.items()}
        return now

    def _run(self, batch: Batch, free: list[float], now: float) -> None:
        for phase, seconds in enumerate(self._models[batch.device].phases(len(batch.jobs))):
            start = max(now, free[phase])
            free[phase] = now = start + seconds
            batch.spans.append((start, now))
