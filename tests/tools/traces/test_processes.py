import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw import Trace
from tests.tools.traces.programs import scaled

START = """
import multiprocessing, os, subprocess, sys, numpy as np, streamhw
from concurrent.futures import ProcessPoolExecutor
@streamhw.kernel(x=streamhw.Stream(np.int32), gain=streamhw.Param(np.int32))
def times(x, gain): return x * gain
def work(n): times(np.ones(n, np.int32), n)
if sys.argv[1:]: work(int(sys.argv[1]))
elif __name__ == "__main__":
"""
WAYS = """
    work(1)
    for number, method in enumerate(["fork", "spawn", "forkserver"]):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, [2 + 2 * number])
        work(3 + 2 * number)
    subprocess.run([sys.executable, __file__, "8"], cwd="/", check=True)
    if not os.fork():
        work(9)
        sys.exit()
    os.wait()
    never_shut_down = ProcessPoolExecutor(1)
    never_shut_down.submit(work, 10)
"""


def recorded(folder, body):
    (folder / "job.py").write_text(START + body)
    words = [sys.executable, "-m", "streamhw", "record", "job.py", "--trace", "t.trace"]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)


def lengths(path):
    return [call.items for call in Trace(path)]


@pytest.mark.slow
def test_children_started_in_any_way_are_recorded_in_order(tmp_path):
    done = recorded(tmp_path, WAYS)
    assert (done.returncode, done.stdout.count("Recorded")) == (0, 1), done.stderr
    trace = Trace(tmp_path / "t.trace")
    assert [(c.items, c.parameters["gain"]) for c in trace] == [(n, n) for n in range(1, 11)]
    assert (trace.kernels, trace.is_complete) == (["times"], True)
    assert not list(tmp_path.glob(".*children"))


def test_a_killed_run_keeps_its_childrens_calls_and_the_earlier_trace(tmp_path):
    with streamhw.record(tmp_path / "t.trace"):
        scaled(np.ones(77, np.int32), 1)
    body = """
    with multiprocessing.Pool(3) as pool: pool.map(work, range(2000), 50)
    os.kill(os.getpid(), 9)
    """
    assert recorded(tmp_path, body).returncode == -9
    assert lengths(tmp_path / "t.trace") == [77]
    left = Trace(tmp_path / "t.unfinished.trace")
    assert sorted((c.items, c.parameters["gain"]) for c in left) == [(n, n) for n in range(2000)]
    assert not left.is_complete


@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_only_a_run_that_succeeds_replaces_a_trace(command, ending):
    def run(body):
        Path("job.py").write_text(f"{START}    {body}")
        return command("record", "job.py", "--trace", "t.trace", "--json").json

    assert run(f"work(1); {ending}")["calls"] == 1
    assert run(ending)["trace"] is None
    assert lengths(run(f"work(2); {ending}")["trace"]) == [2]
    assert lengths("t.trace") == [1]
    Path("t.unfinished.trace").replace("t.trace")
    assert run("work(3); sys.exit(0)")["exit_status"] == 0
    assert lengths("t.trace") == [3]


def test_an_exception_in_the_block_keeps_the_earlier_trace(tmp_path):
    with streamhw.record(tmp_path / "t"):
        scaled(np.ones(1, np.int32), 1)
    with pytest.raises(KeyError), streamhw.record(tmp_path / "t"):
        scaled(np.ones(2, np.int32), 1)
        raise KeyError
    assert (lengths(tmp_path / "t"), lengths(tmp_path / "t.unfinished")) == ([1], [2])


@pytest.mark.slow
def test_a_childs_chains_filters_and_marks_are_as_the_parents(tmp_path):
    body = """
    from streamhw import Call, Chain
    positive = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x[x > 0])
    def program():
        chain = Chain([times], backend="cpu")
        for n in (3, 5):
            chain["a"] = np.ones(n, np.int32)
            chain.run([Call(times, "b", x="a", gain=n)], keep=["b"])
            streamhw.synchronise()
            positive(np.arange(-2, n, dtype=np.int32))
    program()
    child = multiprocessing.get_context("fork").Process(target=program)
    child.start()
    """
    done = recorded(tmp_path, body)
    assert done.returncode == 0, done.stderr
    calls = list(Trace(tmp_path / "t.trace"))
    facts = [(c.kernel, c.items, c.bytes_read, c.bytes_written) for c in calls]
    assert facts[:4] == facts[4:]
    assert [call.sync for call in calls] == [0, 1, 1, 2, 2, 3, 3, 4]
