"""A synthesised netlist as Verilog that any simulator can run."""

import json
from collections.abc import Collection
from pathlib import Path

from streamhw.devices.synthesis import DEFAULT_TIMEOUT_SECONDS
from streamhw.devices.synthesis.tools import find_tool
from streamhw.devices.synthesis.yosys import NETLIST, map_to_cells, read_report
from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import InputError

_VERILOG = "netlist.v"
_CELL_MODELS = {"ecp5": "+/ecp5/cells_sim.v", "ice40": "+/ice40/cells_sim.v"}
_XILINX_CELL_MODELS = "+/xilinx/cells_sim.v"
#: Yosys 0.71 describes only the ports of these.
_UNMODELLED = ("DP16KD", "PDPW16KD", "RAMB", "DSP48E2")


def simulation_netlist(
    verilog: str, top: str, family: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> str:
    """Module `top` as Yosys maps it, with each cell replaced by Yosys's own model of that cell.

    Only the ECP5's MULT18X18D stays an instance. Raises InputError for other cells with no model.
    """
    mapped = map_to_cells(verilog, top, family, timeout_seconds)
    _check_modelled(read_report(mapped).cells)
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
        tool.run(["-q", "-p", script], directory, "Writing the netlist", timeout_seconds)
        (directory / NETLIST).unlink()

    written = cached_directory("netlists", digest(mapped.name, script), run)
    return (written / _VERILOG).read_text(encoding="utf-8")


def _check_modelled(cells: Collection[str]) -> None:
    if missing := [cell for cell in cells if cell.startswith(_UNMODELLED)]:
        raise InputError(
            f"the netlist cannot be simulated: Yosys has no model of its {missing[0]} cells. "
            "It has models of all the iCE40's: try --device ice40up5k"
        )
