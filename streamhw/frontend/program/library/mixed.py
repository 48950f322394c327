"""Calls on a number whose type depends on the path. They are traced once for each type, unless
every type would give the same result.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhw.frontend.program import control, scalars
from streamhw.frontend.program.either import NUMBERS, ONE_TYPE, Either, Kind, picked
from streamhw.frontend.program.state import check
from streamhw.frontend.program.tracers import (
    Array,
    Scalar,
    Traced,
    call,
    implements,
    leaves,
    truth_node,
)
from streamhw.util.errors import LimitError

#: Each such number in a call doubles its hardware.
_MOST_SPLIT = 3
_ARITHMETIC = "add sub mul truediv floordiv mod".split()
#: They bring both operands to one type before anything else.
_PROMOTING = {
    *(getattr(operator, f"{prefix}{name}") for name in _ARITHMETIC for prefix in ("", "i")),
    *scalars.COMPARISONS,
    *(np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum),
}


@implements(Scalar)
def split(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    things = list(leaves([*args, *kwargs.values()]))
    mixed = list({id(each): each for each in things if isinstance(each, Either)}.values())
    number = mixed[0]

    def with_(plain: Any) -> Any:
        given = {name: _replaced(each, number, plain) for name, each in kwargs.items()}
        return call(function, _replaced(list(args), number, plain), given)

    if function in _PROMOTING and len(args) == 2 and not kwargs:
        others = [each for each in args if each is not number]
        if len(others) == 1 and (dtype := _promoted(number, others[0])) is not None:
            cases = ((holds, scalars.cast(n, dtype, is_stored=True)) for holds, n in number.cases)
            return with_(picked(cases))
    elif _is_only_a_value(function, args, number) or _is_as_numpy(function, things, number):
        return with_(Scalar(number.value, is_python=number.is_python))
    if len(mixed) <= _MOST_SPLIT:
        return control.each_way(number, with_)
    holds, usual = number.cases[-1]
    check(truth_node(holds ^ True), LimitError, f"{number.types}: {ONE_TYPE}")
    return with_(usual)


def _replaced(thing: Any, old: Either, new: Any) -> Any:
    if isinstance(thing, slice):
        return slice(*_replaced([thing.start, thing.stop, thing.step], old, new))
    if isinstance(thing, list | tuple):
        entries = [_replaced(each, old, new) for each in thing]
        return getattr(type(thing), "_make", type(thing))(entries)
    return new if thing is old else thing


def _promoted(number: Either, other: Any) -> Any:
    """The type to which NumPy brings it beside `other`, if that is one type."""
    if not isinstance(other, Array | NUMBERS) or isinstance(other, Either):
        return None
    beside = other.dtype if isinstance(other, Array) else scalars.dtype_of(other)
    kinds = [Kind.of(each) for each in number.numbers]
    is_foreign = any(kind.dtype.kind == "V" for kind in kinds)
    if scalars.is_python(other) or beside.kind not in "iufc" or is_foreign:
        return None
    dtype, *more = {np.result_type(kind.sample, beside) for kind in kinds}
    # Integers of two signs are compared exactly, though their sum is a float.
    is_float = beside.kind in "fc"
    return dtype if not more and (is_float or number.fits(dtype)) else None


def _is_only_a_value(function: Any, args: Sequence[Any], number: Either) -> bool:
    """As an index, or to be stored in an array that holds it."""
    if function not in (operator.getitem, operator.setitem) or args[0] is number:
        return False
    if any(each is number for each in leaves([args[1]])):
        return all(Kind.of(each).dtype.kind in "iu" for each in number.numbers)
    return number.fits(number.dtype) and number.dtype == args[0].dtype


def _is_as_numpy(function: Any, things: list[Any], number: Either) -> bool:
    """To NumPy a Python int is an int64, and a float a float64, except beside narrower types."""
    home = getattr(function, "__module__", None) or ""
    is_numpy = isinstance(function, np.ufunc) or home.startswith("numpy")
    typed = [each for each in things if isinstance(each, Traced | np.generic | np.ndarray)]
    is_wide = all(each.dtype.name in ("int64", "float64", "complex128") for each in typed)
    return is_numpy and is_wide and all(Kind.of(n).dtype == number.dtype for n in number.numbers)
