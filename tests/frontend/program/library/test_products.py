import pytest

from streamhw.ir.program import statements as s
from tests.frontend.program.library.numerics import assert_refused, sweep, traced
from tests.frontend.program.library.sweep import lines


@lines("""
    k @ k.T, flag @ flag.T, np.dot(k, 3), np.matmul(k, k.T, dtype=np.int32), np.outer(k, i)
    np.kron(k, k.T), np.kron(i, k), np.kron(2, i), np.cross(u, u[::-1]), np.cross(u.T, [1, 2, 3], 0)
    np.cross(u.T, u.T * u.T, axis=0)
    np.einsum("ii->i", sq), np.einsum("...ji", t), np.einsum("ij->", k)
    np.einsum("ii->i", sq)[...] = x; sq
    np.polyval(v, a), np.polyval([1, 2.5, -3], f), np.polyval(a, v)
    np.polyval(np.append(i, 3), 2)
    np.polyder(np.append(x, 1.0)), np.polyder(np.append(i, [1, 2]), 2)
    p = np.polynomial.polynomial.polyval; p(a, v), p(1.5, i)
    p = np.polynomial.polynomial.polyval; p(x, b), p(v, a, tensor=False), p(f, [1, 2])
    la.norm(a, np.inf, 0), la.norm(odd, 0, 1), la.norm(k, 1), la.norm(k, np.inf, keepdims=True)
    la.norm(x, -np.inf), la.norm(k, -1), la.matrix_norm(k[None], ord=-np.inf)
""")
def test_exact_products(line):
    sweep(line)


@lines("""
    a @ b, a @ v, x @ a, x @ y, t @ b, t @ v, x @ t, c @ b, sqs @ sqs, sq @ sqs, k @ v
    a @ a
    a @= b @ a; a
    np.dot(t, b), np.dot(x, t), a.dot(v), np.inner(t, a), np.inner(2.0, x), np.vdot(c, a)
    np.tensordot(t, a), np.tensordot(t, b, ([2, 1], [0, 1]))
    np.tensordot(x, v, 0), np.tensordot(a, a)
    np.vecdot(c, v), np.vecdot(t, a, axis=-2), np.matvec(t, v), np.vecmat(z, t)
    np.einsum("ij,jk", a, b), np.einsum("ii", sq)
    np.einsum("...j,j->...", t, v), np.einsum("i,j", x, v)
    np.einsum("i,ij,j", x, a, v), np.einsum("ij,jk,kl->il", a, b, c), np.einsum("ij,k->", a, x)
    np.einsum("ij,ij->j", a, x[:, None])
    np.einsum(a, [0, 1], t, [..., 0, 1], [...]), np.einsum(",i", 2, x)
    np.einsum("ij,j->i", k, v, out=x), np.einsum("ij->j", k, dtype=float), np.einsum("bii->b", sqs)
    la.multi_dot([a, b, a]), la.multi_dot([x, a, b, y]), la.multi_dot([a, v])
    la.norm(t), la.norm(c), la.norm(k, axis=1), la.norm(x, 3), la.norm(t, "fro", (2, 0), True)
    la.norm(c, 1), la.vector_norm(t, ord=1), la.vector_norm(t, axis=(0, 2), keepdims=True)
""")
def test_sums_of_products(line):
    sweep(line, 1e-13)


def test_narrow_floats_stay_narrow():
    sweep("f @ f.T, la.norm(f, axis=0), la.norm(f, 1.5, 1)", 1e-6)
    sweep("half @ half.T", 1e-3)


@pytest.mark.parametrize(
    ("line", "depth"),
    [
        ('np.einsum("ij,jk,kl->il", a, b, a)', 3),
        ('np.einsum("ai,bj,ij->ab", a, a, b @ a)', 3),
        ("la.multi_dot([a, b, a, v])", 2),
        ('np.einsum("i,j->", x, v)', 1),
    ],
)
def test_several_operands_are_contracted_a_few_at_a_time(line, depth):
    body = traced(line).program.body
    assert max(len(each.axes) for each in body if isinstance(each, s.Nest)) == depth


def test_singular_values_are_refused():
    assert_refused("la.norm(a, 2)", "singular values")
