"""A row pipeline: stages that all run at once, with FIFOs between them.

```text
 readers -> [ points ] ------------ FIFO of a row ------------> [ points ] -> queue -> writers
                '-> tree -> FIFO -> [ rows ] -> FIFO of a value for each row ---^
```

Neither the FCAs nor the trees stall. A beat enters a stage when all its operands are there, and it
holds a credit for a place in each FIFO that it will reach.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from streamhw import operators
from streamhw.compiler.program.analysis.rowwise import Array, Stage, Total
from streamhw.compiler.program.engines.dataflow import ENTRY, RowPipeline
from streamhw.ir import nodes as g
from streamhw.ir.order import reduce_terms
from streamhw.ir.program.statements import bytes_of
from streamhw.operators.scalars import FloatType
from streamhw.rtl.blocks import (
    SYNC_LEAD,
    collision_free_memory,
    delayed,
    increment_mod,
    strobe_after,
)
from streamhw.rtl.core.fca import Fca, input_port, output_port
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.engines import Setup, hardware_of, whole_array
from streamhw.rtl.program.rows import by_lane, turned_by
from streamhw.rtl.streams import Fifo, fire, log2, lowest, wire

#: For each node, its value in each lane.
Values: TypeAlias = dict[g.Node, Sequence[Value]]


@hardware_of.register
def add_rows(pipeline: RowPipeline, m: Module, setup: Setup, library: Library) -> Value:
    work, start = pipeline.work, strobe_after(m, setup.start)
    queues = {
        each: _Queue(m, pipeline.bits_of(each), pipeline.depths[each]) for each in work.channels
    }
    phase = Signal(range(pipeline.fold))
    m.d.sync += phase.eq(increment_mod(phase, pipeline.fold))
    busy = [start]
    for number, stage in enumerate(work.stages):
        m.submodules[f"stage_{number}"] = inner = Module()
        busy.append(
            _Stage(inner, pipeline, stage, setup._replace(start=start), library).add(queues, phase)
        )
    return Cat(busy).any()


class _Queue:
    """A FIFO whose places are taken ahead of what fills them."""

    def __init__(self, m: Module, bits: int, depth: int) -> None:
        m.submodules += (fifo := Fifo(bits, depth))
        self.input, self.output, self.reserves = fifo.input, fifo.output, Signal(name="reserves")
        taken = Signal(range(depth + 1))
        m.d.sync += taken.eq(taken + self.reserves - fire(fifo.output))
        self.has_room = wire(m, taken != depth, "has_room")


def _split(word: Value, nodes: Iterable[g.Node], lanes: int) -> Values:
    """The inverse of `_packed`."""
    values, place = Values(), 0
    for node in nodes:
        width = node.type.width
        values[node] = [word[place + lane * width :][:width] for lane in range(lanes)]
        place += lanes * width
    return values


def _packed(values: Values, nodes: Iterable[g.Node]) -> Value:
    return Cat(each for node in nodes for each in values[node])


class _Stage:
    def __init__(
        self, m: Module, pipeline: RowPipeline, stage: Stage, setup: Setup, library: Library
    ) -> None:
        self._m, self._pipeline, self._stage = m, pipeline, stage
        self._setup, self._library, self._lanes = setup, library, pipeline.lanes_of(stage)
        self._enters, self._is_running = Signal(name="enters"), Signal(name="is_running")
        #: What must hold for a beat to enter.
        self._needs: list[Value] = [self._is_running]

    def _size(self, name: str) -> Value:
        return self._setup.registers[self._pipeline.sizes[name][0]]

    def add(self, queues: Mapping[Any, _Queue], phase: Value) -> Value:
        """Says whether it has anything left to write."""
        m, pipeline, stage, enters = self._m, self._pipeline, self._stage, self._enters
        values = self._count()
        for channel in (each for each in queues if each.sink is stage):
            head, own = queues[channel].output, self._lanes if channel.is_per_point else 1
            self._needs.append(head.valid)
            m.d.comb += head.ready.eq(enters & (self._ends_row | channel.is_per_point))
            found = _split(delayed(m, head.p, ENTRY), channel.values, own)
            values |= {node: [*each] * (self._lanes // own) for node, each in found.items()}
        for array, parts in stage.reads.items():
            beat, count = self._read(array), len(parts)
            for k, part in enumerate(parts):
                places = range(k, count * self._lanes, count)
                values[part] = [beat.word_select(each, part.type.width) for each in places]
        sync = delayed(m, phase == -SYNC_LEAD % pipeline.fold, ENTRY)
        results, cycles = self._fcas(values, sync), pipeline.cycles_of(stage)
        valid, ends_row = strobe_after(m, enters, cycles), delayed(m, self._ends_row, cycles)

        for channel in (each for each in queues if each.source is stage):
            queue = queues[channel]
            given, is_given = results, valid
            if channel.has_totals:
                given, is_given = self._totals(results, valid, ends_row)
            self._needs.append(queue.has_room)
            m.d.comb += [
                queue.reserves.eq(enters & (self._ends_row | channel.is_per_point)),
                queue.input.valid.eq(is_given),
                queue.input.p.eq(_packed(given, channel.values)),
            ]
        is_writing = self._write(results, valid, ends_row) if stage.writes else Const(0)
        m.d.comb += enters.eq(Cat(self._needs).all() & (phase == 0))
        return is_writing

    def _count(self) -> Values:
        """Gives the indices of the points that enter."""
        m, start, enters = self._m, self._setup.start, self._enters
        last_row, last_beat = self._size("last_row"), self._size("last_beat")
        row, self._beat = Signal(len(last_row), name="row"), Signal(len(last_beat), name="beat")
        is_last_row, self._is_first_row = Signal(), Signal()
        self._ends_row: Value = Const(1)
        if self._stage.is_per_point:
            self._ends_row = ends_row = Signal(name="ends_row")
            with m.If(start | enters & ends_row):
                m.d.sync += [self._beat.eq(0), ends_row.eq(last_beat == 0)]
            with m.Elif(enters):
                m.d.sync += [
                    self._beat.eq(self._beat + 1),
                    ends_row.eq(self._beat + 1 == last_beat),
                ]
        with m.If(enters & self._ends_row):
            m.d.sync += [row.eq(row + 1), is_last_row.eq(row + 1 == last_row)]
            m.d.sync += [self._is_running.eq(~is_last_row), self._is_first_row.eq(0)]
        with m.If(start):
            m.d.sync += [row.eq(0), is_last_row.eq(last_row == 0)]
            m.d.sync += [self._is_running.eq(1), self._is_first_row.eq(1)]
        self._ends = is_last_row & self._ends_row
        count = delayed(m, self._beat if self._stage.is_per_point else row, ENTRY)
        lanes = (Const(lane, log2(self._lanes)) for lane in range(self._lanes))
        return {self._stage.position: [Cat(lane, count) for lane in lanes]}

    def _ring(self, array: Array, is_write: bool) -> Any:
        pipeline, mover = self._pipeline, self._pipeline.movers[is_write, array]
        address = self._setup.registers[pipeline.addresses[array]]
        beat, count = pipeline.beats[mover], self._size(array.kind)
        return whole_array(self._m, self._setup, mover, beat, address, count)

    def _lane_after(self, ends_row: Value, moves: Value) -> tuple[Value, Value]:
        """Where a beat's first point lies in the mover's beats, and where the next one's does.

        The movers' beats run on from row to row.
        """
        m, lane = self._m, Signal(log2(self._lanes), name="lane")
        end = wire(m, lane + Mux(ends_row, self._size("last_lanes"), self._lanes), "end")
        with m.If(self._setup.start | moves):
            m.d.sync += lane.eq(Mux(self._setup.start, 0, end))
        return lane, end

    def _read(self, array: Array) -> Value:
        """Each lane's element, `ENTRY` cycles after its beat enters."""
        m, lanes, enters, beats = self._m, self._lanes, self._enters, self._ring(array, False)
        size, width = 8 * bytes_of(array.type), array.type.width
        value = Cat(beats.p[k * size :][:width] for k in range(lanes * array.parts))
        is_new: Value = Const(1)
        if array.kind == "column":
            # The first row takes it from memory, and leaves it in a RAM for the others.
            is_new = self._is_first_row
            m.submodules += (memory := collision_free_memory(len(value), self._pipeline.capacity))
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [
                write.addr.eq(self._beat),
                write.data.eq(value),
                write.en.eq(enters & is_new),
            ]
            m.d.comb += read.addr.eq(self._beat)
            value = Mux(delayed(m, is_new), delayed(m, value), read.data)
        elif lanes > 1:
            lane, end = self._lane_after(self._ends_row, enters)
            is_new = wire(m, (end > lanes) | ~lane.any(), "is_new")
            held = Signal(len(value), name="held", reset_less=True)
            with m.If(beats.ready):
                m.d.sync += held.eq(value)
            both = by_lane(Mux(lane.any(), lowest(lane, lanes), (1 << lanes) - 1), value, held)
            value = turned_by(m, delayed(m, both), delayed(m, lane), -width * array.parts)
        else:
            value = delayed(m, value)
        self._needs.append(beats.valid | ~is_new)
        m.d.comb += beats.ready.eq(enters & is_new)
        return delayed(m, value, ENTRY - 1)

    def _fcas(self, values: Values, sync: Value) -> Values:
        m, stage, library = self._m, self._stage, self._library
        datapath, items, parameters = self._pipeline.scheduled(stage)
        definition = library.define("stage", lambda: Fca(datapath, library), stage, keep=True)
        # A copy of its own, so that no register of the sequencer's drives every stage.
        steady = [delayed(m, self._setup.registers[each]) for each in parameters]
        results: dict[g.Node, Any] = {node: [] for node in stage.given}
        for lane in range(self._lanes):
            operands = (*(values[each][lane] for each in items), *steady)
            inputs = {"sync": sync} if datapath.has_phases else {}
            for port, operand in zip(
                (*datapath.items, *datapath.parameters), operands, strict=True
            ):
                inputs[input_port(port)] = sized = Signal(port.width, name="operand")
                m.d.comb += sized.eq(operand)
            outputs = {}
            for number, node in enumerate(stage.given):
                name = output_port(number)
                outputs[name] = Signal.like(getattr(definition.component, name), name="result")
                results[node].append(Signal(node.type.width, name="given"))
                m.d.comb += results[node][-1].eq(outputs[name])
            m.submodules[f"fca_{lane}"] = library.instance(definition, inputs, outputs)
        return results

    def _totals(self, results: Values, valid: Value, ends_row: Value) -> tuple[Values, Value]:
        m, pipeline, totals = self._m, self._pipeline, Values()
        is_there = Mux(
            ends_row, lowest(self._size("last_lanes"), self._lanes), (1 << self._lanes) - 1
        )
        mask, cycles = wire(m, is_there, "mask"), pipeline.tree_cycles(self._stage)
        valid, ends_row = strobe_after(m, valid), delayed(m, ends_row)
        for variable, total in self._stage.totals.items():
            value, is_done, own = self._tree(total, results[total.term], mask, valid, ends_row)
            totals[variable] = [delayed(m, value, cycles - 1 - own)]
        return totals, strobe_after(m, is_done, cycles - 1 - own)

    def _tree(
        self, total: Total, terms: Sequence[Value], mask: Value, valid: Value, ends_row: Value
    ) -> tuple[Value, Value, int]:
        """The tree of `ir.order`, with an operator for each level above the lanes' own.

        There an even term waits for the next. One that ends its row goes up with the identity.
        `valid` and `ends_row` come a cycle after the terms, and it gives the cycles from then.
        """
        m, type_, operator = self._m, total.term.type, self._pipeline.operator_of(total)
        combine, latency = partial(self._library.combine, m, operator), max(1, operator.latency)
        identity = operators.identity(total.op, type_)
        terms = [delayed(m, Mux(mask[k], each, identity)) for k, each in enumerate(terms)]
        value, across = reduce_terms(terms, combine), log2(self._lanes) * latency
        valid, ends_row = strobe_after(m, valid, across), delayed(m, ends_row, across)
        for _ in range(log2(self._pipeline.capacity)):
            even, is_odd = Signal(type_.width, name="even", init=identity), Signal()
            goes_up = wire(m, is_odd | ends_row, "goes_up")
            with m.If(valid):
                m.d.sync += [even.eq(Mux(goes_up, identity, value)), is_odd.eq(~goes_up)]
            value = combine(even, value)
            valid, ends_row = (
                strobe_after(m, valid & goes_up, latency),
                delayed(m, ends_row, latency),
            )
        if total.op == "add" and isinstance(type_, FloatType):
            value = Cat(value[:-1], value[-1] & value[:-1].any())
        return value, valid, self._pipeline.levels * latency

    def _write(self, results: Values, valid: Value, ends_row: Value) -> Value:
        m, pipeline, stage, lanes = self._m, self._pipeline, self._stage, self._lanes
        given = [
            Cat(results[part][lane] for lane in range(lanes) for part in parts)
            for parts in stage.writes.values()
        ]
        word = Cat(ends_row, delayed(m, self._ends, pipeline.cycles_of(stage)), *given)
        queue = _Queue(m, len(word), pipeline.queue_depth(stage))
        self._needs.append(queue.has_room)
        m.d.comb += [queue.reserves.eq(self._enters), queue.input.valid.eq(valid)]
        m.d.comb += queue.input.p.eq(word)

        head, leaves, place = queue.output.p, fire(queue.output), 2
        rings = [self._ring(each, True) for each in stage.writes]
        are_ready = wire(m, Cat(each.ready for each in rings).all(), "are_ready")
        m.d.comb += queue.output.ready.eq(are_ready)
        is_full: Value = Const(1)
        is_writing, is_flushing = Signal(), Signal()
        if lanes > 1:
            lane, end = self._lane_after(head[0], leaves)
            is_full = wire(m, end >= lanes, "is_full")
            # The last row may leave a part of a beat behind.
            m.d.sync += is_flushing.eq(
                leaves & head[1] & end[: len(lane)].any() | is_flushing & ~are_ready
            )
        m.d.sync += is_writing.eq(self._setup.start | is_writing & ~(leaves & head[1]))
        for array, beats, bits in zip(stage.writes, rings, map(len, given), strict=True):
            value, place = head[place:][:bits], place + bits
            if lanes > 1:
                turned, held = (
                    turned_by(m, value, lane, bits // lanes),
                    Signal(bits, reset_less=True),
                )
                value = wire(m, by_lane(lowest(lane, lanes), held, turned), "filled")
                with m.If(leaves):
                    m.d.sync += held.eq(Mux(is_full, turned, value))
            m.d.comb += beats.valid.eq(leaves & is_full | is_flushing & are_ready)
            size, width = 8 * bytes_of(array.type), array.type.width
            for k in range(lanes * array.parts):
                m.d.comb += beats.p.word_select(k, size).eq(value.word_select(k, width))
        return is_writing | is_flushing
