"""What is found of a mask from a few of its positions is what NumPy keeps."""

import shutil

import numpy as np
import pytest

from streamhw import Stream, kernel
from streamhw.estimate.contest import Contest
from streamhw.frontend import trace
from streamhw.ir import nodes as g
from streamhw.ir.cpu.masks import for_timing, is_filter, positions_visited, runs, share_kept
from streamhw.ir.interpret import evaluate_node, interpret
from streamhw.ir.narrow import simplify_and_narrow

TAPS = np.arange(1, 7, dtype=np.int32)
#: These run from near the stream's start to near its end.
WHOLE = [
    lambda x: np.convolve(x, TAPS, "valid"),
    lambda x: np.convolve(x, TAPS, "valid")[::2],
    lambda x: np.convolve(x, TAPS, "valid")[3:-4:5],
    lambda x: np.convolve(x, TAPS, "same")[1::3],
    lambda x: np.correlate(x, TAPS, "same")[::8],
    lambda x: np.convolve(x, TAPS)[: len(x)][::2],
    lambda x: np.convolve(np.convolve(x, TAPS, "valid")[::2], TAPS, "valid")[::2],
    lambda x: np.pad(x, 3)[2:-5:4],
    lambda x: np.diff(x, 3, prepend=x[:1])[:-2:2],
    lambda x: x[: len(x) // 4 * 4].reshape(-1, 4).sum(axis=1),
    lambda x: np.convolve(x, TAPS, "valid")[::3000],
]
PARTS = [
    lambda x: x[:10],
    lambda x: x[-10:],
    lambda x: x[:9000:7],
    lambda x: x[: len(x) // 3],
    lambda x: np.diff(x)[len(x) // 2 :: 2],
    lambda x: x[np.arange(len(x)) % 5 < 2],
    lambda x: x[3 * np.arange(len(x)) + 7 < len(x)],
]


def declared(function):
    return kernel(x=Stream(np.int32))(function)


@pytest.mark.parametrize("function", WHOLE + PARTS)
def test_the_runs_of_a_mask_are_its_true_positions(function):
    graph = simplify_and_narrow(trace(declared(function)))
    mask = graph.results[0].mask
    assert not is_filter(mask)
    for length in (3, 41, 30_001):
        true = np.flatnonzero(evaluate_node(graph, mask, {g.LENGTH: np.uint64(length)}, length))
        found = [
            position
            for start, stop, pattern in runs(mask, length)
            for position in range(start, stop)
            if pattern[position % len(pattern)]
        ]
        assert found == true.tolist()
    expected = len(function(np.zeros(300_000, np.int32))) / 300_000
    assert share_kept(mask, 300_000) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("function", WHOLE)
def test_the_graph_that_is_timed_has_a_span_and_the_same_items(function):
    graph = simplify_and_narrow(for_timing(trace(declared(function))))
    assert isinstance(graph.results[0].mask, g.Span)
    x = np.random.default_rng(0).integers(100, size=7001, dtype=np.int32)
    (ours,), true = interpret(graph, [x]), function(x)
    shared = min(len(ours), len(true))
    assert abs(len(ours) - len(true)) <= len(TAPS)
    assert np.array_equal(ours[:shared], true[:shared])


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_slice_from_the_middle_has_native_code():
    later = declared(lambda x: np.diff(x)[len(x) // 2 :])
    assert not Contest(later, for_timing(trace(later))).missing


@pytest.mark.parametrize(
    ("function", "share"),
    [
        (lambda x: x[x > 0], 1),
        (lambda x: x[len(x) // 4 :], 3 / 4),
        (lambda x: np.cumsum(x)[len(x) // 4 : len(x) // 2], 1 / 2),
        (lambda x: (x[:10], x.sum()), 1),
        (lambda x: (y := x[: len(x) // 2])[y > 0].sum(), 1 / 2),
        (lambda x: np.bincount(x, minlength=4), 1),
    ],
)
def test_a_call_visits_the_positions_that_its_results_need(function, share):
    visited = positions_visited(trace(declared(function)), 10**6)
    assert visited == pytest.approx(share * 10**6, abs=10)
