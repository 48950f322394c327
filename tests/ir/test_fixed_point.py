"""Kernels in fixed point, by the interpreter: their bits, their ranges and their refusals."""

from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import streamhw
from streamhw import InputError, KernelError, Param, Stream
from streamhw.api.design import Design
from streamhw.designs.fir import fir
from streamhw.designs.iir import iir
from streamhw.ir.fixed_point.formats import overflows, port_formats, saturating
from streamhw.ir.interpret import interpret
from tests.fuzz.campaign import SIMULATOR
from tests.fuzz.fixed_point import case_of, check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def graph_of(function, format="q1.15", sample=None, dtype=np.float64, shape=()):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    declared = dict.fromkeys(names, Stream(dtype, shape, sample=sample))
    return Design(streamhw.kernel(**declared)(function), format=format).reference


def on_grid(graph, length=300, seed=0):
    """Arguments that their formats hold exactly, with both ends of their samples."""
    random, arrays = np.random.default_rng(seed), []
    for port in graph.ports:
        ends = np.ldexp(port.sample or (-4, 4), port.point)
        low, high = int(np.ceil(ends[0])), min(int(ends[1]), port.format.max)
        raw = random.integers(
            low, high, (length,) * port.is_stream + port.graph_shape, endpoint=True
        )
        raw.flat[:4] = random.choice([low, high], 4)
        real = np.ldexp(raw.astype(float), -port.point)
        arrays.append((real @ [1, 1j] if port.dtype.kind == "c" else real).astype(port.dtype))
    return arrays


def one(graph, *arrays):
    return interpret(graph, [np.array(each, float) for each in arrays])[0]


def raises_at(function, line, reason=""):
    place = f"test_fixed_point.py:{function.__code__.co_firstlineno + line}"
    return pytest.raises(OverflowError, match=f"{place}: .*{reason}")


ROUNDED_ONCE = {
    "multiply-add": lambda x, y: x * y + x - y,
    "sum of products": lambda x, y: (x * y).sum(axis=1),
    "sum over the stream": lambda x, y: (x * y).sum(axis=0),
    "running sum": lambda x, y: np.cumsum(x * y, axis=0),
    "window": lambda x, y: x[2:] * y[:-2] - x[1:-1] / 2,
    "choice": lambda x, y: np.where(x < y, abs(x * y), np.maximum(-x, y)),
    "extreme": lambda x, y: (x * y).max(axis=0),
}


@pytest.mark.parametrize(
    ("name", "format"),
    # The last needs two accumulators.
    [*product(ROUNDED_ONCE, ["q1.15", "q3.2"]), *product([*ROUNDED_ONCE][:3], ["q12.12"])],
)
def test_sums_of_products_are_exact_and_round_once_to_even(name, format):
    graph = graph_of(ROUNDED_ONCE[name], format, shape=(3,))
    arrays = on_grid(graph, 40)
    exact = ROUNDED_ONCE[name](*(np.vectorize(Fraction, "O")(each) for each in arrays))
    scale = Fraction(2) ** graph.results[0].point
    assert graph.results[0].point == int(format.split(".")[1])
    assert one(graph, *arrays).ravel().tolist() == [round(v * scale) / scale for v in exact.flat]


#: Each function, its samples, and its greatest error in the result's last place.
FUNCTIONS = {
    "quotient": (lambda x, y: x / y, (0.1, 1), 0.5),
    "by a constant": (lambda x, y: x / 3, (-1, 1), 1),
    "remainder": (lambda x, y: np.fmod(x - y, y), (0.1, 1), 0),
    "floor": (lambda x, y: np.floor(x * 4) + np.ceil(y * 4), (-1, 1), 0),
    "rint": (lambda x, y: np.rint(x * 2.0**14) + np.trunc(y * 8), (-1, 1), 0),
    "cast": (lambda x, y: (x * 64).astype(np.int8) * np.sign(y), (-1, 1), 0),
    "sqrt": (lambda x, y: np.sqrt(x), (0, 1), 0.5),
    "hypot": (lambda x, y: np.hypot(x, y), (-1, 1), 0.5),
    "exp": (lambda x, y: np.exp(x), (-4, 0.5), 1),
    "exp2": (lambda x, y: np.exp2(x), (-1, 1), 1),
    "log": (lambda x, y: np.log(x), (0.01, 4), 1),
    "log2": (lambda x, y: np.log2(x), (0.01, 100), 1),
    "sin": (lambda x, y: np.sin(x), (-7, 7), 1),
    "cos": (lambda x, y: np.cos(x), (-1, 1), 1),
    "tanh": (lambda x, y: np.tanh(x), (-8, 8), 1),
    "arctan": (lambda x, y: np.arctan(x), (-100, 100), 1),
    "arctan2": (lambda x, y: np.arctan2(x, y), (-1, 1), 2),
    "power": (lambda x, y: x**y, (0.1, 2), 4),
    "cbrt": (lambda x, y: np.cbrt(x * (y > 0)), (-1, 1), 2),
    "product": (lambda x, y: np.prod(x[:8]), (0.9, 1), 4),
    "deviation": (lambda x, y: np.sqrt((x * x).mean() - x.mean() ** 2), (-1, 1), 2),
    "oscillator": (lambda x, y: x * np.sin(0.1 * np.arange(len(x))), (-1, 1), 2),
    "own NaN": (lambda x, y: np.nanmax(np.where(x > 0, y, np.nan)), (-1, 1), 0),
    "own infinity": (lambda x, y: np.where(x > 0, y, np.inf).min(), (-1, 1), 0),
    "masked exp": (lambda x, y: np.exp(np.where(x > 0, y, -np.inf) - x), (-1, 1), 2),
    "bins": (lambda x, y: np.bincount(1 * (x > 0), x * y, minlength=2), (-1, 1), 0.5),
}


