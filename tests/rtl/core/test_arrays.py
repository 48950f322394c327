"""Every stateful unit and accumulator, on Icarus, at odd and even numbers of lanes."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from amaranth.back import rtlil

import streamhw
from streamhw import Param, Stream
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.ir.interpret import interpret
from streamhw.rtl.core.component import NativeCore
from streamhw.sim.core import BeatCodec, CompiledSimulator
from tests.rtl.core import kernels
from tests.rtl.formal.kernels import invert

CASES = [
    ("products", 5, 3),
    ("window", 1, 2),
    ("window", 3, 1),
    ("edges", 4, 1),
    ("filtered", 5, 1),
    ("totals", 1, 1),
    ("totals", 3, 2),
    ("float_sum", 3, 1),
    ("running", 2, 1),
    ("checksum", 1, 1),
    ("checksum", 3, 1),
    ("gather", 2, 3),
    ("counts", 3, 1),
    ("weights", 1, 1),
    ("weights", 2, 1),
    ("image", 3, 1),
    ("planes", 6, 2),
    ("idle", 1, 1),
    ("derived", 2, 3),
    ("padded", 1, 1),
    ("padded", 4, 1),
    ("many_parameters", 9, 5),
    # Several regions, and for the last two levels of relays to them.
    ("gather", 9, 1),
    pytest.param("window", 17, 2, marks=pytest.mark.long),
    pytest.param("filtered", 10, 1, marks=pytest.mark.long),
    pytest.param("derived", 66, 3, marks=pytest.mark.long),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fcas", "fold"), CASES)
def test_hardware_passes_every_scenario(name, fcas, fold):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    verdict = verify(design, simulator="icarus", items=40)
    assert verdict.passed, str(verdict)


@pytest.mark.long
def test_results_wait_for_control_that_is_slower_than_the_fca():
    design = Design(invert, fcas=65)
    assert design.plan.main.queued_at > design.plan.main.fca.latency
    verdict = verify(design, simulator="icarus", items=200)
    assert verdict.passed, str(verdict)


@pytest.mark.slow
def test_only_fetch_goes_from_the_control_unit_to_many_places():
    top = Design(kernels.many_parameters, fcas=73, fold=5).rtl.verilog.partition("endmodule")[0]
    ports = Counter(re.findall(r"\.\w+\((control_[^)]*|\w+_relay\w+)\)", top))
    assert ports.pop("control_fetch") == 1 + 73
    # A region's `sync` goes from its relay to eight FCAs and their bank.
    assert max(ports.values()) == 1 + 9


@pytest.mark.long
def test_a_native_core_has_relays_both_between_its_fcas_and_in_them():
    core = NativeCore(Design(kernels.many_parameters, fcas=9, fold=2).plan)
    assert "relay" in rtlil.convert(core)


@pytest.mark.long
@pytest.mark.parametrize("fold", [1, 2])
def test_large_operators_behind_registers_of_their_own_pass_every_scenario(fold):
    @streamhw.kernel(x=Stream(np.float32, (2,)), m=Param(np.float32, (2, 8)))
    def wide(x, m):
        return x @ m

    design = Design(wide, fold=fold)
    assert re.search(r"wide_relay\w* ", design.rtl.verilog)
    verdict = verify(design, items=60)
    assert verdict.passed, str(verdict)


@pytest.mark.slow
def test_large_items_loop_through_memories():
    design = Design(kernels.transposed, fcas=2)
    assert design.plan.main.trip_count > 1
    verdict = verify(design, items=100)
    assert verdict.passed, str(verdict)


@pytest.mark.slow
@pytest.mark.parametrize("fcas", [1, 6])
def test_a_float_sum_has_the_same_bits_for_any_lanes_at_every_length(fcas):
    accelerator = streamhw.build(kernels.float_sum, fcas=fcas)
    graph = Design(kernels.float_sum).traced
    x = np.random.default_rng(1).lognormal(0, 3, 70_000).clip(max=6e4).astype(np.float16)
    for length in [*range(140), 1023, 1024, 1025, 32767, 65535, 65536, len(x)]:
        assert accelerator(x[:length]) == interpret(graph, [x[:length]])[0], length


@pytest.mark.slow
def test_a_reset_in_any_cycle_leaves_the_next_call_right():
    design = Design(kernels.weights, fcas=2)
    driver = BeatCodec(design.plan)
    arrays = [np.uint8([1, 1, 2, 5, 0, 1, 3]), np.arange(7, dtype=np.float16)]
    call = driver.transfer(arrays)
    simulator = CompiledSimulator(design.rtl)
    for cycle in range(1, simulator.run([call])[0].cycles):
        _, trace = simulator.run([replace(call, reset_after=cycle), call])
        assert driver.results(trace)[0].tolist() == kernels.weights(*arrays).tolist(), cycle
