import numpy as np
import pytest

from streamhw.api.accelerator import simulated
from streamhw.api.design import Design, predictable_of
from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.predictable.schedule import TdmSplit, TileOptions
from streamhw.tools.interference import SCENARIOS
from streamhw.util.errors import InputError
from tests.rtl.shell import kernels

X = np.arange(9000, dtype=np.int32)


@pytest.fixture(scope="module")
def predictable():
    return predictable_of(Design(kernels.scaled), BusOptions(), TileOptions())


def run(predictable, length, split=None, scenario="long-bursts", seed=0):
    others = [SCENARIOS[scenario]] * 2
    driver = simulated(predictable.system, memory=predictable.dram, competitors=others, seed=seed)
    for name, cycles in split.registers.items() if split else ():
        driver.write(name, cycles)
    assert (driver(X[:length], 3) == 3 * X[:length]).all()
    return driver.counters.cycles, driver.read("late_cycles")


@pytest.mark.slow
def test_no_length_or_competitor_passes_the_bound(predictable):
    random = np.random.default_rng(0)
    tile = int(predictable.schedule.tiling.items)
    for seed, length in enumerate([0, 1, tile, tile + 1, *random.integers(len(X), size=8)]):
        split = predictable.schedule.split(random.choice([0.3, 0.5, 1]))
        cycles, late = run(predictable, length, split, random.choice(list(SCENARIOS)), seed)
        assert cycles <= predictable.bound(length, split)
        assert late == 0


@pytest.mark.long
@pytest.mark.parametrize(("fcas", "fold"), [(8, 1), (9, 5)])
def test_the_bound_holds_for_beats_that_pass_in_slices(fcas, fold):
    design = Design(kernels.scaled, fcas=fcas, fold=fold)
    sliced = predictable_of(design, BusOptions(width=64), TileOptions())
    assert all(route.slices(8) for route in design.point.routes)
    for length in (1, 1000, len(X)):
        cycles, late = run(sliced, length)
        assert cycles <= sliced.bound(length) and late == 0


def test_the_split_is_set_at_run_time(predictable):
    quarter, half = (
        run(predictable, len(X), predictable.schedule.split(s))[0] for s in (0.25, 0.5)
    )
    assert 1.7 < quarter / half < 2.1


def test_windows_that_are_too_tight_cost_time_and_are_reported(predictable):
    tight = TdmSplit(lead=0, window=10, period=20)
    assert run(predictable, 3000, tight)[1] > 0
    with pytest.raises(InputError, match="no bound"):
        predictable.bound(3000, tight)


@pytest.mark.slow
def test_interference_slows_only_the_plain_design(command, tmp_path):
    options = ["--seeds", 2, "--scenarios", "Random,long-bursts", "--no-synth", "--json"]
    finished = command("interference", f"{kernels.__file__}:scaled", *options)
    plain, steady, bound = (finished.json[key] for key in ("plain", "predictable", "bound_cycles"))
    assert finished.status == 0
    assert plain["worst_cycles"] > 3 * plain["alone_cycles"]
    assert steady["worst_cycles"] < 1.01 * steady["best_cycles"]
    assert steady["worst_cycles"] <= bound < 1.1 * steady["worst_cycles"]
    assert finished.json["synchronisation_cost"] < 1.25
    assert (tmp_path / "build/scaled/interference.html").read_text().count("<svg") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["interference", "saxpy", "--scenarios", "gentle"], "no scenario"),
        (["interference", "saxpy", "--share", "0"], "share"),
        (["interference", "saxpy", "--items", "10000000000"], "at most"),
        (["package", "saxpy", "--predictable", "--scratchpad", "8"], "the smallest that can"),
        (["package", "saxpy", "--share", "50%"], "needs --predictable"),
        (["package", "saxpy", "--bus-width", "24"], "power of two"),
        (["verify", "saxpy", "--burst", "4"], "needs --interface"),
    ],
)
def test_bad_options_are_bad_input(command, words, message):
    finished = command(*words)
    assert finished.status == 2
    assert message in finished.err
