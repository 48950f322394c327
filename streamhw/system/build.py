# amaranth: UnusedElaboratable=no
"""A core and its shell as one system. Each part of it is made when it is first asked for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

from amaranth.lib.wiring import Component

from streamhw.cache import digest
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.hardware.top import Rtl
from streamhw.schedule.binding import design_name
from streamhw.schedule.plan import Plan
from streamhw.system.core import Core
from streamhw.system.description import describe
from streamhw.system.dma import DmaMover
from streamhw.system.engine.routes import exits, input_routes
from streamhw.system.flat import Port, flat_ports, flat_verilog
from streamhw.system.layout import Layout
from streamhw.system.mover import Mover
from streamhw.system.options import BusOptions
from streamhw.system.shell import Shell, Top, shell_registers
from streamhw.system.standalone import standalone_driver
from streamhw.system.streams import StreamMover
from streamhw.templates import render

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
        header = render("system.v", system=self)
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
