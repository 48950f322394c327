import json
from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw.api.loading import load_arguments, load_kernel

GPU = {"kind": "gpu", "watts": 1, "curves": {"stream": [[1, 1]]}}
CHAIN = """
x = np.random.default_rng(0).random(100_000)
for _ in range(10):
    y = x * 0.5
    x = y + 1
print("<b>", x.sum(), sys.argv[1:])
"""


def test_a_run_gives_calls_and_sizes(advise):
    found = advise(CHAIN, "--", "--json", "a b").json
    halving = next(each for each in found["idioms"] if each["code"] == "y = x * 0.5")
    assert (halving["calls"], halving["bytes"]) == (10, 1_600_000)
    assert 0 < halving["share"] < found["coverage"] < 1
    assert found["command"] == "job.py --json 'a b'"
    page = Path(found["report"]).read_text()
    assert "&lt;b&gt;" in page and 'print("<b>' not in page


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(3)", 3), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 9)", 137)],
)
def test_a_failing_program_is_reported_up_to_its_end(advise, ending, status):
    finished = advise(CHAIN + ending)
    assert finished.status == finished.json["exit_status"] == status
    assert sorted(each["calls"] for each in finished.json["idioms"]) == [1, 10, 10]


def test_data_left_on_a_device_wins_where_each_instance_alone_loses(advise):
    found = advise(CHAIN, link=1e7).json
    looped = [each for each in found["idioms"] if each["calls"] == 10]
    assert {(each["best_device"], each["mapped_to"]) for each in looped} == {("cpu", "gpu")}
    assert found["best_mix"]["speedup"] > 2


def test_a_fast_cpu_keeps_it_all(command, advise):
    found = advise(CHAIN, rate=1e12).json
    assert (found["best_mix"]["speedup"], found["best_mix"]["moved_instances"]) == (1, 0)
    again = command("advise", "--signature", found["signature"], "--profile", "machine.json")
    assert "Keep it all on the CPU" in again.out


REGIONS = """
import scipy.sparse; random = np.random.default_rng(1)
n, gain = 400_000, 3
a, b = random.random((2, n), np.float32)
grid, small = random.random((20_000, 12)), random.random((4, 12))
index, row, sparse = random.integers(12, size=n), small[1], scipy.sparse.eye_array(12).tocsr()
for _ in range(20):
    mixed = gain * a + np.abs(b)
    grid[1:-1, 1:11] = (grid[: 20_000 - 2, 1:11] + grid[2:, 2:]) / 2
    projected = grid @ small.T
    looked = small[0][index]
    b[index] = a
for i in range(1, 100_000):
    mixed[i] = a[i] - a[i - 1]
for i in range(1, 100_000):
    mixed[i] = mixed[i - 1] + mixed[i + 1] + mixed[i - 2]
for i in range(4):
    for j in range(12):
        a[i] += small[i, j] * row[j]
scaled = sparse @ row
"""


@pytest.mark.slow
def test_extracted_kernels_compute_what_the_program_did(advise, monkeypatch):
    monkeypatch.setattr("streamhw.tools.advisor.measuring._LEAST_SHARE", 0)
    found = advise(REGIONS, "--extract", "out").json
    by_line = {each["line"]: each for each in found["extracted"]}
    expected = {
        10: lambda gain, a, b: 3 * a + np.abs(b),
        11: lambda grid: (grid[:-2, 1:11] + grid[2:, 2:]) / 2,
        12: lambda grid, small: grid @ small.T,
        13: lambda table, index: table[index],
        16: np.diff,
    }
    for line, formula in expected.items():
        kernel = load_kernel(by_line[line]["kernel"])
        arrays = load_arguments(Path(by_line[line]["inputs"]), kernel)
        assert kernel(*arrays).dtype == formula(*arrays).dtype
        assert (kernel(*arrays) == formula(*arrays)).all()
    assert by_line[10]["float32"] is None
    assert 1e-9 < by_line[11]["float32"]["max_error"] < 1e-6
    assert "on chip at once" in by_line[14]["refusal"]
    assert "scan" in by_line[18]["refusal"]
    assert 'np.einsum("ij,j->i", small, row)' in Path(by_line[21]["kernel"]).read_text()
    assert "sparse matrix" in by_line[22]["refusal"]


def test_the_predicted_cycles_are_those_of_simulation(advise, monkeypatch):
    monkeypatch.setattr("streamhw.tools.advisor.measuring._LEAST_SHARE", 0)
    found = advise("x = np.ones(30_001, np.int64)\ny = x[1:] - x[:-1]", "--extract", "out").json
    predicted, kernel = found["idioms"][0]["kernel"], load_kernel(found["extracted"][0]["kernel"])
    accelerator = streamhw.build(kernel, predicted["fcas"], predicted["fold"], "xcu250")
    accelerator(np.ones(9, np.int64))
    before = accelerator.cycles
    accelerator(np.ones(predicted["items"], np.int64))
    assert (predicted["items"], predicted["cycles"]) == (30_001, accelerator.cycles - before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version is 2, but must be 1"),
        ({"devices": {"g": GPU}}, "lacks source"),
        ({"devices": {"g": GPU | {"source": "x", "watts": -1}}}, "watts"),
        ({"devices": {"g": GPU | {"source": "x", "curves": {}}}}, "needs a curve"),
    ],
)
def test_a_bad_profile_is_refused_before_the_program_runs(command, tmp_path, change, message):
    profile = {"format": "streamhw-machine", "version": 1, "machine": "m", "devices": {}}
    (tmp_path / "p.json").write_text(json.dumps(profile | change))
    (tmp_path / "job.py").write_text("open('ran', 'w')")
    finished = command("advise", "job.py", "--profile", "p.json")
    assert (finished.status, message in finished.err) == (2, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_calibrate_writes_a_profile_that_advise_takes(command, tmp_path, monkeypatch):
    monkeypatch.setattr("streamhw.tools.advisor.machines.store_record", lambda *record: None)
    found = command("calibrate", "--quick", "--json").json
    assert len(found["devices"]["cpu"]["curves"]) == len(found["devices"]["fpga"]["curves"]) == 8
    (tmp_path / "job.py").write_text(f"import sys\nimport numpy as np\n{CHAIN}")
    advised = command("advise", "job.py", "--profile", found["profile"], "--json").json
    assert advised["cpu_is_measured"]
    assert all(each["predicted_seconds"]["cpu"] > 0 for each in advised["idioms"])
