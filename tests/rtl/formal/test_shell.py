"""The stream shell keeps its handshake rules, and neither loses nor repeats an item."""

import pytest

from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BusOptions
from streamhw.rtl.verilog import flat_ports, flat_verilog
from tests.rtl.formal.checking import Model, harness
from tests.rtl.formal.kernels import invert, mutated

END_MARK = 1 << 8
pytestmark = pytest.mark.long


def model_of(width=8, mutation=None, compared=-1):
    system = Design(invert).system(BusOptions("stream", width))
    verilog, ports = flat_verilog("shell", system.shell()), flat_ports(system.shell())
    checks = harness("shell.sv", system=system, ports=ports, filters=False, compared=compared)
    return Model(mutated(verilog, *mutation) if mutation else verilog, checks)


@pytest.mark.parametrize("width", [8, 16, 64])
@pytest.mark.parametrize("fault", ["unsteady", "unanswered"])
def test_every_channel_keeps_its_handshake_rules(width, fault):
    assert not model_of(width).can_raise(fault)


@pytest.mark.parametrize("fault", ["misordered_in", "late_in"])
def test_each_byte_reaches_the_core_once_in_order_and_in_time(fault):
    assert not model_of().can_raise(fault)


@pytest.mark.parametrize("bit", range(8))
def test_each_result_leaves_once_in_order_and_in_time(bit):
    """A bit at a time, since all eight at once are too many states."""
    model = model_of(compared=END_MARK | 1 << bit)
    assert not model.can_reach("misordered_out")
    assert not model.can_reach("late_out")


@pytest.mark.parametrize("event", ["delivered_in", "delivered_out"])
def test_the_proofs_are_about_items_that_do_arrive(event):
    assert model_of().raises_within(event, 40)


@pytest.mark.parametrize(
    ("mutation", "symptom"),
    [
        (("assign m_axis_tlast = ", "assign m_axis_tlast = !m_axis_tready & "), "unsteady"),
        (("assign s_axis__tready = \\", "assign s_axis__tready = 1'b1 | \\"), "misordered_in"),
        (("assign m_axis_tlast = ", "assign m_axis_tlast = 1'b1 | "), "misordered_out"),
    ],
)
def test_the_proof_fails_on_a_broken_shell(mutation, symptom):
    assert model_of(mutation=mutation).raises_within(symptom, 40)
