"""Area and clock of any Verilog, from Yosys and nextpnr. Results are cached by content."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import groupby
from pathlib import Path
from typing import Any

from streamhw.devices import ECP5_MOST_MHZ, Device
from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import InputError, ToolError
from streamhw.util.programs import check_ending, program_version
from streamhw.util.progress import working

DEFAULT_TIMEOUT_SECONDS = 3600.0

#: Calls YoWASP's module, since its scripts are on the path only in an activated environment.
_LAUNCHER = "import sys, {0} as tool; sys.exit(tool.run_{1}(sys.argv[1:]))"

NETLIST = "netlist.json"

_XILINX = "synth_xilinx -flatten -noiopad -noclkbuf -family"
_COMMANDS = {
    "ecp5": "synth_ecp5",
    "ice40": "synth_ice40 -dsp",
    "virtex4": f"{_XILINX} xc4v",
    "virtex5": f"{_XILINX} xc5v",
    "series7": f"{_XILINX} xc7",
    "ultrascale": f"{_XILINX} xcup",
}

#: For each resource, patterns of cell types and how much of it one such cell takes.
_WEIGHTS: dict[str, dict[str, float]] = {
    "lut": {
        r"(SB_)?LUT\d|INV|SRLC?(16|32)E|RAM(16|32|64)X1S": 1,
        r"CCU2C|RAM(16|32|64)X1D|RAM128X1S": 2,
        r"RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
        r"TRELLIS_DPR16X4": 6,
        r"RAM32M16|RAM64M8|RAM32X16DR8|RAM64X8SW|RAM256X1D|RAM512X1S": 8,
    },
    "ff": {r"TRELLIS_FF|SB_DFF\w*|FD[CPRS]+E(_1)?": 1},
    "dsp": {r"MULT18X18D|SB_MAC16|DSP48\w*": 1},
    "bram": {r"P?DPW?16KD|SB_RAM40_4K\w*|RAMB(16|36)\w*": 1, r"RAMB18\w*": 0.5},
}

_VERILOG = "netlist.v"
_CELL_MODELS = {"ecp5": "+/ecp5/cells_sim.v", "ice40": "+/ice40/cells_sim.v"}
_XILINX_CELL_MODELS = "+/xilinx/cells_sim.v"
#: Yosys 0.71 describes only the ports of these.
_UNMODELLED = ("DP16KD", "PDPW16KD", "RAMB", "DSP48E2")

DSP = "MULT18X18D"
_ROUTED_FAMILIES = ("ecp5", "ice40")

#: An ECP5 design of more LUTs gets these options. The default router would take hours over it.
_LARGE_LUTS = 10_000
#: Its clock is set by a few paths among many, so the placer weighs the worst more steeply.
_FOR_LARGE_DESIGNS = (
    *("--router", "router2"),
    *("--placer-heap-timingweight", "30", "--placer-heap-critexp", "4"),
)
#: If it also takes more than this share of the DSP blocks, they are floorplanned.
_CROWDED_DSPS = 0.5

#: The fastest clock that we report where a DSP block's inside was not timed, by family and speed
#: grade: the limit of the ECP5's clock network, and of the iCE40's multiplier. These are the data
#: sheets' figures as we know them, not checked against the documents.
_DSP_LIMIT_MHZ = {("ecp5", speed): mhz for speed, mhz in ECP5_MOST_MHZ.items()} | {
    ("ice40", ""): 50
}


@dataclass(frozen=True)
class Hop:
    """One leg of a timing path: through a cell, or along a net."""

    kind: str
    name: str
    ns: float


@dataclass(frozen=True)
class Report:
    """Resources are Yosys's cells; the clock, where there is one, is nextpnr's.

    `lut` includes the LUTs of carry chains, LUT RAM and shift registers. Block RAM is in the
    family's own blocks, so an 18 kb half of a Xilinx block is 0.5.
    """

    lut: int
    ff: int
    dsp: int
    bram: float
    #: Every cell type, and how many there are.
    cells: dict[str, int]
    #: The programs that made this report, with their versions.
    tools: tuple[str, ...]
    #: None unless the design was placed and routed, and has a path between registers.
    fmax_mhz: float | None = None
    critical_path: tuple[Hop, ...] = ()
    #: nextpnr did not time the inside of the DSP blocks. `fmax_mhz` is capped at their limit.
    dsp_untimed: bool = False

    def fits(self, device: Device) -> bool:
        resources = ("lut", "ff", "dsp", "bram")
        return all(getattr(self, name) <= getattr(device, name) for name in resources)


def can_route(device: Device) -> bool:
    """Whether there is an open place and route for the device."""
    return device.family in _ROUTED_FAMILIES and bool(device.part)


def synthesise(
    verilog: str,
    top: str,
    device: Device,
    *,
    mhz: float | None = None,
    seed: int = 1,
    route: bool = True,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Report:
    """Maps module `top` to the device's cells, then places and routes it if that is possible.

    The module is taken out of context: its ports get no pins, and only paths between registers
    are timed. `mhz` is the clock that placement aims for. A design that does not fit the device is
    only mapped. Raises ToolError if a tool is missing, fails, or takes over `timeout_seconds`.
    """
    mapped = map_to_cells(verilog, top, device.family, timeout_seconds)
    report = read_report(mapped)
    if not (route and can_route(device) and report.fits(device)):
        return report
    mhz = mhz or device.default_mhz
    return place_and_route(report, mapped, top, device, mhz, seed, timeout_seconds)


@dataclass(frozen=True)
class Tool:
    """Yosys or nextpnr: a native build if one is installed, else YoWASP's."""

    name: str
    command: tuple[str, ...]
    version: str
    #: Said with the progress of its work.
    remark: str = ""

    def run(
        self,
        arguments: Sequence[str],
        directory: Path,
        what: str,
        seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        """Runs in `directory`, which is all that YoWASP's tools can see, and keeps a log there."""
        log = directory / f"{self.name}.log"
        with working(what + self.remark), log.open("wb") as output:
            try:
                status = subprocess.call(
                    [*self.command, *arguments],
                    cwd=directory,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                raise ToolError(f"{self.name} did not finish in {seconds:g} s") from None
        printed = log.read_text(encoding="utf-8", errors="replace")
        check_ending(self.name, status, printed, directory)


@cache
def find_tool(name: str, shipped_with: str | None = None) -> Tool:
    """`shipped_with` is the tool whose YoWASP package holds this one, if it has none itself."""
    if path := shutil.which(name):
        return Tool(name, (path,), program_version(path).strip().splitlines()[-1])
    package = f"yowasp-{shipped_with or name}"
    try:
        described = f"{package} {version(package)}"
    except PackageNotFoundError:
        raise ToolError(
            f"{name} is not installed. Install it with: pip install {package}"
        ) from None
    launcher = _LAUNCHER.format(package, name).replace("-", "_")
    command = (sys.executable, "-c", launcher)
    return Tool(name, command, described, f" ({name} also compiles itself at its first start)")


def map_to_cells(
    verilog: str, top: str, family: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> Path:
    """The cache entry that holds the netlist and its statistics."""
    if not re.fullmatch(r"[A-Za-z_][\w$]*", top, re.ASCII):
        raise InputError(f"{top!r} is not the name of a Verilog module")
    tool = find_tool("yosys")
    script = (
        f"read_verilog design.v; {_COMMANDS[family]} -top {top}; "
        "setattr -mod -unset keep_hierarchy; flatten; opt_clean; "
        f"tee -q -o cells.json stat -json; write_json {NETLIST}"
    )

    def run(directory: Path) -> None:
        (directory / "design.v").write_text(verilog, encoding="utf-8")
        tool.run(["-q", "-p", script], directory, f"Synthesising {top}", timeout_seconds)

    return cached_directory("synthesis", digest(verilog, script, tool.version), run)


def series7_cell_delay_ns(
    verilog: str, top: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> float:
    """The longest path through an Artix-7's cells, with no wires, by Yosys's `sta`."""
    tool = find_tool("yosys")
    script = (
        f"read_verilog design.v; {_COMMANDS['series7']} -abc9 -top {top}; "
        "setattr -mod -unset keep_hierarchy; flatten; opt_clean; "
        # Synthesis drops the delays of carry chains, which this brings back.
        f"read_verilog -overwrite -lib -specify {_XILINX_CELL_MODELS}; "
        # A flip-flop that has a parameter has no timing arcs, so no path would start at it.
        "setparam -unset INIT t:FD?E; tee -q -o sta.txt sta"
    )

    def run(directory: Path) -> None:
        (directory / "design.v").write_text(verilog, encoding="utf-8")
        tool.run(["-q", "-p", script], directory, f"Timing the cells of {top}", timeout_seconds)

    timed = cached_directory("synthesis", digest(verilog, script, tool.version), run)
    text = (timed / "sta.txt").read_text(encoding="utf-8")
    if not (found := re.search(rf"Latest arrival time in '{re.escape(top)}' is (\d+)", text)):
        raise ToolError(f"Yosys's sta found no path in {top}")
    return int(found[1]) / 1000


def resources_of(cells: Mapping[str, int]) -> list[float]:
    """The LUTs, flip-flops, DSP blocks and block RAMs in so many cells of each type."""
    return [
        sum(
            count * weight
            for pattern, weight in weights.items()
            for type_, count in cells.items()
            if re.fullmatch(pattern, type_)
        )
        for weights in _WEIGHTS.values()
    ]


def read_report(mapped: Path) -> Report:
    statistics = json.loads((mapped / "cells.json").read_text(encoding="utf-8"))
    cells = statistics["design"]["num_cells_by_type"]
    cells.pop("$scopeinfo", None)
    lut, ff, dsp, bram = resources_of(cells)
    return Report(int(lut), int(ff), int(dsp), bram, cells, (find_tool("yosys").version,))


def simulation_netlist(verilog: str, top: str, family: str) -> str:
    """Module `top` as Yosys maps it, with each cell replaced by Yosys's own model of that cell.

    Only the ECP5's MULT18X18D stays an instance. Raises InputError for other cells with no model.
    """
    mapped = map_to_cells(verilog, top, family)
    if missing := [cell for cell in read_report(mapped).cells if cell.startswith(_UNMODELLED)]:
        raise InputError(
            f"the netlist cannot be simulated: Yosys has no model of its {missing[0]} cells. "
            "It has models of all the iCE40's: try --device ice40up5k"
        )
    tool = find_tool("yosys")
    script = (
        f"read_verilog -defer {_CELL_MODELS.get(family, _XILINX_CELL_MODELS)}; "
        f"read_json {NETLIST}; hierarchy -top {top}; proc; flatten -wb; "
        # Verilator 5.006 fails on the undefined address of a memory's port that is never enabled.
        "opt_expr; opt_clean; setundef -zero t:$memwr*; "
        f"opt_clean -purge; splitnets; write_verilog -noattr {_VERILOG}"
    )

    def run(directory: Path) -> None:
        # The netlist's other modules are the cells' empty shells, which would hide the models.
        netlist = json.loads((mapped / NETLIST).read_text(encoding="utf-8"))
        alone = json.dumps({"modules": {top: netlist["modules"][top]}})
        (directory / NETLIST).write_text(alone, encoding="utf-8")
        tool.run(["-q", "-p", script], directory, "Writing the netlist")
        (directory / NETLIST).unlink()

    written = cached_directory("netlists", digest(mapped.name, script), run)
    return (written / _VERILOG).read_text(encoding="utf-8")


def dsp_rows(tool: Tool, chip: Sequence[str], count: int, seconds: float) -> list[list[str]]:
    """The names of the device's sites, row by row, from where nextpnr puts `count` blocks."""

    def run(directory: Path) -> None:
        cells = {f"dsp{number}": {"type": DSP, "connections": {}} for number in range(count)}
        probe = {"modules": {"probe": {"attributes": {"top": 1}, "ports": {}, "cells": cells}}}
        (directory / "probe.json").write_text(json.dumps(probe), encoding="utf-8")
        arguments = [*chip, "--json", "probe.json", "--no-route", "--write", "placed.json"]
        tool.run(arguments, directory, "Finding the DSP sites", seconds)

    found = cached_directory("sites", digest(tool.version, str(count), *chip), run)
    (placed,) = json.loads((found / "placed.json").read_text(encoding="utf-8"))["modules"].values()
    rows = defaultdict(list)
    for cell in placed["cells"].values():
        if cell["type"] == DSP:
            site = cell["attributes"]["NEXTPNR_BEL"]
            rows[site.split("/")[1]].append(site)
    return [sorted(rows[row], key=_naturally) for row in sorted(rows, key=_naturally)]


def assign_sites(cells: Iterable[str], rows: Sequence[Sequence[str]]) -> dict[str, str]:
    """An operator's blocks stand side by side, and each FCA's operators in one band of columns.

    Left to itself, nextpnr fills the last free sites wherever they are, and one multiplier's blocks
    end up at opposite ends of the chip. With the blocks fixed, the logic is drawn to them instead.
    """
    dealt: list[list[str]] = [[] for _ in rows]

    def room(row: int) -> int:
        return len(rows[row]) - len(dealt[row])

    for _, blocks in groupby(sorted(cells, key=_naturally), lambda name: name.rpartition(".")[0]):
        waiting = list(blocks)
        while waiting:
            row = max(range(len(rows)), key=room)
            taken = max(1, room(row))
            dealt[row] += waiting[:taken]
            del waiting[:taken]
    return {
        name: sites[place * len(sites) // len(names)]
        for names, sites in zip(dealt, rows, strict=True)
        for place, name in enumerate(names)
    }


def _naturally(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _is_untimed_dsp(cell: dict[str, Any]) -> bool:
    """nextpnr times no iCE40 multiplier, nor an ECP5's between two of its own registers."""
    if cell["type"] != DSP:
        return bool(cell["type"] == "SB_MAC16")
    clocks = (cell["parameters"].get(f"REG_{at}_CLK", "NONE") for at in ("INPUTA", "OUTPUT"))
    return "NONE" not in clocks


def _speed(device: Device) -> str:
    return (device.speed or "6") if device.family == "ecp5" else ""


def _chip_options(device: Device) -> list[str]:
    options = [f"--{device.part}"]
    if device.package:
        options += ["--package", device.package]
    if speed := _speed(device):
        options += ["--out-of-context", "--speed", speed]
    return options


def place_and_route(
    report: Report, mapped: Path, top: str, device: Device, mhz: float, seed: int, seconds: float
) -> Report:
    """`report` with the clock and the critical path added."""
    tool = find_tool(f"nextpnr-{device.family}")
    chip = _chip_options(device)
    arguments = [*chip, "--timing-allow-fail", "--freq", f"{mhz:g}", "--seed", str(seed)]
    arguments += ["--json", NETLIST, "--report", "timing.json"]
    netlist = json.loads((mapped / NETLIST).read_text(encoding="utf-8"))
    module = netlist["modules"][top]
    sites: dict[str, str] = {}
    if device.family == "ecp5" and report.lut > _LARGE_LUTS:
        arguments += _FOR_LARGE_DESIGNS
        if report.dsp > _CROWDED_DSPS * device.dsp:
            dsps = (name for name, cell in module["cells"].items() if cell["type"] == DSP)
            rows = dsp_rows(tool, chip, device.dsp, seconds)
            sites = assign_sites(dsps, rows)

    def run(directory: Path) -> None:
        if device.family == "ice40":
            # nextpnr-ice40 has no out-of-context mode, and would give every port a pin.
            module["ports"] = {}
        for name, site in sites.items():
            module["cells"][name]["attributes"]["BEL"] = site
        (directory / NETLIST).write_text(json.dumps(netlist), encoding="utf-8")
        tool.run(arguments, directory, f"Placing and routing {top}", seconds)
        (directory / NETLIST).unlink()

    key = digest(mapped.name, tool.version, *arguments, *sites, *sites.values())
    routed = cached_directory("routing", key, run)
    timing = json.loads((routed / "timing.json").read_text(encoding="utf-8"))
    report = replace(report, tools=(*report.tools, tool.version))
    if not timing["fmax"]:
        return report
    clock = min(timing["fmax"], key=lambda name: timing["fmax"][name]["achieved"])
    fmax_mhz = timing["fmax"][clock]["achieved"]
    untimed = any(map(_is_untimed_dsp, module["cells"].values()))
    if untimed:
        fmax_mhz = min(fmax_mhz, _DSP_LIMIT_MHZ.get((device.family, _speed(device)), fmax_mhz))
    path = tuple(
        Hop(leg["type"], leg.get("net") or leg["to"]["cell"], round(leg["delay"], 3))
        for found in timing["critical_paths"]
        if found["from"] == found["to"] and found["from"].endswith(f" {clock}")
        for leg in found["path"]
    )
    return replace(report, fmax_mhz=round(fmax_mhz, 1), critical_path=path, dsp_untimed=untimed)
