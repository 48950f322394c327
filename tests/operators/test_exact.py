"""The exact floating-point operators' RTL against their models, over formats and targets."""

import random
from dataclasses import replace

import numpy as np
import pytest

from streamhw.operators import encode, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.elementary import NAMES
from streamhw.operators.scalars import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, FloatType, IntType
from tests.operators.bench import Bench
from tests.operators.cases import every, exact_signatures, operands_for

TARGET = Target("ecp5", 150)


def check_all(operators, *count):
    bench = Bench(operators)
    for operator in operators:
        bench.check(operator, *operands_for(operator.signature, *count))


def with_constant(name, value, at, type_=FLOAT32):
    constants = [None, None]
    constants[at] = int(encode(np.array(value), type_))
    result = BOOL if name in ("lt", "le", "eq", "ne") else type_
    return operator_for(Signature(name, (type_, type_), result, tuple(constants)), TARGET)


@pytest.mark.slow
def test_hardware_equals_the_model_in_wide_and_tiny_formats():
    designs = [
        (FLOAT64, Target("ecp5", 280)),
        (FloatType(8, 23, subnormals=False), Target("series7", 200)),
        (FloatType(2, 3), Target("ice40", 40)),
    ]
    check_all([operator_for(s, target) for t, target in designs for s in exact_signatures(t)])


def test_constant_operands_change_no_result():
    operators = [
        with_constant(name, value, at)
        for name in ("lt", "le", "eq", "max", "fmin")
        for value, at in [(0.0, 1), (-0.0, 0), (-1.5, 1), (np.inf, 0), (np.nan, 1)]
    ]
    scalings = [
        Signature("ldexp", (FLOAT32, INT64), FLOAT32, (None, -130 % 2**64)),
        Signature("ldexp", (FLOAT32, IntType(32, False)), FLOAT32, (0x3F800000, None)),
    ]
    check_all(operators + [operator_for(signature, TARGET) for signature in scalings])


@pytest.mark.slow
def test_operands_that_are_all_constant_or_repeated_change_no_result():
    type_, rng = FloatType(4, 3), random.Random(0)
    names = [Signature(name, (type_,), type_) for name in NAMES]
    signatures = [*exact_signatures(type_), *names, Signature("fmod", (type_, type_), type_)]
    known = [
        replace(s, constants=tuple(rng.getrandbits(operand.width) for operand in s.operands))
        for s in signatures
    ]
    repeated = [replace(s, square=True) for s in signatures if s.operands == (type_, type_)]
    check_all([operator_for(signature, TARGET) for signature in known + repeated])


@pytest.mark.long
@pytest.mark.parametrize("subnormals", [True, False])
@pytest.mark.parametrize("fields", [(2, 1), (2, 5), (3, 4), (5, 2), (8, 7), (4, 40), (15, 48)])
def test_hardware_equals_the_model_in_odd_formats(fields, subnormals):
    check_all([operator_for(s, TARGET) for s in exact_signatures(FloatType(*fields, subnormals))])


@pytest.mark.parametrize("name", ["lt", "eq", "max", "neg", "select"])
def test_cheap_operators_take_no_cycle(name):
    (signature,) = [s for s in exact_signatures(FLOAT32) if s.name == name]
    assert operator_for(signature, Target("ecp5", 100)).latency == 0


def fmod(type_, divisor=None):
    constants = () if divisor is None else (None, int(encode(np.array(divisor), type_)))
    return operator_for(Signature("fmod", (type_, type_), type_, constants), Target("ecp5", 100))


@pytest.mark.slow
def test_remainders_are_exact_for_any_exponents():
    flushing = FloatType(8, 23, subnormals=False)
    check_all(
        [fmod(FLOAT16), fmod(flushing, 360), fmod(FLOAT32, 1), fmod(FLOAT64, 2 * np.pi)], 20_000
    )


@pytest.mark.slow
def test_every_dividend_of_a_constant_divisor():
    divisors = [0, np.inf, np.nan, 0.25, -0.1, 3, 1.999, 65504, 6e-8, 3e-7]
    operators = [fmod(FLOAT16, divisor) for divisor in divisors]
    bench, (dividends,) = Bench(operators), every(FLOAT16)
    for operator in operators:
        bench.check(operator, dividends, dividends)


@pytest.mark.long
def test_binary32_and_odd_formats_with_any_divisor():
    check_all([fmod(type_) for type_ in (FLOAT32, FloatType(2, 5), FloatType(3, 2, False))], 20_000)


def test_a_varying_binary64_divisor_is_refused_with_a_way_out():
    with pytest.raises(NotImplementedError, match="make the divisor a constant"):
        fmod(FLOAT64)
