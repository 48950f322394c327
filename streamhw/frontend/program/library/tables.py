"""Tables, searches and filters."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from streamhw.frontend.context import refuse
from streamhw.frontend.library.creation import lying
from streamhw.frontend.library.gathers import sorts_before
from streamhw.frontend.library.stencils import along
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library import creation
from streamhw.frontend.program.library.elementwise import into, require_never
from streamhw.frontend.program.library.joining import cycled, stack
from streamhw.frontend.program.library.ranges import counting, unravel_index
from streamhw.frontend.program.library.shapes import diagonal_view, on_axis, reshape
from streamhw.frontend.program.nests import as_array, as_operand, assign, elementwise, tabulate
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, check_equal, facts
from streamhw.frontend.program.tracers import Array, Operand, implements, integer
from streamhw.ir.program.indices import Index
from streamhw.util.errors import LimitError


def _moded(indices: Operand, length: Index, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("mode must be 'raise', 'wrap' or 'clip'")
    is_list = isinstance(indices, list | tuple)
    index = creation.array(indices, np.intp) if is_list else as_operand(indices)
    creation.require_castable(index, np.intp, "same_kind")
    if mode == "raise" and creation.dtype_of(index).kind != "b":
        return index
    index, n = creation.astype(index, np.intp), integer(length)
    return index % n if mode == "wrap" else np.clip(index, 0, n - 1) if mode == "clip" else index


@implements(np.take, np.ndarray.take)
def take(
    a: Operand, indices: Operand, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    table, axis = on_axis(a, axis)
    index = _moded(indices, table.lengths[axis], mode)
    found = table[along(axis, index)]
    is_view = isinstance(found, Array) and not nests.lengths_of(index)
    return into(out, nests.copy(found) if is_view else found)


def _beside(a: Array, indices: Operand, axis: int) -> tuple[Any, ...]:
    """The key that takes `indices` along one axis and everything along the others."""
    index = as_array(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("the indices must be integers")
    if index.ndim != a.ndim:
        raise ValueError("the indices and the array must have the same number of axes")
    axis = normalize_axis_index(axis, a.ndim)
    return tuple(
        index if k == axis else lying(counting(n), k, a.ndim) for k, n in enumerate(a.lengths)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Any:
    a, axis = on_axis(arr, axis)
    return a[_beside(a, indices, axis)]


@implements(np.put_along_axis, views=True)
def put_along_axis(arr: Array, indices: Operand, values: Operand, axis: int | None) -> None:
    a = arr if axis is not None else reshape(arr, -1)
    a[_beside(a, indices, axis or 0)] = values


class Flat(Array):
    """`x.flat`, whose `place` serves to read it. An assignment repeats its values as needed."""

    def __init__(self, owner: Array) -> None:
        self.owner = owner

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.owner.dtype

    @property
    def lengths(self) -> views.Shape:
        return (self.owner.place.size,)

    @property
    def place(self) -> views.View:  # type: ignore[override]
        return on_axis(self.owner, None)[0].place

    def __getitem__(self, key: Any) -> Any:
        is_number = not isinstance(key, slice | tuple | list | Array) and key is not Ellipsis
        if is_number and self.owner.ndim > 1 and not self.owner.place.is_contiguous:
            return self.owner[self._places(key)]
        found = Array(self.place)[key]
        return nests.copy(found) if isinstance(found, Array) else found

    def __setitem__(self, key: Any, value: Operand) -> None:
        owner, value = self.owner, as_operand(value)
        flat = owner.place.reshaped((owner.place.size,))
        if isinstance(value, Array) or flat is None:
            key = counting(owner.size)[key] if isinstance(key, slice) or key is Ellipsis else key
            key = np.flatnonzero(key) if getattr(key, "dtype", None) == np.bool_ else key
            put(owner, key, value)
        else:
            Array(flat)[key] = value

    def _places(self, key: Operand) -> tuple[Any, ...]:
        """The indices along each axis."""
        size = self.owner.size
        require_never((key < -size) | (key >= size), "an index is out of bounds", IndexError)
        return unravel_index(np.where(key < 0, key + size, key), self.owner.lengths)


implements(np.ndarray.flat, views=True)(lambda a: Flat(as_array(a)))


@implements(np.put, np.ndarray.put, views=True)
def put(a: Array, ind: Operand, v: Operand, mode: str = "raise") -> None:
    index = on_axis(_moded(ind, a.place.size, mode), None)[0].astype(np.intp, copy=False)
    values = creation.asarray(v, a.dtype)
    index = index[: index.size * (values.size > 0)]
    if (flat := a.place.reshaped((a.place.size,))) is None:
        a[Flat(a)._places(index)] = cycled(values, index.size)
    else:
        Array(flat)[index] = cycled(values, index.size)


@implements(np.fill_diagonal, views=True)
def fill_diagonal(a: Array, val: Operand) -> None:
    line = a
    for length in a.lengths if a.ndim > 2 else ():
        check_equal(a.lengths[0], length, "all the axes must have one length")
    for _ in range(max(a.ndim - 1, 1)):
        line = Array(diagonal_view(line))
    if isinstance(val := as_operand(val), Array):
        line = line[: line.size * (val.size > 0)]
    assign(line, cycled(val, line.size) if isinstance(val, Array) else val)


@implements(np.choose, np.ndarray.choose)
def choose(a: Operand, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = choices if isinstance(choices, Array) else list(map(as_operand, choices))
    count = options.lengths[0] if isinstance(options, Array) else nests.as_shape(len(options))[0]
    check(facts().zero(count), ValueError, "np.choose needs at least one choice")
    index = _moded(a, count, mode)
    if mode == "raise":
        require_never((index < 0) | (index >= integer(count)), "invalid entry in choice array")
    if isinstance(options, Array):
        rest = options.lengths[1:]
        rulers = (lying(counting(n), k, len(rest)) for k, n in enumerate(rest))
        return into(out, options[(index, *rulers)])
    dtype = creation.result_type(*options)
    options = [creation.astype(option, dtype, copy=False) for option in options]

    def element(at: Any, *numbers: Any) -> Any:
        found = np.where(at == 0, numbers[0], numbers[-1])
        for k, number in enumerate(numbers[1:-1], 1):
            found = np.where(at == k, number, found)
        return found

    return into(out, elementwise(element, index, *options))


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None, out: Any = None) -> Any:
    if (mask := as_array(condition)).ndim != 1:
        raise ValueError("the condition must have one axis")
    return take(a, nests.nonzero(mask)[0], axis, out)


@implements(np.argwhere)
def argwhere(a: Operand) -> Any:
    array = as_array(a)
    return stack(nests.nonzero(array), 1) if array.ndim else argwhere(array[None])[:, :0]


@implements(np.isin)
def isin(
    element: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Any:
    x, members = as_array(element), on_axis(test_elements, None)[0]
    found = nests.reduce(
        np.logical_or, x.lengths, members.lengths, lambda *at: x.at(*at[:-1]) == members.at(at[-1])
    )
    return as_array(~found if invert else found)


@compiled
def _bisected(table: Any, keys: Any, is_right: bool) -> Any:
    """All the keys halve their ranges together. Each answer is from `low` to `low + span`."""
    low, span = np.zeros(keys.shape, np.intp)[()], len(table)
    while span > 0:
        half = (span + 1) >> 1
        entry = table[low + (half - 1)]
        passes = ~sorts_before(keys, entry) if is_right else sorts_before(entry, keys)
        low += np.where(passes, half, 0)
        span -= half
    return low


def _searched(
    table: Any, keys: Operand, is_right: bool, error: type[Exception] = LimitError
) -> Any:
    """NumPy's answer for a table that is not sorted is an accident of its search."""
    keys = as_array(keys)
    dtype = np.result_type(table.dtype, keys.dtype)
    if dtype.kind == "c":
        refuse("complex numbers cannot be searched for", "search for their real parts")
    if table.ndim != 1:
        raise ValueError("the table to search must have one axis")
    table, keys = (each.astype(dtype, copy=False) for each in (table, keys))
    require_never(sorts_before(table[1:], table[:-1]), "the table to search is not sorted", error)
    return _bisected(table, nests.unwrapped(keys), is_right)


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError("side must be 'left' or 'right'")
    table = as_array(a)
    if sorter is not None:
        check_equal(table.place.size, as_array(sorter).place.size, "the sorter has another size")
    return _searched(table if sorter is None else table[sorter], v, side == "right")


