"""Arithmetic on single numbers.

The kernel language gives NumPy's. Python's integers stay indices where they can, so that loops
and slices are understood, and they raise rather than wrap.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamhw.frontend import builder, context, values
from streamhw.frontend.program.state import check, facts, state
from streamhw.frontend.program.tracers import (
    Array,
    Operand,
    Scalar,
    boolean,
    call,
    integer,
    place_of,
    truth_node,
)
from streamhw.frontend.tracer import Tracer, value_of
from streamhw.frontend.values import DType, Value
from streamhw.ir import nodes as g
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, chosen, index
from streamhw.operators.scalars import INT64
from streamhw.util.errors import LimitError

COMPARISONS = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}
_BITWISE = (operator.and_, operator.or_, operator.xor)
_TOO_LARGE = "an integer grew past 64 bits (np.uint64 wraps round instead)"
#: A float64 holds every integer up to this.
_EXACT = 1 << 53


def on_scalars(
    function: Callable[..., Any], *operands: Operand, of_arrays: Collection[int] = ()
) -> Any:
    """Runs a function of the kernel language, which gives a scalar or a tuple of them.

    NumPy has a few rules for arrays alone, so `of_arrays` numbers the operands that come from one.
    """
    # A number of several types takes one here, which may call this again.
    operands = tuple(Scalar(each.value) if isinstance(each, Scalar) else each for each in operands)
    active = state()
    inner = active.elements
    assert inner is not None
    inner.kernel_source, inner.inexact = active.kernel_source, active.inexact
    inner.checks, inner.operations = [], 0
    with context.activated(inner):
        given = [_tracer(each, place in of_arrays) for place, each in enumerate(operands)]
        found = function(*given)
        results = [_scalar(each) for each in (found if isinstance(found, tuple) else [found])]
    for each in inner.checks:
        check(each.failed, each.error, each.message)
    return tuple(results) if isinstance(found, tuple) else results[0]


def _tracer(operand: Operand, is_array: bool) -> Any:
    if not isinstance(operand, Scalar):
        return operand
    if is_array:
        return Tracer(operand.value.mapped(lambda part: builder.reshape(part, (1,))))
    return Tracer(operand.value, scalar=True)


def _scalar(result: Any) -> Any:
    if not isinstance(result, Tracer | Value):
        return result.reshape(())[()] if isinstance(result, np.ndarray) else result
    value = value_of(result)
    if value.known is not None:
        return value.known.item() if value.weak else value.known.reshape(())[()]
    parts = tuple(builder.reshape(part, ()) for part in value.parts)
    return Scalar(Value(value.dtype, parts, weak=value.weak))


def is_python(number: Operand) -> bool:
    return (
        number.is_python
        if isinstance(number, Scalar)
        else type(number) in (bool, int, float, complex)
    )


def dtype_of(number: Operand) -> DType:
    return number.dtype if isinstance(number, Scalar) else np.asarray(number).dtype


def nodes_of(number: Operand) -> tuple[g.Node, ...]:
    return number.value.parts if isinstance(number, Scalar) else values.constant(number).parts


def cast(number: Operand, dtype: Any, *, is_stored: bool = False) -> Any:
    """`astype`, or with `is_stored` what an assignment to one element makes of it."""
    dtype = np.dtype(dtype)
    if not isinstance(number, Scalar):
        if not is_stored and not is_python(number):
            return np.asarray(number).astype(dtype)[()]
        if type(number) is int and dtype == np.int64 and not INT64.min <= number <= INT64.max:
            raise OverflowError(_TOO_LARGE)
        place = np.empty(1, dtype)
        place[0] = number
        return place[0]
    if number.index is not None and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = facts().proves(number.index - limits.min) and facts().proves(
            limits.max - number.index
        )
        if fits or (dtype == np.int64 and number.dtype == dtype):
            return Scalar(Value(dtype, (s.value_of(number.index, values.type_of(dtype)),)))  # type: ignore[arg-type]

    def converted(tracer: Tracer) -> Value:
        if is_stored:
            values.require_storable(tracer.value, dtype)
        return values.cast(tracer.value, dtype)

    return on_scalars(converted, number)


def as_python(number: Operand) -> Any:
    """`item()`."""
    if not isinstance(number, Scalar):
        return number if is_python(number) else number.item()
    kind = "f" if number.dtype.name == "bfloat16" else number.dtype.kind
    if kind == "b":
        return Scalar(number.value, is_python=True)
    if number.dtype == np.uint64:
        check(truth_node(operate(operator.ge, [number, 1 << 63])), OverflowError, _TOO_LARGE)
    wide = cast(number, {"f": np.float64, "c": np.complex128}.get(kind, np.int64))
    return Scalar(replace(wide.value, weak=True)) if isinstance(wide, Scalar) else wide.item()


def truth(thing: Any) -> Any:
    """`bool`, which gives a `Scalar` where only the hardware can tell."""
    if isinstance(thing, Array):
        message = "the truth value of an array with more than one element is ambiguous"
        check(1 - facts().zero(thing.place.size - 1), ValueError, message)
        thing = thing.at(*[0] * thing.ndim)
    if not isinstance(thing, Scalar):
        return bool(thing)
    node = truth_node(thing)
    known = s.index_of(node)
    return (
        boolean(known)
        if known is not None
        else Scalar(Value(np.dtype(bool), (node,)), is_python=True)
    )


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Any:
    """Of two numbers of one type."""
    indices = [_index(each) for each in (truth(condition), if_true, if_false)]
    weak, dtype = is_python(if_true), dtype_of(if_true)
    if None not in indices and (dtype.kind == "b" or weak):
        result = chosen(*indices)  # type: ignore[arg-type]
        return boolean(result, weak) if dtype.kind == "b" else integer(result)
    pairs = zip(nodes_of(if_true), nodes_of(if_false), strict=True)
    parts = tuple(builder.select(truth_node(condition), a, b) for a, b in pairs)
    return Scalar(Value(dtype, parts, weak=weak and dtype.kind != "b"), is_python=weak)


def operate(function: Any, operands: Sequence[Operand]) -> Any:
    """One of Python's operators, on numbers of which at least one is traced."""
    kinds = {dtype_of(each).kind if isinstance(each, Scalar) else _kind(each) for each in operands}
    are_python = all(map(is_python, operands))
    indices = [_index(each) for each in operands]
    if None not in indices and (found := _logic(function, indices, kinds)) is not None:  # type: ignore[arg-type]
        return boolean(found, are_python)
    if not are_python:
        return on_scalars(function, *operands)
    if function in COMPARISONS and "i" in kinds and kinds & {"f", "c"}:
        _check_comparable(*sorted(operands, key=lambda each: dtype_of(each).kind in "fc"))
    if function in COMPARISONS or (kinds == {"b"} and function in _BITWISE):
        result = on_scalars(COMPARISONS.get(function, function), *operands)
        return Scalar(result.value, is_python=True) if isinstance(result, Scalar) else bool(result)
    operands = [_whole(each) for each in operands]
    if kinds <= {"b", "i"} and (result := _of_integers(function, operands)) is not None:
        return result
    if function is operator.pow:
        return _inexact_power(operands[0], operands[1], "c" in kinds)
    return as_python(on_scalars(function, *operands))


