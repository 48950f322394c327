"""Models of the floating-point operators that round nothing, and of ldexp and the conversions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamhw.operators.models.integers import sign_and_size, wrapped
from streamhw.operators.scalars import (
    BOOL,
    NATIVE,
    UINT64,
    Bits,
    FixedType,
    Flags,
    FloatType,
    Integers,
    IntType,
    Parts,
    ScalarType,
    bit_length,
    decode,
    encode,
    flushed,
    is_finite,
    is_nan,
    is_negative,
    keeping_specials,
    magnitude,
    pack,
    reformat,
    unpack,
    with_sign,
)

_ONE = np.uint64(1)


def _sign(type_: FloatType, a: Bits) -> Bits:
    unit = with_sign(is_negative(a, type_), np.uint64(type_.one), type_)
    number = np.where(magnitude(flushed(a, type_), type_), unit, np.uint64(0))
    return np.where(is_nan(a, type_), np.uint64(type_.nan), number)


def _to_integral(goes_up: Callable[[Flags, Bits, Bits], Flags], type_: FloatType, a: Bits) -> Bits:
    """`goes_up(negative, whole part, fraction in units of 2**-64)` grows the magnitude."""
    negative, significand, exponent = unpack(a, type_)
    places = np.clip(-exponent, 0, 64).view(np.uint64)
    whole, fraction = significand >> places, significand << (np.uint64(64) - places)
    whole = whole + goes_up(negative, whole, fraction)
    return keeping_specials(pack(Parts(negative, whole, np.maximum(exponent, 0)), type_), a, type_)


def _rank(bits: Bits, type_: FloatType, zeros_differ: bool) -> Integers:
    """Integers in the order of the numbers."""
    size = magnitude(flushed(bits, type_), type_).view(np.int64)
    return np.where(is_negative(bits, type_), ~size if zeros_differ else -size, size)


def _extreme(beats: np.ufunc, nan_wins: bool, type_: FloatType, a: Bits, b: Bits) -> Bits:
    a_nan, b_nan = is_nan(a, type_), is_nan(b, type_)
    first = (beats(_rank(a, type_, True), _rank(b, type_, True)) | b_nan) & ~a_nan
    nan = a_nan | b_nan if nan_wins else a_nan & b_nan
    return np.where(nan, np.uint64(type_.nan), flushed(np.where(first, a, b), type_))


def _compare(relation: np.ufunc, type_: FloatType, a: Bits, b: Bits) -> Flags:
    holds = relation(_rank(a, type_, False), _rank(b, type_, False))
    return np.where(is_nan(a, type_) | is_nan(b, type_), relation is np.not_equal, holds)


def _frexp_fraction(type_: FloatType, a: Bits) -> Bits:
    parts = unpack(a, type_)
    fraction = pack(parts._replace(exponent=-bit_length(parts.significand)), type_)
    return keeping_specials(fraction, a, type_)


def frexp_exponent(type_: FloatType, result: IntType, a: Bits) -> Bits:
    _, significand, exponent = unpack(a, type_)
    ordinary = is_finite(a, type_) & (significand != 0)
    return wrapped(np.where(ordinary, exponent + bit_length(significand), 0), result)


def ldexp(type_: FloatType, count_type: IntType, a: Bits, count: Bits) -> Bits:
    parts = unpack(a, type_)
    down, size = sign_and_size(count, count_type)
    places = np.minimum(size, np.uint64(2 * type_.bias + type_.width)).view(np.int64)
    scaled = parts._replace(exponent=parts.exponent + np.where(down, -places, places))
    return keeping_specials(pack(scaled, type_), a, type_)


def fmod(type_: FloatType, a: Bits, b: Bits) -> Bits:
    """For a format that binary64 holds."""
    return encode(np.fmod(decode(a, type_), decode(b, type_)), type_)


def cast_width(result: IntType) -> int:
    """The signed integer that x86-64 truncates a float to, on its way to `result`."""
    return 32 if result.max < 1 << 31 else 64


def _truncate(source: FloatType, result: IntType, a: Bits) -> Bits:
    """CVTTSD2SI gives its most negative integer for a NaN and for whatever does not fit.

    There is no unsigned form. From 2**63 up, a uint64 is that of `a - 2**63` with the top bit
    flipped, which makes 0 of what is too large.
    """
    negative, significand, exponent = unpack(a, source)
    whole = significand << np.maximum(exponent, 0).view(np.uint64)
    whole >>= np.maximum(-exponent, 0).view(np.uint64)
    width = cast_width(result)
    unsigned = ~negative & ~is_nan(a, source) & (result == UINT64)
    fits = is_finite(a, source) & (exponent + bit_length(significand) < width + unsigned)
    invalid = np.where(unsigned, np.uint64(0), np.uint64(1 << width - 1))
    return wrapped(np.where(fits, np.where(negative, -whole, whole), invalid), result)


def convert(source: ScalarType, result: ScalarType, a: Bits) -> Bits:
    """As `astype`, in NumPy's scalar loop on x86-64."""
    if source == result:
        return a
    if isinstance(source, IntType):
        negative, size = sign_and_size(a, source)
        if isinstance(result, IntType):
            return wrapped(np.where(negative, -size, size), result)
        if isinstance(source, FixedType):
            return pack(Parts(negative, size, np.full(1, -source.point)), result)
        if source.width <= 53 and result in NATIVE:
            return encode(decode(a, source), result)
        return pack(Parts(negative, size, np.zeros(1, np.int64)), result)
    if isinstance(result, FixedType):
        scaled = np.nan_to_num(np.ldexp(decode(a, source), result.point))
        return wrapped(np.rint(scaled.clip(result.min, result.max)).astype(np.int64), result)
    if result == BOOL:
        return (magnitude(flushed(a, source), source) != 0).astype(np.uint64)
    if isinstance(result, IntType):
        return _truncate(source, result, a)
    return encode(decode(a, source), result) if source in NATIVE else reformat(a, source, result)


UNARY: dict[str, Callable[..., Bits]] = {
    "neg": lambda type_, a: a ^ np.uint64(type_.sign_bit),
    "abs": lambda type_, a: magnitude(a, type_),
    "sign": _sign,
    "floor": partial(_to_integral, lambda negative, whole, rest: negative & (rest != 0)),
    "ceil": partial(_to_integral, lambda negative, whole, rest: ~negative & (rest != 0)),
    "trunc": partial(_to_integral, lambda negative, whole, rest: np.zeros_like(negative)),
    "rint": partial(_to_integral, lambda negative, whole, rest: (rest | whole & _ONE) > 1 << 63),
    "frexp_fraction": _frexp_fraction,
}

BINARY: dict[str, Callable[..., Bits]] = {
    "copysign": lambda type_, a, b: magnitude(a, type_) | b & np.uint64(type_.sign_bit),
    "min": partial(_extreme, np.less, True),
    "max": partial(_extreme, np.greater, True),
    "fmin": partial(_extreme, np.less, False),
    "fmax": partial(_extreme, np.greater, False),
}

COMPARISONS: dict[str, Callable[..., Flags]] = {
    "lt": partial(_compare, np.less),
    "le": partial(_compare, np.less_equal),
    "eq": partial(_compare, np.equal),
    "ne": partial(_compare, np.not_equal),
}

CLASSES: dict[str, Callable[..., Flags]] = {
    "isnan": lambda type_, a: is_nan(a, type_),
    "isinf": lambda type_, a: magnitude(a, type_) == np.uint64(type_.infinity),
    "isfinite": lambda type_, a: is_finite(a, type_),
    "signbit": lambda type_, a: is_negative(a, type_),
}
