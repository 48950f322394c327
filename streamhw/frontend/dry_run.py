"""The dry run: as plain NumPy on a few items, the function must behave as its trace does.

It finds code that tells a tracer from a real array by a way that the front end cannot see.
"""

import copy
import functools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.frontend import exceptions, lengths
from streamhw.frontend.context import MAX_ELEMENTS, activated, current, refuse
from streamhw.frontend.declarations import Kernel
from streamhw.frontend.domains import require_length
from streamhw.frontend.lengths import LENGTH_BRANCH, MAX_REACH
from streamhw.frontend.values import Value
from streamhw.ir.bounds.tolerance import agrees, as_if_weighted, may_end_otherwise
from streamhw.ir.graph import Graph, Port
from streamhw.ir.interpret import interpret
from streamhw.util.errors import KernelError, LimitError

_FEW = 5
_MOST = 2048


@contextmanager
def as_last_guard() -> Iterator[None]:
    """What has misled one tracer may mislead another, so these refusals are final."""
    try:
        yield
    except KernelError as refusal:
        refusal.is_final = True
        raise


@as_last_guard()
def compare_paths(kernel: Kernel, graph: Graph, results: list[Value]) -> None:
    """The function must meet the trace's exceptions, give its shapes, and be repeatable."""
    _require_long_streams(graph)
    if not (n := _trial_length(graph)):
        return
    try:
        with exceptions.raising_as_traced():
            plain = _run(kernel, n)
    except KernelError:
        raise
    except Exception as error:
        expected = [check.error for check in graph.checks]
        expected += [rule.error for rule in graph.length_rules if not rule.allows(n)]
        if isinstance(error, tuple(expected)):
            return
        refuse(
            f"as plain NumPy on {n} items, the kernel raises {type(error).__name__}: {error}",
            "make it run as plain NumPy first",
        )
    for number, (array, value) in enumerate(zip(plain, results, strict=False)):
        if not _same_layout(array, value, n):
            refuse(
                f"result {number} is {array.dtype} of shape {array.shape} in NumPy for n = {n}, "
                f"but was traced as {value.dtype} of shape {value.describe()}",
                "state the dtypes with astype, and the axes with axis=",
            )
    if any(a.tobytes() != b.tobytes() for a, b in zip(plain, _run(kernel, n), strict=True)):
        refuse(
            "the kernel gives different results on the same arguments",
            "pass random numbers, times and counters in as a Stream or a Param",
        )


@as_last_guard()
def compare_values(kernel: Kernel, graph: Graph) -> None:
    """The last guard: the graph must give NumPy's values, within its bounds, or NumPy's error."""
    if not (n := _trial_length(graph)):
        return
    random = np.random.default_rng(0)
    varied = [_varied(port, n, random, is_index=bool(graph.checks)) for port in graph.ports]
    for arguments in (_trial_arguments(kernel, n), varied):
        if problem := _disagreement(kernel, graph, arguments):
            raise KernelError(
                f"on {n} trial items, the traced kernel {problem}",
                graph.results[0].source or kernel.source,
                "look for code that inspects its arrays' identity, type or memory, and remove it",
            )


def _disagreement(kernel: Kernel, graph: Graph, arguments: list[Any]) -> str:
    theirs: list[Any] | Exception
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            theirs = kernel.results_for([copy.copy(each)[()] for each in arguments])
    except Exception as error:
        theirs = error
    try:
        if not isinstance(theirs, Exception):
            return "" if agrees(graph, arguments, theirs) else "does not give NumPy's result"
        interpret(graph, arguments)
        problem = f"gives a result, but NumPy raises {type(theirs).__name__}: {theirs}"
    except graph.errors as error:
        if isinstance(theirs, Exception) or isinstance(error, LimitError):
            return ""
        problem = f"raises {type(error).__name__}, but NumPy gives a result"
    return "" if may_end_otherwise(graph, arguments, theirs) else problem


