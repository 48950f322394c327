import numpy as np
import pytest

import streamhw
from streamhw import KernelError, scan
from streamhw.frontend import trace
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Elementwise, Scan
from tests.frontend.harness import assert_matches_numpy, cases, kernel_of, refusal_of


def test_plain_scan_is_the_loop_that_it_stands_for():
    x = np.float32([1, 2, 3])
    final, ys = scan(lambda total, item: (total + item, total), 10, x)
    assert (final, final.dtype) == (16, np.float32)
    np.testing.assert_array_equal(ys, np.float32([10, 11, 13]), strict=True)


def test_plain_scan_of_no_items_keeps_dtypes_and_shapes():
    final, (ys, flags) = scan(lambda s, v: (s + v, (s / v, v[0] > 0)), 1.0, np.zeros((0, 3), "f4"))
    np.testing.assert_array_equal(final, np.ones(3, np.float32), strict=True)
    assert (ys.shape, ys.dtype, flags.shape, flags.dtype) == ((0, 3), np.float32, (0,), bool)


def test_plain_scan_leaves_its_arguments_alone():
    def step(state, item):
        state += item
        return state, state

    initial = np.zeros(2)
    _, ys = scan(step, initial, np.ones((3, 2)))
    assert ys[:, 0].tolist() == [1, 2, 3]
    assert not initial.any()


def test_plain_scan_never_truncates_a_state_that_outgrows_its_dtype():
    with pytest.raises(KernelError, match="dtype of its state"):
        scan(lambda best, item: (max(best, item), None), 0, np.float32([-1, 0.5]))


@cases("""
    scan(lambda p, e: (a * p + e, p), 0.0, x)
    scan(lambda p, e: (p + 0.1 * (e - p),) * 2, np.float32(1), x)
    scan(lambda p, e: (p * w + e, p.max()), 0.0, v)
    scan(lambda p, e: (p + 1, p * e), 0, k)
    scan(lambda p, e: (np.where(e[1], 0, p) + e[0],) * 2, a, (x, flag))
    (p, q), o = scan(lambda p, e: ((p[1], e), p[0] - e), (0.0, a), x); p, q, o
    p, o = scan(lambda p, e: ({"sum": p["sum"] + e}, [e, p["sum"]]), {"sum": 0}, b); p["sum"], *o
    scan(lambda p, e: (np.concatenate([e[None], p[:-1]]), p[-1]), np.zeros(3, np.float32), x)
    scan(lambda p, e: (p + e, p), 0.0, x[1:]) + scan(lambda p, e: (p + e, p), 0.0, x[:-1:2])
    scan(lambda p, e: (p + e, p), 0.0, x[flag])
    scan(lambda p, e: (p * 0.5 + e,) * 2, x[0], x)
    scan(lambda p, e: (p * 0.5 + e,) * 2, x[0], x[1:])
    scan(lambda p, e: (max(p * 0.9, abs(e)), min(p, 1)), 0.0, x)
    scan(lambda p, e: (rows[p, e] & 7, p), 0, j)
    scan(lambda p, e: (rows[p, e] % 9, p), 0, j)
    scan(lambda p, e: (p + e, p.real), 0, z)
    scan(lambda p, e: (None, e[::-1] * 2), None, v)[1]
    scan(lambda p, e: (p * x + e, None), 0.0, h)[0]
    scan(lambda p, e: (scan(lambda q, c: (q * 2 + c, None), p, e)[0], p), 0.0, v)
    p, o = scan(lambda p, e: (p + e, p), 0.0, x); p / 2, scan(lambda q, c: (c, q), 0, o[1:])[1]
""")
def test_traced_scans_give_the_plain_loops_bits(code):
    assert_matches_numpy(code, exact=True)


def test_work_that_does_not_need_the_state_is_outside_the_loop():
    graph = trace(kernel_of("scan(lambda p, e: (p + np.sqrt(e * a), p / 3), 0.0, x)"))
    (loop,) = (node for node in graph.nodes() if isinstance(node, Scan))
    assert [node.op for node in in_order(loop.step) if isinstance(node, Elementwise)] == ["add"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("lambda p, e: p + e", "must return a pair"),
        ("lambda p: (p, p)", "takes two arguments"),
        ("lambda p, e: ((p, e), e)", "another form"),
        ("lambda p, e: (np.append(p, e), e)", "changes the shape"),
    ],
)
def test_a_step_of_another_form_is_explained_traced_or_not(step, words):
    code = f"scan({step}, 0.0, x)"
    assert words in refusal_of(code).problem
    with pytest.raises(KernelError, match=words):
        kernel_of(code)(np.ones(2, np.float32))


@cases("""
    scan(lambda p, e: (p + y, p), 0.0, x)
    scan(lambda p, e: (p + (y * p).sum(), p), 0.0, x)
    scan(lambda p, e: (p + y.sum(), p), 0.0, x)
    scan(lambda p, e: (p, e + np.cumsum(y * p)[-1]), 0.0, x)
    scan(lambda p, e: (p + e, p), y.sum(), x)
    scan(lambda p, e: (p + e if e > 0 else p, p), 0.0, x)
    scan(lambda p, e: (p + e[0], p), 0.0, (x, w))
""")
def test_a_step_sees_only_its_state_and_its_item(code):
    refusal_of(code)


def test_a_python_list_can_be_a_steps_table():
    table = [3, 1, 4, 1, 5, 9, 2, 6]

    @streamhw.kernel(x=streamhw.Stream(np.uint8))
    def checksum(x):
        return scan(lambda s, e: (table[(s ^ e) & 7] ^ (s >> 1), s), np.uint16(99), x)

    assert_matches_numpy(checksum, exact=True)
