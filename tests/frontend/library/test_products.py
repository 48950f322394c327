import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.frontend import trace
from tests.frontend.harness import assert_matches_numpy, cases


@cases("""
    v @ m, v @ w, (m @ v.T).T, m @ t, t @ h, t.mT @ t, w @ t, v.dot(m.T), np.dot(t, h)
    np.inner(v, m)
    np.dot(x, y), x @ y, v.T @ u, x @ v, v.T @ x, np.vdot(v, u), np.dot(v[flag].T, u[flag])
    np.einsum("ij,ij->i", v, u), np.einsum("...ij,...i", t, v), np.einsum("ni,nj", v, u)
    np.einsum("ni,ij,nj->n", v, m, u), np.einsum("nii->n", t[:, :, :3]), np.einsum("n->", x)
    np.linalg.matrix_power(m, 3) @ t, np.polyval(np.polyder(h), k // 2**28)
    np.tensordot(t, m, (1, 0)), np.vecdot(v, u), x[:3] @ w
    np.linalg.norm(v, axis=1), np.linalg.norm(x), np.linalg.norm(t, axis=(1, 2), keepdims=True)
    np.linalg.norm(v, 1, axis=1), np.linalg.norm(v, 3, -1), np.linalg.vector_norm(img, axis=1)
    half @ np.eye(3, dtype=np.float16), np.linalg.multi_dot([v, m, w]), np.ones((2, 3)).dot(v.T).T
""")
def test_float_products_are_marked_inexact(code):
    assert_matches_numpy(code, exact=False)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="these came with NumPy 2.2")
def test_matvec_and_vecmat_are_marked_inexact():
    assert_matches_numpy("np.matvec(m, v), np.vecmat(v, t)", exact=False)


@cases("""
    cols @ rows.T, img.T @ img, np.dot(k, k), (img > 99) @ np.eye(6, dtype=bool)
    np.outer(x, w), np.einsum("ni,nj->nij", v, u), v[:, :, None] @ u[:, None]
    np.einsum("nij->nji", t)
    np.cross(v, u), np.cross(w, v), np.cross(v.T, u.T, axis=0).T, np.cross(cols, [1, 2, 3])
    np.polyval(h, x), np.polyval([1, -2, 0.5], x), np.poly1d([2, 1])(d), np.polyval(w, k)
    np.polynomial.polynomial.polyval(x, h), np.subtract.outer(x, w), np.multiply.outer(v, [1, 2])
    np.linalg.norm(v, np.inf, axis=1), np.linalg.norm(v[:, :2], axis=1)
    np.linalg.norm(t[:, :2], 1, (1, 2)), np.linalg.norm(t[..., :2], -np.inf, (1, 2), True)
""")
def test_products_in_a_fixed_order_are_exact(code):
    assert_matches_numpy(code, exact=True)


def test_a_large_product_stays_a_few_nodes():
    tile = (64, 64)
    kernel = streamhw.kernel(x=Stream(np.float32, tile), y=Param(np.float32, tile))(
        lambda x, y: x @ y
    )
    assert len(trace(kernel).nodes()) <= 7
