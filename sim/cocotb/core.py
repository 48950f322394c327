"""A bare core on Icarus or Verilator, driven by core_bench.py."""

from pathlib import Path

from streamhw.rtl.core.top import Rtl
from streamhw.sim.cocotb.link import BenchLink, Dut
from streamhw.sim.core import Simulator, Testbench, Transfer, TransferRecord
from streamhw.sim.verilator import blocks_of


class CocotbSimulator(Simulator):
    """`simulator` is "icarus" or "verilator"."""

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
