"""The runtime beside the threaded libraries, and its schedulers in virtual time.

python -m benchmarks.runtime    # on an idle machine
"""

import time

import numpy as np
import scipy.fft
from threadpoolctl import threadpool_limits

from streamhw.tools.distribute.devices import CpuWorker, DeviceRequest, Session, query
from streamhw.tools.distribute.distributed import execute
from streamhw.tools.distribute.fft3d import Fft3d
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.matmul import MatrixProduct
from tests.tools.distribute.mixes import outcome, random_mix

REPEATS, MIXES = 5, 24


def best_of(call):
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def shared(make, workers):
    history = History()
    with query(DeviceRequest(workers, gpu=False)) as found:
        return best_of(lambda: execute(make(), found.devices, history))


def studies():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 4096, 4096), np.float32)
    cube = random.standard_normal((256, 256, 512), np.float32).view(np.complex64)
    print(
        "| Measured | One worker | Two | The library on one thread | On two |\n"
        + "| --- " * 5
        + "|"
    )
    for name, make, library in (
        ("matmul, 4096", lambda: MatrixProduct(a, b), lambda threads: a @ b),
        ("fft3d, 256", lambda: Fft3d(cube), lambda threads: scipy.fft.fftn(cube, workers=threads)),
    ):
        times = [shared(make, workers) for workers in (1, 2)]
        for threads in (1, 2):
            with threadpool_limits(threads):
                times.append(best_of(lambda call=library, threads=threads: call(threads)))
        print(f"| {name} |", " | ".join(f"{each:.3f} s" for each in times), "|")


def mixes():
    found = np.array([outcome(random_mix(seed), 2000, 400) for seed in range(MIXES)])
    print(f"\nThe second tuned run on {MIXES} mixes, in virtual time; median and worst")
    for name, ratios in zip(
        ("the exhaustive search", "the best device alone", "the summed throughput"),
        found[:, 0] / found[:, 1:].T,
        strict=True,
    ):
        print(f"  over {name}: {np.median(ratios):.3f}, {ratios.max():.3f}")


class Idle(CpuWorker):
    """Takes one job at a time, and does nothing with it."""

    def limits(self, stage):
        stage.cpu_batch = 1
        return super().limits(stage)

    def open(self, stage):
        return Session("nothing", lambda arrays: [arrays[0]])


def overhead():
    print("\nScheduling, with a batch for each job and two workers that do nothing")
    for jobs in (10_000, 100_000):
        a, b = np.ones((jobs, 1), np.float32), np.ones((1, 1), np.float32)
        for scheduler in ("tuning", "fcfs"):
            devices = [Idle(f"cpu{number}", "", 1 << 30) for number in range(2)]
            _, run = execute(MatrixProduct(a, b, (1, 1, 1)), devices, History(), scheduler)
            print(f"  {jobs:,} jobs, {scheduler}: {1e6 * run.seconds / jobs:.0f} µs a job")


if __name__ == "__main__":
    for part in (studies, mixes, overhead):
        part()
