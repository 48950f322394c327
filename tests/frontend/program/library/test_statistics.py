from streamhw.util.errors import LimitError
from tests.frontend.program.library.numerics import assert_raises, sweep
from tests.frontend.program.library.sweep import lines


@lines("""
    a.mean(), k.mean(0), c.mean(1, keepdims=True), flag.mean(), a.mean(1, where=flag)
    a.var(), k.std(0), c.var(1, ddof=1), t.std((0, 2), keepdims=True), a.var(0, where=flag)
    np.var(a, 1, correction=n), np.std(a, 0, mean=a.mean(0, keepdims=True)), a.var(ddof=0.5)
    np.nanmean(odd), np.nanmean(odd, 1), np.nanmean(k, 0)
    g = np.where(flag, a, np.nan); np.nanvar(g, 0), np.nanstd(g, 1, ddof=1), np.nanvar(k)
    np.average(a), np.average(a, 0, x), np.average(k, 1, v, True), np.average(c, weights=a)
    np.average(k, weights=k % 2, keepdims=True)
    np.average(t, (2, 1), b), np.average(x, returned=True)
    np.average(a, 0, v[:3].repeat(2)[:5])
    np.cov(x), np.cov(x, y, bias=True), np.corrcoef(x, y), np.corrcoef(x)
""")
def test_statistics(line):
    sweep(line, 1e-13)


def test_narrow_floats_stay_narrow():
    sweep("abs(f).mean(), f.std(0), f.var(1), c.astype('F').mean(0), f.mean(0, float)", 1e-6)
    sweep("abs(half).mean(), half.std(0)", 4e-3)


@lines("""
    np.cov(a), np.cov(k, rowvar=False), np.cov(c, ddof=2), np.corrcoef(c), np.cov(a, b.T)
    np.cov(a, fweights=np.arange(m) + 1), np.cov(a, a * a, False, aweights=abs(y), fweights=i + 1)
    np.corrcoef(f, rowvar=False)
""")
def test_covariance_matrices(line):
    sweep(line, 1e-13, [(5, 4), (2, 7), (9, 3)])


def test_one_variable_gives_another_rank_and_so_needs_its_own_build():
    assert_raises("np.cov(a)", LimitError, "one variable", (1, 4))
    assert_raises("np.cov(a, aweights=-abs(v))", ValueError, "negative")
