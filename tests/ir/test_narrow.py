from dataclasses import replace

import numpy as np
import pytest

from streamhw.frontend import Param, Stream, kernel, trace
from streamhw.ir import nodes as g
from streamhw.ir.interpret import interpret
from streamhw.ir.narrow import narrow
from streamhw.ir.nodes import apply, converted, integer
from streamhw.operators.scalars import BOOL, FLOAT32, INT64, IntType
from tests.ir.random_graphs import (
    RandomGraph,
    assert_same_bits,
    collapsed,
    graph_of,
    random_arguments,
)

U8 = IntType(8, signed=False)
BYTE = converted(g.Input(name="byte", type=U8), INT64)
WIDE = g.Input(name="wide", type=INT64)


def types_of(kind, value):
    return [str(node.type) for node in narrow(graph_of([value])).nodes() if isinstance(node, kind)]


def over_the_stream(op, value):
    return g.Reduce(op=op, type=value.type, operands=(value, g.Span(type=BOOL)))


@pytest.mark.slow
def test_random_graphs_keep_every_bit_and_the_rules_of_their_nodes():
    own_type = g.Shuffle | g.Delay | g.Gather | g.ReduceAxis | g.AssociativeScan | g.Reduce
    for seed in range(500):
        graph = RandomGraph(seed).graph()
        narrowed = narrow(graph)
        arguments = random_arguments(graph, 24, seed)
        assert_same_bits(interpret(narrowed, arguments), interpret(graph, arguments))
        for node in narrowed.nodes():
            assert not isinstance(node, own_type) or node.operands[0].type == node.type


def test_a_sum_of_bytes_is_as_wide_as_its_terms_need():
    row = converted(g.Input(name="row", type=U8, shape=(9,)), INT64)
    assert types_of(g.ReduceAxis, collapsed("add", row)) == ["u12"]
    assert types_of(g.Reduce, over_the_stream("add", BYTE)) == ["u40"]


def test_only_the_low_bits_that_are_kept_are_computed():
    product = apply("mul", INT64, WIDE, WIDE)
    middle = apply("and", INT64, apply("shr", INT64, product, integer(4)), integer(0xFF))
    assert types_of(g.Elementwise, middle) == ["u12", "u12", "u8"]


def test_a_comparison_that_ranges_decide_is_gone_with_its_unused_side():
    negative = apply("lt", BOOL, BYTE, integer(0))
    wrapped = apply("select", INT64, negative, apply("add", INT64, BYTE, integer(300)), BYTE)
    assert types_of(g.Elementwise, wrapped) == []


def test_a_conversion_to_float_starts_from_the_narrow_value():
    value = narrow(graph_of([converted(apply("add", INT64, BYTE, BYTE), FLOAT32)])).results[0].value
    assert value.operands[0].type == IntType(9, signed=False)


def test_the_maximum_of_no_items_is_still_the_least_of_the_wide_type():
    graph = graph_of([apply("max", INT64, over_the_stream("max", BYTE), integer(-5))])
    assert interpret(narrow(graph), [np.zeros(0, np.uint8), np.zeros(0, bool)]) == [-5]


def test_an_index_check_stays_only_if_the_index_can_be_outside():
    def checks(entries):
        @kernel(x=Stream(np.int32), table=Param(np.float32, entries))
        def look_up(x, table):
            return table[x & 1023]

        return len(narrow(trace(look_up)).checks)

    assert [checks(1024), checks(1023)] == [0, 1]


def test_a_accumulator_keeps_the_type_that_another_graph_reads():
    graph = replace(graph_of([]), accumulators=(("total", over_the_stream("add", BYTE)),))
    assert narrow(graph).accumulators[0][1].type == INT64
