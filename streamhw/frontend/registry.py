"""The table of the NumPy functions that can be traced. The modules of `library` fill it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from streamhw.frontend.context import refuse

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    implementation: Callable[..., Any]
    signature: inspect.Signature
    #: The library module, whose docstring heads the entry in the documentation.
    module: str
    #: It may give a view of its first argument, so it is traced even on constants.
    views: bool


#: Keyed by NumPy's function, or for a method of arrays by `np.ndarray`'s attribute.
ENTRIES: dict[Any, Entry] = {}
#: For functions that cannot be built, the reason and what to write instead.
ADVICE: dict[Any, tuple[str, str]] = {}


def implements(
    *functions: Any, views: bool = False, module: str = ""
) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        signature = inspect.signature(implementation)
        for function in functions:
            entry = Entry(implementation, signature, module or implementation.__module__, views)
            ENTRIES[function] = entry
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
