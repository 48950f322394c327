"""The kernel as a sweep holds it: a traced graph, which needs none of the user's code or files."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

from streamhw.cache import digest
from streamhw.design import Design
from streamhw.errors import KernelError
from streamhw.estimate.power import toggle_rate
from streamhw.graph.graph import every_node
from streamhw.graph.keys import graph_key
from streamhw.operators.base import Target
from streamhw.options import Options
from streamhw.schedule.plan import Plan
from streamhw.schedule.planner import Planner
from streamhw.schedule.stations import PrefixNetwork, Recurrence
from streamhw.sweeps.keys import model_version
from streamhw.sweeps.points import Choice


class Subject:
    """Pickles as plain data. What it has planned stays behind."""

    def __init__(self, design: Design) -> None:
        graph = design.traced
        options = replace(design.options, fcas=None, fold=1, device=Options.device, mhz=None)
        # Listed first and in order, the nodes pickle without recursing down a long chain.
        self.__setstate__((every_node(graph), graph, options))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._state = state
        _, self._graph, self._options = state
        self._formats: dict[str | None, Design | KernelError] = {}
        self._toggle_rates: dict[str | None, float] = {}

    @cached_property
    def key(self) -> str:
        return digest(model_version(), graph_key(self._graph), repr(self._options))

    def in_format(self, format: str | None) -> Design:
        if format not in self._formats:
            options = replace(self._options, format=format or self._options.format)
            design = Design.of_graph(self._graph, **vars(options))
            try:
                design.planner = ScalingPlanner(design.planner)
                self._formats[format] = design
            except KernelError as refusal:
                self._formats[format] = refusal
        if isinstance(found := self._formats[format], KernelError):
            raise found.with_traceback(None)
        return found

    def design(self, choice: Choice) -> Design:
        design = copy.copy(self.in_format(choice.format))
        design.options = replace(design.options, fcas=choice.fcas, fold=choice.fold, mhz=choice.mhz)
        design.device = choice.platform.device
        return design

    def toggle_rate(self, format: str | None) -> float:
        if format not in self._toggle_rates:
            self._toggle_rates[format] = toggle_rate(self.in_format(format).planner.graph)
        return self._toggle_rates[format]


class ScalingPlanner(Planner):
    """Schedules an FCA once for each fold and target, where the count of FCAs cannot change it."""

    def __init__(self, planner: Planner) -> None:
        vars(self).update(vars(planner))
        self._scalable: dict[tuple[int, Target], Plan] = {}

    def plan(self, fcas: int, fold: int, target: Target) -> Plan:
        if known := self._scalable.get((fold, target)):
            self._check(fcas, fold)
            return replace(known, main=replace(known.main, lanes=fcas // self.planes))
        plan = super().plan(fcas, fold, target)
        if _scales(plan):
            self._scalable[fold, target] = plan
        return plan


def _scales(plan: Plan) -> bool:
    main = plan.main
    joins_lanes = any(isinstance(unit.part, PrefixNetwork | Recurrence) for unit in main.fca.units)
    return not (joins_lanes or main.flush_beats or main.stalling_sinks)
