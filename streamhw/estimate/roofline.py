"""The roofline: the least time that any design on a board could take for some work.

It takes plain numbers, and knows nothing of the hardware that streamhw builds. Every price here is
a floor, and every rate a peak. docs/estimates.md gives the method.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from streamhw.devices import Board, Device, clock_limit
from streamhw.operators.base import family_named
from streamhw.operators.elementary import OPERANDS as _ELEMENTARY
from streamhw.operators.scalars import FloatType, IntType, ScalarType

#: A LUT and its carry logic sum at most two bits: two of a product's, or two terms' of a sum.
_LUTS_PER_BIT = 0.5
#: Beside its multiplier, a DSP block has an adder this wide.
_DSP_ADDER_BITS = 54
#: Device files do not count UltraRAM. The bundled parts have under 4 times their block RAM of it.
_RAM_PER_BLOCK_RAM = {"ultrascale": 5}
_COMPARISONS = ("lt", "le", "min", "max", "fmin", "fmax")


class Operation(NamedTuple):
    """A kind of scalar operation, under its operator's name. "read" takes in one input."""

    name: str
    operands: tuple[ScalarType, ...]
    result: ScalarType | None = None
    #: "constant" if an operand is one, and "square" if both are one value.
    form: str = ""


@dataclass(frozen=True)
class Work:
    """What one call needs, whatever computes it. Work adds, and multiplies by a count."""

    operations: Mapping[Operation, float] = field(default_factory=dict)
    #: Bytes over the link to the board and back, and between the FPGA and its memory.
    sent: float = 0
    fetched: float = 0
    memory: float = 0

    @property
    def operation_count(self) -> float:
        """Of its arithmetic and comparisons."""
        counted = ("add", "sub", "mul", "fma", "div", "sqrt", *_COMPARISONS, *_ELEMENTARY)
        return sum(count for each, count in self.operations.items() if each.name in counted)

    def __add__(self, other: "Work") -> "Work":
        own, others = self.operations, other.operations
        return Work(
            {each: own.get(each, 0) + others.get(each, 0) for each in {**own, **others}},
            self.sent + other.sent,
            self.fetched + other.fetched,
            self.memory + other.memory,
        )

    def __mul__(self, count: float) -> "Work":
        operations = {each: count * own for each, own in self.operations.items()}
        return Work(operations, count * self.sent, count * self.fetched, count * self.memory)


class Roofline(NamedTuple):
    """The least seconds that each part needs. All three could work at once."""

    compute: float
    memory: float = 0
    link: float = 0

    @property
    def seconds(self) -> float:
        return max(self)

    @property
    def limit(self) -> str:
        """The name of the longest."""
        return self._fields[self.index(self.seconds)]


def roofline(work: Work, device: Device, board: Board | None) -> Roofline:
    """For data that starts on the host and ends there. With no board, only compute counts."""
    compute = _least_cycles(work.operations, device) / (1e6 * peak_mhz(device, board))
    if not board:
        return Roofline(compute)
    return Roofline(
        compute,
        work.memory / (1e9 * board.memory_gb_per_second),
        max(work.sent, work.fetched) / (1e9 * board.link_gb_per_second),
    )


def resident_roofline(work: Work, device: Device, board: Board | None) -> Roofline:
    """For data that stays on the device. As much as the chip can hold never moves."""
    moved = max(0, work.memory - 2 * _chip_bytes(device))
    return roofline(Work(work.operations, memory=moved), device, board)


def peak_mhz(device: Device, board: Board | None) -> float:
    """The data sheet's or the platform's limit, or else the clock of one LUT between registers."""
    family, limit = family_named(device.family), clock_limit(device, board)[0]
    return limit if limit < math.inf else 1000 / (family.register_ns + family.lut_ns)


def _chip_bytes(device: Device) -> float:
    """If all its memories, LUTs and flip-flops held data, which may be read and then replaced."""
    family = family_named(device.family)
    ram = device.bram * family.bram_bits * _RAM_PER_BLOCK_RAM.get(device.family, 1)
    return (ram + (device.lut << family.lut_inputs) + device.ff) / 8


def _least_cycles(operations: Mapping[Operation, float], device: Device) -> float:
    """With every LUT and DSP block busy in every cycle, and products shared out between them."""
    family = family_named(device.family)
    logic = products = 0.0
    for operation, count in operations.items():
        luts, bits = least_hardware(operation, family.lut_inputs)
        logic, products = logic + count * luts, products + count * bits * _LUTS_PER_BIT
    for_logic = device.lut + device.dsp * _DSP_ADDER_BITS
    for_products = device.dsp * math.prod(family.dsp_signed) * _LUTS_PER_BIT
    return max(1, logic / for_logic, (logic + products) / (for_logic + for_products))


@cache
def least_hardware(operation: Operation, lut_inputs: int) -> tuple[float, float]:
    """To do one in each cycle: LUTs, and the bits of partial products, for DSP blocks or LUTs.

    Rounding, special values, registers and control are free, as they nearly are once fused. So is
    whatever may be mere wiring, or merge into its neighbour's LUTs.
    """
    name, operands, result, form = operation
    if name == "read":
        return 1 / lut_inputs, 0
    if form == "constant":
        return 0, 0
    width = min(each.width for each in operands)
    if name in _COMPARISONS:
        return 2 * width / lut_inputs * _LUTS_PER_BIT, 0
    share = 0.5 if form == "square" else 1
    if isinstance(result, FloatType):
        bits = result.fraction + 1
        # One significand is shifted, through multiplexers of 2 or of 4 inputs, and then added.
        add = bits * (math.log(bits, lut_inputs - 2) + 1) + result.exponent
        prices = {
            **dict.fromkeys(("add", "sub"), (add * (form != "square"), 0)),
            **dict.fromkeys(("mul", "div"), (result.exponent, share * bits**2)),
            **dict.fromkeys(("sqrt", *_ELEMENTARY), (add, bits**2 / 2)),
            "fma": (add + result.exponent, bits**2),
        }
        return prices.get(name, (0, 0))
    if isinstance(result, IntType) and name in ("add", "sub") and not form:
        return min(width, result.width) * _LUTS_PER_BIT, 0
    if isinstance(result, IntType) and name == "mul" and width > 1:
        first, second = (each.width for each in operands)
        return 0, share * sum(max(0, min(second, result.width - row)) for row in range(first))
    return 0, 0
