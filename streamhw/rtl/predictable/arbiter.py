"""Shares main memory in time between a design's memory phases and other masters."""

from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.bus import COUNT_BITS, OTHER_ID_BITS, BusOptions
from streamhw.rtl.axi.signatures import Axi
from streamhw.rtl.predictable.schedule import TIME_BITS, BurstCosts
from streamhw.rtl.streams import scaled, total

#: Of another master: its most bursts under way in each direction.
MOST_IN_FLIGHT = 16
_GATED = ("arvalid", "arready", "awvalid", "awready")


class WindowHandshake(wiring.Signature):
    """Between the arbiter, whose view this is, and a master that works in phases.

    `begin` starts the windows with the three times, and `end` stops them. After `opens` the
    memory is the master's alone, until it says `done`. `closes` follows, never before that.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "begin": In(1),
                "lead": In(TIME_BITS),
                "window": In(TIME_BITS),
                "period": In(TIME_BITS),
                "end": In(1),
                "opens": Out(1),
                "done": In(1),
                "closes": Out(1),
                "windows": Out(COUNT_BITS),
                "late_cycles": Out(COUNT_BITS),
            }
        )


class WindowTimer(wiring.Component):
    """Times the windows: one `lead` + 1 cycles after `begin`, and then one in every `period`.

    Each closes `window` cycles later. Time stands still, and `late_cycles` counts, while a window
    is due but other masters are not `drained`, or should close but its phase is not done. So a
    schedule that is too tight costs time, and never a result. `is_reserved` holds from `opens` to
    `done`, and `until_next` counts down to the next window.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "phases": Out(WindowHandshake()),
                "drained": In(1),
                "is_running": Out(1),
                "is_reserved": Out(1),
                "until_next": Out(TIME_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        phases, until_next = self.phases, self.until_next
        window, period, until_close = (Signal(TIME_BITS, reset_less=True) for _ in range(3))
        is_open = Signal()
        is_due = self.is_running & ~is_open & (until_next == 0)
        is_over = is_open & (until_close[1:] == 0)
        is_late = is_due & ~self.drained | is_over & self.is_reserved
        m.d.comb += [
            phases.opens.eq(is_due & self.drained),
            phases.closes.eq(is_over & ~self.is_reserved),
        ]
        m.d.sync += [
            is_open.eq(phases.opens | is_open & ~phases.closes),
            self.is_reserved.eq(phases.opens | self.is_reserved & ~phases.done),
            phases.windows.eq(phases.windows + phases.opens),
            phases.late_cycles.eq(phases.late_cycles + is_late),
        ]
        with m.If(phases.opens):
            m.d.sync += [until_close.eq(window), until_next.eq(period - period.any())]
        with m.Elif(~is_late):
            m.d.sync += [
                until_close.eq(until_close - 1),
                until_next.eq(until_next - until_next.any()),
            ]

        with m.If(phases.end):
            m.d.sync += [self.is_running.eq(0), self.is_reserved.eq(0), is_open.eq(0)]
        with m.If(phases.begin):
            m.d.sync += [window.eq(phases.window), period.eq(phases.period)]
            m.d.sync += [until_next.eq(phases.lead), self.is_running.eq(1)]
            m.d.sync += [phases.windows.eq(0), phases.late_cycles.eq(0)]
        return m


class TdmArbiter(wiring.Component):
    """A time-division arbiter. It keeps the memory free for each window of `phases`.

    Other masters enter at `masters` and leave at `memory`, through wires but for the handshakes of
    their addresses. An address takes at least two cycles, and at most one passes in two. It stalls
    until its burst, and all that are under way, will be over before the next window even at their
    worst-case `costs`. A memory phase that is done early gives the rest of its window back.
    """

    def __init__(self, bus: BusOptions, others: int, costs: BurstCosts) -> None:
        self._costs = costs
        super().__init__(
            {
                "phases": Out(WindowHandshake()),
                "masters": In(Axi(bus, OTHER_ID_BITS)).array(others),
                "memory": Out(Axi(bus, OTHER_ID_BITS)).array(others),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        costs = self._costs
        m.submodules.windows = windows = WindowTimer()
        wiring.connect(m, wiring.flipped(self.phases), windows.phases)
        owed, room, price, paid = (
            Signal(range(costs.allowance + 1), name=name)
            for name in ("owed", "room", "price", "paid")
        )
        gates = [
            self._gate(m, f"{channel}{number}", channel, master, memory, price)
            for number, (master, memory) in enumerate(zip(self.masters, self.memory, strict=True))
            for channel in ("ar", "aw")
        ]
        for master, memory in zip(self.masters, self.memory, strict=True):
            _pass_through(m, master, memory)

        time_left = windows.until_next - costs.guard
        with m.If(windows.is_reserved | windows.is_running & (windows.until_next < costs.guard)):
            m.d.sync += room.eq(0)
        with m.Elif(windows.is_running & (windows.until_next < costs.guard + costs.allowance)):
            m.d.sync += room.eq(time_left)
        with m.Else():
            m.d.sync += room.eq(costs.allowance)

        admitting = _take_turns(m, gates, price, fits=owed + price <= room)
        m.d.sync += [
            paid.eq(total([gate.paying for gate in gates])),
            owed.eq(owed + Mux(admitting, price, 0) - paid),
        ]
        m.d.comb += windows.drained.eq(owed == 0)
        return m

    def _gate(
        self, m: Module, name: str, channel: str, master: Any, memory: Any, charged: Signal
    ) -> "_AddressGate":
        costs = self._costs
        valid, ready = getattr(master, f"{channel}valid"), getattr(memory, f"{channel}ready")
        admit, is_admitted = Signal(name=f"{name}_admit"), Signal(name=f"{name}_is_admitted")
        m.submodules[f"{name}_prices"] = prices = SyncFIFO(width=len(charged), depth=MOST_IN_FLIGHT)
        if channel == "ar":
            word, is_answered = costs.read_word, memory.rvalid & master.rready & memory.rlast
        else:
            word, is_answered = costs.write_word, memory.bvalid & master.bready
        m.d.comb += [
            getattr(memory, f"{channel}valid").eq(is_admitted),
            getattr(master, f"{channel}ready").eq(is_admitted & ready),
            prices.w_en.eq(admit),
            prices.w_data.eq(charged),
            prices.r_en.eq(is_answered),
        ]
        m.d.sync += is_admitted.eq(admit | is_admitted & ~ready)
        return _AddressGate(
            asks=valid & ~is_admitted & prices.w_rdy,
            price=scaled(getattr(master, f"{channel}len"), word) + (word + costs.burst),
            admit=admit,
            paying=Mux(is_answered & prices.r_rdy, prices.r_data, 0),
        )


@dataclass(frozen=True)
class _AddressGate:
    """One address channel of another master."""

    asks: Value
    price: Value
    admit: Signal
    #: The price of a burst that ends in this cycle, or 0.
    paying: Value


def _pass_through(m: Module, master: Any, memory: Any) -> None:
    for name, member in memory.signature.members.items():
        if name not in _GATED:
            ahead, behind = getattr(memory, name), getattr(master, name)
            m.d.comb += ahead.eq(behind) if member.flow == Out else behind.eq(ahead)


def _take_turns(m: Module, gates: list[_AddressGate], price: Signal, fits: Value) -> Value:
    """A gate keeps its turn until its burst fits, so short bursts cannot starve a long one."""
    turn = Signal(range(len(gates)))
    is_deciding = Signal()
    admitting = is_deciding & fits
    with m.If(admitting):
        m.d.sync += is_deciding.eq(0)
    with m.If(~is_deciding):
        # The last assignment wins: the first gate after the turn, or else the first of all.
        for only_later in (False, True):
            for number, gate in reversed(list(enumerate(gates))):
                with m.If(gate.asks & (turn < number) if only_later else gate.asks):
                    m.d.sync += [turn.eq(number), price.eq(gate.price), is_deciding.eq(1)]
    m.d.comb += Cat(gate.admit for gate in gates).eq(admitting << turn)
    return admitting
