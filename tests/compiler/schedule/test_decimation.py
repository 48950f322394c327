"""Work under a stride takes operators in proportion, and gives the same bits."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import streamhw
from streamhw import Param, Stream
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.compiler.passes import graphs_after
from streamhw.compiler.schedule.decimation import decimate
from streamhw.ir import verifier
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.ir.samples import ordinary


def two_stages(x, h, s):
    return np.convolve(np.convolve(x, h, "valid")[::2], h)[1::s]


def tap_by_tap(x, h, s):
    k = len(h)
    return sum(h[j] * x[j : len(x) - k + 1 + j] for j in range(k))[::s]


def symmetric(x, h, s):
    w, half = windows(x, len(h)), (len(h) + 1) // 2
    return ((w + w[:, ::-1])[:, :half] @ h[:half])[::s]


def peaks(x, h, s):
    y = np.convolve(x, h)[::s]
    return y[y > 0]


def at_two_rates(x, h, s):
    y = np.convolve(x, h)
    return y[::s], y[s // 2 :: 2 * s], x + h[0]


FORMS = {
    "full": lambda x, h, s: np.convolve(x, h)[::s],
    "valid": lambda x, h, s: np.convolve(x, h, "valid")[::s],
    "same": lambda x, h, s: np.convolve(x, h, "same")[2::s],
    "causal": lambda x, h, s: np.convolve(x, h)[: len(x)][s - 1 :: s],
    "windows": lambda x, h, s: windows(x, len(h))[::s] @ h,
    "widened": lambda x, h, s: (windows(x.astype(np.result_type(x, np.int32)), len(h)) @ h)[3::s],
    "constants": lambda x, h, s: np.convolve(x, (np.arange(len(h)) * 862 - 9001).astype(x.dtype))[
        ::s
    ],
    "outer": lambda x, h, s: (x[:, None] * h + h[::-1])[1:-2:s],
    "tail": lambda x, h, s: (x[:, None] * h)[-30::s],
    "tap_by_tap": tap_by_tap,
    "two_stages": two_stages,
    "symmetric": symmetric,
    "peaks": peaks,
    "at_two_rates": at_two_rates,
}


def decimator(form, dtype, taps, stride):
    def filtered(x, h):
        return FORMS[form](x, h, stride)

    return streamhw.kernel(x=Stream(dtype), h=Param(dtype, (taps,)))(filtered)


def multipliers(design):
    """Of one FCA, and not those that only work out where the stream ends."""
    kinds = (unit.kind.split()[0] for unit in design.plan.main.fca.units if unit.part.latency)
    return sum(kind in ("mul", "term") for kind in kinds)


def results(graph, call):
    values, found = evaluate(graph, *call), []
    for each in graph.results:
        (mask,) = (e.value for e in graph.results if (e.target, e.part) == (each.target, "mask"))
        kept = values[mask].astype(bool)
        found.append(np.broadcast_to(values[each.value], kept.shape)[kept].tolist())
    return found


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 12))]
)
@pytest.mark.parametrize("form", FORMS)
def test_the_new_graph_changes_no_bit(form, seed):
    random = np.random.default_rng([seed, *form.encode()])
    dtype = random.choice([np.int16, np.uint8, np.int32, np.uint64, np.float32, np.float16])
    taps, stride = int(random.integers(4, 14)), int(random.choice([2, 3, 4, 5, 8, 19]))
    # The parts of a dot product exist in hardware alone, so the RTL's tests have those.
    graph = Design(decimator(form, dtype, taps, stride), fuse=False).planner.graph
    scalars = graphs_after(graph, "epilogue", "optimise")["optimise"][0]
    decimated = decimate(scalars)
    verifier.verify(decimated, verifier.SCALAR, "decimation")
    for length in (1, 2, taps - 1, taps, taps + 1, 60, 61, 62):
        if all(rule.allows(length) for rule in graph.length_rules):
            call = encode_arguments(graph, ordinary(graph, length, random))
            assert results(decimated, call) == results(scalars, call)


@pytest.mark.parametrize(
    ("form", "dtype", "stride", "fcas", "fold"),
    [
        ("full", np.int16, 8, 1, 1),
        ("valid", np.int16, 8, 8, 1),
        ("same", np.int16, 5, 3, 1),
        ("windows", np.float32, 8, 1, 1),
        ("valid", np.float32, 6, 1, 2),
        ("constants", np.int32, 8, 2, 1),
        ("tap_by_tap", np.int16, 4, 1, 1),
        ("outer", np.int16, 12, 1, 1),
    ],
)
def test_24_products_take_multipliers_in_proportion(form, dtype, stride, fcas, fold):
    design = Design(decimator(form, dtype, 24, stride), fcas=fcas, fold=fold)
    assert multipliers(design) == math.ceil(24 / stride / fold)
    assert design.plan.items_per_cycle == fcas / fold


def test_a_filter_reads_its_taps_from_ram_and_needs_no_multiplexer():
    design = Design(decimator("windows", np.int16, 24, 8))
    kinds = [unit.kind.split()[0] for unit in design.plan.main.fca.units]
    assert (kinds.count("coefficients"), kinds.count("select"), kinds.count("add")) == (3, 0, 5)
    assert not design.plan.main.fca.parameters
    assert [(region.name, region.size) for region in design.plan.parameters] == [("h", 24)]


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "dtype", "taps", "stride", "fcas", "fold"),
    [
        ("valid", np.int16, 7, 3, 2, 1),
        long("full", np.int16, 24, 8, 1, 1),
        long("full", np.int16, 24, 8, 16, 1),
        long("windows", np.float32, 24, 8, 3, 2),
        long("same", np.float32, 11, 4, 2, 1),
        long("constants", np.int16, 12, 5, 5, 3),
        long("two_stages", np.int16, 6, 3, 4, 1),
        long("two_stages", np.float32, 9, 4, 1, 1),
        long("constants", np.float64, 10, 5, 2, 1),
        long("valid", np.float16, 12, 2, 1, 1),
        long("peaks", np.int16, 9, 19, 3, 1),
    ],
)
def test_the_hardware_passes_every_scenario(form, dtype, taps, stride, fcas, fold):
    design = Design(decimator(form, dtype, taps, stride), fcas=fcas, fold=fold)
    verdict = verify(design, simulator="icarus", items=80)
    assert verdict.passed, str(verdict)
