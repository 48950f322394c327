"""`streamhw devices`"""

import argparse
from typing import TYPE_CHECKING, Any

from streamhw.cli.options import Outcome, whole_number
from streamhw.util.errors import InputError

if TYPE_CHECKING:
    from streamhw.tools.distribute.devices import DeviceRequest


def add_device_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("devices")
    group.add_argument(
        "--workers", type=whole_number, metavar="N", help="CPU workers (default: one for each core)"
    )
    group.add_argument("--no-gpu", dest="gpu", action="store_false", help="leave GPUs out")
    group.add_argument("--no-fpga", dest="fpga", action="store_false", help="leave the FPGA out")
    group.add_argument("--dask", metavar="ADDRESS", help="add the workers of this Dask scheduler")
    group.add_argument(
        "--memory", type=float, metavar="MB", help="the most data that any device holds at once"
    )
    return group


def wanted_of(args: argparse.Namespace, hardware: dict[str, Any], **more: Any) -> "DeviceRequest":
    from streamhw.tools.distribute.devices import DeviceRequest

    if args.memory is not None and not args.memory > 0:
        raise InputError(f"--memory is {args.memory:g}, but must be above 0")
    return DeviceRequest(
        workers=args.workers,
        gpu=args.gpu,
        fpga=hardware if args.fpga else None,
        dask=args.dask,
        memory=args.memory and args.memory * 1e6,
        **more,
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--forget", action="store_true", help="erase the performance history")
    group = add_device_options(parser)
    group.add_argument("--device", metavar="NAME", help="the FPGA: a part, or a device file")


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.distribute.devices import query
    from streamhw.tools.distribute.history import History, forget, history_path
    from streamhw.tools.distribute.report import DeviceReport

    if args.forget:
        forget(history_path())
    with query(wanted_of(args, {"device": args.device})) as found:
        report = DeviceReport(found, History(history_path()))
        return Outcome(report.as_json(), str(report))
