"""Random programs of what fuses: a few in every run, and hundreds in the long tests."""

import pytest

from streamhw.compiler.program.analysis import rowwise
from tests.fuzz.fusion import check_hardware, check_plan


def kinds(check, seeds):
    return {kind for seed in seeds for kind in check(seed)}


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 300), marks=pytest.mark.long)])
def test_fused_plans_do_what_numpy_does(seeds):
    assert kinds(check_plan, seeds) >= {"row pipeline"}


@pytest.mark.long
def test_moving_a_statement_past_what_it_depends_on_is_caught(monkeypatch):
    monkeypatch.setattr(rowwise, "_may_go_first", lambda statement, nests: True)
    with pytest.raises(AssertionError):
        kinds(check_plan, range(60))


@pytest.mark.long
@pytest.mark.parametrize("seed", [3, 5, 43])
def test_fused_hardware_gives_the_interpreters_bits(seed):
    assert check_hardware(seed)
