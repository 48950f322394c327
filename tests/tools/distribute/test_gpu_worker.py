"""How a GPU's worker treats its streams, its memory and its first job, with NumPy for CuPy."""

from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from streamhw import Stream, kernel
from streamhw.tools.distribute import devices
from streamhw.tools.distribute.devices import CpuWorker, GpuWorker
from streamhw.tools.distribute.distributed import execute
from streamhw.tools.distribute.history import History
from streamhw.tools.distribute.kernels import KernelWorkload, Splitter
from tests.frontend.harness import kernel_of

X = np.arange(1, 65, dtype=np.float32)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "_warmed_up", set())
    cupy = ModuleType("cupy")
    cupy.__getattr__, cupy.asnumpy = lambda name: getattr(np, name), np.array
    cupy.cuda = SimpleNamespace(Device=MagicMock(), Stream=MagicMock())
    return GpuWorker("gpu0", "a stand-in", 1 << 20, cupy, 0)


def work(code, *arrays):
    return KernelWorkload(Splitter(kernel_of(code)), arrays)


def test_every_call_uses_the_same_three_streams(gpu):
    for code in "x + x", "x * x":
        execute(work(code, X), [gpu], History())
    assert gpu.cupy.cuda.Stream.call_count == 3


def test_only_the_first_call_runs_a_job_before_the_clock_starts(gpu):
    gpu.cupy.add = MagicMock(side_effect=np.add)
    for _ in range(2):
        gpu.open(work("x + x", X).stages[0])
        assert gpu.cupy.add.call_count == 1


def test_a_gpu_that_cannot_compile_takes_no_part(gpu):
    gpu.cupy.add = MagicMock(side_effect=RuntimeError("no libnvrtc"))
    (found,), run = execute(work("x + x", X), [gpu, CpuWorker("cpu0", "", 1 << 20)], History())
    assert (found == X + X).all()
    assert "gpu0 takes no part: CuPy raised RuntimeError: no libnvrtc." in run.notes


def test_bad_data_in_the_first_job_raises_the_kernels_own_error(gpu):
    with pytest.raises(IndexError):
        execute(work("table[k]", np.int32([99, 1]), X[:8]), [gpu], History())


def test_a_batch_leaves_room_for_the_values_between_arguments_and_results(gpu):
    spread = kernel(x=Stream(np.float32, (16,)))(
        lambda x: (x[:, :, None] - x[:, None, :]).max(axis=(1, 2))
    )
    stage = KernelWorkload(Splitter(spread), [np.ones((4096, 16), np.float32)], 16).stages[0]
    assert 0 < gpu.limits(stage).jobs * 16 * (4 * 16 * 16) <= gpu.memory
