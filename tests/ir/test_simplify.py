import numpy as np
import pytest

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.interpret import interpret
from streamhw.ir.nodes import apply, constant, integer
from streamhw.ir.reformat import reformat
from streamhw.ir.simplify import simplify
from streamhw.operators.scalars import BOOL, FLOAT32, FLOAT64, INT64
from streamhw.util.errors import SourceLine
from tests.ir.random_graphs import (
    RandomGraph,
    arranged,
    assert_same_bits,
    collapsed,
    graph_of,
    random_arguments,
)

X, Y = (g.Input(name=name, type=FLOAT32) for name in "xy")
ROW = g.Input(name="row", type=FLOAT32, shape=(2, 3))


def number(value):
    return constant(operators.encode(np.asarray(value, float), FLOAT32), FLOAT32, np.shape(value))


def f32(op, *operands):
    return apply(op, FLOAT32, *operands)


def simplest(*values):
    return [result.value for result in simplify(graph_of(values)).results]


def ops(*values):
    nodes = simplify(graph_of(values)).nodes()
    return sorted(node.op for node in nodes if isinstance(node, g.Elementwise))


@pytest.mark.slow
@pytest.mark.parametrize("flush", [False, True])
def test_random_graphs_keep_every_bit(flush):
    for seed in range(250):
        graph = reformat(RandomGraph(seed).graph(), None, flush)
        arguments = random_arguments(graph, 24, seed)
        assert_same_bits(interpret(simplify(graph), arguments), interpret(graph, arguments))


def test_what_only_looks_like_an_identity_stays():
    assert ops(f32("add", X, number(0.0))) == ["add"]
    assert ops(f32("mul", X, number(0.0))) == ["mul"]
    assert ops(f32("sub", X, X)) == ["add", "neg"]
    assert ops(f32("div", X, number(3.0))) == ["div"]
    assert ops(f32("div", X, number(2.0**127))) == ["div"]
    assert ops(apply("eq", BOOL, X, X)) == ["eq"]


def test_a_product_with_one_goes_only_where_nothing_can_see_a_nan_change():
    once = f32("mul", number(1.0), X)
    assert ops(f32("add", once, Y)) == ["add"]
    assert ops(f32("add", f32("mul", X, number(-1.0)), Y)) == ["add", "neg"]
    assert ops(apply("signbit", BOOL, once)) == ["mul", "signbit"]
    assert ops(f32("convert", apply("convert", FLOAT64, X))) == ["convert", "convert"]


def test_division_by_a_power_of_two_is_a_product_or_a_shift():
    whole = g.Input(name="i", type=INT64)
    assert ops(f32("div", X, number(-8.0))) == ["mul"]
    assert ops(apply("floordiv", INT64, whole, integer(8))) == ["shr"]
    assert ops(apply("mod", INT64, whole, integer(8))) == ["and"]


def test_equal_values_share_a_node_whatever_the_order_of_commuting_operands():
    one, other, quotient, inverse = simplest(
        f32("mul", X, Y), f32("mul", Y, X), f32("div", X, Y), f32("div", Y, X)
    )
    assert one is other
    assert [operand.name for operand in one.operands] == ["x", "y"]
    assert quotient is not inverse


def test_constants_fold_in_the_order_of_the_hardware():
    (total,) = simplest(collapsed("add", number([1.0, 2.0**24, 1.0, 1.0])))
    assert operators.decode(total.bits, FLOAT32) == 2.0**24 + 2


def test_arrangements_compose_and_vanish():
    (same,) = simplest(arranged(arranged(ROW, np.transpose), np.transpose))
    (corner,) = simplest(arranged(arranged(ROW, np.transpose), lambda a: a[2:, 0]))
    assert isinstance(same, g.Input)
    assert isinstance(corner.operands[0], g.Input)
    assert corner.index.tolist() == [2]


def test_delays_add_up_and_leave_parameters_alone():
    def delay(node, items):
        return g.Delay(type=node.type, operands=(node,), items=items)

    late, steady = simplest(delay(delay(X, 2), 3), delay(g.Parameter(name="p", type=FLOAT32), 1))
    assert (late.items, late.operands[0].name) == (5, "x")
    assert isinstance(steady, g.Parameter)


def test_a_rewritten_node_keeps_its_line_label_and_reason():
    notes = {"source": SourceLine("k.py", 3), "label": "gap", "inexact": "a reason"}
    (gap,) = simplest(g.Elementwise(op="sub", type=FLOAT32, operands=(X, Y), **notes))
    assert gap.op == "add"
    assert {name: getattr(gap, name) for name in notes} == notes


def test_a_long_chain_needs_no_deep_recursion():
    value = X
    for _ in range(3000):
        value = f32("mul", value, Y)
    assert len(ops(value)) == 3000
