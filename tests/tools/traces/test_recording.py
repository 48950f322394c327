import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Trace
from tests.tools.traces.programs import phases, scaled

SCRIPT = """
import os, sys, numpy as np, streamhw
double = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x + x)
for length in range(1, 1 + int(sys.argv[1])):
    double(np.ones(length % 50, np.int32))
print("ran")
"""


@pytest.fixture
def path(tmp_path):
    with streamhw.record(tmp_path / "run.trace"):
        phases(30)
    return tmp_path / "run.trace"


def test_a_trace_holds_the_calls_in_order(tmp_path):
    with streamhw.record(tmp_path / "t"):
        assert scaled(np.int32([1, 2, 3]), 2).tolist() == [2, 4, 6]
        streamhw.synchronise()
        scaled(x=np.zeros(10, np.int32), gain=-5)
    found = [
        (c.kernel, c.items, c.bytes_read, c.bytes_written, c.sync, c.parameters["gain"])
        for c in Trace(tmp_path / "t")
    ]
    assert found == [("scaled", 3, 13, 12, 0, 2), ("scaled", 10, 41, 40, 1, -5)]


def test_calls_from_threads_are_all_kept(tmp_path):
    with streamhw.record(tmp_path / "t"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: scaled(np.ones(n, np.int32), n % 9), range(500)))
    assert sorted(call.items for call in Trace(tmp_path / "t")) == list(range(500))


def test_a_cut_file_is_not_complete(path):
    whole = len(Trace(path))
    path.write_bytes(path.read_bytes()[:-1])
    assert (len(Trace(path)), Trace(path).is_complete) == (whole, False)


def test_a_killed_program_leaves_all_its_calls(tmp_path):
    (tmp_path / "crash.py").write_text(SCRIPT + "os.kill(os.getpid(), 9)")
    words = ["-m", "streamhw", "record", "crash.py", "--trace", "t", "--", "30000"]
    assert subprocess.run([sys.executable, *words], cwd=tmp_path).returncode == -9
    assert (len(Trace(tmp_path / "t")), Trace(tmp_path / "t").is_complete) == (30000, False)


def test_damage_and_other_versions_are_named(path):
    data = path.read_bytes()
    for changed, message in [
        (data[:500] + bytes([data[500] ^ 1]) + data[501:], "damaged"),
        (data[:15] + b"\x09" + data[16:], "version 9"),
        (b"print('hello')", "not a trace"),
    ]:
        path.write_bytes(changed)
        with pytest.raises(InputError, match=message):
            Trace(path)


def test_another_file_is_not_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="it is kept"), streamhw.record(tmp_path / "notes"):
        pass
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_trace_of_version_1_still_opens():
    trace = Trace(Path(__file__).with_name("version1.trace"))
    assert (len(trace), trace.kernels, trace.marks) == (12, ["scaled", "weigh"], 6)


def test_the_command_passes_on_output_and_status(command, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT + "sys.exit(7)")
    finished = command("record", "job.py", "--", 5)
    assert (finished.status, finished.out.split("\n")[0]) == (7, "ran")
    assert command("record", "job.py", "--json", "--", 5).json["calls"] == 5


def test_the_profile_counts_operations_and_lanes(command, path):
    found = command("profile", path, "--json").json
    items = [call.items for call in Trace(path) if call.kernel == "scaled"]
    (kernel,) = (each for each in found["kernels"] if each["name"] == "scaled")
    assert found["operations"]["mul int32"] == sum(items)
    assert kernel["lane_use"]["16"] == pytest.approx(sum(items) / sum(n + -n % 16 for n in items))
    assert sum(kernel["phases"]) == kernel["operations"]
    assert Path(found["report"]).read_text().count("<svg") == 2
    assert "weigh" in command("profile", path).out
