"""The CPU's side of a speedup: the faster of the user's NumPy and our native code, timed here.

Every choice favours the CPU: the best of several runs, at whichever size suits its caches best,
with each core on a stream of its own.
"""

import linecache
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from threading import Barrier
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.passes import run_passes
from streamhw.frontend import Kernel, trace
from streamhw.ir import nodes as g
from streamhw.ir.cpu.codegen import LIBRARY_FUNCTIONS
from streamhw.ir.cpu.evaluator import Unsupported, values
from streamhw.ir.cpu.native import BoundCall, Native, compiler_key
from streamhw.ir.graph import Graph, in_order
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.ir.samples import Sampler
from streamhw.ir.storing import graph_key
from streamhw.operators.scalars import Bits, FloatType
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.errors import ResourceError, ToolError
from streamhw.util.formats import BASELINE, convert
from streamhw.util.machine import core_count, machine_key, processor_name
from streamhw.util.progress import working
from streamhw.util.version import own_version

#: Of the largest value, where native code may round differently.
_TOLERANCE = 1e-3
#: Input sizes in bytes: for the first two levels of cache, and past NumPy's cost for a call.
_SIZES = (8 << 10, 128 << 10, 2 << 20)
_RUN_SECONDS = 0.004
_RUNS = 5
#: A kernel whose call takes this long gains nothing from a longer stream.
_SLOW_CALL_SECONDS = 0.001
_CHECKED_LENGTH = 150
#: Positive and below one, so that logarithms and recurrences keep off the CPU's slow paths.
_FLOAT_RANGE = (0.05, 0.95)

Arguments = list[NDArray[Any]]
#: Calls a kernel so many times.
Repeat = Callable[[int], None]
#: A stream's length, and a maker of calls on it that share no arrays.
Size = tuple[int, Callable[[], Repeat]]


def is_exact(graph: Graph) -> bool:
    """Native code takes its functions from the C library, and reorders float sums of a stream."""
    nodes = graph.nodes()
    nodes += in_order(step for node in nodes if isinstance(node, g.Scan) for step in node.step)
    return not any(
        (isinstance(node, g.Elementwise) and node.op in LIBRARY_FUNCTIONS)
        or (
            isinstance(node, g.Reduce)
            and isinstance(node.type, FloatType)
            and node.op in ("add", "mul")
            and not node.in_order
        )
        for node in nodes
    )


def agrees(native: Native, bits: dict[str, Bits], length: int) -> bool:
    program = native.program
    accumulators = tuple(("", accumulator) for accumulator in program.accumulators)
    graph = replace(native.graph, results=program.results, checks=(), accumulators=accumulators)
    found = evaluate(graph, bits, length)
    positions = length + graph.overhang
    expected = []
    for result in program.results:
        assert result.mask is not None
        kept = np.broadcast_to(found[result.mask], positions).astype(bool)
        every = np.broadcast_to(found[result.value], (positions, *result.value.shape))
        expected.append(values(every[kept], result.value.type).ravel())
    expected += [
        values(found[accumulator], accumulator.type).ravel() for accumulator in program.accumulators
    ]
    call = BoundCall(native, bits, length)
    call()
    exact = is_exact(graph)
    for ours, true in zip(call.outputs(), expected, strict=True):
        if ours.size != true.size:
            return False
        if not np.array_equal(ours.ravel(), true, equal_nan=True):
            scale = float(np.abs(true[np.isfinite(true)]).max(initial=0))
            if exact or not np.allclose(ours.ravel(), true, 0, _TOLERANCE * scale, equal_nan=True):
                return False
    return True


@dataclass(frozen=True)
class CpuRate:
    """In stream elements a second."""

    one_core: float
    all_cores: float


@dataclass(frozen=True)
class Baseline:
    processor: str
    cores: int
    numpy: CpuRate | None
    native: CpuRate | None
    #: Why a timing is None.
    missing: str = ""
    #: Of this machine's memory, in bytes a second. None if it was not measured.
    bandwidth: CpuRate | None = None

    def seconds(self, length: int) -> float | None:
        """The best time of one call on one core. None if nothing could be timed."""
        return length / self.best.one_core if self.best else None

    def all_cores_seconds(self, length: int) -> float | None:
        return length / self.best.all_cores if self.best else None

    def method_at(self, length: int) -> str:
        return self.method

    def is_extrapolated(self, length: int) -> bool:
        """Whether such a call is longer than any that was timed."""
        return False

    @property
    def best(self) -> CpuRate | None:
        timings = [timing for timing in (self.numpy, self.native) if timing]
        if not timings:
            return None
        return CpuRate(max(t.one_core for t in timings), max(t.all_cores for t in timings))

    @property
    def method(self) -> str:
        if not self.native:
            return "NumPy only" if self.numpy else "not measured"
        if self.numpy and self.numpy.one_core > self.native.one_core:
            return "NumPy, which beats our native code"
        return "native code"


def in_turn(baselines: Sequence[Baseline]) -> Baseline:
    """Of several kernels that each take every element, one kernel after another."""

    def together(timings: Sequence[CpuRate | None]) -> CpuRate | None:
        known = [astuple(timing) for timing in timings if timing]
        if len(known) < len(timings):
            return None
        return CpuRate(*(1 / sum(1 / rate for rate in rates) for rates in zip(*known, strict=True)))

    if len(baselines) == 1:
        return baselines[0]
    has_native = any(each.native for each in baselines)
    return replace(
        baselines[0],
        numpy=together([each.numpy for each in baselines]),
        # A kernel that NumPy runs faster, or that has no native code, is left to NumPy.
        native=together([each.best for each in baselines]) if has_native else None,
        missing="; ".join(dict.fromkeys(each.missing for each in baselines if each.missing)),
    )


