import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import streamhw
from streamhw import InputError, Stream
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.designs.saxpy import saxpy
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import UseCase
from streamhw.tools.sweeps.report import Answer
from streamhw.tools.sweeps.tasks import Subject
from streamhw.tools.sweeps.work import Runner
from tests.rtl.core import kernels
from tests.tools.sweeps.samples import user_device

SHAPES = [each for each in vars(kernels).values() if isinstance(each, streamhw.Kernel)]
SHARED = (
    "fold lut ff dsp bram fits fmax_mhz items_per_second speedup speedup_all_cores watts "
    "bottleneck speedup_with_transfers speedup_with_overlap joules_per_item "
    "cpu_seconds bound_seconds call_seconds speedup_resident"
).split()


@streamhw.kernel(x=Stream(np.float32))
def square(x):
    return x * x


@pytest.mark.slow
def test_each_row_has_exactly_the_figures_of_estimate(cpu, monkeypatch):
    baseline = cpu(1e7)
    monkeypatch.setattr(Estimate, "alternatives", [])
    monkeypatch.setattr(Estimate, "most_fcas", 0)
    ranges = {"fcas": "4,36", "fold": "2,auto", "format": "float32,bfloat16", "mhz": 120}
    rows = streamhw.sweep(plf, board="ecpix5,pynq-z2", size=5000, **ranges)
    assert len(rows) == 16
    for row, fold in zip(rows[1::2], [2, "auto"] * 4, strict=True):
        options = {name: row[name] for name in ("fcas", "format", "board")}
        design = Design(plf, fold=fold, mhz=120, **options)
        workload = UseCase(5000)
        alone = Estimate(design.point, design.search, baseline, workload).as_json()
        assert {name: row[name] for name in SHARED} == {name: alone[name] for name in SHARED}
        assert row["dispatch_seconds"] == alone["seconds"]["dispatch"]


@pytest.mark.parametrize("kernel", SHAPES, ids=lambda kernel: kernel.name)
def test_a_plan_widened_on_a_worker_is_the_plan_made_afresh(kernel):
    widening = pickle.loads(cloudpickle.dumps(Subject(Design(kernel)))).in_format(None)

    def facts(design, lanes):
        point = design.search.at(lanes * design.planner.planes, 2)
        main = point.plan.main
        timing = main.lanes, main.latency, main.ii, main.trip_count, main.flush_beats
        return point.cost, point.mhz, timing, main.limit

    for lanes in (1, 3, 20):
        assert facts(widening, lanes) == facts(Design(kernel), lanes)


def test_a_long_chain_of_operations_can_be_sent_to_a_worker():
    @streamhw.kernel(x=Stream(np.uint8))
    def chain(x):
        for _ in range(700):
            x = x ^ (x >> 1)
        return x

    subject = Subject(Design(chain))
    assert pickle.loads(cloudpickle.dumps(subject)).key == subject.key


def test_pandas_takes_the_rows_with_those_that_do_not_fit_or_cannot_be_built(cpu):
    frame = pd.DataFrame(streamhw.sweep("plf", fcas="4,6,400", fold=12)).set_index("fcas")
    assert list(frame.status) == ["ok", "failed", "does not fit"]
    assert "multiples of 4" in frame.reason[6]
    assert "xc5vfx200t has" in frame.reason[400]
    assert list(frame.recommended) == list(frame.pareto) == list(frame.fits) == [True, False, False]
    assert frame.lut.dtype == float


def test_a_sweep_with_nothing_to_build_is_refused(swept):
    with pytest.raises(InputError, match="multiples of 4"):
        swept(plf, fcas="1:3")


