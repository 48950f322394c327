from streamhw.ir.program import statements as s
from streamhw.util.errors import LimitError
from tests.frontend.program.library.numerics import assert_raises, assert_refused, sweep, traced
from tests.frontend.program.library.sweep import lines


@lines("""
    np.sort(odd), np.sort(k, 0), np.sort(half, None), np.sort(flag), np.sort(a * 0, stable=True)
    np.argsort(odd, kind="stable"), (k % 3).argsort(0, stable=True), np.argsort(t, 1)
    a[::2].sort(0); g = np.sort(x); g += 1; g
    np.median(odd, 0), np.median(k), np.median(t, (1, 2), keepdims=True), np.median(half, 1)
    np.percentile(a, 30)
    np.quantile(k, [0, 0.3, 1], 1), np.percentile(odd, [[50.0]], 0, keepdims=True)
    np.quantile(f, 0.7, 0), np.quantile(k, 1), np.quantile(x, m / 5)
    np.unique(odd), np.unique(k % 4, True, True, True), np.unique(i, return_counts=True)
""")
def test_sorting(line):
    sweep(line)


def test_every_length_is_sorted_stably():
    sweep("np.argsort(i, stable=True)", sizes=[(n, 5) for n in (*range(2, 19), 100, 257)])


def test_an_order_that_differs_between_machines_is_not_guessed():
    assert_raises("np.argsort(k % 2)", LimitError, "kind='stable'")
    assert_refused("np.partition(x, 2)", "differs from one machine")
    assert_refused("np.sort(z)", "no useful order")


def test_numpy_itself_sorts_constants_and_no_sorter_is_left_behind():
    line = "x[:, None] * np.argsort(np.array([2, 1, 2])) + la.inv(np.eye(3))[0]"
    sweep(line)
    assert not any(isinstance(each, s.For | s.Loop) for each in s.walk(traced(line).program.body))
