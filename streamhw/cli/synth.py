"""Synthesise a design, and place and route it where open tools can."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from streamhw.cli.options import Outcome, add_design, add_out, design_of, out_of, whole_number
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files

if TYPE_CHECKING:
    from streamhw.api.design import Design
    from streamhw.devices.synthesis import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    parser.add_argument("--seed", type=whole_number, default=1, metavar="N", help="for placement")
    parser.add_argument("--no-route", action="store_true", help="stop after Yosys")
    parser.add_argument(
        "--timeout", type=float, default=3600, metavar="SECONDS", help="for each tool (3600)"
    )
    add_out(parser, "a Vivado script and constraints, if Vivado supports the device")
    parser.add_argument(
        "--vivado-reports",
        type=Path,
        metavar="DIR",
        help="run nothing, and read the reports that the Vivado script left there",
    )


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.devices import vivado
    from streamhw.estimate.synthesised import Synthesised
    from streamhw.rtl.core.top import top_name
    from streamhw.util.rendering import render

    if not 0 < args.timeout < math.inf:
        raise InputError("--timeout must be a number of seconds above 0")
    design = design_of(args)
    script = None
    if args.vivado_reports:
        vivado.check_device(design.device)
        report = vivado.read_reports(args.vivado_reports, top_name(design.plan))
    else:
        if design.device.family in vivado.FAMILIES and design.device.part:
            script = _write_vivado_files(design, out_of(args, design) / "vivado")
        report = _synthesise(design, args)
    data = Synthesised(design.plan, design.device, report).as_json()
    data["vivado_script"] = script and str(script)
    folder = script and script.parent
    return Outcome(data, render(__package__, "synth.txt", vivado_folder=folder, **data))


def _synthesise(design: "Design", args: argparse.Namespace) -> "Report":
    from streamhw.devices.synthesis import synthesise

    return synthesise(
        design.rtl.verilog,
        design.rtl.top,
        design.device,
        mhz=design.plan.target.mhz,
        seed=args.seed,
        route=not args.no_route,
        timeout_seconds=args.timeout,
    )


def _write_vivado_files(design: "Design", directory: Path) -> Path:
    from streamhw.devices.vivado import project_files

    rtl = design.rtl
    files = project_files(rtl.verilog, rtl.top, design.device, design.plan.target.mhz)
    write_own_files({directory / name: text for name, text in files.items()})
    return directory / f"{rtl.top}.tcl"
