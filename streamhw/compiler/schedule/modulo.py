"""Modulo scheduling: when each operation runs, and on which unit.

The graph of one FCA has no cycles, since recurrences stand in stateful units. So every interval can
be met, with `ceil(operations / ii)` units of each kind, by list scheduling. The operations
that have units of their own then move to where the fewest bits have to wait.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from streamhw.compiler.schedule.datapath import (
    NEARBY_LUTS,
    CoefficientRam,
    Datapath,
    Line,
    Literal,
    Register,
    StatefulUnit,
    Tap,
    Unit,
    Use,
    Wire,
)
from streamhw.compiler.schedule.registers import cheapest_times, line_price, ram_spans
from streamhw.compiler.schedule.stateful import Relay, Rom, SpanMask, Table
from streamhw.ir.nodes import Constant, Extract, Node, Rate, apply
from streamhw.operators.base import Operator
from streamhw.util.integers import ceil_div
from streamhw.util.names import identifier

#: The share of a cycle's logic that may come before a multiplexer or an output.
_EXIT_SHARE = 0.4

#: Fewer parameters than this are cheaper as registers and a multiplexer.
_LEAST_FOR_A_RAM = 3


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


def with_relays(tasks: Sequence[ScheduledOp]) -> list[ScheduledOp]:
    """Where a stream's readers are large and many, each few get it from a register of their own."""

    def luts(task: ScheduledOp) -> float:
        return task.part.cost.lut if isinstance(task.part, Operator) and task.part.latency else 0

    def streams(task: ScheduledOp) -> Iterator[Node]:
        operands = dict.fromkeys(task.operands if luts(task) else ())
        return (each for each in operands if each.rate is Rate.STREAM)

    reach: dict[Node, float] = defaultdict(float)
    for task in tasks:
        for value in streams(task):
            reach[value] += min(luts(task), NEARBY_LUTS)
    relayed, copies, served = [], dict[Node, Node](), dict[Node, float]()
    for task in tasks:
        far = [value for value in streams(task) if reach[value] > 2 * NEARBY_LUTS]
        for value in far:
            if value not in copies or served[value] + luts(task) > NEARBY_LUTS:
                copies[value], served[value] = apply("convert", value.type, value), 0
                widths = (value.type.width,)
                relayed.append(ScheduledOp(Relay(widths, widths), (value,), (copies[value],)))
            served[value] += luts(task)
        operands = tuple(copies[each] if each in far else each for each in task.operands)
        relayed.append(replace(task, operands=operands) if far else task)
    return relayed


