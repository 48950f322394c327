import pytest

from tests.tools.distribute.mixes import device, outcome, random_mix, seconds


@pytest.mark.parametrize("seed", range(8))
def test_the_second_tuned_run_is_near_the_best_there_is(seed):
    found = outcome(random_mix(seed), 1000, most_trials=60)
    assert found.tuned <= 1.05 * found.exhaustive
    assert found.tuned <= 1.1 * found.summed_throughput
    assert found.tuned <= found.best_alone * (1 + 1e-9)


def test_a_device_that_would_only_slow_the_job_is_left_out():
    mix = {"fast": device(1e-3), "slow": device(1.0)}
    assert seconds(mix, 100) == pytest.approx(0.1)
    assert seconds(mix, 100, "fcfs", runs=1) > 1
