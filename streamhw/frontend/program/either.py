"""A number whose type depends on the path that led to it, as after `s = 0` and `s += x[i]`.

Types decide how NumPy rounds and wraps, so each is kept, with a flag that says when it holds.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

import numpy as np

from streamhw.frontend.program import scalars
from streamhw.frontend.program.state import check
from streamhw.frontend.program.tracers import Operand, Scalar, truth_node
from streamhw.frontend.values import DType, Value
from streamhw.util.errors import LimitError

ONE_TYPE = "give it one type on every path, as with float(x), int(x) or np.float32(0)"
NUMBERS = Scalar | bool | int | float | complex | np.number | np.bool_
#: A truth, and the number where it holds.
Case = tuple[Operand, Operand]


class Kind(NamedTuple):
    dtype: DType
    is_python: bool

    @staticmethod
    def of(number: Operand) -> "Kind":
        dtype = np.dtype(np.int64) if type(number) is int else scalars.dtype_of(number)
        return Kind(dtype, scalars.is_python(number))

    @property
    def rank(self) -> tuple[bool, int, int, str]:
        """NumPy's come after Python's, and the widest last."""
        family = {"b": 0, "u": 1, "i": 1, "c": 3}.get(self.dtype.kind, 2)
        return not self.is_python, family, self.dtype.itemsize, self.dtype.name

    @property
    def sample(self) -> Any:
        """For `np.result_type`, in which Python's numbers are weak."""
        return self.dtype.type(0).item() if self.is_python else self.dtype

    def __str__(self) -> str:
        own = f"Python {type(self.sample).__name__}" if self.is_python else f"NumPy {self.dtype}"
        return f"a {own}"


def ordered(kinds: Iterable[Kind], rare: Set[Kind]) -> tuple[Kind, ...]:
    """With the usual one last."""
    return tuple(sorted(kinds, key=lambda kind: (kind not in rare, kind.rank)))


class Either(Scalar):
    """Exactly one of its `cases` holds. As a plain number it has a type that holds them all."""

    def __init__(self, cases: Iterable[Case], rare: Set[Kind]) -> None:
        #: The types that only follow from an unusual one, as a float64 does from `np.sqrt(0.0)`.
        self.rare = rare
        by_kind = {Kind.of(case[1]): case for case in cases}
        self.cases = tuple(by_kind[kind] for kind in ordered(by_kind, rare))
        self.is_python = all(map(scalars.is_python, self.numbers))

    @property
    def numbers(self) -> list[Operand]:
        return [number for _, number in self.cases]

    @functools.cached_property
    def dtype(self) -> DType:
        own = [Kind.of(number).dtype for number in reversed(self.numbers)]
        wider = [np.result_type(*own)] if all(each.kind != "V" for each in own) else []
        # Where none holds every value, the call raises for one that does not fit. A constant,
        # such as the infinity that a search starts from, is the least likely to be left.
        varying = [each for each in self.numbers if isinstance(each, Scalar)]
        nearly = (dtype for dtype in own if all(_is_held(each, dtype) for each in varying))
        return next(itertools.chain(filter(self.fits, own + wider), nearly, wider, own))

    def fits(self, dtype: DType) -> bool:
        return all(_is_held(number, dtype) for number in self.numbers)

    @property
    def value(self) -> Value:  # type: ignore[override]
        message = f"{self.types}, and this value does not fit {self.dtype}: {ONE_TYPE}"
        cases = []
        for holds, number in self.cases:
            if not _is_held(number, self.dtype):
                check(truth_node(holds & _changes(number, self.dtype)), LimitError, message)
                number = number if isinstance(number, Scalar) else 0
            cases.append((holds, scalars.cast(number, self.dtype)))
        is_weak = self.is_python and self.dtype != bool
        return Value(self.dtype, scalars.nodes_of(picked(cases)), weak=is_weak)

    @property
    def types(self) -> str:
        return "this number is " + " or ".join(str(Kind.of(each)) for each in self.numbers)


def _is_held(number: Operand, dtype: DType) -> bool:
    if not isinstance(number, Scalar):
        plain = scalars.as_python(number)
        try:
            return bool(dtype.type(plain).item() == plain or plain != plain)
        except (OverflowError, TypeError, ValueError):
            return False
    is_rounded = number.dtype.kind in "iu" and number.itemsize == 8 and dtype.kind not in "iu"
    return np.can_cast(number.dtype, dtype) and not is_rounded


def _changes(number: Operand, dtype: DType) -> Any:
    if not isinstance(number, Scalar) or number.dtype.kind == "c":
        return True
    own = scalars.cast(number, number.dtype)
    new = scalars.cast(own, dtype)
    differs = (scalars.cast(new, own.dtype) != own) | ((new < 0) != (own < 0))
    return differs & (own == own) if dtype.kind in "fc" else differs


def cases_of(number: Operand) -> tuple[Case, ...]:
    return number.cases if isinstance(number, Either) else ((True, number),)


def common_kinds(number: Operand) -> set[Kind]:
    rare = number.rare if isinstance(number, Either) else set()
    return {Kind.of(each) for _, each in cases_of(number)} - rare


def any_of(truths: Iterable[Operand]) -> Any:
    first, *others = [*truths] or [False]
    return functools.reduce(operator.or_, others, first)


def picked(cases: Iterable[Case]) -> Any:
    """Of numbers of one type. The last is taken where no other holds."""
    *others, (_, result) = cases
    for holds, number in others:
        if not is_same(number, result):
            result = scalars.select(holds, number, result)
    return result


def is_same(a: Operand, b: Operand) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return all(map(operator.is_, a.value.parts, b.value.parts))
    return not isinstance(a, Scalar) and type(a) is type(b) and repr(a) == repr(b)


def merged(cases: Iterable[Case]) -> Any:
    """One number from several, of which exactly one holds."""
    groups: dict[Kind, list[Case]] = {}
    common: set[Kind] = set()
    for outer, thing in cases:
        common |= common_kinds(thing)
        for inner, number in cases_of(thing):
            holds = outer if inner is True else outer & inner
            groups.setdefault(Kind.of(number), []).append((holds, number))
    found = [(any_of(holds for holds, _ in each), picked(each)) for each in groups.values()]
    return Either(found, groups.keys() - common) if found[1:] else found[0][1]
