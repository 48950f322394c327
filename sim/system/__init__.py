"""Simulates any Verilog top level with its host, main memory and other masters of that memory."""

from streamhw.devices.dram import Dram
from streamhw.sim.system.memory import Competitor, Ideal, Pattern, SimulatedBuffer
from streamhw.sim.system.simulator import BusCounts, CompetitorCounts, SystemSimulator

__all__ = [
    "BusCounts",
    "Competitor",
    "CompetitorCounts",
    "Dram",
    "Ideal",
    "Pattern",
    "SimulatedBuffer",
    "SystemSimulator",
]
