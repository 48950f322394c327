from tests.frontend.harness import assert_matches_numpy, cases


@cases("""
    np.cumsum(x), x.cumprod(), np.cumsum(v, axis=0), np.cumsum(v, axis=1), np.cumsum(half, 0)
    np.cumsum(b), np.cumsum(flag), np.cumsum(b, dtype=np.uint8), j.cumprod()
    img.cumsum(1).cumsum(0)
    np.maximum.accumulate(x), np.fmin.accumulate(v), np.minimum.accumulate(img, axis=1)
    np.logical_or.accumulate(x > 2), np.bitwise_xor.accumulate(k), np.add.accumulate(x)
    np.cumsum(x[1:]), np.cumsum(x[::2]), np.cumsum(x[flag]), np.nancumsum(x), np.cumsum(x[:-1])
    c = np.cumsum(x); (c[3:] - c[:-3]) / 3, c / np.arange(1, len(x) + 1)
    (np.maximum.accumulate(x) - x).max(), np.cumsum(np.ones(len(x), np.float32) / 10)
    np.tile(img, 7).cumsum(axis=1)
    np.unwrap(x), np.unwrap(v, axis=1)
    np.unwrap(x, 1.5, period=2), np.unwrap(k % 9, period=4), np.unwrap(k % 9, period=5)
    np.apply_along_axis(lambda row: row[::-1] - row.max(), 1, t), np.apply_along_axis(np.diff, 0, v)
""")
def test_running_results_keep_numpys_order(code):
    assert_matches_numpy(code, exact=True)
