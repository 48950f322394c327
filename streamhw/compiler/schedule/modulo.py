"""Modulo scheduling: when each operation runs, and on which unit.

The graph of one FCA has no cycles, since recurrences stand in stateful units. So every interval can
be met, with `ceil(operations / ii)` units of each kind, by list scheduling.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from streamhw.compiler.schedule.datapath import StatefulUnit
from streamhw.compiler.schedule.stateful import Rom, SpanMask, Table
from streamhw.ir.nodes import Extract, Node, Rate
from streamhw.operators.base import Operator

#: The share of a cycle's logic that may come before a multiplexer or an output.
_EXIT_SHARE = 0.4


def is_item(value: Node) -> bool:
    """Whether it comes from an input port."""
    return isinstance(value, Extract) and value.rate is Rate.STREAM


def is_parameter(value: Node) -> bool:
    """Whether it comes from a parameter register."""
    return isinstance(value, Extract) and value.rate is Rate.PARAMETER


@dataclass(eq=False)
class ScheduledOp:
    part: Operator | StatefulUnit
    operands: tuple[Node, ...]
    results: tuple[Node, ...]
    time: int = 0
    #: Which of the part's shared units runs it; None for a unit of its own.
    unit: int | None = None

    @property
    def latency(self) -> int:
        return self.part.latency + (self.unit is not None)

    @property
    def chain_ns(self) -> float:
        """The logic that it adds to the cycle in which its operands are read."""
        return self.part.delay_ns if isinstance(self.part, Operator) and self.is_chained else 0.0

    @property
    def is_chained(self) -> bool:
        return isinstance(self.part, Operator) and self.part.latency == 0

    @property
    def kind(self) -> str | StatefulUnit | None:
        """Tasks of one kind can share a unit. A combinational one costs less than its sharing."""
        if isinstance(self.part, Operator):
            return None if self.is_chained else self.part.module_name
        return self.part if isinstance(self.part, Rom | Table) else None


def units_needed(tasks: Sequence[ScheduledOp], ii: int) -> dict[str | StatefulUnit | None, int]:
    """Of each kind that can be shared."""
    counts = Counter(task.kind for task in tasks if task.kind is not None)
    return {kind: math.ceil(count / ii) for kind, count in counts.items()}


@dataclass
class ModuloSchedule:
    """Sets `time` and `unit` of the tasks, which come operands first."""

    tasks: Sequence[ScheduledOp]
    outputs: Sequence[Node]
    ii: int
    #: The logic that fits between two registers.
    logic_ns: float
    least_latency: int
    latency: int = field(init=False)

    def __post_init__(self) -> None:
        self.producers = {result: task for task in self.tasks for result in task.results}
        self.readers: dict[Node, list[ScheduledOp]] = defaultdict(list)
        for task in self.tasks:
            for operand in task.operands:
                self.readers[operand].append(task)
        self._is_output = set(self.outputs)
        self._arrival_ns: dict[Node, float] = {}
        self._place_early()
        self._steady: set[Node] = set()
        for task in self.tasks:
            unshared_operator = task.unit is None and isinstance(task.part, Operator)
            if unshared_operator and all(map(self.is_steady, task.operands)):
                self._steady.update(task.results)
        for task in reversed(self.tasks):
            self._move_later(task)

    def ready(self, value: Node) -> int:
        task = self.producers.get(value)
        return task.time + task.latency if task else 0

    def is_steady(self, value: Node) -> bool:
        """Valid in every cycle from the one in which it is ready."""
        return value in self._steady if value in self.producers else not is_item(value)

    def _arrival(self, value: Node) -> float:
        # What comes from a port is registered before anything reads it.
        return math.inf if is_item(value) else self._arrival_ns.get(value, 0.0)

    def _earliest(self, operands: Sequence[Node], latest_arrival_ns: float) -> int:
        late = max(0.0, latest_arrival_ns)
        return max(
            (self.ready(each) + (self._arrival(each) > late) for each in operands), default=0
        )

    def _place_early(self) -> None:
        counts = Counter(task.kind for task in self.tasks)
        units = {
            kind: [_SharedUnit() for _ in range(needed)]
            for kind, needed in units_needed(self.tasks, self.ii).items()
            if needed < counts[kind]
        }
        exit_ns = _EXIT_SHARE * self.logic_ns
        for task in self._longest_path_first():
            if task.kind in units:
                self._share(task, units[task.kind], self._earliest(task.operands, exit_ns))
            elif task.is_chained:
                room_ns = self.logic_ns - task.chain_ns
                task.time = self._earliest(task.operands, room_ns)
                now = [each for each in task.operands if self.ready(each) == task.time]
                arrival = max(map(self._arrival, now), default=0.0) + task.chain_ns
                self._arrival_ns[task.results[0]] = arrival
            else:
                task.time = self._earliest(task.operands, 0.0)
        # With no least latency the outputs go straight into registers.
        last_ns = exit_ns if self.least_latency else math.inf
        self.latency = max(self.least_latency, self._earliest(self.outputs, last_ns))

    def _longest_path_first(self) -> list[ScheduledOp]:
        height: dict[ScheduledOp, int] = {}
        for task in reversed(self.tasks):
            after = (height[reader] for each in task.results for reader in self.readers[each])
            height[task] = task.part.latency + max(after, default=0)
        return sorted(self.tasks, key=lambda task: -height[task])

    def _share(self, task: ScheduledOp, units: list["_SharedUnit"], time: int) -> None:
        while not (free := [unit for unit in units if time % self.ii not in unit.phases]):
            time += 1
        # A unit that already reads the same sources needs no wider multiplexers.
        feeds = {(place, self._feed(each, time)) for place, each in enumerate(task.operands)}
        chosen = max(free, key=lambda unit: len(feeds & unit.feeds))
        chosen.phases.add(time % self.ii)
        chosen.feeds |= feeds
        task.time, task.unit = time, units.index(chosen)

    def _feed(self, value: Node, time: int) -> object:
        producer = self.producers.get(value)
        if is_parameter(value):
            return Rate.PARAMETER  # They come together, from a coefficient RAM.
        if producer is None or producer.unit is None:
            return value
        return producer.kind, producer.unit, time - self.ready(value)

    def reads(self, value: Node) -> list[int]:
        times = [reader.time for reader in self.readers[value]]
        return [*times, self.latency] if value in self._is_output else times

    def _move_later(self, task: ScheduledOp) -> None:
        """Runs a task as late as it can if its operands are cheaper to keep than its results."""
        needed = [result for result in task.results if self.reads(result)]
        if isinstance(task.part, SpanMask) or any(map(self.is_steady, needed)):
            return
        first_read = min(min(self.reads(result)) for result in needed)
        # Logic keeps a register behind it, so that no chain grows longer.
        shift = first_read - task.time - task.latency - (task.chain_ns > 0)
        if task.unit is not None:
            shift -= shift % self.ii
        saved = shift * sum(result.type.width for result in needed)
        spent = sum(
            operand.type.width * max(0, task.time + shift - max(self.reads(operand)))
            for operand in dict.fromkeys(task.operands)
            if not self.is_steady(operand)
        )
        if shift > 0 and saved >= spent:
            task.time += shift


@dataclass(eq=False)
class _SharedUnit:
    phases: set[int] = field(default_factory=set)
    feeds: set[tuple[int, object]] = field(default_factory=set)
