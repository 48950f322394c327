"""New arrays, conversions and inquiries."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.nests import as_array, as_operand, assign, tabulate
from streamhw.frontend.program.python import BUILTINS, Trips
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
from streamhw.ir.program.indices import product
from streamhw.ir.program.statements import MAX_ELEMENTS
from streamhw.util.errors import LimitError

_IN_DOUBT = (
    "this changes a reshaped array, which NumPy may have made as a view or as a copy",
    "take a .copy() of it, or change the array that it was made from",
)


def dtype_of(operand: Operand) -> np.dtype[Any]:
    return operand.dtype if isinstance(operand, Array) else scalars.dtype_of(operand)


def require_c_order(order: str | None) -> None:
    if order == "F":
        refuse("Fortran order is not supported", "leave out order=, and transpose where needed")


def require_castable(operand: Operand, dtype: Any, casting: Any) -> None:
    own = result_type(operand, dtype) if scalars.is_python(operand) else dtype_of(operand)
    if not np.can_cast(own, dtype, casting):
        raise TypeError(f"cannot cast from {own} to {np.dtype(dtype)} as {casting!r}")


def in_doubt(copy: Array, source: Array) -> Array:
    """For some sizes NumPy gives a view of the source. It serves until either is changed."""
    state().doubts.append((source.place.root, copy.place.root))
    return Array(replace(copy.place, read_only=_IN_DOUBT))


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
    require_c_order(order)
    value = as_operand(fill_value)
    dtype = dtype_of(value) if dtype is None else np.dtype(dtype)
    result = Array(views.allocate(new_shape(shape), dtype))
    assign(result, value if isinstance(value, Array) else scalars.cast(value, dtype))
    return result


def _filled(value: int, shape: Operand, dtype: Any = None, order: str = "C") -> Array:
    return full(shape, value, np.dtype(dtype), order)


@implements(np.full_like)
def full_like(
    a: Operand, fill_value: Operand, dtype: Any = None, *, shape: Operand = None
) -> Array:
    a = as_operand(a)
    shape = nests.lengths_of(a) if shape is None else shape
    return full(shape, fill_value, dtype_of(a) if dtype is None else dtype)


def _filled_like(value: int, a: Operand, dtype: Any = None, *, shape: Operand = None) -> Array:
    return full_like(a, value, dtype, shape=shape)


# `np.empty` gives zeros, so that no call shows what an earlier one left in memory.
implements(np.zeros, np.empty)(functools.partial(_filled, 0))
implements(np.ones)(functools.partial(_filled, 1))
implements(np.zeros_like, np.empty_like)(functools.partial(_filled_like, 0))
implements(np.ones_like)(functools.partial(_filled_like, 1))


@implements(np.copy)
def copy(a: Operand, order: str = "K") -> Array:
    require_c_order(order)
    return nests.copy(as_array(a))


@implements(np.ndarray.copy)
def copy_of(a: Any, order: str = "C") -> Any:
    return copy(a, order) if isinstance(a, Array) else a


@implements(np.array, views=True)
def array(object: Operand, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    if isinstance(object, Trips):
        result = tabulate(object.length, object.item, dtype)
    elif not is_traced(object):
        result = nests.copy(Array(views.constant(np.array(object, dtype))))
    elif isinstance(object, list | tuple):
        result = _stacked(object, dtype)
    elif isinstance(object, Array):
        is_same = not copy and (dtype is None or np.dtype(dtype) == object.dtype)
        result = object if is_same else nests.copy(object, dtype)
    else:
        result = full((), object, dtype)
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
def asarray(a: Operand, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy)


@implements(np.astype, np.ndarray.astype, views=True)
def astype(x: Operand, dtype: Any, /, *, copy: bool = True) -> Any:
    return array(x, dtype, copy=copy) if isinstance(x, Array) else scalars.cast(x, dtype)


@implements(np.generic)
def scalar_type(kind: Any, x: Operand = 0, /) -> Any:
    if not is_traced(x):
        return kind(x)
    if isinstance(x, Scalar):
        return scalars.cast(x, kind, is_stored=x.is_python)
    return nests.unwrapped(array(x, kind))


@implements(np.ndarray.item)
def item(a: Operand) -> Any:
    if isinstance(a, Array):
        check(1 - facts().zero(a.place.size - 1), ValueError, "item() needs an array of size 1")
        a = a.at(*[0] * a.ndim)
    return scalars.as_python(a)


@implements(np.ndarray.fill, views=True)
def fill(a: Array, value: Operand) -> None:
    assign(a, value)


@implements(np.copyto, views=True)
def copyto(dst: Array, src: Operand, casting: Any = "same_kind", where: Operand = True) -> None:
    src = as_operand(src)
    if not scalars.is_python(src) and not np.can_cast(dtype_of(src), dst.dtype, casting):
        raise TypeError(f"cannot cast from {dtype_of(src)} to {dst.dtype} as {casting!r}")
    assign(dst, src, where)


@implements(np.shape)
def shape(a: Operand) -> tuple[Any, ...]:
    return tuple(map(integer, nests.lengths_of(as_operand(a))))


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


@implements(np.arange)
def arange(*bounds: Operand, dtype: Any = None) -> Any:
    start, stop, step = {1: (0, *bounds, 1), 2: (*bounds, 1)}.get(len(bounds), bounds)
    own = np.result_type(np.int64, *(scalars.dtype_of(each) for each in bounds))
    dtype = own if dtype is None else np.dtype(dtype)
    if own.kind == "i" and dtype.kind in "iu":
        trips = BUILTINS["range"](start, stop, step)
        count = BUILTINS["len"](trips)
        return tabulate(
            new_shape(count),
            lambda i: scalars.cast(i * step + BUILTINS["int"](start), np.int64),
            dtype,
        )
    start, stop, step = map(scalars.as_python, (start, stop, step))
    count = BUILTINS["max"](BUILTINS["int"](np.ceil((stop - start) / step)), 0)
    # NumPy steps by the difference of its first two elements.
    first, second = scalars.cast(start, dtype), scalars.cast(start + step, dtype)
    delta = second - first

    def element(i: Any) -> Any:
        return scalars.select(i == 1, second, first + scalars.cast(i, dtype) * delta)

    return tabulate(new_shape(count), element)


@implements(np.linspace)
def linspace(
    start: Operand, stop: Operand, num: Operand = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    start, stop = as_operand(start), as_operand(stop)
    inner = result_type(start, stop, 1.0)
    first, last = astype(start, inner), astype(stop, inner)
    (count,) = new_shape(num)
    steps = integer(count) - bool(endpoint)
    delta = last - first
    divisor = scalars.cast(BUILTINS["max"](steps, 1), inner)
    step, rank = delta / divisor, len(nests.lengths_of(delta))
    places = tabulate(count, lambda i: i)[(..., *[None] * rank)]
    numbers = places.astype(inner)
    # A step that underflows is taken in two parts.
    result = np.where(np.any(step == 0), numbers / divisor * delta, numbers * step) + first
    if endpoint:
        result = np.where((places == steps) & (places > 0), last, result)
    if dtype is None:
        return result
    return astype(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)


@implements(np.mgrid)
def mgrid(key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part.step, complex) for part in parts):
        refuse("a complex step is not supported here", "use np.linspace and np.meshgrid")
    axes = [arange(0 if p.start is None else p.start, p.stop, p.step or 1) for p in parts]
    if not isinstance(key, tuple):
        return axes[0]
    lengths = tuple(axis.lengths[0] for axis in axes)
    result = Array(views.allocate(as_shape((len(axes), *lengths)), result_type(*axes)))
    for number, axis in enumerate(axes):
        result[number] = axis[(..., *[None] * (len(axes) - 1 - number))]
    return result
