"""Matrix products on the systolic array, against the interpreter."""

import numpy as np
import pytest

from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.model import ProgramJob
from streamhw.runtime.driver import BusError
from streamhw.sim.memory import Ideal
from tests.rtl.program.hardware import STALLING, STEADY, TARGET, Hardware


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


def convolve(way, images, weights):
    """Windows, or rows that lie end to end."""
    if way:
        return images @ weights[0, 0]
    windows = np.lib.stride_tricks.sliding_window_view(images, weights.shape[:2], (1, 2))
    return np.einsum("nyxcij,ijcf->nyxf", windows, weights)


def layer(way, count, height, width, side, channels, filters, dtype):
    random = np.random.default_rng(width)
    shapes = (count, height, width, channels), (side, side, channels, filters)
    return way, *((100 * random.normal(size=shape)).astype(dtype) for shape in shapes)


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "fcas", "schedule"),
    [(np.int16, 48, "array=3x2,tile=24x8x16"), (np.float32, 128, "")],
)
def test_laps_stacks_and_joined_rows_give_the_interpreters_bits_in_the_models_cycles(
    dtype, fcas, schedule
):
    hardware = Hardware(convolve, layer(0, 2, 30, 150, 3, 4, 4, dtype), fcas, 1, schedule)
    (array,) = hardware.plan.engines
    assert array.laps and array.stack and array.left.window and "result" in array.dense
    path = MemoryPath.of(hardware.system.interface.options, TARGET.mhz, None)._replace(latency=30)
    # Some have windows too far apart to join, or rows that are no whole beats or over a tile.
    sizes = [(1, 1, 1, 1, 1, 1), (2, 6, 70, 3, 4, 4), (1, 6, 50, 5, 1, 2), (2, 4, 31, 2, 3, 5)]
    sizes += [(1, 3, 30, 2, 23, 18), (1, 7, 60, 7, 3, 8), (0, 4, 9, 2, 2, 2), (2, 3, 9, 2, 0, 2)]
    misses = []
    for memory in (STEADY, STALLING):
        driver = hardware.driver(memory)
        for case in ((way, *size) for way in range(2) for size in sizes):
            given = layer(*case, dtype)
            real = hardware.agrees(driver, *given)
            job = ProgramJob(hardware.reference, hardware.plan, hardware.trace.leaves(*given))
            ours = job.profile(hardware.plan, path).cycles
            misses += [(*case, ours, real)] * (memory is STEADY and abs(ours / real - 1) > 0.05)
    assert not misses


def correlate(way, signals, taps):
    """Windows as the right factor, or in their place rows along the other axis, in laps."""
    if way:
        return np.einsum("cfk,kcx->fx", taps, signals[None].repeat(taps.shape[2], 0))
    windows = np.lib.stride_tricks.sliding_window_view(signals, taps.shape[2], 1)
    return np.einsum("cfk,cxk->fx", taps, windows)


@pytest.mark.long
def test_windows_on_the_right_share_feeders_with_rows_in_the_other_order():
    def given(way, channels, length, filters, taps):
        random = np.random.default_rng(length)
        shapes = (channels, length), (channels, filters, taps)
        return way, *(random.integers(-99, 99, shape, np.int16) for shape in shapes)

    hardware = Hardware(correlate, given(0, 8, 400, 4, 32), 32, 2, "array=1x4,tile=4x16x16")
    (array,) = hardware.plan.engines
    assert array.right.window and len(array.right.orders) == 2
    driver = hardware.driver(STALLING)
    for size in [(1, 1, 1, 1), (2, 70, 4, 16), (3, 61, 9, 37), (1, 20, 2, 3)]:
        for way in range(2):
            hardware.agrees(driver, *given(way, *size))
