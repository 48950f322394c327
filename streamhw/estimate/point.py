"""A design point: the plan of a kernel or a chain on one device, with its area, clock and rate."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamhw.compiler.chains.plan import ChainPlan
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.layout import ArrayRoute, Layout, input_routes, result_routes
from streamhw.compiler.interface.top import kernel_bus
from streamhw.compiler.schedule.plan import IiLimit, Plan
from streamhw.devices import Board, Device, clock_limit
from streamhw.estimate import area
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.clock import clock_mhz
from streamhw.estimate.counting import total
from streamhw.estimate.shell import shell_parts
from streamhw.ir.cpu.masks import share_kept
from streamhw.ir.graph import Port, Result
from streamhw.ir.nodes import Node, Span
from streamhw.operators.base import Cost
from streamhw.runtime.calls import Kind

RESOURCE_NAMES = {"lut": "LUTs", "ff": "flip-flops", "dsp": "DSPs", "bram": "block RAMs"}


def kept_per_item(mask: Node, length: int = 1 << 30) -> float:
    """A span's few items more or less are left out, and a filter keeps all that reach it."""
    return 1 / mask.step if isinstance(mask, Span) else share_kept(mask, length)


class Volume(NamedTuple):
    """The bytes of one call of each kernel. A filter is taken to keep everything."""

    in_once: float
    in_per_element: float
    out_once: float
    out_per_element: float

    @property
    def per_element(self) -> float:
        return self.in_per_element + self.out_per_element


