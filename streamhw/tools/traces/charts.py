"""The charts of a trace's reports, as inline SVG."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from streamhw.util.charts import BLUE, GREY, SERIES, house_style, inline, svg_of
from streamhw.util.wording import fca_count

_MOST_BARS = 12


def profile_charts(profile: dict[str, Any]) -> dict[str, str]:
    if not profile["operations"]:
        return {}
    with house_style():
        figures = {"phases": _phases(profile), "mix": _mix(profile["operations"])}
        return {name: inline(svg_of(figure), name) for name, figure in figures.items()}


def ranking_chart(points: list[dict[str, Any]], recorded_seconds: float | None) -> str:
    """Where the time goes on the best points."""
    best = points[:_MOST_BARS][::-1]
    with house_style():
        figure = Figure(figsize=(9, 0.9 + 0.24 * len(best)), layout="constrained")
        axes, left = figure.add_subplot(), np.zeros(len(best))
        for part, colour in zip(("host", "link", "fpga"), (GREY, SERIES[1], BLUE), strict=True):
            seconds = [each[f"{part}_seconds"] for each in best]
            label = {"host": "host, measured", "link": "link, modelled", "fpga": "FPGA"}[part]
            axes.barh(range(len(best)), seconds, 0.7, left, color=colour, label=label)
            left += seconds
        if recorded_seconds:
            axes.axvline(recorded_seconds, color=GREY, linestyle="--", label="as recorded")
        names = [
            f"{each['device']}, {fca_count(each['fcas'])}, fold {each['fold']}" for each in best
        ]
        axes.set_yticks(range(len(best)), names)
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        axes.grid(False, axis="y")
        figure.legend(loc="outside upper right", ncols=4)
        return inline(svg_of(figure), "ranking")


def _phases(profile: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(5, 2.9), layout="constrained")
    axes, kernels = figure.add_subplot(), profile["kernels"]
    series = {each["name"]: np.array(each["phases"]) for each in kernels[: len(SERIES) - 1]}
    if rest := kernels[len(SERIES) - 1 :]:
        series["the rest"] = np.sum([each["phases"] for each in rest], axis=0)
    below = np.zeros(len(kernels[0]["phases"]))
    width = profile["seconds"] / len(below)
    for (name, counts), colour in zip(series.items(), SERIES, strict=False):
        starts = width * np.arange(len(below))
        axes.bar(starts, counts / width, width, below, align="edge", color=colour, label=name)
        below += counts / width
    axes.set(xlabel="Time, measured", ylabel="Operations a second")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.yaxis.set_major_formatter(EngFormatter())
    figure.legend(loc="outside upper left", ncols=4)
    return figure


def _mix(operations: dict[str, int]) -> Figure:
    figure = Figure(figsize=(5, 2.9), layout="constrained")
    axes, kinds = figure.add_subplot(), list(operations)[:_MOST_BARS][::-1]
    axes.barh(kinds, [operations[kind] / sum(operations.values()) for kind in kinds], color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="y")
    return figure
