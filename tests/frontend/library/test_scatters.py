import numpy as np
import pytest

from streamhw.frontend import trace
from streamhw.ir.interpret import interpret
from tests.frontend.harness import LENGTHS, assert_matches_numpy, cases, kernel_of


@cases("""
    o = np.zeros(8, np.float32); np.add.at(o, i, x); o
    o = table.copy(); np.add.at(o, i, x); o
    o = np.zeros(8, np.uint8); np.add.at(o, i, 1); np.subtract.at(o, j, b); o
    o = np.zeros(8); np.add.at(o, k, 0.1); o
    o = np.zeros((3, 3), np.float32); np.add.at(o, j, v); o
    o = np.ones((8, 3), int); np.add.at(o, (i, j), k); o
    o = np.zeros(8); np.add.at(o, cols, v); o / 2
    o = np.full(8, -np.inf, np.float32); np.maximum.at(o, i, x); o
    o = np.ones(3, np.float32); np.multiply.at(o, j, x); o
    o = np.zeros(8, bool); np.logical_or.at(o, i[flag], True); o
    o = np.zeros(8, np.complex64); np.add.at(o, i, z); o
    o = np.zeros(9, np.float32); np.add.at(o[1:], i[1:], np.diff(x)); o
    o = np.zeros((len(v), 8), np.float32); np.add.at(o, (np.arange(len(v))[:, None], cols), v); o
    o = w.copy(); np.add.at(o, [0, 0, 2], w); v * o
    np.bincount(b, minlength=256), np.bincount(j, minlength=3).argmax()
    np.bincount(img.ravel(), minlength=256), np.bincount(img[img > 9], minlength=256).cumsum()
    np.bincount(i, minlength=8)
    np.histogram(x, bins=5, range=(-2.5, 2.5)), np.histogram(img, 16, (0, 256))
    np.histogram(v, [-1, 0, 0.5, 1]), np.histogram(x, 4, (-4, 4), density=True)
""")
def test_repeated_indices_accumulate_in_numpys_order(code):
    flat = f"sum(({code}), ())" if "histogram" in code else code
    assert_matches_numpy(flat, exact=None if "density" in code else True)


def test_weights_are_summed_in_float64():
    # NumPy's bincount of no items ignores the weights' dtype.
    assert_matches_numpy("np.bincount(j, x, minlength=3)", lengths=LENGTHS[1:], exact=True)
    assert_matches_numpy("np.histogram(x, 3, (-3, 3), weights=y)", exact=False)


def test_an_index_that_would_add_bins_raises():
    graph = trace(kernel_of("np.bincount(b, minlength=4)"))
    with pytest.raises(IndexError, match="minlength"):
        interpret(graph, [np.uint8([1, 4])])
