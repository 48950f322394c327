"""Accumulators: reductions and scatters over the whole stream, which then feed the epilogue."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFO, SyncFIFOBuffered
from amaranth.lib.memory import Memory, WritePort
from amaranth.lib.wiring import In, Out

from streamhw import operators
from streamhw.compiler.schedule import plan
from streamhw.compiler.schedule.stateful import registered_latency
from streamhw.ir.order import reduce_terms, tree_levels
from streamhw.operators.base import Operator
from streamhw.rtl.blocks import WriteBus, collision_free_memory, delayed, serialised, strobe_after
from streamhw.rtl.core.netlist import Library

#: From a bank's address to the register in front of its operator.
_READ_CYCLES = 3


class Accumulator(wiring.Component):
    """Reduces the whole stream, and then writes its values to the epilogue as parameters.

    It takes beats while `valid`, up to the one marked `last`, and is reset between calls. No beat
    may come before it is `ready`. One that can fall behind pulses `credit_back` for each beat it
    has used.

    `bus_in` passes to `bus_out` in one cycle. When it has its values and `go` is high, it writes
    them there, one a cycle from `address` on, and raises `done`, which is the next accumulator's
    `go`.
    """

    def __init__(
        self, operator: Operator, bus_widths: tuple[int, int], library: Library, **ports: Any
    ) -> None:
        self._operator = operator
        self._library = library
        self._width = operator.signature.result.width
        self._latency = registered_latency(operator)
        bits = operators.identity(operator.signature.name, operator.signature.result)
        self._identity = Const(bits, self._width)
        super().__init__(
            {
                "valid": In(1),
                "last": In(1),
                "ready": Out(1),
                "credit_back": Out(1),
                "address": In(bus_widths[0]),
                "go": In(1),
                "done": Out(1),
                "bus_in": In(WriteBus(bus_widths)),
                "bus_out": Out(WriteBus(bus_widths)),
                **ports,
            }
        )

    def _combine(self, m: Module, left: Value, right: Value) -> Value:
        return self._library.combine(m, self._operator, left, right)

    def _tree(self, m: Module, terms: list[Value]) -> Value:
        return reduce_terms(
            terms, partial(self._combine, m), lambda odd: delayed(m, odd, self._latency)
        )

    def _write_out(
        self, m: Module, complete: Value, index: Signal, count: int, value: Value, latency: int
    ) -> None:
        """Runs `index` up to `count`. `value` follows it by `latency` cycles."""
        sending = self.go & complete & (index != count)
        with m.If(sending):
            m.d.sync += index.eq(index + 1)
        is_mine = strobe_after(m, sending, latency)
        address = self.address | delayed(m, index, latency)
        m.d.sync += [
            self.bus_out.valid.eq(is_mine | self.bus_in.valid),
            self.done.eq(strobe_after(m, index == count, latency)),
        ]
        m.d.comb += [
            self.bus_out.address.eq(delayed(m, Mux(is_mine, address, self.bus_in.address))),
            self.bus_out.data.eq(delayed(m, Mux(is_mine, value, self.bus_in.data))),
        ]


def since(m: Module, strobe: Value) -> Signal:
    """High from the cycle after the strobe until the next reset."""
    seen = Signal(name="seen")
    m.d.sync += seen.eq(seen | strobe)
    return seen


class TreeReducer(Accumulator):
    """Combines positions as one binary tree: its lowest levels across the lanes, the rest in time.

    So a floating-point sum has the same bits for any number of lanes and any stalls. It takes a
    beat on `value_*` in every cycle, whatever the operator's latency, and ignores those without
    `when`.
    """

    def __init__(
        self, reducer: plan.Reducer, lanes: int, bus_widths: tuple[int, int], library: Library
    ) -> None:
        self._reducer = reducer
        self._lanes = lanes
        width = reducer.operator.signature.result.width
        ports = {f"value_{lane}": In(width) for lane in range(lanes)}
        super().__init__(reducer.operator, bus_widths, library, when=In(1), **ports)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.ready.eq(1)
        values = [delayed(m, getattr(self, f"value_{lane}")) for lane in range(self._lanes)]
        valid, last = strobe_after(m, self.valid & self.when), strobe_after(m, self.last)
        columns = self._reducer.columns(self._lanes)
        if columns != self._lanes:
            values, valid, last = self._regroup(m, values, valid, last, columns)
        value = self._tree(m, values)
        depth = tree_levels(columns) * self._latency
        valid, last = strobe_after(m, valid, depth), strobe_after(m, last, depth)
        over_beats = self._accumulate if self._reducer.accumulates else self._pair_up
        total, complete = over_beats(m, value, valid, last)
        self._write_out(m, complete, Signal(name="index"), 1, total, 0)
        return m

    def _regroup(
        self, m: Module, values: list[Value], valid: Value, last: Value, columns: int
    ) -> tuple[list[Value], Value, Value]:
        """Packs beats into rows of `columns`, a power of two, where the tree's branches begin."""
        # One more beat, of identities, pushes out the last row.
        closing = strobe_after(m, last)
        values = [Mux(closing, self._identity, value) for value in values]
        values += [self._identity] * (columns - self._lanes)
        filled = Signal(range(columns))
        with m.If(valid):
            m.d.sync += filled.eq(filled + self._lanes)
        fills_row = valid & (filled + self._lanes >= columns) | closing

        offset: Value = filled
        for bit in range(len(filled)):
            turned = values[-(1 << bit) :] + values[: -(1 << bit)]
            values = [
                delayed(m, Mux(offset[bit], *pair)) for pair in zip(turned, values, strict=True)
            ]
            offset = delayed(m, offset)
        valid, fills_row, closing = (
            strobe_after(m, strobe, len(filled)) for strobe in (valid, fills_row, closing)
        )
        row = []
        for column, value in enumerate(values):
            kept = Signal(self._width, reset_less=True)
            is_kept = column < offset
            with m.If(valid & (fills_row | ~is_kept)):
                m.d.sync += kept.eq(value)
            row.append(delayed(m, Mux(is_kept, kept, value)))
        return row, strobe_after(m, fills_row), strobe_after(m, closing)

    def _accumulate(
        self, m: Module, value: Value, valid: Value, last: Value
    ) -> tuple[Value, Value]:
        total = Signal(self._width, init=self._identity.value)
        with m.If(valid):
            m.d.sync += total.eq(self._library.operate(m, self._operator, (total, value)))
        return total, since(m, last)

    def _pair_up(self, m: Module, value: Value, valid: Value, last: Value) -> tuple[Value, Value]:
        """A binary counter of partial results, served by one operator.

        A result waits at its level for its neighbour, and the two go round again, ahead of any new
        pair. At the end one value climbs through the levels and gathers what still waits.
        """
        width, levels = self._width, self._reducer.levels
        m.submodules.pairs = pairs = SyncFIFO(width=2 * width, depth=self._reducer.waiting_pairs)
        m.submodules.partials = partials = Memory(shape=width, depth=levels, init=[])
        store, fetch = partials.write_port(), partials.read_port(domain="comb")

        in_flight = Signal(self._latency + 1)
        climbing = Signal()
        start_climb = Signal()
        is_quiet = ~pairs.r_rdy & ~in_flight.any()
        m.d.sync += start_climb.eq(since(m, last) & is_quiet & ~start_climb & ~climbing)
        m.d.sync += climbing.eq(climbing | start_climb)

        first = Signal(width, reset_less=True)
        has_first = Signal()
        with m.If(valid):
            m.d.sync += [first.eq(value), has_first.eq(~has_first)]
        m.d.comb += [
            pairs.w_en.eq(valid & has_first | start_climb),
            pairs.w_data[:width].eq(Mux(has_first, first, self._identity)),
            pairs.w_data[width:].eq(Mux(start_climb, self._identity, value)),
        ]

        # What becomes of a result is settled in the cycle before it leaves the operator.
        started_level = Signal(range(levels), reset_less=True)
        coming_level = delayed(m, started_level, self._latency - 1)
        level = delayed(m, coming_level)
        occupied = Signal(levels)
        has_neighbour, goes_round, is_total = Signal(), Signal(), Signal()
        m.d.sync += [goes_round.eq(0), is_total.eq(0)]
        with m.If(in_flight[-2]):
            waits_here = occupied.bit_select(coming_level, 1)
            m.d.sync += [
                waits_here.eq(~waits_here & ~climbing),
                has_neighbour.eq(waits_here),
                goes_round.eq(Mux(climbing, occupied.any(), waits_here)),
                is_total.eq(climbing & ~occupied.any()),
            ]

        left, right = Signal(width, reset_less=True), Signal(width, reset_less=True)
        result = self._combine(m, left, right)
        m.d.comb += [
            fetch.addr.eq(level),
            store.addr.eq(level),
            store.data.eq(result),
            store.en.eq(in_flight[-1] & ~goes_round),
            pairs.r_en.eq(~goes_round),
        ]
        m.d.sync += [
            left.eq(
                Mux(
                    goes_round, Mux(has_neighbour, fetch.data, self._identity), pairs.r_data[:width]
                )
            ),
            right.eq(Mux(goes_round, result, pairs.r_data[width:])),
            started_level.eq(Mux(goes_round, level + 1, 0)),
            in_flight.eq(Cat(goes_round | pairs.r_rdy, in_flight)),
        ]
        total = Signal(width, reset_less=True)
        with m.If(is_total):
            m.d.sync += total.eq(result)
        return total, since(m, is_total)


