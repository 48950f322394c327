"""AXI4 masters that move buffers at any address and of any length, and share a port."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.axi.signatures import (
    ERROR_BIT,
    AxiRead,
    AxiWrite,
    Commands,
    describe_bursts,
    join,
)
from streamhw.rtl.blocks import mux_tree
from streamhw.rtl.streams import (
    Fifo,
    PipelineRegister,
    SkidBuffer,
    StreamComponent,
    Words,
    fire,
    log2,
    lowest,
    pipe,
    rewritten,
    through,
    wire,
    word_layout,
)


def unshifted_layout(word_bytes: int) -> data.StructLayout:
    return data.StructLayout({**word_layout(word_bytes).members, "shift": log2(word_bytes)})


class ByteAligner(StreamComponent):
    """Moves a packet's bytes up by `shift`, a multiple of `alignment` that holds for the packet.

    Words that end up empty are dropped, unless one is needed to end the packet. Latency 1, a word a
    cycle, and one cycle more for a packet whose end spills over. A stall passes back in the same
    cycle.
    """

    def __init__(self, word_bytes: int, alignment: int) -> None:
        self._bytes = word_bytes
        self._alignment = min(alignment, word_bytes)
        super().__init__(unshifted_layout(word_bytes), word_layout(word_bytes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        rotated = self._rotate(m)
        word, output = rotated.p, self.output
        spilt_data = Signal.like(word.data, reset_less=True)
        spilt = Signal(self._bytes)
        is_flushing = Signal()
        ends = word.last & ~word.spills.any()
        merged = (
            Mux(is_spilt, spilt_data.word_select(byte, 8), word.data.word_select(byte, 8))
            for byte, is_spilt in enumerate(spilt)
        )
        m.d.comb += [
            output.p.data.eq(Cat(merged)),
            output.p.keep.eq(spilt | Mux(is_flushing, 0, word.stays)),
            output.p.last.eq(is_flushing | ends),
            output.valid.eq(is_flushing | rotated.valid & (output.p.keep.any() | ends)),
            rotated.ready.eq(~is_flushing & (output.ready | ~output.valid)),
        ]
        with m.If(fire(rotated)):
            m.d.sync += [spilt_data.eq(word.data), spilt.eq(word.spills)]
            m.d.sync += is_flushing.eq(word.last & ~ends)
        with m.If(is_flushing & output.ready):
            m.d.sync += [spilt.eq(0), is_flushing.eq(0)]
        return m

    def _rotate(self, m: Module) -> Any:
        word, fixed = self.input.p, log2(self._alignment)
        octets: Value = word.data
        keep: Value = word.keep
        for power, bit in list(enumerate(word.shift))[fixed:]:
            octets = wire(m, Mux(bit, octets.rotate_left(8 << power), octets), "octets")
            keep = wire(m, Mux(bit, keep.rotate_left(1 << power), keep), "keep")
        wraps = wire(m, lowest(word.shift[fixed:].shift_left(fixed), self._bytes), "wraps")
        layout = data.StructLayout(
            {"data": 8 * self._bytes, "stays": self._bytes, "spills": self._bytes, "last": 1}
        )
        parts = {"data": octets, "stays": keep & ~wraps, "spills": keep & wraps, "last": word.last}
        return through(
            m, rewritten(m, self.input, layout, **parts), rotated=PipelineRegister(layout)
        )


class DmaReader(wiring.Component):
    """An AXI4 read master. It gives one packet on `data` for each `command`.

    A command's address is a multiple of `alignment`. It reads the whole words that the buffer
    touches. While `stop` is high no burst begins, and packets end early. `error` pulses for each
    word that was refused, before that word comes out. `idle` says that every packet has left.

    A word a cycle, at least 5 cycles after `axi` brings it. A burst is asked for only when there is
    room for all of it, so `rready` is always high and a stall on `data` never holds up the bus. The
    next command's bursts do not wait for this one's data.
    """

    def __init__(self, bus: BusOptions, alignment: int = 1) -> None:
        self._bus = bus
        self._alignment = alignment
        super().__init__(
            {
                "command": In(Commands(bus)),
                "data": Out(Words(bus.word_bytes)),
                "axi": Out(AxiRead(bus)),
                "stop": In(1),
                "error": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, axi = self._bus, self.axi
        within = log2(bus.word_bytes)
        # `first` and `final` are where the buffer's first and last bytes lie in their words.
        note = data.StructLayout({"first": within, "final": within, "ends": 1, "is_empty": 1})
        m.submodules.bursts = bursts = Fifo(note, bus.in_flight)
        m.submodules.words = words = Fifo(
            data.StructLayout({"data": len(axi.rdata), "ends_burst": 1}),
            bus.in_flight * bus.burst_words,
        )
        under_way = Signal(range(bus.in_flight + 1))
        m.d.sync += under_way.eq(under_way + fire(bursts.input) - fire(bursts.output))
        self._ask(m, bursts.input, has_room=under_way != bus.in_flight)

        m.d.comb += [
            axi.rready.eq(1),
            words.input.valid.eq(axi.rvalid),
            words.input.p.eq(Cat(axi.rdata, axi.rlast)),
        ]
        m.d.sync += self.error.eq(axi.rvalid & axi.rresp[ERROR_BIT])

        trimmed = self._trim(m, bursts.output, words.output)
        output = through(
            m,
            trimmed,
            trimmed=PipelineRegister(trimmed.p.shape()),
            shifter=ByteAligner(bus.word_bytes, self._alignment),
            shifted=SkidBuffer(self.data.p.shape()),
        )
        pipe(m, output, self.data)

        # A few packets may lie in the registers on either side of the queue.
        packets = Signal(range(bus.in_flight + 8))
        m.d.sync += packets.eq(packets + fire(self.command) - (fire(self.data) & self.data.p.last))
        m.d.comb += self.idle.eq(packets == 0)
        return m

    def _ask(self, m: Module, bursts: stream.Interface, has_room: Value) -> None:
        """Cuts commands into bursts, one in every second cycle."""
        bus, axi, command = self._bus, self.axi, self.command.p
        within = log2(bus.word_bytes)
        word = Signal(bus.address_bits - within, reset_less=True)
        # Words after the next one. Lengths too are one less than they count, as in AXI.
        beyond = Signal(bus.size_bits + 1 - within, reset_less=True)
        length = Signal(range(bus.burst_words), reset_less=True)
        note = Signal.like(bursts.p, reset_less=True)
        m.d.comb += bursts.p.eq(note)
        describe_bursts(m, axi, "ar", bus)
        with m.If(axi.arready):
            m.d.sync += axi.arvalid.eq(0)

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.command.ready.eq(1)
                m.d.sync += [
                    Cat(note.first, word).eq(command.address),
                    Cat(note.final, beyond).eq(command.size + (command.address[:within] - 1)),
                    note.is_empty.eq(command.size == 0),
                ]
                with m.If(self.command.valid):
                    m.next = "measuring"
            with m.State("measuring"):
                to_boundary = ~word[: len(length)]
                fits = ~beyond[len(length) :].any() & (beyond[: len(length)] <= to_boundary)
                is_empty = note.is_empty | self.stop
                m.d.sync += [
                    length.eq(Mux(fits, beyond, to_boundary)),
                    note.is_empty.eq(is_empty),
                    note.ends.eq(fits | is_empty),
                ]
                m.next = "asking"
            with m.State("asking"), m.If(has_room & ~axi.arvalid):
                m.d.comb += bursts.valid.eq(1)
                m.d.sync += [
                    axi.arvalid.eq(~note.is_empty),
                    axi.araddr.eq(word.shift_left(within)),
                    axi.arlen.eq(length),
                    word.eq((word[len(length) :] + 1).shift_left(len(length))),
                    beyond.eq(beyond - length - 1),
                ]
                with m.If(note.ends):
                    m.next = "idle"
                with m.Else():
                    m.next = "measuring"

    def _trim(self, m: Module, bursts: stream.Interface, words: stream.Interface) -> Any:
        """The words that arrive, without the bytes that lie outside the buffer."""
        count, note = self._bus.word_bytes, bursts.p
        trimmed = stream.Signature(unshifted_layout(count)).create(path=("trimmed",))
        is_first = Signal(init=1)
        ends_burst = note.is_empty | words.p.ends_burst
        before = Mux(is_first, lowest(note.first, count), 0)
        after = Mux(trimmed.p.last, ~lowest(note.final + 1, count), 0)
        m.d.comb += [
            trimmed.valid.eq(bursts.valid & (note.is_empty | words.valid)),
            trimmed.p.data.eq(Mux(note.is_empty, 0, words.p.data)),
            trimmed.p.keep.eq(Mux(note.is_empty, 0, ~(before | after))),
            trimmed.p.last.eq(note.ends & ends_burst),
            trimmed.p.shift.eq(-note.first),
            words.ready.eq(bursts.valid & ~note.is_empty & trimmed.ready),
            bursts.ready.eq(fire(trimmed) & ends_burst),
        ]
        with m.If(fire(trimmed)):
            m.d.sync += is_first.eq(trimmed.p.last)
        return trimmed


class DmaWriter(wiring.Component):
    """An AXI4 write master. It writes one packet of `data` for each `command`.

    A command's address is a multiple of `alignment`. The packet may be shorter than its size. Bytes
    past that size are dropped, and pulse `overflow`; so is the rest of a packet that meets `stop`,
    in silence. `error` pulses for a burst that was refused, and `finished` when all of a command's
    bursts have been answered. `idle` says that no command is under way.

    A word a cycle; `data` stalls when the FIFOs are full. A burst is announced only when all its
    words are here, so a slow producer never holds up the bus.
    """

    def __init__(self, bus: BusOptions, alignment: int = 1) -> None:
        self._bus = bus
        self._alignment = alignment
        super().__init__(
            {
                "command": In(Commands(bus)),
                "data": In(Words(bus.word_bytes)),
                "axi": Out(AxiWrite(bus)),
                "stop": In(1),
                "error": Out(1),
                "overflow": Out(1),
                "finished": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, axi = self._bus, self.axi
        within = log2(bus.word_bytes)
        burst = data.StructLayout({"words": range(bus.burst_words + 1), "ends": 1})
        depth = max(2, bus.in_flight)
        m.submodules.starts = starts = PipelineRegister(bus.address_bits - within)
        m.submodules.words = words = Fifo(len(axi.wdata) + len(axi.wstrb), depth * bus.burst_words)
        m.submodules.gathered = gathered = Fifo(burst, depth)
        m.submodules.sending = sending = Fifo(range(bus.burst_words + 1), depth)
        m.submodules.unanswered = unanswered = Fifo(burst, depth)

        is_gathering = Signal()
        m.d.comb += [
            self.command.ready.eq(~is_gathering & starts.input.ready),
            starts.input.valid.eq(self.command.valid & ~is_gathering),
            starts.input.p.eq(self.command.p.address[within:]),
        ]
        shifted = through(
            m,
            self._clip(m),
            shifter=ByteAligner(bus.word_bytes, self._alignment),
            shifted=SkidBuffer(self.data.p.shape()),
        )
        self._gather(m, shifted, words.input, gathered.input)
        with m.If(fire(self.command) | fire(shifted) & shifted.p.last):
            m.d.sync += is_gathering.eq(~is_gathering)

        in_flight = Signal(range(bus.in_flight + 1))
        m.d.sync += in_flight.eq(in_flight + fire(unanswered.input) - fire(unanswered.output))
        announced = self._announce(m, starts.output, gathered.output, in_flight != bus.in_flight)
        m.d.comb += [
            sending.input.p.eq(gathered.output.p.words),
            sending.input.valid.eq(announced & (gathered.output.p.words != 0)),
            unanswered.input.p.eq(gathered.output.p),
            unanswered.input.valid.eq(announced),
        ]
        self._send(m, sending.output, words.output)
        self._await_answers(m, unanswered.output)

        is_busy = is_gathering | starts.output.valid | (in_flight != 0)
        m.d.comb += self.idle.eq(~is_busy)
        return m

    def _clip(self, m: Module) -> Any:
        """The words of the packet, without the bytes that must not be written."""
        count, command, word = self._bus.word_bytes, self.command.p, self.data.p
        within = log2(count)
        clipped = stream.Signature(unshifted_layout(count)).create(path=("clipped",))
        whole_words = Signal(self._bus.size_bits - within, reset_less=True)
        rest = Signal(count, reset_less=True)
        shift = Signal(within, reset_less=True)
        is_open, has_whole_word, is_stopped = Signal(), Signal(), Signal()
        room = rest | has_whole_word.replicate(count)
        m.d.comb += [
            clipped.valid.eq(self.data.valid & is_open),
            self.data.ready.eq(clipped.ready & is_open),
            clipped.p.data.eq(word.data),
            clipped.p.keep.eq(Mux(is_stopped, 0, word.keep & room)),
            clipped.p.last.eq(word.last),
            clipped.p.shift.eq(shift),
        ]
        m.d.sync += [
            is_stopped.eq(self.stop | is_stopped & is_open),
            self.overflow.eq(fire(self.data) & ~is_stopped & (word.keep & ~room).any()),
        ]
        with m.If(fire(self.command)):
            m.d.sync += [
                is_open.eq(1),
                whole_words.eq(command.size[within:]),
                has_whole_word.eq(command.size[within:].any()),
                rest.eq(lowest(command.size[:within], count)),
                shift.eq(command.address[:within]),
            ]
        with m.If(fire(self.data)):
            m.d.sync += is_open.eq(~word.last)
            with m.If(has_whole_word):
                m.d.sync += [whole_words.eq(whole_words - 1), has_whole_word.eq(whole_words != 1)]
            with m.Else():
                m.d.sync += rest.eq(0)
        return clipped

    def _gather(
        self, m: Module, shifted: Any, words: stream.Interface, bursts: stream.Interface
    ) -> None:
        """Queues the words, and a burst at each boundary and at the packet's end."""
        bus = self._bus
        place = Signal(range(bus.burst_words), reset_less=True)
        count = Signal(range(bus.burst_words))
        has_bytes = shifted.p.keep.any()
        m.d.comb += [
            shifted.ready.eq(words.ready & bursts.ready),
            words.valid.eq(fire(shifted) & has_bytes),
            words.p.eq(Cat(shifted.p.data, shifted.p.keep)),
            bursts.valid.eq(fire(shifted) & (place.all() | shifted.p.last)),
            bursts.p.words.eq(count + has_bytes),
            bursts.p.ends.eq(shifted.p.last),
        ]
        with m.If(fire(self.command)):
            m.d.sync += place.eq(self.command.p.address[log2(bus.word_bytes) :])
        with m.If(fire(shifted)):
            m.d.sync += [place.eq(place + 1), count.eq(Mux(bursts.valid, 0, count + 1))]

    def _announce(self, m: Module, starts: Any, bursts: Any, has_room: Value) -> Value:
        bus, axi = self._bus, self.axi
        within = log2(bus.word_bytes)
        boundary = within + log2(bus.burst_words)
        is_first = Signal(init=1)
        describe_bursts(m, axi, "aw", bus)
        m.d.comb += [
            bursts.ready.eq(has_room & ~axi.awvalid),
            starts.ready.eq(fire(bursts) & bursts.p.ends),
        ]
        with m.If(axi.awready):
            m.d.sync += axi.awvalid.eq(0)
        with m.If(fire(bursts)):
            following = (axi.awaddr[boundary:] + 1).shift_left(boundary)
            m.d.sync += [
                axi.awvalid.eq(bursts.p.words != 0),
                axi.awaddr.eq(Mux(is_first, starts.p.shift_left(within), following)),
                axi.awlen.eq(bursts.p.words - 1),
                is_first.eq(bursts.p.ends),
            ]
        return fire(bursts)

    def _send(self, m: Module, lengths: stream.Interface, words: stream.Interface) -> None:
        axi = self.axi
        number = Signal.like(lengths.p, init=1)
        m.d.comb += [
            axi.wvalid.eq(lengths.valid & words.valid),
            Cat(axi.wdata, axi.wstrb).eq(words.p),
            axi.wlast.eq(number == lengths.p),
            words.ready.eq(lengths.valid & axi.wready),
            lengths.ready.eq(fire(words) & axi.wlast),
        ]
        with m.If(fire(words)):
            m.d.sync += number.eq(Mux(axi.wlast, 1, number + 1))

    def _await_answers(self, m: Module, bursts: stream.Interface) -> None:
        axi = self.axi
        is_real = bursts.p.words != 0
        m.d.comb += [axi.bready.eq(bursts.valid & is_real), bursts.ready.eq(axi.bvalid | ~is_real)]
        m.d.sync += [
            self.error.eq(axi.bvalid & axi.bready & axi.bresp[ERROR_BIT]),
            self.finished.eq(fire(bursts) & bursts.p.ends),
        ]


