"""Running totals and extremes."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from streamhw.frontend import builder, layout, views
from streamhw.frontend.context import refuse
from streamhw.frontend.library.reductions import define_past_nan, result_dtype
from streamhw.frontend.library.stencils import along
from streamhw.frontend.library.ufuncs import ASSOCIATIVE, operator_of
from streamhw.frontend.registry import implements
from streamhw.frontend.scans import scan
from streamhw.frontend.tracer import Operand, Tracer, as_array, value_of
from streamhw.frontend.values import Value, cast, is_float
from streamhw.ir.nodes import Node

_SHORT_AXIS = 32


def accumulate(
    function: np.ufunc, array: Operand, axis: int = 0, dtype: DTypeLike | None = None
) -> Value:
    value = value_of(array)
    value = cast(value, result_dtype(function, value, dtype))
    axis = normalize_axis_index(axis, value.ndim)
    op = operator_of(function, value.dtype)
    rounds = is_float(value.dtype) and op in ("add", "mul")
    if axis != value.axis:
        return value_of((_one_by_one if rounds else _by_doubling)(function, Tracer(value), axis))
    if value.is_complex and op != "add":
        refuse("only a sum of complex numbers can be accumulated", "write it with streamhw.scan")
    mask = views.require_ungrouped(value).mask()
    return value.mapped(lambda part: (_in_order if rounds else builder.prefix)(op, part, mask))


def _one_by_one(function: np.ufunc, x: Any, axis: int) -> Any:
    totals = [x[along(axis, np.s_[:1])]]
    for k in range(1, x.shape[axis]):
        totals.append(function(totals[-1], x[along(axis, np.s_[k : k + 1])]))
    return np.concatenate(totals, axis)


def _by_doubling(function: np.ufunc, x: Any, axis: int) -> Any:
    """A parallel prefix network, for an operator whose order does not matter."""
    places = np.arange(x.shape[axis])
    for level in range(int(places.max(initial=0)).bit_length()):
        if len(places) > _SHORT_AXIS:
            upper = places[1 << level :]  # Kogge and Stone's: plain delays once it is a loop
            lower = upper - (1 << level)
        else:
            upper = places[places >> level & 1 == 1]  # Sklansky's: half the operators
            lower = (upper >> level << level) - 1
        x[along(axis, upper)] = function(x[along(axis, lower)], x[along(axis, upper)])
    return x


def _in_order(op: str, node: Node, mask: Node) -> Node:
    term = builder.reshape(node, builder.squeezed(node.shape))
    state = builder.placeholder(term)
    start = builder.broadcast(builder.identity(op, term.type), term.shape)
    total = builder.apply(op, state, term)
    return builder.reshape(builder.carry([state], [start], [total], mask, [total])[0], node.shape)


for _function in ASSOCIATIVE:
    implements(_function.accumulate, module=__name__)(functools.partial(accumulate, _function))


def _define_running(function: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def running(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
        x = as_array(a)
        value = layout.flattened(x.value) if axis is None else x.value
        return accumulate(function, value, axis or 0, dtype)


_define_running(np.add, np.cumsum, np.ndarray.cumsum, np.cumulative_sum)
_define_running(np.multiply, np.cumprod, np.ndarray.cumprod, np.cumulative_prod)
define_past_nan(np.nancumsum, np.cumsum, 0, __name__)
define_past_nan(np.nancumprod, np.cumprod, 1, __name__)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Operand, *args: Any, **kwargs: Any) -> Any:
    x = as_array(arr)
    axis = normalize_axis_index(axis, x.ndim)
    if x.value.domain and x.value.axis != axis:
        x.value.domain.require_elements(1, "cannot apply_along_axis to no items", ValueError)

    def applied(rows: Any) -> Any:
        if rows.ndim == 1:
            return as_array(func1d(rows, *args, **kwargs))
        return scan(lambda _, row: (None, applied(row)), None, rows)[1]

    result = applied(np.moveaxis(x, axis, -1))
    added = range(x.ndim - 1, result.ndim)
    return np.moveaxis(result, list(added), [k - x.ndim + 1 + axis for k in added])


@implements(np.unwrap, shared=True)
def unwrap(p: Operand, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    """Newer NumPy has this in C, where it cannot be traced."""
    x = as_array(p)
    axis = normalize_axis_index(axis, x.ndim)
    steps = np.diff(x, axis=axis)
    dtype = np.result_type(steps, period)
    low = -(period / 2 if is_float(dtype) else period // 2)
    shortest = np.mod(steps - low, period) + low
    if is_float(dtype) or period % 2 == 0:
        # Half a period is as far either way, so such a step keeps its direction.
        turned = np.where((shortest == low) & (steps > 0), -low, shortest)
        shortest = turned.astype(shortest.dtype)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    shifts = np.cumsum(np.where(is_small, 0, shortest - steps), axis)
    result, rest = x.astype(dtype), along(axis, np.s_[1:])
    result[rest] = x[rest] + shifts
    return result
