"""Elementwise functions built from several operators, with NumPy's exact result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamhw.frontend.library.ufuncs import operate, ufunc
from streamhw.frontend.registry import implements
from streamhw.frontend.tracer import Operand, as_array, value_of
from streamhw.frontend.values import common_dtype, is_float


def in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes 16-bit floats in float32, as NumPy does. The ufunc rounds the result."""

    @functools.wraps(function)
    def widened(*arrays: Any) -> Any:
        narrow = is_float(arrays[0].dtype) and arrays[0].itemsize < 4
        return function(*(array.astype(np.float32) if narrow else array for array in arrays))

    return widened


def uniform(array: Operand) -> Any:
    """The one number that a constant array holds throughout, or else None."""
    known = value_of(array).known
    if known is None or known.size == 0 or not (known == known.flat[0]).all():
        return None
    return known.flat[0]


@ufunc(np.fmod)
@in_float32
def fmod(a: Any, b: Any) -> Any:
    if is_float(a.dtype):
        return operate("fmod", a, b)
    rest = a % b
    return np.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@ufunc(np.divmod)
@in_float32
def floor_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if not is_float(a.dtype):
        return operate("floordiv", a, b), operate("mod", a, b)
    zero = a.dtype.type(0)
    rest = operate("fmod", a, b)
    crosses = (rest != 0) & ((b < 0) != (rest < 0))
    quotient = (a - rest) / b
    quotient = np.where(crosses, quotient - 1, quotient)
    whole = np.floor(quotient)
    whole = np.where(quotient - whole > 0.5, whole + 1, whole)
    whole = np.where(quotient == 0, np.copysign(zero, a / b), whole)
    rest = np.where(rest == 0, np.copysign(zero, b), np.where(crosses, rest + b, rest))
    return np.where(b == 0, a / b, whole), rest


@ufunc(np.floor_divide)
def floor_divide(a: Any, b: Any) -> Any:
    return floor_divmod(a, b)[0]


@ufunc(np.remainder)
def remainder(a: Any, b: Any) -> Any:
    return floor_divmod(a, b)[1]


@ufunc(np.modf)
def modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), x.dtype.type(0), x - whole), x), whole


@ufunc(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(np.isnan(x), x, np.where(x == 0, at_zero, (x > 0).astype(x.dtype)))


@ufunc(np.deg2rad, np.radians)
@in_float32
def deg2rad(x: Any) -> Any:
    return x * (x.dtype.type(np.pi) / 180)


@ufunc(np.rad2deg, np.degrees)
@in_float32
def rad2deg(x: Any) -> Any:
    return x * (180 / x.dtype.type(np.pi))


@implements(np.fix)
def fix(x: Operand) -> Any:
    return np.trunc(as_array(x))


@implements(np.round, np.around, np.ndarray.round)
def round_(a: Operand, decimals: int = 0) -> Any:
    x = as_array(a)
    if not is_float(x.dtype):
        if x.dtype == bool:
            return round_(x.astype(np.float16), decimals)
        return +x if decimals >= 0 else round_(x.astype(np.float64), decimals).astype(x.dtype)
    if x.dtype.kind == "c":
        parts = (round_(part, decimals).value.node for part in (x.real, x.imag))
        return x.value.holding(*parts)
    scale = x.dtype.type(10.0 ** abs(decimals))
    if decimals == 0:
        return np.rint(x)
    return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale


@implements(np.clip, np.ndarray.clip)
def clip(
    a: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Any:
    x = as_array(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    bounds = [value_of(bound) for bound in (low, high) if bound is not None]
    x = x.astype(common_dtype(x.value, *bounds))
    if len(bounds) == 2 and x.dtype.name == "bfloat16":
        x = x.astype(np.float32)  # NumPy has no clip for bfloat16
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@implements(np.select, shared=True)
def select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Any:
    conditions = list(map(as_array, condlist))
    choices = [as_array(c) if isinstance(c, list | tuple) else c for c in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1:
        raise ValueError("np.select needs a choice for each condition, and at least one")
    if any(each.dtype != bool for each in conditions):
        raise TypeError("the conditions of np.select must be boolean")
    dtype = np.result_type(*choices)
    *options, result = (as_array(choice).astype(dtype, copy=False) for choice in choices)
    for condition, option in reversed(list(zip(conditions, options, strict=True))):
        result = np.where(condition, option, result)
    return result


@implements(np.piecewise, shared=True)
def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    a = as_array(x)
    is_one = not isinstance(condlist, list | tuple) and np.ndim(condlist) <= a.ndim
    conditions = [as_array(each).astype(bool) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(as_array(~functools.reduce(np.logical_or, conditions)))
    if len(funclist) != len(conditions):
        raise ValueError("np.piecewise needs a piece for each condition, and at most one more")
    result, key = np.zeros_like(a, order="C"), ... if a.ndim else None
    for condition, piece in zip(conditions, funclist, strict=True):
        mask = condition[key]
        result[key][mask] = piece(a[key][mask], *args, **kw) if callable(piece) else piece
    return result


@implements(np.putmask)
def putmask(a: Any, /, mask: Operand, values: Operand) -> None:
    if np.ndim(values) not in (0, a.ndim):
        raise ValueError("np.putmask needs one value, or an array of the target's shape, here")
    np.copyto(a, values, where=mask)


@implements(np.nan_to_num)
def nan_to_num(
    x: Operand, *, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Any:
    result = as_array(x).copy()
    if result.dtype.kind not in "fc":
        return result
    limits = np.finfo(result.dtype)
    result = result[...]
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        cases = np.isnan(part), part == np.inf, part == -np.inf
        fills = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        for case, fill in zip(cases, fills, strict=True):
            np.copyto(part, fill, where=case)
    return result.value


@implements(np.isposinf)
def isposinf(x: Any) -> Any:
    return x == np.inf


@implements(np.isneginf)
def isneginf(x: Any) -> Any:
    return x == -np.inf


@implements(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    if isinstance(b, int):
        b = float(b)
    elif not isinstance(b, float | complex):
        b = as_array(b)
        b = b.astype(np.result_type(b.dtype, 1.0))
    a = as_array(a)
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Operand, a2: Operand) -> Any:
    a, b = as_array(a1), as_array(a2)
    return a.shape == b.shape and (a == b).all()


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: int | None = None, *, bitorder: str = "big") -> Any:
    if a.dtype != np.uint8:
        raise TypeError("np.unpackbits needs uint8")
    rows = a.ravel() if axis is None else np.moveaxis(a, axis, -1)
    bits = rows[..., None] >> _bit_places(bitorder) & 1
    return (
        bits.ravel()
        if axis is None
        else np.moveaxis(bits.reshape(*_rows_of(rows), 8 * rows.shape[-1]), -1, axis)
    )


@implements(np.packbits)
def packbits(a: Any, /, axis: int | None = None, bitorder: str = "big") -> Any:
    bits = (a.ravel() if axis is None else np.moveaxis(a, axis, -1)).astype(bool).astype(np.uint8)
    bits = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, 7)])
    lanes = [
        bits[..., k : k - 7 or None : 8] << place for k, place in enumerate(_bit_places(bitorder))
    ]
    return np.moveaxis(functools.reduce(np.bitwise_or, lanes), -1, axis or 0)


def _bit_places(bitorder: str) -> Any:
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def _rows_of(array: Any) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in array.shape[:-1]]