def measure_baseline(kernel: Kernel, length: int = 1_000_000, *, again: bool = False) -> Baseline:
    """Cached for the kernel's content and this machine, unless measured `again`."""
    traced = trace(kernel, compare_values=False)
    key = _key(kernel, traced)
    if not again and (stored := load_record("baseline", key)):
        return convert(Baseline, stored)
    with working(f"Timing {kernel.name} on the CPU"), warnings.catch_warnings(action="ignore"):
        baseline = _measure(kernel, run_passes(traced, "simplify"))
    store_record("baseline", key, asdict(baseline))
    return baseline


def _key(kernel: Kernel, graph: Graph) -> str:
    """The source counts too: NumPy's speed depends on how the same graph was written."""
    nodes = graph.nodes()
    files = sorted({kernel.source.file, *(node.source.file for node in nodes if node.source)})
    try:
        compiler = compiler_key()
    except ToolError:
        compiler = "none"
    return digest(
        f"{BASELINE.version} {own_version()} {kernel.name} {kernel.source.line}",
        str(kernel.arguments),
        f"{machine_key()} {core_count()} {compiler}",
        graph_key(graph),
        *("".join(linecache.getlines(file)) for file in files),
    )


def _measure(kernel: Kernel, graph: Graph) -> Baseline:
    result = partial(Baseline, processor_name(), core_count())
    samples = _samples(graph)
    try:
        numpy = _timing(list(_numpy_calls(kernel, samples)))
    except Unsupported as error:
        return result(None, None, str(error))
    try:
        native = Native(graph)
        bits, length = encode_arguments(graph, samples[0][1])
        streams = [port.name for port in graph.ports if port.is_stream]
        first = bits | {name: bits[name][:_CHECKED_LENGTH] for name in streams}
        if not agrees(native, first, min(length, _CHECKED_LENGTH)):
            raise Unsupported("its native code does not give the interpreter's results")
    except ResourceError:
        raise
    except (Unsupported, ToolError, OSError) as error:
        return result(numpy, None, str(error).splitlines()[0])
    calls = [
        (n, partial(BoundCall, native, *encode_arguments(graph, arrays))) for n, arrays in samples
    ]
    return result(numpy, _timing(calls))


def _samples(graph: Graph) -> list[tuple[int, Arguments]]:
    """Ever longer streams, with their lengths."""
    streams = [port for port in graph.ports if port.is_stream]
    element = sum(port.dtype.itemsize * int(np.prod(port.shape)) for port in streams)
    # A window that is long beside the stream would leave few results to compute.
    least = 16 + 8 * max(getattr(node, "start", 0) for node in graph.nodes())
    ports = tuple(
        port if port.sample or port.dtype.kind in "biu" else replace(port, sample=_FLOAT_RANGE)
        for port in graph.ports
    )
    sampler = Sampler(replace(graph, ports=ports), np.random.default_rng(0))
    wanted = [min(_CHECKED_LENGTH, _SIZES[0] // element), *(size // element for size in _SIZES)]
    lengths = sorted({sampler.allowed_length(max(least, length)) for length in wanted})
    return [(length, sampler.ordinary(length)) for length in lengths]


def _numpy_calls(kernel: Kernel, samples: list[tuple[int, Arguments]]) -> Iterator[Size]:
    """Up to the length at which a call is slow, or at which the kernel rejects the values."""
    for number, (length, arrays) in enumerate(samples):
        repeat = _numpy_repeat(kernel, arrays)
        try:
            repeat(1)
        except Exception as error:
            if number:
                return
            raise Unsupported(
                f"{kernel.name} raises {error!r} on {length:,} random items:"
                " declare the arguments' ranges with sample=(low, high)"
            ) from error
        yield length, partial(_numpy_repeat, kernel, arrays)
        if min(_seconds(repeat, 1) for _ in range(2)) > _SLOW_CALL_SECONDS:
            return


def _numpy_repeat(kernel: Kernel, arrays: Arguments) -> Repeat:
    call = kernel.bound([array.copy() if array.ndim else array[()] for array in arrays])
    args, kwargs = call.args, call.kwargs

    def repeat(times: int) -> None:
        with np.errstate(all="ignore"):
            for _ in range(times):
                kernel.function(*args, **kwargs)

    return repeat


def _seconds(repeat: Repeat, times: int) -> float:
    started = time.perf_counter()
    repeat(times)
    return time.perf_counter() - started


def _timing(sizes: Sequence[Size]) -> CpuRate:
    one_core = all_cores = 0.0
    for length, make in sizes:
        repeat, times = make(), 1
        while _seconds(repeat, times) < _RUN_SECONDS / 2:
            times *= 3
        seconds = min(_seconds(repeat, times) for _ in range(_RUNS))
        one_core = max(one_core, length * times / seconds)
        if seconds < 10 * _RUN_SECONDS:
            all_cores = max(all_cores, core_count() * length * times / _seconds_on_all(make, times))
    return CpuRate(one_core, max(one_core, all_cores))


def _seconds_on_all(make: Callable[[], Repeat], times: int) -> float:
    """The shortest of several runs, from the first core's start to the last one's end."""
    together = Barrier(core_count())

    def work(repeat: Repeat) -> list[tuple[float, float]]:
        spans = []
        try:
            for _ in range(_RUNS):
                together.wait()
                started = time.perf_counter()
                repeat(times)
                spans.append((started, time.perf_counter()))
        except BaseException:
            together.abort()
            raise
        return spans

    with ThreadPoolExecutor(core_count()) as pool:
        spans = np.array(list(pool.map(work, [make() for _ in range(core_count())])))
    return float((spans[..., 1].max(axis=0) - spans[..., 0].min(axis=0)).min())
