"""Joins the sequencer, the movers' streams and the FCAs, for whichever step is running."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Elaboratable, Module, Mux, Signal, Value
from amaranth.lib import data, stream

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.plan import (
    CARRY,
    COUNT,
    LOADER,
    STORER,
    Above,
    Beat,
    EngineTask,
    Field,
    Load,
    Mover,
    Position,
    ProgramPlan,
    Read,
    Save,
    Setting,
    Source,
    Stream,
    Task,
)
from streamhw.ir.program.indices import Variable
from streamhw.rtl.blocks import SYNC_LEAD, increment_mod, one_hot, strobe_after, tapped
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program import dataflow, fcas, stencils, systolic, transposer  # noqa: F401 (hardware)
from streamhw.rtl.program.engines import Link, Setup, hardware_of, share
from streamhw.rtl.program.movers import ELEMENT_BITS, UPDATE, RowCounter, Walker
from streamhw.rtl.program.reducer import Reducer
from streamhw.rtl.program.rows import Packer, Unpacker
from streamhw.rtl.program.sequencer import Sequencer
from streamhw.rtl.streams import Fifo, fire, log2, pipe, wire


class Machine(Elaboratable):
    """Runs the program once from reset. `failed` is the number of a check, in the cycle it fails.

    The FCAs run freely. A beat enters when all its operands are there and the queue of results has
    a place for it, so only the two ends ever stall.
    """

    def __init__(
        self,
        plan: ProgramPlan,
        bus: BusOptions,
        library: Library,
        registers: Mapping[Variable, Value],
    ) -> None:
        self._plan, self._bus, self._library, self._registers = plan, bus, library, registers
        self.links = {mover: Link(mover, bus) for mover in plan.movers}
        self.failed = Signal(range(len(plan.checks) + 1))
        self.has_ended = Signal()

    def elaborate(self, platform: Any) -> Module:
        m = self._m = Module()
        plan = self._plan
        self._sequencer = sequencer = Sequencer(m, plan, self._registers)
        self._active = {
            s.action: on for s, on in sequencer.states.items() if isinstance(s.action, Task)
        }
        self._start = wire(m, self._during(plan.tasks) & sequencer.is_new, "start")
        self._enters, self._sync = Signal(name="enters"), Signal(name="sync")
        self._leaves = Signal(name="leaves")
        #: Each is true while its part of a task is not finished.
        self._busy: list[Value] = [
            ~link.idle for mover, link in self.links.items() if mover.is_write
        ]
        self._windows: dict[Mover, Value] = {}
        #: The links and movers as the tasks have them.
        self._links, is_engaged = self._engines()
        self._movers = list(self._links)

        control = self._walker(None, self._start)
        lanes = self._chosen(lambda task: Const(task.lanes))
        row = RowCounter(
            m, sequencer.setting(Setting(None, "count")), lanes, self._start, self._enters
        )
        self._counts = [self._position(row, lanes), *control.counts]
        m.d.comb += control.points.ready.eq(self._enters & row.is_last)
        self._busy.append(control.points.valid)
        #: Of a sweep: whether the next beat is in its first row, and what the row before has left.
        self._is_first_row = Signal(name="is_first_row", reset_less=True)
        self._above = Signal(data.ArrayLayout(plan.fields.get(CARRY, 0), plan.lanes), name="above")
        is_ready = self._read(row.is_last)
        outputs, results = self._fcas()
        failed = self._queue(control, row, is_ready, results, outputs)
        is_done = self._access() | (self._during(plan.tasks) | is_engaged) & ~Cat(self._busy).any()
        steps = {step: outputs[step] for step in plan.steps if step.datapath}
        refused, has_ended = sequencer.run(steps, is_done)
        m.d.comb += [self.failed.eq(refused | failed), self.has_ended.eq(has_ended)]
        return m

    def _engines(self) -> tuple[dict[Mover, Link], Value]:
        """Gives the links that are left to the tasks, and whether an engine is at work."""
        m, plan, sequencer = self._m, self._plan, self._sequencer
        users: dict[Mover, list[tuple[Value, Link]]] = defaultdict(list)
        actives = []
        for number, engine in enumerate(plan.engines):
            steps = (
                on
                for step, on in sequencer.states.items()
                if isinstance(step.action, EngineTask) and step.action.engine is engine
            )
            actives.append(on := wire(m, Cat(steps).any(), f"engine_{number}_is_active"))
            links = {mover: Link(mover, self._bus) for mover in engine.beats}
            registers = {each: sequencer[each] for each in engine.registers.values()}
            setup = Setup(on & sequencer.is_new, registers, links, self._bus.word_bytes)
            m.submodules[f"engine_{number}"] = inner = Module()
            self._busy.append(hardware_of(engine, inner, setup, self._library))
            for mover, link in links.items():
                users[mover].append((on, link))
        own, is_engaged = dict(self.links), wire(m, Cat(actives).any(), "is_engaged")
        for mover, sharing in users.items():
            del own[mover]
            if plan.streams_of(mover):
                own[mover] = Link(mover, self._bus)
                sharing.append((~is_engaged, own[mover]))
            share(m, mover, self.links[mover], sharing)
        return {mover: own[mover] for mover in plan.movers if mover in own}, is_engaged

    def _during(self, tasks: Iterable[Task]) -> Value:
        return Cat(self._active[task] for task in tasks).any()

    def _chosen(self, value: Callable[[Task], Value | None]) -> Signal:
        pairs = ((on, value(task)) for task, on in self._active.items())
        return wire(self._m, one_hot((on, v) for on, v in pairs if v is not None), "chosen")

    def _streams(self, mover: Mover) -> dict[Task, Stream]:
        return self._plan.streams_of(mover)

    def _as(self, mover: Mover, *kinds: str) -> Value:
        """Whether the active task uses it for one of these."""
        tasks = (task for task, each in self._streams(mover).items() if each.kind in kinds)
        return wire(self._m, self._during(tasks), f"{mover}_is_{kinds[0]}")

    def _for_row(self, mover: Mover, rows: str) -> Value:
        """Whether the active task uses it for that row alone."""
        return self._during(t for t, each in self._streams(mover).items() if each.rows == rows)

    def _walker(self, mover: Mover | None, start: Value) -> Walker:
        m, setting = self._m, self._sequencer.setting
        levels = sum(each.mover == mover and each.name == "last" for each in self._plan.settings)
        m.submodules[f"{mover or 'control'}_walker"] = walker = Walker(levels)
        m.d.comb += [walker.start.eq(start), walker.first.eq(setting(Setting(mover, "start")))]
        for level in range(levels):
            m.d.comb += walker.lasts[level].eq(setting(Setting(mover, "last", level)))
            m.d.comb += walker.strides[level].eq(setting(Setting(mover, "stride", level)))
        return walker

    def _position(self, row: RowCounter, lanes: Value) -> Value:
        position = Signal(COUNT.width, reset_less=True)
        with self._m.If(self._start | self._enters):
            self._m.d.sync += position.eq(Mux(self._start | row.is_last, 0, position + lanes))
        return position

    def _rows(self, mover: Mover) -> Any:
        """Asks the mover for each row, and gives the beats' side of its ring."""
        m, link, setting = self._m, self._links[mover], self._sequencer.setting
        streams = self._streams(mover)
        beats = list(dict.fromkeys(map(Beat.of, streams.values())))
        start = self._start & self._during(streams)
        walker = self._walker(mover, start)
        ring = (Packer if mover.is_write else Unpacker)(self._bus.word_bytes, beats)
        m.submodules[f"{mover}_rows"] = ring
        shapes = (
            self._during(t for t, each in streams.items() if Beat.of(each) == b) for b in beats
        )
        m.d.comb += [
            link.requests.valid.eq(walker.points.valid),
            link.requests.p.address.eq(walker.points.p),
            link.requests.p.size.eq(setting(Setting(mover, "bytes"))),
            walker.points.ready.eq(link.requests.ready),
            ring.start.eq(start),
            ring.count.eq(setting(Setting(mover, "count"))),
            ring.shape.eq(Cat(shapes)),
        ]
        pipe(m, *((ring.words, link.data) if mover.is_write else (link.data, ring.words)))
        self._busy.append(walker.points.valid)
        return ring.beats

    # From memory to the FCAs.

    def _read(self, ends_row: Value) -> Value:
        """Says whether every operand of the next beat is there."""
        m = self._m
        readers = [mover for mover in self._movers if not mover.is_write]
        beats = {mover: self._rows(mover) for mover in readers if mover.is_burst}
        takes: dict[Mover, list[Value]] = {mover: [] for mover in readers}
        for mover in readers:
            if not mover.is_burst:
                beats[mover] = self._links[mover].data
                self._request(mover, beats, takes)
        missing = []
        for mover in readers:
            is_read = self._during(t for t, each in self._streams(mover).items() if each in t.reads)
            is_read &= self._is_first_row | ~self._for_row(mover, "first")
            moves_on = is_read & self._enters & (ends_row | ~self._as(mover, "row"))
            is_loading = self._acting(Load) if mover == LOADER else 0
            m.d.comb += beats[mover].ready.eq(Cat(*takes[mover], moves_on, is_loading).any())
            missing.append(is_read & ~beats[mover].valid)
            self._windows[mover] = beats[mover].p
        return ~Cat(missing).any()

    def _request(
        self, mover: Mover, beats: Mapping[Mover, Any], takes: Mapping[Mover, list[Value]]
    ) -> None:
        m, requests = self._m, self._links[mover].requests
        walker = self._walker(mover, self._start & self._as(mover, "element", "row"))
        m.d.comb += [
            requests.valid.eq(walker.points.valid),
            requests.p.address.eq(walker.points.p),
            walker.points.ready.eq(requests.ready),
        ]
        gathers = {
            t: each.offsets.mover for t, each in self._streams(mover).items() if each.offsets
        }
        for source in dict.fromkeys(gathers.values()):
            is_used, offsets = (
                self._during(t for t in gathers if gathers[t] == source),
                beats[source],
            )
            takes[source].append(is_used & requests.ready)
            with m.If(is_used):
                m.d.comb += [
                    requests.valid.eq(offsets.valid),
                    requests.p.address.eq(walker.first + offsets.p[:ELEMENT_BITS]),
                    requests.p.skip.eq(offsets.p[ELEMENT_BITS - 1]),
                ]
        if mover == LOADER:
            self._ask(LOADER, self._acting(Load))

    def _item(self, source: Source, width: int, lane: int) -> Value:
        if isinstance(source, Read):
            offset = source.offset + lane * source.stream.stride
            return self._windows[source.stream.mover][8 * offset :][:width]
        if isinstance(source, Position):
            return (self._counts[source.level] + (0 if source.level else lane))[:width]
        if isinstance(source, Above):
            return self._above[lane][source.bit :][:width]
        return self._sequencer[source]

    def _fcas(self) -> tuple[dict[Any, list[Value]], list[Value]]:
        """The first FCA's outputs, for it also serves the sequencer; and every lane's result."""
        m, plan, sequencer = self._m, self._plan, self._sequencer
        uses: dict[Any, fcas.Use] = {}
        for number, (step, on) in enumerate(sequencer.states.items()):
            if isinstance(task := step.action, Task):
                pairs = zip(task.items, task.datapath.items, strict=True)
                items = [self._item(source, port.width, 0) for source, port in pairs]
                parameters = [sequencer[each] for each in task.parameters]
                uses[task] = fcas.Use(
                    f"task_{plan.tasks.index(task)}", task.datapath, on, items, parameters
                )
            elif step.datapath:
                parameters = [sequencer[each] for each in step.parameters]
                uses[step] = fcas.Use(f"step_{number}_logic", step.datapath, on, (), parameters)
        outputs = dict(
            zip(
                uses,
                fcas.add_datapaths(m, self._library, [*uses.values()], self._sync),
                strict=True,
            )
        )
        results = [
            fcas.add_result(m, plan, [(t, on, outputs[t]) for t, on in self._active.items()])
        ]
        for lane in range(1, plan.lanes):
            width = min(task.lanes for task in plan.tasks if task.lanes > lane)
            make = lambda width=width: fcas.Lane(plan, width, self._library)  # noqa: E731
            definition = self._library.define("fca", make, width, keep=True)
            component: Any = definition.component
            inputs = {
                name: sequencer[each] if isinstance(each, Variable) else self._sized(each, lane)
                for name, each in component.inputs.items()
            }
            inputs["sync"] = self._sync
            inputs["active"] = Cat(self._active[task] for task in component.tasks)
            results.append(Signal(fcas.result_layout(plan), name=f"result_{lane}"))
            instance = self._library.instance(definition, inputs, {"result": results[-1]})
            m.submodules[f"fca_{lane}"] = instance
        return outputs, results

    def _sized(self, item: tuple[Source, int], lane: int) -> Value:
        port = Signal(item[1])
        self._m.d.comb += port.eq(self._item(*item, lane))
        return port

    def _queue(
        self, control: Walker, row: RowCounter, is_ready: Value, results: list[Value], outputs: Any
    ) -> Value:
        """Lets beats in, and queues what comes of them. Gives the number of a check that fails."""
        m, plan, enters = self._m, self._plan, self._enters
        note = data.StructLayout({"lanes": range(plan.lanes + 1), "ends_row": 1, "ends": 1})
        layout = data.ArrayLayout(fcas.layout_of(plan.queued_fields), plan.lanes)
        m.submodules.notes = notes = Fifo(note, plan.queue_depth)
        m.submodules.queue = queue = Fifo(max(1, layout.size), plan.queue_depth)
        under_way = Signal(range(plan.queue_depth + 1))
        m.d.sync += under_way.eq(under_way + enters - self._leaves)
        self._busy.append(under_way != 0)

        latencies = [(on, task.datapath.latency) for task, on in self._active.items()]
        comes_out = tapped(m, enters, latencies, clear=self._start)
        ends = Cat(control.ends)
        waits = self._carry(outputs) | self._interleave(row, ends[:1].any(), results)
        is_room = (under_way != plan.queue_depth) & ~waits
        is_last_term = self._chosen(
            lambda t: (
                ends[: t.reduction.levels].all() & (row.is_last | t.reduction.is_across)
                if t.reduction
                else ends[0]
                if any(each.rows == "last" for each in t.writes)
                else None
            )
        )
        # The FCAs keep their phase only by `sync`, so it goes on until the last beat is through.
        is_turn = self._turn(control.points.valid | (under_way != 0))
        m.d.comb += [
            enters.eq(control.points.valid & is_ready & is_room & is_turn),
            notes.input.valid.eq(enters),
            notes.input.p.lanes.eq(
                Mux(row.is_last, row.left, self._chosen(lambda task: Const(task.lanes)))
            ),
            notes.input.p.ends_row.eq(row.is_last),
            notes.input.p.ends.eq(is_last_term),
            queue.input.valid.eq(strobe_after(m, comes_out)),
            queue.input.p.eq(Cat(Value.cast(e)[: layout.elem_shape.size] for e in results)),
            queue.output.ready.eq(self._leaves),
            notes.output.ready.eq(self._leaves),
        ]
        lanes, beat = layout(queue.output.p[: layout.size]), notes.output.p
        mask = wire(m, Cat(beat.lanes > lane for lane in range(plan.lanes)), "mask")
        failed: Value = Cat()
        if Field("failed") in plan.fields:
            for lane in reversed(range(plan.lanes)):
                number = lanes[lane][fcas.field_name(Field("failed"))]
                failed = Mux(mask[lane] & number.any(), number, failed)
        self._write(queue.output.valid, lanes, beat, mask)
        return Mux(queue.output.valid, failed, 0)

    def _after(self, strobe: Value, cycles: Mapping[Task, int]) -> Value:
        """`strobe`, as much later as the active task has it. In other tasks it is never set."""
        delays = [(self._active[task], delay) for task, delay in cycles.items()]
        return tapped(self._m, strobe, delays, clear=self._start)

    def _carry(self, outputs: Any) -> Value:
        """Keeps the variables that go from point to point. Says when a beat must wait for them."""
        tasks = {t: t.feedback for t in self._plan.tasks if t.feedback and t.is_sequential}
        if not tasks:
            return Const(0)
        is_given = self._after(self._enters, {task: at.given for task, at in tasks.items()})
        for task in tasks:
            for output, value in zip(task.outputs, outputs[task], strict=True):
                if isinstance(output, Variable):
                    self._sequencer.write(output, self._active[task] & is_given, value)
        is_round = self._after(self._enters, {task: task.cycle - 1 for task in tasks})
        waits = Signal(name="is_carrying")
        self._m.d.sync += waits.eq((self._enters | waits) & ~is_round & self._during(tasks))
        return waits

    def _interleave(self, row: RowCounter, is_last_row: Value, results: list[Value]) -> Value:
        """Queues what goes from row to row of a sweep. Says when a beat must wait for it."""
        m, enters, is_first_row = self._m, self._enters, self._is_first_row
        tasks = {t: t.feedback for t in self._plan.tasks if t.feedback and t.is_interleaved}
        if not tasks:
            return Const(0)
        with m.If(self._start | enters & row.is_last):
            m.d.sync += is_first_row.eq(self._start | is_last_row)
        m.submodules.carries = carries = Fifo(self._above.shape().size, self._plan.sweep_beats)
        needs = wire(m, self._during(tasks) & ~is_first_row, "needs_a_carry")
        takes, leaves = enters & needs, enters & ~is_last_row
        m.d.comb += [
            carries.input.valid.eq(self._after(leaves, {t: e.given + 1 for t, e in tasks.items()})),
            carries.input.p.eq(Cat(each[fcas.field_name(CARRY)] for each in results)),
            carries.output.ready.eq(self._after(takes, {t: e.taken for t, e in tasks.items()})),
            self._above.eq(carries.output.p),
        ]
        # Those that will be at the head in time for a beat that enters now.
        due = Signal(range(self._plan.sweep_beats + 1), name="carries_due")
        m.d.sync += due.eq(due + self._after(leaves, {t: t.cycle - 1 for t in tasks}) - takes)
        return needs & (due == 0)

    def _turn(self, is_running: Value) -> Value:
        """Phase 0 of the fold, in which a beat may enter."""
        m, fold = self._m, self._plan.fold
        if fold == 1:
            return Const(1)
        phase = Signal(range(fold))
        m.d.sync += phase.eq(Mux(is_running, increment_mod(phase, fold), 0))
        m.d.comb += self._sync.eq(is_running & (phase == 0))
        return strobe_after(m, self._sync, SYNC_LEAD)

    # From the FCAs to memory.

    def _write(self, is_valid: Value, lanes: Any, beat: Any, mask: Value) -> None:
        m, plan = self._m, self._plan
        reducing = [task for task in plan.tasks if task.reduction]
        is_reducing, is_stored = wire(m, self._during(reducing), "is_reducing"), Signal()
        totals: Any = None
        m.d.comb += self._leaves.eq(is_stored)
        if reducing:
            totals = self._reduce(reducing, is_valid & is_reducing, lanes, beat, mask)
            m.d.comb += totals.results.ready.eq(is_stored)
            m.d.comb += self._leaves.eq(Mux(is_reducing, fire(totals.terms), is_stored))
            is_valid = Mux(is_reducing, totals.results.valid, is_valid)

        def of_lane(task: Task, mover: Mover, lane: int) -> Value:
            own = self._streams(mover)[task]
            if not task.reduction:
                value = lanes[lane][fcas.field_name(Field("data", mover))]
            else:
                parts = list(totals.results.p[lane])[: task.reduction.terms]
                parts = parts if len(task.writes) == 1 else [parts[task.writes.index(own)]]
                value = Cat(_bits(part, 8 * own.span // len(parts)) for part in parts)
            return _bits(value, 8 * own.span)

        blocked = []
        for mover in (each for each in self._movers if each.is_write):
            streams = self._streams(mover)
            given = one_hot(
                (self._active[task], Cat(of_lane(task, mover, k) for k in range(each.lanes)))
                for task, each in streams.items()
            )
            sink = self._rows(mover) if mover.is_burst else self._update(mover, lanes[0])
            is_used = self._during(streams) & (beat.ends | ~self._for_row(mover, "last"))
            m.d.comb += [
                sink.valid.eq(is_used & is_stored),
                (sink.p if mover.is_burst else sink.p.data).eq(given),
            ]
            blocked.append(is_used & ~sink.ready)
        m.d.comb += is_stored.eq(is_valid & ~Cat(blocked).any())

    def _reduce(
        self, tasks: list[Task], is_valid: Value, lanes: Any, beat: Any, mask: Value
    ) -> Reducer:
        m = self._m
        m.submodules.reducer = reducer = Reducer(tasks, self._library)
        terms = reducer.terms.p
        m.d.comb += [
            reducer.start.eq(self._start),
            reducer.active.eq(Cat(self._active[task] for task in tasks)),
            reducer.terms.valid.eq(is_valid),
            terms.mask.eq(mask),
            terms.ends_row.eq(beat.ends_row),
            terms.ends.eq(beat.ends),
        ]
        for lane, values in enumerate(terms.values):
            for channel, value in enumerate(values):
                m.d.comb += value.eq(lanes[lane][fcas.field_name(Field("term", channel))])
        for task in tasks:
            for channel, variable in enumerate(task.reduction.variables if task.reduction else ()):
                when = self._active[task] & reducer.results.valid
                self._sequencer.write(variable, when, reducer.results.p[0][channel])
        self._busy.append(~reducer.idle)
        return reducer

    def _update(self, mover: Mover, lane: Any) -> Any:
        """An element writer's side that takes data. The address is its walker's, or the FCA's."""
        m, requests, streams = self._m, self._links[mover].requests, self._streams(mover)
        walker = self._walker(mover, self._start & self._as(mover, "element"))
        sink = stream.Signature(UPDATE).create(path=(str(mover), "sink"))
        sizes = self._chosen(
            lambda task: Const(log2(streams[task].span)) if task in streams else None
        )
        m.d.comb += [
            walker.points.ready.eq(sink.valid),
            sink.p.address.eq(walker.points.p),
            sink.p.size.eq(sizes),
        ]
        if Field("address", mover) in self._plan.fields:
            address, enable = (
                lane[fcas.field_name(Field(name, mover))] for name in ("address", "enable")
            )
            with m.If(self._as(mover, "scatter")):
                m.d.comb += [sink.p.address.eq(address), sink.p.skip.eq(~enable)]
        pipe(m, sink, requests)
        if mover == STORER:
            saves = [
                (on, s.action)
                for s, on in self._sequencer.states.items()
                if isinstance(s.action, Save)
            ]
            self._ask(STORER, self._acting(Save))
            with m.If(self._acting(Save)):
                m.d.comb += requests.p.data.eq(self._sequencer.setting(Setting(STORER, "data")))
                m.d.comb += requests.p.size.eq(
                    one_hot((on, Const(log2(a.size))) for on, a in saves)
                )
        return sink

    # The sequencer's own loads and stores.

    def _acting(self, kind: type) -> Value:
        return Cat(
            on for s, on in self._sequencer.states.items() if isinstance(s.action, kind)
        ).any()

    def _ask(self, mover: Mover, is_acting: Value) -> None:
        """The mover is idle between steps, so it takes a request in a step's first cycle."""
        requests, setting = self._links[mover].requests, self._sequencer.setting
        with self._m.If(is_acting):
            self._m.d.comb += [
                requests.valid.eq(self._sequencer.is_new),
                requests.p.address.eq(setting(Setting(mover, "start"))),
                requests.p.skip.eq(setting(Setting(mover, "skip"))),
            ]

    def _access(self) -> Value:
        """Says when one is done."""
        done = []
        for step, on in self._sequencer.states.items():
            if isinstance(step.action, Load):
                loaded = self._links[LOADER].data
                self._sequencer.write(step.action.target, on, loaded.p)
                done.append(on & loaded.valid)
            elif isinstance(step.action, Save):
                done.append(on & self._links[STORER].idle)
        return Cat(done).any()


def _bits(value: Value, count: int) -> Value:
    return Cat(value, Const(0, max(0, count - len(value))))[:count]
