import platform
import shutil
import time
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from streamhw import Param, Stream, kernel
from streamhw.estimate import baseline, stopwatch
from streamhw.estimate.baseline import CpuRate, baseline_of, in_turn, measure_baseline
from streamhw.estimate.contest import NATIVE, NUMPY, Contest, Curve, Timings
from streamhw.frontend import trace
from streamhw.ir.nodes import Span
from streamhw.util.errors import ResourceError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path))
    # Small caches keep the longest calls short.
    monkeypatch.setattr(stopwatch, "cache_bytes", lambda: 1 << 20)
    monkeypatch.setattr(stopwatch, "_LEAST_BEYOND_CACHES", 0)
    monkeypatch.setattr(baseline, "cache_bytes", lambda: 1 << 20)


@kernel(index=Stream(np.int32), table=Param(np.float32, (5,)))
def looked_up(index, table):
    return table[index].sum()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_both_are_timed_once_and_the_better_counts(monkeypatch):
    measured = measure_baseline(looked_up)
    assert measured.best.one_core == max(measured.numpy.one_core, measured.native.one_core)
    assert measured.best.all_cores >= measured.best.one_core > 0
    monkeypatch.delattr(baseline, "Contest")
    assert measure_baseline(looked_up) == measured
    assert measure_baseline(looked_up, 1 << 31).calls == measured.calls
    assert measured.is_extrapolated(1 << 31) and not measured.is_extrapolated(1000)


