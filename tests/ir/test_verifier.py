from dataclasses import replace

import numpy as np
import pytest

from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, ScalarOutput
from streamhw.ir.nodes import apply, constant, integer
from streamhw.ir.verifier import KERNEL, LOOP, SCALAR, TASK, IllegalGraph, verify
from streamhw.operators.scalars import BOOL, FLOAT32, INT64
from tests.ir.random_graphs import RandomGraph, graph_of

X = g.Input(name="x", type=FLOAT32)
K = g.Input(name="k", type=INT64)
ROW = g.Input(name="row", type=FLOAT32, shape=(3,))
TABLE = g.Parameter(name="table", type=FLOAT32, shape=(8,))
ALWAYS = g.Span(type=BOOL)
ZERO = constant(0, FLOAT32)
SUM = g.Reduce(op="add", type=FLOAT32, operands=(X, ALWAYS))
STATE = g.Argument(type=FLOAT32)
SCAN = g.Scan(type=BOOL, operands=(ALWAYS, ZERO), arguments=(STATE,), step=(STATE,))
BINS = g.Scatter(op="add", empty=0, type=FLOAT32, shape=(4,), operands=(K, X, ALWAYS, ZERO))
LAG = g.Lag(type=FLOAT32, operands=(X,), beats=1)


def f32(kind, *operands, **settings):
    return kind(type=FLOAT32, operands=operands, **settings)


def state_of(**changes):
    return f32(g.State, replace(SCAN, **changes), which=0)


def scalar_graph(value):
    output = ScalarOutput(value, None, np.dtype(bool), (), target=0, part="value")
    return replace(graph_of([value]), results=(output,))


def test_random_graphs_are_legal():
    for seed in range(60):
        verify(RandomGraph(seed).graph(), KERNEL, "the test")
    verify(graph_of([SUM, BINS, state_of()]), KERNEL, "the test")


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (apply("add", FLOAT32, X), "no such operator"),
        (apply("add", FLOAT32, X, K), "no such operator"),
        (apply("add", FLOAT32, X, ROW), "other shapes"),
        (apply("add", FLOAT32, X, SUM), "mixes a stream"),
        (apply("not", BOOL, SCAN), "through a State"),
        (constant(2, BOOL), "do not fit"),
        (replace(ZERO, shape=(2,)), "bits have shape"),
        (f32(g.Shuffle, ROW, index=np.array(3)), "below 3"),
        (f32(g.Shuffle, ROW, index=np.array(-1)), "below 3"),
        (f32(g.Shuffle, ROW, index=np.array([0])), "index has shape"),
        (f32(g.Shuffle, K, index=np.array(0)), "other types"),
        (f32(g.ReduceAxis, X, op="add"), "one more axis"),
        (f32(g.ReduceAxis, ROW, op="sub"), "cannot combine"),
        (f32(g.Gather, TABLE), "1 operands"),
        (f32(g.Gather, TABLE, X), "integers"),
        (g.Span(type=BOOL, step=0), "rise"),
        (g.Position(type=FLOAT32), "scalar integer"),
        (f32(g.Delay, X, items=-1), "looks ahead"),
        (f32(g.Delay, SUM, items=1), "mixes a stream"),
        (f32(g.AssociativeScan, K, op="max"), "type and shape"),
        (f32(g.State, SCAN, which=1), "no such state"),
        (state_of(operands=(ALWAYS,)), "an operand for each"),
        (state_of(operands=(ALWAYS, integer(0))), "like its arguments"),
        (state_of(operands=(ALWAYS, X)), "only in a loop"),
        (state_of(step=(g.Argument(type=FLOAT32),)), "no argument of this scan"),
        (state_of(step=(X,)), "no Input"),
        (replace(SUM, operands=(X, K)), "boolean mask"),
        (replace(BINS, operands=(X, X, ALWAYS, ZERO)), "integer indices"),
        (STATE, "no Argument"),
        (LAG, "no Lag"),
        (f32(g.Extract, ROW, index=0), "no Extract"),
    ],
)
def test_a_broken_node_is_caught(node, problem):
    with pytest.raises(IllegalGraph, match=problem):
        verify(graph_of([node]), KERNEL, "the test")


def test_the_graphs_boundary_is_checked():
    graph = graph_of([X])
    (result,), port = graph.results, graph.ports[0]
    broken = {
        "no such argument": replace(graph, ports=()),
        "as its argument is declared": replace(graph, ports=(replace(port, type=INT64),)),
        "needs a mask": replace(graph, results=(replace(result, mask=None),)),
        "boolean mask": replace(graph, results=(replace(result, mask=X),)),
        "declared with shape": replace(graph, results=(replace(result, shape=(2,)),)),
        "one boolean for a call": replace(graph, checks=(Check(ALWAYS, ValueError, "", None),)),
    }
    for problem, each in broken.items():
        with pytest.raises(IllegalGraph, match=problem):
            verify(each, KERNEL, "the test")


@pytest.mark.parametrize(
    ("graph", "level", "problem"),
    [
        (graph_of([SUM]), TASK, "needs a mask"),
        (graph_of([apply("neg", FLOAT32, SUM)]), TASK, "cannot read a result"),
        (graph_of([LAG]), TASK, "no Lag"),
        (graph_of([g.Counter(type=BOOL, every=1, count=3)]), LOOP, "cannot count"),
        (graph_of([f32(g.Memory, ALWAYS, K, X, X, depth=4)]), LOOP, "integer addresses"),
        (scalar_graph(SUM), SCALAR, "no Reduce"),
        (scalar_graph(apply("neg", FLOAT32, X)), SCALAR, "whole arrays"),
        (scalar_graph(f32(g.Extract, ROW, index=3)), SCALAR, "not below 3"),
    ],
)
def test_each_level_has_rules_of_its_own(graph, level, problem):
    with pytest.raises(IllegalGraph, match=problem):
        verify(graph, level, "the test")
