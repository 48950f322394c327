"""Synthesises NPBench's programs for a KV260, and prints the area model's errors.

    python -m benchmarks.program_area [NAME ...] [--report] [--again]

It writes program_area.csv here after each, and leaves out those that it has unless told `--again`.
"""

import argparse
import csv
import io
import sys
from pathlib import Path
from statistics import median

from benchmarks.npbench import ABSENT, BOARD, FOLDER, load, smallest
from streamhw.api.program import ProgramDesign
from streamhw.devices.synthesis import synthesise
from streamhw.util.cache import digest, replace_file

DATA = Path(__file__).with_suffix(".csv")
FIGURES = ("lut", "ff", "dsp", "bram")
#: The model was written with these in view. Each has its FCAs and fold, or None for its smallest.
STUDIED = {"crc16": None, "gemm": None, "jacobi_1d": (2, 1)}
#: These were first compared with the model once it was finished.
FRESH = dict.fromkeys(
    "floyd_warshall compute jacobi_2d atax spmv trisolv syrk seidel_2d softmax lu".split()
)


def measured():
    text = DATA.read_text(encoding="utf-8") if DATA.exists() else ""
    return {row["program"]: row for row in csv.DictReader(io.StringIO(text))}


def design_of(name, fcas=1, fold=1):
    return ProgramDesign(*load(name), fcas=int(fcas), fold=int(fold), board=BOARD)


def measure(name, shape):
    design = design_of(name, *(shape or (1, smallest(design_of(name)).fold)))
    found = synthesise(design.rtl.verilog, design.rtl.top, design.device, route=False)
    row = {"program": name, "fcas": design.plan.fcas, "fold": design.plan.fold}
    row |= {figure: getattr(found, figure) for figure in FIGURES}
    row |= {"tools": found.tools[0].partition(" (")[0], "verilog": digest(design.rtl.verilog)}
    text = io.StringIO()
    writer = csv.DictWriter(text, list(row), lineterminator="\n")
    writer.writeheader()
    writer.writerows((measured() | {name: row}).values())
    replace_file(DATA, text.getvalue())


def errors(row):
    """Of each figure: the model's, over that of synthesis, less 1."""
    cost = design_of(row["program"], row["fcas"], row["fold"]).point.cost
    pairs = {figure: (getattr(cost, figure), float(row[figure])) for figure in FIGURES}
    return {figure: (ours - real) / max(real, 1) for figure, (ours, real) in pairs.items()}


def report(title, names):
    rows, found = measured(), []
    print(f"\n| {title} | FCAs | Fold | LUT | FF | DSP | BRAM |\n{'| --- ' * 7}|")
    for row in (rows[name] for name in names if name in rows):
        found.append(errors(row))
        cells = (f"{float(row[key]):,g} ({found[-1][key]:+.0%})" for key in FIGURES)
        print(f"| {row['program']} | {row['fcas']} | {row['fold']} | {' | '.join(cells)} |")
    sizes = ([abs(each[key]) for each in found] for key in FIGURES if found)
    print(
        f"| Median / worst | | | {' | '.join(f'{median(s):.1%} / {max(s):.1%}' for s in sizes)} |"
    )
    if missing := [name for name in names if name not in rows]:
        print(f"Not synthesised: {', '.join(missing)}")


def main():
    shapes = STUDIED | FRESH
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(shapes)}")
    parser.add_argument("--report", action="store_true", help="run no tool: use program_area.csv")
    parser.add_argument("--again", action="store_true", help="after a change to the hardware")
    args = parser.parse_args()
    if not FOLDER.exists():
        return print(ABSENT)
    if unknown := [name for name in args.names if name not in shapes]:
        parser.error(f"no program {unknown[0]}: choose from {', '.join(shapes)}")
    for name in () if args.report else args.names or shapes:
        if args.again or name not in measured():
            print(f"Synthesising {name}", file=sys.stderr, flush=True)
            measure(name, shapes[name])
    report("Studied", STUDIED)
    report("Fresh", FRESH)


if __name__ == "__main__":
    main()
