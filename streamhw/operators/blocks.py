"""The parts of datapaths, cut into steps that fit the clock: adders, shifters, tables, rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil

from amaranth.hdl import Cat, Const, Module, Mux, Shape, Value
from amaranth.lib.memory import Memory

from streamhw.operators.base import Cost
from streamhw.operators.expressions import is_wiring, resize
from streamhw.operators.pipelining import Pipeline
from streamhw.operators.scalars import FloatType

_SHORTEST_CHAIN = 8
_DIGIT_BITS = 3
#: A table goes to block RAM once it would take this many LUTs for each block.
_LUTS_PER_BRAM = 200


def add(p: Pipeline, a: Value, b: Value, carry: Value | int = 0, width: int | None = None) -> Value:
    """`a + b + carry`, or its low `width` bits. `b` may be a gate that is not yet a step."""
    a, b = Value.cast(a), Value.cast(b)
    if not p.family.merges_into_adders:
        b = p.step(b, "addend")
    shape = (a + b).shape() if width is None else Shape(width)
    a, b = resize(a, shape.width), resize(b, shape.width)
    chain_budget_ns = p.budget_ns - (0 if is_wiring(b) else 2 * p.family.fanout_ns)
    longest = int((chain_budget_ns - p.family.carry_ns) / p.family.carry_bit_ns) - 2
    size = ceil(shape.width / ceil(shape.width / max(longest, _SHORTEST_CHAIN)))
    parts = []
    for low in range(0, shape.width, size):
        left, right = a[low : low + size], b[low : low + size]
        if not is_wiring(b):
            # Yosys merges a gate into the chain only if it is the subtrahend's.
            total = p.step(Cat(0, left, 1) - Cat(~Cat(carry, right), 0), "sum")[1:-1]
        elif isinstance(carry, int) and not carry:
            total = p.step(left + right, "sum")
        else:
            # A place below bit 0 brings the carry in without a second adder.
            total = p.step(Cat(carry, left) + Cat(carry, right), "sum")[1:]
        parts.append(total[:-1])
        carry = total[-1]
    return Cat(parts).as_signed() if shape.signed else Cat(parts)


def subtract(p: Pipeline, a: Value, b: Value, width: int | None = None) -> Value:
    """`a - b`, or its low `width` bits."""
    a, b = Value.cast(a), Value.cast(b)
    bits = width or len(a - b)
    if p.family.chain_ns(bits) <= p.budget_ns:
        difference = resize(p.step(a - b, "difference"), bits)
    else:
        difference = add(p, resize(a, bits), ~resize(b, bits), 1, bits)
    return difference if width else difference.as_signed()


def add_all(p: Pipeline, terms: Sequence[Value]) -> Value:
    """The sum of `terms`, from a balanced tree."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return add(p, add_all(p, terms[:half]), add_all(p, terms[half:]))


def is_negative(value: Value) -> Value:
    return value[-1] if value.shape().signed else Const(0, 1)


def inverted_if(value: Value, condition: Value) -> Value:
    """Not a step, so that `add` can merge it."""
    bits = value.as_unsigned()
    return Mux(condition, ~bits, bits)


def less(p: Pipeline, a: Value, b: Value) -> Value:
    return subtract(p, a, b)[-1]


def negate_if(p: Pipeline, value: Value, condition: Value) -> Value:
    """`-value` if `condition` holds, wrapped to the shape of `value`."""
    result = add(p, Const(0), inverted_if(value, condition), condition, len(value))
    return result.as_signed() if value.shape().signed else result


def _shift_levels(p: Pipeline, amount: Value, width: int) -> list[list[tuple[int, Value]]]:
    """Distances and their selects, the longest first, grouped as one LUT holds them."""
    places = (width - 1).bit_length()
    levels = [(1 << place, amount[place]) for place in range(min(places, len(amount)))]
    if len(amount) > places:
        levels.append((width, p.step(amount[places:].any(), "too_far")))
    levels = [level for level in levels[::-1] if p.known_bits(level[1]) != [0]]
    size = 2 if p.family.lut_inputs >= 6 else 1
    return [levels[first : first + size] for first in range(0, len(levels), size)]


def _with_sticky(p: Pipeline, value: Value, lost: Sequence[Value]) -> Value:
    lost = [bits for bits in lost if not isinstance(bits, Const) or bits.value]
    return Cat(p.step(Cat(value[0], *lost).any(), "sticky"), value[1:]) if lost else value


def _shift_down(p: Pipeline, value: Value, amount: Value) -> tuple[Value, list[Value]]:
    width, is_signed = len(value), value.shape().signed
    lost = []
    for group in _shift_levels(p, amount, width):
        for distance, select in group:
            lost.append(p.step(select & value[:distance].any(), "lost"))
            value = Mux(select, resize(value.shift_right(distance), width), value.as_unsigned())
            value = value.as_signed() if is_signed else value
        value = p.step(value, "shifted")
    return value, lost


