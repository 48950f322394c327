"""Mapping Verilog to a family's cells, and counting them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from streamhw.devices.synthesis.report import Report
from streamhw.devices.synthesis.tools import find_tool
from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import InputError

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


def map_to_cells(verilog: str, top: str, family: str, timeout_seconds: float) -> Path:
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
