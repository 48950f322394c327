"""Python's built-in functions, for values that are not known until the hardware runs."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhw.frontend import scope
from streamhw.frontend.context import refuse
from streamhw.frontend.program import control, scalars
from streamhw.frontend.program.either import ONE_TYPE, Either
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check, facts, fixed, note_fixed, state
from streamhw.frontend.program.tracers import (
    Array,
    Counted,
    Scalar,
    Traced,
    as_index,
    call,
    integer,
    is_traced,
    unrolled,
)
from streamhw.frontend.tracer import Intercepted, original
from streamhw.frontend.values import Value
from streamhw.ir.program.indices import Index, chosen


@dataclass(eq=False)
class Trips(Counted):
    """A sequence that hardware can loop over. Its count may be negative, for none."""

    count: Index
    item: Callable[[Any], Any]
    #: Python's `zip`, `enumerate` and `reversed` are used up as they are read.
    is_iterator: bool = False
    is_used: bool = False

    @property
    def length(self) -> Index:
        return facts().max(self.count, 0)

    def __post_init__(self) -> None:
        self._conditions = state().conditions

    def taken(self) -> "Trips":
        if self.is_iterator and (self.is_used or state().conditions > self._conditions):
            refuse(
                "this zip, enumerate or reversed may have been used up already",
                "call it in the for statement that goes through it",
            )
        self.is_used = True
        return Trips(self.count, self.item)

    def __iter__(self) -> Iterator[Any]:
        self.taken()
        count = fixed(self.length, "Python itself goes through this sequence")
        return map(self.item, range(unrolled(count)))


def trips_of(things: Any) -> Trips | None:
    if isinstance(things, Array):
        if not things.ndim:
            raise TypeError("iteration over a 0-d array")
        view = things.place
        return Trips(view.shape[0], Array(view).__getitem__)
    if isinstance(things, range):
        return _counting(things.start, things.stop, things.step)
    return things.taken() if isinstance(things, Trips) else None


def _counting(*bounds: Any) -> Trips:
    start, stop, step = map(as_index, bounds)
    check(facts().zero(step), ValueError, "range() arg 3 must not be zero")
    backward = facts().negative(step)
    # Python's own subtraction, which is checked for overflow.
    distance = as_index(integer(stop) - integer(start))
    reach, stride = chosen(backward, -distance, distance), chosen(backward, -step, step)
    count = facts().floordiv(reach - 1, stride) + 1
    return Trips(count, lambda trip: integer(start + step * as_index(trip)))


class _Range(Intercepted):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_traced(args):
            return range(*args, **kwargs)
        return _counting(*{1: (0, *args, 1), 2: (*args, 1)}.get(len(args), args))


def _enumerate(things: Any, start: Any = 0) -> Any:
    if (trips := trips_of(things)) is None:
        return enumerate(things, start)
    return Trips(trips.count, lambda trip: (start + trip, trips.item(trip)), is_iterator=True)


def _zip(*sequences: Any, strict: bool = False) -> Any:
    if not sequences or not all(isinstance(each, Array | range | Trips) for each in sequences):
        return zip(*sequences, strict=strict)
    each = [trips for trips in map(trips_of, sequences) if trips]
    for other in each[1:] if strict else ():
        differ = 1 - facts().zero(other.length - each[0].length)
        check(differ, ValueError, "zip() has arguments of different lengths")
    count = functools.reduce(facts().min, (trips.count for trips in each))
    return Trips(count, lambda trip: tuple(trips.item(trip) for trips in each), is_iterator=True)


def _reversed(things: Any) -> Any:
    if (trips := trips_of(things)) is None:
        return reversed(things)
    last = trips.count - 1
    return Trips(trips.count, lambda k: trips.item(integer(last - as_index(k))), is_iterator=True)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    is_plain = mod is None or not is_traced(base, exp, mod)
    return pow(base, exp, mod) if is_plain else call(pow, (base, exp, mod), {})


def product(*sequences: Any, repeat: int = 1) -> Any:
    """`itertools.product`."""
    if not sequences or not all(isinstance(each, range | Trips) for each in sequences):
        return itertools.product(*sequences, repeat=repeat)
    axes = [trips for trips in map(trips_of, sequences) if trips] * repeat
    lengths = [integer(axis.length) for axis in axes]

    def item(trip: Any) -> tuple[Any, ...]:
        places = []
        for length in lengths[:0:-1]:
            trip, place = divmod(trip, length)
            places.append(place)
        return tuple(axis.item(k) for axis, k in zip(axes, [trip, *places[::-1]], strict=True))

    return Trips(as_index(math.prod(lengths)), item, is_iterator=True)


def ndindex(*shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for length in lengths:
        check(facts().negative(as_index(length)), ValueError, "negative dimensions are not allowed")
    return product(*(_counting(0, length, 1) for length in lengths))


def ndenumerate(arr: Any) -> Any:
    array = as_array(arr)
    if (trips := trips_of(ndindex(array.shape))) is None:
        return iter([((), array[()])])
    return Trips(trips.count, lambda k: (at := trips.item(k), array[at]), is_iterator=True)


def _print(*args: Any, **kwargs: Any) -> None:
    note_fixed("print() is left out")


def _len(thing: Any) -> Any:
    if isinstance(thing, Trips):
        return integer(thing.length)
    return thing.shape[0] if isinstance(thing, Array) and thing.ndim else len(thing)


def _next(*args: Any) -> Any:
    if state().conditions:
        refuse("next() cannot advance a Python iterator as the hardware runs", "index an array")
    return next(*args)


def scalar_of(thing: Any) -> Any:
    if isinstance(thing, Array) and thing.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return thing.at() if isinstance(thing, Array) else thing


class _Number(Intercepted):
    """`bool`, `int`, `float` or `complex`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_traced(args):
            return self.target(*args, **kwargs)
        if self.target is bool:
            return scalars.truth(*args)
        numbers = [scalar_of(each) for each in args]
        if self.target is complex and numbers[1:]:
            parts = [scalars.nodes_of(scalars.cast(each, np.float64))[0] for each in numbers]
            return Scalar(Value(np.dtype(complex), tuple(parts), weak=True))
        (number,) = numbers
        if number.cases:
            return control.each_way(number, self)
        if self.target is int and number.dtype.kind in "iu":
            return scalars.as_python(number)
        return scalars.as_python(scalars.cast(number, self.target, is_stored=self.target is int))


