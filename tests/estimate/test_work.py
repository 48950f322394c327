import numpy as np
import pytest

import streamhw
from streamhw import Chain, Param, Stream
from streamhw.api.design import Design
from streamhw.designs.crc32 import crc32
from streamhw.designs.iir import iir
from streamhw.designs.plf import plf
from streamhw.designs.saxpy import saxpy
from streamhw.estimate.work import work_of

N = 1_200_000
TAPS = np.array([0.3, 0.7, 1.1, 1.3], np.float32)


def per_element(plan):
    work = work_of(plan, N)
    return pytest.approx((work.operation_count / N, work.sent / N, work.fetched / N), abs=1e-3)


@pytest.mark.parametrize(
    ("function", "shape", "operations", "sent", "fetched"),
    [
        (lambda x: x * x + x * x, (), 2, 4, 4),
        (lambda x: (x * x)[:, 0], (8,), 1, 4, 4),
        (lambda x: x[:, :, None] * x[:, None, :], (3,), 6, 12, 36),
        (lambda x: x.sum(axis=1) * 0.5, (200,), 200, 800, 4),
        (lambda x: np.where([True, False], x * x, x), (2,), 1, 8, 8),
        (lambda x: (x * x)[::3], (), 1 / 3, 4 / 3, 4 / 3),
        (lambda x: x[::100] * x[1::100], (), 0.01, 0.08, 0.04),
        (lambda x: x.reshape(-1, 4).max(axis=1), (), 3 / 4, 4, 1),
        (lambda x: np.pad(x * x, 2), (), 1, 4, 4),
        (lambda x: x[x > 0], (), 1, 4, 0),
        (lambda x: np.convolve(x, TAPS, "valid")[::2], (), 7 / 2, 4, 2),
        (lambda x: np.convolve(x, TAPS, "valid")[1::8], (), 7 / 8, 2, 1 / 2),
        (lambda x: np.convolve(x, TAPS, "same")[::3], (), 7 / 3, 4, 4 / 3),
        (lambda x: np.convolve(x, TAPS)[: len(x)][::2], (), 7 / 2, 4, 2),
        (lambda x: (y := np.convolve(x, TAPS, "valid")[::2])[y > 0], (), 4, 4, 0),
        (lambda x: (x * x)[: len(x) // 4], (), 1 / 4, 1, 1),
        (lambda x: (x * x)[len(x) // 2 :: 2], (), 1 / 4, 1, 1),
        (lambda x: (x * x)[:300_000], (), 1 / 4, 1, 1),
        (lambda x: x[: len(x) // 2].max(), (), 1 / 2, 2, 0),
        (lambda x: x[: len(x) // 4 * 4].reshape(-1, 4).max(axis=1), (), 3 / 4, 4, 1),
        (lambda x: x[np.arange(len(x)) % 3 > 0], (), 0, 8 / 3, 8 / 3),
        (lambda x: x[:10] * x[:10], (), 0, 0, 0),
        (lambda x: x[-1], (), 0, 0, 0),
        (lambda x: x[::2].max(), (), 1 / 2, 2, 0),
        (lambda x: x.transpose(0, 2, 1), (20, 20), 0, 1600, 1600),
    ],
)
def test_only_what_a_result_needs_is_counted(function, shape, operations, sent, fetched):
    def kernel(x):
        return function(x)

    plan = Design(streamhw.kernel(x=Stream(np.float32, shape=shape))(kernel)).plan
    assert per_element(plan) == (operations, sent, fetched)


def test_work_on_parameters_and_an_unread_stream_are_left_out():
    @streamhw.kernel(x=Stream(np.complex64), unread=Stream(np.float64), a=Param(np.float32))
    def scale(x, unread, a):
        return x.real * np.exp(a * a)

    assert per_element(Design(scale).plan) == (1, 4, 4)


@pytest.mark.parametrize(
    ("kernel", "expected"), [(plf, (240, 128, 64)), (iir, (10, 4, 4)), (crc32, (0, 1, 0))]
)
def test_a_spread_axis_and_a_carried_state_count_whole(kernel, expected):
    assert per_element(Design(kernel, fold=1).plan) == expected


def test_a_chain_is_its_kernels_on_values_as_it_stores_them():
    @streamhw.kernel(codes=Stream(np.uint8, sample=(0, 15)))
    def least(codes):
        return np.minimum(codes[1:], codes[:-1])

    chain = Chain([saxpy, least], packed={np.uint8: 4}, fcas=4)
    assert per_element(chain._design.plan) == (3, 8.5, 4.5)
