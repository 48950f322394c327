from dataclasses import replace

import pytest

from streamhw.devices.dram import Dram
from streamhw.sim.memory import Competitor, Pattern
from streamhw.util.errors import InputError

DRAM = Dram.matching(4, 400)
CYCLES = 200_000
REFRESHING = (DRAM.t_rfc + DRAM.t_rp) / DRAM.t_refi


def alone(copier, competitor, dram=DRAM):
    system = copier(memory=dram, competitors=[competitor])
    system.run(CYCLES)
    return system


def share(system):
    return system.competitors[0].bytes / CYCLES / 4


def test_a_stream_loses_only_the_time_of_refresh(copier):
    system = alone(copier, Competitor(burst_beats=16))
    assert share(system) == pytest.approx(1 - REFRESHING, abs=0.005)
    assert system.traffic.refreshes == CYCLES // DRAM.cycles(DRAM.t_refi)


def test_the_peak_rate_is_the_drams_own(copier):
    slow = replace(DRAM, gigabytes_per_second=DRAM.gigabytes_per_second / 4)
    assert share(alone(copier, Competitor(), slow)) == pytest.approx(
        (1 - REFRESHING) / 4, abs=0.005
    )


def test_one_bank_opens_a_row_no_more_often_than_the_chip_allows(copier):
    system = alone(copier, Competitor(Pattern.ONE_BANK, burst_beats=1, in_flight=16))
    row_cycle = DRAM.cycles(DRAM.t_ras + DRAM.t_rp)
    assert system.traffic.row_hits == 0
    assert share(system) == pytest.approx((1 - REFRESHING) / row_cycle, rel=0.01)


def test_other_banks_hide_the_opening_of_rows_and_turning_the_bus_costs(copier):
    one_bank, scattered, mixed, stream = (
        share(alone(copier, Competitor(pattern, in_flight=16, writes=writes)))
        for pattern, writes in [
            (Pattern.ONE_BANK, 0),
            (Pattern.RANDOM, 0),
            (Pattern.SEQUENTIAL, 0.5),
            (Pattern.SEQUENTIAL, 0),
        ]
    )
    assert one_bank + 0.2 < scattered < stream - 0.05
    assert mixed < stream - 0.05


def test_a_lone_read_takes_the_latency_and_the_opening_of_its_row(copier):
    progress = alone(copier, Competitor(Pattern.ONE_BANK, 1, load=0.001)).competitors[0]
    least = DRAM.cycles(DRAM.t_latency + DRAM.t_rcd + DRAM.t_cl)
    assert least < progress.waited_cycles / progress.bursts < least + DRAM.cycles(DRAM.t_rp) + 6


def test_a_competitor_takes_its_load_and_half_of_it_in_spells(copier):
    assert share(alone(copier, Competitor(load=0.3))) == pytest.approx(0.3, abs=0.02)
    in_spells = Competitor(load=0.3, spell_cycles=500)
    assert share(alone(copier, in_spells)) == pytest.approx(0.15, abs=0.03)


def test_stronger_competitors_slow_a_design_more(copier):
    weak, strong = Competitor(load=0.2), Competitor(burst_beats=64, in_flight=16)
    times = [copier(memory=DRAM, competitors=each).timed() for each in ([], [weak], [strong] * 2)]
    assert times[0] * 1.1 < times[1] < 3 * times[0] < times[2]


@pytest.mark.parametrize("change", [{"mhz": 0}, {"t_rcd": -1}, {"t_refi": 300}, {"banks": 0}])
def test_impossible_timing_is_refused(change):
    with pytest.raises(InputError):
        replace(DRAM, **change)
