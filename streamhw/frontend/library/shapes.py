"""Reshaping, joining and reordering."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from streamhw.frontend import alignment, items, layout, lengths, views
from streamhw.frontend.context import refuse, refuse_whole_stream
from streamhw.frontend.domains import Domain, require_length
from streamhw.frontend.library.creation import array, dimensions, sizes_in
from streamhw.frontend.registry import implements
from streamhw.frontend.scope import numpys_own
from streamhw.frontend.tracer import Operand, Size, Tracer, as_array, value_of
from streamhw.frontend.values import Value, cast, common_dtype

READ_ONLY = ("this view is read-only, as it is in NumPy", "work on a .copy()")


def _define_axis_move(*functions: Any) -> None:
    for function in functions:

        def move(a: Operand, *args: Any, _function: Any = function, **kwargs: Any) -> Any:
            return as_array(a).through(views.Moved(lambda b: _function(b, *args, **kwargs)))

        implements(function, views=True)(move)


_define_axis_move(
    np.transpose,
    np.ndarray.transpose,
    np.matrix_transpose,
    np.linalg.matrix_transpose,
    np.swapaxes,
    np.ndarray.swapaxes,
    np.moveaxis,
    np.rollaxis,
    np.expand_dims,
)


def within_items(value: Value, axes: Any, what: str) -> None:
    if value.axis is not None and (
        axes is None or value.axis in normalize_axis_tuple(axes, value.ndim, allow_duplicate=True)
    ):
        refuse_whole_stream(f"{what} along the stream")


@implements(np.squeeze, np.ndarray.squeeze, views=True)
def squeeze(a: Tracer, axis: Any = None) -> Any:
    value = a.value
    if axis is None:
        axis = tuple(k for k, size in enumerate(value.shape) if size == 1 and k != value.axis)
        if value.domain and value.domain.group == 1:
            message = "np.squeeze would drop the stream axis of a single item: name the axis"
            require_length(lengths.positive(abs(value.domain.count - 1)) - 1, message)
    within_items(value, axis, "squeezing")
    return a.through(views.Moved(lambda b: b.squeeze(axis)), contiguous=a.contiguous)


@implements(np.ndarray.reshape, views=True)
def reshape_method(a: Tracer, *shape: Any, order: str = "C") -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.reshape, views=True)
def reshape(a: Operand, /, shape: Any, order: str = "C") -> Any:
    a = as_array(a)
    sizes = sizes_in(shape)
    if order != "C":
        if order != "F":
            refuse(f"order={order!r} depends on the memory layout", "use order='C'")
        return a.may_alias(reshape(a.T, sizes[::-1]).T.value)
    chain = _stream_reshape(a.value, sizes) if a.value.domain else _fixed_reshape(sizes)
    view = a.through(*chain, contiguous=a.contiguous)
    only_ones = [size for size in view.value.shape if size != 1] == [
        size for size in a.value.shape if size != 1
    ]
    return (
        view
        if a.contiguous or a.ndim < 2 or (only_ones and len(chain) == 1)
        else a.may_alias(view.value)
    )


def _fixed_reshape(sizes: list[Any]) -> list[views.View]:
    shape = tuple(map(operator.index, sizes))
    return [views.Moved(lambda b: b.reshape(shape))]


def _stream_reshape(value: Value, sizes: list[Any]) -> list[views.View]:
    domain, axis = value.domain, value.axis
    assert domain
    assert axis is not None
    before, each = math.prod(value.shape[:axis]), math.prod(value.shape[axis:])
    symbolic = [k for k, size in enumerate(sizes) if isinstance(size, Size)]
    shape = [1 if k in symbolic else operator.index(size) for k, size in enumerate(sizes)]
    stream_axes = symbolic or [k for k, size in enumerate(shape) if size < 0]
    if not stream_axes and domain.plain and domain.count.eventual is not None:
        return [views.Fixed(), *_fixed_reshape(sizes)]
    if len(stream_axes) != 1:
        refuse(
            f"shape {value.describe()} cannot take this shape for every length n",
            "put -1 or len(x) where the stream axis goes",
        )
    (new_axis,) = stream_axes
    size = sizes[new_axis].value.length if symbolic else None
    if symbolic and -1 in shape:
        rate = (
            size.slope / domain.count.slope
            if size and domain.count.rise
            else Fraction(domain.group)
        )
        shape[shape.index(-1)] = int(before * each / rate / -math.prod(shape)) if rate else 0
    after = math.prod(shape[new_axis + 1 :])
    if math.prod(shape[:new_axis]) != before or after == 0:
        refuse_whole_stream(f"a reshape of {value.describe()} that mixes items from far apart")
    block = after // math.gcd(each, after)
    if size is not None:
        require_length(size * after - domain.count * each, "cannot reshape: the sizes differ")
    elif symbolic and (
        sizes[new_axis].domain is None or sizes[new_axis].domain.keep is not domain.keep
    ):
        refuse("this size does not belong to the array", "put -1 where the stream axis goes")
    if symbolic and any(isinstance(s, int) and s < 0 for s in sizes):
        domain.require_elements(1, "cannot reshape an empty array with -1", ValueError)
    shape[new_axis] = -1
    moved = views.Moved(lambda b: b.reshape(shape))
    return [views.Blocked(block), moved] if block > 1 else [moved]


@implements(np.ravel, np.ndarray.ravel, views=True)
def ravel(a: Operand, order: str = "C") -> Any:
    a = as_array(a)
    flat = reshape(a, -1, order)
    return flat if a.contiguous else a.may_alias(flat.value)


@implements(np.ndarray.flatten)
def flatten(a: Tracer, order: str = "C") -> Value:
    return value_of(reshape(a, -1, order))


@implements(np.broadcast_to)
def broadcast_to(array: Operand, shape: Any, subok: bool = False) -> Any:
    source = as_array(array)
    result = source.may_alias(layout.filled(cast(source.value, source.dtype), dimensions(shape)))
    result.storage.read_only = READ_ONLY
    return result


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> Any:
    arrays = [array(argument, copy=None) for argument in args]
    return tuple(
        map(Tracer.may_alias, arrays, alignment.broadcast([each.value for each in arrays]))
    )


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Value:
    values = items.fixed_if_far_apart([value_of(each) for each in arrays])
    dtype = common_dtype(*values) if dtype is None else dtype
    values = [cast(value, dtype) for value in values]
    if axis is None:
        values, axis = [layout.flattened(value) for value in values], 0
    axis = normalize_axis_index(axis, values[0].ndim)
    if any(value.axis == axis for value in values):
        return _end_to_end(values, axis)
    return layout.concatenated(values, axis)


def _end_to_end(pieces: Sequence[Value], axis: int) -> Value:
    """One stream, with pieces of bounded length before and after it."""
    counts = []
    for piece in pieces:
        if piece.domain and views.require_ungrouped(piece).keep:
            refuse("a filtered stream cannot be joined to others", "join them after the call")
        if piece.axis not in (None, axis) or layout.resized(piece.shape, axis, 1) != layout.resized(
            pieces[0].shape, axis, 1
        ):
            raise ValueError(
                f"shapes {pieces[0].describe()} and {piece.describe()} cannot be joined"
            )
        counts.append(piece.domain.count if piece.domain else lengths.length(piece.shape[axis]))
    if sum(count.rise > 0 for count in counts) > 1:
        refuse_whole_stream("putting one stream after another")
    shape: list[int | Domain] = list(pieces[0].shape)
    start = lengths.length(0)
    shape[axis] = Domain.of_length(sum(counts, start))
    whole = layout.filled(cast(value_of(0), pieces[0].dtype), shape)
    for piece, count in zip(pieces, counts, strict=True):
        if count.constant != 0:
            whole = views.Sliced(start, start + count).put(whole, piece)
        start += count
    return whole


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, *, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> Value:
    return layout.stacked([value_of(array(each, dtype, copy=None)) for each in arrays], axis)


@implements(np.flip, views=True)
def flip(m: Tracer, axis: Any = None) -> Any:
    within_items(m.value, axis, "reversing")
    return m.through(views.Moved(lambda b: np.flip(b, axis)))


@implements(np.roll)
def roll(a: Operand, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    value = a.value
    along = 0 if axis is None and a.ndim == 1 else axis
    if (
        value.domain
        and isinstance(along, int)
        and along % a.ndim == value.axis
        and operator.index(shift) <= 0
    ):
        short = lengths.smaller(value.domain.count + shift, 0)
        require_length(
            lengths.when(value.domain.count - 1, short), "np.roll needs more items than its shift"
        )
        head, tail = np.split(a, [-shift], along)
        return np.concatenate([tail, head], along)
    if value.axis is not None and (axis is None or value.axis in np.mod(axis, a.ndim).flat):
        refuse(
            "np.roll brings the last items round to the front, which needs the whole stream first",
            "shift with slices: x[1:] - x[:-1], or np.pad(x, (1, 0))[:-1]",
        )
    return layout.rearranged(value, lambda b: np.roll(b, shift, axis))


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Operand, repeats: Any, axis: int | None = None) -> Any:
    value = value_of(a)
    if axis is None:
        value, axis = layout.flattened(value), 0
    axis = normalize_axis_index(axis, value.ndim)
    if isinstance(repeats, Size) and value.shape[axis] == 1:
        return _stretched(value, axis, repeats)
    counts = np.asarray(repeats)
    if counts.size > 1:
        within_items(value, axis, "repeating by a list")
    return layout.rearranged(value, lambda b: np.repeat(b, counts, axis))


def _stretched(value: Value, axis: int, size: Size) -> Value:
    within_items(value, None, "repeating len(x) times")
    return layout.filled(value, dimensions([*value.shape[:axis], size, *value.shape[axis + 1 :]]))


@implements(np.tile)
def tile(A: Operand, reps: Any) -> Value:
    counts = sizes_in(reps)
    value = alignment.with_ndim(value_of(A), len(counts))
    counts = [1] * (value.ndim - len(counts)) + counts
    fixed = [1 if isinstance(count, Size) else operator.index(count) for count in counts]
    within_items(value, [axis for axis, count in enumerate(fixed) if count != 1], "tiling")
    value = layout.rearranged(value, lambda b: np.tile(b, fixed))
    for axis, count in enumerate(counts):
        if isinstance(count, Size):
            rows = _stretched(layout.expanded(value, axis), axis, count)
            value = value_of(reshape(Tracer(rows), layout.resized(value.shape, axis, -1)))
    return value


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = as_array(a)
    within_items(a.value, (axis1, axis2), "a diagonal")
    return a.through(views.Moved(lambda b: b.diagonal(offset, axis1, axis2)))


@implements(np.diag)
def diag(v: Operand, k: int = 0) -> Any:
    v = as_array(v)
    if v.ndim != 1:
        return diagonal(v, k)
    within_items(v.value, None, "a diagonal")
    index = np.diag(np.arange(1, len(v) + 1), k)
    return np.concatenate([np.zeros(1, v.dtype), v])[index]


@implements(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Value:
    value = value_of(arr)
    if value.axis is not None and (axis is None or axis % value.ndim == value.axis):
        refuse("np.delete along the stream is not supported", "slice it: x[1:], or filter it")
    which = obj if isinstance(obj, slice) else np.asarray(obj)
    return layout.rearranged(value, lambda b: np.delete(b, which, axis))


@implements(np.split, np.array_split, views=True)
def split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    a = as_array(ary)
    axis = normalize_axis_index(axis, a.ndim)
    if isinstance(indices_or_sections, list | tuple) or np.ndim(indices_or_sections):
        cuts = list(indices_or_sections)
    else:
        within_items(a.value, axis, "splitting into equal parts")
        parts = np.array_split(np.arange(a.shape[axis]), indices_or_sections)
        cuts = np.cumsum([len(part) for part in parts[:-1]]).tolist()
    lead = (slice(None),) * axis
    return [a[(*lead, slice(*ends))] for ends in zip([None, *cuts], [*cuts, None], strict=True)]


@implements(np.append, shared=True)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Any:
    return np.concatenate(
        [
            np.atleast_1d(as_array(each)) if axis is None else as_array(each)
            for each in (arr, values)
        ],
        axis,
    )


@implements(np.insert)
def insert(arr: Operand, obj: int, values: Operand, axis: int | None = None) -> Value:
    a = as_array(arr) if axis is not None else ravel(arr)
    axis = normalize_axis_index(axis or 0, a.ndim)
    if np.ndim(obj) if not isinstance(obj, Size) else False:
        refuse("np.insert takes a single index here", "use np.concatenate")
    new = np.moveaxis(array(values, a.dtype, ndmin=a.ndim), 0, axis)
    shape = layout.resized(a.shape, axis, new.shape[axis])
    if isinstance(obj, int) and a.value.domain and a.value.axis == axis:
        a.value.domain.require_elements(abs(obj), "index is out of bounds", IndexError)
    head, tail = split(a, [obj], axis)
    return concatenate([head, broadcast_to(new, shape), tail], axis)


_function: Any
for _function in (
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.hsplit, np.vsplit, np.dsplit),
    *(np.unstack, np.fliplr, np.flipud),
):
    implements(_function, views=True, shared=True, module=__name__)(numpys_own(_function))

for _function in np.hstack, np.vstack, np.dstack, np.column_stack:
    implements(_function, shared=True, module=__name__)(numpys_own(_function))

implements(np.rot90, views=True, module=__name__)(numpys_own(np.rot90))
for _function in np.tril, np.triu:
    implements(_function, module=__name__)(numpys_own(_function))
