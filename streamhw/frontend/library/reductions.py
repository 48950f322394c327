"""Reductions, within an item or over the stream."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from streamhw.frontend import builder, layout
from streamhw.frontend.context import inexact, refuse, refuse_whole_stream
from streamhw.frontend.library.ufuncs import ASSOCIATIVE, operator_of, without_negative_zero
from streamhw.frontend.registry import implements, name_of
from streamhw.frontend.tracer import Operand, Tracer, as_array, require_never, value_of
from streamhw.frontend.values import Value, cast, is_float
from streamhw.ir.nodes import Node
from streamhw.operators.scalars import FloatType

OPEN_ORDER = "a sum or product whose order NumPy leaves open"

Axes = tuple[int, ...]


def axes_of(axis: Any, ndim: int) -> Axes:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def reduced(op: str, value: Value, axes: Axes) -> Value:
    """`op` over the axes, in the value's own type. An empty reduction gives the identity."""
    domain = value.domain if value.axis in axes else None
    kept = [axis for axis in range(value.ndim) if axis not in axes]
    shape = tuple(value.shape[axis] for axis in kept)
    terms = math.prod(value.shape[axis] for axis in axes)
    order = builder.numbering(value.shape).transpose([*kept, *sorted(axes)]).reshape(*shape, terms)
    keep = value.element_mask() if domain else None

    def reduce_part(node: Node) -> Node:
        if keep is not None:
            node = builder.select(keep, node, builder.identity(op, node.type))
        node = builder.reduce_axis(op, builder.shuffle([node], order))
        return builder.reduce(op, node, domain.mask()) if domain and domain.streaming else node

    with inexact(OPEN_ORDER if terms > 2 or (domain and domain.streaming) else ""):
        result = value.mapped(reduce_part)
    if value.axis in kept:
        return result.along(kept.index(value.axis), value.domain)
    return result.along(None, None)


def result_dtype(function: np.ufunc, value: Value, dtype: DTypeLike | None) -> np.dtype[Any]:
    return np.asarray(function.reduce(np.zeros(1, value.dtype), dtype=dtype)).dtype


