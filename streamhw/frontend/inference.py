"""A plain function as a kernel: the arguments of one call stand for the declarations."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from streamhw.frontend.arguments import ArgumentCheck
from streamhw.frontend.context import first_line
from streamhw.frontend.declarations import Declaration, Kernel, Param, Stream
from streamhw.frontend.program.tracing import bound_inputs, function_name
from streamhw.frontend.tracing import trace
from streamhw.runtime.calls import PYTHON_NUMBERS
from streamhw.util.errors import InputError, KernelError, SourceLine

_MOST_TRIED = 32
#: For each type of Python number, the kinds of dtype that may hold it, the likeliest first.
_KINDS = {bool: "b", int: "iufVc", float: "fVc", complex: "c"}


def kernel_for(function: Callable[..., Any], inputs: Sequence[Any] | Mapping[str, Any]) -> Kernel:
    """The longest arrays are its streams, and the others `Param`s. Raises `KernelError`.

    A Python number is a `Param` of a dtype with which this call is taken, or else is built in.
    """
    call = bound_inputs(function, inputs)
    source = first_line(inspect.unwrap(function)) or SourceLine(function_name(function), 1)
    parameters = call.signature.parameters.values()
    starred = [p.name for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    given = {name: each for name, each in call.arguments.items() if name not in starred or each}
    items = stream_length(given)
    dtypes = [e.dtype for e in given.values() if isinstance(e, np.ndarray | np.generic)]
    try:
        choices = [list(_choices(name, each, items, dtypes)) for name, each in given.items()]
    except KernelError as refusal:
        raise KernelError(refusal.problem, source, refusal.instead) from None
    # Those that build in the fewest go first. The last builds in every Python number.
    tried = sorted(islice(product(*choices), 4096), key=lambda each: each.count(None))
    last = tuple(each[-1] for each in choices)
    for choice in [*(each for each in tried[:_MOST_TRIED] if each != last), last]:
        declared = {name: each for name, each in zip(given, choice, strict=True) if each}
        built_in = {name: each for name, each in given.items() if name not in declared}
        kernel = Kernel(function, declared, source, built_in)
        try:
            graph = trace(kernel, compare_values=False)
            ArgumentCheck(kernel, graph).check_numbers({name: given[name] for name in declared})
        except (KernelError, InputError):
            if choice is last:
                raise
        else:
            return kernel
    raise AssertionError


def stream_length(arguments: Mapping[str, Any]) -> int:
    arrays = (each for each in arguments.values() if isinstance(each, np.ndarray) and each.ndim)
    return max(map(len, arrays), default=0)


def _choices(
    name: str, given: Any, items: int, dtypes: list[np.dtype[Any]]
) -> Iterator[Declaration | None]:
    """None builds it in."""
    if isinstance(given, np.ndarray) and given.ndim and len(given) == items:
        yield Stream(given.dtype, given.shape[1:])
    elif isinstance(given, np.ndarray | np.generic):
        yield Param(given.dtype, given.shape)
    elif type(given) in PYTHON_NUMBERS:
        own = [each for kind in _KINDS[type(given)] for each in dtypes if each.kind == kind]
        yield from map(Param, dict.fromkeys([*own, np.dtype(type(given))]))
        yield None
    elif _is_constant(given):
        yield None
    else:
        raise KernelError(
            f"{name} is a {type(given).__name__}",
            instead="pass each array and number as an argument of its own",
        )


def _is_constant(given: Any) -> bool:
    """It cannot change, and its `repr` tells it from any other."""
    if type(given) is tuple:
        return all(type(each) in PYTHON_NUMBERS or _is_constant(each) for each in given)
    return given is None or isinstance(given, str | type | np.dtype | np.ufunc)


def fixed_shapes(kernel: Kernel) -> list[str]:
    declared = kernel.arguments.items()
    return [f"{name} has shape {each.shape_text}" for name, each in declared if each.shape]


def fixed_by_inputs(kernel: Kernel) -> list[str]:
    """Nothing, for a kernel that its author declared."""
    if kernel.built_in is None:
        return []
    streams = [name for name, each in kernel.arguments.items() if isinstance(each, Stream)]
    return [
        *([f"{' and '.join(streams)} have one length"] if streams[1:] else []),
        *fixed_shapes(kernel),
        *(f"{name} is {each!r}" for name, each in kernel.built_in.items()),
    ]