class _Bins(Accumulator):
    """A scatter into memory. It has a port `update_{k}` for each update of a beat, in order.

    After a reset it empties a bin a cycle, and is then `ready`.
    """

    def __init__(
        self, bins: plan.Bins, array: plan.Array, bus_widths: tuple[int, int], library: Library
    ) -> None:
        self._bins = bins
        self._credits = array.credits
        width = bins.operator.signature.result.width
        self._layout = data.StructLayout(
            {"index": bins.index_width, "value": width, "mask": 1, "seed": width}
        )
        self._count = array.lanes * len(bins.updates)
        ports = {f"update_{number}": In(self._layout.size) for number in range(self._count)}
        super().__init__(bins.operator, bus_widths, library, **ports)

    def _updates(self) -> list[Signal]:
        return [getattr(self, f"update_{number}") for number in range(self._count)]

    def _sweep(self, m: Module) -> Signal:
        """Visits each bin once after a reset, and then raises `ready`."""
        sweep = Signal(range(self._bins.size))
        with m.If(~self.ready):
            m.d.sync += [sweep.eq(sweep + 1), self.ready.eq(sweep == self._bins.size - 1)]
        return sweep

    def _drive(
        self, m: Module, port: WritePort, sweep: Value, empty: int, write: tuple[Value, ...]
    ) -> None:
        enable, index, value = write
        m.d.comb += [
            port.en.eq(enable | ~self.ready),
            port.addr.eq(Mux(self.ready, index, sweep)),
            port.data.eq(Mux(self.ready, value, empty)),
        ]


