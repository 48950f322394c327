"""A stencil pipeline: trips one behind the other, between the readers and the writers.

```text
 memory -> readers -> [ trip ] -> [ trip ] -> ... -> queue -> writers -> memory
              ^                                                  ^
            sweep                                              sweep
```

The trips never stall and know no position: the bits that say which points are in a stage's box
travel with the data. What comes out before the grid's first beat is dropped at the end.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.program.analysis.stencils import Box, Offset
from streamhw.compiler.program.engines.stencils import (
    LEAST_DELAY,
    SETTLING,
    Line,
    Station,
    StencilPipeline,
    beat_of,
)
from streamhw.compiler.program.plan import Mover, stored
from streamhw.compiler.schedule.registers import in_lut_ram
from streamhw.ir import nodes as g
from streamhw.ir.program.indices import ZERO, Index, Variable
from streamhw.rtl.blocks import (
    SYNC_LEAD,
    collision_free_memory,
    delayed,
    increment_mod,
    shift_register,
    strobe_after,
    through_lut_ram,
)
from streamhw.rtl.core.fca import Fca, input_port, output_port
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.engines import Setup, hardware_of, whole_array
from streamhw.rtl.program.rows import by_lane, turned_by
from streamhw.rtl.program.strips import Strips
from streamhw.rtl.streams import Fifo, SkidBuffer, fire, log2, lowest, wire


@hardware_of.register
def add_stencil(pipeline: StencilPipeline, m: Module, setup: Setup, library: Library) -> Value:
    return _Control(m, pipeline, setup, library).is_busy


class Trip(wiring.Component):
    """A station for each stage. `in_trips` counts those that are due, and with none it only delays.

    The settings hold for a whole pass. They move on by a trip in each cycle, ahead of the data.
    """

    def __init__(self, pipeline: StencilPipeline, library: Library) -> None:
        self._pipeline, self._library = pipeline, library
        self.settings: dict[Variable | Offset, str] = {}
        widths = {"valid": 1, "sync": 1, "trips": pipeline.depth.bit_length()}
        bits: dict[Variable | Offset, int] = {e: stored(e).width for e in pipeline.stencil.settings}
        bits.update((gap, log2(words)) for gap, words in pipeline.capacities.items())
        for key, width in bits.items():
            self.settings[key] = name = f"setting_{len(self.settings)}"
            widths[name] = width
        members: dict[str, Any] = {f"in_{name}": In(each) for name, each in widths.items()}
        members |= {f"out_{name}": Out(each) for name, each in widths.items()}
        #: A trip that another may follow gives the lines that it takes, in their order.
        self.taken = pipeline.stations[0].entering
        self.given = self.taken if pipeline.stencil.loop else pipeline.stations[-1].leaving
        members |= {f"in_line_{k}": In(pipeline.bits_of(e)) for k, e in enumerate(self.taken)}
        members |= {f"out_line_{k}": Out(pipeline.bits_of(e)) for k, e in enumerate(self.given)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._held = {k: delayed(m, getattr(self, f"in_{n}")) for k, n in self.settings.items()}
        for key, name in self.settings.items():
            passed = (
                self._held[key] + 1 if key is self._pipeline.stencil.counter else self._held[key]
            )
            m.d.comb += getattr(self, f"out_{name}").eq(passed)
        is_due = delayed(m, self.in_trips.any())
        m.d.comb += self.out_trips.eq(delayed(m, self.in_trips - self.in_trips.any()))
        lines = {each: getattr(self, f"in_line_{k}") for k, each in enumerate(self.taken)}
        valid, sync = self.in_valid, self.in_sync
        for number, station in enumerate(self._pipeline.stations):
            m.submodules[f"station_{number}"] = inner = Module()
            window = self._window(inner, station, lines, valid)
            lines = self._merged(
                inner, station, window, self._results(inner, station, window, sync), is_due
            )
            valid, sync = (delayed(inner, each, station.computing + 1) for each in (valid, sync))
        m.d.comb += [self.out_valid.eq(valid), self.out_sync.eq(sync)]
        m.d.comb += [getattr(self, f"out_line_{k}").eq(lines[e]) for k, e in enumerate(self.given)]
        return m

    def _window(
        self, m: Module, station: Station, lines: Mapping[Line, Value], valid: Value
    ) -> dict[tuple[Line, Offset], Value]:
        """While `valid`, each line's beats around the point that is worked on."""
        pipeline = self._pipeline
        window = {(line, station.lag): value for line, value in lines.items()}
        for each in (each for same in station.segments.values() for each in same):
            window[each.line, each.older] = Signal(pipeline.bits_of(each.line), name="window")
        words = max((pipeline.capacities.get(gap, 1) for gap in station.segments), default=1)
        newest = Signal(log2(words), reset_less=True)
        with m.If(valid):
            m.d.sync += newest.eq(newest + 1)
        for gap, same in station.segments.items():
            newer = Cat(window[each.line, each.newer] for each in same)
            if gap in pipeline.capacities:
                older = _line_buffer(m, newer, valid, newest, self._held[gap])
            else:
                older = shift_register(m, newer, gap[-1], valid, pipeline.target.family)
            m.d.comb += Cat(window[each.line, each.older] for each in same).eq(older)
        return window

    def _results(
        self, m: Module, station: Station, window: Mapping[tuple[Line, Offset], Value], sync: Value
    ) -> dict[Line, Sequence[Value]]:
        """For each array that it writes, each lane's value."""
        stage, lanes, library = station.stage, self._pipeline.lanes, self._library

        def leaf(node: Any, lane: int) -> Value:
            if isinstance(node, g.Constant):
                return Const(int(node.bits), node.type.width)
            if node not in stage.taps:
                return self._held[node]
            array, offset, part = stage.taps[node]
            place, own = beat_of(offset, lane, lanes)
            parts = self._pipeline.stencil.arrays[array].parts
            return window[array, place].word_select(own * parts + part, node.type.width)

        if not station.scheduled:
            return {
                array: [Cat(leaf(each, lane) for each in parts) for lane in range(lanes)]
                for array, parts in stage.values.items()
            }
        datapath, items, parameters = station.scheduled
        definition = library.define("point", lambda: Fca(datapath, library), stage, keep=True)
        ports = list(
            zip((*datapath.items, *datapath.parameters), (*items, *parameters), strict=True)
        )
        results: dict[Line, Any] = {each: [] for each in stage.values}
        for lane in range(lanes):
            inputs = {input_port(port): Signal(port.width, name="operand") for port, _ in ports}
            m.d.comb += [inputs[input_port(port)].eq(leaf(node, lane)) for port, node in ports]
            names = map(output_port, range(len(stage.roots)))
            outputs = {
                e: Signal.like(getattr(definition.component, e), name="result") for e in names
            }
            given = iter(outputs.values())
            for array, parts in stage.values.items():
                results[array].append(Cat(_sized(m, next(given), e.type.width) for e in parts))
            phases = {"sync": sync} if datapath.has_phases else {}
            m.submodules[f"fca_{lane}"] = library.instance(definition, inputs | phases, outputs)
        return results

    def _merged(
        self,
        m: Module,
        station: Station,
        window: Mapping[tuple[Line, Offset], Value],
        results: Mapping[Line, Sequence[Value]],
        is_due: Value,
    ) -> dict[Line, Value]:
        pipeline, box = self._pipeline, station.stage.box
        zero, lines = (0,) * len(station.lag), {}
        old = {each: self._beside(m, window[each, zero], station) for each in station.passing}
        for line in station.leaving:
            value = Cat(results[line]) if line in results else old[line]
            if line in results and line in old:
                mask = old[box] if box else Const((1 << pipeline.lanes) - 1)
                value = Cat(
                    Mux(is_due & mask[lane], new, old[line].word_select(lane, len(new)))
                    for lane, new in enumerate(results[line])
                )
            lines[line] = delayed(m, value)
        return lines

    def _beside(self, m: Module, value: Value, station: Station) -> Value:
        """As late as the FCAs' results."""
        pieces = in_lut_ram(self._pipeline.target.family, len(value), station.computing)
        for piece in pieces:
            value = through_lut_ram(m, value, piece, Const(1))
        return delayed(m, value, station.computing - sum(pieces))


