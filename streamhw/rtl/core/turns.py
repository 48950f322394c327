"""Wide ports around a narrow array, each of whose pipelines serves several FCAs in turn.

A beat of the ports is `turns` beats of the array. The data is cut into slices, each with its own
count of the turns, so no select or enable is shared: a slice only hears that a beat has moved.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.schedule.plan import MOST_DIRECT_TURNS, SLICE_BITS, Plan
from streamhw.rtl.blocks import delayed, increment_mod, mux_tree
from streamhw.rtl.core.netlist import (
    Library,
    ModuleInstance,
    Net,
    StructuralModule,
    joined,
    literal,
)
from streamhw.util.integers import ceil_div

#: Beyond `MOST_DIRECT_TURNS`, so many multiplexers take turns, and each has as many cycles.
_INTERLEAVED = 4
#: The handshakes, by their names on the array's control unit.
_TO_THE_CORE = ("param__valid", "in_valid", "in_last", "out_ready")
_FROM_THE_CORE = ("param_ready", "in_ready", "out_valid", "out_last")


class TurnControl(wiring.Component):
    """The handshakes between the ports and the `array_*` channels.

    A beat is read while it is on offer, so it needs no registers, and is taken with its final turn.
    Results are offered two cycles after their final turn has left the array. Nothing of the next
    call enters until the last of them has moved.
    """

    def __init__(self, turns: int) -> None:
        self._turns = turns
        outer = dict.fromkeys(_TO_THE_CORE, In(1)) | dict.fromkeys(_FROM_THE_CORE, Out(1))
        inner = {f"array_{name}": member.flip() for name, member in outer.items()}
        super().__init__({**outer, **inner, "entering": Out(1), "leaving": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        is_closed = Signal()
        _, is_final = self._count(m, self.entering)
        m.d.comb += [
            self.array_param__valid.eq(self.param__valid & ~is_closed),
            self.param_ready.eq(self.array_param_ready & ~is_closed),
            self.array_in_valid.eq(self.in_valid & ~is_closed),
            self.array_in_last.eq(is_final & self.in_last),
            self.in_ready.eq(self.array_in_ready & is_final),
            self.entering.eq(self.array_in_valid & self.array_in_ready),
        ]

        is_first, is_final = self._count(m, self.leaving)
        is_held = self.out_valid & ~self.out_ready
        is_whole = delayed(m, self.leaving & is_final, reset=True)
        m.d.comb += [
            self.array_out_ready.eq(is_first | ~is_held),
            self.leaving.eq(self.array_out_valid & self.array_out_ready),
        ]
        m.d.sync += self.out_valid.eq(is_whole | is_held)
        with m.If(is_whole):
            m.d.sync += self.out_last.eq(is_closed)
        with m.If(self.out_valid & self.out_ready & self.out_last):
            m.d.sync += is_closed.eq(0)
        with m.If(self.leaving & self.array_out_last):
            m.d.sync += is_closed.eq(1)
        return m

    def _count(self, m: Module, step: Value) -> tuple[Signal, Signal]:
        """Whether the next step is the first of its turns, and whether it is the final one."""
        turn, is_first, is_final = Signal(range(self._turns)), Signal(init=1), Signal()
        with m.If(step):
            m.d.sync += [
                turn.eq(Mux(is_final, 0, turn + 1)),
                is_first.eq(is_final),
                is_final.eq(turn == self._turns - 2),
            ]
        return is_first, is_final


class Quartet(wiring.Component):
    """One of four. Kept whole it is a LUT6 a bit; within a tree Yosys spends two fifths more."""

    is_combinational = True

    def __init__(self, width: int) -> None:
        super().__init__({"choices": In(4 * width), "select": In(2), "chosen": Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(self.chosen)
        choices = [self.choices[k * width : (k + 1) * width] for k in range(4)]
        m.d.comb += self.chosen.eq(mux_tree(self.select, choices))
        return m


class Serialiser(wiring.Component):
    """Shows `wide[0]` on `narrow`, and after each `step` the next. All hold until the last step."""

    def __init__(self, width: int, turns: int, library: Library) -> None:
        self._library = library
        if turns > 4:
            self._quartet = library.define("quartet", partial(Quartet, width), key=width, keep=True)
        super().__init__({"wide": In(width).array(turns), "step": In(1), "narrow": Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        turns = len(self.wide)
        turn, choices = Signal(range(turns)), list(self.wide)
        with m.If(self.step):
            m.d.sync += turn.eq(increment_mod(turn, turns))
        select: Value = turn
        if turns > MOST_DIRECT_TURNS:
            place, is_late = turn[:2], Signal()
            with m.If(self.step):
                m.d.sync += is_late.eq((turn != turns - 1) & (is_late | place.all()))
            early, late = choices[:_INTERLEAVED], choices[_INTERLEAVED:]
            for k in range(_INTERLEAVED):
                row = Signal(range(ceil_div(len(late), _INTERLEAVED)), reset_less=True)
                m.d.sync += row.eq(Mux(is_late, row + (self.step & (place == k)), 0))
                early.append(_pipelined_mux(m, row, late[k::_INTERLEAVED]))
            select, choices = Cat(place, is_late), early
        if turns > 4:
            groups = [choices[k : k + 4] for k in range(0, len(choices), 4)]
            select, choices = select[2:], [self._one_of(m, select[:2], each) for each in groups]
        m.d.comb += self.narrow.eq(mux_tree(select, choices))
        return m

    def _one_of(self, m: Module, select: Value, group: Sequence[Value]) -> Value:
        if len(group) < 4:
            return mux_tree(select, group)
        chosen = Signal(len(self.narrow))
        inputs = {"choices": Cat(group), "select": select}
        m.submodules += self._library.instance(self._quartet, inputs, {"chosen": chosen})
        return chosen


def _pipelined_mux(m: Module, select: Value, choices: Sequence[Value]) -> Value:
    """For a `select` that has been steady for `_INTERLEAVED - 1` cycles."""
    bits = max(2, ceil_div(len(select), _INTERLEAVED - 1))
    for low in range(0, len(select), bits):
        groups = (choices[k : k + (1 << bits)] for k in range(0, len(choices), 1 << bits))
        choices = [delayed(m, mux_tree(select[low : low + bits], group)) for group in groups]
    return choices[0]


class Deserialiser(wiring.Component):
    """Puts `narrow` at each `step` into the next of `wide`, two cycles later.

    The first waits for the second, so that `wide` can still be read while the first arrives.
    """

    def __init__(self, width: int, turns: int) -> None:
        super().__init__({"narrow": In(width), "step": In(1), "wide": Out(width).array(turns)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        turn = Signal(range(len(self.wide)))
        value, step = delayed(m, self.narrow), delayed(m, self.step, reset=True)
        with m.If(step):
            m.d.sync += turn.eq(increment_mod(turn, len(self.wide)))
        with m.If(turn == 0):
            first = delayed(m, value)
        for number, each in enumerate(self.wide):
            with m.If(step & (turn == max(1, number))):
                held = delayed(m, value if number else first)
            m.d.comb += each.eq(held)
        return m


class Turns:
    """Places what stands between the ports of a core and its main array."""

    def __init__(self, top: StructuralModule, library: Library, plan: Plan, reset: Net) -> None:
        self._top, self._library, self._reset = top, library, reset
        self._array, self._turns = plan.main, plan.turns
        definition = library.define("turns", partial(TurnControl, plan.turns))
        self.control = top.place(definition, "turns", reset)

    def connect(self, control: ModuleInstance) -> None:
        """To the array's own control unit."""
        for port in _TO_THE_CORE:
            control[port] = self.control[f"array_{port}"]
        for port in _FROM_THE_CORE:
            self.control[f"array_{port}"] = control[port]

    def serialised(self, data: Mapping[str, Net], keep: Net) -> tuple[dict[str, Net], Net]:
        """The array's inputs, from the ports. Elements that it never reads are zero."""
        array = self._array

        def by_turn(port: Net, element: int, width: int) -> tuple[Net, ...]:
            starts = range(element * width, port.width, port.width // self._turns)
            return tuple(port.part(start, width) for start in starts)

        flags = [by_turn(keep, lane, 1) for lane in range(array.lanes)]
        read = {
            (node.name, element): by_turn(data[node.name], element, node.type.width)
            for node in array.inputs
            for lane in range(array.lanes)
            for element in (lane * node.size + each for each in array.elements_read(node))
        }
        narrow: dict[Net, Net] = {}
        sources = {turns[0]: turns for turns in (*flags, *read.values())}
        for number, firsts in enumerate(_slices(sources)):
            kind = partial(Serialiser, library=self._library)
            instance = self._place("serialiser", kind, number, firsts, "entering")
            for turn in range(self._turns):
                instance[f"wide__{turn}"] = joined(sources[first][turn] for first in firsts)
            narrow |= _parts(instance["narrow"], firsts)
        inputs = {
            node.name: joined(
                narrow[turns[0]] if (turns := read.get((node.name, k))) else literal(0, width)
                for k in range(array.lanes * node.size)
            )
            for node, width in ((node, node.type.width) for node in array.inputs)
        }
        return inputs, joined(narrow[turns[0]] for turns in flags)

    def deserialised(self, results: Sequence[tuple[Net, Net]]) -> list[tuple[Net, Net]]:
        """The data and keep mask of each output for the ports, from those of the array."""

        def elements(net: Net, width: int) -> list[Net]:
            return [net.part(start, width) for start in range(0, net.width, width)]

        fields = [
            field
            for (data, keep), output in zip(results, self._array.outputs, strict=True)
            for field in (elements(data, output.type.width), elements(keep, 1))
        ]
        wide: list[dict[Net, Net]] = [{} for _ in range(self._turns)]
        distinct = dict.fromkeys(net for field in fields for net in field)
        for number, nets in enumerate(_slices(distinct)):
            instance = self._place("deserialiser", Deserialiser, number, nets, "leaving")
            instance["narrow"] = joined(nets)
            for turn, found in enumerate(wide):
                found |= _parts(instance[f"wide__{turn}"], nets)
        ports = [joined(found[net] for found in wide for net in field) for field in fields]
        return list(zip(ports[::2], ports[1::2], strict=True))

    def _place(
        self, name: str, kind: Callable[..., Any], number: int, nets: Sequence[Net], step: str
    ) -> ModuleInstance:
        width = sum(net.width for net in nets)
        make = partial(kind, width, self._turns)
        definition = self._library.define(name, make, key=width, keep=True)
        instance = self._top.place(definition, f"{name}{number}", self._reset)
        instance["step"] = self.control[step]
        return instance


def _slices(nets: Iterable[Net]) -> Iterator[list[Net]]:
    """In order, as many in each as have at most `SLICE_BITS`."""
    taken: list[Net] = []
    for net in nets:
        if taken and sum(each.width for each in taken) + net.width > SLICE_BITS:
            yield taken
            taken = []
        taken.append(net)
    yield taken


def _parts(whole: Net, nets: Iterable[Net]) -> dict[Net, Net]:
    """For each of the nets, its place in a wire that is laid out as they are when joined."""
    parts, start = {}, 0
    for net in nets:
        parts[net] = whole.part(start, net.width)
        start += net.width
    return parts
