import _thread
import threading

import numpy as np
import pytest

from streamhw.devices.dram import Dram
from streamhw.sim.memory import Competitor, Ideal
from streamhw.util.errors import InputError, SimulationError

NO_LAST, RESTLESS, SILENT = 1, 2, 3
SLVERR, DECERR = 2, 3


def test_registers_keep_their_state_between_calls(copier):
    system = copier()
    system.write_register(4, 0xFEDCBA98)
    system.run(10_000)
    assert system.read_register(4) == 0xFEDCBA98
    assert system.cycles == 10_004


def test_ideal_memory_moves_a_word_a_cycle_each_way_after_its_latency(copier):
    near, far = copier(), copier(memory=Ideal(latency=41))
    assert 1024 < near.timed(4096) < 1024 + 10
    assert far.timed(4096) == copier().timed(4096) + 2 * 40
    traffic = near.traffic
    assert (traffic.bytes_read, traffic.bytes_written, traffic.bursts) == (4096, 4096, 128)
    assert (traffic.in_flight, traffic.stray_reads, traffic.stray_writes) == (0, 0, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"memory": Ideal(pauses=0.4)},
        {"memory": Dram.matching(4, 200), "competitors": [Competitor(writes=0.5)]},
    ],
)
def test_a_seed_decides_a_run(copier, options):
    first, again, other = (copier(seed=seed, **options).timed() for seed in (1, 1, 2))
    assert first == again != other


def test_a_write_past_a_buffer_is_refused_byte_by_byte(copier):
    system = copier()
    source, target = system.filled(64), system.allocate(62)
    system.copy(source, target, 64)
    assert system.read_register(0) == DECERR
    assert system.traffic.stray_writes == 1
    assert np.array_equal(target.array, source.array[:62])


def test_a_read_may_finish_the_last_word_of_a_buffer_but_gets_junk(copier):
    system = copier()
    source, target = system.filled(62), system.allocate(64)
    system.copy(source, target, 64)
    assert system.read_register(0) == 0
    assert list(target.read(64)) == [*source.array, 0xA5, 0xA5]


def test_a_freed_buffer_is_gone(copier):
    system = copier()
    source, target = system.filled(64), system.allocate(64)
    source.free()
    system.copy(source, target, 64)
    assert (system.read_register(0), system.traffic.stray_reads) == (DECERR, 16)


@pytest.mark.parametrize("side", [0, 1])
def test_an_injected_error_lasts_until_it_is_mended(copier, side):
    system = copier()
    buffers = system.filled(256), system.allocate(256)
    system.fail(buffers[side].address + 101)
    system.copy(*buffers, 256)
    assert system.read_register(0) == SLVERR
    assert list(np.flatnonzero(buffers[0].array != buffers[1].array)) == [100, 101, 102, 103]
    system.mend()
    system.copy(*buffers, 256)
    assert system.read_register(0) == 0


@pytest.mark.parametrize(
    ("offset", "fault", "rule"),
    [(4080, 0, "crosses a 4 KB"), (0, NO_LAST, "WLAST"), (0, RESTLESS, "before WREADY")],
)
def test_a_broken_rule_ends_the_simulation(copier, offset, fault, rule):
    system = copier(memory=Ideal(pauses=0.5))
    with pytest.raises(SimulationError, match=f"m_axi_.*{rule}"):
        system.copy(system.filled(256, offset), system.allocate(256), 256, fault=fault)
    with pytest.raises(InputError, match="closed"):
        system.read_register(0)


def test_a_hang_is_noticed_while_competitors_still_move(copier):
    system = copier(timeout_cycles=5000, competitors=[Competitor()])
    with pytest.raises(SimulationError, match="hung: nothing moved in 5,000 cycles"):
        system.copy(system.filled(64), system.allocate(64), 64, fault=SILENT)


def test_ctrl_c_is_heard_while_waiting(copier):
    system = copier(timeout_cycles=1 << 60)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        system.wait()
    assert system.timed(256)


@pytest.mark.parametrize("size", [0, 1, 4, 1001])
def test_a_packet_of_any_size_goes_round_the_streams(copier, size):
    system = copier(memory=Ideal(pauses=0.3))
    packet = np.arange(size).astype(np.uint8)
    assert np.array_equal(system.exchange({"s_axis": packet}, {"m_axis": 2000})["m_axis"], packet)


def test_a_packet_that_is_too_long_is_a_fault(copier):
    with pytest.raises(SimulationError, match="no TLAST in 8 bytes"):
        copier().exchange({"s_axis": np.zeros(9, np.uint8)}, {"m_axis": 8})


def test_addresses_are_used_again_once_memory_runs_out(copier):
    system = copier()
    first, second = system.allocate(1 << 30), system.allocate(1 << 30)
    with pytest.raises(InputError, match="no room"):
        system.allocate(1 << 30)
    first.free()
    third = system.allocate(1000 << 20)
    assert third.address + len(third.array) < second.address
