"""Synthesises shells with their cores left out, and prints the area model's errors.

    python benchmarks/shell_area.py

A shell whose Verilog has not changed is not synthesised again, so a run can be stopped and
resumed. It writes shell_area.csv here.
"""

import argparse
import csv
import io
from pathlib import Path
from statistics import median

import numpy as np

from streamhw import Chain, Param, Stream, kernel
from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import kernel_interface
from streamhw.devices.synthesis import synthesise
from streamhw.estimate.counting import total
from streamhw.estimate.shell import shell_parts
from streamhw.rtl.shell.movers import DmaMover
from streamhw.rtl.shell.top import Shell
from streamhw.rtl.verilog import flat_verilog
from streamhw.util.cache import digest, replace_file

DATA = Path(__file__).with_suffix(".csv")
FIGURES = ("lut", "ff", "dsp", "bram")
ECP5, SERIES7, ULTRASCALE, VIRTEX5 = "lfe5u-85f", "xc7z020", "xck26", "xc5vfx200t"


@kernel(rgb=Stream(np.uint8, shape=(3,)))
def brightest(rgb):
    return rgb.max(axis=1)


@kernel(x=Stream(np.int16, shape=(5,)), step=Param(np.int16, shape=(5,)))
def stepped(x, step):
    return x + step, x[:, 0] > 0


@kernel(key=Stream(np.int32), value=Stream(np.float64), least=Param(np.int32))
def selected(key, value, least):
    return value[key > least]


@kernel(a=Stream(np.int64), b=Stream(np.uint8, shape=(7,)), c=Stream(np.int16))
def totals(a, b, c):
    return a.sum(), b.max(axis=0), c.min()


@kernel(a=Stream(np.int32), b=Stream(np.int32), c=Stream(np.int32), d=Stream(np.int32))
def butterflies(a, b, c, d):
    return a + b, a - b, c + d, c - d


@kernel(x=Stream(np.int32, shape=(8,)))
def extremes(x):
    return x.min(axis=0), x.max(axis=0)


#: The kernel, or a chain's kernels; the device; FCAs; the bus's width; other options.
#: The model was written with these in view.
STUDIED = [
    ("saxpy", ECP5, 2, 128, {}),
    ("saxpy", ULTRASCALE, 2, 128, {}),
    ("rotate", ECP5, 1, 32, {"fold": 3}),
    (["saxpy"], ECP5, 2, 64, {}),
    ("rotate", SERIES7, 4, 512, {}),
    ("peaks", ECP5, 4, 128, {}),
    (brightest, SERIES7, 5, 128, {}),
    ("sobel", SERIES7, 2, 256, {}),
    (["rotate", "fir"], SERIES7, 2, 256, {}),
    ("plf", ECP5, 16, 512, {"fold": 3}),
    ("gram", SERIES7, 1, 32, {}),
    ("histogram", ECP5, 2, 32, {}),
    ("saxpy", ULTRASCALE, 16, 512, {"masters": 2}),
    ("saxpy", ECP5, 3, 64, {"format": "bfloat16"}),
    ("crc32", SERIES7, 1, 32, {}),
    (["drawdown", "kmeans", "gram"], ULTRASCALE, 4, 256, {}),
    ("nbody", VIRTEX5, 1, 64, {"fold": 4}),
    (["tree_total", "rotate"], SERIES7, 2, 128, {}),
    # The read multiplexer's term came later, from the netlists of these and of four above.
    ("black_scholes", ECP5, 1, 32, {"fold": 8}),
    ("kmeans", ECP5, 1, 64, {}),
    ("kmeans", ECP5, 1, 32, {}),
    (selected, ECP5, 3, 64, {}),
    (totals, ECP5, 2, 128, {}),
]
#: These took no part in it.
FRESH = [
    (stepped, ULTRASCALE, 3, 256, {}),
    (selected, SERIES7, 4, 512, {}),
    (["dense", "iir"], ECP5, 1, 128, {}),
    ("dense", ECP5, 2, 512, {}),
    ("spmv", ULTRASCALE, 1, 256, {"masters": 2}),
    ("transpose", ECP5, 2, 128, {}),
    ("plf_root", ULTRASCALE, 8, 512, {"fold": 3}),
    ("fft16", SERIES7, 1, 64, {"fold": 16}),
    (["fir", "saxpy"], SERIES7, 1, 64, {}),
    ("iir", VIRTEX5, 2, 64, {}),
    ("drawdown", ULTRASCALE, 1, 32, {}),
    # Many registers.
    (butterflies, ECP5, 1, 32, {}),
    (extremes, ECP5, 1, 32, {}),
    (butterflies, ECP5, 1, 64, {}),
    ("dense", ECP5, 1, 32, {}),
    # Its result is sliced in place.
    ("rotate", VIRTEX5, 8, 64, {"fold": 19}),
]


