"""The graph's operators on arrays of numbers, NumPy's or CuPy's.

The common ones are the library's own functions. Any other goes through its bit-exact model, on the
host.
"""

from types import ModuleType
from typing import Any

import numpy as np

from streamhw import operators
from streamhw.cpu.expressions import values
from streamhw.cpu.function.arrays import Array, dtype_holding
from streamhw.cpu.function.subnormals import unflushed
from streamhw.operators.elementary import OPERANDS
from streamhw.scalars import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Bits,
    FloatType,
    ScalarType,
    all_ones,
    from_bits,
    scalar_type,
    to_bits,
)

_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "neg": "negative"}
_LOGIC = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"}
_COMPARISONS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}
_EXTREMES = {"min": "minimum", "max": "maximum"}
_SAME_NAME = "abs sqrt fmin fmax floor ceil trunc rint isnan isinf isfinite".split()
_FLOAT = {"div": "divide", **_ARITHMETIC, **_COMPARISONS, **_EXTREMES}
_FLOAT |= {name: name for name in (*_SAME_NAME, *OPERANDS)}


def on_host(array: Any) -> Array:
    return np.asarray(array.get() if hasattr(array, "get") else array)


def numbers(bits: Bits, type_: ScalarType) -> Array:
    """Bit patterns, as an array of `dtype_holding(type_)`."""
    if isinstance(type_, FloatType) or type_ == BOOL:
        return from_bits(bits, dtype_holding(type_))
    return np.asarray(values(bits, type_))


def wrapped(array: Array, type_: ScalarType) -> Array:
    """Integers of any dtype, wrapped to the type."""
    if type_ == BOOL:
        return array if array.dtype == bool else (array & 1).astype(bool)
    array = array.astype(dtype_holding(type_), copy=False)
    spare = 8 * array.itemsize - type_.width
    return (array << spare) >> spare if spare else array


def ufunc_name(op: str, type_: ScalarType) -> str:
    """For an associative operator, on arrays whose result is then `wrapped`."""
    return "bitwise_xor" if (op, type_) == ("add", BOOL) else (_FLOAT | _LOGIC)[op]


def operate(
    xp: ModuleType, op: str, types: tuple[ScalarType, ...], result: ScalarType, *arrays: Array
) -> Array:
    floats = {type_ for type_ in (*types, result) if isinstance(type_, FloatType)}
    if op == "select":
        choices = arrays[1:] if floats else [wrapped(each, result) for each in arrays[1:]]
        return xp.where(arrays[0], *choices)
    if floats and floats <= {FLOAT32, FLOAT64}:
        if op in _FLOAT:
            return unflushed(xp, op, lambda on, *each: getattr(on, _FLOAT[op])(*each), *arrays)
        if op == "convert" and result in floats:
            return unflushed(xp, op, lambda _, each: each.astype(dtype_holding(result)), *arrays)
    if not floats and (found := _on_integers(xp, op, types, result, arrays)) is not None:
        return found
    masks = (np.uint64(all_ones(type_)) for type_ in types)
    bits = [to_bits(on_host(array)) & mask for array, mask in zip(arrays, masks, strict=True)]
    return xp.asarray(numbers(operators.evaluate(op, types, result, *bits), result))


def _on_integers(
    xp: ModuleType,
    op: str,
    types: tuple[ScalarType, ...],
    result: ScalarType,
    arrays: tuple[Array, ...],
) -> Array | None:
    if op == "convert":
        return wrapped(arrays[0], result)
    if op in _LOGIC or (op in _ARITHMETIC and result != BOOL):
        function = getattr(xp, (_LOGIC | _ARITHMETIC)[op])
        return wrapped(function(*(wrapped(array, result) for array in arrays)), result)
    # An int64 and a uint64 would meet as floats.
    if np.result_type(*(array.dtype for array in arrays)).kind == "f":
        return None
    if op in _COMPARISONS or op in _EXTREMES:
        return wrapped(getattr(xp, (_COMPARISONS | _EXTREMES)[op])(*arrays), result)
    if op == "abs" and types == (result,) == (scalar_type(arrays[0].dtype),):
        return xp.abs(arrays[0])
    return None
