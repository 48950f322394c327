"""Differences, windows and convolutions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.library.stencils import difference
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library import creation
from streamhw.frontend.program.library.joining import concatenate
from streamhw.frontend.program.library.shapes import (
    broadcast_to,
    read_only,
    resized,
    section,
)
from streamhw.frontend.program.nests import as_array, as_operand, assign, tabulate
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, facts, state
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    as_index,
    implements,
    integer,
    is_traced,
    unrolled,
)
from streamhw.frontend.values import is_float
from streamhw.ir.nodes import SUM_OF_PRODUCTS
from streamhw.ir.program.indices import ONE, ZERO, Index, sampled


def _require_length(length: Index, least: Any, message: str) -> None:
    check(facts().negative(length - least), ValueError, message)


@compiled
def _differences(x: Any, axis: int, n: Any) -> Any:
    for _ in range(n):
        x = difference(x, axis)
    return x


@implements(np.diff, views=True)
def diff(
    a: Operand, n: Operand = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Any:
    x, order = creation.asarray(a), as_index(n)
    _require_length(order, 0, "the order of a difference cannot be negative")
    if order == ZERO:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    pieces = [as_array(piece) for piece in (prepend, x, append) if piece is not None]
    if pieces[1:]:
        edge = resized(x.lengths, axis, ONE)
        x = concatenate([p if p.ndim else broadcast_to(p, edge) for p in pieces], axis)
    elif is_traced(n):
        return _differences(x, axis, n)
    for _ in range(unrolled(n.__index__())):
        x = difference(x, axis)
    return x


@implements(sliding_window_view, views=True)
def windows(x: Operand, window_shape: Operand, axis: Any = None) -> Array:
    view, sizes = as_array(x).place, creation.new_shape(window_shape)
    rank = len(view.shape)
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    if len(axes) != len(sizes):
        raise ValueError("the window needs one length for each axis")
    for size, k in zip(sizes, axes, strict=True):
        _require_length(view.shape[k], size, "the window cannot be larger than the array")
        view = view.moved(k, ZERO, view.shape[k] - size + 1)
        view = view.along([*view.axes, (size, view.steps[k])])
    return read_only(view)


def _convolved(a: Array, v: Array, mode: str, correlates: bool) -> Any:
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("a convolution takes one-dimensional arrays")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    (n,), (m,) = a.lengths, v.lengths
    for length in n, m:
        _require_length(length, 1, "the arrays of a convolution cannot be empty")
    known = facts()
    shorter, longer = known.min(n, m), known.max(n, m)
    # NumPy swaps the operands when the taps are the longer, which moves a correlation's middle.
    middle = known.floordiv(shorter - 1 + known.negative(n - m) * correlates, 2)
    start, count = {
        "full": (ZERO, n + m - 1),
        "same": (middle, longer),
        "valid": (shorter - 1, longer - shorter + 1),
    }[mode]
    v = (v[::-1].conj() if v.dtype.kind == "c" else v[::-1]) if correlates else v
    # Either array can be the taps. Each result has a term for each of those.
    if max(sampled(m - n, state().examples) or [0]) > 0:
        a, v, n, m = v, a, m, n
    dtype = np.result_type(a.dtype, v.dtype)
    wide = np.dtype(np.float32) if dtype == np.float16 else dtype
    padded = _bordered(a, [(m - 1, m - 1)], 0)

    def term(i: Any, k: Any) -> Any:
        at, tap = start + as_index(i) + as_index(k), v.at(m - 1 - as_index(k))
        product = scalars.cast(padded.at(at), wide) * scalars.cast(tap, wide)
        if not is_float(dtype):
            return product
        # A tap may be infinite, so the border's zeros are not enough.
        exists = (integer(at - m) >= -1) & (integer(at - m - n) < -1)
        return scalars.select(exists, product, wide.type(0))

    with inexact(SUM_OF_PRODUCTS):
        return nests.reduce(np.add, count, m, term).astype(dtype, copy=False)


@implements(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Any:
    a, v = (creation.array(each, copy=None, ndmin=1) for each in (a, v))
    return _convolved(a, v, mode, correlates=False)


@implements(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Any:
    return _convolved(as_array(a), as_array(v), mode, correlates=True)


def _bordered(a: Array, widths: list[tuple[Index, Index]], fill: Operand = None) -> Array:
    """With no `fill` the border is left to the caller."""
    shape = creation.new_shape(
        [n + sum(pair, ZERO) for n, pair in zip(a.lengths, widths, strict=True)]
    )
    result = inner = Array(views.allocate(shape, a.dtype))
    if fill is not None:
        assign(result, fill)
    for axis, (before, _) in enumerate(widths):
        inner = section(inner, axis, before, a.lengths[axis])
    assign(inner, a)
    return result


def _pairs(given: Operand, ndim: int) -> list[tuple[Any, Any]]:
    """What comes before and after each axis. A number is not put in memory, where it is data."""

    def spread(things: Any, count: int) -> list[Any]:
        things = list(things) if isinstance(things, list | tuple) or np.ndim(things) else [things]
        if len(things) not in (1, count):
            raise ValueError("np.pad takes a number, a pair, or a pair for each axis")
        return things * (count // len(things))

    is_nested = isinstance(given, list | tuple) and any(isinstance(g, list | tuple) for g in given)
    rows = given if is_nested or getattr(given, "ndim", 0) == 2 else [given]
    return [(*spread(row, 2),) for row in spread(rows, ndim)]


def _mirrored(at: Any, n: Any, mode: str) -> Any:
    """The index within an axis of length `n` that a place outside it repeats."""
    if mode == "wrap":
        return at % np.maximum(n, 1)
    is_doubled = int(mode == "symmetric")
    period = np.maximum(2 * (n - 1 + is_doubled), 1)
    phase = at % period
    return np.minimum(phase, period - is_doubled - phase)


@implements(np.pad)
def pad(
    array: Operand, pad_width: Operand, mode: Any = "constant", *, constant_values: Operand = 0
) -> Any:
    a = as_array(array)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse(f"np.pad's mode {mode!r} is not supported", "build the border with np.concatenate")
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, a.ndim): each for axis, each in pad_width.items()}
        pad_width = [_pairs(given.get(axis, 0), 1)[0] for axis in range(a.ndim)]
    widths: Any = [creation.new_shape(pair) for pair in _pairs(pad_width, a.ndim)]
    if mode == "constant" and not isinstance(constant_values, list | tuple | Array):
        return _bordered(a, widths, scalars.cast(as_operand(constant_values), a.dtype))
    result, fills = _bordered(a, widths), _pairs(constant_values, a.ndim)
    for axis, ((before, after), n) in enumerate(zip(widths, a.lengths, strict=True)):
        # The later axes' borders are not yet filled, and will take the corners.
        region = result
        for later in range(axis + 1, a.ndim):
            region = section(region, later, widths[later][0], a.lengths[later])
        if mode != "constant":
            is_extended = facts().zero(n) * (1 - facts().zero(before + after))
            check(is_extended, ValueError, "an empty axis can be padded only with a constant")
        sides = (ZERO, before, before), (before + n, after, before + n - 1)
        for (start, width, edge), fill in zip(sides, fills[axis], strict=True):
            if width == ZERO:
                continue
            border = section(region, axis, start, width)
            if mode == "edge":
                fill = Array(section(region, axis, edge, ONE).place.stretched(border.lengths))
            elif mode != "constant":
                fill = _repeated(
                    section(region, axis, before, n), axis, start - before, width, mode
                )
            assign(border, fill if isinstance(fill, Array) else scalars.cast(fill, a.dtype))
    return result


def _repeated(inner: Array, axis: int, start: Index, width: Index, mode: str) -> Any:
    n = scalars.cast(integer(inner.lengths[axis]), np.intp)
    sources = tabulate(width, lambda i: _mirrored(i + integer(start), n, mode))
    shape = resized(inner.lengths, axis, width)
    return tabulate(shape, lambda *at: inner.at(*resized(at, axis, sources.at(at[axis]))))
