"""Which sums become matrix products, and that no form or schedule changes a result."""

import math

import numpy as np
import pytest

from streamhw import InputError
from streamhw.api.program import ProgramDesign
from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.engines.products import _shape, products_of
from streamhw.compiler.program.printing import as_text
from streamhw.ir.program.interpret import interpret
from streamhw.ir.program.statements import Allocate, walk
from streamhw.operators.scalars import FLOAT32, to_bits
from tests.operators.oracle import dot_errors

RANDOM = np.random.default_rng(0)


def arrays(*shapes, dtype=np.float64):
    """Whole numbers, so that every order gives NumPy's result exactly."""
    return tuple(RANDOM.integers(-9, 10, shape).astype(dtype) for shape in shapes)


def convolve(image, weights):
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (0, 1))
    return np.einsum("yxcij,ijcf->yxf", windows, weights)


def convolve_planes(images, weights):
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows, weights)


def convolve_in_loops(image, weights):
    """With a stride."""
    side = len(weights)
    result = np.zeros((len(image) - side + 1, (image.shape[1] - side) // 2 + 1, weights.shape[3]))
    for y in range(result.shape[0]):
        for x in range(result.shape[1]):
            window = image[y : y + side, 2 * x : 2 * x + side, :, None]
            result[y, x] = np.sum(window * weights, axis=(0, 1, 2))
    return result


def complexes(*shapes):
    return tuple(a + 1j * b for a, b in zip(arrays(*shapes), arrays(*shapes), strict=True))


def into_a_view(a, b):
    c = np.zeros((2 * len(a), 2 * b.shape[1]))
    np.matmul(a, b, out=c[::2, ::2])
    return c


def product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("function", "inputs", "groupings"),
    [
        (product, arrays((5, 19), (19, 6)), ["fused"]),
        (product, arrays((5, 9), (9, 6), dtype=np.int8), ["rounded"]),
        (product, arrays((5, 9), (9, 6), dtype=np.float16), ["fused"]),
        (product, arrays((3, 20, 17), (3, 17, 18)), ["fused"]),
        (product, arrays((2, 3, 4, 9), (9, 5)), ["fused"]),
        (lambda a, b: (a.T @ b.T).T.copy(), arrays((9, 5), (6, 9)), ["fused"]),
        (lambda a, b: a[::2, ::-1] @ b[:, ::3], arrays((9, 5), (5, 16)), ["fused"]),
        (
            lambda a, b: np.tensordot(a, b, ((1, 0), (0, 2))),
            arrays((3, 4, 5), (4, 6, 3)),
            ["fused"],
        ),
        (lambda a, b: a @ b @ b.T, arrays((4, 5), (5, 6)), ["fused"] * 2),
        (convolve, arrays((5, 22, 4), (3, 3, 4, 8)), ["fused"]),
        (into_a_view, arrays((5, 9), (9, 6)), ["fused"]),
        (convolve_planes, arrays((2, 9, 5, 12), (8, 9, 3, 3)), ["fused"]),
        (convolve, (*arrays((5, 22, 4), dtype=np.int8), *arrays((3, 3, 4, 8))), ["fused"]),
        (lambda a, b: np.einsum("im,lmj->ij", a, b), arrays((5, 9), (3, 9, 6)), ["fused"]),
        (product, complexes((16, 17), (17, 18)), ["fused"]),
        (product, complexes((2, 16, 17), (2, 17, 18)), ["fused"]),
        (lambda a, b: a.conj().T @ b.T, complexes((17, 16), (18, 17)), ["fused"]),
        (lambda a, b: a.real @ b, complexes((16, 17), (17, 18)), ["fused"]),
        (lambda a, b: np.einsum("ik,kj->ji", a, b), complexes((16, 17), (17, 18)), ["fused"]),
        # NumPy rounds these products.
        (lambda a, b: (a[:, :, None] * b).sum(axis=1), arrays((5, 9), (9, 6)), ["rounded"]),
        (convolve_in_loops, arrays((6, 33, 2), (3, 3, 2, 6)), ["rounded"]),
        (lambda a, b: (a[:, :, None] * b).sum(axis=1), complexes((16, 17), (17, 18)), ["rounded"]),
        # Nothing is read twice, or too little for a loop's trip to wait for.
        (product, arrays((5, 9), (9,)), []),
        (product, complexes((5, 9), (9, 6)), []),
        (product, arrays((50, 3), (3, 50)), []),
        (product, arrays((1, 50), (50, 50)), []),
        (product, arrays((50, 3, 3), (50, 3, 3)), []),
        (product, arrays((5, 9), (9, 6), dtype=bool), []),
    ],
)
def test_products_of_any_form_give_numpys_results(function, inputs, groupings):
    design = ProgramDesign(function, inputs, fcas=16)
    assert [each.grouping for each in products_of(design.reference)] == groupings
    (found,) = interpret(design.plan.program, design.trace.leaves(*inputs)).results
    np.testing.assert_array_equal(found, function(*inputs), strict=True)


def test_windows_are_not_copied_apart_even_where_their_array_is():
    inputs = np.zeros((50, 60, 4), np.int8), np.zeros((3, 3, 4, 8))
    program = ProgramDesign(convolve, inputs).reference
    allocations = (each for each in walk(program.body) if isinstance(each, Allocate))
    sizes = [each.size.evaluated(program.examples) for each in allocations]
    assert inputs[0].size * 8 in sizes and max(sizes) == 48 * 58 * 8 * 8


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_product_that_cancels_is_within_the_bound_of_its_source(dtype):
    def gram(a):
        return a @ a.conj().T

    a = (RANDOM.normal(size=(16, 16)) + 1j * RANDOM.normal(size=(16, 16))).astype(dtype)
    design = ProgramDesign(gram, (a,))
    assert products_of(design.reference)
    for terms in (1, 2, 3, 4, 5, 40):
        scales = 10.0 ** RANDOM.integers(-3, 4, (2, 24, terms))
        real, imaginary = RANDOM.normal(size=scales.shape) * scales
        a = (real + 1j * imaginary).astype(dtype)
        (found,) = interpret(design.reference, {"a": a}).results
        wide = a.astype(np.clongdouble)
        x, y = wide.real, wide.imag
        error, unit = found - wide @ wide.conj().T, np.finfo(dtype).eps / 2
        # A product and its sum with another, and then a sum of so many terms in any order.
        for part, pairs in ((error.real, (x, x, y, y)), (error.imag, (y, x, -x, y))):
            first, second = pairs[0][:, None] * pairs[1], pairs[2][:, None] * pairs[3]
            bound = (abs(first) + abs(second) + terms * abs(first + second)).sum(axis=-1)
            assert (abs(part) <= unit * bound).all()


def test_few_columns_get_a_tall_array():
    def filters(signal, taps):
        return np.lib.stride_tricks.sliding_window_view(signal, len(taps)) @ taps

    inputs = np.zeros(5000, np.float32), np.zeros((256, 4), np.float32)
    (array,) = ProgramDesign(filters, inputs, fcas=512).plan.engines
    assert (array.left.feeders, array.right.feeders) == (16, 4) and array.left.window


def test_a_long_product_is_within_the_usual_bound_and_no_schedule_changes_it():
    a, b = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((4, 75), (75, 5)))
    design = ProgramDesign(product, (a, b))
    others = [design, design.varied(fcas=64, fold=2), design.varied(schedule="tile=2x4x8")]
    first, *rest = (interpret(each.plan.program, {"a": a, "b": b}).results[0] for each in others)
    assert all((each == first).all() for each in rest)
    factors = np.stack(np.broadcast_arrays(a.T[:, :, None], b[:, None]), 1).reshape(150, -1)
    assert dot_errors(FLOAT32, to_bits(factors), to_bits(first).ravel()).max() <= 1


