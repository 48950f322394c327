"""Moving elements within an item: transposes, reshapes and joins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from streamhw.frontend import alignment, builder
from streamhw.frontend.builder import Index, Shape
from streamhw.frontend.context import refuse, refuse_whole_stream
from streamhw.frontend.domains import Domain, require_length
from streamhw.frontend.values import Value, cast, common_dtype

Move = Callable[[Any], Any]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def moved_axis(value: Value, move: Move, shape: Shape) -> int | None:
    """Where `move`, which gives `shape`, puts the stream axis: the one that grows with it."""
    if value.axis is None:
        return None
    longer = resized(value.shape, value.axis, 2 * value.shape[value.axis])
    grown = np.shape(move(np.broadcast_to(np.intp(0), longer)))
    (axis,) = (axis for axis, size in enumerate(grown) if size != shape[axis])
    return axis


def rearranged(value: Value, move: Move) -> Value:
    """Applies a NumPy function that only moves elements, and none along the stream."""
    if value.known is not None:
        return Value(value.dtype, np.asarray(move(value.known)))
    index = np.asarray(move(builder.numbering(value.shape)))
    return picked(value, index, moved_axis(value, move, index.shape))


def picked(value: Value, index: Index, axis: int | None) -> Value:
    if value.known is not None:
        return Value(value.dtype, np.asarray(value.known.reshape(-1)[index]))
    domain = value.domain
    if domain is not None and axis is not None and index.shape[axis] != domain.group:
        if domain.keep is not None and domain.keep.shape:
            refuse(
                "the result of a filter over several axes cannot be reshaped",
                "keep the array's shape with np.where(mask, x, fill)",
            )
        domain = replace(domain, group=index.shape[axis])
    return value.mapped(lambda part: builder.shuffle([part], index)).along(axis, domain)


def expanded(value: Value, axis: int | tuple[int, ...]) -> Value:
    return rearranged(value, lambda array: np.expand_dims(array, axis))


def transposed(value: Value, axes: Sequence[int]) -> Value:
    return rearranged(value, lambda array: array.transpose(axes))


def flattened(value: Value) -> Value:
    if value.axis is not None and math.prod(value.shape[: value.axis]) > 1:
        refuse_whole_stream(f"flattening shape {value.describe()}, whose stream axis is not first,")
    return rearranged(value, np.ravel)


def joined(values: Sequence[Value], join: Move, axis: int | None) -> Value:
    """Applies a NumPy function of a list of arrays to values that are already in step."""
    sizes = [math.prod(value.shape) for value in values]
    starts = np.cumsum([0, *sizes])
    index = join([builder.numbering(v.shape) + s for v, s in zip(values, starts, strict=False)])
    columns = zip(*(value.parts for value in values), strict=True)
    parts = tuple(builder.shuffle(list(column), index) for column in columns)
    return Value(values[0].dtype, parts, axis, next((v.domain for v in values if v.domain), None))


def concatenated(values: Sequence[Value], axis: int) -> Value:
    """Joins values along an axis that is not the stream's."""
    dtype = common_dtype(*values)
    values = [cast(value, dtype) for value in values]
    axis = normalize_axis_index(axis, values[0].ndim)
    if len({(value.axis, value.ndim) for value in values}) > 1:
        refuse(
            f"shapes {' and '.join(value.describe() for value in values)} cannot be joined",
            "give every part the stream axis, as in np.full(len(x), c) or np.ones_like(x)",
        )
    counts = [value.domain.count for value in values if value.domain]
    values = alignment.synchronised(values)
    for count in counts[1:]:
        require_length(count - counts[0], "the arrays to join differ in length")
    return joined(values, lambda arrays: np.concatenate(arrays, axis), values[0].axis)


def stacked(values: Sequence[Value], axis: int = 0) -> Value:
    return concatenated([expanded(value, axis) for value in values], axis)


def windows(value: Value, size: int, step: int = 1) -> list[Value]:
    """`[x[k : n - size + 1 + k : step] for k in range(size)]`, in step, for a plain domain."""
    assert value.domain
    domain = value.domain.sliced(size - 1, None, step)
    ages = [(size - 1 - k) * value.domain.step for k in range(size)]
    return [value.delayed(age).along(value.axis, domain) for age in ages]


def blocked(value: Value, size: int) -> Value:
    """The same elements, with those of `size` positions gathered at the last of them."""
    assert value.domain
    assert value.axis is not None
    if size == 1:
        return value
    if value.domain.keep is not None:
        refuse("a filtered stream cannot be cut into blocks", "reshape before filtering")
    require_length(
        value.domain.count % size, f"cannot reshape: the length is not a multiple of {size}"
    )
    axis = value.axis
    block = joined(windows(value, size, size), lambda parts: np.concatenate(parts, axis), axis)
    assert block.domain
    return block.along(axis, replace(block.domain, group=size * value.domain.group))


def filled(fill: Value, shape: Sequence[int | Domain]) -> Value:
    """`np.full`, for a shape in which a domain stands for the stream axis."""
    axes = [axis for axis, size in enumerate(shape) if isinstance(size, Domain)]
    if len(axes) > 1:
        refuse_whole_stream("an array with two axes as long as the stream")
    local = tuple(size.group if isinstance(size, Domain) else size for size in shape)
    blank = Value(fill.dtype, np.broadcast_to(np.zeros((), fill.dtype), local))
    for axis, size in enumerate(shape):
        if isinstance(size, Domain):
            blank = blank.along(axis, size)
    return alignment.fitted(blank, fill)[1]
