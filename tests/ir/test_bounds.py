from dataclasses import replace

import numpy as np
import pytest

from streamhw.ir import nodes as g
from streamhw.ir.bounds.propagation import error_bounds, exceeds, inexact_lines
from streamhw.ir.bounds.tolerance import Tolerance
from streamhw.ir.graph import Result
from streamhw.ir.interpret import interpret
from streamhw.ir.nodes import apply, constant
from streamhw.operators.scalars import BOOL, FLOAT32, IntType, to_bits
from streamhw.util.errors import SourceLine
from tests.ir.random_graphs import RandomGraph, collapsed, graph_of, random_arguments

ORDER = "a sum whose order NumPy leaves open"
X = g.Input(name="x", type=FLOAT32, shape=(20,))
A, B = (g.Input(name=name, type=FLOAT32) for name in "ab")
TOTAL = replace(collapsed("add", X), inexact=ORDER, source=SourceLine("k.py", 5))
ROWS = np.random.default_rng(0).normal(size=(500, 20)).astype(np.float32)


def f32(op, *operands):
    return apply(op, FLOAT32, *operands)


def number(value):
    return constant(to_bits(np.float32(value)), FLOAT32)


def run(value, *arrays):
    """The interpreter's result and its bound."""
    graph = graph_of([value])
    arrays = [*(np.asarray(each, np.float32) for each in arrays), np.zeros(len(arrays[0]), bool)]
    return interpret(graph, arrays)[0], error_bounds(graph, arrays)[0]


def sequential(rows):
    return np.cumsum(rows, axis=-1)[..., -1]


def test_exact_work_gets_no_allowance_at_all():
    got, bound = run(f32("sqrt", f32("div", A, B)), ROWS[:, 0], ROWS[:, 1])
    assert not bound.any()
    assert exceeds(got, np.nextafter(got, np.float32(9)), bound)[~np.isnan(got)].all()
    assert exceeds(np.float32([0.0]), np.float32([-0.0]), np.zeros(1)).all()


def test_a_sum_is_accepted_in_any_order_and_no_more_loosely():
    got, bound = run(TOTAL, ROWS)
    shuffled = np.random.default_rng(1).permuted(ROWS, axis=1)
    for other in ROWS.sum(axis=1), sequential(ROWS), sequential(shuffled):
        assert (other != got).any()
        assert not exceeds(got, other, bound).any()
    assert (bound <= 20 * 2.0**-23 * np.abs(ROWS).sum(axis=1)).all()


@pytest.mark.parametrize(
    "wrong", [ROWS[:, 1:].sum(axis=1), ROWS.astype(np.float16).astype(np.float32).sum(axis=1)]
)
def test_a_sum_of_other_terms_is_caught(wrong):
    got, bound = run(TOTAL, ROWS)
    assert exceeds(got, wrong, bound).mean() > 0.9


def test_cancellation_carries_through_later_operators():
    rows = np.zeros((1, 20), np.float32)
    rows[0, :4] = 1e4, 1e-3, -1e4, 1.0001
    got, bound = run(f32("mul", f32("sub", TOTAL, number(1)), number(1e6)), rows)
    other = (sequential(rows) - np.float32(1)) * np.float32(1e6)
    assert abs(got - other) > 50
    assert not exceeds(got, other, bound).any()


def test_a_choice_is_open_only_where_its_comparison_could_flip():
    rows = np.zeros((2, 20), np.float32)
    rows[:, :3] = (1e8, 1, -1e8), (3, 2, 1)
    _, bound = run(f32("select", apply("lt", BOOL, number(0.5), TOTAL), number(7), number(3)), rows)
    assert bound.tolist() == [pytest.approx(4, 1e-5), 0]


def test_a_filter_that_could_flip_leaves_even_its_length_open():
    kept = apply("and", BOOL, g.Span(type=BOOL), apply("lt", BOOL, number(0), TOTAL))
    graph = replace(graph_of([TOTAL]), results=(Result(TOTAL, kept, np.dtype(np.float32), ()),))
    balanced = np.float32([[1, -1] * 10])
    (open_,) = error_bounds(graph, [balanced, np.zeros(1, bool)])
    (closed,) = error_bounds(graph, [balanced - 1, np.zeros(1, bool)])
    none, one = np.zeros(0, np.float32), np.ones(1, np.float32)
    assert not exceeds(none, one, open_)
    assert exceeds(none, one, closed)


