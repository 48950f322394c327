import numpy as np
import pytest

import streamhw
from streamhw import Stream
from streamhw.frontend import trace
from streamhw.ir.interpret import interpret
from tests.frontend.harness import assert_matches_numpy, assert_same, cases


@cases("""
    x % 1, x % 0.25, x // 2, x % (2 * np.pi), x // 0.1, d % -360, np.fmod(x, 3), x % np.inf
    np.round(x), np.round(x, 2), x.round(-1), np.round(k), np.round(s // 2, -1), np.fix(x)
    np.clip(x, -1, 1), x.clip(min=0), np.clip(v, None, w), np.clip(b, -5, 300), np.clip(k, 0.5, 9)
    np.select([x < -1, x < 1], [a, x * x], 7), np.select([flag], [1.5])
    np.piecewise(x, [x < 0, x > 1], [lambda p: -p, 1, np.square])
    np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2), np.isposinf(x), np.isneginf(x)
    np.isclose(x, y, atol=1), np.isclose(x, 1), np.allclose(x, x, equal_nan=True)
    np.array_equal(j, j % 2)
    o = x.copy(); np.putmask(o, flag, y); o
    np.unpackbits(img, axis=1), np.unpackbits(b[:, None], 1, bitorder="little")
    np.packbits(img > 99, axis=1), np.packbits(flag)
""")
def test_composed_functions_are_exact(code):
    assert_matches_numpy(code, exact=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_divmod_is_exact_over_the_whole_range(dtype):
    kernel = streamhw.kernel(x=Stream(dtype), y=Stream(dtype))(lambda x, y: (*divmod(x, y), x % 7))
    x, y = np.frombuffer(np.random.default_rng(0).bytes(4000 * dtype().itemsize), dtype).reshape(
        2, -1
    )
    with np.errstate(all="ignore"):
        for got, expected in zip(interpret(trace(kernel), [x, y]), kernel(x, y), strict=True):
            assert_same(got, expected)