def _check_comparable(whole: Operand, other: Operand) -> None:
    """Python compares exactly. Rounding the integer can only turn a difference into a tie."""
    is_large = (whole > _EXACT) | (whole < -_EXACT)
    if is_large is not False:
        is_tie = cast(whole, np.float64) == other
        message = "this integer is too large to compare with a float: convert one of them"
        check(truth_node(is_tie & is_large), LimitError, message)


def _inexact_power(base: Operand, exponent: Operand, is_complex: bool) -> Any:
    """Python raises where NumPy gives an infinity or a NaN."""
    divides = (exponent.real < 0) | (exponent.imag != 0)
    if divides is not False:
        check(truth_node((base == 0) & divides), ZeroDivisionError, "zero to a negative power")
    if not is_complex and dtype_of(exponent).kind == "f":
        has_no_root = (base < 0) & (on_scalars(np.floor, exponent) < exponent)
        check(truth_node(has_no_root), LimitError, "a power of a negative number would be complex")
    power = on_scalars(operator.pow, base, exponent)
    overflows = np.isinf(power) & np.isfinite(base) & np.isfinite(exponent)
    check(truth_node(overflows), OverflowError, "the power is out of range")
    return as_python(power)


def _kind(number: Any) -> str:
    return "i" if type(number) is int else np.asarray(number).dtype.kind


def _index(number: Operand) -> Index | None:
    if isinstance(number, Scalar):
        return number.index
    return index(int(number)) if isinstance(number, int | np.integer | np.bool_) else None


def _whole(number: Operand) -> Any:
    """A Python bool as the integer that it is."""
    if not isinstance(number, Scalar):
        return int(number) if isinstance(number, bool) else number
    return as_python(cast(number, np.int64)) if number.dtype == bool else number


