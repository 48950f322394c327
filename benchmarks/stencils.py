"""Runs a stencil in a time loop in RTL, against a DRAM, with blocks of several depths.

python -m benchmarks.stencils [DEPTH ...]
"""

import copy
import sys

import numpy as np

from streamhw.api.program import ProgramDesign
from streamhw.designs import heat
from streamhw.devices.dram import Dram
from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.model import ProgramJob
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.system import compiled_simulator

SIZE, STEPS, LANES, MHZ = 250, 48, 4, 300
#: 64 bits of DDR3-1600.
DRAM = Dram(MHZ, 12.8)


def stencil_rows(depths=(1, 2, 4, 8)):
    """Prints a row for each depth. A cycle's work is a point that the function itself updates."""
    print("| Block | FCAs | Cycles (model's error) | FCAs work in | Memory traffic |")
    print("| --- " * 5 + "|")
    for depth in depths:
        inputs = STEPS, 0.2, np.random.default_rng(0).random((SIZE, SIZE), np.float32)
        design = ProgramDesign(heat.heat, inputs, mhz=MHZ, schedule={"block": (LANES, depth)})
        system, wanted = design.rtl, copy.deepcopy(inputs)
        driver = ProgramDriver(system.description, compiled_simulator(system, memory=DRAM))
        job = ProgramJob(design.reference, design.plan, design.trace.leaves(*inputs))
        modelled = job.profile(design.plan, MemoryPath.of(design.point.bus, MHZ, None, DRAM)).cycles
        driver(*inputs)
        heat.heat(*wanted)
        np.testing.assert_array_equal(inputs[2], wanted[2])
        counters, fcas = driver.counters, design.plan.fcas
        share = STEPS * (SIZE - 2) ** 2 / (fcas * counters.cycles)
        print(
            f"| {LANES}x{depth} | {fcas} | {counters.cycles:,} "
            f"({modelled / counters.cycles - 1:+.1%}) | {share:.1%} | "
            f"{(counters.bytes_in + counters.bytes_out) / 1e6:.1f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    stencil_rows(*([[int(each) for each in sys.argv[1:]]] if sys.argv[1:] else []))
