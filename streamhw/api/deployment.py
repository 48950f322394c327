"""A design as part of a system: behind AXI interfaces, and driven through them."""

from typing import Any

from streamhw.api.design import ChainDesign, Design
from streamhw.compiler.chains.plan import describe_chain, machine_of
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import chain_interface
from streamhw.devices.dram import Dram
from streamhw.rtl.predictable import Predictable, TileOptions, build_predictable
from streamhw.rtl.shell.top import KernelSystem
from streamhw.runtime.backend import Backend, NullBackend
from streamhw.runtime.chain import ChainDriver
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


def chain_driver(design: ChainDesign, backend: Backend | None = None) -> ChainDriver:
    """By default on a simulator, whose memory is DRAM with the peak rate of the bus."""
    plan = design.plan
    if isinstance(backend, NullBackend):
        # Only the signature depends on the Verilog, and a back end that runs nothing has none.
        interface = chain_interface(design.name, plan.bus)
    else:
        interface = design.rtl.interface
    if backend is None:
        memory = Dram.matching(plan.bus.word_bytes, design.point.mhz)
        backend = compiled_simulator(design.rtl, memory=memory)
    return ChainDriver(describe_chain(plan, interface.registers), backend, machine_of(plan))
