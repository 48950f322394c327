import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from streamhw.devices.gpus import find_gpus
from streamhw.util.errors import ToolError


def cupy_with(count, kept=0, limit=0):
    runtime = SimpleNamespace(
        getDeviceCount=count, getDeviceProperties=lambda n: {"name": b"card %d" % n}
    )
    cuda = SimpleNamespace(
        runtime=runtime, Device=lambda n: nullcontext(SimpleNamespace(mem_info=(n + 5, 99)))
    )
    pool = SimpleNamespace(free_bytes=lambda: kept, used_bytes=lambda: 2, get_limit=lambda: limit)
    return SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool)


def test_each_gpu_is_found_with_its_free_memory(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy_with(lambda: 2))
    assert [gpu[1:] for gpu in find_gpus()] == [(0, "card 0", 5), (1, "card 1", 6)]


@pytest.mark.parametrize(("limit", "free"), [(0, 15), (50, 15), (9, 7), (1, 0)])
def test_the_pools_spare_blocks_are_free_up_to_its_limit(monkeypatch, limit, free):
    monkeypatch.setitem(sys.modules, "cupy", cupy_with(lambda: 1, kept=10, limit=limit))
    assert find_gpus()[0].free_bytes == free


@pytest.mark.parametrize(
    ("cupy", "reason"),
    [(None, "not installed"), (cupy_with(int), "no GPU$"), (cupy_with(lambda: 1 / 0), "by zero")],
)
def test_with_none_the_reason_is_given(monkeypatch, cupy, reason):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ToolError, match=reason):
        find_gpus()