def _logic(function: Any, indices: list[Index], kinds: set[str]) -> Index | None:
    if kinds == {"b"} and function in _BITWISE:
        a, b = indices
        return (
            a * b if function is operator.and_ else a + b - a * b * (1 + (function is operator.xor))
        )
    if function not in COMPARISONS:
        return None
    difference = indices[0] - indices[1]
    if not difference.is_static and not (difference * 2).range.fits(INT64):
        return None
    if function in (operator.eq, operator.ne):
        holds = facts().zero(difference)
    else:
        holds = facts().negative(
            difference if function in (operator.lt, operator.ge) else -difference
        )
    return 1 - holds if function in (operator.ne, operator.ge, operator.le) else holds


def _of_integers(function: Any, operands: Sequence[Operand]) -> Any:
    """None leaves it to the kernel language."""
    count = operands[-1] if type(operands[-1]) is int else None
    if function in (operator.lshift, operator.rshift):
        check(truth_node(operands[1] < 0), ValueError, "negative shift count")
    if function is operator.lshift:
        return _shifted(*operands) if count is None or count > 62 else operands[0] * (1 << count)
    if function is operator.and_ and any(type(n) is int and n > INT64.max for n in operands):
        check(
            truth_node(min(operands, key=lambda n: type(n) is int) < 0), OverflowError, _TOO_LARGE
        )
        return operator.and_(*(n & INT64.max if type(n) is int else n for n in operands))
    if function is operator.pow:
        return _power(*operands)
    if function is divmod:
        return operands[0] // operands[1], operands[0] % operands[1]
    if function in (operator.floordiv, operator.mod):
        check(truth_node(operands[1] == 0), ZeroDivisionError, "integer division or modulo by zero")
    if function in (*_BITWISE, operator.rshift, operator.truediv):
        return None
    places = [place_of(each) for each in operands]
    indices = [each for each in places if isinstance(each, Index)]
    exact = _exactly(function, indices) if len(indices) == len(places) else None
    if exact is None or not (exact.is_static or exact.range.fits(INT64)):
        _check_fits(function, operands)
    if exact is None:
        return as_python(on_scalars(function, *(cast(each, np.int64) for each in operands)))
    return integer(exact)


def _exactly(function: Any, indices: list[Index]) -> Index | None:
    known, a = facts(), indices[0]
    if function in (operator.floordiv, operator.mod):
        quotient = known.floordiv(*indices)
        if function is operator.floordiv:
            return quotient
        # A remainder written as a difference would hide its range.
        return a - quotient * indices[1] if quotient.is_static else None
    if function is operator.abs:
        return known.max(a, -a)
    if function is operator.invert or function is operator.pos:
        return -a - 1 if function is operator.invert else a
    result: Index = function(*indices)
    return result


def _check_fits(function: Any, operands: Sequence[Operand]) -> None:
    if any(type(each) is int and not INT64.min <= each <= INT64.max for each in operands):
        raise OverflowError(_TOO_LARGE)
    a, b = (cast(each, np.int64) for each in (operands[0], operands[-1]))
    if function in (operator.add, operator.sub):
        if isinstance(operands[1], int):
            step = operands[1] if function is operator.add else -operands[1]
            failed = a > INT64.max - step if step >= 0 else a < INT64.min - step
        else:
            total, other = on_scalars(function, a, b), b if function is operator.add else ~b
            failed = ((a ^ total) & (other ^ total)) < 0
    elif function is operator.mul:
        factors = [abs(each) for each in operands if isinstance(each, int)]
        if factors:
            other, most = b if isinstance(operands[0], int) else a, INT64.max // max(1, factors[0])
            failed = (other > most) | (other < -most)
        else:
            failed = abs(cast(a, np.float32) * cast(b, np.float32)) >= 2.0**63 * (1 - 2.0**-20)
    elif function in (operator.neg, operator.abs):
        failed = a == INT64.min
    else:
        return
    check(truth_node(failed), OverflowError, _TOO_LARGE)


def _shifted(number: Operand, count: Operand) -> Any:
    number, count = cast(number, np.int64), cast(count, np.int64)
    result = number << count
    check(truth_node(result >> count != number), OverflowError, _TOO_LARGE)
    return as_python(result)


def _power(base: Operand, exponent: Operand) -> Any:
    if type(exponent) is int:
        if exponent < 0:
            return (base * 1.0) ** exponent
        root = _power(base, exponent // 2) if exponent > 1 else 1
        return root * root * base if exponent % 2 else root * root
    return call(pow, (base, exponent), {})
