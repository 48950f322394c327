"""How often a call reaches each statement."""

import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.estimate.program import control


def job_of(function, *inputs):
    return ProgramDesign(function, inputs).job


def triangle(steps, a):
    for _ in range(steps):
        for i in range(1, len(a)):
            for j in range(i):
                a[i, :j] += a[j, :j]


def halve(x, limit):
    while x.max() > limit:
        x //= 2


def rows(ends, x):
    for i in range(len(ends) - 1):
        x[ends[i] : ends[i + 1]] *= 3


def collatz(n, x):
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        x += 1


def endless(x):
    while x[0] >= 0:
        x[0] //= 2


def unreadable(*shape):
    """Far too large to copy."""
    return np.broadcast_to(np.int32(1), shape)


@pytest.mark.parametrize(("size", "error"), [(30, 0), (40_000, 1e-3)])
def test_triangular_loops_are_counted_without_their_data(size, error):
    job = job_of(triangle, 10**6, unreadable(size, size))
    assert job.items == pytest.approx(10**6 * size * (size - 1) * (size - 2) / 6, rel=error)
    assert not job.course.depends_on_data


def test_a_loop_on_numbers_alone_is_run_without_the_arrays():
    job = job_of(collatz, 27, unreadable(40_000, 40_000))
    assert job.items == 111 * 40_000**2
    assert not job.course.depends_on_data


def test_a_loop_on_the_data_takes_as_many_trips_as_they_need():
    x = np.int32([5, 1000, 7])
    jobs = [job_of(halve, x, limit) for limit in (1000, 100)]
    assert [job.items for job in jobs] == [3, 3 + 4 * 6]
    assert jobs[0].course.depends_on_data and jobs[0].course.deciding_arrays == ["x"]
    assert jobs[0].course.key != jobs[1].course.key
    assert x.tolist() == [5, 1000, 7]


@pytest.mark.parametrize(("count", "error"), [(50, 0), (100_000, 0.02)])
def test_only_the_arrays_that_control_reads_are_used(count, error):
    ends = np.cumsum(np.random.default_rng(0).integers(0, 40, count))
    job = job_of(rows, ends, unreadable(2 * 10**9))
    assert job.items == pytest.approx(ends[-1] - ends[0], rel=error)
    assert job.course.deciding_arrays == ["ends"]


def test_a_loop_that_never_ends_is_given_up_and_has_no_speedup(monkeypatch, program_estimate):
    monkeypatch.setattr(control, "MOST_STEPS", 8_000_000)
    estimate = program_estimate(endless, np.int32([9]))
    data = estimate.as_json()
    assert not data["control"]["is_finished"]
    assert (data["speedup"], data["cpu_seconds"], data["advice"]) == (None, None, [])
    assert "had not ended after the work of 1,000,000 trips" in " ".join(estimate.report().split())


def test_a_long_loop_on_the_data_is_extrapolated_and_says_so(monkeypatch, program_estimate):
    def repeated(steps, x):
        for _ in range(steps):
            if x.sum() > 0:
                x[:] = x ^ 1

    monkeypatch.setattr(control, "MOST_STEPS", 8_000_000)
    estimate = program_estimate(repeated, 10**7, np.full(100, 4))
    assert estimate.size == pytest.approx(200 * 10**7)
    assert "is extrapolated from the first 0.19% of its trips" in " ".join(
        estimate.verdict.sentences()
    )


def test_inputs_on_which_it_raises_give_an_area_and_no_time(program_estimate):
    estimate = program_estimate(lambda a, b: a @ b, np.ones((2, 3), int), np.ones((3, 2), int))
    design = ProgramDesign(lambda at, x: x[: at[at[0]]].sum(), (np.int32([7]), np.ones(3, int)))
    failing = design.estimate_beside(estimate.baseline)
    assert estimate.verdict.speedup
    assert failing.summary()["lut"] and not failing.verdict.speedup
    assert "raises IndexError" in " ".join(failing.verdict.sentences())
