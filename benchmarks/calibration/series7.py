"""Times 7-series designs with Yosys's `sta`, which counts cells and no wires.

    python benchmarks/calibration/series7.py

It writes series7.csv here, which a test holds the clock model to. A design whose Verilog has not
changed is not timed again.
"""

import csv
import io
from pathlib import Path

import numpy as np

import streamhw
from streamhw import Stream
from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.devices.synthesis import find_tool, series7_cell_delay_ns
from streamhw.util.cache import replace_file

DATA = Path(__file__).with_name("series7.csv")
DEVICE = "xc7a100t"


@streamhw.kernel(x=Stream(np.float32), y=Stream(np.float32))
def add(x, y):
    return x + y


@streamhw.kernel(x=Stream(np.float32), y=Stream(np.float32))
def multiply(x, y):
    return x * y


@streamhw.kernel(x=Stream(np.float32), y=Stream(np.float32))
def divide(x, y):
    return x / y


@streamhw.kernel(x=Stream(np.int32), y=Stream(np.int32))
def multiply_integers(x, y):
    return x * y


@streamhw.kernel(x=Stream(np.int64))
def running_sum(x):
    return np.cumsum(x)


@streamhw.kernel(x=Stream(np.float32))
def root(x):
    return np.sqrt(x)


@streamhw.kernel(x=Stream(np.int16), y=Stream(np.int16))
def clipped_difference(x, y):
    return np.minimum(np.abs(x - y), 1000)


@streamhw.kernel(x=Stream(np.float32))
def quantise(x):
    return np.rint(x).astype(np.int16)


#: Each kernel, with its fold and the clock that it is pipelined for.
CASES = [
    (add, 1, 200),
    (add, 1, 100),
    (multiply, 1, 160),
    (multiply, 1, 200),
    (divide, 1, 200),
    (multiply_integers, 1, 200),
    (running_sum, 1, 200),
    ("saxpy", 1, 160),
    ("saxpy", 1, 300),
    ("fir", 4, 200),
    ("crc32", 1, 200),
    ("histogram", 1, 200),
]
#: These took no part in setting the family's delays, and must not.
UNSEEN = [(root, 1, 160), (clipped_difference, 1, 200), (quantise, 1, 250)]


def designs():
    found = {}
    for given, fold, mhz in CASES + UNSEEN:
        kernel = load_kernel(given) if isinstance(given, str) else given
        design = Design(kernel, fcas=1, fold=fold, mhz=mhz, device=DEVICE, fuse=False)
        found[f"{kernel.name} fold={fold} mhz={mhz}"] = design
    return found


def main():
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["design", "latency", "cell_ns", "tools"])
    print("| Design | Cells alone, MHz | Modelled, MHz | Share of the period for wires |")
    print("| --- " * 4 + "|")
    for name, design in designs().items():
        cell_ns, mhz = series7_cell_delay_ns(design.rtl.verilog, design.rtl.top), design.point.mhz
        writer.writerow([name, design.point.latency, cell_ns, find_tool("yosys").version])
        wires = 1 - cell_ns * mhz / 1000
        print(f"| {name} | {1000 / cell_ns:.0f} | {mhz:.0f} | {wires:.0%} |", flush=True)
    replace_file(DATA, text.getvalue())


if __name__ == "__main__":
    main()
