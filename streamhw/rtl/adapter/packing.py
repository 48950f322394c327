"""One array's whole way from words to beats, or from beats to words."""

import math
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib import data

from streamhw.compiler.interface.layout import ArrayRoute
from streamhw.operators.base import Target
from streamhw.rtl.adapter.gearbox import (
    Conversion,
    Deserialiser,
    FormatConverter,
    Gearbox,
    Serialiser,
    elements,
)
from streamhw.rtl.adapter.lanes import Deinterleaver, Interleaver, beats_of
from streamhw.rtl.streams import (
    PipelineRegister,
    SkidBuffer,
    StreamComponent,
    fire,
    log2,
    lowest,
    pipe,
    popcount,
    rewritten,
    scaled,
    through,
    wire,
    word_layout,
)


class _SizeRegister(StreamComponent):
    """Keeps the counting of a beat's elements out of `ready`. The source holds the data."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, given = self.input, self.output
        m.d.comb += [given.p.data.eq(taken.p.data), taken.ready.eq(fire(given))]
        m.d.sync += [
            given.valid.eq(taken.valid & ~fire(given)),
            given.p.size.eq(taken.p.size),
            given.p.last.eq(taken.p.last),
        ]
        return m


class Compactor(StreamComponent):
    """Moves a beat's kept pieces, in order, to the lowest lanes.

    Latency 1; where any lane may be empty, one more for each two bits of a lane's number. A beat a
    cycle. A stall passes back in the same cycle.

    `in_place` is for a route with no gaps. The data is then not copied, so a beat is taken only as
    it leaves, and at most one passes in two cycles.
    """

    def __init__(self, route: ArrayRoute, in_place: bool = False) -> None:
        self._route, self._in_place = route, in_place
        self._piece_bits = route.piece * route.type.width
        super().__init__(beats_of(route), elements(route.type.width, route.field.count))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        route, beat, shape = self._route, self.input.p, self.output.p.shape()
        size = scaled(popcount(beat.keep), route.piece)
        if route.has_gaps:
            source = self._close_gaps(m, size)
            fields = {name: source.p[name] for name in shape.members}
        else:
            # Only the result's first beat can begin in another lane than the lowest.
            gap = (route.start or 0) % route.lanes * self._piece_bits
            packed = Mux(beat.keep[0], beat.data, beat.data[gap:]) if gap else beat.data
            source, fields = self.input, {"data": packed, "size": size, "last": beat.last}
        stage = _SizeRegister(shape) if self._in_place else PipelineRegister(shape)
        pipe(m, through(m, rewritten(m, source, shape, **fields), packed=stage), self.output)
        return m

    def _close_gaps(self, m: Module, size: Value) -> Any:
        """Each piece goes down by the gaps below it, one bit of that distance at each level.

        Taken from the lowest bit up, no two pieces ever meet in a lane.
        """
        lanes, beat = self._route.lanes, self.input.p
        levels = (lanes - 1).bit_length()
        shape = data.StructLayout(
            {**self.output.p.shape().members, "distances": data.ArrayLayout(levels, lanes)}
        )
        gaps = _running_totals(m, [~kept for kept in beat.keep], levels)
        distances = Cat(Mux(kept, gap, 0) for kept, gap in zip(beat.keep, gaps, strict=True))
        link = rewritten(
            m, self.input, shape, data=beat.data, size=size, last=beat.last, distances=distances
        )
        for level in range(levels):
            if level % 2 == 0:
                link = through(m, link, **{f"level{level}": PipelineRegister(shape)})
            link = rewritten(
                m, link, shape, size=link.p.size, last=link.p.last, **self._moved(link.p, level)
            )
        return link

    def _moved(self, beat: Any, level: int) -> dict[str, Value]:
        pieces, distances = [], []
        for lane in range(self._route.lanes):
            piece, distance = beat.data.word_select(lane, self._piece_bits), beat.distances[lane]
            distance = Mux(distance[level], 0, distance)
            if (above := lane + (1 << level)) < self._route.lanes:
                arrives = beat.distances[above][level]
                piece = Mux(arrives, beat.data.word_select(above, self._piece_bits), piece)
                distance = Mux(arrives, beat.distances[above], distance)
            pieces.append(piece)
            distances.append(distance)
        return {"data": Cat(pieces), "distances": Cat(distances)}


def _running_totals(m: Module, bits: list[Value], width: int) -> list[Value]:
    """Modulo 2**width, in a depth that grows with the logarithm of their number."""
    if len(bits) == 1:
        return [Cat(bits[0], Const(0, width - 1))]
    middle = len(bits) // 2
    low, high = _running_totals(m, bits[:middle], width), _running_totals(m, bits[middle:], width)
    return low + [wire(m, (low[-1] + each)[:width], "gaps") for each in high]


class Unpacker(StreamComponent):
    """Turns one input array's words into the core's beats, in the core's format.

    Every word before the last is taken to be full. Part of an element at the end is dropped. The
    latency and the stalls are those of a `FormatConverter`, a `Gearbox`, and then for a wide beat
    a `Deserialiser`, or for large items on several lanes an `Interleaver`.
    """

    def __init__(self, route: ArrayRoute, word_bytes: int, target: Target) -> None:
        self._route, self._word_bytes, self._target = route, word_bytes, target
        super().__init__(word_layout(word_bytes), beats_of(route))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        route, width = self._route, self._route.type.width
        count = route.per_word(self._word_bytes)
        conversion = Conversion(route.array.stored_type, route.type, self._target)
        link = through(m, self._stored_elements(m), converter=FormatConverter(conversion, count))
        if route.is_interleaved:
            chunk = route.chunk(self._word_bytes)
            beats = through(
                m,
                link,
                gearbox=Gearbox(width, count, chunk * route.piece, record=route.array.elements),
                dealer=Interleaver(route, chunk),
                dealt=PipelineRegister(beats_of(route)),
            )
        else:
            link = self._whole_beats(m, link, count)
            keep = lowest(link.p.size, route.lanes, route.piece)
            beats = rewritten(
                m, link, beats_of(route), data=link.p.data, keep=keep, last=link.p.last
            )
        pipe(m, beats, self.output)
        return m

    def _whole_beats(self, m: Module, link: Any, count: int) -> Any:
        width, beat = self._route.type.width, self._route.field.count
        if not self._route.slices(self._word_bytes):
            return through(m, link, gearbox=Gearbox(width, count, beat))
        gearbox = Gearbox(width, count, count, record=beat)
        return through(m, link, gearbox=gearbox, collector=Deserialiser(width, count, beat))

    def _stored_elements(self, m: Module) -> Any:
        word, word_bytes = self.input.p, self._word_bytes
        each, count = self._route.array.element_bytes, self._route.per_word(word_bytes)
        shape = elements(8 * each, count)
        if each <= word_bytes:
            size = Mux(word.last, popcount(word.keep[each - 1 :: each]), count)
            return rewritten(m, self.input, shape, data=word.data, size=size, last=word.last)
        size = Mux(word.last, popcount(word.keep), word_bytes)
        octets = elements(8, word_bytes)
        link = through(
            m,
            rewritten(m, self.input, octets, data=word.data, size=size, last=word.last),
            taken=PipelineRegister(octets),
            widener=Gearbox(8, word_bytes, each),
        )
        size = link.p.size[log2(each) :]
        return rewritten(m, link, shape, data=link.p.data, size=size, last=link.p.last)


class Packer(StreamComponent):
    """Turns the core's beats of one result into words, in the dtype that memory holds.

    Bytes that a word does not keep are zero. The latency and the stalls are those of a `Compactor`
    or a `Deinterleaver`, for a wide beat a `Serialiser`, and then a `Gearbox`, a
    `FormatConverter` and a `SkidBuffer`.
    """

    def __init__(self, route: ArrayRoute, word_bytes: int, target: Target) -> None:
        self._route, self._word_bytes, self._target = route, word_bytes, target
        super().__init__(beats_of(route), word_layout(word_bytes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        route, word_bytes = self._route, self._word_bytes
        each, count = route.array.element_bytes, route.per_word(word_bytes)
        conversion = Conversion(route.type, route.array.stored_type, self._target)
        link = through(m, self._whole_words(m, count), converter=FormatConverter(conversion, count))
        unit = each
        if each > word_bytes:
            size = link.p.size.shift_left(log2(each))
            link = rewritten(
                m, link, elements(8, each), data=link.p.data, size=size, last=link.p.last
            )
            link, unit = through(m, link, narrower=Gearbox(8, each, word_bytes)), 1

        kept = wire(m, lowest(link.p.size, word_bytes // unit), "kept")
        words = rewritten(
            m,
            link,
            word_layout(word_bytes),
            data=Cat(
                Mux(bit, link.p.data.word_select(k, 8 * unit), 0) for k, bit in enumerate(kept)
            ),
            keep=Cat(bit.replicate(unit) for bit in kept),
            last=link.p.last,
        )
        pipe(m, through(m, words, given=SkidBuffer(word_layout(word_bytes))), self.output)
        return m

    def _whole_words(self, m: Module, count: int) -> Any:
        route, width = self._route, self._route.type.width
        if route.slices(self._word_bytes):
            return through(
                m,
                self.input,
                compactor=Compactor(route, route.is_sliced_in_place(self._word_bytes)),
                slicer=Serialiser(width, route.field.count, count),
                sliced=PipelineRegister(elements(width, count)),
                gearbox=Gearbox(width, count, count, granule=math.gcd(route.piece, count)),
            )
        if not route.is_interleaved:
            gearbox = Gearbox(width, route.field.count, count, granule=route.piece)
            return through(m, self.input, compactor=Compactor(route), gearbox=gearbox)
        chunk = route.chunk(self._word_bytes)
        granule = math.gcd(chunk, route.pieces) * route.piece
        return through(
            m,
            self.input,
            gatherer=Deinterleaver(route, chunk),
            gathered=PipelineRegister(elements(width, chunk * route.piece)),
            gearbox=Gearbox(width, chunk * route.piece, count, granule),
        )
