from tests.frontend.program.library.sweep import lines, sweep


@lines("""
    a + v, u * 2 - c[:, None], x / y, -u, a // b, c % k, u >> 1, divmod(x, 0.75), 2 - z, a < k
    a - a[:1], b[:, -1:] * b, x[:1] + x
    u + k * 40
    a += v; u //= 3; x *= y; z -= a; c **= 2
    x[1:] += x[:-1]; q -= q.T; a[::-1] *= a
    np.add(a, v, out=b), np.multiply(x, 2, y), np.negative(x[::-1], out=x)
    np.add(a, 1, out=b, where=v > 0); np.divide(1, x, out=y, where=k > 0)
    np.add(v, 1, out=a); np.add(f, 1, out=x); np.add(a, 0.5, out=u, casting="unsafe", where=a > 0)
    np.modf(a, a, b), np.frexp(x), np.divmod(c, 2, out=(None, c))
    np.power(c, c - 1, out=np.zeros_like(c), where=c > 0)
    np.add(u, u, dtype=np.int16), np.subtract.outer(x, u), np.maximum(a, nan)
    np.where(a > 0, v, 0), np.where(k, x, y), np.where(k > 0, 1, f)
    np.clip(a, v, 2), u.clip(max=k), np.clip(x, -f, f, out=x)
    np.round(y / 7, 2), a.round(), np.fix(x)
    np.nan_to_num(a / b.round()), np.isposinf(1 / x), np.isclose(a, b, atol=2)
    w = a / b.round(); np.nan_to_num(w, False, f, neginf=k); w
    np.allclose(a, b), np.allclose(a, a + 1e-9), np.allclose(x * nan, nan, equal_nan=True)
    np.array_equal(a, a + 0), np.array_equal(a, b)
    np.array_equal(x * 0, v * 0), np.array_equal(a, x)
    np.array_equal(x * nan, y * nan, equal_nan=True), np.array_equal(k, 2)
    np.select([a > 2, v > 0], [b, 1], f), np.select([c == 1], [c]), np.select([k > 0], [1.5])
    np.piecewise(a, [a < -1, a > 1], [lambda w: -w, 3, lambda w: w * w])
    np.piecewise(c, [x > 0], [f])
    np.putmask(a, a > 0, b); np.putmask(b.T, u > 99, x); np.putmask(c, x > 0, k)
    np.place(a, a > 0, x)
    np.packbits(a > 0), np.packbits(u % 2, 0, "little"), np.packbits(u, -1)
    np.unpackbits(u), np.unpackbits(u, 0, bitorder="little")
    np.unpackbits(u.ravel().sum(keepdims=True, dtype="u1"), count=k + 5)
""")
def test_elementwise_functions(line):
    sweep(line)


@lines("""
    float(n) ** -0.5, 0.0**f
    complex(n, 0) ** (k + 0.5), (1j * n) ** 1j
    float(n) ** (120 * m)
""")
def test_pythons_powers_raise_as_pythons_do(line):
    sweep(line, rtol=1e-12)
