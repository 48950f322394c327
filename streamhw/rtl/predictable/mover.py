"""Moves a job's data tile by tile through scratchpads, in phases free of other masters."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Member, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.layout import ArrayLayout
from streamhw.compiler.interface.top import Interface
from streamhw.rtl.axi.masters import DmaReader, DmaWriter
from streamhw.rtl.axi.signatures import Commands, join
from streamhw.rtl.blocks import collision_free_memory, delayed, increment_mod, strobe_after
from streamhw.rtl.predictable.arbiter import TdmArbiter
from streamhw.rtl.predictable.schedule import PLANNING_CYCLES, RingSize, TdmSchedule
from streamhw.rtl.shell.movers import Mover
from streamhw.rtl.streams import Words, fire, log2, pipe, scaled


class DoubleBuffer(wiring.Component):
    """A scratchpad for two tiles: the datapath works on one while a memory phase moves the other.

    The datapath sees nothing of a memory phase until `swap`: neither the words that were loaded
    (`is_loaded`), nor the room that a write-back has made. So its timing cannot depend on the
    DRAM's. `swap` must not come while the memory's side moves a word.

    It carries one packet at a time, a word a cycle on each side. `free` and `held` count the words
    that `input` can take and `output` can give; at 0 that side stalls. A word can leave in the
    second cycle after it counts as held.
    """

    def __init__(self, word_bytes: int, depth: int, is_loaded: bool) -> None:
        self._depth = depth
        self._is_loaded = is_loaded
        super().__init__(
            {
                "input": In(Words(word_bytes)),
                "output": Out(Words(word_bytes)),
                "swap": In(1),
                "free": Out(range(depth + 1), init=depth),
                "held": Out(range(depth + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken, given = self.input, self.output
        m.submodules.words = memory = collision_free_memory(len(taken.p.data), self._depth)
        write, read = memory.write_port(), memory.read_port()
        has_ended = Signal()
        last_keep = Signal.like(taken.p.keep, reset_less=True)
        m.d.comb += [
            taken.ready.eq(self.free.any() & ~has_ended),
            write.en.eq(fire(taken)),
            write.data.eq(taken.p.data),
        ]
        with m.If(fire(taken)):
            m.d.sync += write.addr.eq(increment_mod(write.addr, self._depth))
            m.d.sync += [has_ended.eq(taken.p.last), last_keep.eq(taken.p.keep)]

        hidden = Signal.like(self.held)
        moved = fire(taken) if self._is_loaded else fire(given)
        m.d.sync += hidden.eq(Mux(self.swap, 0, hidden + moved))
        shown = Mux(self.swap, hidden, 0)
        arrived, left = (shown, fire(given)) if self._is_loaded else (fire(taken), shown)
        m.d.sync += [
            self.held.eq(self.held + arrived - fire(given)),
            self.free.eq(self.free + left - fire(taken)),
        ]

        is_all_shown = ~hidden.any() if self._is_loaded else 1
        has_next = Mux(given.valid, self.held[1:].any(), self.held.any())
        m.d.comb += [
            read.en.eq(has_next & (given.ready | ~given.valid)),
            given.p.data.eq(read.data),
            given.p.last.eq(has_ended & is_all_shown & ~has_next),
            given.p.keep.eq(Mux(given.p.last, last_keep, -1)),
        ]
        m.d.sync += given.valid.eq(read.en | given.valid & ~given.ready)
        with m.If(read.en):
            m.d.sync += read.addr.eq(increment_mod(read.addr, self._depth))
        with m.If(fire(given) & given.p.last):
            m.d.sync += has_ended.eq(0)
        return m


class _TileChannel(wiring.Component):
    """One buffer's DMA channel, with a `DoubleBuffer` between the streams `memory` and `datapath`.

    `begin` takes a job's `buffer`. `plan` fixes a window's run, from the state a cycle ago.

    If there is a run, `command` asks for it, and `is_moving` holds until its last word has passed
    `memory`, as a packet of its own. `is_open` holds until the job's last word has.
    """

    def __init__(self, ring: RingSize, bus: BusOptions, memory: Member) -> None:
        self._ring, self._bus = ring, bus
        self._scratchpad = DoubleBuffer(bus.word_bytes, ring.depth, is_loaded=memory.flow == In)
        super().__init__(
            {
                "begin": In(1),
                "buffer": In(Commands(bus).members["payload"].shape),
                "plan": In(1),
                "swap": In(1),
                "stop": In(1),
                "command": Out(Commands(bus)),
                "memory": memory,
                "datapath": memory.flip(),
                "is_moving": Out(1),
                "is_open": Out(1),
            }
        )

    def _run(self, m: Module, possible: Value) -> tuple[Value, Value]:
        """The words of the next run, and the bytes of the buffer that no run has yet covered."""
        m.submodules.scratchpad = self._scratchpad
        m.d.comb += self._scratchpad.swap.eq(self.swap)
        quota, address = self._ring.quota, self.command.p.address
        within = log2(self._bus.word_bytes)
        words = Signal(range(quota + 1), reset_less=True)
        left = Signal.like(self.buffer.size, reset_less=True)
        with m.If(~self.is_moving & ~self.plan):
            m.d.sync += words.eq(Mux(possible < quota, possible, quota))
        with m.If(self.plan & self.is_open & words.any()):
            m.d.sync += [self.command.valid.eq(1), self.is_moving.eq(1)]
        with m.If(fire(self.command)):
            m.d.sync += [
                self.command.valid.eq(0),
                address[within:].eq(address[within:] + words),
                left[within:].eq(left[within:] - words),
            ]
            with m.If(left[within:] < words):
                m.d.sync += left.eq(0)
        with m.If(fire(self.memory) & self.memory.p.last):
            m.d.sync += self.is_moving.eq(0)
        with m.If(self.begin):
            m.d.sync += [address.eq(self.buffer.address), left.eq(self.buffer.size)]
            m.d.sync += self.is_open.eq(1)
        return words, left


class LoadChannel(_TileChannel):
    """Fills the scratchpad by a tile, or as far as there is room. `stop` ends the stream."""

    def __init__(self, ring: RingSize, bus: BusOptions) -> None:
        super().__init__(ring, bus, In(Words(bus.word_bytes)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        scratchpad = self._scratchpad
        words, left = self._run(m, scratchpad.free)
        whole = words.shift_left(log2(self._bus.word_bytes))
        is_final = Signal(reset_less=True)
        with m.If(self.plan):
            m.d.sync += is_final.eq(left <= whole)
        m.d.comb += self.command.p.size.eq(Mux(is_final, left[: len(whole)], whole))

        pipe(m, self.memory, scratchpad.input)
        m.d.comb += scratchpad.input.p.last.eq(self.memory.p.last & (is_final | self.stop))
        with m.If(fire(scratchpad.input) & scratchpad.input.p.last):
            m.d.sync += self.is_open.eq(0)
        pipe(m, scratchpad.output, self.datapath)
        return m


class WriteBackChannel(_TileChannel):
    """Empties the scratchpad of a tile, or of what there is. The `DmaWriter` heeds the capacity."""

    def __init__(self, ring: RingSize, bus: BusOptions) -> None:
        super().__init__(ring, bus, Out(Words(bus.word_bytes)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        stored = self._scratchpad.output
        words, left = self._run(m, self._scratchpad.held)
        to_go = Signal.like(words, reset_less=True)
        m.d.sync += to_go.eq(Mux(self.plan, words, to_go - fire(self.memory)))
        m.d.comb += [
            self.command.p.size.eq(left),
            self.memory.valid.eq(stored.valid & self.is_moving),
            self.memory.p.eq(stored.p),
            self.memory.p.last.eq(to_go == 1),
            stored.ready.eq(self.memory.ready & self.is_moving),
        ]
        with m.If(fire(stored) & stored.p.last):
            m.d.sync += self.is_open.eq(0)
        pipe(m, self.datapath, self._scratchpad.input)
        return m


class TileMover(Mover):
    """In window k it loads tile k, and then writes back the results that were ready.

    When the window closes the scratchpads swap, and the datapath goes on to the new tile. It never
    learns of tiles: a stencil's halo, a running sum or a bin stays where it is. One `DmaReader` and
    one `DmaWriter` serve all buffers in turn. After an error, windows go on but move no bursts.
    """

    def __init__(self, interface: Interface, schedule: TdmSchedule) -> None:
        self._schedule, self._passages = schedule, interface.passages
        super().__init__(interface)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, tiling = self.job, self._schedule.tiling
        self._count_bytes(m)
        phases = self._arbitrate(m)
        loads = [LoadChannel(ring, self.bus) for ring in tiling.inputs]
        stores = [WriteBackChannel(ring, self.bus) for ring in tiling.outputs]
        self._give_buffers(m, loads, stores)

        stop, may_write = Signal(), Signal()
        m.d.sync += stop.eq(~job.begin & (stop | job.abort | job.errors.as_value().any()))
        self._read(m, loads, stop)
        is_written = self._write(m, stores, stop, may_write)
        plan = strobe_after(m, phases.opens, PLANNING_CYCLES)
        for each in (*loads, *stores):
            m.d.comb += [each.plan.eq(plan), each.stop.eq(stop)]
            m.d.comb += each.swap.eq(phases.closes | job.finished)

        with m.FSM():
            with m.State("computing"), m.If(plan):
                m.next = "loading"
            with m.State("loading"), m.If(~Cat(each.is_moving for each in loads).any()):
                m.next = "writing back"
            with m.State("writing back"):
                m.d.comb += may_write.eq(1)
                with m.If(~Cat(each.is_moving for each in stores).any() & is_written):
                    m.d.comb += phases.done.eq(1)
                    m.next = "computing"
        is_open = Cat(each.is_open for each in stores).any()
        m.d.comb += [
            job.finished.eq(job.ended & ~is_open & is_written),
            phases.end.eq(job.finished),
        ]
        return m

    def _arbitrate(self, m: Module) -> Any:
        m.submodules.arbiter = arbiter = TdmArbiter(
            self.bus, len(self._passages), self._schedule.costs
        )
        for (entry, exit_), master, memory in zip(
            self._passages, arbiter.masters, arbiter.memory, strict=True
        ):
            wiring.connect(m, wiring.flipped(getattr(self, entry.name)), master)
            wiring.connect(m, memory, wiring.flipped(getattr(self, exit_.name)))
        phases, registers = arbiter.phases, self.registers
        m.d.comb += [
            phases.begin.eq(self.job.begin),
            phases.lead.eq(registers.lead_cycles),
            phases.window.eq(registers.window_cycles),
            phases.period.eq(registers.period_cycles),
            registers.windows.eq(phases.windows),
            registers.late_cycles.eq(phases.late_cycles),
        ]
        return phases

    def _give_buffers(
        self, m: Module, loads: list[LoadChannel], stores: list[WriteBackChannel]
    ) -> None:
        job, layout = self.job, self.layout
        unusable = []
        for array, load, words in zip(layout.inputs, loads, self.sources, strict=True):
            m.submodules[f"load_{array.label}"] = load
            pipe(m, load.datapath, words)
            unusable.append(self._give(m, array, load, scaled(job.length, array.item_bytes)))
        for array, store, words in zip(layout.outputs, stores, self.sinks, strict=True):
            m.submodules[f"store_{array.label}"] = store
            pipe(m, words, store.datapath)
            unusable.append(self._give(m, array, store, self._register(array.capacity_register)))
        m.d.comb += job.errors.buffer.eq(delayed(m, job.begin & Cat(unusable).any(), reset=True))

    def _give(
        self, m: Module, array: ArrayLayout, transfer: LoadChannel | WriteBackChannel, size: Value
    ) -> Value:
        """Says whether the buffer must be refused."""
        address = self._register(array.address_register)
        m.d.comb += transfer.begin.eq(self.job.begin)
        m.d.comb += [transfer.buffer.address.eq(address), transfer.buffer.size.eq(size)]
        return address[: log2(array.element_bytes)].any() | size[self.bus.size_bits :].any()

    def _read(self, m: Module, loads: list[LoadChannel], stop: Value) -> None:
        if not loads:
            return
        m.submodules.reader = reader = DmaReader(self.bus, _alignment(self.layout.inputs))
        join(m, getattr(self, self.interface.masters[0].name), reader.axi)
        m.d.comb += [reader.stop.eq(stop), self.job.errors.read.eq(reader.error)]
        _first_of(m, [(each.command.valid, each.command, reader.command) for each in loads])
        _first_of(m, [(each.is_moving, reader.data, each.memory) for each in loads])
        m.d.comb += [each.memory.p.eq(reader.data.p) for each in loads]

    def _write(
        self, m: Module, stores: list[WriteBackChannel], stop: Value, may_write: Value
    ) -> Value:
        """Says whether every write has been answered."""
        if not stores:
            return Value.cast(1)
        m.submodules.writer = writer = DmaWriter(self.bus, _alignment(self.layout.outputs))
        join(m, getattr(self, self.interface.masters[0].name), writer.axi)
        errors = self.job.errors
        m.d.comb += [writer.stop.eq(stop), errors.write.eq(writer.error)]
        m.d.comb += errors.overflow.eq(writer.overflow)
        with m.If(may_write):
            _first_of(m, [(each.command.valid, each.command, writer.command) for each in stores])
        _first_of(m, [(each.is_moving, each.memory, writer.data) for each in stores])
        return writer.idle


def _alignment(arrays: Sequence[ArrayLayout]) -> int:
    return min(array.element_bytes for array in arrays)


def _first_of(m: Module, links: list[tuple[Value, stream.Interface, stream.Interface]]) -> None:
    """Joins the source and the sink of the first link whose condition holds."""
    for number, (condition, source, sink) in enumerate(links):
        with (m.Elif if number else m.If)(condition):
            pipe(m, source, sink)