def shift_right(p: Pipeline, value: Value, amount: Value) -> Value:
    """`value >> amount`, for any amount."""
    return _shift_down(p, value, amount)[0]


def shift_right_sticky(p: Pipeline, value: Value, amount: Value) -> Value:
    """`value >> amount`, with bit 0 set if any one was shifted out."""
    return _with_sticky(p, *_shift_down(p, value, amount))


def shift_left(p: Pipeline, value: Value, amount: Value) -> Value:
    """`value << amount` in the width of `value`, for any amount."""
    return top_bits_after_shift(p, value.as_unsigned(), amount, len(value))


def top_bits(p: Pipeline, value: Value, width: int) -> Value:
    """The top `width` bits of `value`, of which the lowest stands for all below it too."""
    surplus = len(value) - width
    if surplus <= 0:
        return value.shift_left(-surplus)
    return _with_sticky(p, value[surplus:], [value[:surplus]])


def top_bits_after_shift(p: Pipeline, value: Value, amount: Value, width: int) -> Value:
    """`top_bits` of `value << amount`, shedding at each level the bits that cannot get there."""
    groups = _shift_levels(p, amount, len(value))
    reach = sum(distance for group in groups for distance, _ in group)
    lost = []
    for group in groups:
        for distance, select in group:
            reach -= distance
            shed = max(0, len(value) - width - reach)
            moved = value.shift_left(distance)[: len(value)]
            always = max(0, shed - distance)
            lost.append(p.step(value[:always].any() | ~select & value[always:shed].any(), "lost"))
            value = Mux(select, moved[shed:], value[shed:])
        # A level that only clears most bits fits into the next one's LUTs.
        if not (p.keeps_layers and group is not groups[-1] and 4 * distance > 3 * len(value)):
            value = p.layer(value, "shifted")
    return _with_sticky(p, top_bits(p, value, width), lost)


