"""Regroups a packet's elements among beats, and converts their formats."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import data

from streamhw import operators
from streamhw.operators.base import Operator, Signature, Target
from streamhw.operators.scalars import BOOL, IntType, ScalarType
from streamhw.rtl.blocks import delayed, increment_mod, mux_tree
from streamhw.rtl.streams import StreamComponent, fire, log2, wire
from streamhw.util.integers import ceil_div


def elements(width: int, count: int) -> data.StructLayout:
    """Room for `count` elements of `width` bits, of which the lowest `size` are there."""
    return data.StructLayout({"data": width * count, "size": range(count + 1), "last": 1})


class Gearbox(StreamComponent):
    """A width converter, from `count_in` elements a beat to `count_out`.

    It gives full beats up to the last, which is empty only if the whole packet is. Every beat taken
    but the last must bring a multiple of `granule` elements, by default `count_in`. With `record`,
    no beat given spans two records of that many elements, so each record's final beat may be short.

    A beat is offered a cycle after the element behind it, or the packet's end, was taken. The
    narrower side moves a beat in every cycle. `input` stalls when the buffer is full, and from a
    packet's end until that has left. No path leads from an input to an output but through a
    register.
    """

    def __init__(
        self, width: int, count_in: int, count_out: int, granule: int = 0, record: int = 0
    ) -> None:
        self._width, self._record = width, record
        self._count_in, self._count_out = count_in, count_out
        # Elements move in cells, which are as large as the counts allow.
        common = math.gcd(granule, count_in, count_out, record)
        self._cell = common & -common
        super().__init__(elements(width, count_in), elements(width, count_out))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, given, count_out = self.input, self.output, self._count_out
        # With this much room, `ready` need not wait to see whether a beat leaves.
        most_before = count_out + min(self._count_in, count_out)
        capacity = most_before + self._count_in
        cells = Signal(self._width * capacity, reset_less=True)
        level = Signal(range(capacity + 1))
        has_ended = Signal()
        short = self._record % count_out
        is_short = self._ends_record(m) if short else Const(0)
        due = wire(m, Mux(is_short, short, count_out), "due") if short else Const(count_out)
        # A beat waits for the element after it, which shows that it is not the last.
        has_more = wire(m, level > due, "has_more")
        m.d.comb += [
            taken.ready.eq(~has_ended & (level <= most_before)),
            given.valid.eq(has_more | has_ended),
            given.p.data.eq(cells),
            given.p.size.eq(Mux(has_more, due, level)),
            given.p.last.eq(~has_more),
        ]
        raised = wire(m, level + Mux(fire(taken), taken.p.size, 0), "raised")
        m.d.sync += level.eq(Mux(fire(given), Mux(has_more, raised - due, 0), raised))
        with m.If(fire(taken) & taken.p.last | fire(given) & given.p.last):
            m.d.sync += has_ended.eq(~has_ended)

        filled = self._filled(m, cells, level[log2(self._cell) :], most_before // self._cell)
        rest = self._without(filled, count_out)
        if short:
            rest = Mux(is_short, self._without(filled, short), rest)
        m.d.sync += cells.eq(Mux(fire(given), rest, filled))
        return m

    def _ends_record(self, m: Module) -> Value:
        beats = ceil_div(self._record, self._count_out)
        beat = Signal(range(beats))
        with m.If(fire(self.output)):
            m.d.sync += beat.eq(Mux(self.output.p.last, 0, increment_mod(beat, beats)))
        return wire(m, beat == beats - 1, "ends_record")

    def _filled(self, m: Module, cells: Value, used: Value, most_used: int) -> Value:
        """The cells, with the beat on offer behind those in use, whether it is valid or not."""
        bits, count = self._cell * self._width, self._count_in // self._cell
        ring = 1 << (count - 1).bit_length()
        rotated: Value = Cat(self.input.p.data, Const(0, (ring - count) * bits))
        for power in range(min(log2(ring), most_used.bit_length())):
            turned = Mux(used[power], rotated.rotate_left(bits << power), rotated)
            rotated = wire(m, turned, "rotated")
        is_taking = self.input.ready
        filled = (
            Mux(
                is_taking & (used <= k) if k < most_used else is_taking,
                rotated.word_select(k % ring, bits),
                cells.word_select(k, bits),
            )
            for k in range(len(cells) // bits)
        )
        return wire(m, Cat(filled), "filled")

    def _without(self, cells: Value, count: int) -> Value:
        """After `count` elements have left. The cells that are now spare keep what they hold."""
        bits = count * self._width
        return Cat(cells[bits:], cells[-bits:])


class Deserialiser(StreamComponent):
    """Collects slices of `count_in` elements, a power of two, into beats of `count_out`.

    Only a beat's final slice and a packet's last may be short. Each slice has registers of its own,
    so unlike a `Gearbox` it needs no multiplexer. Latency 1, a slice a cycle. A stall passes back
    in the same cycle.
    """

    def __init__(self, width: int, count_in: int, count_out: int) -> None:
        self._count_in, self._slices = count_in, ceil_div(count_out, count_in)
        super().__init__(elements(width, count_in), elements(width, count_out))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, given, bits = self.input, self.output, len(self.input.p.data)
        held = Signal(given.p.shape(), reset_less=True)
        place = Signal(range(self._slices))
        ends = wire(m, taken.p.last | (place == self._slices - 1), "ends")
        m.d.comb += [taken.ready.eq(given.ready | ~given.valid), given.p.eq(held)]
        with m.If(taken.ready):
            m.d.sync += given.valid.eq(taken.valid & ends)
        with m.If(fire(taken)):
            m.d.sync += [
                place.eq(Mux(ends, 0, place + 1)),
                held.size.eq(place.shift_left(log2(self._count_in)) + taken.p.size),
                held.last.eq(taken.p.last),
            ]
        for k in range(self._slices):
            # A beat waits only while `place` is 0, so the other slices need not see a stall.
            with m.If((taken.valid if k else fire(taken)) & (place == k)):
                m.d.sync += held.data[k * bits :][:bits].eq(taken.p.data)
        return m


class Serialiser(StreamComponent):
    """Gives a beat of `count_in` elements as slices of `count_out`, a power of two.

    A beat's final slice may be short, and an empty beat is one empty slice. Latency 0, a slice a
    cycle. It holds nothing: the beat is taken with its final slice.
    """

    def __init__(self, width: int, count_in: int, count_out: int) -> None:
        self._count_out, self._slices = count_out, ceil_div(count_in, count_out)
        super().__init__(elements(width, count_in), elements(width, count_out))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, given, count = self.input, self.output, self._count_out
        bits, size = len(given.p.data), taken.p.size
        place = Signal(range(self._slices))
        reached = Signal(range(count * self._slices + 1), init=count)
        is_final = wire(m, size <= reached, "is_final")
        slices = [taken.p.data[k * bits :][:bits] for k in range(self._slices)]
        m.d.comb += [
            given.valid.eq(taken.valid),
            given.p.data.eq(mux_tree(place, slices)),
            given.p.size.eq(Mux(size < reached, size[: log2(count)], count)),
            given.p.last.eq(taken.p.last & is_final),
            taken.ready.eq(given.ready & is_final),
        ]
        with m.If(fire(given)):
            m.d.sync += place.eq(Mux(is_final, 0, place + 1))
            m.d.sync += reached.eq(Mux(is_final, count, reached + count))
        return m


@dataclass(frozen=True)
class Conversion:
    """Between the dtype that memory holds and the format that the core works in."""

    source: ScalarType
    result: ScalarType
    target: Target

    @cached_property
    def _operator(self) -> Operator | None:
        if self.source == self.result or {type(self.source), type(self.result)} == {IntType}:
            return None
        # Portable, because a primitive's own registers would ignore an enable.
        target = replace(self.target, primitives=False)
        return operators.operator_for(Signature("convert", (self.source,), self.result), target)

    @property
    def latency(self) -> int:
        return self._operator.latency if self._operator else 0

    def __call__(self, m: Module, bits: Value) -> Value:
        """The result, `latency` cycles later."""
        if self._operator:
            hardware = self._operator.create()
            m.submodules += hardware
            m.d.comb += hardware.a.eq(bits)
            return hardware.y
        if self.result == BOOL:
            return bits.any()
        is_signed = isinstance(self.source, IntType) and self.source.signed
        resized = Signal(self.result.width)
        m.d.comb += resized.eq(bits.as_signed() if is_signed else bits)
        return resized


class FormatConverter(StreamComponent):
    """Converts the `count` elements of each beat.

    Latency `conversion.latency + 1`, a beat a cycle. A stall stops the whole pipeline, and passes
    back in the same cycle.
    """

    def __init__(self, conversion: Conversion, count: int) -> None:
        self._conversion = conversion
        self._count = count
        super().__init__(
            elements(conversion.source.width, count), elements(conversion.result.width, count)
        )

    def elaborate(self, platform: Any) -> Module:
        m, pipeline = Module(), Module()
        m.submodules.pipeline = EnableInserter(self.input.ready)(pipeline)
        convert, taken, given = self._conversion, self.input, self.output
        m.d.comb += taken.ready.eq(given.ready | ~given.valid)

        held = Signal(len(taken.p.data), reset_less=True)
        with pipeline.If(taken.valid):
            pipeline.d.sync += held.eq(taken.p.data)
        sources = (held.word_select(k, convert.source.width) for k in range(self._count))
        cycles = convert.latency + 1
        m.d.comb += [
            given.p.data.eq(Cat([convert(pipeline, bits) for bits in sources])),
            given.p.size.eq(delayed(pipeline, taken.p.size, cycles)),
            given.p.last.eq(delayed(pipeline, taken.p.last, cycles)),
            given.valid.eq(delayed(pipeline, taken.valid, cycles, reset=True)),
        ]
        return m
