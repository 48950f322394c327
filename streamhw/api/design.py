"""A kernel or a chain on its way to hardware. Each stage is made when it is first asked for."""

import inspect
from bisect import bisect_left
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from streamhw.compiler.chains.graph import KernelSet
from streamhw.compiler.chains.plan import ChainPlan, ChainPlanner
from streamhw.compiler.loops import order_large_sums
from streamhw.compiler.options import Options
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
from streamhw.ir.narrow import narrow
from streamhw.ir.reformat import reformat
from streamhw.ir.simplify import simplify
from streamhw.operators.base import Cost, Target
from streamhw.runtime.calls import same_numbers
from streamhw.util.errors import InputError, SourceLine

if TYPE_CHECKING:
    from streamhw.rtl.chains.top import ChainRtl
    from streamhw.rtl.core.top import Rtl


class Design:
    def __init__(self, kernel: Kernel, **options: Any) -> None:
        if not isinstance(kernel, Kernel):
            raise InputError(
                f"{getattr(kernel, '__name__', kernel)!r} is not a kernel: declare its arguments "
                "with @streamhw.kernel(x=Stream(np.float32), ...)"
            )
        self.kernel = kernel
        self.options = Options.of(kernel.defaults, options)
        self.device = load_device(self.options.device)

    @staticmethod
    def of_graph(graph: Graph, **options: Any) -> "Design":
        """From another design's `traced`, with none of the user's code."""
        design = Design(_interpreted(graph), **options)
        design.traced = graph
        return design

    @cached_property
    def traced(self) -> Graph:
        """In the kernel's own formats: this is what NumPy is compared with."""
        return order_large_sums(trace(self.kernel))

    @cached_property
    def arguments(self) -> ArgumentCheck:
        return ArgumentCheck(self.kernel, self.traced, same_numbers)

    @cached_property
    def reference(self) -> Graph:
        """In the design's formats, and not yet optimised: the hardware must give its bits."""
        return reformat(self.traced, self.options.format, self.options.flush_subnormals)

    @cached_property
    def planner(self) -> Planner:
        return Planner(narrow(simplify(self.reference)))

    @cached_property
    def plan(self) -> Plan:
        return self.plan_for(self.device)

    @cached_property
    def rtl(self) -> "Rtl":
        from streamhw.rtl.core.top import generate

        return generate(self.plan)

    def target_for(self, device: Device) -> Target:
        return self.options.target_for(device)

    def plan_for(self, device: Device) -> Plan:
        """What the same options give on any device."""
        fcas = self.options.fcas or self.planner.planes
        if self.options.fold == "auto":
            return choose_fold(self.planner, fcas, self.target_for(device), device)
        return self.planner.plan(fcas, self.options.fold, self.target_for(device))

    def varied(self, **changes: Any) -> "Design":
        """The same traced kernel under other options."""
        other = Design(self.kernel, **vars(replace(self.options, **changes)))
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


# A chain at one design point. Each stage is made when it is first asked for.


_FOLDS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 50, 64, 80, 100, 200, 400)
_NUMERIC_OPTIONS = ("format", "flush_subnormals")


class ChainDesign:
    def __init__(
        self,
        kernel_set: KernelSet,
        tile: int | None = None,
        bus_bits: int | None = None,
        **options: Any,
    ) -> None:
        self.kernel_set = kernel_set
        self.options = Options.of({}, options)
        self.device = load_device(self.options.device)
        self.lanes = self.options.fcas or 1
        if self.lanes > MOST_FCAS:
            raise InputError(f"fcas is {self.lanes}, but must be from 1 to {MOST_FCAS}")
        #: Of its own defaults, a kernel keeps those that change its results.
        self.kernel_options = [
            Options.of({name: own[name] for name in _NUMERIC_OPTIONS if name in own}, options)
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
    def rtl(self) -> "ChainRtl":
        from streamhw.rtl.chains.top import generate

        return generate(self.plan)
