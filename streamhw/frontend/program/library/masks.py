"""Comparing whole arrays, choosing by masks, and packing them into bits."""

from typing import Any

import numpy as np

from streamhw.frontend.program import nests
from streamhw.frontend.program.library import creation
from streamhw.frontend.program.library.joining import cycled
from streamhw.frontend.program.library.shapes import on_axis, reshape, resized, section
from streamhw.frontend.program.library.tables import put
from streamhw.frontend.program.nests import as_array, as_operand, assign
from streamhw.frontend.program.scalars import truth
from streamhw.frontend.program.state import check, check_equal, facts
from streamhw.frontend.program.tracers import Array, Operand, as_index, boolean, implements
from streamhw.ir.program.indices import ONE, ZERO


@implements(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    return truth(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Any:
    a, b, is_alike = as_array(a1), as_array(a2), ONE
    if a.ndim != b.ndim:
        return False
    for axis, (m, n) in enumerate(zip(a.lengths, b.lengths, strict=True)):
        is_alike *= facts().zero(m - n)
        a, b = (section(each, axis, ZERO, facts().min(m, n)) for each in (a, b))
    is_equal = (a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b
    return truth(np.all(is_equal) & boolean(is_alike))


def _mask_for(a: Array, mask: Operand) -> Any:
    given = as_array(mask)
    check_equal(a.place.size, given.place.size, "the mask and the array must have the same size")
    return reshape(given.astype(bool, copy=False), a.lengths)


@implements(np.putmask, views=True)
def putmask(a: Array, /, mask: Operand, values: Operand) -> None:
    where, values = _mask_for(a, mask), as_operand(values)
    if isinstance(values, Array):
        where, values = where & (values.size > 0), reshape(cycled(values, a.size), a.lengths)
    assign(a, values, where)


@implements(np.place, views=True)
def place(arr: Array, mask: Operand, vals: Operand) -> None:
    places = as_array(np.flatnonzero(_mask_for(arr, mask)))
    is_short = facts().zero(as_array(vals).place.size) * (1 - facts().zero(places.place.size))
    check(is_short, ValueError, "np.place has no values to insert")
    put(arr, places, vals)


def _shifts(bitorder: str) -> range:
    if bitorder not in ("big", "little"):
        raise ValueError("bitorder must be 'big' or 'little'")
    return range(8)[:: -1 if bitorder == "big" else 1]


def _cut_or_padded(a: Array, axis: int, length: Any) -> Array:
    result = creation.full(resized(a.lengths, axis, length), 0, a.dtype)
    common = facts().min(length, a.lengths[axis])
    assign(section(result, axis, ZERO, common), section(a, axis, ZERO, common))
    return result


@implements(np.packbits)
def packbits(a: Operand, /, axis: int | None = None, bitorder: str = "big") -> Any:
    x, axis = on_axis(a, axis)
    if x.dtype.kind not in "biu":
        raise TypeError("np.packbits needs integers or booleans")
    count = facts().floordiv(x.lengths[axis] + 7, 8)
    bits = _cut_or_padded(x.astype(bool), axis, count * 8)
    shifts = _shifts(bitorder)

    def term(*at: Any) -> Any:
        bit = bits.at(*resized(at[:-1], axis, at[axis] * 8 + at[-1])).astype(np.uint8)
        return bit << creation.astype(shifts.start + shifts.step * at[-1], np.uint8)

    return nests.reduce(np.bitwise_or, resized(x.lengths, axis, count), 8, term)


@implements(np.unpackbits)
def unpackbits(
    a: Operand, /, axis: int | None = None, count: Operand = None, bitorder: str = "big"
) -> Any:
    x, axis = on_axis(a, axis)
    if x.dtype != np.uint8:
        raise TypeError("np.unpackbits needs uint8")
    shifts, total = _shifts(bitorder), x.lengths[axis] * 8

    def bit(*at: Any) -> Any:
        shift = creation.astype(shifts.start + shifts.step * at[axis + 1], np.uint8)
        return x.at(*at[: axis + 1], *at[axis + 2 :]) >> shift & 1

    bits = nests.tabulate((*x.lengths[: axis + 1], 8, *x.lengths[axis + 1 :]), bit)
    bits = reshape(bits, resized(x.lengths, axis, total))
    if count is None:
        return bits
    wanted = as_index(count)
    return _cut_or_padded(bits, axis, wanted + facts().negative(wanted) * total)
