"""Reductions."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.library.reductions import OPEN_ORDER
from streamhw.frontend.library.ufuncs import ASSOCIATIVE, LOGICAL
from streamhw.frontend.program import nests, scalars
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.library.shapes import transpose
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, facts
from streamhw.frontend.program.tracers import Array, Operand, implements, integer
from streamhw.frontend.registry import name_of
from streamhw.ir.program.indices import product


def axes_of(axis: Any, array: Array) -> tuple[int, ...]:
    return tuple(
        range(array.ndim) if axis is None else sorted(normalize_axis_tuple(axis, array.ndim))
    )


def with_axes(result: Any, array: Array, axes: tuple[int, ...]) -> Any:
    """`keepdims`."""
    key = tuple(None if axis in axes else slice(None) for axis in range(array.ndim))
    return as_array(result)[key] if key else result


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Operand,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Operand = None,
) -> Any:
    a = as_array(array)
    axes = axes_of(axis, a) if a.ndim else ()
    dtype = ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype
    if ufunc not in ASSOCIATIVE or (dtype.kind == "c" and ufunc is not np.add):
        refuse(f"{name_of(ufunc)}.reduce of {dtype} is not supported", "write it as a loop")
    kept = [each for each in range(a.ndim) if each not in axes]
    moved, reduced = transpose(a, [*kept, *axes]), [a.lengths[each] for each in axes]
    if ufunc.identity is None and initial is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        check(facts().zero(product(reduced)), ValueError, message)
    # As NumPy does, halves are added in single precision.
    is_half = dtype.itemsize == 2 and dtype.kind in "fV" and ufunc in (np.add, np.multiply)
    inner = np.float32 if is_half else bool if ufunc in LOGICAL else dtype

    def term(*at: Any) -> Any:
        return scalars.cast(scalars.cast(moved.at(*at), dtype), inner)

    result = nests.reduce(ufunc, moved.lengths[: len(kept)], reduced, term)
    result = result.astype(dtype, copy=False)
    if initial is not None:
        result = ufunc(scalars.cast(initial, dtype), result)
    return into(out, with_axes(result, a, axes) if keepdims else result, casting="unsafe")


def _total(ufunc: np.ufunc, a: Operand, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, *args, **kwargs)


def _extreme(ufunc: np.ufunc, a: Operand, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, None, *args, **kwargs)


implements(np.sum, np.ndarray.sum)(functools.partial(_total, np.add))
implements(np.prod, np.ndarray.prod)(functools.partial(_total, np.multiply))
implements(np.max, np.amax, np.ndarray.max)(functools.partial(_extreme, np.maximum))
implements(np.min, np.amin, np.ndarray.min)(functools.partial(_extreme, np.minimum))
implements(np.any, np.ndarray.any)(functools.partial(_extreme, np.logical_or))
implements(np.all, np.ndarray.all)(functools.partial(_extreme, np.logical_and))


def _count(a: Array, axis: Any) -> Any:
    return scalars.cast(integer(product(a.lengths[each] for each in axes_of(axis, a))), np.intp)


def _averaged_in(a: Array, dtype: Any) -> Any:
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


def _divided(total: Any, count: Any) -> Any:
    """The sum is inexact already, so a narrow one need not be divided in 64 bits, as NumPy does."""
    if total.dtype != np.float32:
        return (total / count).astype(total.dtype, copy=False)
    with inexact(OPEN_ORDER):
        return total / scalars.cast(count, total.dtype)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Operand, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    a = as_array(a)
    is_half = dtype is None and a.dtype == np.float16
    total = reduce(
        np.add, a, axis, np.float32 if is_half else _averaged_in(a, dtype), None, keepdims
    )
    result = _divided(total, _count(a, axis))
    return into(out, result.astype(np.float16) if is_half else result, casting="unsafe")


@implements(np.var, np.ndarray.var)
def var(
    a: Operand,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Operand = 0,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    dtype, count = _averaged_in(a, dtype), _count(a, axis)
    x = a - _divided(reduce(np.add, a, axis, dtype, None, True), count)
    squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
    total = reduce(np.add, squares, axis, dtype, None, keepdims)
    return into(out, _divided(total, np.maximum(count - ddof, 0)), casting="unsafe")


@implements(np.std, np.ndarray.std)
def std(
    a: Operand, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Any:
    return into(out, np.sqrt(var(a, axis, dtype, None, *args, **kwargs)), casting="unsafe")
