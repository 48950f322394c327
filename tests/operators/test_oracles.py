"""Every floating-point operator's RTL against MPFR and NumPy, on all inputs of small formats."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from streamhw.operators import operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOAT_FORMATS,
    INT64,
    FloatType,
    IntType,
    from_bits,
    is_nan,
    to_bits,
)
from tests.operators.bench import Bench, assert_same
from tests.operators.cases import MOVES, arithmetic_signatures, every, exact_signatures
from tests.operators.oracle import expected

E4M3, E3M2 = FloatType(4, 3), FloatType(3, 2)
I16, U8 = IntType(16, signed=True), IntType(8, signed=False)
TARGET = Target("ecp5", 150)
DTYPES = {E4M3: ml_dtypes.float8_e4m3} | {type_: name for name, type_ in FLOAT_FORMATS.items()}

NUMPY = {
    **{name: getattr(np, name) for name in "add sqrt abs sign floor ceil trunc rint".split()},
    **{name: getattr(np, name) for name in "copysign isnan isinf isfinite signbit".split()},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "frexp_fraction": lambda x: np.frexp(x)[0],
    "fmod": np.fmod,
    "select": np.where,
}


def flushing(type_):
    return replace(type_, subnormals=False)


def all_of(type_):
    return [
        *arithmetic_signatures(type_),
        *exact_signatures(type_),
        Signature("fmod", (type_, type_), type_),
    ]


WIDE = [(32, True), (32, False), (64, False)]
SIGNATURES = [
    *(s for s in all_of(E4M3) if s.name != "fma"),
    *(s for s in all_of(flushing(E4M3)) if s.name not in ("fma", *MOVES)),
    *(Signature("fma", (type_,) * 3, type_) for type_ in (E3M2, flushing(E3M2))),
    *(s for s in all_of(FLOAT16) if len(s.operands) == 1),
    *(
        Signature("convert", (FLOAT16,), result)
        for result in (E4M3, flushing(E4M3), BFLOAT16, FLOAT32, FLOAT64, U8, I16, INT64)
    ),
    *(Signature("convert", (FLOAT16,), IntType(*each)) for each in WIDE),
    *(Signature("convert", (I16,), result) for result in (E4M3, FLOAT16, BFLOAT16, FLOAT32)),
]


def dtype_of(type_):
    if isinstance(type_, FloatType):
        return DTYPES[type_]
    return bool if type_.width == 1 else f"{'i' if type_.signed else 'u'}{type_.width // 8}"


def numpy_result(signature, operands):
    """None where NumPy has no such dtype, or leaves the result to the platform."""
    name, types, result = signature.name, signature.operands, signature.result
    if any(isinstance(type_, FloatType) and type_ not in DTYPES for type_ in (*types, result)):
        return None
    arrays = list(map(from_bits, operands, map(dtype_of, types)))
    with np.errstate(all="ignore"):
        if name == "convert":
            return to_bits(arrays[0].astype(dtype_of(result)))
        # ml_dtypes gives -0.0 for sign(-0.0), where NumPy gives 0.0.
        if name in NUMPY and (name, result) != ("sign", E4M3):
            return to_bits(NUMPY[name](*arrays))
    return None


@pytest.fixture(scope="module")
def bench():
    return Bench([operator_for(signature, TARGET) for signature in SIGNATURES])


@pytest.mark.slow
@pytest.mark.parametrize(
    "signature", SIGNATURES, ids=lambda s: "-".join(map(str, (s.name, s.operands[-1], s.result)))
)
def test_every_input_gives_the_oracles_result(bench, signature):
    operands = every(*signature.operands)
    results = bench.check(operator_for(signature, TARGET), *operands)
    from_numpy = numpy_result(signature, operands)
    if signature.name in MOVES:
        assert_same("NumPy", operands, results, from_numpy)
        return
    assert_same("MPFR", operands, results, expected(signature, *operands))
    if from_numpy is not None:
        nans = is_nan(from_numpy, signature.result) & is_nan(results, signature.result)
        assert_same("NumPy", operands, results, np.where(nans, results, from_numpy))


def test_the_bench_notices_a_result_that_is_a_cycle_late():
    class Hasty:
        def __init__(self, operator):
            self.operator, self.latency = operator, operator.latency - 1

        def __getattr__(self, name):
            return getattr(self.operator, name)

    hasty = Hasty(operator_for(Signature("add", (E4M3, E4M3), E4M3), TARGET))
    with pytest.raises(AssertionError, match="wrong"):
        Bench([hasty]).check(hasty, *every(E4M3, E4M3))