def test_without_a_compiler_it_is_numpy_only(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    measured = measure_baseline(looked_up)
    assert (measured.method, measured.native) == ("NumPy only", None)
    assert "no-such-compiler is not installed" in measured.missing


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_have_native_code(dtype):
    halved = kernel(x=Stream(dtype))(lambda x: np.exp(x * x + x))
    contest = Contest(halved, trace(halved))
    assert not contest.missing and contest.contestants[-1].curve.method == NATIVE


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(
    "function", [lambda x: x[x > 0.9].max(), lambda x: np.concatenate([x, np.float32([1, 2, 3])])]
)
def test_a_kernel_that_depends_on_its_length_has_native_code(function):
    timed = kernel(x=Stream(np.float32))(function)
    assert not baseline.contest_of(timed, trace(timed)).missing


def test_native_code_is_timed_on_the_slice_that_a_call_needs(monkeypatch):
    masks, lengths = [], [10_000, 100_000, 1_000_000]

    def contest(_, graph):
        masks.append(graph.results[0].mask)
        curve = Curve(NATIVE, lengths, [1e-9 * length for length in lengths])
        return SimpleNamespace(contestants=[curve], run=lambda: (Timings([curve], "", 4, 1), False))

    monkeypatch.setattr(baseline, "Contest", contest)
    monkeypatch.setattr(baseline, "memory_bandwidth", lambda again: CpuRate(1e12, 1e12))
    quarter = kernel(x=Stream(np.float32))(lambda x: np.sin(x)[: len(x) // 4])
    assert measure_baseline(quarter).seconds(1_000_000) == pytest.approx(0.25e-3)
    assert isinstance(masks[0], Span)


def test_a_compiler_that_was_killed_leaves_no_timing(tmp_path, monkeypatch):
    (tmp_path / "cc.sh").write_text('[ "$1" = --version ] || kill -9 $$')
    monkeypatch.setenv("CC", f"sh {tmp_path / 'cc.sh'}")
    with pytest.raises(ResourceError, match="killed"):
        measure_baseline(looked_up)
    assert not (tmp_path / "baseline").exists()


@pytest.fixture
def measured(monkeypatch):
    """The kernels that were timed."""
    kernels = []
    contest = SimpleNamespace(run=lambda: (Timings([Curve(NUMPY, [1], [1.0])], "", 4, 1), False))
    monkeypatch.setattr(baseline, "contest_of", lambda kernel, _: kernels.append(kernel) or contest)
    monkeypatch.setattr(baseline, "memory_bandwidth", lambda again: CpuRate(1e10, 2e10))
    return kernels


@pytest.mark.parametrize("what", ["node", "release"])
def test_a_timing_is_for_one_machine(monkeypatch, measured, what):
    for name in ("here", "there", "here"):
        monkeypatch.setattr(platform, what, lambda name=name: name)
        measure_baseline(looked_up)
    assert len(measured) == 2


def test_a_timing_is_for_one_compiler(monkeypatch, measured):
    for version in ("12", "13", "12"):
        monkeypatch.setattr("streamhw.util.programs.program_version", lambda *_, said=version: said)
        measure_baseline(looked_up)
    assert len(measured) == 2


def test_a_timing_is_for_the_values_that_the_kernel_captures(measured):
    for power in (2, 3, 2):
        table = np.arange(4, dtype=np.float32) ** power
        measure_baseline(kernel(x=Stream(np.float32, (4,)))(lambda x: x * table))  # noqa: B023
    assert len(measured) == 2


@pytest.mark.parametrize(("was_busy", "count"), [(False, 1), (True, 2)])
def test_a_timing_on_a_busy_machine_is_taken_again_later(monkeypatch, was_busy, count):
    taken, now = [], time.time()
    for later in (0, 60, 7200):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        stopwatch.remembered("baseline", "key", lambda: (taken.append(1), was_busy), again=False)
    assert len(taken) == count


def test_time_without_a_core_is_not_counted_and_shows_a_busy_machine(monkeypatch):
    clocks = {"thread": 0.0, "wall": 0.0}
    monkeypatch.setattr(stopwatch, "_clock", lambda: lambda: clocks["thread"])
    monkeypatch.setattr(time, "perf_counter", lambda: clocks["wall"])

    def work(times):
        clocks["thread"] += times * 1e-5
        clocks["wall"] += times * 3e-5

    watch = stopwatch.Stopwatch()
    assert watch.best(work) == pytest.approx(1e-5) and watch.was_busy


#: NumPy has a cost for each call, and native code slows down as its data leaves the caches.
TIMINGS = Timings(
    [
        Curve(NUMPY, [10, 1000], [1e-6, 1.5e-6]),
        Curve(NATIVE, [10, 1000, 10_000], [2e-8, 2e-6, 3e-5]),
    ],
    "",
    item_bytes=100,
    gain=4,
)
MEMORY = CpuRate(1e10, 2e10)


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(baseline, "core_count", lambda: 4)
    return baseline_of(TIMINGS, MEMORY, 1000)


def test_each_length_has_its_own_best_method(four_cores):
    assert (four_cores.seconds(10), four_cores.method_at(10)) == (2e-8, "native code")
    assert four_cores.seconds(1000) == 1.5e-6 == 1000 / four_cores.best.one_core
    assert four_cores.method_at(1000).startswith("NumPy")
    assert four_cores.seconds(5500) == pytest.approx((1.5e-6 + 3e-5) / 2)
    assert not four_cores.is_extrapolated(10_000) and four_cores.is_extrapolated(10_001)


def test_a_long_call_is_no_faster_than_memory(four_cores):
    assert four_cores.seconds(50_000_000) == pytest.approx(5e9 / MEMORY.one_core)
    assert four_cores.all_cores_seconds(50_000_000) == pytest.approx(5e9 / MEMORY.all_cores)
    assert four_cores.all_cores_seconds(1000) < four_cores.seconds(1000) / 3


def test_all_cores_are_at_most_so_many_times_one(four_cores):
    for length in (1, 10, 700, 1000, 4000, 10_000, 30_000, 10**6, 10**9):
        gain = four_cores.seconds(length) / four_cores.all_cores_seconds(length)
        assert 1 <= gain <= 4 * (1 + 1e-12)


def test_a_chains_call_is_its_kernels_calls(four_cores):
    both = in_turn([four_cores, four_cores])
    for length in (1, 700, 10**9):
        assert both.seconds(length) == pytest.approx(2 * four_cores.seconds(length))


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_more_cores_do_not_speed_up_a_recurrence():
    measured = measure_baseline(kernel(x=Stream(np.float32))(lambda x: np.cumsum(x)))
    assert measured.all_cores_seconds(10_000) == measured.seconds(10_000)


def test_native_code_that_is_wrong_is_not_timed(monkeypatch):
    monkeypatch.setattr("streamhw.estimate.contest.agrees", lambda *_: False)
    contest = Contest(looked_up, trace(looked_up))
    assert [each.curve.method for each in contest.contestants] == [NUMPY] and contest.missing
