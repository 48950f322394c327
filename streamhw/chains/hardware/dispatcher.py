"""Reads the program once for each tile, and deals its instructions to their queues."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.chains.hardware.job import COUNT_BITS, Job
from streamhw.chains.hardware.rows import into_rows
from streamhw.chains.instructions import Endpoint, Op
from streamhw.chains.scratchpad import Bank
from streamhw.hardware.pieces import chosen
from streamhw.system.axi.signatures import Commands
from streamhw.system.words import Words, moves


class Dispatcher(wiring.Component):
    """Takes a word in each cycle, and makes each instruction's waits, slots and address absolute.

    `finished` says that every instruction of every tile is done.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        bus = job.chain.bus
        super().__init__(
            {
                "command": Out(Commands(bus)),
                "words": In(Words(bus.word_bytes)),
                "loads": Out(stream.Signature(job.transfer)),
                "calls": Out(stream.Signature(job.call)),
                "held": Out(stream.Signature(job.held_word)),
                "stores": Out(stream.Signature(job.transfer)),
                "finished": Out(1),
            }
        )
        self._tile = Signal(32)
        self._dealt = {op: Signal(COUNT_BITS, name=f"{op.name.lower()}s_dealt") for op in Op}

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, instructions = self._job, self._job.chain.instructions
        word = self._fetch(m)
        call, transfer = (
            layout(word.p.data[: layout.size])
            for layout in map(data.StructLayout, (instructions.call, instructions.transfer))
        )
        ends_tile = moves(word) & word.p.last
        with m.If(ends_tile):
            m.d.sync += self._tile.eq(self._tile + 1)
        is_first, is_last = self._tile == 0, Signal()
        m.d.sync += is_last.eq(self._tile + 1 == job.tiles)
        self._resolve(m, self.loads.p, transfer, instructions.destinations, is_first, ends_tile)
        self._resolve(m, self.stores.p, transfer, instructions.sources, is_last, ends_tile)
        self._resolve_call(m, call)

        words_left = Signal(range(max(instructions.held_words) + 1))
        m.d.comb += [self.held.p.data.eq(word.p.data), self.held.p.last.eq(words_left == 1)]
        with m.If(words_left != 0):
            m.d.comb += [self.held.valid.eq(word.valid), word.ready.eq(self.held.ready)]
            m.d.sync += words_left.eq(words_left - moves(word))
        for op, queue in zip(Op, (self.loads, self.calls, self.stores), strict=True):
            with m.If((words_left == 0) & (call.op == op.value)):
                m.d.comb += [queue.valid.eq(word.valid), word.ready.eq(queue.ready)]
            m.d.sync += self._dealt[op].eq(self._dealt[op] + moves(queue))
        with m.If(moves(self.calls)):
            m.d.sync += words_left.eq(Array(map(Const, instructions.held_words))[call.unit])

        all_done = Cat(job.done[op] == self._dealt[op] for op in Op).all()
        m.d.sync += self.finished.eq((self._tile == job.tiles) & all_done)
        return m

    def _fetch(self, m: Module) -> Any:
        job = self._job
        asked = Signal(32)
        m.d.sync += asked.eq(asked + moves(self.command))
        box = into_rows(m, "words", self.words.p, job.program_size, len(self.held.p.data))
        m.d.comb += [
            self.command.valid.eq(asked != job.tiles),
            self.command.p.address.eq(job.program_address),
            self.command.p.size.eq(job.program_size),
            box.input.valid.eq(self.words.valid),
            self.words.ready.eq(box.input.ready),
        ]
        return box.output

    def _swap(self, bank: Bank | None) -> Value:
        return Mux(self._tile[0], bank.slots // 2, 0) if bank else Const(0)

    def _resolve(
        self,
        m: Module,
        entry: Any,
        transfer: Any,
        endpoints: Sequence[Endpoint],
        is_its_tile: Value,
        ends_tile: Value,
    ) -> None:
        if not endpoints:
            return
        offsets = [Signal(len(entry.address), name="offset") for _ in endpoints]
        with m.If(ends_tile):
            m.d.sync += [
                at.eq(at + each.stride) for at, each in zip(offsets, endpoints, strict=True)
            ]
        which = transfer.endpoint[: len(entry.endpoint)]
        m.d.comb += [
            entry.calls.eq(self._dealt[Op.CALL] - transfer.calls_back),
            entry.endpoint.eq(which),
            entry.slot.eq(transfer.slot ^ chosen(which, [self._swap(e.bank) for e in endpoints])),
            entry.size.eq(Mux(transfer.once & ~is_its_tile, 0, transfer.size)),
            entry.address.eq(transfer.address + chosen(which, offsets)),
        ]

    def _resolve_call(self, m: Module, call: Any) -> None:
        scratchpad, entry = self._job.chain.scratchpad, self.calls.p
        m.d.comb += entry.unit.eq(call.unit)
        for op in Op:
            name = f"{op.name.lower()}s"
            m.d.comb += entry[name].eq(self._dealt[op] - call[f"{name}_back"])
        for number, port in enumerate(scratchpad.ports):
            bank, slot = f"bank{number}", f"operand{number}"
            swap = chosen(call[bank], [self._swap(each) for each in (None, *port.banks)])
            m.d.comb += [entry[bank].eq(call[bank]), entry[slot].eq(call[slot] ^ swap)]
        for number, each in enumerate(scratchpad.computed):
            m.d.comb += entry[f"result{number}"].eq(call[f"result{number}"] ^ self._swap(each))