@implements(np.digitize)
def digitize(x: Operand, bins: Operand, right: bool = False) -> Any:
    edges = as_array(bins)
    falls = np.any(edges[1:] < edges[:-1])
    found = _searched(np.where(falls, edges[::-1], edges), x, not right, ValueError)
    return np.where(falls, edges.size - found, found)[()]


@implements(np.interp)
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None
) -> Any:
    if np.iscomplexobj(fp):
        refuse("np.interp of complex values is not supported", "interpolate .real and .imag")
    points, knots, values = (as_array(each).astype(np.float64, copy=False) for each in (x, xp, fp))
    if knots.ndim != 1 or values.ndim != 1:
        raise ValueError("the tables of np.interp must have one axis")
    (n,) = knots.lengths
    check_equal(n, values.lengths[0], "the tables of np.interp must have one length")
    check(facts().zero(n) * (1 - facts().zero(points.place.size)), ValueError, "the table is empty")
    counts, last = as_array(_searched(knots, points, True)), integer(n - 1)

    def element(*at: Any) -> Any:
        point, count = points.at(*at), counts.at(*at)
        ends = np.maximum(count - 1, 0), np.minimum(count, last)
        (x0, x1), (y0, y1) = ([table.at(end) for end in ends] for table in (knots, values))
        slope = (y1 - y0) / (x1 - x0)
        # Where a value is infinite, the other end may still give a number.
        y, back = slope * (point - x0) + y0, slope * (point - x1) + y1
        y = np.where(np.isnan(y), np.where(np.isnan(back) & (y0 == y1), y0, back), y)
        y = np.where((point == x0) | (ends[0] == ends[1]), y0, y)
        for fill, is_outside in (left, point < x0), (right, point > x1):
            y = y if fill is None else np.where(is_outside, scalars.cast(fill, np.float64), y)
        return np.where(np.isnan(point) & (last > 0), point, y)

    return nests.unwrapped(tabulate(points.lengths, element))