def test_fuse_false_rounds_every_product():
    design = ProgramDesign(product, arrays((5, 9), (9, 6)))
    assert products_of(design.varied(fuse=False).reference)[0].grouping == "rounded"


@pytest.mark.parametrize("fcas", [1, 7, 12, 40, 100, 3072])
def test_the_array_has_nearly_a_multiplier_for_each_fca_and_its_schedule_builds_it_again(fcas):
    design = ProgramDesign(product, arrays((5, 9), (9, 6)), fcas=fcas, board="alveo-u250")
    assert 0.85 * fcas <= design.point.items_per_cycle <= fcas
    shown = as_text(design.plan)
    assert (
        as_text(design.varied(schedule=shown.rpartition("schedule: ")[2].split()[0]).plan) == shown
    )


def test_no_count_leaves_many_fcas_unused():
    assert all(0.85 * n <= math.prod(_shape(n, Schedule())) <= n for n in range(1, 700))


def test_a_slow_memory_gets_larger_tiles():
    design = ProgramDesign(product, arrays((5, 9), (9, 6), dtype=np.float32), fcas=8)
    slow, fast = (design.varied(board=b).plan.engines[0] for b in ("ulx3s-85f", "kv260"))
    assert slow.left.tile > fast.left.tile


def test_a_schedule_is_text_or_a_dict():
    assert Schedule.of(" array=2x4, tile=8x8x16") == Schedule.of(
        {"array": (2, 4), "tile": [8, 8, 16]}
    )
    design = ProgramDesign(product, arrays((5, 9), (9, 6)), schedule={"array": (2, 3)})
    assert design.plan.fcas == 48


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (product, {"schedule": "array=2"}, "must be ROWSxCOLUMNS"),
        (product, {"schedule": "array=0x1"}, "must be ROWSxCOLUMNS"),
        (product, {"schedule": {"array": (1.5, 2)}}, "must be ROWSxCOLUMNS"),
        (product, {"schedule": "tiles=2x2x8"}, "has no 'tiles'"),
        (product, {"schedule": 3}, "text or a dict"),
        (product, {"schedule": "array=2x2", "fcas": 3}, "needs fcas=32"),
        (product, {"schedule": "array=3x1,tile=8x8x8"}, "the array's 3 times"),
        (product, {"schedule": "tile=8x8x12"}, "12 terms"),
        (lambda a, b: a + 1, {"schedule": "tile=8x8x8"}, "no matrix product here"),
    ],
)
def test_a_schedule_that_cannot_be_built_is_refused(function, options, message):
    with pytest.raises(InputError, match=message):
        _ = ProgramDesign(function, arrays((5, 9), (9, 6)), **options).plan