@dataclass
class ModuloSchedule:
    """Sets `time` and `unit` of the tasks, which come operands first."""

    tasks: Sequence[ScheduledOp]
    outputs: Sequence[Node]
    ii: int
    #: The logic that fits between two registers.
    logic_ns: float
    least_latency: int
    family: str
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
        self._minimise_registers()

    def ready(self, value: Node) -> int:
        task = self.producers.get(value)
        return task.time + task.latency if task else 0

    def departures(self) -> list[tuple[Node, int]]:
        """Each of the datapath's outputs, with its time."""
        return [(output, self.latency) for output in self.outputs]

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
                continue
            task.time = self._earliest(task.operands, self._room_ns(task))
            if task.is_chained:
                now = [each for each in task.operands if self.ready(each) == task.time]
                arrival = max(map(self._arrival, now), default=0.0) + task.chain_ns
                self._arrival_ns[task.results[0]] = arrival
        self.latency = max(self.least_latency, self._earliest(self.outputs, self._room_ns(None)))

    def _room_ns(self, reader: ScheduledOp | None) -> float:
        """For logic ahead of it in its own cycle. None stands for the outputs."""
        if reader is None and not self.least_latency:
            return math.inf  # They go straight into registers.
        if reader is None or reader.unit is not None:
            return max(0.0, _EXIT_SHARE * self.logic_ns)
        return max(0.0, self.logic_ns - reader.chain_ns) if reader.is_chained else 0.0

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

    def _minimise_registers(self) -> None:
        """The linear program takes a line's length for its price, so the true price decides."""
        free = [task for task in self.tasks if self._can_move(task)]
        touched = dict.fromkeys(each for task in free for each in (*task.operands, *task.results))
        values = [each for each in touched if not self.is_steady(each) and self.reads(each)]
        if not (before := self._price(values)):
            return
        swept = [task.time for task in free]
        for task, time in zip(free, self._solved(free, values), strict=True):
            task.time = time
        if self._price(values) >= before:
            for task, time in zip(free, swept, strict=True):
                task.time = time

    def _can_move(self, task: ScheduledOp) -> bool:
        is_fixed = task.unit is not None or isinstance(task.part, SpanMask)
        return not is_fixed and not any(map(self.is_steady, task.results))

    def _price(self, values: Sequence[Node]) -> int:
        total = 0
        for value in values:
            taps = (ceil_div(time - self.ready(value), self.ii) for time in self.reads(value))
            total += line_price(self.family, value.type.width, taps)
        return total

    def _solved(self, free: list[ScheduledOp], values: list[Node]) -> list[int]:
        """Variable 0 is time 0, from which all that cannot move lies at a fixed distance."""
        numbers = {task: number for number, task in enumerate(free, start=1)}
        prices, times = [0] * (1 + len(free)), [0, *(task.time for task in free)]
        gaps: dict[tuple[int, int], int] = {}

        def start(task: ScheduledOp | None, otherwise: int = 0) -> tuple[int, int]:
            if task is None:
                return 0, otherwise
            return (numbers[task], 0) if task in numbers else (0, task.time)

        def after(first: tuple[int, int], then: tuple[int, int], cycles: int) -> None:
            if (pair := (first[0], then[0])) != (0, 0):
                gap = cycles + first[1] - then[1]
                gaps[pair] = max(gap, gaps.get(pair, gap))

        for producer, reader, cycles in self._dependences():
            after(start(producer), start(reader, self.latency), cycles)
        for value in values:
            for reader in (*self.readers[value], *[None] * (value in self._is_output)):
                after(start(reader, self.latency), (len(times), 0), 0)
            prices[start(self.producers.get(value))[0]] -= value.type.width
            prices.append(value.type.width)
            times.append(max(self.reads(value)))
        return cheapest_times(prices, gaps, times)[1 : 1 + len(free)]

    def _dependences(self) -> Iterator[tuple[ScheduledOp | None, ScheduledOp | None, int]]:
        """The least cycles from one start to another. None is the inputs, or the outputs.

        A chain of logic that is too long for a cycle needs a register somewhere along it.
        """
        #: For a chained result, the delay to it from each operation that could share its cycle.
        chains: dict[Node, dict[ScheduledOp, float]] = {}
        for reader in (*self.tasks, None):
            room_ns, ahead = self._room_ns(reader), dict[ScheduledOp, float]()
            if reader and self.producers.keys().isdisjoint(reader.operands):
                yield None, reader, 0
            for value in reader.operands if reader else self.outputs:
                if producer := self.producers.get(value):
                    yield producer, reader, producer.latency
                elif is_item(value) and room_ns < math.inf:
                    yield None, reader, 1
                for first, delay_ns in chains.get(value, {}).items():
                    ahead[first] = max(delay_ns, ahead.get(first, 0.0))
            yield from ((first, reader, 1) for first, ns in ahead.items() if ns > room_ns)
            if reader and reader.is_chained:
                fitting = {first: ns for first, ns in ahead.items() if ns <= room_ns} | {reader: 0}
                chains[reader.results[0]] = {k: ns + reader.chain_ns for k, ns in fitting.items()}


@dataclass(eq=False)
class _SharedUnit:
    phases: set[int] = field(default_factory=set)
    feeds: set[tuple[int, object]] = field(default_factory=set)


# Binding, from a schedule to a datapath: names for units and wires, and registers for values that
# wait.


def bind(
    schedule: ModuloSchedule,
    items: Sequence[Node],
    parameters: Sequence[Node],
    setup: ModuloSchedule | None = None,
    has_coefficient_rams: bool = True,
) -> Datapath:
    """The outputs of `setup` are ready before the first item comes."""
    binder = _Binder(schedule, has_coefficient_rams)
    if setup is None:
        return binder.datapath(items, parameters)
    for value in setup.outputs:
        binder.wires[value] = Wire(binder.fresh(value.label or "derived"), value.type.width)
    return replace(
        binder.datapath(items, parameters),
        setup=_Binder(setup, has_coefficient_rams=False).datapath((), parameters),
        derived=tuple(binder.wires[value] for value in setup.outputs),
    )


