"""Conversions from, to and between floating-point formats."""

from dataclasses import replace

from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators.blocks import add, negate_if, normalise, shift_right, subtract
from streamhw.operators.expressions import resize
from streamhw.operators.floating import (
    Unpacked,
    pack,
    result_format,
    round_and_pack,
    unpack,
    unpack_normalised,
)
from streamhw.operators.models.exact import cast_width
from streamhw.operators.pipelining import Pipeline
from streamhw.scalars import UINT64, FloatType, IntType


def float_to_float(p: Pipeline, a: Value) -> Value:
    source, result = p.signature.operands[0], result_format(p)
    assert isinstance(source, FloatType)
    gain = result.bias - source.bias
    if gain <= 0:
        # A subnormal stays one, so it need not be normalised.
        source = replace(source, subnormals=source.subnormals and result.subnormals)
        x, lowest_exponent = unpack(p, a, source), 1
    else:
        x = unpack_normalised(p, a, source)
        lowest_exponent = 1 - source.fraction * source.subnormals
    if gain:
        x = replace(x, exponent=add(p, x.exponent, Const(gain)))
    return (pack if lowest_exponent + gain >= 1 else round_and_pack)(p, result, x)


def integer_to_float(p: Pipeline, a: Value) -> Value:
    source, result = p.signature.operands[0], result_format(p)
    assert isinstance(source, IntType)
    sign = a[-1] if source.signed else Const(0, 1)
    significand, zeros = normalise(p, negate_if(p, a, sign), width=result.fraction + 3)
    exponent = subtract(p, Const(result.bias + source.width - 1), zeros)
    zero = p.step(~a.any())
    return pack(p, result, Unpacked(sign, exponent, Cat(significand[:-1], 1), zero))


def float_to_integer(p: Pipeline, a: Value) -> Value:
    """Truncates and wraps. Only the bits of the shifter that reach the result are built."""
    source, result = p.signature.operands[0], p.signature.result
    assert isinstance(source, FloatType) and isinstance(result, IntType)
    sign, width = a[-1], cast_width(result)
    # The highest place of a leading one that is finite, fits, and leaves a bit in the result.
    top = min(source.bias, width - 2 + (result == UINT64), source.fraction + result.width - 1)
    distance = subtract(p, Const(source.bias + top), a[source.fraction : -1])
    too_large, places = distance[-1], min(top.bit_length(), len(distance) - 1)
    # A zero or subnormal is shifted out whole, so its leading one does no harm.
    aligned = Cat(a[: source.fraction], 1).shift_left(top - source.fraction)
    magnitude = shift_right(p, aligned, distance[:places])[: result.width]

    vanishes = distance[places:].any()
    invalid = too_large if result.width == width else Const(0, 1)
    if result == UINT64:
        if top == 63:
            # Only a positive number may fill the top place.
            too_large = p.step(too_large | sign & ~distance.any())
            vanishes |= too_large
        invalid = p.step(sign & too_large | unpack(p, a, source).nan)
    kept = Mux(p.step(vanishes), 0, magnitude)
    value = negate_if(p, Cat(kept, 0)[: result.width].as_signed(), sign)
    value = resize(value, result.width)
    return p.step(Cat(value[:-1], value[-1] | invalid), "integer")
