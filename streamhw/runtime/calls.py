"""Between the arguments and results of a call, and their bytes."""

import builtins
import importlib
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

FORMAT = "streamhw-system"
VERSION = 1
MOST_ITEMS = 1 << 32
#: For `np.shares_memory`, whose exact answer can take exponential time.
_OVERLAP_WORK: Any = 1 << 20
#: Python's operator for each ufunc.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": operator.abs,
    "invert": operator.invert,
}

#: Takes a call's arguments, and gives them by name, with the defaults.
Check = Callable[[Any, dict[str, Any]], dict[str, Any]]


class Call:
    """One call's arguments, checked as the kernel would check them. Nothing is cast to fit."""

    def __init__(
        self,
        description: dict[str, Any],
        args: Any,
        kwargs: dict[str, Any],
        check: Check | None = None,
    ) -> None:
        self._description = description
        if check:
            args, kwargs = (), check(args, kwargs)
        bound = signature_of(description).bind(*args, **kwargs)
        bound.apply_defaults()
        self._given = bound.arguments
        #: By label: the bytes of each argument that the kernel reads.
        self.streams: dict[str, np.ndarray] = {}
        self.parameters: dict[str, np.ndarray] = {}
        lengths, declared = {}, {}
        for each in description["arguments"]:
            name, is_stream = each["name"], each["is_stream"]
            array = as_declared(name, self._given[name], dtype_of(each), each["shape"], is_stream)
            declared[name] = array
            if is_stream:
                lengths[name] = len(array)
            if each["label"]:
                (self.streams if is_stream else self.parameters)[each["label"]] = _bytes_of(array)
        self.length = self._one_length(lengths)
        if not check:
            self._check(self._given, declared)

    def most_bytes(self, result: dict[str, Any]) -> int:
        items = self.length + self._description["overhang"] if result["is_stream"] else 1
        return items * math.prod(result["shape"]) * dtype_of(result).itemsize

    def returned(self, octets: dict[str, np.ndarray]) -> Any:
        """What the kernel returns, from the bytes of each result."""
        values = []
        for result in self._description["results"]:
            value = _shaped(result, octets[result["label"]])
            if result["updates"]:
                self._given[result["updates"]][...] = value
                value = self._given[result["updates"]]
            values.append(value)
        return tuple(values) if self._description["returns_tuple"] else values[0]

    def _check(self, given: dict[str, Any], declared: dict[str, np.ndarray]) -> None:
        """Refuses what the kernel's function might take to mean something else."""
        for each in self._description["arguments"]:
            name, kind = each["name"], type(given[each["name"]])
            if kind not in (bool, int, float, complex) or "python_types" not in each:
                continue
            steps = each["python_types"].get(kind.__name__)
            if steps is None or not same_numbers(steps, given, declared):
                raise ValueError(
                    f"{name} is a Python {kind.__name__}, with which the kernel may compute "
                    f"something other than with {each['dtype']}: pass np.{each['dtype']}({name})"
                )
        for name in filter(None, (result["updates"] for result in self._description["results"])):
            for other, array in given.items():
                if other != name and overlap(given[name], array):
                    raise ValueError(
                        f"the kernel changes {name} in place, and {other} shares its memory: "
                        f"pass {other}.copy()"
                    )

    def _one_length(self, lengths: dict[str, int]) -> int:
        length = max(lengths.values())
        if min(lengths.values()) != length:
            found = ", ".join(f"{name} has {count}" for name, count in lengths.items())
            raise ValueError(f"the streams of one call must have one length, but {found}")
        if length + self._description["overhang"] >= MOST_ITEMS - 1:
            raise ValueError(f"a call takes fewer than {MOST_ITEMS - 1:,} items: split the stream")
        for rule in self._description["length_rules"]:
            if not _allows(rule, length):
                raise failure(rule)
        return length


def same_numbers(
    steps: list[dict[str, Any]], given: Mapping[str, Any], declared: Mapping[str, Any]
) -> bool:
    """Whether a kernel's arithmetic on its scalars hands the same bits to its arrays both ways.

    A step is an `operator` with `operands`, or it says to `convert` an operand to a `dtype`. An
    operand is a constant, an argument's name, or the number of an earlier step in a list.
    """

    def converted(arguments: Mapping[str, Any]) -> list[Any]:
        results: list[Any] = []

        def value(operand: Any) -> Any:
            if isinstance(operand, str):
                found = arguments[operand]  # With an axis, it promotes in NumPy 1 as in NumPy 2.
                return found.reshape(1) if isinstance(found, np.ndarray | np.generic) else found
            return results[operand[0]] if isinstance(operand, list) else operand

        for step in steps:
            if "operator" in step:
                results.append(_OPERATORS[step["operator"]](*map(value, step["operands"])))
            else:
                results.append(_converted(value(step["convert"]), dtype_of(step)))
        return results

    try:
        with np.errstate(all="ignore"):
            both = list(zip(steps, converted(given), converted(declared), strict=True))
    except (ArithmeticError, TypeError, ValueError):
        return False
    return all(
        a.tobytes() == b.tobytes()
        if "convert" in step
        else not isinstance(a, np.ndarray) or a.dtype == b.dtype
        for step, a, b in both
    )


