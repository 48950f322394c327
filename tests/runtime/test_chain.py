"""A chain's driver on its RTL."""

import json
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

from streamhw import BusError, Call, Chain, DeviceError
from streamhw.sim.memory import Ideal
from streamhw.sim.system import compiled_simulator
from tests.runtime.chains import EVERY, axpy, check_random_list, look_up, small_chain, stats

X = np.arange(2400, dtype=np.int16)
DOUBLE = Call(axpy, "x", x="x", y="x", a=1)


@pytest.fixture(scope="module")
def system():
    return small_chain("cpu")._design.system()


@pytest.fixture(scope="module")
def packaged(system):
    module = ModuleType("packaged")
    exec(system.driver_source, vars(module))
    return module


@pytest.fixture(scope="module")
def board(system):
    """A chain that is given its back end, as it would be given a board's."""
    backend = compiled_simulator(system, memory=Ideal(latency=5, pauses=0.3), seed=1)
    return small_chain(backend), backend


@pytest.mark.parametrize("seed", range(24))
def test_random_lists_give_numpys_results_under_bus_pauses(board, seed):
    check_random_list(board[0], EVERY, seed, count=12)


@pytest.mark.parametrize("seed", range(100, 106))
def test_the_packaged_driver_runs_random_lists(system, packaged, seed):
    chain = packaged.connect(compiled_simulator(system))
    check_random_list(chain, EVERY, seed, count=12, named=lambda kernel: kernel.name)


def test_the_packaged_driver_needs_no_streamhw(system, tmp_path):
    (tmp_path / "packaged.py").write_text(system.driver_source)
    script = """
import json, sys
sys.modules["streamhw"] = None
import numpy as np
from packaged import DESCRIPTION, Call, NullBackend, connect
DESCRIPTION["registers"]["signature"]["reset"] = 0
chain = connect(NullBackend())
chain["x"] = np.ones(50, np.int16)
chain.run([Call("axpy", "y", x="x", y="x"), Call("smooth", "y", x="y")])
print(json.dumps([len(chain["y"]), chain.usage.calls]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout or "0") == [48, 2], done.stderr.decode()


def test_usage_counts_the_bytes_that_the_bus_carried(board):
    chain, backend = board
    before, traffic = chain.usage, backend.traffic
    for seed in range(4):
        check_random_list(chain, EVERY, seed, count=12)
    usage, moved = chain.usage, backend.traffic
    assert usage.bytes_read - before.bytes_read == moved.bytes_read - traffic.bytes_read
    assert usage.bytes_written - before.bytes_written == moved.bytes_written - traffic.bytes_written


def test_only_inputs_and_results_cross_the_bus_and_buffers_stay_on_the_device(board):
    chain, _ = board
    chain["x"] = X
    before = chain.usage
    chain.run([DOUBLE] * 3)
    chain.run([DOUBLE])
    assert chain.usage.bytes_written - before.bytes_written == 2 * X.nbytes
    assert chain.usage.link_bytes - before.link_bytes < 1.2 * X.nbytes
    assert (chain["x"] == 16 * X).all()


def test_a_bus_error_changes_no_buffer_and_the_next_list_is_right(board):
    chain, backend = board
    chain["x"] = X
    backend.fail(0, 1 << 40)
    with pytest.raises(BusError, match="refused a read"):
        chain.run([DOUBLE])
    backend.mend()
    chain.run([DOUBLE])
    assert (chain["x"] == 2 * X).all()


def test_a_failed_check_raises_at_the_kernels_line_and_changes_no_buffer(board):
    chain, _ = board
    chain["x"], chain["k"] = X, np.uint8([0, 12])
    with pytest.raises(IndexError, match=r"chains\.py:\d+"):
        chain.run([DOUBLE, Call(look_up, "k", code="k", table=X[:12])])
    assert (chain["x"] == X).all()
    assert chain["k"].tolist() == [0, 12]


def test_the_list_after_an_interrupted_one_is_right(board, monkeypatch):
    chain, backend = board
    chain["x"], before = X, chain.usage.cycles

    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backend, "wait", interrupt)
        chain.run([DOUBLE] * 50)
    chain.run([Call(stats, ("sum", "high", "running"), x="x", offset=1)])
    assert chain["sum"] == X.sum(dtype=np.int16) + 1
    assert chain.usage.cycles - before < 25 * len(X), "the first list was not cut short"


def test_a_chain_refuses_another_chains_hardware(board):
    chain = Chain([axpy], backend=board[1])
    chain["x"] = X
    with pytest.raises(DeviceError, match="signature"):
        chain.run([DOUBLE])
