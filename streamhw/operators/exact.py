"""Hardware for the floating-point operators that round nothing, and for ldexp."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators.base import NoHardware, Signature
from streamhw.operators.blocks import (
    add,
    is_negative,
    less,
    normalise,
    round_and_pack,
    shift_left,
    subtract,
    table,
    unpack,
    unpack_normalised,
)
from streamhw.operators.expressions import resize
from streamhw.operators.integer import true_value
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline
from streamhw.operators.scalars import BOOL, FloatType, IntType, encode
from streamhw.operators.scalars import unpack as unpack_bits
from streamhw.util.integers import ceil_div

#: A general divisor takes one row of long division for each binade; binary32 has 277.
_MOST_ROWS = 300


def _when(flag: Value, value: Value | int) -> Value:
    return Mux(flag, value, 0)


def _before(p: Pipeline, a: Value, b: Value, on_tie: bool | None) -> Value:
    """Whether a comes before b, with -0 before +0. For None, a tie may go either way."""
    if on_tie is None:
        smaller = less(p, a[:-1], b[:-1])
    else:
        # One comparison serves both signs: a place below bit 0 settles the tie.
        smaller = less(p, Cat(0, a[:-1]), Cat(a[-1] ^ on_tie, b[:-1]))
    return Mux(a[-1] == b[-1], smaller ^ a[-1], a[-1])


def _ordered(on_tie: bool, type_: FloatType, p: Pipeline, a: Value, b: Value) -> Value:
    x, y = unpack(p, a, type_), unpack(p, b, type_)
    zeros, numbers = p.step(x.zero & y.zero), p.step(~(x.nan | y.nan))
    return numbers & Mux(zeros, on_tie, _before(p, a, b, on_tie))


def _equal(type_: FloatType, p: Pipeline, a: Value, b: Value) -> Value:
    x, y = unpack(p, a, type_), unpack(p, b, type_)
    same = p.step(a == b)
    return same & ~(y.nan if isinstance(b, Const) else x.nan) | x.zero & y.zero


def _extreme(
    least: bool, nan_wins: bool, type_: FloatType, p: Pipeline, a: Value, b: Value
) -> Value:
    x, y = unpack(p, a, type_), unpack(p, b, type_)
    # Keeping a constant on the right lets a comparison with zero fold away.
    if isinstance(a, Const):
        a, b, x, y = b, a, y, x
    first = p.step(_before(p, a, b, None) ^ (not least))
    if nan_wins:
        nan = p.step(x.nan | y.nan)
        take_a, take_b = p.step(first & ~nan), p.step(~first & ~nan)
    else:
        nan = p.step(x.nan & y.nan)
        take_a, take_b = p.step((first | y.nan) & ~x.nan), p.step((~first | x.nan) & ~y.nan)
    sign = take_a & x.sign | take_b & y.sign
    if not type_.subnormals:
        take_a, take_b = p.step(take_a & ~x.zero), p.step(take_b & ~y.zero)
    return Cat(_when(take_a, a[:-1]) | _when(take_b, b[:-1]) | _when(nan, type_.nan), sign)


def _sign(type_: FloatType, p: Pipeline, a: Value) -> Value:
    x = unpack(p, a, type_)
    return Mux(x.nan, type_.nan, _when(~x.zero, Cat(Const(type_.one, len(a) - 1), x.sign)))


def _to_integral(name: str, type_: FloatType, p: Pipeline, a: Value) -> Value:
    """Adds to the magnitude's bit pattern, then clears the places below the binary point."""
    x = unpack(p, a, type_)
    size, places = a[:-1], type_.fraction
    exponent = size[places:]
    mixed = range(type_.bias, min(type_.bias + places, 2 * type_.bias + 1))
    small = p.step(exponent < mixed.start)
    has_point = p.step(p.step(exponent < mixed.stop) & ~small)
    address = exponent[: max(1, (len(mixed) - 1).bit_length())]
    masks = [0] * (1 << len(address))
    for biased in mixed:
        masks[biased % len(masks)] = (1 << places - (biased - type_.bias)) - 1
    mask = p.step(_when(has_point, table(p, address, masks, places)))
    if name == "rint":
        odd = p.step((size[1 : places + 1] & mask & ~(mask >> 1)).any())
        grown = add(p, size, resize(mask[1:], places), odd, len(size))
        half = int(encode(np.array(0.5), FloatType(type_.exponent, places)))
        to_one = less(p, Const(half), size) & ~x.zero
    else:
        away = {"floor": x.sign, "ceil": ~x.sign, "trunc": Const(0)}[name]
        grown = add(p, size, p.step(_when(away, mask), "increment"), width=len(size))
        to_one = away & ~x.zero
    replaced, one = p.step(small | x.nan), p.step(small & to_one)
    kept = _when(~replaced, grown & ~resize(mask, len(size)))
    return Cat(kept | _when(one, type_.one) | _when(x.nan, type_.nan), x.sign & ~x.nan)


