"""Small circuits that many components use."""

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import Out

from streamhw.compiler.schedule.registers import in_lut_ram
from streamhw.compiler.schedule.stateful import MOST_HISTORY_REGISTERS
from streamhw.ir.order import reduce_terms

#: Cycles from `sync` to phase 0.
SYNC_LEAD = 3


class WriteBus(wiring.Signature):
    """Writes of one element each. Nothing on it ever waits."""

    def __init__(self, widths: tuple[int, int]) -> None:
        address, data = widths
        super().__init__({"valid": Out(1), "address": Out(address), "data": Out(data)})


def delayed(m: Module, value: Value, cycles: int = 1, *, reset: bool = False) -> Value:
    """`value`, some cycles later. Data is not reset, so that it can map to shift registers."""
    for _ in range(cycles):
        register = Signal(value.shape(), name="delayed", reset_less=not reset)
        m.d.sync += register.eq(value)
        value = register
    return value


def strobe_after(m: Module, strobe: Value, cycles: int = 1) -> Value:
    return delayed(m, strobe, cycles, reset=True)


def collision_free_memory(width: int, depth: int) -> Memory:
    """Nothing uses a word that is read while it is written, so synthesis need add no bypass."""
    return Memory(shape=width, depth=max(2, depth), init=[], attrs={"no_rw_check": 1})


def shift_register(m: Module, value: Value, beats: int, valid: Value, family: str) -> Value:
    """While `valid`, what `value` was so many valid cycles ago."""
    if beats > MOST_HISTORY_REGISTERS:
        # A block RAM's output is too slow for any logic to follow it.
        value, beats = _through_memory(m, value, beats - 1, valid), 1
    for piece in in_lut_ram(family, len(value), beats):
        value, beats = through_lut_ram(m, value, piece, valid), beats - piece
    for _ in range(beats):
        register = Signal(len(value), name="history", reset_less=True)
        with m.If(valid):
            m.d.sync += register.eq(value)
        value = register
    return value


def through_lut_ram(m: Module, value: Value, beats: int, valid: Value) -> Value:
    """A shift register as a ring of words, each read into a register as it is replaced."""
    memory = Memory(shape=len(value), depth=beats - 1, init=[])
    m.submodules += memory
    write, read = memory.write_port(), memory.read_port(domain="comb")
    oldest = Signal(range(beats - 1))
    result = Signal(len(value), name="from_ram", reset_less=True)
    with m.If(valid):
        m.d.sync += [oldest.eq(increment_mod(oldest, beats - 1)), result.eq(read.data)]
    m.d.comb += [write.addr.eq(oldest), write.data.eq(value), write.en.eq(valid)]
    m.d.comb += read.addr.eq(oldest)
    return result


def _through_memory(m: Module, value: Value, beats: int, valid: Value) -> Value:
    memory = collision_free_memory(len(value), beats)
    m.submodules += memory
    write, read = memory.write_port(), memory.read_port()
    oldest = Signal(range(beats), init=1)
    newest = Signal(range(beats))
    with m.If(valid):
        m.d.sync += [newest.eq(oldest), oldest.eq(increment_mod(oldest, beats))]
    m.d.comb += [write.addr.eq(newest), write.data.eq(value), write.en.eq(valid)]
    m.d.comb += [read.addr.eq(oldest), read.en.eq(valid)]
    return read.data


def increment_mod(count: Value, modulus: int) -> Value:
    return Mux(count == modulus - 1, 0, count + 1)


def looked_up(value: Value, keys: Sequence[int]) -> tuple[Value, Value]:
    """Whether `value` is among the keys, and if so which of them it is."""
    bits = range((len(keys) - 1).bit_length())
    having = ([key for number, key in enumerate(keys) if number >> bit & 1] for bit in bits)
    return value.matches(*keys), Cat(value.matches(*each) for each in having)


def mux_tree(select: Value, choices: Sequence[Value]) -> Value:
    """`choices[select]` as a tree, which maps to fewer LUTs than a case statement."""
    level = list(choices)
    for bit in select:
        pairs = [Mux(bit, high, low) for low, high in zip(level[::2], level[1::2], strict=False)]
        level = [*pairs, *level[2 * len(pairs) :]]
    return level[0]


def rotated_down(m: Module, value: Value, turn: Value, width: int) -> Value:
    """Its word k is word `k + turn` of `value`, going round."""
    for power, bit in enumerate(turn):
        rotated = Signal(len(value), name="rotated")
        m.d.comb += rotated.eq(Mux(bit, value.rotate_right(width << power), value))
        value = rotated
    return value


def one_hot(choices: Iterable[tuple[Value, Value]], is_zero_otherwise: bool = False) -> Value:
    """The value whose select is set. At most one is, and with none the result may be anything."""
    selects: dict[object, tuple[Value, list[Value]]] = {}
    for select, given in choices:
        value = Value.cast(given)
        key = value.value if isinstance(value, Const) else id(value)
        selects.setdefault(key, (value, []))[1].append(select)
    if len(selects) == 1 and not is_zero_otherwise:
        return next(iter(selects.values()))[0]
    terms = [Mux(Cat(each).any(), value, 0) for value, each in selects.values()] or [Const(0)]
    return reduce_terms(terms, operator.or_)


def tapped(
    m: Module, value: Value, delays: Sequence[tuple[Value, int]], clear: Value | None = None
) -> Value:
    """`value`, as many cycles later as the select that is set says. `clear` empties the line."""
    line = [value]
    for _ in range(max((cycles for _, cycles in delays), default=0)):
        behind = line[-1] if clear is None else line[-1] & ~clear
        line.append(delayed(m, behind, reset=clear is not None))
    result = Signal(len(value), name="tapped")
    chosen = one_hot(((select, line[cycles]) for select, cycles in delays), clear is not None)
    m.d.comb += result.eq(chosen if clear is None else chosen & ~clear)
    return result


def serialised(m: Module, values: Sequence[Value], load: Value, shift: Value) -> Value:
    """The front of a row of registers that takes all the values at once, and gives them in turn."""
    row = [Signal(len(value), name="waiting", reset_less=True) for value in values]
    with m.If(load):
        m.d.sync += [register.eq(value) for register, value in zip(row, values, strict=True)]
    with m.Elif(shift):
        m.d.sync += [register.eq(behind) for register, behind in pairwise(row)]
    return row[0]