@pytest.mark.parametrize(
    "format", ["q1.15", *(pytest.param(f, marks=pytest.mark.long) for f in ("q8.8", "q8.24"))]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_to_its_error(name, format):
    function, sample, places = FUNCTIONS[name]
    graph = graph_of(function, format, sample, np.float32)
    arrays = on_grid(graph)
    # The interpreter's own dtype would round a wide result again.
    wide = graph_of(function, format, sample) if format == "q8.24" else graph
    arrays = [each.astype(port.dtype) for each, port in zip(arrays, wide.ports, strict=True)]
    errors = interpret(wide, arrays)[0] - function(*(each.astype(float) for each in arrays))
    assert np.abs(errors).max() <= places * 2.0 ** -wide.results[0].point


def test_a_fourier_transform_grows_and_does_not_saturate():
    graph = graph_of(lambda x: np.fft.fft(x), dtype=np.complex64, shape=(8,))
    (x,) = on_grid(graph, 50)
    x[0] = -1 - 1j
    assert np.abs(interpret(graph, [x])[0] - np.fft.fft(x)).max() < 2**-13


def test_a_filter_takes_one_dsp_a_tap_and_cannot_overflow():
    design = Design(fir, format="q1.15")
    assert design.formats == {"x": "q1.15", "taps": "q1.15", "result 0": "q5.15"}
    assert not design.plan.graph.checks
    assert design.point.cost.dsp == 8 and design.point.cost.lut < Design(fir).point.cost.lut / 4
    ones = np.ones(9, np.float32)
    assert interpret(design.reference, [-ones, -ones[:8]])[0].tolist() == [*range(1, 9), 8]


@pytest.mark.parametrize("format", ["q1.15", "q16.16"])
def test_a_sum_has_room_for_a_far_longer_stream_than_its_samples(format):
    graph = graph_of(lambda x: (x @ x, x.mean(), np.cumsum(x)[-1]), format)
    assert [each.item() for each in interpret(graph, [-np.ones(70_000)])] == [70_000, -1, -70_000]


def test_a_recurrence_has_room_for_its_worst_samples():
    graph = Design(iir, format="q1.15").reference
    arrays = np.ones(150, np.float32), np.ones(3, np.float32), np.float32([-0.45, -0.45])
    assert np.abs(interpret(graph, arrays)[0] - iir(*arrays)).max() < 0.02


@pytest.mark.long
def test_a_slow_recurrence_has_room_to_settle():
    def leaky(x):
        return streamhw.scan(lambda s, item: (s - s / 512 + item,) * 2, 0.0, x)[1]

    x = np.full(1000, 0.75)
    assert np.abs(one(graph_of(leaky), x) - leaky(x)).max() < 0.02


def test_an_argument_keeps_the_word_and_moves_its_point_for_larger_samples():
    graph = graph_of(lambda x: x * x, sample=(20, 200))
    assert port_formats(graph)["x"] == "q9.7"
    assert one(graph, [200, -256]).tolist() == [40_000, 65_536]


def test_an_argument_moves_its_point_for_samples_that_would_vanish():
    graph = graph_of(lambda x: 1 + x * 1e6, sample=(0, 1e-6))
    assert port_formats(graph)["x"] == "q-18.34"
    assert one(graph, [3e-7]) == pytest.approx(1.3, abs=1e-4)


def test_small_values_keep_their_significant_bits():
    assert one(graph_of(lambda x: x * x * 1e-6), [0.5]) == pytest.approx(2.5e-7, rel=1e-3)


def test_a_wide_integer_without_samples_leaves_its_floats_their_fraction():
    graph = graph_of(lambda x: x * 0.25 + 0.125, dtype=np.int64)
    assert interpret(graph, [np.array([3, -70_000])])[0].tolist() == [0.875, -17_499.875]


@pytest.mark.parametrize("value", [1.001, -1.001, np.inf, np.nan])
def test_an_argument_outside_its_format_is_refused(value):
    with pytest.raises(InputError, match=r"x (reaches|holds a NaN).* q1\.15"):
        one(graph_of(lambda x: -x), [0, value])


def test_one_rounds_to_the_largest_fraction():
    assert one(graph_of(lambda x: -x), [1, -1]).tolist() == [2**-15 - 1, 1]


def fourth_power(x):
    square = x * x
    return square * square


def test_an_overflow_saturates_and_raises_at_its_line():
    graph = graph_of(fourth_power, "q8.8", (-1, 1))
    assert one(graph, [11]) == 11**4
    with raises_at(fourth_power, 1, "overflow"):
        one(graph, [1, 100, 1])
    assert one(saturating(graph), [100]) == (128 - 2**-8) ** 2 // 2**-8 * 2**-8


def test_a_quiet_format_saturates_and_goes_on():
    graph = graph_of(fourth_power, "q8.8:saturate", (-1, 1))
    assert not graph.checks
    assert one(graph, [100, 1e9, -np.inf]).tolist() == [16_383] * 3
    with pytest.raises(InputError, match="NaN"):
        one(graph, [np.nan])


def test_an_overflow_counts_only_where_a_result_depends_on_it():
    def guarded(x):
        inverse = 1 / x
        return np.where(x > 0, np.log(x), 0), (x != 0) & (inverse > 2), inverse[1::2]

    graph = graph_of(guarded)
    assert not overflows(graph, [np.array([0, -0.5, 0, 0.25, 0])])
    with raises_at(guarded, 1, "divisor is zero"):
        one(graph, [0.5, 0])


def test_a_quotient_beyond_its_samples_raises():
    def ratio(x, y):
        return x / y

    graph = graph_of(ratio, sample=(0.5, 1))
    assert one(graph, [1, -0.5], [0.25, 0.125]) == pytest.approx([4, -4], abs=2**-12)
    with raises_at(ratio, 1, "larger than the samples"):
        one(graph, [-1], [0.001])


def test_an_overflow_within_a_recurrence_raises():
    @streamhw.kernel(x=Stream(np.float64), gain=Param(np.float64, sample=(0, 0.5)))
    def feedback(x, gain):
        return streamhw.scan(lambda s, item: (s * gain + item, s), 0.0, x)[0]

    graph = Design(feedback, format="q2.14").reference
    assert one(graph, np.ones(40), 0.5) == pytest.approx(2, abs=1e-3)
    with pytest.raises(OverflowError, match=r"test_fixed_point\.py"):
        one(graph, np.ones(40), 1.9)


def test_a_branch_that_is_passed_over_does_not_set_the_range():
    graph = graph_of(lambda x: np.where(x < 1, np.exp(x), 0), "q8.8", (-80, 80))
    assert one(graph, [0, 80]).tolist() == [1, 0]


def test_a_small_constant_still_keeps_a_divisor_from_zero():
    graph = graph_of(lambda x: x / (abs(x) + 1e-9))
    assert one(graph, [0, -0.5]).tolist() == [0, -1]


def test_inputs_give_the_ranges():
    design = Design(streamhw.kernel(x=Stream(np.float64))(fourth_power), format="q1.15")
    design.fit_to([np.array([30.0, -2.0])])
    assert design.formats["x"] == "q6.10"
    assert one(design.reference, [30, -2]).tolist() == [30**4, 16]


@pytest.mark.parametrize(
    "function",
    [lambda x: np.exp(x), lambda x: x.view(np.int64), lambda x: x**16],
    ids=["exp", "bits", "power"],
)
def test_what_cannot_be_built_right_is_refused_at_its_line(function):
    with pytest.raises(KernelError) as refusal:
        graph_of(function, "q12.12", (-80, 80))
    assert refusal.value.source.line == function.__code__.co_firstlineno and refusal.value.instead


@pytest.mark.parametrize("name", ["q0.16", "q1.0", "q32.32", "q15", "q1.15:wrap"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InputError, match=name):
        Design(fir, format=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "count"), [(0, 25), pytest.param(100, 300, marks=pytest.mark.long)]
)
def test_random_kernels_stay_close_to_their_floats(first, count):
    tally = Counter(check(case_of(seed), "q4.24") for seed in range(first, first + count))
    assert tally["close"] > 0.4 * count and tally["far"] + tally["overflowed"] <= 0.04 * count


@pytest.mark.long
@pytest.mark.parametrize("seed", range(40))
def test_random_kernels_give_the_interpreters_bits_on_the_rtl(seed):
    check(case_of(seed), ["q1.7", "q3.9"][seed % 2], SIMULATOR)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.sinc(x), lambda x: np.tanh(x) / x, lambda x: np.arctan(x) / x],
    ids=["sinc", "tanh", "arctan"],
)
def test_a_functions_ratio_to_its_argument_is_right_near_zero(function):
    x = np.ldexp(np.arange(-8192.0, 8192), -15)
    x = x[np.isfinite(function(x))]
    found = one(graph_of(function, sample=(-1, 1)), x)
    assert np.abs(found - function(x)).max() < 2**-12


def test_zero_over_a_guard_that_rounds_away_is_zero_and_anything_else_an_overflow():
    x = np.float32([0, 0.5, -0.25])
    assert one(graph_of(lambda x: x / (abs(x) + 1e-12), sample=(-1, 1)), x).tolist() == [0, 1, -1]
    with pytest.raises(OverflowError, match="a constant that the format can hold"):
        one(graph_of(lambda x: (x + 1) / (abs(x) + 1e-12), sample=(-1, 1)), x)
