"""The graphs that only the ends of a stream and odd results need, through the Verilog."""

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from tests.frontend.harness import assert_same, draw


@streamhw.kernel(x=Stream(np.int8), y=Stream(np.int8), taps=Param(np.int8, 4))
def edges(x, y, taps):
    y[1:-1] += x[2:]
    y[-1:] = 7
    return (
        y,
        np.convolve(x, taps, "same"),
        np.concatenate([taps[:2], x[:3]]),
        np.stack([x, y]),
        np.repeat(x - x[0], 2),
        np.zeros(len(x), bool),
        y[x.argmax()],
        x[-1] + np.int32(len(x)),
        taps * 2,
    )


@pytest.mark.slow
def test_the_accelerator_gives_numpys_results_and_side_effects_for_short_streams():
    accelerator = streamhw.build(edges, fcas=3)
    rng = np.random.default_rng(0)
    for n in [*range(1, 9), 50]:
        ours = [draw(declared, n, rng) for declared in edges.arguments.values()]
        theirs = [array.copy() for array in ours]
        results = accelerator(*ours)
        for got, expected in zip([*results, *ours], [*edges(*theirs), *theirs], strict=True):
            assert_same(np.asarray(got), expected)
        assert results[0] is ours[1]
