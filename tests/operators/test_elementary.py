"""The transcendental functions: RTL equal to the model, and within the stated error of MPFR."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest

from streamhw.operators import decode, encode, error_ulps, evaluate, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FloatType
from tests.operators.bench import Bench
from tests.operators.cases import directed, elementary_operands, nearest_to_quarter_turns
from tests.operators.oracle import ulp_errors

STANDARD = [FLOAT16, BFLOAT16, FLOAT32, FLOAT64]
ODD_FIELDS = [(2, 1), (2, 5), (3, 2), (3, 12), (5, 2), (6, 17), (4, 40), (15, 48), (18, 9), (2, 61)]


def assert_within_the_stated_error(name, type_, operands, results):
    errors = ulp_errors(name, type_, operands, results)
    worst = [hex(operand[errors.argmax()]) for operand in operands]
    assert errors.max() <= error_ulps(name, type_), (name, worst)


def model(name, type_, *values):
    operands = [encode(np.array(each), type_) for each in values]
    return decode(evaluate(name, (type_,) * len(operands), type_, *operands), type_)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type_", "target", "names"),
    [
        (FLOAT16, Target("ecp5", 200, primitives=True), ("exp", "sin")),
        (FLOAT32, Target("series7", 200), OPERANDS),
        (FLOAT64, Target("ecp5", 100), ("exp", "log")),
        (FloatType(4, 3), Target("ice40", 30, dsps_per_multiplier=0), OPERANDS),
        pytest.param(
            FLOAT16, Target("ecp5", 200, primitives=True), OPERANDS, marks=pytest.mark.long
        ),
        pytest.param(FLOAT64, Target("ecp5", 100), OPERANDS, marks=pytest.mark.long),
        pytest.param(
            FloatType(5, 6, False), Target("ultrascale", 500), OPERANDS, marks=pytest.mark.long
        ),
    ],
    ids=[
        "binary16",
        "binary32",
        "binary64",
        "e4m3",
        "all-of-binary16",
        "all-of-binary64",
        "flushing",
    ],
)
def test_hardware_equals_the_model_and_is_within_the_stated_error(type_, target, names):
    operators = [
        operator_for(Signature(name, (type_,) * OPERANDS[name], type_), target) for name in names
    ]
    bench = Bench(operators)
    for name, operator in zip(names, operators, strict=True):
        operands = elementary_operands(np.random.default_rng(0), name, type_, 5000)
        assert_within_the_stated_error(name, type_, operands, bench.check(operator, *operands))


@pytest.mark.long
@pytest.mark.parametrize("subnormals", [True, False])
@pytest.mark.parametrize("fields", [(8, 7), (8, 23), *ODD_FIELDS], ids=str)
def test_odd_formats_are_within_the_stated_error(fields, subnormals):
    type_ = FloatType(*fields, subnormals)
    for name in OPERANDS:
        operands = elementary_operands(np.random.default_rng(0), name, type_, 5000)
        results = evaluate(name, (type_,) * len(operands), type_, *operands)
        assert_within_the_stated_error(name, type_, operands, results)


@pytest.mark.parametrize("type_", STANDARD, ids=str)
def test_results_that_users_expect_to_be_exact_are(type_):
    exponents = np.arange(1 - type_.bias - type_.fraction, type_.bias + 1)
    powers = np.ldexp(1.0, exponents)
    assert np.array_equal(model("exp2", type_, exponents), powers)
    assert np.array_equal(model("log2", type_, powers), exponents)
    tiny = powers[exponents < -type_.fraction - 5]
    for small in (tiny, -tiny, np.zeros(1)):
        for name in ("sin", "tanh", "arctan", "expm1", "log1p"):
            assert np.array_equal(model(name, type_, small), small), name
        assert np.all(model("cos", type_, small) == 1)
        assert np.all(model("exp", type_, small) == 1)
    assert list(model("sin", type_, [np.pi / 2, -np.pi / 2])) == [1, -1]
    assert list(model("expm1", type_, [-50, -1000])) == [-1, -1]
    assert list(model("tanh", type_, [20, 30, -1000])) == [1, 1, -1]


@pytest.mark.parametrize("type_", STANDARD, ids=str)
def test_results_stay_in_the_functions_ranges(type_):
    near = np.geomspace(1e-18, 0.1, 3000) * [[-1], [1]]
    assert model("cos", type_, near).max() == 1
    assert model("sin", type_, np.pi / 2 + near).max() == 1
    assert model("tanh", type_, np.linspace(2, 40, 6000)).max() == 1
    assert model("exp", type_, near[0]).max() == 1
    assert model("exp", type_, near[1]).min() == 1


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("type_", [FLOAT32, FLOAT64], ids=str)
def test_sin_and_cos_hold_nearest_to_the_multiples_of_a_quarter_turn(name, type_):
    hardest = nearest_to_quarter_turns(type_, range(type_.bias, 2 * type_.bias + 1))
    assert_within_the_stated_error(name, type_, [hardest], evaluate(name, (type_,), type_, hardest))


def test_a_format_whose_table_would_be_too_large_is_refused():
    type_ = FloatType(19, 9)
    with pytest.raises(NotImplementedError, match="at most 18 exponent bits"):
        model("sin", type_, 1.0)


def test_the_hardest_binary64_argument():
    x = 6381956970095103 * 2.0**797
    with mpmath.workprec(1200):
        assert model("cos", FLOAT64, x) == pytest.approx(float(mpmath.cos(x)), rel=3e-16, abs=0)


@pytest.mark.parametrize("type_", STANDARD, ids=str)
def test_a_power_that_the_format_holds_is_exact(type_):
    pairs = [(x, n) for x in range(-40, 41) for n in range(54) if abs(x**n) < 2 << type_.fraction]
    assert list(model("power", type_, *zip(*pairs, strict=True))) == [x**n for x, n in pairs]
    any_ = decode(directed(np.random.default_rng(0), type_, 2000), type_)
    np.testing.assert_array_equal(model("power", type_, any_, 1), any_)
    roots = np.arange(16.0)
    assert np.array_equal(model("power", type_, roots**2, 0.5), roots)


@pytest.mark.long
def test_a_constant_operand_of_a_power_saves_hardware_and_changes_no_bit():
    general, target = Signature("power", (FLOAT32,) * 2, FLOAT32), Target("ecp5", 100)
    ten = int(encode(10.0, FLOAT32))
    of_ten, to_ten = (
        operator_for(replace(general, constants=each), target)
        for each in [(ten, None), (None, ten)]
    )
    assert of_ten.cost.dsp < operator_for(general, target).cost.dsp / 2
    other = directed(np.random.default_rng(0), FLOAT32, 2000)
    bench, tens = Bench([of_ten, to_ten]), np.full_like(other, ten)
    for operator, operands in (of_ten, [tens, other]), (to_ten, [other, tens]):
        assert_within_the_stated_error("power", FLOAT32, operands, bench.check(operator, *operands))
