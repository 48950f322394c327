from tests.frontend.harness import assert_matches_numpy, cases


@cases("""
    np.diff(x), np.diff(v), np.diff(v, 2, axis=0), np.diff(flag), np.diff(b), np.diff(x[flag])
    np.diff(x, prepend=0), np.diff(v, axis=0, append=a), np.diff(v, prepend=1), np.ediff1d(x, 1, 2)
    np.diff(x, prepend=x[0]), np.diff(x, append=x[-1:])
    np.gradient(x, a, edge_order=2)
    np.gradient(x), np.gradient(d, 0.1), *np.gradient(img), np.gradient(v, a, axis=1)
    windows(x, 3), windows(v, 2, axis=1), windows(img, (3, 3)).max(axis=(2, 3)), windows(x, 2)[::2]
    windows(x[flag], 2)
    np.pad(x, 2), np.pad(img, 1), np.pad(v, ((1, 0), (0, 2)), constant_values=a)
    np.pad(x, (2, 3), "edge"), np.pad(img, 1, mode="edge"), np.pad(x, 20, "edge")
    np.pad(v, ((0, 0), (2, 2)), "reflect"), np.pad(v, ((0, 0), (4, 1)), "wrap")
    p = np.pad(img, 1); p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] - img
    np.convolve(k, rows[0]), np.convolve(k, rows[:4, 0], "same")
    np.convolve(k, rows[:5, 0], "valid")
    np.correlate(k, rows[:4, 0]), np.correlate(k, rows[:6, 0], "same")
    np.correlate(k, [1, 2], "full")
    np.convolve([1, 2, 1], b, "same"), np.convolve(k[::2], [1, -1])
    np.convolve(k, [1, 1])[: len(k)]
    np.convolve(rows[0], rows[:, 1], "same") * k[:, None]
    np.convolve(k, [1, 2, 3], "valid")[::2], np.diff(np.convolve(k, [1, 2, 3], "same"))
""")
def test_exact_stencils_for_every_length(code):
    assert_matches_numpy(code, exact=True)


@cases("""
    np.pad(x, 2, "reflect"), np.pad(img, 1, "reflect")
    np.pad(x, (1, 2), "symmetric"), np.pad(x, (0, 2), "wrap")
""")
def test_mirrored_padding_needs_as_many_items_as_it_mirrors(code):
    assert_matches_numpy(code, exact=True, unsupported=(1, 2))


@cases("""
    np.convolve(x, h), np.convolve(x, h, "same"), np.convolve(x, w, mode="valid")
    np.convolve(z, w), np.correlate(z, [1j, 2]), np.convolve(x, np.ones(3) / 3, "valid")
    windows(x, 4) @ h, np.einsum("ijkl,kl->ij", windows(img, (3, 3)), m)
    np.trapezoid(x), np.trapezoid(y, x), np.trapezoid(t, h), np.trapezoid(v, dx=a, axis=0)
""")
def test_float_stencils(code):
    assert_matches_numpy(code, exact=False)
