import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.frontend import trace
from streamhw.ir.bounds.tolerance import agrees
from streamhw.ir.interpret import interpret
from streamhw.ir.reformat import reformat
from streamhw.operators.scalars import FLOAT16
from tests.frontend.harness import SPECIAL, assert_matches_numpy, cases
from tests.frontend.library.test_ufuncs import kernel_for

NAMES = """
    exp exp2 log log2 tanh log10 log1p expm1 sinh cosh arcsinh arccosh arctanh arctan arcsin arccos
    cbrt hypot arctan2 sin cos tan power
""".split()


def around(values, dtype, reach=20):
    """These numbers and their neighbours, with both signs."""
    unsigned = f"u{dtype().itemsize}"
    bits = np.array(values, dtype).view(unsigned)[:, None]
    near = (bits + np.arange(-reach, reach + 1).astype(unsigned)).view(dtype).ravel()
    return np.concatenate([near, -near])


def edges(dtype):
    """Where a function, or a step on the way to it, overflows, underflows or cancels."""
    info = np.finfo(dtype)
    ends = np.array([info.max, info.smallest_normal, info.smallest_subnormal], np.longdouble)
    logs = abs(np.log([*ends, ends[0] * 2]))
    near = around([*ends, *np.sqrt(ends), *logs, ends[0] / 2, info.eps, 1], dtype, 4)
    return near[np.isfinite(near)]


def assert_within(got, true, ulps):
    with np.errstate(over="ignore"):
        expected = true.astype(got.dtype)
    for kind in np.isnan, np.isinf:
        np.testing.assert_array_equal(kind(got), kind(expected))
    got, expected = got[~np.isnan(got)], expected[~np.isnan(got)]
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))
    np.testing.assert_array_max_ulp(got, expected, ulps)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_functions_are_within_a_few_places_over_the_whole_range(name, dtype):
    ufunc, rng = getattr(np, name), np.random.default_rng(0)
    graph = trace(kernel_for(ufunc, [dtype] * ufunc.nin))
    with np.errstate(all="ignore"):
        wide = np.frombuffer(rng.bytes(300 * dtype().itemsize), dtype)
        parts = [wide, rng.normal(0, 2, 300), SPECIAL * 10, edges(dtype)]
        pool = np.concatenate(parts).astype(dtype)
        arrays = [rng.permutation(pool) + dtype(-0.0) for _ in range(ufunc.nin)]
        true = ufunc(*(array.astype(np.longdouble) for array in arrays))
    assert_within(interpret(graph, arrays)[0], true, 4)
    assert any(node.inexact for node in graph.nodes())


