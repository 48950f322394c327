"""Runs float32 matrix products in RTL against a DRAM, and sizes a U250's array by synthesis.

python -m benchmarks.products [cycles | area]
"""

import json
import sys
from dataclasses import replace

import numpy as np

from streamhw.api.program import ProgramDesign
from streamhw.devices.dram import Dram
from streamhw.devices.synthesis import synthesise
from streamhw.estimate.area import MARGINS
from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.engines import ProgramPieces
from streamhw.estimate.program.model import ProgramJob
from streamhw.estimate.program.systolic import element_area
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.systolic.grid import ProcessingElement
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.system import compiled_simulator
from streamhw.util.cache import cached_directory, digest

FCAS, MHZ = 64, 300
#: 64 bits of DDR3-1600.
DRAM = Dram(MHZ, 12.8)
#: Rows, columns and terms. The design is built for the last.
SIZES = (101, 101, 101), (127, 249, 103), (249, 103, 157), (173, 131, 211), (512, 512, 512)
BOARD, LARGE_FCAS, LARGE_SIZE = "alveo-u250", 3072, 8192


def product(a, b):
    return a @ b


def factors(rows, columns, terms):
    random = np.random.default_rng(0)
    return tuple(random.random(shape, np.float32) for shape in ((rows, terms), (terms, columns)))


def simulated_cycles(system, size):
    """Cached by the Verilog, since the largest takes minutes."""

    def run(directory):
        driver = ProgramDriver(system.description, compiled_simulator(system, memory=DRAM))
        inputs = factors(*size)
        np.testing.assert_allclose(driver(*inputs), product(*inputs), rtol=1e-5)
        (directory / "cycles.json").write_text(json.dumps(driver.counters.cycles), "utf-8")

    entry = cached_directory("products", digest(system.verilog, repr((size, DRAM))), run)
    return json.loads((entry / "cycles.json").read_text("utf-8"))


def cycle_rows(sizes=SIZES):
    """Work is the multiply-adds of the product itself, and the cycles are the whole job's."""
    design = ProgramDesign(product, factors(*SIZES[-1]), fcas=FCAS, mhz=MHZ, board="kv260")
    system = design.rtl
    path = MemoryPath.of(system.interface.options, MHZ, None, DRAM)
    print(*design.plan.engines[0].described(), "", sep="\n")
    print(
        "| Rows x columns x terms | Cycles (model's error) | FCAs work in |\n" + "| --- " * 3 + "|"
    )
    for size in sizes:
        job = ProgramJob(design.reference, design.plan, design.trace.leaves(*factors(*size)))
        modelled, cycles = job.profile(design.plan, path).cycles, simulated_cycles(system, size)
        print(
            f"| {' x '.join(map(str, size))} | {cycles:,} ({modelled / cycles - 1:+.1%}) | "
            f"{np.prod(size) / (FCAS * cycles):.1%} |",
            flush=True,
        )


def area_rows():
    """The large array is its elements as synthesised, and the rest as modelled.

    That rest is scaled up by as much as the model falls short on the same rest of a 2 x 2 array.
    """
    inputs = (np.zeros((LARGE_SIZE, LARGE_SIZE), np.float32),) * 2
    large = ProgramDesign(product, inputs, fcas=LARGE_FCAS, board=BOARD)
    (array,), point = large.plan.engines, large.point
    tile = 2 * array.left.share, 2 * array.right.share, array.block
    small = large.varied(fcas=32, schedule={"array": (2, 2), "tile": tile})
    library = Library("tile")
    element = library.define("element", lambda: ProcessingElement(array, library), keep=True)
    pieces = ProgramPieces(large.plan.target, point.bus)
    pairs = {
        "One element": (library.verilog(), element.name, element_area(array, pieces)),
        "A design of 2 x 2": (small.rtl.verilog, small.rtl.top, small.point.cost),
    }
    print(f"\n{next(array.described())}\n")
    print("| Synthesised (model's error) | LUT | FF | DSP | BRAM |\n" + "| --- " * 5 + "|")
    found = []
    for title, (verilog, top, model) in pairs.items():
        real = synthesise(verilog, top, large.device, route=False)
        found.append({name: (getattr(real, name), getattr(model, name)) for name in MARGINS})
        cells = (f"{n:,g} ({ours / n - 1:+.1%})" for n, ours in found[-1].values())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    system = point.system
    for name in MARGINS:
        (real, ours), (all_real, all_ours) = (each[name] for each in found)
        scale = max(1, (all_real - 4 * real) / max(1, all_ours - 4 * ours))
        rest = getattr(point.cost, name) - array.elements * ours
        more = array.elements * (real - ours) + rest * (scale - 1)
        system = replace(system, **{name: getattr(system, name) + more})
    shares = (
        f"{getattr(system, n) / getattr(large.device, n):.0%} of {m:.0%}"
        for n, m in MARGINS.items()
    )
    print(f"| The board, against its margins | {' | '.join(shares)} |")
    cycles = large.job.profile(large.plan, MemoryPath.of(point.bus, point.mhz, point.board)).cycles
    print(
        f"\n{2 * LARGE_SIZE**3 / cycles:,.0f} FLOP a cycle at {LARGE_SIZE} cubed, of "
        f"{2 * array.steps_per_cycle:,.0f}, at a modelled {point.mhz:.0f} MHz"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cycles", "area"):
        {"cycles": cycle_rows, "area": area_rows}[part]()
