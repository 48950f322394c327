"""Casts from floats to integers give NumPy's result on x86-64, at every level."""

import platform
import shutil
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import streamhw
from streamhw import Stream
from streamhw.api.calls import run_numpy
from streamhw.api.design import Design
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.verdict import Verdict, outcome_of
from streamhw.ir.bounds import tolerance
from streamhw.ir.cpu.evaluator import operate
from streamhw.ir.cpu.native import Native, agrees
from streamhw.ir.interpret import encode_arguments, interpret
from streamhw.operators.models import exact
from streamhw.operators.scalars import scalar_type

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="NumPy casts otherwise here"),
    pytest.mark.filterwarnings("ignore"),
]

INTEGERS = [np.dtype(f"{kind}{size}") for size, kind in product((1, 2, 4, 8), "iu")]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, np.complex128]


def awkward(dtype):
    """Every power of two up to 2**66 with its neighbours, and random numbers between them."""
    powers = 2.0 ** np.arange(-2, 67)
    between = powers * np.random.default_rng(0).uniform(1, 2, (4, len(powers)))
    near = [powers * (1 + side * 2.0**-k) for k in (8, 10, 23, 24, 52, 53) for side in (-1, 1)]
    special = [0, 5e-324, 1e-40, 1e30, 1e300, np.inf, np.nan]
    sizes = np.concatenate([powers, powers + 0.5, powers + 1, *between, *near, special])
    with np.errstate(all="ignore"):
        return np.concatenate([sizes, -sizes]).astype(dtype)


def scalar_loop(x, dtype):
    cast = np.repeat(x, 2)[::2].astype(dtype)
    if x.dtype == ml_dtypes.bfloat16:  # As from ml_dtypes 0.7.
        wide, limits = x.astype(np.float64), np.iinfo(dtype)
        cast[~((wide >= limits.min) & (wide < limits.max + 1.0))] = 0
    return cast


def to_every_integer(dtype):
    return streamhw.kernel(x=Stream(dtype))(lambda x: tuple(x.astype(each) for each in INTEGERS))


def judged(design, x):
    """The verdict on the interpreter, as if it were the hardware."""
    verdict = Verdict("", "", 0)
    outcome = outcome_of(lambda: interpret(design.reference, [x]), design.traced.errors)
    ResultJudge(design, verdict, "given", [x], is_typical=True).compare(outcome)
    return verdict


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_graph_gives_the_scalar_loops_result(dtype):
    x, design = awkward(dtype), Design(to_every_integer(dtype))
    for graph in design.traced, design.plan.graph:
        for ours, integer in zip(interpret(graph, [x]), INTEGERS, strict=True):
            np.testing.assert_array_equal(ours, scalar_loop(x, integer), strict=True)


