"""A serial link from a host to a design's registers, and to block RAM beside it.

`runtime/serial.py` states the format of its frames.
"""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.axi.signatures import ERROR_BIT, Axi, AxiLite
from streamhw.rtl.blocks import collision_free_memory, delayed, strobe_after
from streamhw.runtime.serial import (
    END,
    ESCAPE,
    ESCAPED_END,
    ESCAPED_ESCAPE,
    MAGIC,
    MOST_WORDS,
    VERSION,
    Operation,
)

#: With fewer, a bit is sampled too far from its middle to forgive a host whose rate is 2% out.
LEAST_CYCLES_PER_BIT = 8
_PHASE_BITS = 16
_BITS_PER_BYTE = 10
FRAME_WORD = data.StructLayout({"data": 32, "last": 1})

_HEADER = data.StructLayout({"operation": 4, "words": 12, "sequence": 16})
#: The header, the address and the CRC.
_OVERHEAD = 3

#: One word at a time. `valid` and the fields stand until the cycle of `done`.
ACCESS = wiring.Signature(
    {
        "valid": Out(1),
        "write": Out(1),
        "address": Out(32),
        "write_data": Out(32),
        "done": In(1),
        "failed": In(1),
        "read_data": In(32),
    }
)
_DECERR = 0b11
#: There is a register on each side of the blocks, which lie far apart.
_READ_LATENCY = 3
_READS_UNDER_WAY = 8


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


class SerialBridge(wiring.Component):
    """Turns each `request` into accesses of `registers` or `memory`, and gives a `reply`.

    It stores a whole request, and acts only once that has `ended` and is `intact`. `request` cannot
    stall, so a frame that overlaps the work on another is dropped. A word takes two cycles more
    than its access. The reply is stored too, and sent again if the next request has the same
    sequence number. It tells of `interrupt`. `hello` pulses when a host opens the link.
    """

    request: In(stream.Signature(32, always_ready=True))
    ended: In(1)
    intact: In(1)
    reply: Out(stream.Signature(FRAME_WORD))
    registers: Out(ACCESS)
    memory: Out(ACCESS)
    interrupt: In(1)
    hello: Out(1)

    def __init__(self, memory_bytes: int) -> None:
        self._greeting = [MAGIC, VERSION, memory_bytes]
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inbox = _Inbox(m, self.request, self.ended, self.intact)
        header = inbox.header
        m.submodules.replies = replies = collision_free_memory(32, MOST_WORDS)
        store, fetch = replies.write_port(), replies.read_port()
        index = Signal(range(MOST_WORDS + 1))
        m.d.comb += [port.addr.eq(index) for port in (inbox.payload, store, fetch)]
        m.d.comb += fetch.en.eq(0)

        answer = Signal(_HEADER)
        is_open, refused = Signal(), Signal()
        is_hello = header.operation == Operation.HELLO
        is_write, is_memory = header.operation[0], header.operation[1]
        access = ACCESS.create()
        self._route(m, access, is_memory)
        m.d.comb += [access.write.eq(is_write), access.address.eq(inbox.address)]
        m.d.sync += [access.write_data.eq(inbox.payload.data), self.hello.eq(0)]

        with m.FSM():
            with m.State("listen"):
                m.d.comb += inbox.listening.eq(1)
                m.d.sync += index.eq(0)
                with m.If(inbox.arrived):
                    m.next = "decide"
            with m.State("decide"):
                m.d.sync += refused.eq(~inbox.well_formed)
                with m.If(is_hello & inbox.well_formed):
                    m.d.sync += [is_open.eq(1), self.hello.eq(1)]
                with m.If(is_open & ~is_hello & (header.sequence == answer.sequence)):
                    m.next = "send header"
                with m.Else():
                    m.next = "next word"
            with m.State("next word"):
                m.d.sync += answer.operation.eq(Cat(refused, self.interrupt, ~is_open, 1))
                m.d.sync += [answer.sequence.eq(header.sequence)]
                m.d.sync += [answer.words.eq(Mux(is_write, 0, index))]
                with m.If(refused | ~is_open | (index == header.words)):
                    m.next = "send header"
                with m.Elif(is_hello):
                    greeting = Array(Const(word, 32) for word in self._greeting)
                    m.d.comb += [store.data.eq(greeting[index[:2]]), store.en.eq(1)]
                    m.d.sync += index.eq(index + 1)
                with m.Else():
                    m.next = "fetch request"
            with m.State("fetch request"):
                m.next = "access"
            with m.State("access"):
                m.d.comb += [access.valid.eq(1), store.data.eq(access.read_data), store.en.eq(1)]
                with m.If(access.done):
                    m.d.sync += [index.eq(index + 1), inbox.address.eq(inbox.address + 4)]
                    m.d.sync += refused.eq(access.failed)
                    m.next = "next word"
            with m.State("send header"):
                m.d.sync += index.eq(0)
                self._send(m, answer.as_value(), answer.words == 0)
            with m.State("fetch reply"):
                m.d.sync += index.eq(index + 1)
                m.d.comb += fetch.en.eq(1)
                m.next = "send word"
            with m.State("send word"):
                self._send(m, fetch.data, index == answer.words)
        return m

    def _send(self, m: Module, word: Value, is_last: Value) -> None:
        m.d.comb += [self.reply.valid.eq(1), self.reply.payload.eq(Cat(word, is_last))]
        with m.If(self.reply.ready & is_last):
            m.next = "listen"
        with m.Elif(self.reply.ready):
            m.next = "fetch reply"

    def _route(self, m: Module, access: Any, is_memory: Value) -> None:
        for port, chosen in ((self.registers, ~is_memory), (self.memory, is_memory)):
            m.d.comb += [port.valid.eq(access.valid & chosen), port.write.eq(access.write)]
            m.d.comb += [port.address.eq(access.address), port.write_data.eq(access.write_data)]
            with m.If(chosen):
                m.d.comb += [access.done.eq(port.done), access.failed.eq(port.failed)]
                m.d.comb += access.read_data.eq(port.read_data)


