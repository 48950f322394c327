from tests.frontend.program.library.sweep import lines, sweep


@lines("""
    np.diff(a), np.diff(u, 2, 0), np.diff(x > 0), np.diff(a, prepend=0, append=b), np.diff(x, 0)
    np.diff(x, k)
    np.ediff1d(a), np.ediff1d(x, to_end=[1, 2], to_begin=f)
    np.gradient(a), np.gradient(u, f, axis=0), np.gradient(a, 2, 0.3)
    np.gradient(x, f, edge_order=2)
    np.trapezoid(a), np.trapezoid(a, x, axis=0), np.trapezoid(a, b), np.trapezoid(c, dx=0.5)
    np.lib.stride_tricks.sliding_window_view(a, (2, k))
    w = np.lib.stride_tricks.sliding_window_view(x, m, 0); x += 1; w @ v
    [np.convolve(x, v, mode) for mode in ("full", "same", "valid")]
    [np.correlate(v, x, mode) for mode in ("full", "same", "valid")]
    np.convolve(c, [1, -2, 1], "same"), np.convolve(x > 0, v > 0)
    np.correlate(z[0], z[:, 0], "same")
    np.convolve(abs(x) + 1, [inf, 1, 2])
    np.pad(a, 1), np.pad(u, (k, 2), constant_values=7), np.pad(x, [(0, m)], constant_values=f)
    np.pad(a, ((1, 0), (2, 3)), constant_values=((1, 2), (f, 4))), np.pad(a, np.array([1, 2]))
    np.pad(a, ((2, k), (1, 3)), "edge")
    np.pad(a, (7, 2), "reflect")
    np.pad(a, ((k, 11), (0, 0)), "symmetric")
    np.pad(t, 5, "wrap")
""")
def test_differences_windows_and_convolutions(line):
    sweep(line)
