import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream, kernel
from streamhw.api.design import Design
from streamhw.compiler.schedule.timing import MOST_REPLAYED_BEATS, Timeline, call_cycles
from streamhw.ir.samples import ordinary


@kernel(x=Stream(np.int16), taps=Param(np.int16, (2,)))
def two_taps(x, taps):
    return x[1:] * taps[0] + x[:-1] * taps[1]


@kernel(x=Stream(np.int16))
def squared(x):
    return x * x


@kernel(x=Stream(np.float32))
def total(x):
    return x.sum()


@kernel(x=Stream(np.uint8), gain=Param(np.uint8))
def many_accumulators(x, gain):
    bins = np.zeros(16, np.int32)
    np.add.at(bins, x & 15, 1)
    return x * gain, x.max(), bins, x.sum()


@kernel(x=Stream(np.int8, (300,)))
def long_rows(x):
    return x.max(axis=1)


@kernel(x=Stream(np.float32, (300,)))
def sum_of_long_rows(x):
    return x.max(axis=1).sum()


@kernel(x=Stream(np.uint8), weight=Stream(np.float32))
def weighted_bins(x, weight):
    bins = np.zeros(256, np.float32)
    np.add.at(bins, x, weight)
    return bins


def simulated_and_modelled(kernel, calls, **options):
    accelerator, plan = streamhw.build(kernel, **options), Design(kernel, **options).plan
    timeline, random = Timeline(plan), np.random.default_rng(0)
    for call in calls:
        arrays = ordinary(plan.graph, call, random) if isinstance(call, int) else call
        before = accelerator.cycles
        accelerator(*arrays)
        yield accelerator.cycles - before, timeline.call(len(arrays[0]))


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "fcas", "fold"),
    [
        (two_taps, 3, 5),
        (total, 3, 1),
        (many_accumulators, 2, 1),
        long(two_taps, 4, 6),
        long(many_accumulators, 4, 2),
        long(total, 6, 3),
        long(squared, 2, 1),
        long(total, 1, 1),
        long(total, 2, 3),
        long(many_accumulators, 3, 2),
        long(long_rows, 2, 1),
        long(sum_of_long_rows, 1, 1),
    ],
)
def test_modelled_cycles_are_the_simulated_ones(kernel, fcas, fold):
    lengths = [5, 2, 3, 4, 64, 100, 101, 511, 512, 3000, 7]
    cycles = list(simulated_and_modelled(kernel, lengths, fcas=fcas, fold=fold))
    assert [modelled for _, modelled in cycles] == [simulated for simulated, _ in cycles]


@pytest.mark.long
def test_ordered_bins_reach_the_least_only_when_no_bin_repeats_soon():
    weights = np.ones(200, np.float32)
    calls = [(np.arange(200, dtype=np.uint8), weights), (np.zeros(200, np.uint8), weights)]
    spread, repeated = simulated_and_modelled(weighted_bins, calls, fcas=2)
    assert spread[0] == spread[1]
    assert repeated[0] > repeated[1]


@pytest.mark.parametrize("length", [MOST_REPLAYED_BEATS, MOST_REPLAYED_BEATS - 1])
def test_a_sum_too_long_to_replay_is_within_a_thousandth(length):
    plan = Design(total).plan
    assert call_cycles(plan, length, replayed=0) == pytest.approx(call_cycles(plan, length), 1e-3)
