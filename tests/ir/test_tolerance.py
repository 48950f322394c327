"""Where a radius is infinite: NumPy's result must still pass, and a wrong one must not."""

import numpy as np
import pytest

from streamhw import Param, Stream, kernel, operators
from streamhw.api.calls import run_numpy
from streamhw.api.design import Design
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.verdict import Verdict
from streamhw.frontend import trace
from streamhw.ir.bounds.tolerance import Tolerance
from streamhw.ir.interpret import interpret
from tests.frontend.harness import cases, draw, kernel_of

#: The sum of each row is 0 or tiny, and which of them depends on the order.
CANCELLING = np.float32([[1, -1, 0], [1, 1e-9, -1], [1e-9, 1, -1], [1, -1, 1e-9], [3, -1, -2]])


def judged(code, *arrays, extreme=False):
    kernel = kernel_of(code)
    graph = trace(kernel, compare_values=False)
    tolerance = Tolerance(graph, arrays, extreme)
    return tolerance, interpret(graph, arrays)[0], run_numpy(kernel, arrays)[0]


@cases("""
    np.sqrt(v.sum(1))
    np.sqrt(np.maximum(v.sum(1), 0)).sum()
    total = v.sum(1); np.where(total > 0, np.sqrt(total), 0)
    np.tanh(1 / v.sum(1)) / 4
    np.exp(np.log(abs(v.sum(1))))
    np.sin(1e30 * (v.sum(1) + 1)) / 4
    abs(v.sum(1)) ** 2.5
    np.cbrt(v.sum(1))
    np.hypot(v.sum(1), v[:, ::-1].sum(1))
    np.arccos(np.minimum(1 + v.sum(1), 1))
    np.fmod(v.sum(1) + 1, 0.25)
    np.frexp(v.sum(1) + 1)[0] / 2
""")
def test_the_edge_of_a_domain_a_pole_and_a_jump_leave_a_bound_that_can_fail(code):
    tolerance, ours, theirs = judged(code, CANCELLING)
    assert np.all(tolerance.bound(0) < 0.6)
    assert not tolerance.exceeded(0, ours, theirs).any()
    for wrong in theirs + np.float32(1), np.full_like(theirs, np.nan), np.full_like(theirs, np.inf):
        assert tolerance.exceeded(0, ours, np.asarray(wrong)).all()


def test_at_a_pole_the_bound_is_finite_and_a_nan_is_a_mismatch():
    tolerance, ours, theirs = judged("1 / (v.sum(1) + 1e-8)", CANCELLING)
    assert np.isfinite(tolerance.bound(0)).all()
    assert tolerance.unbounded(0) == len(ours)
    assert not tolerance.exceeded(0, ours, theirs).any()
    nan = np.full_like(ours, np.nan)
    assert tolerance.exceeded(0, ours, nan).all()
    assert tolerance.exceeded(0, nan, theirs).all()


def test_only_values_made_to_overflow_may_give_a_nan_in_another_order():
    rows = np.float32([[3e38, -3e38, 3e38], [1, 2, 3]])
    for extreme in False, True:
        tolerance, ours, _ = judged("v.sum(1)", rows, extreme=extreme)
        wrong = tolerance.exceeded(0, ours, np.full_like(ours, np.nan))
        assert wrong.tolist() == [not extreme, True]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_next_to_overflow_only_the_largest_numbers_and_infinity_pass(dtype):
    top = np.finfo(dtype).max
    x = np.array([top, np.nextafter(top, dtype(0))])
    name = "x" if dtype is np.float32 else "d"
    tolerance, ours, theirs = judged(f"{name} ** ({name} / {name})", x)
    assert not tolerance.exceeded(0, ours, theirs).any()
    assert not tolerance.exceeded(0, ours, np.full_like(x, np.inf)).any()
    for wrong in x * dtype(0.999), -x, x * np.nan, x * -np.inf:
        assert tolerance.exceeded(0, ours, wrong).all()


def test_a_filter_may_gain_or_lose_only_the_items_whose_condition_is_unsure():
    v = np.float32([[5, 1, 1], [1, -1, 0], [-4, 0, 0], [2, -2, 0], [6, 0, 1]])
    tolerance, ours, _ = judged("v[v.sum(1) > 0]", v)
    for kept in [0, 4], [0, 1, 4], [0, 3, 4], [0, 1, 3, 4]:
        assert not tolerance.exceeded(0, ours, v[kept]).any()
    for kept in [0], [0, 1], [4, 0], [0, 2, 4], [0, 3, 1, 4], [0, 1, 1, 4], []:
        assert tolerance.exceeded(0, ours, v[kept]).any()


