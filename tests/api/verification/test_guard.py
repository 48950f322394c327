import numpy as np
import pytest

import streamhw
from streamhw import InputError, KernelError, Param, Stream
from streamhw.api.design import Design
from streamhw.api.verification.guard import within_bounds
from streamhw.designs.black_scholes import black_scholes
from tests.frontend.harness import cases, guarded_trace, kernel_of, refusal_of

#: True for NumPy's array and false for a traced one, by a way that the front end cannot see.
REAL = "(object.__repr__(x)[1:6] == 'numpy')"


@cases("""
    x + REAL
    np.exp(x) * (1 + REAL / 1000)
    x.sum() * (1 + REAL)
    np.sin(x), x + REAL
    (x * 1e-20) * (1 + REAL)
    (x * (1 + REAL)).astype(np.int32)
    np.copysign(x + REAL, x)
    x.view(np.int32) + REAL
    np.tanh(abs(x) if REAL else x)
    np.cumsum(np.exp(-x * x)) + REAL
    np.exp(x) if x is y else np.exp(x - y)
""")
def test_a_graph_with_other_values_is_refused_whatever_is_inexact(code):
    assert "NumPy's result" in refusal_of(code.replace("REAL", REAL)).problem


@cases("""
    (v * 1e6).sum(axis=1) - (v[:, ::-1] * 1e6).sum(axis=1)
    1 / (np.exp(np.log(x)) - x)
    np.floor(np.log2(x * 4))
    x[np.sin(x) ** 2 + np.cos(x) ** 2 >= 1]
    np.tan(np.exp(x * 5))
    (np.exp(x) * 1e9).astype(np.int8)
""")
def test_an_ill_conditioned_kernel_is_not(code):
    assert guarded_trace(kernel_of(code)).results


@pytest.mark.parametrize(
    "make", [streamhw.build, streamhw.distribute, lambda kernel: streamhw.Chain([kernel])]
)
def test_every_way_to_build_is_guarded(make):
    @streamhw.kernel(x=Stream(np.float32), flip=Param(bool))
    def flipped(x, flip):
        return np.exp(x if flip is np.False_ else -x)

    with pytest.raises(KernelError, match=r"test_guard.py:\d+: on 5 trial items"):
        make(flipped)


def test_a_python_number_may_move_an_inexact_result_within_its_bound_and_no_further():
    random, check = np.random.default_rng(0), Design(black_scholes).arguments
    prices = random.uniform(20, 200, (2, 50)).astype(np.float32)
    for rate, volatility in random.uniform((0, 0.1), (0.1, 0.6), (4, 2)).tolist():
        given = check.bound((*prices, prices[0] / 40, rate, volatility), {}, within_bounds)
        assert given["rate"] == rate
    check = Design(kernel_of("np.log(x * (1 - a))")).arguments
    with pytest.raises(InputError, match="Python number"):
        check.bound((prices[0], 0.9999), {}, within_bounds)
