"""A core and its shell as one system. Each part of it is made when it is first asked for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Component, In, Out

from streamhw.compiler.interface.bus import COUNT_BITS, BusOptions
from streamhw.compiler.interface.layout import Layout
from streamhw.compiler.interface.ports import ports_of
from streamhw.compiler.interface.registers import COMMON, UNTIL_LAST, Register, RegisterMap
from streamhw.compiler.interface.routes import exits, input_routes
from streamhw.compiler.schedule.plan import Plan
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.rtl.adapter.top import Engine
from streamhw.rtl.axi.signatures import AxiLite
from streamhw.rtl.core.component import Core, CorePorts
from streamhw.rtl.core.top import Rtl
from streamhw.rtl.shell.control import Control
from streamhw.rtl.shell.description import describe, standalone_driver
from streamhw.rtl.shell.movers import DmaMover, Mover, StreamMover
from streamhw.rtl.streams import pipe
from streamhw.rtl.verilog import Port, flat_ports, flat_verilog
from streamhw.util.cache import digest
from streamhw.util.names import design_name
from streamhw.util.rendering import render


def shell_registers(plan: Plan, mover: Mover, signature: int) -> RegisterMap:
    layout = mover.layout
    length = Register("length", "argument", "The items in each stream of the job.")
    if mover.bus.interface == "stream" and not layout.needs_length:
        summary = f"{length.summary} All ones for as many as come before TLAST."
        length = Register("length", "argument", summary, reset=UNTIL_LAST)
    checks_bits = max(1, len(plan.graph.checks).bit_length())
    return RegisterMap.of(
        [
            *COMMON,
            length,
            Register("input_stalls", "report", "Beats that the core waited for.", COUNT_BITS),
            Register("output_stalls", "report", "Cycles that a result had to wait.", COUNT_BITS),
            Register(
                "failed_check", "report", "The first check to fail, from 1; or 0.", checks_bits
            ),
            *mover.own_registers,
            *(
                Register(each.label, "report", f"The bytes of {each.name}.", 8 * each.item_bytes)
                for each in layout.results
                if each.in_registers
            ),
            Register("signature", "constant", "Differs from design to design.", reset=signature),
            *(
                Register(
                    each.window, "parameter", f"The bytes of {each.name}.", 8 * each.item_bytes
                )
                for each in layout.parameters
            ),
        ]
    )


class Shell(wiring.Component):
    """Has `s_axi_control`, `interrupt`, the mover's ports, and a `core` port to drive."""

    def __init__(self, plan: Plan, mover: Mover, register_map: RegisterMap) -> None:
        self._plan, self._mover, self._map = plan, mover, register_map
        super().__init__(
            {
                "s_axi_control": In(AxiLite(register_map.address_bits)),
                "interrupt": Out(1),
                **mover.ports,
                "core": In(CorePorts(ports_of(plan))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.control = control = Control(self._map)
        m.submodules.mover = mover = self._mover
        m.submodules.engine = engine = Engine(
            self._plan, mover.layout, self._map, mover.bus.word_bytes
        )
        forward(m, self, mover, *mover.ports)
        forward(m, self, engine, "core")
        wiring.connect(m, wiring.flipped(self.s_axi_control), control.bus)
        wiring.connect(m, control.write, engine.write)
        for source, sink in zip(
            (*mover.sources, *engine.outputs), (*engine.inputs, *mover.sinks), strict=True
        ):
            pipe(m, source, sink)

        registers, job = control.registers, mover.job
        for unit in (engine, job):
            m.d.comb += [unit.begin.eq(control.begin), unit.abort.eq(control.abort)]
            m.d.comb += unit.length.eq(registers.length)
        m.d.comb += [
            self.interrupt.eq(control.interrupt),
            job.ended.eq(engine.ended),
            job.items.eq(engine.items),
            control.taken.eq(engine.taken),
            control.finished.eq(job.finished),
            control.errors.eq(job.errors),
            control.errors.check.eq(engine.checks.any()),
            registers.failed_check.eq(_first(engine.checks)),
        ]
        for each in mover.own_registers:
            ours, theirs = getattr(registers, each.name), getattr(mover.registers, each.name)
            m.d.comb += theirs.eq(ours) if each.access == "argument" else ours.eq(theirs)
        for name in engine.results.signature.members:
            m.d.comb += getattr(registers, name).eq(getattr(engine.results, name))
        for count, is_stalled in (
            (registers.input_stalls, engine.is_starved),
            (registers.output_stalls, engine.is_blocked),
        ):
            m.d.sync += count.eq(Mux(control.begin, 0, count + is_stalled))
        return m


class Top(wiring.Component):
    def __init__(self, shell: Shell, core: wiring.Component) -> None:
        self._shell, self._core = shell, core
        members = shell.signature.members
        super().__init__({name: members[name] for name in members if name != "core"})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.shell = self._shell
        m.submodules.core = self._core
        wiring.connect(m, self._shell.core, self._core)
        forward(m, self, self._shell, *self.signature.members)
        return m


def forward(m: Module, outer: wiring.Component, inner: wiring.Component, *names: str) -> None:
    """Makes these members of `inner` serve as those of `outer`."""
    signature = wiring.Signature({name: outer.signature.members[name] for name in names})
    for (_, member, ours), (_, _, theirs) in zip(
        signature.flatten(outer), signature.flatten(inner), strict=True
    ):
        m.d.comb += ours.eq(theirs) if member.flow == Out else theirs.eq(ours)


def _first(bits: Value) -> Value:
    number = Value.cast(0)
    for place, bit in reversed(list(enumerate(bits, start=1))):
        number = Mux(bit, place, number)
    return number


MakeMover: TypeAlias = Callable[[Layout, BusOptions], Mover]

_MOVERS: dict[str, MakeMover] = {"dma": DmaMover, "stream": StreamMover}
_NARROWEST, _WIDEST = 32, 512


class System:
    def __init__(
        self,
        plan: Plan,
        rtl: Rtl,
        bus: BusOptions,
        mover: MakeMover,
        arguments: ArgumentCheck | None,
    ) -> None:
        self.plan = plan
        self.layout = Layout.of(plan)
        self.bus = replace(bus, width=bus.width or needed_width(plan, self.layout, bus))
        self._mover, self._arguments = mover, arguments
        # Beats that are too wide are refused here, before anything is generated.
        input_routes(plan, self.layout), exits(plan, self.layout)

        example = mover(self.layout, self.bus)
        self.top = f"{design_name(plan.graph.name)}_{example.suffix}"
        self.rtl = rtl.renamed(f"{self.top}_core")
        unsigned = shell_registers(plan, example, signature=0)
        signature = int(digest(rtl.verilog, repr(self.bus), repr(unsigned))[:8], 16)
        self.registers = shell_registers(plan, example, signature)

    def shell(self) -> Shell:
        """A new component with a `core` port in place of the core."""
        return Shell(self.plan, self._mover(self.layout, self.bus), self.registers)

    def component(self, core: Component | None = None) -> Top:
        """A new component. By default its core is an instance of the module in `rtl`."""
        return Top(self.shell(), core or Core(self.rtl))

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return flat_ports(self.component())

    @cached_property
    def verilog(self) -> str:
        header = render(__package__, "system.v", system=self)
        return f"{header}\n\n{flat_verilog(self.top, self.component())}\n{self.rtl.verilog}"

    @property
    def for_simulation(self) -> str:
        return self.verilog + self.rtl.models

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe(self.plan, self.layout, self.bus, self.registers, self._arguments)

    @property
    def driver_source(self) -> str:
        """A Python module that needs only NumPy."""
        return standalone_driver(self.top, self.description)


def build_system(
    plan: Plan,
    rtl: Rtl,
    bus: BusOptions,
    mover: MakeMover | None = None,
    arguments: ArgumentCheck | None = None,
) -> System:
    """With `arguments`, the driver knows the defaults and the Python numbers to take."""
    return System(plan, rtl, bus, mover or _MOVERS[bus.interface], arguments)


def needed_width(plan: Plan, layout: Layout, bus: BusOptions) -> int:
    """The narrowest that keeps the datapath busy, within the widths that memories have."""
    array = plan.main
    streams = [each for each in layout.outputs if each.is_stream]
    ports = bus.masters if bus.interface == "dma" else max(1, len(layout.inputs), len(streams))
    item_bytes = max(
        sum(each.item_bytes for each in way[port::ports])
        for way in (layout.inputs, streams)
        for port in range(ports)
    )
    bits = math.ceil(8 * item_bytes * array.lanes / plan.cycles_per_item)
    return min(max(_NARROWEST, 1 << (bits - 1).bit_length()), _WIDEST)
