import ml_dtypes
import numpy as np
import pytest

import streamhw
from tests.frontend.harness import assert_matches_numpy, cases


@cases("""
    np.sort(v), np.sort(img, axis=1), np.sort(t, axis=1), np.sort(t.reshape(-1, 12)[:, 1:])
    tuple(np.sort(np.tile(img, 3)[:, :size] * np.arange(size, dtype="u1")) for size in range(1, 18))
    o = v.copy(); o.sort(); o
    np.argsort(v, kind="stable"), (img // 64).argsort(stable=True)
    np.median(v, axis=1), np.median(img, axis=1, keepdims=True)
    np.median(windows(np.pad(img, 1), (3, 3)), axis=(2, 3))
    np.median(windows(img, (3, 3)), axis=(2, 3))
""")
def test_sorting_within_an_item(code):
    assert_matches_numpy(code, exact=True)


@pytest.mark.parametrize("size", [3, 4])
def test_a_median_of_bfloat16_keeps_its_dtype_and_takes_nan_for_the_largest(size):
    declare = streamhw.kernel(x=streamhw.Stream(ml_dtypes.bfloat16, size))
    assert_matches_numpy(declare(lambda x: np.median(x, axis=1)), exact=True)
