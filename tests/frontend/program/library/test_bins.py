from tests.frontend.program.library.numerics import assert_refused, sweep
from tests.frontend.program.library.sweep import lines


@lines("""
    np.bincount(i), np.bincount(i, minlength=m), np.bincount(i * 100, None, 3)
    np.bincount(k.ravel().astype(np.uint8), minlength=256), np.bincount(flag.ravel())
    np.bincount(i - 1 + (n > 2))
    np.bincount(np.append(i, 2), np.append(x, 0.1))
    np.bincount(np.append(i, 2), np.ones(6))
    np.add.at(v, i, x); np.maximum.at(v, i - m, 1); np.negative.at(v, i); v
    np.add.at(b, i, sq); np.subtract.at(a, (slice(None), i), sq); a
    np.multiply.at(t, (1, ..., i), 2); t
    np.add.at(f, (i % 2, i), 0.1); np.add.at(k, flag, 100); np.add.at(k, slice(1, None), 1.5); f
    np.add.at(i, i % 2, i[::-1]); np.add.at(z, [0, 0], 1j); i
    np.histogram(a), np.histogram(k, 3), np.histogram(f, 7), np.histogram(x, 200, (-1, 2))
    np.histogram(f, m, (-2, n)), np.histogram(odd, [-3, 0, 1, 1]), np.histogram(i, 4, density=True)
    np.histogram(odd)
    np.histogram(x, np.sort(v)), np.histogram_bin_edges(x * 0, 4), np.histogram(k, 4, weights=k)
    np.histogram(x, v)
""")
def test_bins(line):
    sweep(line)


def test_weighted_histograms():
    sweep("np.histogram(x, 3, weights=z), np.histogram(a, [-1, 0, 3], weights=f)", 1e-6)


def test_an_estimator_is_refused():
    assert_refused("np.histogram(x, 'auto')", "estimator")
