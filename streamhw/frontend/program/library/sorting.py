"""Sorting, and what is read off sorted values."""

from typing import Any

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.library.reductions import sees_nan
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library.elementwise import into, require_never
from streamhw.frontend.program.library.reductions import (
    axes_of,
    each_of,
    moved_last,
    picked,
    require_ordered,
    with_axes,
)
from streamhw.frontend.program.library.shapes import on_axis, section
from streamhw.frontend.program.library.statistics import mean
from streamhw.frontend.program.nests import as_array, tabulate
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, facts
from streamhw.frontend.program.tracers import Array, Operand, implements
from streamhw.frontend.values import is_float
from streamhw.ir.program.indices import product
from streamhw.util.errors import LimitError


def _before(a: Any, b: Any) -> Any:
    """NaN goes last."""
    return (a < b) | (b != b) & (a == a) if is_float(a.dtype) else a < b


def _exchanged(arrays: tuple[Array, ...], mask: Any) -> Any:
    """Orders each element with the one whose place differs by the bits of `mask`.

    The first array holds the keys. A second holds their places at the start, which break ties.
    """

    def element(*at: Any) -> tuple[Any, ...]:
        place = scalars.cast(at[-1], np.uint32)
        other = place ^ mask
        is_lower, exists = place < other, other < arrays[0].shape[-1]
        pairs = [(each.at(*at), each.at(*at[:-1], other, where=exists)) for each in arrays]
        (low, high), *ties = (
            (scalars.select(is_lower, a, b), scalars.select(is_lower, b, a)) for a, b in pairs
        )
        swaps = _before(high, low)
        for first, second in ties:
            swaps |= ~_before(low, high) & (second < first)
        return tuple(scalars.select(swaps & exists, theirs, ours) for ours, theirs in pairs)

    return tabulate(arrays[0].lengths, element)


@compiled
def _bitonic(arrays: Any) -> Any:
    """Batcher's sorter, in the form whose exchanges all go one way, and so suit any length."""
    run = np.uint32(1)
    while run < arrays[0].shape[-1]:
        mask, distance = run + run - 1, run
        while distance:
            arrays = _exchanged(arrays, mask)
            mask = distance = distance >> 1
        run += run
    return arrays


def _sorted(lanes: Array, with_order: bool = False) -> Any:
    """Along the last axis. The keys, and perhaps their places at the start."""
    require_ordered(lanes)
    order = [tabulate(lanes.lengths, lambda *at: at[-1], np.int32)] if with_order else []
    return _bitonic((nests.copy(lanes), *order))


def _is_stable(kind: Any, stable: bool | None) -> bool:
    np.sort(np.zeros(1), kind=kind, stable=stable)
    return bool(stable) or (kind or "q")[0].lower() in "sm"


def _moved_back(lanes: Any, axis: int, dtype: Any = None) -> Any:
    """In C order, as NumPy's result is."""
    is_same = axis == lanes.ndim - 1 and dtype is None
    return lanes if is_same else nests.copy(np.moveaxis(lanes, -1, axis), dtype)


def _neighbours_differ(keys: Array) -> Any:
    return _before(keys[..., :-1], keys[..., 1:])


@implements(np.sort)
def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Any:
    x, axis = on_axis(a, axis)
    # Only zeros' signs can show the order of equal numbers.
    with_order = _is_stable(kind, stable) and is_float(x.dtype)
    return _moved_back(_sorted(moved_last(x, (axis,)), with_order)[0], axis)


