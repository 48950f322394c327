import shutil
from dataclasses import replace

import ml_dtypes  # noqa: F401 (it gives NumPy its bfloat16)
import numpy as np
import pytest

from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import Unsupported, dtype_holding
from streamhw.ir.cpu.lowering import Schedule
from streamhw.ir.cpu.native import Native, NativeFunction, agrees, is_exact
from streamhw.ir.interpret import encode_arguments
from streamhw.ir.narrow import narrow
from streamhw.ir.nodes import apply
from streamhw.ir.simplify import simplify
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FloatType, IntType
from tests.ir.random_graphs import SMALL_SHAPES, RandomGraph, graph_of, random_arguments

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

WIDE_SHAPES = [(), (40,), (3, 9), (9, 3), (2, 35)]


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
        graph = RandomGraph(seed, (SMALL_SHAPES, WIDE_SHAPES)[seed // 2 % 2]).graph(depth=3)
        graph = narrow(simplify(graph)) if seed % 2 else graph
        if any(map(is_left_to_the_platform, graph.nodes())):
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


@pytest.mark.parametrize("type_", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64])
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
    custom = apply("convert", FloatType(6, 17), stream("x"))
    with pytest.raises(Unsupported, match="24-bit float"):
        Native(graph_of([apply("convert", FLOAT32, custom)]))
    with pytest.raises(Unsupported, match="16-bit floats"):
        NativeFunction(graph_of([apply("neg", FLOAT16, stream("x", FLOAT16))]))


@pytest.mark.parametrize("type_", [FLOAT16, BFLOAT16])
def test_every_16_bit_float_is_rounded_as_the_hardware_rounds_it(type_):
    x, y, wide = stream("x", type_), stream("y", type_), stream("wide", FLOAT64)
    values = [apply(op, type_, x, y) for op in ("add", "sub", "mul", "div")]
    # Negated, a value is rounded on its way. Alone, it is rounded as it is stored.
    values = [apply("neg", type_, replace(each)) for each in values] + values
    values += [apply("convert", type_, each) for each in (wide, apply("convert", FLOAT32, wide))]
    graph, rng = graph_of(values), np.random.default_rng(0)
    bits, length = encode_arguments(graph, random_arguments(graph, 1 << 16))
    bits["x"] = np.arange(length, dtype=np.uint64)
    bits["y"] = rng.permutation(bits["x"])
    with np.errstate(all="ignore"):
        exact = np.arange(length, dtype=np.uint16).view(dtype_holding(type_)).astype(np.float64)
        ties = (exact + np.roll(exact, 1)) / 2 * (1 + rng.integers(-1, 2, length) * 2.0**-40)
    bits["wide"] = ties.view(np.uint64)
    assert is_exact(graph) and agrees(Native(graph), bits, length)
