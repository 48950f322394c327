"""Large items on several lanes. Each lane has memory for two, one filling and one draining."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.memory import Memory

from streamhw.compiler.interface.layout import ArrayRoute
from streamhw.rtl.adapter.gearbox import elements
from streamhw.rtl.blocks import collision_free_memory, increment_mod, mux_tree
from streamhw.rtl.streams import PipelineRegister, StreamComponent, fire, pipe, through, wire
from streamhw.util.integers import ceil_div


def beats_of(route: ArrayRoute) -> data.StructLayout:
    """A piece in each lane that `keep` marks."""
    return data.StructLayout({"data": route.field.bits, "keep": route.lanes, "last": 1})


class _Cursor:
    """Walks the chunks of an item, in one half of the memories and then in the other."""

    def __init__(self, name: str, chunks: int) -> None:
        self._chunks = chunks
        self.chunk = Signal(range(chunks), name=f"{name}_chunk")
        self.half = Signal(name=f"{name}_half")
        self.is_final = self.chunk == chunks - 1
        self.address = Cat(self.half, self.chunk)

    def advance(self, m: Module) -> None:
        m.d.sync += self.chunk.eq(increment_mod(self.chunk, self._chunks))

    def swap(self, m: Module) -> None:
        m.d.sync += [self.chunk.eq(0), self.half.eq(~self.half)]


class _PingPongBuffer(StreamComponent):
    """A memory for each lane, with room for two rounds: one filling and one draining.

    A round is one item for each lane. A chunk is `per_chunk` pieces of one item.
    """

    def __init__(self, route: ArrayRoute, per_chunk: int, is_input: bool) -> None:
        self._route = route
        self._per_chunk = per_chunk
        self._chunks = ceil_div(route.pieces, per_chunk)
        self._piece_bits = route.piece * route.type.width
        shapes = elements(route.type.width, per_chunk * route.piece), beats_of(route)
        super().__init__(*(shapes if is_input else reversed(shapes)))

    def _memories(self, m: Module) -> list[Memory]:
        memories = []
        for lane in range(self._route.lanes):
            memories.append(
                collision_free_memory(self._per_chunk * self._piece_bits, 2 * self._chunks)
            )
            m.submodules[f"lane{lane}"] = memories[-1]
        return memories

    def _count_rounds(self, m: Module, filled: Value, drained: Value) -> Signal:
        rounds = Signal(range(3))
        m.d.sync += rounds.eq(rounds + filled - drained)
        return rounds

    def _walk_pieces(self, m: Module, cursor: _Cursor, steps: Value) -> tuple[Signal, Value]:
        """The piece's place in its chunk, and whether it ends the item."""
        place = Signal(range(self._per_chunk))
        ends = cursor.is_final & (place == (self._route.pieces - 1) % self._per_chunk)
        with m.If(steps & ends):
            m.d.sync += place.eq(0)
            cursor.swap(m)
        with m.Elif(steps):
            m.d.sync += place.eq(increment_mod(place, self._per_chunk))
            with m.If(place == self._per_chunk - 1):
                cursor.advance(m)
        return place, wire(m, ends, "ends_item")

    def _fetch(
        self, m: Module, memories: list[Memory], at: _Cursor, wanted: Any, fetched: Any
    ) -> list[Value]:
        """Reads every lane for each beat of `wanted`, which comes out with them as `fetched`."""
        pipe(m, through(m, wanted, fetching=PipelineRegister(wanted.p.shape())), fetched)
        ports = [memory.read_port() for memory in memories]
        for port in ports:
            m.d.comb += [port.addr.eq(at.address), port.en.eq(fire(wanted))]
        return [port.data for port in ports]


class Interleaver(_PingPongBuffer):
    """Takes items one after another, and gives a piece of each lane's item in every beat.

    It takes a chunk a cycle, and stalls while it holds two rounds. A round's first beat is offered
    2 cycles after its last chunk at the earliest, and the others follow one a cycle.
    """

    def __init__(self, route: ArrayRoute, per_chunk: int) -> None:
        super().__init__(route, per_chunk, is_input=True)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, lanes = self.input, self._route.lanes
        memories = self._memories(m)
        writing, reading = _Cursor("writing", self._chunks), _Cursor("reading", self._chunks)
        note = data.StructLayout({"keep": lanes, "last": 1})
        notes = Signal(data.ArrayLayout(note, 2), reset_less=True)

        turn = Signal(lanes, init=1)
        earlier = Signal(lanes)
        for lane, memory in enumerate(memories):
            port = memory.write_port()
            m.d.comb += [port.addr.eq(writing.address), port.data.eq(taken.p.data)]
            m.d.comb += port.en.eq(fire(taken) & turn[lane])
        fills = fire(taken) & (taken.p.last | writing.is_final & turn[-1])
        with m.If(fills):
            kept = earlier | Mux(taken.p.size != 0, turn, 0)
            m.d.sync += [notes[writing.half].eq(Cat(kept, taken.p.last)), turn.eq(1), earlier.eq(0)]
            writing.swap(m)
        with m.Elif(fire(taken)):
            writing.advance(m)
            with m.If(writing.is_final):
                m.d.sync += [turn.eq(turn << 1), earlier.eq(earlier | turn)]

        order = data.StructLayout({**note.members, "place": range(self._per_chunk)})
        wanted, fetched = (stream.Signature(order).create(path=(n,)) for n in ("wanted", "fetched"))
        place, ends = self._walk_pieces(m, reading, fire(wanted))
        rounds = self._count_rounds(m, fills, fire(wanted) & ends)
        m.d.comb += [
            taken.ready.eq(rounds != 2),
            wanted.valid.eq(rounds != 0),
            wanted.p.keep.eq(notes[reading.half].keep),
            wanted.p.last.eq(notes[reading.half].last & ends),
            wanted.p.place.eq(place),
        ]
        chunks = self._fetch(m, memories, reading, wanted, fetched)
        pieces = (chunk.word_select(fetched.p.place, self._piece_bits) for chunk in chunks)
        m.d.comb += [
            self.output.p.eq(Cat(*pieces, fetched.p.keep, fetched.p.last)),
            self.output.valid.eq(fetched.valid),
            fetched.ready.eq(self.output.ready),
        ]
        return m


