import itertools

import ml_dtypes
import numpy as np
import pytest

import streamhw
from streamhw import Stream
from tests.frontend.harness import assert_matches_numpy, cases

EXACT = """
    add subtract multiply divide floor_divide remainder fmod divmod minimum maximum fmin fmax
    less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor
    logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count
    negative positive absolute fabs sign square sqrt floor ceil trunc rint isnan isinf isfinite
    frexp ldexp modf heaviside deg2rad rad2deg conjugate
""".split()
DTYPES = [np.bool_, np.int8, np.uint8, np.int32, np.uint64, np.float16, np.float32, np.float64]


def kernel_for(ufunc, dtypes):
    names = "xy"[: ufunc.nin]
    function = (lambda x: ufunc(x)) if ufunc.nin == 1 else (lambda x, y: ufunc(x, y))
    return streamhw.kernel(**dict(zip(names, map(Stream, dtypes), strict=True)))(function)


def numpy_accepts(ufunc, dtypes):
    try:
        return ufunc.resolve_dtypes((*map(np.dtype, dtypes), *[None] * ufunc.nout))
    except TypeError:
        return False


@pytest.mark.parametrize("name", EXACT)
def test_exact_ufuncs_promote_and_compute_as_numpy(name):
    ufunc = getattr(np, name)
    mixed = [(np.int8, np.uint8), (np.int64, np.uint64), (np.float32, np.int32), (bool, np.int8)]
    same = [(dtype,) * ufunc.nin for dtype in DTYPES]
    for dtypes in same + (mixed if ufunc.nin == 2 else []):
        if numpy_accepts(ufunc, dtypes):
            assert_matches_numpy(kernel_for(ufunc, dtypes), lengths=[200], exact=True)


@pytest.mark.parametrize("name", ["add", "multiply", "divide", "sqrt", "sign", "less", "maximum"])
def test_bfloat16(name):
    ufunc = getattr(np, name)
    assert_matches_numpy(kernel_for(ufunc, [ml_dtypes.bfloat16] * ufunc.nin), lengths=[200])


def test_numpy_does_not_count_bfloat16_among_its_floats():
    declare = streamhw.kernel(x=Stream(ml_dtypes.bfloat16, 2))
    assert_matches_numpy(declare(lambda x: (np.nansum(x, 1), np.nan_to_num(x), x.clip(1, 5))))


def test_bfloat16_can_be_called_as_a_conversion():
    assert_matches_numpy(streamhw.kernel(x=Stream(np.float64))(lambda x: ml_dtypes.bfloat16(x)))


def test_astype_between_all_dtypes():
    dtypes = [*DTYPES, np.complex64, ml_dtypes.bfloat16]
    for source, target in itertools.product(dtypes, dtypes):
        # tests/operators/test_casts.py has the values on which NumPy's loops differ.
        has_two_loops = target == np.uint32 and np.dtype(source).kind in "fcV"

        def convert(x, target=target, has_two_loops=has_two_loops):
            if has_two_loops:
                x = np.where(abs(x.real) < 100, x.real, x.real.dtype.type(0))
            return x.astype(target)

        assert_matches_numpy(streamhw.kernel(x=Stream(source))(convert), lengths=[50])


@cases("""
    b + b, k // 4, k % 4, s + b, s / s, -b, ~flag, flag + flag, flag * x
    x * 0.1, x * np.float64(0.1), x * 1e-40, 1 - x, 2 / x, k * 0.5, b + True
    x + 0.0, x * 0.0, x - x
    np.where(x > 0, y / x, 0), np.where(k, b, 3), np.where(flag, 1, 2.5), np.where(flag, s, b)
    b < 300, b == -1, s >= -1000, big > -1, big < 2**63, k < big, k == 0.5
    b << 3, k >> 40, 1 << j, big ^ (big >> 7), k & 0xFF, b | s
    np.add(b, b, dtype=np.int32), np.multiply(k, x, dtype=np.float64), np.sqrt(b), np.sqrt(k)
    np.copysign(x, a * a + 1 > 2), np.signbit(np.nan_to_num(x)), abs(s), +x
    divmod(k, 7) + divmod(7, s)
    x + [1.0], v * [1, 2, 3], v - (a, 1, w[0]), np.float32(2) * x, np.ones(3) * v
    np.float32(k), np.uint8(k), np.float64(a) * x, k.astype(float), b.astype("i2")
    x.view(np.uint32) >> 23 & 0xFF, (k & 0x3FFFFFFF).view(np.float32), s.view(np.uint8)
    b**2, k**3, s**0, 2**j, j**j, x**2, x**1, x**0, np.power(x, 2), img ** np.arange(6)
    flag**2, np.power(flag, 2)
    k**s
""")
def test_python_operators_and_weak_scalars(code):
    assert_matches_numpy(code, exact=True)
