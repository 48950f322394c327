"""What the rest of the compiler knows about an operator."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamhw.operators.scalars import Bits, ScalarType

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component


class NoHardware(NotImplementedError):
    """An operator that cannot be built: why not, and what to write instead."""

    def __init__(self, problem: str, instead: str) -> None:
        super().__init__(problem, instead)
        self.problem, self.instead = problem, instead


@dataclass(frozen=True)
class Signature:
    """What an operator computes, and what the compiler knows about its operands."""

    name: str
    operands: tuple[ScalarType, ...]
    result: ScalarType
    #: The bits of each operand that is a constant, None for the others; or empty.
    constants: tuple[int | None, ...] = ()
    #: The first two operands are one value.
    square: bool = False


@dataclass(frozen=True)
class Target:
    """What hardware is pipelined and tiled for."""

    #: ecp5, ice40, virtex4, virtex5, series7 or ultrascale
    family: str
    mhz: float
    #: Instantiate the family's DSP primitive where we have a tuned form, else stay portable.
    primitives: bool = False
    #: The most DSP blocks that one multiplier may use; the rest of the product goes to LUTs.
    dsps_per_multiplier: int | None = None
    #: A fixed depth for floating-point adders and multipliers, whatever the clock.
    stages: int | None = None


@dataclass(frozen=True)
class Cost:
    """Modelled resources. Block RAM is counted in the family's own blocks."""

    lut: float = 0
    ff: float = 0
    dsp: float = 0
    bram: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.lut + other.lut, self.ff + other.ff, self.dsp + other.dsp, self.bram + other.bram
        )

    def __mul__(self, count: float) -> "Cost":
        return Cost(self.lut * count, self.ff * count, self.dsp * count, self.bram * count)


class Operator(ABC):
    """One scalar operation: its bit-exact model, hardware, latency and cost.

    The hardware takes new operands in every cycle. It has no enable, no reset and no state but
    its pipeline registers. Its inputs are `a`, `b` and `c`, one for each operand of the signature
    (a constant or repeated operand keeps its port, which may go unused), and its output is `y`.
    All are unsigned bit patterns. With a latency of 0 it is combinational and has no clock;
    otherwise its operands come from registers and `y` is a register.
    """

    signature: Signature
    target: Target

    @property
    @abstractmethod
    def module_name(self) -> str:
        """A Verilog identifier. For one target, equal names mean equal hardware."""

    @property
    @abstractmethod
    def latency(self) -> int:
        """Cycles from operands to result."""

    @property
    @abstractmethod
    def delay_ns(self) -> float:
        """Modelled logic and routing delay: all of it at latency 0, else the slowest stage's."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def model(self, *operands: Bits) -> Bits:
        """The hardware's result, to the last bit of a NaN, on any target."""

    @abstractmethod
    def create(self) -> "Component": ...


def counts(cost: Cost) -> dict[str, float]:
    """Whole cells, but block RAM comes in halves."""
    whole = {name: math.ceil(getattr(cost, name)) for name in ("lut", "ff", "dsp")}
    return {**whole, "bram": cost.bram if cost.bram % 1 else int(cost.bram)}
