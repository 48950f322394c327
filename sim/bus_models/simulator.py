"""A back end for the driver that hands each request to a cocotb process."""

import importlib.util
import multiprocessing
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.rtl.shell.system import System
from streamhw.sim.bus_models import LINK_VARIABLE
from streamhw.sim.cocotb_launch import WAVEFORM, Launch
from streamhw.sim.system import SimulationError
from streamhw.sim.verilator import blocks_of
from streamhw.util.errors import ToolError
from streamhw.util.programs import check_resources, find_program

_LOG = "bench.log"
_SHOWN_LINES = 25
_SECONDS_TO_END = 30


class BusModelSimulator:
    """Has the methods of `SystemSimulator` that a driver needs, and `run`, `fail` and `mend`.

    Every channel holds back in about the share `pauses` of the cycles. A design that keeps its host
    waiting, and moves no data in `timeout_cycles` cycles, has hung. `waveform` is whole after
    `close`.
    """

    def __init__(
        self,
        system: System,
        simulator: str = "icarus",
        *,
        pauses: float = 0.0,
        seed: int = 0,
        timeout_cycles: int = 1 << 16,
        waveform: Path | None = None,
    ) -> None:
        if not importlib.util.find_spec("cocotbext"):
            raise ToolError("the bus models are not installed: pip install cocotbext-axi")
        self._top = system.top
        ports = {port.name: port.is_output for port in system.ports}
        blocks = blocks_of(system.rtl)
        launch = Launch(simulator, system.for_simulation, system.top, list(ports), blocks)
        scratch = tempfile.TemporaryDirectory()
        self._log = Path(scratch.name, _LOG)
        self._link, theirs = multiprocessing.Pipe()
        environment = launch.environment(f"{__package__}.bench")
        environment |= {LINK_VARIABLE: str(theirs.fileno()), "COCOTB_LOG_LEVEL": "WARNING"}
        # The data of a job that fails a check is undefined. Elsewhere a random bit is a mismatch.
        environment |= {"COCOTB_RESOLVE_X": "random", "PYTHONWARNINGS": "ignore"}
        program, *arguments = launch.command(Path(scratch.name), waveform is not None)
        with self._log.open("wb") as log, theirs:
            self._process = subprocess.Popen(
                [find_program(str(program)), *arguments],
                cwd=scratch.name,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )
        self.close = weakref.finalize(self, _close, self._link, self._process, scratch, waveform)
        self._ask("connect", ports, system.bus.address_bits, pauses, seed, timeout_cycles)

    def read_register(self, offset: int) -> int:
        return int(self._ask("read_register", offset))

    def write_register(self, offset: int, value: int) -> None:
        self.write_registers(offset, np.array([value], np.uint32))

    def write_registers(self, offset: int, words: NDArray[np.uint32]) -> None:
        self._ask("write_registers", offset, words.astype("<u4").tobytes())

    def wait(self) -> None:
        self._ask("wait")

    def allocate(self, size: int, offset: int = 0) -> "RemoteBuffer":
        return RemoteBuffer(self._ask("allocate", size, offset), self)

    def exchange(
        self, send: Mapping[str, NDArray[np.uint8]], receive: Mapping[str, int]
    ) -> dict[str, NDArray[np.uint8]]:
        packets = {port: octets.tobytes() for port, octets in send.items()}
        received = self._ask("exchange", packets, list(receive))
        return {port: _octets(packet) for port, packet in received.items()}

    def run(self, cycles: int) -> None:
        self._ask("run", cycles)

    def fail(self, address: int, size: int = 1) -> None:
        self._ask("fail", address, size)

    def mend(self) -> None:
        self._ask("mend")

    @property
    def cycles(self) -> int:
        return int(self._ask("cycles"))

    def _ask(self, request: str, *arguments: Any) -> Any:
        try:
            self._link.send((request, arguments))
            has_hung, answer = self._link.recv()
        except (EOFError, OSError):
            if not self.close.alive:
                raise SimulationError("this simulator has been closed") from None
            status, printed = self._process.wait(), self._log.read_text(errors="replace")
            check_resources("the simulator", status, printed, self._log.parent)
            ending = printed.splitlines()[-_SHOWN_LINES:]
            raise SimulationError(
                "\n".join([f"the bus models stopped the simulation of {self._top}:", *ending])
            ) from None
        if has_hung:
            raise SimulationError(f"{self._top} hung: {answer}")
        return answer


@dataclass(frozen=True)
class RemoteBuffer:
    address: int
    _simulator: BusModelSimulator

    def write(self, octets: NDArray[np.uint8]) -> None:
        self._simulator._ask("store", self.address, octets.tobytes())

    def read(self, size: int) -> NDArray[np.uint8]:
        return _octets(self._simulator._ask("load", self.address, size))

    def free(self) -> None:
        self._simulator._ask("free", self.address)


def _octets(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(data), np.uint8)


def _close(
    link: Connection,
    process: "subprocess.Popen[bytes]",
    scratch: "tempfile.TemporaryDirectory[str]",
    waveform: Path | None,
) -> None:
    link.close()
    try:
        process.wait(_SECONDS_TO_END if waveform else 0)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    with scratch:
        if waveform:
            shutil.move(Path(scratch.name, WAVEFORM), waveform)
