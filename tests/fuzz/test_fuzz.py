"""A little of the fuzzer, the cases that it has found, and proof that it can fail."""

from dataclasses import replace

import pytest

from streamhw.ir.nodes import Elementwise
from tests.fuzz.campaign import SIMULATOR, Campaign
from tests.fuzz.compare import Fault, check
from tests.fuzz.found import FOUND, case_of


@pytest.mark.slow
@pytest.mark.parametrize("examples", [100, pytest.param(300, marks=pytest.mark.long)])
def test_random_kernels_agree_with_numpy_before_and_after_the_passes(examples):
    campaign = Campaign(rtl=False)
    campaign.run(0, examples=examples)
    # Most comparisons must be ones that a single wrong bit would fail.
    assert campaign.tally["bit for bit"] > 0.4 * examples
    assert campaign.tally["left open by NumPy"] < 0.05 * examples


@pytest.mark.slow
@pytest.mark.parametrize("examples", [6, pytest.param(15, marks=pytest.mark.long)])
def test_random_kernels_give_the_interpreters_bits_on_the_rtl(examples):
    campaign = Campaign(rtl=True)
    campaign.run(0, examples=examples)
    assert len(campaign.passed) >= examples * 2 / 3


@pytest.mark.parametrize("name", FOUND)
def test_a_fault_that_was_found_stays_mended(name):
    case, on_rtl = FOUND[name]
    assert check(case, SIMULATOR if on_rtl else None) != "left open by NumPy"


@pytest.mark.parametrize(
    ("broken", "level"),
    [
        ("streamhw.compiler.passes.order_large_sums", "the interpreter"),
        ("streamhw.compiler.passes.narrow", "the passes"),
        ("tests.compiler.loops.looped.roll", "the loops"),
        ("streamhw.compiler.passes.spread", "the RTL"),
    ],
)
def test_a_wrong_operator_is_blamed_on_its_level(monkeypatch, broken, level):
    def wrong(node):
        return (
            replace(node, op="min") if isinstance(node, Elementwise) and node.op == "max" else node
        )

    monkeypatch.setattr(broken, lambda graph, *_: graph.rewritten(wrong))
    with pytest.raises(Fault, match=level):
        check(case_of("x=Stream(np.int16)", "np.maximum(x, 3)"), SIMULATOR)
