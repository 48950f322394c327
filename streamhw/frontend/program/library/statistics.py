"""Means, variances and covariances."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from streamhw.frontend.context import inexact
from streamhw.frontend.library.complex_numbers import pair
from streamhw.frontend.library.products import conjugated
from streamhw.frontend.library.reductions import OPEN_ORDER, sees_nan, squared
from streamhw.frontend.program import nests, scalars
from streamhw.frontend.program.library.elementwise import into, require_never
from streamhw.frontend.program.library.reductions import axes_of, reduce, stretched
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, check_equal, facts, is_length
from streamhw.frontend.program.tracers import Array, Operand, implements, integer
from streamhw.ir.program.indices import Index, product
from streamhw.util.errors import LimitError


def _count(a: Array, axis: Any, keepdims: bool, where: Operand) -> Any:
    if where is not True:
        return reduce(np.add, stretched(where, a.lengths), axis, np.intp, None, keepdims)
    return scalars.cast(integer(product(a.lengths[each] for each in axes_of(axis, a))), np.intp)


def _averaged_in(a: Array, dtype: Any) -> Any:
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


def divided(total: Any, count: Any) -> Any:
    """The sum is inexact already, so a narrow one need not be divided in 64 bits, as NumPy does."""
    dtype = total.dtype
    if dtype.kind in "biu" or dtype == np.float64:
        return (total / count).astype(dtype, copy=False)
    with inexact(OPEN_ORDER):
        if dtype.kind == "c":
            return nests.elementwise(pair, divided(total.real, count), divided(total.imag, count))
        quotient = total.astype(np.float32, copy=False) / count.astype(np.float32)
        return quotient.astype(dtype, copy=False)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Operand,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Any:
    a = as_array(a)
    is_half = dtype is None and a.dtype == np.float16
    dtype = np.float32 if is_half else _averaged_in(a, dtype)
    total = reduce(np.add, a, axis, dtype, None, keepdims, where=where)
    result = divided(total, _count(a, axis, keepdims, where))
    return into(out, result.astype(np.float16) if is_half else result, casting="unsafe")


def _numbers_among(a: Array, where: Operand) -> Operand:
    if not sees_nan(a):
        return where
    return ~np.isnan(a) if where is True else ~np.isnan(a) & stretched(where, a.lengths)


def _define_spread(*names: Any, root: bool, skips_nan: bool = False) -> None:
    @implements(*names)
    def spread(
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Operand = 0,
        keepdims: bool = False,
        *,
        where: Operand = True,
        mean: Operand = None,
        correction: Operand = None,
    ) -> Any:
        a = as_array(a)
        dtype, where = _averaged_in(a, dtype), _numbers_among(a, where) if skips_nan else where
        if mean is None:
            total = reduce(np.add, a, axis, dtype, None, True, where=where)
            mean = divided(total, _count(a, axis, True, where))
        total = reduce(np.add, squared(a - mean), axis, dtype, None, keepdims, where=where)
        freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
        result = divided(total, np.maximum(freedom, 0))
        if skips_nan and sees_nan(a):
            result = nests.elementwise(np.where, freedom > 0, result, result.dtype.type(np.nan))
        result = np.sqrt(result).astype(result.dtype, copy=False) if root else result
        return into(out, result, casting="unsafe")


_define_spread(np.var, np.ndarray.var, root=False)
_define_spread(np.std, np.ndarray.std, root=True)
_define_spread(np.nanvar, root=False, skips_nan=True)
_define_spread(np.nanstd, root=True, skips_nan=True)


@implements(np.average)
def average(
    a: Operand,
    axis: Any = None,
    weights: Operand = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = _count(a, axis, keepdims, True).astype(result.dtype)
    else:
        weights = _aligned(as_array(weights), a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *[np.float64] * (a.dtype.kind in "biu"))
        scale = reduce(np.add, weights, axis, dtype, None, keepdims)
        require_never(scale == 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        terms = np.multiply(a, stretched(weights, a.lengths), dtype=dtype)
        result = reduce(np.add, terms, axis, None, None, keepdims) / scale
    if returned and isinstance(result, Array):
        scale = nests.copy(stretched(scale, result.lengths))
    return (result, scale) if returned else result


def _aligned(weights: Array, a: Array, axis: Any) -> Array:
    """With an axis for each of the array's."""
    is_whole = weights.ndim == a.ndim
    if axis is None and not is_whole:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = range(a.ndim) if is_whole else normalize_axis_tuple(axis, a.ndim)
    message = "the shape of the weights must be that of the array along the axis"
    if len(axes) != weights.ndim:
        raise ValueError(message)
    for each, length in zip(axes, weights.lengths, strict=True):
        check_equal(a.lengths[each], length, message, TypeError if axis is None else ValueError)
    own, view = dict(zip(axes, weights.place.axes, strict=True)), weights.place
    return Array(view.along([own.get(each, view.still()) for each in range(a.ndim)]))


def _weights(given: Operand, name: str, count: Index) -> Any:
    weights = as_array(given).astype(np.float64)
    if name == "fweights" and as_array(given).dtype.kind not in "biu":
        require_never(weights != np.rint(weights), "fweights must be integer", TypeError)
    if weights.ndim != 1:
        raise RuntimeError(f"cannot handle multidimensional {name}")
    check_equal(
        weights.lengths[0], count, f"incompatible numbers of samples and {name}", RuntimeError
    )
    require_never(weights < 0, f"{name} cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: Operand,
    y: Operand = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Operand = None,
    fweights: Operand = None,
    aweights: Operand = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError("np.cov takes arrays of at most 2 dimensions")
    dtype = dtype or np.result_type(*(each.dtype for each in given), np.float64)
    rows = [each[(None,) * (2 - each.ndim)].astype(dtype, copy=False) for each in given]
    if not rowvar and given[0].ndim == 2:
        rows[0] = rows[0].T
    if not rowvar and y is not None:
        is_row = is_length(rows[1].lengths[0], 1, "np.cov does not transpose a y of one row")
        rows[1] = rows[1] if is_row else rows[1].T
    if y is not None:
        check(facts().zero(rows[0].lengths[0]), LimitError, "np.cov ignores y when m is empty")
    x: Any = rows[0] if y is None else np.concatenate(rows)
    is_one = is_length(x.lengths[0], 1, "the covariance of one variable has no axes")
    ddof = int(not bias) if ddof is None else ddof
    named = {"fweights": fweights, "aweights": aweights}
    factors = [_weights(w, name, x.lengths[1]) for name, w in named.items() if w is not None]
    weights = functools.reduce(np.multiply, factors) if factors else None
    x = x - average(x, 1, weights, keepdims=True).astype(dtype, copy=False)
    if weights is None:
        weighted, freedom = x, x.shape[1] - ddof
    else:
        weighted, total = x * stretched(weights, x.lengths), weights.sum()
        freedom = total - (
            ddof if aweights is None else ddof * (weights * factors[-1]).sum() / total
        )
    result = divided(x @ conjugated(weighted).T, np.maximum(freedom, 0))
    return result[0, 0, ...] if is_one else result


@implements(np.corrcoef)
def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = nests.tabulate(c.lengths[:1], lambda i: np.sqrt(c.at(i, i).real))

    def element(i: Any, j: Any) -> Any:
        number = c.at(i, j)
        parts = [number.real, number.imag] if c.dtype.kind == "c" else [number]
        parts = [np.clip(p / deviations.at(i) / deviations.at(j), -1, 1) for p in parts]
        return scalars.on_scalars(pair, *parts) if parts[1:] else parts[0]

    return nests.tabulate(c.lengths, element)
