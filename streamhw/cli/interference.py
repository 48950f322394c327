"""`streamhw interference`"""

import argparse

from streamhw.cli.options import (
    CHECK_FAILED,
    DONE,
    Outcome,
    add_bus_options,
    add_design,
    add_out,
    add_tile_options,
    bus_fields,
    design_of,
    out_of,
    tile_options,
    whole_number,
)
from streamhw.compiler.interface.bus import BusOptions
from streamhw.util.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    add_out(parser, "the report")
    parser.add_argument(
        "--items", type=whole_number, metavar="N", help="the job's length (default: 32 tiles)"
    )
    parser.add_argument(
        "--seeds", type=whole_number, default=5, metavar="N", help="runs of each scenario (5)"
    )
    parser.add_argument(
        "--scenarios",
        type=str.lower,
        metavar="A,B",
        help="some of light, spells, streaming, random, one-bank, long-bursts (default: all)",
    )
    parser.add_argument(
        "--no-synth", action="store_true", help="do not synthesise the interfaces for their area"
    )
    add_bus_options(parser)
    add_tile_options(parser)


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.interference import report
    from streamhw.tools.interference.study import SCENARIOS, InterferenceStudy, findings_of

    names = [name.strip() for name in args.scenarios.split(",")] if args.scenarios else SCENARIOS
    if unknown := [name for name in names if name not in SCENARIOS]:
        raise InputError(f"there is no scenario {unknown[0]!r}: use {', '.join(SCENARIOS)}")
    bus, tiles, design = BusOptions(**bus_fields(args)), tile_options(args), design_of(args)
    report.check_folder(folder := out_of(args, design))
    scenarios = {name: SCENARIOS[name] for name in names}
    study = InterferenceStudy(design, bus, tiles, scenarios, args.seeds, args.items)
    findings = findings_of(study, synthesises=not args.no_synth)
    page = report.save(findings, folder)
    return Outcome(
        findings | {"report": str(page.absolute())},
        f"{report.as_text(findings)}\n\nWrote {page}, with the charts and what the bound assumes.",
        CHECK_FAILED if findings["problems"] else DONE,
    )
