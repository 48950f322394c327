"""A chain at one design point. Each stage is made when it is first asked for."""

from bisect import bisect_left
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from streamhw.chains.area import has_room, resources
from streamhw.chains.blueprint import Blueprint
from streamhw.chains.plan import ChainPlan, ChainPlanner
from streamhw.devices import load_device
from streamhw.errors import InputError
from streamhw.estimate import area
from streamhw.estimate.clock import clock_mhz
from streamhw.operators.base import Cost
from streamhw.options import Options
from streamhw.schedule.planner import MOST_FCAS

if TYPE_CHECKING:
    from streamhw.chains.hardware.top import ChainRtl

_FOLDS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 50, 64, 80, 100, 200, 400)
_NUMERIC_OPTIONS = ("format", "flush_subnormals")


class ChainDesign:
    def __init__(
        self,
        blueprint: Blueprint,
        tile: int | None = None,
        bus_bits: int | None = None,
        **options: Any,
    ) -> None:
        self.blueprint = blueprint
        self.options = Options.of({}, options)
        self.device = load_device(self.options.device)
        self.lanes = self.options.fcas or 1
        if self.lanes > MOST_FCAS:
            raise InputError(f"fcas is {self.lanes}, but must be from 1 to {MOST_FCAS}")
        #: Of its own defaults, a kernel keeps those that change its results.
        self.kernel_options = [
            Options.of({name: own[name] for name in _NUMERIC_OPTIONS if name in own}, options)
            for own in blueprint.defaults
        ]
        room = partial(has_room, self.device)
        self.planner = ChainPlanner(blueprint, self.kernel_options, room, tile, bus_bits)

    @cached_property
    def plan(self) -> ChainPlan:
        target = self.options.target_for(self.device)
        folded = cache(lambda fold: self.planner.plan(self.lanes, fold, target))
        if self.options.fold != "auto":
            return folded(self.options.fold)

        def fill(fold: int) -> float:
            return max(area.shares(resources(folded(fold)), self.device).values())

        too_large = bisect_left(_FOLDS, True, key=lambda fold: fill(fold) <= 1)
        return folded(_FOLDS[too_large] if too_large < len(_FOLDS) else min(_FOLDS[::3], key=fill))

    @property
    def fold(self) -> int:
        return self.plan.fold

    @cached_property
    def cost(self) -> Cost:
        return resources(self.plan)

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
        from streamhw.chains.hardware.top import generate

        return generate(self.plan)
