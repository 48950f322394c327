"""Integer operators' RTL and models against Python's integers and NumPy."""

import random

import numpy as np
import pytest

from streamhw.operators import evaluate, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import (
    BOOL,
    INT64,
    IntType,
    all_ones,
    from_bits,
    scalar_type,
    to_bits,
)
from tests.operators.bench import Bench, as_declared, assert_same
from tests.operators.cases import directed_operands, operands_for
from tests.operators.oracle import expected

I8, U8, I32 = IntType(8, True), IntType(8, False), IntType(32, True)
NUMPY = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "not": np.invert,
    "popcount": np.bitwise_count,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
ARITY = {**{name: function.nin for name, function in NUMPY.items()}, "convert": 1, "select": 3}
COMPARISONS = ("lt", "le", "eq", "ne")
TARGET = Target("ecp5", 150)


def uniform(name, type_, **known):
    return Signature(name, (type_,) * ARITY[name], BOOL if name in COMPARISONS else type_, **known)


def mixed(name, rng):
    """Unrelated types, as narrowing leaves them, and often a constant operand."""

    def any_type():
        return IntType(rng.choice([1, 2, 3, 5, 8, 13, 19, 33, 64]), rng.random() < 0.5)

    def any_constant(type_):
        value = rng.choice([0, 1, -1, 2, 3, -7, 10, 16, -4, 255, type_.min, rng.getrandbits(64)])
        return value & all_ones(type_)

    types = [any_type() for _ in range(ARITY[name])]
    if name == "select":
        types[0] = BOOL
    constants = [None] * len(types)
    if len(types) > 1 and rng.random() < 0.6:
        at = rng.choice([0, -1, -1])
        constants[at] = any_constant(types[at])
    result = BOOL if name in COMPARISONS else any_type()
    return Signature(name, tuple(types), result, tuple(constants))


def mixed_operators(seed, each):
    rng = random.Random(seed)
    targets = [
        TARGET,
        Target("ecp5", 300, primitives=True),
        Target("series7", 250),
        Target("ice40", 30),
    ]
    signatures = [mixed(name, rng) for name in ARITY for _ in range(each)]
    return [operator_for(signature, rng.choice(targets)) for signature in signatures]


def by_constant(name, value, type_=I32):
    signature = uniform(name, type_, constants=(None, value & all_ones(type_)))
    return operator_for(signature, TARGET)


def check(bench, operator, count):
    operands = as_declared(operator.signature, operands_for(operator.signature, count))
    results = bench.check(operator, *operands)
    assert_same(operator.module_name, operands, results, expected(operator.signature, *operands))


def check_all(operators, count=1000):
    bench = Bench(operators)
    for operator in operators:
        check(bench, operator, count)


@pytest.mark.slow
def test_every_pair_of_bytes_gives_pythons_result():
    check_all([operator_for(uniform(name, t), TARGET) for name in NUMPY for t in (I8, U8)])


def test_mixed_types_and_constants_give_the_exact_result_wrapped():
    divisions = [by_constant(name, d) for name in ("floordiv", "mod") for d in (0, 7, -10, 8, -1)]
    square = operator_for(uniform("mul", I32, square=True), TARGET)
    tiny = Signature("floordiv", (IntType(2, True), I32), I32, (None, 1_000_003))
    check_all([*mixed_operators(seed=0, each=3), *divisions, square, operator_for(tiny, TARGET)])


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 9))
def test_many_more_mixed_types_and_constants(seed):
    check_all(mixed_operators(seed, each=6))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
@pytest.mark.parametrize("name", NUMPY)
def test_models_give_numpys_result(name, dtype):
    signature = uniform(name, scalar_type(dtype))
    operands = directed_operands(np.random.default_rng(0), name, signature.operands, 3000)
    with np.errstate(all="ignore"):
        wanted = to_bits(NUMPY[name](*(from_bits(bits, dtype) for bits in operands)))
    assert_same(
        name, operands, evaluate(name, signature.operands, signature.result, *operands), wanted
    )


@pytest.mark.parametrize(
    ("name", "value"), [("shl", 5), ("shr", 5), ("mul", 64), ("floordiv", 64), ("mod", 64)]
)
def test_powers_of_two_are_wiring(name, value):
    operator = by_constant(name, value, INT64)
    assert (operator.latency, operator.delay_ns, operator.cost.lut) == (0, 0, 0)


def test_dividing_by_a_constant_is_far_smaller_than_dividing():
    general = operator_for(uniform("floordiv", I32), TARGET)
    assert by_constant("floordiv", 10).cost.lut < general.cost.lut / 5
