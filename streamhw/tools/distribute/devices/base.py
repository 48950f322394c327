"""What the clocks need of a device and of its model, and the CPU worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamhw.tools.distribute.history import Phases
from streamhw.tools.distribute.jobs import Array, Stage
from streamhw.tools.distribute.slots import Limits

ENGINES = ("auto", "numpy", "native")


def _as_it_is(arrays: Any) -> Any:
    return arrays


@dataclass(frozen=True)
class Session:
    """A device, ready for one stage. Each step returns once its work is done.

    If the device overlaps transfers, the three steps run at once, on different calls.
    """

    method: str
    compute: Callable[[Any], Any]
    upload: Callable[[list[Array]], Any] = _as_it_is
    download: Callable[[Any], list[Array]] = _as_it_is


@dataclass(eq=False)
class Worker(ABC):
    name: str
    description: str
    #: The most bytes of arguments and results that it holds at once.
    memory: int

    kind = ""
    overlaps = False

    @property
    def identity(self) -> str:
        """Its name in the history."""
        return f"{self.name}: {self.description}"

    @property
    def group(self) -> str:
        """The same for devices that are alike."""
        return self.kind

    def limits(self, stage: Stage) -> Limits:
        return Limits.of(stage, self.memory, self.overlaps)

    @abstractmethod
    def open(self, stage: Stage) -> Session:
        """Compiles what the stage needs. Raises Unfit."""


@dataclass(frozen=True)
class WorkerModel:
    """A device at one stage."""

    #: The time of a batch of so many jobs.
    phases: Callable[[int], Phases]
    limits: Limits
    #: Models of one group are alike.
    group: str = ""
    origin: str = ""


@dataclass(eq=False)
class CpuWorker(Worker):
    engine: str = "auto"

    kind = "cpu"

    @property
    def identity(self) -> str:
        """Workers are not tied to cores, so what one has learned holds for all."""
        return f"{self.kind}: {self.description}"

    def limits(self, stage: Stage) -> Limits:
        return Limits.of(stage, self.memory, self.overlaps, stage.cpu_batch)

    def open(self, stage: Stage) -> Session:
        method = stage.routine.on_cpu(self.engine)
        return Session(method.name, method.function)
