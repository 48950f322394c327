"""What is shared out: a workload, its stages of primitive jobs, and their queue."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

from streamhw.ir.cpu.evaluator import Array
from streamhw.ir.graph import Graph

#: From arguments to results. It leaves the arguments as they are, so a job can be run again.
Function: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class Unfit(Exception):
    """Why a device cannot take part in a stage."""


@dataclass(frozen=True)
class Method:
    name: str
    function: Function


class Routine(ABC):
    """A stage's computation, for each kind of device. It holds no data, and can be pickled."""

    #: The name of the module that holds a user's code, if any does.
    users_module = ""

    @abstractmethod
    def on_cpu(self, engine: str) -> Method: ...

    @abstractmethod
    def on_gpu(self, cupy: ModuleType, number: int) -> Method:
        """For the GPU of this number, which is current. The function is one of CuPy arrays."""

    @abstractmethod
    def hardware(self) -> Graph:
        """What the FPGA is built from."""

    def on_fpga(self, hardware: Function) -> Function:
        return hardware


@dataclass(frozen=True)
class Task:
    """One call of a stage's routine, for some neighbouring jobs."""

    arguments: list[Array]
    #: Puts the results in their place. Calls of other jobs may be applied at the same time.
    apply: Callable[[list[Array]], None]


@dataclass(eq=False)
class StageSpec:
    """All that scheduling needs to know of a stage."""

    name: str
    count: int
    #: Stages with one key take the same time for a job, and so share their history.
    key: str = ""
    #: Bytes of arguments and results: for each job, and once for a batch.
    job_bytes: int = 0
    batch_bytes: int = 0
    #: A CPU core is faster on batches that stay in its cache.
    cpu_batch: int | None = None
    #: Each job needs the results of the one before.
    in_order: bool = False
    is_last: bool = True

    def footprint(self, jobs: range) -> int:
        """The bytes that a device holds for a batch."""
        return self.batch_bytes + len(jobs) * self.job_bytes


class Stage(StageSpec, ABC):
    """Primitive jobs, numbered from 0."""

    routine: Routine
    #: At most, for the values between a job's arguments and results, if each is a whole array.
    working_bytes = 0
    #: What a job may raise for its data, on any device.
    errors: tuple[type[Exception], ...] = ()

    def begin(self) -> None:
        """Called once the stage before has ended."""

    @abstractmethod
    def calls(self, jobs: range) -> list[Task]:
        """The routine's calls for a batch, with as many jobs in each as can go together."""

    @abstractmethod
    def hardware_calls(self, jobs: int) -> list[tuple[int, int]]:
        """What a batch asks of the FPGA: pairs of a number of calls and the length of each."""


class Workload(ABC):
    name: str
    stages: Sequence[Stage]
    #: How the work was split, and what follows from that.
    notes: Sequence[str] = ()
    #: What the work itself may raise for its data, on any device.
    errors: tuple[type[Exception], ...] = ()

    @abstractmethod
    def results(self) -> list[Array]:
        """Once every stage has ended."""


def fitting(stage: StageSpec, jobs: range, memory: float) -> range:
    """As many of the first jobs as fit into so many bytes."""
    if stage.footprint(jobs) <= memory:
        return jobs
    fits, too_many = 0, len(jobs)
    while too_many - fits > 1:
        middle = (fits + too_many) // 2
        if stage.footprint(jobs[:middle]) <= memory:
            fits = middle
        else:
            too_many = middle
    return jobs[:fits]


class JobQueue:
    """Holds runs of job numbers, so that its work does not grow with the number of jobs."""

    def __init__(self, stage: StageSpec, jobs: range) -> None:
        self.stage = stage
        self._runs = deque([jobs] if jobs else [])
        self._length = len(jobs)

    def __len__(self) -> int:
        return self._length

    @property
    def first(self) -> int:
        return self._runs[0].start

    def take(self, most: int, memory: float) -> range:
        """A batch of up to `most` neighbours that fits the memory."""
        run = self._runs.popleft()
        batch = fitting(self.stage, run[:most], memory)
        if len(batch) < len(run):
            self._runs.appendleft(run[len(batch) :])
        self._length -= len(batch)
        return batch

    def give_back(self, jobs: range) -> None:
        """They go first: if their data is at fault, that shows at once."""
        self._length += len(jobs)
        if self._runs and self._runs[0].start == jobs.stop:
            jobs = range(jobs.start, self._runs.popleft().stop)
        self._runs.appendleft(jobs)