def test_an_unsure_index_opens_only_its_own_item():
    index = "(v.sum(1) + 3).astype(np.int32)"
    v = np.float32([[1, -1, 0], [1, 1, 0.5], [-1, 0, 0.5]])
    tolerance, ours, theirs = judged("np.histogram(v.sum(1) + 3, 8, (0, 8))[0]", v)
    assert not tolerance.exceeded(0, ours, theirs + np.array([0, 0, 1, -1, 0, 0, 0, 0])).any()
    assert tolerance.exceeded(0, ours, theirs + 2).all()
    tolerance, ours, theirs = judged(f"table[{index}]", CANCELLING, np.arange(8, dtype=np.float32))
    assert not tolerance.exceeded(0, ours, theirs - 1).any()
    assert tolerance.exceeded(0, ours, theirs + 2).all()


@pytest.mark.parametrize("wrong", [np.nan, 0.25])
def test_a_wrong_operator_is_found_even_where_no_bound_could_show_it(monkeypatch, wrong):
    code, evaluate = "np.sin(1 / (v.sum(1) + 1e-8))", operators.evaluate
    assert not judged(code, CANCELLING)[0].wrong_operator()

    def broken(name, types, result, *bits):
        right = evaluate(name, types, result, *bits)
        return np.full_like(right, operators.encode(wrong, result)) if name == "sin" else right

    monkeypatch.setattr(operators, "evaluate", broken)
    assert judged(code, CANCELLING)[0].wrong_operator().startswith("sin(")


@cases("""
    x**y, x**a, x**3, x**-2, x**2.5, 10**x, (x * np.exp(y)) ** np.tanh(x), d ** (d * x)
    np.tan(x), np.sin(np.exp(x)), np.sinc(x), np.sinh(x), np.cosh(d), np.cbrt(v.sum(1))
    np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.arcsin(x), np.logaddexp(x, y), np.log10(d)
    np.exp(z), np.log(z), abs(z * z), z / (z + x), abs(np.fft.fft(zs)), np.angle(z * z)
    np.nan_to_num(np.sqrt(v @ w)), np.fmax(np.log(v @ w), 0), np.sqrt(v @ w) < 1, x / (v @ w)
""")
def test_numpy_passes_on_extreme_values_with_a_finite_bound(code):
    kernel, rng = kernel_of(code), np.random.default_rng(0)
    graph = trace(kernel)
    for special in False, True, True, True:
        with np.errstate(all="ignore"):
            arrays = [draw(each, 300, rng, special) for each in kernel.arguments.values()]
        tolerance = Tolerance(graph, arrays, extreme=special)
        pairs = zip(interpret(graph, arrays), run_numpy(kernel, arrays), strict=True)
        for number, (ours, theirs) in enumerate(pairs):
            assert np.isfinite(tolerance.bound(number)).all()
            wrong = tolerance.exceeded(number, ours, theirs)
            assert not wrong.any(), (number, ours[wrong], theirs[wrong])
        assert not tolerance.wrong_operator()


def test_verify_fails_a_function_that_gives_nan_for_large_arguments(monkeypatch):
    design, evaluate = Design(kernel_of("np.sin(x)")), operators.evaluate
    x = np.float32([1, 2e7, 3e38])

    def verdict():
        found = Verdict("example", "none", 0)
        judge = ResultJudge(design, found, "given", [x], is_typical=True)
        judge.compare(interpret(design.reference, [x]))
        return found

    def broken(name, types, result, *bits):
        right = evaluate(name, types, result, *bits)
        return np.where(operators.decode(bits[0], types[0]) > 1e7, np.uint64(result.nan), right)

    assert verdict().passed
    monkeypatch.setattr(operators, "evaluate", broken)
    assert verdict().mismatches == 2


def test_terms_of_two_dots_that_overflow_together_may_turn_an_infinity_into_nan():
    @kernel(v=Stream(np.float32, shape=(16,)), w=Param(np.float32, shape=(16,)))
    def weighted(v, w):
        return v @ w

    v = np.zeros((2, 16), np.float32)
    v[:, [0, 1, 8]] = [[-np.inf, 2e38, 2e38], [-np.inf, 1e38, 1e38]]
    graph, arrays = Design(weighted).reference, [v, np.ones(16, np.float32)]
    (ours,) = interpret(graph, arrays)
    assert (ours == -np.inf).all()
    beyond = Tolerance(graph, arrays, extreme=True).exceeded(0, ours, np.full_like(ours, np.nan))
    assert beyond.tolist() == [False, True]