class _Inbox:
    """The latest request. `arrived` pulses if it is intact, and all came while `listening`."""

    def __init__(self, m: Module, words: Any, ended: Value, intact: Value) -> None:
        self.listening, self.arrived, self.well_formed = Signal(), Signal(), Signal()
        self.header, self.address = Signal(_HEADER), Signal(32)
        m.submodules.payload = payload = collision_free_memory(32, 2 * MOST_WORDS)
        self.payload, store = payload.read_port(), payload.write_port()
        count, missed = Signal(range(2 * MOST_WORDS)), Signal()

        with m.If(words.valid & (~self.listening | count.all())):
            m.d.sync += missed.eq(1)
        with m.Elif(words.valid):
            m.d.sync += count.eq(count + 1)
            m.d.comb += store.en.eq(1)
            with m.If(count == 0):
                m.d.sync += self.header.eq(words.payload)
            with m.If(count == 1):
                m.d.sync += self.address.eq(words.payload)
        with m.If(ended):
            m.d.sync += [count.eq(0), missed.eq(0)]

        operation, length = self.header.operation, self.header.words
        m.d.comb += [store.addr.eq(count - 2), store.data.eq(words.payload)]
        m.d.comb += self.arrived.eq(ended & intact & ~missed & (count >= _OVERHEAD))
        m.d.sync += self.well_formed.eq(
            (operation <= max(Operation))
            & (length <= MOST_WORDS)
            & (count == _OVERHEAD + Mux(operation[0], length, 0))
            & (self.address[:2] == 0)
        )


