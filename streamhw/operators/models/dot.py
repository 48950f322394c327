"""The model of the fused dot product, which aligns once, adds as integers and rounds once.

Each exact product is cut towards zero, `guard_bits` places below the last place of the largest. So
k terms err by less than half a unit in the sum's last place, and k / 2 times the unit roundoff u
of the largest term. Rounded operations in any order may err by k u times the sum of magnitudes.
"""

from dataclasses import dataclass

import numpy as np

from streamhw.operators.models.arithmetic import stand_in
from streamhw.operators.scalars import (
    Bits,
    FloatType,
    IntType,
    Parts,
    bit_length,
    encode,
    is_finite,
    pack,
    unpack,
)

MOST_TERMS = 8
_HALF = np.uint64(32)


def grain(type_: FloatType) -> int:
    """A subnormal factor moves up by multiples of this, which takes a quarter of a whole shifter.

    A coarser grain would lengthen every term by more than it saves, or beyond the model's 64 bits.
    """
    return min(6, type_.fraction // 4 + 1) if type_.fraction < 48 else 4


def guard_bits(type_: FloatType) -> int:
    """Two for the bound, and those that a subnormal factor's leading zeros may take."""
    return 2 + grain(type_) - 1


def term_width(type_: FloatType) -> int:
    """A product of two significands is below 4."""
    return 2 + type_.fraction + guard_bits(type_)


def has_dot(type_: FloatType) -> bool:
    """Whether the model's 64 bits hold the sum."""
    return term_width(type_) + (MOST_TERMS - 1).bit_length() < 64


# The wires between the operator's parts: a significand, a signed exponent, a sign and three flags.
# Only hardware has them, since they may be wider than a value of the graph.


@dataclass(frozen=True)
class FactorType(IntType):
    """A number of the format `source`, unpacked for a dot product in `format`."""

    source: FloatType
    format: FloatType
    significand: int
    exponent: int

    @staticmethod
    def of(source: FloatType, format: FloatType) -> "FactorType":
        significand = source.fraction + 1
        exponent = 1 + max(format.exponent, significand.bit_length())
        return FactorType(significand + exponent + 4, False, source, format, significand, exponent)

    def __str__(self) -> str:
        return f"{self.source}for{self.format}"


@dataclass(frozen=True)
class TermType(IntType):
    """A product of two factors, cut but not yet aligned."""

    format: FloatType
    significand: int
    exponent: int

    @staticmethod
    def of(format: FloatType) -> "TermType":
        significand = term_width(format)
        exponent = 2 + max(format.exponent, (format.fraction + 1).bit_length() + 1)
        return TermType(significand + exponent + 4, False, format, significand, exponent)

    def __str__(self) -> str:
        return f"{self.format}term"


def dot(type_: FloatType, *operands: Bits) -> Bits:
    """`a0 * b0 + a1 * b1 + ...` for operands a0, b0, a1, b1, ...

    A sum of zero is positive, unless it has just two terms and both are negative: that is IEEE's
    sign, on which a complex product's phase depends.
    """
    bits = np.stack(operands)
    negative, significand, exponent = unpack(bits, type_)
    zeros = (type_.fraction + 1 - bit_length(significand)) // grain(type_) * grain(type_)
    significand, exponent = significand << zeros.view(np.uint64), exponent - zeros

    terms = _cut_product(significand[::2], significand[1::2], type_.fraction - guard_bits(type_))
    lowest = 1 - type_.bias
    scales = np.where(terms, exponent[::2] + exponent[1::2] + 2 * type_.fraction, lowest)
    scale = np.maximum(scales.max(axis=0), lowest)
    aligned = (terms >> (scale - scales).view(np.uint64)).view(np.int64)
    signs = negative[::2] ^ negative[1::2]
    total = np.where(signs, -aligned, aligned).sum(axis=0)
    sign = (total < 0) | signs.all(axis=0) & (len(signs) == 2)
    last_place = scale - type_.fraction - guard_bits(type_)
    result = pack(Parts(sign, np.abs(total).view(np.uint64), last_place), type_)

    if (special := ~is_finite(bits, type_).all(axis=0)).any():
        values = stand_in(bits[:, special], type_)
        result[special] = encode((values[::2] * values[1::2]).sum(axis=0), type_)
    return result


def _cut_product(a: Bits, b: Bits, dropped: int) -> Bits:
    """`a * b >> dropped`, which fits 64 bits where the product may not."""
    if dropped < 0:
        return a * b << np.uint64(-dropped)
    if not (np.max(a | b, initial=0) >> _HALF):
        return a * b >> np.uint64(dropped)
    (a_high, a_low), (b_high, b_low) = (np.divmod(each, np.uint64(1) << _HALF) for each in (a, b))
    middle = a_high * b_low + a_low * b_high + (a_low * b_low >> _HALF)
    high = a_high * b_high + (middle >> _HALF)
    return high << np.uint64(64 - dropped) | a * b >> np.uint64(dropped)
