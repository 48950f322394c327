"""Runs a softmax in RTL, against a DRAM, as a row pipeline and as ordinary tasks.

python -m benchmarks.rows [--area]

With --area it synthesises a small row pipeline instead, and prints the area model's errors.
"""

import sys

import numpy as np

from streamhw.api.program import ProgramDesign
from streamhw.devices.dram import Dram
from streamhw.devices.synthesis import synthesise
from streamhw.estimate.memory import MemoryPath
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.system import compiled_simulator

SHAPE, FCAS, MHZ = (256, 500), 4, 300
#: 64 bits of DDR3-1600.
DRAM = Dram(MHZ, 12.8)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)


def traffic_rows():
    x = np.random.default_rng(0).random(SHAPE, np.float32)
    print(f"| Schedule | Cycles (model's error) | Memory traffic | LUTs |\n{'| --- ' * 4}|")
    for schedule in ("rows=off", None):
        design = ProgramDesign(softmax, (x,), fcas=FCAS, board="kv260", mhz=MHZ, schedule=schedule)
        system, path = design.rtl, MemoryPath.of(design.point.bus, MHZ, None, DRAM)
        driver = ProgramDriver(system.description, compiled_simulator(system, memory=DRAM))
        np.testing.assert_allclose(driver(x), softmax(x), rtol=1e-5)
        counters, modelled = driver.counters, design.job.profile(design.plan, path).cycles
        print(
            f"| {schedule or 'chosen'} | {counters.cycles:,} "
            f"({modelled / counters.cycles - 1:+.1%}) | "
            f"{(counters.bytes_in + counters.bytes_out) / 1e6:.2f} MB | "
            f"{design.point.cost.lut:,.0f} |",
            flush=True,
        )


def area_row():
    inputs = (np.ones(SHAPE, np.float32),)
    design = ProgramDesign(centred, inputs, board="kv260", schedule="rows=2x1024")
    found = synthesise(design.rtl.verilog, design.rtl.top, design.device, route=False)
    print(found.tools[0])
    for figure in ("lut", "ff", "dsp", "bram"):
        ours, real = getattr(design.point.cost, figure), getattr(found, figure)
        print(f"{figure}: {real:,g} synthesised, {ours:,.0f} modelled")


if __name__ == "__main__":
    area_row() if "--area" in sys.argv[1:] else traffic_rows()
