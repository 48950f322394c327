"""The commands for one design: list, show, build, estimate and synth."""

import argparse
import inspect
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import (
    Outcome,
    add_design,
    add_out,
    any_design_of,
    out_of,
    refuse_flags,
    unchained_design_of,
    whole_number,
)
from streamhw.util.errors import InputError, KernelError
from streamhw.util.files import write_own_files
from streamhw.util.rendering import render

if TYPE_CHECKING:
    from streamhw.api.design import BaseDesign, Design
    from streamhw.api.program import ProgramDesign


def add_list(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run_list(args: argparse.Namespace) -> Outcome:
    from streamhw.api.loading import bundled_designs, bundled_names
    from streamhw.devices import board_names, device_names, load_board

    summaries = {
        name: (inspect.getdoc(function) or "").partition("\n")[0]
        for name, function in bundled_designs().items()
    }
    boards = list(map(load_board, board_names()))
    data = {
        "designs": summaries,
        "programs": sorted(summaries.keys() - bundled_names()),
        "devices": device_names(),
        "boards": board_names(),
        "board_devices": {board.name: board.device for board in boards},
    }
    return Outcome(data, render(__package__, "list.txt", data=data, boards=boards))


def add_show(parser: argparse.ArgumentParser) -> None:
    from streamhw.compiler.passes import PASSES
    from streamhw.compiler.program.passes import PASSES as PROGRAM_PASSES

    add_design(parser)
    parser.add_argument(
        "--after",
        choices=list(dict.fromkeys(each.name for each in (*PASSES, *PROGRAM_PASSES))),
        metavar="PASS",
        help="print only the graph or the program, as it is after this pass",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also draw them as SVG files, with Graphviz"
    )
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = (f"  {each.name:11}{each.summary}" for each in PASSES)
    program = f"\na program's passes, in order: {', '.join(each.name for each in PROGRAM_PASSES)}"
    parser.epilog = "\n".join(["a kernel's passes, in order:", *listed, program])


def run_show(args: argparse.Namespace) -> Outcome:
    from streamhw.api.program import ProgramDesign

    design = unchained_design_of(args, is_planned=not args.after)
    if isinstance(design, ProgramDesign):
        return _show_program(args, design)
    outcome = (_after_pass if args.after else _with_schedule)(args, design)
    written = "".join(f"\nWrote {path}" for path in outcome.data["drawings"])
    return Outcome(outcome.data, f"{outcome.text}\n{written}".rstrip())


def _show_program(args: argparse.Namespace, design: "ProgramDesign") -> Outcome:
    from streamhw.compiler.program import printing
    from streamhw.compiler.program.passes import PASSES
    from streamhw.ir.program.printing import as_text

    refuse_flags(args, ["out"], "draws a kernel's graph, and a program is only printed")
    if not args.after:
        graph, schedule = as_text(design.plan.program), printing.as_text(design.plan)
        return Outcome({"graph": graph, "schedule": schedule, "drawings": []}, schedule)
    _check_pass(args.after, [each.name for each in PASSES], "program")
    graph = as_text(design.after(args.after))
    data: dict[str, Any] = {"after": args.after, "graph": graph, "epilogue": None, "drawings": []}
    return Outcome(data, f"The program {design.name}, after {args.after}\n{graph}")


def _check_pass(name: str, passes: list[str], kind: str) -> None:
    if name not in passes:
        raise InputError(f"a {kind} has no pass {name}: its passes are {', '.join(passes)}")


def _with_schedule(args: argparse.Namespace, design: "Design") -> Outcome:
    from streamhw.compiler.schedule import printing
    from streamhw.ir.printing import as_text

    plan = design.plan
    name, graph, schedule = plan.graph.name, as_text(plan.graph), printing.as_text(plan)
    drawn = []
    if args.out:
        drawn = printing.draw({"graph": plan.graph, "schedule": plan.main.fca}, name, args.out)
    return Outcome(
        {"graph": graph, "schedule": schedule, "drawings": list(map(str, drawn))},
        f"The graph of {name}, simplified\n{graph}\n\n{schedule}",
    )


def _after_pass(args: argparse.Namespace, design: "Design") -> Outcome:
    """No later pass runs, so this also shows a kernel that one of them refuses."""
    from streamhw.compiler.passes import PASSES, graphs_after
    from streamhw.compiler.schedule.printing import draw
    from streamhw.frontend import trace
    from streamhw.ir.printing import as_text

    options, last = design.options, args.after
    _check_pass(last, [each.name for each in PASSES], "kernel")
    trip_count, names = None, [each.name for each in PASSES]
    if options.fold and names.index(last) >= names.index("loops"):
        with suppress(KernelError):
            trip_count = design.plan.main.trip_count
    traced = trace(design.kernel)
    graphs = graphs_after(traced, "trace", last, options, options.fcas or 1, trip_count)[last]
    drawings = dict(zip((f"after-{last}", f"after-{last}.epilogue"), graphs, strict=False))
    drawn = draw(drawings, design.name, args.out) if args.out else []
    graph, *epilogue = map(as_text, graphs)
    data = {"after": last, "graph": graph, "epilogue": next(iter(epilogue), None)}
    return Outcome(
        data | {"drawings": list(map(str, drawn))},
        "\n\nIts epilogue\n".join(
            [f"The graph of {design.name}, after {last}\n{graph}", *epilogue]
        ),
    )


def add_build(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    add_out(parser, "the Verilog, manifest and report")


def run_build(args: argparse.Namespace) -> Outcome:
    from streamhw.api.program import ProgramDesign
    from streamhw.api.saving import save

    design = any_design_of(args)
    saved, point = save(design, out_of(args, design)), design.point
    data = {
        "verilog": [str(path.absolute()) for path in saved.verilog],
        "manifest": str(saved.manifest.absolute()),
        "report": str(saved.report.absolute()),
        "top": design.rtl.top,
        "fcas": point.fcas,
        "fold": point.fold,
        "latency_cycles": point.latency,
        "items_per_cycle": point.items_per_cycle,
        "gives_up": design.concessions,
        "fixed": design.fixed,
        "estimate": saved.estimate.summary(),
    }
    text = saved.report_text
    if isinstance(design, ProgramDesign):
        data |= {"dry_run": design.dry_run, "program_because": design.reason or None}
        # A warning has just given the reason. The report's file keeps it.
        text = text.replace(f"\n{design.reason}.\n\n", "\n") if design.reason else text
    written = "".join(f"\nWrote {path}" for path in saved.paths)
    return Outcome(data, f"{text}\n{written}")


def _size(text: str) -> int:
    try:
        if (size := float(text)).is_integer():
            return int(size)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 5000 or 1e6")


def _timings(text: str) -> list[tuple[float, float]]:
    try:
        pairs = (pair.split(":") for pair in text.split(","))
        return [(float(size), float(seconds)) for size, seconds in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(
            "write BYTES:SECONDS,..., as in 4096:3e-5,1e8:0.01"
        ) from None


def add_estimate(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    group = parser.add_argument_group("how the kernel is used")
    group.add_argument("--size", type=_size, metavar="N", help="stream elements in a call (1e6)")
    group.add_argument(
        "--share", type=float, metavar="F", help="the kernel's share of its program's time, 0 to 1"
    )
    group.add_argument(
        "--link-timings",
        type=_timings,
        metavar="BYTES:SECONDS,...",
        help="your own timed transfers, to fit the board's link to",
    )
    group.add_argument(
        "--reconfigure",
        type=float,
        default=0,
        metavar="SECONDS",
        help="time to load the FPGA before each call, where kernels alternate",
    )
    group.add_argument("--remeasure", action="store_true", help="time the CPU again")


def run_estimate(args: argparse.Namespace) -> Outcome:
    from streamhw.api.design import Design
    from streamhw.api.dispatch import planned

    # An estimate that was kept needs no plan.
    design = any_design_of(args, is_planned=False)
    try:
        return _estimate(args, design)
    except KernelError:
        if not isinstance(design, Design) or (other := planned(design)) is design:
            raise
    return _estimate(args, other)


def _estimate(args: argparse.Namespace, design: "BaseDesign") -> Outcome:
    from streamhw.api.program import DeclaredProgram, ProgramDesign
    from streamhw.estimate.model import UseCase, estimate_text
    from streamhw.estimate.time import with_fitted_link

    size = UseCase(design.items if args.size is None else args.size).length
    if isinstance(design, DeclaredProgram):
        design = design.sized(size)
    elif isinstance(design, ProgramDesign):
        refuse_flags(args, ["size"], "is for a stream: a program is estimated for its --inputs")
    board = design.board
    if args.link_timings:
        if not board:
            raise InputError(f"{design.device.name} has no usual board: name one with --board")
        board = with_fitted_link(board, args.link_timings)
    workload = UseCase(size, args.share, board, args.reconfigure)
    data = design.estimate_data(workload, args.remeasure)
    return Outcome(data, estimate_text(data))


def add_synth(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    parser.add_argument("--seed", type=whole_number, default=1, metavar="N", help="for placement")
    parser.add_argument("--no-route", action="store_true", help="stop after Yosys")
    parser.add_argument("--system", action="store_true", help="the core in its default AXI shell")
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


def run_synth(args: argparse.Namespace) -> Outcome:
    from streamhw.api.program import ProgramDesign
    from streamhw.devices import vivado
    from streamhw.devices.synthesis import synthesise
    from streamhw.estimate.synthesised import synthesis_data
    from streamhw.rtl.core.top import top_name

    if not 0 < args.timeout < math.inf:
        raise InputError("--timeout must be a number of seconds above 0")
    design = unchained_design_of(args)
    script = None
    if isinstance(design, ProgramDesign):
        refuse_flags(args, ["system"], "is for a kernel: a program always has its AXI interfaces")
    if args.system:
        refuse_flags(args, ["vivado_reports"], "reads the core's reports: leave out --system")
    if args.vivado_reports:
        vivado.check_device(design.device)
        top = design.rtl.top if isinstance(design, ProgramDesign) else top_name(design.plan)
        report = vivado.read_reports(args.vivado_reports, top)
    else:
        rtl = design.system(design.point.bus) if args.system else design.rtl
        if design.device.family in vivado.FAMILIES and design.device.part and not args.system:
            script = _write_vivado_files(design, out_of(args, design) / "vivado")
        report = synthesise(
            rtl.verilog,
            rtl.top,
            design.device,
            mhz=design.plan.target.mhz,
            seed=args.seed,
            route=not args.no_route,
            timeout_seconds=args.timeout,
        )
    data = synthesis_data(design.point, report, args.system)
    data["vivado_script"] = script and str(script)
    folder = script and script.parent
    return Outcome(data, render(__package__, "synth.txt", vivado_folder=folder, **data))


def _write_vivado_files(design: "Design | ProgramDesign", directory: Path) -> Path:
    from streamhw.api.program import ProgramDesign
    from streamhw.devices.vivado import project_files

    rtl = design.rtl
    clock = design.rtl.interface.clock if isinstance(design, ProgramDesign) else "clk"
    files = project_files(rtl.verilog, rtl.top, design.device, design.plan.target.mhz, clock)
    write_own_files({directory / name: text for name, text in files.items()})
    return directory / f"{rtl.top}.tcl"
