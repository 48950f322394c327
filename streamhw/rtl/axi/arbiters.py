"""Several masters on one port. They take turns by the burst, and are answered in order."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.axi.signatures import AxiRead, AxiWrite, describe_bursts, join
from streamhw.rtl.blocks import mux_tree
from streamhw.rtl.streams import Fifo


class _RoundRobinArbiter(wiring.Component):
    """Joins the masters at `ports` onto `axi`. Each has at most `bus.in_flight` bursts under way.

    An address takes one cycle, and at most one passes in two. Data and responses pass through
    multiplexers, in the order of the addresses, so one port's stall holds up the others. A single
    port is only wires.
    """

    def __init__(self, bus: BusOptions, count: int, signature: wiring.Signature) -> None:
        self._bus = bus
        self._count = count
        super().__init__({"ports": In(signature).array(count), "axi": Out(signature)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if self._count == 1:
            join(m, self.axi, wiring.flipped(self.ports[0]))
        else:
            self._share(m)
        return m

    def _share(self, m: Module) -> None:
        raise NotImplementedError

    def _each(self, name: str) -> list[Value]:
        return [getattr(port, name) for port in self.ports]

    def _take_turns(self, m: Module, channel: str, *orders: str) -> list[stream.Interface]:
        """Passes addresses on. Returns, under each name, the queue of whose they were."""
        valid, ready = (getattr(self.axi, channel + name) for name in ("valid", "ready"))
        asking = Cat(self._each(f"{channel}valid"))
        turn = Signal(range(self._count))
        is_taken = ~valid & asking.bit_select(turn, 1)
        describe_bursts(m, self.axi, channel, self._bus)
        self._tell(m, f"{channel}ready", turn, ~valid)
        with m.If(ready):
            m.d.sync += valid.eq(0)
        with m.If(is_taken):
            m.d.sync += valid.eq(1)
            for name in (f"{channel}addr", f"{channel}len"):
                m.d.sync += getattr(self.axi, name).eq(mux_tree(turn, self._each(name)))
        with m.If(~valid | ~asking.bit_select(turn, 1)):
            m.d.sync += turn.eq(_next_asking(turn, list(asking)))

        queues = [Fifo(turn.shape(), self._count * self._bus.in_flight) for _ in orders]
        for name, queue in zip(orders, queues, strict=True):
            m.submodules[name] = queue
            m.d.comb += [queue.input.valid.eq(is_taken), queue.input.p.eq(turn)]
        return [queue.output for queue in queues]

    def _tell(self, m: Module, name: str, whom: Value, strobe: Value) -> None:
        m.d.comb += [line.eq(strobe & (whom == k)) for k, line in enumerate(self._each(name))]

    def _answer(self, m: Module, channel: str, order: stream.Interface, *fields: str) -> Value:
        """Routes a channel to the port whose turn it is, and says when a word moves."""
        valid, ready = (getattr(self.axi, channel + name) for name in ("valid", "ready"))
        self._tell(m, f"{channel}valid", order.p, valid & order.valid)
        m.d.comb += ready.eq(order.valid & mux_tree(order.p, self._each(f"{channel}ready")))
        for name in fields:
            m.d.comb += [line.eq(getattr(self.axi, name)) for line in self._each(name)]
        return valid & ready


class ReadArbiter(_RoundRobinArbiter):
    """A round-robin arbiter for the channels AR and R."""

    def __init__(self, bus: BusOptions, count: int) -> None:
        super().__init__(bus, count, AxiRead(bus))

    def _share(self, m: Module) -> None:
        (order,) = self._take_turns(m, "ar", "order")
        arrives = self._answer(m, "r", order, "rdata", "rresp", "rlast")
        m.d.comb += order.ready.eq(arrives & self.axi.rlast)


class WriteArbiter(_RoundRobinArbiter):
    """A round-robin arbiter for the channels AW, W and B."""

    def __init__(self, bus: BusOptions, count: int) -> None:
        super().__init__(bus, count, AxiWrite(bus))

    def _share(self, m: Module) -> None:
        axi = self.axi
        sending, answering = self._take_turns(m, "aw", "sending", "answering")
        for name in ("wdata", "wstrb", "wlast"):
            m.d.comb += getattr(axi, name).eq(mux_tree(sending.p, self._each(name)))
        m.d.comb += axi.wvalid.eq(sending.valid & mux_tree(sending.p, self._each("wvalid")))
        self._tell(m, "wready", sending.p, sending.valid & axi.wready)
        m.d.comb += sending.ready.eq(axi.wvalid & axi.wready & axi.wlast)
        m.d.comb += answering.ready.eq(self._answer(m, "b", answering, "bresp"))


def _next_asking(turn: Value, asking: Sequence[Value]) -> Value:
    """The first after `turn`, going round, that asks."""
    first = turn
    for number, asks in reversed(list(enumerate(asking))):
        first = Mux(asks, number, first)
    later = first
    for number, asks in reversed(list(enumerate(asking))):
        later = Mux(asks & (turn < number), number, later)
    return later
