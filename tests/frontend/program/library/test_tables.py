import pytest

from streamhw.util.errors import LimitError
from tests.frontend.program.library.sweep import lines, run, sweep


@lines("""
    np.take(x, i), a.take([0, -1], 1), np.take(a, k), x.take(x > 0)
    np.take(x, i * 3, mode="wrap"), np.take(x, i * 3, mode="clip")
    a.take(0, 0)[:] = 1; np.take(x, i, out=v)
    np.take_along_axis(a, u % 3, 1), np.take_along_axis(a, c, None)
    np.put_along_axis(a, c[:, None], x[:, None], 1); np.put_along_axis(b, i[None], f, 0)
    np.put(a, c, v); b.T.put([k, -1], 5); np.put(x, i * 3, [1, 2], "wrap")
    a.flat[k], a.T.flat[-1], a.T.flat[1::2], b.flat[c], np.array(a.flat)
    q.flat[:: n + 1] = 1; a.T.flat[1:] = x; b.flat = [1, 2]; a.flat[:2][:] = 0
    a.T.flat[k] = 7; b.flat[b.ravel() > 0] = x
    np.fill_diagonal(a, f); np.fill_diagonal(q, x); np.fill_diagonal(b.T, [1, 2])
    np.choose(c, [x, 1, y]), (u % 2).choose([a, v]), np.choose(c - 1, [x, 2], mode="wrap")
    np.choose(i % 3, a), np.choose(c, [1, 2, 3], mode="clip")
    np.choose(c + k - 2, [x, x, x])
    np.compress(x > 0, a, 0), a.compress(v > 0), np.extract(a > 0, b), np.compress([0, 1], x)
    np.nonzero(a > 0), np.flatnonzero(a.T > 0), np.argwhere(t > 0), np.where(c), np.argwhere(k)
    np.isin(u % 4, c), np.isin(c, [0, 2.5], invert=True), np.isin(k, c)
    np.searchsorted(up, a // 1), up.searchsorted(k, "right"), np.searchsorted([0, 1, 1, 2], x)
    np.searchsorted(np.r_[up, nan], np.r_[v, nan, inf], "right")
    np.searchsorted(up[::-1], f, sorter=np.arange(n)[::-1])
    np.digitize(a // 1, up), np.digitize(v // 1, up[::-1], True), np.digitize(f, [3, 0])
    np.digitize(v, np.r_[0, 1, k])
    np.interp(a, up, x), np.interp(up, up, y), np.interp(f, up, x, -9, k)
    np.interp(np.r_[v, nan, inf], up, np.where(c, x, inf))
""")
def test_tables_searches_and_filters(line):
    sweep(line)


@lines("""
    np.searchsorted(x, 1)
    np.interp(v, x, y)
""")
def test_a_table_that_is_not_sorted_is_an_error(line):
    with pytest.raises(LimitError, match=r"line\.py:1.*not sorted"):
        run(line, (9, 2, 0))