class Deinterleaver(_PingPongBuffer):
    """Takes a piece of each lane's item in every beat, and gives the kept items one after another.

    The lanes of a round pass their pieces in the same beats. Beats with no lane kept may lie
    anywhere. The packet ends with an empty chunk.

    It takes a beat a cycle, and stalls while it holds two rounds or a packet's end. A round's first
    chunk is offered 2 cycles after its last beat at the earliest. Each chunk takes a cycle, and so
    does each lane that is not kept.
    """

    def __init__(self, route: ArrayRoute, per_chunk: int) -> None:
        super().__init__(route, per_chunk, is_input=False)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, route = self.input, self._route
        memories = self._memories(m)
        writing, reading = _Cursor("writing", self._chunks), _Cursor("reading", self._chunks)
        kept = Signal(data.ArrayLayout(route.lanes, 2), reset_less=True)

        is_written = wire(m, fire(taken) & taken.p.keep.any(), "is_written")
        place, ends = self._walk_pieces(m, writing, is_written)
        for lane, memory in enumerate(memories):
            port = memory.write_port(granularity=self._piece_bits)
            piece = taken.p.data.word_select(lane, self._piece_bits)
            m.d.comb += [
                port.addr.eq(writing.address),
                port.data.eq(piece.replicate(self._per_chunk)),
            ]
            m.d.comb += port.en.eq(Cat(is_written & (place == k) for k in range(self._per_chunk)))
        with m.If(is_written):
            m.d.sync += kept[writing.half].eq(taken.p.keep)

        size = self.output.p.size
        order = data.StructLayout({"lane": range(route.lanes), "size": size.shape(), "last": 1})
        wanted, fetched = (stream.Signature(order).create(path=(n,)) for n in ("wanted", "fetched"))
        drains = Signal()
        rounds = self._count_rounds(m, is_written & ends, drains)
        has_ended = Signal()
        with m.If(fire(taken) & taken.p.last | fire(wanted) & wanted.p.last):
            m.d.sync += has_ended.eq(~has_ended)
        m.d.comb += taken.ready.eq((rounds != 2) & ~has_ended)
        with m.If(rounds == 0):
            m.d.comb += [wanted.valid.eq(has_ended), wanted.p.last.eq(1)]
        with m.Else():
            m.d.comb += drains.eq(self._walk_lanes(m, reading, kept[reading.half], wanted))

        chunks = self._fetch(m, memories, reading, wanted, fetched)
        m.d.comb += [
            self.output.p.eq(Cat(mux_tree(fetched.p.lane, chunks), fetched.p.size, fetched.p.last)),
            self.output.valid.eq(fetched.valid),
            fetched.ready.eq(self.output.ready),
        ]
        return m

    def _walk_lanes(self, m: Module, cursor: _Cursor, kept: Value, wanted: Any) -> Value:
        """Asks for each chunk of each kept lane, and says when the round is over."""
        route = self._route
        lane = Signal(range(route.lanes))
        final_pieces = (route.pieces - 1) % self._per_chunk + 1
        size = Mux(cursor.is_final, final_pieces * route.piece, self._per_chunk * route.piece)
        m.d.comb += [
            wanted.valid.eq(kept.bit_select(lane, 1)),
            wanted.p.lane.eq(lane),
            wanted.p.size.eq(size),
        ]
        ends_lane = ~wanted.valid | wanted.ready & cursor.is_final
        ends_round = ends_lane & (lane == route.lanes - 1)
        with m.If(fire(wanted)):
            cursor.advance(m)
        with m.If(ends_lane):
            m.d.sync += lane.eq(increment_mod(lane, route.lanes))
        with m.If(ends_round):
            cursor.swap(m)
        return ends_round
