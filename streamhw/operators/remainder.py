"""Hardware for fmod, the exact remainder of a floating-point division that truncates.

With x = a * 2**(e + d) and y = b * 2**e, it is (a * 2**d mod b) * 2**e.
"""

from dataclasses import replace

import numpy as np
from amaranth.hdl import Cat, Const, Mux, Value

from streamhw.operators.base import NoHardware, Signature
from streamhw.operators.blocks import add, normalise, resize, shift_left, subtract, table
from streamhw.operators.floating import result_format, round_and_pack, unpack, unpack_normalised
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline
from streamhw.operators.rounding import unpack as unpack_bits
from streamhw.operators.scalars import FloatType
from streamhw.util.integers import ceil_div

#: A general divisor takes one row of long division for each binade; binary32 has 277.
_MOST_ROWS = 300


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


def _fmod(p: Pipeline, a: Value, b: Value) -> Value:
    type_ = result_format(p)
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


def datapath_for(signature: Signature) -> Datapath | None:
    type_ = signature.result
    if signature.name != "fmod" or not isinstance(type_, FloatType):
        return None
    if _binades(type_) > _MOST_ROWS and signature.constants[1:] in ((), (None,)):
        raise NoHardware(
            f"an exact remainder of {type_.width}-bit floats needs {_binades(type_)} rows of long "
            "division",
            "make the divisor a constant, use float32, or write x - y * np.floor(x / y)",
        )
    return _fmod
