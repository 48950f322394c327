"""The NumPy functions that can be traced, which `library` registers, and advice on the others."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from streamhw.frontend.context import ALONE, refuse

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    implementation: Callable[..., Any]
    signature: inspect.Signature
    #: The library module, whose docstring heads the entry in the documentation.
    module: str
    #: It may give a view of its first argument, so it is traced even on constants.
    views: bool
    #: It is written with other NumPy functions alone, and so serves programs too.
    is_shared: bool = False


#: Keyed by NumPy's function, or for a method of arrays by `np.ndarray`'s attribute.
ENTRIES: dict[Any, Entry] = {}
#: For functions that cannot be built, the reason and what to write instead.
ADVICE: dict[Any, tuple[str, str]] = {}


def implements(
    *functions: Any,
    views: bool = False,
    shared: bool = False,
    module: str = "",
    among: dict[Any, Entry] = ENTRIES,
) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        signature, home = inspect.signature(implementation), module or implementation.__module__
        among.update(
            dict.fromkeys(functions, Entry(implementation, signature, home, views, shared))
        )
        return implementation

    return register


def name_of(function: Any) -> str:
    """As a user would write it: np.sum, np.add.at, x.sum or scipy.special.erf."""
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"x.{name}"
    if isinstance(function, np.vectorize):
        return "np.vectorize"
    if vars(np).get(name) is function:
        return f"np.{name}"
    module = getattr(function, "__module__", None) or ""
    public = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join(["np" if part == "numpy" else part for part in public] + [name])


def refuse_unknown(function: Any) -> NoReturn:
    problem, instead = ADVICE.get(
        function,
        (
            "is not supported",
            "write it with the supported NumPy (docs/language.md), look it up in a table, "
            "or call it outside the kernel",
        ),
    )
    refuse(f"{name_of(function)} {problem}", instead)


def run(function: Any, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    kwargs = {name: value for name, value in kwargs.items() if value is not np._NoValue}
    try:
        entry.signature.bind(*args, **kwargs)
    except TypeError as error:
        supported = ", ".join(entry.signature.parameters)
        refuse(
            f"this call of {name_of(function)} is not supported: {error}",
            f"use only these arguments: {supported}",
        )
    return entry.implementation(*args, **kwargs)


# What to write instead of the functions that cannot be built.


def _advise(problem: str, instead: str, *functions: Any) -> None:
    ADVICE.update(dict.fromkeys(functions, (problem, instead)))


_advise(
    "needs the whole stream first, or gives a result whose size depends on the data",
    "use np.unique, np.isin or a mask; np.bincount and np.histogram count values in one pass",
    *(np.unique_values, np.unique_counts, np.intersect1d, np.union1d, np.setdiff1d),
    *(np.lexsort, np.trim_zeros),
)
_advise(
    "needs its values sorted",
    "index what np.sort gives, and leave NaNs out with a mask",
    *(np.partition, np.argpartition, np.ndarray.partition, np.ndarray.argpartition),
    *(np.nanmedian, np.nanpercentile, np.nanquantile),
)
_advise(
    "needs the whole stream first",
    ALONE,
    *(np.unique, np.percentile, np.quantile, np.cov, np.corrcoef, np.nanvar, np.nanstd),
)
_advise(
    "pivots or branches on the data",
    "write a small case out in closed form, or pass its result as a Param",
    *(np.linalg.inv, np.linalg.solve, np.linalg.det, np.linalg.cholesky),
)
_advise(
    "pivots or iterates on the data",
    "write a small case out in closed form, or compute it outside the kernel and pass a Param",
    np.polyfit,
    np.linalg.pinv,
    np.linalg.lstsq,
    np.linalg.eig,
    np.linalg.eigh,
    np.linalg.eigvals,
    np.linalg.eigvalsh,
    np.linalg.svd,
    np.linalg.qr,
)
_advise(
    "gives Python numbers, which are not known until the call",
    "keep working with the array, and convert the kernel's result",
    np.ndarray.item,
    np.ndarray.tolist,
)
_advise(
    "depends on the memory layout",
    "use np.lib.stride_tricks.sliding_window_view",
    np.lib.stride_tricks.as_strided,
)

_NUMPY_NAMES = {"pow": "power", "fabs": "abs"}
for _name, _function in vars(math).items():
    if callable(_function) and hasattr(np, _name):
        _advise(
            "takes Python numbers, which are not known until the call",
            f"use np.{_NUMPY_NAMES.get(_name, _name)}",
            _function,
        )
