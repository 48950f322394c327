"""Accumulating into bins. Terms that meet in a bin arrive in NumPy's order."""

from typing import Any

import numpy as np

from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.library.reductions import OPEN_ORDER
from streamhw.frontend.program import nests, scalars
from streamhw.frontend.program.control import branch, choose, repeat, repeat_over
from streamhw.frontend.program.library.creation import new_shape, result_type
from streamhw.frontend.program.library.elementwise import require_never
from streamhw.frontend.program.library.indexing import checked_index, selected
from streamhw.frontend.program.library.reductions import part, require_ordered, stretched
from streamhw.frontend.program.library.shapes import ravel
from streamhw.frontend.program.nests import apart, as_array, as_operand, tabulate
from streamhw.frontend.program.state import check, check_equal, facts
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    as_index,
    boolean,
    call,
    implements,
    integer,
)
from streamhw.ir.bounds.balls import RUNNING_SUMS
from streamhw.ir.program.indices import Index
from streamhw.ir.program.statements import MAX_ELEMENTS

#: With no more bins, a pipelined pass for each beats a trip to memory and back for each element.
_FEW_BINS = 128


@implements(np.ufunc.at, views=True)
def at(ufunc: np.ufunc, a: Operand, indices: Any, /, *b: Operand) -> None:
    if not isinstance(a, Array):
        raise TypeError("first operand must be array")
    if len(b) != ufunc.nin - 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin + 1} arguments")
    selection = selected(a, indices)
    operands = [stretched(apart(as_array(each), a), selection.shape) for each in b]

    def update(*at: Index) -> None:
        view = selection.view
        for axis in sorted(selection.arrays, reverse=True):
            number = as_index(selection.arrays[axis].at(*at))
            view = view.moved(axis, checked_index(number, view.shape[axis])[0], None)
        given = [Array(view), *(part(each, at, selection.position) for each in operands)]
        _update(given[0], lambda *inner: ufunc(*(each.at(*inner) for each in given)))

    repeat_over(selection.index_shape, update)


def _update(target: Array, element: Any) -> None:
    if target.ndim:
        nests.overwrite(target, element)
    else:
        nests.assign(target, scalars.cast(element(), target.dtype))


def _counted(places: Array, weights: Array | None, size: Index, dtype: Any) -> Any:
    """A place that is outside the bins is left out."""

    def one_by_one() -> Array:
        bins: Array = tabulate((size,), lambda _: 0, dtype)

        def add(k: Index) -> None:
            place, term = as_index(places.at(k)), 1 if weights is None else weights.at(k)
            here = part(bins, [place])
            is_inside = (1 - facts().negative(place)) * facts().negative(place - size)
            branch(
                boolean(is_inside),
                lambda: nests.assign(here, here.at() + scalars.cast(term, dtype)),
                lambda: None,
            )

        repeat(places.lengths[0], add)
        return bins

    def bin_by_bin() -> Any:
        counts = nests.reduce(
            np.add, (size,), places.lengths, lambda j, k: scalars.cast(places.at(k) == j, np.int32)
        )
        return counts.astype(dtype)

    return choose(weights is None and integer(size) <= _FEW_BINS, bin_by_bin, one_by_one)


@implements(np.bincount)
def bincount(x: Operand, /, weights: Operand = None, minlength: Operand = 0) -> Any:
    places: Any = as_array(x)
    least = as_index(minlength)
    if places.dtype.kind not in "biu":
        raise TypeError("np.bincount takes integers")
    if places.ndim != 1:
        raise ValueError("np.bincount takes a one-dimensional array")
    check(facts().negative(least), ValueError, "'minlength' must not be negative")
    if weights is not None:
        weights = as_array(weights)
        if not np.can_cast(weights.dtype, np.float64):
            raise TypeError(f"np.bincount cannot add weights of {weights.dtype}")
        _check_weights(weights, places)
    if places.dtype.kind == "i":
        require_never(places < 0, "'list' argument must have no negative elements")
    size = least
    if not facts().proves(least - (1 << 8 * places.itemsize)):
        top = scalars.cast(
            np.minimum(scalars.cast(places.max(initial=0), np.uint64), MAX_ELEMENTS), np.int64
        )
        size = facts().max(least, as_index(scalars.select(places.size > 0, top + 1, np.int64(0))))
    return _counted(places, weights, new_shape(size)[0], np.intp if weights is None else np.float64)