def _varied(port: Port, n: int, random: np.random.Generator, is_index: bool) -> NDArray[Any]:
    """Zeros, both signs and larger numbers."""
    shape = (n, *port.shape) if port.is_stream else port.shape
    if port.dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5 if shape else False)
    numbers: NDArray[Any] = random.standard_normal(shape) * 10 ** random.uniform(-1, 2, shape)
    if port.dtype.kind in "iu" and is_index:
        numbers = random.integers(2, size=shape)
    elif port.dtype.kind in "iu":
        numbers = np.clip(abs(numbers) if port.dtype.kind == "u" else numbers, -127, 127)
    if port.is_stream:
        numbers.flat[1] = 0
    return np.asarray(np.clip(numbers, *port.sample) if port.sample else numbers).astype(port.dtype)


def _trial_arguments(kernel: Kernel, n: int) -> list[Any]:
    """Small positive numbers, which are valid as indices, divisors and logarithms alike."""
    arrays = []
    for declared in kernel.arguments.values():
        shape = declared.shape_for(n)
        numbers = 1 + np.arange(math.prod(shape)).reshape(shape) % 7 / 4
        numbers = np.clip(numbers, *declared.sample) if declared.sample else numbers
        arrays.append(np.asarray(numbers).astype(declared.dtype)[()])
    return arrays


def _run(kernel: Kernel, n: int) -> list[Any]:
    with activated(None), np.errstate(), warnings.catch_warnings():
        return kernel.results_for(_trial_arguments(kernel, n))


def _same_layout(array: Any, value: Value, n: int) -> bool:
    shape = list(value.shape)
    if value.domain and value.axis is not None and array.ndim == value.ndim:
        count = value.domain.count.at(n) * value.domain.group
        shape[value.axis] = array.shape[value.axis] if value.domain.keep else count
    return as_if_weighted(array, value.dtype).dtype == value.dtype and list(array.shape) == shape


def _require_long_streams(graph: Graph) -> None:
    if (current().excluded or lengths.length(0)).eventual:
        rule = graph.length_rules[-1]
        raise KernelError(
            f"the kernel would fail on every long stream: {rule.message}",
            rule.source,
            "check the slices and shapes along the stream",
        )


def _trial_length(graph: Graph) -> int:
    """A length that the kernel accepts and, if a short one does, that leaves no result empty.

    It is 0 where so many items would be too large to try.
    """
    start = min(max(_FEW, graph.lead + 3), _MOST)
    candidates = range(start, start + MAX_REACH)
    n = next((n for n in candidates if all(r.allows(n) for r in graph.length_rules)), start)
    item = max(math.prod(port.shape) for port in graph.ports if port.is_stream)
    return n if n * item <= MAX_ELEMENTS else 0


def settle_branches(kernel: Kernel, results: list[Value]) -> None:
    """A branch on the length may only guard an error, or a result that is empty either way."""
    for other_way, source in current().branches:
        exceptions = np.flatnonzero(other_way.table)
        probes = sorted({*exceptions[:_FEW].tolist(), *exceptions[-1:].tolist()})
        outcomes = [_outcome(kernel, n) for n in probes]
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if len(errors) == len(probes):
            message = str(errors[0]) or "the stream is too short"
            require_length(other_way, message, type(errors[0]), source)
            continue
        empty = all(map(functools.partial(_both_empty, results), outcomes, probes))
        if not empty or len(exceptions) > len(probes):
            raise KernelError(LENGTH_BRANCH[0], source, LENGTH_BRANCH[1])


def _outcome(kernel: Kernel, n: int) -> Any:
    try:
        return _run(kernel, n)
    except Exception as error:
        return error


def _both_empty(results: list[Value], plain: Any, n: int) -> bool:
    if isinstance(plain, Exception) or len(plain) != len(results):
        return False
    return all(rule.allows(n) for rule in current().rules) and all(
        value.domain
        and not value.domain.count.at(n)
        and not array.size
        and _same_layout(array, value, n)
        for array, value in zip(plain, results, strict=True)
    )
