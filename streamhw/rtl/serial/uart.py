"""A UART, and frames of 32-bit words on it. `runtime/serial.py` states the format."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from streamhw.runtime.serial import END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE

#: With fewer, a bit is sampled too far from its middle to forgive a host whose rate is 2% out.
LEAST_CYCLES_PER_BIT = 8
_PHASE_BITS = 16
_BITS_PER_BYTE = 10
FRAME_WORD = data.StructLayout({"data": 32, "last": 1})


def _ticks(m: Module, cycles_per_bit: float, running: Value, first_after: float) -> Value:
    """High once a bit time, from `first_after` bit times into a run. The rate need not divide."""
    turn = 1 << _PHASE_BITS
    step = round(turn / cycles_per_bit)
    phase, tick = Signal(_PHASE_BITS), Signal()
    with m.If(running):
        m.d.sync += Cat(phase, tick).eq(phase + step)
    with m.Else():
        m.d.sync += [phase.eq(round(turn * (1 - first_after))), tick.eq(0)]
    return tick


class UartReceiver(wiring.Component):
    """An 8N1 receiver. `rx` may be asynchronous.

    `received` offers each byte for one cycle, in the middle of its stop bit, and cannot stall. A
    byte with no stop bit is dropped, and so is a glitch shorter than half a bit.
    """

    rx: In(1, init=1)
    received: Out(stream.Signature(8, always_ready=True))

    def __init__(self, cycles_per_bit: float) -> None:
        self._cycles_per_bit = cycles_per_bit
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        level, was_high = Signal(), Signal()
        m.submodules.synchroniser = FFSynchronizer(self.rx, level, init=1)
        bits_left = Signal(range(_BITS_PER_BYTE + 1))
        # Seeing the edge and registering the tick take two cycles between them.
        tick = _ticks(m, self._cycles_per_bit, bits_left.any(), 0.5 - 2 / self._cycles_per_bit)
        byte = self.received.payload

        m.d.sync += [was_high.eq(level), self.received.valid.eq(0)]
        with m.If(bits_left == 0):
            with m.If(was_high & ~level):
                m.d.sync += bits_left.eq(_BITS_PER_BYTE)
        with m.Elif(tick):
            m.d.sync += bits_left.eq(bits_left - 1)
            with m.If((bits_left == _BITS_PER_BYTE) & level):
                m.d.sync += bits_left.eq(0)
            with m.Elif(bits_left == 1):
                m.d.sync += self.received.valid.eq(level)
            with m.Else():
                m.d.sync += byte.eq(Cat(byte[1:], level))
        return m


class UartTransmitter(wiring.Component):
    """An 8N1 transmitter. `tx` begins a byte in the cycle after `to_send` gives it.

    `to_send` stalls for ten bit times, to the end of the stop bit.
    """

    to_send: In(stream.Signature(8))
    tx: Out(1, init=1)

    def __init__(self, cycles_per_bit: float) -> None:
        self._cycles_per_bit = cycles_per_bit
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits_left = Signal(range(_BITS_PER_BYTE + 1))
        waiting = Signal(8)
        tick = _ticks(m, self._cycles_per_bit, bits_left.any(), 1 - 1 / self._cycles_per_bit)

        m.d.comb += self.to_send.ready.eq(bits_left == 0)
        with m.If(self.to_send.valid & self.to_send.ready):
            m.d.sync += [self.tx.eq(0), waiting.eq(self.to_send.payload)]
            m.d.sync += bits_left.eq(_BITS_PER_BYTE)
        with m.Elif(tick):
            m.d.sync += [Cat(self.tx, waiting).eq(Cat(waiting, 1)), bits_left.eq(bits_left - 1)]
        return m


class Deframer(wiring.Component):
    """Decodes frames from `bytes`, which must be at least three cycles apart. It cannot stall.

    `words` gives each word a cycle after its last byte, the CRC included, and then `ended` pulses.
    With that pulse, `intact` says that the frame was whole words and its CRC was right.
    """

    bytes: In(stream.Signature(8, always_ready=True))
    words: Out(stream.Signature(32, always_ready=True))
    ended: Out(1)
    intact: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(data_width=8).create()
        byte, word = self.bytes.payload, self.words.payload
        escaped = Signal()
        filled = Signal(2)

        m.d.comb += [crc.data.eq(word[-8:]), crc.start.eq(self.ended)]
        m.d.sync += [crc.valid.eq(0), self.words.valid.eq(0), self.ended.eq(0)]
        m.d.sync += self.intact.eq(crc.match_detected & (filled == 0))
        with m.If(self.bytes.valid):
            m.d.sync += escaped.eq(byte == ESCAPE)
            with m.If(byte == END):
                m.d.sync += [self.ended.eq(1), filled.eq(0)]
            with m.Elif(byte != ESCAPE):
                meant = Mux(escaped, Mux(byte == ESCAPED_END, END, ESCAPE), byte)
                m.d.sync += [word.eq(Cat(word[8:], meant)), filled.eq(filled + 1)]
                m.d.sync += [crc.valid.eq(1), self.words.valid.eq(filled == 3)]
        return m


class Framer(wiring.Component):
    """Encodes the `words` up to one marked last as a frame of `bytes`, and adds the CRC.

    A byte a cycle, with two idle cycles between words. Either side may stall.
    """

    words: In(stream.Signature(FRAME_WORD))
    bytes: Out(stream.Signature(8))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(data_width=8).create()
        word, sent = Signal(32), Signal(2)
        is_last, is_crc, escaped = Signal(), Signal(), Signal()
        byte, out = word[:8], self.bytes
        needs_escape = byte.matches(END, ESCAPE) & ~escaped
        m.d.comb += crc.data.eq(byte)

        with m.FSM():
            with m.State("open"):
                m.d.comb += [out.valid.eq(self.words.valid), out.payload.eq(END), crc.start.eq(1)]
                with m.If(out.valid & out.ready):
                    m.next = "take"
            with m.State("take"):
                m.d.comb += self.words.ready.eq(1)
                m.d.sync += [word.eq(self.words.p.data), is_last.eq(self.words.p.last)]
                m.d.sync += is_crc.eq(0)
                with m.If(self.words.valid):
                    m.next = "send"
            with m.State("send"):
                stand_in = Mux(byte == END, ESCAPED_END, ESCAPED_ESCAPE)
                m.d.comb += out.valid.eq(1)
                m.d.comb += out.payload.eq(Mux(needs_escape, ESCAPE, Mux(escaped, stand_in, byte)))
                with m.If(out.ready):
                    m.d.sync += escaped.eq(needs_escape)
                with m.If(out.ready & ~needs_escape):
                    m.d.comb += crc.valid.eq(1)
                    m.d.sync += [word.eq(word[8:]), sent.eq(sent + 1)]
                    with m.If(sent == 3):
                        m.next = "choose"
            with m.State("choose"):
                m.d.sync += [word.eq(crc.crc), is_crc.eq(1)]
                with m.If(is_crc):
                    m.next = "close"
                with m.Elif(is_last):
                    m.next = "send"
                with m.Else():
                    m.next = "take"
            with m.State("close"):
                m.d.comb += [out.valid.eq(1), out.payload.eq(END)]
                with m.If(out.ready):
                    m.next = "open"
        return m
