"""Work under a mask, against NumPy, and whether it still lists the mask's places."""

import numpy as np
import pytest

from streamhw.compiler.program.passes import run_passes
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import interpret
from tests.frontend.program.harness import assert_runs_as


def updated(x, y):
    m = x > y
    x[m] = x[m] * x[m] + y[m]
    y[m] += x[m]


def mask_written_out_each_time(x, y):
    x[x + 1 > y] = y[x + 1 > y] - x[x + 1 > y]


def whole_rows_and_views(x, y):
    m = x[:, 0] > 0
    x[m] -= y[::-1][m] * y[0]
    y[:, 1:][x[:, :-1] > 0] *= 3


def mask_that_shrinks(x, y):
    m = x > 0
    m[m] = y[m] > 0
    return m


def mask_that_changes_later(x, y):
    m = x > 0
    picked = y[m]
    m[:] = y > 0
    return (picked + 1).max(initial=-99), m


def exact_reductions(x, y):
    m = x > y
    return x[m].sum(), (y[m] > 0).all(), len(x[m]), x[m[:, 0]].sum(axis=0)


def complex_numbers(x, y):
    z, m = x + 1j * y, x > 0
    z[m] = -z[m] + y[m]
    return z


def masks_that_only_look_alike(x, y):
    picked = x[x > 0]
    x[:] = x[::-1, ::-1].copy()
    x[x > 0] = picked


def list_that_is_changed(x, y):
    m = x > 0
    picked = x[m]
    picked[:2] = 7
    y[m] = picked


def list_that_is_reversed(x, y):
    m = x > 0
    y[m] = x[m][::-1] + np.arange(len(x[m]))


def list_that_is_returned(x, y):
    m = x > 0
    y[m] = picked = x[m] + 1
    return picked


def float_sum(x, y):
    return (x[x > 0] * 0.25).sum()


FULL_WIDTH = (
    updated,
    mask_written_out_each_time,
    whole_rows_and_views,
    mask_that_shrinks,
    mask_that_changes_later,
    exact_reductions,
    complex_numbers,
)
LISTED = (
    masks_that_only_look_alike,
    list_that_is_changed,
    list_that_is_reversed,
    list_that_is_returned,
    float_sum,
)


def arrays(shape, seed=0):
    return list(np.random.default_rng(seed).integers(-5, 6, (2, *shape)))


@pytest.mark.parametrize("function", FULL_WIDTH + LISTED)
def test_only_work_that_needs_the_list_of_places_keeps_it(function):
    trace = trace_program(function, arrays((6, 5)))
    program = run_passes(trace.program)
    accesses = (s.elements_read(e) + s.elements_written(e) for e in s.walk(program.body))
    assert any(e.operands for each in accesses for e in each) == (function in LISTED)
    for call in (arrays((6, 5)), arrays((3, 9), 1), [np.zeros((2, 2), int)] * 2):
        assert_runs_as(function, trace, program, [each.copy() for each in call])


def test_a_check_fires_only_where_the_mask_holds():
    def look_up(x, y):
        m = x > 0
        y[m] = x[y[m]] ** y[m]

    x, y = np.array([2, 0, 3, -1]), np.array([2, 99, 1, -3])
    trace = trace_program(look_up, (x, y))
    program = run_passes(trace.program)
    assert not any(s.variables_written(e) for e in s.walk(program.body) if isinstance(e, s.Nest))
    assert_runs_as(look_up, trace, program, (x, y))
    for place, error in ((1, IndexError), (3, ValueError)):
        with pytest.raises(error):
            interpret(program, {"x": np.where(np.arange(4) == place, 1, x), "y": y})
