"""Times a kernel's NumPy and each form of its native code, on ever longer streams."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.estimate.stopwatch import Repeat, Stopwatch, beyond_caches
from streamhw.frontend import Kernel
from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.lowering import scalars_in, schedules
from streamhw.ir.cpu.native import Native, agrees, expected_outputs, loaded
from streamhw.ir.graph import Graph, every_node, in_order
from streamhw.ir.interpret import encode_arguments
from streamhw.ir.narrow import integer_ranges, simplify_and_narrow
from streamhw.ir.samples import Sampler
from streamhw.operators.scalars import IntType, scalar_type
from streamhw.util.errors import ResourceError, ToolError

NUMPY, NATIVE, BLAS = "NumPy", "native code", "native code with BLAS"

#: Every contestant is timed on calls of up to so many bytes, unless it is slow and far behind.
_HEAT_BYTES = 2 << 20
#: Those within this factor of the best go on to longer calls.
_CLOSE = {NUMPY: 1.6, NATIVE: 1.2, BLAS: 1.2}
#: No longer call is timed after one that takes this long.
_LONGEST_SECONDS = 0.06
#: Longer streams repeat a sample of this size, which is too long for a branch predictor to learn.
_SAMPLE_BYTES = 512 << 10
_CHECKED_LENGTH = 150
_CHECKED_SCALARS = 300_000
#: Positive and below one, so that logarithms and recurrences keep off the CPU's slow paths.
_FLOAT_RANGE = (0.05, 0.95)

Arguments = list[NDArray[Any]]
#: Gives calls of any length up to the one that it was made for, all on the same arrays.
Calls = Callable[[int], Repeat]


@dataclass(frozen=True)
class Curve:
    """One method's seconds for a call on one core, at each of some lengths."""

    method: str
    lengths: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Timings:
    curves: list[Curve]
    #: Why a method has no curve.
    missing: str
    #: What a call reads and writes for each item.
    item_bytes: float
    #: How many times faster all cores are than one, while the data is in their caches.
    gain: float


@dataclass(frozen=True, eq=False)
class Contestant:
    curve: Curve
    #: Makes its arrays for a longest call.
    prepare: Callable[[int], Calls]


class Contest:
    def __init__(self, kernel: Kernel, traced: Graph) -> None:
        self.kernel, self.traced = kernel, traced
        self.item_bytes = size = _item_bytes(traced)
        sampler = _sampler(traced)
        self._lengths = sorted(set(map(sampler.allowed_length, _ladder(traced.lead + 1, size))))
        shortest = self._lengths[0]
        self.sample = sampler.ordinary(sampler.allowed_length(shortest + int(_SAMPLE_BYTES / size)))
        numpy = Contestant(Curve(NUMPY), partial(_numpy_calls, kernel, traced, self.sample))
        self.contestants: list[Contestant] = []
        try:
            numpy.prepare(shortest)(shortest)(1)
        except Exception as error:
            self.missing = (
                f"{kernel.name} raises {error!r} on {shortest:,} random items:"
                " declare the arguments' ranges with sample=(low, high)"
            )
            return
        natives, self.missing = _checked_natives(timed_graph(traced), self.sample)
        self.contestants.append(numpy)
        for native in natives:
            curve = Curve(BLAS if native.schedule.blas else NATIVE)
            self.contestants.append(Contestant(curve, partial(_native_calls, native, self.sample)))

    def run(self) -> tuple[Timings, bool]:
        """And whether the machine was busy."""
        from threadpoolctl import threadpool_limits

        contestants, lengths, size = self.contestants, self._lengths, self.item_bytes
        if not contestants:
            return Timings([], self.missing, size, 1), False
        watch = Stopwatch()
        heat = [length for length in lengths if length * size <= _HEAT_BYTES] or lengths[:1]
        with threadpool_limits(1):
            _race(watch, contestants, heat)
            winner = min(contestants, key=_pace)
            finalists = [
                c for c in contestants if _pace(c) <= _CLOSE[c.curve.method] * _pace(winner)
            ]
            # NumPy's temporaries leave the caches sooner, so its lead may not last.
            native = min(contestants[1:], key=_pace, default=winner)
            finalists += [native] * (native not in finalists)
            middle = winner.curve.lengths[max(len(winner.curve.lengths) - 4, 0)]
            is_serial = any(isinstance(node, g.Scan) for node in self.traced.nodes())
            gain = 1 if is_serial else watch.gain(lambda: winner.prepare(middle)(middle))
            # One at a time, so that only one has long arrays.
            for each in finalists:
                reach = 2 * _LONGEST_SECONDS / _pace(each)
                _race(watch, [each], [n for n in lengths[len(heat) :] if n <= reach])
        curves = [each.curve for each in contestants]
        return Timings(curves, self.missing, size, gain), watch.was_busy


def timed_graph(traced: Graph) -> Graph:
    """For arguments that the kernel accepts, with results as wide as it returns them."""
    graph = simplify_and_narrow(replace(traced, checks=()).rewritten(_with_whole_table))
    results = [
        replace(result, value=g.converted(result.value, scalar_type(result.dtype)))
        if isinstance(result.value.type, IntType) and result.dtype.kind in "iu"
        else result
        for result in graph.results
    ]
    return replace(graph, results=tuple(results))


