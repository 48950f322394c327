import pytest

from streamhw.util.errors import InputError, KernelError, LimitError
from tests.frontend.program.library.sweep import lines, run, sweep, traced


@lines("""
    a.reshape(-1), a.reshape(m, n), t.reshape(n, -1), np.reshape(t, (2, -1), "F")
    a.reshape(-1, 2), a.T.reshape(n, m)
    a.ravel(), a.T.ravel(), a.ravel("F"), t[:, 1:].flatten(), x[::2].ravel()
    a.reshape(-1)[::2] = 0; b.flatten()[:] = 0; t[1:].ravel()[:] = 1; x.reshape(1, -1, 1)[:] = 2
    w = t[::2]; w.reshape(len(w), -1)[:, 1:] = 0
    t[..., 0].reshape(-1)[1::2] = 0; a[::-1, ::-1].reshape(-1)[:2] = 7
    w = t[:, :, 0].T; w[:, None].reshape(*w.shape, 1)[1:] = 9
    w = a.copy(); w.shape = (m, n); w
    t.transpose(1, 2, 0), t.mT, t.swapaxes(0, -1), np.moveaxis(t, [0, 1], [2, 0]), np.rollaxis(t, 2)
    np.expand_dims(a, (0, -1))[...] = 1; b.T[:1] = 0; np.transpose(f), np.expand_dims(f, 0)
    a[:1].squeeze(0), np.squeeze(a[None, :, None], (0, 2))
    np.atleast_1d(f), np.atleast_2d(x, a), np.atleast_3d(x), np.atleast_3d(a)
    np.broadcast_to(v, (n, m)), np.broadcast_to(f, k), np.broadcast_arrays(x[:, None], v, 1)
    w = np.broadcast_to(v, (2, m)); v += 1; w, np.broadcast_shapes(a.shape, (2, 1, m))
    np.flip(t), np.flip(t, (0, 2)), np.fliplr(a), np.flipud(a), np.rot90(a), np.rot90(t, 2)
    np.flip(a, 1)[:, :1] = 0; np.rot90(b, -1)[:1] = 0
    np.diagonal(a, k), t.diagonal(-1, 2, 0), np.diag(a), np.diag(x, k), np.diagflat(a)
    w = np.diag(a); a += 1; w
    np.split(a, 2), np.vsplit(a, [1, k])
    np.array_split(x, 3), np.hsplit(a, [k]), np.dsplit(t[..., :2], [1])
    np.unstack(np.stack([x, x]))
    np.array_split(a, 2, 1)[1][...] = 0
""")
def test_views(line):
    sweep(line)


@lines("""
    np.concatenate([a, b[1:], u]), np.concatenate((a, b), -1), np.concatenate([a, x, 1.5], None)
    np.concatenate([a[:, :3], q[:, :3]])
    np.concatenate(t), np.concatenate(t, 1), np.stack(t, 2)
    np.concatenate([x[1:], x[:1]], out=x)
    np.stack([a, b, u], -1), np.stack([x, y], dtype=np.float32), np.stack([f, k])
    np.stack([x, v[:1].repeat(4)])
    np.hstack([x, v, 1]), np.vstack([a, v]), np.dstack([a, t]), np.column_stack([x, a])
    np.append(a, 1), np.append(a, [v], 0), np.append(c, [])
    np.insert(x, k, 1.5), np.insert(a, 0, x, 1), np.insert(c, -1, [1.5, 2])
    np.delete(a, k, 0), np.delete(a, -1)
    np.delete(x, slice(k, -1)), np.delete(a, slice(None, None, 2), 1), np.delete(x, x > 0)
    np.delete(x, i), np.delete(x, [])
    np.repeat(a, 2), a.repeat(k, 0), np.repeat(x[:, None], m, 1), np.repeat(f, n), x.repeat([3])
    np.repeat(a, c, 0), np.repeat(np.arange(n), c)
    np.repeat(v, i + 4)
    np.tile(x, 2), np.tile(a, (k, 2)), np.tile(v, (n, 1)), np.tile(t, m), np.resize(x, (m, 3))
    np.roll(x, k), np.roll(a, -1), np.roll(a, (1, k), (0, 1)), np.roll(t, 3, (0, 0, 2))
    np.triu(a), np.tril(t, k), np.triu(x, -1), np.tril(z), np.triu(a > 0, k)
""")
def test_new_arrays_from_pieces(line):
    sweep(line)


def test_squeeze_is_built_for_the_axes_that_it_drops():
    assert run("np.squeeze(a[:1])", (5, 7, 0))[0].shape == (7,)
    with pytest.raises(InputError, match="squeeze"):
        run("np.squeeze(a[:1])", (5, 1, 0))


@lines("""
    w = a.T.reshape(-1); w += 1; w
    w = a[:, 0].ravel(); a += 1; w
    w = np.ascontiguousarray(a.T); w[0] = 0; w
    w = np.ascontiguousarray(a.T).T.ravel(); a += 1; w
""")
def test_a_copy_may_be_changed_except_at_sizes_where_numpy_gives_a_view(line):
    sweep(line, [(4, 3, 0), (2, 2, 0), (0, 3, 0), (3, 7, 0)])
    with pytest.raises(LimitError, match=r"line\.py:1.*\.copy\(\)"):
        run(line, (4, 1, 0))
    with pytest.raises(KernelError, match=r"\.copy\(\)"):
        traced(line, (4, 1, 0))


@lines("""
    w = a.T + 1; w.ravel()[0] = 0; w
    w = np.zeros_like(a.T); r = w.reshape(-1); w += 1; r
    w = a[:, [0, 1]]; w.reshape(-1)[0] = 0; w
    np.broadcast_to(x, (2, n))[0] = 1
    np.diagonal(a)[0] = 1
    a.T.ravel("K")
    np.insert(x, [0, 1], 2)
    np.repeat(x, y)
    np.concatenate([x, a])
    np.moveaxis(a, 0, 2)
""")
def test_refusals(line):
    with pytest.raises(KernelError, match=r"line\.py:1"):
        traced(line)