def _sized(m: Module, value: Value, width: int) -> Signal:
    sized = Signal(width, name="sized")
    m.d.comb += sized.eq(value)
    return sized


def _line_buffer(m: Module, value: Value, valid: Value, newest: Value, back: Value) -> Value:
    """While `valid`, what `value` was `back + LEAST_DELAY` valid cycles ago."""
    m.submodules += (memory := collision_free_memory(len(value), 1 << len(back)))
    write, read = memory.write_port(), memory.read_port()
    oldest, result = (Signal(len(e), name="line", reset_less=True) for e in (back, value))
    with m.If(valid):
        m.d.sync += [oldest.eq(newest - back), result.eq(read.data)]
    m.d.comb += [write.addr.eq(newest), write.data.eq(value), write.en.eq(valid)]
    m.d.comb += [read.addr.eq(oldest), read.en.eq(valid)]
    return result


class _Sweep:
    """Walks the grid, after `lead` beats outside it, and on until the pass ends.

    Its `notes` say of each beat which points are in the `boxes`, and for each of the `movers` the
    `lane` of the array's next element in the mover's own beats and whether one of those `moves`.
    """

    def __init__(
        self,
        m: Module,
        pipeline: StencilPipeline,
        size: Callable[[Index], Value],
        start: Value,
        lead: Index,
        strips: Strips | None,
        movers: Sequence[Mover],
        boxes: Sequence[Box] = (),
    ) -> None:
        self._m, self._size, self._lanes = m, size, pipeline.lanes
        within, arrays = log2(pipeline.lanes), pipeline.stencil.arrays
        lasts = [size(each - 1) for each in pipeline.grid]
        self._place = [Signal(len(each), name="place") for each in lasts]
        #: Within the arrays. It differs from the place in a strip.
        self._at = list(self._place)
        left, ahead = (Signal(len(size(e)), name="left") for e in (pipeline.pass_beats, lead))
        is_running, is_ahead, is_past = Signal(), Signal(), Signal()
        shapes = list(dict.fromkeys(arrays[pipeline.movers[each]].shape for each in movers))

        is_moved, ends_run = ~is_ahead & ~is_past, left == 1
        if strips:
            self._at[1] = Signal(max(len(strips.origin), len(lasts[1])) + 1, name="at")
            is_moved &= strips.has(self._place[1], any(each.is_write for each in movers))
            ends_run = Cat(a == b for a, b in zip(self._place[1:], lasts[1:], strict=True)).all()

        counts = data.ArrayLayout(within + 1, len(shapes))
        masks = data.ArrayLayout(pipeline.lanes, len(boxes))
        flags = {"is_last": 1, "ends_run": 1}
        counted = SkidBuffer(data.StructLayout({"counts": counts, "masks": masks, **flags}))
        m.submodules += counted
        m.d.comb += [counted.input.valid.eq(is_running), counted.input.p.is_last.eq(left == 1)]
        m.d.comb += counted.input.p.ends_run.eq(ends_run)
        for count, shape in zip(counted.input.p.counts, shapes, strict=True):
            is_inside = is_moved & self._is_before(shape).all()
            m.d.comb += count.eq(Mux(is_inside, self._before(shape[-1]), 0))
        for mask, (starts, ends) in zip(counted.input.p.masks, boxes, strict=True):
            is_inside = ~self._is_before(starts).any() & self._is_before(ends).all()
            first, last = (lowest(self._before(e[-1]), pipeline.lanes) for e in (starts, ends))
            m.d.comb += mask.eq(Mux(is_inside, last & ~first, 0))

        steps = fire(counted.input)
        with m.If(steps):
            m.d.sync += [left.eq(left - 1), is_running.eq(left != 1)]
            m.d.sync += [ahead.eq(ahead - 1), is_ahead.eq(is_ahead & (ahead != 1))]
        moves = steps & ~is_ahead
        for place, last in reversed(list(zip(self._place, lasts, strict=True))):
            with m.If(moves):
                m.d.sync += place.eq(Mux(place == last, 0, place + 1))
                if strips and place is self._place[1]:
                    m.d.sync += self._at[1].eq(Mux(place == last, strips.origin, self._at[1] + 1))
            moves = wire(m, moves & (place == last), "wraps")
        with m.If(moves):
            m.d.sync += is_past.eq(1)
        with m.If(start):
            m.d.sync += [is_running.eq(1), is_past.eq(0), is_ahead.eq(size(lead).any())]
            m.d.sync += [left.eq(size(pipeline.pass_beats)), ahead.eq(size(lead))]
            m.d.sync += [place.eq(0) for place in self._place]
            m.d.sync += [self._at[1].eq(strips.origin)] if strips else []

        turns = data.ArrayLayout(data.StructLayout({"lane": within, "moves": 1}), len(shapes))
        noted = SkidBuffer(data.StructLayout({"turns": turns, "masks": masks, "is_last": 1}))
        m.submodules += noted
        given, note = counted.output.p, noted.input.p
        m.d.comb += [
            noted.input.valid.eq(counted.output.valid),
            counted.output.ready.eq(noted.input.ready),
            Cat(note.masks, note.is_last).eq(Cat(given.masks, given.is_last)),
        ]
        for turn, count in zip(note.turns, given.counts, strict=True):
            lane = Signal(within)
            end = wire(m, lane + count, "end")
            if not pipeline.is_ragged:
                moves = count.any()
            elif movers[0].is_write:
                moves = (end >= pipeline.lanes) | given.ends_run & lane.any()
            else:
                moves = (end > pipeline.lanes) | count.any() & ~lane.any()
            m.d.comb += [turn.lane.eq(lane), turn.moves.eq(moves)]
            with m.If(start | fire(noted.input)):
                m.d.sync += lane.eq(Mux(start | given.ends_run, 0, end))
        self.notes = noted.output
        self.turns = {
            each: self.notes.p.turns[shapes.index(arrays[pipeline.movers[each]].shape)]
            for each in movers
        }

    def _is_before(self, corner: Sequence[Index]) -> Value:
        """Along each axis but the last."""
        return Cat(at < self._size(n) for at, n in zip(self._at[:-1], corner, strict=False))

    def _before(self, column: Index) -> Value:
        """How many of the beat's points are."""
        within, at, bound = log2(self._lanes), self._at[-1], self._size(column)
        whole, rest = bound[within:], bound[:within]
        return wire(self._m, Mux(at < whole, self._lanes, Mux(at == whole, rest, 0)), "before")


