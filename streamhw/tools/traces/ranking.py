"""The sweep of a trace: design points ranked by the whole program's time."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from streamhw.devices import placements
from streamhw.estimate.sweep import Sweep, as_csv, check_folder, check_grid
from streamhw.operators.base import counts
from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.replaying import Application, replay_sample
from streamhw.tools.traces.sampling import selection_for
from streamhw.tools.traces.trace import Trace
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files
from streamhw.util.formats import RANKING
from streamhw.util.progress import log, working
from streamhw.util.rendering import render

MOST_POINTS = 2000


@dataclass
class _Ranked:
    options: dict[str, Any]
    row: dict[str, Any] = field(default_factory=dict)
    failure: str = ""
    pareto: bool = False

    @property
    def is_viable(self) -> bool:
        return bool(self.row.get("fits"))

    @property
    def costs(self) -> tuple[float, int]:
        """Times that agree to three digits are a tie, which the smaller design wins."""
        return float(f"{self.row['seconds']:.3g}"), self.row["lut"]


class TraceSweep(Sweep[_Ranked]):
    """`axes` has the values of each build option. A sampled replay confirms."""

    def __init__(self, trace: Trace, axes: Mapping[str, Sequence[Any]]) -> None:
        check_grid(math.prod(map(len, axes.values())), MOST_POINTS)
        self._trace, self._application = trace, Application(trace)
        others = {name: axes[name] for name in axes if name not in ("device", "board")}
        places = placements(axes.get("device", ()), axes.get("board", ()))
        self._grid = [
            dict(zip(others, values, strict=True)) | place
            for *values, place in product(*others.values(), places)
        ]

    def run(self, folder: Path, confirm: int) -> dict[str, Any]:
        """Writes the report, and gives the data of ranking.json."""
        from streamhw.tools.traces.charts import ranking_chart

        check_folder(folder, "ranking.json")
        self.explore(confirm)
        trace, rows = self._trace, [each.row | {"pareto": each.pareto} for each in self._ordered()]
        recorded = None if trace.simulated_seconds else trace.seconds
        found = {
            **RANKING.header,
            "trace": trace.path.name,
            "points": len(rows),
            "pareto": sum(each.pareto for each in self.results),
            "refused": sorted({each.failure for each in self.results} - {""}),
            "recorded_seconds": recorded,
            "ranking": rows,
        }
        page = render(__package__, "ranking.html", found=found, chart=ranking_chart(rows, recorded))
        texts = {"report.html": page, "ranking.json": json.dumps(found, indent=1) + "\n"}
        texts["points.csv"] = as_csv(rows)
        write_own_files({folder / name: text for name, text in texts.items()})
        return found

    def _modelled(self) -> list[_Ranked]:
        points = list(map(_Ranked, self._grid))
        with working(f"Modelling {len(points):,} points"):
            for point in points:
                try:
                    machine = Machine(self._trace.units, **point.options)
                    self._fill(point, machine, self._application.modelled_cycles(machine))
                except InputError as error:
                    point.failure = str(error)
        return points

    def _promising(self) -> Iterator[_Ranked]:
        return (each for each in self._ordered() if each.is_viable)

    def _confirm(self, chosen: list[_Ranked]) -> None:
        for place, point in enumerate(chosen, 1):
            log.info("Confirming point %d by a sampled replay", place)
            machine = Machine(self._trace.units, **point.options)
            found = replay_sample(self._trace, machine, selection_for(self._trace, machine)[0])
            self._fill(point, machine, found.cycles)
            point.row |= {"cycles_source": "sampled simulation", "error": found.error}

    def _ordered(self) -> list[_Ranked]:
        built = (each for each in self.results if not each.failure)
        return sorted(built, key=lambda each: (not each.is_viable, each.costs))

    def _fill(self, point: _Ranked, machine: Machine, cycles: float) -> None:
        replayers, times = machine.replayers.values(), self._application.times(machine, cycles)
        point.row = {
            **point.options,
            "device": machine.device.name,
            "board": machine.board and machine.board.name,
            "fcas": max(replayer.point.fcas for replayer in replayers),
            "fold": max(replayer.point.fold for replayer in replayers),
            **counts(machine.cost),
            "fits": machine.fits and times["fits_memory"],
            "fmax_mhz": machine.mhz,
            "cycles": round(cycles),
            "cycles_source": "modelled",
            "error": None,
            **times,
        }
