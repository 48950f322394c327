"""New arrays, conversions and inquiries."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.nests import as_operand, assign, tabulate
from streamhw.frontend.program.python import Trips
from streamhw.frontend.program.state import check, check_equal, facts, state
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    Scalar,
    as_shape,
    implements,
    integer,
    is_traced,
    leaves,
)
from streamhw.frontend.program.views import Shape
from streamhw.frontend.values import type_of
from streamhw.ir.program.indices import ZERO, Index, index, product
from streamhw.ir.program.statements import MAX_ELEMENTS, Compute, Layout
from streamhw.util.errors import LimitError

_NO_WHOLE_ITEMS = "the last axis does not hold a whole number of the new items"


def dtype_of(operand: Operand) -> np.dtype[Any]:
    return operand.dtype if isinstance(operand, Array) else scalars.dtype_of(operand)


def require_castable(operand: Operand, dtype: Any, casting: Any) -> None:
    own = result_type(operand, dtype) if scalars.is_python(operand) else dtype_of(operand)
    if not np.can_cast(own, dtype, casting):
        raise TypeError(f"cannot cast from {own} to {np.dtype(dtype)} as {casting!r}")


def in_doubt(copy: Array, source: Array, is_view: Index) -> Array:
    """NumPy gives a view of the source instead, at most where `is_view` is 1."""
    if is_view == ZERO:
        return copy
    root = source.place.root
    origins = [origin for origin, made in state().doubts if made in root.buffers]
    state().doubts += [(origin, copy.place.root) for origin in (root, *origins)]
    state().views_if[copy.place.root] = is_view
    return Array(replace(copy.place, read_only=views.IN_DOUBT))


def new_shape(shape: Operand) -> Shape:
    lengths = as_shape(shape)
    for length in lengths:
        check(facts().negative(length), ValueError, "negative dimensions are not allowed")
        if length.range.high >= MAX_ELEMENTS:
            too_long = facts().negative(MAX_ELEMENTS - 1 - length)
            check(too_long, LimitError, f"an array has at most {MAX_ELEMENTS - 1:,} elements")
    return lengths


@implements(np.full)
def full(shape: Operand, fill_value: Operand, dtype: Any = None, order: str = "C") -> Array:
    value, lengths = as_operand(fill_value), new_shape(shape)
    dtype = dtype_of(value) if dtype is None else np.dtype(dtype)
    view = views.allocate(lengths[::-1] if order == "F" else lengths, dtype)
    result = Array(view.transposed if order == "F" else view)
    assign(result, value if isinstance(value, Array) else scalars.cast(value, dtype))
    return result


def _filled(value: int, shape: Operand, dtype: Any = None, order: str = "C") -> Array:
    return full(shape, value, np.dtype(dtype), order)


def _filled_like(
    value: Operand,
    a: Operand,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Operand = None,
) -> Array:
    a = as_operand(a)
    shape = nests.lengths_of(a) if shape is None else shape
    return full(shape, value, dtype_of(a) if dtype is None else dtype, order)


@implements(np.full_like)
def full_like(a: Operand, fill_value: Operand, *args: Any, **kwargs: Any) -> Array:
    return _filled_like(fill_value, a, *args, **kwargs)


def _empty(fill: Callable[..., Array], /, *args: Any, **kwargs: Any) -> Array:
    """Zeros, so that no call shows what an earlier one left in memory."""
    array, statements = fill(0, *args, **kwargs), state().statements
    if statements and isinstance(statements[-1], Compute):
        statements[-1] = replace(statements[-1], is_arbitrary=True)
    return array


implements(np.empty)(functools.partial(_empty, _filled))
implements(np.empty_like)(functools.partial(_empty, _filled_like))
implements(np.ndarray)(lambda shape, dtype=None: _empty(_filled, shape, dtype))
implements(np.zeros)(functools.partial(_filled, 0))
implements(np.ones)(functools.partial(_filled, 1))
implements(np.zeros_like)(functools.partial(_filled_like, 0))
implements(np.ones_like)(functools.partial(_filled_like, 1))


@implements(np.copy)
def copy(a: Operand, order: str = "K") -> Any:
    return array(a, order=order)


@implements(np.ndarray.copy)
def copy_of(a: Any, order: str = "C") -> Any:
    return copy(a, order) if isinstance(a, Array) else a


@implements(np.array, views=True)
def array(
    object: Operand,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if isinstance(object, Trips):
        source = tabulate(object.length, object.item, dtype)
    elif not is_traced(object):
        source, copy = Array(views.constant(np.array(object, dtype))), True
    elif isinstance(object, list | tuple):
        source, copy = _stacked(object, dtype), None
    elif isinstance(object, Scalar):
        source, copy = full((), object, dtype), None
    else:
        source = object
    source = Array(source.place.transposed) if order == "F" else source
    if copy or (dtype is not None and np.dtype(dtype) != source.dtype):
        if copy is False:
            raise ValueError("the array cannot be made without a copy")
        result = nests.copy(source, dtype)
    elif order in ("C", "F") and not source.place.is_contiguous:
        result = in_doubt(nests.copy(source), source, source.place.contiguous_if)
    else:
        result = source
    result = Array(result.place.transposed) if order == "F" else result
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _stacked(rows: Any, dtype: Any) -> Array:
    if dtype is None:
        dtype = np.result_type(*(dtype_of(as_operand(each)) for each in leaves(rows)))
    parts = [
        array(row, dtype) if isinstance(row, list | tuple) else as_operand(row) for row in rows
    ]
    shape = nests.lengths_of(parts[0])
    result = Array(views.allocate(as_shape((len(parts), *shape)), np.dtype(dtype)))
    for number, part in enumerate(parts):
        if len(nests.lengths_of(part)) != len(shape):
            raise ValueError("the array would have an inhomogeneous shape")
        for own, length in zip(nests.lengths_of(part), shape, strict=True):
            check_equal(length, own, "the array would have an inhomogeneous shape")
        result[number] = part
    return result


@implements(np.asarray, np.asanyarray, views=True)
def asarray(
    a: Operand, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, views=True)
def ascontiguousarray(a: Operand, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, views=True)
def asfortranarray(a: Operand, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.astype, np.ndarray.astype, views=True)
def astype(
    x: Operand, /, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    require_castable(x, dtype, casting)
    if not isinstance(x, Array):
        return scalars.cast(x, dtype)
    return array(x, np.dtype(dtype), copy=copy or None, order=order)


@implements(np.ndarray.view, views=True)
def view(x: Any, dtype: Any = None) -> Any:
    dtype = x.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    if not isinstance(x, Array):
        return scalars.on_scalars(lambda number: number.view(dtype), x)
    type_of(dtype)
    if dtype.kind == "b" and x.dtype.kind != "b":
        refuse(f"a view of {x.dtype} as bool is not supported", "write x != 0")
    place, size = replace(x.place, dtype=dtype), dtype.itemsize
    for step in (place.offset, *place.strides[:-1]):
        is_astride = 1 - facts().zero(facts().mod(step, size // (1 + (dtype.kind == "c"))))
        is_read = 1 - facts().zero(place.size)
        check(is_astride * is_read, LimitError, f"this view is not aligned to {dtype}: copy first")
    if size == x.itemsize:
        return Array(place)
    if not x.ndim:
        raise ValueError("an array with no axes keeps its item size in a view")
    *rows, last = place.shape
    has_gaps = (1 - facts().zero(place.strides[-1] - x.itemsize)) * (1 - facts().zero(last - 1))
    has_gaps *= 1 - facts().zero(place.size)
    check(has_gaps, ValueError, "to change the item size, the last axis must be contiguous")
    length = facts().floordiv(last * x.itemsize, size)
    check(1 - facts().zero(length * size - last * x.itemsize), ValueError, _NO_WHOLE_ITEMS)
    layout = Layout(place.root, (*rows, length), (*place.strides[:-1], index(size)), place.offset)
    return Array(replace(views.View.of(layout, dtype), read_only=place.read_only))


@implements(np.generic)
def scalar_type(kind: Any, x: Operand = 0, /) -> Any:
    if not is_traced(x):
        return kind(x)
    if isinstance(x, Scalar):
        return scalars.cast(x, kind, is_stored=x.is_python)
    is_kept = isinstance(x, Array) and x.dtype == kind
    return nests.unwrapped(x if is_kept else array(x, kind))


@implements(np.ndarray.item)
def item(a: Operand, *at: Operand) -> Any:
    if at:
        key = at[0] if len(at) == 1 else at
        a = a[key] if isinstance(key, tuple) else a.flat[key]
    if isinstance(a, Array):
        check(1 - facts().zero(a.place.size - 1), ValueError, "item() needs an array of size 1")
        a = a.at(*[0] * a.ndim)
    return scalars.as_python(a)


@implements(np.ndarray.fill, views=True)
def fill(a: Array, value: Operand) -> None:
    assign(a, value)


@implements(np.copyto, views=True)
def copyto(dst: Array, src: Operand, casting: Any = "same_kind", where: Operand = True) -> None:
    require_castable(as_operand(src), dst.dtype, casting)
    assign(dst, src, where)


@implements(np.shape)
def shape(a: Operand) -> tuple[Any, ...]:
    return tuple(map(integer, nests.lengths_of(as_operand(a))))


implements(np.ndarray.nbytes)(lambda a: a.size * a.itemsize)
implements(np.iterable)(lambda y: y.ndim > 0 if isinstance(y, Array | Scalar) else np.iterable(y))
implements(np.ndim)(lambda a: len(shape(a)))
implements(np.iscomplexobj)(lambda x: dtype_of(as_operand(x)).kind == "c")
implements(np.isrealobj)(lambda x: dtype_of(as_operand(x)).kind != "c")
implements(np.isscalar)(lambda element: isinstance(element, Scalar) or np.isscalar(element))


@implements(np.size)
def size(a: Operand, axis: int | None = None) -> Any:
    return integer(product(nests.lengths_of(as_operand(a)))) if axis is None else shape(a)[axis]


@implements(np.result_type)
def result_type(*things: Any) -> np.dtype[Any]:
    def sample(thing: Any) -> Any:
        if isinstance(thing, Scalar) and thing.is_python:
            return thing.real_class()
        return thing.dtype if isinstance(thing, Array | Scalar) else thing

    return np.result_type(*map(sample, things))
