"""`verify` must pass good hardware on each simulator, and catch each way of breaking it."""

import re
from dataclasses import replace

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.compiler.schedule import plan
from streamhw.designs.saxpy import saxpy


@streamhw.kernel(x=Stream(np.float16), a=Param(np.float16))
def scaled(x, a):
    return a * x


@streamhw.kernel(x=Stream(np.int16), a=Param(np.int16))
def offset(x, a):
    return np.cumsum(x * x + a, dtype=np.int16)


def edited(design, pattern, replacement):
    verilog, count = re.subn(pattern, replacement, design.rtl.verilog)
    assert count, f"{pattern} is not in the Verilog"
    design.rtl = replace(design.rtl, verilog=verilog)
    return design


def failure_of(design):
    verdict = verify(design, simulator="icarus")
    assert not verdict.passed
    assert verdict.mismatches > 0
    return verdict.failure


@pytest.mark.slow
def test_all_three_simulators_run_the_same_cycles():
    design = Design(saxpy, fcas=2, fold=2)
    verdicts = [
        verify(design, simulator=name, items=100) for name in ("compiled", "icarus", "verilator")
    ]
    assert all(verdicts), "\n".join(map(str, verdicts))
    assert len({(verdict.items, verdict.cycles) for verdict in verdicts}) == 1


def test_by_default_it_runs_a_thousand_items_and_measures_the_promises():
    design = Design(saxpy, fcas=2, fold=2)
    verdict = verify(design)
    assert verdict.passed
    assert verdict.items >= 1000
    assert verdict.latency_cycles == design.plan.latency
    assert verdict.items_per_cycle == 1


def test_it_catches_a_wrong_bit_and_shows_the_item_the_seed_and_a_waveform(tmp_path):
    design = edited(Design(offset, fcas=2), r"(assign out_data_0 = [^;]*);", r"\1 ^ 32'h10000;")
    verdict = verify(design, seed=7, out=tmp_path)
    assert verdict.failure.problem.startswith("result 0[1] is")
    assert set(verdict.failure.inputs) == {"x[1:2]", "a"}
    assert "--seed 7" in str(verdict)
    assert "out_data_0" in (tmp_path / "offset_top_seed7.vcd").read_text()


def test_it_catches_hardware_that_flushes_subnormals():
    design = Design(scaled, stages=4)
    design.rtl = Design(scaled, stages=4, flush_subnormals=True).rtl
    assert "special" in failure_of(design).scenario


def test_it_catches_a_mask_that_keeps_every_lane():
    design = edited(
        Design(offset, fcas=4), r"assign out_keep_0 = [^;]*;", "assign out_keep_0 = 15;"
    )
    assert "from the hardware, but int16[" in failure_of(design).problem


@pytest.mark.slow
def test_it_catches_an_output_that_ignores_back_pressure():
    design = edited(Design(offset), r"\.out_ready\(out_ready\)", ".out_ready(1'b1)")
    assert "stalls" in failure_of(design).scenario


def test_it_catches_a_queue_that_overflows(monkeypatch):
    monkeypatch.setattr(
        plan.Array, "queue_depth", property(lambda array: array.credits // 2 + 1 & ~1)
    )
    monkeypatch.setattr(plan.Array, "credits", property(lambda array: 31))
    assert "stalls" in failure_of(Design(offset)).scenario


def test_it_catches_state_that_outlives_a_call():
    pattern = r"(prefixnetwork_unit\w* \(\s+\.clk\(clk\),\s+\.rst\()control_restart"
    assert failure_of(edited(Design(offset), pattern, r"\1rst")).scenario != "ordinary values"


@pytest.mark.slow
def test_it_catches_a_reset_that_does_nothing():
    assert (
        "after a reset"
        in failure_of(edited(Design(offset), r"\.rst\(rst\)", ".rst(rst & ($time < 20))")).scenario
    )


def test_it_catches_parameters_that_load_only_once():
    design = edited(
        Design(offset),
        r"\.bus__valid\(control_bus__valid\)(,\s+\.bus__address[^;]*in_a_0)",
        r".bus__valid(control_bus__valid & ($time < 200))\1",
    )
    assert failure_of(design).scenario == "special values"


def test_it_catches_hardware_slower_than_promised():
    design = Design(offset)
    design.rtl = Design(offset, fold=2).rtl
    assert "2 cycles apart, and the promise is 1" in failure_of(design).problem


@pytest.mark.slow
def test_it_catches_a_latency_longer_than_promised():
    design = Design(scaled, stages=3)
    design.rtl = Design(scaled, stages=4).rtl
    assert "a result took" in failure_of(design).problem


@pytest.mark.slow
def test_it_catches_a_hang():
    design = edited(Design(offset), r"assign out_last = [^;]*;", "assign out_last = 0;")
    assert "stopped moving" in failure_of(design).problem


def test_it_catches_a_graph_that_is_not_what_numpy_computes():
    factor = [2]
    kernel = streamhw.kernel(x=Stream(np.int16))(lambda x: x * factor[0])
    design = Design(kernel)
    assert design.rtl
    factor[0] = 3
    assert "from NumPy" in failure_of(design).problem


def test_a_narrower_format_passes_and_reports_its_error():
    verdict = verify(Design(saxpy, format="bfloat16"), simulator="icarus")
    assert verdict.passed
    assert 2**-10 < verdict.format_error < 2**-6
    assert "every float is bfloat16" in str(verdict)


@pytest.mark.slow
def test_it_finds_values_that_give_finite_results_or_says_that_it_could_not():
    x = Stream(np.float16)
    root = streamhw.kernel(x=x)(lambda x: np.sqrt(x))
    assert verify(Design(root), simulator="icarus", items=20).finite_share == 1
    hopeless = streamhw.kernel(x=x)(lambda x: x * np.float16(np.nan))
    assert "Weak evidence" in str(verify(Design(hopeless), simulator="icarus", items=20))
