"""A design as part of a system: behind AXI interfaces, and driven through them."""

from typing import Any

from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.predictable import Predictable, TileOptions, build_predictable
from streamhw.rtl.shell.top import KernelSystem
from streamhw.runtime.driver import Driver
from streamhw.sim.systems import compiled_simulator

_DEFAULT = BusOptions()


def system_of(design: Design, bus: BusOptions = _DEFAULT) -> KernelSystem:
    return design.system(bus)


def predictable_of(design: Design, bus: BusOptions, tiles: TileOptions) -> Predictable:
    return build_predictable(design.plan, design.rtl, bus, tiles, design.arguments)


def simulated(design: Design | KernelSystem, bus: BusOptions = _DEFAULT, **options: Any) -> Driver:
    """A driver on a simulator of its own. The options are those of `SystemSimulator`.

    A `System` has its bus already, and generates its Verilog once for all its simulators.
    """
    system = design if isinstance(design, KernelSystem) else system_of(design, bus)
    return Driver(system.description, compiled_simulator(system, **options))
