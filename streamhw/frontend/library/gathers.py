"""Tables, searches and filters."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from streamhw.frontend import views
from streamhw.frontend.context import refuse
from streamhw.frontend.library.creation import counting
from streamhw.frontend.library.shapes import within_items
from streamhw.frontend.library.stencils import along
from streamhw.frontend.registry import implements
from streamhw.frontend.tracer import Operand, Tracer, as_array, require_never, value_of
from streamhw.frontend.values import Value, is_float
from streamhw.util.errors import LimitError

#: A table up to this size is compared with all at once; a larger one is bisected.
_COMPARED_AT_ONCE = 8


def _moded(index: Any, size: Any, mode: str) -> Any:
    index = index.astype(np.intp) if index.dtype.kind in "biu" else index
    if mode == "wrap":
        return index % size
    return index.clip(0, size - 1) if mode == "clip" else index


@implements(np.take, np.ndarray.take)
def take(a: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Value:
    table = as_array(a) if axis is not None else as_array(a).ravel()
    axis = normalize_axis_index(axis or 0, table.ndim)
    index = as_array(indices)
    if mode != "raise" or index.dtype == bool:
        index = _moded(index, table.shape[axis], mode)
    return value_of(table[along(axis, index)])


def _beside(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that takes `indices` along one axis and everything along the others."""
    axis = normalize_axis_index(axis, a.ndim)
    if indices.ndim != a.ndim:
        raise ValueError("the indices and the array must have the same number of axes")
    counts = map(counting, a.shape)
    rulers = [count[(..., *(None,) * (a.ndim - 1 - k))] for k, count in enumerate(counts)]
    return (*rulers[:axis], indices, *rulers[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int = -1) -> Any:
    a = as_array(arr)
    return a[_beside(a, as_array(indices), axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Tracer, indices: Operand, values: Operand, axis: int) -> None:
    arr[_beside(arr, as_array(indices), axis)] = values


@implements(np.choose, np.ndarray.choose)
def choose(a: Operand, choices: Any, *, mode: str = "raise") -> Any:
    options = list(choices)
    index = _moded(as_array(a), len(options), mode)
    if mode == "raise":
        require_never((index < 0) | (index >= len(options)), "invalid entry in choice array")
    return np.select([index == k for k in range(len(options))], options, options[0])


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None) -> Any:
    x = as_array(a) if axis is not None else as_array(a).ravel()
    return x[along(normalize_axis_index(axis or 0, x.ndim), as_array(condition).astype(bool))]


@implements(np.ndarray.compress, shared=True)
def compress_method(a: Operand, condition: Operand, *args: Any, **kwargs: Any) -> Any:
    return np.compress(condition, a, *args, **kwargs)


@implements(np.extract, shared=True)
def extract(condition: Operand, arr: Operand) -> Any:
    return np.compress(as_array(condition).ravel(), arr)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Operand) -> tuple[Value]:
    mask = as_array(a).astype(bool).value
    if mask.ndim != 1 or mask.domain is None:
        refuse(
            "indices of true elements are supported only for a stream of scalars",
            "index with the mask itself, or use np.where(mask, a, b)",
        )
    counting = Value(np.dtype(np.intp), (views.require_ungrouped(mask).index(),), 0, mask.domain)
    return (views.Filtered(mask, 0).get(counting),)


@implements(np.flatnonzero, shared=True)
def flatnonzero(a: Operand) -> Any:
    return np.nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Operand) -> Any:
    return Tracer(nonzero(a)[0])[:, None]


@implements(np.isin)
def isin(
    element: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Any:
    members = as_array(test_elements).ravel()
    within_items(members.value, None, "looking for members")
    found = (as_array(element)[..., None] == members).any(-1)
    return ~found if invert else found


def sorts_before(a: Any, b: Any) -> Any:
    """`a < b` in the order of `np.sort`, which puts NaN last."""
    return (a < b) | np.isnan(b) & ~np.isnan(a) if is_float(np.result_type(a, b)) else a < b


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Operand, v: Operand, side: str = "left") -> Any:
    table = as_array(a)
    within_items(table.value, None, "searching")
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("np.searchsorted takes a one-dimensional table, and 'left' or 'right'")
    keys = Tracer(replace(value_of(v), weak=False))
    require_never(
        sorts_before(table[1:], table[:-1]), "the table to search is not sorted", LimitError
    )

    def passes(entry: Any, key: Any) -> Any:
        return sorts_before(entry, key) if side == "left" else ~sorts_before(key, entry)

    size = len(table)
    if size <= _COMPARED_AT_ONCE:
        return passes(table, keys[..., None]).sum(-1)
    count: Any = np.intp(0)
    for bit in reversed(range(size.bit_length())):
        tried = count + (1 << bit)
        entry = table[np.minimum(tried, size) - 1]
        count = np.where((tried <= size) & passes(entry, keys), tried, count)
    return count


@implements(np.digitize)
def digitize(x: Operand, bins: Operand, right: bool = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    known = edges.value.known
    if known is not None and known[0] > known[-1]:
        return len(edges) - searchsorted(edges[::-1], x, side)
    return searchsorted(edges, x, side)


@implements(np.interp)
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None
) -> Any:
    if np.iscomplexobj(fp):
        refuse("np.interp of complex values is not supported", "interpolate .real and .imag")
    at, knots, values = (as_array(each).astype(np.float64) for each in (x, xp, fp))
    within_items(values.value, None, "interpolating")
    if len(knots) != len(values) or len(knots) < 2:
        raise ValueError("np.interp needs two tables of one length, at least 2")
    segment = searchsorted(knots, at, "right").clip(1, len(knots) - 1) - 1
    slope = np.diff(values) / np.diff(knots)
    slope, start, end = (as_array(table)[segment] for table in (slope, values, values[1:]))
    result = slope * (at - knots[segment]) + start
    from_end = slope * (at - knots[1:][segment]) + end
    result = np.where(
        np.isnan(result), np.where(np.isnan(from_end) & (start == end), start, from_end), result
    )
    result = np.where(at == knots[segment], start, result)
    result = np.where(at == knots[-1], values[-1], result)
    result = np.where(at < knots[0], values[0] if left is None else left, result)
    result = np.where(at > knots[-1], values[-1] if right is None else right, result)
    return value_of(np.where(np.isnan(at), at, result))
