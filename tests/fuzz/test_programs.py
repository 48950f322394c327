"""Random programs: a few in every run, and thousands in the long tests."""

import pytest

from streamhw.compiler.program import fusion
from tests.fuzz.programs import check_hardware, check_passes


def compared(seeds):
    """Most calls must end with no error, or little would be checked."""
    return sum(map(check_passes, seeds)) / len(seeds)


@pytest.mark.slow
def test_random_programs_agree_with_numpy_after_every_pass():
    assert compared([*range(10), 122, 752]) > 3


@pytest.mark.slow
def test_a_random_program_gives_the_interpreters_bits_on_the_rtl():
    assert check_hardware(0) > 6


@pytest.mark.slow
def test_fusion_that_ignores_overlap_is_caught(monkeypatch):
    monkeypatch.setattr(fusion, "_can_move", lambda producer, passed: True)
    with pytest.raises(AssertionError):
        compared(range(60))


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 5000, 100))
def test_many_programs_agree_with_numpy(first):
    assert compared(range(first, first + 100)) > 3


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 200, 5))
def test_many_programs_give_the_interpreters_bits_on_the_rtl(first):
    assert sum(map(check_hardware, range(first, first + 5))) > 20
