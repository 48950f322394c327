"""Hardware for the integer operators, and for the conversions of fixed-point ports.

Each integer datapath sees its operands' true values.
"""

from functools import partial

from amaranth.hdl import Cat, Const, Mux, Shape, Value

from streamhw.operators.base import Signature
from streamhw.operators.blocks import (
    Unpacked,
    add,
    add_all,
    inverted_if,
    is_negative,
    less,
    negate_if,
    normalise,
    pack,
    round_and_pack,
    shift_left,
    shift_right,
    shift_right_sticky,
    subtract,
    top_bits,
    unpack,
)
from streamhw.operators.expressions import resize
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline
from streamhw.operators.scalars import FixedType, FloatType, IntType
from streamhw.util.integers import ceil_div


def true_value(bits: Value, type_: IntType) -> Value:
    """An operand with its signedness; a constant in as few bits as hold it."""
    if isinstance(bits, Const):
        return Const(Const(bits.value, Shape(type_.width, type_.signed)).value)
    return bits.as_signed() if type_.signed else bits


def _wrapping(p: Pipeline, exact: Value) -> int | None:
    """The result's width, if that spares computing all of `exact`."""
    width = p.signature.result.width
    return width if width < len(exact) else None


def _abs(p: Pipeline, a: Value) -> Value:
    if isinstance(a, Const):
        return Const(abs(a.value))
    return negate_if(p, a, a[-1]).as_unsigned() if a.shape().signed else a


def _popcount(p: Pipeline, a: Value) -> Value:
    bits = _abs(p, a)
    triples = [resize(bits[low : low + 3], 3) for low in range(0, len(bits), 3)]
    return add_all(p, [p.step(Cat(x ^ y ^ z, Mux(x, y | z, y & z)), "ones") for x, y, z in triples])


def _count(count: Value, width: int) -> Value:
    """A shift count as unsigned bits, in which a negative one is too large for `width`."""
    if not count.shape().signed:
        return count
    return Cat(resize(count[:-1], max(len(count) - 1, width.bit_length())), count[-1])


def _shl(p: Pipeline, a: Value, b: Value) -> Value:
    width = p.signature.result.width
    if isinstance(b, Const):
        return a.shift_left(b.value) if 0 <= b.value < width else Const(0)
    width = min(width, len(a) + (1 << len(b)) - 1)
    shifted = shift_left(p, resize(a, width), _count(b, width))
    return shifted.as_signed() if a.shape().signed else shifted


def _shr(p: Pipeline, a: Value, b: Value) -> Value:
    if isinstance(b, Const):
        return _shifted_down(a, b.value if b.value >= 0 else len(a))
    return shift_right(p, a, _count(b, len(a)))


def _shifted_down(a: Value, places: int) -> Value:
    if places < len(a):
        return a.shift_right(places)
    return a[-1].as_signed() if a.shape().signed else Const(0)


def _divide_by_constant(p: Pipeline, a: Value, divisor: int) -> tuple[Value, Value]:
    """For unsigned `a`, by the shortest rounded-up reciprocal that is exact for every value."""
    places = 0
    while (-(1 << places) % divisor) * ((1 << len(a)) - 1) >= 1 << places:
        places += 1
    quotient = _shifted_down(multiply(p, a, Const(ceil_div(1 << places, divisor))), places)
    width = (divisor - 1).bit_length()
    taken = multiply(p, quotient[:width], Const(divisor), width)
    return quotient, subtract(p, a, taken, width)


def _long_division(p: Pipeline, a: Value, divisor: Value, rows: int = 0) -> tuple[Value, Value]:
    """For unsigned operands, one quotient bit a row. The early rows are short.

    Fewer `rows` than `a` has bits will do if the quotient is known to have no more.
    """
    rows = rows or len(a)
    remainder: Value = a[rows:][: len(divisor)]
    digits = []
    for digit in a[:rows][::-1]:
        trial = Cat(digit, remainder)
        difference = subtract(p, trial, divisor[: len(trial)])
        too_long = p.step(divisor[len(trial) :].any()) if len(divisor) > len(trial) else 0
        fits = p.step(~(difference[-1] | too_long))
        width = min(len(trial), len(divisor))
        remainder = p.step(Mux(fits, difference[:width], trial[:width]))
        digits.append(fits)
    return Cat(digits[::-1]), remainder


def _quotient(p: Pipeline, a: Value, b: Value) -> Value:
    size, divisor, width = _abs(p, a), _abs(p, b), p.signature.result.width
    rows = min(width, len(size))
    fits = less(p, size[rows:], divisor) if rows < len(size) else divisor.any()
    return Mux(p.step(fits, "fits"), _long_division(p, size, divisor, rows)[0], (1 << width) - 1)


def _divide_by_positive(p: Pipeline, a: Value, divisor: Value) -> tuple[Value, Value]:
    if isinstance(divisor, Const) and divisor.value.bit_count() == 1:
        places = divisor.value.bit_length() - 1
        return _shifted_down(a, places), resize(resize(a, places), places + 1)
    if a.shape().signed:
        # For a negative a, the floor of a / d is the complement of the floor of ~a / d.
        def flipped(value: Value) -> Value:
            return p.step(value ^ a[-1].replicate(len(value)), "flipped")

        size = flipped(resize(a, max(1, len(a) - 1)))
        quotient, remainder = _divide_by_positive(p, size, divisor)
        offset = p.step(Mux(a[-1], divisor, 0))
        width = len(divisor)
        remainder = add(p, flipped(resize(remainder, width)), offset, width=width)
        return Cat(flipped(quotient), a[-1]).as_signed(), remainder
    if isinstance(divisor, Const):
        return _divide_by_constant(p, a, divisor.value)
    return _long_division(p, a, divisor)


