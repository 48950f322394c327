"""The models in formats too wide to exhaust, and the catalogue around them."""

import subprocess
import sys

import numpy as np
import pytest

from streamhw.operators import decode, encode, evaluate, identity, operator_for, supports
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
    is_nan,
)
from tests.operators.bench import assert_same
from tests.operators.cases import (
    MOVES,
    arithmetic_signatures,
    directed,
    exact_signatures,
    operands_for,
)
from tests.operators.oracle import expected

#: Each way in which the models compute, and the widest format that takes the way through float64.
FORMATS = [
    FLOAT16,
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    FloatType(8, 23, subnormals=False),
    FloatType(11, 52, subnormals=False),
    FloatType(9, 24),
    FloatType(2, 61),
    FloatType(15, 48),
    FloatType(2, 2),
]
INTEGERS = [
    BOOL,
    IntType(7, True),
    IntType(32, False),
    IntType(53, True),
    IntType(64, False),
    INT64,
]


def check(signature, count):
    operands = operands_for(signature, count)
    results = evaluate(signature.name, signature.operands, signature.result, *operands)
    assert_same(signature, operands, results, expected(signature, *operands))


@pytest.mark.parametrize("type_", FORMATS, ids=str)
def test_models_give_mpfrs_results(type_):
    for signature in [*arithmetic_signatures(type_), *exact_signatures(type_)]:
        if signature.name not in MOVES and (type_.width != 16 or len(signature.operands) > 1):
            check(signature, 2000)


@pytest.mark.parametrize("type_", FORMATS[2:], ids=str)
def test_conversions_round_once(type_):
    for other in [*FORMATS[2:], *INTEGERS]:
        if other != type_:
            check(Signature("convert", (type_,), other), 500)
    for other in INTEGERS:
        check(Signature("convert", (other,), type_), 500)


def test_flushing_looks_at_the_result_before_it_is_rounded():
    below_one, smallest_normal = 0x3F7FFFFF, 0x00800000
    for type_, product in [(FLOAT32, smallest_normal), (FloatType(8, 23, subnormals=False), 0)]:
        assert evaluate("mul", (type_, type_), type_, below_one, smallest_normal) == product


@pytest.mark.parametrize("type_", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64, FloatType(6, 30)], ids=str)
def test_decoding_and_encoding_give_the_same_bits_back(type_):
    bits = directed(np.random.default_rng(0), type_, 3000).reshape(3, -1)
    wanted = np.where(is_nan(bits, type_), np.uint64(type_.nan), bits)
    assert np.array_equal(encode(decode(bits, type_), type_), wanted)


@pytest.mark.parametrize(
    ("names", "type_"),
    [
        ("add mul min max fmin fmax", FLOAT32),
        ("add mul min max and or xor", IntType(13, signed=True)),
        ("add mul min max and or xor", IntType(64, signed=False)),
    ],
)
def test_an_identity_leaves_every_number_as_it_is(names, type_):
    bits = directed(np.random.default_rng(0), type_, 3000)
    bits = bits[~is_nan(bits, type_)]
    for name in names.split():
        results = evaluate(name, (type_, type_), type_, bits, np.uint64(identity(name, type_)))
        assert np.array_equal(results, bits), name


def test_operands_broadcast_and_may_be_empty():
    column, row = np.arange(3, dtype=np.uint64)[:, None], np.arange(40_000, dtype=np.uint64)
    assert np.array_equal(evaluate("add", (INT64, INT64), INT64, column, row), column + row)
    assert evaluate("exp", (FLOAT32,), FLOAT32, column[:0]).shape == (0, 1)


@pytest.mark.parametrize(
    "kind",
    [
        ("gamma", (FLOAT32,), FLOAT32),
        ("add", (FLOAT32, FLOAT64), FLOAT64),
        ("add", (FLOAT32,), FLOAT32),
        ("and", (FLOAT32, FLOAT32), FLOAT32),
        ("exp", (INT64,), INT64),
        ("bitcast", (FLOAT32,), INT64),
        ("neg", (FloatType(15, 112),), FloatType(15, 112)),
    ],
)
def test_what_does_not_exist_is_refused_by_name(kind):
    assert not supports(*kind)
    with pytest.raises(NotImplementedError, match=kind[0]):
        operator_for(Signature(*kind), Target("ecp5", 100))


def test_the_models_do_not_load_amaranth():
    program = (
        "import sys; from streamhw.operators import evaluate;"
        "from streamhw.operators.scalars import FLOAT16;"
        "evaluate('exp', [FLOAT16], FLOAT16, 0); sys.exit('amaranth' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", program]) == 0
