import pytest

from streamhw.compiler.tiling import dependences
from streamhw.frontend import trace
from streamhw.ir.simplify import simplify
from tests.frontend.harness import kernel_of


@pytest.mark.parametrize(
    ("expression", "halo", "period", "carried", "accumulators", "is_local"),
    [
        ("x * x", 0, 1, 0, 0, True),
        ("np.diff(np.diff(x))", 2, 1, 0, 0, True),
        ("x[::2], x[::3]", 0, 6, 0, 0, True),
        ("k.sum()", 0, 1, 0, 1, True),
        ("np.cumsum(k)", 0, 1, 1, 0, False),
        ("x * len(x)", 0, 1, 0, 0, False),
    ],
)
def test_what_crosses_a_tiles_edge(expression, halo, period, carried, accumulators, is_local):
    found = dependences(simplify(trace(kernel_of(expression))))
    assert (found.halo, found.period, found.is_local) == (halo, period, is_local)
    assert (len(found.carried), len(found.accumulators)) == (carried, accumulators)
    assert found.recurrence is None


def test_a_running_sum_of_floats_makes_tiles_go_in_order():
    assert dependences(trace(kernel_of("np.cumsum(x)"))).recurrence