def _check_weights(weights: Array, a: Array) -> None:
    message = "the weights must have the shape of the array"
    if weights.ndim != a.ndim:
        raise ValueError(message)
    for own, length in zip(weights.lengths, a.lengths, strict=True):
        check_equal(length, own, message)


def _even_edges(x: Array, count: Operand, range: Any) -> Any:
    check(facts().negative(as_index(count) - 1), ValueError, "`bins` must be positive")
    if range is None:
        require_ordered(x)
        sides = (np.minimum, np.maximum)
        ends = [nests.reduce(f, (), x.lengths, x.at) for f in sides]
        ends = [scalars.select(x.size > 0, end, x.dtype.type(k)) for k, end in enumerate(ends)]
    else:
        ends = [as_operand(range[k]) for k in (0, 1)]
    low, high = (end * 1.0 for end in ends)
    require_never(low > high, "max must be larger than min in range parameter.")
    require_never(~(np.isfinite(low) & np.isfinite(high)), "the range is not finite")
    dtype = result_type(*ends, x)
    dtype = np.dtype(np.float64) if dtype.kind in "iu" else dtype
    is_point = low == high
    low, high = (scalars.select(is_point, end + by, end) for end, by in ((low, -0.5), (high, 0.5)))
    edges: Any = as_array(call(np.linspace, [low, high, count + 1], {"dtype": dtype}))
    if range is None and dtype != np.float64:
        # For no data NumPy goes from Python's 0 to 1, which it divides in double precision.
        edges = np.where(x.size > 0, edges, call(np.linspace, [0, 1, count + 1], {"dtype": dtype}))
    require_never(edges[:-1] >= edges[1:], "Too many bins for data range.")
    return edges


def _is_count(bins: Any) -> bool:
    if isinstance(bins, str):
        refuse(f"the estimator {bins!r} is not supported", "give the number of bins, or the edges")
    return not nests.lengths_of(as_operand(bins))


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Operand, bins: Any = 10, range: Any = None) -> Any:
    if _is_count(bins):
        x = ravel(a)
        return _even_edges(x.astype(np.uint8) if x.dtype == bool else x, bins, range)
    edges = nests.copy(as_array(bins))
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    require_never(edges[:-1] > edges[1:], "`bins` must increase monotonically, when an array")
    return edges


@implements(np.histogram)
def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool = False, weights: Operand = None
) -> Any:
    x, dtype, wide = ravel(a), np.dtype(np.intp), np.dtype(np.intp)
    if weights is not None:
        _check_weights(as_array(weights), as_array(a))
        weights = ravel(weights)
        dtype, wide = weights.dtype, np.result_type(weights.dtype, np.float64)
        wide = dtype if dtype.kind in "iu" and not _is_count(bins) else wide
    edges = histogram_bin_edges(x, bins, range)
    size = facts().max(edges.lengths[0] - 1, 0)
    # The last bin holds its upper edge too.
    last = edges.at(size, where=edges.size > 0)
    after: Any = np.searchsorted(edges, x, "right")
    places = tabulate(
        x.lengths,
        lambda k: np.where(x.at(k) == last, integer(size), after.at(k)) - 1,
        np.int32,
    )
    with inexact(OPEN_ORDER if _is_count(bins) else RUNNING_SUMS):
        counts = _counted(places, weights, size, wide).astype(dtype, copy=False)
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(np.float64) / counts.sum()
    return counts, edges
