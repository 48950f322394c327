import math

import numpy as np
import pytest

from streamhw.tools.distribute.clocks import VirtualClock
from streamhw.tools.distribute.history import BatchCost, History, Record
from streamhw.tools.distribute.jobs import JobQueue, StageSpec
from streamhw.tools.distribute.running import run_stages
from streamhw.tools.distribute.schedulers import (
    BestSizes,
    FinishTime,
    FirstComeFirstServed,
    after_batches,
    best_shares,
    search,
)
from streamhw.tools.distribute.slots import Limits, WorkerSlot
from tests.tools.distribute.mixes import device, outcome, random_mix, seconds


@pytest.mark.parametrize("seed", range(8))
def test_the_second_tuned_run_is_near_the_best_there_is(seed):
    found = outcome(random_mix(seed), 1000, most_trials=60)
    assert found.tuned <= 1.05 * found.exhaustive
    assert found.tuned <= 1.1 * found.summed_throughput
    assert found.tuned <= found.best_alone * (1 + 1e-9)


def test_a_device_that_would_only_slow_the_job_is_left_out():
    mix = {"fast": device(1e-3), "slow": device(1.0)}
    assert seconds(mix, 100) == pytest.approx(0.1)
    assert seconds(mix, 100, "fcfs", runs=1) > 1


@pytest.mark.parametrize("seed", range(10))
def test_the_formula_for_a_pipeline_equals_stepping_through_it(seed):
    random = np.random.default_rng(seed)
    free, times, batches = 5 * random.random(3), random.random(3), int(random.integers(6))
    stepped = list(free)
    for _ in range(batches):
        ready = 0
        for phase in range(3):
            ready = stepped[phase] = max(ready, stepped[phase]) + times[phase]
    assert after_batches(tuple(free), tuple(times), batches) == pytest.approx(stepped)


@pytest.mark.parametrize("seed", range(20))
def test_the_shares_end_as_soon_as_the_best_of_all(seed):
    random, jobs = np.random.default_rng(seed), 40
    rows = random.random((3, 3)) * [3, 1, 5]
    devices = [FinishTime(BatchCost((f,), (p,)), jobs, (free,)) for f, p, free in rows]

    def end(shares):
        return max(free + f + p * n for (f, p, free), n in zip(rows, shares, strict=True) if n)

    every = ((a, b, jobs - a - b) for a in range(jobs + 1) for b in range(jobs + 1 - a))
    shares = best_shares(devices, jobs)
    assert sum(shares) == jobs
    assert end(shares) == pytest.approx(min(map(end, every)))


def test_the_search_tries_every_size_when_it_may():
    slots = [WorkerSlot(name, name, Limits(4, math.inf), Record("")) for name in "ab"]

    def trial(scheduler):
        scheduler.start(JobQueue(StageSpec("jobs", 9), range(9)), slots)
        return abs(scheduler.size(slots[0]) - 3) + scheduler.size(slots[1])

    assert search(slots, trial, 24) == BestSizes({"a": 3, "b": 0}, 24, is_complete=True)
    bounded = search(slots, trial, 23)
    assert bounded.trials <= 23 and not bounded.is_complete


def test_first_come_first_served_deals_an_eighth_of_the_share_that_a_speed_earns():
    records = {"slow": Record("", [(1, (0, 1.0, 0))]), "fast": Record("", [(3, (0, 1.0, 0))])}
    slots = [WorkerSlot(name, name, Limits(999, math.inf), each) for name, each in records.items()]
    scheduler = FirstComeFirstServed()
    scheduler.start(JobQueue(StageSpec("jobs", 320), range(320)), slots)
    assert list(map(scheduler.size, slots)) == [10, 30]


def test_idle_devices_take_over_from_one_that_has_become_slow():
    history = History()
    for speed in 1e-3, 1.0:
        mix = {"steady": device(1e-3), "throttled": device(speed)}
        clock = VirtualClock(list(mix), lambda name, stage, mix=mix: mix[name])
        run = run_stages([StageSpec("jobs", 1000)], clock, history, timeout=math.inf)
    assert run.seconds < 2 * 1000 * 1e-3
    assert run.notes == ["throttled was late, so the others took its jobs."]