def _converted(number: Any, dtype: np.dtype) -> np.ndarray:
    if isinstance(number, np.ndarray):
        return number.astype(dtype)
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max:
        raise OverflowError(f"{number} is out of bounds for {dtype}")
    return np.array([number], dtype)


def signature_of(description: dict[str, Any]) -> inspect.Signature:
    parameters = []
    for number, each in enumerate(description["arguments"]):
        by_position = number < description["positional"]
        kind = (
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if by_position
            else inspect.Parameter.KEYWORD_ONLY
        )
        default: Any = inspect.Parameter.empty
        if each.get("python_default") is not None:
            default = each["python_default"]
        elif each["default"] is not None:
            default = np.frombuffer(bytearray.fromhex(each["default"]), dtype_of(each))
            default = default.reshape([-1] * each["is_stream"] + each["shape"])
        parameters.append(inspect.Parameter(each["name"], kind, default=default))
    # A default that a call would refuse is left out, and may follow one that is not.
    return inspect.Signature(parameters, __validate_parameters__=False)


def dtype_of(described: dict[str, Any]) -> np.dtype:
    if described["dtype"] == "bfloat16":
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return np.dtype(described["dtype"])


def as_declared(name: str, given: Any, dtype: np.dtype, shape: Any, is_stream: bool) -> np.ndarray:
    if type(given) in (bool, int, float, complex) and not is_stream:
        given = _from_number(name, given, dtype)
    has_own_arithmetic = isinstance(given, np.ma.MaskedArray | np.matrix)
    is_array = isinstance(given, np.ndarray | np.generic) and not has_own_arithmetic
    if not is_array or given.dtype != dtype:
        found = f"has dtype {given.dtype}" if is_array else f"is a {type(given).__name__}"
        raise ValueError(
            f"{name} {found}, but the kernel declares an array of {dtype}: "
            f"pass np.asarray({name}, np.{dtype})"
        )
    if given.ndim < is_stream or given.shape[is_stream:] != tuple(shape):
        declared = str(tuple(["n"] * is_stream + list(shape))).replace("'", "")
        raise ValueError(f"{name} has shape {given.shape}, but the kernel declares {declared}")
    return np.asarray(given)


def failure(reason: dict[str, Any]) -> Exception:
    """What the kernel raises for a check or a rule."""
    bases = tuple(getattr(builtins, name) for name in reason["raises"])
    kind = bases[0] if len(bases) == 1 else type("LimitError", bases, {})
    return kind(reason["message"])


def _from_number(name: str, number: complex, dtype: np.dtype) -> np.ndarray:
    """As in NumPy 2, a Python number takes the declared dtype if that is of its kind."""
    kinds = {bool: "biufVc", int: "iufVc", float: "fVc", complex: "c"}[type(number)]
    fits = dtype.kind in kinds
    if fits and dtype.kind in "iu":
        fits = np.iinfo(dtype).min <= number.real <= np.iinfo(dtype).max
    if not fits:
        raise ValueError(f"{name} is {number!r}, which is not a value of {dtype}")
    return np.asarray(number, dtype)


def overlap(a: Any, b: Any) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def _allows(rule: dict[str, Any], length: int) -> bool:
    """The last `period` values of the table repeat, each time higher by `rise`."""
    table = np.repeat(rule["steps"], rule["repeats"]).cumsum(dtype=np.int64)
    laps = max(length - len(table) + rule["period"], 0) // rule["period"]
    value = int(table[length - laps * rule["period"]]) + laps * rule["rise"]
    return rule["low"] <= value <= rule["high"]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _shaped(result: dict[str, Any], octets: np.ndarray) -> Any:
    elements, shape = octets.view(dtype_of(result)), result["shape"]
    if not result["is_stream"]:
        return elements.reshape(shape)[()]
    items = elements.reshape(-1, *(shape[1:] if result["flattened"] else shape))
    return np.moveaxis(items, 0, result["axis"])
