"""Reductions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.library.reductions import OPEN_ORDER
from streamhw.frontend.library.ufuncs import ASSOCIATIVE
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, facts
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    as_shape,
    implements,
    integer,
)
from streamhw.frontend.program.views import Shape
from streamhw.ir.program.indices import ZERO, Index, product

Axes = tuple[int, ...]


def axes_of(axis: Any, array: Array) -> Axes:
    if axis is None or (not array.ndim and axis in (0, -1)):
        return tuple(range(array.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, array.ndim)))


def moved_last(array: Array, axes: Axes) -> Array:
    own = array.place.axes
    kept = [each for axis, each in enumerate(own) if axis not in axes]
    return Array(array.place.along([*kept, *(own[axis] for axis in axes)]))


def part(array: Array, at: Sequence[Index], first: int = 0) -> Array:
    """At indices that lie within it, along the axes from `first` on."""
    return Array(functools.reduce(lambda view, k: view.moved(first, k, None), at, array.place))


def with_axes(result: Any, array: Array, axes: Axes) -> Any:
    """`keepdims`."""
    key = tuple(None if axis in axes else slice(None) for axis in range(array.ndim))
    return as_array(result)[key] if key else result


def stretched(operand: Operand, shape: Shape) -> Array:
    array = as_array(operand)
    views.check_stretches(array.lengths, shape)
    return Array(array.place.stretched(shape))


def each_of(shape: Shape, element: Callable[..., Any]) -> Any:
    """`tabulate`, but a scalar where there is no axis."""
    return nests.tabulate(shape, element) if shape else element()


def picked(operand: Operand, at: Sequence[Any]) -> Any:
    """An element of what `each_of` or a reduction gave, by the first of these indices."""
    return operand.at(*at[: operand.ndim]) if isinstance(operand, Array) else operand


def require_ordered(array: Array) -> None:
    if array.dtype.kind == "c":
        refuse("complex numbers have no useful order", "use np.abs(z), or z.real")


def loop_dtype(ufunc: np.ufunc, a: Array, dtype: Any, out: Any) -> np.dtype[Any]:
    """In which NumPy reduces or accumulates."""
    if dtype is None and isinstance(out, Array):
        return ufunc.resolve_dtypes((out.dtype, a.dtype, None), reduction=True, casting="unsafe")[0]
    return np.asarray(ufunc.reduce(np.ones(1, a.dtype), dtype=dtype)).dtype


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Operand,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Any:
    a, out = as_array(array), out[0] if isinstance(out, tuple) else out
    axes, dtype = axes_of(axis, a), loop_dtype(ufunc, a, dtype, out)
    # NumPy objects to several axes where the order matters, and to a mask with no start.
    options: dict[str, Any] = {} if initial is None else {"initial": 1}
    ufunc.reduce(
        np.ones((1,) * a.ndim, dtype), axes, where=where is True or np.array(True), **options
    )
    moved, rank = moved_last(a, axes), a.ndim - len(axes)
    mask = None if where is True else moved_last(stretched(where, a.lengths), axes)
    if mask is not None and mask.dtype != bool:
        raise TypeError(f"where= takes booleans, and not {mask.dtype}")
    if initial is not None:
        start = scalars.cast(picked(initial, ()), dtype)
    elif ufunc.identity is not None:
        start = np.array(ufunc.identity).astype(dtype)[()]
    else:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        check(facts().zero(product(moved.lengths[rank:])), ValueError, message)
        start = None
    if ufunc in ASSOCIATIVE and (dtype.kind != "c" or ufunc is np.add):
        result = _as_tree(ufunc, moved, rank, dtype, mask, start)
        with inexact(OPEN_ORDER):
            result = result if initial is None else ufunc(start, result)
    else:
        # Some of NumPy's loops keep a running half in single precision.
        with inexact(OPEN_ORDER if dtype == np.float16 else ""):
            result = _in_order(ufunc, moved, rank, dtype, mask, start)
    return into(out, with_axes(result, a, axes) if keepdims else result, casting="unsafe")


def _as_tree(
    ufunc: np.ufunc, a: Array, rank: int, dtype: np.dtype[Any], mask: Array | None, start: Any
) -> Any:
    # As NumPy does, halves are added in single precision.
    is_half = dtype.itemsize == 2 and dtype.kind in "fV" and ufunc in (np.add, np.multiply)
    nothing = start if ufunc.identity is None else np.array(ufunc.identity).astype(dtype)[()]

    def term(*at: Any) -> Any:
        number = scalars.cast(a.at(*at), dtype)
        number = number if mask is None else scalars.select(mask.at(*at), number, nothing)
        return scalars.cast(number, np.float32) if is_half else number

    result = nests.reduce(ufunc, a.lengths[:rank], a.lengths[rank:], term)
    return result.astype(dtype, copy=False)


def _in_order(
    ufunc: np.ufunc, a: Array, rank: int, dtype: np.dtype[Any], mask: Array | None, start: Any
) -> Any:
    """The last of the running results."""

    def step(before: Any, *at: Any) -> Any:
        is_first = functools.reduce(operator.and_, (each == 0 for each in at[rank:]), True)
        number = scalars.cast(a.at(*at), dtype)
        if start is None:
            return np.where(is_first, number, ufunc(before, number))
        before = scalars.select(is_first, start, before)
        after = ufunc(before, number)
        return after if mask is None else np.where(mask.at(*at), after, before)

    running = Array(views.allocate(a.lengths, dtype))
    nests.scan(running, step)
    last, has_any = [n - 1 for n in a.lengths[rank:]], integer(product(a.lengths[rank:])) > 0

    def result(*at: Any) -> Any:
        found = running.at(*at, *last, where=has_any)
        return found if start is None else scalars.select(has_any, found, start)

    return each_of(a.lengths[:rank], result)


def _define_total(ufunc: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def total(
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _define_extreme(ufunc: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def extreme(
        a: Operand,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


_define_total(np.add, np.sum, np.ndarray.sum)
_define_total(np.multiply, np.prod, np.ndarray.prod)
_define_extreme(np.maximum, np.max, np.amax, np.ndarray.max)
_define_extreme(np.minimum, np.min, np.amin, np.ndarray.min)
_define_extreme(np.fmax, np.nanmax)
_define_extreme(np.fmin, np.nanmin)
_define_extreme(np.logical_or, np.any, np.ndarray.any)
_define_extreme(np.logical_and, np.all, np.ndarray.all)


implements(np.linalg.trace)(
    lambda x, /, *, offset=0, dtype=None: np.trace(as_array(x), offset, -2, -1, dtype)
)


def first_extreme(ufunc: np.ufunc, a: Array, rank: int) -> Any:
    """Its flat index within the axes after the first `rank`, as an int32. A NaN beats all."""
    kept, reduced = a.lengths[:rank], a.lengths[rank:]
    best = nests.reduce(ufunc, kept, reduced, a.at)

    def candidate(*at: Any) -> Any:
        number, place = a.at(*at), ZERO
        for each, length in zip(as_shape(at[rank:]), reduced, strict=True):
            place = place * length + each
        is_best = (number == picked(best, at)) | (number != number)
        last = np.int32(np.iinfo(np.int32).max)
        return scalars.select(is_best, scalars.cast(integer(place), np.int32), last)

    return nests.reduce(np.minimum, kept, reduced, candidate)


def _define_index_of(ufunc: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def index_of(
        a: Operand, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Any:
        a = as_array(a)
        require_ordered(a)
        axes = axes_of(axis if axis is None else operator.index(axis), a)
        message = f"attempt to get {names[0].__name__} of an empty sequence"
        check(facts().zero(product(a.lengths[each] for each in axes)), ValueError, message)
        found = first_extreme(ufunc, moved_last(a, axes), a.ndim - len(axes)).astype(np.intp)
        return into(out, with_axes(found, a, axes) if keepdims else found)


_define_index_of(np.maximum, np.argmax, np.ndarray.argmax)
_define_index_of(np.minimum, np.argmin, np.ndarray.argmin)
