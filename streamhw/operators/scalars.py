"""Number formats. A value is its bit pattern, zero-extended in a uint64 array."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bits: TypeAlias = NDArray[np.uint64]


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
