"""Runs the cocotb bench on Icarus or Verilator. Each run is a process of its own, from reset."""

import pickle
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from streamhw.rtl.core.top import Rtl
from streamhw.sim.cocotb_launch import WAVEFORM, Launch
from streamhw.sim.transfer import Trace, Transfer
from streamhw.sim.verilator import blocks_of
from streamhw.util.errors import ToolError
from streamhw.util.programs import run_program
from streamhw.util.progress import working

#: The directory of `job.pickle` and `traces.pickle`, which only this runner and the bench touch.
JOB_VARIABLE = "STREAMHW_BENCH_JOB"


class CocotbSimulator:
    def __init__(self, rtl: Rtl, simulator: str) -> None:
        self._rtl = rtl
        ports = ["clk", "rst", *(f"{channel.name}_*" for channel in rtl.ports.channels)]
        self._launch = Launch(simulator, rtl.for_simulation, rtl.top, ports, blocks_of(rtl))

    def run(self, transfers: Sequence[Transfer], waveform: Path | None = None) -> list[Trace]:
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            (directory / "job.pickle").write_bytes(pickle.dumps((self._rtl.ports, transfers)))
            command = self._launch.command(directory, waveform is not None)
            environment = self._launch.environment("streamhw.sim.bench") | {JOB_VARIABLE: scratch}
            with working("Simulating through cocotb"):
                printed = run_program(command, directory, environment)
            if not (directory / "traces.pickle").exists():
                raise ToolError(f"the cocotb bench did not finish:\n{printed[-3000:]}")
            if waveform:
                shutil.move(directory / WAVEFORM, waveform)
            traces: list[Trace] = pickle.loads((directory / "traces.pickle").read_bytes())
            return traces