def test_only_an_overflow_that_depends_on_the_order_is_open():
    rows = np.zeros((3, 20), np.float32)
    rows[:, :3] = (3e38, -3e38, 3e38), (np.inf, 1, 2), (np.nan, 3e38, 3e38)
    assert run(TOTAL, rows)[1].tolist() == [np.inf, 0, 0]


def test_what_numpy_leaves_to_the_platform_is_accepted_either_way():
    assert run(f32("div", number(1), f32("max", A, B)), [0, 0], [-0.0, 2])[1].tolist() == [
        np.inf,
        0,
    ]
    assert run(apply("signbit", BOOL, f32("sqrt", A)), [-1, 4])[1].tolist() == [1, 0]


def test_a_cast_is_open_only_where_numpys_loops_differ():
    values = [127.5, 300, -1.5, np.inf, np.nan, 2.0**32 + 512, -(2.0**31) - 256]
    assert not run(apply("convert", IntType(8, signed=True), A), values)[1].any()
    _, bound = run(apply("convert", IntType(32, signed=False), A), values)
    assert bound.tolist() == pytest.approx([0, 0, 0, 0, 2**31, 512, 256], rel=1e-5)


def test_a_cast_of_an_inexact_value_is_open_only_next_to_a_wrap():
    rows = np.zeros((4, 20), np.float32)
    rows[:, :2] = (100, 28), (100, 200), (100, 200.5), (-100, -29)
    got, bound = run(apply("convert", IntType(8, signed=True), TOTAL), rows)
    assert got.tolist() == [-128, 44, 44, 127]
    assert bound.tolist() == [255, 1, 0, 255]


def test_a_scan_carries_its_bound_from_item_to_item():
    state, item = g.Argument(type=FLOAT32), g.Argument(type=FLOAT32)
    step = f32("add", f32("mul", state, number(0.5)), item)
    operands = g.Span(type=BOOL), number(0), TOTAL
    scan = g.Scan(type=BOOL, operands=operands, arguments=(state, item), step=(step,))
    got, bound = run(g.State(type=FLOAT32, operands=(scan,), which=0), ROWS[:60])
    other = [np.float32(0)]
    for total in sequential(ROWS[:59]):
        other.append(other[-1] * np.float32(0.5) + total)
    assert not exceeds(got, np.array(other), bound).any()
    assert bound[0] == 0 < bound.max() < 2e-4


@pytest.mark.slow
def test_a_graph_in_another_order_stays_within_the_bounds_of_random_graphs():
    def marked(node):
        return replace(node, inexact=ORDER) if isinstance(node, g.ReduceAxis | g.Reduce) else node

    def reordered(node):
        if isinstance(node, g.Reduce):
            return replace(node, in_order=not node.in_order)
        if not isinstance(node, g.ReduceAxis):
            return node
        (terms,) = node.operands
        index = np.roll(np.arange(terms.size).reshape(terms.shape), 1, axis=-1)
        rolled = g.Shuffle(type=node.type, shape=terms.shape, operands=(terms,), index=index)
        return replace(node, operands=(rolled,))

    for seed in range(300):
        graph = RandomGraph(seed).graph().rewritten(marked)
        arguments = random_arguments(graph, 16, seed)
        ours, other = interpret(graph, arguments), interpret(graph.rewritten(reordered), arguments)
        for compared in zip(ours, other, error_bounds(graph, arguments), strict=True):
            assert not exceeds(*compared).any(), seed
        tolerance = Tolerance(graph, arguments, extreme=True)
        for number, pair in enumerate(zip(ours, other, strict=True)):
            assert not tolerance.exceeded(number, *pair).any(), seed


def test_each_inexact_line_is_named_once():
    twice = f32("add", TOTAL, replace(TOTAL, op="mul"))
    assert inexact_lines(graph_of([twice])) == [(SourceLine("k.py", 5), ORDER)]
