import numpy as np
import pytest

from streamhw.compiler.program.merging import merge
from streamhw.compiler.program.passes import run_passes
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
