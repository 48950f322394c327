import random
from dataclasses import replace

import pytest

import streamhw
from streamhw import Chain, KernelError
from streamhw.api.design import Design
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.designs.saxpy import saxpy
from streamhw.devices import Board, board_names, device_names, load_device
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import UseCase
from streamhw.estimate.roofline import (
    Operation,
    Work,
    least_hardware,
    resident_roofline,
    roofline,
)
from streamhw.operators import operator_for
from streamhw.operators.base import FAMILIES, Signature, Target
from streamhw.operators.scalars import FLOAT16, FLOAT32, FLOAT64, FloatType, IntType
from tests.rtl.core import kernels

BOARD = Board("test", memory_gb_per_second=10, link_gb_per_second=2, link_microseconds=0)
DEVICE = replace(load_device("xc7z020"), most_mhz=500)
QUICK = ["saxpy", "fir", "gram", "histogram", "peaks", "drawdown", "rotate", "spmv", "crc32"]
SHAPES = [each for each in vars(kernels).values() if isinstance(each, streamhw.Kernel)]


def multiplies(count, type_=FLOAT32):
    return {Operation("mul", (type_, type_), type_): count}


def test_the_bound_is_the_longest_of_three_and_the_link_runs_both_ways():
    roof = roofline(Work(multiplies(1), sent=8e6, fetched=4e6, memory=12e6), DEVICE, BOARD)
    assert roof[1:] == pytest.approx((1.2e-3, 4e-3))
    assert (roof.seconds, roof.limit) == (roof.link, "link")


def test_with_no_board_only_the_operations_count():
    roof = roofline(Work(multiplies(1e9), 1e12, 1e12, 1e12), DEVICE, None)
    # 8 LUTs and 576 bits of a product, on 53,200 LUTs and 220 DSP blocks of 25 x 18 bits.
    cycles = 1e9 * (8 + 576 / 2) / (53_200 + 220 * (54 + 450 / 2))
    assert (roof.seconds, roof.limit) == (pytest.approx(cycles / 500e6), "compute")


def test_a_wider_format_and_a_platforms_slower_clock_raise_it():
    def seconds(type_, board=None):
        return roofline(Work(multiplies(1e9, type_)), DEVICE, board).compute

    assert seconds(FLOAT16) < seconds(FLOAT32) < seconds(FLOAT64)
    assert seconds(FLOAT32, replace(BOARD, most_mhz=250)) == pytest.approx(2 * seconds(FLOAT32))


def test_resident_data_that_the_chip_can_hold_need_not_move():
    def roof(size):
        return resident_roofline(Work({}, size, size, 2 * size), DEVICE, BOARD)

    assert roof(1e5)[1:] == (0, 0)
    assert roof(1e9)[1:] == pytest.approx((0.2, 0), rel=0.01)


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("type_", [FloatType(2, 1), FLOAT16, FLOAT32, IntType(8, True)], ids=str)
def test_no_operator_is_smaller_than_its_floor(family, type_):
    names = ["add", "mul", "max"] + ["div"] * isinstance(type_, FloatType)
    for name in names:
        signature = Signature(name, (type_, type_), type_)
        cost = operator_for(signature, Target(family, 100, dsps_per_multiplier=0)).cost
        operation = Operation(name, signature.operands, type_)
        luts, bits = least_hardware(operation, FAMILIES[family].lut_inputs)
        assert 0 < luts + bits / 2 <= cost.lut


def random_design(rng, pool):
    place = {"device": rng.choice(device_names())}
    if rng.random() < 0.6:
        place = {"board": rng.choice(board_names())}
    options = place | {"format": rng.choice([None, None, "bfloat16", "float64"])}
    if rng.random() < 0.2:
        names = rng.sample(["saxpy", "fir", "rotate", "gram"], 2)
        return Chain(list(map(load_kernel, names)), **options)._design
    try:
        design = Design(rng.choice(pool), **options)
        assert design.planner
    except KernelError:
        # Some kernels have no other format.
        return random_design(rng, pool)
    return design


def check_bound(seed, pool, baseline):
    rng = random.Random(seed)
    design, length = random_design(rng, pool), rng.choice([1, 77, 10**4, 10**6, 10**7])
    board = None
    if rng.random() < 0.3:
        board = Board("own", 10 ** rng.uniform(-1, 4), 10 ** rng.uniform(-2, 4), 0)
    bounds = set()
    for mhz in (None, rng.choice([30, 450])):
        fold, search = rng.choice([1, 1, 2, 7]), design.varied(mhz=mhz).search
        try:
            fewest = search.at(None, fold)
            points = [fewest, search.most(fold) or fewest, search.at(48 * fewest.fcas, fold)]
        except (KernelError, streamhw.InputError):
            continue
        for point in points:
            estimate = Estimate(point, search, baseline, UseCase(length, board=board))
            bound, resident = estimate.roofline, estimate.verdict.resident_roofline
            bounds.add(bound)
            assert 0 < resident.seconds <= bound.seconds <= estimate.steps.seconds
            # Without the host's fixed times, which would hide a bound that is too high.
            time = estimate.time
            assert max(bound.compute, bound.memory) <= time.execution
            assert bound.link <= max(time.link_in, time.link_out) * (1 + 1e-9)
    assert len(bounds) == 1


@pytest.mark.parametrize("seed", range(10))
def test_no_estimate_beats_the_bound_and_no_design_choice_moves_it(seed, cpu_of):
    check_bound(seed, list(map(load_kernel, QUICK)), cpu_of(1e8))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 220))
def test_the_bound_holds_for_every_shape_of_kernel(seed, cpu_of):
    check_bound(seed, [*map(load_kernel, bundled_names()), *SHAPES], cpu_of(1e8))


def test_the_json_gives_the_bytes_over_the_link(estimate_of):
    data = estimate_of(saxpy, workload={"board": BOARD}).as_json()
    assert data["bound_seconds"] == pytest.approx(8_000_004 / 2e9)
