import pytest

from streamhw.util.errors import KernelError
from tests.frontend.program.library.sweep import lines, sweep, traced


@lines("""
    np.zeros((n, m), np.int8), np.ones(k), np.full((n, 2), f), np.full((n, m), v, np.int16)
    np.zeros_like(a, shape=(m, 1)), np.ones_like(u, bool), np.full_like(c, 2.7)
    w = np.ndarray((n, m), a.dtype); w[...] = a; w, type(w) is np.ndarray, np.array(range(n), int)
    np.full(n, k * 40, np.int8)
    w = np.zeros((n, m), order="F"); w.T.reshape(-1)[::2] = 1; w
    np.array([x, y]), np.array([[n, f], [1, 2]], np.float32), np.array(x, ndmin=3), np.array(k)
    np.array([x[:3], v[:3]])
    w = np.asarray(a); w += 1; np.asanyarray(b, float)[:] = 0; np.array(x)[:] = 0
    np.ascontiguousarray(a)[...] = 1; np.ascontiguousarray(b.T), np.asfortranarray(b)
    a.astype(np.int8), u.astype(np.float16, order="C"), np.astype(x, bool), z.astype(complex)
    a.astype(np.float32, copy=False)[...] = 0; b.astype(np.float32)[...] = 0
    np.copy(a)[...] = 0; a.T.copy(), a.copy(order="F")
    np.float16(a), np.int8(k), np.float32(f), np.uint8(x > 0)
    np.copyto(a, v); np.copyto(b, 2, where=b > 0); x.fill(k)
    a.real, a.imag, z.real, np.imag(z)
    z.imag = a; z.real[::2] = 0
    a.shape, a.size, a.ndim, a.nbytes, np.shape(t), np.size(a, -1), math.prod(t.shape)
    np.iterable(x), np.iterable(f), np.isscalar(f), np.iscomplexobj(z), np.isrealobj(z)
    a.item(k), a.item(0, -1), x[:1].item()
    a.view(np.int32), a.view(np.uint8), z.view(np.float32), t.view(np.complex64), (a > 0).view("i1")
    a.view(np.uint32)[...] &= 0x7FFFFFFF; a + 1
    a.view(np.int16)[:, 1::2] = 0; x[0].view(np.int32)
    u[:, :2].copy().view(np.uint16)
    a[:, ::2].T.view(np.int32)
""")
def test_new_arrays_and_conversions(line):
    sweep(line)


@lines("""
    np.arange(n), np.arange(k, n), np.arange(n, k, -2, np.int8), np.arange(n, dtype=np.float32)
    np.arange(-5, n, k)
    np.arange(f, n, 0.3), np.arange(-0.0, m, 0.7, np.float32), np.arange(n, f, -0.1, np.float16)
    np.arange(start=f, stop=n, step=1.5, dtype=int), np.arange(k, n, 2, float)
    np.arange(np.float32(f), np.float32(n), np.float32(0.1))
    np.linspace(f, 3, n), np.linspace(0, k, m, endpoint=False, dtype=np.float32)
    np.linspace(x, 7, m, axis=-1), np.linspace(-9, k, n, dtype=int), np.linspace(0, 1e-323, n)
    np.linspace(0, 1, k)
    np.eye(n), np.eye(n, m, k, np.int8), np.identity(k), np.tri(n, m, k, bool), np.tri(k)
    np.triu_indices(n, k, m), np.tril_indices(n), np.triu_indices_from(a, 1)
    q[np.diag_indices(n)] = x; np.diag_indices_from(a[:3])
    np.meshgrid(x, v), np.meshgrid(x, c, a, indexing="ij", sparse=True)
    np.indices((n, m)), np.indices(a.shape, np.int8, sparse=True)
    np.fromfunction(lambda r, s: (r * s + k) % 3 / 7, (n, m), dtype=np.float32)
    np.mgrid[:n], np.mgrid[k:n, 1:m:2], np.ogrid[:n, f:m:0.3], np.mgrid[0.1:n:0.7, :2]
    np.mgrid[-1 : 1 : n * 1j], np.mgrid[0:f:3j, :m], np.ogrid[0 : 1 : m * 1j, 2:k:1j]
    np.r_[x, 0, k:n, v], np.r_[u, u], np.r_[c, 1], np.c_[x, a, y], np.r_[0 : f : 3j, 1], np.r_[1:3]
    a[np.ix_(x > 0, [0, -1])]
    np.unravel_index(c, (n, m)), np.unravel_index(k, t.shape, "F")
    np.vander(x), np.vander(c, m, increasing=True)
    np.ravel_multi_index((c, k), (n, 3))
""")
def test_ranges_and_grids(line):
    sweep(line)


def test_logspace():
    sweep("np.logspace(f, 2, n), np.logspace(0, k, m, base=2)", rtol=1e-15)


@lines("""
    u.view(bool)
    a.view(">f4")
    c[:2] + np.array([1, 2], ">i2").view(np.int16)
    a.astype(np.int8, casting="safe")
    np.copyto(u, a)
    np.array(a, float, copy=False)
    np.r_["0,2", x, x]
""")
def test_refusals(line):
    with pytest.raises(KernelError, match=r"line\.py:1"):
        traced(line)
