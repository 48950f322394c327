"""Every schedule of a kernel gives the interpreter's values."""

import runpy
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream, kernel
from streamhw.api.loading import load_kernel
from streamhw.compiler.passes import run_passes
from streamhw.frontend import trace
from streamhw.ir import nodes as g
from streamhw.ir.cpu.codegen import generate
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.linear import tabulated
from streamhw.ir.cpu.lowering import Schedule, schedules
from streamhw.ir.cpu.native import Native, agrees, is_exact
from streamhw.ir.graph import every_node, in_order
from streamhw.ir.interpret import encode_arguments, interpret
from streamhw.ir.narrow import simplify_and_narrow
from streamhw.ir.samples import ordinary
from tests.fuzz.compare import HEADER, arguments, outcome
from tests.fuzz.kernels import write_case
from tests.ir.cpu.test_native import is_left_to_the_platform

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

ALONG, ACROSS = Schedule(across=False, block=2), Schedule(across=True, block=64)


def graph_of(function, **declared):
    return simplify_and_narrow(trace(kernel(**declared)(function)))


def holds(graph, schedule, length=5):
    arrays = ordinary(graph, length, np.random.default_rng(0))
    return agrees(Native(graph, schedule), *encode_arguments(graph, arrays))


def check_random_kernels(seeds, folder):
    checked = 0
    for seed in seeds:
        case = replace(write_case(np.random.default_rng(seed).bytes(23 * 12)), length=140)
        (path := folder / f"kernel{seed}.py").write_text(f"{HEADER}\n\n{case.source}\n")
        traced = trace(runpy.run_path(str(path))["kernel"], compare_values=False)
        graph = run_passes(traced, "order", "narrow")
        if (
            not is_exact(graph)
            or any(map(is_left_to_the_platform, every_node(graph)))
            or not all(rule.allows(case.length) for rule in graph.length_rules)
        ):
            continue
        try:
            native = Native(graph, (ALONG, ACROSS)[seed % 2])
        except Unsupported:
            continue
        arrays = arguments(graph, case)
        # An index outside its table gives arbitrary bits, and an error.
        if isinstance(outcome(partial(interpret, graph, arrays)), Exception):
            continue
        assert agrees(native, *encode_arguments(graph, arrays)), case.source
        checked += 1
    assert checked > len(seeds) // 4


@pytest.mark.slow
def test_random_kernels_give_the_interpreters_values(tmp_path):
    check_random_kernels(range(12, 26), tmp_path)


@pytest.mark.long
def test_many_random_kernels_give_the_interpreters_values(tmp_path):
    check_random_kernels(range(300), tmp_path)


def test_the_code_for_a_wide_item_does_not_grow_with_it():
    def lines(width):
        graph = graph_of(lambda x: x[1:, 2:] - x[:-1, :-2], x=Stream(np.uint8, (width,)))
        return generate(graph, schedules(graph)[0]).source.count("\n")

    assert lines(200) == lines(20_000)


@pytest.mark.parametrize("terms", [33, 48, 601])
def test_a_long_float_sum_keeps_the_hardwares_order(terms):
    graph = graph_of(lambda x: x.sum(axis=2), x=Stream(np.float32, (3, terms)))
    assert is_exact(graph) and holds(graph, ALONG)


def decaying(x, m):
    def step(state, row):
        mixed = np.maximum(state @ m, 0) * 0.125 + row
        return np.concatenate([mixed[1:], mixed[:1]]), mixed.min()

    return streamhw.scan(step, np.zeros(40, np.float32), x)[1]


ORDER = np.random.default_rng(0).permutation(400)
ROW, MATRIX = Stream(np.float32, (40,)), Param(np.float32, (40, 40))
WIDE = {
    "a scan with a product in its step": (decaying, {"x": ROW, "m": MATRIX}),
    "a join in no order": (lambda x: np.hstack([x, -x])[:, ORDER], {"x": Stream(np.int16, (200,))}),
    "a window on a costly value": (lambda x: (y := x / 3)[9:] - y[:-9], {"x": ROW}),
    "a filter": (lambda x: x[x[:, 0] > 0], {"x": ROW}),
    "sums both ways": (lambda x: (x.sum(1), x.sum(2), x.sum(0)), {"x": Stream(np.int8, (45, 45))}),
}


@pytest.mark.parametrize(("name", "schedule"), [(n, ALONG) for n in WIDE] + [("a filter", ACROSS)])
def test_wide_items_give_the_interpreters_values(name, schedule):
    function, declared = WIDE[name]
    assert holds(graph_of(function, **declared), schedule, length=13)


