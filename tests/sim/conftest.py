from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamhw.compiler.interface.bus import BusOptions, axi, axi_lite, axi_stream
from streamhw.compiler.interface.top import Interface
from streamhw.sim.system import SystemSimulator

VERILOG = Path(__file__).with_name("copier.v").read_text()
OPTIONS = BusOptions(width=32, address_bits=32)


def present(bus):
    """The copier leaves out the signals that AXI gives a default."""
    signals = {name: port for name, port in bus.signals.items() if port.name in VERILOG}
    return replace(bus, signals=signals)


INTERFACE = Interface(
    "copier",
    present(axi_lite("s_axi_control", "slave", 8)),
    masters=tuple(present(axi(name, "master", OPTIONS)) for name in ("m_axi_in", "m_axi_out")),
    streams=(axi_stream("s_axis", "slave", 4), axi_stream("m_axis", "master", 4)),
)


class Copier(SystemSimulator):
    def __init__(self, **options):
        super().__init__(VERILOG, INTERFACE, **options)

    def filled(self, size, offset=0):
        buffer = self.allocate(size, offset)
        buffer.write(np.random.default_rng(size).integers(1, 256, size, np.uint8))
        return buffer

    def copy(self, source, target, size, beats=16, fault=0):
        """The cycles that it takes."""
        self.write_registers(4, np.array([source.address, target.address, beats - 1, fault]))
        start = self.cycles
        self.write_register(0, size // (4 * beats))
        self.wait()
        return self.cycles - start

    def timed(self, size=1 << 16):
        source, target = self.filled(size), self.allocate(size)
        cycles = self.copy(source, target, size)
        assert np.array_equal(source.array, target.array)
        return cycles


@pytest.fixture
def copier():
    return Copier
