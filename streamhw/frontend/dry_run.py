"""The function, run as plain NumPy on a few items, must take the path and shapes of its trace.

`verification.guard` compares the values, which takes error bounds.
"""

import functools
import math
import warnings
from typing import Any

import numpy as np

from streamhw.frontend import exceptions, lengths
from streamhw.frontend.declarations import Kernel, Stream
from streamhw.frontend.recording import MAX_ELEMENTS, MAX_REACH, current, recording_into, refuse
from streamhw.frontend.sizes import LENGTH_BRANCH
from streamhw.frontend.values import Value
from streamhw.ir.graph import Graph
from streamhw.util.errors import KernelError

_FEW = 5
_MOST = 2048


def dry_run(kernel: Kernel, graph: Graph, results: list[Value]) -> None:
    _require_long_streams(graph)
    n = trial_length(graph)
    if n * max(math.prod(port.shape) for port in graph.ports if port.is_stream) > MAX_ELEMENTS:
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


def trial_arguments(kernel: Kernel, n: int) -> list[Any]:
    """Small positive numbers, which are valid as indices, divisors and logarithms alike."""
    arrays = []
    for declared in kernel.arguments.values():
        shape = (n, *declared.shape) if isinstance(declared, Stream) else declared.shape
        numbers = 1 + np.arange(math.prod(shape)).reshape(shape) % 7 / 4
        numbers = np.clip(numbers, *declared.sample) if declared.sample else numbers
        arrays.append(np.asarray(numbers).astype(declared.dtype)[()])
    return arrays


def _run(kernel: Kernel, n: int) -> list[Any]:
    with recording_into(None), np.errstate(), warnings.catch_warnings():
        return kernel.results_for(trial_arguments(kernel, n))


def as_if_weighted(array: Any, traced: np.dtype[Any]) -> Any:
    """With weights but no items, np.bincount gives integer zeros. Ours are always floats."""
    is_quirk = array.dtype == np.int64 and traced == np.float64 and not array.any()
    return array.astype(traced) if is_quirk else array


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


def trial_length(graph: Graph) -> int:
    """A length that the kernel accepts and, if a short one does, that leaves no result empty."""
    start = min(max(_FEW, graph.lead + 3), _MOST)
    candidates = range(start, start + MAX_REACH)
    return next((n for n in candidates if all(r.allows(n) for r in graph.length_rules)), start)


def settle_branches(kernel: Kernel, results: list[Value]) -> None:
    """A branch on the length may only guard an error, or a result that is empty either way."""
    for other_way, source in current().branches:
        exceptions = np.flatnonzero(other_way.table)
        probes = sorted({*exceptions[:_FEW].tolist(), *exceptions[-1:].tolist()})
        outcomes = [_outcome(kernel, n) for n in probes]
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if len(errors) == len(probes):
            message = str(errors[0]) or "the stream is too short"
            lengths.require(other_way, message, type(errors[0]), source)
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
