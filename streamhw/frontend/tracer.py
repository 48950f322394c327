"""The tracer, which stands for a NumPy array during a trace, and the dispatch of calls on it.

A tracer's methods and Python's operators end in `call`, which finds the function in the registry
and wraps its results in new tracers.
"""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from streamhw.frontend import builder, indexing, layout, lengths, registry, values, views
from streamhw.frontend.context import (
    add_step,
    current,
    refuse,
    user_asks_class,
    user_line,
)
from streamhw.frontend.domains import Domain, length_node, never, require_length
from streamhw.frontend.lengths import LENGTH_BRANCH, MAX_REACH, Length, length, positive
from streamhw.frontend.registry import ENTRIES, Entry, name_of
from streamhw.frontend.text import ErrorSetting, OpaqueText, require_only_shown
from streamhw.frontend.values import Value, any_number, cast, note_number, noted_number
from streamhw.ir.nodes import Node

#: A traced array, a constant, or a nested list of them: whatever NumPy would take as an array.
Operand = Any

ON_BYTES = {np.frombuffer, np.ndarray.getfield, np.ndarray.tobytes, np.ndarray.view}
ATTRIBUTES: dict[str, Any] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}


class Proxy:
    """What stands for an array or a number in any trace, of a kernel or of a program."""

    __hash__: Any = None
    dtype: Any
    real_class: Any

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `match`, `singledispatch` and other modules' `isinstance` go by."""
        return self.real_class if user_asks_class(sys._getframe(1)) else type(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, args, kwargs)

    def __contains__(self, other: Operand) -> bool:
        return bool(np.any(self == other))

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()  # type: ignore[attr-defined]


