"""Taking floating-point numbers apart, and rounding them back into a format."""

from dataclasses import dataclass, field, replace

from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators.blocks import add, normalise, shift_right_sticky, subtract, top_bits
from streamhw.operators.expressions import resize
from streamhw.operators.pipelining import Pipeline
from streamhw.operators.scalars import FloatType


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


def _is_negative(value: Value) -> Value:
    return value[-1] if value.shape().signed else Const(0, 1)


def pack(p: Pipeline, type_: FloatType, x: Unpacked) -> Value:
    """Rounds to nearest even. A subnormal must come with its top bit clear, already shifted.

    If the format flushes, any exponent will do, and the top bit is taken to be set.
    """
    bits = top_bits(p, x.significand, type_.fraction + 3)
    fraction, normal = bits[2:-1], bits[-1]
    negative = _is_negative(x.exponent)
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
