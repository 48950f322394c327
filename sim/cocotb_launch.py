"""How to start a cocotb bench on any Verilog, under Icarus or Verilator."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import find_libpython
from cocotb_tools import config

from streamhw.sim.verilator import verilated
from streamhw.util.errors import ToolError
from streamhw.util.programs import run_program

#: Where a traced run leaves its signals.
WAVEFORM = "waveform.vcd"
_TIMESCALE = "1ns/1ps"
#: Verilator reads and writes no wider port through VPI.
_MOST_PORT_WORDS = 1 << 16
_DUMPER = """
module dumper;
  initial begin $dumpfile("{file}"); $dumpvars(0, {top}); end
endmodule
"""


@dataclass(frozen=True)
class Launch:
    simulator: str
    verilog: str
    top: str
    #: What the bench may touch: names, or patterns such as `in_*`.
    ports: Sequence[str]
    #: Modules for Verilator to compile once for all their instances.
    blocks: Sequence[str]

    def command(self, directory: Path, trace: bool) -> list[str | Path]:
        """Compiles the design. The command must be run in `directory`."""
        compilers = {"icarus": self._icarus, "verilator": self._verilator}
        return compilers[self.simulator](directory, trace)

    def environment(self, bench: str) -> dict[str, str]:
        """`bench` names the Python module with the cocotb test."""
        libpython = find_libpython.find_libpython()
        if libpython is None:
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise ToolError(
                "cocotb needs Python's shared library. Install it with: "
                f"sudo apt-get install libpython{version}"
            )
        return {
            **os.environ,
            "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
            "PYGPI_PYTHON_BIN": sys.executable,
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "COCOTB_TOPLEVEL": self.top,
            "COCOTB_TEST_MODULES": bench,
            "COCOTB_REWRITE_ASSERTION_FILES": "",
            "TOPLEVEL_LANG": "verilog",
        }

    def _icarus(self, directory: Path, trace: bool) -> list[str | Path]:
        dumper = _DUMPER.format(file=WAVEFORM, top=self.top)
        text = f"`timescale {_TIMESCALE}\n{self.verilog}{dumper}"
        (directory / "design.v").write_text(text, encoding="utf-8")
        roots = ["-s", self.top, *(["-s", "dumper"] if trace else [])]
        run_program(["iverilog", "-o", "design.vvp", *roots, "design.v"], directory)
        return ["vvp", "-m", config.lib_entry("vpi", "icarus"), "design.vvp"]

    def _verilator(self, directory: Path, trace: bool) -> list[str | Path]:
        public = "".join(
            f'public_flat_rw -module "{self.top}" -var "{port}"\n' for port in self.ports
        )
        sources = {
            "vpi_main.cpp": files(__package__).joinpath("vpi_main.cpp").read_text(),
            "public.vlt": f"`verilator_config\n{public}",
        }
        # The library is found when the program starts, so the cached program holds no path.
        options = ["--vpi", "--timescale", _TIMESCALE, "-LDFLAGS", "-rdynamic -ldl"]
        options += ["-CFLAGS", f"-DVL_VALUE_STRING_MAX_WORDS={_MOST_PORT_WORDS}"]
        program = verilated(self.verilog, self.top, self.blocks, sources, options, trace)
        return [program, config.lib_name_path("vpi", "verilator")]
