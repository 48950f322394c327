"""The loop nests that all of the library is written in: fill an array, or reduce into one.

Each takes a function of the indices, which is traced once. It reads arrays with `Array.at`, and
computes with NumPy on the elements. Every result is a new array: the compiler fuses them later.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamhw.frontend.context import current, refuse, user_line
from streamhw.frontend.library.reductions import OPEN_ORDER
from streamhw.frontend.library.ufuncs import operator_of
from streamhw.frontend.program import scalars, views
from streamhw.frontend.program.state import (
    check_equal,
    emit,
    might_alias,
    require_outside_nest,
    state,
)
from streamhw.frontend.program.tracers import (
    Array,
    Counted,
    Operand,
    Scalar,
    Traced,
    as_shape,
    call,
    integer,
    is_traced,
    place_of,
    truth_node,
)
from streamhw.frontend.program.views import Shape, View
from streamhw.frontend.values import Value
from streamhw.ir.graph import Check
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable, index, product

_AXIS_NAMES = "ijklmn"


def as_operand(thing: Operand) -> Any:
    """An `Array`, or a number as it is."""
    if isinstance(thing, Traced | bool | int | float | complex | np.generic):
        return thing
    if is_traced(thing) or isinstance(thing, Counted):
        return call(np.array, [thing], {})
    if isinstance(thing, np.matrix | np.ma.MaskedArray):
        refuse(f"a {type(thing).__name__} has arithmetic of its own", "use a plain np.array")
    return Array(views.constant(np.asarray(thing)))


def as_array(thing: Operand) -> Array:
    """Only to be read. A number becomes an array with no axes."""
    thing = as_operand(thing)
    return thing if isinstance(thing, Array) else tabulate((), lambda: thing)


def lengths_of(operand: Operand) -> Shape:
    return operand.lengths if isinstance(operand, Traced) else ()


def unwrapped(array: Array) -> Any:
    """A scalar for an array with no axes, as most of NumPy gives."""
    return array if array.ndim else array.at()


@contextmanager
def _nest(shape: Shape) -> Iterator[tuple[tuple[s.Axis, ...], list[Any], list[Check]]]:
    """Its axes, their indices as Python's integers, and the checks that its body makes."""
    active = state()
    require_outside_nest()
    axes = tuple(s.Axis.over(n, _AXIS_NAMES[k % len(_AXIS_NAMES)]) for k, n in enumerate(shape))
    outer, active.nest_checks = active.facts, []
    active.facts = outer.given(*(length - 1 for length in shape))
    try:
        at = [0 if axis.extent == ONE else integer(index(axis.variable)) for axis in axes]
        yield axes, at, active.nest_checks
    finally:
        active.facts, active.nest_checks = outer, None


def _stores(
    view: View, at: Sequence[Operand], value: Operand, where: Operand = True
) -> list[s.Store]:
    places = [place_of(each) for each in at]
    is_plain = where is True and all(isinstance(each, Index) for each in places)
    targets = view.elements(places, None if is_plain else truth_node(where))
    pairs = zip(targets, scalars.nodes_of(value), strict=True)
    return [s.Store(target, node, user_line()) for target, node in pairs]


def tabulate(shape: Operand, element: Callable[..., Any], dtype: Any = None) -> Any:
    """A new array of `element(*indices)`; or several, if that gives a tuple."""
    shape = as_shape(shape)
    with _nest(shape) as (axes, at, checks):
        found = element(*at)
        numbers = list(found) if isinstance(found, tuple) else [found]
        numbers = [
            scalars.cast(n, scalars.dtype_of(n) if dtype is None else dtype) for n in numbers
        ]
    arrays = []
    for number in numbers:
        view = views.allocate(shape, scalars.dtype_of(number))
        _emit(axes, [*checks, *_stores(view, at, number)])
        arrays.append(Array(view))
    return tuple(arrays) if isinstance(found, tuple) else arrays[0]


def _emit(axes: tuple[s.Axis, ...], effects: Sequence[s.Effect]) -> None:
    emit(s.Compute(axes, tuple(effects), user_line()))


def elementwise(
    function: Callable[..., Any], *operands: Operand, shape: Shape | None = None
) -> Any:
    """A function of the kernel language on operands that broadcast, or stretch to `shape`."""
    given = [as_operand(each) for each in operands]
    arrays = [place for place, each in enumerate(given) if lengths_of(each)]
    given = [unwrapped(each) if isinstance(each, Array) else each for each in given]
    if not arrays and not shape:
        return scalars.on_scalars(function, *given)
    if shape is None:
        shape = views.broadcast_shape(*map(lengths_of, given))
    for place in arrays:
        views.check_stretches(given[place].lengths, shape)
        given[place] = Array(given[place].place.stretched(shape))

    def element(*at: Operand) -> Any:
        numbers = (each.at(*at) if isinstance(each, Array) else each for each in given)
        return scalars.on_scalars(function, *numbers, of_arrays=arrays)

    return tabulate(shape, element)


def copy(array: Array, dtype: Any = None) -> Array:
    result: Array = tabulate(array.lengths, array.at, dtype)
    return result


def _require_writable(target: Array) -> None:
    if target.place.read_only == views.IN_DOUBT:
        # A pointer that a loop carries may yet be given any of them.
        root, copies = target.place.root, state().views_if
        for each in [root] if root in copies else list(copies):
            views.require_copied(each)
    elif target.place.read_only:
        refuse(*target.place.read_only)


