"""A fold means the same for items of every size, however it is spent."""

import logging

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream, kernel
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.designs.sobel import sobel
from streamhw.designs.transpose import transpose
from streamhw.ir.samples import ordinary


def times_matrix(rows):
    return kernel(x=Stream(np.float32, (rows,)), m=Param(np.float32, (rows, rows)))(
        lambda x, m: x @ m
    )


def multipliers(design):
    """By their DSPs, however the products are fused."""
    one = kernel(x=Stream(np.float32), y=Stream(np.float32))(lambda x, y: x * y)
    return design.point.cost.dsp / Design(one).point.cost.dsp


@kernel(x=Stream(np.int8, (6, 24)), w=Param(np.int8, (24,)))
def weighted_rows(x, w):
    """A window along the stream, a transpose and a sum, on items that pass in parts."""
    change = x[1:] - x[:-1]
    return (change * w).sum(axis=2, dtype=np.int8), change.transpose(0, 2, 1)


@kernel(x=Stream(np.float32, (200,)))
def running_rows(x):
    return np.cumsum(x, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [16, 32, 40, 64])
def test_multipliers_times_the_fold_are_close_to_the_work(rows):
    design, random = Design(times_matrix(rows)), np.random.default_rng(rows)
    for fold in (32, *random.integers(20, rows * rows // 2, 2).tolist()):
        folded = design.varied(fold=fold)
        assert folded.plan.fold == folded.plan.cycles_per_item == fold
        least = rows * rows / fold
        assert (
            least <= multipliers(folded) <= (least if fold == 32 and rows != 40 else 2 * least + 8)
        )


@pytest.mark.slow
def test_the_default_fold_has_no_cliff_between_whole_items_and_loops():
    designs = [Design(times_matrix(rows)) for rows in (8, 16, 32, 64)]
    assert [design.plan.fold for design in designs] == [1, 4, 64, 256]
    assert [multipliers(design) for design in designs] == [64, 64, 16, 16]
    assert [design.plan.main.trip_count for design in designs[:3]] == [1, 1, 1]


@pytest.mark.long
def test_fold_one_is_fully_parallel_for_rows_of_64():
    design = Design(times_matrix(64), fold=1)
    assert (design.plan.cycles_per_item, multipliers(design)) == (1, 64 * 64)


def test_a_long_filter_on_small_items_is_not_folded_by_default():
    taps = Param(np.int16, (300,))
    fir = kernel(x=Stream(np.int16), taps=taps)(lambda x, taps: np.convolve(x, taps, "valid"))
    design = Design(fir)
    assert design.planner.usual_fold(1, design.options.target_for(design.device, None)) == 1


def test_a_long_sum_at_a_term_a_cycle_shares_its_adders():
    plan = Design(kernel(x=Stream(np.float32, (1000,)))(lambda x: x.sum(axis=1))).plan
    assert plan.fold == 1000
    assert sum(unit.kind == "add float32" for unit in plan.main.fca.units) == 2


@pytest.mark.parametrize(
    ("function", "least", "reason"),
    [
        (kernel(x=Stream(np.uint8, (131,)))(lambda x: ~x), 131, "equal parts of at most 128"),
        (kernel(x=Stream(np.uint8, (512,)))(lambda x: ~x), 4, "equal parts of at most 128"),
        (kernel(x=Stream(np.uint8, (200,)))(lambda x: x.max(axis=0)), 200, "200 words"),
        pytest.param(transpose, 256, "512 memories", marks=pytest.mark.long),
    ],
)
def test_a_fold_that_cannot_be_met_gives_the_least_that_can(function, least, reason, caplog):
    with caplog.at_level(logging.WARNING):
        assert streamhw.build(function, fold=2).fold == least
    assert reason in caplog.text
    assert not Design(function, fold=least).plan.unmet


def test_the_default_fold_of_a_recurrence_is_its_real_one_and_can_be_given():
    plan = Design(running_rows).plan
    assert plan.fold == 200 * plan.main.ii and plan.main.limit and not plan.unmet
    assert Design(running_rows, fold=plan.fold).plan.cycles_per_item == plan.fold


@pytest.mark.parametrize("fold", [1920, 1931, 2 * 1920, 50_000 * 1920])
def test_any_fold_from_the_usual_one_on_is_met(fold):
    assert Design(sobel, fold=fold).plan.cycles_per_item == fold


@pytest.mark.slow
def test_auto_goes_below_the_usual_fold_while_there_is_room():
    design = Design(times_matrix(48), fold="auto", device="xc7z020")
    assert design.point.crowding <= 1 < design.search.at(1, design.plan.fold // 2).crowding
    assert design.plan.fold < design.varied(fold=None).plan.fold and not design.plan.unmet


@pytest.mark.parametrize(
    ("fcas", "fold"),
    [
        pytest.param(1, 50, marks=pytest.mark.slow),
        *(pytest.param(*each, marks=pytest.mark.long) for each in [(2, 12), (3, 36), (2, 720)]),
    ],
)
def test_loops_of_any_width_pass_every_scenario(fcas, fold):
    design = Design(weighted_rows, fcas=fcas, fold=fold)
    assert design.plan.fold == fold
    verdict = verify(design, simulator="compiled" if fcas > 1 else "icarus", items=4)
    assert verdict.passed, str(verdict)


@pytest.mark.long
@pytest.mark.parametrize(("fcas", "fold", "interface"), [(1, 18, "dma"), (3, 36, "stream")])
def test_a_shell_passes_large_items_in_wide_parts(fcas, fold, interface):
    driver = streamhw.build(weighted_rows, fcas=fcas, fold=fold).driver(interface)
    arrays = ordinary(Design(weighted_rows).traced, 8, np.random.default_rng(0))
    np.testing.assert_equal(driver(*arrays), weighted_rows(*arrays))


@pytest.mark.long
@pytest.mark.parametrize("rows", [12, 40])
def test_every_fcas_and_fold_gives_the_same_bits(rows):
    function, random = times_matrix(rows), np.random.default_rng(rows)
    arrays = ordinary(Design(function).traced, 11, random)
    expected = streamhw.build(function)(*arrays)
    for _ in range(2):
        fcas, fold = int(random.integers(1, 4)), int(random.integers(2, 10)) * rows * rows // 24
        found = streamhw.build(function, fcas=fcas, fold=fold)(*arrays)
        assert found.tobytes() == expected.tobytes(), (fcas, fold)
