"""Differences, windows and convolutions."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from streamhw.frontend import builder, layout, lengths, views
from streamhw.frontend.context import inexact, refuse, refuse_whole_stream
from streamhw.frontend.library.creation import array, sizes_in
from streamhw.frontend.library.shapes import READ_ONLY
from streamhw.frontend.registry import implements
from streamhw.frontend.tracer import Operand, Tracer, as_array, require_never, value_of
from streamhw.frontend.values import Value, cast, is_float
from streamhw.ir.nodes import SUM_OF_PRODUCTS

#: Up to this many items of edge padding are each copied through a delay.
_COPIED_EDGE = 16


def along(axis: int, key: Any) -> tuple[Any, ...]:
    return (*(slice(None),) * axis, key)


def _require_items(a: Tracer, axis: int, least: int, message: str) -> None:
    value = a.value
    if value.domain and axis == value.axis:
        value.domain.require_elements(least, message, ValueError)
    elif value.shape[axis] < least:
        raise ValueError(message)


def difference(x: Any, axis: int) -> Any:
    later, earlier = x[along(axis, np.s_[1:])], x[along(axis, np.s_[:-1])]
    return later != earlier if x.dtype == bool else later - earlier


@implements(np.diff)
def diff(
    a: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Any:
    x = as_array(a)
    axis = normalize_axis_index(axis, x.ndim)
    if n < 0:
        raise ValueError("the order of a difference cannot be negative")
    pieces = [array(piece, copy=None) for piece in (prepend, x, append) if piece is not None]
    if n and len(pieces) > 1:
        edge = layout.resized(x.shape, axis, 1)
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in pieces], axis)
    for _ in range(n):
        x = difference(x, axis)
    return x


@implements(np.ediff1d, shared=True)
def ediff1d(ary: Operand, to_end: Operand = None, to_begin: Operand = None) -> Any:
    flat = as_array(ary).ravel()
    steps = flat[1:] - flat[:-1]
    pieces = [as_array(piece).ravel() for piece in (to_begin, steps, to_end) if piece is not None]
    return np.concatenate(pieces, dtype=steps.dtype) if pieces[1:] else steps


@implements(np.gradient, shared=True)
def gradient(f: Operand, *spacing: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_array(f)
    x = x if is_float(x.dtype) else x.astype(np.float64)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if any(np.ndim(step) for step in spacing):
        refuse("np.gradient needs even spacing here", "divide np.gradient(f) by np.gradient(x)")
    if edge_order not in (1, 2):
        raise ValueError("edge_order must be 1 or 2")
    steps = spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes)
    slopes = [_slope(x, k, step, edge_order) for k, step in zip(axes, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(x: Any, axis: int, h: Operand, edge_order: int) -> Any:
    require_never(x.shape[axis] <= edge_order, "the array is too short for a gradient")
    y = {
        k: x[along(axis, np.s_[k : k + 1 or None])] for k in range(-1 - edge_order, edge_order + 1)
    }
    if edge_order == 1:
        first, last = (y[1] - y[0]) / h, (y[-1] - y[-2]) / h
    else:
        first = -1.5 / h * y[0] + 2.0 / h * y[1] + -0.5 / h * y[2]
        last = 0.5 / h * y[-3] + -2.0 / h * y[-2] + 1.5 / h * y[-1]
    inner = (x[along(axis, np.s_[2:])] - x[along(axis, np.s_[:-2])]) / (2.0 * h)
    return np.concatenate([first, inner, last], axis, dtype=x.dtype)


@implements(np.trapezoid, shared=True)
def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    heights = as_array(y)
    axis = normalize_axis_index(axis, heights.ndim)
    back = axis - heights.ndim
    if x is not None and np.ndim(x) == 1:
        dx = np.diff(as_array(x))[(..., *(None,) * (-1 - back))]
    elif x is not None:
        dx = np.diff(as_array(x), axis=back)
    sums = heights[along(axis, np.s_[1:])] + heights[along(axis, np.s_[:-1])]
    return (dx * sums / 2.0).sum(back)


@implements(sliding_window_view, views=True)
def windows(x: Operand, window_shape: Any, axis: Any = None) -> Any:
    source = as_array(x)
    sizes = list(map(operator.index, sizes_in(window_shape)))
    axes = (
        range(source.ndim)
        if axis is None
        else normalize_axis_tuple(axis, source.ndim, allow_duplicate=True)
    )
    value = source.value
    for size, k in zip(sizes, axes, strict=True):
        _require_items(
            Tracer(value), k, size, "window shape cannot be larger than input array shape"
        )
        if value.domain is None or k != value.axis:
            value = layout.rearranged(
                value, functools.partial(sliding_window_view, window_shape=size, axis=k)
            )
        elif views.require_ungrouped(value).keep is None:
            value = layout.stacked(layout.windows(value, size), -1)
        else:
            shifted = [
                Tracer(value)[along(k, np.s_[j : j + 1 - size or None])] for j in range(size)
            ]
            value = value_of(np.stack(shifted, -1))
    view = source.may_alias(value)
    view.storage.read_only = READ_ONLY
    return view


def _lagged(x: Value, count: int) -> tuple[Any, Any]:
    """`x[i - k]` for every i of a full convolution and k below `count`, and where it exists."""
    if x.domain is None:
        index = np.subtract.outer(np.arange(x.shape[0] + count - 1), np.arange(count))
        return Tracer(x)[index.clip(0, x.shape[0] - 1)], (index >= 0) & (index < x.shape[0])
    domain = views.require_ungrouped(x)
    if domain.keep is not None:
        refuse("a filtered stream cannot be convolved", "use sliding_window_view(x, k) @ taps")
    full = replace(domain, count=domain.count + (count - 1))
    copies = [x.delayed(k * domain.step) for k in range(count)]
    masks = [builder.reshape(copy.domain.occupied(), (1,)) for copy in copies if copy.domain]
    lagged = layout.stacked([copy.along(0, full) for copy in copies], -1)
    exists = layout.stacked([Value(np.dtype(bool), (mask,), 0, full) for mask in masks], -1)
    return Tracer(lagged), Tracer(exists)


def _convolved(a: Any, v: Any, mode: str, correlates: bool) -> Any:
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("a convolution takes one-dimensional arrays")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    if v.value.domain and (a.value.domain or correlates):
        refuse_whole_stream("sliding a stream along another array")
    if correlates:
        v = v[::-1].conj()
    elif v.value.domain:
        a, v = v, a
    for operand in a, v:
        _require_items(operand, 0, 1, "the arrays of a convolution cannot be empty")
    dtype = np.result_type(a.dtype, v.dtype)
    wide = np.float32 if dtype == np.float16 else dtype
    taps = len(v)
    lagged, exists = _lagged(cast(a.value, wide), taps)
    weights, zero = as_array(v).astype(wide), np.zeros((), wide)
    with inexact(SUM_OF_PRODUCTS):
        if is_float(dtype):
            products = np.where(exists, lagged * weights, zero)  # a tap may be infinite
        else:
            products = np.where(exists, lagged, zero) * weights
        full = products.sum(-1, wide).astype(dtype)
    # NumPy swaps the operands when the taps are the longer.
    size = a.value.domain.count if a.value.domain else lengths.length(len(a))
    shorter, longer = lengths.smaller(size, taps), lengths.larger(size, taps)
    if mode == "valid":
        start, stop = shorter - 1, longer
    elif mode == "same":
        start = (shorter - 1 + (lengths.positive(longer - size) if correlates else 0)) // 2
        stop = start + longer
    else:
        return full
    if a.value.domain:
        return views.Sliced(lengths.larger(start, 0), stop).get(full.value)
    return full[start.constant : stop.constant]


@implements(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Any:
    return _convolved(array(a, ndmin=1), array(v, ndmin=1), mode, correlates=False)


@implements(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Any:
    return _convolved(array(a), array(v), mode, correlates=True)


@implements(np.pad)
def pad(
    array: Operand, pad_width: Any, mode: Any = "constant", *, constant_values: Operand = 0
) -> Any:
    x = as_array(array).copy()
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse(f"np.pad's mode {mode!r} is not supported", "build the border with np.concatenate")
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2)).tolist()
    fills = np.broadcast_to(as_array(constant_values), (x.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        if before == after == 0:
            continue
        if mode == "constant":
            x = _bordered(x, axis, (before, after), fills[axis])
        elif axis == x.value.axis:
            x = _stream_padded(x, axis, before, after, mode)
        else:
            x = x[along(axis, np.pad(np.arange(x.shape[axis]), (before, after), mode))]
    return x.copy()


def _bordered(x: Any, axis: int, widths: tuple[int, int], fills: Any) -> Any:
    before, after = (
        np.full_like(x, fill, shape=layout.resized(x.shape, axis, width))
        for width, fill in zip(widths, fills, strict=True)
    )
    return np.concatenate([before, x, after], axis)


def _stream_padded(x: Any, axis: int, before: int, after: int, mode: Any) -> Any:
    if mode == "wrap" and before:
        refuse_whole_stream("wrapping the stream's end round to its start")
    least = 1 if mode == "edge" else max(before, after) + (mode == "reflect")
    _require_items(x, axis, least, f"this padding needs at least {least} items")
    padded = _bordered(x, axis, (before, after), (0, 0))
    if mode == "edge" and max(before, after) > _COPIED_EDGE:
        padded[along(axis, np.s_[:before])] = x[along(axis, np.s_[:1])]
        padded[along(axis, np.s_[padded.shape[axis] - after :])] = x[along(axis, np.s_[-1:])]
        return padded
    size = before + after + 1
    sources = np.pad(np.arange(size), (before, after), mode)
    for place in range(before):
        padded[along(axis, place)] = x[along(axis, sources[place])]
    for place in range(-after, 0):
        padded[along(axis, place)] = x[along(axis, sources[place] - size * (mode != "wrap"))]
    return padded