class Tracer(Proxy):
    """Stands for an array or a scalar: a list of views into a storage.

    NumPy's calls on it go to `call`.
    """

    def __init__(self, value: Value, *, scalar: bool = False, contiguous: bool = False) -> None:
        self.storage = views.Storage(value)
        self.views: list[views.View] = []
        #: A NumPy scalar, which cannot be changed in place.
        self.scalar = scalar
        #: Known to be in C order without gaps, so that reshaping it gives a view.
        self.contiguous = contiguous
        self._seen = (value, value)

    @property
    def value(self) -> Value:
        if self.storage.in_doubt:
            refuse(
                "this array may or may not share memory with one that was changed in place",
                "take a .copy() before reshaping or before the change",
            )
        if self._seen[0] is not self.storage.value:
            self._seen = (self.storage.value, views.read(self.storage.value, self.views))
        return self._seen[1]

    def through(self, *chain: views.View, contiguous: bool = False) -> "Tracer":
        view = Tracer(views.read(self.value, list(chain)), contiguous=contiguous)
        if not self.scalar:
            view.storage, view.views = self.storage, [*self.views, *chain]
            view._seen = (self.storage.value, view._seen[1])
        return view

    def may_alias(self, value: Value) -> "Tracer":
        """An array that NumPy may give as a view of this one or as a copy."""
        alias = Tracer(value)
        argument = self.storage.argument
        alias.storage.read_only = (
            views.changing_an_argument(argument) if argument else self.storage.read_only
        )
        for memory in (self.storage, *self.storage.aliases):
            memory.aliases.add(alias.storage)
            alias.storage.aliases.add(memory)
        return alias

    def store(self, new: Operand, *chain: views.View) -> None:
        if self.scalar:
            raise TypeError("a NumPy scalar cannot be changed in place")
        if self.storage.read_only:
            refuse(*self.storage.read_only)
        path = [*self.views, *chain] or [views.Moved(lambda array: array)]
        part = cast(value_of(new), self.value.dtype)
        self.storage.value = views.written(self.storage.value, path, part)
        self.storage.first_change = self.storage.first_change or user_line()
        for alias in self.storage.aliases:
            alias.in_doubt = True

    def __getitem__(self, key: Any) -> Any:
        entries = _entries(key)
        result = self.through(*indexing.views_for(self.value, entries))
        if result.ndim == 0 and not any(entry is Ellipsis for entry in entries):
            return wrap(result.value)
        return result if _is_basic(entries) else Tracer(result.value)

    def __setitem__(self, key: Any, new: Operand) -> None:
        if is_python_data(new) or _is_basic(_entries(key)):
            require_scalars_fit(new, self.dtype)
        self.store(new, *self.views_for(key))

    def views_for(self, key: Any) -> list[views.View]:
        return indexing.views_for(self.value, _entries(key))

    @property
    def dtype(self) -> values.DType:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return np.shape(self)

    @property
    def size(self) -> Any:
        return np.size(self)

    @property
    def real_class(self) -> type:
        """The class of what this stands for."""
        value = self._seen[1]
        if value.weak:
            return value.promotes_as
        return value.dtype.type if self.scalar else np.ndarray

    def __dir__(self) -> list[str]:
        return dir(self.real_class)

    def __getattr__(self, name: str) -> Any:
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if inspect.ismethoddescriptor(getattr(np.ndarray, name)):
            return lambda *args, **kwargs: call(getattr(np.ndarray, name), (self, *args), kwargs)
        if self.value.known is None:
            refuse(f"x.{name} is not supported", "use the array's shape, indexing and reshape")
        return getattr(np.asarray(self), name)

    def __setattr__(self, name: str, new: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name).store(new)
        elif hasattr(np.ndarray, name):
            refuse(f"x.{name} cannot be assigned to", "make a new array, as with x.reshape")
        else:
            super().__setattr__(name, new)

    def _known(self, problem: str, instead: str) -> Any:
        if self.value.known is None:
            refuse(problem, instead)
        return self.value.known

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        data = self._known(
            "this hands an array to code that cannot be traced",
            "use the supported NumPy (docs/language.md), and make constant tables with np.array",
        )
        data = np.array(data, dtype)
        data.flags.writeable = bool(copy)
        return data

    def __bool__(self) -> bool:
        return bool(
            self._known(
                "the kernel branches on data (if, while, and, or, not, assert, min or max)",
                "choose with np.where(condition, a, b), combine conditions with & | ~, and use "
                "np.minimum and np.maximum",
            )
        )

    def _number(self) -> Any:
        return self._known(
            "a Python number is needed here, but this value is not known until the call",
            "keep it an array: x.astype(np.float32) or x.astype(np.int32) for float(x) and "
            "int(x), np.sqrt for math.sqrt, and constants for sizes and loop bounds",
        )

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __round__(self, digits: int | None = None) -> NoReturn:
        refuse("Python's round() is not supported on arrays", "use np.round")

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of unsized object")
        if self.value.axis == 0:
            refuse(
                "a Python loop or list cannot run over the stream, whose length is not known",
                "write it on whole arrays (x.sum(), x.max(), x[1:] - x[:-1]), or carry state from "
                "item to item with streamhw.scan",
            )
        return self.value.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __copy__(self) -> "Tracer":
        return Tracer(self.value, scalar=self.scalar, contiguous=self.contiguous)

    def _description(self) -> str:
        return f"<traced {self.dtype} array of shape {self.value.describe()}>"

    def _as_text(self, write: Callable[[Any], str]) -> str:
        known = self.value.known
        if known is None:
            require_only_shown()
            return OpaqueText(self._description())
        return write(known.item() if self.value.weak else known[()] if self.scalar else known)

    def __repr__(self) -> str:
        return self._as_text(repr)

    def __str__(self) -> str:
        return self._as_text(str)

    def __format__(self, spec: str) -> str:
        return self._as_text(lambda known: format(known, spec))


class Size(Tracer):
    """A Python integer or truth value that depends on the stream's length.

    It may stand in shapes and slices. As a number, the hardware computes it for each call.
    """

    def __init__(
        self, size: Length | Node, dtype: DTypeLike | None = None, domain: Domain | None = None
    ) -> None:
        node, known = (length_node(size), size) if isinstance(size, Length) else (size, None)
        value = Value(np.dtype(np.int64), (node,), weak=True)
        value = value if dtype is None else cast(value, dtype)
        super().__init__(replace(value, length=known), scalar=True)
        #: The axis that this is the length of.
        self.domain = domain

    def __bool__(self) -> bool:
        """Takes the branch that long streams take. `dry_run` decides whether that is sound."""
        size = self.value.length
        if size is None:
            return super().__bool__()
        truth = positive(abs(size))
        eventual = truth.eventual
        if eventual is None:
            refuse(*LENGTH_BRANCH)
        other_way = abs(truth - eventual)
        if not never(other_way):
            current().branches.append((other_way, user_line()))
        return bool(eventual)

    def _number(self) -> Any:
        refuse(
            "a Python integer is needed here, but the stream's length is not known until the call",
            "len(x) may stand in shapes, slices and NumPy's arithmetic; write a loop over the "
            "items on whole arrays, or with streamhw.scan",
        )

    @property
    def real_class(self) -> type:
        return bool if self.dtype == bool else super().real_class

    def _description(self) -> str:
        return str(self.value.length or "a filter's count")


