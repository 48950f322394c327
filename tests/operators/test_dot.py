"""The fused dot product: its model against exact arithmetic, and its RTL against the model."""

from dataclasses import replace

import numpy as np
import pytest

from streamhw.operators import decode, encode, evaluate, operator_for, supports
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FloatType
from tests.operators.bench import Bench
from tests.operators.cases import directed_operands, every, operands_for
from tests.operators.oracle import dot_errors

TUNED = Target("ecp5", 200, primitives=True)
SERIES7 = Target("series7", 150)
INF, NAN = np.inf, np.nan


def flushing(type_):
    return replace(type_, subnormals=False)


def dot(type_, terms, constants=(), square=False):
    constants = tuple(None if c is None else int(encode(c, type_)) for c in constants)
    return Signature("dot", (type_,) * (2 * terms), type_, constants, square)


def model(type_, operands):
    return evaluate("dot", (type_,) * len(operands), type_, *operands)


def of_numbers(*numbers, type_=FLOAT32):
    return float(decode(model(type_, [encode(each, type_) for each in numbers]), type_))


FORMATS = [FLOAT32, FLOAT64, FLOAT16, BFLOAT16, FloatType(2, 20), FloatType(6, 1), FloatType(9, 40)]


@pytest.mark.parametrize("count", [150, pytest.param(20_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("type_", [*FORMATS, flushing(FLOAT32)], ids=str)
def test_the_error_is_within_the_bound_of_rounded_operations(type_, count):
    for terms in (2, 3, 8):
        random = np.random.default_rng(terms)
        operands = directed_operands(random, "dot", (type_,) * (2 * terms), count)
        assert dot_errors(type_, operands, model(type_, operands)).max() <= 1


@pytest.mark.long
@pytest.mark.parametrize(
    "type_", [FloatType(2, 2), FloatType(3, 1), flushing(FloatType(2, 2))], ids=str
)
def test_every_pair_of_products_of_a_tiny_format_is_within_the_bound(type_):
    operands = every(*[type_] * 4)
    assert dot_errors(type_, operands, model(type_, operands)).max() <= 1


def test_the_bound_catches_a_result_that_is_a_few_places_off():
    operands = [encode(np.array([number]), FLOAT32) for number in (1.5, 1.25, 0.1, 0.3)]
    right = model(FLOAT32, operands)
    assert dot_errors(FLOAT32, operands, right) < 1 < dot_errors(FLOAT32, operands, right + 3)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((1000, 1001, -1001, 999), 1001),
        ((1e38, 0, 1e-20, 2), 2e-20),
        ((2.0**-149, 2.0**100, 2.0**-70, 1), 2.0**-49 + 2.0**-70),
        ((2.0**-149, 1, 2.0**-75, 2.0**-74), 2.0**-148),
        ((1e30, 1e30, -1e30, 1e30), 0),
        ((3e38, 1, 3e38, 1), INF),
        ((INF, 2.0**-149, -1e30, 1e30), INF),
        ((INF, -1, 1, 1), -INF),
        ((INF, 1, 1, -INF), NAN),
        ((INF, 0, 1, 1), NAN),
        ((0, NAN, INF, 1), NAN),
    ],
)
def test_cancellation_zeros_subnormals_and_specials(numbers, expected):
    np.testing.assert_equal(of_numbers(*numbers), float(np.float32(expected)))


def test_an_exact_zero_is_negative_only_for_two_negative_terms():
    zeros = [(-1, 0, 0, -1), (-1, 0, 0, 1), (-1, 1, 1, 1), (-1, 0, 0, -1, -1, 0)]
    assert [np.signbit(of_numbers(*each)) for each in zeros] == [True, False, False, False]


def test_small_whole_numbers_and_a_lone_term_are_exact():
    random = np.random.default_rng(0)
    whole = random.integers(-1000, 1000, (16, 2000)).astype(float)
    found = decode(model(FLOAT32, list(encode(whole, FLOAT32))), FLOAT32)
    assert (found == (whole[::2] * whole[1::2]).sum(axis=0)).all()
    x = random.integers(1, FLOAT32.infinity, 2000).astype(np.uint64)
    assert (model(FLOAT32, [x, FLOAT32.one, x[::-1], 0]) == x).all()


def test_a_format_too_wide_for_the_model_has_none():
    assert not supports("dot", (FloatType(2, 61),) * 4, FloatType(2, 61))


QUICK = [
    (dot(FLOAT32, 4), TUNED),
    (dot(flushing(FLOAT32), 3), SERIES7),
    (dot(FloatType(2, 5), 2), TUNED),
    (dot(FloatType(4, 3), 7), Target("ice40", 60)),
    (dot(FLOAT16, 3, (None, 0, None, -0.5, None, 0.1)), TUNED),
    (dot(FLOAT16, 2, square=True), SERIES7),
]
TARGETS = [TUNED, replace(TUNED, mhz=300), Target("ecp5", 100), Target("ultrascale", 600)]
THOROUGH = {
    "formats": [(dot(t, 3), TUNED) for each in FORMATS for t in (each, flushing(each))],
    "sizes": [(dot(BFLOAT16, n), target) for n in range(1, 9) for target in (TUNED, SERIES7)],
    "targets": [(dot(type_, 4), target) for type_ in (FLOAT32, FLOAT64) for target in TARGETS],
    "constants": [
        (dot(FloatType(4, 3), 2, (None, a, None, b)), TUNED)
        for a in (0, 1, -(2.0**-9), INF, NAN)
        for b in (-0.0, 3, INF)
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [pytest.param(QUICK, id="quick")]
    + [pytest.param(cases, id=name, marks=pytest.mark.long) for name, cases in THOROUGH.items()],
)
def test_rtl_gives_the_models_bits(cases):
    operators = [operator_for(*case) for case in cases]
    bench = Bench(operators, optimise="-O0")
    for operator in operators:
        bench.check(operator, *operands_for(operator.signature, count=10_000))


@pytest.mark.long
@pytest.mark.parametrize(
    "type_", [FloatType(2, 2), FloatType(3, 2), flushing(FloatType(3, 2))], ids=str
)
def test_rtl_gives_the_models_bits_for_every_pair_of_products(type_):
    operator = operator_for(dot(type_, 2), TUNED)
    Bench([operator], optimise="-O2").check(operator, *every(*[type_] * 4))