@pytest.mark.parametrize(
    ("schedule", "taps"), [(ALONG, 40), pytest.param(ACROSS, 600, marks=pytest.mark.long)]
)
def test_a_long_filter_is_a_loop_over_its_taps(schedule, taps):
    graph = graph_of(
        lambda x, h: np.convolve(x // 3, h), x=Stream(np.int16), h=Param(np.int16, (taps,))
    )
    assert generate(graph, schedule).source.count("\n") < 400
    assert holds(graph, schedule, length=taps + 200)


def test_a_decimating_filter_computes_only_what_it_keeps():
    graph = graph_of(
        lambda x, h: np.convolve(x // 3, h)[5::3], x=Stream(np.int16), h=Param(np.int16, (12,))
    )
    assert "p += 3" in generate(graph, ALONG).source and holds(graph, ALONG, length=50)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_no_product_is_fused_with_a_sum(dtype):
    graph = graph_of(lambda x: x @ x, x=Stream(dtype, (5, 5)))
    assert is_exact(graph) and holds(graph, ALONG)


def test_a_comparison_indexes_a_table():
    graph = graph_of(
        lambda x, t: t[(x > 0).astype(np.int32)], x=Stream(np.float32), t=Param(np.int32, (16,))
    )
    assert holds(graph, ACROSS, length=200)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_unsigned_power_of_two_scales_a_float(dtype):
    graph = graph_of(lambda x: np.ldexp(x, np.arange(len(x))), x=Stream(dtype))
    assert holds(graph, ACROSS, length=200)


def test_a_nan_in_a_long_row_is_its_maximum():
    graph = graph_of(lambda x: x.max(axis=1), x=Stream(np.float32, (100,)))
    x = np.ones((3, 100), np.float32)
    x[0, 0] = x[1, 57] = np.nan
    assert agrees(Native(graph), *encode_arguments(graph, [x]))


@pytest.mark.parametrize(("dtype", "in_blas"), [("i1", True), ("i2", True), ("i4", False)])
def test_an_integer_layer_goes_to_blas_only_where_floats_are_exact(dtype, in_blas):
    graph = graph_of(
        lambda x, w: x.astype(np.int64) @ w, x=Stream(dtype, (64,)), w=Param(dtype, (64, 16))
    )
    schedule = schedules(graph, reorders=True)[0]
    assert schedule.blas == in_blas
    # Sums that are as large as they can be, and odd.
    x, w = (np.full(shape, np.iinfo(dtype).max, dtype) for shape in ((3, 64), (64, 16)))
    x[:, 0] -= 1
    assert agrees(Native(graph, schedule), *encode_arguments(graph, [x, w]))


def test_blas_takes_a_product_whose_axes_are_in_another_order():
    graph = graph_of(
        lambda x, w: np.einsum("nkm,jk->njm", x, w) + 1,
        x=Stream(np.float32, (32, 3)),
        w=Param(np.float32, (40, 32)),
    )
    schedule = schedules(graph, reorders=True)[0]
    assert schedule.blas and holds(graph, replace(schedule, block=2))


def crc16(data, combine=np.bitwise_xor):
    def absorb(crc, byte):
        crc = crc ^ byte.astype(np.uint16) << 8
        for _ in range(8):
            crc = np.where(crc & 0x8000 != 0, combine(crc << 1, np.uint16(0x1021)), crc << 1)
        return crc, crc

    return streamhw.scan(absorb, np.uint16(0xFFFF), data)[1]


@pytest.mark.parametrize(
    ("make", "is_linear"),
    [
        (lambda: simplify_and_narrow(trace(load_kernel("crc32"))), True),
        (lambda: graph_of(lambda data: crc16(data), data=Stream(np.uint8)), True),
        (lambda: graph_of(lambda data: crc16(data, np.bitwise_or), data=Stream(np.uint8)), False),
    ],
)
def test_only_a_linear_step_becomes_look_ups(make, is_linear):
    graph = make()
    (scan,) = (node for node in graph.nodes() if isinstance(node, g.Scan))
    step = in_order([tabulated(scan.step[0])])
    assert any(isinstance(node, g.Gather) for node in step) == is_linear
    assert holds(graph, ACROSS, length=100)


@pytest.mark.parametrize(("start", "step"), [(0, 8), (5, 3)])
def test_a_decimated_convolution_computes_and_stores_only_what_it_keeps(start, step):
    def decimated(x, taps):
        return np.convolve(x, taps)[start::step]

    graph = graph_of(decimated, x=Stream(np.int16), taps=Param(np.int16, (12,)))
    assert generate(graph, ALONG).results[0][1].step == step
    assert holds(graph, ALONG, length=50)
