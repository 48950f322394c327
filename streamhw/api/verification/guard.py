"""The last guard: on a few items, a kernel's graph must give NumPy's values, within its bounds.

It finds code that tells a traced array from a real one by a way that the front end cannot see.
"""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import Design
from streamhw.api.verification.verdict import differing, outcome_of, run_numpy
from streamhw.frontend import Kernel
from streamhw.frontend.dry_run import as_if_weighted, trial_arguments, trial_length
from streamhw.frontend.recording import MAX_ELEMENTS
from streamhw.ir.bounds.propagation import error_bounds, exceeds
from streamhw.ir.graph import Graph, Port
from streamhw.ir.interpret import interpret
from streamhw.util.errors import KernelError

Arrays = list[NDArray[Any]]


def guarded(design: Design) -> Design:
    guard(design.kernel, design.traced)
    return design


def guard(kernel: Kernel, graph: Graph) -> None:
    """Raises `KernelError` if the graph, as traced, disagrees with the function."""
    n = trial_length(graph)
    if n * max(math.prod(port.shape) for port in graph.ports if port.is_stream) > MAX_ELEMENTS:
        return
    for arrays in _trials(kernel, graph, n):
        ours = outcome_of(partial(interpret, graph, arrays), graph.errors)
        theirs = outcome_of(partial(_run, kernel, arrays), (Exception,))
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            continue
        if not _agree(graph, arrays, ours, theirs):
            raise KernelError(
                f"on {n} trial items, the traced kernel does not give NumPy's result",
                graph.results[0].source or kernel.source,
                "look for code that inspects its arrays' identity, type or memory, and remove it",
            )


def within_bounds(graph: Graph, arrays: Arrays, theirs: Arrays) -> bool:
    """Whether the graph's results for these arguments are as near to `theirs` as it promises."""
    ours = outcome_of(partial(interpret, graph, arrays), graph.errors)
    return not isinstance(ours, Exception) and _agree(graph, arrays, ours, theirs)


def _trials(kernel: Kernel, graph: Graph, n: int) -> Iterator[Arrays]:
    """Small positive numbers; then zeros, both signs and larger ones; then one array for many."""
    yield [np.asarray(each) for each in trial_arguments(kernel, n)]
    random = np.random.default_rng(0)
    varied = [_varied(port, n, random, is_index=bool(graph.checks)) for port in graph.ports]
    yield varied
    if not any(result.updates for result in graph.results):
        first: dict[Any, NDArray[Any]] = {}
        shared = [first.setdefault((array.dtype, array.shape), array) for array in varied]
        if any(a is not b and a.ndim for a, b in zip(shared, varied, strict=True)):
            yield shared


def _varied(port: Port, n: int, random: np.random.Generator, is_index: bool) -> NDArray[Any]:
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


def _run(kernel: Kernel, arrays: Arrays) -> Arrays:
    if len(set(map(id, arrays))) == len(arrays):
        return run_numpy(kernel, arrays)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return kernel.results_for([array if array.ndim else array[()] for array in arrays])


def _agree(graph: Graph, arrays: Arrays, ours: Arrays, theirs: Arrays) -> bool:
    if len(ours) != len(theirs):
        return False
    pairs = [
        (our, as_if_weighted(their, our.dtype)) for our, their in zip(ours, theirs, strict=True)
    ]
    if not any(differing(*pair).any() for pair in pairs):
        return True
    bounds = error_bounds(graph, arrays)
    return not any(exceeds(*pair, bound).any() for pair, bound in zip(pairs, bounds, strict=True))
