"""Running totals, which keep NumPy's order, and other work along one axis."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from streamhw.frontend.context import refuse
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.control import repeat, repeat_over
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.library.reductions import loop_dtype, moved_last, part
from streamhw.frontend.program.library.shapes import on_axis, resized, section
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, facts, recording, typical
from streamhw.frontend.program.tracers import Array, Operand, boolean, implements
from streamhw.ir.program.indices import ONE, ZERO, Index, next_serial, product

#: From this width on, a pipelined pass for each row beats one element after another.
_WIDE = 16


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Operand, /, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    a, out = as_array(array), out[0] if isinstance(out, tuple) else out
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis, dtype = normalize_axis_index(axis, a.ndim), loop_dtype(ufunc, a, dtype, out)
    result = Array(views.allocate(a.lengths, dtype))

    def total(before: Any, number: Any, is_first: Any) -> Any:
        number = scalars.cast(number, dtype)
        return scalars.select(is_first, number, ufunc(before, number))

    def row(k: Index) -> None:
        # The first row reads itself, and makes no use of that.
        before, here = section(result, axis, facts().max(k - 1, 0), ONE), section(a, axis, k, ONE)
        is_first = boolean(facts().zero(k))
        nests.overwrite(
            section(result, axis, k, ONE), lambda *at: total(before.at(*at), here.at(*at), is_first)
        )

    if typical(product(a.lengths[axis + 1 :])) >= _WIDE:
        repeat(a.lengths[axis], row)
    else:
        lanes = moved_last(a, (axis,))
        nests.scan(
            moved_last(result, (axis,)),
            lambda before, *at: total(before, lanes.at(*at), at[-1] == 0),
        )
    return into(out, result, casting="unsafe")


def _define_running(ufunc: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def running(a: Operand, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        x, axis = on_axis(a, axis)
        return accumulate(ufunc, x, axis, dtype, out)


def _define_cumulative(ufunc: np.ufunc, name: Any) -> None:
    @implements(name)
    def cumulative(
        x: Operand,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        if axis is None and as_array(x).ndim > 1:
            raise ValueError("an array with more than one dimension needs an axis")
        a, axis = on_axis(x, axis)
        totals = accumulate(ufunc, a, axis, loop_dtype(ufunc, a, dtype, out))
        if include_initial:
            shape = resized(a.lengths, axis, ONE)
            first = nests.tabulate(shape, lambda *_: ufunc.identity, totals.dtype)
            totals = np.concatenate([first, totals], axis)
        return into(out, totals, casting="unsafe")


_define_running(np.add, np.cumsum, np.ndarray.cumsum)
_define_running(np.multiply, np.cumprod, np.ndarray.cumprod)
_define_cumulative(np.add, np.cumulative_sum)
_define_cumulative(np.multiply, np.cumulative_prod)


@implements(np.apply_along_axis, views=True)
def apply_along_axis(func1d: Any, axis: int, arr: Operand, *args: Any, **kwargs: Any) -> Any:
    a = as_array(arr)
    axis = normalize_axis_index(axis, a.ndim)
    lanes = moved_last(a, (axis,))
    outer, since = lanes.lengths[:-1], next_serial()
    check(facts().zero(product(outer)), ValueError, "cannot apply_along_axis to no slices")

    def applied(*at: Index) -> Array:
        return as_array(func1d(part(lanes, at), *args, **kwargs))

    if not outer:
        return nests.copy(applied())
    with recording([], facts()):
        sample = applied(*[ZERO] * len(outer))
    if any(each.serial > since for length in sample.lengths for each in length.variables):
        refuse("the shape that this function gives depends on the data", "write a loop")
    result = Array(views.allocate((*outer[:axis], *sample.lengths, *outer[axis:]), sample.dtype))
    places = moved_last(result, tuple(range(axis, axis + sample.ndim)))
    repeat_over(outer, lambda *at: nests.assign(part(places, at), applied(*at)))
    return result
