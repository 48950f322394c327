"""Reshaping and reordering, as views wherever NumPy gives one."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from streamhw.frontend.context import refuse
from streamhw.frontend.library.shapes import READ_ONLY
from streamhw.frontend.library.stencils import along
from streamhw.frontend.program import nests, views
from streamhw.frontend.program.library.creation import asarray, in_doubt, new_shape
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, check_equal, facts, fixed, state
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    Scalar,
    as_index,
    as_shape,
    implements,
    integer,
    unrolled,
)
from streamhw.ir.program.indices import ONE, ZERO, Index, index, product
from streamhw.util.errors import LimitError


def read_only(view: views.View) -> Array:
    return Array(replace(view, read_only=READ_ONLY))


def section(a: Array, axis: int, start: Index, length: Index) -> Array:
    """A slice that is known to lie within the axis."""
    return Array(a.place.moved(axis, start, length))


def resized(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def on_axis(a: Operand, axis: int | None) -> tuple[Array, int]:
    """With no axis NumPy works on the flattened array."""
    array = as_array(a)
    if axis is None or not array.ndim:
        array = reshape(array, array.place.size)
    return array, normalize_axis_index(axis or 0, array.ndim)


def _is_fortran(order: str | None, a: Array) -> bool:
    if order not in ("C", "F", None) and a.ndim > 1:
        refuse(f"order={order!r} depends on the memory layout", "use order='C'")
    return order == "F"


@implements(np.reshape, views=True)
def reshape(a: Operand, /, shape: Operand, order: str = "C", *, copy: bool | None = None) -> Any:
    array, lengths = asarray(a), list(as_shape(shape))
    if _is_fortran(order, array):
        return reshape(array.T, lengths[::-1], copy=copy).T
    size, message = array.place.size, "cannot reshape the array into that shape"
    if index(-1) in lengths:
        axis = lengths.index(index(-1))
        others = product(lengths[:axis] + lengths[axis + 1 :])
        check(facts().zero(others), ValueError, message)
        lengths[axis] = facts().floordiv(size, others)
    for length in lengths:
        check(facts().negative(length), ValueError, f"{message}: only a written -1 is worked out")
    check_equal(size, product(lengths), message)
    if not copy and (view := array.place.reshaped(tuple(lengths))):
        return Array(view)
    if copy is False:
        refuse("this array may not be contiguous, so it needs a copy", "use x = x.reshape(...)")
    view = nests.copy(array).place.reshaped(tuple(lengths))
    assert view is not None
    return (
        Array(view) if copy else in_doubt(Array(view), array, array.place.reshapes_if(view.shape))
    )


@implements(np.ndarray.reshape, views=True)
def reshape_method(a: Operand, /, *shape: Operand, order: str = "C", copy: Any = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel, views=True)
def ravel(a: Operand, order: str = "C") -> Any:
    array = asarray(a)
    array = array.T if _is_fortran(order, array) else array
    if array.place.is_contiguous:
        return reshape(array, array.place.size)
    return in_doubt(flatten(array), array, array.place.contiguous_if)


@implements(np.ndarray.flatten)
def flatten(a: Operand, order: str = "C") -> Any:
    return reshape(a, as_array(a).place.size, order, copy=True)


def _axes_moved(function: Any, a: Operand, *args: Any, **kwargs: Any) -> Any:
    """NumPy moves the axes of an array whose lengths tell them apart."""
    array = asarray(a)
    sample = np.broadcast_to(False, range(2, array.ndim + 2))
    axes = [array.place.still(), *array.place.axes]
    moved = Array(array.place.along([axes[n - 1] for n in function(sample, *args, **kwargs).shape]))
    return a if not moved.ndim and isinstance(a, Scalar) and not a.is_python else moved


_function: Any
for _function in (
    *(np.transpose, np.ndarray.transpose, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.swapaxes, np.ndarray.swapaxes, np.moveaxis, np.rollaxis, np.expand_dims),
):
    implements(_function, views=True)(functools.partial(_axes_moved, _function))

moveaxis = functools.partial(_axes_moved, np.moveaxis)
transpose = functools.partial(_axes_moved, np.transpose)


def _is_squeezed(length: Index) -> bool:
    is_one = facts().zero(length - 1)
    if is_one.constant is not None or (is_one.is_static and not state().stream_length):
        return bool(fixed(is_one, "np.squeeze drops the axes of length 1"))
    check(is_one, LimitError, "np.squeeze would drop an axis here: name the axes to drop")
    return False


@implements(np.squeeze, np.ndarray.squeeze, views=True)
def squeeze(a: Operand, axis: Any = None) -> Any:
    if not isinstance(a := nests.as_operand(a), Array):
        return a
    if axis is None:
        axis = [k for k, length in enumerate(a.lengths) if _is_squeezed(length)]
    view = a.place
    for k in sorted(normalize_axis_tuple(axis, a.ndim), reverse=True):
        check_equal(view.shape[k], ONE, "cannot squeeze out an axis whose length is not 1")
        view = view.moved(k, ZERO, None)
    return Array(view)


@implements(np.broadcast_to, views=True)
def broadcast_to(array: Operand, shape: Operand, subok: bool = False) -> Array:
    source, lengths = as_array(array), new_shape(shape)
    views.check_stretches(source.lengths, lengths)
    return read_only(source.place.stretched(lengths))


@implements(np.broadcast_arrays, views=True)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[Array, ...]:
    arrays = list(map(asarray, args))
    shape = views.broadcast_shape(*(a.lengths for a in arrays))
    return tuple(a if a.lengths == shape else read_only(a.place.stretched(shape)) for a in arrays)


@implements(np.broadcast_shapes)
def broadcast_shapes(*shapes: Operand) -> tuple[Any, ...]:
    return tuple(map(integer, views.broadcast_shape(*map(new_shape, shapes))))


@implements(np.flip, views=True)
def flip(m: Operand, axis: Any = None) -> Any:
    a = asarray(m)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return a[tuple(slice(None, None, -1 if k in axes else 1) for k in range(a.ndim))]


@implements(np.rot90, views=True)
def rot90(m: Operand, k: int = 1, axes: Any = (0, 1)) -> Any:
    a = asarray(m)[...]
    first, second = normalize_axis_tuple(axes, a.ndim)
    for _ in range(k % 4):
        a = flip(a, second).swapaxes(first, second)
    return a


def diagonal_view(a: Array, offset: Operand = 0, axis1: int = 0, axis2: int = 1) -> views.View:
    """It may be written to."""
    if a.ndim < 2:
        raise ValueError("a diagonal needs an array of at least two axes")
    row, column = normalize_axis_tuple((axis1, axis2), a.ndim)
    k, lead = as_index(offset), [slice(None)] * a.ndim
    lead[row], lead[column] = slice(facts().max(-k, 0), None), slice(facts().max(k, 0), None)
    view = a[tuple(lead)].place
    length = facts().min(view.shape[row], view.shape[column])
    step = tuple(map(operator.add, view.steps[row], view.steps[column]))
    others = [each for axis, each in enumerate(view.axes) if axis not in (row, column)]
    return view.along([*others, (length, step)])


@implements(np.diagonal, np.ndarray.diagonal, views=True)
def diagonal(a: Operand, offset: Operand = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return read_only(diagonal_view(as_array(a), offset, axis1, axis2))


def _split(is_even: bool, ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    a, cuts = asarray(ary), indices_or_sections
    axis = normalize_axis_index(axis, a.ndim)
    if not isinstance(cuts, list | tuple | range) and not getattr(cuts, "ndim", 0):
        if (count := unrolled(operator.index(cuts))) <= 0:
            raise ValueError("the number of sections must be larger than 0")
        each = facts().floordiv(a.lengths[axis], count)
        spare = a.lengths[axis] - each * count
        if is_even:
            check(1 - facts().zero(spare), ValueError, "the array does not split into equal parts")
            return [section(a, axis, each * k, each) for k in range(count)]
        cuts = [each * k + facts().min(spare, k) for k in range(1, count)]
    ends = [None, *cuts, None]
    return [a[along(axis, slice(*ends[k : k + 2]))] for k in range(len(ends) - 1)]


implements(np.split, views=True)(functools.partial(_split, True))
implements(np.array_split, views=True)(functools.partial(_split, False))
