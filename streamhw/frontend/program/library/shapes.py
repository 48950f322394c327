"""Reshaping, joining and reordering."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from streamhw.frontend.context import refuse
from streamhw.frontend.program import nests
from streamhw.frontend.program.library.creation import require_c_order
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, check_equal, facts, state
from streamhw.frontend.program.tracers import Array, Operand, as_shape, implements
from streamhw.ir.program.indices import index, product

_IN_DOUBT = (
    "this changes a reshaped array, which NumPy may have made as a view or as a copy",
    "take a .copy() of it, or change the array that it was made from",
)


@implements(np.reshape, views=True)
def reshape(a: Operand, /, shape: Operand, order: str = "C", *, copy: bool | None = None) -> Array:
    require_c_order(order)
    array, lengths = as_array(a), list(as_shape(shape))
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
    if copy:
        return Array(view)
    state().doubts.append((array.place.root, view.root))
    return Array(replace(view, read_only=_IN_DOUBT))


@implements(np.ndarray.reshape, views=True)
def reshape_method(a: Operand, /, *shape: Operand, order: str = "C") -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, np.ndarray.ravel, views=True)
def ravel(a: Operand, order: str = "C") -> Array:
    array = as_array(a)
    if array.ndim == 1 and not array.place.is_dense and array.place.strides[0].constant is not None:
        return flatten(array, order)
    return reshape(array, (array.place.size,), order)


@implements(np.ndarray.flatten)
def flatten(a: Operand, order: str = "C") -> Array:
    return reshape(a, (as_array(a).place.size,), order, copy=True)


@implements(np.transpose, views=True)
def transpose(a: Operand, axes: Any = None) -> Any:
    if not isinstance(a := nests.as_operand(a), Array):
        return a
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return Array(a.place.along([a.place.axes[axis] for axis in order]))


@implements(np.ndarray.transpose, views=True)
def transpose_method(a: Operand, *axes: Any) -> Any:
    return transpose(a, (axes[0] if len(axes) == 1 else axes) if axes else None)
