"""Number formats. A value is its bit pattern, zero-extended in a uint64 array."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bits: TypeAlias = NDArray[np.uint64]

Flags: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class IntType:
    """A two's complement or unsigned integer of 1 to 64 bits. Booleans are one unsigned bit."""

    width: int
    signed: bool

    @property
    def min(self) -> int:
        return -(1 << (self.width - 1)) if self.signed else 0

    @property
    def max(self) -> int:
        return (1 << (self.width - self.signed)) - 1

    @staticmethod
    def holding(low: int, high: int) -> "IntType":
        """The narrowest type that holds every value from `low` to `high`."""
        if low >= 0:
            return IntType(max(1, high.bit_length()), signed=False)
        return IntType(max((~low).bit_length(), max(high, 0).bit_length()) + 1, signed=True)

    def __str__(self) -> str:
        return f"{'i' if self.signed else 'u'}{self.width}"


@dataclass(frozen=True)
class FixedType(IntType):
    """What a port's integer stands for: itself, divided by `2**point`. No node has this type.

    A float that is converted to it rounds to nearest even and saturates, and a NaN gives zero.
    """

    point: int

    @property
    def limit(self) -> float:
        """The magnitude at which it ends."""
        return 2.0 ** (self.width - self.signed - self.point)

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}q{self.width - self.point}.{self.point}"


@dataclass(frozen=True)
class FloatType:
    """An IEEE 754 style binary format of at most 64 bits.

    Without `subnormals`, arithmetic reads a subnormal as zero and flushes a subnormal result.
    """

    exponent: int
    fraction: int
    subnormals: bool = True

    @property
    def width(self) -> int:
        return 1 + self.exponent + self.fraction

    @property
    def bias(self) -> int:
        return (1 << (self.exponent - 1)) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.width - 1)

    @property
    def one(self) -> int:
        return self.bias << self.fraction

    @property
    def infinity(self) -> int:
        return ((1 << self.exponent) - 1) << self.fraction

    @property
    def nan(self) -> int:
        """The one quiet NaN that arithmetic produces."""
        return self.infinity | 1 << (self.fraction - 1)

    def __str__(self) -> str:
        return f"e{self.exponent}m{self.fraction}{'' if self.subnormals else 'z'}"


ScalarType: TypeAlias = IntType | FloatType

BOOL = IntType(1, signed=False)
INT64 = IntType(64, signed=True)
UINT64 = IntType(64, signed=False)
FLOAT16 = FloatType(5, 10)
BFLOAT16 = FloatType(8, 7)
FLOAT32 = FloatType(8, 23)
FLOAT64 = FloatType(11, 52)

#: By dtype name, since ml_dtypes takes over a second to import.
FLOAT_FORMATS = {"float16": FLOAT16, "bfloat16": BFLOAT16, "float32": FLOAT32, "float64": FLOAT64}


def scalar_type(dtype: DTypeLike) -> ScalarType:
    """The format of a NumPy dtype, or of each part of a complex one. TypeError if it has none."""
    return _scalar_type(np.dtype(dtype))


@functools.cache
def _scalar_type(dtype: np.dtype[Any]) -> ScalarType:
    if dtype.kind == "b":
        return BOOL
    if dtype.kind in "iu":
        return IntType(8 * dtype.itemsize, signed=dtype.kind == "i")
    part = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    if part.name in FLOAT_FORMATS:
        return FLOAT_FORMATS[part.name]
    raise TypeError(f"{dtype} has no hardware format")


def type_name(type_: ScalarType) -> str:
    """As NumPy would name it, such as float32 or int17, or else as eXmY."""
    if isinstance(type_, IntType):
        return "bool" if type_ == BOOL else f"{'' if type_.signed else 'u'}int{type_.width}"
    names = {(known.exponent, known.fraction): name for name, known in FLOAT_FORMATS.items()}
    return names.get((type_.exponent, type_.fraction), f"e{type_.exponent}m{type_.fraction}")


def all_ones(type_: ScalarType) -> int:
    return (1 << type_.width) - 1


def to_bits(array: NDArray[Any]) -> Bits:
    """The bit patterns of a NumPy array. A complex array gains a last axis: real, imaginary."""
    array = np.asarray(array)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return array.view(f"u{array.dtype.itemsize}").astype(np.uint64)


