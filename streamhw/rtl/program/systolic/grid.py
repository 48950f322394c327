"""The processing elements and their feeders. Every command moves on by one of them in a cycle."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.program.engines.systolic import Side, SystolicArray
from streamhw.ir.program.statements import GROUP
from streamhw.rtl.blocks import collision_free_memory, delayed, rotated_down
from streamhw.rtl.core.fca import Fca, input_port, output_port
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.streams import log2, wire

#: It goes with the left factors. `restarts` marks a group's first result, and `sync` is an FCA's.
TOKEN = data.StructLayout(dict.fromkeys(("valid", "restarts", "is_first", "is_last", "sync"), 1))
#: From a feeder's address to its factors.
FEEDING = 2


def word_layout(array: SystolicArray, side: Side) -> data.StructLayout:
    """The address, in each of a feeder's banks, of a group of one of its rows."""
    rows = array.capacity(side) // array.block
    return data.StructLayout({"group": log2(array.block // GROUP), "row": log2(rows), "half": 1})


def write_layout(array: SystolicArray, side: Side) -> data.StructLayout:
    """Its factors go to neighbouring banks of one feeder, or if `is_across` the other way round."""
    return data.StructLayout(
        {
            "valid": 1,
            "is_across": 1,
            "is_for_all": int(side.window > 0),
            "feeder": range(side.feeders),
            "bank": log2(GROUP),
            "word": word_layout(array, side),
            "factors": data.ArrayLayout(array.factor_bits, side.lanes),
        }
    )


def read_layout(array: SystolicArray, side: Side) -> data.StructLayout:
    """`mask` has the terms that count. The others are read as zeros.

    A window's group may begin in any `bank`, and the next feeder's begins `step` factors later.
    """
    windows = {"bank": log2(GROUP) * (side.window > 0), "step": range(side.window + 1)}
    return data.StructLayout({"word": word_layout(array, side), "mask": GROUP, **windows})


def drain_layout(array: SystolicArray) -> data.StructLayout:
    """Asks one row of elements for a result each, and takes a `part` of them."""
    left, right = array.sides
    return data.StructLayout(
        {
            "row": range(left.feeders),
            "part": range(right.feeders // right.lanes),
            "place": _place_bits(array),
        }
    )


def _place_bits(array: SystolicArray) -> int:
    return log2(array.left.share * array.right.share)


class ProcessingElement(wiring.Component):
    """One processing element. Each output is the input of its name, a cycle later.

    It adds each group to a total, in the order in which the groups come, and keeps the totals of a
    tile's last groups apart as results. One that is `asked` for joins `results` three cycles later.
    """

    def __init__(self, array: SystolicArray, library: Library) -> None:
        self._array, self._library = array, library
        widths = self.widths(array)
        members = {f"in_{name}": In(bits) for name, bits in widths.items()}
        super().__init__(members | {f"out_{name}": Out(bits) for name, bits in widths.items()})

    @staticmethod
    def widths(array: SystolicArray) -> dict[str, int]:
        factors = GROUP * array.factor_bits
        along = {"left": factors, "token": TOKEN.size, "asked": 1 + _place_bits(array)}
        return along | {"right": factors, "results": array.type.width}

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        array = self._array
        for name in ("left", "right", "token", "asked"):
            m.d.comb += getattr(self, f"out_{name}").eq(delayed(m, getattr(self, f"in_{name}")))
        token = TOKEN(self.out_token)
        totals, results = (
            collision_free_memory(array.type.width, 1 << _place_bits(array)) for _ in range(2)
        )
        m.submodules.totals, m.submodules.results = totals, results

        fetching = TOKEN(delayed(m, self.out_token, array.summing - 3))
        read = totals.read_port()
        m.d.comb += read.addr.eq(self._place(m, fetching))
        so_far = delayed(m, Mux(delayed(m, fetching.is_first, 2), 0, read.data))
        total = self._library.combine(m, array.adder, so_far, self._group(m, token.sync))

        nearly = TOKEN(delayed(m, Value.cast(fetching), array.adding + 2))
        place = self._place(m, nearly)
        for memory, is_due in ((totals, nearly.valid), (results, nearly.valid & nearly.is_last)):
            write = memory.write_port()
            m.d.comb += [
                write.en.eq(delayed(m, is_due)),
                write.addr.eq(place),
                write.data.eq(total),
            ]

        read = results.read_port()
        m.d.comb += read.addr.eq(self.out_asked[1:])
        own = delayed(m, Mux(delayed(m, self.out_asked[0]), read.data, 0))
        m.d.comb += self.out_results.eq(delayed(m, self.in_results | own))
        return m

    def _group(self, m: Module, sync: Value) -> Value:
        array, datapath = self._array, self._array.group
        m.submodules.group = group = Fca(datapath, self._library)
        for at, port in enumerate(datapath.items):
            factors = self.out_right if at % 2 else self.out_left
            factor = factors.word_select(at // 2, array.factor_bits)
            m.d.comb += getattr(group, input_port(port)).eq(factor)
        if datapath.has_phases:
            m.d.comb += group.sync.eq(sync)
        return delayed(m, getattr(group, output_port(0)), array.summing - datapath.latency)

    def _place(self, m: Module, token: Any) -> Value:
        """That of the token's total, a cycle later."""
        place = Signal(_place_bits(self._array), reset_less=True)
        with m.If(token.valid):
            m.d.sync += place.eq(Mux(token.restarts, 0, place + 1))
        return place


def add_feeders(m: Module, array: SystolicArray, side: Side, write: Any, read: Any) -> list[Value]:
    """Gives each one's factors: `FEEDING` cycles after `read` for the first, and so on."""
    factors = []
    for feeder in range(side.feeders):
        is_own = wire(
            m, write.valid & ((write.feeder == feeder) | write.is_for_all.any()), "is_own"
        )
        place = Cat(read.bank, read.word.group, read.word.row)
        is_among = write.valid & (write.feeder[log2(side.lanes) :] == feeder // side.lanes)
        is_among, mask, banks = wire(m, is_among, "is_among"), delayed(m, read.mask), []
        for bank in range(GROUP):
            memory = collision_free_memory(array.factor_bits, 1 << len(Value.cast(read.word)))
            m.submodules[f"{side.mover}_feeder_{feeder}_bank_{bank}"] = memory
            ports = memory.write_port(), memory.read_port()
            along = is_own & (write.bank[log2(side.lanes) :] == bank // side.lanes)
            lanes = (write.factors[each % side.lanes] for each in (feeder, bank))
            word = place[len(read.bank) :] + (read.bank > bank) if side.window else place
            m.d.comb += [
                ports[0].en.eq(_by_order(side, write, is_among & (write.bank == bank), along)),
                ports[0].addr.eq(write.word),
                ports[0].data.eq(_by_order(side, write, *lanes)),
                ports[1].addr.eq(Cat(word[: len(place) - len(read.bank)], read.word.half)),
            ]
            banks.append(ports[1].data)
        group = rotated_down(m, Cat(banks), delayed(m, read.bank), array.factor_bits)
        terms = (Mux(on, group.word_select(k, array.factor_bits), 0) for k, on in enumerate(mask))
        factors.append(delayed(m, Cat(terms)))
        following = Signal.like(read, reset_less=True)
        m.d.sync += following.eq(read)
        if side.window:
            word = following.word
            m.d.sync += Cat(following.bank, word.group, word.row).eq(place + read.step)
        write, read = write.shape()(delayed(m, Value.cast(write))), following
    return factors


def _by_order(side: Side, write: Any, across: Value, along: Value) -> Value:
    if len(side.orders) > 1:
        return Mux(write.is_across, across, along)
    return across if True in side.orders else along


def add_grid(
    m: Module,
    array: SystolicArray,
    library: Library,
    factors: Sequence[Sequence[Value]],
    token: Value,
    drain: Any,
) -> Value:
    """`token` comes with the first factors. The results follow `drain` by `array.draining` - 1."""
    lefts, rights = factors
    rights, widths = list(rights), ProcessingElement.widths(array)
    definition = library.define(
        "element", lambda: ProcessingElement(array, library), array, keep=True
    )
    results: list[Value] = [Const(0, array.type.width)] * len(rights)
    for row, left in enumerate(lefts):
        along = {"left": left, "token": token, "asked": Cat(drain.row == row, drain.place)}
        for column in range(len(rights)):
            inputs = along | {"right": rights[column], "results": results[column]}
            outputs = {name: Signal(bits, name=name) for name, bits in widths.items()}
            m.submodules[f"element_{row}_{column}"] = library.instance(
                definition,
                {f"in_{name}": each for name, each in inputs.items()},
                {f"out_{name}": each for name, each in outputs.items()},
            )
            rights[column], results[column] = outputs.pop("right"), outputs.pop("results")
            along = dict(outputs)
        token, drain = delayed(m, token), drain.shape()(delayed(m, Value.cast(drain)))

    lanes, part = array.right.lanes, delayed(m, drain.part, 3)
    beat: list[Value | None] = [None] * lanes
    for column, result in enumerate(results):
        earlier = beat[column % lanes]
        beat[column % lanes] = (
            result if earlier is None else Mux(part == column // lanes, result, earlier)
        )
        beat, part = [each if each is None else delayed(m, each) for each in beat], delayed(m, part)
    return Cat(beat)
