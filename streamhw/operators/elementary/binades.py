"""tanh and arctan, from tables that are addressed by a float's own bits."""

from collections.abc import Callable
from dataclasses import replace

from streamhw.operators.elementary.numbers import (
    NEVER,
    Number,
    is_below,
    pack,
    passing_subnormals,
    unpack_normalised,
)
from streamhw.operators.elementary.tables import Real, curve, mp
from streamhw.operators.elementary.words import Word, constant, normalised, positive_part, select
from streamhw.operators.scalars import FloatType


def _linear_binades(type_: FloatType) -> int:
    """Below 2 to minus this, both functions are within 4/3 of an ulp of x."""
    return type_.fraction // 2


def _by_binade(
    function: Callable[[Real], Real], x: Number, type_: FloatType, top: int, point: int
) -> Number:
    """An odd function that starts with slope 1 and stays above 1/2 from 1 to `2**top`.

    The exponent's low bits go into the table's address, so nothing is shifted. The table holds
    the function divided by the argument's power of two, or the function itself from 1 upwards.
    """
    lowest = -_linear_binades(type_) - 1

    def scaled(position: Real) -> Real:
        binade, significand = lowest + int(position), 1 + mp.frac(position)
        if not lowest < binade < top:
            return significand
        return mp.ldexp(function(mp.ldexp(significand, binade)), -min(binade, 0))

    slot = positive_part(x.exponent - (type_.bias + lowest)).wrapped(
        (top - lowest - 1).bit_length()
    )
    result = curve(scaled, slot | x.significand.wrapped(0), point)
    significand, count = normalised(result, most=1)
    exponent = select(is_below(x, type_, 0), x.exponent, type_.bias)
    return replace(x, exponent=exponent - count, significand=significand, infinite=NEVER)


def _saturating(function: Callable[[Real], Real], top: int, a: Word, type_: FloatType) -> Word:
    """For a function that has all but reached its limit at `2**top`."""
    point = type_.fraction + 3

    def algorithm(a: Word, type_: FloatType) -> Word:
        x = unpack_normalised(a, type_)
        y = _by_binade(function, x, type_, top, point)
        huge = ~is_below(x, type_, top) | x.infinite
        limit = constant(int(mp.ldexp(function(mp.inf), point)), point)
        exponent = select(huge, type_.bias, y.exponent)
        return pack(
            replace(y, exponent=exponent, significand=select(huge, limit, y.significand)), type_
        )

    return passing_subnormals(algorithm, a, type_, least=-_linear_binades(type_) - 1)


def tanh(a: Word, type_: FloatType) -> Word:
    return _saturating(mp.tanh, int((type_.fraction + 4) * mp.ln2 / 2).bit_length(), a, type_)


def arctan(a: Word, type_: FloatType) -> Word:
    return _saturating(mp.atan, min(type_.fraction + 2, type_.bias + 1), a, type_)