@dataclass(frozen=True)
class Point:
    """All is modelled, but for what is `known`, such as from synthesis.

    An item is what one FCA works on. In a chain it is one element through each kernel.
    """

    plan: Plan | ChainPlan
    device: Device
    known_cost: Cost | None = None
    known_mhz: float | None = None
    board: Board | None = None
    known_bus: BusOptions | None = None

    @property
    def name(self) -> str:
        return self.plan.graph.name if isinstance(self.plan, Plan) else self.plan.kernel_set.name

    @property
    def cores(self) -> list[Plan]:
        """The plan of each kernel."""
        plan = self.plan
        return [plan] if isinstance(plan, Plan) else [unit.plan for unit in plan.units]

    @property
    def fcas(self) -> int:
        return self.plan.fcas if isinstance(self.plan, Plan) else self.plan.lanes

    @property
    def fold(self) -> int:
        return self.plan.fold

    @property
    def planes(self) -> int:
        """The items in one element of a stream."""
        return self.plan.main.planes if isinstance(self.plan, Plan) else 1

    @property
    def limit(self) -> IiLimit | None:
        """The recurrence that slows it most, if any does."""
        limits = filter(None, (core.main.limit for core in self.cores))
        return max(limits, key=lambda limit: limit.ii, default=None)

    @property
    def rate_depends_on_data(self) -> bool:
        return any(core.rate_depends_on_data for core in self.cores)

    @cached_property
    def cost(self) -> Cost:
        """Of the Verilog that `build` writes: a kernel's bare core, or a whole chain."""
        return self.known_cost or area.resources(self.plan)

    @cached_property
    def bus(self) -> BusOptions:
        """The one that `package --board` gives it by default."""
        if isinstance(self.plan, ChainPlan):
            return self.plan.bus
        return self.known_bus or kernel_bus(self.plan, BusOptions(), self.board)

    @cached_property
    def layouts(self) -> list[Layout]:
        """Of each kernel's arrays."""
        return list(map(Layout.of, self.cores))

    @cached_property
    def routes(self) -> list[ArrayRoute]:
        """Of each array, between memory and its core."""
        pairs = zip(self.cores, self.layouts, strict=True)
        return [route for pair in pairs for route in (*input_routes(*pair), *result_routes(*pair))]

    @cached_property
    def system_parts(self) -> dict[str, Cost]:
        """The "core", its "shell", and the board's memory "controller" and "platform"."""
        shell = total(shell_parts(self.plan, self.bus).values())
        parts = {"core": self.cost, "shell": shell}
        if isinstance(self.plan, ChainPlan):
            parts["core"] = total(map(area.resources, self.cores))
        for name in ("controller", "platform"):
            given = getattr(self.board, name, Cost())
            parts[name] = Cost(given.lut, given.ff, given.dsp, given.bram)
        return parts

    @cached_property
    def system(self) -> Cost:
        """All that is on the device."""
        parts = self.system_parts
        shell = parts["shell"] if isinstance(self.plan, Plan) else Cost()
        return self.cost + shell + parts["controller"] + parts["platform"]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Of the device, that the system takes."""
        return area.shares(self.system, self.device)

    @property
    def scarcest(self) -> str:
        return max(self.shares, key=self.shares.__getitem__)

    @property
    def fill(self) -> float:
        """The share of the scarcest resource."""
        return self.shares[self.scarcest]

    @property
    def fits(self) -> bool:
        return self.fill <= 1

    @property
    def crowding(self) -> float:
        """The system's greatest share of any planning margin. Up to 1 it is likely to route."""
        return max(self.shares[name] / margin for name, margin in area.MARGINS.items())

    @property
    def _spread(self) -> float:
        """The share of the LUTs that the core's own wires run across."""
        return self.cost.lut / self.device.lut

    @cached_property
    def mhz(self) -> float:
        """That of the slowest kernel. The shell is taken to keep up."""
        mhz = self.known_mhz or min(clock_mhz(core, self.cost, self.device) for core in self.cores)
        return min(mhz, self.clock_limit[0])

    @property
    def clock_limit(self) -> tuple[float, str]:
        """The most MHz that the data sheet and the platform allow it, and what sets that."""
        return clock_limit(self.device, self.board, self.cost.dsp > 0, self.cost.bram > 0)

    @property
    def clock_is_extrapolated(self) -> bool:
        """No design of this family, as full as this one, has been routed to test the model."""
        return self.interval("mhz") is None

    def interval(self, name: str) -> tuple[float, float] | None:
        """For "lut", "ff" or "mhz": where the errors seen on unseen designs put the true value."""
        calibration = calibration_of(self.device.family)
        ratios = calibration.ratios.get(name)
        is_too_full = name == "mhz" and self._spread > calibration.fullest
        # The errors are those of single cores.
        if is_too_full or isinstance(self.plan, ChainPlan):
            return None
        value = self.mhz if name == "mhz" else getattr(self.cost, name)
        most = self.clock_limit[0] if name == "mhz" else math.inf
        return (value * ratios[0], min(value * ratios[1], most)) if ratios else None

    @property
    def latency(self) -> int:
        """In cycles: that of the slowest kernel."""
        return max(core.main.latency for core in self.cores)

    @property
    def items_per_cycle(self) -> float:
        """If nothing ever stalls it."""
        plan = self.plan
        if isinstance(plan, Plan):
            return plan.items_per_cycle
        return plan.lanes / sum(unit.cycles_per_row for unit in plan.units)

    @property
    def items_per_second(self) -> float:
        return self.items_per_cycle * self.mhz * 1e6

    @cached_property
    def traffic(self) -> Volume:
        plan = self.plan
        graphs = [plan.graph] if isinstance(plan, Plan) else plan.kernel_set.graphs
        ports = [port for graph in graphs for port in graph.ports]
        results = [result for graph in graphs for result in graph.results]

        def size(each: Port | Result) -> float:
            if isinstance(plan, Plan):
                return Kind.of(each).nbytes
            return plan.kernel_set.item_bits(Kind.of(each)) / 8

        return Volume(
            sum(size(port) for port in ports if not port.is_stream),
            sum(size(port) for port in ports if port.is_stream),
            sum(size(each) for each in results if each.mask is None),
            sum(size(r) * kept_per_item(r.mask) for r in results if r.mask),
        )
