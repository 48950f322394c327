from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from streamhw.compiler.loops.rolling import roll
from streamhw.compiler.loops.sizing import is_large, order_large_sums, takes_turns
from streamhw.compiler.lowering import split_epilogue
from streamhw.frontend import Stream, kernel, trace
from streamhw.ir import nodes as g
from streamhw.ir.interpret import interpret
from streamhw.ir.nodes import apply, constant, states_of
from streamhw.ir.simplify import simplify
from streamhw.operators.scalars import BOOL, FLOAT32, FloatType, IntType, to_bits
from streamhw.util.errors import KernelError, SourceLine
from tests.compiler.loops.looped import interpret_rolled
from tests.ir.random_graphs import (
    RandomGraph,
    arranged,
    assert_same_bits,
    collapsed,
    graph_of,
    random_arguments,
)

SHAPES = [(), (3,), (12,), (37,), (5, 7), (6, 8), (20, 3), (2, 3, 4)]


def stream(name, *shape):
    return g.Input(name=name, type=FLOAT32, shape=shape)


def f32(op, *operands):
    return apply(op, FLOAT32, *operands)


def product(a, b):
    shape = (a.shape[0], b.shape[1], a.shape[1])
    rows = arranged(a, lambda a: np.broadcast_to(a[:, None], shape))
    columns = arranged(b, lambda b: np.broadcast_to(b.T, shape))
    return collapsed("add", f32("mul", rows, columns))


def rolled(value, start=0, length=3):
    """The looped main graph, once it has given the same bits as the plain one."""
    graph = graph_of([value], start)
    arguments = random_arguments(graph, length)
    assert_same_bits(interpret_rolled(graph, arguments), interpret(graph, arguments))
    return roll(split_epilogue(graph)[0])


def float_operators(graph):
    applied = (node for node in graph.nodes() if isinstance(node, g.Elementwise))
    return Counter(n.op for n in applied if isinstance(n.type, FloatType) and n.op != "select")


def nodes_of(kind, graph):
    return [node for node in graph.nodes() if isinstance(node, kind) and node.type == FLOAT32]


@pytest.mark.slow
def test_random_graphs_keep_every_bit():
    for seed in range(120):
        graph = RandomGraph(seed, SHAPES).graph(depth=3)
        arguments = random_arguments(graph, seed % 7, seed)
        expected = interpret(graph, arguments)
        assert_same_bits(interpret_rolled(graph, arguments, 1 + seed % 3), expected)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(25), marks=pytest.mark.slow),
        pytest.param(range(25, 400), marks=pytest.mark.long),
    ],
    ids=["few", "many"],
)
def test_every_trip_count_keeps_every_bit(seeds):
    for seed in seeds:
        graph = RandomGraph(seed, SHAPES).graph(depth=3)
        arguments = random_arguments(graph, seed % 7, seed)
        share = np.random.default_rng(seed).random()
        rolled = interpret_rolled(graph, arguments, 1 + seed % 3, share)
        assert_same_bits(rolled, interpret(graph, arguments))


def test_only_wide_ports_or_much_work_make_a_graph_large():
    table = g.Parameter(name="table", type=FLOAT32, shape=(4096,))
    index = g.Input(name="index", type=IntType(8, signed=False))
    assert not is_large(graph_of([g.Gather(type=FLOAT32, operands=(table, index))]))
    assert not is_large(graph_of([product(stream("a", 8, 8), stream("b", 8, 8))]))
    assert is_large(graph_of([product(stream("a", 11, 11), stream("b", 11, 11))]))
    assert is_large(graph_of([f32("neg", stream("row", 129))]))


def test_a_window_over_rows_takes_a_pixel_a_beat_through_line_buffers():
    row = stream("row", 1920)
    rows = [row, *(g.Delay(type=FLOAT32, shape=(1920,), operands=(row,), items=k) for k in (1, 2))]
    total, *others = (arranged(r, lambda a, k=k: a[k : k + 1918]) for r in rows for k in range(3))
    for pixel in others:
        total = f32("add", total, pixel)
    graph = rolled(total, start=2, length=5)
    assert (graph.trip_count, float_operators(graph)) == (1920, {"add": 8})
    assert len(nodes_of(g.Delay, graph)) == 2
    assert max(lag.beats for lag in nodes_of(g.Lag, graph)) == 2
    assert not nodes_of(g.Memory, graph)


def test_a_window_within_an_image_follows_the_raster_and_needs_no_table():
    image = stream("image", 30, 50)
    corners = arranged(image, lambda a: a[:-2, :-2]), arranged(image, lambda a: a[2:, 2:])
    graph = rolled(f32("add", *corners))
    assert [lag.beats for lag in nodes_of(g.Lag, graph)] == [102]
    assert not any(isinstance(node, g.Memory | g.Gather) for node in graph.nodes())


