"""A design behind its AXI interfaces: what simulators, drivers and packages take."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from amaranth.lib.wiring import Component

from streamhw.compiler.interface.top import Interface
from streamhw.compiler.schedule.plan import Plan
from streamhw.operators.primitives import simulation_models
from streamhw.rtl.core.top import Rtl
from streamhw.rtl.shell.description import standalone_driver
from streamhw.rtl.verilog import flat_verilog
from streamhw.util.rendering import render


class System(ABC):
    """A kernel's shell or a chain, with its cores. Each part is made when it is first asked for."""

    interface: Interface
    cores: tuple[Rtl, ...]
    core_plans: tuple[Plan, ...]

    @abstractmethod
    def component(self) -> Component:
        """A new component with the members of `interface`, which instantiates `submodules`."""

    @property
    @abstractmethod
    def description(self) -> dict[str, Any]:
        """What the driver knows of it, as JSON."""

    @property
    def top(self) -> str:
        return self.interface.top

    @property
    def submodules(self) -> list[str]:
        return [core.verilog for core in self.cores]

    @cached_property
    def verilog(self) -> str:
        header = render(__package__, "system.v", interface=self.interface, cores=self.cores)
        return "\n".join([header, "", flat_verilog(self.top, self.component()), *self.submodules])

    @cached_property
    def models(self) -> str:
        """Our models of any vendor primitives that `verilog` instantiates."""
        return simulation_models("".join(self.submodules))

    @property
    def for_simulation(self) -> str:
        return self.verilog + self.models

    @property
    def driver_source(self) -> str:
        """A Python module that needs only NumPy."""
        return standalone_driver(self.top, self.description)
