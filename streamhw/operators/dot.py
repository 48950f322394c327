"""Hardware for the fused dot product. `models/dot.py` says what it computes.

It has three parts, and an operator may begin at any of them: `factor` unpacks an operand, `term`
multiplies two factors, and `dot` aligns, adds and rounds the terms. So a value that many products
read is unpacked once, and multipliers can be shared one by one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators import primitives
from streamhw.operators.base import Signature
from streamhw.operators.blocks import (
    Unpacked,
    add,
    inverted_if,
    less,
    pack_sum,
    result_format,
    subtract,
    unpack,
    unpack_normalised,
)
from streamhw.operators.expressions import resize
from streamhw.operators.models.dot import FactorType, TermType, grain, term_width
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline
from streamhw.operators.scalars import FloatType, ScalarType

_TRUE = Const(1, 1)


class _Number(NamedTuple):
    """A factor or a term, lowest field first. All bits clear is a term of zero."""

    significand: Value
    exponent: Value
    sign: Value
    nonzero: Value
    #: Infinite or NaN. With `nonzero` clear it is NaN, so that a product's flags are two gates.
    special: Value
    #: Of a first factor: its product is zero, whatever the other factor is.
    absent: Value = Const(0, 1)


def _bits(p: Pipeline, number: _Number) -> Value:
    return p.bundle(Cat(number), "unpacked")


def _fields(bits: Value, type_: FactorType | TermType) -> _Number:
    cut = type_.significand
    return _Number(bits[:cut], bits[cut:-4].as_signed(), *bits[-4:])


def _factor(p: Pipeline, bits: Value, kind: FactorType) -> _Number:
    """Its exponent is biased, and below 1 for a subnormal number."""
    source, type_ = kind.source, kind.format
    if source.exponent < type_.exponent:
        x = unpack_normalised(p, bits, source)
        x = replace(x, exponent=add(p, x.exponent, Const(type_.bias - source.bias)))
    elif source.subnormals:
        x = _roughly_normalised(p, bits, source, grain(type_))
    else:
        x = unpack(p, bits, source)
    exponent = resize(x.exponent, kind.exponent).as_signed()
    nonzero, special = p.step(~x.zero & ~x.nan), p.step(x.infinite | x.nan)
    return _Number(x.significand, exponent, x.sign, nonzero, special)


def _shifted(
    p: Pipeline, value: Value, levels: Sequence[tuple[int, Value]], kept: Value = _TRUE
) -> Value:
    """Down by each distance whose select is set, longest first, and zero unless `kept`.

    The last level is not yet a step. With four-input LUTs, the bits at the end that a level can
    only clear get no LUT of their own: the next level's have an input to spare.
    """
    width = masked = len(value)
    is_up = any(distance < 0 for distance, _ in levels)

    def parts(bits: Value, end: int) -> tuple[Value, Value]:
        return (bits[end:], bits[:end]) if is_up else (bits[: width - end], bits[width - end :])

    def joined(body: Value, end: Value) -> Value:
        return Cat(end, body) if is_up else Cat(body, end)

    for left, (distance, select) in zip(range(len(levels))[::-1], levels, strict=True):
        body, end = parts(value, masked)
        whole = joined(body, Mux(kept, end, 0)) if masked else value
        whole = Mux(select, resize(whole.shift_right(distance), width), whole)
        if not left:
            return whole
        if p.family.lut_inputs >= 6:
            value, masked = whole if left % 2 else p.layer(whole, "shifted"), 0
        else:
            masked, kept = min(abs(distance), masked), p.step(kept & ~select, "kept")
            value = joined(p.layer(parts(whole, masked)[0], "shifted"), parts(value, masked)[1])
    return Mux(kept, value, 0)


def _roughly_normalised(p: Pipeline, bits: Value, type_: FloatType, size: int) -> Unpacked:
    """Moves the significand up by whole groups of `size` bits, until its top group has a one."""
    fraction, exponent = bits[: type_.fraction], bits[type_.fraction : -1]
    normal, special = p.step(exponent.any()), p.step(exponent.all())
    groups = [
        p.step(fraction[max(0, end - size) : end].any(), "group")
        for end in range(len(fraction) + 1, 0, -size)
    ]
    has_fraction = p.step(Cat(groups).any())

    empty, levels = [~(normal | groups[0]), *(~each for each in groups[1:])], []
    for place in reversed(range((len(groups) - 1).bit_length())):
        reach = 1 << place
        moves, behind = p.step(Cat(empty[:reach]).all(), "moves"), empty[reach:] + empty[:reach]
        empty = [Mux(moves, behind[at], empty[at]) for at in range(reach - 1)]
        levels.append((-size * reach, moves))
    value = p.layer(_shifted(p, Cat(fraction, normal), levels), "significand")
    count = Cat(moves for _, moves in reversed(levels))

    # A subnormal number's exponent field is clear, and stands for 1.
    lowest = Const(1)
    for number in range(1, len(groups)):
        lowest = Mux(count == number, 1 - size * number, lowest)
    exponent = p.layer(exponent | Mux(normal, 0, lowest), "exponent")
    flags = ~normal & ~has_fraction, special & ~has_fraction, special & has_fraction
    return Unpacked(bits[-1], exponent, value, *flags)


def _factors(p: Pipeline, operands: Sequence[Value], type_: FloatType) -> Iterator[_Number]:
    known: dict[int, _Number] = {}
    for bits, kind in zip(operands, p.signature.operands, strict=True):
        if id(bits) not in known:
            is_unpacked = isinstance(kind, FactorType)
            kind = _factor_type(kind, type_)
            known[id(bits)] = _fields(bits, kind) if is_unpacked else _factor(p, bits, kind)
        yield known[id(bits)]


def _factor_type(kind: ScalarType, type_: FloatType) -> FactorType:
    if isinstance(kind, FloatType):
        return FactorType.of(kind, type_)
    assert isinstance(kind, FactorType)
    return kind


def _term(p: Pipeline, x: _Number, y: _Number, type_: FloatType) -> _Number:
    """Its exponent is one less than the biased one, so that the subnormal range is negative."""
    product, width = multiply(p, x.significand, y.significand), term_width(type_)
    significand = product.shift_left(width - len(product))
    # Only the top bits change when a power of two is taken away.
    low, high = y.exponent[: type_.exponent - 1], y.exponent[type_.exponent - 1 :]
    unbiased = Cat(low, _decremented(p, high.as_signed())).as_signed()
    exponent = add(p, x.exponent, unbiased, width=TermType.of(type_).exponent).as_signed()
    nonzero = p.step(x.nonzero & y.nonzero & ~x.absent)
    special = p.step((x.special | y.special) & ~x.absent)
    return _Number(significand, exponent, p.step(x.sign ^ y.sign, "sign"), nonzero, special)


def _decremented(p: Pipeline, value: Value) -> Value:
    """In gates, since it has too few bits for a carry chain."""
    wide = resize(value, len(value) + 1)
    return p.step(Cat(wide[at] ^ ~wide[:at].any() for at in range(len(wide))), "unbiased")


def _largest(p: Pipeline, values: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
    """Of those whose flag is set, and whether any is. The value is not yet a step."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    (a, has_a), (b, has_b) = _largest(p, values[:half]), _largest(p, values[half:])
    a, b = p.step(a, "largest"), p.step(b, "largest")
    is_second = p.step(has_b & (less(p, a, b) | ~has_a))
    return Mux(is_second, b, a), p.step(has_a | has_b, "counts")


