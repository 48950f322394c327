import json
from dataclasses import astuple, replace

import numpy as np
import pytest

from streamhw import Stream, kernel
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.designs.saxpy import saxpy
from streamhw.devices import Board, load_device
from streamhw.estimate.area import resources
from streamhw.estimate.baseline import Baseline, CpuRate, in_turn
from streamhw.estimate.model import UseCase, comparison
from streamhw.estimate.point import KernelPoint
from streamhw.operators.base import Cost
from streamhw.util.errors import InputError

BOARD = Board("test", memory_gb_per_second=1.2, link_gb_per_second=8, link_microseconds=10)


@kernel(x=Stream(np.float32))
def running_sum(x):
    return np.cumsum(x)


def fits(cost, device):
    return KernelPoint(Design(running_sum).plan, device, known_cost=cost).fits


def test_to_fit_is_to_need_at_most_all_of_each_resource():
    device = load_device("lfe5u-85f")
    shell = Design(running_sum).point.system_parts["shell"]
    whole = Cost(device.lut, device.ff, device.dsp, device.bram)
    assert fits(whole + shell * -1, device) and not fits(whole, device)
    assert not fits(Cost(dsp=device.dsp + 1), device)
    assert fits(Cost(lut=1), replace(device, dsp=0))
    assert not fits(Cost(dsp=1), replace(device, dsp=0))


@pytest.mark.parametrize(("fold", "multipliers"), [(1, 36), (4, 9), (16, 2.5)])
def test_folding_divides_the_dsps(fold, multipliers):
    plan = Design(plf, fcas=8, fold=fold, device="xc5vfx200t").plan
    assert resources(plan).dsp == 8 * multipliers * 2


def test_a_design_that_is_too_large_says_so_and_is_given_advice_that_holds(estimate_of):
    estimate = estimate_of(plf, fcas=8, fold=1, device="lfe5u-85f")
    data = estimate.as_json()
    assert (data["fits"], data["bottleneck"]) == (False, "dsp")
    assert "it needs 1,152 DSPs, and lfe5u-85f has 156" in estimate.warnings[0]
    assert data["advice"][0]["fcas"] == 8
    for advice in data["advice"]:
        tried = estimate_of(plf, fcas=advice["fcas"], fold=advice["fold"], device="lfe5u-85f")
        assert tried.point.fits
        assert tried.items_per_second == advice["items_per_second"]


def test_a_nearly_full_device_is_slower_and_gets_a_warning(estimate_of):
    small, large = estimate_of(saxpy, cpu=1), estimate_of(saxpy, cpu=1, fcas=32)
    assert large.point.mhz < small.point.mhz
    assert not small.warnings
    assert any("82% of the DSPs, above the planning margin" in each for each in large.warnings)


def test_a_fit_within_the_models_error_is_doubted_and_its_clock_is_extrapolated(estimate_of):
    estimate = estimate_of(saxpy, fcas=32)
    point = estimate.point
    estimate.device = replace(estimate.device, lut=round(point.system.lut) + 1)
    estimate.point = replace(point, device=estimate.device)
    assert any("top of the model's range" in each for each in estimate.warnings)
    assert replace(point, device=replace(point.device, lut=point.cost.lut)).clock_is_extrapolated


@pytest.mark.parametrize(("cpu", "words"), [(1e10, "loses: one CPU core"), (1e8, "to all 4 cores")])
def test_it_says_plainly_when_the_fpga_loses(estimate_of, cpu, words):
    assert words in estimate_of(saxpy, cpu=cpu, device="xc7a35t").warnings[-1]


def test_a_speedup_counts_the_same_items_on_both_sides(estimate_of):
    estimate = estimate_of(plf, cpu=1e6, fcas=4, fold=2)
    sites_per_second = estimate.point.mhz * 1e6 / 2
    seconds = 1e6 / sites_per_second + estimate.time.host
    assert estimate.summary()["speedup"] == pytest.approx(1 / seconds, rel=1e-3)


def test_a_boards_memory_caps_the_rate_and_fewer_fcas_are_advised(estimate_of):
    estimate = estimate_of(saxpy, workload={"board": BOARD}, fcas=16)
    assert estimate.bottleneck == "memory"
    assert estimate.items_per_second == pytest.approx(1.2e9 / 12)
    assert [point.plan.fcas for point in estimate.alternatives] == [1]


