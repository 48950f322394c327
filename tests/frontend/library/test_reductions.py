from streamhw.frontend import trace
from streamhw.ir.nodes import Reduce
from tests.frontend.harness import assert_matches_numpy, cases, kernel_of


@cases("""
    img.sum(axis=1), img.mean(axis=1), img.prod(axis=-1), img.sum(1, np.uint8), img.min(1)
    s.sum(), img.sum(), img.sum(axis=0), flag.sum(), b.mean(), big.sum(), j.prod()
    x.max(), v.min(axis=0), t.max(axis=(0, 2)), t.max(axis=1, keepdims=True), np.ptp(x)
    x.max(initial=0), np.max(v, axis=1, where=v < 1, initial=-9), k.sum(where=flag, initial=3)
    v[:, :2].sum(axis=1), v[:, :1].sum(axis=1), v[:, :2].mean(1), half[:, :2].mean(1)
    v[:, :0].sum(1)
    flag.any(), flag.all(), (v > 0).any(axis=1), np.all(img, axis=0), np.count_nonzero(j)
    v.argmax(axis=1), np.argmin(t, axis=1), (img // 64).argmax(-1, keepdims=True)
    x.argmax(), x.argmin(), j.argmax(), flag.argmax(), v.argmin(axis=0), v.argmax()
    x[1::2].argmax()
    np.nanargmax(x), np.nanargmin(v, axis=1)
    np.nanmax(x), np.nanmin(v, axis=1), np.bitwise_xor.reduce(k), np.logical_or.reduce(v > 0, 1)
    np.maximum.reduce([x, y, x * y]), np.sum([k, k], axis=0), np.add.reduce(img)
    k.max() - k.min(), b.sum() / b.size, np.sqrt((j * j).sum()) * a
    v - v.max(axis=1, keepdims=True), x * w.max(), k[1:].sum(), k[:3].sum(), k[-2:].sum()
    np.ones(len(k), int).sum(), np.trace(rows) * k, k.sum(keepdims=True)
""")
def test_exact_reductions(code):
    assert_matches_numpy(code, exact=True)


@cases("""
    x.sum(), x.mean(), v.sum(axis=0), v.mean(), t.sum(axis=(1, 2)), v.prod(axis=1), (x / 3).prod()
    v.var(axis=1), v.std(axis=1, ddof=1), img.std(axis=1), half.sum(axis=1), half.mean(axis=0)
    np.nansum(x), np.nanmean(v, axis=1), np.nanprod(v, 1), np.trace(t, axis1=1, axis2=2)
    np.average(x, weights=abs(y)), np.average(v, axis=1, weights=[1, 2, 3]), np.average(x)
    x[x > 0].mean(), v[v > 0].sum(), x.mean(where=flag), k.mean(), x.sum(dtype=np.float64)
    np.sqrt(np.mean((x - y) ** 2)), x.sum(initial=a)
""")
def test_float_sums_are_marked_inexact(code):
    assert_matches_numpy(code, exact=False)


def test_only_wide_float_sums_are_taken_in_order():
    def in_order(code):
        (node,) = (n for n in trace(kernel_of(code)).nodes() if isinstance(n, Reduce))
        return node.in_order

    assert in_order("np.tile(v, 22).sum(axis=0)")
    assert not in_order("np.tile(v, 21).sum(axis=0)")
    assert not in_order("np.tile(img, 22).sum(axis=0)")
