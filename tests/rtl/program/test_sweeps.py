"""Recurrences in RTL, alone and interleaved: the interpreter's bits, in the model's cycles."""

import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.estimate.program.model import ProgramJob
from streamhw.sim.memory import Ideal
from tests.compiler.program import loop_programs as loops
from tests.rtl.program.hardware import STALLING, Hardware

WAYS, SHAPES = 7, [(1, 1), (3, 5), (300, 3), (40, 70), (9, 700)]


def recurrences(way, a, b, x, y, at):
    if way == 0:
        loops.accumulate(a, b, x, y, at)
    elif way == 1:
        loops.two_rows_back(a, b, x, y, at)
    elif way == 2:
        loops.biquads(a, b, x, y, at)
    elif way == 3:
        for k in range(len(a)):
            b[0, ::2] -= a[k, ::2] * b[0, ::2] / 64
    elif way == 4:
        for t in range(2, len(a)):
            y[t] = (a[t, 0] * b[t, 0] + 3) * x[0] + 0.5 * y[t - 1] - 0.25 * y[t - 2]
    elif way == 5:
        total = y[0]
        for t in range(len(a)):
            total += a[t, 0] * a[t, 0]
            b[t, 0] = total * total + a[t, 0]
    else:
        count = 0
        for t in range(len(at)):
            count ^= at[t]
            at[t] = count


@pytest.mark.long
@pytest.mark.parametrize(("fcas", "fold"), [(3, 1), (2, 3)])
def test_recurrences_give_the_interpreters_bits_in_the_models_cycles(fcas, fold):
    inputs = 0, *loops.arguments(100, 40, np.float32)
    design = ProgramDesign(recurrences, inputs, fcas=fcas, fold=fold, board="kv260")
    tasks = design.plan.tasks
    assert (sum(t.is_interleaved for t in tasks), sum(t.is_sequential for t in tasks)) == (4, 3)
    hardware = Hardware.of(design)
    stalling, misses = hardware.driver(STALLING), []
    drivers = {latency: hardware.driver(Ideal(latency)) for latency in (12, 75)}
    for way, shape in ((way, shape) for way in range(WAYS) for shape in SHAPES):
        given = way, *loops.arguments(*shape, np.float32)
        assert hardware.agrees(stalling, *given)
        job = ProgramJob(design.reference, design.plan, design.trace.leaves(*given))
        for latency, driver in drivers.items():
            ours, real = job.cycles(design.point, latency), hardware.agrees(driver, *given)
            misses += [(latency, way, shape, ours, real)] * (abs(ours / real - 1) > 0.05)
    assert not misses


@pytest.mark.long
def test_a_temporary_that_two_ranges_of_a_loop_make_stays_within_its_memory():
    hardware = Hardware(loops.all_but_one, loops.arguments(200, 120, np.int32), fcas=2)
    driver = hardware.driver()
    for rows in (1, 4, 700):
        assert hardware.agrees(driver, *loops.arguments(rows, 3, np.int32))
