"""A kernel or a chain on its way to hardware. Each stage is made when it is first asked for."""

import inspect
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from streamhw.compiler.chains.graph import KernelSet
from streamhw.compiler.chains.plan import ChainPlan, ChainPlanner
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import kernel_interface
from streamhw.compiler.options import Options
from streamhw.compiler.passes import run_passes
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.planner import MOST_FCAS, Planner
from streamhw.devices import Device, load_device
from streamhw.estimate import area, choose_fold
from streamhw.estimate.area import chain_resources, has_room
from streamhw.estimate.clock import clock_mhz
from streamhw.frontend import Kernel, Param, Stream, trace
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.ir.graph import Graph
from streamhw.ir.interpret import interpret
from streamhw.operators.base import Cost, Target
from streamhw.util.errors import InputError, SourceLine

if TYPE_CHECKING:
    from streamhw.rtl.chains.top import ChainSystem
    from streamhw.rtl.core.top import Rtl
    from streamhw.rtl.shell.system import System
    from streamhw.rtl.shell.top import KernelSystem

_FOLDS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 50, 64, 80, 100, 200, 400)
_NUMERIC_OPTIONS = ("format", "flush_subnormals")
_DEFAULT_BUS = BusOptions()


class GivenOptions(TypedDict, total=False):
    """The fields of `Options` as a caller gives them. None leaves one to its default."""

    fcas: int | None
    fold: int | Literal["auto"] | None
    device: str | PathLike[str] | None
    mhz: float | None
    format: Any
    flush_subnormals: bool | None
    primitives: bool | None
    dsps_per_multiplier: int | None
    stages: int | None


class BaseDesign(ABC):
    """What every command may ask of a kernel's `Design` and of a `ChainDesign`."""

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.device = load_device(options.device)

    @property
    @abstractmethod
    def plan(self) -> Plan | ChainPlan: ...

    @property
    @abstractmethod
    def rtl(self) -> "Rtl | ChainSystem": ...

    @abstractmethod
    def system(self, bus: BusOptions = _DEFAULT_BUS) -> "System":
        """The hardware behind its AXI interfaces."""

    @abstractmethod
    def varied(self, **changes: Unpack[GivenOptions]) -> Self:
        """The same traced kernels under other options."""


class Design(BaseDesign):
    """One kernel."""

    def __init__(self, kernel: Kernel, **options: Unpack[GivenOptions]) -> None:
        if not isinstance(kernel, Kernel):
            raise InputError(
                f"{getattr(kernel, '__name__', kernel)!r} is not a kernel: declare its arguments "
                "with @streamhw.kernel(x=Stream(np.float32), ...)"
            )
        super().__init__(kernel.name, Options.of(kernel.defaults, {**options}))
        self.kernel = kernel

    @staticmethod
    def of_graph(graph: Graph, **options: Unpack[GivenOptions]) -> "Design":
        """From another design's `traced`, with none of the user's code."""
        design = Design(_interpreted(graph), **options)
        design.traced = graph
        return design

    @cached_property
    def traced(self) -> Graph:
        """In the kernel's own formats: this is what NumPy is compared with."""
        return run_passes(trace(self.kernel), "trace", "order")

    @cached_property
    def arguments(self) -> ArgumentCheck:
        return ArgumentCheck(self.kernel, self.traced)

    @cached_property
    def reference(self) -> Graph:
        """In the design's formats, and not yet optimised: the hardware must give its bits."""
        return run_passes(self.traced, "format", options=self.options)

    @cached_property
    def planner(self) -> Planner:
        return Planner(run_passes(self.reference, "simplify", "narrow"))

    @cached_property
    def plan(self) -> Plan:
        return self.plan_for(self.device)

    @cached_property
    def rtl(self) -> "Rtl":
        from streamhw.rtl.core.top import generate

        return generate(self.plan)

    def system(self, bus: BusOptions = _DEFAULT_BUS) -> "KernelSystem":
        from streamhw.rtl.shell.top import KernelSystem

        return KernelSystem(self.plan, self.rtl, kernel_interface(self.plan, bus), self.arguments)

    def target_for(self, device: Device) -> Target:
        return self.options.target_for(device)

    def plan_for(self, device: Device) -> Plan:
        """What the same options give on any device."""
        fcas = self.options.fcas or self.planner.planes
        if self.options.fold == "auto":
            return choose_fold(self.planner, fcas, self.target_for(device), device)
        return self.planner.plan(fcas, self.options.fold, self.target_for(device))

    def varied(self, **changes: Unpack[GivenOptions]) -> Self:
        other = type(self)(self.kernel, **(vars(self.options) | changes))
        other.traced = self.traced
        return other