def random_contraction(random):
    """An einsum of views, one of them perhaps of windows, and a maker of its inputs."""
    stack = "a"[: random.integers(2)]
    rows, columns, terms = (own[: random.integers(1, 3)] for own in ("ij", "mn", "kl"))
    left, right, result = (
        "".join(random.permutation(list(labels)))
        for labels in (stack + rows + terms, stack + columns + terms, stack + rows + columns)
    )
    step, slides, is_computed = int(random.choice([1, 1, 2, -1])), *(random.random(2) < 0.4)
    is_complex = random.random() < 0.3
    left = left.replace("k", "") + "k" if slides else left

    def function(x, y):
        x = x + 1 if is_computed else x
        if slides:
            x = np.lib.stride_tricks.sliding_window_view(
                x, y.shape[right.index("k")], left.index("i")
            )
        return np.einsum(f"{left},{right}->{result}", x, y[..., ::step])

    def inputs(sizes):
        longer = sizes | {"i": sizes["i"] + sizes["k"] - 1}
        first = [longer[each] for each in left[:-1]] if slides else [sizes[each] for each in left]
        second = [sizes[each] for each in right]
        second[-1] *= abs(step)
        return complexes(first, second) if is_complex else arrays(first, second)

    return (function, inputs) if not (slides and step == 2) else random_contraction(random)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 60))]
)
def test_a_random_contraction_gives_numpys_results_at_any_sizes(seed):
    random = np.random.default_rng(seed)
    function, inputs = random_contraction(random)
    usual = {"a": 2, "i": 24, "j": 3, "m": 17, "n": 2, "k": 11, "l": 3}
    design = ProgramDesign(function, inputs(usual), fcas=16)
    assert products_of(design.reference)
    for empty in ("", "", "j", "n", "l", "a"):
        given = inputs({n: int(random.integers(2, 10)) * (n != empty) for n in usual})
        (found,) = interpret(design.plan.program, design.trace.leaves(*given)).results
        np.testing.assert_array_equal(found, function(*given), strict=True)
