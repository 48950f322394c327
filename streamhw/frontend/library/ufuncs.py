"""Elementwise functions with an operator of their own."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhw.frontend import alignment, builder, views
from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.registry import Function, implements, name_of
from streamhw.frontend.tracer import Operand, Tracer, value_of, wrap
from streamhw.frontend.values import Value, cast, is_float, type_of
from streamhw.ir.nodes import Node
from streamhw.operators import elementary
from streamhw.operators.scalars import BOOL

TRANSCENDENTAL = "a transcendental function"

#: The forms of ufuncs for complex operands.
COMPLEX: dict[np.ufunc, Callable[..., Any]] = {}

#: The operator of each ufunc that can also reduce, and its operator for booleans.
ASSOCIATIVE: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("add", "or"),
    np.multiply: ("mul", "and"),
    np.minimum: ("min", "and"),
    np.maximum: ("max", "or"),
    np.fmin: ("fmin", "and"),
    np.fmax: ("fmax", "or"),
    np.bitwise_and: ("and", "and"),
    np.bitwise_or: ("or", "or"),
    np.bitwise_xor: ("xor", "xor"),
    np.logical_and: ("and", "and"),
    np.logical_or: ("or", "or"),
    np.logical_xor: ("xor", "xor"),
}
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)

_COMPARISONS = {
    np.less: ("lt", False),
    np.less_equal: ("le", False),
    np.greater: ("lt", True),
    np.greater_equal: ("le", True),
    np.equal: ("eq", False),
    np.not_equal: ("ne", False),
}


def operate(op: str, *operands: Operand, dtype: DTypeLike | None = None) -> Any:
    """One operator on real operands of the types that it wants."""
    values = alignment.broadcast([value_of(operand) for operand in operands])
    to = None if dtype is None else type_of(np.dtype(dtype))
    node = builder.apply(op, *(value.node for value in values), to=to)
    if dtype is None:
        dtype = bool if node.type == BOOL else values[-1].dtype
    return wrap(values[0].holding(node, dtype=dtype))


def ufunc(*functions: np.ufunc) -> Callable[[Function], Function]:
    """Registers a function of real arrays, which arrive in the dtypes that NumPy computes in."""

    def register(real_form: Function) -> Function:
        for function in functions:
            implements(function, module=real_form.__module__)(_promoting(function, real_form))
            if function.nin == 2:
                implements(function.outer, module=__name__)(functools.partial(_outer, function))
        return real_form

    return register


def _outer(function: np.ufunc, a: Operand, b: Operand, /) -> Any:
    left, right = (Tracer(replace(value_of(each), weak=False)) for each in (a, b))
    return function(left[(..., *(None,) * right.ndim)], right)


def _promoting(function: np.ufunc, real_form: Callable[..., Any]) -> Callable[..., Any]:
    def promoted(
        *operands: Operand, dtype: DTypeLike | None = None, casting: Any = "same_kind"
    ) -> Any:
        values = [value_of(operand) for operand in operands]
        if len(values) != function.nin:
            raise TypeError(f"{name_of(function)} takes {function.nin} operands")
        if function in _COMPARISONS and all(value.dtype.kind in "iuO" for value in values):
            return value_of(real_form(*(Tracer(_comparable(value)) for value in values)))
        given = [v.promotes_as for v in values]
        if all(value.weak for value in values):
            given = [value.dtype for value in values]
        fixed: dict[str, Any] = (
            {}
            if dtype is None
            else {"signature": (None,) * function.nin + (np.dtype(dtype),) * function.nout}
        )
        dtypes = function.resolve_dtypes(
            (*given, *(None,) * function.nout), casting=casting, **fixed
        )
        arrays = [Tracer(cast(value, dtype)) for value, dtype in zip(values, dtypes, strict=False)]
        form = real_form
        if any(array.dtype.kind == "c" for array in arrays):
            if function not in COMPLEX:
                refuse(
                    f"{name_of(function)} of complex numbers is not supported",
                    "work on z.real and z.imag, or on np.abs(z)",
                )
            form = COMPLEX[function]
        results = form(*arrays)
        if function.nout == 1:
            return cast(value_of(results), dtypes[-1])
        return tuple(map(cast, map(value_of, results), dtypes[function.nin :]))

    return promoted


def _comparable(value: Value) -> Value:
    """Integers compare by their true values, so a Python integer need not fit the array's dtype."""
    if value.known is None or not value.weak:
        return value
    number = value.known.item()
    if not -(1 << 63) <= number < 1 << 64:
        refuse(f"{number} does not fit in 64 bits", "compare with a smaller number")
    return cast(value, np.min_scalar_type(number))


