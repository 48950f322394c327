import pytest

from tests.frontend.program.library.numerics import assert_refused, sweep
from tests.frontend.program.library.sweep import lines


@pytest.mark.parametrize("example", [(5, 4), (3, 40)])
@lines("""
    np.cumsum(x), f.cumsum(), f.cumsum(0), t.cumprod(1), k.cumsum(1), half.cumsum(0), c.cumsum(0)
    np.nancumsum(odd, 0), np.nancumprod(odd), flag.cumsum(0), k.cumprod(0, np.int8), np.cumsum(n)
    np.maximum.accumulate(odd), np.subtract.accumulate(a, 1), np.logical_or.accumulate(k)
    np.cumulative_sum(a, axis=0, include_initial=True), np.cumulative_prod(i), np.cumsum(-0.0 * x)
    np.cumsum(a[::-1], 0, out=a), np.add.accumulate(k, out=f)
""")
def test_running_totals_are_exact(line, example):
    sweep(line, sizes=[example, (0, 3), (3, 0), (1, 1), (4, 7)])


def test_complex_running_products():
    sweep("c.cumprod(1)", 1e-14)


@lines("""
    np.unwrap(a * 3), np.unwrap(f, axis=0, period=2.0), np.unwrap(k.astype(int), period=100)
    np.apply_along_axis(np.cumsum, 0, a), np.apply_along_axis(lambda row: row[::-1], 0, x)
    np.apply_along_axis(lambda row, by: np.outer(row, row[1:]) * by, 1, t, 2)
    np.apply_along_axis(np.max, -1, t)
""")
def test_work_along_an_axis(line):
    sweep(line)


def test_bfloat16_is_unwrapped_in_its_own_precision():
    pytest.importorskip("ml_dtypes")
    sweep("np.unwrap((f * 3).astype('bfloat16'))")


def test_a_shape_that_differs_from_row_to_row_is_refused():
    assert_refused("np.apply_along_axis(lambda row: row[row > 0], 1, a)", "depends on the data")