def test_a_grid_past_the_limit_is_refused_before_anything_is_written(cpu, tmp_path):
    with pytest.raises(InputError, match="60,000 points, and the limit is 50,000"):
        streamhw.sweep(saxpy, fcas="1:3000", fold="1:20", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_a_range_of_fcas_each_fold_runs_up_to_the_most_that_fit(swept):
    study = swept("rotate", device="lfe5u-25f")
    folds = {each.choice.fold for each in study.results}
    assert len(folds) > 2
    for fold in folds:
        largest = [each for each in study.results if each.choice.fold == fold][-1]
        assert study.estimate(largest).most_fcas == largest.choice.fcas * largest.figures.fits


def test_a_limit_on_the_error_brings_in_narrower_formats_and_keeps_to_it(swept):
    study = swept(square, fcas=1, max_error=1e-4, objective="area")
    errors = {each.format_name: each.error for each in study.results}
    assert errors["float32"] == 0
    assert 2**-9 < errors["bfloat16"] < 2**-6
    assert errors["e8m17"] < 1e-4 < errors["q4.8"]
    assert {"q4.20", "q4.14", "q4.12", "q4.4"} < {*errors}
    assert study.recommended.format_name.startswith("q4.") and study.recommended.error <= 1e-4


def test_fixed_point_formats_take_their_ranges_from_the_users_data(swept):
    def errors(*values):
        study = swept(square, fcas=1, max_error=1e-4, inputs={"x": np.float32(values)})
        return {each.format_name: each.error for each in study.results}

    assert errors(100, -3.25)["q8.8"] == 0
    assert 0 < errors(0.7, -0.1)["q1.15"] < 1e-4
    assert not any(name.startswith("q") for name in errors(1, np.nan))


def test_a_named_fixed_point_format_is_judged_on_values_that_it_holds(swept):
    (point,) = swept(square, fcas=1, format="q1.15").results
    assert point.format_name == "q1.15" and 0 < point.error < 2**-14


def test_the_error_is_that_on_the_users_data(swept, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.float32([257, 3]))
    study = swept(square, fcas=1, format="bfloat16,float16", inputs=tmp_path / "x.npz")
    assert [each.error for each in study.results] == [(257**2 - 256**2) / 257**2, np.inf]
    with pytest.raises(InputError, match="float64"):
        swept(square, fcas=1, inputs={"x": np.ones(3)})


def test_a_format_that_the_kernel_cannot_take_stays_in_the_table(swept):
    @streamhw.kernel(x=Stream(np.float32))
    def bits(x):
        return x.view(np.uint32) >> 1

    own, narrow = swept(bits, fcas=1, format="float32,float16").results
    assert own.status == "ok"
    assert narrow.status == "failed" and "test_study.py" in narrow.reason


def test_two_devices_of_one_name_are_refused(swept, tmp_path):
    devices = [user_device(tmp_path / f"{lut}.toml", lut=lut) for lut in (100, 200)]
    with pytest.raises(InputError, match="two devices are called mine"):
        swept(square, fcas=1, device=devices)


PASSED = {"items": 1000, "mismatch": None}
ROUTED = {"cost": {"lut": 999, "ff": 9, "dsp": 1, "bram": 0}, "fmax_mhz": 50.0, "tools": ["tool"]}


def findings(monkeypatch, *found):
    """Stands in for the tools, and returns the FCA counts that they were asked for."""
    asked = []

    def confirm(self, choices):
        asked.extend(choice.fcas for choice in choices)
        return found

    monkeypatch.setattr(Runner, "confirm", confirm)
    return asked


def test_a_confirmed_point_has_measured_figures_beside_the_modelled(swept, monkeypatch):
    asked = findings(monkeypatch, (ROUTED, PASSED))
    study = swept(square, fcas="1:3", device="xc7a35t", confirm=1)
    *others, row = study.rows()
    assert asked == [3]
    assert (row["lut"], row["fmax_mhz"], row["items_per_second"]) == (999, 50, 3 * 50e6)
    assert row["modelled_lut"] == swept(square, fcas=3, device="xc7a35t").rows()[0]["lut"] != 999
    assert (row["area_basis"], row["clock_basis"]) == ("synthesised", "placed and routed")
    assert row["recommended"] and row["verified"] and row["speedup_low"] is None
    assert {(each["area_basis"], each["verified"]) for each in others} == {("modelled", None)}


def test_a_point_that_the_tools_reject_stays_with_the_reason_and_is_not_recommended(
    swept, monkeypatch
):
    huge = ROUTED | {"cost": ROUTED["cost"] | {"lut": 10**6}, "fmax_mhz": None}
    wrong = {"items": 10, "mismatch": "result 0 differs"}
    findings(monkeypatch, ({"failure": "no route"}, PASSED), (ROUTED, wrong), (huge, PASSED))
    study = swept(square, fcas="1:4", device="xc7a35t", confirm=3)
    first, too_large, mismatched, unrouted = study.results
    assert unrouted.reason == "its synthesis failed: no route"
    assert mismatched.reason == "it fails verification: result 0 differs"
    assert too_large.status == "does not fit" and "it needs 1,00" in too_large.reason
    assert first.recommended


def test_confirming_notices_a_numpy_function_that_the_graph_does_not_match(swept, monkeypatch):
    step = [1]

    @streamhw.kernel(x=Stream(np.uint8))
    def drifting(x):
        return x + step[0]

    def confirm(self, choices):
        step[0] = 2
        return [(ROUTED, PASSED)]

    monkeypatch.setattr(Runner, "confirm", confirm)
    (result,) = swept(drifting, fcas=1, confirm=1).results
    assert result.verified is False and "NumPy" in result.reason


def test_a_plain_functions_command_builds_the_core_that_was_swept(swept):
    def doubled(x):
        return x + x

    study = swept(doubled, fcas=1, format="float32", inputs=(np.ones(64, np.float32),))
    assert "--format float32" in Answer.of(study).command