def _divide(part: int, p: Pipeline, a: Value, b: Value) -> Value:
    """Part 0 of NumPy's divmod is the floor of the quotient, and part 1 the remainder."""

    def with_sign_of_b(value: Value) -> Value:
        if not b.shape().signed:
            return value
        return negate_if(p, resize(value, len(value) + 1).as_signed(), b[-1])

    if isinstance(b, Const) and b.value == 0:
        return Const(0)
    quotient, remainder = _divide_by_positive(p, with_sign_of_b(a), _abs(p, b))
    result = with_sign_of_b(remainder) if part else quotient
    return result if isinstance(b, Const) else p.step(Mux(p.step(b.any(), "nonzero"), result, 0))


def _square_root(p: Pipeline, a: Value) -> Value:
    """Of the magnitude, rounded down, one bit a row."""
    size = _abs(p, a)
    size = resize(size, len(size) + len(size) % 2)
    root: Value = Const(0, 0)
    remainder: Value = Const(0, 0)
    for place in reversed(range(0, len(size), 2)):
        trial = Cat(size[place : place + 2], remainder)
        difference = subtract(p, trial, Cat(Const(1, 2), root))
        fits = p.step(~difference[-1])
        root = Cat(fits, root)
        width = min(len(trial), len(root) + 1)
        remainder = p.step(Mux(fits, difference[:width], trial[:width]))
    return root


def _to_fixed(source: FloatType, result: FixedType, p: Pipeline, a: Value) -> Value:
    x, bits = unpack(p, a, source), result.width - 1
    distance = subtract(p, Const(source.bias + bits - 1 - result.point), x.exponent)
    # The magnitude, then a guard bit and a sticky bit.
    size = shift_right_sticky(p, top_bits(p, x.significand, bits + 2), distance[:-1])
    is_up = p.step(size[1] & (size[0] | size[2]))
    # Minus (m + 1) is the complement of m, so one adder both rounds and negates.
    flipped = inverted_if(Cat(size[2:], 0), x.sign)
    value = add(p, Const(0), flipped, p.step(is_up ^ x.sign), result.width)
    is_large = p.step(distance[-1] & ~x.zero | x.infinite)
    saturates = p.step(is_large | value[-1] & ~x.sign)
    return Mux(x.nan, 0, p.step(Mux(saturates, Cat((~x.sign).replicate(bits), x.sign), value)))


def _from_fixed(source: FixedType, result: FloatType, p: Pipeline, a: Value) -> Value:
    sign = a[-1] if source.signed else Const(0, 1)
    significand, zeros = normalise(p, negate_if(p, a, sign), width=result.fraction + 3)
    exponent = subtract(p, Const(result.bias + source.width - 1 - source.point), zeros)
    x = Unpacked(sign, exponent, Cat(significand[:-1], 1), p.step(~a.any()))
    may_be_subnormal = source.point >= result.bias
    return (round_and_pack if may_be_subnormal else pack)(p, result, x)


_DATAPATHS: dict[str, Datapath] = {
    "add": lambda p, a, b: add(p, a, b, width=_wrapping(p, a + b)),
    "sub": lambda p, a, b: subtract(p, a, b, _wrapping(p, a - b)),
    "mul": lambda p, a, b: multiply(p, a, b, _wrapping(p, a * b)),
    "floordiv": partial(_divide, 0),
    "mod": partial(_divide, 1),
    "quotient": _quotient,
    "neg": lambda p, a: subtract(p, Const(0), a, _wrapping(p, -a)),
    "abs": _abs,
    "sign": lambda p, a: Cat(a.any(), is_negative(a)).as_signed(),
    "popcount": _popcount,
    "isqrt": _square_root,
    "and": lambda p, a, b: a & b,
    "or": lambda p, a, b: a | b,
    "xor": lambda p, a, b: a ^ b,
    "not": lambda p, a: ~resize(a, p.signature.result.width),
    "shl": _shl,
    "shr": _shr,
    "min": lambda p, a, b: Mux(less(p, a, b), a, b),
    "max": lambda p, a, b: Mux(less(p, a, b), b, a),
    "lt": less,
    "le": lambda p, a, b: ~less(p, b, a),
    "eq": lambda p, a, b: a == b,
    "ne": lambda p, a, b: a != b,
    "select": lambda p, condition, a, b: Mux(condition, a, b),
    "convert": lambda p, a: a,
}


def datapath_for(signature: Signature) -> Datapath | None:
    match signature.name, signature.operands, signature.result:
        case "convert", (FloatType() as source,), FixedType() as fixed:
            return partial(_to_fixed, source, fixed)
        case "convert", (FixedType() as fixed,), FloatType() as result:
            return partial(_from_fixed, fixed, result)
    types = [type_ for type_ in signature.operands if isinstance(type_, IntType)]
    datapath = _DATAPATHS.get(signature.name)
    if not datapath or len(types) < len(signature.operands):
        return None
    if not isinstance(signature.result, IntType):
        return None

    def on_true_values(p: Pipeline, *operands: Value) -> Value:
        values = list(map(true_value, operands, types))
        if signature.square:
            values[1] = values[0]
        return datapath(p, *values)

    return on_true_values
