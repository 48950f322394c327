"""Depth, delay and cost follow from the target."""

import gc
import warnings
from dataclasses import replace

import pytest

from streamhw.operators import arithmetic, operator_for
from streamhw.operators.base import FAMILIES, Signature, Target
from streamhw.operators.pipelining import PipelinedOperator
from streamhw.operators.primitives import simulation_models
from streamhw.operators.scalars import FLOAT32, FLOAT64, IntType
from streamhw.rtl.verilog import to_verilog
from streamhw.util.errors import InputError
from streamhw.util.programs import run_program
from tests.operators.cases import operands_for

ADD = Signature("add", (FLOAT32, FLOAT32), FLOAT32)
MUL = replace(ADD, name="mul")
ECP5 = Target("ecp5", 200)
TUNED = replace(ECP5, primitives=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_faster_clock_gives_more_and_shorter_stages_that_fit_it(family):
    timing = FAMILIES[family]
    periods = [timing.register_ns + levels * timing.lut_ns for levels in (20, 10, 5)]
    operators = [operator_for(ADD, Target(family, 1000 / period)) for period in periods]
    assert 0 < operators[0].latency < operators[1].latency < operators[2].latency
    for operator, period in zip(operators, periods, strict=True):
        assert operator.delay_ns + timing.register_ns <= period + 0.01


def test_a_clock_out_of_reach_shows_in_the_delay():
    assert operator_for(MUL, replace(ECP5, mhz=5000)).delay_ns == FAMILIES["ecp5"].dsp_ns


def test_what_fits_a_period_has_no_registers():
    byte = IntType(8, signed=False)
    operator = operator_for(Signature("add", (byte, byte), byte), ECP5)
    assert (operator.latency, operator.cost.ff) == (0, 0)
    assert "clk" not in to_verilog({"adder": operator.create()})


@pytest.mark.parametrize("signature", [ADD, MUL, replace(MUL, constants=(None, 0x4000_0000))])
@pytest.mark.parametrize("stages", [1, 8, 40])
def test_a_fixed_depth_wins_over_the_clock(signature, stages):
    for mhz in (20, 400):
        assert operator_for(signature, Target("virtex5", mhz, stages=stages)).latency == stages


@pytest.mark.parametrize(
    ("family", "single", "double"),
    [("ecp5", 4, 9), ("ice40", 4, 15), ("virtex5", 2, 9), ("series7", 2, 9), ("ultrascale", 2, 8)],
)
def test_products_are_tiled_on_the_familys_blocks(family, single, double):
    wide = Signature("mul", (FLOAT64, FLOAT64), FLOAT64)
    assert operator_for(MUL, Target(family, 50)).cost.dsp == single
    assert operator_for(wide, Target(family, 50)).cost.dsp <= double


@pytest.mark.parametrize("target", [ECP5, TUNED])
def test_dsp_blocks_can_be_traded_for_luts(target):
    costs = [operator_for(MUL, replace(target, dsps_per_multiplier=n)).cost for n in range(5)]
    assert [cost.dsp for cost in costs] == [0, 1, 2, 3, 4]
    assert [cost.lut for cost in costs] == sorted({cost.lut for cost in costs}, reverse=True)


def test_constants_and_squares_are_cheaper():
    general = operator_for(MUL, ECP5).cost
    half, three, square = (
        operator_for(signature, ECP5).cost
        for signature in (
            replace(MUL, constants=(None, 0x3F00_0000)),
            replace(MUL, constants=(0x4040_0000, None)),
            replace(MUL, square=True),
        )
    )
    assert (half.dsp, three.dsp, square.dsp) == (0, 0, 3)
    assert half.lut < general.lut / 2 and max(three.lut, square.lut) < general.lut


def test_asking_for_a_cost_builds_no_hardware():
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert PipelinedOperator(MUL, TUNED, arithmetic.datapath_for(MUL), model=None).cost.lut
        gc.collect()
    assert not caught


def test_an_unknown_family_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"stratix.*ecp5"):
        operator_for(ADD, Target("stratix", 100))


def test_only_the_tuned_form_needs_models_of_primitives():
    for target in (ECP5, Target("series7", 200, primitives=True)):
        assert not simulation_models(to_verilog({"unit": operator_for(MUL, target).create()}))
    models = simulation_models(to_verilog({"unit": operator_for(MUL, TUNED).create()}))
    assert "module MULT18X18D" in models and "CCU2C" not in models


@pytest.mark.parametrize(
    ("name", "target"),
    [("add", ECP5), ("div", ECP5), ("mul", replace(TUNED, mhz=250, dsps_per_multiplier=2))],
)
def test_icarus_agrees_and_no_unknown_bit_outlives_the_latency(name, target, tmp_path):
    operator = operator_for(replace(ADD, name=name), target)
    operands = operands_for(operator.signature, count=60)
    items = [*zip(*operands, strict=True), *[(0, 0)] * operator.latency]
    cycle = 'a = {}; b = {}; #1 $display("%h", y); clk = 1; #1 clk = 0;'
    cycles = "\n".join(cycle.format(f"32'h{a:x}", f"32'h{b:x}") for a, b in items)
    verilog = to_verilog({"unit": operator.create()})
    (tmp_path / "bench.v").write_text(
        f"{verilog}{simulation_models(verilog)}"
        "module bench; reg clk = 0; reg [31:0] a, b; wire [31:0] y;\n"
        "unit unit(.clk(clk), .rst(1'b0), .a(a), .b(b), .y(y));\n"
        f"initial begin\n{cycles}\nend endmodule\n"
    )
    run_program(["iverilog", "-o", "bench.vvp", "bench.v"], tmp_path)
    printed = run_program(["vvp", "bench.vvp"], tmp_path).split()
    assert printed[operator.latency :] == [f"{bits:08x}" for bits in operator.model(*operands)]
