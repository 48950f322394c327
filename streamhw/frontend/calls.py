"""Every call of a library function during a trace comes here."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from streamhw.frontend import values
from streamhw.frontend.arrays import Array, ErrorSetting, as_array, wrap
from streamhw.frontend.recording import refuse
from streamhw.frontend.registry import ADVICE, ENTRIES, Entry, name_of
from streamhw.frontend.values import Value

_ON_BYTES = {np.frombuffer, np.ndarray.getfield, np.ndarray.tobytes, np.ndarray.view}


class Intercepted:
    """Stands for a library's function or scalar type, so that the tracer sees its calls."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self.target, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self.target, type):
            return np.dtype(self.target)  # how NumPy learns which dtype a foreign object means
        if name.startswith("__array"):
            raise AttributeError(name)
        found = getattr(self.target, name)
        return Intercepted(found) if callable(found) and not name.startswith("_") else found

    def __eq__(self, other: object) -> bool:
        return bool(self.target == original(other))

    def __hash__(self) -> int:
        return hash(self.target)

    def __or__(self, other: Any) -> Any:
        return self.target | original(other)

    def __ror__(self, other: Any) -> Any:
        return original(other) | self.target

    def __repr__(self) -> str:
        return repr(self.target)


def original(thing: Any) -> Any:
    if type(thing) is tuple:
        return tuple(map(original, thing))
    return thing.target if isinstance(thing, Intercepted) else thing


def _arrays_in(things: Any) -> Iterator[Array]:
    for thing in things:
        if isinstance(thing, Array):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from _arrays_in(thing)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args = [original(argument) for argument in args]
    kwargs = {name: original(argument) for name, argument in kwargs.items()}
    arrays = list(_arrays_in([*args, *kwargs.values()]))
    if function in _ON_BYTES:
        values.require_own_bytes(*(array.dtype for array in arrays))
    if function in (np.geterr, np.seterr):
        return {kind: ErrorSetting(mode) for kind, mode in function(*args, **kwargs).items()}
    entry = ENTRIES.get(function)
    gives_view = entry is not None and entry.views and bool(args) and isinstance(args[0], Array)
    if not gives_view and all(array.value.known is not None for array in arrays):
        return _call_on_constants(function, args, kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        entry, args = ENTRIES[np.generic], [function, *args]
    if entry is None:
        _refuse_unknown(function)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs["out"] = args[: function.nin], tuple(args[function.nin :])
    contiguous = all(array.contiguous or array.ndim < 2 for array in arrays)
    out = kwargs.pop("out", None)
    if out is None:
        return _wrapped(_run(function, entry, args, kwargs), contiguous)
    return _call_into(out if isinstance(out, tuple) else (out,), function, entry, args, kwargs)


def _refuse_unknown(function: Any) -> NoReturn:
    problem, instead = ADVICE.get(
        function,
        (
            "is not supported",
            "write it with the supported NumPy (docs/language.md), look it up in a table, "
            "or call it outside the kernel",
        ),
    )
    refuse(f"{name_of(function)} {problem}", instead)


def _run(function: Any, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    kwargs = {name: value for name, value in kwargs.items() if value is not np._NoValue}
    try:
        entry.signature.bind(*args, **kwargs)
    except TypeError as error:
        supported = ", ".join(entry.signature.parameters)
        refuse(
            f"this call of {name_of(function)} is not supported: {error}",
            f"use only these arguments: {supported}",
        )
    return entry.implementation(*args, **kwargs)


def _wrapped(result: Any, contiguous: bool) -> Any:
    if isinstance(result, Value):
        return wrap(result, contiguous)
    if type(result) in (tuple, list):
        return type(result)(_wrapped(each, contiguous) for each in result)
    return result


def _call_into(
    outs: tuple[Any, ...], function: Any, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if not all(isinstance(out, Array) for out in outs):
        refuse(
            "this changes an array that was made by code that cannot be traced",
            "make the array with np.array(...) first, or assign the result to a name",
        )
    elementwise = isinstance(function, np.ufunc) or function in (np.clip, np.ndarray.clip)
    where = kwargs.pop("where", True) if elementwise else True
    results = _wrapped(_run(function, entry, args, kwargs), False)
    for out, result in zip(outs, results if len(outs) > 1 else [results], strict=True):
        result = as_array(result)
        casting: Any = kwargs.get("casting", "same_kind") if elementwise else "no"
        if not np.can_cast(result.dtype, out.dtype, casting):
            refuse(
                f"the {result.dtype} result of {name_of(function)} cannot be stored as {out.dtype}",
                "assign the result to a name, or convert it with astype",
            )
        out.store(result if where is True else np.where(where, result.astype(out.dtype), out))
    return outs if len(outs) > 1 else outs[0]


def _call_on_constants(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs the real function on copies, and takes over its results and its changes."""
    copies: dict[int, tuple[Array, Any]] = {}

    def plain(thing: Any) -> Any:
        if type(thing) in (list, tuple):
            return type(thing)(map(plain, thing))
        if not isinstance(thing, Array):
            return thing
        if thing.value.weak:
            return np.asarray(thing).item()
        return copies.setdefault(id(thing), (thing, np.array(thing)))[1]

    def traced(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return getattr(type(result), "_make", type(result))(map(traced, result))
        if not is_numeric_array(result):
            return result
        for array, copy in copies.values():
            if result is copy:
                return array
            if np.may_share_memory(result, copy):
                return array.twin(values.constant(result))
        return Array(values.constant(result), contiguous=result.flags.c_contiguous)

    result = function(*plain(list(args)), **{name: plain(v) for name, v in kwargs.items()})
    for array, copy in copies.values():
        if copy.tobytes() != np.asarray(array).tobytes():
            array.store(copy)
    return traced(result)


def is_numeric_array(thing: Any) -> bool:
    return (
        type(thing) in (np.ndarray, np.memmap)
        and thing.dtype.kind in "biufcV"
        and not thing.dtype.names
    )
