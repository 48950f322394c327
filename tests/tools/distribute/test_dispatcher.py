"""Each job is applied exactly once, whatever the devices do and in whatever order."""

import math
from collections import Counter

import numpy as np
import pytest

from streamhw.tools.distribute.clocks import VirtualClock
from streamhw.tools.distribute.devices import WorkerModel
from streamhw.tools.distribute.dispatcher import Dispatcher
from streamhw.tools.distribute.history import History, Record
from streamhw.tools.distribute.jobs import StageSpec
from streamhw.tools.distribute.running import run_stages
from streamhw.tools.distribute.schedulers import FirstComeFirstServed, SelfTuning
from streamhw.tools.distribute.slots import Limits, WorkerSlot


def random_stage(random, name="jobs"):
    count, in_order = int(random.integers(1, 300)), random.random() < 0.2
    return StageSpec(name, count, job_bytes=10, batch_bytes=5, in_order=in_order)


def random_limits(random, stage, reserved=0):
    memory, most = int(random.integers(15, 900)), int(random.integers(1, 60))
    return Limits.of(stage, memory, random.random() < 0.5, most, reserved)


@pytest.mark.parametrize("scheduler", [SelfTuning, FirstComeFirstServed])
@pytest.mark.parametrize("timeout", [None, 5.0])
def test_devices_that_fail_stall_and_answer_late(scheduler, timeout):
    for seed in range(60):
        random = np.random.default_rng(seed)
        stage = random_stage(random)
        slots = [
            WorkerSlot(f"d{n}", f"d{n}", random_limits(random, stage, 2 * (n == 3)), Record(""))
            for n in range(random.integers(1, 5))
        ]
        dispatcher = Dispatcher(stage, slots, scheduler(), timeout)
        held, claimed, applied, now = [], [], [], 0.0
        for _ in range(50_000):
            if not dispatcher.unfinished or dispatcher.is_stuck:
                break
            slot, action = slots[random.integers(len(slots))], random.random()
            now += 40 if random.random() < 0.002 else 0.01
            if action < 0.4 and (batch := dispatcher.request(slot, now)):
                assert slot.is_in and len(slot.batches) <= slot.limits.depth
                assert 0 < len(batch.jobs) <= slot.limits.jobs
                assert stage.footprint(batch.jobs) <= slot.limits.memory
                held.append((slot, batch))
            elif 0.4 <= action < 0.6 and held:
                slot, batch = held.pop(random.integers(len(held)))
                batch.spans = [(0, random.random() * len(batch.jobs) / 100)] * 3
                if dispatcher.claim(slot, batch):
                    claimed.append((slot, batch))
                    applied += batch.jobs
            elif 0.6 <= action < 0.8 and claimed:
                dispatcher.finish(*claimed.pop(random.integers(len(claimed))), now)
            elif 0.8 <= action < 0.99:
                dispatcher.watch(now)
            elif action > 0.996:
                dispatcher.lose(slot, "failed", now)
        if dispatcher.unfinished:
            assert all(slot.lost for slot in slots[:3]), f"seed {seed} makes no progress"
            assert len(applied) == len(set(applied))
        else:
            assert (applied if stage.in_order else sorted(applied)) == list(range(stage.count))


@pytest.mark.parametrize("scheduler", ["tuning", "fcfs"])
@pytest.mark.parametrize("seed", range(20))
def test_a_run_ends_in_virtual_time_though_devices_hang(seed, scheduler):
    random = np.random.default_rng(seed)
    stages, hang = [random_stage(random, name) for name in "ab"], 1e9

    def model_of(name, stage):
        speed = 10 ** random.uniform(-3, -2)

        def phases(jobs):
            hangs = name != "sound" and random.random() < 0.2
            return 1e-4, hang if hangs else jobs * speed * random.uniform(0.5, 2), 1e-4

        return WorkerModel(phases, random_limits(random, stage))

    clock = VirtualClock(["one", "sound", "other"], model_of)
    run = run_stages(stages, clock, History(), scheduler, timeout=20)
    for stage, log in zip(stages, run.stages, strict=True):
        jobs = Counter(job for batch in log.batches if batch in run.applied for job in batch.jobs)
        assert jobs == dict.fromkeys(range(stage.count), 1)
    assert run.seconds < 100


def two_devices(timeout):
    slots = [WorkerSlot(name, name, Limits(4, math.inf), Record("")) for name in "ab"]
    return Dispatcher(StageSpec("jobs", 8), slots, FirstComeFirstServed(), timeout), *slots


def test_a_device_has_hung_only_once_it_has_been_silent_for_the_timeout():
    dispatcher, slot, other = two_devices(timeout=3)
    late = dispatcher.request(slot, 10)
    assert (dispatcher.watch(12.9), slot.lost) == (13, "")
    dispatcher.watch(13)
    assert "hung" in slot.lost and not dispatcher.claim(slot, late)
    assert dispatcher.request(other, 13).jobs == late.jobs


def test_a_device_whose_results_are_being_applied_has_not_hung():
    dispatcher, slot, _ = two_devices(timeout=3)
    assert dispatcher.claim(slot, dispatcher.request(slot, 0))
    assert (dispatcher.watch(99), slot.lost) == (math.inf, "")


def test_the_jobs_reserved_for_a_lost_device_go_to_the_others():
    cpu = WorkerSlot("cpu", "cpu", Limits(9, math.inf), Record(""))
    fpga = WorkerSlot("fpga", "fpga", Limits(1, math.inf, reserved=3), Record(""))
    dispatcher = Dispatcher(StageSpec("jobs", 9), [cpu, fpga], SelfTuning())
    assert dispatcher.request(fpga, 0).jobs == range(1)
    dispatcher.lose(fpga, "failed", 1)
    assert dispatcher.request(cpu, 1).jobs == range(9)
