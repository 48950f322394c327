"""Models of the integer operators: the exact result of the operands' true values, then wrapped.

Each model takes true values, as int64 or uint64 arrays, and returns the result modulo 2**64.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.operators.scalars import Bits, Flags, IntType, all_ones, signed_values

Values: TypeAlias = NDArray[Any]


def _low(values: Values) -> Bits:
    return values.view(np.uint64)


def _size(values: Values) -> Bits:
    return _low(np.abs(values))


def wrapped(values: Values, type_: IntType) -> Bits:
    return values.astype(np.uint64, copy=False) & np.uint64(all_ones(type_))


def sign_and_size(bits: Bits, type_: IntType) -> tuple[Flags, Bits]:
    values = signed_values(bits, type_)
    return values < 0, _size(values)


def _floor_divide(a: Values, b: Values) -> Bits:
    # On magnitudes, because NumPy would divide an int64 by a uint64 in floating point.
    quotient, remainder = np.divmod(_size(a), _size(b))
    return np.where((a < 0) ^ (b < 0), -(quotient + (remainder != 0)), quotient)


def _modulo(a: Values, b: Values) -> Bits:
    return np.where(b == 0, np.uint64(0), _low(a) - _floor_divide(a, b) * _low(b))


def _count(values: Values) -> Bits:
    """A negative shift count is as good as a huge one."""
    return np.minimum(_low(values), np.uint64(64))


def _square_root(values: Values) -> Bits:
    """Rounded down, of the magnitude. That of a float64 is at most one away."""
    size = _size(values)
    root = np.minimum(np.sqrt(size.astype(np.float64)), (1 << 32) - 1).astype(np.uint64)
    root -= root * root > size
    return root + (size - root * root > root + root)


UNARY: dict[str, Callable[..., Values]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "not": np.invert,
    "isqrt": _square_root,
    # Of the magnitude, as in NumPy.
    "popcount": lambda a: np.bitwise_count(_size(a)),
}

# NumPy compares an int64 with a uint64 exactly.
COMPARISONS: dict[str, Callable[..., Values]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

BINARY: dict[str, Callable[..., Values]] = {
    "add": lambda a, b: _low(a) + _low(b),
    "sub": lambda a, b: _low(a) - _low(b),
    "mul": lambda a, b: _low(a) * _low(b),
    "floordiv": _floor_divide,
    "mod": _modulo,
    "and": lambda a, b: _low(a) & _low(b),
    "or": lambda a, b: _low(a) | _low(b),
    "xor": lambda a, b: _low(a) ^ _low(b),
    "shl": lambda a, b: _low(a) << _count(b),
    "shr": lambda a, b: a >> _count(b).view(a.dtype),
    "min": lambda a, b: np.where(a < b, _low(a), _low(b)),
    "max": lambda a, b: np.where(a < b, _low(b), _low(a)),
}


def quotient(result: IntType, a: Values, b: Values) -> Bits:
    """Of the magnitudes, rounded down. It saturates, and so does a division by zero."""
    most = np.uint64(result.max)
    return np.where(b == 0, most, np.minimum(_size(a) // _size(b), most))


def select(condition: Values, a: Values, b: Values) -> Bits:
    return np.where(condition, _low(a), _low(b))
