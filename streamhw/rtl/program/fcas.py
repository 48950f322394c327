"""The FCAs of a program: the datapaths of its statements, around the operators that they share."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.program.plan import Field, Pooled, ProgramPlan, Read, Source, Task, stored
from streamhw.compiler.schedule.datapath import Datapath, Literal, Tap
from streamhw.ir.program.indices import Variable
from streamhw.operators.base import Operator
from streamhw.rtl.blocks import delayed, one_hot
from streamhw.rtl.core.fca import Fca, cited, input_port, output_port
from streamhw.rtl.core.netlist import Library


class Use(NamedTuple):
    """A datapath, which has the operators while it is `active`."""

    name: str
    datapath: Datapath
    active: Value
    items: Sequence[Value]
    parameters: Sequence[Value]


class _Borrowing(Library):
    """For one datapath, whose pooled operators are wires that lead out of it."""

    def __init__(self, library: Library, wires: Mapping[str, tuple[list[Signal], Signal]]) -> None:
        self._library, self._wires = library, wires

    def relayed(self, m: Module, value: Value) -> Signal:
        return self._library.relayed(m, value)

    def operate(
        self,
        m: Module,
        operator: Operator,
        operands: Sequence[Value],
        name: str | None = None,
        source: str = "",
    ) -> Signal:
        if name is None or name not in self._wires:
            return self._library.operate(m, operator, operands, name, source)
        ports, result = self._wires[name]
        m.d.comb += [port.eq(operand) for port, operand in zip(ports, operands, strict=True)]
        return result


def add_datapaths(
    m: Module, library: Library, uses: Sequence[Use], sync: Value
) -> list[list[Value]]:
    """Gives each one's outputs. The k-th unit of a kind in every datapath is one operator."""
    results: dict[tuple[str, int], tuple[Operator, Signal]] = {}
    users = defaultdict(list)
    outputs = []
    for use in uses:
        datapath, wires, taken = use.datapath, {}, Counter[str]()
        for unit in datapath.units:
            if isinstance(part := unit.part, Pooled):
                key = part.module_name, taken[part.module_name]
                taken[part.module_name] += 1
                result = Signal(part.signature.result.width, name=f"{key[0]}_{key[1]}")
                operands = [
                    Signal(t.width, name=f"{unit.name}_operand") for t in part.signature.operands
                ]
                wires[unit.name] = operands, results.setdefault(key, (part.operator, result))[1]
                users[key].append((use.active, operands, cited(unit)))
        m.submodules[use.name] = fca = Fca(datapath, _Borrowing(library, wires))
        given = zip(
            (*datapath.items, *datapath.parameters), (*use.items, *use.parameters), strict=True
        )
        m.d.comb += [getattr(fca, input_port(wire)).eq(value) for wire, value in given]
        if datapath.has_phases:
            m.d.comb += fca.sync.eq(sync)
        # What only passes through is given as it is, so that equal choices are seen to be equal.
        same: dict[Tap, Value] = dict(zip(datapath.parameters, use.parameters, strict=True))
        same |= {tap: Const(*astuple(tap)) for tap in datapath.outputs if isinstance(tap, Literal)}
        taps = enumerate(datapath.outputs)
        outputs.append([same.get(tap, getattr(fca, output_port(k))) for k, tap in taps])
    for key, (operator, result) in results.items():
        actives, operands, sources = zip(*users[key], strict=True)
        chosen = [
            delayed(m, one_hot(zip(actives, each, strict=True)))
            for each in zip(*operands, strict=True)
        ]
        source = "|".join(dict.fromkeys(filter(None, sources)))
        m.d.comb += result.eq(
            library.operate(m, operator, chosen, f"{key[0]}_unit_{key[1]}", source)
        )
    return outputs


def result_layout(plan: ProgramPlan) -> data.StructLayout:
    """It begins with the fields that are queued."""
    return layout_of(plan.queued_fields | plan.fields)


def layout_of(fields: Mapping[Field, int]) -> data.StructLayout:
    return data.StructLayout({field_name(field): bits for field, bits in fields.items()})


def field_name(field: Field) -> str:
    return f"{field.name}_{field.of}"


def add_result(
    m: Module, plan: ProgramPlan, tasks: Sequence[tuple[Task, Value, Sequence[Value]]]
) -> Any:
    """A register of the fields that the active task gives, from each task's outputs."""
    result = Signal(result_layout(plan), reset_less=True)
    choices: dict[Field, dict[Task, tuple[Value, Value]]] = defaultdict(dict)
    for task, active, values in tasks:
        for output, value in zip(task.outputs, values, strict=True):
            if not isinstance(output, Variable):
                field, bit = output
                earlier = choices[field].get(task, (active, 0))[1]
                choices[field][task] = active, value.shift_left(bit) | earlier
    for field, given in choices.items():
        # A task with no checks must give no failure.
        m.d.sync += result[field_name(field)].eq(one_hot(given.values(), field.name == "failed"))
    return result


def item_key(source: Source, width: int) -> Hashable:
    """Items with one key come from the same wires, in every lane."""
    if isinstance(source, Read):
        return source.stream.mover, source.stream.stride, source.offset, width
    return source, width


class Lane(wiring.Component):
    """An FCA other than the first. It has the tasks that are at least `lanes` wide, and no others.

    `result` follows the items by the active task's latency and one cycle more.
    """

    def __init__(self, plan: ProgramPlan, lanes: int, library: Library) -> None:
        self._plan, self._library = plan, library
        self.tasks = [task for task in plan.tasks if task.lanes >= lanes]
        members = {
            "active": In(len(self.tasks)),
            "sync": In(1),
            "result": Out(result_layout(plan).size),
        }
        #: By the port's name: a parameter, or an item with its bits.
        self.inputs: dict[str, Variable | tuple[Source, int]] = {}
        self._ports: dict[Hashable, str] = {}
        for task in self.tasks:
            for source, wire in zip(task.items, task.datapath.items, strict=True):
                name = self._ports.setdefault(item_key(source, wire.width), f"item_{len(members)}")
                self.inputs[name], members[name] = (source, wire.width), In(wire.width)
            for each in task.parameters:
                name = self._ports.setdefault(each, f"parameter_{len(members)}")
                self.inputs[name], members[name] = each, In(stored(each).width)
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        uses = []
        # A copy of its own, so that no select crosses the chip. No beat comes in the first cycle.
        for task, active in zip(self.tasks, delayed(m, self.active), strict=True):
            widths = (wire.width for wire in task.datapath.items)
            items, parameters = (
                [getattr(self, self._ports[key]) for key in keys]
                for keys in (map(item_key, task.items, widths), task.parameters)
            )
            name = f"task_{self._plan.tasks.index(task)}"
            uses.append(Use(name, task.datapath, active, items, parameters))
        outputs = add_datapaths(m, self._library, uses, self.sync)
        given = zip(self.tasks, (use.active for use in uses), outputs, strict=True)
        m.d.comb += self.result.eq(add_result(m, self._plan, list(given)))
        return m
