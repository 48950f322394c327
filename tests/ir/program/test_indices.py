"""Symbolic integers keep their values, and the prover never proves what is false."""

import itertools
import random

import pytest

from streamhw.ir.program.indices import ONE, ZERO, Facts, Variable, index
from streamhw.runtime.sizes import OPERATIONS

N = Variable(name="n", low=ZERO, high=index(5), is_argument=True)
K = Variable(name="k", low=index(-4), high=index(4), is_argument=True)
I = Variable(name="i", low=ZERO, high=index(N) - 1)  # noqa: E741
POINTS = [
    {N: n, K: k, I: i} for n, k in itertools.product(range(6), range(-4, 5)) for i in range(n)
]


def expression(rng, facts, depth):
    """An index, and the same as a plain function of a point."""
    if not depth:
        leaf = rng.choice([N, K, I, N, I, -2, 1, 2, 3])
        return index(leaf), lambda point: point.get(leaf, leaf)
    (a, f), (b, g) = (expression(rng, facts, rng.randrange(depth)) for _ in range(2))
    op = rng.choice(["+", "-", "-", "*", "min", "max", "floordiv", "negative", "zero"])
    if op in "+-*":
        plain = {"+": lambda x, y: x + y, "-": lambda x, y: x - y, "*": lambda x, y: x * y}[op]
        return plain(a, b), lambda point: plain(f(point), g(point))
    if op in ("negative", "zero"):
        return facts.apply(op, a - b), lambda point: OPERATIONS[op](f(point) - g(point))
    return facts.apply(op, a, b), lambda point: OPERATIONS[op](f(point), g(point))


@pytest.mark.parametrize("seed", range(4))
def test_what_is_simplified_or_proved_holds_at_every_point(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(120):
        fact, holds = expression(rng, Facts(), 2)
        facts, points = Facts().given(fact), [point for point in POINTS if holds(point) >= 0]
        number, plain = expression(rng, facts, 3)
        values = [plain(point) for point in points]
        assert [number.evaluated(point) for point in points] == values, (fact, number)
        assert all(number.range.low <= value <= number.range.high for value in values)
        if facts.proves(number):
            assert min(values, default=0) >= 0, (fact, number)
            proved += 1
    assert proved > 30


def test_slices_of_one_length_are_seen_to_have_it():
    facts, n = Facts(), index(Variable(name="n", low=ZERO))
    assert facts.max(facts.max(n - 1, 0) - 1, 0) == facts.max(n - 2, 0)
    assert facts.given(facts.max(n - 2, 0) - 1).max(n - 2, 0) == n - 2


def test_a_loop_counter_lies_within_its_array():
    facts = Facts()
    assert facts.negative(index(I) - N) == ONE
    assert facts.proves(index(N) - 2 * facts.floordiv(index(I), 2) - 1)
    assert not facts.proves(index(N) - I - 2)
