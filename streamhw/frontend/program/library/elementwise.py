"""Python's operators, ufuncs, and other functions of one element at a time."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamhw.frontend import registry, tracer
from streamhw.frontend.context import refuse, user_line
from streamhw.frontend.program import scalars
from streamhw.frontend.program.control import choose
from streamhw.frontend.program.nests import as_array, as_operand, assign, elementwise
from streamhw.frontend.program.python import BUILTINS, scalar_of
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check, emit, facts, state, typical
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    Scalar,
    as_index,
    call,
    implements,
    integer,
    is_traced,
    truth_node,
)
from streamhw.frontend.values import Value
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable, index
from streamhw.util.errors import LimitError

_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
_OTHERS = "lt le gt ge eq ne neg pos abs invert".split()


def in_kernel(function: Any, **kwargs: Any) -> Callable[..., Any]:
    """As the kernel language has it, whatever the operands are."""
    return lambda *operands: tracer.call(function, operands, kwargs)


def into(out: Any, result: Any, where: Operand = True, casting: Any = "same_kind") -> Any:
    """What a function gives that may have been asked to store its result in `out`."""
    outs = out if isinstance(out, tuple) else (out,)
    results = list(result) if isinstance(result, tuple) else [result]
    for place, (target, value) in enumerate(zip(outs, results, strict=out is not None)):
        if target is None:
            continue
        if not isinstance(target, Array):
            raise TypeError("return arrays must be of ArrayType")
        dtype = value.dtype if isinstance(value, Array) else scalars.dtype_of(value)
        if not np.can_cast(dtype, target.dtype, casting):
            raise TypeError(f"cannot cast the result from {dtype} to {target.dtype} as {casting!r}")
        assign(
            target, value if isinstance(value, Array) else scalars.cast(value, target.dtype), where
        )
        results[place] = target
    return tuple(results) if isinstance(result, tuple) else results[0]


def require_never(failed: Operand, message: str, error: type[Exception] = ValueError) -> None:
    """Makes the call raise if any element is true."""
    check(truth_node(np.any(failed) if np.ndim(failed) else scalar_of(failed)), error, message)


def _operator(function: Any, *operands: Operand) -> Any:
    if function is operator.mul and any(isinstance(each, list | tuple) for each in operands):
        if any(isinstance(each, Scalar) and each.dtype.kind in "iu" for each in operands):
            return operator.mul(*(int(n) if isinstance(n, Scalar) else n for n in operands))
    given = [as_operand(each) for each in operands]
    if not is_traced(given):
        return function(*given)
    if any(isinstance(each, Array) for each in given):
        return elementwise(function, *given)
    return scalars.operate(function, given)


def _in_place(function: Any, target: Array, other: Operand) -> Any:
    return into(target, elementwise(function, target, other, shape=target.lengths))


for _name in (*_BINARY, *_OTHERS):
    _function = getattr(operator, f"__{_name}__")
    implements(_function)(functools.partial(_operator, _function))
    if _name in _BINARY:
        _updating = getattr(operator, f"__i{_name}__")
        implements(_updating, views=True)(functools.partial(_in_place, _function))
implements(divmod)(functools.partial(_operator, divmod))


@implements(np.ufunc)
def ufunc(
    function: np.ufunc,
    /,
    *operands: Operand,
    out: Any = None,
    where: Operand = True,
    **options: Any,
) -> Any:
    operands, out = operands[: function.nin], operands[function.nin :] or out
    if function is np.power and where is not True and isinstance(operands[1], Array):
        # A negative power of an integer raises only where it is taken.
        operands = operands[0], np.where(where, operands[1], operands[1].dtype.type(1))
    first = out[0] if isinstance(out, tuple) else out
    shape = first.lengths if isinstance(first, Array) else None
    result = elementwise(in_kernel(function, **options), *operands, shape=shape)
    return into(out, result, where, options.get("casting", "same_kind"))


@implements(np.ufunc.outer)
def outer(function: np.ufunc, a: Operand, b: Operand, /, **options: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return call(function, (a[(..., *[None] * b.ndim)], b), options)


@implements(np.where)
def where(condition: Operand, /, *sides: Operand) -> Any:
    if not sides:
        return call(np.nonzero, [condition], {})
    result = elementwise(in_kernel(np.where), condition, *sides)
    return result if state().nest_checks is not None else as_array(result)


def _define_elementwise(function: Any, *operands: str) -> None:
    """Its arguments of these names may be arrays. The others are settings."""
    entry = registry.ENTRIES[function]

    @implements(function)
    def implementation(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        bound = entry.signature.bind(*args, **kwargs)
        names = [name for name in operands if bound.arguments.get(name) is not None]

        def element(*numbers: Any) -> Any:
            bound.arguments.update(zip(names, numbers, strict=True))
            return tracer.call(function, bound.args, bound.kwargs)

        return into(out, elementwise(element, *(bound.arguments[name] for name in names)))


for _function in np.clip, np.ndarray.clip:
    _define_elementwise(_function, "a", "a_min", "a_max", "min", "max")
for _function in np.round, np.around, np.ndarray.round:
    _define_elementwise(_function, "a")
for _function in np.fix, np.isposinf, np.isneginf, np.sinc:
    _define_elementwise(_function, "x")
_define_elementwise(np.isclose, "a", "b", "rtol", "atol")
_define_elementwise(np.angle, "z")


@implements(np.nan_to_num, views=True)
def nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand = None,
    neginf: Operand = None,
) -> Any:
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    fills = {name: fill for name, fill in given.items() if fill is not None}

    def element(number: Any, *numbers: Any) -> Any:
        return tracer.call(np.nan_to_num, [number], dict(zip(fills, numbers, strict=True)))

    result = elementwise(element, x, *fills.values())
    return result if copy or not isinstance(x, Array) else into(x, result)


def _part(x: Operand, which: int) -> Any:
    x = as_operand(x)
    if not isinstance(x, Array | Scalar):
        return x.imag if which else x.real
    if x.dtype.kind != "c":
        return x if not which else np.zeros_like(x) if isinstance(x, Array) else x.dtype.type(0)
    dtype = np.finfo(x.dtype).dtype
    if isinstance(x, Scalar):
        return Scalar(Value(dtype, (x.value.parts[which],), weak=x.is_python))
    return Array(replace(x.place, dtype=dtype, part=x.place.part + which * dtype.itemsize))


implements(np.real, views=True)(lambda val: _part(val, 0))
implements(np.imag, views=True)(lambda val: _part(val, 1))


@implements(np.ndarray.conj, np.ndarray.conjugate, views=True)
def conjugate(x: Any) -> Any:
    """The method gives a real array itself, where the ufunc makes a copy."""
    return x if x.dtype.kind != "c" else np.conjugate(x)


@implements(round)
def round_(number: Operand, digits: int | None) -> Any:
    if digits is not None and scalars.is_python(number):
        refuse("round(x, n) of a Python float rounds in decimal", "use np.round(x, n)")
    return np.round(number, digits) if digits is not None else BUILTINS["int"](np.round(number))


@implements(pow)
def integer_power(base: Operand, exponent: Operand, modulus: Operand = None) -> Any:
    """Of Python's integers, by a loop."""
    if modulus is not None:
        message = "pow() with a modulus takes no negative exponent here"
        check(truth_node(exponent < 0), LimitError, message)
        return _by_squaring(base % modulus, exponent, modulus) % modulus
    if not all(BUILTINS["isinstance"](n, int) for n in (base, exponent)) or not is_traced(exponent):
        return base**exponent
    if typical(as_index(-exponent), otherwise=0) > 0:
        return choose(
            exponent < 0, lambda: (base * 1.0) ** exponent, lambda: _by_squaring(base, exponent)
        )
    message = "a negative power of an integer: make the base a float"
    check(truth_node(exponent < 0), LimitError, message)
    power, memo = facts().power(as_index(base), as_index(exponent)), state().memo
    if power.is_static:
        return integer(power)
    if power not in memo:
        result = Variable(name="power", low=power, high=power, sweeps=True)
        emit(s.Assign((result,), scalars.nodes_of(_by_squaring(base, exponent)), user_line()))
        state().memo[power] = result, None
    return integer(index(state().memo[power][0]))