def leading_zeros(p: Pipeline, value: Value) -> Value:
    """The zeros above the highest one, or the width if there is none."""
    places = len(value).bit_length()
    padded = Cat(Const(-1, (1 << places) - len(value)), value)

    def count(bits: Value) -> tuple[Value, Value]:
        if len(bits) == 1:
            return ~bits, Const(0, 0)
        low_empty, low = count(bits[: len(bits) // 2])
        high_empty, high = count(bits[len(bits) // 2 :])
        empty, zeros = high_empty & low_empty, Cat(Mux(high_empty, low, high), high_empty)
        if len(bits) == 2:
            return empty, zeros
        return p.step(empty, "empty"), p.step(zeros, "zeros")

    return count(padded)[1]


def normalise(
    p: Pipeline, value: Value, limit: Value | None = None, width: int | None = None
) -> tuple[Value, Value]:
    """`value` shifted left until its top bit is set, or by `limit` at most, and by how much.

    With a `width`, only that many `top_bits` are kept. The count is found a few binary digits at
    a time, from the top, and is unspecified for zero.
    """
    value, count = value.as_unsigned(), Cat()
    places = (len(value) - 1).bit_length()
    # Whether the digits so far are the limit's, so that the next may not exceed its own.
    at_limit = Const(0, 1) if limit is None else p.step(~limit[places:].any(), "at_limit")
    limit = resize(Const(0) if limit is None else limit, places)
    # Two digits are one layer of six-input LUTs.
    digit_bits = 2 if p.keeps_layers and p.family.lut_inputs >= 6 else _DIGIT_BITS
    for remaining in range(ceil(places / digit_bits), 0, -1):
        low = places - ceil(places / remaining)
        size, bound = 1 << low, limit[low:places]
        groups = min(1 << len(bound), ceil(len(value) / size)) - 1
        stops = [
            value[len(value) - (index + 1) * size :][:size].any() | at_limit & (bound == index)
            for index in reversed(range(groups))
        ]
        digit = resize(leading_zeros(p, p.step(Cat(stops), "stops")), len(bound))
        at_limit = p.step(at_limit & (digit == bound))
        kept = min(len(value), (width or len(value)) + size - 1)
        value = top_bits_after_shift(p, value, digit.shift_left(low), kept)
        count, places = Cat(digit, count), low
    return value, count


def table(p: Pipeline, address: Value, entries: Sequence[int], shape: Shape | int) -> Value:
    """`entries[address]`, or 0 past their end, from LUTs or block RAM."""
    shape, family = Shape.cast(shape), p.family
    depth = 1 << len(address)
    words = [int(entry) for entry in entries[:depth]] + [0] * (depth - len(entries))
    varying = 0
    for word in words:
        varying |= (word ^ words[0]) & ((1 << shape.width) - 1)
    width = varying.bit_count()
    extra_inputs = max(0, len(address) - family.lut_inputs)
    luts = width << extra_inputs
    blocks = max(ceil(depth * width / family.bram_bits), ceil(width / family.bram_width))
    in_bram = luts > _LUTS_PER_BRAM * blocks

    def build(m: Module, address: Value) -> Value:
        style = {"rom_style": "block" if in_bram else "logic"}
        memory = Memory(shape=shape, depth=depth, init=words, attrs=style)
        m.submodules += memory
        port = memory.read_port(domain="sync" if in_bram else "comb")
        m.d.comb += port.addr.eq(address)
        return port.data

    if in_bram:
        cost = Cost(bram=blocks)
        return p.block("entry", build, [address], shape, cost, family.lut_ns, 1, family.bram_ns)
    delay = family.lut_ns * (1 + extra_inputs / 2)
    return p.block("entry", build, [address], shape, Cost(lut=luts), delay)


# Taking floating-point numbers apart, and rounding them back into a format.


@dataclass(frozen=True)
class Unpacked:
    """A number whose significand's top bit weighs `2 ** (exponent - bias)`.

    The flags win over the other fields: `nan` first, then `infinite`, then `zero`.
    """

    sign: Value
    exponent: Value
    significand: Value
    zero: Value = field(default_factory=lambda: Const(0, 1))
    infinite: Value = field(default_factory=lambda: Const(0, 1))
    nan: Value = field(default_factory=lambda: Const(0, 1))


def result_format(p: Pipeline) -> FloatType:
    assert isinstance(p.signature.result, FloatType)
    return p.signature.result


def unpack(p: Pipeline, bits: Value, type_: FloatType) -> Unpacked:
    """A subnormal has the exponent 1 and a clear top bit, or is `zero` if the format flushes."""
    fraction, exponent = bits[: type_.fraction], bits[type_.fraction : -1]
    normal = p.step(exponent.any())
    special = p.step(exponent.all())
    has_fraction = p.step(fraction.any())
    infinite = p.step(special & ~has_fraction)
    nan = p.step(special & has_fraction)
    if not type_.subnormals:
        return Unpacked(bits[-1], exponent, Cat(fraction, 1), p.step(~normal), infinite, nan)
    zero = p.step(~normal & ~has_fraction)
    odd = p.step(exponent[0] | ~normal)
    return Unpacked(bits[-1], Cat(odd, exponent[1:]), Cat(fraction, normal), zero, infinite, nan)


def unpack_normalised(p: Pipeline, bits: Value, type_: FloatType) -> Unpacked:
    """The significand's top bit is always set, and the exponent is signed."""
    x = unpack(p, bits, type_)
    if not type_.subnormals:
        return replace(x, exponent=Cat(x.exponent, 0).as_signed())
    significand, count = normalise(p, x.significand)
    exponent = subtract(p, x.exponent, count)
    return replace(x, exponent=exponent, significand=Cat(significand[:-1], 1))


def pack(p: Pipeline, type_: FloatType, x: Unpacked) -> Value:
    """Rounds to nearest even. A subnormal must come with its top bit clear, already shifted.

    If the format flushes, any exponent will do, and the top bit is taken to be set.
    """
    bits = top_bits(p, x.significand, type_.fraction + 3)
    fraction, normal = bits[2:-1], bits[-1]
    negative = is_negative(x.exponent)
    magnitude = x.exponent[:-1] if x.exponent.shape().signed else x.exponent
    exponent = resize(magnitude, type_.exponent)
    too_large = ~negative & (magnitude[type_.exponent :].any() | exponent.all())
    if type_.subnormals:
        exponent = p.step(Mux(normal, exponent, 0))
        too_large = p.step(too_large & normal)
        vanishes = x.zero
    else:
        too_large = p.step(too_large)
        vanishes = p.step(x.zero | negative | ~magnitude.any())
    round_up = p.step(bits[1] & (bits[0] | bits[2]))
    rounded = add(p, Cat(fraction, exponent), round_up, width=type_.width - 1)
    top = p.step(x.nan | x.infinite | too_large & ~x.zero)
    special = p.step(top | vanishes)
    code = Cat(Const(0, type_.fraction - 1), x.nan, top.replicate(type_.exponent))
    return p.step(Cat(Mux(special, code, rounded), x.sign & ~x.nan), "packed")


def round_and_pack(p: Pipeline, type_: FloatType, x: Unpacked) -> Value:
    """Rounds to nearest even a number with any exponent, and its significand's top bit set."""
    if type_.subnormals:
        shortfall = subtract(p, Const(1), x.exponent)
        distance = p.step(Mux(shortfall[-1], 0, shortfall[:-1]))
        bits = top_bits(p, x.significand, type_.fraction + 3)
        x = replace(x, significand=shift_right_sticky(p, bits, distance))
    return pack(p, type_, x)


def pack_sum(p: Pipeline, type_: FloatType, x: Unpacked) -> Value:
    """Normalises and rounds a sum. Its top bit is a carry, one place above `x.exponent`."""
    limit = x.exponent if type_.subnormals else None
    significand, zeros = normalise(p, x.significand, limit, type_.fraction + 3)
    exponent = subtract(p, add(p, x.exponent, Const(1)), zeros)
    return pack(p, type_, replace(x, exponent=exponent, significand=significand))