def test_a_transpose_goes_through_one_memory_addressed_by_counters():
    graph = rolled(arranged(stream("tile", 48, 20), np.transpose))
    (memory,) = nodes_of(g.Memory, graph)
    assert (graph.trip_count, memory.depth) == (960, 2 * 960)
    assert not any(isinstance(node, g.Gather) for node in graph.nodes())


@pytest.mark.parametrize("length", [256, 1000, 1023])
def test_a_long_sum_takes_an_adder_for_each_level(length):
    graph = rolled(collapsed("add", stream("row", length)))
    assert graph.trip_count == length
    assert float_operators(graph) == {"add": (length - 1).bit_length()}


def test_a_matrix_product_keeps_sixteen_multipliers_busy():
    graph = rolled(product(stream("a", 64, 64), stream("b", 64, 64)), length=2)
    assert graph.trip_count == 64**3 // 16
    assert float_operators(graph) == {"mul": 16, "add": 17}
    assert sum(memory.depth for memory in nodes_of(g.Memory, graph)) <= 4 * 64 * 64


def test_each_multiplier_keeps_only_its_share_of_a_parameter():
    matrix = g.Parameter(name="m", type=FLOAT32, shape=(64, 64))
    graph = rolled(product(stream("a", 1, 64), matrix))
    assert [table.size for table in nodes_of(g.Parameter, graph)] == [64 * 64 // 16] * 16


def test_a_constant_matrix_is_stored_once_however_it_is_broadcast():
    weights = to_bits(np.random.default_rng(0).normal(size=(24, 32)).astype(np.float32))
    graph = rolled(product(constant(weights, FLOAT32, (24, 32)), stream("b", 32, 20)))
    assert sum(table.size for table in nodes_of(g.Constant, graph)) == 24 * 32


def test_a_large_sum_over_the_stream_keeps_its_totals_in_one_memory():
    operands = stream("row", 300), g.Span(type=BOOL)
    total = g.Reduce(op="add", type=FLOAT32, shape=(300,), operands=operands)
    (result,) = order_large_sums(graph_of([total])).results
    ((_, accumulator),) = rolled(result.value, length=9).accumulators
    assert isinstance(accumulator, g.Scatter)
    assert not takes_turns(graph_of([result.value]))


def test_fcas_take_turns_at_float_bins_so_that_items_do_not_interleave():
    index = constant(np.arange(200) % 2, BOOL, (200,))
    operands = index, stream("w", 200), g.Input(name="m", type=BOOL, shape=(200,)), stream("w", 200)
    bins = g.Scatter(op="add", type=FLOAT32, shape=(2,), operands=operands, empty=0)
    main = replace(graph_of([]), accumulators=(("bins", bins),))
    assert takes_turns(main)
    assert [roll(main, lanes).trip_count for lanes in (1, 3)] == [200, 600]


def scanned(step, shape, **notes):
    state, item = (g.Argument(type=FLOAT32, shape=shape) for _ in range(2))
    start = g.Parameter(name="start", type=FLOAT32, shape=shape)
    operands = g.Span(type=BOOL), start, collapsed("add", stream("rows", *shape, 2))
    scan = g.Scan(
        type=BOOL, operands=operands, arguments=(state, item), step=(step(state, item),), **notes
    )
    return states_of(scan)[0]


def test_a_state_for_each_pixel_takes_one_scalar_scan():
    gains = constant(to_bits(np.linspace(0, 1, 700, dtype=np.float32)), FLOAT32, (700,))
    smooth = scanned(lambda state, item: f32("add", f32("mul", state, gains), item), (700,))
    peaks = g.AssociativeScan(op="max", type=FLOAT32, shape=(700,), operands=(stream("row", 700),))
    for value in smooth, peaks:
        (scan,) = (node for node in rolled(value, length=5).nodes() if isinstance(node, g.Scan))
        assert (scan.period, scan.step[0].shape) == (700, ())


def test_a_float_running_sum_along_a_long_row_is_refused_at_its_line():
    @kernel(row=Stream(np.float32, 600))
    def running(row):
        return np.cumsum(row, axis=1)

    with pytest.raises(KernelError, match=r"test_loops\.py:\d+: this joins 599 values"):
        roll(simplify(trace(running)))


def test_a_large_state_whose_elements_mix_is_refused_at_its_line():
    def step(state, item):
        return f32("add", arranged(state, np.flip), item)

    with pytest.raises(KernelError, match=r"echo\.py:4: this carries 1,920 values"):
        roll(graph_of([scanned(step, (1920,), source=SourceLine("echo.py", 4))]))