def apart(operand: Operand, target: Array) -> Any:
    """The operand, or a copy if it may share the target's memory."""
    is_near = isinstance(operand, Array) and might_alias(operand.place.root, target.place.root)
    return copy(operand) if is_near else operand


def assign(target: Array, value: Operand, where: Operand = True) -> None:
    """`target[...] = value`. All of the value is read before any of the target changes."""
    _require_writable(target)
    value, where, shape = as_operand(value), as_operand(where), target.lengths
    if isinstance(value, Array):
        if value.place == target.place:
            return
        while value.ndim > target.ndim:
            check_equal(value.lengths[0], ONE, "could not broadcast the value into its place")
            value = Array(value.place.moved(0, ZERO, None))
        views.check_stretches(value.lengths, shape)
    else:
        value = scalars.cast(value, target.dtype, is_stored=True)
    if where is not True:
        new = copy(value, target.dtype) if isinstance(value, Array) else value
        value = elementwise(np.where, where, new, target, shape=shape)
    value = apart(value, target)
    source = Array(value.place.stretched(shape)) if isinstance(value, Array) else None
    with _nest(shape) as (axes, at, checks):
        number = scalars.cast(source.at(*at), target.dtype) if source is not None else value
        stores = _stores(target.place, at, number)
    if axes or checks:
        _emit(axes, [*checks, *stores])
    else:
        for store in stores:
            emit(store)


def overwrite(target: Array, element: Callable[..., Any]) -> None:
    """Stores `element(*indices)`, which reads nothing that is stored at other indices."""
    _require_writable(target)
    with _nest(target.lengths) as (axes, at, checks):
        stores = _stores(target.place, at, scalars.cast(element(*at), target.dtype))
    _emit(axes, [*checks, *stores])


def scan(target: Array, step: Callable[..., Any]) -> None:
    """Stores `step(before, *indices)` in row-major order. `before` is what it gave last, or 0."""
    zeros = scalars.nodes_of(target.dtype.type(0))
    carried = tuple(Variable(name="running", type=each.type) for each in zeros)
    emit(s.Assign(carried, zeros, user_line()))
    with _nest(target.lengths) as (axes, at, checks):
        after = scalars.cast(step(Scalar(Value(target.dtype, carried)), *at), target.dtype)
        stores = _stores(target.place, at, after)
    _emit(axes, [*checks, *stores, s.Assign(carried, scalars.nodes_of(after), user_line())])


def scatter(target: Array, shape: Operand, update: Callable[..., tuple[Any, Any, Any]]) -> None:
    """Stores in row-major order. `update(*indices)` gives the place, the value and whether to.

    The place lies within the target. What it reads must be `apart` from the target.
    """
    _require_writable(target)
    with _nest(as_shape(shape)) as (axes, at, checks):
        place, value, where = update(*at)
        guard = Scalar(Value(np.dtype(bool), (truth_node(where),)))
        stores = _stores(target.place, place, scalars.cast(value, target.dtype), guard)
    _emit(axes, [*checks, *stores])


def reduce(ufunc: np.ufunc, kept: Operand, reduced: Operand, term: Callable[..., Any]) -> Any:
    """`term(*kept indices, *reduced indices)`, combined in its own dtype by an associative ufunc.

    A complex term can only be added. With no kept axis the result is a scalar.
    """
    kept, reduced = as_shape(kept), as_shape(reduced)
    with _nest((*kept, *reduced)) as (axes, at, checks):
        number = term(*at)
    dtype, terms = scalars.dtype_of(number), scalars.nodes_of(number)
    assert ufunc is np.add or dtype.kind != "c"
    op, rank = operator_of(ufunc, dtype), len(kept)
    targets: Sequence[s.Element | Variable]
    if kept:
        result: Any = Array(views.allocate(kept, dtype))
        targets = result.place.elements([index(axis.variable) for axis in axes[:rank]])
    else:
        targets = [Variable(name=op, type=each.type) for each in terms]
        result = Scalar(Value(dtype, tuple(targets)))
    is_short = (product(reduced).constant or 3) <= 2
    inexact = OPEN_ORDER if order_matters(op, terms[0].type) and not is_short else ""
    inexact = inexact and (current().inexact or inexact)
    emit(
        s.Reduce(
            axes[:rank], axes[rank:], op, terms, tuple(targets), tuple(checks), user_line(), inexact
        )
    )
    return result


def nonzero(mask: Array) -> tuple[Array, ...]:
    """The indices of its true elements, along each axis. They are only to be read."""
    active, size = state(), mask.place.size
    if mask.place not in active.memo:
        places = [views.allocate((size,), np.dtype(np.intp)) for _ in mask.lengths]
        count = Variable(name="count", low=ZERO, high=size)
        emit(s.Assign((count,), (s.value_of(ZERO),), user_line()))
        with _nest(mask.lengths) as (axes, at, _):
            found = scalars.truth(mask.at(*at))
            after = scalars.on_scalars(np.add, integer(index(count)), found)
            effects: list[s.Effect] = [s.Assign((count,), scalars.nodes_of(after), user_line())]
            for view, each in zip(places, at, strict=True):
                (target,) = view.elements([count], truth_node(found))
                effects.append(s.Store(target, scalars.nodes_of(each)[0], user_line()))
        _emit(axes, effects)
        kept = tuple(Array(view.moved(0, ZERO, index(count))) for view in places)
        active.memo[mask.place] = kept, mask.place.root
    result: tuple[Array, ...] = active.memo[mask.place][0]
    return result