class AxiRam(wiring.Component):
    """Block RAM as an accelerator's main memory. It reads a 32-bit word and writes one in a cycle.

    An access by `host` is done in four cycles, and stalls `axi` for one. `axi` takes incrementing
    bursts of whole words, one at a time in each direction. An address past the end is answered with
    an error, and changes nothing.
    """

    def __init__(self, size_bytes: int, bus: BusOptions) -> None:
        assert bus.width == 32
        self._words = size_bytes // 4
        super().__init__({"host": In(ACCESS), "axi": In(Axi(bus))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.words = memory = collision_free_memory(32, self._words)
        host = self.host
        was_asked = Signal()
        m.d.sync += was_asked.eq(host.valid & ~host.done)
        is_hosts_turn = strobe_after(m, host.valid & ~was_asked)
        is_outside = delayed(m, self._is_outside(host.address[2:]))
        m.d.comb += [host.done.eq(strobe_after(m, is_hosts_turn, _READ_LATENCY))]
        m.d.comb += [host.failed.eq(is_outside)]
        self._read(m, memory.read_port(), is_hosts_turn)
        self._write(m, memory.write_port(granularity=8), is_hosts_turn & host.write & ~is_outside)
        return m

    def _is_outside(self, word: Value) -> Value:
        return word >= self._words

    def _read(self, m: Module, port: Any, is_hosts_turn: Value) -> None:
        axi = self.axi
        word, left, is_busy = Signal(len(axi.araddr) - 2), Signal(8), Signal()
        under_way = Signal(range(_READS_UNDER_WAY + 1))
        is_reading = is_busy & ~is_hosts_turn & (under_way < _READS_UNDER_WAY)
        m.d.comb += axi.arready.eq(~is_busy)
        with m.If(axi.arvalid & axi.arready):
            m.d.sync += [word.eq(axi.araddr[2:]), left.eq(axi.arlen), is_busy.eq(1)]
        with m.Elif(is_reading):
            m.d.sync += [word.eq(word + 1), left.eq(left - 1), is_busy.eq(left != 0)]
        m.d.sync += under_way.eq(under_way + is_reading - (axi.rvalid & axi.rready))

        m.d.sync += port.addr.eq(Mux(is_hosts_turn, self.host.address[2:], word))
        m.d.comb += self.host.read_data.eq(delayed(m, port.data))
        marks = delayed(m, Cat(left == 0, self._is_outside(word)), _READ_LATENCY)
        m.submodules.answers = answers = SyncFIFO(width=34, depth=_READS_UNDER_WAY)
        m.d.comb += [
            answers.w_en.eq(strobe_after(m, is_reading, _READ_LATENCY)),
            answers.w_data.eq(Cat(self.host.read_data, marks)),
            Cat(axi.rdata, axi.rlast, axi.rresp).eq(Cat(answers.r_data, answers.r_data[-1])),
            axi.rvalid.eq(answers.r_rdy),
            answers.r_en.eq(axi.rready),
        ]

    def _write(self, m: Module, port: Any, is_hosts_turn: Value) -> None:
        axi, host = self.axi, self.host
        word, is_busy = Signal(len(axi.awaddr) - 2), Signal()
        m.d.comb += [axi.awready.eq(~is_busy & ~axi.bvalid)]
        m.d.comb += [axi.wready.eq(is_busy & ~is_hosts_turn)]
        m.d.sync += [port.addr.eq(word), port.data.eq(axi.wdata), port.en.eq(0)]
        with m.If(is_hosts_turn):
            m.d.sync += [port.addr.eq(host.address[2:]), port.data.eq(host.write_data)]
            m.d.sync += port.en.eq(-1)
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.awvalid & axi.awready):
            m.d.sync += [word.eq(axi.awaddr[2:]), is_busy.eq(1), axi.bresp.eq(0)]
        with m.If(axi.wvalid & axi.wready):
            m.d.sync += [word.eq(word + 1), is_busy.eq(~axi.wlast), axi.bvalid.eq(axi.wlast)]
            with m.If(self._is_outside(word)):
                m.d.sync += axi.bresp.eq(_DECERR)
            with m.Else():
                m.d.sync += port.en.eq(axi.wstrb)


class SerialHost(wiring.Component):
    """All that stands between a UART's pins and an accelerator: a `SerialBridge` and an `AxiRam`.

    Its AXI ports and `interrupt` have the names of the accelerator's ports that they go to.
    `accelerator_resetn` is low in a reset, and for a cycle whenever a host opens the link.
    """

    def __init__(
        self, cycles_per_bit: float, memory_bytes: int, control_bits: int, bus: BusOptions
    ) -> None:
        self._cycles_per_bit = cycles_per_bit
        self._memory_bytes = memory_bytes
        self._bus = bus
        super().__init__(
            {
                "uart_rx": In(1, init=1),
                "uart_tx": Out(1, init=1),
                "accelerator_resetn": Out(1),
                "interrupt": In(1),
                "s_axi_control": Out(AxiLite(control_bits)),
                "m_axi_gmem": In(Axi(bus)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.receiver = receiver = UartReceiver(self._cycles_per_bit)
        m.submodules.deframer = deframer = Deframer()
        m.submodules.bridge = bridge = SerialBridge(self._memory_bytes)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = UartTransmitter(self._cycles_per_bit)
        m.submodules.master = master = LiteMaster(len(self.s_axi_control.awaddr))
        ram = AxiRam(self._memory_bytes, self._bus)
        m.submodules.ram = ResetInserter(~self.accelerator_resetn)(ram)

        wiring.connect(m, receiver.received, deframer.bytes)
        wiring.connect(m, deframer.words, bridge.request)
        wiring.connect(m, bridge.reply, framer.words)
        wiring.connect(m, framer.bytes, transmitter.to_send)
        wiring.connect(m, bridge.registers, master.access)
        wiring.connect(m, bridge.memory, ram.host)
        wiring.connect(m, wiring.flipped(self.s_axi_control), master.bus)
        wiring.connect(m, wiring.flipped(self.m_axi_gmem), ram.axi)
        m.d.comb += [receiver.rx.eq(self.uart_rx), self.uart_tx.eq(transmitter.tx)]
        m.d.comb += [bridge.ended.eq(deframer.ended), bridge.intact.eq(deframer.intact)]
        m.d.comb += bridge.interrupt.eq(self.interrupt)
        m.d.sync += self.accelerator_resetn.eq(~bridge.hello)
        return m


class LiteMaster(wiring.Component):
    """Makes each `access` an AXI4-Lite transfer on `bus`. One past the slave's addresses fails.

    The transfer begins a cycle after `valid`, and `done` follows the response by a cycle.
    """

    def __init__(self, address_bits: int) -> None:
        super().__init__({"access": In(ACCESS), "bus": Out(AxiLite(address_bits))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        access, bus = self.access, self.bus
        m.d.comb += [bus.awaddr.eq(access.address), bus.araddr.eq(access.address)]
        m.d.comb += [bus.wdata.eq(access.write_data), bus.wstrb.eq(-1)]
        m.d.comb += [bus.bready.eq(1), bus.rready.eq(1)]

        was_asked = Signal()
        is_new = access.valid & ~was_asked
        is_outside = access.address[len(bus.awaddr) :].any()
        for channel, is_used in (("aw", access.write), ("w", access.write), ("ar", ~access.write)):
            valid, ready = getattr(bus, f"{channel}valid"), getattr(bus, f"{channel}ready")
            m.d.sync += valid.eq(is_new & is_used & ~is_outside | valid & ~ready)
        m.d.sync += [
            was_asked.eq(access.valid & ~access.done),
            access.done.eq(bus.bvalid | bus.rvalid | is_new & is_outside),
            access.failed.eq(is_outside | Mux(access.write, bus.bresp, bus.rresp)[ERROR_BIT]),
            access.read_data.eq(bus.rdata),
        ]
        return m
