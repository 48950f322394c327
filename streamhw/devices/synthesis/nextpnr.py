"""Placing and routing a netlist out of context, and reading its timing."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from streamhw.devices import Device
from streamhw.devices.synthesis.report import Hop, Report
from streamhw.devices.synthesis.tools import Tool, find_tool
from streamhw.devices.synthesis.yosys import NETLIST
from streamhw.util.cache import cached_directory, digest

# Sites for the DSP blocks of a design that needs most of an ECP5's.
#
# Left to itself, nextpnr fills the last free sites wherever they are, and one multiplier's blocks
# end up at opposite ends of the chip. With the blocks fixed, the logic is drawn to them instead.


DSP = "MULT18X18D"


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
    """An operator's blocks stand side by side, and each FCA's operators in one band of columns."""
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


FAMILIES = ("ecp5", "ice40")

#: An ECP5 design of more LUTs gets these options. The default router would take hours over it.
_LARGE_LUTS = 10_000
_FOR_LARGE_DESIGNS = ("--router", "router2", "--placer-heap-timingweight", "30")
#: If it also takes more than this share of the DSP blocks, they are floorplanned.
_CROWDED_DSPS = 0.5

#: The fastest clock that we report where a DSP block's inside was not timed, by family and speed
#: grade: the limit of the ECP5's clock network, and of the iCE40's multiplier. These are the data
#: sheets' figures as we know them, not checked against the documents.
_DSP_LIMIT_MHZ = {("ecp5", "8"): 370, ("ecp5", "7"): 303, ("ecp5", "6"): 257, ("ice40", ""): 50}


def _is_untimed_dsp(cell: dict[str, Any]) -> bool:
    """nextpnr times no iCE40 multiplier, nor an ECP5's between two of its own registers."""
    if cell["type"] != "MULT18X18D":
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
