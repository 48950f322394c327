"""The picture of a run: what each device did when. Each clock has its own panel and axis."""

import math
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from streamhw.tools.distribute.running import RunLog
from streamhw.tools.distribute.slots import BatchState
from streamhw.util.charts import BLUE, GREY, ORANGE, PALE, SERIES, house_style, svg_of

_COLOURS = {"upload": SERIES[1], "compute": BLUE, "download, apply": SERIES[2]}
_COLOURS["given back"] = PALE
_CLOCKS = {
    "real": "Real clock: wall time on this machine",
    "virtual": "Virtual clock: projected from models",
}
#: Past this many bars in a row, gaps between them would hide them.
_MOST_OUTLINED = 150


def timeline_svg(title: str, runs: Sequence[RunLog]) -> str:
    with house_style():
        return svg_of(_figure(title, runs))


def _figure(title: str, runs: Sequence[RunLog]) -> Figure:
    heights = [0.8 + 0.42 * len(run.devices) for run in runs]
    figure = Figure(figsize=(8, 0.7 + sum(heights)), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    panels = figure.subplots(len(runs), squeeze=False, height_ratios=heights)[:, 0]
    for axes, run in zip(panels, runs, strict=True):
        _draw(axes, run)
    handles = [Patch(color=colour, label=name) for name, colour in _COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure


def _draw(axes: Axes, run: RunLog) -> None:
    scale, unit = (1, "s") if run.seconds >= 1 else (1e3, "ms")
    bars: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    offset = 0.0
    for stage in run.stages:
        for batch in stage.batches:
            spans = dict(zip(_COLOURS, batch.spans, strict=False))
            if batch.state is not BatchState.APPLIED:
                spans = {"given back": (batch.issued, batch.ended)}
            for phase, (start, end) in spans.items():
                bars[batch.device, phase].append(((offset + start) * scale, (end - start) * scale))
        if len(run.stages) > 1:
            axes.axvline(offset * scale, color=ORANGE, linewidth=0.6)
            axes.text(
                offset * scale, -0.62, f" {stage.name}", color=GREY, va="center", clip_on=True
            )
        offset += stage.seconds
    lanes = dict(zip(_COLOURS, [(-0.4, 0.2), (-0.2, 0.4), (0.2, 0.2), (-0.4, 0.8)], strict=True))
    for (device, phase), spans_ in bars.items():
        low, height = lanes[phase]
        axes.broken_barh(
            [span for span in spans_ if math.isfinite(span[1])],
            (run.devices.index(device) + low, height),
            facecolors=_COLOURS[phase],
            edgecolors="white",
            linewidth=0.3 if len(spans_) <= _MOST_OUTLINED else 0,
        )
    jobs = run.jobs
    labels = [f"{device}\n{jobs[device]:,} of {sum(jobs.values()):,}" for device in run.devices]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.45, -0.8), xlim=(0, run.seconds * scale or 1), xlabel=unit)
    axes.grid(axis="y", visible=False)
    axes.set_title(_CLOCKS[run.clock], loc="left")
