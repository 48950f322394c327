"""From a board's Verilog to a bitstream, which is made only if the design fits and meets timing."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from streamhw.devices.synthesis import DEFAULT_TIMEOUT_SECONDS, Report, yosys
from streamhw.devices.synthesis.tools import find_tool
from streamhw.estimate.point import RESOURCE_NAMES
from streamhw.packaging.board import BoardCheckError
from streamhw.packaging.board.ulx3s import Ulx3s
from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import InputError

_SMALLER = "use fewer --fcas, a larger --fold, a narrower --format or less --board-memory"


@dataclass(frozen=True)
class Bitstream:
    content: bytes
    #: Yosys's cells, and nextpnr's clock with the pins and the PLL in place.
    report: Report


def make_bitstream(verilog: str, top: str, constraints: str, board: Ulx3s) -> Bitstream:
    mapped = yosys.map_to_cells(verilog, top, board.device.family, DEFAULT_TIMEOUT_SECONDS)
    report = yosys.read_report(mapped)
    check_fit(report, board, "synthesised")
    routed = _place_and_route(mapped, top, constraints, board)
    (clock,) = json.loads((routed / "timing.json").read_text(encoding="utf-8"))["fmax"].values()
    if clock["achieved"] < board.mhz:
        slower = board.pll.fastest_within(clock["achieved"])
        raise BoardCheckError(
            f"{top} misses timing: placed and routed, it runs at {clock['achieved']:.1f} MHz, not "
            f"{board.mhz:g}. Try {f'--board-mhz {slower:g}, ' if slower else ''}a higher --mhz "
            "to pipeline for, or another --seed"
        )
    tools = (*report.tools, find_tool("nextpnr-ecp5").version)
    report = replace(report, fmax_mhz=round(clock["achieved"], 1), tools=tools)
    return Bitstream(_pack(routed), report)


def check_fit(needs: object, board: Ulx3s, source: str) -> None:
    """`needs` has `lut`, `ff`, `dsp` and `bram`, and `source` says where they come from."""
    short = [
        f"{getattr(needs, name):,.0f} {noun} of {getattr(board.device, name):,}"
        for name, noun in RESOURCE_NAMES.items()
        if getattr(needs, name) > getattr(board.device, name)
    ]
    if short:
        raise InputError(
            f"the design does not fit the {board.name}: it needs {' and '.join(short)} "
            f"({source}). To make it smaller, {_SMALLER}"
        )


def _place_and_route(mapped: Path, top: str, constraints: str, board: Ulx3s) -> Path:
    tool, device = find_tool("nextpnr-ecp5"), board.device
    arguments = [f"--{device.part}", "--package", device.package, "--speed", device.speed]
    arguments += ["--freq", f"{board.mhz:g}", "--timing-allow-fail", "--seed", str(board.seed)]
    arguments += ["--json", yosys.NETLIST, "--lpf", "board.lpf"]
    arguments += ["--textcfg", "board.config", "--report", "timing.json"]

    def run(directory: Path) -> None:
        (directory / "board.lpf").write_text(constraints, encoding="utf-8")
        shutil.copyfile(mapped / yosys.NETLIST, directory / yosys.NETLIST)
        tool.run(arguments, directory, f"Placing and routing {top}", DEFAULT_TIMEOUT_SECONDS)
        (directory / yosys.NETLIST).unlink()

    key = digest(mapped.name, constraints, tool.version, *arguments)
    return cached_directory("routing", key, run)


def _pack(routed: Path) -> bytes:
    tool = find_tool("ecppack", "nextpnr-ecp5")

    def run(directory: Path) -> None:
        shutil.copyfile(routed / "board.config", directory / "board.config")
        arguments = ["--compress", "board.config", "board.bit"]
        tool.run(arguments, directory, "Packing the bitstream", DEFAULT_TIMEOUT_SECONDS)
        (directory / "board.config").unlink()

    packed = cached_directory("bitstreams", digest(routed.name, tool.version), run)
    return (packed / "board.bit").read_bytes()
