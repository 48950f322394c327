"""Design points ranked by the whole program's time. The best are confirmed by a sampled replay."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from streamhw.operators.base import counts
from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.replaying import Application, replay_sample
from streamhw.tools.traces.sampling import selection_for
from streamhw.tools.traces.trace import Trace
from streamhw.util.errors import InputError
from streamhw.util.files import check_own_files, write_own_files
from streamhw.util.formats import RANKING
from streamhw.util.progress import log, working
from streamhw.util.rendering import render

MOST_POINTS = 2000


def rank(trace: Trace, axes: Mapping[str, Sequence[Any]], confirm: int) -> dict[str, Any]:
    """`axes` gives the values of each build option, and of `board`."""
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if len(grid) > MOST_POINTS:
        raise InputError(f"{len(grid):,} points are too many: a trace takes {MOST_POINTS:,}")
    application, refusals = Application(trace), []
    points: list[tuple[dict[str, Any], dict[str, Any]]] = []
    with working(f"Modelling {len(grid):,} points"):
        for options in grid:
            try:
                machine = Machine(trace.units, **options)
                cycles = application.modelled_cycles(machine)
                points.append((_point(application, machine, options, cycles), options))
            except InputError as error:
                refusals.append(str(error))
    if not points:
        raise InputError(refusals[0])
    points.sort(key=lambda each: _order(each[0]))
    for place, (point, options) in enumerate(points[:confirm]):
        if point["fits"]:
            log.info("Confirming point %d by a sampled replay", place + 1)
            machine = Machine(trace.units, **options)
            found = replay_sample(trace, machine, selection_for(trace, machine)[0])
            point |= _point(application, machine, options, found.cycles)
            point |= {"cycles_source": "sampled simulation", "error": found.error}
    ranked = sorted((point for point, _ in points), key=_order)
    _mark_the_front(ranked)
    return {
        **RANKING.header,
        "trace": trace.path.name,
        "points": len(ranked),
        "pareto": sum(point["pareto"] for point in ranked),
        "refused": sorted(set(refusals)),
        "recorded_seconds": None if trace.simulated_seconds else trace.seconds,
        "ranking": ranked,
    }


def as_text(ranking: dict[str, Any]) -> str:
    return render(__package__, "ranking.txt", found=ranking)


def check_folder(directory: Path) -> None:
    """Raises what `save` would."""
    if (directory / "points.json").exists() and not (directory / "ranking.json").exists():
        raise InputError(f"{directory} holds a design's sweep: choose another folder with --out")
    check_own_files(directory / name for name in ("report.html", "ranking.json", "points.csv"))


def save(ranking: dict[str, Any], directory: Path) -> Path:
    from streamhw.tools.traces.charts import ranking_chart

    points, page, table = ranking["ranking"], directory / "report.html", io.StringIO()
    writer = csv.DictWriter(table, list(points[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _as_cell(value) for key, value in point.items()} for point in points)
    chart = ranking_chart(points, ranking["recorded_seconds"])
    html = render(__package__, "ranking.html", found=ranking, chart=chart)
    data = json.dumps(ranking, indent=1) + "\n"
    sheet = directory / "points.csv"
    write_own_files({page: html, directory / "ranking.json": data, sheet: table.getvalue()})
    return page


def _point(
    application: Application, machine: Machine, options: dict[str, Any], cycles: float
) -> dict[str, Any]:
    replayers = machine.replayers.values()
    return {
        **options,
        "device": machine.device.name,
        "board": machine.board and machine.board.name,
        "fcas": max(replayer.point.fcas for replayer in replayers),
        "fold": max(replayer.point.fold for replayer in replayers),
        **counts(machine.cost),
        "fits": machine.fits,
        "fmax_mhz": machine.mhz,
        "cycles": round(cycles),
        "cycles_source": "modelled",
        "error": None,
        **application.times(machine, cycles),
    }


def _order(point: dict[str, Any]) -> tuple[bool, float, int]:
    """Times that agree to three digits are a tie, which the smaller design wins."""
    return not point["fits"], float(f"{point['seconds']:.3g}"), point["lut"]


def _mark_the_front(ranked: list[dict[str, Any]]) -> None:
    smallest = float("inf")
    for point in ranked:
        point["pareto"] = point["fits"] and point["lut"] < smallest
        smallest = min(smallest, point["lut"])


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
