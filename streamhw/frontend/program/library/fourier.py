"""Fourier transforms of any length, by Stockham's algorithm: a pass for each prime factor.

A pass for the factor p takes p steps for each element, so a large prime length is slow.
"""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from streamhw.frontend.context import inexact
from streamhw.frontend.library.complex_numbers import pair
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library.creation import new_shape
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.library.reductions import moved_last
from streamhw.frontend.program.library.shapes import section
from streamhw.frontend.program.nests import as_array, tabulate
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, facts
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    as_index,
    as_shape,
    implements,
    integer,
)
from streamhw.ir.bounds.balls import FOURIER
from streamhw.ir.program.indices import ZERO, Index, product

#: For a written length up to this, the host sends the roots of unity.
_MOST_TABULATED = 1 << 16


def _turns(n: Index, sign: int, dtype: np.dtype[Any]) -> Any:
    """exp(sign 2 pi i k / n), from the nearest quarter turn, at which it is exact."""
    real, whole = np.finfo(dtype).dtype, scalars.cast(integer(n), np.int64)
    if n.constant is not None and n.constant <= _MOST_TABULATED:
        return as_array(np.fft.fft(np.roll(np.eye(1, n.constant)[0], -sign)).astype(dtype))
    unit = real.type(np.pi / 2) / scalars.cast(whole, real)

    def turn(k: Any) -> Any:
        k = scalars.cast(k, np.int64)
        quarters = sum(scalars.cast(8 * k > eighths * whole, np.int8) for eighths in (1, 3, 5, 7))
        angle = scalars.cast(4 * k - quarters * whole, real) * unit
        x, y = np.cos(angle), np.sin(angle)
        x, y = np.where(quarters & 1, -y, x), np.where(quarters & 1, x, y)
        x, y = np.where(quarters & 2, -x, x), np.where(quarters & 2, -y, y)
        return scalars.on_scalars(pair, x, y if sign > 0 else -y)

    return tabulate((n,), turn)


def _split(x: Array, *lengths: Index) -> Array:
    """Its last axis as several."""
    *outer, (_, step) = x.place.axes
    strides = [product(lengths[axis + 1 :]) for axis in range(len(lengths))]
    steps = (tuple(each * stride for each in step) for stride in strides)
    return Array(x.place.along([*outer, *zip(lengths, steps, strict=True)]))


def _pass(x: Array, turns: Array, *counts: Any) -> Array:
    """Joins transforms of length `done`, `radix` at a time, which leaves `left` of them.

    Element k of transform j is at `k * count + j`.
    """
    done, radix, left = (facts().max(as_index(each), 1) for each in counts)
    source, stack = _split(x, done, radix, left), x.lengths[:-1]
    result = Array(views.allocate(x.lengths, x.dtype))

    def butterfly(*at: Any) -> Any:
        *lane, half, k, j = at
        odd = source.at(*lane, k, 1, j) * turns.at(as_index(k) * left)
        return source.at(*lane, k, 0, j) + np.where(half == 0, odd, -odd)

    def term(*at: Any) -> Any:
        *lane, part, k, j, q = as_shape(at)
        turn = facts().mod(q * (part * done + k), done * radix) * left
        return source.at(*lane, k, q, j) * turns.at(turn)

    if radix.constant == 2:
        element = butterfly
    else:
        element = nests.reduce(np.add, (*stack, radix, done, left), (radix,), term).at
    nests.overwrite(_split(result, radix, done, left), element)
    return result


@compiled
def _passes(x: Any, turns: Any, has_odd_factor: bool) -> Any:
    done, left, radix = np.int32(1), np.int32(x.shape[-1]), np.int32(3)
    while not left & 1:
        left >>= 1
        x, done = _pass(x, turns, done, 2, left), done + done
    if has_odd_factor:
        while left > 1:
            share = left // radix
            if share * radix == left:
                x, done, left = _pass(x, turns, done, radix, share), done * radix, share
            else:
                radix = radix + 2 if radix < share else left
    return x


