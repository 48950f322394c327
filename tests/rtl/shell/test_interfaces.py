"""Designs behind their AXI interfaces, between cocotbext-axi's bus models."""

import numpy as np
import pytest

import streamhw
from streamhw.api.design import Design, predictable_of
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.api.verification.interfaces import verify_system
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.layout import Layout, result_routes
from streamhw.rtl.predictable.schedule import TileOptions
from tests.rtl.core import kernels
from tests.rtl.core.test_arrays import CASES

QUICK = [
    ("products", 3, 1, BusOptions("dma", 128, masters=2)),
    ("filtered", 3, 1, BusOptions("dma", 32, address_bits=32, burst=4, in_flight=2)),
    # Its results are all in registers, so nothing is written.
    ("totals", 1, 1, BusOptions("dma")),
    ("window", 3, 2, BusOptions("stream", 8)),
    ("gather", 2, 1, BusOptions("stream", 64)),
    ("idle", 1, 1, BusOptions("stream")),
]


def assert_passes(design, system, simulator, items=12):
    verdict = verify_system(design, system, simulator=simulator, items=items)
    assert verdict.passed, str(verdict)
    return verdict


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fcas", "fold", "bus"), QUICK)
def test_the_generated_driver_gets_numpys_results_under_pauses(name, fcas, fold, bus):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    verdict = assert_passes(design, design.system(bus), "icarus")
    assert (verdict.bus_errors > 0) == (bus.interface == "dma")


@pytest.mark.slow
def test_a_write_outside_a_result_is_caught():
    design = Design(kernels.window)
    system = design.system(BusOptions("dma", 32))
    port = ".m_axi_gmem__wstrb(m_axi_gmem_wstrb)"
    assert system.verilog.count(port) == 1
    loose = system.verilog.replace(port, ".m_axi_gmem__wstrb()")
    system.verilog = loose.replace("endmodule", "assign m_axi_gmem_wstrb = 4'hf;\nendmodule", 1)
    verdict = verify_system(design, system, simulator="icarus", items=12)
    assert "is in no result" in verdict.failure.problem


@pytest.mark.slow
def test_your_own_inputs_go_through_the_interfaces(command):
    np.savez("in.npz", a=np.float32(2), x=np.ones(5, np.float32), y=np.ones(5, np.float32))
    options = ["--interface", "stream", "--simulator", "icarus", "--inputs", "in.npz", "--json"]
    found = command("verify", "saxpy", *options).json
    assert (found["passed"], found["items"], found["interface"]) == (True, 5, "stream")


@pytest.mark.long
@pytest.mark.parametrize(("name", "fcas", "fold"), [*CASES, ("transposed", 2, None)])
@pytest.mark.parametrize("kind", ["dma", "stream", "predictable"])
def test_every_stateful_unit_and_sink_works_behind_each_interface(name, fcas, fold, kind):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    if kind == "predictable":
        system = predictable_of(design, BusOptions(), TileOptions()).system
    else:
        system = design.system(BusOptions(kind))
    assert_passes(design, system, "compiled", items=3000)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "fcas", "fold", "bus"),
    [
        ("products", 8, 1, BusOptions("dma", 32)),
        ("filtered", 16, 1, BusOptions("dma", 64)),
        ("filtered", 9, 5, BusOptions("stream", 32)),
        ("window", 9, 13, BusOptions("dma", 32)),
        ("window", 32, 2, BusOptions("stream", 32)),
        ("totals", 11, 12, BusOptions("stream", 32)),
    ],
)
def test_wide_beats_pass_in_slices(name, fcas, fold, bus):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    assert any(route.slices(bus.word_bytes) for route in design.point.routes)
    assert_passes(design, design.system(bus), "compiled", items=500)


@pytest.mark.parametrize(
    ("name", "fcas", "fold", "bus"),
    [
        # One result has gaps, and is copied; another is sliced in place.
        pytest.param("filtered", 8, 13, BusOptions("stream", 32), marks=pytest.mark.long),
        pytest.param("totals", 9, 13, BusOptions("dma", 32), marks=pytest.mark.long),
        pytest.param("window", 9, 7, BusOptions("stream", 32), marks=pytest.mark.long),
        pytest.param("products", 4, 5, BusOptions("stream", 16), marks=pytest.mark.slow),
    ],
)
def test_a_folded_core_holds_its_beat_while_that_is_sliced(name, fcas, fold, bus):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    routes = result_routes(design.plan, Layout.of(design.plan))
    assert any(route.is_sliced_in_place(bus.word_bytes) for route in routes)
    assert_passes(design, design.system(bus), "icarus", items=60)


@pytest.mark.long
def test_slicing_in_place_costs_no_cycles_and_counts_as_no_stall():
    # Four slices in five cycles leave none to spare.
    driver = streamhw.build(kernels.window, fcas=8, fold=5).driver("stream", width=32)
    short, long = (driver.submit(np.ones(8 * beats, np.int16)).counters for beats in (20, 120))
    assert long.cycles - short.cycles == 100 * 5
    assert long.output_stalls == 0


@pytest.mark.long
@pytest.mark.parametrize("name", bundled_names())
def test_each_bundled_design_works_behind_dma(name):
    design = Design(load_kernel(name), primitives=False)
    design = design.varied(fold=None if design.plan.main.trip_count > 1 else 12)
    assert_passes(design, design.system(), "compiled", items=20)
