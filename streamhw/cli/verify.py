"""`streamhw verify`"""

import argparse
from pathlib import Path

from streamhw.cli.options import (
    BUS_FLAGS,
    CHECK_FAILED,
    DONE,
    Outcome,
    add_bus_options,
    add_design,
    add_out,
    add_predictable,
    bus_fields,
    design_of,
    out_of,
    predictable_options,
    refuse_flags,
    whole_number,
)
from streamhw.compiler.interface.bus import INTERFACES, BusOptions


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
    from streamhw.api.loading import load_arguments
    from streamhw.api.verification.core import verify

    tiles = predictable_options(args)
    interface = args.interface or (tiles and "dma")
    if interface:
        refuse_flags(args, ["netlist"], "is for the bare core: leave out --interface")
    else:
        refuse_flags(args, BUS_FLAGS, "needs --interface")
    design = design_of(args)
    settings = {
        "seed": args.seed,
        "simulator": args.simulator,
        "items": args.items,
        "inputs": load_arguments(args.inputs, design.kernel) if args.inputs else None,
        "out": out_of(args, design),
    }
    if interface:
        from streamhw.api.deployment import predictable_of, system_of
        from streamhw.api.verification.interfaces import verify_system

        bus = BusOptions(interface, **bus_fields(args))
        system = predictable_of(design, bus, tiles).system if tiles else system_of(design, bus)
        verdict = verify_system(design, system, **settings)
    else:
        verdict = verify(design, netlist=args.netlist, **settings)
    return Outcome(verdict.as_json(), str(verdict), DONE if verdict.passed else CHECK_FAILED)
