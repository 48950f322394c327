"""Both ends of the link to a cocotb testbench, which runs in a process of its own."""

import inspect
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import find_libpython
from cocotb_tools import config

from streamhw.sim.verilator import cpp_sources, verilated
from streamhw.util.errors import SimulationError, ToolError
from streamhw.util.programs import check_resources, find_program, run_program

#: The file descriptor on which the testbench takes its requests.
_LINK_VARIABLE = "STREAMHW_BENCH_LINK"
_SHOWN_LINES = 25
_SECONDS_TO_END = 30
#: Where a traced run leaves its signals.
_WAVEFORM = "waveform.vcd"
_TIMESCALE = "1ns/1ps"
#: Verilator reads and writes no wider port through VPI.
_MOST_PORT_WORDS = 1 << 16
_DUMPER = """
module dumper;
  initial begin $dumpfile("{file}"); $dumpvars(0, {top}); end
endmodule
"""


@dataclass(frozen=True)
class Dut:
    """The design under test."""

    verilog: str
    top: str
    #: What the bench may touch: names, or patterns such as `in_*`.
    ports: Sequence[str]
    #: Modules for Verilator to compile once for all their instances.
    blocks: Sequence[str]


class BenchLink:
    """Starts `bench`, a module whose cocotb test calls `serve`, on "icarus" or "verilator".

    Simulated time stands still between requests. `waveform` is whole after `close`.
    """

    def __init__(self, simulator: str, dut: Dut, bench: str, waveform: Path | None) -> None:
        self._top = dut.top
        scratch = tempfile.TemporaryDirectory()
        directory = Path(scratch.name)
        self._log = directory / "bench.log"
        environment = _environment(dut.top, bench)
        compile_ = {"icarus": _icarus, "verilator": _verilator}[simulator]
        program, *arguments = compile_(dut, directory, waveform is not None)
        self._pipe, theirs = multiprocessing.Pipe()
        with self._log.open("wb") as log, theirs:
            self._process = subprocess.Popen(
                [find_program(str(program)), *arguments],
                cwd=directory,
                env=environment | {_LINK_VARIABLE: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )
        self.close = weakref.finalize(self, _close, self._pipe, self._process, scratch, waveform)

    def ask(self, request: str, *arguments: Any) -> Any:
        """Calls the testbench's method of that name."""
        try:
            self._pipe.send((request, arguments))
            has_failed, answer = self._pipe.recv()
        except (EOFError, OSError):
            if not self.close.alive:
                raise SimulationError("this simulator has been closed") from None
            status, printed = self._process.wait(), self._log.read_text(errors="replace")
            check_resources("the simulator", status, printed, self._log.parent)
            ending = printed.splitlines()[-_SHOWN_LINES:]
            raise SimulationError(
                "\n".join([f"cocotb stopped the simulation of {self._top}:", *ending])
            ) from None
        if has_failed:
            raise SimulationError(f"{self._top} {answer}")
        return answer


async def serve(*handlers: object) -> None:
    """Answers each request with the first handler that has such a method, until the link closes.

    A SimulationError goes back to the asker. Any other error ends the process.
    """
    pipe = Connection(int(os.environ[_LINK_VARIABLE]))
    while True:
        try:
            request, arguments = pipe.recv()
        except EOFError:
            return
        handler = next(each for each in handlers if hasattr(each, request))
        try:
            answer = getattr(handler, request)(*arguments)
            pipe.send((False, await answer if inspect.isawaitable(answer) else answer))
        except SimulationError as error:
            pipe.send((True, str(error)))


def _environment(top: str, bench: str) -> dict[str, str]:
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
        "PYTHONWARNINGS": "ignore",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": bench,
        "COCOTB_LOG_LEVEL": "WARNING",
        # The data of a job that fails a check is undefined. Elsewhere a random bit is a mismatch.
        "COCOTB_RESOLVE_X": "random",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "TOPLEVEL_LANG": "verilog",
    }


def _icarus(dut: Dut, directory: Path, trace: bool) -> list[str | Path]:
    """Compiles the design, and gives the command that runs it in `directory`."""
    dumper = _DUMPER.format(file=_WAVEFORM, top=dut.top)
    text = f"`timescale {_TIMESCALE}\n{dut.verilog}{dumper}"
    (directory / "design.v").write_text(text, encoding="utf-8")
    roots = ["-s", dut.top, *(["-s", "dumper"] if trace else [])]
    run_program(["iverilog", "-o", "design.vvp", *roots, "design.v"], directory)
    return ["vvp", "-m", config.lib_entry("vpi", "icarus"), "design.vvp"]


def _verilator(dut: Dut, _directory: Path, trace: bool) -> list[str | Path]:
    public = "".join(f'public_flat_rw -module "{dut.top}" -var "{port}"\n' for port in dut.ports)
    sources = cpp_sources("vpi_main.cpp") | {"public.vlt": f"`verilator_config\n{public}"}
    # The library is found when the program starts, so the cached program holds no path.
    options = ["--vpi", "--timescale", _TIMESCALE, "-LDFLAGS", "-rdynamic -ldl"]
    options += ["-CFLAGS", f"-DVL_VALUE_STRING_MAX_WORDS={_MOST_PORT_WORDS}"]
    program = verilated(dut.verilog, dut.top, dut.blocks, sources, options, trace)
    return [program, config.lib_name_path("vpi", "verilator")]


def _close(
    pipe: Connection,
    process: "subprocess.Popen[bytes]",
    scratch: "tempfile.TemporaryDirectory[str]",
    waveform: Path | None,
) -> None:
    pipe.close()
    try:
        process.wait(_SECONDS_TO_END if waveform else 0)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    with scratch:
        if waveform and Path(scratch.name, _WAVEFORM).exists():
            shutil.move(Path(scratch.name, _WAVEFORM), waveform)
