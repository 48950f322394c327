"""Stencil pipelines, against the interpreter and the cycle model."""

import math

import numpy as np
import pytest

from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.stencils import BlockedCourse
from streamhw.estimate.program.timing import profile_of
from streamhw.runtime.driver import BusError
from streamhw.sim.memory import Ideal
from tests.compiler.program import stencil_programs as programs
from tests.rtl.program.hardware import STALLING, STEADY, Hardware

#: With `line=16`, the first fits the line buffers and the others do not.
SHAPES = {1: [(900,)], 2: [(40, 14), (5, 150)], 3: [(30, 3, 4), (4, 9, 11)]}


def plate(steps, u, _):
    rate = 1 / (steps + 4)
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, 2:])


def built(function, dtype, lanes, depth, fold):
    example = programs.inputs(9, (20, 17, 13)[: programs.RANKS.get(function, 2)], dtype)
    schedule = {"block": (lanes, depth), "line": 16 if function is not programs.cube else 32}
    return Hardware(function, example, 3 * lanes * depth, fold, schedule)


@pytest.mark.parametrize(
    ("function", "dtype", "lanes", "depth", "fold"),
    [
        pytest.param(programs.swapped, np.int8, 2, 3, 1, marks=pytest.mark.slow),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in [
                (programs.two_sweeps, np.int16, 4, 3, 1),
                (programs.wide_line, np.int32, 2, 4, 1),
                (programs.cube, np.int16, 2, 2, 1),
                (programs.in_place, np.int16, 4, 2, 1),
                (programs.three_fields, np.int8, 8, 2, 1),
                (programs.wave, np.int16, 4, 3, 3),
                (programs.padded, np.int16, 2, 2, 1),
                (programs.written_as_loops, np.int64, 1, 1, 1),
                (programs.edges, np.int8, 8, 1, 1),
                (programs.counting, np.int16, 2, 3, 2),
                (programs.escaping, np.int16, 2, 2, 1),
                (plate, np.float32, 2, 2, 3),
            ]
        ),
    ],
)
def test_any_sizes_give_the_interpreters_bits_in_the_models_time(
    function, dtype, lanes, depth, fold
):
    hardware, rank = built(function, dtype, lanes, depth, fold), programs.RANKS.get(function, 2)
    (pipeline,), bus = hardware.plan.engines, hardware.system.interface.options
    path = MemoryPath(bus, bus.word_bytes, math.inf, 1, STEADY.latency)
    large = [programs.inputs(11, shape, dtype) for shape in SHAPES[rank]]
    driver = hardware.driver()
    for number, call in enumerate(large):
        course = BlockedCourse(hardware.reference, hardware.trace.leaves(*call))
        fits = number == 0 or pipeline.stencil.is_pointwise
        assert bool(pipeline.trips.evaluated(course.values)) == fits
        modelled = profile_of(hardware.plan, course, path).cycles
        assert modelled == pytest.approx(hardware.agrees(driver, *call), rel=0.05)
    for memory in (STEADY, STALLING, Ideal(latency=1)):
        driver = hardware.driver(memory)
        for call in (*large, *programs.calls(rank, 25, dtype)):
            hardware.agrees(driver, *call)


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "lanes", "depth", "strip", "shapes"),
    [
        (programs.swapped, 2, 3, 24, [(40, 150), (30, 24), (9, 25)]),
        (programs.cube, 2, 2, 9, [(12, 31, 13), (9, 10, 7), (20, 4, 3)]),
        (programs.edges, 4, 1, 32, [(60, 170), (40, 33), (7, 62)]),
    ],
)
def test_a_grid_of_any_width_goes_through_in_strips(function, lanes, depth, strip, shapes):
    schedule = {"block": (lanes, depth), "strip": strip}
    hardware = Hardware(function, programs.example(function), 3 * lanes * depth, 1, schedule)
    (pipeline,), bus = hardware.plan.engines, hardware.system.interface.options
    path, driver = MemoryPath(bus, bus.word_bytes, math.inf, 1, STEADY.latency), hardware.driver()
    large = [programs.inputs(8 + k, shape) for k, shape in enumerate(shapes)]
    for call in large:
        course = BlockedCourse(hardware.reference, hardware.trace.leaves(*call))
        assert pipeline.trips.evaluated(course.values)
        modelled = profile_of(hardware.plan, course, path).cycles
        assert modelled == pytest.approx(hardware.agrees(driver, *call), rel=0.05)
    for driver in map(hardware.driver, (STALLING, Ideal(latency=1))):
        for call in (*large, *programs.calls(len(shapes[0]), 15)):
            hardware.agrees(driver, *call)


@pytest.mark.slow
def test_an_abort_leaves_nothing_for_the_next_call():
    hardware = built(programs.swapped, np.int8, 2, 3, 1)
    driver = hardware.driver()
    driver.backend.fail(0, 1 << 62)
    with pytest.raises(BusError):
        driver(*programs.inputs(8, (40, 15), np.int8))
    driver.backend.mend()
    assert hardware.agrees(driver, *programs.inputs(7, (9, 13), np.int8))