def size_of(size: Length | Node, domain: Domain | None = None) -> Any:
    if isinstance(size, Length) and size.constant is not None and domain is None:
        return size.constant
    return Size(size, domain=domain)


def as_length(number: Operand) -> Length | None:
    if isinstance(number, Tracer):
        return number.value.length
    is_count = isinstance(number, int | np.integer) and abs(int(number)) < 1 << 40
    return length(int(number)) if is_count else None


def _entries(key: Any) -> list[Any]:
    def bound(entry: Any) -> Any:
        if isinstance(entry, Tracer) and entry.value.known is None:
            return entry.value
        return None if entry is None else operator.index(entry)

    def converted(entry: Any) -> Any:
        if entry is None or entry is Ellipsis:
            return entry
        if isinstance(entry, slice):
            return slice(bound(entry.start), bound(entry.stop), bound(entry.step))
        if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
            return int(entry)
        return value_of(entry)

    return [converted(entry) for entry in (key if isinstance(key, tuple) else (key,))]


def _is_basic(entries: list[Any]) -> bool:
    indices = (entry for entry in entries if isinstance(entry, Value))
    return all(index.ndim == 0 and index.dtype.kind != "b" for index in indices)


def is_python_data(operand: Operand) -> bool:
    """Apart from a number that was passed for a `Param`, which the call checks."""
    if isinstance(operand, Tracer):
        return operand.value.weak and not noted_number(operand.value)
    return isinstance(operand, list | tuple)


def require_scalars_fit(operand: Operand, dtype: values.DType) -> None:
    """Where NumPy stores element by element, it checks scalars. It only casts arrays."""
    if isinstance(operand, list | tuple):
        for each in operand:
            require_scalars_fit(each, dtype)
    elif isinstance(operand, Tracer) and operand.scalar:
        values.require_storable(operand.value, dtype)


def holds_arrays(operand: Operand) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(holds_arrays, operand))
    return isinstance(operand, Tracer)


def value_of(operand: Operand) -> Value:
    if isinstance(operand, Tracer):
        return operand.value
    if isinstance(operand, Value):
        return operand
    if not holds_arrays(operand):
        return values.constant(operand)
    rows = [replace(row, weak=False) for row in map(value_of, operand)]
    if all(row.known is not None for row in rows):
        return values.constant([row.known for row in rows])
    return layout.stacked(rows)


def as_array(operand: Operand) -> Any:
    """`np.asarray`, but a Python number stays weak."""
    if dialect := current().dialect:
        return dialect.as_array(operand)
    return operand if isinstance(operand, Tracer) else Tracer(value_of(operand))


def wrap(value: Value, contiguous: bool = False) -> Any:
    """A new array, or as NumPy gives for no axes, a scalar."""
    if value.ndim == 0 and value.known is not None:
        return value.known[()]
    return Tracer(value, scalar=value.ndim == 0, contiguous=contiguous or value.ndim == 1)


def require_never(failed: Operand, message: str, error: type[Exception] = ValueError) -> None:
    """Raises now if the condition is a constant, and otherwise at the call."""
    if dialect := current().dialect:
        return dialect.require_never(failed, message, error)
    value = value_of(failed)
    if value.length is not None:
        require_length(value.length, message, error)
    elif value.known is None:
        value.check_never(value.node, message, error)
    elif value.known.any():
        raise error(message)


