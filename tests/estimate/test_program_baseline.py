import copy

import numpy as np
import pytest

from streamhw.estimate import program_baseline
from streamhw.estimate.baseline import CpuRate
from streamhw.estimate.program_baseline import (
    ONE_CALL,
    baseline_of,
    contest,
    counting,
    parts,
    timing,
)
from streamhw.estimate.program_baseline.contest import Timing, Timings, for_cpu
from streamhw.estimate.stopwatch import Stopwatch
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.cpu.program import NativeProgram, Run
from streamhw.ir.cpu.program.running import Position
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import Outcome

MEMORY = CpuRate(1e10, 2e10)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(program_baseline, "memory_bandwidth", lambda: MEMORY)
    monkeypatch.setattr(timing, "WHOLE_SECONDS", 0.1)
    monkeypatch.setattr(timing, "STAGE_SECONDS", 0.05)
    monkeypatch.setattr(contest, "NUMPY_SECONDS", 0.05)


def measured(function, *inputs, again=True):
    trace = trace_program(function, inputs)
    return program_baseline.measure_program_baseline(function, trace, inputs, again=again)


def counted(function, *inputs, cores=1):
    trace = trace_program(function, inputs)
    program = for_cpu(trace.program)
    return counting.Counter(program, cores), parts.sizes_of(program, trace.leaves(*inputs))


def smooth(u, weights, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) * weights
    return u.sum()


def smoothing(steps, n=100):
    return np.linspace(1, 2, n), np.full(n - 2, 0.5), steps


def triangular(m, x):
    for i in range(len(x)):
        x[i] -= m[i, :i] @ x[:i]


def halve(x):
    while x.max() > 1:
        x /= 2


def test_a_short_call_is_timed_whole_and_its_inputs_stay():
    inputs = smoothing(3)
    before = copy.deepcopy(inputs)
    baseline = measured(smooth, *inputs)
    assert baseline.numpy and baseline.native and not baseline.missing
    assert not baseline.is_extrapolated(ONE_CALL)
    assert baseline.seconds(ONE_CALL) == pytest.approx(1 / baseline.best.one_core)
    assert 0 < baseline.all_cores_seconds(ONE_CALL) <= baseline.seconds(ONE_CALL)
    assert all(map(np.array_equal, inputs, before)) and inputs[1].flags.writeable


def test_a_call_of_hours_is_extrapolated():
    baseline = measured(smooth, *smoothing(2_000_000_000, 100_000))
    assert baseline.numpy and baseline.native and baseline.is_extrapolated(ONE_CALL)


def test_a_call_with_no_room_is_extrapolated_from_a_part(monkeypatch):
    monkeypatch.setattr(contest, "ROOM_BYTES", 20_000)
    baseline = measured(smooth, *smoothing(3, 10_000))
    assert baseline.numpy and baseline.native and baseline.is_extrapolated(ONE_CALL)


def test_a_later_estimate_is_remembered_by_the_data_only_where_they_steer(monkeypatch, tmp_path):
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path))
    runs = []

    def run(self):
        runs.append(self)
        return Timings([Timing("NumPy", len(runs), len(runs), False)], "", 0), False

    monkeypatch.setattr(contest.Contest, "run", run)
    u, weights, _ = smoothing(3)
    calls = [(smooth, u, weights, 3), (smooth, -u, weights, 3), (smooth, u, weights, 4)]
    calls += [(smooth, *smoothing(3, 50)), (halve, u), (halve, u.copy()), (halve, 2 * u)]
    found = [measured(*each, again=False).seconds(ONE_CALL) for each in calls]
    assert found == [1, 1, 2, 3, 4, 4, 5]


def test_a_call_that_never_ends_has_no_time(monkeypatch):
    monkeypatch.setattr(timing, "PATIENCE_SECONDS", 0.1)
    baseline = measured(halve, np.array([np.inf]))
    assert baseline.seconds(ONE_CALL) is None and "has not ended" in baseline.missing


