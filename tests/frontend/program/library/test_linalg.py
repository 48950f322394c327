import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.compiler.program.engines.products import products_of
from streamhw.frontend.program.library import linalg
from streamhw.ir.program.interpret import interpret
from streamhw.util.errors import LimitError
from tests.frontend.program.harness import assert_runs_as
from tests.frontend.program.library.numerics import assert_raises, assert_refused, sweep
from tests.frontend.program.library.sweep import lines


@lines("""
    la.solve(sq, x), la.solve(csq, a), la.inv(sq)
    la.solve(sqs, x), la.solve(sq, t), la.inv(sqs * 1j)
    la.inv(np.eye(n, dtype=int)[::-1] * 2)
    la.det(sq), la.det(csq), la.det(sqs), tuple(la.slogdet(sq))
    la.det(sq * (x > 0)), tuple(la.slogdet(sqs * (x > 0))), la.det(np.eye(n)[::-1])
    g = csq @ csq.conj().T + np.eye(n); la.cholesky(np.tril(g)), la.cholesky(np.triu(g), upper=True)
    la.cholesky(sqs @ sqs.mT + np.eye(n))
    la.cholesky(sq)
    la.inv(sq * (np.arange(n) != 2))
    la.inv(sqs * (np.arange(n) != 2))
    la.solve(a, x)
    la.solve(sq, v)
    la.matrix_power(sq, m), la.matrix_power(sqs, 3)
    la.matrix_power(sq, 0), la.matrix_power(k @ k.T, 11)
    la.matrix_power(sq, m - 5), la.matrix_power(csq, -2)
""")
def test_linear_algebra(line):
    sweep(line, 1e-11, [(4, 4), (0, 3), (3, 0), (1, 1), (2, 7)])


@pytest.mark.parametrize(
    ("function", "is_complex", "products"),
    [
        pytest.param(lambda a, b: np.linalg.solve(a, b), False, 2, marks=pytest.mark.long),
        (lambda a, b: np.linalg.cholesky(b), False, 1),
        pytest.param(lambda a, b: np.linalg.inv(a), True, 2, marks=pytest.mark.long),
        pytest.param(
            lambda a, b: np.linalg.cholesky(b, upper=True), True, 1, marks=pytest.mark.long
        ),
        pytest.param(lambda a, b: np.linalg.det(a), False, 1, marks=pytest.mark.long),
    ],
)
def test_a_large_matrix_goes_in_blocks_whose_work_is_products(
    function, is_complex, products, monkeypatch
):
    def given(n):
        real, imaginary = np.random.default_rng(n).normal(size=(2, n, n))
        a = real + 1j * imaginary if is_complex else real
        return a, a @ a.conj().T + np.eye(n)

    monkeypatch.setattr(linalg, "_BLOCK", 16)
    design = ProgramDesign(function, given(128), fcas=8)
    assert [each.grouping for each in products_of(design.reference)] == ["fused"] * products
    for n in (0, 1, 16, 35):
        assert_runs_as(function, design.trace, design.plan.program, given(n), 1e-10)
    if "det" not in function.__code__.co_names:
        with pytest.raises(np.linalg.LinAlgError):
            interpret(design.reference, dict.fromkeys("ab", 0 * given(20)[0]))


def test_single_precision_is_worked_out_in_double_as_in_numpy():
    hilbert = "g = (1 / (np.arange(n)[:, None] + np.arange(n) + 1)).astype(np.float32)"
    sweep(f"{hilbert}; la.inv(g), la.det(g), la.cholesky(g)", 2e-7, [(5, 0)])


def test_a_determinant_survives_partial_products_that_overflow():
    sweep("la.det(np.diag(np.repeat([1e200, 1e-200], n)))", 1e-12, [(2, 0)])


def test_what_numpy_has_no_loop_for_is_refused():
    assert_refused("la.inv(half)", "float16")
    assert_refused("la.det(x)", "at least two")
    assert_raises("la.matrix_power(k @ k.T, -m)", LimitError, "astype")
