# amaranth: UnusedElaboratable=no
"""The core as Amaranth throughout, with no instance of Verilog in it.

It has the modules and wires of the Verilog top level, but each instance is elaborated on its own,
and the domain's reset reaches every register that has one.
"""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Module, ResetInserter, Signal, Value
from amaranth.lib.wiring import Component

from streamhw.hardware.library import Library
from streamhw.hardware.top import wired
from streamhw.hardware.wiring import Net
from streamhw.operators.base import Operator
from streamhw.schedule.binding import design_name
from streamhw.schedule.plan import Plan


def native_core(plan: Plan, ports: Mapping[str, Value]) -> Module:
    """Reads and drives `ports`, which are those of docs/hardware.md but for `clk` and `rst`."""
    m = Module()
    top, _ = wired(plan, _InlineLibrary(design_name(plan.graph.name)))
    wires = {**ports, "rst": Const(0)}
    unused = {each.definition.name: each.definition.component for each in top.instances}
    placed = [
        (each, unused.pop(each.definition.name, None) or each.definition.make())
        for each in top.instances
    ]
    for instance, component in placed:
        lines = _lines(component)
        wires |= {net.text: lines[port] for port, net in instance.outputs().items()}
    for instance, component in placed:
        lines = _lines(component)
        for port, net in instance.inputs.items():
            if port in lines:
                m.d.comb += lines[port].eq(_value(net, wires))
        reset = instance.inputs.get("rst")
        m.submodules[instance.name] = (
            ResetInserter(_value(reset, wires))(component) if reset else component
        )
    m.d.comb += [ports[name].eq(_value(net, wires)) for name, net in top.outputs.items()]
    return m


class _InlineLibrary(Library):
    def _instance(
        self, operator: Operator, operands: Mapping[str, Value], result: Signal, source: str
    ) -> Any:
        m = Module()
        m.submodules.operator = hardware = operator.create()
        m.d.comb += [getattr(hardware, port).eq(value) for port, value in operands.items()]
        m.d.comb += result.eq(hardware.y)
        return m


def _lines(component: Component) -> dict[str, Value]:
    return {
        "__".join(map(str, path)): Value.cast(line)
        for path, _, line in component.signature.flatten(component)
    }


def _value(net: Net, wires: Mapping[str, Value]) -> Value:
    return Cat(
        (wires[source] if isinstance(source, str) else Const(source, width))[offset:][:width]
        for source, offset, width in net.bits
    )
