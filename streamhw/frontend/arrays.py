"""The object that stands for a NumPy array while a kernel is traced."""

import dis
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakSet

import numpy as np

from streamhw.frontend import indexing, layout, values, views
from streamhw.frontend.recording import (
    USER_CODE,
    current,
    is_library,
    is_tracing,
    refuse,
    user_line,
)
from streamhw.frontend.values import Value, cast
from streamhw.util.errors import SourceLine

#: A traced array, a constant, or a nested list of them: whatever NumPy would take as an array.
Operand = Any

_ATTRIBUTES: dict[str, Any] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}


class Memory:
    """What an array and its views share."""

    def __init__(self, value: Value) -> None:
        self.value = value
        #: Why it may not be written, and what to write instead.
        self.read_only: tuple[str, str] | None = None
        #: Memory that NumPy may or may not share with this, depending on strides.
        self.twins: WeakSet[Memory] = WeakSet()
        self.in_doubt = False
        #: The kernel's argument that this is, if any.
        self.argument = ""
        self.first_change: SourceLine | None = None


def changing_an_argument(name: str) -> tuple[str, str]:
    return (
        f"this changes the argument {name} in place, but the change would not reach the caller",
        f"return {name} itself, or work on a copy: {name} = {name}.copy()",
    )


class _Description(str):
    """What `str` gives for data that are not yet known. It can be printed, but not examined."""

    _refusal = (
        "this examines an array's text, but its values are not known until the call",
        "compare the values themselves, and choose with np.where",
    )

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_") and name not in ("encode", "format"):
            _refuse_examining(self, sys._getframe(1))
        return super().__getattribute__(name)

    def __str__(self) -> str:
        return self


class ErrorSetting(_Description):
    """What `np.geterr` gives. It can be restored, but not examined."""

    _refusal = (
        "this examines NumPy's error settings, which are not known until the call",
        "make the choice outside the kernel, and pass it as a Param",
    )


def _refuse_examining(text: _Description, frame: FrameType) -> None:
    if is_tracing() and USER_CODE in frame.f_globals:
        refuse(*text._refusal)


def _require_only_shown() -> None:
    """Joined with other text, a description is a plain `str`. So we read the user's bytecode.

    The expression that makes the text, and the variables that take it, may not be compared.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and USER_CODE not in frame.f_globals:
        frame = frame.f_back
    if frame is None or not is_tracing():
        return
    code = [each for each in dis.get_instructions(frame.f_code) if _span(each)]
    texts = [each for each in code if each.offset <= frame.f_lasti][-1:]
    for text in texts:
        rest = [each for each in code if each.offset > text.offset]
        users = [each for each in rest if _encloses(each, text)]
        if any(each.opname in ("COMPARE_OP", "CONTAINS_OP") for each in users):
            refuse(*_Description._refusal)
        last = (users or [text])[-1]
        after = next((each for each in rest if each.offset > last.offset), None)
        is_joined = all(each.opname.startswith(("BUILD_", "BINARY_OP", "FORMAT")) for each in users)
        if is_joined and after and after.opname.startswith("STORE_FAST"):
            uses = (each for each in rest if each.offset > after.offset)
            for each in (each for each in uses if each.argval == after.argval):
                if each.opname.startswith("STORE_FAST"):
                    break
                if each.opname.startswith("LOAD_FAST") and each not in texts:
                    texts.append(each)


def _span(instruction: dis.Instruction) -> Any:
    at = instruction.positions
    return (
        at and None not in at and ((at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
    )


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    return bool(_span(outer)[0] <= _span(inner)[0] and _span(inner)[1] <= _span(outer)[1])


def _examining(name: str) -> Callable[..., Any]:
    def method(self: _Description, *args: Any) -> Any:
        _refuse_examining(self, sys._getframe(1))
        return getattr(str, name)(self, *args)

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "len", "iter", "getitem", "contains"):
    setattr(_Description, f"__{_name}__", _examining(f"__{_name}__"))


class Array:
    """A view, through a chain of views, of a memory. NumPy's calls on it go to `calls.call`."""

    __hash__: Any = None

    def __init__(self, value: Value, *, scalar: bool = False, contiguous: bool = False) -> None:
        self.memory = Memory(value)
        self.chain: list[views.View] = []
        #: A NumPy scalar, which cannot be changed in place.
        self.scalar = scalar
        #: Known to be in C order without gaps, so that reshaping it gives a view.
        self.contiguous = contiguous
        self._seen = (value, value)

    @property
    def value(self) -> Value:
        if self.memory.in_doubt:
            refuse(
                "this array may or may not share memory with one that was changed in place",
                "take a .copy() before reshaping or before the change",
            )
        if self._seen[0] is not self.memory.value:
            self._seen = (self.memory.value, _read(self.memory.value, self.chain))
        return self._seen[1]

    def through(self, *chain: views.View, contiguous: bool = False) -> "Array":
        view = Array(_read(self.value, list(chain)), contiguous=contiguous)
        if not self.scalar:
            view.memory, view.chain = self.memory, [*self.chain, *chain]
            view._seen = (self.memory.value, view._seen[1])
        return view

    def twin(self, value: Value) -> "Array":
        """An array that NumPy may give as a view of this one or as a copy."""
        twin = Array(value)
        argument = self.memory.argument
        twin.memory.read_only = (
            changing_an_argument(argument) if argument else self.memory.read_only
        )
        for memory in (self.memory, *self.memory.twins):
            memory.twins.add(twin.memory)
            twin.memory.twins.add(memory)
        return twin

    def store(self, new: Operand, *chain: views.View) -> None:
        if self.scalar:
            raise TypeError("a NumPy scalar cannot be changed in place")
        if self.memory.read_only:
            refuse(*self.memory.read_only)
        path = [*self.chain, *chain] or [views.Moved(lambda array: array)]
        part = cast(value_of(new), self.value.dtype)
        self.memory.value = _written(self.memory.value, path, part)
        self.memory.first_change = self.memory.first_change or user_line()
        for twin in self.memory.twins:
            twin.in_doubt = True

    def __getitem__(self, key: Any) -> Any:
        entries = _entries(key)
        result = self.through(*indexing.views_for(self.value, entries))
        if result.ndim == 0 and not any(entry is Ellipsis for entry in entries):
            return wrap(result.value)
        return result if _is_basic(entries) else Array(result.value)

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
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def real_class(self) -> type:
        """The class of what this stands for."""
        value = self._seen[1]
        if value.weak:
            return value.promotes_as
        return value.dtype.type if self.scalar else np.ndarray

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `match`, `singledispatch` and other modules' `isinstance` go by."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_globals.get("__name__") == "abc":
            frame = frame.f_back
        is_users = frame is not None and not is_library(frame) and is_tracing()
        return self.real_class if is_users else type(self)

    def __dir__(self) -> list[str]:
        return dir(self.real_class)

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name](self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if inspect.ismethoddescriptor(getattr(np.ndarray, name)):
            return lambda *args, **kwargs: _call(getattr(np.ndarray, name), (self, *args), kwargs)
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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, args, kwargs)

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
                "np.minimum and np.maximum; if the choice depends on the whole stream, split the "
                "kernel in two and pass the choice as a Param",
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

    def __contains__(self, other: Operand) -> bool:
        return bool(np.any(self == other))

    def __copy__(self) -> "Array":
        return Array(self.value, scalar=self.scalar, contiguous=self.contiguous)

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.__copy__()

    def _description(self) -> str:
        return f"<traced {self.dtype} array of shape {self.value.describe()}>"

    def _as_text(self, write: Callable[[Any], str]) -> str:
        known = self.value.known
        if known is None:
            _require_only_shown()
            return _Description(self._description())
        return write(known.item() if self.value.weak else known[()] if self.scalar else known)

    def __repr__(self) -> str:
        return self._as_text(repr)

    def __str__(self) -> str:
        return self._as_text(str)

    def __format__(self, spec: str) -> str:
        return self._as_text(lambda known: format(known, spec))


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    from streamhw.frontend.calls import call  # which makes arrays, and so imports this module

    return call(function, args, kwargs)


