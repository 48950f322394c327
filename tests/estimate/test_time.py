"""The time model, against simulation and through `Chain.predict`."""

from dataclasses import replace

import numpy as np
import pytest

from streamhw import Call, Chain, InputError, Param, Stream, kernel
from streamhw.api.accelerator import simulated
from streamhw.api.design import Design
from streamhw.designs.gram import gram
from streamhw.devices import Board
from streamhw.devices.dram import Dram
from streamhw.estimate.time import (
    KernelJob,
    Piece,
    Rates,
    overlapped_seconds,
    time_of,
    with_fitted_link,
)
from streamhw.ir.samples import ordinary
from tests.runtime.chains import axpy, small_chain, smooth, stats

BOARD = Board("test", memory_gb_per_second=1.2, link_gb_per_second=8, link_microseconds=10)
MHZ = 150


@kernel(x=Stream(np.int32), step=Param(np.int32))
def shift(x, step):
    return x + step


@kernel(x=Stream(np.int32))
def total(x):
    return x.sum(dtype=np.int32)


@kernel(x=Stream(np.int32), y=Stream(np.int32))
def add(x, y):
    return x + y


@kernel(x=Stream(np.uint8, shape=(300,)), key=Param(np.uint8, shape=(300,)))
def rows(x, key):
    return x ^ key


@kernel(x=Stream(np.int16))
def positive(x):
    return x[x > 0]


@kernel(x=Stream(np.int32))
def running(x):
    return np.cumsum(x, dtype=np.int32)


def simulated_errors(design, gigabytes_per_second, lengths):
    """For each length: the model's time, and its cycles over the simulation's, less 1."""
    dram = Dram(MHZ, gigabytes_per_second)
    driver, point = simulated(design, memory=dram), replace(design.point, known_mhz=MHZ)
    for length in lengths:
        before = driver.backend.cycles
        result = driver(*ordinary(design.traced, length, np.random.default_rng(length)))
        job = KernelJob(length, np.asarray(result).nbytes)
        time = replace(time_of(point, job, None, dram), host=0)
        yield time, time.cycles / (driver.backend.cycles - before) - 1


@pytest.mark.parametrize(("gigabytes_per_second", "bound"), [(3.2, "compute"), (0.3, "memory")])
def test_a_kernels_cycles_are_those_of_its_simulation_behind_the_dma_shell(
    gigabytes_per_second, bound
):
    times, errors = zip(
        *simulated_errors(Design(shift), gigabytes_per_second, [4, 300, 10_000]), strict=True
    )
    assert [time.bound for time in times] == ["overhead", bound, bound]
    assert max(map(abs, errors)) < 0.1 and abs(errors[-1]) < 0.02


@pytest.mark.slow
def test_a_core_that_outruns_its_boards_port_waits_for_the_bus():
    design = Design(add, fcas=2, fold=1, board="pynq-z2")
    ((time, error),) = simulated_errors(design, 25.6, [20_000])
    assert time.memory == pytest.approx(2 * time.compute) and abs(error) < 0.02


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (add, {"fcas": 2}),
        (add, {"fcas": 32, "board": "alveo-u280"}),
        (add, {"fcas": 9, "fold": 20}),
        (add, {"board": "ulx3s-85f"}),
        (total, {"fcas": 2}),
        (rows, {"fcas": 2, "fold": 300}),
        (positive, {"fcas": 5}),
    ],
)
def test_long_calls_are_within_3_percent_of_simulation_on_fast_and_slow_memory(function, options):
    design = Design(function, **{"fold": 1} | options)
    length = 120_000 // design.point.layouts[0].inputs[0].elements
    for rate in (25.6, 3.2, 0.3):
        (_, short), (_, long) = simulated_errors(design, rate, [length // 100, length])
        print(f"{rate} GB/s: {short:+.1%} and {long:+.1%}")
        assert abs(short) < 0.2 and abs(long) < 0.03


def bytes_per_second(point):
    return Rates.of(point, point.board).on_board * point.traffic.per_element


def test_a_master_reaches_one_channel_and_a_board_gets_the_masters_that_help():
    design = Design(add, fcas=32, board="alveo-u280")
    channel = 1e9 * design.board.channel_gb_per_second
    one = replace(design.point, known_bus=replace(design.point.bus, masters=1))
    assert design.point.bus.masters == 2
    assert bytes_per_second(one) == pytest.approx(channel) and channel <= 14.4e9
    # The first master has two of the three streams.
    assert bytes_per_second(design.point) == pytest.approx(1.5 * channel)
    assert Design(add, fcas=1, board="alveo-u280").point.bus.masters == 1


def test_a_bus_that_is_wider_than_the_boards_port_is_no_faster():
    narrow = Design(add, fcas=8, board="kv260").point
    wide = replace(narrow, known_bus=replace(narrow.bus, width=512))
    assert narrow.bus.width == 128 and bytes_per_second(wide) == bytes_per_second(narrow)


def test_the_drivers_time_is_part_of_a_call_and_grows_with_what_it_handles(chain):
    point = Design(rows).point
    loading, loaded = (time_of(point, KernelJob(9, None, flag), BOARD) for flag in (True, False))
    assert loading.host > loaded.host > 0 and loading.bound == "host"
    assert loaded.seconds == loaded.host + loaded.link_in + loaded.execution + loaded.link_out

    def tiling(items):
        calls = [Call(shift, "y", x="x")]
        moved = chain.predict(calls, items=items, send=["x"], fetch=["y"], board="kv260")
        return moved.host - chain.predict(calls, items=items, board="kv260").host

    assert tiling(10**8) == pytest.approx(10 * tiling(10**7), rel=0.01)


@pytest.mark.parametrize("limit", [{"contiguous_mib": 1}, {"memory_gib": 1 / 1024}])
def test_a_call_larger_than_the_memory_goes_in_pieces_or_does_not_fit(limit):
    board, most = replace(BOARD, **limit), 2**20 // 8
    point = Design(shift).point
    one, three = (time_of(point, KernelJob(n * most, None, False), board) for n in (1, 3))
    # The memory holds three pieces at once.
    assert (one.pieces, three.pieces, three.fits_memory) == (1, 10, True)
    assert three.execution == pytest.approx(3 * one.execution, rel=0.01)
    assert time_of(point, KernelJob(most + 1), board).pieces == 4
    assert time_of(Design(total).point, KernelJob(5 * most), board).pieces == 8
    # A float sum's pieces are powers of two.
    assert time_of(Design(gram).point, KernelJob(most), board).pieces == 8
    carried = Design(running).point
    assert time_of(carried, KernelJob(most), board).fits_memory
    assert not time_of(carried, KernelJob(most + 1), board).fits_memory


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_a_round_of_pieces_lasts_as_long_as_its_busiest_part(count):
    def seconds(is_duplex, **steps):
        return overlapped_seconds([Piece(**steps)] * 3, count, is_duplex)

    assert seconds(False, send=1, run=9, fetch=2, host=1) == 1 + 10 * count + 2
    assert seconds(False, send=3, run=1, fetch=2) == 5 * count
    assert seconds(True, send=3, run=1, fetch=2) == 3 * count + 2 * 2


def test_a_list_larger_than_the_memory_can_be_cut_only_if_nothing_stays_on_the_board(chain):
    calls, large = [Call(shift, "y", x="x")], {"items": 40 * 2**20, "board": "pynq-z2"}
    moved = chain.predict(calls, send=["x"], fetch=["y"], **large)
    assert (moved.pieces, moved.fits_memory) == (3, True)
    assert not chain.predict(calls, send=["x"], **large).fits_memory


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
