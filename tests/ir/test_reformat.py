import numpy as np
import pytest

from streamhw.ir import nodes as g
from streamhw.ir.graph import in_order
from streamhw.ir.interpret import interpret
from streamhw.ir.nodes import apply, constant
from streamhw.ir.reformat import reformat
from streamhw.operators.scalars import BFLOAT16, FLOAT32, FLOAT64, FloatType, IntType, to_bits
from streamhw.util.errors import KernelError, SourceLine
from tests.ir.random_graphs import RandomGraph, graph_of, random_arguments

X = g.Input(name="x", type=FLOAT64)
TENTH = graph_of([apply("mul", FLOAT64, X, constant(to_bits(np.float64(0.1)), FLOAT64))])


def tenth(x, format_, flush):
    return interpret(reformat(TENTH, format_, flush), [x, np.zeros(len(x), bool)])[0]


def test_a_float64_kernel_computes_as_float32_would_and_returns_float64():
    x = np.random.default_rng(0).normal(size=100)
    expected = (x.astype(np.float32) * np.float32(0.1)).astype(np.float64)
    np.testing.assert_array_equal(tenth(x, FLOAT32, False), expected, strict=True)


def test_flushing_turns_subnormal_results_into_zeros():
    x = np.array([1e-307, 1e-300])
    assert tenth(x, None, False).tolist() == [1e-307 * 0.1, 1e-300 * 0.1]
    assert tenth(x, None, True).tolist() == [0.0, 1e-300 * 0.1]


def test_no_float_is_left_in_its_old_format():
    for seed in range(60):
        graph = RandomGraph(seed).graph()
        if any(getattr(node, "op", "") == "bitcast" for node in graph.nodes()):
            continue
        graph = reformat(graph, BFLOAT16, False)
        steps = [each for node in graph.nodes() if isinstance(node, g.Scan) for each in node.step]
        typed = [*graph.ports, *graph.nodes(), *in_order(steps)]
        assert {each.type for each in typed if isinstance(each.type, FloatType)} <= {BFLOAT16}
        interpret(graph, random_arguments(graph, 4))


def test_a_view_of_a_floats_bits_is_refused_in_another_format():
    source = SourceLine("bits.py", 7)
    graph = graph_of(
        [g.Elementwise(op="bitcast", type=IntType(64, True), operands=(X,), source=source)]
    )
    assert reformat(graph, None, True).ports[0].type.subnormals is False
    with pytest.raises(KernelError, match=r"bits\.py:7"):
        reformat(graph, FLOAT32, False)
