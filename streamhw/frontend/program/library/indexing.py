"""Reading and assigning through indices: integers, slices, masks and arrays of integers."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.nests import apart, as_array, as_operand, assign, tabulate
from streamhw.frontend.program.python import Trips
from streamhw.frontend.program.state import check, check_equal, facts, state
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    Scalar,
    as_index,
    boolean,
    implements,
    integer,
    is_traced,
    known,
    place_of,
    truth_node,
)
from streamhw.frontend.program.views import Shape, View
from streamhw.ir.program.indices import ONE, Index, product

_OUTSIDE = "an index is out of bounds"


class _Selection(NamedTuple):
    """A view, with an array of indices for some of its axes."""

    view: View
    arrays: dict[int, Array]
    #: Where the axes of the index arrays come in the result.
    position: int = 0
    index_shape: Shape = ()

    @property
    def shape(self) -> Shape:
        rest = [n for axis, n in enumerate(self.view.shape) if axis not in self.arrays]
        return (*rest[: self.position], *self.index_shape, *rest[self.position :])

    def located(self, at: tuple[Any, ...], is_checked: bool) -> tuple[list[Any], Any]:
        """The view's indices for the result's, and whether they lie within it."""
        end = self.position + len(self.index_shape)
        rest, is_inside = iter([*at[: self.position], *at[end:]]), True
        indices = []
        for axis, length in enumerate(self.view.shape):
            if axis not in self.arrays:
                indices.append(next(rest))
                continue
            number = self.arrays[axis].at(*at[self.position : end])
            number, fits = checked_index(number, length) if is_checked else (number, True)
            indices.append(number)
            is_inside = fits if is_inside is True else is_inside & fits
        return indices, is_inside


def checked_index(number: Operand, length: Index) -> tuple[Any, Any]:
    """Counted from the start, with whether it is within bounds. The call raises if it is not."""
    place = place_of(number)
    if isinstance(place, Index):
        at, is_outside = views.within(place, length)
        check(is_outside, IndexError, _OUTSIDE)
        return at, boolean(1 - is_outside)
    wide, n = scalars.cast(number, np.int64), scalars.cast(integer(length), np.int64)
    wide = (
        wide
        if number.dtype.kind == "u" and number.itemsize < 8
        else np.where(wide < 0, wide + n, wide)
    )
    fits = scalars.cast(wide, np.uint64) < scalars.cast(n, np.uint64)
    check(truth_node(~fits), IndexError, _OUTSIDE)
    return wide, fits


def _entry(key: Any) -> Any:
    if isinstance(key, Trips):
        return tabulate(key.length, key.item, np.intp)
    if isinstance(key, list | tuple | range | np.ndarray):
        key = as_operand(key if len(key) else np.zeros(0, np.intp))
    kind = key.dtype.kind if isinstance(key, Array | Scalar | np.generic) else None
    if isinstance(key, float | complex | str) or kind not in (None, "b", "i", "u"):
        raise IndexError(
            "only integers, slices, ..., None and integer or boolean arrays are indices"
        )
    if isinstance(key, bool) or (kind == "b" and not key.ndim):
        refuse("a single truth value as an index adds an axis", "write an if, or use int(flag)")
    return key.at() if isinstance(key, Array) and not key.ndim else key


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Array) and entry.dtype == bool


def _entries(array: Array, key: Any) -> list[Any]:
    """With a slice for each axis that the key leaves out."""
    entries = [_entry(each) for each in (key if isinstance(key, tuple) else (key,))]
    counted = [each for each in entries if each is not None and each is not Ellipsis]
    spare = array.ndim - sum(each.ndim if _is_mask(each) else 1 for each in counted)
    dots = [place for place, each in enumerate(entries) if each is Ellipsis]
    if spare < 0 or dots[1:]:
        raise IndexError(f"too many indices for an array of {array.ndim} axes")
    at = dots[0] + 1 if dots else len(entries)
    return [*entries[:at], *[slice(None)] * spare, *entries[at:]]


def _selection(array: Array, entries: list[Any]) -> _Selection:
    view, axis, arrays = array.place, 0, dict[int, Array]()
    runs, position, was_advanced = 0, 0, False
    for entry in entries:
        is_advanced = not (entry is None or entry is Ellipsis or isinstance(entry, slice))
        if is_advanced and not was_advanced:
            runs, position = runs + 1, 0 if runs else axis
        was_advanced = is_advanced
        if entry is None:
            view, axis = view.along([*view.axes[:axis], view.still(), *view.axes[axis:]]), axis + 1
        elif isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            start, stop, step = (None if each is None else as_index(each) for each in bounds)
            view, axis = view.sliced(axis, start, stop, step or ONE), axis + 1
        elif _is_mask(entry):
            _check_mask(entry, view.shape[axis:])
            arrays |= dict(enumerate(nests.nonzero(entry), axis))
            axis += entry.ndim
        elif isinstance(entry, Array):
            arrays[axis], axis = entry, axis + 1
        elif entry is not Ellipsis:
            at, _ = checked_index(as_index(entry), view.shape[axis])
            view = view.moved(axis, at, None)
    shape = views.broadcast_shape(*(each.lengths for each in arrays.values()))
    for axis, each in arrays.items():
        # NumPy checks the indices even where the other axes leave nothing to take.
        if (data := known(each)) is not None and data.size:
            reach = max(int(data.max()) + 1, -int(data.min()))
            is_used = 1 - facts().zero(product(shape))
            check(is_used * facts().negative(view.shape[axis] - reach), IndexError, _OUTSIDE)
    arrays = {axis: Array(each.place.stretched(shape)) for axis, each in arrays.items()}
    return _Selection(view, arrays, position if arrays else 0, shape)


def selected(array: Array, key: Any) -> _Selection:
    """What the key names, with index arrays that stores into the array leave as they are."""
    return _selection(array, [apart(each, array) for each in _entries(array, key)])


def _check_mask(mask: Array, lengths: Shape) -> None:
    for own, length in zip(mask.lengths, lengths, strict=False):
        check_equal(length, own, "a boolean index does not match the array", IndexError)


def _has_integers(entries: list[Any]) -> bool:
    return any(isinstance(each, Array) and not _is_mask(each) for each in entries)


def _is_element(entries: list[Any]) -> bool:
    return not any(
        each is None or each is Ellipsis or isinstance(each, slice | Array) for each in entries
    )


@implements(operator.getitem, views=True)
def getitem(array: Any, key: Any) -> Any:
    if not isinstance(array, Array):
        return array if key == () else as_array(array)[key]
    entries = _entries(array, key)
    if _is_element(entries) and state().nest_checks is not None:
        found = list(map(checked_index, entries, array.lengths))
        fits = functools.reduce(operator.and_, (each[1] for each in found), True)
        return array.at(*(each[0] for each in found), where=fits)
    selection = _selection(array, entries)
    source = Array(selection.view)
    if _is_element(entries):
        return source.at() if (data := known(source)) is None else data[()]
    if not selection.arrays:
        return source

    def element(*at: Any) -> Any:
        indices, fits = selection.located(at, _has_integers(entries))
        return source.at(*indices, where=fits)

    return tabulate(selection.shape, element)


@implements(operator.setitem, views=True)
def setitem(array: Array, key: Any, value: Operand) -> None:
    entries = _entries(array, key)
    if isinstance(value, list | tuple):
        value = np.array(value, array.dtype) if not is_traced(value) else value
    value = as_operand(value)
    is_uniform = not isinstance(value, Array) or not value.ndim
    if is_uniform and entries and _is_mask(entries[0]):
        if all(
            each is Ellipsis or (isinstance(each, slice) and each == slice(None))
            for each in entries[1:]
        ):
            _check_mask(entries[0], array.lengths)
            if not isinstance(value, Array):
                value = scalars.cast(value, array.dtype, is_stored=scalars.is_python(value))
            return assign(array, value, entries[0][(..., *[None] * (array.ndim - entries[0].ndim))])
    selection = _selection(array, [apart(each, array) for each in entries])
    target, shape = Array(selection.view), selection.shape
    if not selection.arrays:
        return assign(target, value)
    if isinstance(value, Array):
        while value.ndim > len(shape):
            check_equal(value.lengths[0], ONE, "could not broadcast the value into its place")
            value = value[0, ...]
        views.check_stretches(value.lengths, shape)
        value = Array(apart(value, array).place.stretched(shape))
    elif scalars.is_python(value):
        value = scalars.cast(value, array.dtype, is_stored=True)

    def update(*at: Any) -> tuple[Any, Any, Any]:
        indices, fits = selection.located(at, _has_integers(entries))
        return indices, value.at(*at) if isinstance(value, Array) else value, fits

    nests.scatter(target, shape, update)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Operand) -> tuple[Array, ...]:
    return tuple(map(nests.copy, nests.nonzero(as_array(a))))