def reduce_with(
    function: np.ufunc,
    array: Operand,
    axis: Any = 0,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Value:
    value = value_of(array)
    axes = axes_of(axis if value.ndim else None, value.ndim)
    dtype = result_dtype(function, value, dtype)
    op = operator_of(function, dtype)
    value = cast(value, dtype)
    if (
        value.is_complex
        and op == "mul"
        and len(axes) == 1
        and value.axis not in axes
        and initial is None
        and where is True
    ):
        return value_of(np.cumprod(Tracer(value), axes[0]).take([-1] if keepdims else -1, axes[0]))
    if value.is_complex and op != "add":
        refuse(
            f"{name_of(function)} cannot reduce complex numbers", "write the loop, or use np.abs"
        )
    if function.identity is None and initial is None:
        message = (
            f"zero-size array to reduction operation {function.__name__} which has no identity"
        )
        if where is not True or any(value.shape[axis] == 0 for axis in axes):
            raise ValueError(message)
        if value.domain and value.axis in axes:
            value.domain.require_elements(1, message, ValueError)
    if where is not True:
        nothing = Value(dtype, (builder.identity(op, value.type),) * len(value.parts))
        value = value_of(np.where(where, Tracer(value), Tracer(nothing)))
    if dtype == np.float16 and op in ("add", "mul") and value.ndim - 1 in axes:
        value = cast(value, np.float32)  # NumPy's inner loop keeps float16 totals in float32
    result = reduced(op, value, axes)
    if initial is not None:
        with inexact(OPEN_ORDER):
            start = cast(cast(value_of(initial), dtype), result.dtype)
            result = value_of(function(Tracer(start), Tracer(result)))
    elif op == "add" and isinstance(result.type, FloatType):
        result = result.mapped(without_negative_zero)
    result = cast(result, dtype)
    return layout.expanded(result, axes) if keepdims else result


for _function in ASSOCIATIVE:
    implements(_function.reduce, module=__name__)(functools.partial(reduce_with, _function))


def _define_total(function: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def total(
        a: Operand,
        axis: Any = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Value:
        return reduce_with(
            function, a, axis, dtype, keepdims=keepdims, initial=initial, where=where
        )


_define_total(np.add, np.sum, np.ndarray.sum)
_define_total(np.multiply, np.prod, np.ndarray.prod)
_define_total(np.minimum, np.min, np.amin, np.ndarray.min)
_define_total(np.maximum, np.max, np.amax, np.ndarray.max)
_define_total(np.fmin, np.nanmin)
_define_total(np.fmax, np.nanmax)
_define_total(np.logical_or, np.any, np.ndarray.any)
_define_total(np.logical_and, np.all, np.ndarray.all)


def sees_nan(a: Any) -> bool:
    """NumPy's nan functions and its median do not look for NaN in bfloat16."""
    return a.dtype.kind in "fc"


def squared(x: Any) -> Any:
    """The square of the magnitude."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def without_nan(a: Any, fill: Any) -> Any:
    return np.where(np.isnan(a), a.dtype.type(fill), a) if sees_nan(a) else a


def define_past_nan(function: Any, total: Any, fill: int, module: str = __name__) -> None:
    @implements(function, shared=True, module=module)
    def past_nan(a: Operand, *args: Any, **kwargs: Any) -> Any:
        return total(without_nan(as_array(a), fill), *args, **kwargs)


define_past_nan(np.nansum, np.sum, 0)
define_past_nan(np.nanprod, np.prod, 1)


@implements(np.count_nonzero, shared=True)
def count_nonzero(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(as_array(a).astype(bool, copy=False), axis, np.intp, keepdims=keepdims)


@implements(np.ptp, shared=True)
def ptp(a: Operand, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    a = as_array(a)
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims), out=out)


def _count(a: Any, axis: Any, keepdims: bool = False, where: Operand = True) -> Any:
    if where is not True:
        return np.sum(np.broadcast_to(as_array(where), a.shape), axis, keepdims=keepdims)
    return math.prod(a.shape[k] for k in axes_of(axis, a.ndim))


def _divided(total: Any, count: Any) -> Any:
    """By a count, in the total's own precision."""
    if total.dtype.itemsize < 4:
        return _divided(total.astype(np.float32), count).astype(total.dtype)
    return total / as_array(count).astype(total.dtype)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Operand,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Any:
    a = as_array(a)
    count = _count(a, axis, keepdims, where)
    if dtype is None and not is_float(a.dtype) and a.itemsize <= 4:
        # NumPy's float64 total is exact below 2**53, and an integer one is far smaller.
        total = a.sum(axis, keepdims=keepdims, where=where).astype(np.float64)
        could_round = a.itemsize == 4 and not (isinstance(count, int) and count <= 1 << 21)
        with inexact(OPEN_ORDER if could_round else ""):
            return _divided(total, count)
    result = np.dtype(dtype or (a.dtype if is_float(a.dtype) else np.float64))
    if not is_float(result):
        refuse("a mean in an integer dtype is not supported", "write x.sum() // count")
    wide = np.float32 if dtype is None and result == np.float16 else result
    return _divided(a.sum(axis, wide, keepdims=keepdims, where=where), count).astype(result)


@implements(np.nanmean, shared=True)
def nanmean(a: Operand, axis: Any = None, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    if sees_nan(a):
        kwargs["where"] = ~np.isnan(a) & kwargs["where"] if "where" in kwargs else ~np.isnan(a)
        dtype = dtype or a.dtype
    return np.mean(a, axis, dtype, *args, **kwargs)


@implements(np.average)
def average(
    a: Operand, axis: int | None = None, weights: Operand = None, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.ndim != a.ndim:
        if axis is None or weights.ndim != 1:
            raise TypeError("weights of another shape than the array need one axis")
        weights = np.moveaxis(weights[(None,) * (a.ndim - 1)], -1, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *([] if is_float(a.dtype) else [np.float64]))
    scale = as_array(np.sum(weights, axis, dtype, keepdims=keepdims))
    require_never(scale == 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


@implements(np.var, np.ndarray.var)
def var(
    a: Operand,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    if a.value.domain and a.value.domain.streaming and a.value.axis in axes_of(axis, a.ndim):
        refuse_whole_stream("a variance over the stream subtracts the mean, which")
    deviation = a - mean(a, axis, dtype or (a.dtype if is_float(a.dtype) else None), keepdims=True)
    squares = deviation.real**2 + deviation.imag**2 if a.dtype.kind == "c" else deviation**2
    return _divided(
        squares.sum(axis, dtype, keepdims=keepdims), np.maximum(_count(a, axis) - ddof, 0)
    )


@implements(np.std, np.ndarray.std)
@functools.wraps(var)
def std(*args: Any, **kwargs: Any) -> Any:
    return np.sqrt(var(*args, **kwargs))


@implements(np.trace, np.ndarray.trace, shared=True)
def trace(
    a: Operand, offset: Operand = 0, axis1: int = 0, axis2: int = 1, *args: Any, **kwargs: Any
) -> Any:
    return np.diagonal(as_array(a), offset, axis1, axis2).sum(-1, *args, **kwargs)


def _best_in_item(function: np.ufunc, a: Any, axis: int) -> tuple[Any, Any]:
    """The extreme along an axis of fixed size, and its first index."""
    best = function.reduce(a, axis, keepdims=True)
    size = a.shape[axis]
    index = np.arange(size, dtype=np.min_scalar_type(size)).reshape(-1, *(1,) * (a.ndim - axis - 1))
    found = (a == best) | np.isnan(a) if is_float(a.dtype) else a == best
    return best.squeeze(axis), np.where(found, index, size).min(axis).astype(np.intp)


def _best_in_stream(function: np.ufunc, value: Value, within: Any) -> Value:
    """The index of the last item that beats all before it."""
    domain = value.domain
    assert domain
    assert value.axis is not None
    if not domain.streaming or domain.group > 1:
        refuse("this index into a filtered array is not supported", "use np.where(mask, x, fill)")
    op = operator_of(function, value.dtype)
    record = builder.delay(builder.prefix(op, value.node, domain.mask()), 1)
    pair = (value.node, record) if function is np.minimum else (record, value.node)
    beats = builder.apply("lt", *pair)
    if is_float(value.dtype):
        first_nan = builder.both(
            builder.apply("isnan", value.node), builder.apply("eq", record, record)
        )
        beats = builder.apply("or", beats, first_nan)
    beats = builder.select(builder.span(1, domain.reach), beats, builder.literal(1, beats.type))
    index = builder.reshape(domain.index(), ())
    first = builder.apply("eq", index, builder.literal(0))
    records = value.holding(builder.apply("or", beats, first), dtype=bool)
    if within is not None:
        index = builder.apply("mul", index, builder.literal(within[0]))
        index = builder.apply("add", index, within[1].value.node)
    candidates = value.holding(builder.select(beats, index, builder.literal(0)), dtype=np.intp)
    best = reduced("max", candidates, (value.axis,))
    return replace(best, last_of=records) if value.ndim == 1 and within is None else best


def _define_index_of(function: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def index_of(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Any:
        a = as_array(a)
        axes = axes_of(axis, a.ndim)
        if axis is None:
            a = Tracer(layout.flattened(a.value))
        value, along = a.value, axes[0] if a.ndim > 1 else 0
        if value.is_complex:
            refuse("complex numbers have no useful order", "use np.abs(z)")
        if value.domain is None or value.axis != along:
            result = value_of(_best_in_item(function, a, along)[1])
        else:
            value.domain.require_elements(
                1, f"attempt to get {names[0].__name__} of an empty sequence", ValueError
            )
            group, within = value.domain.group, None
            if group > 1 and value.domain.keep is None:
                rows = a.reshape(*value.shape[:along], -1, group, *value.shape[along + 1 :])
                best, index = _best_in_item(function, rows, along + 1)
                value, within = best.value, (group, index)
            result = _best_in_stream(function, value, within)
        return layout.expanded(result, axes) if keepdims else result


_define_index_of(np.minimum, np.argmin, np.ndarray.argmin)
_define_index_of(np.maximum, np.argmax, np.ndarray.argmax)


def _define_index_past_nan(function: Any, index_of: Any, fill: float) -> None:
    @implements(function, shared=True)
    def index_past_nan(a: Any, axis: int | None = None, *args: Any, **kwargs: Any) -> Any:
        a = as_array(a)
        if sees_nan(a):
            require_never(np.isnan(a).all(axis), "All-NaN slice encountered")
        return index_of(without_nan(a, fill), axis, *args, **kwargs)


_define_index_past_nan(np.nanargmin, np.argmin, np.inf)
_define_index_past_nan(np.nanargmax, np.argmax, -np.inf)
