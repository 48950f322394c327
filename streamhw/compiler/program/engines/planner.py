"""How an engine comes into a plan, and what the engines share: the FCAs and the block RAM."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from streamhw.compiler.choices import Room, Schedule
from streamhw.compiler.program.analysis.costs import ROW, TASK, typical, typical_points
from streamhw.compiler.program.analysis.streams import grouped, stride_along
from streamhw.compiler.program.plan import Engine, EngineTask
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Index, Named, Variable, index
from streamhw.operators.base import Target

#: Of a task. Beside an engine that has the FCAs, it gets no more than a port's word can feed.
MOST_LANES, LANES_BESIDE_AN_ENGINE = 128, 16
#: Of the block RAM, for all engines and banks. The planning margin is 80%, and queues need some.
_ALL_SHARES = 0.75
#: A pipeline is built beside the ordinary tasks, so it must be so much faster than they.
WORTH = 1.3
#: Those tasks get at most this share of its FCAs.
STANDBY_SHARE = 0.25

Work = TypeVar("Work")
AnyEngine = TypeVar("AnyEngine", bound=Engine)


@dataclass
class Resources:
    """What a program is planned for, and what the engines so far have left of that."""

    #: As the passes left it.
    program: s.Program
    fcas: int
    fold: int
    target: Target
    schedule: Schedule
    room: Room
    most_lanes: int = MOST_LANES
    #: The lanes of the nests that only run in a call which does not fit their engine.
    standby: dict[s.Statement, int] = field(default_factory=dict)
    engines: set[Engine] = field(default_factory=set)

    @property
    def lanes(self) -> int:
        return min(self.fcas, self.most_lanes)

    @property
    def ordinary(self) -> set[s.Statement]:
        """The program's own statements that no pipeline has taken."""
        return set(s.walk(self.program.body)) - self.standby.keys()

    def ram_bits(self, share: float) -> float:
        """That share of the block RAM, or what is left."""
        left = _ALL_SHARES * self.room.ram_bits - sum(each.ram_bits for each in self.engines)
        return max(0, min(share * self.room.ram_bits, left))

    def moving(self, sizes: Sequence[float]) -> float:
        """The cycles that the memory takes for streams of so many bytes."""
        seconds = max(sum(sizes) / self.room.memory_bytes, max(sizes) / self.room.port_bytes)
        return seconds * 1e6 * self.target.mhz

    def as_a_task(self, nest: s.Nest, lanes: int) -> tuple[float, float]:
        """Its rough cycles and its bytes."""
        examples = self.program.examples

        def size(group: Sequence[s.Element]) -> float:
            moving = (axis for axis in nest.axes if stride_along(group[0], axis) != ZERO)
            parts = len({each.part for each in group})
            return parts * s.bytes_of(group[0].type) * typical_points(moving, examples)

        ways = s.elements_read(nest), s.elements_written(nest)
        sizes = [size(group) for way in ways for group in grouped(way)] or [0]
        beats = math.ceil(math.prod(typical(n, examples) for _, n in nest.axes[-1:]) / lanes)
        streaming = typical_points(nest.axes[:-1], examples) * max(ROW, self.fold * beats)
        return max(streaming, self.moving(sizes)) + TASK, sum(sizes)


class EnginePlanner(ABC):
    """For one kind of engine. It adds those that it shapes to the resources' `engines`."""

    #: Of the block RAM, the most that they take unless a schedule asks for more.
    ram_share: ClassVar[float]

    def __init__(self, given: Resources) -> None:
        self.given = given

    def rewritten(self, program: s.Program) -> s.Program:
        """With the statements that they will run. Nests that it leaves stay the same objects."""
        return program

    @abstractmethod
    def tasks(self, program: s.Program) -> Iterator[EngineTask]:
        """For the program as the hardware runs it."""


class PipelinePlanner(EnginePlanner):
    """Each engine stands for a loop around copies of its nests. Those stand by for other calls."""

    def __init__(self, given: Resources) -> None:
        super().__init__(given)
        self._loops: dict[Variable, tuple[Engine, Mapping[Variable, Node]]] = {}

    def tasks(self, program: s.Program) -> Iterator[EngineTask]:
        for each in s.walk(program.body):
            if isinstance(each, s.For) and each.axis.variable in self._loops:
                yield EngineTask(each, *self._loops[each.axis.variable])

    def _shared_out(
        self, works: Sequence[Work], best: Callable[[Work, int, float], AnyEngine | None]
    ) -> list[AnyEngine]:
        """Those that gain from a pipeline have equal parts of the FCAs and of the RAM."""
        fcas, ram_bits = self.given.fcas, self.given.ram_bits(self.ram_share)
        found = {each: engine for each in works if (engine := best(each, fcas, ram_bits))}
        if (parts := len(found)) < 2:
            return list(found.values())
        return list(filter(None, (best(e, max(1, fcas // parts), ram_bits / parts) for e in found)))


def named(label: str, count: Index) -> Index:
    return index(Named("max", (count, ZERO), label)) if count.atoms else count
