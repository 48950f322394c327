import shutil
from dataclasses import replace

import numpy as np
import pytest

from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.lowering import Schedule
from streamhw.ir.cpu.native import Native, agrees, is_exact
from streamhw.ir.interpret import encode_arguments
from streamhw.ir.narrow import narrow
from streamhw.ir.nodes import apply
from streamhw.ir.simplify import simplify
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import BOOL, FLOAT16, FLOAT32, FLOAT64, IntType
from tests.ir.random_graphs import INTEGERS, SMALL_SHAPES, RandomGraph, graph_of, random_arguments

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

WIDE_SHAPES = [(), (40,), (3, 9), (9, 3), (2, 35)]


class NativeTypes(RandomGraph):
    def any_type(self):
        return self.pick([*INTEGERS, FLOAT32, FLOAT32])


def is_left_to_the_platform(node):
    return getattr(node, "op", "") in ("signbit", "copysign", "bitcast")


def holds(graph, native=None, length=70):
    arguments = encode_arguments(graph, random_arguments(graph, length))
    return agrees(native or Native(graph), *arguments)


def stream(name, type_=FLOAT32, shape=()):
    return g.Input(name=name, type=type_, shape=shape)


def check_random_graphs(seeds):
    checked = 0
    for seed in seeds:
        graph = NativeTypes(seed, (SMALL_SHAPES, WIDE_SHAPES)[seed // 2 % 2]).graph(depth=3)
        graph = narrow(simplify(graph)) if seed % 2 else graph
        types = {node.type for node in graph.nodes()}
        if FLOAT16 in types or any(map(is_left_to_the_platform, graph.nodes())):
            continue
        if is_exact(graph):
            # Short blocks, so that every call has several.
            native = Native(graph, Schedule(across=seed % 3 > 0, block=3))
            assert holds(graph, native, length=150), f"seed {seed}"
            checked += 1
    assert checked > len(seeds) // 3


def test_random_graphs_give_the_interpreters_values():
    check_random_graphs(range(30))


@pytest.mark.long
def test_many_random_graphs_give_the_interpreters_values():
    check_random_graphs(range(30, 600))


@pytest.mark.parametrize("type_", [FLOAT32, FLOAT64])
def test_every_exact_float_operator_gives_the_interpreters_values(type_):
    x, y, count = stream("x", type_), stream("y", type_), stream("k", IntType(8, True))
    unary = "sqrt neg abs sign floor ceil trunc rint frexp_fraction".split()
    values = [apply(op, type_, x) for op in unary]
    binary = "add sub mul div fmod min max fmin fmax copysign".split()
    values += [apply(op, type_, x, y) for op in binary]
    values += [apply(op, BOOL, x) for op in ("isnan", "isinf", "isfinite", "signbit")]
    values += [apply("fma", type_, x, y, x), apply("ldexp", type_, x, count)]
    values += [apply("frexp_exponent", IntType(32, True), x)]
    assert holds(graph_of(values), length=400)


def test_a_filter_keeps_the_items_under_its_mask():
    graph = graph_of([stream("x", shape=(3,)), stream("keep", BOOL)])
    mask = apply("and", BOOL, graph.results[0].mask, graph.results[1].value)
    assert holds(replace(graph, results=(replace(graph.results[0], mask=mask),)))


def test_the_check_catches_code_that_is_wrong():
    x, y = stream("x"), stream("y")
    right, wrong = (graph_of([apply(op, FLOAT32, x, y)]) for op in ("add", "sub"))
    native = Native(right)
    native.repeat = Native(wrong).repeat
    assert not holds(right, native)


def test_library_functions_agree_within_the_tolerance():
    value = stream("x")
    graph = graph_of([apply(op, FLOAT32, *[value] * count) for op, count in OPERANDS.items()])
    x = np.linspace(0.1, 3, 99, dtype=np.float32)
    assert agrees(Native(graph), *encode_arguments(graph, [x, x > 0]))


def test_a_graph_without_native_code_says_why():
    with pytest.raises(Unsupported, match="16-bit float"):
        Native(graph_of([apply("neg", FLOAT16, stream("x", FLOAT16))]))