class _RoundRobinArbiter(wiring.Component):
    """Joins the masters at `ports` onto `axi`. Each has at most `bus.in_flight` bursts under way.

    An address takes one cycle, and at most one passes in two. Data and responses pass through
    multiplexers, in the order of the addresses, so one port's stall holds up the others. A single
    port is only wires.
    """

    def __init__(self, bus: BusOptions, count: int, signature: wiring.Signature) -> None:
        self._bus = bus
        self._count = count
        super().__init__({"ports": In(signature).array(count), "axi": Out(signature)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if self._count == 1:
            join(m, self.axi, wiring.flipped(self.ports[0]))
        else:
            self._share(m)
        return m

    def _share(self, m: Module) -> None:
        raise NotImplementedError

    def _each(self, name: str) -> list[Value]:
        return [getattr(port, name) for port in self.ports]

    def _take_turns(self, m: Module, channel: str, *orders: str) -> list[stream.Interface]:
        """Passes addresses on. Returns, under each name, the queue of whose they were."""
        valid, ready = (getattr(self.axi, channel + name) for name in ("valid", "ready"))
        asking = Cat(self._each(f"{channel}valid"))
        turn = Signal(range(self._count))
        is_taken = ~valid & asking.bit_select(turn, 1)
        describe_bursts(m, self.axi, channel, self._bus)
        self._tell(m, f"{channel}ready", turn, ~valid)
        with m.If(ready):
            m.d.sync += valid.eq(0)
        with m.If(is_taken):
            m.d.sync += valid.eq(1)
            for name in (f"{channel}addr", f"{channel}len"):
                m.d.sync += getattr(self.axi, name).eq(mux_tree(turn, self._each(name)))
        with m.If(~valid | ~asking.bit_select(turn, 1)):
            m.d.sync += turn.eq(_next_asking(turn, list(asking)))

        queues = [Fifo(turn.shape(), self._count * self._bus.in_flight) for _ in orders]
        for name, queue in zip(orders, queues, strict=True):
            m.submodules[name] = queue
            m.d.comb += [queue.input.valid.eq(is_taken), queue.input.p.eq(turn)]
        return [queue.output for queue in queues]

    def _tell(self, m: Module, name: str, whom: Value, strobe: Value) -> None:
        m.d.comb += [line.eq(strobe & (whom == k)) for k, line in enumerate(self._each(name))]

    def _answer(self, m: Module, channel: str, order: stream.Interface, *fields: str) -> Value:
        """Routes a channel to the port whose turn it is, and says when a word moves."""
        valid, ready = (getattr(self.axi, channel + name) for name in ("valid", "ready"))
        self._tell(m, f"{channel}valid", order.p, valid & order.valid)
        m.d.comb += ready.eq(order.valid & mux_tree(order.p, self._each(f"{channel}ready")))
        for name in fields:
            m.d.comb += [line.eq(getattr(self.axi, name)) for line in self._each(name)]
        return valid & ready


class ReadArbiter(_RoundRobinArbiter):
    """A round-robin arbiter for the channels AR and R."""

    def __init__(self, bus: BusOptions, count: int) -> None:
        super().__init__(bus, count, AxiRead(bus))

    def _share(self, m: Module) -> None:
        (order,) = self._take_turns(m, "ar", "order")
        arrives = self._answer(m, "r", order, "rdata", "rresp", "rlast")
        m.d.comb += order.ready.eq(arrives & self.axi.rlast)


class WriteArbiter(_RoundRobinArbiter):
    """A round-robin arbiter for the channels AW, W and B."""

    def __init__(self, bus: BusOptions, count: int) -> None:
        super().__init__(bus, count, AxiWrite(bus))

    def _share(self, m: Module) -> None:
        axi = self.axi
        sending, answering = self._take_turns(m, "aw", "sending", "answering")
        for name in ("wdata", "wstrb", "wlast"):
            m.d.comb += getattr(axi, name).eq(mux_tree(sending.p, self._each(name)))
        m.d.comb += axi.wvalid.eq(sending.valid & mux_tree(sending.p, self._each("wvalid")))
        self._tell(m, "wready", sending.p, sending.valid & axi.wready)
        m.d.comb += sending.ready.eq(axi.wvalid & axi.wready & axi.wlast)
        m.d.comb += answering.ready.eq(self._answer(m, "b", answering, "bresp"))


def _next_asking(turn: Value, asking: Sequence[Value]) -> Value:
    """The first after `turn`, going round, that asks."""
    first = turn
    for number, asks in reversed(list(enumerate(asking))):
        first = Mux(asks, number, first)
    later = first
    for number, asks in reversed(list(enumerate(asking))):
        later = Mux(asks & (turn < number), number, later)
    return later