def test_a_call_that_raises_has_no_time():
    baseline = measured(lambda x, at: x[at], np.ones(4), np.array([4]))
    assert baseline.seconds(ONE_CALL) is None and "IndexError" in baseline.missing


def test_native_code_with_other_results_is_not_timed(monkeypatch):
    right = Run.outcome
    monkeypatch.setattr(
        Run, "outcome", lambda run: Outcome([1.01 * right(run)[0][0]], right(run)[1])
    )
    baseline = measured(smooth, *smoothing(3))
    assert baseline.method_at(ONE_CALL) == "NumPy only" and "native code gives" in baseline.missing


def test_with_no_compiler_numpy_is_the_baseline(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    baseline = measured(smooth, *smoothing(3))
    assert baseline.method_at(ONE_CALL) == "NumPy only" and "no-such-compiler" in baseline.missing


def test_half_the_trips_of_a_triangular_loop_are_a_quarter_of_its_work():
    counter, sizes = counted(triangular, np.eye(2000), np.ones(2000))
    (loop,) = (each for each in counter.program.body if isinstance(each, s.For))
    done = counter.operations_before(Position((loop,), [999], 1.0), sizes)
    assert done / counter.work(sizes).operations == pytest.approx(0.25, abs=0.01)


def test_each_stage_that_is_cut_short_says_how_far_it_came():
    def twice(x, steps):
        for _ in range(steps):
            x[:] = x[::-1] + 1
        for _ in range(steps):
            x[:] = x[::-1] - 1

    counter, sizes = counted(twice, np.ones(10_000), 2_000_000_000)
    run = Run(NativeProgram(counter.program), {"x": np.ones(10_000), "steps": 2_000_000_000})
    assert timing.time_native(run, counter, sizes, Stopwatch(), 0).is_extrapolated
    up, down = (run.position(stage).trips[0] + 1 for stage in (0, 1))
    x = run.outcome().arguments["x"]
    # The last trip of each may have been given up midway.
    assert abs(x - (1 + up - down)).max() <= 1


def test_only_work_that_the_sizes_settle_is_counted_or_skipped():
    def search(x):
        for _ in range(1000):
            x *= 2
            if x[0] > 5:
                break

    x = np.ones(9)
    calls = (triangular, np.eye(9), x), (halve, x), (search, x), (lambda x: x[x > 0], x)
    calls += ((lambda x, at: x[at], x, np.arange(3)),)
    bodies = [counted(*each)[0].program.body for each in calls]
    assert list(map(counting.is_countable, bodies)) == [True, False, False, False, True]
    assert list(map(counting.is_safe_on_any_data, bodies)) == [True, False, False, False, False]


def test_parts_have_fewer_trips_first_and_keep_lengths_in_step():
    inputs = smoothing(500, 4000)
    counter, sizes = counted(smooth, *inputs)
    given = dict(zip(("u", "weights", "steps"), inputs, strict=True))
    cuts = [
        parts.cut_to(counter.program, given, each) for each in parts.ladder(counter, sizes, True)
    ]
    assert all(len(each["u"]) == len(each["weights"]) + 2 for each in cuts)
    assert len(cuts[0]["u"]) < 100 and len(cuts[-2]["u"]) == 4000 and cuts[-2]["steps"] < 200


def test_all_cores_share_only_large_nests_with_no_dependence():
    def gain(*call):
        counter, sizes = counted(*call, cores=8)
        return counter.work(sizes).operations / counter.work(sizes).shared_operations

    assert gain(smooth, *smoothing(9, 1_000_000)) == pytest.approx(8, rel=0.1)
    assert gain(smooth, *smoothing(9)) == gain(triangular, np.eye(500), np.ones(500)) == 1


def test_memory_bounds_all_cores():
    found = Timings([Timing("native code", 8.0, 1.0, False)], "", 3 * MEMORY.all_cores)
    assert baseline_of(found, MEMORY).all_cores_seconds(ONE_CALL) == 3
