"""A board's top level under Verilator, reached only through its oscillator and its serial pins."""

import subprocess
from types import TracebackType

from streamhw.sim.verilator import verilated
from streamhw.util.errors import ToolError
from streamhw.util.rendering import render

_LISTEN = 256
#: Each is two bytes' time. Together they outlast the board's work on the longest request.
_SILENCES_IN_A_TIMEOUT = 40


class SimulatedPort:
    """Stands in for a `serial.Serial` at this `baud`. Time passes only while it is in use."""

    def __init__(self, verilog: str, top: str, oscillator_mhz: float, baud: int) -> None:
        bench = render(__package__, "pins_bench.v", top=top, oscillator_mhz=oscillator_mhz)
        text = "\n".join([bench, render(__package__, "pll_model.v"), verilog])
        program = verilated(text, "pins_bench", (), {}, ["--timing", "--main"], trace=False)
        self._process = subprocess.Popen(
            [program, f"+baud={baud}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._received = b""
        #: Simulated, since power-up.
        self.seconds = 0.0

    @property
    def in_waiting(self) -> int:
        return len(self._received)

    def write(self, data: bytes) -> None:
        print(*data, file=self._process.stdin, flush=True)

    def read(self, size: int) -> bytes:
        for _ in range(_SILENCES_IN_A_TIMEOUT):
            self._received = self._received or self._listen()
        taken, self._received = self._received[:size], self._received[size:]
        return taken

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> "SimulatedPort":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def _listen(self) -> bytes:
        assert self._process.stdout
        print(_LISTEN, file=self._process.stdin, flush=True)
        received, nanoseconds = (self._process.stdout.readline() for _ in range(2))
        if not nanoseconds:
            raise ToolError("the simulation of the board stopped")
        self.seconds = int(nanoseconds) / 1e9
        return bytes.fromhex(received)
