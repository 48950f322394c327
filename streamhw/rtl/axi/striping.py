"""One wide AXI4 master as several narrow ones, each on a memory channel of its own."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import SKEW_WORDS, BusOptions
from streamhw.rtl.axi.signatures import ERROR_BIT, Axi, describe_bursts
from streamhw.rtl.streams import Fifo, log2


class Striper(wiring.Component):
    """Channel k holds the k-th part of every word of `inner`, from the address `bases[k]` on.

    Every channel makes the same bursts. Each has queues of its own, so one may lag by a refresh
    without holding the others up. They add two cycles each way.
    """

    def __init__(self, inner: BusOptions, port: BusOptions) -> None:
        self._inner, self._port = inner, port
        super().__init__(
            {
                "inner": In(Axi(inner)),
                "bases": In(port.address_bits).array(inner.channels),
                "ports": Out(Axi(port)).array(inner.channels),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inner, bus, count = self.inner, self._port, self._inner.channels
        within, bits = log2(bus.word_bytes), 8 * bus.word_bytes
        for way in ("ar", "aw"):
            word = getattr(inner, f"{way}addr")[within + log2(count) :]
            length = getattr(inner, f"{way}len")[: log2(bus.burst_words)]
            bursts = [
                Cat(length, (base[within:] + word)[: len(base) - within]) for base in self.bases
            ]
            heads = self._fork(m, way, bursts, 2 * bus.in_flight)
            for port, head in zip(self.ports, heads, strict=True):
                describe_bursts(m, port, way, bus)
                m.d.comb += getattr(port, f"{way}len").eq(head[: len(length)])
                m.d.comb += getattr(port, f"{way}addr")[within:].eq(head[len(length) :])

        parts = [
            Cat(
                inner.wdata.word_select(k, bits), inner.wstrb.word_select(k, bits // 8), inner.wlast
            )
            for k in range(count)
        ]
        for port, head in zip(self.ports, self._fork(m, "w", parts, SKEW_WORDS), strict=True):
            m.d.comb += Cat(port.wdata, port.wstrb, port.wlast).eq(head)

        words = [Cat(port.rresp[ERROR_BIT], port.rlast, port.rdata) for port in self.ports]
        heads = self._join(m, "r", words, SKEW_WORDS)
        answers = self._join(m, "b", [port.bresp[ERROR_BIT] for port in self.ports], bus.in_flight)
        m.d.comb += [
            inner.rresp[ERROR_BIT].eq(Cat(head[0] for head in heads).any()),
            inner.rlast.eq(heads[0][1]),
            inner.rdata.eq(Cat(head[2:] for head in heads)),
            inner.bresp[ERROR_BIT].eq(Cat(answers).any()),
        ]
        return m

    def _queues(self, m: Module, channel: str, given: Sequence[Value], depth: int) -> list[Fifo]:
        queues = [Fifo(len(each), depth) for each in given]
        for number, (queue, each) in enumerate(zip(queues, given, strict=True)):
            m.submodules[f"{channel}_{number}"] = queue
            m.d.comb += queue.input.p.eq(each)
        return queues

    def _fork(self, m: Module, channel: str, given: Sequence[Value], depth: int) -> list[Value]:
        queues, (valid, ready) = self._queues(m, channel, given, depth), _pair(self.inner, channel)
        m.d.comb += ready.eq(Cat(each.input.ready for each in queues).all())
        for queue, port in zip(queues, self.ports, strict=True):
            offered, taken = _pair(port, channel)
            m.d.comb += queue.input.valid.eq(valid & ready)
            m.d.comb += [offered.eq(queue.output.valid), queue.output.ready.eq(taken)]
        return [each.output.p for each in queues]

    def _join(self, m: Module, channel: str, given: Sequence[Value], depth: int) -> list[Value]:
        queues, (valid, ready) = self._queues(m, channel, given, depth), _pair(self.inner, channel)
        m.d.comb += valid.eq(Cat(each.output.valid for each in queues).all())
        for queue, port in zip(queues, self.ports, strict=True):
            offered, taken = _pair(port, channel)
            m.d.comb += queue.output.ready.eq(valid & ready)
            m.d.comb += [queue.input.valid.eq(offered), taken.eq(queue.input.ready)]
        return [each.output.p for each in queues]


def _pair(axi: Any, channel: str) -> tuple[Any, Any]:
    return getattr(axi, f"{channel}valid"), getattr(axi, f"{channel}ready")
