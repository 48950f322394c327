"""One compute unit, with its operators, multiplexers and delay lines, and its parameter bank."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from streamhw.compiler.schedule.datapath import (
    NEARBY_LUTS,
    CoefficientRam,
    Datapath,
    Line,
    Literal,
    Register,
    Tap,
    Unit,
    Wire,
    width_of,
)
from streamhw.compiler.schedule.stateful import Relay, Rom
from streamhw.operators.base import Operator
from streamhw.rtl.blocks import WriteBus, delayed, looked_up, mux_tree, through_lut_ram
from streamhw.rtl.core.netlist import CopiedRegister, Library


def input_port(wire: Wire) -> str:
    return f"in_{wire.name}"


def operand_port(stateful_unit: Unit, operand: int) -> str:
    return f"to_{stateful_unit.name}_{operand}"


def output_port(number: int) -> str:
    return f"out_{number}"


class PhaseDecoder:
    """A local copy of the control unit's phase, so that no enable or select crosses the chip.

    Each is decoded a cycle early, into registers that drive a few words each. `sync` pulses
    `SYNC_LEAD` cycles before phase 0.
    """

    def __init__(self, m: Module, library: Library, ii: int, sync: Value) -> None:
        self._m = m
        self._library = library
        self._ii = ii
        self._sync = sync
        self._coming: Signal | None = None
        self._decoded: dict[tuple[tuple[int, int], ...], CopiedRegister] = {}

    def at(self, phase: int, loads: int) -> Value:
        return self.select({phase: 1}, loads)

    def select(self, by_time: dict[int, int], loads: int) -> Value:
        key = tuple(sorted((time % self._ii, value) for time, value in by_time.items() if value))
        if not key:
            return Cat()
        if key not in self._decoded:
            phases_of_bit: dict[int, list[int]] = defaultdict(list)
            for phase, value in key:
                for bit in range(value.bit_length()):
                    phases_of_bit[bit] += [phase] * (value >> bit & 1)
            bits = [self._is_coming(phases_of_bit[bit]) for bit in range(len(phases_of_bit))]
            self._decoded[key] = CopiedRegister(self._m, self._library, Cat(bits))
        return self._decoded[key].driving(loads)

    def _is_coming(self, phases: list[int]) -> Value:
        if self._coming is None:
            self._coming = Signal(range(self._ii), name="coming_phase", reset_less=True)
            restart = delayed(self._m, self._sync)
            self._m.d.sync += self._coming.eq(Mux(restart, 0, self._coming + 1))
        return Const(sum(1 << phase for phase in phases), self._ii).bit_select(self._coming, 1)


class Fca(wiring.Component):
    """One compute unit: a datapath's pipeline, with no handshake, enable or reset.

    Items offered on `in_*` in phase 0, every `datapath.ii` cycles, give `out_*` `datapath.latency`
    cycles later, for that cycle alone. A folded datapath keeps its own phase, from a `sync` pulse
    `SYNC_LEAD` cycles before each phase 0. Stateful units stand outside: their operands leave on
    `to_*`, and their results return on `in_*`.
    """

    def __init__(self, datapath: Datapath, library: Library) -> None:
        self._datapath = datapath
        self._library = library
        returned = [
            wire for stateful_unit in datapath.stateful_units for wire in stateful_unit.results
        ]
        self._inputs = [*datapath.items, *datapath.from_bank, *returned]
        members: dict[str, Any] = {input_port(wire): In(wire.width) for wire in self._inputs}
        if datapath.has_phases:
            members["sync"] = In(1)
        for stateful_unit in datapath.stateful_units:
            for place, tap in enumerate(stateful_unit.uses[0].operands):
                members[operand_port(stateful_unit, place)] = Out(width_of(tap))
        for number, tap in enumerate(datapath.outputs):
            members[output_port(number)] = Out(width_of(tap))
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        datapath = self._datapath
        sync = self.sync if datapath.has_phases else Const(0)
        phases = PhaseDecoder(m, self._library, datapath.ii, sync)
        wires: dict[Wire, Value] = {wire: getattr(self, input_port(wire)) for wire in self._inputs}
        for unit in datapath.units:
            for wire in unit.results:
                wires.setdefault(wire, Signal(wire.width, name=wire.name))
        lines = {line: _registers(m, line, wires[line.wire], phases) for line in datapath.lines}

        def read(tap: Tap) -> Value:
            if isinstance(tap, Literal):
                return Const(tap.bits, tap.width)
            return lines[tap.line][tap.position] if isinstance(tap, Register) else wires[tap]

        #: The LUTs that each multiplexer feeds. Synthesis would merge all the registers behind it.
        fed: dict[object, float] = defaultdict(float)
        for unit in datapath.units:
            operands = [read(tap) for tap in unit.uses[0].operands]
            if unit.shared:
                for place in range(len(operands)):
                    taps = unit.choices(place)
                    chosen = {use.time: taps.index(use.operands[place]) for use in unit.uses}
                    select = phases.select(chosen, len(operands[place]))
                    value = mux_tree(select, [read(tap) for tap in taps])
                    key = frozenset((u.time % datapath.ii, u.operands[place]) for u in unit.uses)
                    luts = unit.part.cost.lut if isinstance(unit.part, Operator) else 0
                    is_far = fed[key] and fed[key] + luts > NEARBY_LUTS
                    is_copied = is_far and not isinstance(value, Const)
                    operands[place] = (
                        self._library.relayed(m, value) if is_copied else delayed(m, value)
                    )
                    fed[key] += luts
            if isinstance(unit.part, Operator):
                result = self._library.operate(m, unit.part, operands, unit.name, cited(unit))
                m.d.comb += wires[unit.results[0]].eq(result)
            elif isinstance(unit.part, Relay):
                m.d.comb += wires[unit.results[0]].eq(self._library.relayed(m, *operands))
            elif isinstance(unit.part, Rom):
                m.d.comb += wires[unit.results[0]].eq(_look_up(m, unit.name, unit.part, *operands))
            else:
                for place, operand in enumerate(operands):
                    m.d.comb += getattr(self, operand_port(unit, place)).eq(operand)
        for number, tap in enumerate(datapath.outputs):
            m.d.comb += getattr(self, output_port(number)).eq(read(tap))
        return m


def _registers(m: Module, line: Line, value: Value, phases: PhaseDecoder) -> dict[int, Value]:
    """By position."""
    kind = "d" if line.phase is None else f"p{line.phase}_"
    taps, position, in_ram = {0: value}, 0, dict(line.in_ram)
    while position < line.length:
        shifts = Const(1) if line.phase is None else phases.at(line.phase, len(value))
        earlier, end = taps[position], in_ram.get(position, position + 1)
        if position in in_ram:
            taps[end] = through_lut_ram(m, earlier, end - position, shifts)
        else:
            taps[end] = Signal(len(value), name=f"{line.wire.name}_{kind}{end}", reset_less=True)
            with m.If(shifts):
                m.d.sync += taps[end].eq(earlier)
        position = end
    return taps


def _look_up(m: Module, name: str, rom: Rom, index: Value) -> Value:
    m.submodules[name] = memory = Memory(
        shape=rom.result_widths[0], depth=len(rom.contents), init=rom.contents
    )
    read = memory.read_port()
    m.d.comb += read.addr.eq(index)
    return delayed(m, read.data)


def cited(unit: Unit) -> str:
    """The user's lines, in the form that Yosys and nextpnr carry into their reports."""
    lines = (source.short for source in unit.sources)
    return "|".join(re.sub(r"[^\w.:-]", "_", line, flags=re.ASCII) for line in lines)


