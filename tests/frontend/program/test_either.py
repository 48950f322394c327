"""Numbers whose type depends on the path round, wrap and raise as they do in the function."""

import itertools
import math
import operator

import numpy as np
import pytest

from streamhw.compiler.program.passes import run_passes
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import interpret
from streamhw.util.errors import LimitError
from tests.frontend.program.harness import assert_runs_as, matches


def python_float_keeps_its_digits(x):
    t = 1e8
    if x[0] > 0:
        t = x[0]
    for _ in range(100):
        t += 1.0
    return t


def floor_in_a_loop(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = max(x[i], 0.1) * 3
    return out


def floor_below_the_type(x):
    return x.astype(np.float64) / max(x.max(), 1e-300), np.sqrt(max(x[0], 1e-100))


def floor_that_stays_narrow(x):
    return x / max(x.max(), 0.3)


def large_sentinel(x):
    least = 10**9
    for each in x.astype(np.int16)[x > 0]:
        least = min(least, each)
    return least, least * 3


def negative_sentinel(x):
    found = -1
    for each in np.abs(x).astype(np.uint8):
        if each > 2:
            found = each
    return found, found - 4


def clamp_wraps_only_on_numpys_side(x):
    return min(np.uint8(abs(x[0]) * 90), 100) * 3, np.square(max(np.uint8(abs(x[0]) * 9), 20))


def truths_add_as_their_type_says(x):
    ok = True
    for each in x:
        if each > 0:
            ok = each < 9
    return int(ok + ok)


def two_of_numpys_types(x):
    k = np.int32(2**30) if x[0] > 0 else np.int64(2**30)
    return k * 4


def int_or_float(x):
    step = 7 if x[0] > 0 else 7.5
    return step // 2, step * 3


def three_types(x):
    v = 1 if x[0] < 0 else 0.1 if x[0] < 2 else x[0]
    return v * 0.3, bool(v - 1), float(v), isinstance(v, int), hasattr(v, "dtype")


def in_a_list(x):
    a, b = max(x[0].astype(float), 0.5), max(x[-1].astype(float), 0.25)
    return np.array([a, b, a + b, a * b, a - b])


def halves(x):
    for k in range(len(x)):
        x += 2**-k


FLOATS = [(np.float32(each),) for each in ([1.5, 2.5, 3], [-1, -2], [2.25, -1], [-0.5, 2])]


@pytest.mark.parametrize(
    "function",
    [
        python_float_keeps_its_digits,
        floor_in_a_loop,
        floor_below_the_type,
        floor_that_stays_narrow,
        large_sentinel,
        negative_sentinel,
        clamp_wraps_only_on_numpys_side,
        truths_add_as_their_type_says,
        two_of_numpys_types,
        int_or_float,
        three_types,
        in_a_list,
        halves,
    ],
)
def test_each_path_computes_in_its_own_type(function):
    trace = matches(function, *FLOATS)
    for args in FLOATS:
        assert_runs_as(function, trace, run_passes(trace.program), args)


STARTS = [True, 3, -2, 0.1, np.uint8(200), np.int32(-7), np.float32(0.3), np.float64(0.7)]
OPERATORS = [operator.add, operator.mul, operator.sub, operator.truediv, operator.lt, max]


@pytest.mark.parametrize("seed", range(40))
def test_any_two_types_meet_in_any_operator(seed):
    random = np.random.default_rng(seed)
    a, b, c = (STARTS[k] for k in random.choice(len(STARTS), 3, replace=False))
    first, second = (OPERATORS[k] for k in random.integers(len(OPERATORS) - 1, size=2))

    def function(flags, a, c):
        v = a if flags[0] else b
        w = first(v, c if flags[1] else v)
        return max(second(w, 3), 2)

    flags = [np.array(each) for each in itertools.product([False, True], repeat=2)]
    trace = trace_program(function, (flags[0], a, c))
    for each in flags:
        try:
            with np.errstate(all="ignore"):
                function(each, a, c)
        except (ArithmeticError, TypeError) as error:
            with pytest.raises(type(error)):
                interpret(trace.program, trace.leaves(each, a, c))
        else:
            assert_runs_as(function, trace, trace.program, (each, a, c))


def test_pythons_division_by_zero_raises_where_numpys_does_not():
    def mean_of_positive(x):
        total = count = 0
        for each in x:
            if each > 0:
                total, count = total + each, count + 1
        return total / count

    trace = matches(mean_of_positive, (np.array([1.0, -1.0, 2.0]),))
    with pytest.raises(ZeroDivisionError):
        interpret(trace.program, trace.leaves(np.zeros(3)))


def test_an_array_whose_dtype_would_depend_on_the_path_raises_on_the_rare_one():
    def scaled(x, y):
        return x / max(y.max(), 0.5)

    x = np.float32([1, 2])
    trace = matches(scaled, (x, np.array([3.0])))
    with pytest.raises(LimitError, match=r"a Python float or a NumPy float64.*one type"):
        interpret(trace.program, trace.leaves(x, np.array([0.1])))


def test_the_type_that_follows_from_pythons_number_is_the_rare_one():
    def normalised(x):
        total = 0.0
        for each in x:
            total += each * each
        length = np.sqrt(total)
        for _ in range(len(x)):
            length = length * 2
        return x / length

    matches(normalised, (np.float32([3, 4]),), (np.float32([1, 2, 3]),))


def test_a_result_that_no_one_type_holds_raises_only_for_such_a_value():
    def least(x):
        found = math.inf
        for each in x:
            found = min(found, each)
        return found

    trace = matches(least, (np.array([2**62 + 1, 2**62 + 3]),))
    with pytest.raises(LimitError, match="does not fit int64"):
        interpret(trace.program, trace.leaves(np.zeros(0, int)))


def test_a_sum_that_starts_from_zero_takes_no_branch():
    def total(x):
        found = 0
        for each in x:
            found += each
        return found / len(x)

    trace = matches(total, (np.float32([1, 2, 4]),))
    assert not any(isinstance(each, s.If) for each in s.walk(trace.program.body))


def test_a_large_integer_is_never_equal_to_the_float_that_it_rounds_to():
    trace = matches(lambda a, b: a == b, (3, 3.0), (2**53 + 1, 5.0))
    with pytest.raises(LimitError, match="too large to compare"):
        interpret(trace.program, trace.leaves(2**53 + 1, 2.0**53))