def _with_whole_table(node: g.Node) -> g.Node:
    """A table with an entry for every value of a narrow index needs no guard on that index."""
    if not isinstance(node, g.Gather) or node.operands[0].rate is g.Rate.STREAM:
        return node
    table, index = node.operands
    low, high = integer_ranges(in_order([index]))[index]
    if low < 0 or not 0 < table.size <= high < 1 << 16:
        return node
    entries = np.arange(high + 1) % table.size
    whole = g.Shuffle(type=table.type, shape=entries.shape, operands=(table,), index=entries)
    return replace(node, operands=(whole, index))


def _item_bytes(graph: Graph) -> float:
    """A filter may keep nothing, so its results do not count."""
    read = sum(
        port.dtype.itemsize * math.prod(port.shape) for port in graph.ports if port.is_stream
    )
    written = sum(
        result.dtype.itemsize * math.prod(result.shape) / result.mask.step
        for result in graph.results
        if isinstance(result.mask, g.Span)
    )
    return max(read + written, 1)


def _ladder(length: int, size: float) -> Iterator[int]:
    """Lengths from this one to a call that no cache holds. They are closer where caches run out."""
    longest = max(int(beyond_caches() / size), length)
    while 1.3 * length < longest:
        yield length
        length *= 2 if length * size >= 8 << 10 else 4
    yield longest


def _sampler(graph: Graph) -> Sampler:
    ports = tuple(
        port if port.sample or port.dtype.kind in "biu" else replace(port, sample=_FLOAT_RANGE)
        for port in graph.ports
    )
    return Sampler(replace(graph, ports=ports), np.random.default_rng(0))


def _checked_natives(graph: Graph, sample: Arguments) -> tuple[list[Native], str]:
    """Each form of native code that gives the interpreter's results, or why there is none."""
    scalars = max(scalars_in(every_node(graph)), 1)
    length = graph.lead + max(1, min(_CHECKED_LENGTH, _CHECKED_SCALARS // scalars))
    bits, most = encode_arguments(graph, sample)
    length = min(length, most)
    bits |= {port.name: bits[port.name][:length] for port in graph.ports if port.is_stream}
    expected, reason = None, "its native code does not give the interpreter's results"
    # Rounding in another way can tip a comparison, and then only the hardware's own way agrees.
    for reorders in (True, False):
        found = []
        for schedule in schedules(graph, reorders):
            try:
                native = Native(graph, schedule)
            except ResourceError:
                raise
            except (Unsupported, ToolError, OSError) as error:
                reason = str(error).splitlines()[0]
                continue
            expected = expected or expected_outputs(graph, bits, length)
            found += [native] * agrees(native, bits, length, expected)
        if found:
            return found, ""
    return [], reason


def _native_calls(native: Native, sample: Arguments, longest: int) -> Calls:
    workspace = loaded(native, encode_arguments(native.graph, sample)[0], longest)

    def repeat(length: int, times: int) -> None:
        workspace.length = length
        workspace(times)

    return lambda length: partial(repeat, length)


def _numpy_calls(kernel: Kernel, graph: Graph, sample: Arguments, longest: int) -> Calls:
    """A result that is a view of an argument is copied, since a view has done no work yet."""
    whole = [
        np.resize(array, (longest, *port.shape)) if port.is_stream else array.copy()
        for port, array in zip(graph.ports, sample, strict=True)
    ]
    may_view = not any(result.updates for result in graph.results)

    def of_length(length: int) -> Repeat:
        pairs = zip(graph.ports, whole, strict=True)
        arrays = [array[:length] if port.is_stream else array[()] for port, array in pairs]
        call = kernel.bound(arrays)
        function = partial(kernel.function, *call.args, **call.kwargs)
        views: list[int] | None = None

        def results() -> Sequence[Any]:
            returned = function()
            return returned if graph.returns_tuple else (returned,)

        def repeat(times: int) -> None:
            nonlocal views
            with np.errstate(all="ignore"):
                if views is None:
                    shares = (any(np.may_share_memory(r, a) for a in whole) for r in results())
                    views = [number for number, does in enumerate(shares) if does and may_view]
                for _ in range(times):
                    if views:
                        returned = results()
                        for number in views:
                            returned[number].copy()
                    else:
                        function()

        return repeat

    return of_length


def _pace(contestant: Contestant) -> float:
    """Seconds for an item of its longest call so far."""
    curve = contestant.curve
    return curve.seconds[-1] / curve.lengths[-1] if curve.lengths else math.inf


def _race(watch: Stopwatch, contestants: Sequence[Contestant], lengths: Sequence[int]) -> None:
    """Adds these lengths to each curve, as far as it is worth waiting."""
    running = [(each, each.prepare(lengths[-1])) for each in contestants if lengths]
    for length in lengths:
        for each, calls in running:
            try:
                seconds = watch.best(calls(length))
            except Exception:
                # The kernel rejects these values, as it may a total that has grown too large.
                if each.curve.method != NUMPY or not each.curve.lengths:
                    raise
                continue
            each.curve.lengths.append(length)
            each.curve.seconds.append(seconds)
        least = min(map(_pace, contestants))
        running = [
            (each, calls)
            for each, calls in running
            if each.curve.lengths[-1] == length
            and each.curve.seconds[-1] < _LONGEST_SECONDS / (20 if _pace(each) > 3 * least else 1)
        ]
