"""What the real tools found, beside the model and in terms of the user's source lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from streamhw.compiler.schedule.datapath import Datapath, Unit
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.stateful import Recurrence
from streamhw.devices import Device
from streamhw.devices.synthesis import Hop, Report, can_route
from streamhw.estimate.point import Point
from streamhw.operators.base import Cost, counts
from streamhw.util.errors import SourceLine


@dataclass(frozen=True)
class Synthesised:
    """A plan's synthesis report, beside the model's figures."""

    plan: Plan
    device: Device
    found: Report

    @property
    def basis(self) -> str:
        return "placed and routed" if self.found.fmax_mhz else "synthesised"

    @property
    def items_per_second(self) -> float:
        """Without stalls, at the routed clock, or at the modelled one where there is none."""
        return self.plan.items_per_cycle * (self.found.fmax_mhz or self._modelled.mhz) * 1e6

    def as_json(self) -> dict[str, Any]:
        found = self.found
        used = counts(Cost(found.lut, found.ff, found.dsp, found.bram))
        return {
            "basis": self.basis,
            "design": self.plan.graph.name,
            "device": self.device.name,
            "fcas": self.plan.fcas,
            "fold": self.plan.fold,
            **used,
            "available": {name: getattr(self.device, name) for name in used},
            "fits": found.fits(self.device),
            "can_route": can_route(self.device),
            "fmax_mhz": found.fmax_mhz,
            "dsp_untimed": found.dsp_untimed,
            "items_per_second": self.items_per_second,
            "items_per_second_basis": self.basis if found.fmax_mhz else "modelled",
            "rate_depends_on_data": self.plan.rate_depends_on_data,
            "critical_path": _segments(self.plan, found.critical_path),
            "tools": list(found.tools),
            "modelled": {**counts(self._modelled.cost), "fmax_mhz": round(self._modelled.mhz, 1)},
        }

    @cached_property
    def _modelled(self) -> Point:
        return Point(self.plan, self.device)


def _segments(plan: Plan, path: Iterable[Hop]) -> list[dict[str, Any]]:
    """The parts of a path that lie in one unit, or in one instance beside the FCAs."""
    return [
        {
            "place": place,
            "ns": round(sum(hop.ns for hop in hops), 2),
            "sources": list(map(str, sources)),
            "lines": [{"source": source.short, "text": source.text} for source in sources],
        }
        for (place, sources), hops in groupby(path, lambda hop: _owner(plan, hop.name))
    ]


def _owner(plan: Plan, name: str) -> tuple[str, tuple[SourceLine, ...]]:
    """Synthesis names a net or cell after a signal near it, with that signal's instance first."""
    instance, _, inside = name.partition(".")
    array = plan.epilogue if plan.epilogue and instance.startswith("final_") else plan.main
    for unit in _units(array.fca, within=name):
        own_names = "|".join([unit.name, *(wire.name for wire in unit.results)])
        if re.search(rf"(?:^|\.|final_|in_)(?:{own_names})(?!\d)", name):
            return unit.name, tuple(dict.fromkeys(use.source for use in unit.uses if use.source))
    return (instance if inside else "top level"), ()


def _units(datapath: Datapath, within: str) -> Iterator[Unit]:
    for unit in datapath.units:
        if isinstance(unit.part, Recurrence) and unit.name in within:
            yield from unit.part.step.units
    yield from datapath.units
