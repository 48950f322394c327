"""Copies through the transposer, against the interpreter and the cycle model."""

import numpy as np
import pytest

from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.model import ProgramJob
from tests.rtl.program.hardware import STALLING, STEADY, TARGET, Hardware


def transposes(way, a, b):
    """A stack, and a view with a negative stride."""
    if way:
        b[-1, 1:] = a[0, ::-1, 1:].T
    else:
        b[::-1] = a.mT


def inputs(way, count, rows, columns, dtype):
    numbers = np.random.default_rng(rows).integers(-99, 99, (2, count, rows, columns))
    a = numbers[0] + 1j * numbers[1] if np.dtype(dtype).kind == "c" else numbers[0]
    return way, a.astype(dtype), np.zeros((count, columns, rows), dtype)


@pytest.mark.parametrize(
    ("dtype", "shape", "width"),
    [
        pytest.param(np.int16, "4x16", None, marks=pytest.mark.slow),
        pytest.param(np.complex128, "2x2", 64, marks=pytest.mark.long),
        pytest.param(np.int8, "1x32", 512, marks=pytest.mark.long),
    ],
)
def test_any_sizes_give_the_interpreters_bits_in_the_models_cycles(dtype, shape, width):
    hardware = Hardware(
        transposes, inputs(0, 2, 5, 6, dtype), schedule=f"transposer={shape}", width=width
    )
    assert len(hardware.plan.engine_tasks) == 2 and len(hardware.plan.engines) == 1
    path = MemoryPath.of(hardware.system.interface.options, TARGET.mhz, None)._replace(latency=30)
    sizes = [(1, 1, 1), (2, 0, 3), (1, 16, 32), (9, 8, 9), (2, 33, 17), (1, 70, 50), (1, 2, 90)]
    misses = []
    for memory in (STEADY, STALLING):
        driver = hardware.driver(memory)
        for case in ((way, *size) for way in range(2) for size in sizes):
            given = inputs(*case, dtype)
            real = hardware.agrees(driver, *given)
            job = ProgramJob(hardware.reference, hardware.plan, hardware.trace.leaves(*given))
            ours = job.profile(hardware.plan, path).cycles
            misses += [(*case, ours, real)] * (memory is STEADY and abs(ours / real - 1) > 0.05)
    assert not misses
