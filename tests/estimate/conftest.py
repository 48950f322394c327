import pytest

from streamhw.api.design import Design
from streamhw.estimate.baseline import Baseline, CpuRate
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import UseCase


@pytest.fixture
def cpu_of():
    """A CPU of a given rate, so that no test depends on a timing."""

    def baseline(cpu):
        return Baseline("a processor", 4, CpuRate(cpu / 10, cpu / 10), CpuRate(cpu, 4 * cpu))

    return baseline


@pytest.fixture
def estimate_of(cpu_of):
    def estimate(kernel, cpu=1e8, workload=None, **options):
        design = Design(kernel, **options)
        return Estimate(design.point, design.search, cpu_of(cpu), UseCase(**workload or {}))

    return estimate
