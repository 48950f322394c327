"""Random programs through a trace and back, against a list that the test keeps itself."""

from contextlib import closing
from itertools import accumulate

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Param, Stream, Trace, frontend
from streamhw.tools.traces import layout, recording
from streamhw.tools.traces.reader import Cursor, TraceReader
from streamhw.tools.traces.units import kernel_as_data
from tests.tools.traces.programs import scaled, weigh


@streamhw.kernel(x=Stream(np.int32), taps=Param(np.int32, (3,)))
def taps3(x, taps):
    return x[:-2] * taps[0] + x[1:-1] * taps[1] + x[2:] * taps[2]


@streamhw.kernel(x=Stream(np.int16), least=Param(np.int16))
def above(x, least):
    return x[x > least]


@streamhw.kernel(rows=Stream(np.int64, (2,)))
def total(rows):
    return rows.sum(axis=0)


def random_program(seed, path, calls, marks=True):
    """Records it, and gives each call's kernel, arguments, result and marks before it."""
    random, made, marked = np.random.default_rng(seed), [], 0
    with streamhw.record(path):
        for choice in random.integers(3, size=calls):
            values = random.integers(-9, 10, (random.integers(3, 70), 2))
            kernel, *arguments = [
                (taps3, np.int32(values[:, 0]), random.integers(2, size=3, dtype=np.int32)),
                (above, np.int16(values[:, 0]), np.int16(random.integers(2))),
                (total, values),
            ][choice]
            by_name = dict(zip(kernel.arguments, arguments, strict=True))
            result = kernel(**by_name) if random.random() < 0.3 else kernel(*arguments)
            made.append((kernel, arguments, result, marked))
            if marks and random.random() < 0.3:
                streamhw.synchronise()
                marked += 1
    return made