class _Binder:
    def __init__(self, schedule: ModuloSchedule, has_coefficient_rams: bool) -> None:
        self.has_coefficient_rams = has_coefficient_rams
        self.schedule = schedule
        self.next_number: Counter[str] = Counter()
        self.taken: set[str] = set()
        self.wires: dict[Node, Wire] = {}
        self.line_of: dict[Node, Line] = {}
        self.coefficient_rams: list[CoefficientRam] = []

    def datapath(self, items: Sequence[Node], parameters: Sequence[Node]) -> Datapath:
        schedule = self.schedule
        for leaf in (*items, *parameters):
            name, number = (leaf.name, leaf.index) if isinstance(leaf, Extract) else ("state", 0)
            self.wires[leaf] = Wire(self.fresh(name, number), leaf.type.width)
        on_unit: dict[object, list[ScheduledOp]] = defaultdict(list)
        for task in schedule.tasks:
            on_unit[task if task.unit is None else (task.kind, task.unit)].append(task)
        named = [(self.name_results(tasks), tasks) for tasks in on_unit.values()]
        self.place_lines()
        return Datapath(
            ii=schedule.ii,
            latency=schedule.latency,
            items=tuple(self.wires[leaf] for leaf in items),
            parameters=tuple(self.wires[leaf] for leaf in parameters),
            units=tuple(self.unit(name, tasks) for name, tasks in named),
            lines=tuple(dict.fromkeys(self.line_of.values())),
            outputs=tuple(self.tap(output, time) for output, time in schedule.departures()),
            coefficient_rams=tuple(self.coefficient_rams),
        )

    def fresh(self, name: str, number: int | None = None) -> str:
        """Unique, and with its number never a Verilog keyword."""
        base = identifier(name)
        number = self.next_number[base] if number is None else number
        while f"{base}_{number}" in self.taken:
            number += 1
        self.taken.add(f"{base}_{number}")
        self.next_number[base] = number + 1
        return f"{base}_{number}"

    def name_results(self, tasks: list[ScheduledOp]) -> str:
        first = tasks[0]
        part = first.part
        kind = part.signature.name if isinstance(part, Operator) else type(part).__name__.lower()
        for place, result in enumerate(first.results):
            label = result.label if len(tasks) == 1 else ""
            wire = Wire(self.fresh(label or kind), result.type.width)
            self.wires.update({task.results[place]: wire for task in tasks})
        return self.fresh(f"{kind}_unit")

    def unit(self, name: str, tasks: list[ScheduledOp]) -> Unit:
        tasks = sorted(tasks, key=lambda task: task.time)
        columns = [self.operand_taps(tasks, place) for place in range(len(tasks[0].operands))]
        uses = [
            Use(task.time, tuple(column[row] for column in columns), task.results[0].source)
            for row, task in enumerate(tasks)
        ]
        results = tuple(self.wires[result] for result in tasks[0].results)
        return Unit(name, tasks[0].part, tuple(uses), results, shared=tasks[0].unit is not None)

    def operand_taps(self, tasks: list[ScheduledOp], place: int) -> list[Tap]:
        values = {task.time: task.operands[place] for task in tasks}
        taps = {time: self.tap(value, time) for time, value in values.items()}
        shown = {t: self.wires[each] for t, each in values.items() if is_parameter(each)}
        if self.has_coefficient_rams and len(set(shown.values())) >= _LEAST_FOR_A_RAM:
            wire = Wire(self.fresh("coefficient_ram"), tasks[0].operands[place].type.width)
            self.coefficient_rams.append(CoefficientRam(wire, tuple(shown.items())))
            taps |= dict.fromkeys(shown, wire)
        return list(taps.values())

    def wait(self, value: Node, time: int) -> int:
        """The cycles for which a value read at `time` has to be kept."""
        cycles = time - self.schedule.ready(value)
        if self.schedule.is_steady(value):
            # One register, to end a chain of logic.
            producer = self.schedule.producers.get(value)
            return min(cycles, int(producer is not None and producer.is_chained))
        return cycles

    def place_lines(self) -> None:
        """Each wire gets one free-running line, or a line for each value, whichever is smaller."""
        schedule = self.schedule
        waits: dict[Wire, dict[Node, set[int]]] = defaultdict(dict)
        for value, wire in self.wires.items():
            if cycles := {self.wait(value, time) for time in schedule.reads(value)} - {0}:
                waits[wire][value] = cycles
        for wire, values in waits.items():
            held = {v: {ceil_div(n, schedule.ii) for n in cycles} for v, cycles in values.items()}
            running = set().union(*values.values())
            price = partial(line_price, schedule.family, wire.width)
            if sum(map(price, held.values())) < price(running):
                for value, taps in held.items():
                    self.line_of[value] = self.line(wire, taps, schedule.ready(value) % schedule.ii)
            else:
                self.line_of.update(dict.fromkeys(values, self.line(wire, running, None)))

    def line(self, wire: Wire, taps: set[int], phase: int | None) -> Line:
        return Line(wire, max(taps), phase, ram_spans(self.schedule.family, wire.width, taps))

    def tap(self, value: Node, time: int) -> Tap:
        if isinstance(value, Constant):
            return Literal(int(value.bits), value.type.width)
        cycles = self.wait(value, time)
        if not cycles:
            return self.wires[value]
        line = self.line_of[value]
        return Register(line, cycles if line.phase is None else ceil_div(cycles, self.schedule.ii))
