from tests.frontend.program.library.numerics import assert_refused, sweep
from tests.frontend.program.library.sweep import lines


@lines("""
    k.sum(), k.sum(0), k.prod(1), k.sum(1, np.int8), flag.sum((0, 1), keepdims=True), np.sum(n)
    odd.max(), odd.min(0), np.nanmax(odd, 1), np.nanmin(odd), np.ptp(k, 0, keepdims=True)
    k.max(1, initial=3), a.min(where=flag, initial=y.size), k.sum(0, where=v > 0, initial=2)
    flag.any(), flag.all(1)
    np.any(odd, 0, keepdims=True), k.all(where=flag), np.max(flag, initial=0)
    np.count_nonzero(odd), np.count_nonzero(c, 1), np.count_nonzero(k, 0, keepdims=True)
    odd.argmax(), odd.argmin(), odd.argmax(0), flag.argmin(1), t.argmax(1, keepdims=True)
    k.T.argmin(keepdims=True), half.argmax(-1), np.argmax(n)
    np.nanargmax(odd), np.nanargmin(k, 0)
    np.nanargmin(odd, 1)
    np.bitwise_and.reduce(k, where=flag)
    np.logical_xor.reduce(k, None), np.fmax.reduce(k, initial=1)
    np.subtract.reduce(a), np.divide.reduce(x)
    np.subtract.reduce(k, 1, initial=5, where=flag), np.subtract.reduce(x, initial=1)
    np.trace(k), k.trace(1), np.trace(k, n - 3, dtype=np.int8), la.trace(k[None])
    o = np.zeros(m); np.sum(k, 0, out=o); np.add.reduce(k, out=v); o
""")
def test_exact_reductions(line):
    sweep(line)


@lines("""
    a.sum(), t.sum((0, 2)), c.sum(1), a.prod(0), np.nansum(odd, 0), np.nanprod(odd, 1)
    c.prod(), c.prod(0)
    c.prod(1, initial=2j, where=flag), np.hypot.reduce(a), np.logaddexp.reduce(x)
""")
def test_rounded_reductions(line):
    sweep(line, 1e-14)


def test_halves_are_added_in_single_precision():
    sweep("abs(half).sum(1)", 1e-3, [(2, 3), (1, 3000)])


def test_what_has_no_meaning_is_refused():
    assert_refused("z.argmax()", "no useful order")
    assert_refused("z.max()", "complex")
    assert_refused("a.max(where=flag)", "initial")
    assert_refused("np.subtract.reduce(a, None)", "not reorderable")
