"""What distribution, interchange and mirroring make of loops, with results still as in NumPy."""

import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.compiler.choices import Schedule
from streamhw.compiler.program import printing
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.passes.loops import expansion
from streamhw.compiler.program.planning import plan_of
from streamhw.estimate.program.control import Course
from streamhw.estimate.program.work import work_of
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import bound_arguments, interpret
from streamhw.util.errors import InputError
from tests.compiler.program import loop_programs as loops
from tests.compiler.program.test_passes import TARGET
from tests.frontend.program.harness import assert_runs_as

INPUTS = loops.arguments(200, 120)


def planned(function):
    """Its plan, once that has given NumPy's bits on other shapes."""
    trace = trace_program(function, INPUTS)
    plan = plan_of(run_passes(trace.program), 4, 1, TARGET)
    for shape in ((1, 3), (5, 4), (3, 9)):
        assert_runs_as(function, trace, plan.program, loops.arguments(*shape))
    return plan


def user_loops(plan):
    statements = set(s.walk(plan.program.body)) - {each.statement for each in plan.engine_tasks}
    counters = (each.axis.variable for each in statements if isinstance(each, s.For))
    return sum(each.name not in ("tile", "strip") for each in counters)


def named(function):
    return function.__name__


@pytest.mark.parametrize(
    "function",
    [
        *(loops.activation, loops.normalise, loops.running_scale, loops.some_rows),
        *(loops.first_row_apart, loops.one_behind, loops.triangle, loops.chosen_rows),
        *(loops.partly_filled, loops.work_array),
    ],
    ids=named,
)
def test_a_loop_of_several_statements_becomes_a_few_tasks(function):
    assert user_loops(planned(function)) == 0


def test_a_triangle_of_dot_products_becomes_a_matrix_product():
    plan = planned(loops.gram)
    assert user_loops(plan) == 0 and [each.kind for each in plan.engines] == ["systolic array"]


@pytest.mark.parametrize(
    "function",
    [
        *(loops.along_rows, loops.biquads, loops.two_rows_back, loops.accumulate),
        *(loops.smoothing, loops.rebound_twice, loops.tridiagonal),
    ],
    ids=named,
)
def test_independent_recurrences_share_every_fca_and_move_in_bursts(function):
    plan = planned(function)
    sweeps = [task for task in plan.tasks if task.is_interleaved]
    assert user_loops(plan) == 0 and {(task.lanes, task.ii) for task in sweeps} == {(4, 1)}
    assert {each.kind for task in sweeps for each in task.streams} <= {"burst", "row"}


def test_a_product_by_three_loops_keeps_its_order_of_additions():
    assert any(task.is_interleaved for task in planned(loops.three_loops).tasks)


def test_steps_that_depend_on_neighbouring_rows_run_along_wavefronts():
    plan = planned(loops.relax)
    assert user_loops(plan) == 1 and any(task.is_interleaved for task in plan.tasks)


def test_a_total_is_read_in_the_first_row_and_stored_in_the_last():
    text = printing.as_text(planned(loops.accumulate))
    assert "x in bursts for the first row" in text and "x in bursts for the last row" in text
    assert "are interleaved" in text


def test_a_schedule_sets_a_sweeps_rows_or_turns_it_off():
    trace = trace_program(loops.two_rows_back, INPUTS)
    program = run_passes(trace.program)
    short, off = (plan_of(program, 2, 1, TARGET, Schedule.of(f"sweep={n}")) for n in (2, "off"))
    assert (user_loops(short), user_loops(off)) == (0, 1)
    assert "sweep=2" in printing.as_text(short)
    assert_runs_as(loops.two_rows_back, trace, short.program, loops.arguments(6, 11))
    with pytest.raises(InputError, match="4,096 at most"):
        plan_of(program, 2, 1, TARGET, Schedule.of("sweep=5000"))


