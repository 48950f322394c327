"""The advisor's commands: advise and calibrate."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import Outcome, add_out, refuse_flags
from streamhw.util.files import Content, check_own_files, write_own_files
from streamhw.util.progress import working

if TYPE_CHECKING:
    from streamhw.tools.advisor.program import UserProgram


def add_advise(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT.py | -m MODULE) [-- ARGS]"
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("script", nargs="?", metavar="SCRIPT.py", help="with --static, or a folder")
    what.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as Python does")
    what.add_argument(
        "--signature", type=Path, metavar="FILE", help="predict from an earlier run's signature"
    )
    parser.add_argument("--static", action="store_true", help="list the idioms, and run nothing")
    parser.add_argument("--patterns", type=Path, metavar="FILE", help="idioms of your own")
    parser.add_argument(
        "--include",
        action="append",
        metavar="PACKAGE",
        help="look into an installed package as if it were yours",
    )
    parser.add_argument(
        "--extract", type=Path, metavar="DIR", help="write regions as kernels, with sample inputs"
    )
    parser.add_argument(
        "--profile",
        type=Path,
        action="append",
        metavar="FILE",
        help="devices from `calibrate` on another machine, or from a data sheet",
    )
    _add_fpga(parser)
    add_out(parser, "the report and the signature")


def _add_fpga(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="NAME", help="the FPGA: a part or a file (xcu250)")
    parser.add_argument("--board", metavar="NAME", help="a board or a file; it selects its device")


def run_advise(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.advisor.program import UserProgram

    if args.signature:
        refuse_flags(args, ["static", "patterns", "include", "extract"], "needs the program itself")
    own = tuple(args.include or ())
    program = UserProgram(
        args.script or "", args.module or "", tuple(args.passed_on), own, args.patterns
    )
    return _scan(args, program) if args.static else _advise(args, program)


def _scan(args: argparse.Namespace, program: "UserProgram") -> Outcome:
    from streamhw.tools.advisor.report import as_text

    refuse_flags(
        args, ["extract", "profile", "device", "board", "out"], "needs a run: drop --static"
    )
    scan, unknown = program.scanned(), dict.fromkeys(["bytes", "seconds", "best_device"])
    data = {
        "idioms": [asdict(each) | unknown for each in scan.findings],
        "undecided": list(map(asdict, scan.undecided)),
        "files": len(scan.sources),
        "skipped": scan.skipped,
    }
    return Outcome(data, as_text("static.txt", data))


def _advise(args: argparse.Namespace, program: "UserProgram") -> Outcome:
    from streamhw.tools.advisor import report
    from streamhw.tools.advisor.machines import FpgaBoard, devices_for
    from streamhw.tools.advisor.measuring import measure
    from streamhw.tools.advisor.prediction import Advice
    from streamhw.tools.advisor.regions import hand_over
    from streamhw.tools.advisor.signature import ProgramSignature
    from streamhw.util.formats import SIGNATURE

    fpga = FpgaBoard(args.device, args.board)
    name = args.signature.absolute().parent.name if args.signature else args.module
    folder = args.out or Path("build", name or Path(args.script).stem)
    samples: dict[str, list[Any]] = {}
    if args.signature:
        signature = SIGNATURE.load(ProgramSignature, args.signature)
    else:
        program.check()
    page = (folder / "advice.html").absolute()
    saved = None if args.signature else page.with_name("signature.json")
    check_own_files([page, saved] if saved else [page])
    machine, devices = devices_for(fpga, args.profile or ())
    contents: dict[Path, Content] = {}
    if saved:
        signature, samples = measure(program, samples=bool(args.extract), to_stderr=args.json)
        contents[saved] = SIGNATURE.dumps(signature)
    with working("Predicting"):
        advice = Advice(signature, machine, devices, fpga)
        data = advice.data | {"signature": saved and str(saved)}
    extracted, kernels = hand_over(advice, samples, args.extract) if args.extract else (None, {})
    data["extracted"] = extracted
    write_own_files({**contents, **kernels, page: report.as_page(data, signature.sources)})
    data["report"] = str(page)
    return Outcome(data, report.as_text("advice.txt", data), signature.exit_status if saved else 0)


def add_calibrate(parser: argparse.ArgumentParser) -> None:
    _add_fpga(parser)
    parser.add_argument(
        "--quick", action="store_true", help="fewer sizes, and no simulation of the FPGA's designs"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build"), metavar="DIR", help="for machine.json (build)"
    )


def run_calibrate(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.advisor.machines import SIZES, FpgaBoard, calibrate
    from streamhw.tools.advisor.report import as_text
    from streamhw.util.formats import MACHINE

    check_own_files([path := (args.out / "machine.json").absolute()])
    sizes = SIZES[::2] if args.quick else SIZES
    profile = calibrate(FpgaBoard(args.device, args.board), not args.quick, sizes)
    write_own_files({path: MACHINE.dumps(profile)})
    data = asdict(profile) | {"profile": str(path)}
    return Outcome(data, as_text("calibration.txt", data))
