"""Pipelines that serve several FCAs in turn, behind ports as wide as all the FCAs."""

import numpy as np
import pytest
from amaranth.back import rtlil

import streamhw
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.ir.samples import ordinary
from tests.rtl.core import kernels


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fcas", "fold", "turns"),
    [
        ("padded", 6, 3, 3),
        long("window", 7, 7, 7),
        ("totals", 2, 2, 2),
        ("edges", 18, 18, 18),
        long("products", 4, 6, 2),
        long("window", 4, 4, 4),
        long("padded", 2, 4, 2),
        long("filtered", 6, 4, 2),
        long("float_sum", 6, 2, 2),
        long("running", 4, 4, 4),
        long("checksum", 3, 3, 3),
        long("gather", 4, 8, 4),
        long("counts", 4, 2, 2),
        long("weights", 4, 4, 4),
        long("planes", 12, 2, 2),
        long("idle", 2, 2, 2),
        long("derived", 16, 16, 16),
        long("window", 70, 70, 70),
    ],
)
def test_hardware_passes_every_scenario(name, fcas, fold, turns):
    design = Design(getattr(kernels, name), fcas=fcas, fold=fold)
    assert design.plan.turns == turns
    verdict = verify(design, simulator="icarus", items=40)
    assert verdict.passed, str(verdict)


@pytest.mark.long
@pytest.mark.parametrize("interface", ["dma", "stream"])
def test_a_shell_feeds_the_pipelines_and_gives_the_same_bits(interface):
    design = Design(kernels.padded, fcas=8, fold=4)
    assert "serialiser" in design.rtl.verilog
    assert "serialiser" not in design.system().verilog
    accelerator = streamhw.build(kernels.padded, fcas=8, fold=4)
    driver, random = accelerator.driver(interface), np.random.default_rng(0)
    for length in (7, 8, 9, 100):
        arrays = ordinary(design.traced, length, random)
        np.testing.assert_equal(driver(*arrays), accelerator(*arrays))


def test_the_amaranth_component_has_the_wide_ports():
    core = streamhw.build(kernels.window, fcas=6, fold=6).component()
    assert len(core.in_keep) == len(core.out_keep_0) == 6
    assert "serialiser" in rtlil.convert(core)
