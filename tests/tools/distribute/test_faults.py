"""Devices that fail, hang or are interrupted, on the real clock."""

import _thread
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from streamhw.tools.distribute.devices import CpuWorker, Session
from streamhw.tools.distribute.distributed import execute
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.matmul import MatrixProduct
from streamhw.tools.distribute.running import NoDeviceLeft

# Whole numbers, so that a block that is lost or added twice shows exactly.
A, B = np.random.default_rng(0).integers(1, 9, (2, 40, 40)).astype(np.float32)


@dataclass(eq=False)
class Meddled(CpuWorker):
    before: Any = None

    @property
    def identity(self):
        return self.name

    def open(self, stage):
        compute = super().open(stage).compute
        return Session("meddled", lambda arrays: self.before() or compute(arrays))


def run(*meddlings, **options):
    devices = [Meddled(f"d{n}", "", 1 << 20, before=each) for n, each in enumerate(meddlings)]
    (product,), found = execute(MatrixProduct(A, B, (8, 8, 8)), devices, History(), **options)
    assert (product == A @ B).all()
    assert sum(found.jobs.values()) == 125
    return found


@pytest.mark.parametrize("scheduler", ["tuning", "fcfs"])
def test_a_failed_device_gives_its_jobs_back(scheduler):
    failed = threading.Event()

    def fail():
        failed.set()
        raise OSError("unplugged")

    found = run(fail, lambda: not failed.wait(), scheduler=scheduler)
    assert found.jobs["d0"] == 0
    assert any("unplugged" in note for note in found.notes)


@pytest.mark.slow
def test_the_late_result_of_a_hung_device_is_not_applied_again():
    began, woken = threading.Event(), threading.Event()

    def hang():
        began.set()
        woken.wait()

    workload = MatrixProduct(A, B, (8, 8, 8))
    healthy = Meddled("d1", "", 1 << 20, before=lambda: not began.wait())
    devices = [Meddled("d0", "", 1 << 20, before=hang), healthy]
    (product,), found = execute(workload, devices, History(), scheduler="fcfs", timeout=2)
    woken.set()
    time.sleep(0.2)
    assert (product == A @ B).all()
    assert any("hung" in note for note in found.notes)


def test_with_no_device_left_the_reasons_are_given():
    with pytest.raises(NoDeviceLeft, match="ZeroDivisionError"):
        run(lambda: 1 / 0)


def test_ctrl_c_stops_the_workers():
    calls = []

    def interrupt():
        if not calls:
            time.sleep(0.1)
            _thread.interrupt_main()
        calls.append(time.sleep(0.3))

    with pytest.raises(KeyboardInterrupt):
        run(interrupt, scheduler="fcfs")
    assert not any(thread.name == "streamhw d0" for thread in threading.enumerate())
