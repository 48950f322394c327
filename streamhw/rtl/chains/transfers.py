"""The decoder, loader and storer, which move instructions and tiles over the bus."""

import math
from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.chains.plan import QUEUE_DEPTH, Endpoint, ScratchpadBank
from streamhw.rtl.adapter.gearbox import Gearbox
from streamhw.rtl.axi.signatures import Commands
from streamhw.rtl.blocks import mux_tree
from streamhw.rtl.chains.pipeline import KernelAdapter
from streamhw.rtl.chains.state import COUNT_BITS, ChainState
from streamhw.rtl.streams import Fifo, Words, fire, log2
from streamhw.runtime.instructions import Op


def gearbox(taken_bits: int, given_bits: int) -> Gearbox:
    common = math.gcd(taken_bits, given_bits)
    return Gearbox(common, taken_bits // common, given_bits // common)


def into_rows(m: Module, name: str, word: Any, size: Value, row_bits: int) -> Gearbox:
    """Cuts up a packet of `size` bytes. The caller joins the handshake of the gearbox's input."""
    bits = len(word.data)
    m.submodules[name] = box = gearbox(bits, row_bits)
    common = math.gcd(bits, row_bits)
    tail = size[: log2(bits // 8)].shift_left(3).shift_right(log2(common))
    is_short = word.last & (tail.any() | ~word.keep[0])
    m.d.comb += [
        box.input.p.data.eq(word.data),
        box.input.p.size.eq(Mux(is_short, tail, bits // common)),
        box.input.p.last.eq(word.last),
    ]
    return box


def into_words(m: Module, name: str, row: Value, last: Value, word_bits: int) -> Gearbox:
    m.submodules[name] = box = gearbox(len(row), word_bits)
    m.d.comb += [
        box.input.p.data.eq(row),
        box.input.p.size.eq(len(row) // math.gcd(len(row), word_bits)),
        box.input.p.last.eq(last),
    ]
    return box


class Decoder(wiring.Component):
    """Reads the program once for each tile, and deals it to `loads`, `calls`, `held` and `stores`.

    `command` asks for the program, which comes on `words`. It takes an instruction word in each
    cycle, and makes its waits, slots and address absolute. `finished` says that every instruction
    of every tile is done.
    """

    def __init__(self, state: ChainState) -> None:
        self._state = state
        bus = state.chain.bus
        super().__init__(
            {
                "command": Out(Commands(bus)),
                "words": In(Words(bus.word_bytes)),
                "loads": Out(stream.Signature(state.transfer)),
                "calls": Out(stream.Signature(state.call)),
                "held": Out(stream.Signature(state.held_word)),
                "stores": Out(stream.Signature(state.transfer)),
                "finished": Out(1),
            }
        )
        self._tile = Signal(32)
        self._dealt = {op: Signal(COUNT_BITS, name=f"{op.name.lower()}s_dealt") for op in Op}

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, instructions = self._state, self._state.chain.instructions
        word = self._fetch(m)
        call, transfer = (
            layout(word.p.data[: layout.size])
            for layout in map(data.StructLayout, (instructions.call, instructions.transfer))
        )
        ends_tile = fire(word) & word.p.last
        with m.If(ends_tile):
            m.d.sync += self._tile.eq(self._tile + 1)
        is_first, is_last = self._tile == 0, Signal()
        m.d.sync += is_last.eq(self._tile + 1 == state.tiles)
        self._resolve(m, self.loads.p, transfer, instructions.destinations, is_first, ends_tile)
        self._resolve(m, self.stores.p, transfer, instructions.sources, is_last, ends_tile)
        self._resolve_call(m, call)

        words_left = Signal(range(max(instructions.held_words) + 1))
        m.d.comb += [self.held.p.data.eq(word.p.data), self.held.p.last.eq(words_left == 1)]
        with m.If(words_left != 0):
            m.d.comb += [self.held.valid.eq(word.valid), word.ready.eq(self.held.ready)]
            m.d.sync += words_left.eq(words_left - fire(word))
        for op, queue in zip(Op, (self.loads, self.calls, self.stores), strict=True):
            with m.If((words_left == 0) & (call.op == op.value)):
                m.d.comb += [queue.valid.eq(word.valid), word.ready.eq(queue.ready)]
            m.d.sync += self._dealt[op].eq(self._dealt[op] + fire(queue))
        with m.If(fire(self.calls)):
            m.d.sync += words_left.eq(Array(map(Const, instructions.held_words))[call.unit])

        all_done = Cat(state.done[op] == self._dealt[op] for op in Op).all()
        m.d.sync += self.finished.eq((self._tile == state.tiles) & all_done)
        return m

    def _fetch(self, m: Module) -> Any:
        state = self._state
        asked = Signal(32)
        m.d.sync += asked.eq(asked + fire(self.command))
        box = into_rows(m, "words", self.words.p, state.program_size, len(self.held.p.data))
        m.d.comb += [
            self.command.valid.eq(asked != state.tiles),
            self.command.p.address.eq(state.program_address),
            self.command.p.size.eq(state.program_size),
            box.input.valid.eq(self.words.valid),
            self.words.ready.eq(box.input.ready),
        ]
        return box.output

    def _swap(self, bank: ScratchpadBank | None) -> Value:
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
            entry.slot.eq(transfer.slot ^ mux_tree(which, [self._swap(e.bank) for e in endpoints])),
            entry.size.eq(Mux(transfer.once & ~is_its_tile, 0, transfer.size)),
            entry.address.eq(transfer.address + mux_tree(which, offsets)),
        ]

    def _resolve_call(self, m: Module, call: Any) -> None:
        scratchpad, entry = self._state.chain.scratchpad, self.calls.p
        m.d.comb += entry.unit.eq(call.unit)
        for op in Op:
            name = f"{op.name.lower()}s"
            m.d.comb += entry[name].eq(self._dealt[op] - call[f"{name}_back"])
        for number, port in enumerate(scratchpad.ports):
            bank, slot = f"bank{number}", f"operand{number}"
            swap = mux_tree(call[bank], [self._swap(each) for each in (None, *port.banks)])
            m.d.comb += [entry[bank].eq(call[bank]), entry[slot].eq(call[slot] ^ swap)]
        for number, each in enumerate(scratchpad.computed):
            m.d.comb += entry[f"result{number}"].eq(call[f"result{number}"] ^ self._swap(each))


class Loader(wiring.Component):
    """Carries out `loads`: `command` asks for each, and its `words` fill a slot or parameters.

    It asks as soon as the slot is free, so that several loads are under way.
    """

    def __init__(self, state: ChainState, adapters: Sequence[KernelAdapter]) -> None:
        self._state = state
        self._adapters = adapters
        bus = state.chain.bus
        super().__init__(
            {
                "loads": In(stream.Signature(state.transfer)),
                "command": Out(Commands(bus)),
                "words": In(Words(bus.word_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, load = self._state, self.loads.p
        tail = log2(state.chain.bus.word_bytes)
        fields = {"endpoint": len(load.endpoint), "slot": len(load.slot), "size": tail}
        m.submodules.asked = asked = Fifo(data.StructLayout(fields), QUEUE_DEPTH)
        may_ask = self.loads.valid & state.has_done(Op.CALL, load.calls) & asked.input.ready
        m.d.comb += [
            self.command.valid.eq(may_ask),
            self.command.p.address.eq(load.address),
            self.command.p.size.eq(load.size),
            self.loads.ready.eq(fire(self.command)),
            asked.input.valid.eq(fire(self.command)),
            *(asked.input.p[name].eq(load[name]) for name in fields),
        ]
        self._deliver(m, asked.output)
        return m

    def _deliver(self, m: Module, oldest: Any) -> None:
        state = self._state
        has_arrived = Signal()
        row = Signal.like(state.last_row, reset_less=False)
        outputs = []
        for number, each in enumerate(state.chain.instructions.destinations):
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
                state.memories.write(m, each.bank, rows.valid, oldest.p.slot, row, rows.p.data)
            else:
                assert each.unit is not None
                writes, is_empty = self._adapters[each.unit].parameters, rows.p.size == 0
                m.d.comb += [
                    writes.p.eq(rows.p.data),
                    writes.valid.eq(rows.valid & ~is_empty),
                    rows.ready.eq(writes.ready | is_empty),
                ]
        m.d.comb += oldest.ready.eq(Cat(fire(each) & each.p.last for each in outputs).any())
        m.d.sync += row.eq(row + Cat(map(fire, outputs)).any())
        with m.If(fire(self.words) & self.words.p.last):
            m.d.sync += has_arrived.eq(1)
        with m.If(oldest.ready):
            m.d.sync += [
                has_arrived.eq(0),
                row.eq(0),
                state.done[Op.LOAD].eq(state.done[Op.LOAD] + 1),
            ]


class Storer(wiring.Component):
    """Carries out `stores` one at a time, as a `command` and the `words` of a slot or of totals.

    It writes whole words: every tile in memory is padded to them.
    """

    def __init__(self, state: ChainState, adapters: Sequence[KernelAdapter]) -> None:
        self._state = state
        self._adapters = adapters
        bus = state.chain.bus
        super().__init__(
            {
                "stores": In(stream.Signature(state.transfer)),
                "command": Out(Commands(bus)),
                "words": Out(Words(bus.word_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, store = self._state, self.stores.p
        within = log2(state.chain.bus.word_bytes)
        is_open = Signal()
        may_start = self.stores.valid & ~is_open & state.has_done(Op.CALL, store.calls)
        is_empty = store.size == 0
        m.d.comb += [
            self.command.valid.eq(may_start & ~is_empty),
            self.command.p.address.eq(store.address),
            self.command.p.size.eq((store.size[within:] + store.size[:within].any()) << within),
            self.stores.ready.eq(may_start & is_empty | fire(self.words) & self.words.p.last),
        ]
        with m.If(fire(self.command)):
            m.d.sync += is_open.eq(1)
        with m.If(self.stores.ready):
            m.d.sync += [is_open.eq(0), state.done[Op.STORE].eq(state.done[Op.STORE] + 1)]

        outputs = self._read(m, is_open)
        m.d.comb += [
            self.words.valid.eq(Cat(each.valid for each in outputs).any()),
            self.words.p.data.eq(mux_tree(store.endpoint, [each.p.data for each in outputs])),
            self.words.p.last.eq(mux_tree(store.endpoint, [each.p.last for each in outputs])),
            self.words.p.keep.eq(-1),
            *(each.ready.eq(self.words.ready) for each in outputs),
        ]
        return m

    def _read(self, m: Module, is_open: Signal) -> list[Any]:
        """The words of each source. Only the one that is being stored has any."""
        state, store, bits = self._state, self.stores.p, len(self.words.p.data)
        row = Signal.like(state.last_row, reset_less=False)
        has_more, is_read, is_last, is_taken = Signal(), Signal(), Signal(), Signal()
        advances = ~is_read | is_taken
        with m.If(advances):
            m.d.sync += [is_read.eq(has_more), is_last.eq(row == state.last_row)]
            m.d.sync += [
                row.eq(Mux(has_more, row + 1, 0)),
                has_more.eq(has_more & (row != state.last_row)),
            ]
        outputs = []
        for number, each in enumerate(state.chain.instructions.sources):
            is_chosen = store.endpoint == number
            if each.bank:
                reading = advances & has_more & is_chosen
                value = state.memories.read(m, each.bank, reading, store.slot, row)
                box = into_words(m, f"words{number}", value, is_last, bits)
                with m.If(is_chosen):
                    m.d.comb += [box.input.valid.eq(is_read), is_taken.eq(box.input.ready)]
                    with m.If(fire(self.command)):
                        m.d.sync += has_more.eq(1)
            else:
                assert each.unit is not None
                finals = self._adapters[each.unit].finals
                box = into_words(m, f"words{number}", finals.p, finals.p[0], bits)
                with m.If(is_chosen & is_open):
                    m.d.comb += [box.input.valid.eq(finals.valid), finals.ready.eq(box.input.ready)]
            outputs.append(box.output)
        return outputs