def _frexp_fraction(type_: FloatType, p: Pipeline, a: Value) -> Value:
    x = unpack_normalised(p, a, type_)
    return round_and_pack(p, type_, replace(x, exponent=Const(type_.bias - 1)))


def _frexp_exponent(type_: FloatType, p: Pipeline, a: Value) -> Value:
    x = unpack_normalised(p, a, type_)
    ordinary = p.step(~(x.zero | x.infinite | x.nan))
    return _when(ordinary, add(p, x.exponent, Const(1 - type_.bias)))


def _ldexp(type_: FloatType, p: Pipeline, a: Value, b: Value) -> Value:
    count_type = p.signature.operands[1]
    assert isinstance(count_type, IntType)
    count = true_value(b, count_type)
    enough = (2 * type_.bias + type_.fraction + 1).bit_length() + 1
    if len(count) > enough + 1:
        # Any count that sets the highest place kept is as good as a larger one.
        down = is_negative(count)
        far = p.step(Mux(down, count[enough - 1 :].all(), count[enough - 1 :].any()))
        count = Cat(count[: enough - 1], far, down).as_signed()
    x = unpack_normalised(p, a, type_)
    return round_and_pack(p, type_, replace(x, exponent=add(p, x.exponent, count)))


# fmod, the remainder of a division that truncates. With x = a * 2**(e + d) and y = b * 2**e, it is
# (a * 2**d mod b) * 2**e.


def _binades(type_: FloatType) -> int:
    return 2 * type_.bias + type_.fraction * type_.subnormals


def _reduce(p: Pipeline, value: Value, b: Value) -> Value:
    """`value mod b`, for a value below twice b."""
    difference = subtract(p, value, b)
    return p.step(Mux(difference[-1], value[: len(b)], difference[: len(b)]), "remainder")


def _by_long_division(p: Pipeline, a: Value, b: Value, d: Value, most: int) -> Value:
    """Runs of rows, each of which is taken or passed by as one digit of d says."""
    places = (most + 1).bit_length() - 1
    surplus = most + 1 - (1 << places)
    is_far = resize(d, places + 1)[places]
    rest = subtract(p, d, p.step(Mux(is_far, surplus, 0)), places)
    remainder = _reduce(p, a, b)
    for rows, taken in [(surplus, is_far), *((1 << place, rest[place]) for place in range(places))]:
        doubled = remainder
        for _ in range(rows):
            doubled = _reduce(p, Cat(0, doubled), b)
        remainder = p.step(Mux(taken, doubled, remainder))
    return remainder


