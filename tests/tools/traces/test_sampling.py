"""Intervals and sampling on a made-up machine, whose true cycles are a formula."""

from types import SimpleNamespace

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Trace
from streamhw.tools.traces import sampling
from streamhw.tools.traces.replaying import replay_all, replay_sample
from streamhw.tools.traces.sampling import (
    DIVISIONS,
    FEATURES,
    Selection,
    Totals,
    choose,
    intervals_of,
    relative_error,
    selection_for,
)
from tests.tools.traces.programs import scaled, weigh


class Replayer:
    """The model is wrong by a factor for each kernel, by 40 cycles a job, and by some noise."""

    word_bytes = 4

    def __init__(self, factor):
        self.factor = factor

    def modelled(self, job):
        return SimpleNamespace(cycles=200.0 + 3 * job.length)

    def simulated(self, job):
        return round(self.factor * self.modelled(job).cycles) + 40 + job.length * 7919 % 41 - 20

    def warm_up(self, previous):
        return 0


def machine_with(*factors):
    replayers = dict(enumerate(map(Replayer, factors)))
    return SimpleNamespace(replayers=replayers, modelled=replayers[0].modelled)


MACHINE = machine_with(0.95, 1.15)


def recorded(path, seed, steps=150):
    random = np.random.default_rng(seed)
    with streamhw.record(path):
        for step in range(steps):
            for _ in range(random.integers(1, 4)):
                length = random.integers(10, 99) * (1 if 3 * step < 2 * steps else 20)
                scaled(np.ones(length, np.int32), step // 50)
            if random.random() < 0.5:
                weigh(random.integers(16, size=300, dtype=np.uint8), np.zeros(300, np.float16))
            streamhw.synchronise()
    return Trace(path)


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_CLUSTER_COUNTS", (1, 4))
    return recorded(tmp_path / "t", 0)


def divided(trace, division):
    first, *rest = (each for _, each in intervals_of(trace, MACHINE, [division], FEATURES))
    for each in rest:
        first = first.joined(each)
    return first


@pytest.mark.parametrize("division", DIVISIONS)
def test_intervals_hold_each_job_once_whatever_the_tables_size(trace, division, monkeypatch):
    whole = divided(trace, division)
    modelled = [200 + 3 * call.items for call in trace]
    starts = whole.first_jobs.astype(int)
    assert starts.tolist() == [0, *np.cumsum(whole.jobs)[:-1]]
    assert whole.modelled.tolist() == np.add.reduceat(modelled, starts).tolist()
    monkeypatch.setattr("streamhw.tools.traces.trace._MOST_ROWS", 7)
    in_parts = divided(trace, division)
    assert in_parts.first_jobs.tolist() == starts.tolist()
    assert np.allclose(in_parts.vectors(0), whole.vectors(0))


def test_every_division_cuts_at_the_synchronisation_points(trace):
    syncs = np.flatnonzero(np.diff([call.sync for call in trace], prepend=-1)).tolist()
    by_sync, by_work, by_call = (divided(trace, each).first_jobs.tolist() for each in DIVISIONS)
    assert (by_sync, by_call) == (syncs, list(range(len(trace))))
    assert set(by_sync) < set(by_work) <= set(by_call)


def test_a_feature_vector_tells_apart_what_its_name_says(trace):
    calls, intervals = list(trace), divided(trace, "call")
    keys = {
        "KN": lambda call: call.kernel,
        "KN-GWS": lambda call: (call.kernel, call.items),
        "KN-ARGS": lambda call: (call.kernel, str(call.parameters)),
    }
    for name, key in keys.items():
        vectors = [tuple(row) for row in intervals.vectors(FEATURES.index(name)).round(9)]
        pairs = set(zip(map(key, calls), vectors, strict=True))
        assert len(pairs) == len(set(vectors)) == len(set(map(key, calls)))


def test_the_error_is_two_deviations_of_bias_and_scatter():
    whole = Totals(np.array([1000.0]), np.array([10.0]), np.array([[500.0]]))
    chosen = Totals(np.array([200.0]), np.array([4.0]), np.array([[180.0]]))
    bias, scatter = 5 * 180 - 500, 5 * 30 * 4**0.5
    assert relative_error(whole, chosen) == pytest.approx(2 * np.hypot(bias, scatter) / 1000)
    assert relative_error(whole, whole) == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_extrapolates_to_the_full_replay(trace, tmp_path, seed):
    trace = recorded(tmp_path / "other", seed)
    full, sample = replay_all(trace, MACHINE), replay_sample(trace, MACHINE, choose(trace, MACHINE))
    assert abs(sample.cycles / full.cycles - 1) <= sample.error <= 0.025
    assert sample.simulated_cycles < full.cycles / 4
    assert sample.modelled_cycles == full.modelled_cycles


def test_a_bounded_sample_of_intervals_keeps_their_total(trace, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_INTERVALS", 100)
    every, totals = divided(trace, "call"), []
    for seed in range(64):
        sample = sampling._PrioritySample(every)
        sample._random = np.random.default_rng(seed)
        for places in np.array_split(np.arange(len(trace)), 5):
            sample.add(every.taken(places))
        assert len(sample.multiples) == 100
        totals.append(sample.multiples @ sample.intervals.modelled)
    # One sample of 100 deviates by at most a tenth, so this is over three deviations of the mean.
    assert np.mean(totals) == pytest.approx(every.modelled.sum(), rel=0.04)


def test_a_selection_is_reused_only_for_its_own_trace_and_error(trace, tmp_path):
    made, was_reused = selection_for(trace, MACHINE, 0.1)
    assert not was_reused
    assert selection_for(trace, MACHINE) == (made, True)
    path = sampling.default_path(trace)
    assert Selection.load(path) == made
    with pytest.raises(InputError, match="another --max-error"):
        selection_for(trace, MACHINE, 0.2, named=path)
    with pytest.raises(InputError, match="another trace"):
        selection_for(recorded(tmp_path / "other", 1, steps=5), MACHINE, named=path)


@pytest.mark.parametrize("max_error", [0.05, 0.1])
def test_like_jobs_are_simulated_until_their_scatter_averages_out(tmp_path, max_error):
    with streamhw.record(tmp_path / "t"):
        for _ in range(400):
            scaled(np.ones(10, np.int32), 1)
    trace, machine = Trace(tmp_path / "t"), machine_with(1)
    sample = replay_sample(trace, machine, choose(trace, machine, max_error))
    assert sample.simulated_jobs == np.ceil((2 * 30 / 230 / max_error) ** 2)
