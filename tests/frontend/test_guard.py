"""The last guard: every trace is compared with NumPy on a few items."""

import numpy as np
import pytest

import streamhw
from streamhw import KernelError, Param, Stream
from streamhw.api.design import Design
from streamhw.frontend import trace
from tests.frontend.harness import cases, kernel_of, refusal_of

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
    (x * (2 + REAL))[np.exp(x) * np.exp(-x) >= 1]
    (x * (2 + REAL))[np.sin(x) ** 2 + np.cos(x) ** 2 >= 1]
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
    assert trace(kernel_of(code)).results


@pytest.mark.parametrize(
    "make",
    [
        trace,
        lambda kernel: Design(kernel).plan,
        streamhw.build,
        streamhw.distribute,
        lambda kernel: streamhw.Chain([kernel]),
    ],
)
def test_every_way_to_build_is_guarded(make):
    @streamhw.kernel(x=Stream(np.float32), flip=Param(bool))
    def flipped(x, flip):
        return np.exp(x if flip is np.False_ else -x)

    with pytest.raises(KernelError, match=r"test_guard.py:\d+: on 5 trial items"):
        make(flipped)


@cases("""
    table[np.where(x < 0, 0 if REAL else 99, 1)]
    table[np.where(x < 0, 99 if REAL else 0, 1)]
""")
def test_a_graph_is_refused_where_only_one_side_raises(code):
    assert "raises IndexError" in refusal_of(code.replace("REAL", REAL)).problem
