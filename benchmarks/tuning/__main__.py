"""`plf` placed and routed on an ECP5-85F, beside Holoso's design of the same kernel.

    python benchmarks/tuning [--holoso PYTHON] [--tables NAME ...]

rate      full devices: items a second, and the clock beside that of the slowest lone operator
accuracy  the same designs' log-likelihoods for ../shared/phylo, from the bit-exact interpreter
holoso    one Holoso core, and a device filled with copies of it. PYTHON is the interpreter of
          an environment with Python 3.14, holoso 0.8.1 and jaxtyping.

Results are cached, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.devices import load_device
from streamhw.devices.synthesis import synthesise
from streamhw.ir.interpret import interpret
from streamhw.operators.base import Operator
from streamhw.phylo import load_problem, log_likelihood
from streamhw.util.errors import StreamhwError
from streamhw.util.programs import run_program

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks.likelihood import SHARED
from benchmarks.operators import ECP5, PLACER_MHZ, our_design, routed, show, show_heading

TIMEOUT_SECONDS = 9000
FULL_DEVICES = [
    {"fold": 4},
    {"fold": 2, "dsps_per_multiplier": 2, "flush_subnormals": True, "mhz": 240},
    {"fold": 1, "dsps_per_multiplier": 1, "flush_subnormals": True, "mhz": 170, "format": "e8m20"},
]


def flags(options):
    words = (f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    return f"`{' '.join(words).replace(' True', '')}`"


def between_registers(rtl):
    """Module `top`, so that the paths through the core's ports are timed too.

    The items need no register here: the FCAs put them into their own before anything reads them.
    """
    inputs, outputs, direct = {"rst": 1}, {}, {}
    for channel in rtl.ports.channels:
        sent, back = (outputs, inputs) if channel in rtl.ports.outputs else (inputs, outputs)
        sent[f"{channel.name}_valid"] = back[f"{channel.name}_ready"] = 1
        for field in channel.fields:
            (direct if field.port.startswith("in_data") else sent)[field.port] = field.bits
    ports = [f"input [{bits - 1}:0] {name}" for name, bits in (inputs | direct).items()]
    ports += [f"output reg [{bits - 1}:0] {name}" for name, bits in outputs.items()]
    lines = [f"module top(input clk, {', '.join(ports)});"]
    for name, bits in inputs.items():
        lines.append(
            f"reg [{bits - 1}:0] {name}_core; always @(posedge clk) {name}_core <= {name};"
        )
    for name, bits in outputs.items():
        lines.append(
            f"wire [{bits - 1}:0] {name}_core; always @(posedge clk) {name} <= {name}_core;"
        )
    nets = [f".{name}({name}_core)" for name in inputs | outputs]
    nets += [f".{name}({name})" for name in ("clk", *direct)]
    return "\n".join([rtl.verilog, *lines, f"{rtl.top} core({', '.join(nets)});", "endmodule\n"])


def placed(design):
    verilog, mhz = between_registers(design.rtl), design.plan.target.mhz
    return synthesise(verilog, "top", design.device, mhz=mhz, timeout_seconds=TIMEOUT_SECONDS)


def operators_of(design):
    return [unit for unit in design.plan.main.fca.units if isinstance(unit.part, Operator)]


def rate(_args):
    show_heading("4 FCAs", "LUT4", "FF", "DSP", "MHz", "Lone operator", "Kept", "Million items/s")
    for options in FULL_DEVICES:
        design = Design(plf, fcas=4, device=ECP5, **options)
        found, device = placed(design), design.device
        kinds = {unit.part for unit in operators_of(design) if unit.part.cost.dsp}
        lone = min(routed(our_design(operator), seeds=3).fmax_mhz for operator in kinds)
        used = ((getattr(found, name), getattr(device, name)) for name in ("lut", "ff", "dsp"))
        show(
            flags(options),
            *(f"{count:,} ({count / available:.0%})" for count, available in used),
            f"{found.fmax_mhz:.0f}",
            f"{lone:.0f}",
            f"{found.fmax_mhz / lone:.0%}",
            f"{found.fmax_mhz * design.plan.items_per_cycle:.0f}",
        )


def errors(design, case):
    """For each of the case's models, as a share of its tolerance."""

    def on_hardware(*arrays):
        return interpret(design.reference, arrays)[0]

    for expected in case["expected"].values():
        problem = load_problem(SHARED / case["alignment"], SHARED / case["tree"], expected["model"])
        error = log_likelihood(problem, on_hardware) - expected["log_likelihood"]
        yield abs(error) / case["tolerance"]


def accuracy(_args):
    if not SHARED.is_dir():
        print("\nAccuracy is left out: ../shared/phylo is absent.")
        return
    cases = json.loads((SHARED / "cases.json").read_text(encoding="utf-8"))
    show_heading("Largest error, of the tolerance", *(case["name"] for case in cases))
    for options in FULL_DEVICES:
        design = Design(plf, fcas=4, device=ECP5, **options)
        show(flags(options), *(f"{max(errors(design, case)):.0%}" for case in cases))


def holoso(args):
    if not args.holoso:
        print("\nHoloso is left out: name its Python with --holoso.")
        return
    printed = run_program([args.holoso, Path(__file__).with_name("holoso_plf.py")])
    show_heading("Holoso", "Cycles", "LUT4", "FF", "DSP", "MHz", "Copies", "Million items/s")
    device = load_device(ECP5)
    for built in json.loads(printed.splitlines()[-1]):
        found = synthesise(built["verilog"], "plf", device, mhz=PLACER_MHZ)
        copies = min(getattr(device, name) // getattr(found, name) for name in ("lut", "ff", "dsp"))
        million = copies * found.fmax_mhz * built["items"] / built["cycles"]
        sizes = (f"{count:,}" for count in (found.lut, found.ff, found.dsp))
        show(
            built["name"],
            built["cycles"],
            *sizes,
            *(f"{n:.0f}" for n in (found.fmax_mhz, copies, million)),
        )


def main():
    tables = {table.__name__: table for table in (rate, accuracy, holoso)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--holoso", metavar="PYTHON")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        for name in args.tables:
            tables[name](args)
    except StreamhwError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
