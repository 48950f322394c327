"""What `streamhw run` runs: a workload on random or given data, and NumPy's answer to it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhw.api.calls import run_numpy
from streamhw.api.verification.verdict import relative_error
from streamhw.frontend import Kernel
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, every_node
from streamhw.ir.samples import Sampler
from streamhw.operators.scalars import FloatType
from streamhw.runtime.calls import Kind
from streamhw.tools.distribute.devices import host_memory
from streamhw.tools.distribute.fft3d import Fft3d
from streamhw.tools.distribute.jobs import Array, Workload
from streamhw.tools.distribute.kernels import KernelWorkload, Splitter
from streamhw.tools.distribute.matmul import MatrixProduct
from streamhw.util.errors import InputError, StreamhwError
from streamhw.util.progress import working

#: Single precision keeps far inside this, and a lost or doubled block does not.
_STUDY_TOLERANCE = 1e-4
#: A run holds its data, its results, NumPy's, and the temporaries of both.
_COPIES = 5
_DEFAULT_BYTES, _DEFAULT_ITEMS = 16 << 20, 1_000_000


@dataclass(frozen=True)
class Experiment:
    title: str
    workload: Workload
    #: Of the arguments.
    bytes: int
    with_numpy: Callable[[], list[Array]]
    #: None where NumPy leaves the rounding open, so that no bound holds for every kernel.
    tolerance: float | None


@dataclass(frozen=True)
class NumpyComparison:
    #: Relative to the largest result.
    max_error: float
    numpy_seconds: float
    #: None where there is no tolerance.
    passed: bool | None


def matmul(sides: Sequence[int], blocks: Sequence[int] | None, seed: int) -> Experiment:
    m, n, k = _three(sides, "M,N,K")
    _check_memory(4 * (m * k + k * n + m * n))
    random = np.random.default_rng(seed)
    a, b = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    workload = MatrixProduct(a, b, blocks and _three(blocks, "P,Q,R", "--blocks"))
    title = f"matmul of {m:,} x {k:,} by {k:,} x {n:,}, float32"
    return Experiment(title, workload, a.nbytes + b.nbytes, lambda: [a @ b], _STUDY_TOLERANCE)


def fft3d(sides: Sequence[int], blocks: Sequence[int] | None, seed: int) -> Experiment:
    shape = _three(sides, "N1,N2,N3")
    if blocks and len(blocks) != 2:
        raise InputError("for fft3d, --blocks is PLANES,LINES: two numbers")
    _check_memory(8 * math.prod(shape))
    pairs = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    values = pairs.view(np.complex64)[..., 0]
    title = "fft3d of {:,} x {:,} x {:,}, complex64".format(*shape)
    workload = Fft3d(values, blocks)
    return Experiment(
        title, workload, values.nbytes, lambda: [np.fft.fftn(values)], _STUDY_TOLERANCE
    )


def of_kernel(
    kernel: Kernel,
    size: Sequence[int] | None,
    blocks: Sequence[int] | None,
    seed: int,
    engine: str,
    inputs: Sequence[Array] | None,
) -> Experiment:
    if any(numbers and len(numbers) > 1 for numbers in (size, blocks)):
        raise InputError("for a kernel, --size and --blocks are each one number of items")
    splitter = Splitter(kernel, engine)
    arguments = inputs or _sampled(splitter.graph, size[0] if size else None, seed)
    with as_bad_input(kernel.name, splitter.graph.errors):
        workload = KernelWorkload(splitter, arguments, blocks[0] if blocks else None)
    return Experiment(
        f"{kernel.name} on {workload.length:,} items",
        workload,
        sum(array.nbytes for array in workload.arguments),
        lambda: run_numpy(kernel, workload.arguments),
        0.0 if _is_exact(splitter.graph) else None,
    )


@contextmanager
def as_bad_input(name: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """For what a kernel raises on lengths or values that it does not take."""
    try:
        yield
    except StreamhwError:
        raise
    except errors as error:
        raise InputError(
            f"{name} raises {type(error).__name__} on these arguments: {error}\n"
            "Choose another --size, declare sample=(low, high), or give arrays with --inputs."
        ) from None


def compared(problem: Experiment, results: Sequence[Array]) -> NumpyComparison:
    with working("Computing NumPy's answer"):
        started = time.perf_counter()
        expected = problem.with_numpy()
        seconds = time.perf_counter() - started
        error = max(_error(*pair) for pair in zip(results, expected, strict=True))
    passed = None if problem.tolerance is None else error <= problem.tolerance
    return NumpyComparison(error, seconds, passed)


def _error(ours: Array, theirs: Array) -> float:
    """`relative_error`, but quick on large arrays of ordinary numbers."""
    theirs = theirs.astype(ours.dtype, copy=False)
    if ours.shape != theirs.shape or np.array_equal(ours, theirs):
        return 0.0 if ours.shape == theirs.shape else math.inf
    if ours.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            error = float(np.abs(ours - theirs).max()) / (float(np.abs(theirs).max()) or 1.0)
        if math.isfinite(error):
            return error
    if (np.isfinite(ours) != np.isfinite(theirs)).any():
        return math.inf
    return relative_error(ours, theirs)


def _is_exact(graph: Graph) -> bool:
    def is_open(node: g.Node) -> bool:
        is_regrouped = isinstance(node, g.Reduce | g.Scatter) and node.op in ("add", "mul")
        return bool(node.inexact) or (is_regrouped and isinstance(node.type, FloatType))

    return not any(map(is_open, every_node(graph)))


def _sampled(graph: Graph, length: int | None, seed: int) -> list[Any]:
    streams = [port for port in graph.ports if port.is_stream]
    item_bytes = sum(Kind.of(port).nbytes for port in streams)
    sampler = Sampler(graph, np.random.default_rng(seed))
    if length is None:
        length = sampler.allowed_length(max(16, min(_DEFAULT_ITEMS, _DEFAULT_BYTES // item_bytes)))
    _check_memory(length * item_bytes)
    return sampler.ordinary(length)


def _three(numbers: Sequence[int], form: str, option: str = "--size") -> tuple[int, int, int]:
    if len(numbers) not in (1, 3) or not all(numbers):
        raise InputError(f"{option} is one number from 1 up, or three as {form}")
    first, second, third = [*numbers] * (3 // len(numbers))
    return first, second, third


def _check_memory(size: int) -> None:
    if _COPIES * size > host_memory():
        raise InputError(
            f"this size needs about {_COPIES * size / 1e9:,.0f} GB, and this machine has "
            f"{host_memory() / 1e9:,.0f} GB: choose a smaller --size"
        )
