import sys
from types import SimpleNamespace

import pytest

from streamhw.devices.gpus import find_gpus
from streamhw.util.errors import ToolError


def cupy_with(count):
    runtime = SimpleNamespace(
        getDeviceCount=count, getDeviceProperties=lambda n: {"name": b"card %d" % n}
    )
    cuda = SimpleNamespace(runtime=runtime, Device=lambda n: SimpleNamespace(mem_info=(n + 5, 99)))
    return SimpleNamespace(cuda=cuda)


def test_each_gpu_is_found_with_its_free_memory(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy_with(lambda: 2))
    assert [gpu[1:] for gpu in find_gpus()] == [(0, "card 0", 5), (1, "card 1", 6)]


@pytest.mark.parametrize(
    ("cupy", "reason"),
    [(None, "not installed"), (cupy_with(int), "no GPU$"), (cupy_with(lambda: 1 / 0), "by zero")],
)
def test_with_none_the_reason_is_given(monkeypatch, cupy, reason):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ToolError, match=reason):
        find_gpus()
