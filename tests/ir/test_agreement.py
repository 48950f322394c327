"""A program's judge must accept NumPy, and reject a small error, even where the bound explodes."""

import numpy as np
import pytest

from streamhw.frontend.program.dry_run import given_arguments, run_plainly
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.bounds.agreement import Agreement
from streamhw.ir.bounds.runs import BallRun, Budget, PathUnsure, inexact_lines

BUDGET = Budget(10**6, 10**5)


def judged(function, *inputs):
    trace = trace_program(function, inputs)
    arguments = given_arguments(trace)
    return Agreement(trace.program, arguments, BUDGET), run_plainly(trace, arguments, BUDGET)


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def scaled(ending, label, factor):
    return ending | {label: np.asarray(ending[label] * factor)}


def test_an_exact_result_beside_an_open_one_must_keep_every_bit():
    agreement, numpy = judged(lambda a: (a.sum(1), a * 3), normal(4, 50))
    findings = agreement.judge(numpy)
    assert not (findings.mismatches or findings.unchecked or findings.estimated)
    assert findings.bounded and 0 < findings.share_of_bound < 1
    numpy["result 1"][2, 3] = np.nextafter(numpy["result 1"][2, 3], 9)
    ((label, where),) = agreement.judge(numpy).mismatches
    assert (label, np.argwhere(where).tolist()) == ("result 1", [[2, 3]])


def test_a_radius_follows_its_value_through_memory_views_and_variables():
    def moved(a, out):
        total = 0.0
        for i in range(len(a)):
            out[i, ::-1][0] = a[i].sum()
            total = total + out[i, -1]
        out[0] = 1
        return total

    trace = trace_program(moved, (normal(3, 20), np.zeros((3, 2))))
    run = BallRun(trace.program, BUDGET)
    run.ending(given_arguments(trace))
    radii = run.radii()
    assert (radii["argument out"] > 0).tolist() == [[False, False], [False, True], [False, True]]
    assert radii["argument out"].sum() < radii["result 0"] < 1e-12
    assert not radii["argument a"].any()
    assert [line.text for line, _ in inexact_lines(trace.program)] == [
        "out[i, ::-1][0] = a[i].sum()"
    ]


def rotated(steps, q, x):
    for _ in range(steps):
        x = q @ x
    return x


def solved(a, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    while r @ r > 1e-12:
        before, ap = r @ r, a @ p
        step = before / (p @ ap)
        x += step * p
        r -= step * ap
        p = r + (r @ r) / before * p
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    "function, inputs",
    [
        (rotated, (80, np.linalg.qr(normal(12, 12))[0], normal(12))),
        (solved, (normal(16, 16) @ normal(16, 16).T + 8 * np.eye(16), normal(16))),
    ],
)
def test_where_the_bound_explodes_an_estimate_still_tells_right_from_wrong(function, inputs):
    agreement, numpy = judged(function, *inputs)
    findings = agreement.judge(numpy)
    assert findings.estimated and not (findings.mismatches or findings.unchecked)
    assert agreement.judge(scaled(numpy, "result 0", 1 + 1e-8)).mismatches


def tied(x, guess):
    return x * 2 if x.sum() == guess else x * 3


def test_a_branch_that_rounding_can_turn_is_named_and_a_clear_one_is_checked():
    x = normal(40)
    ours = judged(lambda x: x.sum(), x)[0].ours["result 0"]
    agreement, numpy = judged(tied, x, np.nextafter(ours, 99))
    with pytest.raises(PathUnsure):
        BallRun(trace_program(tied, (x, ours[()])).program, BUDGET).ending({"x": x, "guess": ours})
    findings = agreement.judge(numpy | {"result 0": x * 2})
    assert not findings.mismatches
    assert "a comparison that rounding can turn, at test_agreement.py" in findings.unchecked[0]
    agreement, numpy = judged(tied, x, ours + 1e-6)
    assert agreement.judge(numpy | {"result 0": x * 2}).mismatches


def test_chaos_is_said_to_be_unchecked():
    def logistic(x):
        y = x.sum() / 100
        for _ in range(120):
            y = 4 * y * (1 - y)
        return y

    agreement, numpy = judged(logistic, abs(normal(40)))
    findings = agreement.judge(scaled(numpy, "result 0", 0.9))
    assert not findings.mismatches and "rounding alone" in findings.unchecked[0]


def test_an_error_on_one_side_or_another_shape_is_a_mismatch():
    agreement, numpy = judged(lambda x, at: x[at] + x.sum(), normal(9), np.array([1, 2]))
    assert agreement.judge(IndexError()).mismatches
    assert agreement.judge(numpy | {"result 0": np.zeros(3)}).mismatches
    agreement, error = judged(lambda x, at: x[at], normal(9), np.array([1, 9]))
    assert not agreement.judge(error).mismatches and agreement.judge(numpy).mismatches


def test_a_transform_may_err_anywhere_by_the_rounding_of_its_largest_element():
    spectrum = np.array([1, 1e40 + 1e40j, 1j, 1e24 - 1e24j, 3])
    agreement, numpy = judged(lambda c: np.fft.irfft(c), spectrum)
    assert not agreement.judge(numpy).mismatches
    assert agreement.judge(scaled(numpy, "result 0", 1 + 1e-9)).mismatches


def test_an_infinite_complex_quotient_may_have_a_nan_for_its_other_part():
    agreement, numpy = judged(lambda c: c.mean(), np.array([1, complex(2, np.inf), 3]))
    assert not agreement.judge(numpy).mismatches
    assert agreement.judge(numpy | {"result 0": np.asarray(2 + 0j)}).mismatches


def test_a_histogram_of_running_sums_has_no_bound_and_that_is_said():
    def binned(x, weights):
        return np.histogram(x, [-1, 0, 0.5, 3], weights=weights)[0]

    agreement, numpy = judged(binned, normal(30), normal(31)[1:].astype(np.float32))
    findings = agreement.judge(numpy)
    assert not findings.mismatches and "half its digits" in findings.unchecked[0]
    assert agreement.judge(scaled(numpy, "result 0", np.float32(1.01))).mismatches
