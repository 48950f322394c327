import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamhw import Param, Stream, kernel
from streamhw.api.design import Design
from streamhw.api.verification.core import simulator_for
from streamhw.sim.core import BeatCodec, Ending

OUTPUT_STALLED = np.uint8([0b100])


@kernel(x=Stream(np.int16), offset=Param(np.int16))
def shifted(x, offset):
    return x + offset


DESIGN = Design(shifted, fcas=2)
CODEC = BeatCodec(DESIGN.plan)
X = np.arange(41, dtype=np.int16)
CALL = CODEC.transfer([X, np.int16(7)])


def test_both_testbenches_record_the_same_cycles():
    stalls = np.random.default_rng(0).integers(8, size=29, dtype=np.uint8)
    transfers = [
        replace(CALL, stalls=stalls, linger=3),
        replace(CALL, reset_after=5),
        replace(CALL, stalls=OUTPUT_STALLED, timeout_cycles=20),
        CALL,
    ]
    compiled, icarus = (simulator_for(DESIGN.rtl, n).run(transfers) for n in ("compiled", "icarus"))
    assert [each.ending for each in compiled] == [Ending.COMPLETE, Ending.RESET, Ending.HUNG]
    for ours, theirs in zip(compiled, icarus, strict=True):
        assert (ours.ending, ours.cycles) == (theirs.ending, theirs.cycles)
        assert np.array_equal(ours.taken, theirs.taken)
        assert np.array_equal(ours.offers[0], theirs.offers[0])


@pytest.mark.parametrize("name", ["compiled", "icarus"])
def test_parameters_stay_loaded_across_runs_and_a_waveform(name, tmp_path):
    simulator = simulator_for(DESIGN.rtl, name)
    simulator.run([CALL])
    simulator.run([CODEC.transfer([X, np.int16(1)])], tmp_path / "call.vcd")
    assert "in_valid" in (tmp_path / "call.vcd").read_text()
    (record,) = simulator.run([replace(CALL, parameters=CALL.parameters[:0])])
    assert np.array_equal(CODEC.results(record)[0], X + 7)


def run_out_of_memory():
    import resource

    simulator = simulator_for(DESIGN.rtl, "compiled")
    simulator.run([CALL])
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    # Less than the 64 MB that glibc would reserve for a new thread, leaving nothing to run it in.
    resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), hard))
    # Every cycle of a stalled offer is recorded.
    with pytest.raises(MemoryError, match="the simulator ran out of memory"):
        simulator.run([replace(CALL, stalls=OUTPUT_STALLED, timeout_cycles=1 << 26)])
    resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    assert np.array_equal(CODEC.results(simulator.run([CALL])[0])[0], X + 7)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_that_runs_out_in_the_testbench_is_an_error_that_the_simulator_survives():
    script = f"from {__name__} import run_out_of_memory; run_out_of_memory()"
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script], cwd=root, check=True, timeout=600)
