"""Fixed point from `build` to the simulated hardware, its reports and its package."""

import json

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Param, Stream
from streamhw.api.design import Design
from streamhw.api.dispatch import design_for
from streamhw.api.verification.core import verify
from streamhw.designs.fir import fir
from streamhw.designs.saxpy import saxpy
from streamhw.ir.interpret import interpret


@streamhw.kernel(x=Stream(np.float32), gain=Param(np.float32, sample=(0, 3)))
def scaled_inverse(x, gain):
    inverse = gain / x
    return inverse, np.sqrt(abs(x)).sum()


LINE = f"test_fixed_point.py:{scaled_inverse.function.__code__.co_firstlineno + 2}"


@pytest.mark.slow
@pytest.mark.parametrize("through_axi", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_call_converts_its_floats_and_raises_at_an_overflow(through_axi):
    accelerator = streamhw.build(scaled_inverse, format="q1.7", fcas=2)
    reference = Design(scaled_inverse, format="q1.7").reference
    x, gain = np.float32([0.5, -1, 0.3, 1, -0.01]), np.float32(2.5)
    call = accelerator.driver() if through_axi else accelerator
    inverse, total = call(x, gain)
    assert inverse.dtype == total.dtype == np.float32 and inverse[:2].tolist() == [5, -2.5]
    assert all(map(np.array_equal, (inverse, total), interpret(reference, [x, gain])))
    with pytest.raises(OverflowError, match=LINE):
        call(np.float32([1, 0.001]), gain)
    with pytest.raises(InputError, match=r"gain reaches 5, but q3\.5"):
        call(x, np.float32(5))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["q1.7", pytest.param("q1.7:saturate", marks=pytest.mark.long)])
def test_verify_reports_the_error_and_the_line_that_overflows(format):
    verdict = verify(Design(scaled_inverse, format=format, fcas=2))
    assert verdict.passed and verdict.format_error > 0 and verdict.overflowing_calls
    assert [line.split(": ")[0] for line in verdict.overflows] == [LINE]
    assert verdict.formats["gain"] == "q3.5" and LINE in str(verdict) and format in str(verdict)


@pytest.mark.slow
def test_the_manifest_and_report_give_each_ports_format(tmp_path):
    streamhw.build(fir, format="q1.15").save(tmp_path)
    manifest = json.loads((tmp_path / "fir.manifest.json").read_text())
    ends = (*manifest["arguments"], *manifest["results"])
    assert [each["element"] for each in ends] == ["q1.15", "q1.15", "q5.15"]
    assert manifest["ports"]["out"]["out_data_0"] == 20
    assert "x q1.15, taps q1.15, result 0 q5.15" in (tmp_path / "fir.report.txt").read_text()


@pytest.mark.parametrize("function", [saxpy, lambda a, x, y: a * x + y], ids=["kernel", "plain"])
def test_inputs_move_the_binary_points(function):
    inputs = np.float32(0.5), np.float32([30, -2]), np.float32([0.25, 1])
    design = design_for(function, inputs, format="q1.15")
    assert [design.formats[name] for name in "axy"] == ["q1.15", "q6.10", "q1.15"]
    assert design.varied(fcas=2).formats == design.formats
    assert interpret(design.reference, inputs)[0].tolist() == [15.25, 0]


def test_what_would_split_or_join_kernels_refuses_fixed_point():
    with pytest.raises(InputError, match="one kernel"):
        streamhw.Chain([saxpy], format="q1.15")
    with pytest.raises(InputError, match="float format"):
        streamhw.distribute(saxpy, fpga={"format": "q1.15"})
