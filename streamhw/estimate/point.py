"""One plan on one device: its area, clock, rate and power."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamhw.compiler.schedule.plan import Plan
from streamhw.devices import Device
from streamhw.estimate import area
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.clock import clock_mhz
from streamhw.ir.boundary import encode_arguments
from streamhw.ir.graph import Graph
from streamhw.ir.interpret import evaluate
from streamhw.ir.nodes import Rate, Shuffle
from streamhw.ir.samples import ordinary
from streamhw.operators.base import Cost
from streamhw.operators.families import family_named

RESOURCE_NAMES = {"lut": "LUTs", "ff": "flip-flops", "dsp": "DSPs", "bram": "block RAMs"}


@dataclass(frozen=True)
class Point:
    plan: Plan
    device: Device

    @cached_property
    def cost(self) -> Cost:
        return area.resources(self.plan)

    @cached_property
    def shares(self) -> dict[str, float]:
        return area.shares(self.cost, self.device)

    @property
    def scarcest(self) -> str:
        return max(self.shares, key=self.shares.__getitem__)

    @property
    def fill(self) -> float:
        """The share of the scarcest resource."""
        return self.shares[self.scarcest]

    @property
    def fits(self) -> bool:
        return area.fits(self.cost, self.device)

    @cached_property
    def mhz(self) -> float:
        return clock_mhz(self.plan, self.cost, self.shares["lut"])

    @property
    def clock_is_extrapolated(self) -> bool:
        """No design of this family, as full as this one, has been routed to test the model."""
        return self.interval("mhz") is None

    def interval(self, name: str) -> tuple[float, float] | None:
        """For "lut", "ff" or "mhz": where the errors seen on unseen designs put the true value."""
        calibration = calibration_of(self.device.family)
        ratios = calibration.ratios.get(name)
        if name == "mhz" and self.shares["lut"] > calibration.fullest:
            return None
        value = self.mhz if name == "mhz" else getattr(self.cost, name)
        return (value * ratios[0], value * ratios[1]) if ratios else None

    @property
    def items_per_second(self) -> float:
        """If nothing ever stalls it."""
        return self.plan.items_per_cycle * self.mhz * 1e6


# Power. Nothing here has been validated against a board or a vendor's estimator.
#
# The one quoted coefficient is from Shang, Kaviani and Bathala, "Dynamic power consumption in
# Virtex-II FPGA family" (FPGA 2002): a CLB, of eight 4-input LUTs and their flip-flops, takes
# 5.9 uW for each MHz in typical designs, 14% of it in the clock. It is scaled to each family by
# feature size and the square of the core voltage. The other constants are our assumptions.


#: Assumed for a busy core, with its share of the package.
CPU_WATTS_PER_CORE = 10.0

_QUOTED_JOULES_PER_LUT = 5.9e-12 / 8
_QUOTED_CLOCK_SHARE = 0.14
#: The toggle rate taken as typical, as AMD's Power Estimator does.
TYPICAL_TOGGLE_RATE = 0.125
#: In 4-input LUTs.
_LUT6_WEIGHT = 1.6
_DSP_WEIGHT = 100
_BRAM_WEIGHT_PER_KILOBIT = 6
_SAMPLED_LENGTH = 64
_SAMPLED_SCALARS = 1 << 18


@dataclass(frozen=True)
class _Process:
    nanometres: float
    volts: float
    #: Leakage, for each LUT that the device has.
    static_microwatts: float = 0

    @property
    def switching(self) -> float:
        return self.nanometres * self.volts**2


_QUOTED_PROCESS = _Process(150, 1.5)
_PROCESSES = {
    "ecp5": _Process(40, 1.1, 2.5),
    "ice40": _Process(40, 1.2, 0.02),
    "virtex4": _Process(90, 1.2, 9),
    "virtex5": _Process(65, 1.0, 20),
    "series7": _Process(28, 1.0, 2.5),
    "ultrascale": _Process(16, 0.85, 2),
}


def toggle_rate(graph: Graph) -> float:
    """The share of the graph's bits that change from one random item to the next."""
    scalars = sum(node.size for node in graph.nodes())
    length = int(np.clip(_SAMPLED_SCALARS // scalars, 2, _SAMPLED_LENGTH))
    arguments = ordinary(graph, length, np.random.default_rng(0))
    toggles = bits = 0
    for node, value in evaluate(graph, *encode_arguments(graph, arguments)).items():
        if node.rate is Rate.STREAM and not isinstance(node, Shuffle):
            changes = value[1:] ^ value[:-1]
            toggles += int(np.bitwise_count(changes).sum())
            bits += changes.size * node.type.width
    return toggles / bits if bits else 0.0


def watts(point: Point, toggles: float) -> float:
    """Of the FPGA's core alone: no memory, transceivers or host."""
    cost, device = point.cost, point.device
    family, process = family_named(device.family), _PROCESSES[device.family]
    blocks = cost.dsp * _DSP_WEIGHT + cost.bram * family.bram_bits / 1024 * _BRAM_WEIGHT_PER_KILOBIT
    logic = cost.lut * (_LUT6_WEIGHT if family.lut_inputs == 6 else 1) + blocks
    data = logic * (1 - _QUOTED_CLOCK_SHARE) * toggles / TYPICAL_TOGGLE_RATE
    clock = (cost.ff + blocks) * _QUOTED_CLOCK_SHARE
    joules = _QUOTED_JOULES_PER_LUT * process.switching / _QUOTED_PROCESS.switching
    return (data + clock) * joules * point.mhz * 1e6 + device.lut * process.static_microwatts * 1e-6
