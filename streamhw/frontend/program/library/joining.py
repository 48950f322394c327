"""New arrays from the pieces of others: joined, repeated, rolled, or cut to a triangle."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from streamhw.frontend.context import refuse
from streamhw.frontend.library.stencils import along
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library import creation
from streamhw.frontend.program.library.elementwise import require_never
from streamhw.frontend.program.library.indexing import checked_index
from streamhw.frontend.program.library.shapes import (
    broadcast_to,
    diagonal,
    diagonal_view,
    moveaxis,
    on_axis,
    reshape,
    resized,
    section,
)
from streamhw.frontend.program.nests import as_array, as_operand, assign, tabulate
from streamhw.frontend.program.state import check, check_equal, facts
from streamhw.frontend.program.tracers import Array, Operand, as_index, implements, integer
from streamhw.ir.program.indices import ONE, ZERO, product

_UNEQUAL = "the arrays must have the same shape, except along the axis on which they are joined"


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if isinstance(arrays, Array) and axis is not None and arrays.ndim > 1:
        check(facts().zero(arrays.lengths[0]), ValueError, "need at least one array to join")
        axis = normalize_axis_index(axis, arrays.ndim - 1)
        arrays = [_merged(moveaxis(arrays, 0, axis), axis)]
    given = list(map(as_operand, arrays))
    if not given:
        raise ValueError("need at least one array to join")
    dtype = out.dtype if out is not None else dtype
    dtype = creation.result_type(*given) if dtype is None else np.dtype(dtype)
    for each in given:
        creation.require_castable(each, dtype, casting)
    pieces = [on_axis(each, None)[0] if axis is None else as_array(each) for each in given]
    shape = pieces[0].lengths
    if not shape or any(piece.ndim != len(shape) for piece in pieces):
        raise ValueError("the arrays must have the same number of axes, and at least one")
    axis = normalize_axis_index(axis or 0, len(shape))
    for piece in pieces[1:]:
        for length, own in zip(shape, resized(piece.lengths, axis, shape[axis]), strict=True):
            check_equal(length, own, _UNEQUAL)
    total, start = sum((piece.lengths[axis] for piece in pieces), ZERO), ZERO
    shape = creation.new_shape(resized(shape, axis, total))
    result = Array(views.allocate(shape, dtype)) if out is None else out
    for length, own in zip(shape, result.lengths, strict=True):
        check_equal(length, own, "out has the wrong shape")
    for piece in pieces:
        assign(section(result, axis, start, piece.lengths[axis]), piece)
        start += piece.lengths[axis]
    return result


def _merged(a: Array, axis: int) -> Any:
    """A copy in which an axis and the next are one."""
    shape = (*a.lengths[:axis], product(a.lengths[axis : axis + 2]), *a.lengths[axis + 2 :])
    return reshape(a, creation.new_shape(shape), copy=True)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if isinstance(arrays, Array):
        check(facts().zero(arrays.lengths[0]), ValueError, "need at least one array to stack")
        pieces = [moveaxis(arrays, 0, axis)]
    else:
        pieces = [np.expand_dims(as_array(each), axis) for each in arrays]
    return concatenate(pieces, axis, out, dtype=dtype, casting=casting)


def _is_number(thing: Any) -> bool:
    return not isinstance(thing, slice | list | tuple | range) and not np.ndim(thing)


@implements(np.insert)
def insert(arr: Operand, obj: Operand, values: Operand, axis: int | None = None) -> Any:
    a, axis = on_axis(arr, axis)
    if not _is_number(obj):
        refuse("np.insert takes a single index here", "use np.concatenate")
    at, n = as_index(obj), a.lengths[axis]
    for is_outside in facts().negative(at + n), facts().negative(n - at):
        check(is_outside, IndexError, "an index is out of bounds")
    new = moveaxis(creation.array(values, a.dtype, copy=None, ndmin=a.ndim), 0, axis)
    new = broadcast_to(new, resized(a.lengths, axis, new.lengths[axis]))
    return concatenate([a[along(axis, slice(at))], new, a[along(axis, slice(at, None))]], axis)


@implements(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    a, axis = on_axis(arr, axis)
    n = a.lengths[axis]
    if _is_number(obj):
        at, _ = checked_index(as_index(obj), n)
        return concatenate([section(a, axis, ZERO, at), section(a, axis, at + 1, n - at - 1)], axis)
    if isinstance(obj, slice) and obj.step is None:
        before = slice(0 if obj.start is None else obj.start)
        start, count = (a[along(axis, part)].lengths[axis] for part in (before, obj))
        rest = section(a, axis, start + count, n - start - count)
        return concatenate([section(a, axis, ZERO, start), rest], axis)
    if isinstance(obj, Array) and obj.dtype == bool:
        check_equal(n, obj.place.size, "a boolean array must have the length of the axis")
    is_kept = creation.full(n, True)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return a[along(axis, is_kept)]


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Any:
    (array, axis), counts = on_axis(a, axis), as_operand(repeats)
    if nests.lengths_of(counts)[1:]:
        raise ValueError("the counts of np.repeat must have at most one axis")
    if nests.lengths_of(counts) in ((), (ONE,)):
        (count,) = creation.new_shape(as_array(counts)[0] if np.ndim(counts) else counts)
        axes = array.place.axes
        axes.insert(axis + 1, array.place.still(count))
        return _merged(Array(array.place.along(axes)), axis)
    creation.require_castable(counts, np.intp, "safe")
    counts = broadcast_to(counts, array.lengths[axis]).astype(np.intp)
    require_never(counts < 0, "the counts of np.repeat cannot be negative")
    # Each element's index is put where its run starts, and carried along the run.
    ends, firsts = as_array(np.cumsum(counts)), creation.full(np.sum(counts), 0)
    nests.scatter(
        firsts, counts.lengths, lambda i: ([ends.at(i) - counts.at(i)], i, counts.at(i) > 0)
    )
    return array[along(axis, np.maximum.accumulate(firsts))]


@implements(np.tile)
def tile(A: Operand, reps: Operand) -> Any:
    counts = creation.new_shape(reps)
    view = creation.array(A, copy=None, ndmin=len(counts)).place
    pairs = list(zip((ONE,) * (len(view.shape) - len(counts)) + counts, view.axes, strict=True))
    tiles = view.along([each for count, axis in pairs for each in (view.still(count), axis)])
    shape = creation.new_shape([count * length for count, (length, _) in pairs])
    return reshape(Array(tiles), shape, copy=True)


def cycled(values: Operand, count: Operand) -> Any:
    """So many of the values, which start again at their end. With none it gives zeros."""
    flat, length = on_axis(values, None)[0], as_index(count)
    if flat.lengths == (ONE,) or facts().proves_equal(flat.lengths[0], length):
        return broadcast_to(flat, length)
    period = integer(facts().max(flat.lengths[0], 1))
    return tabulate(length, lambda i: flat.at(i % period, where=flat.size > 0))


@implements(np.resize)
def resize(a: Operand, new_shape: Operand) -> Any:
    shape = creation.new_shape(new_shape)
    return reshape(cycled(a, product(shape)), shape, copy=True)


@implements(np.roll)
def roll(a: Operand, shift: Operand, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return reshape(roll(on_axis(array, None)[0], shift, 0), array.lengths)
    axes = normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    shifts = [shift] if _is_number(shift) else list(shift)
    totals: dict[int, Any] = {}
    for place, k in np.broadcast(range(len(shifts)), axes):
        totals[k] = totals.get(k, 0) + integer(as_index(shifts[place]))
    for k, total in totals.items():
        n = array.lengths[k]
        by = as_index(total % integer(facts().max(n, 1)))
        head, tail = section(array, k, ZERO, n - by), section(array, k, n - by, by)
        array = concatenate([tail, head], k)
    return array if totals else nests.copy(array)


@implements(np.diag, views=True)
def diag(v: Operand, k: Operand = 0) -> Array:
    v, offset = as_array(v), as_index(k)
    if v.ndim == 2:
        return diagonal(v, offset)
    if v.ndim != 1:
        raise ValueError("np.diag takes an array of one or two axes")
    side = v.lengths[0] + facts().max(offset, -offset)
    result = creation.full((side, side), 0, v.dtype)
    assign(section(Array(diagonal_view(result, offset)), 0, ZERO, v.lengths[0]), v)
    return result


implements(np.diagflat)(lambda v, k=0: diag(on_axis(v, None)[0], k))


def _triangle(keeps: Any, m: Operand, k: Operand = 0) -> Any:
    a, offset = as_array(m), integer(as_index(k))
    a = a if a.ndim > 1 else broadcast_to(a, a.lengths * 2)

    def element(*at: Any) -> Any:
        return scalars.select(keeps(at[-1] - at[-2], offset), a.at(*at), a.dtype.type(0))

    return tabulate(a.lengths, element)


implements(np.tril)(functools.partial(_triangle, operator.le))
implements(np.triu)(functools.partial(_triangle, operator.ge))