def _class_of(thing: Any) -> type:
    if isinstance(thing, Either):
        refuse(f"{thing.types}, so it has no one class", ONE_TYPE)
    return thing.real_class if isinstance(thing, Traced) else type(original(thing))


class _Type(Intercepted):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return scope.adopt(_class_of(*args)) if len(args) == 1 else type(*args, **kwargs)


def _isinstance(thing: Any, classes: Any) -> Any:
    return control.each_way(thing, lambda each: issubclass(_class_of(each), original(classes)))


def _hasattr(thing: Any, name: str) -> Any:
    def has(each: Any) -> bool:
        return hasattr(each.real_class if isinstance(each, Traced) else each, name)

    return control.each_way(thing, has)


def _extreme(builtin: Callable[..., Any], beats: Any) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        if all(type(each) is int or _is_python_index(each) for each in (best, other)):
            return integer(facts().apply(builtin.__name__, as_index(best), as_index(other)))
        return control.choose(beats(other, best), lambda: other, lambda: best)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Array) and not kwargs:
            # A NaN never wins a comparison, so it is the result only if it comes first.
            first = args[0][0]
            rest = getattr(np, f"f{builtin.__name__}").reduce(args[0])
            return scalars.select(first != first, first, rest)
        things = list(args[0]) if len(args) == 1 else list(args)
        if kwargs or not is_traced(things):
            return builtin(things, **kwargs)
        return functools.reduce(better, things)

    return extreme


def _is_python_index(thing: Any) -> bool:
    is_plain = isinstance(thing, Scalar) and not thing.cases
    return is_plain and thing.real_class is int and thing.index is not None


def _sum(things: Any, /, start: Any = 0) -> Any:
    if (trips := trips_of(things)) is None:
        return sum(things, start)
    variables = {"total": start}

    def add(trip: Any) -> None:
        variables["total"] = variables["total"] + trips.item(trip)

    state().frames.append(variables)
    try:
        control.loop(_sum, ["total"], trips.count, add, [])
    finally:
        state().frames.pop()
    return control.usable("the sum", variables["total"])


def _any_or_all(builtin: Callable[..., bool], join: Any) -> Callable[[Any], Any]:
    def test(things: Any) -> Any:
        if isinstance(things, Array) and things.ndim == 1:
            return scalars.truth(getattr(np, builtin.__name__)(things))
        result: Any = builtin(())
        for thing in things:
            result = join(result, scalars.truth(thing))
            if result is (builtin is any):
                break
        return result

    return test


def contains(things: Any, thing: Any) -> Any:
    """`thing in things`."""
    if isinstance(things, Array):
        return scalars.truth(np.any(things == thing))
    if isinstance(thing, Scalar) and isinstance(things, tuple | list | set | range):
        return BUILTINS["any"](each == thing for each in things)
    return thing in things


class _Table:
    """A list or tuple, which a traced integer can index if it holds numbers of one type."""

    def __init__(self, entries: Any) -> None:
        self._entries = entries

    def __getitem__(self, key: Any) -> Any:
        is_picked = isinstance(key, Scalar) and not any(
            isinstance(e, Either) for e in self._entries
        )
        kinds = {_class_of(each) for each in self._entries} if is_picked else ()
        if len(kinds) != 1 or not issubclass(next(iter(kinds)), int | float | complex | np.number):
            return self._entries[key]
        entry = as_array(list(self._entries))[key]
        return scalars.as_python(entry) if scalars.is_python(self._entries[0]) else entry


def indexed(thing: Any) -> Any:
    return _Table(thing) if isinstance(thing, list | tuple) else thing


#: Iterators of other modules that stay loops.
ITERATORS = {np.ndindex: ndindex, np.ndenumerate: ndenumerate, itertools.product: product}
BUILTINS: dict[str, Any] = {
    **{kind.__name__: _Number(kind) for kind in (bool, int, float, complex)},
    "range": _Range(range),
    "enumerate": _enumerate,
    "zip": _zip,
    "reversed": _reversed,
    "len": _len,
    "next": _next,
    "pow": _pow,
    "print": _print,
    "type": _Type(type),
    "isinstance": _isinstance,
    "issubclass": scope.BUILTINS["issubclass"],
    "hasattr": _hasattr,
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
    "sum": _sum,
    "any": _any_or_all(any, operator.or_),
    "all": _any_or_all(all, operator.and_),
}
