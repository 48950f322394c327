"""Hardware for the correctly rounded operators: sums, products, quotients and conversions."""

from dataclasses import replace

from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators.base import Signature
from streamhw.operators.blocks import (
    Unpacked,
    add,
    inverted_if,
    leading_zeros,
    less,
    negate_if,
    normalise,
    pack,
    pack_sum,
    result_format,
    round_and_pack,
    shift_left,
    shift_right,
    shift_right_sticky,
    subtract,
    top_bits,
    top_bits_after_shift,
    unpack,
    unpack_normalised,
)
from streamhw.operators.expressions import resize
from streamhw.operators.models.exact import cast_width
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline
from streamhw.operators.scalars import BOOL, UINT64, FloatType, IntType

#: Guard, round and sticky.
_LOW_BITS = 3


def float_add(p: Pipeline, a: Value, b: Value) -> Value:
    type_ = result_format(p)
    p.stages, p.keeps_layers = p.target.stages, p.family.lut_inputs >= 6
    x, y = unpack(p, a, type_), unpack(p, b, type_)
    opposed = p.step(x.sign ^ y.sign)
    swap = less(p, a[:-1], b[:-1])
    exponent = p.step(Mux(swap, y.exponent, x.exponent))
    larger = p.step(Mux(swap, y.significand, x.significand))
    smaller = Mux(swap, x.significand, y.significand)
    if not type_.subnormals:
        smaller = Mux(p.step(x.zero | y.zero, "flushed"), 0, smaller)
    smaller = p.step(smaller)

    lead = subtract(p, x.exponent, y.exponent, type_.exponent)
    lag = subtract(p, y.exponent, x.exponent, type_.exponent)
    distance = p.step(Mux(swap, lag, lead))
    aligned = shift_right_sticky(p, smaller.shift_left(_LOW_BITS), Cat(0, distance[1:]))
    # The shifter's last level shares its LUTs with the inversion.
    aligned = Mux(distance[0], Cat(aligned[:2].any(), aligned[2:]), aligned)
    addend = inverted_if(Cat(aligned, 0), opposed)
    total = add(p, larger.shift_left(_LOW_BITS), addend, opposed, width=len(addend))

    zero = p.step(~total.any())
    if not type_.subnormals:
        zero = p.step(zero | p.step(x.zero & y.zero, "both_zero"))
    cancelled = p.step(zero & opposed)
    sign = p.step(Mux(swap, y.sign, x.sign))
    sign = p.step(sign & ~cancelled)
    # A NaN is the larger operand, and opposite infinities cancel.
    special = p.step(exponent.all())
    has_fraction = p.step(larger[:-1].any())
    nan = p.step(special & (has_fraction | cancelled))
    return pack_sum(p, type_, Unpacked(sign, exponent, total, zero, special, nan))


def float_subtract(p: Pipeline, a: Value, b: Value) -> Value:
    return float_add(p, a, Cat(b[:-1], ~b[-1]))


def fused_multiply_add(p: Pipeline, a: Value, b: Value, c: Value) -> Value:
    """The addend starts two places clear of the product's top, and moves down to meet it.

    If it belongs higher still, the product counts only as a sticky bit, wherever it stands.
    """
    type_ = result_format(p)
    x, z = unpack(p, a, type_), unpack(p, c, type_)
    y = x if a is b else unpack(p, b, type_)
    product_zero = p.step(x.zero | y.zero)
    product = multiply(p, x.significand, y.significand)
    addend = z.significand
    if not type_.subnormals:
        product = p.step(Mux(product_zero, 0, product))
        addend = p.step(Mux(z.zero, 0, addend))
    product = product.shift_left(_LOW_BITS)
    addend = addend.shift_left(len(product) + 2)

    start = add(p, add(p, x.exponent, y.exponent), Const(type_.fraction + 4 - type_.bias))
    lead = subtract(p, start, z.exponent)
    stays = p.step(lead[-1] | product_zero)
    distance = p.step(Mux(stays, 0, lead[:-1]))
    exponent = p.step(Mux(stays, z.exponent, start[: len(lead) - 1]))
    aligned = shift_right_sticky(p, addend, distance)

    product_sign = p.step(x.sign ^ y.sign)
    opposed = p.step(product_sign ^ z.sign)
    flipped = inverted_if(Cat(aligned, 0), opposed)
    total = add(p, product, flipped, opposed, width=len(flipped))
    negative = p.step(total[-1] & opposed)
    magnitude = negate_if(p, total, negative)

    zero = p.step(~total.any())
    sign = p.step((product_sign ^ negative) & ~(zero & opposed))
    product_infinite = p.step(x.infinite | y.infinite)
    infinite = p.step(product_infinite | z.infinite)
    sign = p.step(Mux(product_infinite, product_sign, Mux(z.infinite, z.sign, sign)))
    invalid = p.step(product_infinite & (product_zero | z.infinite & opposed))
    nan = p.step(x.nan | y.nan | z.nan | invalid)
    return pack_sum(p, type_, Unpacked(sign, exponent, magnitude, zero, infinite, nan))