@implements(np.ndarray.sort, views=True)
def sort_in_place(
    a: Array, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> None:
    nests.assign(a, sort(a, axis, kind, stable=stable))


@implements(np.argsort, np.ndarray.argsort)
def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Any:
    x, axis = on_axis(a, axis)
    keys, order = _sorted(moved_last(x, (axis,)), with_order=True)
    if not _is_stable(kind, stable):
        message = (
            "np.argsort met equal elements, which it orders differently from one machine "
            "to another: add kind='stable'"
        )
        require_never(~_neighbours_differ(keys), message, LimitError)
    return _moved_back(order, axis, np.intp)


@implements(np.partition, np.argpartition, np.ndarray.partition, np.ndarray.argpartition)
def partition(*args: Any, **kwargs: Any) -> Any:
    refuse(
        "a partition's order differs from one machine to another",
        "use np.sort or np.argsort, whose results are partitioned too",
    )


def _sorted_over(a: Array, axes: tuple[int, ...]) -> Array:
    """They become one axis, the last."""
    moved, rank = moved_last(a, axes), a.ndim - len(axes)
    if len(axes) != 1:
        moved = nests.copy(moved).reshape((*moved.lengths[:rank], product(moved.lengths[rank:])))
    keys: Array = _sorted(moved)[0]
    return keys


def _or_nan(number: Any, keys: Array, at: tuple[Any, ...]) -> Any:
    """NaN if the sorted keys at these indices hold one."""
    if not sees_nan(keys):
        return number
    last = keys.at(*at, keys.lengths[-1] - 1, where=keys.shape[-1] > 0)
    return scalars.select(last != last, number.dtype.type(np.nan), number)


@implements(np.median)
def median(
    a: Operand,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    axes = axes_of(axis, a)
    keys = _sorted_over(a, axes)
    n, known = keys.lengths[-1], facts()
    start = known.max(known.floordiv(n - 1, 2), 0)
    count = known.min(2 - known.mod(n, 2), n)
    middle = mean(section(keys, keys.ndim - 1, start, count), -1)
    result = each_of(keys.lengths[:-1], lambda *at: _or_nan(picked(middle, at), keys, at))
    return into(out, with_axes(result, a, axes) if keepdims else result, casting="unsafe")


def _define_quantile(function: Any, whole: int) -> None:
    @implements(function)
    def quantile(
        a: Operand,
        q: Operand,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        if method != "linear":
            refuse(f"the method {method!r} is not supported", "index np.sort's result")
        shares: Any = as_array(q)
        a = as_array(a)
        one = np.ones((1,) * shares.ndim, shares.dtype)
        dtype = function(np.ones(1, a.dtype), one.item() if scalars.is_python(q) else one).dtype
        shares, axes = shares if whole == 1 else as_array(shares / whole), axes_of(axis, a)
        require_never(~((shares >= 0) & (shares <= 1)), f"q must be in the range [0, {whole}]")
        keys = _sorted_over(a, axes)
        check(facts().zero(keys.lengths[-1]), IndexError, "an empty array has no quantiles")

        def element(*at: Any) -> Any:
            lane, last = at[shares.ndim :], keys.shape[-1] - 1
            place = last * shares.at(*at[: shares.ndim])
            below = scalars.cast(place, np.int64)
            low, high = (keys.at(*lane, np.clip(below + k, 0, last)) for k in (0, 1))
            if place.dtype.kind != "f":
                return _or_nan(low, keys, lane)
            past = place - np.floor(place)
            forth, back = (scalars.cast(each, dtype) for each in (past, 1 - past))
            between = np.where(past < 0.5, low + (high - low) * forth, high - (high - low) * back)
            return _or_nan(between, keys, lane)

        result = nests.unwrapped(tabulate((*shares.lengths, *keys.lengths[:-1]), element))
        if keepdims:
            result = np.expand_dims(as_array(result), [shares.ndim + each for each in axes])
        return into(out, result)


_define_quantile(np.quantile, 1)
_define_quantile(np.percentile, 100)


@implements(np.unique)
def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    a = as_array(ar)
    keys, *order = _sorted(on_axis(a, None)[0], return_index or return_inverse)
    is_new = tabulate(keys.lengths, lambda _: True)
    is_new[1:] = _neighbours_differ(keys)
    (starts,) = nests.nonzero(is_new)
    results = [tabulate(starts.lengths, lambda k: keys.at(starts.at(k)))]
    if return_index:
        results.append(tabulate(starts.lengths, lambda k: order[0].at(starts.at(k)), np.intp))
    if return_inverse:
        inverse = Array(views.allocate(keys.lengths, np.dtype(np.intp)))
        ranks: Any = np.cumsum(is_new)
        nests.scatter(inverse, keys.lengths, lambda k: ([order[0].at(k)], ranks.at(k) - 1, True))
        results.append(inverse.reshape(a.lengths))
    if return_counts:

        def count(k: Any) -> Any:
            has_next = k + 1 < starts.shape[0]
            end = scalars.cast(keys.shape[0], np.intp)
            return scalars.select(has_next, starts.at(k + 1, where=has_next), end) - starts.at(k)

        results.append(tabulate(starts.lengths, count))
    return tuple(results) if results[1:] else results[0]
