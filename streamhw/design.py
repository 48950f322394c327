"""A kernel on its way to hardware. Each stage is made when it is first asked for."""

import inspect
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamhw.devices import Device, load_device
from streamhw.errors import InputError, SourceLine
from streamhw.estimate import choose_fold
from streamhw.frontend import Kernel, Param, Stream, trace
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.graph.graph import Graph
from streamhw.graph.interpret import interpret
from streamhw.graph.narrow import narrow
from streamhw.graph.reformat import reformat
from streamhw.graph.simplify import simplify
from streamhw.lowering.loops import order_large_sums
from streamhw.operators.base import Target
from streamhw.options import Options
from streamhw.schedule.plan import Plan
from streamhw.schedule.planner import Planner
from streamhw.system.host.calls import same_numbers

if TYPE_CHECKING:
    from streamhw.hardware.top import Rtl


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
        from streamhw.hardware.top import generate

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
