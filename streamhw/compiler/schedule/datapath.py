"""A scheduled datapath: units, the registers between them, and who reads what in which cycle.

Time 0 is the cycle in which a beat enters. A beat may enter every `ii` cycles, and the
*phase* is the time modulo that interval. Nothing in a datapath stalls or is reset.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

from streamhw.operators.base import Operator
from streamhw.operators.scalars import type_name
from streamhw.util.errors import SourceLine

#: An enable or a select gets another copy of its register for every so many bits that it drives.
MOST_LOADS = 64
#: So does an operand, for operators of so many LUTs: that is as far as it can go with logic behind.
NEARBY_LUTS = 2000


@dataclass(frozen=True)
class StatefulUnit:
    """A part that has memory or serves all lanes. Most stand outside the FCA.

    Widths are one lane's. Results follow operands by `latency` cycles.
    """

    operand_widths: tuple[int, ...]
    result_widths: tuple[int, ...]

    is_outside: ClassVar[bool] = True

    @property
    def latency(self) -> int:
        raise NotImplementedError

    @property
    def least_ii(self) -> int:
        """The fewest cycles between two beats."""
        return 1


@dataclass(frozen=True, eq=False)
class Wire:
    """An input of the datapath or a result of a unit."""

    name: str
    width: int


@dataclass(frozen=True, eq=False)
class Line:
    """Registers in a row. They shift in every cycle, or only at the end of one phase."""

    wire: Wire
    length: int
    phase: int | None
    #: From after each first position up to its second, LUT RAM stands in for the registers.
    in_ram: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Register:
    """One register of a line, counted from 1."""

    line: Line
    position: int


@dataclass(frozen=True)
class Literal:
    bits: int
    width: int


Tap: TypeAlias = Wire | Register | Literal


@dataclass(frozen=True)
class Use:
    """One operation of the kernel, on its unit. The operands are read at `time`."""

    time: int
    operands: tuple[Tap, ...]
    source: SourceLine | None


@dataclass(frozen=True, eq=False)
class Unit:
    """An operator or stateful unit. If `shared`, each operand has a multiplexer and a register."""

    name: str
    part: Operator | StatefulUnit
    uses: tuple[Use, ...]
    results: tuple[Wire, ...]
    shared: bool

    @property
    def kind(self) -> str:
        """In words, such as "mul float32" or "window"."""
        if isinstance(self.part, StatefulUnit):
            return type(self.part).__name__.lower()
        return f"{self.part.signature.name} {type_name(self.part.signature.result)}"

    @property
    def sources(self) -> list[SourceLine]:
        return list(dict.fromkeys(use.source for use in self.uses if use.source))

    def choices(self, operand: int) -> list[Tap]:
        """The distinct inputs of one operand's multiplexer."""
        return list(dict.fromkeys(use.operands[operand] for use in self.uses))


@dataclass(frozen=True, eq=False)
class CoefficientRam:
    """LUT RAM beside the parameter registers, addressed by the phase.

    It replaces the parameter inputs of a shared unit's multiplexer, in every FCA of its bank.
    """

    wire: Wire
    #: The parameter that is on the wire at each time.
    shown: tuple[tuple[int, Wire], ...]

    @property
    def entries(self) -> list[Wire]:
        return list(dict.fromkeys(parameter for _, parameter in self.shown))


@dataclass(frozen=True, eq=False)
class Datapath:
    ii: int
    #: The time at which all outputs are valid.
    latency: int
    #: Valid at time 0 only.
    items: tuple[Wire, ...]
    #: Valid from time 0 on.
    parameters: tuple[Wire, ...]
    units: tuple[Unit, ...]
    lines: tuple[Line, ...]
    outputs: tuple[Tap, ...]
    coefficient_rams: tuple[CoefficientRam, ...]
    #: Work on the parameters alone, done once in each bank. It has the same parameters.
    setup: "Datapath | None" = None
    #: Its outputs, as they come into this datapath.
    derived: tuple[Wire, ...] = ()
    #: The parameters that a bank keeps unpacked, and the operator that each write goes through.
    unpackers: tuple[tuple[Wire, Operator], ...] = ()

    @property
    def unpacking(self) -> int:
        """The cycles that this adds to a write."""
        return max((max(1, operator.latency) for _, operator in self.unpackers), default=0)

    @property
    def from_bank(self) -> list[Wire]:
        return [*self.registers, *self.derived, *(each.wire for each in self.coefficient_rams)]

    @property
    def stored(self) -> list[Wire]:
        """The parameters for which a bank has registers."""
        if self.setup is None:
            return self.registers
        pairs = zip(self.parameters, self.setup.parameters, strict=True)
        read = {*self.registers, *self.setup.registers}
        return [own for own, same in pairs if own in read or same in read]

    @cached_property
    def registers(self) -> list[Wire]:
        """The parameters that are read directly, and not only through coefficient RAMs."""
        read = {tap for unit in self.units for use in unit.uses for tap in use.operands}
        read.update(self.outputs)
        return [wire for wire in self.parameters if wire in read]

    @cached_property
    def operator_luts(self) -> int:
        parts = (unit.part for unit in self.units)
        return round(sum(part.cost.lut for part in parts if isinstance(part, Operator)))

    @property
    def stateful_units(self) -> list[Unit]:
        """The units that stand outside."""
        return [
            unit
            for unit in self.units
            if isinstance(unit.part, StatefulUnit) and unit.part.is_outside
        ]

    @property
    def has_registers(self) -> bool:
        inside = set(self.units) - set(self.stateful_units)
        return bool(self.lines) or self.has_phases or any(unit.part.latency for unit in inside)

    @property
    def has_phases(self) -> bool:
        return any(unit.shared for unit in self.units) or any(
            line.phase is not None for line in self.lines
        )


def width_of(tap: Tap) -> int:
    return tap.line.wire.width if isinstance(tap, Register) else tap.width
