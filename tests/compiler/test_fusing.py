"""Which sums become fused dot products, and that no way of sharing their parts changes a bit."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.verdict import Verdict, differing
from streamhw.designs.plf import plf
from streamhw.estimate.area import resources
from streamhw.ir import nodes as g
from streamhw.ir.cpu import compile_cpu
from streamhw.ir.graph import every_node
from streamhw.ir.interpret import interpret
from streamhw.operators.models import dot
from streamhw.operators.scalars import from_bits, scalar_type, to_bits
from tests.operators.cases import directed_operands
from tests.operators.oracle import dot_errors

f32 = np.float32


def kernel(function, dtype=f32, shape=(4,)):
    return streamhw.kernel(x=Stream(dtype, shape), y=Stream(dtype, shape))(function)


def dots(design):
    """The terms of each."""
    nodes = (node for node in every_node(design.reference) if isinstance(node, g.Elementwise))
    return [len(node.operands) // 2 for node in nodes if node.op == "dot"]


def units(design):
    return Counter(unit.kind.split()[0] for unit in design.plan.main.fca.units)


def in_a_scan(x, y):
    return streamhw.scan(lambda s, item: (item[0] @ item[1] + s,) * 2, 0.0, (x, y))[1]


@pytest.mark.parametrize(
    ("function", "dtype", "shape", "terms"),
    [
        (lambda x, y: np.vecdot(x, y), f32, (4,), [4]),
        (lambda x, y: np.einsum("ni,ni->n", x, y), np.float64, (9,), [5]),
        (lambda x, y: x @ y, np.float16, (3, 3), [3]),
        (lambda x, y: np.vecdot(x, y), f32, (1000,), [8]),
        (lambda x, y: np.convolve(x, f32([0.1, 0.2, 0.3])), f32, (), [3]),
        (lambda x, y: x * y, np.complex64, (), [2, 2]),
        (lambda x, y: x @ y, np.complex64, (3, 3), [6, 6]),
        (in_a_scan, f32, (3,), [3]),
        # NumPy rounds these products, so the hardware does.
        (lambda x, y: (x * y).sum(axis=1), f32, (4,), []),
        (lambda x, y: x * y + y * y, f32, (), []),
        (lambda x, y: np.hypot(x, y), f32, (), []),
        (lambda x, y: np.vecdot(x, y), np.int16, (4,), []),
    ],
)
def test_only_what_numpy_leaves_open_is_fused(function, dtype, shape, terms):
    assert dots(Design(kernel(function, dtype, shape))) == terms
    assert dots(Design(kernel(function, dtype, shape), fuse=False)) == []


def test_a_format_with_no_dot_product_keeps_its_adders():
    assert dots(Design(kernel(lambda x, y: np.vecdot(x, y)), format="e3m60")) == []


def hard_rows(dtype, terms, count):
    types = (scalar_type(dtype),) * (2 * terms)
    bits = directed_operands(np.random.default_rng(terms), "dot", types, count)
    return [from_bits(np.stack(bits[side::2], axis=1), dtype) for side in (0, 1)]


@pytest.mark.parametrize("terms", [2, 9, 20])
def test_a_sum_of_groups_is_within_the_usual_bound(terms):
    x, y = hard_rows(f32, terms, 200)
    with np.errstate(all="ignore"):
        # A group may overflow where the whole sum does not, as NumPy's partial sums may.
        fits = ~(np.abs(x.astype(float) * y).sum(axis=1) > 3e38)
    x, y = x[fits], y[fits]
    design = Design(kernel(lambda x, y: np.vecdot(x, y), f32, (terms,)))
    (found,) = interpret(design.reference, [x, y])
    operands = to_bits(np.stack([x, y], axis=2)).reshape(len(x), -1).T
    assert dot_errors(scalar_type(f32), operands, to_bits(found)).max() <= 1


@pytest.mark.parametrize(("dtype", "pair"), [(f32, np.complex64), (np.float64, np.complex128)])
def test_native_code_gives_the_hardwares_bits(dtype, pair):
    rows, numbers = Stream(dtype, (3,)), Stream(pair)
    both = streamhw.kernel(x=rows, y=rows, z=numbers, w=numbers)(
        lambda x, y, z, w: (np.vecdot(x, y), z * w)
    )
    graph, factors = Design(both).reference, hard_rows(dtype, 2, 20_000)
    arrays = [*hard_rows(dtype, 3, 20_000), *(each.view(pair)[:, 0] for each in factors)]
    native = compile_cpu(graph, ["native"]).function(arrays)
    assert not any(
        differing(*each).any() for each in zip(native, interpret(graph, arrays), strict=True)
    )


@pytest.mark.parametrize("dtype", [f32, np.complex64])
def test_verify_holds_the_fused_results_to_numpy(dtype, monkeypatch):
    design = Design(kernel(lambda x, y: np.vecdot(x, y), dtype, (3,)))
    arrays = list(np.random.default_rng(0).normal(size=(2, 300, 3)).astype(dtype))

    def passes():
        verdict = Verdict("", "", 0)
        ResultJudge(design, verdict, "", arrays, True).compare(interpret(design.reference, arrays))
        return verdict.passed

    assert passes()
    monkeypatch.setattr(dot, "guard_bits", lambda type_: -6)
    assert not passes()


@pytest.mark.parametrize(
    ("function", "dtype", "shape"),
    [
        (lambda x, y: x * np.conj(y), np.complex64, ()),
        *((lambda x, y: np.vecdot(x, y), f32, (terms,)) for terms in (2, 3)),
    ],
)
def test_zeros_have_numpys_signs(function, dtype, shape):
    """A phase of -pi would otherwise be pi."""
    parts = np.random.default_rng(0).choice(f32([-2, -1, -0.0, 0, 1]), (2, 2000, *shape, 2))
    x, y = parts.view(dtype)[..., 0]
    (found,) = interpret(Design(kernel(function, dtype, shape)).reference, [x, y])
    assert (to_bits(found) == to_bits(function(x, y))).all()


def test_an_infinite_tap_counts_only_where_it_meets_an_item():
    @streamhw.kernel(x=Stream(f32), taps=Param(f32, (3,)))
    def smooth(x, taps):
        return np.convolve(x, taps)

    arrays = [f32([1, 2, 3]), f32([1, 1, np.inf])]
    np.testing.assert_equal(interpret(Design(smooth).reference, arrays)[0], smooth(*arrays))


def test_shared_values_are_unpacked_once_and_multipliers_follow_the_fold():
    whole, folded = Design(plf, fold=1), Design(plf, fold=32)
    assert units(whole) == {"factor": 8, "dot": 8, "mul": 4, "spanmask": 1}
    assert len({operator for _, operator in whole.plan.main.fca.unpackers}) == 1
    assert (units(folded)["term"], units(folded)["dot"]) == (1, 1)


def test_widened_factors_keep_their_narrow_multipliers():
    design = Design(kernel(lambda x, y: np.vecdot(x, y), np.float16), device="lfe5u-85f")
    assert resources(design.plan).dsp == 4


@streamhw.kernel(
    x=Stream(f32),
    z=Stream(np.complex64),
    h=Stream(np.float16, (3,)),
    b=Stream(ml_dtypes.bfloat16, (2,)),
    taps=Param(f32, (9,)),
    m=Param(np.float16, (3, 2)),
    w=Param(np.complex64),
)
def every_form(x, z, h, b, taps, m, w):
    """Masks, windows, filling, signs, narrow factors, constants, squares and work on parameters."""
    wide = b.astype(f32)
    return (
        np.convolve(x, taps),
        z * w,
        h @ m,
        wide @ f32([0.1, -2]),
        np.vecdot(wide, wide) + taps[:3] @ taps[3:6],
    )


@pytest.mark.long
@pytest.mark.parametrize(("device", "fold"), [("lfe5u-85f", 1), ("xc7z020", 3), ("ice40up5k", 3)])
def test_the_synthesised_netlist_gives_the_interpreters_bits(device, fold):
    @streamhw.kernel(x=Stream(f32, (3,)), w=Param(f32, (3,)))
    def weighted(x, w):
        return x @ w

    verdict = verify(Design(weighted, device=device, fold=fold), items=300, netlist=True)
    assert verdict.passed, verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"fold": 12},
        *(
            pytest.param(options, marks=pytest.mark.long)
            for options in (
                {"fold": 1, "device": "xc7z020"},
                {"fold": 1, "fcas": 2},
                {"fold": 2, "mhz": 300},
                {"fold": 3, "flush_subnormals": True},
                {"fold": 50, "format": "float64"},
                {"fold": 5, "format": "e4m3"},
            )
        ),
    ],
    ids=str,
)
def test_every_form_gives_the_interpreters_bits(options):
    verdict = verify(Design(every_form, **options), items=100)
    assert verdict.passed, verdict