def _transform(
    function: Any,
    a: Operand,
    n: Operand = None,
    axis: int = -1,
    norm: str | None = None,
    out: Any = None,
) -> Any:
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    dtype = function(np.ones(2, a.dtype), norm=norm).dtype
    lanes, wide = moved_last(a, (axis,)), np.result_type(dtype, np.complex64)
    given, is_inverse = lanes.lengths[-1], function in (np.fft.ifft, np.fft.irfft)
    own = (given - 1) * 2 if function is np.fft.irfft else given
    size = own if n is None else as_index(n)
    check(facts().negative(size - 1), ValueError, "Invalid number of FFT data points specified.")

    def element(*at: Any) -> Any:
        if function is not np.fft.irfft:
            is_given = n is None or at[-1] < integer(given)
            return lanes.at(*at, where=is_given)
        k, rest = as_index(at[-1]), size - as_index(at[-1])
        place = integer(facts().min(k, rest))
        number = scalars.cast(lanes.at(*at[:-1], place, where=place < integer(given)), wide)
        return np.where(integer(k) > integer(rest), np.conjugate(number), number)

    x = tabulate((*lanes.lengths[:-1], *new_shape(size)), element, wide)
    with inexact(FOURIER):
        has_odd_factor = size.constant is None or size.constant.bit_count() > 1
        x = _passes(x, _turns(size, 1 if is_inverse else -1, wide), has_odd_factor)
        if function is np.fft.rfft:
            x = section(x, x.ndim - 1, ZERO, facts().floordiv(size, 2) + 1)
        x, count = np.moveaxis(x, -1, axis), scalars.cast(integer(size), np.finfo(wide).dtype)
        is_scaled = norm == "ortho" or (norm == "forward") != is_inverse
        scale = 1 / (np.sqrt(count) if norm == "ortho" else count)

        def scaled(*at: Any) -> Any:
            number = x.at(*at)
            parts = [number.real, number.imag][: 1 + (dtype.kind == "c")]
            parts = [each * scale for each in parts] if is_scaled else parts
            return scalars.on_scalars(pair, *parts) if parts[1:] else parts[0]

        return into(out, tabulate(x.lengths, scaled, dtype))


def _transform_axes(
    last: Any, default: Any, a: Operand, s: Any = None, axes: Any = None, norm: str | None = None
) -> Any:
    """`last` is the transform of the last of the axes."""
    a = as_array(a)
    axes = default if axes is None else axes
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    sizes = [None] * len(axes) if s is None else s
    *others, final = (
        (a.shape[axis] if type(n) is int and n == -1 else n, axis)
        for n, axis in zip(sizes, axes, strict=True)
    )
    other = np.fft.fft if last in (np.fft.fft, np.fft.rfft) else np.fft.ifft
    steps = [*((other, each) for each in others), (last, final)]
    for function, (n, axis) in steps if last is np.fft.irfft else steps[::-1]:
        a = _transform(function, a, n, axis, norm)
    return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    _function = getattr(np.fft, _name)
    implements(_function)(functools.partial(_transform, _function))
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        implements(getattr(np.fft, _name + _suffix))(
            functools.partial(_transform_axes, _function, _axes)
        )


def _shift(sign: int, x: Operand, axes: Any = None) -> Any:
    a = as_array(x)
    axes = normalize_axis_tuple(
        range(a.ndim) if axes is None else axes, a.ndim, allow_duplicate=True
    )
    return np.roll(a, [sign * (a.shape[axis] // 2) for axis in axes], axes)


implements(np.fft.fftshift)(functools.partial(_shift, 1))
implements(np.fft.ifftshift)(functools.partial(_shift, -1))


def _frequencies(is_half: bool, n: Operand, d: Operand = 1.0) -> Any:
    (size,) = new_shape(n)
    step, count = 1.0 / (n * d), integer(size)

    def number(k: Any) -> Any:
        k = scalars.cast(k, np.int64)
        return k if is_half else np.where(2 * k < count, k, k - count)

    return tabulate((facts().floordiv(size, 2) + 1 if is_half else size,), number) * step


implements(np.fft.fftfreq)(functools.partial(_frequencies, False))
implements(np.fft.rfftfreq)(functools.partial(_frequencies, True))
