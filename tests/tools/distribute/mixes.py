"""Mixes of unequal devices, in virtual time."""

import math
from typing import NamedTuple

import numpy as np

from streamhw.tools.distribute.clocks import VirtualClock
from streamhw.tools.distribute.devices import WorkerModel
from streamhw.tools.distribute.history import BatchCost, History
from streamhw.tools.distribute.jobs import StageSpec
from streamhw.tools.distribute.running import run_stages
from streamhw.tools.distribute.slots import Limits


class Outcome(NamedTuple):
    """Seconds."""

    tuned: float
    exhaustive: float
    best_alone: float
    summed_throughput: float


def device(compute, transfer=0.0, fixed=0.0, most=1 << 30, group=""):
    """One with transfers overlaps them."""
    cost = BatchCost((fixed, 0.0, fixed), (transfer, compute, transfer))
    return WorkerModel(cost.phases, Limits(most, math.inf, 3 if transfer else 1), group)


def random_mix(seed):
    random = np.random.default_rng(seed)
    mix = {f"cpu{n}": device(1e-3, fixed=1e-5, most=64, group="cpu") for n in range(1 + seed % 4)}
    for name in ("gpu", "fpga")[: 1 + seed % 2]:
        compute = 1e-3 * 10 ** random.uniform(-1.3, 1)
        transfer, fixed = compute * random.uniform(0.05, 1.5), 10 ** random.uniform(-5, -3)
        mix[name] = device(compute, transfer, fixed, int(random.choice([16, 64, 512])))
    return mix


def seconds(mix, jobs, scheduler="tuning", runs=2, most_trials=VirtualClock.most_trials):
    history = History()
    for _ in range(runs):
        clock = VirtualClock(list(mix), lambda name, stage: mix[name])
        clock.most_trials = most_trials
        found = run_stages([StageSpec("jobs", jobs)], clock, history, scheduler, math.inf)
    return found.seconds


def outcome(mix, jobs, most_trials=VirtualClock.most_trials):
    alone = [seconds({name: model}, jobs) for name, model in mix.items()]
    searched = seconds(mix, jobs, "exhaustive", 1, most_trials)
    return Outcome(seconds(mix, jobs), searched, min(alone), 1 / sum(1 / each for each in alone))
