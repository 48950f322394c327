import pytest

from streamhw.api.program import ProgramDesign
from streamhw.estimate.baseline import Baseline, CpuRate


@pytest.fixture
def program_estimate():
    """Beside a CPU that takes so many seconds, so that no test depends on a timing."""

    def estimate(function, *inputs, cpu=1e-3, board="kv260", **options):
        baseline = Baseline("a processor", 4, None, CpuRate(1 / cpu, 4 / cpu))
        return ProgramDesign(function, inputs, board=board, **options).estimate_beside(baseline)

    return estimate
