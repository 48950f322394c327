"""The dry run must refuse what tracing got wrong, pass what it got right, and always end."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest

import streamhw
from streamhw import KernelError
from streamhw.api.program import ProgramDesign
from streamhw.frontend.program.dry_run import dry_run, given_arguments, run_plainly
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.bounds.runs import Budget, OverBudget
from tests.fuzz.programs import Case

AGREES = "agrees with NumPy on the given inputs"
SHRUNK = "agrees with NumPy on smaller inputs"
CALLS = itertools.count(2)


def standing_for(trace, function):
    return replace(trace, request=replace(trace.request, function=function))


def checked(function, *inputs):
    return dry_run(trace_program(function, inputs))


def draws_in_a_loop(n, x):
    for _ in range(n):
        x *= CALLS.__next__()


def draws_anew(x):
    return x + next(CALLS)


@pytest.mark.parametrize("n, x", [(3, np.ones(4)), (3, np.zeros(4)), (10**6, np.ones(10**6))])
def test_a_side_effect_in_a_run_time_loop_is_refused_at_its_line(n, x):
    before = x.copy()
    with pytest.raises(KernelError, match=r"argument x\[0\] is .* traced program") as refusal:
        streamhw.build(draws_in_a_loop, inputs=(n, x))
    assert refusal.value.source.text == "x *= CALLS.__next__()"
    assert "pass their values in an array" in refusal.value.instead
    assert np.array_equal(x, before)


def test_a_function_whose_second_run_differs_is_refused():
    with pytest.raises(KernelError, match="dry run"):
        checked(draws_anew, np.ones(3))
    trace, steps = trace_program(lambda x: x + 0, (np.ones(3),)), itertools.count()
    with pytest.raises(KernelError, match="from the function run again"):
        dry_run(standing_for(trace, lambda x: x + next(steps)))


def halo(steps, n, wide, narrow):
    for _ in range(steps):
        narrow += (wide[4:, 2 : n + 2] - wide[:-4, 2:-2]).reshape(-1, n)


def rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


def squared(n, flat):
    return flat.reshape(n, n).T @ flat[:n]


@pytest.mark.parametrize(
    "function, inputs",
    [
        (halo, lambda: (1000, 700, np.ones((904, 704)), np.ones((900, 700)))),
        (
            rows,
            lambda: (
                np.arange(9001) * 2,
                np.arange(18000)[::-1] // 3,
                *map(np.ones, (18000, 6000)),
            ),
        ),
        (squared, lambda: (900, np.arange(810_000.0))),
    ],
)
def test_large_inputs_are_shrunk_with_the_sizes_that_are_tied_to_them(function, inputs):
    assert checked(function, *inputs()) == SHRUNK


def endless(x):
    while x[0] != 12345.5:
        x += 1


def test_a_program_that_does_not_end_is_skipped_and_the_design_says_so():
    assert ProgramDesign(endless, (np.zeros(2),)).dry_run.startswith("skipped")


def test_a_plain_function_that_does_not_end_is_stopped(monkeypatch):
    monkeypatch.setattr("streamhw.frontend.program.dry_run._SECONDS", 0.2)

    def spins(x):
        while True:
            try:
                x = x if x is not None else None
            except Exception:
                pass

    before, trace = sys.gettrace(), trace_program(lambda x: x + 1, (np.ones(3),))
    with pytest.raises(OverBudget):
        run_plainly(standing_for(trace, spins), given_arguments(trace), Budget(10, 10))
    with pytest.raises(KernelError, match="never returns"):
        trace_program(spins, trace.inputs.args)
    assert sys.gettrace() is before


def partly_filled(x):
    y = np.empty(len(x) + 2)
    y[1:-1] = x
    return y


def test_memory_that_was_never_written_may_hold_anything():
    trace = trace_program(partly_filled, (np.ones(5),))
    assert "np.empty" in dry_run(standing_for(trace, lambda x: np.r_[7, x, 7]))
    with pytest.raises(KernelError, match=r"result 0\[1\]"):
        dry_run(standing_for(trace, lambda x: np.r_[7, 2 * x, 7]))


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_random_programs_with_open_sums_are_never_refused(seeds):
    cases = [Case(seed, sums=True) for seed in seeds]
    found = [checked(case.function, *case.arguments(9)) for case in cases]
    assert found.count(AGREES) >= len(cases) / 2


def test_an_integer_that_would_outgrow_64_bits_is_refused_with_its_line():
    def lcg(n, seed):
        for _ in range(n):
            seed = (0x5DEECE66D * seed + 11) % 2**48
        return seed

    with pytest.raises(KernelError, match=r"test_dry_run.py:\d+: an integer grew") as refusal:
        checked(lcg, 5, 42)
    assert "np.uint64" in refusal.value.instead


def test_a_result_whose_type_depends_on_the_path_is_compared_by_its_value():
    assert checked(lambda x: max(x[0], 0.1), np.float32([2, 3])) == AGREES
