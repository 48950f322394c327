import os
import runpy
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from streamhw.compiler.program.passes import PASSES, run_passes
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.cpu.expressions import LIBRARY_FUNCTIONS
from streamhw.ir.cpu.program import NativeProgram, Run, run_native
from streamhw.ir.graph import in_order
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import interpret
from streamhw.operators.scalars import FLOAT32
from tests.frontend.program.harness import assert_same
from tests.fuzz.programs import SIZES, Case

NPBENCH = Path(__file__).parents[5] / "shared" / "npbench"
QUICK = ("covariance", "crc16", "spmv")
rng = np.random.default_rng(18)


def assert_as_interpreted(native, arguments, rtol=0):
    """Gives the run, unless both raise the same."""
    run = Run(native, arguments)
    try:
        wanted = interpret(native.program, arguments)
    except (IndexError, ValueError, ArithmeticError) as error:
        with pytest.raises(type(error)) as raised:
            run.finish(60)
        assert str(raised.value) == str(error)
        return None
    run.finish(60)
    found = run.outcome()
    assert found.arguments.keys() == wanted.arguments.keys()
    for ours, true in zip(
        *([*o.results, *o.arguments.values()] for o in (found, wanted)), strict=True
    ):
        assert_same(ours, true, rtol)
    return run


def runs_of(function, *calls, last=PASSES[-1].name, rtol=0, is_exact=True):
    trace = trace_program(function, calls[0])
    native = NativeProgram(run_passes(trace.program, last), is_exact)
    return [assert_as_interpreted(native, trace.leaves(*each), rtol) for each in calls]


def every_statement(x, places, steps):
    older, newer = x, x * 2
    for step in range(steps):
        older, newer = newer, newer[::-1] + older
        if step == 1:
            continue
        if newer.max() > 1000:
            break
        x[step] = newer[0]
    count = 0
    while count * count < len(x):
        count += 1
    if count > 7:
        return count, older, x
    x[places] = np.cumsum(places)
    return -count, newer[newer > 3], x[places]


@pytest.mark.parametrize("last", ["trace", "order"])
def test_every_statement_gives_the_interpreters_bits(last):
    calls = [
        (np.arange(9.0), np.array([2, -1, 2, 0]), 4),
        (rng.random(70), np.array([0]), 30),
        (rng.random(5), np.array([], int), 0),
        (rng.random(5), np.array([1, 5]), 2),
        (np.zeros(3), np.array([1]), 5),
    ]
    body = trace_program(every_statement, calls[0]).program.body
    assert {type(each) for each in s.walk(body)} == set(s.Statement.__args__)
    assert any(each.keeps for each in s.walk(body) if isinstance(each, s.Allocate))
    runs = runs_of(every_statement, *calls, last=last)
    assert [run is None for run in runs] == [False, False, False, True, True]


def test_reductions_along_and_across_rows_of_any_length():
    def reductions(m, whole):
        return m.sum(0), m.sum(1), m.max(), m.min(0), m.max(1), whole.sum(), (whole > 0).any(0)

    def call(*shape):
        m = rng.integers(-9, 9, shape).astype(np.float32)
        m[m == 1], m[m > 1], m[0, -1] = -0.0, 0, np.nan if shape[0] == 3 else -1
        return m, rng.integers(-100, 100, shape).astype(np.int8)

    runs_of(reductions, call(40, 33), call(1, 1), call(3, 9000), call(5, 31))


def test_a_long_float32_sum_stays_accurate():
    x = np.full(1 << 23, 0.1, np.float32)
    program = trace_program(lambda x: x.sum(), [x]).program
    assert run_native(program, {"x": x}).results[0] == pytest.approx(x.sum(dtype=float), 1e-5)


def test_exponents_halves_and_complex_numbers():
    def formats(x, k, h, z):
        return np.ldexp(x, k), *np.frexp(x), h * h + h, x.astype(np.float16), abs(z), z * z

    x = rng.integers(1 << 64, size=20000, dtype=np.uint64).view(float)
    x[:4], x[4:2000] = [0, -0.0, np.inf, 5e-324], rng.normal(size=1996) * 1e-310
    k = rng.integers(-2300, 2300, len(x)).astype(np.int32)
    h = rng.normal(size=50).astype(np.float16)
    runs_of(formats, (x, k, h, rng.normal(size=50) + 1j * rng.normal(size=50)))


