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
from streamhw.util.wording import fca_count, scaled, table


@dataclass(frozen=True)
class _Stretch:
    """The part of a path that lies in one unit, or in one instance beside the FCAs."""

    place: str
    ns: float
    sources: tuple[SourceLine, ...]


@dataclass(frozen=True)
class Synthesised:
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
        path = [
            {"place": each.place, "ns": each.ns, "sources": list(map(str, each.sources))}
            for each in _stretches(self.plan, found.critical_path)
        ]
        return {
            "basis": self.basis,
            "device": self.device.name,
            "fcas": self.plan.fcas,
            "fold": self.plan.fold,
            **self._counts,
            "fits": found.fits(self.device),
            "fmax_mhz": found.fmax_mhz,
            "dsp_untimed": found.dsp_untimed,
            "items_per_second": self.items_per_second,
            "items_per_second_basis": self.basis if found.fmax_mhz else "modelled",
            "critical_path": path,
            "tools": list(found.tools),
            "modelled": {**counts(self._modelled.cost), "fmax_mhz": round(self._modelled.mhz, 1)},
        }

    def report(self) -> str:
        plan, device, found = self.plan, self.device, self.found
        clock = f"{found.fmax_mhz:.0f}" if found.fmax_mhz else ""
        modelled = counts(self._modelled.cost).values()
        rows = [
            ["", "LUT", "FF", "DSP", "BRAM", "MHz"],
            [self.basis, *(f"{count:,}" for count in self._counts.values()), clock],
            ["modelled", *(f"{count:,}" for count in modelled), f"{self._modelled.mhz:.0f}"],
            [device.name, *(f"{getattr(device, name):,}" for name in self._counts), ""],
        ]
        rate = f"{'At most ' * plan.rate_depends_on_data}{scaled(self.items_per_second, '')}"
        lines = [
            f"{plan.graph.name}: {fca_count(plan.fcas)} at fold {plan.fold} on {device.name}",
            f"By {' and '.join(found.tools)}, out of context.",
            "",
            *table(rows),
            "",
            f"{rate} items/s without stalls, at the {'routed' if clock else 'modelled'} clock.",
        ]
        if not found.fits(device):
            lines.append("It does not fit.")
        elif not clock and not can_route(device):
            lines.append(f"There is no open place and route for {device.name}.")
        if found.dsp_untimed:
            lines.append("nextpnr did not time the inside of the DSP blocks.")
        if path := _stretches(plan, found.critical_path):
            lines += ["", "Critical path:", *map(_described, path)]
        return "\n".join(lines)

    @cached_property
    def _modelled(self) -> Point:
        return Point(self.plan, self.device)

    @property
    def _counts(self) -> dict[str, float]:
        return counts(Cost(self.found.lut, self.found.ff, self.found.dsp, self.found.bram))


def _described(stretch: _Stretch) -> str:
    lines = [f"  {stretch.ns:5.2f} ns  {stretch.place}"]
    lines += [f"              {source.short}  {source.text}" for source in stretch.sources]
    return "\n".join(lines)


def _stretches(plan: Plan, path: Iterable[Hop]) -> list[_Stretch]:
    found = []
    for (place, sources), hops in groupby(path, lambda hop: _owner(plan, hop.name)):
        found.append(_Stretch(place, round(sum(hop.ns for hop in hops), 2), sources))
    return found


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
