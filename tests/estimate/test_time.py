"""The time model, against simulation and through `Chain.predict`."""

from dataclasses import replace

import numpy as np
import pytest

from streamhw import Call, Chain, InputError, Param, Stream, kernel
from streamhw.api.accelerator import simulated
from streamhw.api.design import Design
from streamhw.devices import Board
from streamhw.devices.dram import Dram
from streamhw.estimate.time import KernelJob, time_of, with_fitted_link
from tests.runtime.chains import axpy, small_chain, smooth, stats

BOARD = Board("test", memory_gb_per_second=1.2, link_gb_per_second=8, link_microseconds=10)
MHZ = 150


@kernel(x=Stream(np.int32), step=Param(np.int32))
def shift(x, step):
    return x + step


@kernel(x=Stream(np.int32))
def total(x):
    return x.sum(dtype=np.int32)


@pytest.mark.parametrize(("gigabytes_per_second", "bound"), [(3.2, "compute"), (0.3, "memory")])
def test_a_kernels_cycles_are_those_of_its_simulation_behind_the_dma_shell(
    gigabytes_per_second, bound
):
    design, dram = Design(shift), Dram(MHZ, gigabytes_per_second)
    driver, point = simulated(design, memory=dram), replace(design.point, known_mhz=MHZ)
    for length, expected in [(4, "overhead"), (300, bound), (10_000, bound)]:
        before = driver.backend.cycles
        driver(np.zeros(length, np.int32), np.int32(length))
        time = time_of(point, KernelJob(length), None, dram)
        # The model knows no refresh and no change of row: a twentieth of a busy DRAM's time.
        assert time.cycles == pytest.approx(driver.backend.cycles - before, rel=0.1, abs=50)
        assert replace(time, host=0).bound == expected


def test_the_link_carries_streams_parameters_and_results():
    def moved(job):
        time = time_of(Design(shift).point, job, BOARD)
        return [round((each - 10e-6) * 8e9) for each in (time.link_in, time.link_out)]

    assert moved(KernelJob(100)) == [404, 400]
    assert moved(KernelJob(100, loads_parameters=False)) == [400, 400]
    assert moved(KernelJob(100, result_bytes=24)) == [404, 24]


@pytest.mark.slow
def test_a_lists_cycles_and_bytes_are_those_of_its_simulation(tmp_path):
    chain, ideal = small_chain(), tmp_path / "ideal.toml"
    ideal.write_text(
        "version=1\nmemory_gb_per_second=99\nlink_gb_per_second=1\nlink_microseconds=0"
    )
    calls = [
        *[Call(axpy, "y", x="x", y="y")] * 3,
        Call(smooth, "s", x="y"),
        Call(stats, ("sum", "high", "running"), x="s", offset=1),
    ]
    # Tiles of 16 items are the model's worst case. It is 5%, 18% and 2% short of these.
    for length, error in [(5, 0.1), (200, 0.2), (3000, 0.05)]:
        chain["x"], chain["y"] = np.ones((2, length), np.int16)
        time, before = chain.predict(calls, board=ideal), chain.usage
        chain.run(calls)
        assert time.bus_bytes == chain.usage.bus_bytes - before.bus_bytes
        assert time.cycles == pytest.approx(chain.usage.cycles - before.cycles, rel=error)


@pytest.fixture
def chain():
    return Chain([shift, total], device="xc7a35t", backend="cpu")


@pytest.fixture
def board(tmp_path):
    text = "version=1\nmemory_gb_per_second=9\nlink_gb_per_second=0.001\nlink_microseconds=1e6"
    (tmp_path / "slow.toml").write_text(text)
    return tmp_path / "slow.toml"


def test_only_the_buffers_that_are_named_cross_the_link(chain, board):
    calls = [Call(shift, "y", x="x")]
    resident = chain.predict(calls, items=10**6, board=board)
    moved = chain.predict(calls, items=10**6, send=["x"], fetch=["y"], board=board)
    assert (resident.link_in, resident.link_out) == pytest.approx((1, 1), abs=1e-3)
    assert (moved.link_in, moved.link_out) == pytest.approx((5, 5), abs=1e-3)
    assert (moved.execution, moved.bound, moved.board) == (resident.execution, "link", "slow")


def test_a_call_that_needs_a_total_pays_the_link_again(chain, board):
    calls = [Call(total, "sum", x="x"), Call(shift, "y", x="x", step="sum")]
    assert chain.predict(calls, items=100, board=board).seconds == pytest.approx(4, abs=1e-2)


def test_a_buffer_gives_its_own_length_and_a_prediction_changes_no_buffer(chain):
    calls = [Call(shift, "y", x="x"), Call(shift, "z", x="absent")]
    chain["x"] = np.zeros(5000, np.int32)
    assert chain.predict(calls[:1], items=1) == chain.predict(calls[1:], items=5000)
    assert "absent" not in chain and "y" not in chain


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "there is no buffer 'x'"),
        ({"items": 1.5}, "whole number"),
        ({"items": 9, "send": ["y"]}, "does not read from memory"),
        ({"items": 9, "keep": [], "fetch": ["y"]}, "does not keep"),
        ({"items": 9, "send": ["x"]}, "need board="),
        ({"items": 9, "board": "kv26"}, "Did you mean kv260"),
    ],
)
def test_a_prediction_refuses_what_it_cannot_model(chain, keywords, message):
    with pytest.raises(InputError, match=message):
        chain.predict([Call(shift, "y", x="x")], **keywords)


def test_a_prediction_refuses_a_total_that_no_call_makes(chain):
    with pytest.raises(InputError, match="no buffer 'typo'"):
        chain.predict([Call(shift, "y", x="x", step="typo")], items=9)


def test_the_fastest_chain_is_found_on_this_ones_buffers(chain):
    chain["x"], calls = np.zeros(10**5, np.int32), [Call(shift, "y", x="x")] * 20
    best = chain.fastest(lambda each: sum([each.predict(calls)] * 2).seconds)
    assert best.fcas > 1 and "x" not in best
    with pytest.raises(InputError, match="number of seconds"):
        chain.fastest(lambda each: each.predict(calls))


def test_a_link_is_fitted_to_timings():
    board = with_fitted_link(BOARD, [(size, 25e-6 + size / 3e9) for size in (1e3, 1e6, 1e9)])
    assert (board.link_gb_per_second, board.link_microseconds) == pytest.approx((3, 25))


@pytest.mark.parametrize(
    "timings", [[(1, 1)], [(1, 2), (2, 1)], [(1, 1), (2, 1)], [(1, 0), (2, 1)]]
)
def test_timings_that_fix_no_link_are_refused(timings):
    with pytest.raises(InputError, match="timings"):
        with_fitted_link(BOARD, timings)
