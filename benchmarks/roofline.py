"""Models NPBench's programs at their best on one board, and draws each on that board's roofline.

    python -m benchmarks.roofline [NAME ...] [--board alveo-u55c] [--preset paper] [--out DIR]

Each design is the fastest within the planning margins, with the compiler's own schedule. The FPGA's
times are modelled, with transfers and the host. The CPU's are measured here once and then kept, so
run it on an idle machine, and give --remeasure after a change to the CPU's code.
"""

import argparse
import math
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.npbench import ABSENT, FOLDER, load, names
from streamhw.api.program import ProgramDesign
from streamhw.devices import select
from streamhw.estimate.baseline import Baseline
from streamhw.estimate.program.model import REASONS
from streamhw.estimate.time import time_of
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.charts import BLUE, INK, ORANGE, house_style, svg_of
from streamhw.util.files import write_own_files
from streamhw.util.machine import core_count, processor_name
from streamhw.util.version import code_version
from streamhw.util.wording import scaled, times

#: A larger design must gain so much, and the search ends after so many that do not.
GAIN, PATIENCE = 1.03, 3
NEAR, FAST, PANELS = 2, 5, 7
COLUMNS = (
    *("Program", "FCAs", "MHz", "Channels", "FPGA", "Operations a second", "Over its bound"),
    *("One core", "Speedup", "Over all cores", "Limited by"),
)


