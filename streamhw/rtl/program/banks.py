"""Banks of on-chip RAM, and the routers that send each mover to one of them or to the board."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.plan import BANK_BITS, Bank
from streamhw.rtl.axi.signatures import AxiRead, AxiWrite
from streamhw.rtl.blocks import one_hot
from streamhw.rtl.streams import PipelineRegister, log2
from streamhw.runtime.sizes import ADDRESS_BITS


class BankRam(wiring.Component):
    """An AXI4 slave that reads a word and writes a word in each cycle, one burst at a time each.

    Data comes three cycles after its address, and a write's answer one after its last word.
    """

    def __init__(self, bank: Bank, bus: BusOptions) -> None:
        self._bank, self._bus = bank, bus
        super().__init__({"reads": In(AxiRead(bus)), "writes": In(AxiWrite(bus))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bank, word = self._bank, self._bus.word_bytes
        # A task may read one element of a word while it writes another.
        m.submodules.ram = ram = Memory(shape=8 * word, depth=bank.words(word), init=[])
        self._write(m, ram.write_port(granularity=8 * bank.grain))
        self._read(m, ram.read_port())
        return m

    def _read(self, m: Module, port: Any) -> None:
        axi = self.reads
        m.submodules.word = word = PipelineRegister(len(port.data) + 1)
        address, left = Signal.like(port.addr, reset_less=True), Signal(8, reset_less=True)
        is_reading, was_last = Signal(), Signal(reset_less=True)
        moves = word.input.ready | ~word.input.valid
        m.d.comb += [
            port.addr.eq(address),
            port.en.eq(moves),
            axi.arready.eq(~is_reading | moves & (left == 0)),
            word.input.p.eq(Cat(port.data, was_last)),
            Cat(axi.rdata, axi.rlast).eq(word.output.p),
            axi.rvalid.eq(word.output.valid),
            word.output.ready.eq(axi.rready),
        ]
        with m.If(moves):
            m.d.sync += [word.input.valid.eq(is_reading), was_last.eq(left == 0)]
            m.d.sync += [address.eq(address + 1), left.eq(left - 1)]
        with m.If(axi.arready):
            m.d.sync += [is_reading.eq(axi.arvalid), left.eq(axi.arlen)]
            m.d.sync += address.eq(axi.araddr[log2(self._bus.word_bytes) :])

    def _write(self, m: Module, port: Any) -> None:
        axi = self.writes
        address, answers = Signal.like(port.addr, reset_less=True), Signal(4)
        is_writing = Signal()
        moves = axi.wvalid & axi.wready
        m.d.comb += [
            axi.wready.eq(is_writing & ~answers[-1]),
            axi.awready.eq(~is_writing | moves & axi.wlast),
            axi.bvalid.eq(answers.any()),
            port.addr.eq(address),
            port.data.eq(axi.wdata),
            port.en.eq(Mux(moves, axi.wstrb[:: self._bank.grain], 0)),
        ]
        m.d.sync += answers.eq(answers + (moves & axi.wlast) - (axi.bvalid & axi.bready))
        with m.If(axi.awready):
            m.d.sync += is_writing.eq(axi.awvalid)
            m.d.sync += address.eq(axi.awaddr[log2(self._bus.word_bytes) :])
        with m.Elif(moves):
            m.d.sync += address.eq(address + 1)


def routed(m: Module, axi: Any, banks: Sequence[Bank], is_write: bool) -> list[Any]:
    """A master as one for each of these banks, and last for the board's memory, by its address.

    A mover keeps to one buffer in a task and is idle between tasks, so no answers can cross.
    """
    if not banks:
        return [axi]
    way, answer = ("aw", "b") if is_write else ("ar", "r")
    asks, window = getattr(axi, f"{way}valid"), getattr(axi, f"{way}addr")[BANK_BITS:ADDRESS_BITS]
    hits = Cat(window == bank.address >> BANK_BITS for bank in banks)
    chosen, held = Signal(len(banks) + 1, name="chosen"), Signal(len(banks) + 1, name="held")
    m.d.comb += chosen.eq(Cat(hits, ~hits.any()))
    with m.If(asks):
        m.d.sync += held.eq(chosen)
    sides = [axi.signature.create(path=(f"route_{k}",)) for k in range(len(held))]
    for name, member in axi.signature.members.items():
        own, lines = getattr(axi, name), [getattr(side, name) for side in sides]
        selects = chosen if name.startswith(way) else held
        if member.flow == Out:
            is_gated = name.endswith("valid")
            pairs = zip(selects, lines, strict=True)
            m.d.comb += [line.eq(own & select if is_gated else own) for select, line in pairs]
        elif name != f"{answer}id":
            m.d.comb += own.eq(one_hot(zip(selects, lines, strict=True)))
    return sides