def _define(function: np.ufunc, op: str) -> None:
    ufunc(function)(lambda *operands: operate(op, *operands))


def _define_comparison(function: np.ufunc, op: str, swapped: bool) -> None:
    ufunc(function)(lambda a, b: operate(op, b, a) if swapped else operate(op, a, b))


def _define_for_floats(function: np.ufunc, op: str, otherwise: Callable[[Any], Any]) -> None:
    ufunc(function)(lambda x: operate(op, x) if is_float(x.dtype) else otherwise(x))


def _define_transcendental(function: np.ufunc) -> None:
    @ufunc(function)
    def transcendental(x: Tracer) -> Any:
        with inexact(TRANSCENDENTAL):
            return operate(function.__name__, x)


def operator_of(function: np.ufunc, dtype: np.dtype[Any]) -> str:
    op, for_booleans = ASSOCIATIVE[function]
    if dtype.kind == "b":
        return for_booleans
    return op if is_float(dtype) else op.removeprefix("f")


def _define_associative(function: np.ufunc) -> None:
    @ufunc(function)
    def associative(a: Any, b: Any) -> Any:
        if function in LOGICAL:
            a, b = a.astype(bool), b.astype(bool)
        return operate(operator_of(function, a.dtype), a, b)


for _function in ASSOCIATIVE:
    _define_associative(_function)

for _function, (_op, _swapped) in _COMPARISONS.items():
    _define_comparison(_function, _op, _swapped)

for _function, _op in {
    np.subtract: "sub",
    np.divide: "div",
    np.negative: "neg",
    np.sqrt: "sqrt",
    np.fabs: "abs",
    np.copysign: "copysign",
    np.rint: "rint",
    np.signbit: "signbit",
    np.invert: "not",
    np.left_shift: "shl",
    np.right_shift: "shr",
}.items():
    _define(_function, _op)

for _function in np.floor, np.ceil, np.trunc:
    _define_for_floats(_function, _function.__name__, lambda x: x)
_define_for_floats(np.isnan, "isnan", lambda x: np.zeros_like(x, bool))
_define_for_floats(np.isinf, "isinf", lambda x: np.zeros_like(x, bool))
_define_for_floats(np.isfinite, "isfinite", lambda x: np.ones_like(x, bool))

for _op in elementary.NAMES:
    _define_transcendental(getattr(np, _op))


@ufunc(np.positive, np.conjugate)
def positive(x: Any) -> Any:
    return x


@ufunc(np.absolute)
def absolute(x: Any) -> Any:
    return x if x.dtype.kind in "bu" else operate("abs", x)


@ufunc(np.sign)
def sign(x: Any) -> Any:
    signs = operate("sign", x)
    return np.where(x == 0, x, signs) if x.dtype.name == "bfloat16" else signs


@ufunc(np.square)
def square(x: Any) -> Any:
    return x * x


@ufunc(np.reciprocal)
def reciprocal(x: Any) -> Any:
    if not is_float(x.dtype):
        refuse("np.reciprocal of integers rounds to zero", "write 1 / x")
    return x.dtype.type(1) / x


@ufunc(np.logical_not)
def logical_not(x: Any) -> Any:
    return ~x.astype(bool)


@ufunc(np.bitwise_count)
def bitwise_count(x: Any) -> Any:
    return operate("popcount", x, dtype=np.uint8)


@ufunc(np.frexp)
def frexp(x: Any) -> Any:
    return operate("frexp_fraction", x), operate("frexp_exponent", x, dtype=np.intc)


@ufunc(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    return operate("ldexp", x, exponent, dtype=x.dtype)


def without_negative_zero(node: Node) -> Node:
    """`0.0 + x`, with which NumPy starts a sum, at less than the cost of an adder."""
    zero = builder.literal(0, node.type)
    return builder.select(builder.apply("eq", node, zero), zero, node)


@implements(np.where)
def where(condition: Operand, x: Operand = None, y: Operand = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    sides = value_of(x), value_of(y)
    # Not np.result_type: here a Python float turns bfloat16 into float32.
    samples = (side.promotes_as(0) if side.weak else np.zeros(1, side.dtype) for side in sides)
    dtype = np.where(True, *samples).dtype
    chooser, if_true, if_false = alignment.broadcast(
        [cast(value_of(condition), bool), *(cast(side, dtype) for side in sides)]
    )
    return Tracer(views.chosen(chooser.node, if_true, if_false))
