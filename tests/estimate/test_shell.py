"""The system's area: the shell against synthesis, and the bus that it is counted for."""

import runpy
from pathlib import Path

import pytest

from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.designs.saxpy import saxpy
from streamhw.estimate.counting import total

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "shell_area.py"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "known"), [("STUDIED", []), ("FRESH", [("black_scholes", "lut")])]
)
def test_the_shell_is_within_15_percent_of_its_synthesis_but_for_the_manuals_one_miss(group, known):
    rows, misses = BENCHMARK["measured"](), []
    for name, (design, bus) in BENCHMARK["cases"](BENCHMARK[group]).items():
        errors = BENCHMARK["errors"](design, bus, rows[name])
        misses += [(name.split()[0], key) for key, error in errors.items() if abs(error) > 0.15]
        assert max(map(abs, errors.values())) < 0.26
    assert misses == known


@pytest.mark.slow
@pytest.mark.parametrize("board", ["ecpix5", "alveo-u280", "pynq-z2", "ulx3s-85f"])
def test_the_bus_that_is_estimated_is_the_one_that_is_built(board):
    design = Design(saxpy, fcas=8, fold=1, board=board)
    interface, bus = design.system().interface, design.point.bus
    assert interface.options == bus
    assert [each.data_bits for each in interface.masters] == [bus.width] * bus.masters


def test_the_system_is_the_core_its_shell_and_the_boards_own_share():
    point = Design(saxpy, fcas=4, board="alveo-u250").point
    parts = point.system_parts
    assert point.system == total(parts.values()) and parts["core"] == point.cost
    assert parts["platform"].lut == point.board.platform.lut > 0
    assert point.shares["lut"] == point.system.lut / point.device.lut


def test_a_deep_fold_lets_the_largest_likelihood_design_fit_with_its_shell():
    point = Design(plf, fcas=64).point
    assert point.fits and point.cost.ff < 0.7 * point.device.ff
    assert point.shares["lut"] < 0.7