@pytest.mark.parametrize(
    "dtype", [pytest.param(f, marks=[pytest.mark.long] * (f != np.float32)) for f in FLOATS[:4]]
)
def test_the_hardware_gives_the_scalar_loops_result(dtype):
    x = awkward(dtype)
    for ours, integer in zip(streamhw.build(to_every_integer(dtype))(x), INTEGERS, strict=True):
        np.testing.assert_array_equal(ours, scalar_loop(x, integer), strict=True)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_native_code_gives_the_interpreters_result(dtype):
    graph = Design(to_every_integer(dtype)).traced
    assert agrees(Native(graph), *encode_arguments(graph, [awkward(dtype)]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_array_evaluator_gives_the_scalar_loops_result(dtype):
    x = awkward(dtype)
    for integer in INTEGERS:
        ours = operate(np, "convert", (scalar_type(dtype),), scalar_type(integer), x)
        np.testing.assert_array_equal(ours, scalar_loop(x, integer), strict=True)


def assigned(x):
    y = np.zeros(len(x), np.int16)
    y[:] = x
    return y


def written_out(x):
    return np.multiply(x, 3, out=np.zeros(len(x), np.uint8), casting="unsafe")


def copied(x):
    y = np.zeros_like(x, np.int8)
    np.copyto(y, x, casting="unsafe")
    return y


@pytest.mark.parametrize(
    "function",
    [
        assigned,
        written_out,
        copied,
        lambda x: np.int16(x),
        lambda x: np.asarray(x, np.uint16),
        lambda x: x.max().astype(np.int8),
        lambda x: x.sum(dtype=np.uint8),
        lambda x: np.cumsum(x, dtype=np.int16),
        lambda x: x.astype(np.int8) + np.float32(300).astype(np.int8),
        lambda x: x.astype(np.int64).astype(np.uint8),
        lambda x: x.astype(np.uint8).astype(np.int32) >> 4,
        lambda x: np.clip(np.nan_to_num(x), -32768, 32767).astype(np.int16),
    ],
)
def test_every_way_to_write_a_cast_wraps(function):
    kernel = streamhw.kernel(x=Stream(np.float32))(function)
    x = np.float32([-0.5, -1.5, 300.7, -4e4, 4e4, 70001, -3e9, -np.inf])
    (ours,) = interpret(Design(kernel).plan.graph, [x])
    np.testing.assert_array_equal(ours, *run_numpy(kernel, [x]), strict=True)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
@pytest.mark.parametrize(
    "statement", ["y[0] = s", "y[:] = s", "y[[0]] = s", "y.fill(s)", "y = np.array([s], y.dtype)"]
)
def test_storing_a_scalar_raises_where_numpy_does(statement, dtype):
    @streamhw.kernel(x=Stream(np.float32))
    def stored(x):
        names = {"np": np, "s": x.max(), "y": np.zeros_like(x.max(), dtype, shape=2)}
        exec(statement, names)
        return names["y"]

    design = Design(stored)
    for value in 32767.5, 32768, -32768.5, -32769, np.inf, np.nan:
        assert judged(design, np.float32([value])).passed


USES = [
    lambda x: x.astype(np.uint32),
    lambda x: (x.astype(np.uint32) >> 3) * 5 + 1,
    lambda x: x.astype(np.uint32).astype(np.float32) / 3,
    lambda x: x.astype(np.uint32).sum(),
    lambda x: x[x.astype(np.uint32) > 7],
]


@pytest.mark.parametrize("function", USES)
def test_verify_accepts_either_loop(function):
    kernel = streamhw.kernel(x=Stream(np.float64))(function)
    for x in awkward(np.float64), np.repeat(awkward(np.float64), 2)[::2]:
        assert judged(Design(kernel), x).passed


def test_verify_says_that_the_loops_differed():
    x = awkward(np.float32)
    verdict = judged(Design(streamhw.kernel(x=Stream(np.float32))(USES[0])), x)
    assert verdict.open_results == (x.astype(np.uint32) != scalar_loop(x, np.uint32)).sum()
    assert ("own loops" in str(verdict)) == (verdict.open_results > 0)


@pytest.mark.parametrize("value", [np.nan, 2.0**32 + 512])
def test_verify_accepts_an_index_that_only_one_loop_puts_out_of_range(value):
    kernel = streamhw.kernel(x=Stream(np.float32))(lambda x: np.take([3, 5, 7], np.uint32(x)))
    assert judged(Design(kernel), np.full(64, value, np.float32)).passed


@pytest.mark.parametrize("dtype", INTEGERS)
def test_verify_catches_a_cast_that_is_wrong_only_out_of_range(dtype, monkeypatch):
    kernel = streamhw.kernel(x=Stream(np.float32))(lambda x: x.astype(dtype))
    design, right = Design(kernel), exact._truncate
    assert judged(design, awkward(np.float32)).passed

    def wrong(source, result, a):
        x = exact.decode(a, source)
        return right(source, result, a) ^ ((x < result.min) | (x > result.max))

    monkeypatch.setattr(exact, "_truncate", wrong)
    assert not judged(design, awkward(np.float32)).passed


@pytest.mark.parametrize("items", [2, 64])
@pytest.mark.parametrize("in_scan", [False, True])
def test_verify_catches_a_uint32_cast_that_saturates(items, in_scan, monkeypatch):
    def cast(x):
        if in_scan:
            return streamhw.scan(lambda s, item: (s ^ item.astype(np.uint32), s), np.uint32(0), x)
        return x.astype(np.uint32)

    design, right = Design(streamhw.kernel(x=Stream(np.float32))(cast)), exact._truncate
    x = np.resize(np.float32([5e9, 7e9]), items)
    assert judged(design, x).passed

    def saturating(source, result, a):
        is_above = exact.decode(a, source) > result.max
        return np.where(is_above, np.uint64(result.max), right(source, result, a))

    monkeypatch.setattr(exact, "_truncate", saturating)
    assert not judged(design, x).passed
    assert "convert(" in tolerance.Tolerance(design.traced, [x]).wrong_operator()


@pytest.mark.parametrize("wraps", [False, True])
def test_a_bfloat16_out_of_range_is_zero_and_verify_accepts_either_ml_dtypes(wraps):
    graph = Design(streamhw.kernel(x=Stream(ml_dtypes.bfloat16))(lambda x: np.uint8(x))).traced
    x = np.array([300, -3, 7], ml_dtypes.bfloat16)
    assert interpret(graph, [x])[0].tolist() == [0, 0, 7]
    assert tolerance.agrees(graph, [x], [np.uint8([44 * wraps, 253 * wraps, 7])])
    assert not tolerance.agrees(graph, [x], [np.uint8([0, 0, 8])])