# Multiplication, and its cheaper form for a power of two.


def binary_logarithm(value: Value, type_: FloatType) -> int | None:
    """`k` if `value` is the constant `2**k` or `-2**k` and a normal number, else None."""
    if not isinstance(value, Const):
        return None
    exponent, fraction = divmod(value.value & (type_.sign_bit - 1), 1 << type_.fraction)
    return exponent - type_.bias if not fraction and 0 < exponent <= 2 * type_.bias else None


def scale(p: Pipeline, a: Value, power: int, negate: Value) -> Value:
    """`a * 2**power`. A subnormal operand or result shifts by at most `abs(power)` places."""
    type_ = result_format(p)
    x = unpack(p, a, type_)
    significand, exponent = x.significand, add(p, x.exponent, Const(power))
    if type_.subnormals and power > 0:
        zeros = leading_zeros(p, significand[-power:])
        significand, exponent = shift_left(p, significand, zeros), subtract(p, exponent, zeros)
    elif type_.subnormals and power < 0:
        shortfall = subtract(p, Const(1 - power), x.exponent)
        distance = p.step(Mux(shortfall[-1], 0, shortfall[: power.bit_length()]))
        significand = shift_right_sticky(p, significand.shift_left(2), distance)
    sign = p.step(x.sign ^ negate)
    return pack(p, type_, replace(x, sign=sign, exponent=exponent, significand=significand))


def float_multiply(p: Pipeline, a: Value, b: Value) -> Value:
    type_ = result_format(p)
    p.stages, p.keeps_layers = p.target.stages, p.family.lut_inputs >= 6
    if isinstance(a, Const):
        a, b = b, a
    if (power := binary_logarithm(b, type_)) is not None:
        return scale(p, a, power, negate=b[-1])
    x = unpack(p, a, type_)
    y = x if a is b else unpack(p, b, type_)
    product = multiply(p, x.significand, y.significand)
    biased_twice = add(p, x.exponent, y.exponent)
    zero = p.step(x.zero | y.zero)
    infinite = p.step(x.infinite | y.infinite)
    nan = p.step(x.nan | y.nan | zero & infinite)
    sign = p.step(x.sign ^ y.sign)

    if type_.subnormals:
        # The product rises past a subnormal operand's zeros, unless the exponent would go below 0:
        # then it moves, up or down, to where its top bit weighs the smallest normal number.
        zeros = _subnormal_zeros(p, x, y)
        places = type_.fraction.bit_length()
        # It starts 2**places lower, so that the shift is always upwards.
        full_rise = Cat(resize(zeros, places), 1)
        lifted = subtract(p, biased_twice, Const(type_.bias - (1 << places)))
        exponent = subtract(p, lifted, full_rise)[: max(type_.exponent, places) + 2].as_signed()
        rise = p.step(Mux(exponent[-1], resize(lifted, places + 1), full_rise))
        lowered = Cat(product, Const(0, 1 << places))
        bits = top_bits_after_shift(p, lowered, rise, type_.fraction + 4)
        zero = p.step(zero | lifted[-1])
        tiny, offset = p.step(exponent[-1] | ~exponent.any(), "tiny"), 0
    else:
        bits = top_bits(p, product, type_.fraction + 4)
        exponent, tiny, offset = biased_twice, Const(0, 1), -type_.bias

    carry = bits[-1]
    significand = p.step(Mux(carry | tiny, Cat(bits[:2].any(), bits[2:]), bits[:-1]))
    exponent = add(p, exponent, Const(offset), carry, max(len(exponent), type_.exponent + 2))
    exponent = exponent.as_signed()
    return pack(p, type_, Unpacked(sign, exponent, significand, zero, infinite, nan))


