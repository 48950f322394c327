import numpy as np
import pytest
from amaranth.sim import Simulator

from streamhw.rtl.serial import LEAST_CYCLES_PER_BIT, UartReceiver, UartTransmitter

BYTES = [0x00, 0xFF, 0x55, 0x80, 0x01, 0xA6]
RATES = [LEAST_CYCLES_PER_BIT, 50 / 3]


def simulate(component, bench):
    simulator = Simulator(component)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def bits_of(byte, stop=1):
    return [0, *(byte >> bit & 1 for bit in range(8)), stop]


def sampled(bits, cycles_per_bit):
    return [bits[int(cycle / cycles_per_bit)] for cycle in range(int(len(bits) * cycles_per_bit))]


def received(levels, cycles_per_bit):
    receiver, got = UartReceiver(cycles_per_bit), []

    async def bench(ctx):
        for level in [1] * 4 + levels + [1] * 20:
            ctx.set(receiver.rx, level)
            await ctx.tick()
            if ctx.get(receiver.received.valid):
                got.append(ctx.get(receiver.received.payload))

    simulate(receiver, bench)
    return got


@pytest.mark.parametrize("cycles_per_bit", RATES)
@pytest.mark.parametrize("error", [0.98, 1, 1.02])
def test_bytes_are_received_back_to_back_from_a_host_whose_rate_is_out(cycles_per_bit, error):
    bits = [bit for byte in BYTES for bit in bits_of(byte)]
    assert received(sampled(bits, cycles_per_bit * error), cycles_per_bit) == BYTES


def test_a_glitch_a_missing_stop_bit_and_a_break_give_no_byte():
    glitch = [0, 0, *[1] * 30]
    bits = [*bits_of(0x12, stop=0), 1, *[0] * 25, 1, *bits_of(0x34)]
    assert received(glitch + sampled(bits, 10), 10) == [0x34]


@pytest.mark.parametrize("cycles_per_bit", RATES)
def test_each_bit_is_sent_within_a_cycle_of_its_time(cycles_per_bit):
    transmitter, levels = UartTransmitter(cycles_per_bit), []

    async def bench(ctx):
        ctx.set(transmitter.to_send.valid, 1)
        ctx.set(transmitter.to_send.payload, 0x55)
        for _ in range(int(10.5 * cycles_per_bit)):
            await ctx.tick()
            levels.append(ctx.get(transmitter.tx))

    simulate(transmitter, bench)
    *edges, next_start = np.flatnonzero(np.diff(levels, prepend=1))
    np.testing.assert_allclose(edges, np.arange(10) * cycles_per_bit, atol=1)
    assert 0 <= next_start - 10 * cycles_per_bit <= 2