class _Addend(NamedTuple):
    """`value >> halved`, negated if `sign`. The adder's LUTs have room for that last shift."""

    value: Value
    sign: Value
    #: Each is empty where there is nothing left to do.
    halved: Value = Cat()
    cleared: Value = Cat()

    @property
    def finished(self) -> Value:
        value = Mux(self.halved, self.value[1:], self.value) if len(self.halved) else self.value
        return Mux(self.cleared, 0, value) if len(self.cleared) else value


def _aligned(p: Pipeline, term: _Number, scale: Value) -> _Addend:
    distance = subtract(p, scale, term.exponent, len(term.exponent))
    places = (len(term.significand) - 1).bit_length()
    lost = p.step(distance[places:].any() | ~term.nonzero, "too_far")
    levels = [(1 << place, resize(distance, places)[place]) for place in range(places - 1, 0, -1)]
    if p.family.lut_inputs >= 6:
        return _Addend(_shifted(p, term.significand, levels), term.sign, distance[0], lost)
    # One more gate puts a register between the subtraction and this select's many readers.
    levels[0] = levels[0][0], p.step(levels[0][1] & ~lost, "longest")
    return _Addend(_shifted(p, term.significand, levels, p.step(~lost)), term.sign, distance[0])


def _sum(p: Pipeline, addends: Sequence[_Addend]) -> _Addend:
    """With the first one's sign, so that each adder negates only its second operand."""
    if len(addends) == 1:
        return addends[0]
    x, y = _sum(p, addends[: len(addends) // 2]), _sum(p, addends[len(addends) // 2 :])
    width = 1 + max(len(each.value) + (not each.value.shape().signed) for each in (x, y))
    total = _plus(p, resize(_as_step(p, x), width), y._replace(sign=p.step(x.sign ^ y.sign)))
    return _Addend(total.as_signed(), x.sign)


def _as_step(p: Pipeline, addend: _Addend) -> Value:
    return p.layer(addend._replace(value=p.layer(addend.value, "shifted")).finished, "aligned")


def _plus(p: Pipeline, a: Value, b: _Addend) -> Value:
    """In the width of `a`."""
    width = len(a)
    if not primitives.available(p) or p.family.chain_ns(width) + p.family.lut_ns > p.budget_ns:
        value = resize(b._replace(value=p.layer(b.value, "shifted")).finished, width)
        return add(p, a, inverted_if(value, b.sign), b.sign, width)
    if not len(b.halved):
        inputs = [Const(0, width), resize(b.value, width), b.sign.replicate(width)]
        return primitives.gated_sum(p, a, lambda _, bit, flip: bit ^ flip, inputs, b.sign)
    flipped = Cat(p.layer(inverted_if(b.value, b.sign), "shifted"), b.sign).as_signed()
    inputs = [b.halved.replicate(width), resize(flipped, width), resize(flipped, width + 1)[1:]]
    return primitives.gated_sum(p, a, lambda odd, *bits: bits[odd], inputs, b.sign)


def _rounded_sum(p: Pipeline, terms: Sequence[_Number], type_: FloatType) -> Value:
    above = p.step(Cat(each.special & (~each.sign | ~each.nonzero) for each in terms).any())
    below = p.step(Cat(each.special & (each.sign | ~each.nonzero) for each in terms).any())
    zeros_sign = p.step(terms[0].sign & terms[1].sign) if len(terms) == 2 else Const(0, 1)
    # A constant zero counts only against an infinity.
    terms = [each for each in terms if p.known_bits(each.nonzero) != [0]] or terms[:1]
    # A zero, or a term below the normal range, does not count, and leaves the scale at 0.
    counts = [p.step(each.nonzero & ~each.exponent[-1], "counts") for each in terms]
    largest, is_any = _largest(
        p, [(each.exponent[:-1], n) for each, n in zip(terms, counts, strict=True)]
    )
    scale = p.layer(Mux(is_any, largest, 0), "scale")
    addend = _sum(p, [_aligned(p, each, scale) for each in terms])
    carries, sign = (len(terms) - 1).bit_length(), addend.sign
    if len(terms) == 1:
        total = magnitude = _as_step(p, addend)
    else:
        total = resize(addend.value, term_width(type_) + carries + 1)
        magnitude = _plus(p, Const(0, len(total) - 1), _Addend(total[:-1], total[-1]))
        sign = sign ^ total[-1]

    zero, infinite, nan = p.step(~total.any()), p.step(above | below), p.step(above & below)
    sign = p.step(Mux(infinite, below, Mux(zero, zeros_sign, sign)))
    # The scale is one less than the biased exponent, and the sum's top bit lies above the terms'.
    limit = add(p, scale, Const(carries + 1))
    return pack_sum(p, type_, Unpacked(sign, limit, magnitude, zero, infinite, nan))


def factor(p: Pipeline, a: Value) -> Value:
    p.keeps_layers = True
    return _bits(p, _factor(p, a, _unpacked_result(p)))


def negated(p: Pipeline, a: Value) -> Value:
    x = _fields(a, _unpacked_result(p))
    return _bits(p, x._replace(sign=~x.sign))


def masked(p: Pipeline, a: Value, counts: Value) -> Value:
    return _bits(p, _fields(a, _unpacked_result(p))._replace(absent=~counts))


def _unpacked_result(p: Pipeline) -> FactorType:
    assert isinstance(p.signature.result, FactorType)
    return p.signature.result


def term(p: Pipeline, *operands: Value) -> Value:
    kind, p.keeps_layers = p.signature.result, True
    assert isinstance(kind, TermType)
    x, y = _factors(p, operands, kind.format)
    return _bits(p, _term(p, x, y, kind.format))


def dot(p: Pipeline, *operands: Value) -> Value:
    type_, kind = result_format(p), p.signature.operands[0]
    p.keeps_layers = p.products_wait = True
    if isinstance(kind, TermType):
        return _rounded_sum(p, [_fields(each, kind) for each in operands], type_)
    factors = list(_factors(p, operands, type_))
    pairs = zip(factors[::2], factors[1::2], strict=True)
    return _rounded_sum(p, [_term(p, x, y, type_) for x, y in pairs], type_)


_DATAPATHS: dict[str, Datapath] = {
    each.__name__: each for each in (factor, negated, masked, term, dot)
}


def datapath_for(signature: Signature) -> Datapath | None:
    if signature.name == "select" and isinstance(signature.result, TermType):
        # A term may be wider than the integers' own multiplexer takes.
        return lambda p, condition, a, b: p.step(Mux(condition, a, b))
    return _DATAPATHS.get(signature.name)
