"""`streamhw verify`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import (
    BUS_FLAGS,
    CHECK_FAILED,
    DONE,
    Outcome,
    add_bus_options,
    add_design,
    add_out,
    add_predictable,
    any_design_of,
    bus_fields,
    out_of,
    predictable_options,
    refuse_flags,
    whole_number,
)
from streamhw.compiler.interface.bus import INTERFACES, BusOptions

if TYPE_CHECKING:
    from streamhw.api.design import BaseDesign, ChainDesign, Design
    from streamhw.api.verification.verdict import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    parser.add_argument(
        "--simulator",
        type=str.lower,
        choices=["compiled", "icarus", "verilator"],
        default="compiled",
        help="the compiled harness (default), or cocotb on Icarus or Verilator",
    )
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--items",
        type=whole_number,
        metavar="N",
        help="run at least this many (default: 1000, or 100 through cocotb)",
    )
    parser.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="run these arrays, named as the arguments"
    )
    parser.add_argument(
        "--netlist", action="store_true", help="simulate what Yosys makes of the Verilog"
    )
    add_out(parser, "a failure's waveform")
    add_bus_options(parser).add_argument(
        "--interface",
        type=str.lower,
        choices=INTERFACES,
        help="drive the design through the AXI interfaces that `package` adds; "
        "on Icarus or Verilator, with cocotbext-axi's bus models",
    )
    add_predictable(parser)


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.api.design import ChainDesign

    design = any_design_of(args)
    verdict = (
        _of_chain(args, design) if isinstance(design, ChainDesign) else _of_kernel(args, design)
    )
    return Outcome(verdict.as_json(), str(verdict), DONE if verdict.passed else CHECK_FAILED)


def _of_chain(args: argparse.Namespace, design: "ChainDesign") -> "Verdict":
    from streamhw.api.verification.chains import verify_chain

    refuse_flags(args, ["netlist", "inputs", "predictable"], "is for one kernel, not a chain")
    predictable_options(args)
    system = design.system(BusOptions(args.interface or "dma", **bus_fields(args)))
    return verify_chain(design, system, **_settings(args, design))


def _of_kernel(args: argparse.Namespace, design: "Design") -> "Verdict":
    from streamhw.api.loading import load_arguments
    from streamhw.api.verification.core import verify

    tiles = predictable_options(args)
    inputs = load_arguments(args.inputs, design.kernel) if args.inputs else None
    if not (args.interface or tiles):
        refuse_flags(args, BUS_FLAGS, "needs --interface")
        return verify(design, inputs=inputs, netlist=args.netlist, **_settings(args, design))
    from streamhw.api.design import predictable_of
    from streamhw.api.verification.interfaces import verify_system

    refuse_flags(args, ["netlist"], "is for the bare core: leave out --interface")
    bus = BusOptions(args.interface or "dma", **bus_fields(args))
    system = predictable_of(design, bus, tiles).system if tiles else design.system(bus)
    return verify_system(design, system, inputs=inputs, **_settings(args, design))


def _settings(args: argparse.Namespace, design: "BaseDesign") -> dict[str, Any]:
    out = out_of(args, design)
    return {"seed": args.seed, "simulator": args.simulator, "items": args.items, "out": out}