def from_bits(bits: Bits, dtype: DTypeLike) -> NDArray[Any]:
    """The inverse of `to_bits`."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(bits).astype(f"u{dtype.itemsize // 2}", order="C").view(dtype)[..., 0]
    return np.asarray(bits).astype(f"u{dtype.itemsize}").view(dtype)


def is_nan(bits: Bits, type_: ScalarType) -> NDArray[np.bool_]:
    if isinstance(type_, IntType):
        return np.zeros(np.shape(bits), bool)
    return (bits & np.uint64(type_.sign_bit - 1)) > np.uint64(type_.infinity)


# Between bit patterns and the numbers that they stand for. Rounding is to nearest, ties to even. A
# format without subnormals flushes before rounding: a result whose exact magnitude is below the
# smallest normal number becomes a zero of its sign.


#: The formats that NumPy computes in, and the unsigned integers of their sizes.
NATIVE = {
    FLOAT16: (np.float16, np.uint16),
    FLOAT32: (np.float32, np.uint32),
    FLOAT64: (np.float64, np.uint64),
}


class Parts(NamedTuple):
    """The number `(-1)**negative * significand * 2**exponent`."""

    negative: Flags
    significand: NDArray[Any]
    exponent: Integers


def magnitude(bits: Bits, type_: FloatType) -> Bits:
    return bits & np.uint64(type_.sign_bit - 1)


def is_negative(bits: Bits, type_: FloatType) -> Flags:
    return bits >= np.uint64(type_.sign_bit)


def is_finite(bits: Bits, type_: FloatType) -> Flags:
    return magnitude(bits, type_) < np.uint64(type_.infinity)


def with_sign(negative: Flags, unsigned: Bits | np.uint64, type_: FloatType) -> Bits:
    return negative.astype(np.uint64) << np.uint64(type_.width - 1) | unsigned


def flushed(bits: Bits, type_: FloatType) -> Bits:
    """An operand as arithmetic reads it."""
    if type_.subnormals:
        return bits
    return np.where(bits & np.uint64(type_.infinity), bits, bits & np.uint64(type_.sign_bit))


def keeping_specials(result: Bits, operand: Bits, type_: FloatType) -> Bits:
    """`result`, except that an infinite operand passes through and a NaN gives the one NaN."""
    special = np.where(is_nan(operand, type_), np.uint64(type_.nan), operand)
    return np.where(is_finite(operand, type_), result, special)


def bit_length(values: Bits) -> Integers:
    # With the bit below the leading one cleared, conversion cannot round up to a power of two.
    return np.frexp((values & ~(values >> np.uint64(1))).astype(np.float64))[1].astype(np.int64)


def unpack(bits: Bits, type_: FloatType) -> Parts:
    """The parts of finite numbers."""
    unsigned = magnitude(flushed(bits, type_), type_)
    steps = np.maximum(unsigned >> np.uint64(type_.fraction), np.uint64(1)) - np.uint64(1)
    return Parts(
        is_negative(bits, type_),
        unsigned - (steps << np.uint64(type_.fraction)),
        steps.view(np.int64) + (1 - type_.bias - type_.fraction),
    )


def pack(parts: Parts, type_: FloatType) -> Bits:
    """Rounds parts whose significand is a uint64."""
    length = bit_length(parts.significand)
    aligned = parts.significand << (64 - length).view(np.uint64)
    biased = parts.exponent + length + (type_.bias - 1)
    dropped = (63 - type_.fraction + np.clip(1 - biased, 0, 64)).view(np.uint64)
    kept = aligned >> dropped
    # NumPy shifts everything out for a count of 64 or more, which is what tiny numbers need.
    rest = aligned << (np.uint64(64) - dropped)
    up = (rest | kept & np.uint64(1)) > np.uint64(1 << 63)
    steps = np.clip(biased - 1, 0, 2 * type_.bias).view(np.uint64)
    unsigned = np.minimum(
        (steps << np.uint64(type_.fraction)) + kept + up, np.uint64(type_.infinity)
    )
    zero = parts.significand == 0
    if not type_.subnormals:
        zero = zero | (biased < 1)
    return with_sign(parts.negative, np.where(zero, np.uint64(0), unsigned), type_)


def reformat(bits: Bits, source: FloatType, type_: FloatType) -> Bits:
    infinity = with_sign(is_negative(bits, source), np.uint64(type_.infinity), type_)
    special = np.where(is_nan(bits, source), np.uint64(type_.nan), infinity)
    return np.where(is_finite(bits, source), pack(unpack(bits, source), type_), special)


def native_values(bits: Bits, type_: FloatType) -> NDArray[Any]:
    real, unsigned = NATIVE[type_]
    return bits.astype(unsigned, copy=False).view(real)


def native_bits(values: NDArray[Any], type_: FloatType) -> Bits:
    bits = values.view(NATIVE[type_][1]).astype(np.uint64)
    bits[np.isnan(values)] = type_.nan
    return bits


def signed_values(bits: Bits, type_: IntType) -> NDArray[Any]:
    """True values: int64 for a signed type, uint64 for an unsigned one."""
    if not type_.signed:
        return bits
    spare = 64 - type_.width
    return bits.view(np.int64) << spare >> spare if spare else bits.view(np.int64)


def encode(values: NDArray[np.float64], type_: FloatType) -> Bits:
    """The bit patterns of float64 values, correctly rounded to a format."""
    flat = np.asarray(values, np.float64).reshape(-1)
    with np.errstate(all="ignore"):
        if type_ in NATIVE:
            bits = native_bits(flat.astype(NATIVE[type_][0], copy=False), type_)
        else:
            bits = reformat(flat.view(np.uint64), FLOAT64, type_)
    return bits.reshape(np.shape(values))


def decode(bits: Bits, type_: ScalarType) -> NDArray[np.float64]:
    """The float64 values nearest to bit patterns. A format without subnormals reads them as 0."""
    flat = np.asarray(bits, np.uint64).reshape(-1)
    with np.errstate(all="ignore"):
        if isinstance(type_, IntType):
            values = signed_values(flat, type_)
        elif type_ in NATIVE:
            values = native_values(flat, type_)
        elif type_.exponent == FLOAT32.exponent and type_.fraction <= FLOAT32.fraction:
            widened = flushed(flat, type_) << np.uint64(FLOAT32.fraction - type_.fraction)
            values = native_values(widened, FLOAT32)
        else:
            values = reformat(flat, type_, FLOAT64).view(np.float64)
        return values.astype(np.float64).reshape(np.shape(bits))