def test_a_schedule_turns_distribution_or_mirroring_off():
    def columns(a, b, x, y, at):
        for j in range(1, len(x)):
            x[j] = (a[:, j] - x[j - 1]).max() + a[:, j - 1].min() + a[:, j].sum()

    design = ProgramDesign(loops.normalise, INPUTS)
    assert user_loops(design.plan) == 0
    assert user_loops(design.varied(schedule="distribute=off").plan) == 1
    for schedule, has_copy in (("distribute=off", True), ("distribute=off,mirror=off", False)):
        design = ProgramDesign(columns, INPUTS, schedule=schedule)
        assert ("a_transposed" in {each.name for each in design.reference.buffers}) == has_copy
        assert_runs_as(columns, design.trace, design.plan.program, loops.arguments(5, 4))


def test_a_schedule_that_would_reorder_a_float_sum_is_refused():
    with pytest.raises(InputError, match=r"distribute=off, the sum at loop_programs.py:\d+"):
        _ = ProgramDesign(loops.gram, INPUTS, schedule="distribute=off").reference
    whole = loops.arguments(200, 120, np.int32)
    assert not ProgramDesign(loops.gram, whole, schedule="distribute=off").plan.engines


def test_rows_that_need_their_neighbours_are_not_swept():
    def diffuse(a, b, x, y, at):
        for t in range(1, len(a)):
            a[t, 1:] = a[t - 1, 1:] + a[t - 1, :-1]

    plan = planned(diffuse)
    assert user_loops(plan) == 1 and not any(task.is_interleaved for task in plan.tasks)


def test_a_recurrence_waits_only_for_its_own_cycle():
    def plain(a, b, x, y, at):
        total = y[0]
        for i in range(len(y)):
            total += y[i]
        return total

    def long(a, b, x, y, at):
        total = y[0]
        for i in range(len(y)):
            total += (y[i] / 3) * y[i]
            y[i] = total / 7
        return total

    (short,), (task,) = planned(plain).tasks, planned(long).tasks
    assert task.ii == short.ii < task.datapath.latency / 3


def test_the_copies_of_a_temporary_take_bounded_memory(monkeypatch):
    def pairs(x, y):
        for i in range(len(x)):
            gaps = np.abs(x - x[i])
            y[i] = (gaps * gaps.max()).sum()

    def given(n):
        return np.arange(n) % 7.0, np.zeros(n)

    monkeypatch.setattr(expansion, "STRIP_BYTES", 1 << 12)
    trace = trace_program(pairs, given(20))
    program = run_passes(trace.program)
    assert program.lean
    for n in (0, 20, 45):
        assert_runs_as(pairs, trace, program, given(n))
    for n, most in ((45, 1 << 12), (10_000, 8 * 10_002)):
        values = bound_arguments(program, trace.leaves(*given(n)))
        sizes = (e.size for e in s.walk(program.body) if isinstance(e, s.Allocate))
        assert 0 < sum(each.evaluated(values) for each in sizes) <= most


def test_a_temporary_that_two_ranges_of_a_loop_make_has_room_in_each():
    plan = planned(loops.all_but_one)
    assert len({each.buffer for each in plan.temporaries}) < len(plan.temporaries)
    assert len({each.base for each in plan.temporaries}) == len(plan.temporaries)


@pytest.mark.parametrize("function", [loops.normalise, loops.chosen_rows, loops.biquads], ids=named)
def test_an_index_out_of_bounds_still_raises(function):
    trace, (a, b, x, y, at) = trace_program(function, INPUTS), loops.arguments(6, 4)
    program = run_passes(trace.program)
    with pytest.raises(IndexError):
        interpret(program, trace.leaves(a, b[:-1], x, y, at))


def test_the_sequencer_neither_loads_what_it_holds_nor_stores_what_it_overwrites():
    def substitute(a, b, x, y, at):
        for i in range(min(len(a), len(x))):
            x[i] -= (a[i, :i] * x[:i]).max(initial=0)
            x[i] /= 4

    actions = [type(step.action).__name__ for step in planned(substitute).steps]
    assert (actions.count("Load"), actions.count("Save")) == (1, 1)


def test_the_roofline_counts_no_work_that_a_pass_has_added():
    design = ProgramDesign(loops.gram, INPUTS)
    course = Course(run_passes(design.trace.program, "vectorise"), design.trace.leaves(*INPUTS))
    assert design.reference.lean and design.job.work == work_of(course)[0]
