"""A point's power. Nothing here has been validated against a board or a vendor's estimator.

The one quoted coefficient is from Shang, Kaviani and Bathala, "Dynamic power consumption in
Virtex-II FPGA family" (FPGA 2002): a CLB, of eight 4-input LUTs and their flip-flops, takes
5.9 uW for each MHz in typical designs, 14% of it in the clock. It is scaled to each family by
feature size and the square of the core voltage. The other constants are our assumptions.
"""

from dataclasses import dataclass

import numpy as np

from streamhw.estimate.point import Point
from streamhw.ir.graph import Graph
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.ir.nodes import Rate, Shuffle
from streamhw.ir.samples import ordinary
from streamhw.operators.base import family_named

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
    """Of the system's logic on the FPGA: no memory chips, transceivers or host."""
    cost, device = point.system, point.device
    family, process = family_named(device.family), _PROCESSES[device.family]
    blocks = cost.dsp * _DSP_WEIGHT + cost.bram * family.bram_bits / 1024 * _BRAM_WEIGHT_PER_KILOBIT
    logic = cost.lut * (_LUT6_WEIGHT if family.lut_inputs == 6 else 1) + blocks
    data = logic * (1 - _QUOTED_CLOCK_SHARE) * toggles / TYPICAL_TOGGLE_RATE
    clock = (cost.ff + blocks) * _QUOTED_CLOCK_SHARE
    joules = _QUOTED_JOULES_PER_LUT * process.switching / _QUOTED_PROCESS.switching
    return (data + clock) * joules * point.mhz * 1e6 + device.lut * process.static_microwatts * 1e-6
