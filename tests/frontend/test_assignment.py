from streamhw.frontend import trace
from tests.frontend.harness import assert_matches_numpy, cases, kernel_of, refusal_of


@cases("""
    o = v.copy(); o[:, 0] = o[:, 1]; o
    o = v.copy(); column = o[:, 0]; o[:, 0] = 5; column += 1; o, column
    o = v.copy(); o[:, [0, 1]] = o[:, [1, 0]]; o
    o = v.copy(); o[:, 0], o[:, 1] = o[:, 1], o[:, 0]; o
    o = v.copy(); o[:, 1:] += o[:, :-1]; o
    o = v.copy(); fancy = o[:, [0]]; fancy += 1; o
    o = v * 2; same = o; o += 1; same
    o = v * 2; np.asarray(o)[:, 1] = 0; np.array(o)[:, 2] = 0; o
    o = t.copy(); o.reshape(-1, 12)[:, 5] = 0; o.transpose(0, 2, 1)[:, 0] = 1; o
    o = np.empty((len(x), 3), np.float32); o[:, 0] = x; o[:, 1] = a; o[:, 2] = 1; o
    o = np.zeros(x.shape + (2,)); o.T[1] = k; o
    o = np.zeros(3); part = o[1:]; o[2] = k.sum(); o, part
    o = np.zeros((2, 2), np.float32); o[0, 1] = a; o[1] = w[:2]; x[:, None, None] * o
    o = np.empty_like(x); np.multiply(x, y, out=o); np.add(o, 1, o); o
    o = np.divide(x, y, out=np.zeros_like(x), where=y != 0); o
    o = np.zeros_like(b); o[...] = k; o
    o = x.copy(); o += d; o
    o = z.copy(); o.real = x; o.imag[1:] += 1; o
    o = v.copy(); o.fill(a); np.copyto(o, u, where=u > 0); o
    p = a; p += 1; x * a + p
    o = x.copy(); np.clip(o, 0, 1, out=o); o
    o = np.zeros((3, 3)); np.fill_diagonal(o, 2); o[j]
""")
def test_views_and_in_place_updates_alias_as_in_numpy(code):
    assert_matches_numpy(code, exact=True)


@cases("""
    o = np.zeros_like(x); o[1:-1] = x[:-2] + x[2:]; o
    o = img.copy(); o[1:-1, 1:-1] = img[:-2, 1:-1] + img[2:, 1:-1]; o
    o = x.copy(); o[1:] += x[:-1]; o[:-1] -= x[1:]; o
    o = x.copy(); o[1:] = o[:-1]; o
    o = x.copy(); o[0] = 0; o[-1] = a; o
    o = np.empty_like(x); o[0] = x[0]; o[1:] = x[1:] - a * x[:-1]; o
    o = np.empty_like(v); o[0] = v[1] - v[0]; o[-1] = v[-1] - v[-2]; o[1:-1] = v[2:]; o
    o = np.zeros_like(x); o[:2] = x[:2]; o[-2:] = x[-2:]; o
    o = x.copy(); o[::2] = y[::2]; o[1::2] *= -1; o
    o = x.copy(); tail = o[2:]; tail[1:] = 7; o[3:] += 1; o, tail
    o = x.copy(); o[:3] = w; o
    o = x.copy(); o[-3:] = w; o
    o = x.copy(); o[-1] = x[0]; o[-2:] += 1; o
    o = x.copy(); o[[0, -1]] = 0; o
    o = np.zeros(len(x) + 1); o[-4:-1] = x[-3:]; o
    o = x.copy(); o[0] = o[1]; o[-1] = o[-2]; o
    o = v.copy(); row = o[1]; row[0] = 9; o
    o = np.zeros(len(x) + 2, np.float32); o[1:-1] = x; o
    o = np.zeros(len(x) - 1); o[:] = np.diff(x); o
    o = np.zeros(len(x) // 2); o[:] = x[1::2]; o
    o = x.copy(); o[len(x) // 2 :] = 0; o
    o = x.copy(); o.reshape(-1, 2)[:, 0] = 1; o
    o = np.zeros(3, np.float32); o[:] = x[:3]; o
    o = np.zeros(2 * len(x), np.float32); o[::2] = x; o[1::2] = y; o.reshape(-1, 2)
""")
def test_assignment_along_the_stream(code):
    assert_matches_numpy(code, exact=True, unsupported=(1,) if "o[:] = x[:3]" in code else ())


@cases("""
    o = x.copy(); o[o < 0] = 0; o
    o = v.copy(); o[o < 0] = a; o[flag] = w; o[flag, 1] = 3; o
    o = np.zeros_like(x); keep = x > 0; o[keep] = np.sqrt(x[keep]); o[~keep] = y[~keep]; o
    o = v.copy(); o[v > 0] *= u[v > 0]; o[flag] += 1; o
    o = v.copy(); o[:, 0][flag] = 0; o[:, w > 0] = 1; o
    o = x.copy(); o[1:][x[:-1] > 0] = 0; o
    o = x.copy(); o[np.where(flag)] = 1; o
    o = w.copy(); o[w > 0] = 1 / w[w > 0]; v * o
    o = np.zeros((len(j), 3)); o[np.arange(len(j)), j] = 1; o
    o = v.copy(); o[np.arange(len(j)), j] += x; o[:, which] = 0; o
    c = np.bincount(j, minlength=3); o = np.ones((3, 2)); o[c > 0] /= c[c > 0, None]; o
""")
def test_assignment_through_masks_and_indices(code):
    assert_matches_numpy(code, exact=True)


@cases("""
    x += 1; x * 2
    v[:, 0] = 0; v[:, 1]
    np.asarray(x)[1:] = 0; y
    np.multiply(w, 2, out=w); x
    t[:, :, :2].reshape(-1, 6)[...] = 0; t
""")
def test_a_change_that_would_not_reach_the_caller_is_refused(code):
    assert "changes the argument" in refusal_of(code).problem


def test_an_argument_that_is_changed_and_returned_is_marked_for_writing_back():
    code = "y += a * x; y[0] = 0; x, y"
    assert_matches_numpy(code, exact=True)
    assert [result.updates for result in trace(kernel_of(code)).results] == ["", "y"]


def test_memory_that_numpy_may_or_may_not_share_is_refused_once_it_matters():
    flat = "o = t.transpose(0, 2, 1) * 2; flat = o.reshape(-1, 12); flat += 1"
    assert_matches_numpy(f"{flat}; flat")
    assert "share memory" in refusal_of(f"{flat}; o").problem


@cases("""
    o = s.copy(); o[:] = which * 40; o
    o = s.copy(); o.fill(len(s) * 9.5); o
    o = s.copy(); o[s > 0] = which * 50; o
    o = s.copy(); o[s > 0] = len(s) * 9.5; o
    o = b.copy(); o[:] = len(b) * 9.5; o
    o = b.copy(); o[:] = which * 100; o
    o = np.zeros(2, np.int8); o[1] = j.sum() * 5; o
    np.array([which * 50, 1], np.int8) + s[:, None]
    np.int8(len(s) * 9.5) + s
    np.full_like(s, len(s) * 9.5)
""")
def test_a_scalar_that_does_not_fit_raises_where_it_does_in_numpy(code):
    assert_matches_numpy(code, exact=True)
