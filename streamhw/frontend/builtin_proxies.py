"""Proxies for `len`, `isinstance`, lists and Python's other built-ins, which know tracers."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamhw.frontend import lengths
from streamhw.frontend.context import refuse
from streamhw.frontend.tracer import (
    Intercepted,
    Operand,
    Size,
    Tracer,
    as_array,
    as_length,
    call,
    holds_arrays,
    original,
    size_of,
    value_of,
)
from streamhw.frontend.values import Value, cast, common_dtype, is_float


def _len(thing: Any) -> Any:
    return thing.shape[0] if isinstance(thing, Tracer) and thing.ndim else len(thing)


def _class_of(thing: Any) -> type:
    if isinstance(thing, Intercepted):
        return type(thing.target)
    if not isinstance(thing, Tracer):
        return thing.plain if isinstance(thing, _Table) else type(thing)
    return thing.real_class


def _hasattr(thing: Any, name: str) -> bool:
    if not isinstance(thing, Tracer):
        return hasattr(thing, name)
    return any(name in vars(base) for base in thing.real_class.__mro__)


def _getattr(thing: Any, name: str, *default: Any) -> Any:
    if not isinstance(thing, Tracer):
        return getattr(thing, name, *default)
    if not _hasattr(thing, name):
        if not default:
            raise AttributeError(f"{thing.real_class.__name__} has no attribute {name!r}")
        return default[0]
    if not hasattr(thing, name):
        refuse(f"x.{name} is not supported", "use the supported NumPy (docs/language.md)")
    return getattr(thing, name)


def _isinstance(thing: Any, classes: Any) -> bool:
    if isinstance(thing, Tracer | Intercepted):
        return issubclass(_class_of(thing), original(classes))
    return isinstance(thing, original(classes))


class _Type(Intercepted):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        kind: Any = _class_of(args[0])
        if kind in (int, float):
            return BUILTINS[kind.__name__]
        return scalar_type(kind) if issubclass(kind, np.generic) else kind


@functools.cache
def scalar_type(kind: Any) -> Intercepted:
    return Intercepted(kind)


class _Number(Intercepted):
    """`int` or `float`, which may convert `len(x)` but not data."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (args and isinstance(args[0], Tracer) and args[0].value.weak):
            return self.target(*args, **kwargs)
        value = args[0].value
        if value.promotes_as is self.target:
            return args[0]
        return Tracer(replace(cast(value, self.target), weak=True), scalar=True)


def _interchangeable(*scalars: Value) -> bool:
    """`min` and `max` return an argument as it is, so its type must not depend on which."""
    dtype = common_dtype(*scalars)
    roomy = is_float(dtype) or dtype.itemsize >= 4

    def behaves_as_dtype(value: Value) -> bool:
        if not value.weak:
            return value.dtype == dtype
        return roomy and value.known is not None and bool(cast(value, dtype).known == value.known)

    return all(value.ndim == 0 and behaves_as_dtype(value) for value in scalars)


def _extreme(builtin: Callable[..., Any], beats: np.ufunc, exact: Any) -> Callable[..., Any]:
    def better(best: Operand, other: Operand) -> Any:
        sizes = as_length(best), as_length(other)
        if not holds_arrays([best, other]):
            return builtin(best, other)
        if None not in sizes:
            return size_of(exact(*sizes))
        if _interchangeable(value_of(best), value_of(other)):
            return as_array(np.where(beats(other, best), other, best))[()]
        return builtin(best, other)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        candidates = list(args[0]) if len(args) == 1 else list(args)
        if kwargs or not holds_arrays(candidates):
            return builtin(candidates, **kwargs)
        return functools.reduce(better, candidates)

    return extreme


class _Range(Intercepted):
    """`range(len(x))` can index, as `np.arange` does. A loop over it is refused."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(bound, Size) for bound in args):
            return call(np.arange, args, kwargs)
        return range(*args, **kwargs)


BUILTINS: dict[str, Any] = {
    "len": _len,
    "isinstance": _isinstance,
    "hasattr": _hasattr,
    "getattr": _getattr,
    "issubclass": lambda kind, classes: issubclass(original(kind), original(classes)),
    "type": _Type(type),
    "range": _Range(range),
    "int": _Number(int),
    "float": _Number(float),
    "min": _extreme(min, np.less, lengths.smaller),
    "max": _extreme(max, np.greater, lengths.larger),
}


class _Table:
    """A Python list or tuple of numbers, which a traced scalar can index."""

    plain: Any

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Tracer) or index.value.known is not None or index.ndim:
            return self.plain.__getitem__(self, index)
        numbers = self.plain(self)
        if len(set(map(type, numbers))) > 1:
            refuse("this list holds numbers of several types", "make it an array with np.array")
        entry = as_array(numbers)[index].value
        return Tracer(replace(entry, weak=value_of(numbers[0]).weak), scalar=True)


class ListTable(_Table, list[Any]):
    plain = list


class TupleTable(_Table, tuple[Any, ...]):
    plain = tuple


class Bracketed:
    """`np.r_`, `np.c_`, `np.mgrid` or `np.ogrid`, which take their arguments in brackets."""

    NAMES = ("r_", "c_", "mgrid", "ogrid")

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        bounds = [p.stop if isinstance(p, slice) else p for p in parts]
        if all(bound.value.known is not None for bound in bounds if isinstance(bound, Tracer)):
            return call(getattr(np, self.name).__getitem__, [key], {})
        if any(isinstance(part, str) for part in parts):
            refuse(f"np.{self.name} takes no directive here", "use np.concatenate")
        parts = tuple(_counted(part) if isinstance(part, slice) else part for part in parts)
        if self.name.endswith("grid"):
            grids = np.meshgrid(*parts, indexing="ij", sparse=self.name == "ogrid")
            return (
                grids[0] if len(grids) == 1 else grids if self.name == "ogrid" else np.stack(grids)
            )
        dtype = common_dtype(*map(value_of, parts))
        arrays = [np.atleast_1d(Tracer(cast(value_of(part), dtype))) for part in parts]
        if self.name == "r_":
            return np.concatenate(arrays)
        return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], axis=-1)


def _counted(part: slice) -> Any:
    return call(np.arange, [0 if part.start is None else part.start, part.stop, part.step or 1], {})
