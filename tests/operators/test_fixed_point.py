"""The integer root and quotient, and the conversions of fixed-point ports."""

import math
from fractions import Fraction

import numpy as np
import pytest

from streamhw.operators import decode, encode, evaluate, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FixedType,
    IntType,
    all_ones,
    signed_values,
)
from tests.operators.bench import Bench

INWARD = [
    (FLOAT32, FixedType(16, True, 15)),
    (FLOAT64, FixedType(32, True, 16)),
    (FLOAT16, FixedType(32, True, 31)),
    (FLOAT16, FixedType(24, True, 2)),
    (BFLOAT16, FixedType(8, True, -5)),
    (FLOAT32, FixedType(2, True, 1)),
]
OUTWARD = [
    (FixedType(20, True, 15), FLOAT32),
    (FixedType(64, True, 31), FLOAT32),
    (FixedType(48, True, 15), FLOAT64),
    (FixedType(40, False, 30), FLOAT16),
    (FixedType(12, True, -9), FLOAT16),
    (FixedType(1, False, 3), BFLOAT16),
]
ROOTS = [IntType(64, False), IntType(33, False), IntType(9, True), IntType(1, False)]
QUOTIENTS = [
    Signature("quotient", (IntType(a, False), IntType(b, b == 7)), IntType(result, False))
    for a, b, result in [(32, 16, 18), (64, 33, 40), (20, 7, 3), (6, 12, 9), (8, 8, 8), (12, 20, 4)]
]


def floats_near(fixed, type_):
    random = np.random.default_rng(0)
    quarters = random.integers(8 * fixed.min, 8 * fixed.max, 600) >> random.integers(0, 30, 600)
    ends = 4 * np.array([fixed.min, 0, fixed.max])[:, None] + np.arange(-6, 7)
    near = encode(np.ldexp(np.append(quarters, ends).astype(float), -fixed.point - 2), type_)
    special = [0, 1, type_.sign_bit, type_.nan, type_.infinity, type_.infinity | type_.sign_bit]
    anything = random.integers(all_ones(type_), size=300, dtype=np.uint64)
    return np.concatenate([near, np.array(special, np.uint64), anything])


def integers_of(type_):
    random = np.random.default_rng(0)
    bits = random.integers(all_ones(type_), size=600, dtype=np.uint64, endpoint=True)
    bits[:400] >>= random.integers(type_.width, size=400, dtype=np.uint64)
    squares = (bits[:200] >> np.uint64(32)) ** 2
    ends = np.array([0, all_ones(type_), 1 << type_.width - 1], np.uint64)
    return np.concatenate([bits, squares, squares - 1, ends]) & np.uint64(all_ones(type_))


def pairs_of(signature):
    a, b = map(integers_of, signature.operands)
    return a, np.random.default_rng(1).permutation(b)


@pytest.mark.parametrize(("source", "fixed"), INWARD, ids=str)
def test_a_float_rounds_to_even_and_saturates(source, fixed):
    bits = floats_near(fixed, source)
    got = signed_values(evaluate("convert", (source,), fixed, bits), fixed)
    for value, raw in zip(decode(bits, source).tolist(), got.tolist(), strict=True):
        exact = (
            round(Fraction(value) * Fraction(2) ** fixed.point) if math.isfinite(value) else value
        )
        assert raw == (0 if math.isnan(value) else min(max(exact, fixed.min), fixed.max))


@pytest.mark.parametrize(("fixed", "result"), OUTWARD, ids=str)
def test_a_result_is_rounded_once_to_its_float(fixed, result):
    bits = integers_of(fixed)
    got = evaluate("convert", (fixed,), result, bits)
    nearby = (
        decode(each & np.uint64(all_ones(result)), result) for each in (got, got + 1, got - 1)
    )
    for raw, value, *others in zip(signed_values(bits, fixed).tolist(), *nearby, strict=True):
        exact = raw / Fraction(2) ** fixed.point
        if math.isinf(value):
            assert abs(exact) >= 65520
        else:
            gaps = [abs(Fraction(v) - exact) for v in (value, *others) if math.isfinite(v)]
            assert gaps[0] == min(gaps)


@pytest.mark.parametrize("type_", ROOTS, ids=str)
def test_the_root_is_rounded_down(type_):
    bits = integers_of(type_)
    got = evaluate("isqrt", (type_,), IntType(32, False), bits)
    assert got.tolist() == [math.isqrt(abs(v)) for v in signed_values(bits, type_).tolist()]


@pytest.mark.parametrize("signature", QUOTIENTS, ids=str)
def test_a_quotient_saturates(signature):
    types, most, operands = signature.operands, signature.result.max, pairs_of(signature)
    got = evaluate("quotient", types, signature.result, *operands)
    a, b = (signed_values(*each).tolist() for each in zip(operands, types, strict=True))
    assert got.tolist() == [
        min(abs(x) // abs(y), most) if y else most for x, y in zip(a, b, strict=True)
    ]


@pytest.mark.slow
def test_the_hardware_gives_the_models_bits():
    cases = [(Signature("convert", (a,), b), floats_near(b, a)) for a, b in INWARD]
    cases += [(Signature("convert", (a,), b), integers_of(a)) for a, b in OUTWARD]
    cases += [(Signature("isqrt", (a,), IntType(32, False)), integers_of(a)) for a in ROOTS]
    cases += [(signature, *pairs_of(signature)) for signature in QUOTIENTS]
    operators = [operator_for(signature, Target("ecp5", 150)) for signature, *_ in cases]
    bench = Bench(operators)
    for operator, (_, *operands) in zip(operators, cases, strict=True):
        bench.check(operator, *operands)
