"""fmod's RTL against its model, which is NumPy's."""

import numpy as np
import pytest

from streamhw.operators import encode, operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import FLOAT16, FLOAT32, FLOAT64, FloatType
from tests.operators.bench import Bench
from tests.operators.cases import every, operands_for

TARGET = Target("ecp5", 100)


def fmod(type_, divisor=None):
    constants = () if divisor is None else (None, int(encode(np.array(divisor), type_)))
    return operator_for(Signature("fmod", (type_, type_), type_, constants), TARGET)


def check_all(operators):
    bench = Bench(operators)
    for operator in operators:
        bench.check(operator, *operands_for(operator.signature, 20_000))


def test_remainders_are_exact_for_any_exponents():
    flushing = FloatType(8, 23, subnormals=False)
    check_all([fmod(FLOAT16), fmod(flushing, 360), fmod(FLOAT32, 1), fmod(FLOAT64, 2 * np.pi)])


def test_every_dividend_of_a_constant_divisor():
    divisors = [0, np.inf, np.nan, 0.25, -0.1, 3, 1.999, 65504, 6e-8, 3e-7]
    operators = [fmod(FLOAT16, divisor) for divisor in divisors]
    bench, (dividends,) = Bench(operators), every(FLOAT16)
    for operator in operators:
        bench.check(operator, dividends, dividends)


@pytest.mark.long
def test_binary32_and_odd_formats_with_any_divisor():
    check_all([fmod(type_) for type_ in (FLOAT32, FloatType(2, 5), FloatType(3, 2, False))])


def test_a_varying_binary64_divisor_is_refused_with_a_way_out():
    with pytest.raises(NotImplementedError, match="make the divisor a constant"):
        fmod(FLOAT64)