def _read(value: Value, chain: list[views.View]) -> Value:
    return functools.reduce(lambda whole, view: view.get(whole), chain, value)


def _written(whole: Value, chain: list[views.View], part: Value) -> Value:
    view, *rest = chain
    return view.put(whole, _written(view.get(whole), rest, part) if rest else part)


def _entries(key: Any) -> list[Any]:
    def bound(entry: Any) -> Any:
        if isinstance(entry, Array) and entry.value.known is None:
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
    if isinstance(operand, Array):
        return operand.value.weak and operand.value.identity not in current().numbers
    return isinstance(operand, list | tuple)


def require_scalars_fit(operand: Operand, dtype: values.DType) -> None:
    """Where NumPy stores element by element, it checks scalars. It only casts arrays."""
    if isinstance(operand, list | tuple):
        for each in operand:
            require_scalars_fit(each, dtype)
    elif isinstance(operand, Array) and operand.scalar:
        values.require_storable(operand.value, dtype)


def holds_arrays(operand: Operand) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(holds_arrays, operand))
    return isinstance(operand, Array)


def value_of(operand: Operand) -> Value:
    if isinstance(operand, Array):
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
    return operand if isinstance(operand, Array) else Array(value_of(operand))


def wrap(value: Value, contiguous: bool = False) -> Any:
    """A new array, or as NumPy gives for no axes, a scalar."""
    if value.ndim == 0 and value.known is not None:
        return value.known[()]
    return Array(value, scalar=value.ndim == 0, contiguous=contiguous or value.ndim == 1)


def require_never(failed: Operand, message: str, error: type[Exception] = ValueError) -> None:
    """Raises now if the condition is a constant, and otherwise at the call."""
    value = value_of(failed)
    if value.known is None:
        value.check_never(value.node, message, error)
    elif value.known.any():
        raise error(message)


def _is_half_root(base: Operand, exponent: Operand) -> bool:
    """NumPy's `x ** 0.5` is a square root even for float16, where np.power is not."""
    return (
        type(exponent) is float and exponent == 0.5 and base.dtype == np.float16 and base.ndim > 0
    )


def _define_operators(name: str, ufunc: np.ufunc, reflects: bool = True) -> None:
    def operate(*operands: Operand) -> Any:
        from streamhw.frontend.sizes import python_arithmetic

        if any(operand is None or isinstance(operand, str) for operand in operands):
            return NotImplemented
        if ufunc is np.power and _is_half_root(*operands):
            return np.sqrt(operands[0])
        return python_arithmetic(ufunc, operands)

    def in_place(self: Array, other: Operand) -> Any:
        return operate(self, other) if self.scalar else ufunc(self, other, out=self)

    methods: dict[str, Callable[..., Any]] = {name: operate}
    if reflects:
        methods |= {f"r{name}": lambda self, other: operate(other, self), f"i{name}": in_place}
    for method, function in methods.items():
        setattr(Array, f"__{method}__", function)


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
