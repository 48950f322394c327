"""One kernel's core, made to look like any other: a row of results for each row of operands."""

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.chains.blueprint import Kind
from streamhw.chains.plan import ChainPlan
from streamhw.hardware.pieces import following
from streamhw.hardware.ports import Channel
from streamhw.hardware.top import Rtl
from streamhw.sim.transfer import beat_words, words_of
from streamhw.system.core import CorePorts
from streamhw.system.words import lowest, moves

_BOUNDS = data.StructLayout({"first": 32, "last": 32, "filled": 32})


class Socket(wiring.Component):
    """`held` stays as it is for a whole call.

    To an itemwise core, all its calls are one endless stream. Any other has one ordinary call in
    a job, which stays open from tile to tile. Its `parameters` and `finals` are the beats of its
    own channels, with each field padded to 32 bits.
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
            beat = row if unit.parts == 1 else row.word_select(part, len(row) // unit.parts)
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
        with m.If(moves(taken)):
            m.d.sync += [beat_in.eq(beat_in + 1), first.eq(bounds.first)]
            m.d.sync += last.eq(bounds.last + main.flush_beats)
        m.d.sync += beat_out.eq(beat_out + moves(given))
        is_due = beat_out != beat_in
        m.d.comb += given.valid.eq(is_due)
        if main.outputs:
            with m.If(is_due & (beat_out >= first) & (beat_out <= last)):
                m.d.comb += [given.valid.eq(core.out_valid), core.out_ready.eq(given.ready)]

    def _connect_channels(self, m: Module, core: Any) -> None:
        ports, writes, finals = self._rtl.ports, self.parameters, self.finals
        m.d.comb += [core.param_valid.eq(writes.valid), writes.ready.eq(core.param_ready)]
        m.d.comb += [getattr(core, port).eq(bits) for port, bits in _fields(ports.param, writes.p)]
        if self._unit.plan.finish:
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
            with m.If(moves(given)):
                m.d.sync += earlier.eq(row[len(output) :])


def _count_parts(m: Module, link: Any, parts: int) -> Value:
    if parts == 1:
        return Const(0)
    part = Signal(range(parts))
    with m.If(moves(link)):
        m.d.sync += part.eq(following(part, parts))
    return part


def _fields(channel: Channel, beat: Value) -> Iterator[tuple[str, Value]]:
    offset = 0
    for field in channel.fields:
        yield field.port, beat[offset : offset + field.bits]
        offset += 32 * words_of(field)