@compiled
def _by_squaring(base: Any, exponent: Any, modulus: Any = None) -> Any:
    result = 1
    while exponent:
        if exponent & 1:
            result = result * base if modulus is None else result * base % modulus
        exponent >>= 1
        if exponent:
            base = base * base if modulus is None else base * base % modulus
    return result


_MATH_NAMES = {"pow": "power", "fabs": "absolute"}
_MATH = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh "
    "asinh acosh atanh hypot pow fabs fmod copysign degrees radians isnan isinf isfinite"
)


def _math(function: Any, *numbers: Operand) -> Any:
    """It raises where NumPy would make a NaN or an infinity from finite numbers."""
    if not is_traced(numbers):
        return function(*numbers)
    name = _MATH_NAMES.get(function.__name__, function.__name__)
    given = [scalars.cast(scalar_of(each), np.float64) for each in numbers]
    result = call(getattr(np, name), given, {})
    if result.dtype != bool:
        are_numbers = functools.reduce(operator.and_, (~np.isnan(each) for each in given))
        are_finite = functools.reduce(operator.and_, map(np.isfinite, given))
        check(truth_node(np.isnan(result) & are_numbers), ValueError, "math domain error")
        error = ValueError if name.startswith(("log", "arctanh")) else OverflowError
        check(truth_node(np.isinf(result) & are_finite), error, "math range error")
    return scalars.as_python(result)


for _name in _MATH.split():
    implements(getattr(math, _name))(functools.partial(_math, getattr(math, _name)))


@implements(math.log)
def log(x: Operand, base: Operand = None) -> Any:
    return _math(math.log, x) if base is None else _math(math.log, x) / _math(math.log, base)


def _whole(function: Any, x: Operand) -> Any:
    return BUILTINS["int"](function(scalar_of(x))) if is_traced(x) else int(function(x))


for _name in ("floor", "ceil", "trunc"):
    implements(getattr(math, _name))(functools.partial(_whole, getattr(np, _name)))


@implements(math.gcd)
def gcd(*numbers: Operand) -> Any:
    return functools.reduce(_euclid, (integer(as_index(each)) for each in numbers), 0)


@compiled
def _euclid(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


implements(math.prod)(lambda things, start=1: functools.reduce(operator.mul, things, start))