class Intercepted:
    """Stands for a library's function or scalar type, so that the tracer sees its calls."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self.target, args, kwargs)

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


def _arrays_in(things: Any) -> Iterator[Tracer]:
    for thing in things:
        if isinstance(thing, Tracer):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from _arrays_in(thing)


def dispatch(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    dialect = current().dialect
    return (dialect.call if dialect else call)(function, args, kwargs)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args = [original(argument) for argument in args]
    kwargs = {name: original(argument) for name, argument in kwargs.items()}
    arrays = list(_arrays_in([*args, *kwargs.values()]))
    if function in ON_BYTES:
        values.require_own_bytes(*(array.dtype for array in arrays))
    if function in (np.geterr, np.seterr):
        return {kind: ErrorSetting(mode) for kind, mode in function(*args, **kwargs).items()}
    entry = ENTRIES.get(function)
    gives_view = entry is not None and entry.views and bool(args) and isinstance(args[0], Tracer)
    if not gives_view and all(array.value.known is not None for array in arrays):
        return _call_on_constants(function, args, kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        entry, args = ENTRIES[np.generic], [function, *args]
    if entry is None:
        registry.refuse_unknown(function)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs["out"] = args[: function.nin], tuple(args[function.nin :])
    contiguous = all(array.contiguous or array.ndim < 2 for array in arrays)
    out = kwargs.pop("out", None)
    if out is None:
        return _wrapped(registry.run(function, entry, args, kwargs), contiguous)
    return _call_into(out if isinstance(out, tuple) else (out,), function, entry, args, kwargs)


def _wrapped(result: Any, contiguous: bool) -> Any:
    if isinstance(result, Value):
        return wrap(result, contiguous)
    if type(result) in (tuple, list):
        return type(result)(_wrapped(each, contiguous) for each in result)
    return result


def _call_into(
    outs: tuple[Any, ...], function: Any, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if not all(isinstance(out, Tracer) for out in outs):
        refuse(
            "this changes an array that was made by code that cannot be traced",
            "make the array with np.array(...) first, or assign the result to a name",
        )
    elementwise = isinstance(function, np.ufunc) or function in (np.clip, np.ndarray.clip)
    where = kwargs.pop("where", True) if elementwise else True
    results = _wrapped(registry.run(function, entry, args, kwargs), False)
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
    copies: dict[int, tuple[Tracer, Any]] = {}

    def plain(thing: Any) -> Any:
        if type(thing) in (list, tuple):
            return type(thing)(map(plain, thing))
        if not isinstance(thing, Tracer):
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
                return array.may_alias(values.constant(result))
        return Tracer(values.constant(result), contiguous=result.flags.c_contiguous)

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


def _python_operator(ufunc: np.ufunc, operands: Sequence[Operand]) -> Any:
    """A Python operator. Between Python numbers it gives a Python number; otherwise, the ufunc."""
    if not all(isinstance(o, int | float | complex | np.integer | Tracer) for o in operands):
        return ufunc(*operands)
    given = [value_of(operand) for operand in operands]
    if any(map(noted_number, given)):
        if any(type(operand) is bool for operand in operands):
            current().python_operations.append(user_line())  # We would take it for NumPy's bool.
        elif (result := _on_arguments(ufunc, given)) is not None:
            return result
    weak = all(value.weak for value in given)
    squares = ufunc is np.power and type(operands[1]) is int and operands[1] == 2
    if squares and given[0].dtype == bool and given[0].ndim:
        return np.square(operands[0])  # NumPy's shortcut, which has a dtype of its own
    sizes = [size for size in map(as_length, operands) if size is not None]
    if len(sizes) == len(operands) and all(v.weak or v.dtype == np.int64 for v in given):
        if ufunc in lengths.COMPARISONS:
            truth = lengths.COMPARISONS[ufunc](sizes[0] - sizes[1])
            return Size(truth, bool) if truth.constant is None else bool(truth.constant)
        exact = lengths.after_ufunc(ufunc, *sizes)
        if exact is not None:
            return size_of(exact) if weak else Size(exact, np.int64)
    if not weak:
        return ufunc(*operands)
    if ufunc in (np.equal, np.not_equal) and given[0].parts == given[1].parts:
        return ufunc is np.equal
    if ufunc is np.divmod:
        return operands[0] // operands[1], operands[0] % operands[1]
    _raise_as_python_does(ufunc, operands, given)
    result = ufunc(*operands).value
    if result.dtype.kind == "i" or ufunc is np.power:
        current().python_operations.append(user_line())
    return Tracer(replace(result, weak=result.dtype.kind != "b"), scalar=True)


def _on_arguments(ufunc: np.ufunc, given: list[Value]) -> Tracer | None:
    """Arithmetic on Python numbers that were passed for `Param`s becomes a step."""
    named, declared = list[Any](), list[Any]()
    for value in given:
        if noted := noted_number(value):
            operand, as_declared = noted
            named.append(operand)
            declared.append(Tracer(as_declared, scalar=True))
            continue
        number = value.known.item() if value.weak and value.known is not None else None
        if not (type(number) is int or (type(number) is float and math.isfinite(number))):
            return None
        named.append(number)
        declared.append(number)
    if ufunc in (np.divmod, np.matmul):
        return None
    as_declared, place = value_of(ufunc(*declared)), len(current().steps)
    add_step({"operator": ufunc.__name__, "operands": named})
    kind = _python_type(ufunc, {value.dtype.kind for value in given})
    if kind is bool:
        add_step({"convert": [place], "dtype": "bool"})
    result = replace(as_declared) if kind is bool else any_number(kind, f"step {place}")
    note_number(result, [place], as_declared)
    return Tracer(result, scalar=True)


def _python_type(ufunc: np.ufunc, kinds: set[str]) -> type:
    bitwise = ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    if ufunc in lengths.COMPARISONS or (bitwise and kinds == {"b"}):
        return bool
    if "c" in kinds and ufunc is not np.absolute:
        return complex
    return float if kinds & {"c", "f"} or ufunc is np.divide else int


def _raise_as_python_does(ufunc: np.ufunc, operands: Sequence[Operand], given: list[Value]) -> None:
    if ufunc in (np.divide, np.floor_divide, np.remainder) and given[1].known is None:
        divisor = given[1]
        if divisor.length is not None:
            require_length(
                length(1) - positive(abs(divisor.length)), "division by zero", ZeroDivisionError
            )
        else:
            zero = builder.apply("not", cast(divisor, bool).node)
            divisor.check_never(zero, "division by zero", ZeroDivisionError)
    if ufunc is np.multiply and any(isinstance(operand, Size) for operand in operands):
        if any(isinstance(operand, int) and abs(operand) <= MAX_REACH for operand in operands):
            return  # a count has 32 bits, so there is room
    grows = ufunc in (np.multiply, np.power, np.left_shift)
    if grows and all(value.dtype.kind == "i" for value in given):
        a, b = (np.float32(1) * operand for operand in operands)
        rough = a * np.exp2(b) if ufunc is np.left_shift else ufunc(a, b)
        too_large = value_of(abs(rough) >= 2.0**62).node
        given[0].check_never(too_large, "an integer grew past 62 bits", OverflowError)


def _is_half_root(base: Operand, exponent: Operand) -> bool:
    """NumPy's `x ** 0.5` is a square root even for float16, where np.power is not."""
    return (
        type(exponent) is float and exponent == 0.5 and base.dtype == np.float16 and base.ndim > 0
    )


def _define_operators(name: str, ufunc: np.ufunc, reflects: bool = True) -> None:
    def operate(*operands: Operand) -> Any:
        if any(operand is None or isinstance(operand, str) for operand in operands):
            return NotImplemented
        if ufunc is np.power and _is_half_root(*operands):
            return np.sqrt(operands[0])
        return _python_operator(ufunc, operands)

    def in_place(self: Tracer, other: Operand) -> Any:
        return operate(self, other) if self.scalar else ufunc(self, other, out=self)

    methods: dict[str, Callable[..., Any]] = {name: operate}
    if reflects:
        methods |= {f"r{name}": lambda self, other: operate(other, self), f"i{name}": in_place}
    for method, function in methods.items():
        setattr(Tracer, f"__{method}__", function)


for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "matmul": np.matmul,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}.items():
    _define_operators(_name, _ufunc)

for _name, _ufunc in {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}.items():
    _define_operators(_name, _ufunc, reflects=False)
