"""Simulates any Verilog top level with its host, main memory and other masters of that memory."""

from streamhw.devices.dram import Dram
from streamhw.sim.system.memory import Buffer, Competitor, Ideal, Pattern
from streamhw.sim.system.simulator import Progress, SystemSimulator, Traffic

__all__ = [
    "Buffer",
    "Competitor",
    "Dram",
    "Ideal",
    "Pattern",
    "Progress",
    "SystemSimulator",
    "Traffic",
]
