"""The arithmetic operators' RTL against their models, across formats, targets and cheaper forms."""

from dataclasses import replace

import numpy as np
import pytest

from streamhw.operators import encode, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    FloatType,
    IntType,
)
from tests.operators.bench import Bench, as_declared
from tests.operators.cases import operands_for

ARITY = {"add": 2, "sub": 2, "mul": 2, "fma": 3, "div": 2, "sqrt": 1}
ECP5 = Target("ecp5", 200)
TUNED = replace(ECP5, primitives=True)
SERIES7 = Target("series7", 150)


def flushing(type_):
    return replace(type_, subnormals=False)


def arithmetic(name, type_, constants=(), square=False):
    constants = tuple(None if c is None else int(encode(c, type_)) for c in constants)
    return Signature(name, (type_,) * ARITY[name], type_, constants, square)


def convert(source, result):
    return Signature("convert", (source,), result)


def both(*types):
    return [variant for type_ in types for variant in (type_, flushing(type_))]


def everything_in(types, target):
    return [(arithmetic(name, type_), target) for type_ in types for name in ARITY]


def conversions_among(floats, integers, target):
    pairs = [(a, b) for a in floats for b in floats if a != b]
    pairs += [(a, b) for a in integers for b in floats]
    pairs += [(a, b) for a in floats for b in integers if b != BOOL]
    return [(convert(*pair), target) for pair in pairs]


def cheaper_forms(type_, target, numbers):
    forms = [arithmetic("mul", type_, square=True), arithmetic("fma", type_, square=True)]
    for number in numbers:
        forms += [arithmetic(name, type_, (None, number)) for name in ("add", "mul", "div")]
        forms += [arithmetic(name, type_, (number, None)) for name in ("sub", "mul", "div")]
    return [(form, target) for form in forms]


NUMBERS = [0.0, -0.0, 1.0, 2.0, -0.5, 8.0, 0.125, 3.0, -0.1, 2.0**-7, 128.0, 1e300, float("nan")]
ODD_FORMATS = both(FloatType(2, 5), FloatType(6, 1), FloatType(2, 1), FloatType(3, 12))
QUICK = {
    "binary32": everything_in(both(FLOAT32), ECP5),
    "formats": everything_in([FloatType(2, 5), FloatType(6, 1, False)], SERIES7)
    + [(arithmetic(name, FLOAT64), SERIES7) for name in ("add", "mul")],
    "targets": [
        (arithmetic(name, FLOAT32), target)
        for name in ("add", "mul")
        for target in (Target("virtex5", 100, stages=8), Target("ice40", 90))
    ]
    + [
        (arithmetic("mul", FLOAT32), target)
        for target in (
            replace(ECP5, dsps_per_multiplier=1),
            replace(TUNED, mhz=120),
            replace(TUNED, mhz=250, dsps_per_multiplier=2),
        )
    ],
    "conversions": conversions_among(
        [FLOAT32, FLOAT16, flushing(BFLOAT16)], [INT64, IntType(8, False)], ECP5
    ),
    "signed tiles": [
        (Signature("mul", (IntType(a, True), IntType(b, signed)), INT64), target)
        for a, b, signed in [(18, 18, True), (37, 20, False), (5, 24, False)]
        for target in (TUNED, replace(TUNED, dsps_per_multiplier=1))
    ],
    "cheaper forms": cheaper_forms(FloatType(4, 3), ECP5, [2.0, -0.125, 3.0])
    + [(arithmetic("mul", FLOAT32, (None, number)), ECP5) for number in (0.5, 4.0, 3.0, 0.1)]
    + [(arithmetic("mul", FLOAT32, square=True), ECP5)],
}
THOROUGH = {
    "odd formats": everything_in(ODD_FORMATS, ECP5),
    "wide formats": everything_in([*both(FLOAT64), FloatType(15, 48), FloatType(3, 60)], ECP5),
    "fast clock": everything_in(both(FLOAT32), Target("ultrascale", 900)),
    "slow clock": everything_in(both(FLOAT32, BFLOAT16), Target("virtex4", 5)),
    "small conversions": conversions_among(
        both(FloatType(2, 5), FloatType(4, 3), FloatType(6, 1)),
        [BOOL, IntType(1, True), IntType(2, True), IntType(5, False), IntType(12, True)],
        SERIES7,
    ),
    "wide conversions": conversions_among(
        both(FLOAT32, FLOAT64, BFLOAT16), [INT64, IntType(64, False), IntType(32, True)], ECP5
    ),
    **{
        f"cheaper forms of {type_}": cheaper_forms(type_, ECP5, NUMBERS)
        for type_ in (FloatType(2, 5), FloatType(4, 3, False), FLOAT16)
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [pytest.param(cases, id=name) for name, cases in QUICK.items()]
    + [pytest.param(cases, id=name, marks=pytest.mark.long) for name, cases in THOROUGH.items()],
)
def test_rtl_gives_the_models_bits(cases):
    operators = [operator_for(*case) for case in cases]
    bench = Bench(operators, optimise="-O0")
    for operator in operators:
        operands = as_declared(operator.signature, operands_for(operator.signature, count=10_000))
        bench.check(operator, *np.unique(operands, axis=1))
