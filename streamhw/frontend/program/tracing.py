"""Runs a plain function on tracers, and collects the program."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from streamhw.frontend import context, exceptions, library, scope
from streamhw.frontend.context import Dialect, TraceContext, refuse
from streamhw.frontend.declarations import Kernel
from streamhw.frontend.program import library as program_library
from streamhw.frontend.program import nests, python, scalars, source, views
from streamhw.frontend.program.control import Retrace
from streamhw.frontend.program.library.recurrences import scan
from streamhw.frontend.program.state import ProgramContext, state
from streamhw.frontend.program.tracers import FUNCTIONS, Array, Scalar, call
from streamhw.frontend.tracer import Intercepted, is_numeric_array
from streamhw.frontend.tracing import as_refusal
from streamhw.frontend.values import Value, type_of
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Index, Variable, index
from streamhw.operators.scalars import INT64, IntType
from streamhw.runtime.trees import Structure, flattened, rebuilt
from streamhw.util import hooks
from streamhw.util.errors import InputError, KernelError, SourceLine
from streamhw.util.names import identifier

#: Of a Python integer that stands in a length, an index or a loop's count, if its example fits.
SIZE = IntType(32, signed=True)
_CAPTURED = (
    "this changes an array that lives outside the program, and would carry over between calls",
    "pass it as an argument, or work on a .copy()",
)


@dataclass(frozen=True)
class Trace:
    program: s.Program
    signature: inspect.Signature
    #: How the program's arguments make up the function's, and its results what that returns.
    arguments: Structure
    returned: Structure

    def leaves(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The program's arguments for a call of the function."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return flattened(dict(bound.arguments))[1]

    @property
    def call(self) -> dict[str, Any]:
        """For the description of its driver."""
        parameters = [
            {"name": each.name, "kind": each.kind.name}
            | ({} if each.default is each.empty else {"default": each.default})
            for each in self.signature.parameters.values()
        ]
        return {
            "call": {"parameters": parameters, "given": self.arguments, "returned": self.returned}
        }


def trace_program(function: Callable[..., Any], inputs: Sequence[Any] | Mapping[str, Any]) -> Trace:
    """`inputs` are arguments for one call. Raises `KernelError` for what cannot be built right."""
    function = function.function if isinstance(function, Kernel) else function
    signature = inspect.signature(function)
    try:
        bound = signature.bind(**inputs) if isinstance(inputs, Mapping) else signature.bind(*inputs)
    except TypeError as error:
        raise InputError(
            f"the inputs do not suit {function_name(function)}{signature}: {error}"
        ) from None
    bound.apply_defaults()
    structure, leaves = flattened(dict(bound.arguments))
    wanted: set[Hashable] = set()
    narrow = {n for n, v in leaves.items() if type(v) is int and SIZE.min <= v <= SIZE.max}
    while True:
        try:
            program, returned = _traced(function, bound, structure, leaves, narrow, wanted)
        except Retrace:
            continue
        sizes = _sizes(program)
        unused = {n for n in narrow if sizes.isdisjoint(s.variables_in(program.arguments[n].parts))}  # type: ignore[union-attr]
        if not unused:
            return Trace(program, signature, structure, returned)
        narrow -= unused


def function_name(function: Any) -> str:
    return getattr(function, "__name__", None) or function_name(
        getattr(function, "func", type(function))
    )


def _traced(
    function: Callable[..., Any],
    bound: inspect.BoundArguments,
    structure: Structure,
    leaves: Mapping[str, Any],
    narrow: set[str],
    wanted: set[Hashable],
) -> tuple[s.Program, Structure]:
    library.load()
    program_library.load()
    first = context.first_line(inspect.unwrap(function)) or SourceLine(function_name(function), 1)
    active = ProgramContext(first, Dialect(call, _proxy, python.BUILTINS, scan), wanted=wanted)
    active.frames.append({})
    with context.activated(active), hooks.pause_recording(), exceptions.quiet_arithmetic():
        caller = sys._getframe()
        active.elements = TraceContext(first, caller=caller, warning_hook=active.warning_hook)
        try:
            given = {name: _argument(name, value, name in narrow) for name, value in leaves.items()}
            arguments = {name: _data(each) for name, each in given.items()}
            whole = scope.adopt(rebuilt(structure, given))
            call_ = inspect.BoundArguments(bound.signature, whole)
            returned, found = flattened(
                scope.adopt(function)(*call_.args, **call_.kwargs), _is_data
            )
            results = tuple(map(_data, found.values()))
            _require_no_outer_change()
        except InputError:
            raise
        except Exception as error:
            raise as_refusal(error) from None
    equal = s.Rewriter.substituting(active.equal)
    body = equal.body(_keeping(tuple(active.statements), active.carried, ()))
    preconditions, fixed = tuple(active.preconditions), tuple(active.fixed)
    results = tuple(map(equal.data, results))
    name = function_name(function)
    program = s.Program(
        name, arguments, body, results, preconditions, fixed, first, active.examples
    )
    return program, returned


def _proxy(thing: Any) -> Any:
    if is_numeric_array(thing):
        return Array(replace(views.constant(thing), read_only=_CAPTURED))
    if isinstance(thing, type) and thing is not np.ndarray:
        return python.BUILTINS[thing.__name__] if thing in (bool, complex) else None
    if isinstance(thing, Hashable) and not isinstance(thing, tuple) and thing in FUNCTIONS:
        is_bracketed = any(thing is getattr(np, name) for name in scope.Bracketed.NAMES)
        return _Bracketed(thing) if is_bracketed else Intercepted(thing)
    if isinstance(thing, FunctionType) and scope.is_users_function(thing):
        return source.traced(thing)
    return None


class _Bracketed:
    """`np.r_` or `np.mgrid`, whose entry in the library takes the key."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS[self._real].implementation(key)


