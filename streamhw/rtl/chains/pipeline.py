"""A call's way from the scratchpad through a kernel's core and back."""

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.chains.plan import ChainPlan
from streamhw.compiler.interface.ports import Channel, beat_words, words_of
from streamhw.rtl.blocks import delayed, increment_mod, mux_tree
from streamhw.rtl.chains.state import ChainState
from streamhw.rtl.core.component import CorePorts
from streamhw.rtl.core.top import Rtl
from streamhw.rtl.streams import PipelineRegister, fire, lowest
from streamhw.runtime.calls import Kind
from streamhw.runtime.instructions import Op

_BOUNDS = data.StructLayout({"first": 32, "last": 32, "filled": 32})


class KernelAdapter(wiring.Component):
    """Connects one kernel's core to the scratchpad.

    Each transfer on `rows` brings a row on every one of `operands`, and one transfer on `results`
    answers it, in order. `held` must not change during a call. To an itemwise core, all its calls
    are one endless stream. Any other has one call in a job, which stays open from tile to tile;
    `parameters` and `finals` are the beats of its own channels, each field padded to 32 bits.
    """

    def __init__(self, chain: ChainPlan, number: int, rtl: Rtl) -> None:
        self._unit = chain.units[number]
        self._rtl = rtl
        #: The payload of `rows`, one signal for each operand.
        self.operands = [Signal(port.row_bits) for port in chain.scratchpad.ports_of[number]]
        banks = chain.scratchpad.banks_of[number]
        results = data.StructLayout({f"result{at}": bank.row_bits for at, bank in enumerate(banks)})
        super().__init__(
            {
                "rows": In(stream.Signature(0)),
                "held": In(8 * self._unit.held_bytes),
                "results": Out(stream.Signature(results)),
                "parameters": In(stream.Signature(32 * beat_words(rtl.ports.param))),
                "finals": Out(stream.Signature(32 * beat_words(rtl.ports.outputs[-1]))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        unit = self._unit
        taken, given = (stream.Signature(0).create(path=(name,)) for name in ("taken", "given"))
        values = dict(self._operands(m, taken))
        if unit.member.is_itemwise:
            values.update(self._held_parameters())
        core = self._core(m, values)
        if unit.member.is_itemwise:
            m.d.comb += [core.in_valid.eq(taken.valid), taken.ready.eq(core.in_ready)]
            m.d.comb += [given.valid.eq(core.out_valid), core.out_ready.eq(given.ready)]
            m.d.comb += core.in_keep.eq(-1)
        else:
            self._make_one_call(m, core, taken, given)
            self._connect_channels(m, core)
        outputs = [getattr(core, f"out_data_{at}") for at in range(len(unit.stream_results))]
        self._gather(m, given, outputs)
        return m

    def _core(self, m: Module, values: Mapping[str, Value]) -> Any:
        """Its other ports. Parameters, copied for every FCA, can be too wide for a signal."""
        fields = zip(self._unit.plan.main.inputs, self._rtl.ports.input.fields[2:], strict=True)
        lines = {field.port: values[node.name] for node, field in fields}
        members = CorePorts(self._rtl.ports).members
        lines |= {n: Signal(each.shape, name=n) for n, each in members.items() if n not in lines}
        ports = {f"{'o' if members[n].flow == Out else 'i'}_{n}": line for n, line in lines.items()}
        m.submodules.core = Instance(
            self._rtl.top, i_clk=ClockSignal(), i_rst=ResetSignal(), **ports
        )
        return SimpleNamespace(**lines)

    def _operands(self, m: Module, taken: Any) -> Iterator[tuple[str, Value]]:
        """Each row goes to the core in as many parts as its FCAs need."""
        unit = self._unit
        part = _count_parts(m, taken, unit.parts)
        m.d.comb += taken.valid.eq(self.rows.valid)
        m.d.comb += self.rows.ready.eq(taken.ready & (part == unit.parts - 1))
        for at, row in zip(unit.operands, self.operands, strict=True):
            width = len(row) // unit.parts
            beat = mux_tree(part, [row[k : k + width] for k in range(0, len(row), width)])
            yield unit.member.streams[at].name, beat

    def _held_parameters(self) -> Iterator[tuple[str, Value]]:
        offset = 0
        for port in self._unit.member.params:
            value = self.held[offset : offset + 8 * Kind.of(port).nbytes]
            offset += len(value)
            narrowed = value[::8] if port.dtype.kind == "b" else value
            yield port.name, narrowed.replicate(self._unit.plan.main.lanes)

    def _make_one_call(self, m: Module, core: Any, taken: Any, given: Any) -> None:
        """Beats outside the call's bounds pass the core by, and their results mean nothing."""
        main, bounds = self._unit.plan.main, _BOUNDS(self.held)
        beat_in, beat_out, first, last = (
            Signal(32, name=n) for n in ("in", "out", "first", "last")
        )
        is_inside = (beat_in >= bounds.first) & (beat_in <= bounds.last)
        filled = bounds.filled[: main.lanes.bit_length()]
        m.d.comb += [
            core.in_valid.eq(taken.valid & is_inside),
            taken.ready.eq(core.in_ready | ~is_inside),
            core.in_last.eq(beat_in == bounds.last),
            core.in_keep.eq(Mux(core.in_last, lowest(filled, main.lanes), -1)),
        ]
        with m.If(fire(taken)):
            m.d.sync += [beat_in.eq(beat_in + 1), first.eq(bounds.first)]
            m.d.sync += last.eq(bounds.last + main.flush_beats)
        m.d.sync += beat_out.eq(beat_out + fire(given))
        is_due = beat_out != beat_in
        m.d.comb += given.valid.eq(is_due)
        if main.outputs:
            with m.If(is_due & (beat_out >= first) & (beat_out <= last)):
                m.d.comb += [given.valid.eq(core.out_valid), core.out_ready.eq(given.ready)]

    def _connect_channels(self, m: Module, core: Any) -> None:
        ports, writes, finals = self._rtl.ports, self.parameters, self.finals
        m.d.comb += [core.param_valid.eq(writes.valid), writes.ready.eq(core.param_ready)]
        m.d.comb += [getattr(core, port).eq(bits) for port, bits in _fields(ports.param, writes.p)]
        if self._unit.plan.epilogue:
            m.d.comb += [finals.valid.eq(core.final_valid), core.final_ready.eq(finals.ready)]
            fields = _fields(ports.outputs[-1], finals.p)
            m.d.comb += [bits.eq(getattr(core, port)) for port, bits in fields]

    def _gather(self, m: Module, given: Any, outputs: Sequence[Value]) -> None:
        parts = self._unit.parts
        is_whole = _count_parts(m, given, parts) == parts - 1
        m.d.comb += self.results.valid.eq(given.valid & is_whole)
        m.d.comb += given.ready.eq(self.results.ready | ~is_whole)
        for at, output in enumerate(outputs):
            earlier = Signal(len(output) * (parts - 1), reset_less=True)
            row = Cat(earlier, output)
            m.d.comb += self.results.p[f"result{at}"].eq(row)
            with m.If(fire(given)):
                m.d.sync += earlier.eq(row[len(output) :])


def _count_parts(m: Module, link: Any, parts: int) -> Value:
    if parts == 1:
        return Const(0)
    part = Signal(range(parts))
    with m.If(fire(link)):
        m.d.sync += part.eq(increment_mod(part, parts))
    return part


def _fields(channel: Channel, beat: Value) -> Iterator[tuple[str, Value]]:
    offset = 0
    for field in channel.fields:
        yield field.port, beat[offset : offset + field.bits]
        offset += 32 * words_of(field)


class Issuer(wiring.Component):
    """Takes `calls` and their `held` words, and reads their rows into the adapters.

    It reads a row in every cycle, with no gap between calls, and offers it two cycles later.
    `begun` passes each call on at its first row. A call may begin while the one that makes its
    operand is still running: each row waits only for the same row of that call.
    """

    def __init__(self, state: ChainState, adapters: Sequence[KernelAdapter]) -> None:
        self._state = state
        self._adapters = adapters
        super().__init__(
            {
                "calls": In(stream.Signature(state.call)),
                "held": In(stream.Signature(state.held_word)),
                "begun": Out(stream.Signature(state.results)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, call = self._state, self.calls.p
        row = Signal.like(state.last_row, reset_less=False)
        lead = state.lead(Op.CALL, call.calls)
        may_read = Cat(
            self.calls.valid,
            state.has_done(Op.LOAD, call.loads),
            state.has_done(Op.STORE, call.stores),
            ~lead[-1] | lead.all() & (state.rows_written > row),
            self.begun.ready | row.any(),
        ).all()
        advances, reading = Signal(), Signal()
        m.d.comb += [
            reading.eq(may_read & advances),
            self.calls.ready.eq(reading & (row == state.last_row)),
            self.begun.valid.eq(reading & (row == 0)),
            *(self.begun.p[name].eq(call[name]) for name in state.results.members),
        ]
        with m.If(reading):
            m.d.sync += row.eq(Mux(self.calls.ready, 0, row + 1))

        def later(value: Value, stages: int, reset: bool = False) -> Value:
            with m.If(advances):
                return delayed(m, value, stages, reset=reset)

        operands = {}
        for number, port in enumerate(state.chain.scratchpad.ports):
            bank, slot = call[f"bank{number}"], call[f"operand{number}"]
            rows = [
                state.memories.read(m, each, reading & (bank == at), slot, row)
                for at, each in enumerate(port.banks, start=1)
            ]
            operands[port] = later(mux_tree(later(bank, 1), [Const(0, port.row_bits), *rows]), 1)
        valid, unit = later(reading, 2, reset=True), later(call.unit, 2)
        held, is_taken = self._gather_held(m), Signal()
        m.d.comb += [
            advances.eq(~valid | is_taken),
            held.ready.eq(is_taken & later(self.calls.ready, 2)),
        ]
        for number, adapter in enumerate(self._adapters):
            ports = state.chain.scratchpad.ports_of[number]
            m.d.comb += [
                *map(Signal.eq, adapter.operands, (operands[port] for port in ports)),
                adapter.held.eq(held.p),
                adapter.rows.valid.eq(valid & held.valid & (unit == number)),
            ]
        m.d.comb += is_taken.eq(Cat(fire(adapter.rows) for adapter in self._adapters).any())
        return m

    def _gather_held(self, m: Module) -> Any:
        """The next call's values are gathered while those of this one are in use."""
        count, word = max(self._state.chain.instructions.held_words), self.held.p
        words = [Signal.like(word.data, reset_less=True, name=f"held{at}") for at in range(count)]
        m.submodules.in_use = in_use = PipelineRegister(count * len(word.data))
        place = Signal(range(count))
        m.d.comb += [in_use.input.p.eq(Cat(words)), self.held.ready.eq(~in_use.input.valid)]
        with m.If(fire(in_use.input)):
            m.d.sync += in_use.input.valid.eq(0)
        with m.If(fire(self.held)):
            m.d.sync += [place.eq(Mux(word.last, 0, place + 1)), in_use.input.valid.eq(word.last)]
            for at, register in enumerate(words):
                with m.If(place == at):
                    m.d.sync += register.eq(word.data)
        return in_use.output


class Retirer(wiring.Component):
    """Writes the results of the calls that have `begun`, in order, a cycle after each row comes.

    A kernel that is early waits with its own.
    """

    def __init__(self, state: ChainState, adapters: Sequence[KernelAdapter]) -> None:
        self._state = state
        self._adapters = adapters
        super().__init__({"begun": In(stream.Signature(state.results))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, call, scratchpad = self._state, self.begun.p, self._state.chain.scratchpad
        for number, adapter in enumerate(self._adapters):
            m.d.comb += adapter.results.ready.eq(self.begun.valid & (call.unit == number))
        arrives = Cat(fire(adapter.results) for adapter in self._adapters).any()
        row = Signal.like(state.last_row, reset_less=False)
        m.d.comb += self.begun.ready.eq(arrives & (row == state.last_row))
        with m.If(arrives):
            m.d.sync += row.eq(Mux(self.begun.ready, 0, row + 1))

        # The write itself comes a cycle later, and the counts follow it.
        m.d.sync += state.rows_written.eq(row)
        ended = delayed(m, self.begun.ready, reset=True)
        m.d.sync += state.done[Op.CALL].eq(state.done[Op.CALL] + ended)
        for number, bank in enumerate(scratchpad.computed):
            writing: Value = Const(0)
            value: Value | None = None
            for unit, (adapter, banks) in enumerate(
                zip(self._adapters, scratchpad.banks_of, strict=True)
            ):
                if bank in banks:
                    own = adapter.results.p[f"result{banks.index(bank)}"]
                    value = own if value is None else Mux(call.unit == unit, own, value)
                    writing |= fire(adapter.results)
            slot, data = delayed(m, call[f"result{number}"]), delayed(m, value)
            state.memories.write(
                m, bank, delayed(m, writing, reset=True), slot, state.rows_written, data
            )
        return m
