"""A device's place in one stage, and the batches that it holds. Both clocks use these."""

import math
from dataclasses import dataclass, field
from enum import Enum

from streamhw.tools.distribute.history import Phases, Record
from streamhw.tools.distribute.jobs import StageSpec, Unfit, fitting

#: One batch going up, one being computed and one coming down.
OVERLAPPED_BATCHES = 3


@dataclass(frozen=True)
class Limits:
    """What a device can take of one stage."""

    #: Jobs and bytes in one batch.
    jobs: int
    memory: float
    #: Batches at once.
    depth: int = 1
    #: If not zero, it is dealt just so many jobs, and the scheduler does not know of it.
    reserved: int = 0

    @staticmethod
    def of(
        stage: StageSpec, memory: float, overlaps: bool, most: int | None = None, reserved: int = 0
    ) -> "Limits":
        """Job 0 is the largest. Transfers overlap only where there is room for that."""
        needed = stage.footprint(range(1))
        if needed > memory:
            raise Unfit(f"one job takes {needed:,} bytes, and its memory is {memory:,.0f}")
        if stage.in_order:
            return Limits(1, memory, reserved=reserved)
        depth = OVERLAPPED_BATCHES if overlaps and OVERLAPPED_BATCHES * needed <= memory else 1
        jobs = fitting(stage, range(min(most or stage.count, stage.count)), memory / depth)
        return Limits(len(jobs), memory / depth, depth, reserved)


class BatchState(Enum):
    RUNNING = "running"
    #: Its results are being applied, so it can no longer be taken back.
    CLAIMED = "claimed"
    APPLIED = "applied"
    GIVEN_BACK = "given back"


@dataclass(eq=False, slots=True)
class Batch:
    device: str
    jobs: range
    issued: float
    ended: float = math.inf
    state: BatchState = BatchState.RUNNING
    #: When each of its phases began and ended.
    spans: list[tuple[float, float]] = field(default_factory=list)

    @property
    def phases(self) -> Phases:
        return tuple(end - start for start, end in self.spans)


@dataclass(eq=False)
class WorkerSlot:
    name: str
    #: Devices of one group are alike.
    group: str
    limits: Limits
    record: Record
    #: Those that the device has not handed in, even if their jobs were taken back.
    batches: list[Batch] = field(default_factory=list)
    #: When it last began or finished work.
    since: float = 0.0
    #: Why it is out for the rest of the run.
    lost: str = ""
    #: Out for this stage, unless the others are lost.
    overtaken: bool = False

    @property
    def is_in(self) -> bool:
        return not (self.lost or self.overtaken)

    @property
    def running(self) -> list[Batch]:
        return [batch for batch in self.batches if batch.state is BatchState.RUNNING]
