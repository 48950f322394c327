"""Prints the area and error of bundled kernels in floating and fixed point, as Markdown.

    python benchmarks/formats.py [--synthesise fir]

Area is modelled, for one FCA on the default device. The error is the interpreter's, whose bits the
hardware gives, against NumPy on 2,000 random items, relative to the largest result.
"""

import argparse

import numpy as np

from streamhw.api.calls import run_numpy
from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.api.verification.verdict import relative_error
from streamhw.devices.synthesis import synthesise
from streamhw.ir.interpret import interpret

KERNELS = ("fir", "fft16", "black_scholes")
FORMATS = ("float32", "float16", "q1.15")
ITEMS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--synthesise", nargs="*", default=(), choices=KERNELS, metavar="KERNEL")
    synthesised = parser.parse_args().synthesise
    print("| Kernel | Format | LUT | FF | DSP | Error | Synthesised LUT; FF; DSP |")
    print("| --- " * 7 + "|")
    for name in KERNELS:
        designs = [Design(load_kernel(name), format=format) for format in FORMATS]
        # Every format gets the values that the fixed-point one holds.
        arrays = designs[-1].sampler(np.random.default_rng(0)).ordinary(ITEMS)
        expected = run_numpy(designs[0].kernel, arrays)
        for format, design in zip(FORMATS, designs, strict=True):
            error = max(map(relative_error, interpret(design.reference, arrays), expected))
            cost, cells = design.point.cost, ""
            if name in synthesised:
                found = synthesise(design.rtl.verilog, design.rtl.top, design.device, route=False)
                cells = f"{found.lut:,}; {found.ff:,}; {found.dsp}"
            figures = f"{cost.lut:,.0f} | {cost.ff:,.0f} | {cost.dsp:.0f} | {error:.1e}"
            print(f"| `{name}` | {format} | {figures} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