class ParameterBank(wiring.Component):
    """The parameter registers of a few FCAs. Its outputs drive their ports of the same names.

    It takes a write a cycle on `bus`. A write shows within `Array.settle` cycles, in derived values
    too. `sync` is the FCA's.
    """

    def __init__(
        self,
        datapath: Datapath,
        addresses: Mapping[Wire, int],
        bus_widths: tuple[int, int],
        library: Library,
    ) -> None:
        self._datapath = datapath
        self._addresses = addresses
        self._library = library
        outputs = {input_port(wire): Out(wire.width) for wire in datapath.from_bank}
        super().__init__({"bus": In(WriteBus(bus_widths)), "sync": In(1), **outputs})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        datapath = self._datapath
        data = self._written_data(m)
        self._valid, self._address = (
            delayed(m, line, datapath.unpacking) for line in (self.bus.valid, self.bus.address)
        )
        phases = PhaseDecoder(m, self._library, datapath.ii, self.sync)
        values = {
            wire: Signal(wire.width, name=wire.name, reset_less=True) for wire in datapath.stored
        }
        for wire, register in values.items():
            with m.If(delayed(m, self._valid & (self._address == self._addresses[wire]))):
                m.d.sync += register.eq(data[wire])
        if datapath.setup:
            m.submodules.setup = setup = Fca(datapath.setup, self._library)
            for wire, same in zip(datapath.parameters, datapath.setup.parameters, strict=True):
                if same in datapath.setup.registers:
                    m.d.comb += getattr(setup, input_port(same)).eq(values[wire])
            for number, wire in enumerate(datapath.derived):
                values[wire] = result = getattr(setup, output_port(number))
                if datapath.setup.has_phases:
                    values[wire] = Signal(wire.width, name=wire.name, reset_less=True)
                    with m.If(phases.at(datapath.setup.latency, wire.width)):
                        m.d.sync += values[wire].eq(result)
            if datapath.setup.has_phases:
                m.d.comb += setup.sync.eq(self.sync)
        for wire in (*datapath.registers, *datapath.derived):
            m.d.comb += getattr(self, input_port(wire)).eq(values[wire])
        for coefficient_ram in self._datapath.coefficient_rams:
            self._turn(m, coefficient_ram, data[coefficient_ram.entries[0]], phases)
        return m

    def _written_data(self, m: Module) -> dict[Wire, Value]:
        """What each parameter takes from a write, `unpacking` cycles after the bank has it."""
        datapath, word = self._datapath, delayed(m, self.bus.data)
        unpacked = {}
        for operator in dict.fromkeys(operator for _, operator in datapath.unpackers):
            number = word[: operator.signature.operands[0].width]
            result = self._library.operate(m, operator, [number])
            unpacked[operator] = delayed(m, result, datapath.unpacking - operator.latency)
        data = dict.fromkeys(datapath.parameters, delayed(m, word, datapath.unpacking))
        return data | {wire: unpacked[operator] for wire, operator in datapath.unpackers}

    def _turn(
        self, m: Module, coefficient_ram: CoefficientRam, data: Value, phases: PhaseDecoder
    ) -> None:
        entries = coefficient_ram.entries
        memory = Memory(shape=coefficient_ram.wire.width, depth=len(entries), init=[])
        m.submodules[coefficient_ram.wire.name] = memory
        write, read = memory.write_port(), memory.read_port(domain="comb")
        is_mine, entry = looked_up(self._address, [self._addresses[wire] for wire in entries])
        next_entry = {time - 1: entries.index(wire) for time, wire in coefficient_ram.shown}
        m.d.comb += [
            write.en.eq(delayed(m, self._valid & is_mine)),
            write.addr.eq(delayed(m, entry)),
            write.data.eq(data),
            read.addr.eq(phases.select(next_entry, coefficient_ram.wire.width)),
            getattr(self, input_port(coefficient_ram.wire)).eq(delayed(m, read.data)),
        ]
