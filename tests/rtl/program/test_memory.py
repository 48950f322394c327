"""Arrays in banks on the chip, and arrays striped over channels: neither changes a bit."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamhw import Accelerator, InputError, NullBackend
from streamhw.api.program import ProgramDesign
from streamhw.compiler.interface.bus import BusOptions
from streamhw.devices.dram import Dram
from streamhw.estimate.program.model import ProgramJob
from streamhw.estimate.time import time_of
from streamhw.runtime.driver import BusError
from streamhw.runtime.memory import STRIPING_SECONDS, MemoryPool, StripedBuffer, StripedMemory
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.memory import Heap
from streamhw.sim.system import compiled_simulator
from tests.rtl.program.hardware import STALLING, STEADY, Hardware

TABLE = np.int16([3, -1, 4, 1, -5])


def mixed(steps, a, order, flags):
    """Bursts, single elements, a gather, a table, and a result that may be either of two arrays."""
    x = a[0].copy()
    for step in range(steps):
        x = x + a[step % len(a)][order]
        a[:, step % len(x)] += TABLE[step % 5]
        flags[1:] = a[0, 1:] > x[:-1]
    return x


def arguments(steps, rows, columns):
    random = np.random.default_rng(columns)
    a = random.integers(-99, 99, (rows, columns), np.int16)
    return steps, a, random.permutation(columns).astype(np.int32), np.zeros(columns, bool)


@pytest.mark.slow
def test_banks_and_stripes_change_no_bit_whichever_arrays_fit():
    hardware = Hardware(mixed, arguments(20, 3, 9), fcas=2, schedule="channels=2")
    assert {"a", "order", "flags", "TABLE"} & {each.buffer.name for each in hardware.plan.banks}
    assert len(hardware.system.interface.masters) == 2
    for memory in (STEADY, STALLING):
        driver = hardware.driver(memory, seed=1)
        for shape in [(0, 1, 1), (1, 2, 5), (7, 3, 33), (2, 40, 50), (3, 2, 1300)]:
            assert hardware.agrees(driver, *arguments(*shape))
        steps, a, order, flags = arguments(2, 2, 7)
        assert hardware.agrees(driver, steps, a, order + 1, flags) is None

    def traffic(steps):
        hardware.agrees(driver, *arguments(steps, 3, 9))
        return driver.counters.bytes_in + driver.counters.bytes_out

    assert traffic(30) == traffic(3)
    driver.backend.fail(driver.read("channel1_base"), 1 << 31)
    with pytest.raises(BusError):
        driver(*arguments(2, 3, 9))


def relax(steps, a, b):
    for _ in range(steps):
        a += b * a.max()


def banked(function, *inputs, **options):
    plan = ProgramDesign(function, inputs, **{"fcas": 4, "board": "kv260"} | options).plan
    return {each.buffer.name for each in plan.banks}


def test_only_arrays_that_are_used_often_and_fit_get_banks():
    small, large = np.zeros(3000, np.int32), np.zeros(1 << 20, np.int32)
    assert banked(relax, 50, small, small.copy()) == {"a", "b"}
    assert banked(relax, 50, small, small.copy(), schedule="banks=1") == {"a"}
    assert not banked(relax, 50, small, small.copy(), schedule="banks=off")
    assert not banked(relax, 1, small, small.copy())
    assert not banked(relax, 50, large, large.copy())
    assert not banked(relax, 50, small, small.copy(), fcas=1)
    assert banked(lambda a, x: a @ x, np.zeros((500, 3000), np.int32), small) == {"x"}


def add(a, b, c):
    c[:] = a + b


def repeated(steps, a, b, c):
    for step in range(steps):
        c[:] = a + b
        a[step] = c[0]


@pytest.mark.parametrize(
    ("board", "fcas", "channels", "width"),
    [
        ("alveo-u55c", 2, 1, 64),
        ("alveo-u55c", 32, 8, 256),
        ("alveo-u55c", 128, 32, 256),
        ("alveo-u250", 128, 4, 256),
        ("kv260", 32, 1, 512),
    ],
)
def test_a_design_takes_the_channels_that_its_fcas_need(board, fcas, channels, width):
    inputs = [np.zeros(1 << 20, np.int32) for _ in range(3)]
    bus = ProgramDesign(repeated, [200, *inputs], fcas=fcas, board=board).point.bus
    assert (bus.channels, bus.width) == (channels, width)


def test_a_bank_has_a_word_that_feeds_the_fcas():
    def shortest(a, b):
        return (a[:, :, None] + b).min(axis=1)

    design = ProgramDesign(
        shortest, [*np.zeros((2, 256, 256), np.int32)], fcas=64, board="alveo-u55c"
    )
    plain = design.varied(schedule="banks=off")
    assert design.plan.banks
    assert design.job.cycles(design.point) <= plain.job.cycles(plain.point)


def test_one_pass_does_not_repay_the_hosts_striping_which_is_counted():
    inputs = [np.zeros(1 << 20, np.int32) for _ in range(3)]
    plain, striped = (
        ProgramDesign(add, inputs, fcas=64, board="alveo-u55c", schedule=schedule)
        for schedule in ("", "channels=16")
    )
    assert plain.plan.channels == 1
    sent = [time_of(each.point, each.job, each.board).link_in for each in (plain, striped)]
    assert sent[1] - sent[0] == pytest.approx(2 * inputs[0].nbytes * STRIPING_SECONDS)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 700_001])
def test_each_channel_holds_its_part_of_every_word(size):
    octets = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    heap = Heap(range(0, 1 << 30), 0, lambda *_: None)
    parts = [heap.allocate(size // 4 + 16) for _ in range(4)]
    (buffer := StripedBuffer(parts, 0, 16)).write(octets)
    at = np.arange(size)
    held = np.stack([each.array for each in parts])[at // 16 % 4, at // 64 * 16 + at % 16]
    assert np.array_equal(held, octets)
    assert np.array_equal(buffer.read(size), octets)


def test_a_part_that_begins_within_a_word_is_read_without_passing_the_buffers_end():
    heap = Heap(range(0, 1 << 30), 0, lambda *_: None)

    def allocate(size):
        return StripedBuffer([heap.allocate(size // 4) for _ in range(4)], 0, 16)

    octets = np.arange(3 * 80, dtype=np.uint8)
    last = MemoryPool(SimpleNamespace(allocate=allocate), 64).upload(octets).part(160)
    assert np.array_equal(last.read(80), octets[160:])


def test_channels_that_the_board_or_the_back_end_lacks_are_refused():
    inputs = [np.zeros(8, np.int32) for _ in range(3)]
    for board, count, why in (("kv260", 2, "has one"), ("alveo-u55c", 3, "two up to 32")):
        with pytest.raises(InputError, match=why):
            _ = ProgramDesign(add, inputs, board=board, schedule={"channels": count}).plan
    with pytest.raises(InputError, match="channels=1"):
        StripedMemory(NullBackend(), 2, 8)


@pytest.mark.long
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_channels_multiply_the_bandwidth_as_modelled(channels):
    inputs = [np.arange(200_000, dtype=np.int32) for _ in range(3)]
    design = ProgramDesign(
        add, inputs, fcas=16, board="alveo-u250", schedule={"channels": channels}
    )
    dram, system = Dram(design.point.mhz, 6.4), design.system()
    driver = ProgramDriver(system.description, compiled_simulator(system, memory=dram))
    driver(*inputs)
    assert (inputs[2] == 2 * inputs[0]).all()
    least = 3 * inputs[0].nbytes / (channels * dram.bytes_per_cycle)
    assert least < driver.counters.cycles < 1.35 * least
    modelled = time_of(design.point, design.job, None, dram).cycles
    assert modelled == pytest.approx(driver.counters.cycles, rel=0.05)


@pytest.mark.long
def test_sixteen_channels_that_refresh_apart_keep_the_pace_of_one():
    def cycles(channels):
        inputs = [np.arange(50_000 * channels, dtype=np.int32) for _ in range(3)]
        options = {"fcas": 2 * channels, "schedule": {"channels": channels}}
        design = ProgramDesign(add, inputs, board="alveo-u55c", **options)
        system = design.system(BusOptions(width=64, masters=1))
        for rate in (1, 2, 4):
            simulator = compiled_simulator(system, memory=Dram(300, rate))
            (driver := ProgramDriver(system.description, simulator))(*inputs)
            yield driver.counters.cycles

    assert list(cycles(16)) == pytest.approx(list(cycles(1)), rel=0.01)


@pytest.mark.long
@pytest.mark.parametrize("schedule", ["", "channels=2", "channels=2,banks=off"])
def test_cycles_with_banks_and_stripes_are_as_modelled(schedule):
    design = ProgramDesign(
        mixed, arguments(20, 3, 90), fcas=4, board="alveo-u250", schedule=schedule
    )
    driver = Accelerator(design).driver()
    for shape in [(20, 3, 90), (9, 2, 5), (5, 30, 400), (3, 2, 3000)]:
        given = arguments(*shape)
        job = ProgramJob(design.reference, design.plan, design.trace.leaves(*given))
        driver(*given)
        assert job.cycles(design.point) == pytest.approx(driver.counters.cycles, rel=0.05), shape


def everything(steps, u, a, w):
    for _ in range(steps):
        u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2]
    centred = a - a.max(axis=1, keepdims=True)
    state = w * 2
    for row in range(len(a)):
        state = state * 3 + a[row]
    for _ in range(steps):
        w = w[::-1] ^ w.max()
    return centred @ a.T, a.T.copy(), state, w


@pytest.mark.long
def test_every_engine_beside_banks_on_a_striped_word():
    def given(steps, rows, columns):
        random = np.random.default_rng(rows)
        shapes = (rows, columns), (rows, columns), columns
        return steps, *(random.integers(-99, 99, each, np.int16) for each in shapes)

    schedule = "channels=4,block=2x1,strip=16,rows=2x64,array=1x1,transposer=2x8,banks=2,sweep=8"
    hardware = Hardware(everything, given(9, 20, 30), 2, 1, schedule, width=512)
    plan, bus = hardware.plan, hardware.system.interface.options
    assert (len(plan.engines), len(plan.banks), bus.word_bytes) == (4, 2, 256)
    assert any(task.is_interleaved for task in plan.tasks)
    for memory in (STEADY, STALLING):
        driver = hardware.driver(memory)
        for shape in [(0, 1, 1), (2, 5, 9), (3, 21, 41), (1, 6, 600)]:
            assert hardware.agrees(driver, *given(*shape))
