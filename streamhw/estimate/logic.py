"""A datapath's combinational operators and delay lines, mapped together and bit by bit.

Synthesis sees them as one circuit: it folds constant bits, drops unread ones, shares registers
that hold the same bit, and packs gates of neighbouring operators into one LUT.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from streamhw.compiler.schedule.datapath import Datapath, Literal, Register, Tap, Unit, Use, Wire
from streamhw.operators.base import Operator
from streamhw.operators.families import family_named
from streamhw.operators.mapping import Bit, MappedCell, Mapper, Net, feeding
from streamhw.operators.pipelining import PipelinedOperator

#: A bit, and the phase in which its delay line moves.
_Line = tuple[MappedCell, int | None]


@dataclass(frozen=True)
class Logic:
    carry_luts: float
    gate_luts: float
    #: For each length, the runs of one-bit registers of which only the last is read.
    delays: Counter[int]
    #: The longest path, and the longest that ends at an output.
    slowest_ns: float
    to_outputs_ns: float


@lru_cache(maxsize=64)
def logic_of(datapath: Datapath, family: str) -> Logic:
    circuit = _Circuit(family)
    read: list[Tap] = []
    for unit in datapath.units:
        if isinstance(unit.part, PipelinedOperator) and not unit.part.latency:
            operands = [circuit.bits(tap) for tap in unit.uses[0].operands]
            circuit.wires[unit.results[0]] = unit.part.map_onto(operands)
        else:
            read += [tap for use in unit.uses for tap in use.operands]
    return circuit.logic(circuit.cells(dict.fromkeys(read)), circuit.cells(datapath.outputs))


@lru_cache(maxsize=64)
def logic_of_operator(operator: Operator) -> Logic:
    """A combinational one that stands alone."""
    operands = tuple(Wire("operand", type_.width) for type_ in operator.signature.operands)
    results = (Wire("result", operator.signature.result.width),)
    unit = Unit("alone", operator, (Use(0, operands, None),), results, shared=False)
    return logic_of(Datapath(1, 0, operands, (), (unit,), (), results, ()), operator.target.family)


class _Circuit:
    def __init__(self, family: str) -> None:
        self.wires: dict[Wire, Sequence[Bit]] = {}
        self._mapper = Mapper(family_named(family), lambda signal: ())
        self._registers: dict[tuple[_Line, int], MappedCell] = {}

    def bits(self, tap: Tap) -> Sequence[Bit]:
        if isinstance(tap, Literal):
            return [tap.bits >> place & 1 for place in range(tap.width)]
        if isinstance(tap, Register):
            return [self._registered(bit, tap) for bit in self.bits(tap.line.wire)]
        if tap not in self.wires:
            self.wires[tap] = [MappedCell() for _ in range(tap.width)]
        return self.wires[tap]

    def cells(self, taps: Iterable[Tap]) -> set[MappedCell]:
        nets = (self._mapper.wire(bit) for tap in taps for bit in self.bits(tap))
        return {net for net in nets if isinstance(net, MappedCell)}

    def logic(self, operands: set[MappedCell], outputs: set[MappedCell]) -> Logic:
        """Of all that the operands of the other units, and the outputs, depend on."""
        cells, _ = feeding(operands | outputs)
        positions: dict[_Line, list[int]] = defaultdict(lambda: [0])
        for (line, position), register in self._registers.items():
            if register in cells:
                positions[line].append(position)
        logic = cells.difference(self._registers.values())
        # A gate that only clears a register's input becomes that register's reset.
        needed = operands.union(outputs, *(cell.inputs for cell in logic))
        gates = (cell for cell in logic if not cell.is_carry)
        return Logic(
            carry_luts=sum(cell.is_carry for cell in logic),
            gate_luts=sum(cell.luts for cell in gates if cell in needed or not cell.is_mask),
            delays=Counter(b - a for each in positions.values() for a, b in pairwise(sorted(each))),
            slowest_ns=max((cell.arrival for cell in logic), default=0.0),
            to_outputs_ns=max((cell.arrival for cell in outputs), default=0.0),
        )

    def _registered(self, bit: Bit, register: Register) -> Net:
        net = self._mapper.wire(bit)
        if isinstance(net, int):
            return net
        key = (net, register.line.phase), register.position
        return self._registers.get(key) or self._registers.setdefault(key, MappedCell((net,)))
