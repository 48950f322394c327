"""Models of the correctly rounded operators: add, sub, mul, fma, div and sqrt.

Each takes the quickest of three ways to the same bits: NumPy's own arithmetic; float64 and a
second rounding, which is harmless for a precision p with 2p + 2 <= 53; or Python's integers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.operators.scalars import (
    NATIVE,
    Bits,
    FloatType,
    Integers,
    Parts,
    decode,
    encode,
    flushed,
    is_finite,
    is_nan,
    magnitude,
    native_bits,
    native_values,
    pack,
    unpack,
)

_bit_length = np.frompyfunc(int.bit_length, 1, 1)
_isqrt = np.frompyfunc(math.isqrt, 1, 1)

#: Enough places that a quotient, root or sum keeps over 64 bits whatever its operands.
_PLACES = 256


def _length(significand: NDArray[Any]) -> Integers:
    return _bit_length(significand).astype(np.int64)


def _shifted_out(significand: NDArray[Any], count: Integers) -> NDArray[Any]:
    """Shifts right, setting the last bit if a one is lost."""
    places = count.astype(object)
    kept = significand >> places
    return kept | (kept << places != significand)


def _sum(x: Parts, y: Parts) -> Parts:
    # A zero takes the other's exponent, so that it cannot push that one out.
    x_exponent = np.where(x.significand == 0, y.exponent, x.exponent)
    y_exponent = np.where(y.significand == 0, x_exponent, y.exponent)
    top = np.maximum(x_exponent, y_exponent)
    total = sum(
        np.where(term.negative, -1, 1) * _shifted_out(term.significand << _PLACES, top - exponent)
        for term, exponent in ((x, x_exponent), (y, y_exponent))
    )
    return Parts((total < 0) | x.negative & y.negative, np.abs(total), top - _PLACES)


def _difference(x: Parts, y: Parts) -> Parts:
    return _sum(x, y._replace(negative=~y.negative))


def _product(x: Parts, y: Parts) -> Parts:
    return Parts(x.negative ^ y.negative, x.significand * y.significand, x.exponent + y.exponent)


def _quotient(x: Parts, y: Parts) -> Parts:
    dividend, divisor = x.significand << _PLACES, np.maximum(y.significand, 1)
    significand = dividend // divisor | (dividend % divisor != 0)
    return Parts(x.negative ^ y.negative, significand, x.exponent - y.exponent - _PLACES)


def _root(x: Parts) -> Parts:
    radicand = x.significand << (_PLACES + (x.exponent & 1)).astype(object)
    root = _isqrt(radicand)
    return Parts(x.negative, root | (root * root != radicand), (x.exponent - _PLACES) >> 1)


def _fma_to_odd(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> NDArray[Any]:
    """`a * b + c` for an exact product, rounded to odd so that it can be rounded again."""
    product = a * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    move = np.isfinite(total) & (error != 0) & (total.view(np.uint64) & np.uint64(1) == 0)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total)


def stand_in(bits: Bits, type_: FloatType) -> NDArray[np.float64]:
    """0, 1, infinity or NaN with the operand's sign: all that decides a special result."""
    parts = unpack(bits, type_)
    size = np.where(is_finite(bits, type_), parts.significand != 0, np.inf)
    return np.where(is_nan(bits, type_), np.nan, np.where(parts.negative, -size, size))


@dataclass(frozen=True)
class Rounded:
    in_floats: Callable[..., NDArray[Any]]
    in_integers: Callable[..., Parts]

    def __call__(self, type_: FloatType, *operands: Bits) -> Bits:
        if isinstance(self.in_floats, np.ufunc):
            if type_ in NATIVE:
                values = (native_values(x, type_) for x in operands)
                return native_bits(self.in_floats(*values), type_)
            if (gradual := replace(type_, subnormals=True)) in NATIVE:
                return self._flushing(type_, gradual, *operands)
        if type_.fraction <= 24 and type_.exponent <= 9:
            return encode(self.in_floats(*(decode(x, type_) for x in operands)), type_)
        return self._exactly(type_, *operands)

    def _flushing(self, type_: FloatType, gradual: FloatType, *operands: Bits) -> Bits:
        result = flushed(self(gradual, *(flushed(x, type_) for x in operands)), type_)
        # The smallest normal number may have been rounded up from one that must be flushed.
        doubtful = magnitude(result, type_) == 1 << type_.fraction
        if doubtful.any():
            result[doubtful] = self._exactly(type_, *(x[doubtful] for x in operands))
        return result

    def _exactly(self, type_: FloatType, *operands: Bits) -> Bits:
        narrow = [unpack(x, type_) for x in operands]
        exact = self.in_integers(
            *(parts._replace(significand=parts.significand.astype(object)) for parts in narrow)
        )
        excess = np.maximum(_length(exact.significand) - 64, 0)
        significand = _shifted_out(exact.significand, excess).astype(np.uint64)
        result = pack(Parts(exact.negative, significand, exact.exponent + excess), type_)
        stand_ins = [stand_in(x, type_) for x in operands]
        special = self.in_floats(*stand_ins)
        ordinary = np.isfinite(special) & np.isfinite(sum(stand_ins))
        return np.where(ordinary, result, encode(special, type_))


ARITHMETIC = {
    "add": Rounded(np.add, _sum),
    "sub": Rounded(np.subtract, _difference),
    "mul": Rounded(np.multiply, _product),
    "fma": Rounded(_fma_to_odd, lambda x, y, z: _sum(_product(x, y), z)),
    "div": Rounded(np.divide, _quotient),
    "sqrt": Rounded(np.sqrt, _root),
}
