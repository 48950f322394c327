"""The core's credits and queues, which no stall reaches through the FCAs."""

import pytest

from streamhw.api.design import Design
from tests.rtl.formal.checking import Model, harness
from tests.rtl.formal.kernels import invert, mutated

DEPTH = 12


def model_of(fcas, fold, mutation=None):
    design = Design(invert, fcas=fcas, fold=fold)
    verilog = mutated(design.rtl.verilog, *mutation) if mutation else design.rtl.verilog
    return Model(verilog, harness("core.sv", array=design.plan.main, top=design.rtl.top))


@pytest.mark.parametrize(
    ("fcas", "fold"),
    [(1, 1), *(pytest.param(*each, marks=pytest.mark.long) for each in [(2, 1), (3, 2), (1, 5)])],
)
def test_the_core_delivers_each_beat_once_in_order_and_in_time(fcas, fold):
    model = model_of(fcas, fold)
    assert model.stays_low_by_induction("broken", DEPTH)
    assert model.can_raise("delivered")
    assert model.can_raise("fills")


@pytest.mark.long
@pytest.mark.parametrize(
    ("mutation", "symptom"),
    [
        ((".push(control_valid[0])", ".push(in_valid)"), "misordered"),
        ((".in_last(in_last)", ".in_last(1'b0)"), "misordered"),
        ((".out_ready(out_ready)", ".out_ready(1'b1)"), "unsteady"),
        (("out_valid = control_out_valid", "out_valid = control_out_valid & out_ready"), "late"),
    ],
)
def test_the_proof_fails_on_a_broken_core(mutation, symptom):
    model = model_of(1, 1, mutation)
    assert not model.stays_low_by_induction("broken", DEPTH)
    assert model.raises_within(symptom, 30)