def cases(rows):
    """By name: each design, and its bus."""
    found = {}
    for given, device, fcas, width, options in rows:
        listed = given if isinstance(given, list) else [given]
        kernels = [load_kernel(each) if isinstance(each, str) else each for each in listed]
        words = [f"{key}={value}" for key, value in {"fcas": fcas, "bus": width, **options}.items()]
        name = "+".join(each.name for each in kernels)
        options = {"masters": 1, **options}
        bus = BusOptions(width=width, masters=options.pop("masters"))
        if isinstance(given, list):
            chain = Chain(kernels, fcas, device=device, bus_bits=width, backend="cpu", **options)
            name, design = f"chain {name}", chain._design
        else:
            design = Design(*kernels, fcas=fcas, device=device, **options)
        found[" ".join([name, device, *words])] = design, bus
    return found


def shell_verilog(design, bus):
    """The text, and its top module."""
    if isinstance(design, Design):
        plan = design.plan.narrow
        return flat_verilog("shell", Shell(plan, DmaMover(kernel_interface(plan, bus)))), "shell"
    system = design.system(bus)
    verilog = system.verilog
    for core in system.cores:
        heading = f"module {core.top}"
        assert heading in verilog
        verilog = verilog.replace(heading, f"(* blackbox *) {heading}")
    return verilog, system.top


def measured():
    text = DATA.read_text(encoding="utf-8") if DATA.exists() else ""
    return {row["design"]: row for row in csv.DictReader(io.StringIO(text))}


def measure(name, design, bus):
    verilog, top = shell_verilog(design, bus)
    rows = measured()
    if rows.get(name, {}).get("verilog") == digest(verilog):
        return
    found = synthesise(verilog, top, design.device, route=False)
    rows[name] = {"design": name, **{figure: getattr(found, figure) for figure in FIGURES}}
    rows[name] |= {"tools": "; ".join(found.tools), "verilog": digest(verilog)}
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[name]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows.values())
    replace_file(DATA, text.getvalue())


def errors(design, bus, row):
    """Of each figure: the model's, over that of synthesis, less 1."""
    cost = total(shell_parts(design.plan, bus).values())
    pairs = {figure: (getattr(cost, figure), float(row[figure])) for figure in FIGURES}
    return {figure: (ours - real) / max(real, 1) for figure, (ours, real) in pairs.items()}


def report(title, designs):
    rows, found = measured(), []
    print(f"\n| {title} | LUT | FF | DSP | BRAM |\n| --- | --- | --- | --- | --- |")
    for name in filter(rows.__contains__, designs):
        found.append(errors(*designs[name], rows[name]))
        cells = (f"{float(rows[name][key]):,g} ({found[-1][key]:+.0%})" for key in FIGURES)
        print(f"| {name} | {' | '.join(cells)} |")
    sizes = ([abs(each[key]) for each in found] or [0] for key in FIGURES)
    print(f"| Median / worst | {' | '.join(f'{median(s):.1%} / {max(s):.1%}' for s in sizes)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--report", action="store_true", help="run no tool: use shell_area.csv")
    args = parser.parse_args()
    for title, rows in (("Studied", STUDIED), ("Fresh", FRESH)):
        designs = cases(rows)
        for name, (design, bus) in () if args.report else designs.items():
            measure(name, design, bus)
        report(title, designs)


if __name__ == "__main__":
    main()
