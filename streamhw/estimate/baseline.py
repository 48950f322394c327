"""The CPU's side of a speedup: the best time of one call here, by NumPy, native code or BLAS.

A kernel is timed once, on calls from one item to more than the caches hold. Each is repeated, so
its data lies in the nearest cache that has room for it. Other lengths are read off that curve.
"""

import linecache
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from itertools import accumulate
from typing import Any

from streamhw.estimate.contest import NUMPY, Contest, Curve, Timings
from streamhw.estimate.stopwatch import beyond_caches, measure_bandwidth, remembered
from streamhw.frontend import Kernel, trace
from streamhw.ir.cpu.masks import for_timing, positions_visited
from streamhw.ir.graph import Graph, LengthRule
from streamhw.ir.storing import graph_key
from streamhw.util.cache import digest
from streamhw.util.errors import ToolError
from streamhw.util.formats import BASELINE, convert
from streamhw.util.integers import ceil_div
from streamhw.util.machine import (
    cache_bytes,
    compiler_command,
    core_count,
    machine_key,
    processor_name,
)
from streamhw.util.programs import compiler_version
from streamhw.util.progress import working
from streamhw.util.version import own_version

_NUMPY_WINS = "NumPy, which beats our native code"
_ENOUGH_TO_FILTER = 256


@dataclass(frozen=True)
class CpuRate:
    """In stream elements a second, or for memory in bytes a second."""

    one_core: float
    all_cores: float


@dataclass(frozen=True)
class Call:
    """The best seconds for a call of one length, and the method that takes them on one core."""

    length: int
    one_core: float
    all_cores: float
    method: str
    is_extrapolated: bool = False


@dataclass(frozen=True)
class Baseline:
    """The rates are for a call of one length, the one that `measure_baseline` was given."""

    processor: str
    cores: int
    numpy: CpuRate | None
    #: With BLAS, where that is faster.
    native: CpuRate | None
    #: Why a timing is None.
    missing: str = ""
    #: Of this machine's memory. None if it was not measured.
    bandwidth: CpuRate | None = None
    #: By length. With none, every call runs at the `best` rate.
    calls: tuple[Call, ...] = ()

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
            return _NUMPY_WINS
        return "native code"

    @property
    def left_to_numpy(self) -> str:
        """In words, what could be timed in no other way, if anything."""
        if not self.missing:
            return ""
        return "part of the CPU's work" if self.native else "the CPU"

    def seconds(self, length: int) -> float | None:
        """The best time of one call on one core. None if nothing could be timed."""
        return call.one_core if (call := self.call(length)) else None

    def all_cores_seconds(self, length: int) -> float | None:
        return call.all_cores if (call := self.call(length)) else None

    def method_at(self, length: int) -> str:
        return call.method if (call := self.call(length)) else self.method

    def is_extrapolated(self, length: int) -> bool:
        """Whether such a call is longer than any that was timed."""
        return bool((call := self.call(length)) and call.is_extrapolated)

    def call(self, length: int) -> Call | None:
        if not (best := self.best):
            return None
        if not self.calls:
            return Call(length, length / best.one_core, length / best.all_cores, self.method)
        return _call_at(self.calls, length)


def _call_at(calls: Sequence[Call], length: int) -> Call:
    lengths = [call.length for call in calls]
    above = calls[min(bisect_left(lengths, length), len(lengths) - 1)]
    return Call(
        length,
        _read_off(lengths, [call.one_core for call in calls], length),
        _read_off(lengths, [call.all_cores for call in calls], length),
        above.method,
        above.is_extrapolated or length > above.length,
    )


def _read_off(lengths: Sequence[int], seconds: Sequence[float], length: int) -> float:
    """Straight between two lengths, and at the last one's rate past it."""
    above = bisect_left(lengths, length)
    if above == len(lengths):
        return seconds[-1] * length / lengths[-1]
    if not above:
        return seconds[0]
    share = (length - lengths[above - 1]) / (lengths[above] - lengths[above - 1])
    return seconds[above - 1] + share * (seconds[above] - seconds[above - 1])


def in_turn(baselines: Sequence[Baseline]) -> Baseline:
    """Of several kernels that each take every element, one kernel after another."""

    def together(timings: Sequence[CpuRate | None]) -> CpuRate | None:
        known = [astuple(timing) for timing in timings if timing]
        if len(known) < len(timings):
            return None
        return CpuRate(*(1 / sum(1 / rate for rate in rates) for rates in zip(*known, strict=True)))

    def all_at(length: int) -> Call:
        calls = [call for each in baselines if (call := each.call(length))]
        return Call(
            length,
            sum(call.one_core for call in calls),
            sum(call.all_cores for call in calls),
            max(calls, key=lambda call: call.one_core).method,
            any(call.is_extrapolated for call in calls),
        )

    if len(baselines) == 1:
        return baselines[0]
    has_native = any(each.native for each in baselines)
    return replace(
        baselines[0],
        numpy=together([each.numpy for each in baselines]),
        # A kernel that NumPy runs faster, or that has no native code, is left to NumPy.
        native=together([each.best for each in baselines]) if has_native else None,
        missing="; ".join(dict.fromkeys(each.missing for each in baselines if each.missing)),
        calls=tuple(map(all_at, sorted({c.length for each in baselines for c in each.calls}))),
    )


