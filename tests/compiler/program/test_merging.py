import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.passes.merging import merge
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.verifier import verify
from tests.frontend.program.harness import assert_runs_as
from tests.fuzz.programs import SIZES, Case


def masked(x, y):
    is_small = x < y
    new = np.where(is_small, x * y, x)
    y[:] = np.where(is_small, x, y)
    x[:] = new
    x += y


def shifted(x, y):
    x[1:] *= 2
    y[1:] += x[:-1]
    y[:-1] -= 1


def overwritten(x, y):
    y += x[::-1]
    x *= 2


@pytest.mark.parametrize(("function", "nests"), [(masked, 1), (shifted, 3), (overwritten, 2)])
def test_nests_merge_only_if_each_point_keeps_to_itself(function, nests):
    arguments = list(np.random.default_rng(0).random((2, 9)))
    trace = trace_program(function, arguments)
    program = merge(run_passes(trace.program, "vectorise"))
    assert [type(each) for each in program.body if not isinstance(each, s.Effect)] == [
        s.Compute
    ] * nests
    assert_runs_as(function, trace, program, arguments)


def leapfrog(x, v):
    is_fast = v > 0.5
    v[is_fast] *= 0.25
    x += v * 0.5
    x[is_fast] = 0


def twice(x, y):
    x += y
    x -= y


def apart(x, y):
    x *= 2
    y *= 3


@pytest.mark.parametrize(
    ("function", "options", "tasks"),
    [
        (leapfrog, {"fcas": 4}, 1),
        (leapfrog, {"fcas": 4, "schedule": "merge=off"}, 4),
        (leapfrog, {"fcas": 1, "schedule": "merge=8"}, 1),
        (twice, {"fcas": 1}, 2),
        (twice, {"fcas": 4}, 1),
        (twice, {"fcas": 4, "schedule": "merge=2"}, 2),
        (apart, {"fcas": 4}, 2),
        (shifted, {"fcas": 4}, 3),
    ],
)
def test_tasks_merge_where_that_saves_traffic_and_the_design_is_not_small(function, options, tasks):
    arguments = list(np.random.default_rng(0).random((2, 9)))
    design = ProgramDesign(function, arguments, **options)
    assert len(design.plan.tasks) == tasks
    assert tasks > 1 or all(len(each.streams) <= 4 for each in design.plan.tasks)
    assert_runs_as(function, design.trace, design.plan.program, arguments)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.long)])
def test_random_programs_keep_their_meaning(seeds):
    for case in map(Case, seeds):
        trace = trace_program(case.function, case.arguments(SIZES[0]))
        # Before fusion there is most to merge.
        program = merge(run_passes(trace.program, "clean" if case.seed % 2 else "vectorise"))
        verify(program)
        for n in (n for n in SIZES[:2] if not case.error(n)):
            try:
                assert_runs_as(case.function, trace, program, case.arguments(n))
            except ValueError as error:
                assert "length of 1" in str(error)
