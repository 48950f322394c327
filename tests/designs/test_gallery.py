import pytest

from streamhw.api.design import Design
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.api.verification.core import verify

#: The test of `likelihood` simulates `tree_join`, and `tests/rtl` loops over large items.
_REPEATS = ("tree_join", "protein_join", "matmul")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n in _REPEATS)) for n in bundled_names()]
)
def test_each_bundled_design_passes_verify(name):
    # Folded, since compiling a simulator takes time for each operator.
    design = Design(load_kernel(name), primitives=False)
    looped = design.plan.main.trip_count > 1
    verdict = verify(design.varied(fold=None if looped else 12), items=20 if looped else 1000)
    assert verdict.passed, str(verdict)
