"""The stream components keep the timing that their docstrings state."""

import pytest
from amaranth.sim import Simulator

from streamhw.rtl.streams import Fifo, PipelineRegister, SkidBuffer

CYCLES = 12


def moves(component, stalls):
    """The cycles in which beats entered, and for each that left its cycle and its number."""
    entered, left = [], []

    async def bench(context):
        for cycle in range(CYCLES):
            context.set(component.input.valid, 1)
            context.set(component.input.p, len(entered))
            context.set(component.output.ready, cycle >= stalls)
            if context.get(component.input.ready):
                entered.append(cycle)
            if context.get(component.output.valid & component.output.ready):
                left.append((cycle, context.get(component.output.p)))
            await context.tick()

    simulator = Simulator(component)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return entered, left


@pytest.mark.parametrize(
    ("make", "latency", "room"),
    [(PipelineRegister, 1, 1), (SkidBuffer, 1, 2), (lambda width: Fifo(width, 4), 2, 5)],
)
def test_latency_rate_and_room_in_a_stall(make, latency, room):
    _, left = moves(make(8), stalls=0)
    assert left == [(cycle, cycle - latency) for cycle in range(latency, CYCLES)]
    entered, left = moves(make(8), stalls=8)
    assert [cycle for cycle in entered if cycle < 8] == list(range(room))
    assert left == [(cycle, cycle - 8) for cycle in range(8, CYCLES)]
