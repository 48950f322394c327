"""Holds the next job's parameters while the core works with those of this one."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.layout import Layout, runs_of
from streamhw.compiler.interface.registers import WORD_BYTES, RegisterMap
from streamhw.compiler.schedule.plan import Plan, bus_widths
from streamhw.ir.graph import format_of
from streamhw.ir.nodes import LENGTH
from streamhw.rtl.adapter.gearbox import Conversion
from streamhw.rtl.axi.signatures import Writes
from streamhw.rtl.blocks import collision_free_memory, delayed, increment_mod, mux_tree
from streamhw.rtl.streams import log2, wire
from streamhw.util.integers import ceil_div


def conversions_of(plan: Plan, layout: Layout) -> dict[str, Conversion]:
    types = {port.name: format_of(port, port.type) for port in plan.graph.ports}
    return {
        each.name: Conversion(each.stored_type, types[each.name], plan.target)
        for each in layout.parameters
    }


class ParameterStore(wiring.Component):
    """A memory with the parameters as NumPy holds them, which `write` reaches at any time.

    After `begin` it gives the core, on `output`, the stream's `length` and, if anything was written
    since the last time, every parameter: an element a cycle, and one cycle more for each run of
    them. It cannot stall: once `output.ready` is high it must stay so until `is_busy` falls, as a
    core's does between calls.
    """

    def __init__(self, plan: Plan, layout: Layout, register_map: RegisterMap) -> None:
        self._runs = runs_of(plan)
        self._length_address = next((r.address for r in plan.parameters if r.name == LENGTH), None)
        self._conversions = conversions_of(plan, layout)
        self._windows = {each.name: register_map[each.window] for each in layout.parameters}
        self._base = min((window.offset for window in self._windows.values()), default=0)
        self._size = max((window.end for window in self._windows.values()), default=0) - self._base
        address, word = bus_widths(plan.parameters)
        super().__init__(
            {
                "write": In(Writes(register_map.address_bits)),
                "begin": In(1),
                "length": In(32),
                "is_busy": Out(1),
                "output": Out(
                    stream.Signature(data.StructLayout({"address": address, "data": word}))
                ),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        output = self.output
        is_waiting = Signal()
        length = Signal(32, reset_less=True)
        starts = wire(m, is_waiting & output.ready, "starts")
        m.d.sync += [is_waiting.eq(self.begin | is_waiting & ~starts), output.valid.eq(0)]
        with m.If(self.begin):
            m.d.sync += length.eq(self.length)
        is_copying = self._copy(m, starts) if self._runs else Const(0)
        if self._length_address is not None:
            with m.If(starts):
                m.d.sync += output.valid.eq(1)
                m.d.sync += [output.p.address.eq(self._length_address), output.p.data.eq(length)]
        m.d.comb += self.is_busy.eq(is_waiting | is_copying | output.valid)
        return m

    def _copy(self, m: Module, starts: Value) -> Value:
        """Drives `output` with the parameters, and says while it is at work."""
        kinds = list(dict.fromkeys(self._conversions.values()))
        is_stale = Signal(init=1)
        run, is_reading, is_walking = self._walk_runs(m, starts & is_stale, kinds)
        with m.If(starts):
            m.d.sync += is_stale.eq(0)
        bits = delayed(m, self._stored(m, run.source, is_stale))
        cycles = max(convert.latency for convert in kinds)
        converted = [
            delayed(m, convert(m, bits[: convert.source.width]), cycles - convert.latency)
            for convert in kinds
        ]
        under_way = Signal(2 + cycles)
        m.d.sync += under_way.eq(Cat(is_reading, under_way))
        address, kind = (delayed(m, each, len(under_way)) for each in (run.address, run.kind))
        m.d.sync += [
            self.output.valid.eq(under_way[-1]),
            self.output.p.address.eq(address),
            self.output.p.data.eq(mux_tree(kind, converted)),
        ]
        return is_walking | under_way.any()

    def _walk_runs(
        self, m: Module, starts: Value, kinds: list[Conversion]
    ) -> tuple[Any, Value, Value]:
        """The element to read, whether there is one in this cycle, and whether more will come."""
        source_bits = (self._size - 1).bit_length()
        shape = data.StructLayout(
            {
                "source": source_bits,
                "stride": source_bits,
                "address": len(self.output.p.address),
                "left": range(max(run.words for run in self._runs)),
                "kind": range(len(kinds)),
            }
        )
        rows = []
        for run in self._runs:
            convert = self._conversions[run.parameter]
            size = convert.source.width // 8
            rows.append(
                {
                    "source": self._windows[run.parameter].offset - self._base + run.first * size,
                    "stride": run.stride * size % (1 << source_bits),
                    "address": run.address,
                    "left": run.words - 1,
                    "kind": kinds.index(convert),
                }
            )
        m.submodules.runs = table = Memory(shape=shape, depth=max(2, len(rows)), init=rows)
        row = table.read_port()
        now = Signal(shape, reset_less=True)
        with m.FSM() as walk:
            with m.State("idle"), m.If(starts):
                m.next = "fetching"
            with m.State("fetching"):
                m.d.sync += [now.eq(row.data), row.addr.eq(increment_mod(row.addr, len(rows)))]
                m.next = "reading"
            with m.State("reading"):
                m.d.sync += [
                    now.source.eq(now.source + now.stride),
                    now.address.eq(now.address + 1),
                    now.left.eq(now.left - 1),
                ]
                with m.If((now.left == 0) & (row.addr == 0)):
                    m.next = "idle"
                with m.Elif(now.left == 0):
                    m.next = "fetching"
        return now, walk.ongoing("reading"), ~walk.ongoing("idle")

    def _stored(self, m: Module, source: Value, is_stale: Signal) -> Value:
        """The bits from the byte at `source` on, a cycle later."""
        write = self.write
        sizes = [convert.source.width // 8 for convert in self._conversions.values()]
        row_bytes = max(WORD_BYTES, *sizes)
        within = log2(row_bytes)
        memory = collision_free_memory(8 * row_bytes, ceil_div(self._size, row_bytes))
        m.submodules.parameters = memory
        writing, reading = memory.write_port(granularity=8), memory.read_port()
        is_written = write.valid & (write.address >= self._base)
        is_written &= write.address < self._base + self._size
        offset = write.address[: len(source)]
        with m.If(is_written):
            m.d.sync += is_stale.eq(1)
            m.d.comb += writing.en.eq(write.strobes << offset[:within])
        m.d.comb += [
            writing.addr.eq(offset[within:]),
            writing.data.eq(write.data.replicate(row_bytes // WORD_BYTES)),
            reading.addr.eq(source[within:]),
        ]
        fixed = log2(min(sizes))
        return reading.data >> delayed(m, source[fixed:within]).shift_left(3 + fixed)