class _Control:
    def __init__(
        self, m: Module, pipeline: StencilPipeline, setup: Setup, library: Library
    ) -> None:
        self._m, self._pipeline, self._setup, self._library = m, pipeline, setup, library
        self._start, self.is_busy = Signal(name="pass_starts"), Signal(name="is_busy")
        self._enters, self._leaves = Signal(name="enters"), Signal(name="leaves")
        total = self._size(pipeline.trips) if pipeline.stencil.loop else Const(1)
        left, is_ending = Signal(len(total), name="trips_left"), Signal()
        is_last = delayed(m, left <= pipeline.depth)
        trips = delayed(m, Mux(is_last, left, pipeline.depth))[: pipeline.depth.bit_length()]

        if counter := pipeline.stencil.counter:
            self._first_trip = Signal(counter.type.width, name="first_trip")
        self._strips = strips = Strips(m, pipeline, self._size) if pipeline.window else None
        lines, sync = self._read()
        has_ended = self._write(*self._trips(lines, sync, trips))
        # The next pass reads what this one wrote.
        writers = [link.idle for mover, link in setup.links.items() if mover.is_write]
        writers += [~each for each in strips.asking] if strips else []
        is_over = wire(m, is_ending & Cat(writers).all(), "pass_is_over")
        m.d.sync += is_ending.eq(has_ended | is_ending & ~is_over)
        is_swept, is_home = is_over & strips.is_last if strips else is_over, Const(1)
        if strips:
            m.d.comb += strips.restarts.eq(setup.start | is_swept)
            m.d.comb += strips.advances.eq(is_over & ~strips.is_last)
        if strips and pipeline.shadows:
            # If the last trips leave the arrays in their shadows, a sweep of none brings them back.
            is_home = strips.is_flipped | strips.is_only
            with m.If(is_swept):
                m.d.sync += strips.is_flipped.eq(~is_home)
        is_done = wire(m, is_swept & is_last & is_home, "is_done")
        goes_on = setup.start | is_over & ~is_done
        m.d.comb += self._start.eq(strobe_after(m, goes_on, SETTLING if strips else 1))
        with m.If(is_swept):
            m.d.sync += [left.eq(Mux(is_last, 0, left - pipeline.depth)), self.is_busy.eq(~is_done)]
        with m.If(setup.start):
            m.d.sync += [left.eq(total), self.is_busy.eq(1)]
        if counter:
            first, following = self._size(pipeline.first_trip), self._first_trip + pipeline.depth
            with m.If(setup.start | is_swept):
                m.d.sync += self._first_trip.eq(Mux(setup.start, first, following))

    def _size(self, number: Index) -> Value:
        if number.atoms:
            return self._setup.registers[self._pipeline.sizes[number]]
        return Const(number.offset, max(1, number.offset.bit_length()))

    def _ring(self, mover: Mover) -> Any:
        pipeline, array = self._pipeline, self._pipeline.movers[mover]
        setup = self._setup._replace(start=self._start)
        if self._strips:
            return self._strips.ring(setup, mover)
        address, count = (
            setup.registers[pipeline.addresses[array]],
            self._size(pipeline.count_of(array)),
        )
        return whole_array(self._m, setup, mover, pipeline.beats[mover], address, count)

    def _read(self) -> tuple[dict[Line, Value], Value]:
        """Gives the lines, a cycle after their beat enters, and the FCAs' `sync` with them."""
        m, pipeline, enters = self._m, self._pipeline, self._enters
        movers = [each for each in pipeline.movers if not each.is_write]
        boxes = pipeline.boxes
        sweep = _Sweep(m, pipeline, self._size, self._start, ZERO, self._strips, movers, boxes)
        lines: dict[Line, Value] = dict(zip(boxes, sweep.notes.p.masks, strict=True))
        missing, everything = [], Const((1 << pipeline.lanes) - 1)
        for mover in movers:
            array, beats, turn = pipeline.movers[mover], self._ring(mover), sweep.turns[mover]
            missing.append(turn.moves & ~beats.valid)
            m.d.comb += beats.ready.eq(enters & turn.moves)
            size, width = 8 * pipeline.point_bytes(array), pipeline.bits_of(array) // pipeline.lanes
            lines[array] = Cat(beats.p[k * size :][:width] for k in range(pipeline.lanes))
            if pipeline.is_ragged:
                held = Signal(len(lines[array]), name="held", reset_less=True)
                with m.If(beats.ready):
                    m.d.sync += held.eq(lines[array])
                is_new = Mux(turn.lane.any(), lowest(turn.lane, pipeline.lanes), everything)
                both = by_lane(is_new, lines[array], held)
                lines[array] = turned_by(m, both, turn.lane, -width)

        under_way, phase = Signal(range(pipeline.queue_depth + 1)), Signal(range(pipeline.fold))
        m.d.sync += [under_way.eq(under_way + enters - self._leaves)]
        m.d.sync += phase.eq(increment_mod(phase, pipeline.fold))
        has_room = (under_way != pipeline.queue_depth) & (phase == 0)
        m.d.comb += enters.eq(sweep.notes.valid & has_room & ~Cat(missing).any())
        m.d.comb += sweep.notes.ready.eq(enters)
        sync = delayed(m, phase == -SYNC_LEAD % pipeline.fold)
        return {line: delayed(m, value) for line, value in lines.items()}, sync

    def _trips(
        self, lines: Mapping[Line, Value], sync: Value, trips: Value
    ) -> tuple[dict[Line, Value], Value]:
        m, pipeline, library = self._m, self._pipeline, self._library
        definition = library.define("trip", lambda: Trip(pipeline, library), pipeline, keep=True)
        trip: Any = definition.component
        values = {"valid": strobe_after(m, self._enters), "sync": sync, "trips": trips}
        values |= {f"line_{k}": lines[each] for k, each in enumerate(trip.taken)}
        for key, name in trip.settings.items():
            if key is pipeline.stencil.counter:
                values[name] = self._first_trip
            elif isinstance(key, Variable):
                values[name] = self._setup.registers[key]
            else:
                back = self._size(pipeline.length_of(key) - LEAST_DELAY)
                values[name] = _sized(m, back, log2(pipeline.capacities[key]))
        names = [each[4:] for each in trip.signature.members if each.startswith("out_")]
        for number in range(pipeline.depth):
            outputs = {name: Signal.like(getattr(trip, f"out_{name}"), name=name) for name in names}
            m.submodules[f"trip_{number}"] = library.instance(
                definition,
                {f"in_{name}": each for name, each in values.items()},
                {f"out_{name}": each for name, each in outputs.items()},
            )
            values = dict(outputs)
        # The trips have no reset. No beat of this job comes as early as those of an aborted one.
        age = Signal(range(pipeline.latency + 1))
        m.d.sync += age.eq(age + (age != pipeline.latency))
        valid = values["valid"] & strobe_after(m, age == pipeline.latency)
        return {each: values[f"line_{k}"] for k, each in enumerate(trip.given)}, valid

    def _write(self, lines: Mapping[Line, Value], valid: Value) -> Value:
        """Gives a pulse with the pass's last beat."""
        m, pipeline, leaves = self._m, self._pipeline, self._leaves
        movers = [each for each in pipeline.movers if each.is_write]
        given = {str(each): lines[pipeline.movers[each]] for each in movers}
        layout = data.StructLayout({name: len(value) for name, value in given.items()})
        m.submodules.queue = queue = Fifo(layout, pipeline.queue_depth)
        m.d.comb += [queue.input.valid.eq(valid), queue.input.p.eq(Cat(*given.values()))]
        sweep = _Sweep(m, pipeline, self._size, self._start, pipeline.lag, self._strips, movers)
        blocked = []
        for mover in movers:
            beats, turn, value = self._ring(mover), sweep.turns[mover], queue.output.p[str(mover)]
            size, width = len(beats.p) // pipeline.lanes, len(value) // pipeline.lanes
            if pipeline.is_ragged:
                turned = turned_by(m, value, turn.lane, width)
                held = Signal(len(value), name="held", reset_less=True)
                value = wire(m, by_lane(lowest(turn.lane, pipeline.lanes), held, turned), "filled")
                with m.If(leaves):
                    m.d.sync += held.eq(Mux(turn.moves, turned, value))
            blocked.append(turn.moves & ~beats.ready)
            m.d.comb += beats.valid.eq(leaves & turn.moves)
            for lane in range(pipeline.lanes):
                m.d.comb += beats.p.word_select(lane, size).eq(value.word_select(lane, width))
        m.d.comb += leaves.eq(queue.output.valid & sweep.notes.valid & ~Cat(blocked).any())
        m.d.comb += [queue.output.ready.eq(leaves), sweep.notes.ready.eq(leaves)]
        return leaves & sweep.notes.p.is_last
