"""The bits that the area model calls constant are folded away, so it must never be wrong."""

import operator
import random

import pytest
from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.sim import Simulator

from streamhw.operators.base import FAMILIES
from streamhw.operators.expressions import MappedCell, Mapper

BINARY = ["add", "sub", "and_", "or_", "xor", "lt", "le", "gt", "ge", "eq", "ne"]
FORMS = [
    *(lambda a, b, c, name=name: getattr(operator, name)(a, b) for name in BINARY),
    lambda a, b, c: -a,
    lambda a, b, c: ~a,
    lambda a, b, c: Cat(a.any(), b.all(), c.xor(), a[:0].all(), a[:0].any()),
    lambda a, b, c: Mux(a, b, c),
    lambda a, b, c: a << b[:2],
    lambda a, b, c: a >> b[:3],
    lambda a, b, c: a.bit_select(b[:2], 3),
]


def expression(rng, unknown, depth):
    if depth:
        return rng.choice(FORMS)(*(expression(rng, unknown, depth - 1) for _ in range(3)))
    choices = [*unknown, *[Const(0, 1), Const(1, 1)] * 4]
    value = Cat(rng.choices(choices, k=rng.randint(1, 4)))
    return value.as_signed() if rng.random() < 0.5 else value


@pytest.mark.parametrize("family", ["ecp5", "series7"])
def test_bits_found_constant_are_constant_for_every_input(family):
    rng, unknown = random.Random(family), Signal(3)
    cells = [MappedCell() for _ in unknown]
    expressions = [expression(rng, unknown, rng.randint(1, 2)) for _ in range(700)]
    claims = [Mapper(FAMILIES[family], lambda _: cells).nets(value) for value in expressions]
    assert sum(isinstance(net, int) for nets in claims for net in nets) > len(claims)

    async def check(context):
        for bits in range(1 << len(unknown)):
            context.set(unknown, bits)
            for value, nets in zip(expressions, claims, strict=True):
                actual = context.get(value)
                assert len(nets) == len(value)
                for place, net in enumerate(nets):
                    assert isinstance(net, MappedCell) or net == actual >> place & 1, value

    simulator = Simulator(Module())
    simulator.add_testbench(check)
    simulator.run()


def test_a_choice_that_the_model_cannot_read_is_refused():
    choice = Array([Const(1), Const(0)])[Signal()].as_value()
    with pytest.raises(TypeError, match="only with Mux"):
        Mapper(FAMILIES["ecp5"], lambda _: [MappedCell()]).nets(choice)
