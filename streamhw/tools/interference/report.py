"""The findings as text, and as a page with charts."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from streamhw.util.charts import BLUE, INK, ORANGE, house_style, inline, svg_of
from streamhw.util.files import check_own_files, write_own_files
from streamhw.util.rendering import render

_COLOURS = {"plain": ORANGE, "predictable": BLUE}


def as_text(findings: dict[str, Any]) -> str:
    return render(__package__, "interference.txt", found=findings)


def check_folder(directory: Path) -> None:
    """Raises what `save` would."""
    endings = (".html", ".json", "-run-time.svg", "-others.svg")
    check_own_files(directory / f"interference{ending}" for ending in endings)


def save(findings: dict[str, Any], directory: Path) -> Path:
    with house_style():
        charts = {"run-time": svg_of(_run_times(findings)), "others": svg_of(_others(findings))}
    inlined = {name: inline(svg, name) for name, svg in charts.items()}
    page = directory / "interference.html"
    write_own_files(
        {
            page: render(__package__, "interference.html", found=findings, charts=inlined),
            directory / "interference.json": json.dumps(findings, indent=1) + "\n",
            **{directory / f"interference-{name}.svg": svg for name, svg in charts.items()},
        }
    )
    return page


def _axes(names: list[str]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 2.9), layout="constrained")
    axes = figure.add_subplot()
    axes.set_xticks(range(len(names)), names)
    axes.grid(False, axis="x")
    return figure, axes


def _run_times(findings: dict[str, Any]) -> Figure:
    figure, axes = _axes(["alone", *findings["scenarios"]])
    for offset, (kind, colour) in zip((-0.12, 0.12), _COLOURS.items(), strict=True):
        found = findings[kind]
        columns = [[found["alone_cycles"]], *(s["cycles"] for s in found["scenarios"].values())]
        places = [place + offset for place, cycles in enumerate(columns) for _ in cycles]
        axes.plot(places, np.concatenate(columns), "o", color=colour, alpha=0.6, label=kind)
    axes.axhline(findings["bound_cycles"], color=INK, linestyle="--", label="bound, modelled")
    axes.set(ylabel="Cycles, simulated", ylim=(0, None))
    axes.yaxis.set_major_formatter(EngFormatter())
    figure.legend(loc="outside upper left", ncols=3)
    return figure


def _others(findings: dict[str, Any]) -> Figure:
    figure, axes = _axes(list(findings["scenarios"]))
    for offset, (kind, colour) in zip((-0.18, 0.18), _COLOURS.items(), strict=True):
        kept = [each["others_keep"] for each in findings[kind]["scenarios"].values()]
        axes.bar(np.arange(len(kept)) + offset, kept, 0.34, color=colour, label=f"beside {kind}")
    axes.set(ylabel="Of their rate with no job, simulated")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper left", ncols=2)
    return figure