@pytest.mark.parametrize("seed", range(6))
def test_a_trace_gives_back_each_call(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("streamhw.tools.traces.trace._MOST_ROWS", 37)
    made = random_program(seed, tmp_path / "t", 300)
    trace = Trace(tmp_path / "t")
    for call, job, (kernel, arguments, result, marks) in zip(
        trace, trace.jobs(), made, strict=True
    ):
        assert (call.kernel, call.items, call.sync) == (kernel.name, len(arguments[0]), marks)
        assert call.bytes_read == sum(each.nbytes for each in arguments)
        assert call.bytes_written == result.nbytes
        assert [each.tolist() for each in call.parameters.values()] == [
            each.tolist() for each in arguments[1:]
        ]
        # Only a stream that decides the cycles is kept.
        assert (job.arguments()[0] == arguments[0] * (kernel is above)).all()
    starts = [call.start for call in trace]
    assert starts == sorted(starts)
    assert trace.host_seconds + sum(call.seconds for call in trace) == pytest.approx(trace.seconds)


def test_with_no_marks_a_total_or_a_filter_synchronises(tmp_path):
    made = random_program(0, tmp_path / "t", 50, marks=False)
    expected = accumulate((kernel is not taps3 for kernel, *_ in made[:-1]), initial=0)
    assert [call.sync for call in Trace(tmp_path / "t")] == list(expected)


def test_operations_and_changed_parameter_words_are_counted(tmp_path):
    with streamhw.record(tmp_path / "t"):
        for taps in [1, 2, 3], [1, 2, 3], [1, 5, 3], [0, 5, 0]:
            taps3(np.ones(10, np.int32), np.int32(taps))
    (table,) = Trace(tmp_path / "t").tables()
    assert table["changed_words"].tolist() == [3, 0, 1, 2]
    assert table["operations"].tolist() == [10 * (3 + 2)] * 4
    assert table["arguments"][0] == table["arguments"][1] != table["arguments"][2]


@pytest.mark.parametrize("seed", range(4))
def test_an_update_waits_by_its_distance_from_the_last_one_to_its_bin(seed, tmp_path):
    keys = np.random.default_rng(seed).integers(2 + 60 * seed, size=200, dtype=np.uint8)
    with streamhw.record(tmp_path / "t"):
        weigh(keys, np.zeros(200, np.float16))
    last, waits = {}, 0
    for at, bin_ in enumerate(keys % 16):
        waits += max(0, 8 - (at - last.get(bin_, -9))) / 7
        last[bin_] = at
    (table,) = Trace(tmp_path / "t").tables(collisions=True)
    assert table["collisions"][0] == pytest.approx(waits)


@pytest.mark.parametrize("all_data", [False, True])
def test_past_the_budget_runs_of_a_stream_stand_for_it(tmp_path, monkeypatch, all_data):
    monkeypatch.setattr(recording, "_WHOLE_BYTES", 30_000)
    x = np.arange(10_000, dtype=np.int16)
    with streamhw.record(tmp_path / "t", all_data=all_data):
        above(x, 0), above(x, 0)
    first, second = (np.frombuffer(job.kept[0], np.int16) for job in Trace(tmp_path / "t").jobs())
    assert np.array_equal(first, x)
    assert len(second) == (len(x) if all_data else 4 * 64)
    assert (np.diff(second[:256].reshape(4, 64)) == 1).all() and second[-1] > 7500


def calls_in(path):
    return [(job.unit.number, job.length, job.kept, job.marks) for job in Cursor(TraceReader(path))]


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A trace of one kernel, in several segments."""
    monkeypatch.setattr(layout, "_FIRST_SEGMENT_BYTES", 64)
    monkeypatch.setattr(layout, "_MOST_SEGMENT_BYTES", 64)
    with streamhw.record(tmp_path / "t"):
        for number in range(7):
            above(np.arange(number, dtype=np.int16), number // 2)
            streamhw.synchronise()
    return tmp_path / "t"


@pytest.mark.parametrize("padding", [0, 64], ids=["cut", "left open"])
def test_a_file_that_ends_at_any_byte_gives_the_calls_before(small, padding):
    """A killed writer leaves zeros after its last byte, and in its segment's header."""
    whole, data, counts = calls_in(small), small.read_bytes(), []
    headers = [first := len(layout.MAGIC) + 1]
    while headers[-1] < len(data):
        headers.append(headers[-1] + 8 + layout.SEGMENT.unpack_from(data, headers[-1])[1])
    assert len(headers) > 4
    for size in range(first, len(data) + 1):
        left = bytearray(data[:size] + bytes(padding))
        if padding:
            at = max(each for each in headers if each <= size)
            left[at : at + 8] = bytes(8)
        small.write_bytes(left)
        found = calls_in(small)
        assert found == whole[: len(found)]
        counts.append(len(found))
    assert counts == sorted(counts) and set(counts) == set(range(8))


def test_a_changed_byte_never_gives_other_calls(small):
    whole, data = calls_in(small), small.read_bytes()
    for at in range(len(data)):
        small.write_bytes(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        try:
            found = calls_in(small)
        except InputError:
            continue
        assert found == whole[: len(found)]


@pytest.mark.parametrize("order", [0, 1], ids=["as processes start", "as threads end"])
@pytest.mark.parametrize("seed", range(5))
def test_host_time_is_that_with_no_call_under_way(tmp_path, seed, order):
    random = np.random.default_rng(seed)
    starts = random.integers(200, size=30)
    spans = np.c_[starts, starts + random.choice([1, 2, 40], 30, p=[0.5, 0.4, 0.1])].tolist()
    busy, now = set(), 0
    with closing(layout.TraceWriter(tmp_path / "t")) as writer:
        definition = layout.deflated(kernel_as_data(frontend.trace(total), {}))
        unit = layout.Definitions(writer.write).unit(definition, 1)
        for start, end in sorted(spans, key=lambda span: span[order]):
            writer.write(layout.CALL.pack(layout.CALLED, unit, 1, start - now, end - start, 0xA5))
            busy, now = busy | set(range(start, end)), end
        writer.write(layout.ENDING.pack(layout.ENDED, 300 - now, 0xA5))
    assert Trace(tmp_path / "t").host_seconds == 300 - len(busy)


def test_more_command_lists_than_slots_all_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "COMMANDS_SLOTS", 3)
    lengths = np.random.default_rng(0).integers(1, 7, 40).tolist()
    chain = streamhw.Chain([scaled], backend="cpu")
    with streamhw.record(tmp_path / "t"):
        for length in lengths:
            chain["a"] = np.ones(length, np.int32)
            chain.run([streamhw.Call(scaled, "b", x="a", gain=2)], keep=["b"])
    cursor = Cursor(TraceReader(tmp_path / "t"))
    assert [job.call_list.steps[0].items for job in cursor] == lengths
    assert len(cursor._lists) == 3