def _subnormal_zeros(p: Pipeline, x: Unpacked, y: Unpacked) -> Value:
    """A subnormal operand's leading zeros. Two have a subnormal product, so either's will do."""
    if x is y:
        return Const(0, 1)
    if p.known_bits(y.significand[-1]) == [1]:
        return leading_zeros(p, x.significand[1:])
    return leading_zeros(
        p, p.step(Mux(x.significand[-1], y.significand, x.significand)[1:], "subnormal")
    )


# Division and square root, one bit to an adder, without restoring the remainder.


def float_divide(p: Pipeline, a: Value, b: Value) -> Value:
    type_ = result_format(p)
    if (power := binary_logarithm(b, type_)) is not None:
        return scale(p, a, -power, negate=b[-1])
    x, y = unpack_normalised(p, a, type_), unpack_normalised(p, b, type_)
    width = type_.fraction + 2
    divisor = resize(y.significand, width)
    remainder = subtract(p, x.significand, divisor, width)
    misses = remainder[-1]
    for _ in range(type_.fraction + 2):
        fits = ~remainder[-1]
        correction = inverted_if(divisor, fits)
        remainder = add(p, remainder.shift_left(1), correction, fits, width)
        misses = p.bundle(Cat(remainder[-1], misses), "misses")
    quotient = ~misses

    # An exact quotient ends before the last bit, so only a subnormal one can be a tie.
    inexact = Const(1, 1)
    if type_.subnormals:
        inexact = p.step(add(p, remainder, divisor, width=width).any())
    whole = quotient[-1]
    significand = p.step(Mux(whole, quotient[1:], quotient[:-1]))
    difference = subtract(p, x.exponent, y.exponent)
    exponent = add(p, difference, Const(type_.bias - 1), whole)
    sign = p.step(x.sign ^ y.sign)
    zero = p.step(x.zero | y.infinite)
    infinite = p.step(x.infinite | y.zero)
    nan = p.step(x.nan | y.nan | zero & infinite)
    result = Unpacked(sign, exponent, Cat(inexact, significand), zero, infinite, nan)
    return round_and_pack(p, type_, result)


def square_root(p: Pipeline, a: Value) -> Value:
    type_ = result_format(p)
    x = unpack_normalised(p, a, type_)
    doubled = add(p, x.exponent, Const(type_.bias))
    # The bias is odd, so an even exponent leaves a factor of two under the root.
    radicand = p.step(Mux(x.exponent[0], Cat(x.significand, 0), Cat(0, x.significand)))
    radicand = radicand.shift_left(len(radicand))
    misses = Const(0, 1)
    remainder = p.step(radicand[-2:] - 1)[:3]
    for top in range(len(radicand) - 2, 0, -2):
        correction = inverted_if(Cat(misses, 1), misses[0])
        widened = Cat(radicand[top - 2 : top], remainder)
        remainder = add(p, widened, Cat(Const(3, 2), correction), width=len(misses) + 3)
        misses = p.bundle(Cat(remainder[-1], misses), "misses")

    nan = p.step(x.nan | x.sign & ~x.zero)
    # No root is a tie, so the sticky bit can always be set.
    result = Unpacked(x.sign, doubled.shift_right(1), Cat(1, ~misses), x.zero, x.infinite, nan)
    can_be_subnormal = type_.fraction >= type_.bias
    return (round_and_pack if can_be_subnormal else pack)(p, type_, result)


# Conversions from, to and between floating-point formats.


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


_DATAPATHS: dict[str, Datapath] = {
    "add": float_add,
    "sub": float_subtract,
    "fma": fused_multiply_add,
    "mul": float_multiply,
    "div": float_divide,
    "sqrt": square_root,
}


def datapath_for(signature: Signature) -> Datapath | None:
    """The hardware of `signature`, or None if it is not one of these operators."""
    source, result = signature.operands[0], signature.result
    if signature.name != "convert":
        return _DATAPATHS.get(signature.name) if isinstance(result, FloatType) else None
    if source == result or result == BOOL:
        return None
    if isinstance(source, FloatType):
        is_float = isinstance(result, FloatType)
        return float_to_float if is_float else float_to_integer
    return integer_to_float if isinstance(result, FloatType) else None