def _interpreted(graph: Graph) -> Kernel:
    """A kernel with the interpreter in NumPy's place."""

    def function(*arrays: Any) -> tuple[Any, ...]:
        return tuple(interpret(graph, arrays))

    declared: dict[str, Any] = {
        port.name: (Stream if port.is_stream else Param)(
            port.dtype, port.shape, spread=port.spread, sample=port.sample
        )
        for port in graph.ports
    }
    kind = inspect.Parameter.POSITIONAL_ONLY
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in declared])
    vars(function)["__signature__"] = signature
    function.__name__ = graph.name
    return Kernel(function, declared, graph.source or SourceLine(graph.name, 1))


class ChainDesign(BaseDesign):
    """Several kernels around one scratchpad.

    Without `kernels`, as when it comes from a trace, the interpreter stands for their functions.
    """

    def __init__(
        self,
        kernel_set: KernelSet,
        tile: int | None = None,
        bus_bits: int | None = None,
        kernels: Sequence[Kernel] | None = None,
        **options: Unpack[GivenOptions],
    ) -> None:
        super().__init__(kernel_set.name, Options.of({}, {**options}))
        self.kernel_set = kernel_set
        self.kernels = tuple(kernels or map(_interpreted, kernel_set.graphs))
        self._tile, self._bus_bits, self._given = tile, bus_bits, options
        self.lanes = self.options.fcas or 1
        if self.lanes > MOST_FCAS:
            raise InputError(f"fcas is {self.lanes}, but must be from 1 to {MOST_FCAS}")
        #: Of its own defaults, a kernel keeps those that change its results.
        self.kernel_options = [
            Options.of({name: own[name] for name in _NUMERIC_OPTIONS if name in own}, {**options})
            for own in kernel_set.defaults
        ]
        room = partial(has_room, self.device)
        self.planner = ChainPlanner(kernel_set, self.kernel_options, room, tile, bus_bits)

    @cached_property
    def plan(self) -> ChainPlan:
        target = self.options.target_for(self.device)
        folded = cache(lambda fold: self.planner.plan(self.lanes, fold, target))
        if self.options.fold != "auto":
            return folded(self.options.fold)

        def fill(fold: int) -> float:
            return max(area.shares(chain_resources(folded(fold)), self.device).values())

        too_large = bisect_left(_FOLDS, True, key=lambda fold: fill(fold) <= 1)
        return folded(_FOLDS[too_large] if too_large < len(_FOLDS) else min(_FOLDS[::3], key=fill))

    @property
    def fold(self) -> int:
        return self.plan.fold

    @cached_property
    def cost(self) -> Cost:
        return chain_resources(self.plan)

    @property
    def shares(self) -> dict[str, float]:
        return area.shares(self.cost, self.device)

    @property
    def fits(self) -> bool:
        return area.fits(self.cost, self.device)

    @property
    def mhz(self) -> float:
        """Modelled for the kernels. The scratchpad and the sequencer are taken to keep up."""
        return min(clock_mhz(unit.plan, self.cost, self.shares["lut"]) for unit in self.plan.units)

    @cached_property
    def rtl(self) -> "ChainSystem":
        from streamhw.rtl.chains.top import ChainSystem

        return ChainSystem(self.plan)

    def system(self, bus: BusOptions = _DEFAULT_BUS) -> "ChainSystem":
        from streamhw.rtl.chains.top import ChainSystem

        bus = replace(bus, width=bus.width or self.plan.bus.width)
        return self.rtl if bus == self.plan.bus else ChainSystem(replace(self.plan, bus=bus))

    def varied(self, **changes: Unpack[GivenOptions]) -> Self:
        options = self._given | changes
        return type(self)(self.kernel_set, self._tile, self._bus_bits, self.kernels, **options)