def _is_data(thing: Any) -> bool:
    return isinstance(thing, Array | Scalar | np.ndarray | np.generic | int | float | complex)


def _argument(name: str, example: Any, is_size: bool) -> Array | Scalar:
    examples, label = state().examples, identifier(name)
    if isinstance(example, np.matrix | np.ma.MaskedArray):
        raise InputError(f"{name} is a {type(example).__name__}: pass a plain np.array")
    if type(example) is int and not INT64.min <= example <= INT64.max:
        raise InputError(f"{name} does not fit 64 bits")
    is_array = hasattr(example, "shape") and not isinstance(example, np.generic)
    dtype = example.dtype if is_array else np.asarray(example).dtype
    try:
        type_ = type_of(dtype)
    except KernelError as error:
        raise InputError(f"{name}: {error.problem}; {error.instead}") from None
    if is_array:
        bounds: dict[str, Any] = {"low": ZERO, "high": index(s.MAX_ELEMENTS - 1)}
        names = (f"{name}.shape[{axis}]" for axis in range(len(example.shape)))
        lengths = [Variable(name=each, is_argument=True, **bounds) for each in names]
        examples.update(zip(lengths, example.shape, strict=True))
        buffer = s.Buffer(name=label, is_argument=True)
        return Array(
            views.View.of(s.Layout.dense(buffer, map(index, lengths), dtype.itemsize), dtype)
        )
    bounds = {"low": index(SIZE.min), "high": index(SIZE.max)} if is_size else {}
    count = 2 if dtype.kind == "c" else 1
    parts = tuple(Variable(name=name, type=type_, is_argument=True, **bounds) for _ in range(count))
    if dtype.kind in "biu":
        examples[parts[0]] = int(example)
    is_python = scalars.is_python(example)
    return Scalar(Value(dtype, parts, weak=is_python and dtype.kind != "b"), is_python=is_python)


def _data(thing: Any) -> s.Data:
    thing = nests.as_operand(thing)
    if isinstance(thing, Array):
        thing.place.elements([ZERO] * thing.ndim)  # It refuses an array that is in doubt.
        return s.ArrayData(thing.dtype, thing.place.flattened)
    dtype = np.dtype(np.int64) if type(thing) is int else scalars.dtype_of(thing)
    return s.ScalarData(
        dtype, scalars.nodes_of(scalars.cast(thing, dtype)), scalars.is_python(thing)
    )


def _require_no_outer_change() -> None:
    """Of a list, dict or object that the program was passed, or found in a global."""
    for real, proxy in list(state().adopted.values()):
        if proxy is not real and type(real).__module__ not in ("builtins", "numpy"):
            real, proxy = (getattr(each, "__dict__", None) for each in (real, proxy))
        if isinstance(real, list | dict) and type(proxy) in (list, dict, scope.ListTable):
            keys = list(real) if isinstance(real, dict) else range(len(real))
            is_same = len(real) == len(proxy) and all(
                (not isinstance(real, dict) or key in proxy)
                and proxy[key] is scope.adopt(real[key])
                for key in keys
            )
            if not is_same:
                refuse(
                    "the program changes a list, dict or object that lives outside it",
                    "return the new values, or store into an array",
                )


def _keeping(
    body: s.Body, carried: Mapping[s.Statement, list[s.Pointer]], outer: tuple[s.Pointer, ...]
) -> s.Body:
    """Tells each allocation which pointers may still hold its array from an earlier trip."""
    new: list[s.Statement] = []
    for each in body:
        if isinstance(each, s.Allocate):
            each = replace(each, keeps=tuple(p for p in outer if each.buffer in p.buffers))
        inner = (*outer, *carried.get(each, ()))
        new.append(s.with_bodies(each, lambda part, inner=inner: _keeping(part, carried, inner)))  # type: ignore[misc]
    return tuple(new)


def _sizes(program: s.Program) -> set[Variable]:
    def indices(statement: s.Statement) -> Iterator[Index]:
        if isinstance(statement, s.For):
            yield statement.axis.extent
        if isinstance(statement, s.Nest):
            yield from (axis.extent for axis in statement.axes)
        yield from (e.offset for e in (*s.elements_read(statement), *s.elements_written(statement)))

    return {v for each in s.walk(program.body) for size in indices(each) for v in size.variables}
