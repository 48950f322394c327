"""The loader and the storer, which move tiles between the bus and the scratchpad."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.chains.hardware.job import Job
from streamhw.chains.hardware.rows import into_rows, into_words
from streamhw.chains.hardware.socket import Socket
from streamhw.chains.instructions import QUEUE_DEPTH, Op
from streamhw.hardware.pieces import chosen
from streamhw.system.axi.signatures import Commands
from streamhw.system.words import Queue, Words, log2, moves


class Loader(wiring.Component):
    """Asks for a tile as soon as its slot is free, so that several loads are under way."""

    def __init__(self, job: Job, sockets: Sequence[Socket]) -> None:
        self._job = job
        self._sockets = sockets
        bus = job.chain.bus
        super().__init__(
            {
                "loads": In(stream.Signature(job.transfer)),
                "command": Out(Commands(bus)),
                "words": In(Words(bus.word_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, load = self._job, self.loads.p
        tail = log2(job.chain.bus.word_bytes)
        fields = {"endpoint": len(load.endpoint), "slot": len(load.slot), "size": tail}
        m.submodules.asked = asked = Queue(data.StructLayout(fields), QUEUE_DEPTH)
        may_ask = self.loads.valid & job.has_done(Op.CALL, load.calls) & asked.input.ready
        m.d.comb += [
            self.command.valid.eq(may_ask),
            self.command.p.address.eq(load.address),
            self.command.p.size.eq(load.size),
            self.loads.ready.eq(moves(self.command)),
            asked.input.valid.eq(moves(self.command)),
            *(asked.input.p[name].eq(load[name]) for name in fields),
        ]
        self._deliver(m, asked.output)
        return m

    def _deliver(self, m: Module, oldest: Any) -> None:
        job = self._job
        has_arrived = Signal()
        row = Signal.like(job.last_row, reset_less=False)
        outputs = []
        for number, each in enumerate(job.chain.instructions.destinations):
            box = into_rows(m, f"rows{number}", self.words.p, oldest.p.size, each.row_bits)
            with m.If(oldest.valid & ~has_arrived & (oldest.p.endpoint == number)):
                m.d.comb += [
                    box.input.valid.eq(self.words.valid),
                    self.words.ready.eq(box.input.ready),
                ]
            rows = box.output
            outputs.append(rows)
            if each.bank:
                m.d.comb += rows.ready.eq(1)
                job.memories.write(m, each.bank, rows.valid, oldest.p.slot, row, rows.p.data)
            else:
                assert each.unit is not None
                writes, is_empty = self._sockets[each.unit].parameters, rows.p.size == 0
                m.d.comb += [
                    writes.p.eq(rows.p.data),
                    writes.valid.eq(rows.valid & ~is_empty),
                    rows.ready.eq(writes.ready | is_empty),
                ]
        m.d.comb += oldest.ready.eq(Cat(moves(each) & each.p.last for each in outputs).any())
        m.d.sync += row.eq(row + Cat(map(moves, outputs)).any())
        with m.If(moves(self.words) & self.words.p.last):
            m.d.sync += has_arrived.eq(1)
        with m.If(oldest.ready):
            m.d.sync += [has_arrived.eq(0), row.eq(0), job.done[Op.LOAD].eq(job.done[Op.LOAD] + 1)]


class Storer(wiring.Component):
    """Writes whole words: every tile in memory is padded to them."""

    def __init__(self, job: Job, sockets: Sequence[Socket]) -> None:
        self._job = job
        self._sockets = sockets
        bus = job.chain.bus
        super().__init__(
            {
                "stores": In(stream.Signature(job.transfer)),
                "command": Out(Commands(bus)),
                "words": Out(Words(bus.word_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, store = self._job, self.stores.p
        within = log2(job.chain.bus.word_bytes)
        is_open = Signal()
        may_start = self.stores.valid & ~is_open & job.has_done(Op.CALL, store.calls)
        is_empty = store.size == 0
        m.d.comb += [
            self.command.valid.eq(may_start & ~is_empty),
            self.command.p.address.eq(store.address),
            self.command.p.size.eq((store.size[within:] + store.size[:within].any()) << within),
            self.stores.ready.eq(may_start & is_empty | moves(self.words) & self.words.p.last),
        ]
        with m.If(moves(self.command)):
            m.d.sync += is_open.eq(1)
        with m.If(self.stores.ready):
            m.d.sync += [is_open.eq(0), job.done[Op.STORE].eq(job.done[Op.STORE] + 1)]

        outputs = self._read(m, is_open)
        m.d.comb += [
            self.words.valid.eq(Cat(each.valid for each in outputs).any()),
            self.words.p.data.eq(chosen(store.endpoint, [each.p.data for each in outputs])),
            self.words.p.last.eq(chosen(store.endpoint, [each.p.last for each in outputs])),
            self.words.p.keep.eq(-1),
            *(each.ready.eq(self.words.ready) for each in outputs),
        ]
        return m

    def _read(self, m: Module, is_open: Signal) -> list[Any]:
        """The words of each source. Only the one that is being stored has any."""
        job, store, bits = self._job, self.stores.p, len(self.words.p.data)
        row = Signal.like(job.last_row, reset_less=False)
        has_more, is_read, is_last, is_taken = Signal(), Signal(), Signal(), Signal()
        advances = ~is_read | is_taken
        with m.If(advances):
            m.d.sync += [is_read.eq(has_more), is_last.eq(row == job.last_row)]
            m.d.sync += [
                row.eq(Mux(has_more, row + 1, 0)),
                has_more.eq(has_more & (row != job.last_row)),
            ]
        outputs = []
        for number, each in enumerate(job.chain.instructions.sources):
            is_chosen = store.endpoint == number
            if each.bank:
                reading = advances & has_more & is_chosen
                value = job.memories.read(m, each.bank, reading, store.slot, row)
                box = into_words(m, f"words{number}", value, is_last, bits)
                with m.If(is_chosen):
                    m.d.comb += [box.input.valid.eq(is_read), is_taken.eq(box.input.ready)]
                    with m.If(moves(self.command)):
                        m.d.sync += has_more.eq(1)
            else:
                assert each.unit is not None
                finals = self._sockets[each.unit].finals
                box = into_words(m, f"words{number}", finals.p, finals.p[0], bits)
                with m.If(is_chosen & is_open):
                    m.d.comb += [box.input.valid.eq(finals.valid), finals.ready.eq(box.input.ready)]
            outputs.append(box.output)
        return outputs
