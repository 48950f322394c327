"""What the passes make of loops and temporaries, and that each result is still NumPy's."""

import numpy as np
import pytest

from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.plan import pool_of
from streamhw.compiler.program.planning import plan_of
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import interpret
from streamhw.operators.base import Target
from tests.frontend.program.harness import assert_runs_as, assert_same

TARGET = Target("ultrascale", 300)


def arguments(n):
    rng = np.random.default_rng(n)
    x, y, m = (rng.integers(-9, 10, shape).astype(float) for shape in (n, n, (n, n)))
    return x, y, m, rng.integers(0, n, n)


def planned(function, fcas=4):
    """Its plan, once that has given NumPy's results at three sizes."""
    trace = trace_program(function, arguments(20))
    plan = plan_of(run_passes(trace.program), fcas, 1, TARGET)
    for n in (1, 6, 70):
        assert_runs_as(function, trace, plan.program, arguments(n))
    return plan


def count(plan, kind):
    return sum(isinstance(each, kind) for each in s.walk(plan.program.body))


def axpy_by_element(x, y, m, at):
    for i in range(len(x)):
        y[i] += 3 * x[i]


def branches_by_element(x, y, m, at):
    for i in range(len(x)):
        if x[i] < 0:
            continue
        x[i] = 1.0 if x[i] > 5 else x[i] * 2


def nest_by_element(x, y, m, at):
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            m[i, j] = x[i] * y[j] - m[i, j]


def taps_by_element(x, y, m, at):
    for i in range(len(x) - 2):
        total = 0.0
        for k in range(3):
            total += x[i + k] * (k + 1)
        y[i] = total


def product_by_row(x, y, m, at):
    for i in range(m.shape[0]):
        y[i] = m[i] @ x


def expression(x, y, m, at):
    y += np.maximum(x * x - y, 0) * 2


def stencil(x, y, m, at):
    y[1:-1] = x[:-2] + x[1:-1] + x[2:]


@pytest.mark.parametrize(
    "function",
    [
        *(axpy_by_element, branches_by_element, nest_by_element, taps_by_element),
        *(product_by_row, expression, stencil),
    ],
    ids=lambda function: function.__name__,
)
def test_work_with_no_dependence_is_one_pass_on_every_fca(function):
    plan = planned(function)
    assert count(plan, s.For) == count(plan, s.Allocate) == 0
    usual = [task for task in plan.tasks if not getattr(task.nest, "is_rare", False)]
    assert {(task.lanes, task.ii) for task in usual} == {(4, 1)}


def test_neighbours_in_a_row_come_through_one_stream():
    (task,) = planned(stencil).tasks
    assert len(task.reads) == 1


def recurrence(x, y, m, at):
    for i in range(1, len(x)):
        x[i] += x[i - 1] * 0.5


def sum_in_memory(x, y, m, at):
    for i in range(len(x)):
        y[0] += x[i]


def biquad(x, y, m, at):
    for i in range(2, len(x)):
        y[i] = x[i] + 0.5 * y[i - 1] - 0.25 * y[i - 2]


def echo_backwards(x, y, m, at):
    for i in range(len(x) - 7, -1, -2):
        x[i] -= x[i + 6]


@pytest.mark.parametrize("function", [recurrence, sum_in_memory, biquad, echo_backwards])
def test_what_a_later_trip_reads_is_carried_in_a_register(function):
    plan = planned(function)
    assert count(plan, s.For) == 0 and [task.is_sequential for task in plan.tasks] == [True]


def histogram(x, y, m, at):
    for i in range(len(at)):
        y[at[i]] += x[i]


def far_back(x, y, m, at):
    for i in range(9, len(x)):
        x[i] = x[i - 9] + 1


def step_of_any_size(x, y, m, at):
    step = len(at) // 100
    for i in range(2, 20):
        x[i * step] = x[(i - 2) * step] + 1


@pytest.mark.parametrize("function", [histogram, far_back, step_of_any_size])
def test_any_other_dependence_keeps_its_loop(function):
    assert count(planned(function), s.For) == 1


def test_an_update_that_overlaps_its_source_goes_through_a_temporary():
    def shift(x, y, m, at):
        x[1:] += x[:-1]
        m += m.T

    assert count(planned(shift), s.Allocate) == 2


def test_arrays_that_are_swapped_are_known_to_stay_apart():
    def steps(x, y, m, at):
        for _ in range(len(at)):
            y[1:] = x[:-1] + 1
            x, y = y, x

    assert count(planned(steps), s.Allocate) == 0


def test_a_store_that_is_not_affine_takes_one_fca():
    def squares(x, y, m, at):
        for i in range(len(x) // 8):
            for j in range(len(x)):
                m[i * i % len(x), j] = y[j]

    plan = planned(squares)
    assert all(each.lanes == 1 for each in plan.tasks if each.writes[0].kind == "scatter")


def test_an_access_is_guarded_by_the_assertion_that_proved_it():
    def trusting(x, y, m, at):
        for i in range(len(at)):
            k = int(at[i])
            assert k >= 0
            assert k < len(y)
            x[i] = y[k]

    trace, args = trace_program(trusting, arguments(5)), arguments(5)
    args[3][2] = 1 << 20
    with pytest.raises(AssertionError, match="k < len"):
        interpret(run_passes(trace.program), trace.leaves(*args))


def test_statements_share_their_operators():
    def many(x, y, m, at):
        for _ in range(len(at)):
            x[:] = x * y + 1
            y[:] = x[::-1] * y - 1
            m[0, 0] = x[0] * y[0] + m[0, 0]

    plan = plan_of(run_passes(trace_program(many, arguments(9)).program), 1, 1, TARGET)
    datapaths = [each.datapath for each in (*plan.steps, *plan.tasks) if each.datapath]
    assert sorted(each.signature.name for each in pool_of(datapaths).elements()) == ["add", "mul"]


def test_a_float_sum_has_the_same_bits_on_any_number_of_fcas():
    def sums(m):
        return m[1:, 1:].sum(), m.sum(axis=0), m @ m

    m = np.random.default_rng(0).standard_normal((70, 70))
    reference = run_passes(trace_program(sums, [m]).program)
    for fcas in (1, 3, 8):
        found = interpret(plan_of(reference, fcas, 1, TARGET).program, {"m": m}).results
        for ours, wanted in zip(found, interpret(reference, {"m": m}).results, strict=True):
            assert_same(ours, wanted)


def less_a_row(x, y, m, at):
    m[:] = m - m[0] * m[:, -1:]


def shortest_paths(x, y, m, at):
    for k in range(len(m)):
        m[:] = np.minimum(m, m[:, k, None] + m[k])


def all_but_the_first_rows(x, y, m, at):
    m[6:] = m[6:] * m[-1]


@pytest.mark.parametrize("function", [less_a_row, shortest_paths, all_but_the_first_rows])
def test_an_update_that_reads_its_own_row_copies_that_row_alone(function):
    plan = planned(function)
    assert sum(len(task.nest.axes) == 2 for task in plan.own_tasks) == 1
