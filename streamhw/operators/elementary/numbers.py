"""Floating-point numbers at the two ends of a circuit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from streamhw.operators.elementary.words import Word, constant, normalised, select
from streamhw.operators.scalars import FloatType

#: From an operand's bits to the result's.
Algorithm: TypeAlias = Callable[[Word, FloatType], Word]

NEVER = constant(0)


@dataclass(frozen=True)
class Number:
    """`significand * 2**(exponent - bias)`, unless a flag is set: nan first, then infinite."""

    sign: Word
    exponent: Word
    significand: Word
    zero: Word = NEVER
    infinite: Word = NEVER
    nan: Word = NEVER


def _flushing(type_: FloatType) -> FloatType:
    return replace(type_, subnormals=False)


def _exponent_field(bits: Word, type_: FloatType) -> Word:
    return bits.bits(type_.fraction, type_.width - 1)


def unpack(bits: Word, type_: FloatType) -> Number:
    sign = bits.bits(type_.width - 1, type_.width)
    exponent = _exponent_field(bits, type_)
    fraction = bits.bits(0, type_.fraction).scaled(-type_.fraction)
    lowest, highest, whole = exponent.equals(0), exponent.equals(exponent.high), fraction.equals(0)
    x = Number(sign, exponent, fraction | 1, lowest, highest & whole, highest & ~whole)
    if not type_.subnormals:
        return x
    return replace(
        x, exponent=exponent | lowest, significand=fraction | ~lowest, zero=lowest & whole
    )


def unpack_normalised(bits: Word, type_: FloatType) -> Number:
    x = unpack(bits, type_)
    if not type_.subnormals:
        return x
    significand, count = normalised(x.significand, type_.fraction)
    return replace(x, exponent=x.exponent - count, significand=significand)


def is_below(x: Number, type_: FloatType, power: int) -> Word:
    """Whether a normalised number's magnitude is below `2**power`."""
    return (x.exponent - (type_.bias + power)).is_negative()


def to_fixed(x: Number, type_: FloatType, top: int, point: int) -> tuple[Word, Word]:
    """The magnitude, rounded down, and a flag that it is `2**top` or more and so means nothing."""
    distance = constant(type_.bias + top - 1) - x.exponent
    word = x.significand.scaled(top - 1).at(point)
    places = distance.bits(0, max(1, distance.high).bit_length())
    if not type_.subnormals and type_.bias <= point:
        places = select(x.zero, word.width, places)
    return word >> places, distance.is_negative()


def pack(x: Number, type_: FloatType) -> Word:
    """Rounds a significand in [1, 2). It is only approximate, so a tie may as well go up."""
    fraction = x.significand.at(type_.fraction + 1).wrapped(0)
    significand = fraction | constant((1 << type_.fraction + 2) + 1, type_.fraction + 2)
    operands = (x.sign, x.exponent, significand, x.zero, x.infinite, x.nan)
    # A result that cannot be subnormal needs no shifter.
    format_ = type_ if x.exponent.low < 1 else _flushing(type_)
    return Word("pack", operands, 0, (1 << type_.width) - 1, detail=format_)


def passing_subnormals(algorithm: Algorithm, a: Word, type_: FloatType, least: int) -> Word:
    """For a function that is x near 0, and whose other results are at least `2**least`.

    A subnormal borrows the smallest normal exponent and gives it back, which saves two shifters.
    """
    if not type_.subnormals or least < 1 - type_.bias:
        return algorithm(a, type_)
    borrowed = _exponent_field(a, type_).equals(0).scaled(type_.fraction)
    return algorithm(a | borrowed, _flushing(type_)) ^ borrowed
