"""Address generators, and AXI masters for single elements."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.plan import ADDRESS, COUNT
from streamhw.rtl.axi.signatures import ERROR_BIT, AxiRead, AxiWrite, describe_bursts
from streamhw.rtl.blocks import mux_tree, one_hot
from streamhw.rtl.streams import Fifo, fire, log2

ELEMENT_BITS = 64
#: With `skip` there is no access, and a read gives 0.
REQUEST = data.StructLayout({"address": ADDRESS.width, "skip": 1})
#: `size` is the logarithm of the bytes.
UPDATE = data.StructLayout({**REQUEST.members, "data": ELEMENT_BITS, "size": 2})


class Walker(wiring.Component):
    """Goes through nested loops, level 0 innermost, and gives an address for each point.

    The first is offered in the cycle after `start`, and then one a cycle. `lasts` are one less than
    the extents. `ends` says which levels are at their last, and `counts` where each is.
    """

    def __init__(self, levels: int) -> None:
        super().__init__(
            {
                "start": In(1),
                "first": In(ADDRESS.width),
                "lasts": In(COUNT.width).array(levels),
                "strides": In(ADDRESS.width).array(levels),
                "points": Out(stream.Signature(ADDRESS.width)),
                "counts": Out(COUNT.width).array(levels),
                "ends": Out(1).array(levels),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ends = Cat(self.ends)
        #: Where each level's loop is, with those inside it at their start.
        places = [
            Signal(ADDRESS.width, name=f"place_{level}", reset_less=True)
            for level in range(max(1, len(ends)))
        ]
        steps = [ends[:level].all() & ~ends[level] for level in range(len(ends))]
        following = Signal(ADDRESS.width)
        m.d.comb += [
            following.eq(
                one_hot(zip(steps, places, strict=False))
                + one_hot(zip(steps, self.strides, strict=True))
            ),
            self.points.p.eq(places[0]),
        ]
        with m.If(self.start):
            m.d.sync += [self.points.valid.eq(1), *(place.eq(self.first) for place in places)]
        with m.Elif(fire(self.points)):
            m.d.sync += self.points.valid.eq(~ends.all())
        for level, (count, last) in enumerate(zip(self.counts, self.lasts, strict=True)):
            moves = fire(self.points) & ends[:level].all()
            with m.If(self.start | moves & ends[level]):
                m.d.sync += [count.eq(0), ends[level].eq(last == 0)]
            with m.Elif(moves):
                m.d.sync += [count.eq(count + 1), ends[level].eq(count + 1 == last)]
            with m.If(moves):
                m.d.sync += places[level].eq(following)
        return m


class RowCounter:
    """Counts the elements of a row that are left, `lanes` at each `step`, row after row."""

    def __init__(self, m: Module, count: Value, lanes: Value, start: Value, step: Value) -> None:
        self.left = Signal(COUNT.width, name="left", reset_less=True)
        self.is_last = Signal(name="is_last")
        low, high = self.left[: len(lanes)], self.left[len(lanes) :]
        m.d.comb += self.is_last.eq(~high.any() & (low <= lanes))
        with m.If(start | step & self.is_last):
            m.d.sync += self.left.eq(count)
        with m.Elif(step):
            m.d.sync += self.left.eq(self.left - lanes)


class ElementReader(wiring.Component):
    """An AXI4 read master. It gives one element on `data` for each of the `requests`, in order.

    An element lies within a word, and comes in the low bits. It takes a request a cycle, with up to
    `bus.in_flight` under way. `error` pulses for a word that was refused.
    """

    def __init__(self, bus: BusOptions) -> None:
        self._bus = bus
        super().__init__(
            {
                "requests": In(stream.Signature(REQUEST)),
                "data": Out(stream.Signature(ELEMENT_BITS)),
                "axi": Out(AxiRead(bus)),
                "error": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, axi, request = self._bus, self.axi, self.requests.p
        within = log2(bus.word_bytes)
        m.submodules.skips = skips = Fifo(1, bus.in_flight)
        m.submodules.offsets = offsets = Fifo(within, bus.in_flight)
        m.submodules.elements = elements = Fifo(ELEMENT_BITS, bus.in_flight)
        under_way = Signal(range(bus.in_flight + 1))
        m.d.sync += under_way.eq(under_way + fire(self.requests) - fire(self.data))
        is_asked = fire(self.requests) & ~request.skip
        m.d.comb += [
            self.requests.ready.eq((under_way != bus.in_flight) & (~axi.arvalid | axi.arready)),
            skips.input.valid.eq(fire(self.requests)),
            skips.input.p.eq(request.skip),
            offsets.input.valid.eq(is_asked),
            offsets.input.p.eq(request.address),
            self.idle.eq(under_way == 0),
        ]
        describe_bursts(m, axi, "ar", bus)
        with m.If(~axi.arvalid | axi.arready):
            m.d.sync += axi.arvalid.eq(is_asked)
            m.d.sync += axi.araddr.eq(request.address[within:].shift_left(within))

        offset = offsets.output.p
        octet = Signal(ELEMENT_BITS)
        octets = [axi.rdata.word_select(k, ELEMENT_BITS) for k in range(bus.word_bytes // 8)]
        m.d.comb += octet.eq(mux_tree(offset[3:], octets))
        # An element is aligned to its size, so only the low half can come from the high one.
        element: Value = octet
        for bit in (2, 1, 0):
            half = 8 << bit
            element = Cat(
                Mux(offset[bit], element[half : 2 * half], element[:half]), element[half:]
            )
        is_skipped = skips.output.p
        m.d.comb += [
            axi.rready.eq(offsets.output.valid),
            offsets.output.ready.eq(axi.rvalid),
            elements.input.valid.eq(fire(offsets.output)),
            elements.input.p.eq(element),
            self.data.valid.eq(skips.output.valid & (is_skipped | elements.output.valid)),
            self.data.p.eq(Mux(is_skipped, 0, elements.output.p)),
            skips.output.ready.eq(fire(self.data)),
            elements.output.ready.eq(fire(self.data) & ~is_skipped),
        ]
        m.d.sync += self.error.eq(fire(offsets.output) & axi.rresp[ERROR_BIT])
        return m


class ElementWriter(wiring.Component):
    """An AXI4 write master for the `requests`, which take effect in order.

    It takes one a cycle, with up to `bus.in_flight` under way. `idle` says that all are answered.
    """

    def __init__(self, bus: BusOptions) -> None:
        self._bus = bus
        super().__init__(
            {
                "requests": In(stream.Signature(UPDATE)),
                "axi": Out(AxiWrite(bus)),
                "error": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, axi, update = self._bus, self.axi, self.requests.p
        within = log2(bus.word_bytes)
        note = data.StructLayout({"data": ELEMENT_BITS, "size": 2, "offset": within})
        m.submodules.waiting = waiting = Fifo(note, bus.in_flight)
        under_way = Signal(range(bus.in_flight + 1))
        is_asked = fire(self.requests) & ~update.skip
        m.d.sync += under_way.eq(under_way + is_asked - axi.bvalid)
        m.d.comb += [
            self.requests.ready.eq((under_way != bus.in_flight) & (~axi.awvalid | axi.awready)),
            waiting.input.valid.eq(is_asked),
            waiting.input.p.eq(Cat(update.data, update.size, update.address[:within])),
            self.idle.eq(under_way == 0),
        ]
        describe_bursts(m, axi, "aw", bus)
        with m.If(~axi.awvalid | axi.awready):
            m.d.sync += axi.awvalid.eq(is_asked)
            m.d.sync += axi.awaddr.eq(update.address[within:].shift_left(within))

        word, sizes = waiting.output.p, range(4)
        copies = [word.data[: 8 << size].replicate(8 >> size) for size in sizes]
        strobes = (
            mux_tree(word.size, [word.offset[size:] == byte >> size for size in sizes])
            for byte in range(bus.word_bytes)
        )
        octet = Signal(ELEMENT_BITS)
        m.d.comb += [
            octet.eq(mux_tree(word.size, copies)),
            axi.wvalid.eq(waiting.output.valid),
            axi.wdata.eq(octet.replicate(bus.word_bytes // 8)),
            axi.wstrb.eq(Cat(strobes)),
            axi.wlast.eq(1),
            waiting.output.ready.eq(axi.wready),
            axi.bready.eq(1),
        ]
        m.d.sync += self.error.eq(axi.bvalid & axi.bresp[ERROR_BIT])
        return m
