import platform
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from streamhw import Param, Stream, kernel
from streamhw.estimate import baseline
from streamhw.estimate.baseline import CpuRate, measure_baseline
from streamhw.estimate.contest import NUMPY, Curve, Timings
from streamhw.util.errors import ResourceError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path))


@kernel(index=Stream(np.int32), table=Param(np.float32, (5,)))
def looked_up(index, table):
    return table[index].sum()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_both_are_timed_once_and_the_better_counts(monkeypatch):
    measured = measure_baseline(looked_up)
    assert measured.best.one_core == max(measured.numpy.one_core, measured.native.one_core)
    assert measured.best.all_cores >= measured.best.one_core > 0
    monkeypatch.delattr(baseline, "Contest")
    assert measure_baseline(looked_up) == measured


def test_without_a_compiler_it_is_numpy_only(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    measured = measure_baseline(looked_up)
    assert (measured.method, measured.native) == ("NumPy only", None)
    assert "no-such-compiler is not installed" in measured.missing


def test_a_format_that_c_lacks_is_numpy_only():
    halved = kernel(x=Stream(np.float16))(lambda x: x * x)
    assert "16-bit float" in measure_baseline(halved).missing


def test_a_compiler_that_was_killed_leaves_no_timing(tmp_path, monkeypatch):
    (tmp_path / "cc.sh").write_text('[ "$1" = --version ] || kill -9 $$')
    monkeypatch.setenv("CC", f"sh {tmp_path / 'cc.sh'}")
    with pytest.raises(ResourceError, match="killed"):
        measure_baseline(looked_up)
    assert not (tmp_path / "baseline").exists()


@pytest.fixture
def measured(monkeypatch):
    """The kernels that were timed."""
    kernels = []
    contest = SimpleNamespace(run=lambda: (Timings([Curve(NUMPY, [1], [1.0])], "", 4, 1), False))
    monkeypatch.setattr(baseline, "Contest", lambda kernel, _: kernels.append(kernel) or contest)
    monkeypatch.setattr(baseline, "memory_bandwidth", lambda again: CpuRate(1e10, 2e10))
    return kernels


@pytest.mark.parametrize("what", ["node", "release"])
def test_a_timing_is_for_one_machine(monkeypatch, measured, what):
    for name in ("here", "there", "here"):
        monkeypatch.setattr(platform, what, lambda name=name: name)
        measure_baseline(looked_up)
    assert len(measured) == 2


def test_a_timing_is_for_one_compiler(monkeypatch, measured):
    for version in ("12", "13", "12"):
        monkeypatch.setattr("streamhw.util.programs.program_version", lambda *_, said=version: said)
        measure_baseline(looked_up)
    assert len(measured) == 2


def test_a_timing_is_for_the_values_that_the_kernel_captures(measured):
    for power in (2, 3, 2):
        table = np.arange(4, dtype=np.float32) ** power
        measure_baseline(kernel(x=Stream(np.float32, (4,)))(lambda x: x * table))  # noqa: B023
    assert len(measured) == 2