def measure_baseline(kernel: Kernel, length: int = 1_000_000, *, again: bool = False) -> Baseline:
    """Cached for the kernel's content and this machine, unless measured `again`."""
    traced = trace(kernel, compare_values=False)

    def measure() -> tuple[dict[str, Any], bool]:
        with working(f"Timing {kernel.name} on the CPU"), warnings.catch_warnings(action="ignore"):
            timings, was_busy = contest_of(kernel, traced).run()
        return asdict(_over_visited(timings, traced)), was_busy

    timings = convert(Timings, remembered("baseline", _key(kernel, traced), measure, again))
    return baseline_of(timings, memory_bandwidth(again=again), length)


def contest_of(kernel: Kernel, traced: Graph) -> Contest:
    """Of a few items a filter may keep none, so a kernel that then raises starts with more."""
    graph = for_timing(traced)
    contest = Contest(kernel, graph)
    if contest.contestants or not graph.checks:
        return contest
    enough = LengthRule(lambda length: length >= _ENOUGH_TO_FILTER, ValueError, "", None)
    return Contest(kernel, replace(graph, length_rules=(*graph.length_rules, enough)))


def _over_visited(timings: Timings, graph: Graph) -> Timings:
    """Native code was timed on whole streams, and a call may need only a slice of its own."""

    def shortened(curve: Curve) -> Curve:
        visited = (positions_visited(graph, length) for length in curve.lengths)
        return replace(curve, seconds=[_read_off(curve.lengths, curve.seconds, n) for n in visited])

    curves = [each if each.method == NUMPY else shortened(each) for each in timings.curves]
    return replace(timings, curves=curves)


def memory_bandwidth(*, again: bool = False) -> CpuRate:
    """Cached for this machine, unless measured `again`."""
    key = digest(f"{BASELINE.version} {machine_key()} {core_count()}")
    with working("Timing this machine's memory"):
        return convert(CpuRate, remembered("baseline", key, measure_bandwidth, again))


def baseline_of(timings: Timings, bandwidth: CpuRate, length: int) -> Baseline:
    def calls_of(is_wanted: Callable[[Curve], bool]) -> tuple[Call, ...]:
        return _calls([*filter(is_wanted, timings.curves)], timings, bandwidth)

    def rate_of(calls: tuple[Call, ...]) -> CpuRate | None:
        if not calls:
            return None
        call = _call_at(calls, length)
        return CpuRate(length / call.one_core, length / call.all_cores)

    return Baseline(
        processor_name(),
        core_count(),
        numpy=rate_of(calls_of(lambda curve: curve.method == NUMPY)),
        native=rate_of(calls_of(lambda curve: curve.method != NUMPY)),
        missing=timings.missing,
        bandwidth=bandwidth,
        calls=calls_of(lambda _: True),
    )


def _calls(curves: Sequence[Curve], timings: Timings, bandwidth: CpuRate) -> tuple[Call, ...]:
    """The best of these curves, at each length that was timed, and on to one beyond the caches."""
    if not curves:
        return ()
    lengths = sorted({length for curve in timings.curves for length in curve.lengths})
    size, cores = timings.item_bytes, core_count()
    while lengths[-1] * size < beyond_caches() / 2:
        lengths.append(2 * lengths[-1])

    def one_core(length: int) -> tuple[float, Curve]:
        """A curve counts past its end only if all have ended, and then memory bounds it."""
        timed = [curve for curve in curves if curve.lengths[-1] >= length]
        longest = max(curve.lengths[-1] for curve in curves)
        among = timed or [curve for curve in curves if curve.lengths[-1] == longest]
        best = min(among, key=lambda curve: _read_off(curve.lengths, curve.seconds, length))
        least = 0 if timed else from_memory(length) / bandwidth.one_core
        return max(_read_off(best.lengths, best.seconds, length), least), best

    def from_memory(length: int) -> float:
        return length * size if length * size > cache_bytes() else 0

    found = list(map(one_core, lengths))
    # A call that seemed slower than a longer one was disturbed.
    seconds = list(accumulate((each for each, _ in reversed(found)), min))[::-1]
    calls = []
    for length, alone, (_, curve) in zip(lengths, seconds, found, strict=True):
        shared = _read_off(lengths, seconds, ceil_div(length, cores)) * cores / timings.gain
        # A part may fit a cache that the whole does not, but the cores may share that cache.
        together = max(shared, alone / cores, from_memory(length) / bandwidth.all_cores)
        together = min(together, alone) if timings.gain > 1 else alone
        method = method_name(curve.method, len(timings.curves))
        calls.append(Call(length, alone, together, method, length > curve.lengths[-1]))
    return tuple(calls)


def _key(kernel: Kernel, graph: Graph) -> str:
    """The source counts too: NumPy's speed depends on how the same graph was written."""
    nodes = graph.nodes()
    files = sorted({kernel.source.file, *(node.source.file for node in nodes if node.source)})
    return timing_key(
        f"{kernel.name} {kernel.source.line} {kernel.arguments}",
        graph_key(graph),
        *("".join(linecache.getlines(file)) for file in files),
    )


def timing_key(*content: str) -> str:
    """For a timing of this content on this machine, with its compiler."""
    try:
        compiler = f"{compiler_command()} {compiler_version(*compiler_command())}"
    except ToolError:
        compiler = "none"
    machine = f"{machine_key()} {core_count()} {compiler}"
    return digest(f"{BASELINE.version} {own_version()} {machine}", *content)


def method_name(winner: str, contestants: int) -> str:
    if winner != NUMPY:
        return winner
    return _NUMPY_WINS if contestants > 1 else "NumPy only"
