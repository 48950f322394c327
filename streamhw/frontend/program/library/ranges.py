"""Ranges, grids, and arrays of indices."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.library.creation import lying, meshgrid
from streamhw.frontend.program import nests, scalars
from streamhw.frontend.program.library.creation import array, astype, full, new_shape, result_type
from streamhw.frontend.program.library.elementwise import require_never
from streamhw.frontend.program.library.joining import concatenate, stack
from streamhw.frontend.program.nests import as_array, as_operand, tabulate
from streamhw.frontend.program.python import BUILTINS, scalar_of, trips_of
from streamhw.frontend.program.state import check_equal, facts
from streamhw.frontend.program.tracers import (
    Operand,
    as_index,
    call,
    implements,
    integer,
    is_traced,
)
from streamhw.ir.program.indices import product


def counting(length: Operand, dtype: Any = np.intp) -> Any:
    """0, 1, 2 and so on."""
    return tabulate(length, lambda i: scalars.cast(i, np.intp), dtype)


def _count(start: Operand, stop: Operand, step: Operand) -> Any:
    """It may be negative."""
    require_never(step == 0, "the step of a range cannot be zero", ZeroDivisionError)
    if all(scalars.dtype_of(each).kind in "biu" for each in (start, stop, step)):
        return trips_of(BUILTINS["range"](start, stop, step)).count  # type: ignore[union-attr]
    return as_index(BUILTINS["int"](np.ceil((stop - start) / step)))


@implements(np.arange)
def arange(
    start: Operand = 0, stop: Operand = None, step: Operand = None, dtype: Any = None
) -> Any:
    bounds = (0, start) if stop is None else (start, stop)
    start, stop, step = map(scalar_of, (*bounds, 1 if step is None else step))
    own = np.result_type(np.int64, *map(scalars.dtype_of, (start, stop, step)))
    dtype = own if dtype is None else np.dtype(dtype)
    shape = new_shape(facts().max(_count(start, stop, step), 0))
    is_counting = not is_traced(start, step) and (start, step) == (0, 1)
    if own.kind == "i" and (dtype.kind in "iu" or is_counting):
        first, by = as_index(start), as_index(step)
        return tabulate(
            shape, lambda i: scalars.cast(integer(first + as_index(i) * by), np.int64), dtype
        )
    # NumPy steps by the difference of its first two elements, and halves in single precision.
    inner = np.float32 if dtype == np.float16 else dtype
    a, b = (scalars.cast(scalars.cast(each, dtype), inner) for each in (start, start + step))
    delta = b - a

    def element(i: Any) -> Any:
        later = a + scalars.cast(scalars.cast(i, np.intp), inner) * delta
        return scalars.select(i == 0, a, scalars.select(i == 1, b, later))

    return tabulate(shape, element, dtype)


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Operand = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = as_operand(start), as_operand(stop)
    inner = result_type(start, stop, 1.0)
    first, last = astype(start, inner), astype(stop, inner)
    (count,) = new_shape(num)
    steps = integer(count) - bool(endpoint)
    delta = last - first
    divisor = scalars.cast(BUILTINS["max"](steps, 1), inner)
    step, places = delta / divisor, lying(counting(count), 0, 1 + len(nests.lengths_of(delta)))
    numbers = places.astype(inner)
    # A step that underflows is taken in two parts.
    result = np.where(np.any(step == 0), numbers / divisor * delta, numbers * step) + first
    if endpoint:
        result = np.where((places == steps) & (places > 0), last, result)
    if dtype is not None:
        result = astype(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)
    return np.moveaxis(result, 0, axis)


@implements(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: Operand = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: Any = None,
) -> Any:
    powers = np.power(scalar_of(as_operand(base)), linspace(start, stop, num, endpoint))
    return powers if dtype is None else powers.astype(dtype)


def _band(keeps: Any, N: Operand, M: Operand = None, k: Operand = 0, dtype: Any = float) -> Any:
    shape, offset = [as_index(N), as_index(N if M is None else M)], integer(as_index(k))
    if keeps is not operator.eq:
        shape = [facts().max(length, 0) for length in shape]
    return tabulate(new_shape(shape), lambda i, j: keeps(j - i, offset), np.dtype(dtype))


implements(np.eye)(functools.partial(_band, operator.eq))
implements(np.tri)(functools.partial(_band, operator.le))
implements(np.identity)(lambda n, dtype=None: _band(operator.eq, n, dtype=dtype))


def _band_indices(keeps: Any, n: Operand, k: Operand = 0, m: Operand = None) -> Any:
    return np.nonzero(_band(keeps, n, m, k, bool))


def _band_indices_from(keeps: Any, arr: Operand, k: Operand = 0) -> Any:
    if (a := as_array(arr)).ndim != 2:
        raise ValueError("the array must have two axes")
    return _band_indices(keeps, a.lengths[0], k, a.lengths[1])


implements(np.tril_indices)(functools.partial(_band_indices, operator.le))
implements(np.triu_indices)(functools.partial(_band_indices, operator.ge))
implements(np.tril_indices_from)(functools.partial(_band_indices_from, operator.le))
implements(np.triu_indices_from)(functools.partial(_band_indices_from, operator.ge))
implements(np.diag_indices)(lambda n, ndim=2: (arange(n),) * ndim)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Operand) -> tuple[Any, ...]:
    if (a := as_array(arr)).ndim < 2:
        raise ValueError("the array must have at least two axes")
    for length in a.lengths:
        check_equal(a.lengths[0], length, "all the axes must have one length")
    return (counting(a.lengths[0]),) * a.ndim


@implements(np.vander)
def vander(x: Operand, N: Operand = None, increasing: bool = False) -> Any:
    if (a := as_array(x)).ndim != 1:
        raise ValueError("np.vander takes an array of one axis")
    powers = full((a.size, a.size if N is None else N), 1, np.promote_types(a.dtype, int))
    powers[:, 1:] = a[:, None]
    powers[:, 1:] = np.cumprod(powers[:, 1:], 1)
    return powers if increasing else powers[:, ::-1].copy()


@implements(np.indices)
def indices(dimensions: Operand, dtype: Any = int, sparse: bool = False) -> Any:
    vectors = [counting(length, dtype) for length in new_shape(dimensions)]
    grids = meshgrid(*vectors, copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else stack(grids)


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any], shape: Operand, *, dtype: Any = float, **kwargs: Any
) -> Any:
    vectors = [counting(length, dtype) for length in new_shape(shape)]
    return function(*meshgrid(*vectors, indexing="ij"), **kwargs)


@implements(np.ix_, views=True)
def ix_(*args: Operand) -> tuple[Any, ...]:
    def vector(given: Operand) -> Any:
        is_empty = isinstance(given, list | tuple | range) and not given
        a = array(given, np.intp if is_empty else None, copy=None)
        if a.ndim != 1:
            raise ValueError("a cross index must have one axis")
        return np.flatnonzero(a) if a.dtype == bool else a

    return tuple(lying(vector(each), k, len(args)) for k, each in enumerate(args))


@implements(np.unravel_index)
def unravel_index(indices: Operand, shape: Operand, order: str = "C") -> tuple[Any, ...]:
    way = -1 if order == "F" else 1
    rest, lengths = _as_indices(indices), new_shape(shape)[::way]
    is_outside = (rest < 0) | (rest >= integer(product(lengths)))
    require_never(is_outside, "an index is out of bounds for the shape")
    places = []
    for length in lengths[:0:-1]:
        rest, place = divmod(rest, scalars.cast(integer(length), np.intp))
        places.append(place)
    return (rest, *reversed(places))[::way]


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Operand, *, order: str = "C") -> Any:
    pairs, flat = list(zip(map(_as_indices, multi_index), new_shape(dims), strict=True)), 0
    for place, length in pairs[:: -1 if order == "F" else 1]:
        require_never((place < 0) | (place >= integer(length)), "a coordinate is out of bounds")
        flat = flat * integer(length) + place
    return flat


def _as_indices(given: Operand) -> Any:
    if (a := as_array(given)).dtype.kind not in "biu":
        raise TypeError("only integers are indices")
    return nests.unwrapped(a.astype(np.intp))


# `np.mgrid`, `np.ogrid`, `np.r_` and `np.c_` take their key. A complex step counts the points.


def _bounds(part: slice) -> tuple[Any, Any, Any]:
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    return start, part.stop, step


def _points(step: Operand) -> Any:
    """None for a real step."""
    if scalars.dtype_of(step).kind != "c":
        return None
    require_never(step.real != 0, "write the count of points as an imaginary number")
    return abs(step.imag)


def _grid_axis(start: Operand, stop: Operand, step: Operand, dtype: Any, is_sparse: bool) -> Any:
    if (points := _points(step)) is None:
        count = _count(start, stop, step)
        count = facts().max(count, 0) if is_sparse else count
    else:
        count = BUILTINS["int"](points)
        step = (stop - start) / BUILTINS["float"](count - 1 + (count == 1))
    return (counting(new_shape(count), dtype) * step + start).astype(dtype, copy=False)


def _grid(is_sparse: bool, key: Any) -> Any:
    parts = list(map(_bounds, key if isinstance(key, tuple) else [key]))
    if isinstance(key, slice) and _points(parts[0][2]) is None:
        return arange(*parts[0])
    dtype = result_type(0, *(n.real for part in parts for n in part))
    vectors = [_grid_axis(start, stop, step, dtype, is_sparse) for start, stop, step in parts]
    if isinstance(key, slice):
        return vectors[0]
    grids = meshgrid(*vectors, copy=False, sparse=is_sparse, indexing="ij")
    return grids if is_sparse else stack(grids)


def _joined(real: Any, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if not is_traced(parts):
        return call(real.__getitem__, [key], {})
    if any(isinstance(part, str) for part in parts):
        refuse("np.r_ and np.c_ take no directive here", "use np.concatenate")

    def piece(part: Any) -> Any:
        if not isinstance(part, slice):
            return as_operand(part)
        start, stop, step = _bounds(part)
        points = _points(step)
        return (
            arange(start, stop, step)
            if points is None
            else linspace(start, stop, BUILTINS["int"](points))
        )

    pieces = list(map(piece, parts))
    arrays = [array(each, result_type(*pieces), copy=None, ndmin=1) for each in pieces]
    if real is np.r_:
        return concatenate(arrays)
    return concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], -1)


implements(np.mgrid)(functools.partial(_grid, False))
implements(np.ogrid)(functools.partial(_grid, True))
implements(np.r_)(functools.partial(_joined, np.r_))
implements(np.c_)(functools.partial(_joined, np.c_))