def fastest(design):
    def seconds(point):
        return time_of(point, design.job, point.board).seconds

    best, misses = design.point, 0
    for point in (design.search.at(fcas, 1) for fcas in design.search.counts[1:]):
        if point.crowding > 1 or misses == PATIENCE:
            break
        is_better = GAIN * seconds(point) < seconds(best)
        best, misses = (point, 0) if is_better else (best, misses + (point.fcas > 8))
    # Counts between the search's own may fill the device better.
    for fcas in (best.fcas * eighths // 8 for eighths in range(9, 16) if best.fcas >= 32):
        if fcas > design.search.counts[-1] or (point := design.search.at(fcas, 1)).crowding > 1:
            break
        best = point if GAIN * seconds(point) < seconds(best) else best
    return best


def modelled(design):
    best = design.varied(fcas=fastest(design).fcas)
    best.job = design.job
    estimate = best.estimate_beside(Baseline(processor_name(), core_count(), None, None))
    point, work, limit = estimate.point, estimate.work, estimate.verdict.limit
    return {
        "fcas": point.fcas,
        "mhz": point.mhz,
        "channels": point.plan.channels,
        "seconds": estimate.verdict.steps.seconds,
        "roofline": estimate.roofline._asdict(),
        "operations": work.operation_count,
        "link_bytes": max(work.sent, work.fetched),
        "limit": REASONS.get(limit, f"the {limit}"),
    }


def measured(design):
    cpu = design.estimate(remeasure=True).cpu
    return cpu._asdict()


def row_of(name, args):
    design = None

    def kept(what, key, work, again=False):
        nonlocal design
        source = (FOLDER / "programs" / f"{name}.py").read_text(encoding="utf-8")
        key = digest(what, source, args.preset, *key)
        if again or not (found := load_record("roofline", key)):
            print(f"{name}: {what}", file=sys.stderr, flush=True)
            design = design or ProgramDesign(*load(name, args.preset), fcas=1, board=args.board)
            store_record("roofline", key, found := work(design))
        return found

    own = Path(__file__).read_text(encoding="utf-8")
    row = kept(
        "modelling", [code_version(), own, repr(asdict(select(None, args.board)[1]))], modelled
    )
    row |= kept("timing the CPU", [processor_name(), str(core_count())], measured, args.remeasure)
    return row | {"bound": max(row["roofline"].values())}


def chart(rows, board):
    """Each program has a roof of its own, since operations differ in what they take of the chip."""
    link = 1e9 * select(None, board)[1].link_gb_per_second
    drawn = {name: row for name, row in rows.items() if row["operations"]}
    columns = min(len(drawn), PANELS)
    lines = math.ceil(len(drawn) / columns)
    figure = Figure(figsize=(1.5 * columns + 1, 1.4 * lines + 1.2), layout="constrained")
    grid = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    intensities = [row["operations"] / row["link_bytes"] for row in drawn.values()]
    span = np.geomspace(min(intensities) / 3, max(intensities) * 3, 200)
    for axes, x, (name, row) in zip(grid, intensities, drawn.items(), strict=False):
        count, roofline = row["operations"], row["roofline"]
        peak = count / max(roofline["compute"], roofline["memory"])
        marks = [
            *axes.plot(span, np.minimum(link * span, peak), color=INK, linewidth=1),
            *axes.plot(x, count / row["seconds"], "o", color=BLUE, markersize=5),
            *axes.plot(x, count / row["one_core"], "x", color=ORANGE, markersize=5),
        ]
        axes.set(xscale="log", yscale="log")
        axes.set_title(name, fontsize=8)
        axes.tick_params(labelsize=7)
    for axis in (grid[0].xaxis, grid[0].yaxis):
        axis.set_major_locator(LogLocator(base=100))
        axis.set_major_formatter(lambda value, _: f"{value:g}" if value < 1e3 else scaled(value))
        axis.set_minor_locator(NullLocator())
    for axes in grid[len(drawn) :]:
        axes.set_visible(False)
    labels = [f"The roofline of {board}", "FPGA with transfers, modelled", "One core, measured"]
    figure.legend(marks, labels, loc="outside upper center", ncols=len(labels))
    figure.supxlabel("Operations for each byte over the link", fontsize=9)
    figure.supylabel("Operations a second", fontsize=9)
    return svg_of(figure)


def table(rows):
    yield f"| {' | '.join(COLUMNS)} |"
    yield "| --- " * len(COLUMNS) + "|"
    for name, row in rows.items():
        seconds = row["seconds"]
        cells = [
            *(name, row["fcas"], round(row["mhz"]), row["channels"], scaled(seconds, "s")),
            *(scaled(row["operations"] / seconds), times(seconds / row["bound"])),
            scaled(row["one_core"], "s") + " ~" * row["is_extrapolated"],
            *(times(row[key] / seconds) for key in ("one_core", "all_cores")),
            row["limit"],
        ]
        yield f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--board", default="alveo-u55c")
    parser.add_argument("--preset", default="paper", choices=("S", "M", "L", "paper"))
    parser.add_argument("--remeasure", action="store_true", help="time the CPU again")
    parser.add_argument("--out", type=Path, default=Path("build"), help="for roofline.svg")
    args = parser.parse_args()
    if not FOLDER.exists():
        return print(ABSENT)
    if unknown := [name for name in args.names if name not in names()]:
        parser.error(f"no program {unknown[0]}: choose from {', '.join(names())}")
    rows = {name: row_of(name, args) for name in args.names or names()}
    print(*table(rows), sep="\n")
    near = sum(row["seconds"] <= NEAR * row["bound"] for row in rows.values())
    wins, fast, fast_on_all = (
        sum(row[key] >= least * row["seconds"] for row in rows.values())
        for key, least in (("one_core", 1), ("one_core", FAST), ("all_cores", FAST))
    )
    print(f"\nOf {len(rows)}, {near} are within {NEAR}x of their bound, and {wins} beat one core.")
    print(f"{fast} gain {FAST}x or more over one core, and {fast_on_all} over all {core_count()}.")
    print(f"The FPGA is modelled. The CPU is measured, on {processor_name()}. ~ Extrapolated.")
    with house_style():
        write_own_files({args.out / "roofline.svg": chart(rows, args.board)})
    print(f"Wrote {args.out / 'roofline.svg'}")


if __name__ == "__main__":
    main()
