import numpy as np
import pytest

from streamhw import Chain, Param, Stream, kernel
from streamhw.rtl.shell.system import System
from tests.runtime import chains

CHAIN = """
from tests.runtime.chains import small_chain
chain = small_chain("cpu")
"""


@pytest.fixture(scope="module")
def chain():
    return chains.small_chain("cpu")


@pytest.mark.slow
def test_the_command_verifies_a_chain(command, tmp_path):
    (tmp_path / "mine.py").write_text(CHAIN)
    report = command("verify", "mine.py:chain", "--items", 100, "--json").json
    assert (report["passed"], report["mismatches"], report["bus_errors"]) == (True, 0, 2)
    assert report["items"] > 100 < report["cycles"]
    assert sum(name.startswith("random list") for name in report["scenarios"]) >= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "found"),
    [
        ('if field["signed"]:', "if False:", "from the hardware"),
        pytest.param("+ shift,", "+ shift - 1,", "from the hardware", marks=pytest.mark.long),
        pytest.param(", self._read_error()", ", None", "was not told", marks=pytest.mark.long),
    ],
)
def test_a_fault_in_the_generated_driver_is_found(chain, monkeypatch, right, wrong, found):
    source = chain._design.system().driver_source
    assert right in source
    monkeypatch.setattr(System, "driver_source", source.replace(right, wrong))
    verdict = chain.verify()
    assert not verdict.passed
    assert found in verdict.failure.problem


@pytest.mark.parametrize("flags", [["--netlist"], ["--inputs", "x.npz"], ["--predictable"]])
def test_what_only_a_kernel_takes_is_refused(command, tmp_path, flags):
    (tmp_path / "mine.py").write_text(CHAIN)
    finished = command("verify", "mine.py", *flags)
    assert finished.status == 2
    assert f"{flags[0]} is for one kernel" in finished.err


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"format": "e6m11", "flush_subnormals": True}])
def test_floats_complex_numbers_tables_and_counted_slices_verify(options):
    F32, C64 = Stream(np.float32), Stream(np.complex64, (2,))

    @kernel(z=C64, x=F32, w=Param(np.complex64, (2,)))
    def turn(z, x, w):
        return z + w, z.sum(axis=0), x.max(), x > 0

    @kernel(x=F32, scale=Param(np.float64))
    def head(x, scale):
        return x[:5] * 2, x.mean() + scale

    @kernel(x=Stream(np.uint8))
    def tally(x):
        return np.bincount(x & 7, minlength=8)

    verdict = Chain([turn, head, tally], fcas=2, tile=16, slots=2, **options).verify()
    assert verdict.passed, str(verdict)


@pytest.mark.long
def test_a_chain_whose_fcas_share_pipelines_passes():
    kernels = [chains.axpy, chains.smooth, chains.stats]
    folded = Chain(kernels, fcas=4, fold=6, tile=32, slots=4, backend="cpu")
    assert {(unit.parts, unit.plan.main.ii) for unit in folded._design.plan.units} == {(2, 3)}
    verdict = folded.verify()
    assert verdict.passed, str(verdict)