def test_transfers_take_bytes_over_bandwidth_and_a_fixed_time(estimate_of):
    estimate = estimate_of(saxpy, workload={"board": BOARD, "reconfiguration": 1}, fcas=16)
    seconds = estimate.as_json()["seconds"]
    assert seconds["dispatch"] == pytest.approx(10e-6 + 8_000_004 / 8e9)
    overhead = estimate.time.overhead
    assert 0 < overhead < 2e-6
    assert seconds["execution"] == pytest.approx(0.01 + overhead)
    assert seconds["collection"] == pytest.approx(10e-6 + 4_000_000 / 8e9)
    assert seconds["without_overlap"] == pytest.approx(1.01152 + overhead + estimate.time.host)
    assert seconds["with_overlap"] == seconds["without_overlap"]


def test_a_slow_link_is_the_bottleneck_and_never_breaks_even(estimate_of):
    estimate = estimate_of(saxpy, workload={"board": replace(BOARD, link_gb_per_second=0.1)})
    assert (estimate.bottleneck, estimate.break_even) == ("link", None)


def test_the_fpga_starts_to_win_at_the_break_even_size(estimate_of):
    def speedup(length):
        estimate = estimate_of(saxpy, cpu=1e7, workload={"board": BOARD, "length": length})
        return estimate.as_json()["speedup_with_overlap"]

    even = estimate_of(saxpy, cpu=1e7, workload={"board": BOARD}).break_even
    assert speedup(even - 1) <= 1 < speedup(even)


def test_the_rest_of_the_program_bounds_its_speedup(estimate_of):
    assert estimate_of(saxpy, cpu=1, workload={"share": 0.75}).program_speedup == pytest.approx(4)


def test_a_recurrence_is_named_with_its_line(estimate_of):
    estimate = estimate_of(running_sum, fcas=4, board="kv260")
    assert estimate.bottleneck == "recurrence"
    assert "test_model.py:" in estimate.report()


def test_more_hardware_takes_more_power(estimate_of):
    one, many = estimate_of(saxpy), estimate_of(saxpy, fcas=16)
    assert 0.2 < one.toggle_rate < 0.5
    assert 0 < one.watts < many.watts
    assert "unvalidated" in one.report()


def test_a_missing_baseline_is_labelled(estimate_of):
    estimate = estimate_of(saxpy)
    estimate.baseline = replace(estimate.baseline, native=None, missing="cc is not installed")
    assert "against NumPy only: cc is not installed" in estimate.report()
    assert "NumPy only" in comparison([estimate])
    assert estimate.verdict.sentences()[0].startswith("Only NumPy could be timed for the CPU, and")
    assert "NumPy" not in estimate_of(saxpy).verdict.sentences()[0]
    baseline, estimate = estimate.baseline, estimate_of(saxpy)
    estimate.baseline = replace(baseline, numpy=None)
    assert json.loads(json.dumps(estimate.as_json()))["speedup"] is None
    assert "No speedup" in estimate.report()


@pytest.mark.parametrize("given", [{"length": 0}, {"share": 85}, {"reconfiguration": float("nan")}])
def test_an_impossible_workload_is_refused(given):
    with pytest.raises(InputError):
        UseCase(**given)


def test_a_chains_cpu_runs_its_kernels_in_turn():
    quick = Baseline("a processor", 4, CpuRate(1, 1), CpuRate(6, 12))
    slow = Baseline("a processor", 4, CpuRate(3, 4), None, "it has no native code")
    both = in_turn([quick, slow])
    assert astuple(both.best) == pytest.approx((2, 3))
    assert both.missing == slow.missing
    assert in_turn([quick, replace(slow, numpy=None)]).best is None


@pytest.mark.parametrize(
    ("function", "items"),
    [
        (lambda x: np.convolve(x, np.float32([1, 2, 3]), "valid")[::8], 125_000),
        (lambda x: (x * x)[:300_000], 300_000),
        (lambda x: (x * x)[len(x) // 2 :], 500_000),
    ],
)
def test_a_slice_is_no_filter_and_only_its_items_are_fetched(estimate_of, function, items):
    def fetch(function):
        sliced = kernel(x=Stream(np.float32))(function)
        verdict = estimate_of(sliced, board="alveo-u250").verdict
        assert not verdict.assumption
        return verdict.steps.fetch

    none, whole = fetch(lambda x: x[::50_000]), fetch(lambda x: x * x)
    assert (fetch(function) - none) / (whole - none) == pytest.approx(items / 1e6, abs=0.01)
