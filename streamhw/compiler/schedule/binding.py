"""From a schedule to a datapath: names for units and wires, and registers for values that wait."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from streamhw.compiler.schedule.datapath import (
    CoefficientRam,
    Datapath,
    Line,
    Literal,
    Register,
    Tap,
    Unit,
    Use,
    Wire,
)
from streamhw.compiler.schedule.modulo import ModuloSchedule, ScheduledOp, is_parameter
from streamhw.ir.nodes import Constant, Extract, Node
from streamhw.operators.base import Operator
from streamhw.util.integers import ceil_div
from streamhw.util.names import identifier

#: Fewer parameters than this are cheaper as registers and a multiplexer.
_LEAST_FOR_A_RAM = 3


def bind(
    schedule: ModuloSchedule,
    items: Sequence[Node],
    parameters: Sequence[Node],
    setup: ModuloSchedule | None = None,
) -> Datapath:
    """The outputs of `setup` are ready before the first item comes."""
    binder = _Binder(schedule)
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
    def __init__(self, schedule: ModuloSchedule, has_coefficient_rams: bool = True) -> None:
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
            outputs=tuple(self.tap(output, schedule.latency) for output in schedule.outputs),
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
        """Each wire gets one free-running line, or a line for each value, whichever is shorter."""
        schedule = self.schedule
        waits: dict[Wire, dict[Node, int]] = defaultdict(dict)
        for value, wire in self.wires.items():
            reads = schedule.reads(value)
            if reads and (cycles := self.wait(value, max(reads))):
                waits[wire][value] = cycles
        for wire, values in waits.items():
            held = {value: ceil_div(cycles, schedule.ii) for value, cycles in values.items()}
            if sum(held.values()) < max(values.values()):
                for value, length in held.items():
                    phase = schedule.ready(value) % schedule.ii
                    self.line_of[value] = Line(wire, length, phase)
            else:
                self.line_of.update(dict.fromkeys(values, Line(wire, max(values.values()), None)))

    def tap(self, value: Node, time: int) -> Tap:
        if isinstance(value, Constant):
            return Literal(int(value.bits), value.type.width)
        cycles = self.wait(value, time)
        if not cycles:
            return self.wires[value]
        line = self.line_of[value]
        return Register(line, cycles if line.phase is None else ceil_div(cycles, self.schedule.ii))