def _by_constant(p: Pipeline, a: Value, b: int, exponent: Value, b_exponent: int) -> Value:
    """The quotient's fraction, from a table of 2**d / b, times b.

    Both factors are rounded up, and by so little that the product's whole part is exact.
    """
    width = len(a)
    places = 2 * width + 1
    powers = [pow(2, max(e - b_exponent, 0), b) for e in range(1 << len(exponent))]
    ratio = table(p, exponent, [ceil_div(power << places, b) for power in powers], places)
    fraction = multiply(p, a, ratio, places)[width:]
    return multiply(p, add(p, fraction, Const(1)), Const(b)).shift_right(width + 1)[:width]


def _fmod(type_: FloatType, p: Pipeline, a: Value, b: Value) -> Value:
    if _binades(type_) > _MOST_ROWS and not isinstance(b, Const):
        raise NoHardware(
            f"an exact remainder of {type_.width}-bit floats needs {_binades(type_)} rows of long "
            "division",
            "make the divisor a constant, use float32, or write x - y * np.floor(x / y)",
        )
    x, y = unpack(p, a, type_), unpack_normalised(p, b, type_)
    d = subtract(p, x.exponent, y.exponent)
    if not isinstance(b, Const):
        remainder = _by_long_division(p, x.significand, y.significand, d[:-1], _binades(type_) - 1)
    else:
        parts = unpack_bits(np.array([b.value], np.uint64), type_)
        divisor = max(int(parts.significand[0]), 1)
        shortfall = type_.fraction + 1 - divisor.bit_length()
        exponent = int(parts.exponent[0]) + type_.bias + type_.fraction - shortfall
        if divisor.bit_count() == 1:
            remainder = shift_left(p, x.significand[:-1], d[:-1])
        else:
            remainder = _by_constant(p, x.significand, divisor << shortfall, x.exponent, exponent)
    remainder = p.step(Mux(d[-1], x.significand, remainder))
    significand, count = normalise(p, remainder)
    result = replace(
        x,
        exponent=subtract(p, p.step(Mux(d[-1], x.exponent, y.exponent)), count),
        significand=significand,
        zero=p.step(x.zero | ~significand[-1]),
        nan=p.step(x.nan | x.infinite | y.nan | y.zero),
    )
    return round_and_pack(p, type_, result)


_DATAPATHS: dict[str, Callable[..., Value]] = {
    "neg": lambda type_, p, a: Cat(a[:-1], ~a[-1]),
    "abs": lambda type_, p, a: a[:-1],
    "copysign": lambda type_, p, a, b: Cat(a[:-1], b[-1]),
    "sign": _sign,
    "signbit": lambda type_, p, a: a[-1],
    "isnan": lambda type_, p, a: unpack(p, a, type_).nan,
    "isinf": lambda type_, p, a: a[:-1] == type_.infinity,
    "isfinite": lambda type_, p, a: ~a[type_.fraction : -1].all(),
    "lt": partial(_ordered, False),
    "le": partial(_ordered, True),
    "eq": _equal,
    "ne": lambda type_, p, a, b: ~_equal(type_, p, a, b),
    "min": partial(_extreme, True, True),
    "max": partial(_extreme, False, True),
    "fmin": partial(_extreme, True, False),
    "fmax": partial(_extreme, False, False),
    **{name: partial(_to_integral, name) for name in ("floor", "ceil", "trunc", "rint")},
    "frexp_fraction": _frexp_fraction,
    "frexp_exponent": _frexp_exponent,
    "ldexp": _ldexp,
    "fmod": _fmod,
}


def datapath_for(signature: Signature) -> Datapath | None:
    name, type_ = signature.name, signature.operands[0]
    if name == "bitcast" or (name == "convert" and type_ == signature.result):
        return lambda p, a: a
    if name == "select" and isinstance(signature.result, FloatType):
        return lambda p, condition, a, b: Mux(condition, a, b)
    if not isinstance(type_, FloatType):
        return None
    if name == "convert" and signature.result == BOOL:
        return lambda p, a: ~unpack(p, a, type_).zero
    return partial(_DATAPATHS[name], type_) if name in _DATAPATHS else None
