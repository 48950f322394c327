"""Row pipelines, against the interpreter and the cycle model."""

import math

import numpy as np
import pytest

from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.program.stencils import BlockedCourse
from streamhw.estimate.program.timing import profile_of
from streamhw.runtime.driver import BusError
from streamhw.sim.memory import Ideal
from tests.compiler.program import row_programs as programs
from tests.rtl.program.hardware import STALLING, STEADY, Hardware

pytestmark = pytest.mark.long
LONGEST = 64


def built(function, dtype, lanes, fold):
    schedule = {"rows": (lanes, LONGEST)}
    return Hardware(function, programs.inputs((7, 9), dtype), lanes, fold, schedule)


@pytest.mark.parametrize(
    ("function", "dtype", "lanes", "fold"),
    [
        (programs.centred, np.int8, 2, 1),
        (programs.softmax, np.float32, 4, 1),
        (programs.layer_norm, np.float32, 2, 3),
        (programs.peaks, np.int16, 8, 1),
        (programs.ranged, np.int16, 4, 2),
        (programs.complex_rows, np.float32, 2, 1),
        (programs.in_a_loop, np.int32, 1, 1),
    ],
)
def test_any_sizes_give_the_interpreters_bits_in_the_models_time(function, dtype, lanes, fold):
    hardware = built(function, dtype, lanes, fold)
    bus, driver = hardware.system.interface.options, hardware.driver()
    path = MemoryPath(bus, bus.word_bytes, math.inf, 1, STEADY.latency)
    shapes = (60, LONGEST), (400, 3), (90, 37), (3, 50), (20, LONGEST + 1)
    large = [programs.inputs(shape, dtype) for shape in shapes]
    for call in large:
        course = BlockedCourse(hardware.reference, hardware.trace.leaves(*call))
        modelled = profile_of(hardware.plan, course, path).cycles
        assert modelled == pytest.approx(hardware.agrees(driver, *call), rel=0.05)
    for memory in (STALLING, Ideal(latency=1)):
        driver = hardware.driver(memory)
        for call in (*large, *programs.calls(2, 12, LONGEST, dtype)):
            hardware.agrees(driver, *call)


def test_each_array_moves_once_and_an_abort_leaves_nothing_behind():
    hardware = built(programs.centred, np.int8, 2, 1)
    driver, (x, w) = hardware.driver(), programs.inputs((160, LONGEST), np.int8)
    driver.backend.fail(0, 1 << 62)
    with pytest.raises(BusError):
        driver(x, w)
    driver.backend.mend()
    assert hardware.agrees(driver, x, w)
    assert x.nbytes <= driver.counters.bytes_in < 1.02 * x.nbytes
    assert x.nbytes <= driver.counters.bytes_out < 1.02 * x.nbytes
