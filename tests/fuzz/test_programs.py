"""Random programs: a few in every run, and thousands in the long tests."""

import pytest

from streamhw.compiler.program.analysis import dependence
from streamhw.compiler.program.passes import fusion
from streamhw.ir.program.printing import as_text
from tests.fuzz.loops import LoopWriter, WavefrontWriter, check_loops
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


def loops_compared(seeds):
    """Many must be changed, too."""
    calls, programs = zip(*map(check_loops, seeds), strict=True)
    assert sum(bool(each.lean) for each in programs) > len(seeds) / 3
    return sum(calls) / len(seeds)


def test_random_loops_agree_with_numpy():
    assert loops_compared(range(12)) > 3


@pytest.mark.long
def test_distribution_that_ignores_dependences_is_caught(monkeypatch):
    monkeypatch.setattr(dependence, "is_carried", lambda *_: False)
    with pytest.raises(AssertionError, match="after order"):
        loops_compared(range(100))


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_many_loops_agree_with_numpy(first):
    assert loops_compared(range(first, first + 100)) > 3


@pytest.mark.long
def test_random_wavefronts_agree_with_numpy():
    programs = [check_loops(seed, WavefrontWriter)[1] for seed in range(60)]
    assert sum("for front" in as_text(each) for each in programs) > 10


@pytest.mark.long
@pytest.mark.parametrize("seed", [5, 13, 17, 21, 28])
def test_random_loops_give_the_interpreters_bits_on_the_rtl(seed):
    """Each of these has a sweep."""
    assert check_hardware(seed, LoopWriter) > 6


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 5000, 100))
def test_many_programs_agree_with_numpy(first):
    assert compared(range(first, first + 100)) > 3


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 200, 5))
def test_many_programs_give_the_interpreters_bits_on_the_rtl(first):
    assert sum(map(check_hardware, range(first, first + 5))) > 20
