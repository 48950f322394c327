"""Between the bus's words and the FCAs' beats. A row is a packet, which begins a word."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.program.plan import COUNT, Beat, ring_of
from streamhw.rtl.blocks import one_hot
from streamhw.rtl.program.movers import RowCounter
from streamhw.rtl.streams import Words, fire, log2, wire


class _Ring(wiring.Component):
    """A few words in a circle. `shape` has a bit for each of the `beats`, and one is set."""

    def __init__(self, word_bytes: int, beats: Sequence[Beat], is_unpacking: bool) -> None:
        self._bytes, self._beats = word_bytes, beats
        self._words, self._grain = ring_of(word_bytes, beats)
        self._window = max(beat.window for beat in beats)
        words, items = Words(word_bytes), stream.Signature(8 * self._window)
        super().__init__(
            {
                "start": In(1),
                "count": In(COUNT.width),
                "shape": In(len(beats)),
                "words": In(words) if is_unpacking else Out(words),
                "beats": Out(items) if is_unpacking else In(items),
            }
        )

    def _of_shape(self, m: Module, name: str) -> Value:
        values = (Const(getattr(beat, name)) for beat in self._beats)
        return wire(m, one_hot(zip(self.shape, values, strict=True)), name)

    def _parts(self, m: Module) -> tuple[list[Signal], Signal, Signal, Signal, RowCounter]:
        """The words, which of them end a row, the bus's word and the beats' byte, and the row.

        The two places go round twice, so that a full ring differs from an empty one.
        """
        ring = [
            Signal(8 * self._bytes, name=f"word_{k}", reset_less=True) for k in range(self._words)
        ]
        word = Signal(log2(self._words) + 1)
        byte = Signal(len(word) + log2(self._bytes))
        row = RowCounter(m, self.count, self._of_shape(m, "lanes"), self.start, fire(self.beats))
        return ring, Signal(self._words, name="ends"), word, byte, row

    def _turns(self, byte: Signal) -> list[tuple[int, Value]]:
        """Each bit of the place that can be set, with its bytes."""
        return [(1 << bit, byte[bit]) for bit in range(log2(self._grain), len(byte) - 1)]


class Unpacker(_Ring):
    """Gives a row's bytes, a beat's window at a time. Past the row's end they are arbitrary.

    A beat is offered in the cycle after its last word came. It takes a word and gives a beat in
    each cycle, and neither side's stall reaches the other in the same cycle.
    """

    def __init__(self, word_bytes: int, beats: Sequence[Beat]) -> None:
        super().__init__(word_bytes, beats, is_unpacking=True)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ring, ends, tail, byte, row = self._parts(m)
        within = log2(self._bytes)
        head = byte[within:]
        held = (tail.shift_left(within) - byte)[: len(byte)]
        m.d.comb += [
            self.words.ready.eq(~(tail - head)[len(tail) - 1]),
            self.beats.valid.eq(ends.any() | (held >= self._of_shape(m, "reach"))),
        ]
        turned: Value = Cat(ring)
        for size, is_set in reversed(self._turns(byte)):
            needed = min(len(turned), 8 * (self._window + size - self._grain))
            turned = wire(m, Mux(is_set, turned.rotate_right(8 * size), turned)[:needed], "turned")
        m.d.comb += self.beats.p.eq(turned)

        ahead = wire(m, Cat(ends, ends).bit_select(head[:-1], self._words), "ahead")
        firsts = [ahead[k] & ~ahead[:k].any() for k in range(self._words)]
        final = wire(
            m,
            (head + one_hot((bit, Const(k)) for k, bit in enumerate(firsts)))[: len(head)],
            "final",
        )
        with m.If(fire(self.beats) & row.is_last):
            m.d.sync += [
                byte.eq((final + 1).shift_left(within)),
                ends.bit_select(final[:-1], 1).eq(0),
            ]
        with m.Elif(fire(self.beats)):
            m.d.sync += byte.eq(byte + self._of_shape(m, "advance"))
        with m.If(fire(self.words)):
            m.d.sync += tail.eq(tail + 1)
            for place, word in enumerate(ring):
                with m.If(tail[:-1] == place):
                    m.d.sync += [word.eq(self.words.p.data), ends[place].eq(self.words.p.last)]
        return m


class Packer(_Ring):
    """Lays a row's beats end to end in whole words. The writer drops what lies past the row.

    A word is offered in the cycle after its last beat came, at the rates of an `Unpacker`.
    """

    def __init__(self, word_bytes: int, beats: Sequence[Beat]) -> None:
        super().__init__(word_bytes, beats, is_unpacking=False)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ring, ends, head, byte, row = self._parts(m)
        within, grain, whole = log2(self._bytes), self._grain, Cat(ring)
        advance = self._of_shape(m, "advance")
        held = (byte - head.shift_left(within))[: len(byte)]
        m.d.comb += [
            self.beats.ready.eq(held + advance <= self._words * self._bytes),
            self.words.valid.eq(byte[within:] != head),
            self.words.p.data.eq(whole.word_select(head[:-1], 8 * self._bytes)),
            self.words.p.keep.eq(-1),
            self.words.p.last.eq(ends.bit_select(head[:-1], 1)),
        ]
        with m.If(fire(self.words)):
            m.d.sync += [head.eq(head + 1), ends.bit_select(head[:-1], 1).eq(0)]

        # The beat is turned within the least power of two that holds it, and then repeated.
        period = 1 << (self._window - 1).bit_length()
        turned: Value = Cat(self.beats.p, Const(0, 8 * (period - self._window)))
        masks = (
            Const((1 << each.advance // grain) - 1, len(whole) // 8 // grain)
            for each in self._beats
        )
        mask = one_hot(zip(self.shape, masks, strict=True))
        for size, is_set in self._turns(byte):
            mask = wire(m, Mux(is_set, mask.rotate_left(size // grain), mask), "mask")
            if size < period:
                turned = wire(m, Mux(is_set, turned.rotate_left(8 * size), turned), "turned")
        for place, is_written in enumerate(mask):
            with m.If(fire(self.beats) & is_written):
                piece = turned.word_select(place % (period // grain), 8 * grain)
                m.d.sync += whole.word_select(place, 8 * grain).eq(piece)

        final = wire(m, (byte + advance - 1)[within : len(byte)], "final")
        with m.If(fire(self.beats) & row.is_last):
            m.d.sync += [
                byte.eq((final + 1).shift_left(within)),
                ends.bit_select(final[:-1], 1).eq(1),
            ]
        with m.Elif(fire(self.beats)):
            m.d.sync += byte.eq(byte + advance)
        return m


def by_lane(mask: Value, if_set: Value, otherwise: Value) -> Value:
    width = len(if_set) // len(mask)
    return Cat(
        Mux(bit, if_set.word_select(k, width), otherwise.word_select(k, width))
        for k, bit in enumerate(mask)
    )


def turned_by(m: Module, value: Value, lanes: Value, width: int) -> Value:
    """Rotated up by so many lanes, or with a negative width down."""
    for power, bit in enumerate(lanes):
        value = wire(m, value, "turning")
        value = Mux(bit, value.rotate_left(width << power), value)
    return wire(m, value, "turned")
