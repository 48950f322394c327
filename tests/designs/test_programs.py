import numpy as np
import pytest
import scipy.cluster.vq
import scipy.ndimage

import streamhw
from streamhw.api.program import ProgramDesign
from streamhw.designs import cg, heat, lloyd
from streamhw.ir.program.interpret import interpret

SMALL = [
    (heat.heat, lambda: heat.inputs(9, 3)),
    (cg.cg, lambda: cg.inputs(12)),
    (lloyd.lloyd, lambda: lloyd.inputs(40, 3, 2)),
]


def test_a_step_of_heat_adds_scipys_laplacian():
    u = np.random.default_rng(0).random((6, 7))
    expected = u + 0.2 * scipy.ndimage.laplace(u)
    heat.heat(1, 0.2, u)
    np.testing.assert_allclose(u[1:-1, 1:-1], expected[1:-1, 1:-1])


def test_cg_solves_its_system():
    a, b, tolerance = cg.inputs(50)
    x, steps = cg.cg(a, b, tolerance)
    assert steps < 50 and np.linalg.norm(a @ x - b) < 2 * tolerance * np.linalg.norm(b)


def test_lloyd_agrees_with_scipy():
    points, centres, steps = lloyd.inputs(300)
    means, labels = scipy.cluster.vq.kmeans2(points, centres.copy(), steps, minit="matrix")
    np.testing.assert_array_equal(lloyd.lloyd(points, centres, steps), labels)
    np.testing.assert_allclose(centres, means, atol=1e-5)


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def as_list(returned):
    return [] if returned is None else [*returned] if type(returned) is tuple else [returned]


@pytest.mark.parametrize(("function", "make"), SMALL)
def test_each_compiles_to_numpys_result_and_fixes_no_size(function, make):
    design, theirs = ProgramDesign(function, make()), make()
    outcome = interpret(design.reference, design.trace.leaves(*make()))
    assert_close(outcome.results, as_list(function(*theirs)))
    assert_close(outcome.arguments.values(), [each for each in theirs if np.ndim(each)])
    assert not design.trace.program.fixed


@pytest.mark.long
@pytest.mark.parametrize(("function", "make"), SMALL)
def test_each_runs_in_hardware(function, make):
    ours, theirs = make(), make()
    fast = streamhw.build(function, inputs=make(), fcas=2, board="kv260")
    assert_close([*as_list(fast(*ours)), *ours], [*as_list(function(*theirs)), *theirs])