def test_power_follows_the_special_cases_of_c():
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.float32([*SPECIAL, 3, -3, -2])] * 2))
    (got,) = interpret(trace(kernel_for(np.power, [np.float32] * 2)), [x, y])
    with np.errstate(all="ignore"):
        assert_within(got, x.astype(np.longdouble) ** y, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("y", [-64, -3, -2, -1, 3, 4, 5, 63, 1001, 2.2, -0.5, 1e-3, 1e7])
def test_a_constant_exponent_holds_next_to_overflow_and_underflow(y, dtype):
    info, exponent = np.finfo(dtype), np.longdouble(dtype(y))
    ends = np.array([info.max, info.smallest_normal, info.smallest_subnormal], np.longdouble)
    graph = trace(streamhw.kernel(x=Stream(dtype))(lambda x: x**y))
    with np.errstate(all="ignore"):
        inside = np.geomspace(ends[2], ends[0], 300) ** (1 / exponent)
        x = np.concatenate([around(ends ** (1 / exponent), dtype), inside, SPECIAL]).astype(dtype)
        assert_within(interpret(graph, [x])[0], x.astype(np.longdouble) ** exponent, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("base", [2, 10, 0.3, 1.0001, -3, 0, 1])
def test_a_constant_base_holds_next_to_overflow_and_underflow(base, dtype):
    info, wide = np.finfo(dtype), np.longdouble(dtype(base))
    graph = trace(streamhw.kernel(y=Stream(dtype))(lambda y: base**y))
    with np.errstate(all="ignore"):
        ends = np.log([info.max, info.smallest_subnormal], dtype=np.longdouble) / np.log(abs(wide))
        y = np.concatenate([around(ends, dtype), np.rint(np.linspace(*ends)), SPECIAL]).astype(
            dtype
        )
        assert_within(interpret(graph, [y])[0], wide ** y.astype(np.longdouble), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ufunc", [np.exp, np.log, np.absolute])
def test_complex_functions_hold_at_the_ends_of_the_range(ufunc, dtype):
    top = np.log(np.finfo(dtype).max)
    parts = [*edges(dtype)[::9], *SPECIAL, 1e-4, *(top * np.array([1.01, 1.5, 2.01, 2.04, 3.5]))]
    z = np.empty((len(parts),) * 2, np.result_type(dtype, 1j))
    z.real, z.imag = np.meshgrid(parts, parts)
    (got,) = interpret(trace(kernel_for(ufunc, [z.dtype])), [z.ravel()])
    with np.errstate(all="ignore"):
        true = ufunc(z.ravel().astype(np.clongdouble))
        assert_within(got.imag, true.imag, 4)
        # Next to the unit circle, a logarithm's real part is accurate beside its whole magnitude.
        cancels = (ufunc is np.log) & (abs(true.real) < 0.5)
        assert_within(got.real[~cancels], true.real[~cancels], 4)
        assert (abs(got - true) <= 4 * np.finfo(dtype).eps * abs(true))[cancels].all()


@pytest.mark.parametrize("ufunc", [np.arcsinh, np.arccosh, np.sinh, np.cosh, np.cbrt, np.tan])
def test_no_step_overflows_early_in_a_narrow_format(ufunc):
    x = np.geomspace(1, 65504, 400).astype(np.float16)
    graph = reformat(trace(kernel_for(ufunc, [np.float32])), FLOAT16, flush=False)
    (got,) = interpret(graph, [x.astype(np.float32)])
    with np.errstate(all="ignore"):
        assert_within(got.astype(np.float16), ufunc(x.astype(np.float64)), 4)


@cases("""
    x**3, x**-1, x**-2, x**0.5, abs(x) ** 2.2, x**1.5, 2**x, 10.0**x, abs(x) ** a, b**0.5
    v ** np.arange(3), np.float_power(j, 2.5)
    np.logaddexp(x, y), np.logaddexp2(d, 0), np.sinc(x), np.angle(z), np.angle(x, deg=True)
    1 / (1 + np.exp(-x)), np.log(b + 1.0), np.exp(j)
""")
def test_powers_and_compositions_are_marked_inexact(code):
    assert_matches_numpy(code, exact=False)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_power_of_a_half_is_a_square_root_whatever_numpy_is_installed(dtype):
    @streamhw.kernel(x=Stream(dtype), a=Param(dtype))
    def roots(x, a):
        return x**0.5, np.power(x, 0.5), np.float_power(x, 0.5), a**0.5

    arrays = [np.array([-np.inf, -0.0, 4, -1], dtype), dtype(-np.inf)]
    graph, root, power = trace(roots), [np.nan, -0.0, 2, np.nan], [np.inf, 0, 2, np.nan]
    wanted = [root, power if dtype == np.float16 else root, power, [np.inf]]
    for got, expected in zip(interpret(graph, arrays), wanted, strict=True):
        assert_within(np.ravel(got), np.array(expected, got.dtype), 0)
    with np.errstate(all="ignore"):
        theirs = roots.results_for(arrays)
    assert agrees(graph, arrays, theirs)
    assert agrees(graph, arrays, [theirs[0], np.array(power, dtype), *theirs[2:]])
