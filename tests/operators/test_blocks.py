"""The shared blocks' RTL against Python's integers, at clocks that cut them in many places."""

import numpy as np
import pytest
from amaranth.hdl import Cat, Const, signed

from streamhw.operators import blocks
from streamhw.operators.base import Signature, Target
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import PipelinedOperator
from streamhw.operators.scalars import IntType
from tests.operators.bench import Bench
from tests.operators.cases import operands_for

WIDTH = 45
MASK = (1 << WIDTH) - 1
ENTRIES = [(index * 2654435761 >> 7) % 4001 - 2000 for index in range(1000)]


def to_signed(number):
    return number - (number >> (WIDTH - 1) << WIDTH)


def sticky(number, dropped):
    return number >> dropped | bool(number % (1 << dropped))


def normalised(number, limit):
    count = min(WIDTH - number.bit_length(), limit)
    return sticky(number << count, WIDTH - 12) | count << 12


#: For each block, a datapath and what it should give for Python's integers.
BLOCKS = {
    "add with a carry": (
        lambda p, a, b: blocks.add(p, a.as_signed(), b, a[3]),
        lambda a, b: to_signed(a) + b + (a >> 3 & 1),
    ),
    "conditional negation": (
        lambda p, a, b: blocks.negate_if(p, a.as_signed(), b[0]),
        lambda a, b: to_signed((-a if b & 1 else a) & MASK),
    ),
    "subtract": (
        lambda p, a, b: blocks.subtract(p, a, b.as_signed()),
        lambda a, b: a - to_signed(b),
    ),
    "shift left": (
        lambda p, a, b: blocks.shift_left(p, a, b[:7]),
        lambda a, b: a << b % 128 & MASK,
    ),
    "arithmetic shift": (
        lambda p, a, b: blocks.shift_right(p, a.as_signed(), b[:7]),
        lambda a, b: to_signed(a) >> b % 128,
    ),
    "sticky shift": (
        lambda p, a, b: blocks.shift_right_sticky(p, a, b[:7]),
        lambda a, b: sticky(a, b % 128),
    ),
    "top bits after a shift": (
        lambda p, a, b: blocks.top_bits_after_shift(p, a, b[:4], 9),
        lambda a, b: sticky(a << b % 16 & MASK, WIDTH - 9),
    ),
    "leading zeros": (
        lambda p, a, b: blocks.leading_zeros(p, a),
        lambda a, b: WIDTH - a.bit_length(),
    ),
    "limited normalisation": (
        lambda p, a, b: Cat(blocks.normalise(p, Cat(1, a[1:]), b[:7], 12)),
        lambda a, b: normalised(a | 1, b % 128),
    ),
    "table in LUTs": (
        lambda p, a, b: blocks.table(p, a[:5], ENTRIES, signed(12)),
        lambda a, b: ENTRIES[a % 32],
    ),
    "table in block RAM": (
        lambda p, a, b: blocks.table(p, a[:10], ENTRIES, signed(12)),
        lambda a, b: ENTRIES[a % 1024] if a % 1024 < len(ENTRIES) else 0,
    ),
    "signed square": (
        lambda p, a, b: multiply(p, *[a.as_signed()] * 2),
        lambda a, b: to_signed(a) ** 2,
    ),
    "negative constant": (
        lambda p, a, b: multiply(p, Const(-0x7FF0003FC4), a),
        lambda a, b: -0x7FF0003FC4 * a,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [Target("series7", 450), pytest.param(Target("ecp5", 420), marks=pytest.mark.long)]
)
def test_blocks_give_exact_results(target):
    signature = Signature("block", (IntType(WIDTH, False),) * 2, IntType(64, False))
    operators = {
        name: PipelinedOperator(signature, target, datapath, model=None)
        for name, (datapath, _) in BLOCKS.items()
    }
    bench = Bench(operators.values(), optimise="-O0")
    a, b = operands_for(signature, count=3000)
    for name, (_, expected) in BLOCKS.items():
        wanted = [expected(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        results = bench.run(operators[name], a, b)
        np.testing.assert_array_equal(results, np.array(wanted, np.uint64), name)