class BankedBins(_Bins):
    """One memory for each update of a beat, combined at the end. A beat a cycle, with no stall."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sweep = self._sweep(m)
        complete = since(m, strobe_after(m, self.last, _READ_CYCLES))
        outgoing = Signal(range(self._bins.size + 1))
        banks = []
        for update in map(self._layout, self._updates()):
            memory = collision_free_memory(self._width, self._bins.size)
            m.submodules += memory
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += read.addr.eq(Mux(complete, outgoing, update.index))
            old, written = self._update(m, update, read.data)
            self._drive(m, write, sweep, self._bins.empty, written)
            banks.append(old)
        latency = _READ_CYCLES + tree_levels(len(banks)) * self._latency
        self._write_out(m, complete, outgoing, self._bins.size, self._tree(m, banks), latency)
        return m

    def _update(self, m: Module, update: Any, stored: Value) -> tuple[Value, tuple[Value, ...]]:
        """A bin's value before the update, and the write that follows.

        A block RAM's output is slow, so it goes straight into a register. The three updates that
        it is then too early to hold are brought in behind that.
        """
        indices, counts = [update.index], [self.valid & update.mask]
        for _ in range(_READ_CYCLES + 1):
            indices.append(delayed(m, indices[-1]))
            counts.append(strobe_after(m, counts[-1]))
        one_ahead, two_ahead, three_ahead = (
            count & (index == indices[1])
            for count, index in zip(counts[2:], indices[2:], strict=True)
        )
        old = Signal(self._width, reset_less=True)
        value = delayed(m, update.value, _READ_CYCLES)
        new = self._library.operate(m, self._operator, (old, value))
        recent = delayed(m, Mux(two_ahead, new, delayed(m, new)))
        earlier = Mux(delayed(m, two_ahead | three_ahead), recent, delayed(m, stored))
        m.d.sync += old.eq(Mux(delayed(m, one_ahead), new, earlier))
        return old, (counts[_READ_CYCLES], indices[_READ_CYCLES], new)


class OrderedBins(_Bins):
    """One memory behind a FIFO, for updates whose order matters.

    It starts one update a cycle, and two to the same bin `busy_cycles` apart. So it can fall
    behind.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size = self._bins.size
        queue = self._queue(m)
        update = self._layout(queue.r_data[:-2])
        ends_beat, ends_call = queue.r_data[-2:]

        # Bit k of `in_use` goes with indices[k]: an update that started k + 1 cycles ago.
        in_use = Signal(self._bins.busy_cycles - 1)
        indices = [delayed(m, update.index)]
        while len(indices) < len(in_use):
            indices.append(delayed(m, indices[-1]))
        is_blocked = (in_use & Cat(index == update.index for index in indices)).any()
        m.d.comb += queue.r_en.eq(~(update.mask & is_blocked))
        starting = queue.r_en & queue.r_rdy
        m.d.sync += [
            in_use.eq(Cat(starting & update.mask, in_use)),
            self.credit_back.eq(starting & ends_beat),
        ]
        complete = since(m, strobe_after(m, starting & ends_call, len(in_use)))

        # The top bit of a bin says that it has been updated.
        m.submodules.bins = memory = Memory(shape=self._width + 1, depth=size, init=[])
        write, read = memory.write_port(), memory.read_port()
        outgoing = Signal(range(size + 1))
        m.d.comb += read.addr.eq(Mux(complete, outgoing, update.index))
        untouched = delayed(m, Mux(complete, self._bins.empty, update.seed))
        old = delayed(m, Mux(read.data[-1], read.data[:-1], untouched))
        new = self._combine(m, old, delayed(m, update.value, 2))
        self._drive(m, write, self._sweep(m), 0, (in_use[-1], indices[-1], Cat(new, 1)))
        self._write_out(m, complete, outgoing, size, old, 2)
        return m

    def _queue(self, m: Module) -> SyncFIFOBuffered:
        """The updates one by one, each with two flags: it ends a beat, and it ends the call."""
        m.submodules.queue = queue = SyncFIFOBuffered(
            width=self._layout.size + 2, depth=self._credits * self._count
        )
        left = Signal(range(self._count + 1))
        is_last = Signal()
        with m.If(self.valid):
            m.d.sync += [left.eq(self._count), is_last.eq(self.last)]
        with m.Elif(left != 0):
            m.d.sync += left.eq(left - 1)
        front = serialised(m, self._updates(), self.valid, Value.cast(1))
        m.d.comb += [
            queue.w_en.eq(left != 0),
            queue.w_data.eq(Cat(front, left == 1, (left == 1) & is_last)),
        ]
        return queue
