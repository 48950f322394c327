"""`len(x)` and the Python numbers that follow from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhw.frontend import lengths, wires
from streamhw.frontend.arrays import Array, Operand, value_of
from streamhw.frontend.domains import Domain
from streamhw.frontend.lengths import Length, length, positive
from streamhw.frontend.recording import MAX_REACH, add_step, current, refuse, user_line
from streamhw.frontend.values import Value, any_number, cast
from streamhw.ir.nodes import Node

LENGTH_BRANCH = (
    "the kernel branches on the stream's length",
    "make the choice outside the kernel, or with np.where",
)


class Size(Array):
    """A Python integer or truth value that depends on the stream's length.

    It may stand in shapes and slices. As a number, the hardware computes it for each call.
    """

    def __init__(
        self, size: Length | Node, dtype: DTypeLike | None = None, domain: Domain | None = None
    ) -> None:
        node, known = (size.node(), size) if isinstance(size, Length) else (size, None)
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
        if not lengths.never(other_way):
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
    if isinstance(number, Array):
        return number.value.length
    is_count = isinstance(number, int | np.integer) and abs(int(number)) < 1 << 40
    return length(int(number)) if is_count else None


_COMPARISONS: dict[np.ufunc, Callable[[Length], Length]] = {
    np.greater: positive,
    np.greater_equal: lambda gap: positive(gap + 1),
    np.less: lambda gap: positive(gap * -1),
    np.less_equal: lambda gap: positive(gap * -1 + 1),
    np.not_equal: lambda gap: positive(abs(gap)),
    np.equal: lambda gap: length(1) - positive(abs(gap)),
}


def _exact(ufunc: np.ufunc, a: Length, b: Length | None = None) -> Length | None:
    if b is None:
        return a * -1 if ufunc is np.negative else abs(a) if ufunc is np.absolute else None
    if ufunc is np.add:
        return a + b
    if ufunc is np.subtract:
        return a - b
    if ufunc is np.multiply and a.constant is not None:
        a, b = b, a
    if b.constant is None or abs(b.constant) > MAX_REACH:
        return None
    if ufunc is np.multiply:
        return a * b.constant
    if ufunc is np.floor_divide and b.constant:
        return a // b.constant
    return a % b.constant if ufunc is np.remainder and b.constant else None


def python_arithmetic(ufunc: np.ufunc, operands: Sequence[Operand]) -> Any:
    """A Python operator. Between Python numbers it gives a Python number; otherwise, the ufunc."""
    if not all(isinstance(o, int | float | complex | np.integer | Array) for o in operands):
        return ufunc(*operands)
    values = [value_of(operand) for operand in operands]
    if any(value.identity in current().numbers for value in values):
        if any(type(operand) is bool for operand in operands):
            current().python_operations.append(user_line())  # We would take it for NumPy's bool.
        elif (result := _on_arguments(ufunc, values)) is not None:
            return result
    weak = all(value.weak for value in values)
    squares = ufunc is np.power and type(operands[1]) is int and operands[1] == 2
    if squares and values[0].dtype == bool and values[0].ndim:
        return np.square(operands[0])  # NumPy's shortcut, which has a dtype of its own
    sizes = [size for size in map(as_length, operands) if size is not None]
    if len(sizes) == len(operands) and all(v.weak or v.dtype == np.int64 for v in values):
        if ufunc in _COMPARISONS:
            truth = _COMPARISONS[ufunc](sizes[0] - sizes[1])
            return Size(truth, bool) if truth.constant is None else bool(truth.constant)
        exact = _exact(ufunc, *sizes)
        if exact is not None:
            return size_of(exact) if weak else Size(exact, np.int64)
    if not weak:
        return ufunc(*operands)
    if ufunc in (np.equal, np.not_equal) and values[0].parts == values[1].parts:
        return ufunc is np.equal
    if ufunc is np.divmod:
        return operands[0] // operands[1], operands[0] % operands[1]
    _raise_as_python_does(ufunc, operands, values)
    result = ufunc(*operands).value
    if result.dtype.kind == "i" or ufunc is np.power:
        current().python_operations.append(user_line())
    return Array(replace(result, weak=result.dtype.kind != "b"), scalar=True)


def _on_arguments(ufunc: np.ufunc, values: list[Value]) -> Array | None:
    """Arithmetic on Python numbers that were passed for `Param`s becomes a step."""
    record, named, declared = current(), list[Any](), list[Any]()
    for value in values:
        if value.identity in record.numbers:
            operand, twin = record.numbers[value.identity]
            named.append(operand)
            declared.append(Array(twin, scalar=True))
            continue
        number = value.known.item() if value.weak and value.known is not None else None
        if not (type(number) is int or (type(number) is float and math.isfinite(number))):
            return None
        named.append(number)
        declared.append(number)
    if ufunc in (np.divmod, np.matmul):
        return None
    twin, place = value_of(ufunc(*declared)), len(record.steps)
    add_step({"operator": ufunc.__name__, "operands": named})
    kind = _python_type(ufunc, {value.dtype.kind for value in values})
    if kind is bool:
        add_step({"convert": [place], "dtype": "bool"})
    result = replace(twin) if kind is bool else any_number(kind, f"step {place}")
    record.numbers[result.identity] = [place], twin
    return Array(result, scalar=True)


def _python_type(ufunc: np.ufunc, kinds: set[str]) -> type:
    bitwise = ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    if ufunc in _COMPARISONS or (bitwise and kinds == {"b"}):
        return bool
    if "c" in kinds and ufunc is not np.absolute:
        return complex
    return float if kinds & {"c", "f"} or ufunc is np.divide else int


def _raise_as_python_does(
    ufunc: np.ufunc, operands: Sequence[Operand], values: list[Value]
) -> None:
    if ufunc in (np.divide, np.floor_divide, np.remainder) and values[1].known is None:
        divisor = values[1]
        if divisor.length is not None:
            lengths.require(
                length(1) - positive(abs(divisor.length)), "division by zero", ZeroDivisionError
            )
        else:
            zero = wires.apply("not", cast(divisor, bool).node)
            divisor.check_never(zero, "division by zero", ZeroDivisionError)
    if ufunc is np.multiply and any(isinstance(operand, Size) for operand in operands):
        if any(isinstance(operand, int) and abs(operand) <= MAX_REACH for operand in operands):
            return  # a count has 32 bits, so there is room
    grows = ufunc in (np.multiply, np.power, np.left_shift)
    if grows and all(value.dtype.kind == "i" for value in values):
        a, b = (np.float32(1) * operand for operand in operands)
        rough = a * np.exp2(b) if ufunc is np.left_shift else ufunc(a, b)
        too_large = value_of(abs(rough) >= 2.0**62).node
        values[0].check_never(too_large, "an integer grew past 62 bits", OverflowError)
