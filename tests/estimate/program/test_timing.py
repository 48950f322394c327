"""A program's estimated cycles against those of its simulated hardware."""

import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.estimate.program.model import ProgramJob
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.memory import Ideal
from streamhw.sim.system import compiled_simulator

SHAPES = [(3, 5), (7, 30), (100, 3), (20, 333), (30, 3000)]


def streams(way, a, b, order):
    if way == 0:
        b[:, 1:] = a[:, 1:] + a[:, :-1]
    elif way == 1:
        b[:, 0] = a.max(axis=1)
    elif way == 2:
        b[0] = a.max(axis=0)
    elif way == 3:
        b[0] = a[0][order]
    else:
        for row in range(1, len(a)):
            b[row, : row % 3 + 1] = b[row - 1, 0]


def others(way, a, b, order):
    if way == 0:
        b[:] = a[:, :1] * a[0] + a.sum(axis=0)
    elif way == 1:
        b[0][order] = np.cumsum(a[0])
    elif way == 2:
        b[:, ::2] = a[:, ::2]
    elif way == 3:
        b[0, 0] = a[a > 90].sum()
    else:
        while a[0, 0] > 1:
            a[:] = a / 2


def inputs(way, shape, dtype):
    random = np.random.default_rng(0)
    a = (100 * random.random(shape)).astype(dtype)
    return way, a, np.zeros_like(a), random.permutation(shape[1])


@pytest.mark.parametrize(
    ("function", "dtype", "fcas", "fold"),
    [
        pytest.param(streams, np.int16, 2, 1, marks=pytest.mark.slow),
        pytest.param(streams, np.float64, 3, 2, marks=pytest.mark.long),
        pytest.param(others, np.float32, 8, 1, marks=pytest.mark.long),
        pytest.param(others, np.float32, 1, 3, marks=pytest.mark.long),
    ],
)
def test_cycles_are_within_5_percent_of_simulation(function, dtype, fcas, fold):
    design = ProgramDesign(
        function, inputs(0, (64, 64), dtype), fcas=fcas, fold=fold, board="kv260"
    )
    system, misses = design.system(), []
    for latency in (12, 75):
        driver = ProgramDriver(
            system.description, compiled_simulator(system, memory=Ideal(latency))
        )
        for case in ((way, shape) for way in range(5) for shape in SHAPES):
            given = inputs(*case, dtype)
            job = ProgramJob(design.reference, design.plan, design.trace.leaves(*given))
            driver(*given)
            ours, real = job.cycles(design.point, latency), driver.counters.cycles
            misses += [(latency, *case, ours, real)] * (abs(ours / real - 1) > 0.05)
    assert not misses


def products(way, a, b, c):
    c[:] = a @ b if way == 0 else np.ascontiguousarray(a.T).T @ np.ascontiguousarray(b.T).T


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "fcas", "fold"), [(np.int32, 64, 1), (np.float32, 2, 2)])
def test_a_products_cycles_are_within_5_percent_of_simulation(dtype, fcas, fold):
    def given(way, rows, columns, terms):
        shapes = (rows, terms), (terms, columns), (rows, columns)
        return way, *(np.ones(shape, dtype) for shape in shapes)

    sizes = [
        (1, 1, 1),
        (5, 6, 7),
        (30, 30, 30),
        (129, 67, 40),
        (90, 200, 3),
        (4, 4, 900),
        (300, 4, 50),
    ]
    design = ProgramDesign(products, given(0, 64, 64, 64), fcas=fcas, fold=fold, board="kv260")
    system, misses = design.system(), []
    for latency in (12, 75):
        simulator = compiled_simulator(system, memory=Ideal(latency), timeout_cycles=1 << 20)
        driver = ProgramDriver(system.description, simulator)
        for case in ((way, *size) for way in range(2) for size in sizes):
            job = ProgramJob(design.reference, design.plan, design.trace.leaves(*given(*case)))
            driver(*given(*case))
            ours, real = job.cycles(design.point, latency), driver.counters.cycles
            misses += [(latency, *case, ours, real)] * (abs(ours / real - 1) > 0.05)
    assert not misses