def test_extreme_integers_in_a_slice_stay_within_the_array():
    def sliced(x, signed, unsigned):
        x[signed[0] : signed[1]] += 1
        x[: unsigned[0]] *= 2

    ends = [[-(1 << 63), (1 << 63) - 1], [3, -(1 << 63)], [-2, 9]]
    tops = [(1 << 64) - 1, 1 << 63, 2]
    pairs = zip(ends, tops, strict=True)
    runs_of(sliced, *((np.arange(6), np.array(e), np.array([t], np.uint64)) for e, t in pairs))


def test_blas_takes_the_products_that_suit_it():
    def products(a, b, stack):
        return a @ b, b.T @ a.T, stack @ b, a[::-1] @ b, np.einsum("bik,bil->kl", stack, stack)

    def call(m, k, n):
        return [rng.integers(-9, 9, each) * 1.0 for each in ((m, k), (k, n), (2, m, k))]

    calls = call(20, 30, 40), call(1600, 5, 6), call(2, 3, 2), call(9, 0, 9)
    runs = runs_of(products, *calls, last="vectorise", is_exact=False)
    assert [run.has_called_blas for run in runs] == [True, True, False, False]


def test_arguments_are_never_changed_and_those_only_read_are_not_copied():
    def add(total, x):
        total += x

    total, x = np.ones(8), np.arange(8.0)
    program = trace_program(add, (total, x)).program
    found = run_native(program, {"total": total, "x": x}).arguments
    assert np.shares_memory(found["x"], x) and not found["x"].flags.writeable and x.flags.writeable
    assert (total == 1).all() and (found["total"] == x + 1).all()
    found = run_native(program, {"total": x, "x": x[::-1]}).arguments
    assert (found["total"] == 7).all()


def test_a_temporary_with_no_room_is_a_memory_error():
    program = trace_program(lambda n: np.ones(n), [4]).program
    with pytest.raises(MemoryError):
        Run(NativeProgram(program), {"n": 1000}, room=4000).finish()


def endless(x):
    while x[0] > 0:
        x += 1


def long_sum(x):
    total = 0.0
    for i in range(3 * 10**10):
        total += i * x[0]
    return total


def assert_threads_end(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("function", [endless, long_sum])
def test_a_time_limit_ends_the_native_code(function):
    before, program = set(threading.enumerate()), trace_program(function, [np.ones(3)]).program
    with pytest.raises(TimeoutError, match=function.__name__):
        run_native(run_passes(program), {"x": np.ones(3)}, seconds=0.05)
    assert_threads_end(before)


def test_ctrl_c_ends_the_native_code():
    program = run_passes(trace_program(endless, [np.ones(3)]).program)
    before, run = set(threading.enumerate()), Run(NativeProgram(program), {"x": np.ones(3)})
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        run.finish(60)
    assert_threads_end(before)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 80))]
)
def test_random_programs_after_any_pass(seed):
    case = Case(seed)
    runs_of(case.function, *map(case.arguments, SIZES), last=PASSES[-1 - seed % len(PASSES)].name)


def npbench_cases():
    if not NPBENCH.is_dir():
        return [pytest.param("", marks=pytest.mark.skip(reason="../shared/npbench is absent"))]
    names = runpy.run_path(str(NPBENCH / "load.py"))["names"]()
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.long) for name in names]


@pytest.mark.parametrize("name", npbench_cases())
def test_npbench(name):
    load = runpy.run_path(str(NPBENCH / "load.py"))["load"]
    (function, tiny), (_, other) = load(name, "tiny"), load(name, "other")
    program = run_passes(trace_program(function, tiny).program)
    nodes = in_order(value for each in s.walk(program.body) for value in s.values_of(each))
    rounds = any(getattr(node, "op", "") in LIBRARY_FUNCTIONS for node in nodes) or any(
        order_matters(each.op, each.terms[0].type)
        for each in s.walk(program.body)
        if isinstance(each, s.Reduce)
    )
    rtol = rounds * (1e-5 if any(node.type == FLOAT32 for node in nodes) else 1e-11)
    assert all(runs_of(function, tiny, other, rtol=rtol))
