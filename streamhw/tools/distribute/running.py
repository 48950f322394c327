"""Runs stages one after another under a scheduler, on either clock, and logs what happened."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from streamhw.tools.distribute import schedulers
from streamhw.tools.distribute.clocks import Clock
from streamhw.tools.distribute.dispatcher import Dispatcher
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.jobs import StageSpec, Unfit
from streamhw.tools.distribute.schedulers import (
    BestSizes,
    FirstComeFirstServed,
    Scheduler,
    SelfTuning,
    search,
)
from streamhw.tools.distribute.slots import Batch, BatchState, WorkerSlot
from streamhw.util.errors import InputError, StreamhwError
from streamhw.util.progress import working
from streamhw.util.wording import counted

_NONE = "There is none: ask for at least one CPU worker."


class NoDeviceFits(InputError):
    """No device can take even one job of a stage."""


class NoDeviceLeft(StreamhwError):
    """Jobs remain, and every device that could take them has failed or hung."""


@dataclass(frozen=True)
class StageLog:
    name: str
    count: int
    seconds: float
    batches: list[Batch]
    #: The bytes of the largest batch.
    footprint: int
    search: BestSizes | None = None


@dataclass
class RunLog:
    """What each device did. `seconds` leaves out compiling, and the trials of a search."""

    clock: str
    scheduler: str
    devices: list[str]
    #: By device, how it computed, or where its model is from.
    methods: dict[str, str]
    seconds: float = 0.0
    stages: list[StageLog] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def applied(self) -> list[Batch]:
        return [b for stage in self.stages for b in stage.batches if b.state is BatchState.APPLIED]

    @property
    def jobs(self) -> dict[str, int]:
        """By device, the primitive jobs whose results were applied."""
        jobs = Counter(dict.fromkeys(self.devices, 0))
        for batch in self.applied:
            jobs[batch.device] += len(batch.jobs)
        return dict(jobs)

    def as_json(self) -> dict[str, Any]:
        return {
            "clock": self.clock,
            "scheduler": self.scheduler,
            "seconds": self.seconds,
            "jobs": self.jobs,
            "methods": self.methods,
            "stages": [
                {
                    "name": stage.name,
                    "jobs": stage.count,
                    "batches": len(stage.batches),
                    "largest_batch_bytes": stage.footprint,
                    "seconds": stage.seconds,
                    "search": stage.search and vars(stage.search),
                }
                for stage in self.stages
            ],
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return f"<run of {self.seconds:.3g} s on the {self.clock} clock: {self.jobs}>"


def check_choices(scheduler: str, timeout: float | None) -> None:
    if scheduler not in schedulers.NAMES:
        raise InputError(f"scheduler is {scheduler!r}: use one of {', '.join(schedulers.NAMES)}")
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise InputError(f"timeout is {timeout!r}, but must be a number of seconds above 0")


def run_stages(
    stages: Sequence[StageSpec],
    clock: Clock,
    history: History,
    scheduler: str = "tuning",
    timeout: float | None = None,
) -> RunLog:
    runner = _Runner(
        clock, history, timeout, RunLog(clock.name, scheduler, clock.devices, clock.methods)
    )
    for stage in stages:
        runner.run_stage(stage, f" in {stage.name}" if len(stages) > 1 else "")
    return runner.run


@dataclass
class _Runner:
    clock: Clock
    history: History
    timeout: float | None
    run: RunLog
    lost: dict[str, str] = field(default_factory=dict)

    def run_stage(self, stage: StageSpec, where: str) -> None:
        makers = self._prepare(stage, where)
        scheduler, found = self._scheduler(stage, makers)
        with working(f"Running {stage.name}"):
            dispatcher, seconds = self._attempt(stage, makers, scheduler, is_trial=False)
        self._remark(stage, dispatcher, where)
        footprint = max(stage.footprint(batch.jobs) for batch in dispatcher.batches)
        log = StageLog(stage.name, stage.count, seconds, dispatcher.batches, footprint, found)
        self.run.stages.append(log)
        self.run.seconds += seconds

    def _prepare(self, stage: StageSpec, where: str) -> dict[str, Callable[[], WorkerSlot]]:
        makers, reasons = {}, []
        for device in self.clock.devices:
            try:
                if device not in self.lost:
                    makers[device] = self.clock.prepare(device, stage, self.history)
            except Unfit as why:
                reasons.append(f"{device} takes no part{where}: {why}")
        if not makers and not self.lost:
            raise NoDeviceFits(
                "\n".join([f"no device can run {stage.name}", *(reasons or [_NONE])])
            )
        self.run.notes += [f"{reason}." for reason in reasons]
        return makers

    def _scheduler(
        self, stage: StageSpec, makers: dict[str, Callable[[], WorkerSlot]]
    ) -> tuple[Scheduler, BestSizes | None]:
        if self.run.scheduler == "tuning":
            return SelfTuning(self.clock.jitter), None
        if self.run.scheduler == "fcfs":
            return FirstComeFirstServed(), None
        with working(f"Searching for the best split of {stage.name}"):
            found = search(
                [make() for make in makers.values()],
                lambda candidate: self._attempt(stage, makers, candidate, is_trial=True)[1],
                self.clock.most_trials,
            )
        return FirstComeFirstServed(found.sizes), found

    def _attempt(
        self,
        stage: StageSpec,
        makers: dict[str, Callable[[], WorkerSlot]],
        scheduler: Scheduler,
        is_trial: bool,
    ) -> tuple[Dispatcher, float]:
        slots = [make() for device, make in makers.items() if device not in self.lost]
        if is_trial:
            slots = [slot for slot in slots if not slot.limits.reserved]
        dispatcher = Dispatcher(stage, slots, scheduler, self.timeout)
        seconds = self.clock.drive(stage, dispatcher, is_trial)
        for slot in slots:
            if slot.lost:
                self.lost[slot.name] = slot.lost
                self.run.notes.append(f"{slot.name} gave its jobs back. It {slot.lost}")
        if dispatcher.unfinished:
            problem = f"no device is left for {counted(dispatcher.unfinished, 'job')}"
            reasons = [f"{device} {why}" for device, why in self.lost.items()]
            raise NoDeviceLeft("\n".join([f"{problem} of {stage.name}", *reasons]))
        return dispatcher, seconds

    def _remark(self, stage: StageSpec, dispatcher: Dispatcher, where: str) -> None:
        notes, slots = self.run.notes, [slot for slot in dispatcher.slots if not slot.lost]
        late = [slot.name for slot in slots if slot.overtaken]
        notes += [f"{name} was late{where}, so the others took its jobs." for name in late]
        if stage.count < len(dispatcher.slots):
            return
        # CPU workers share a record, and stand or fall together.
        dealt = {batch.device for batch in dispatcher.batches}
        used = {slot.record for slot in dispatcher.slots if slot.name in dealt}
        for slot in slots:
            is_known = slot.record.samples or slot.record.outrun
            if is_known and slot.record not in used and self.run.scheduler != "fcfs":
                notes.append(f"{slot.name} is left out{where}: it would not save time.")
        for record in {slot.record for slot in slots}:
            record.note_run(record in used)
