"""Matrix products on the systolic array, against the interpreter."""

import numpy as np
import pytest

from streamhw.runtime.driver import BusError
from streamhw.sim.memory import Ideal
from tests.rtl.program.hardware import STALLING, STEADY, Hardware


def products(way, a, b, c):
    """Each factor in either order, a view with a stride, and an update in place."""
    if way == 0:
        c[:] = a @ b
    elif way == 1:
        c += np.ascontiguousarray(a.T).T @ np.ascontiguousarray(b.T).T
    else:
        c[::-1, 1:] = a[::-1] @ b[:, 1:]


def inputs(way, rows, columns, terms, dtype, seed=0):
    random = np.random.default_rng(seed)
    shapes = (rows, terms), (terms, columns), (rows, columns)
    return way, *((100 * random.normal(size=shape)).astype(dtype) for shape in shapes)


@pytest.mark.parametrize(
    ("dtype", "fcas", "fold", "schedule"),
    [
        pytest.param(np.int16, 48, 1, "array=3x2,tile=6x8x16", marks=pytest.mark.slow),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in [
                (np.float32, 6, 1, "tile=4x6x8"),
                (np.float32, 64, 1, "tile=8x16x16"),
                (np.float64, 8, 3, ""),
                (np.float32, 96, 2, "array=2x6,tile=8x12x32"),
                (np.int8, 1024, 1, "array=8x16,tile=16x32x16"),
                (np.int64, 1, 1, ""),
            ]
        ),
    ],
)
def test_any_sizes_and_orders_give_the_interpreters_bits(dtype, fcas, fold, schedule):
    hardware = Hardware(products, inputs(0, 5, 6, 7, dtype), fcas, fold, schedule)
    assert len(hardware.plan.engine_tasks) == 3 and len(hardware.plan.engines) == 1
    random = np.random.default_rng(fcas)
    sizes = [(1, 1, 1), (3, 2, 0), (0, 4, 3), (12, 16, 32), *random.integers(1, 40, (6, 3))]
    for memory in (STEADY, STALLING, Ideal(latency=1)):
        driver = hardware.driver(memory)
        for seed, size in enumerate(sizes):
            for way in range(3):
                hardware.agrees(driver, *inputs(way, *size, dtype, seed))


@pytest.mark.slow
def test_an_abort_leaves_nothing_for_the_next_call():
    hardware = Hardware(products, inputs(0, 5, 6, 7, np.int16), 48, 1, "array=3x2,tile=6x8x16")
    driver = hardware.driver()
    driver.backend.fail(0, 1 << 62)
    with pytest.raises(BusError):
        driver(*inputs(0, 30, 30, 30, np.int16))
    driver.backend.mend()
    assert hardware.agrees(driver, *inputs(0, 13, 9, 20, np.int16))
