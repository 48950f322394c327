"""How an engine meets the rest of a program's hardware, and the movers that all of them share."""

from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import stream

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.plan import Beat, Engine, Mover
from streamhw.ir.program.indices import Variable
from streamhw.rtl.axi.signatures import Commands
from streamhw.rtl.blocks import one_hot
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.movers import ELEMENT_BITS, REQUEST, UPDATE
from streamhw.rtl.program.rows import Packer, Unpacker
from streamhw.rtl.streams import Words, log2, pipe


class Link:
    """What passes between the machine and one mover's AXI master."""

    def __init__(self, mover: Mover, bus: BusOptions) -> None:
        asked = (
            Commands(bus)
            if mover.is_burst
            else stream.Signature(UPDATE if mover.is_write else REQUEST)
        )
        moved = Words(bus.word_bytes) if mover.is_burst else stream.Signature(ELEMENT_BITS)
        self.requests: Any = asked.create(path=(str(mover), "requests"))
        self.data: Any = moved.create(path=(str(mover), "data"))
        self.idle = Signal(name=f"{mover}_idle")


class Setup(NamedTuple):
    #: A pulse, in the first cycle of each of its tasks.
    start: Value
    #: They hold from then until the task ends.
    registers: Mapping[Variable, Value]
    #: For each of its movers. Between tasks it must leave no request or word in them.
    links: Mapping[Mover, Link]
    word_bytes: int


@singledispatch
def hardware_of(engine: Engine, m: Module, setup: Setup, library: Library) -> Value:
    """Adds the engine to `m`, and says that it is busy from the cycle after `start`.

    It may stop saying so once it has asked for its last write.
    """
    raise TypeError(f"{engine.kind} has no hardware")


def ring_for(m: Module, setup: Setup, mover: Mover, beat: Beat, count: Value) -> Any:
    """For rows of so many elements, from each `start` on. Gives the beats' side."""
    link, kind = setup.links[mover], Packer if mover.is_write else Unpacker
    m.submodules[f"{mover}_rows"] = ring = kind(setup.word_bytes, [beat])
    m.d.comb += [
        ring.start.eq(setup.start),
        ring.count.eq(count),
        ring.shape.eq(1),
        link.requests.p.size.eq(count.shift_left(log2(beat.advance // beat.lanes))),
    ]
    pipe(m, *((ring.words, link.data) if mover.is_write else (link.data, ring.words)))
    return ring.beats


def whole_array(
    m: Module, setup: Setup, mover: Mover, beat: Beat, address: Value, count: Value
) -> Any:
    """Asks for it as one row at each `start`, and gives the beats' side of its ring."""
    requests = setup.links[mover].requests
    m.d.comb += requests.p.address.eq(address)
    m.d.sync += requests.valid.eq(setup.start | requests.valid & ~requests.ready)
    return ring_for(m, setup, mover, beat, count)


def share(m: Module, mover: Mover, link: Link, users: Sequence[tuple[Value, Link]]) -> None:
    """Joins a burst mover's `link` to that of whichever user's select is set."""
    m.d.comb += [each.idle.eq(link.idle) for _, each in users]
    for name in ("requests", "data")[: 1 + mover.is_write]:
        sink, sources = getattr(link, name), [(on, getattr(each, name)) for on, each in users]
        m.d.comb += sink.valid.eq(Cat(on & each.valid for on, each in sources).any())
        m.d.comb += sink.p.eq(one_hot((on, each.p) for on, each in sources))
        m.d.comb += [each.ready.eq(on & sink.ready) for on, each in sources]
    if not mover.is_write:
        m.d.comb += link.data.ready.eq(Cat(on & each.data.ready for on, each in users).any())
        for on, each in users:
            m.d.comb += [each.data.valid.eq(on & link.data.valid), each.data.p.eq(link.data.p)]
