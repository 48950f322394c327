"""A bare core and a system on Icarus or Verilator, each driven by its cocotb testbench."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamhw.rtl.core.top import Rtl
from streamhw.rtl.shell.system import System
from streamhw.runtime.sizes import ADDRESS_BITS
from streamhw.sim.cocotb.link import BenchLink, Dut
from streamhw.sim.core import Simulator, Testbench, Transfer, TransferRecord
from streamhw.sim.verilator import blocks_of
from streamhw.util.errors import ToolError


class CocotbSimulator(Simulator):
    """A bare core, driven by core_bench.py. `simulator` is "icarus" or "verilator"."""

    def __init__(self, rtl: Rtl, simulator: str) -> None:
        super().__init__(rtl)
        self._simulator = simulator

    def _open(self, waveform: Path | None) -> Testbench:
        rtl = self._rtl
        ports = ["clk", "rst", *(f"{channel.name}_*" for channel in rtl.ports.channels)]
        dut = Dut(rtl.for_simulation, rtl.top, ports, blocks_of(rtl))
        bench = _RemoteTestbench(self._simulator, dut, f"{__package__}.core_bench", waveform)
        bench.ask("connect", rtl.ports)
        return bench


class _RemoteTestbench(BenchLink):
    def run(self, transfer: Transfer, is_last: bool) -> TransferRecord:
        return self.ask("run", transfer)


class BusModelSimulator:
    """A system between cocotbext-axi's bus models, which share no code with the design or with us.

    It has the methods of `SystemSimulator` that a driver needs, and `fail` and `mend`.
    Every channel holds back in about the share `pauses` of the cycles. A design that keeps its host
    waiting, and moves no data in `timeout_cycles` cycles, has hung. `waveform` is whole after
    `close`.
    """

    def __init__(
        self,
        system: System,
        simulator: str,
        *,
        pauses: float,
        seed: int,
        timeout_cycles: int,
        waveform: Path | None,
    ) -> None:
        if not importlib.util.find_spec("cocotbext"):
            raise ToolError("the bus models are not installed: pip install cocotbext-axi")
        ports = [port.name for port in system.interface.ports]
        dut = Dut(system.for_simulation, system.top, ports, blocks_of(*system.cores))
        self._link = BenchLink(simulator, dut, f"{__package__}.axi_bench", waveform)
        self.close = self._link.close
        bits = system.interface.options.address_bits
        bits = min(bits, ADDRESS_BITS) if "program" in system.description else bits
        self._link.ask("connect", system.interface, pauses, seed, timeout_cycles, 1 << bits - 1)

    def read_register(self, offset: int) -> int:
        return int(self._link.ask("read_register", offset))

    def write_register(self, offset: int, value: int) -> None:
        self.write_registers(offset, np.array([value], np.uint32))

    def write_registers(self, offset: int, words: NDArray[np.uint32]) -> None:
        self._link.ask("write_registers", offset, words.astype("<u4").tobytes())

    def wait(self) -> None:
        self._link.ask("wait")

    def allocate(self, size: int, offset: int = 0) -> "RemoteBuffer":
        return RemoteBuffer(self._link.ask("allocate", size, offset), self._link)

    def allocate_striped(self, size: int, channels: int, offset: int = 0) -> list["RemoteBuffer"]:
        addresses = self._link.ask("allocate_striped", size, channels, offset)
        return [RemoteBuffer(each, self._link) for each in addresses]

    def exchange(
        self, send: Mapping[str, NDArray[np.uint8]], receive: Mapping[str, int]
    ) -> dict[str, NDArray[np.uint8]]:
        packets = {port: octets.tobytes() for port, octets in send.items()}
        received = self._link.ask("exchange", packets, list(receive))
        return {port: _octets(packet) for port, packet in received.items()}

    def fail(self, address: int, size: int = 1) -> None:
        self._link.ask("fail", address, size)

    def mend(self) -> None:
        self._link.ask("mend")


@dataclass(frozen=True)
class RemoteBuffer:
    """A buffer in the testbench's memory."""

    address: int
    _link: BenchLink

    def write(self, octets: NDArray[np.uint8]) -> None:
        self._link.ask("store", self.address, octets.tobytes())

    def read(self, size: int) -> NDArray[np.uint8]:
        return _octets(self._link.ask("load", self.address, size))

    def free(self) -> None:
        self._link.ask("free", self.address)


def _octets(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(data), np.uint8)
