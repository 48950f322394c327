from streamhw.util.errors import LimitError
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


def test_single_precision_is_worked_out_in_double_as_in_numpy():
    hilbert = "g = (1 / (np.arange(n)[:, None] + np.arange(n) + 1)).astype(np.float32)"
    sweep(f"{hilbert}; la.inv(g), la.det(g), la.cholesky(g)", 2e-7, [(5, 0)])


def test_a_determinant_survives_partial_products_that_overflow():
    sweep("la.det(np.diag(np.repeat([1e200, 1e-200], n)))", 1e-12, [(2, 0)])


def test_what_numpy_has_no_loop_for_is_refused():
    assert_refused("la.inv(half)", "float16")
    assert_refused("la.det(x)", "at least two")
    assert_raises("la.matrix_power(k @ k.T, -m)", LimitError, "astype")
