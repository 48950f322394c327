"""Streams of packed bytes, and the small pieces that all streams are joined with."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out


def word_layout(word_bytes: int) -> data.StructLayout:
    return data.StructLayout({"data": 8 * word_bytes, "keep": word_bytes, "last": 1})


def Words(word_bytes: int) -> stream.Signature:
    """Packets of bytes. Only a `last` word may be short or empty, and it keeps its lowest bytes."""
    return stream.Signature(word_layout(word_bytes))


class StreamComponent(wiring.Component):
    """A component with two ports, the streams `input` and `output`."""

    def __init__(self, taken: ShapeLike, given: ShapeLike | None = None) -> None:
        given = taken if given is None else given
        super().__init__(
            {"input": In(stream.Signature(taken)), "output": Out(stream.Signature(given))}
        )


class PipelineRegister(StreamComponent):
    """Latency 1, a beat a cycle. A stall passes from `output` to `input` in the same cycle."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal(len(Value.cast(self.input.p)), reset_less=True)
        m.d.comb += self.input.ready.eq(self.output.ready | ~self.output.valid)
        m.d.comb += self.output.p.eq(held)
        with m.If(self.input.ready):
            m.d.sync += self.output.valid.eq(self.input.valid)
        with m.If(fire(self.input)):
            m.d.sync += held.eq(self.input.p)
        return m


class SkidBuffer(StreamComponent):
    """A pipeline register whose `ready` is registered too.

    Latency 1, a beat a cycle. In a stall it takes one more beat, and so holds two.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.stage = stage = PipelineRegister(self.input.p.shape())
        spare = Signal(len(Value.cast(self.input.p)), reset_less=True)
        is_full = Signal()
        m.d.comb += [
            self.input.ready.eq(~is_full),
            stage.input.valid.eq(is_full | self.input.valid),
            stage.input.p.eq(Mux(is_full, spare, self.input.p)),
        ]
        m.d.sync += is_full.eq(stage.input.valid & ~stage.input.ready)
        with m.If(~is_full):
            m.d.sync += spare.eq(self.input.p)
        pipe(m, stage.output, self.output)
        return m


class Fifo(StreamComponent):
    """Holds at least `depth` beats. Latency 2, a beat a cycle; `input` stalls only when full."""

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._depth = max(2, depth)
        super().__init__(shape)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Its memory holds one entry fewer than its depth.
        fifo = SyncFIFOBuffered(width=len(Value.cast(self.input.p)), depth=self._depth + 1)
        m.submodules.fifo = fifo
        pipe(m, self.input, fifo.w_stream)
        pipe(m, fifo.r_stream, self.output)
        return m


def fire(link: stream.Interface) -> Value:
    return link.valid & link.ready


def pipe(m: Module, source: stream.Interface, sink: stream.Interface) -> None:
    m.d.comb += [sink.p.eq(source.p), sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def through(m: Module, source: stream.Interface, **filters: StreamComponent) -> stream.Interface:
    """Adds the filters to `m` under their names, one behind the other."""
    for name, each in filters.items():
        m.submodules[name] = each
        pipe(m, source, each.input)
        source = each.output
    return source


def rewritten(m: Module, source: stream.Interface, shape: ShapeLike, **fields: Value) -> Any:
    """The same stream with another payload."""
    link = stream.Signature(shape).create(path=("link",))
    m.d.comb += [link.valid.eq(source.valid), source.ready.eq(link.ready)]
    m.d.comb += [link.p[name].eq(value) for name, value in fields.items()]
    return link


def wire(m: Module, value: Value, name: str) -> Signal:
    """Amaranth builds an expression anew for each use, and a signal once."""
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def lowest(count: Value, bits: int, step: int = 1) -> Value:
    """A mask of the groups of `step` that `count` reaches into."""
    return Cat(count > step * bit for bit in range(bits))


def total(terms: Sequence[Value]) -> Value:
    if len(terms) < 2:
        return terms[0] if terms else Const(0)
    middle = len(terms) // 2
    return total(terms[:middle]) + total(terms[middle:])


def popcount(mask: Value) -> Value:
    return total(list(mask))


def scaled(value: Value, factor: int) -> Value:
    """By adding, so that the shell takes no DSP block from the kernel."""
    return total([value.shift_left(bit) for bit in range(factor.bit_length()) if factor >> bit & 1])


def log2(power: int) -> int:
    return power.bit_length() - 1
