"""A chain's simulator for long runs counts the cycles of the Verilog as it is shipped."""

import numpy as np
import pytest

from streamhw import Call
from streamhw.devices.dram import Dram
from streamhw.sim.gating import gated
from streamhw.sim.system import SystemSimulator
from tests.runtime.chains import (
    EVERY,
    ITEMWISE,
    axpy,
    check_random_list,
    small_chain,
    smooth,
    stats,
)


@pytest.fixture(scope="module")
def system():
    return small_chain("cpu")._design.system()


@pytest.mark.slow
def test_an_fca_is_gated_or_else_left_out_if_it_cannot_change_the_cycles(system):
    def instances(verilog):
        return [verilog.count(f" {core.fca_module} fca") for core in system.cores]

    whole, timed = (gated(system, needs).verilog for needs in (True, False))
    assert instances(whole) == instances(system.verilog)
    assert whole.count(".clk(gated_clk)") > len(EVERY)
    assert instances(timed) == [0] * len(ITEMWISE) + instances(whole)[len(ITEMWISE) :]


@pytest.mark.long
def test_results_and_cycles_are_those_of_the_shipped_verilog(system):
    def simulated(verilog):
        return small_chain(SystemSimulator(verilog, system.interface, memory=Dram.matching(8, 200)))

    plain, whole = simulated(system.for_simulation), simulated(gated(system, True).verilog)
    for seed in range(20):
        for chain in plain, whole:
            check_random_list(chain, EVERY, seed, count=12)
        assert whole.usage == plain.usage

    plain, timed = simulated(system.for_simulation), simulated(gated(system, False).verilog)
    calls = [Call(axpy, "y", x="x", y="x"), Call(stats, ("a", "b", "c"), x="y", offset=1)]
    for length in 3, 16, 500:
        for chain in plain, timed:
            chain["x"] = np.arange(length, dtype=np.int16)
            chain.run([*calls, Call(smooth, "z", x="c")])
        assert timed.usage == plain.usage
