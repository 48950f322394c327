"""Programs in RTL: every kind of stream and reduction, under stalls, and their rates."""

from functools import cache

import numpy as np
import pytest

from streamhw import BusError
from tests.rtl.program.hardware import STALLING, Hardware

pytestmark = pytest.mark.slow


def floats(which, a, b, x, at):
    if which == 0:
        return (a @ b).ravel()
    if which == 1:
        return a @ x
    if which == 2:
        return a.ravel()[2:] + a.ravel()[:-2]
    if which == 3:
        return a.ravel()[::-1] * x.sum()
    if which == 4:
        a[at, 0] = x[at]
        return a.T.ravel()
    for i in range(len(x)):
        x[i] = x[i - 1] * a[i, at[i]]
    return x


def narrow(which, image, z):
    if which == 0:
        image[:, 1:-1] = (image[:, :-2] >> 1) + (image[:, 2:] >> 1)
    elif which == 1:
        z[::2] = z[::2].sum() + z.real[::2]
    elif which == 2:
        z += z
    count = 0
    for pixel in image[0]:
        count += 1 if pixel > 100 else 0
    return image[:, ::3].max(axis=0), image[1:, 1:].sum(), np.flatnonzero(image[-1] > 99), count


def of_floats(which, n):
    rng = np.random.default_rng(n)
    a, b, x = (rng.standard_normal(shape, np.float32) for shape in ((n, n), (n, n), n))
    return which, a, b, x, rng.integers(-n, n, n, np.int32) if n else np.zeros(0, np.int32)


def of_narrow(which, n):
    rng = np.random.default_rng(n)
    z = rng.standard_normal(2 * n, np.float32).view(np.complex64)
    return which, rng.integers(0, 256, (3, n), np.uint8), z


@cache
def wide():
    return Hardware(floats, of_floats(0, 64), fcas=4)


@pytest.mark.parametrize("which", range(6))
def test_floats_have_the_interpreters_bits_at_every_size_and_under_stalls(which):
    for driver in (wide().driver(), wide().driver(STALLING, seed=which)):
        for n in (int(which == 4), 1, 2, 7, 16, 67 if which == 0 else 37):
            assert wide().agrees(driver, *of_floats(which, n))


def test_narrow_types_on_three_folded_fcas_and_a_slow_bus():
    hardware = Hardware(narrow, of_narrow(0, 64), fcas=3, fold=2, masters=1, burst=2, in_flight=2)
    for driver in (hardware.driver(), hardware.driver(STALLING, seed=1)):
        for which, n in np.ndindex(3, 4):
            assert hardware.agrees(driver, *of_narrow(which, (1, 5, 18, 151)[n]))


@pytest.mark.parametrize(
    ("which", "n", "steps"), [(0, 64, 64**3), (1, 200, 200**2), (2, 200, 200**2)]
)
def test_each_fca_takes_nearly_a_step_a_cycle(which, n, steps):
    assert wide().agrees(wide().driver(), *of_floats(which, n)) < steps / 4 / 0.9


@pytest.mark.parametrize("which", [4, 5])
def test_an_index_out_of_bounds_raises_and_the_next_call_works(which):
    driver, args = wide().driver(STALLING), of_floats(which, 20)
    args[-1][13] = 1 << 30
    with pytest.raises(IndexError, match=r"test_top.py:\d+"):
        driver(*args)
    np.testing.assert_array_equal(args[1], of_floats(which, 20)[1])
    assert wide().agrees(driver, *of_floats(which, 20))


def test_a_refused_read_ends_the_job():
    driver = wide().driver()
    driver.backend.fail(0, 1 << 40)
    with pytest.raises(BusError):
        driver(*of_floats(0, 20))
    driver.backend.mend()
    assert wide().agrees(driver, *of_floats(0, 20))
