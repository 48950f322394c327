"""`streamhw calibrate`"""

import argparse
from dataclasses import asdict
from pathlib import Path

from streamhw.cli.advise import add_fpga
from streamhw.cli.options import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fpga(parser)
    parser.add_argument(
        "--quick", action="store_true", help="fewer sizes, and no simulation of the FPGA's designs"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build"), metavar="DIR", help="for machine.json (build)"
    )


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.advisor.machines import SIZES, FpgaBoard, calibrate
    from streamhw.tools.advisor.report import as_text
    from streamhw.util.files import check_own_files, write_own_files
    from streamhw.util.formats import MACHINE

    check_own_files([path := (args.out / "machine.json").absolute()])
    sizes = SIZES[::2] if args.quick else SIZES
    profile = calibrate(FpgaBoard(args.device, args.board), not args.quick, sizes)
    write_own_files({path: MACHINE.dumps(profile)})
    data = asdict(profile) | {"profile": str(path)}
    return Outcome(data, as_text("calibration.txt", data))
