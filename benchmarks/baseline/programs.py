"""The CPU baseline of whole programs beside hand-written C and BLAS, on one core.

    python benchmarks/baseline/programs.py [PROGRAM ...]

Each program runs on a small call and a large one. NumPy, our native code and the references take
turns, and each time is the best of many, in the thread's processor time. The references' results
are first compared with NumPy's.
"""

import argparse
import copy
import ctypes
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import blas
from threadpoolctl import threadpool_limits

from streamhw.estimate.program_baseline import ONE_CALL, measure_program_baseline
from streamhw.estimate.program_baseline.contest import for_cpu
from streamhw.estimate.stopwatch import Stopwatch
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.cpu.program import NativeProgram, Run
from streamhw.util.machine import compiler_command, processor_name, shared_library

TARGET = 1.25
FLAGS = "-O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp-simd".split()
ROUNDS = 100
#: A race ends after this long, once it has had five rounds.
RACE_SECONDS = 1.0
rng = np.random.default_rng(0)


def relax(u, v):
    middle = u[1:-1, 1:-1]
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    v[1:-1, 1:-1] = middle + 0.1 * (around - 4 * middle)


def diffuse(u, v, steps):
    for _ in range(steps):
        relax(u, v)
        relax(v, u)


def back_substitute(upper, x):
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - upper[i, i + 1 :] @ x[i + 1 :]) / upper[i, i]


def update(c, a, b):
    c += a @ b


def collatz(starts, lengths):
    for i in range(len(starts)):
        n, steps = starts[i], 0
        while n != 1:
            if n % 2 == 0:
                n //= 2
            else:
                n = 3 * n + 1
            steps += 1
        lengths[i] = steps


def sparse_product(starts, columns, values, x, y):
    for row in range(len(y)):
        first, end = starts[row], starts[row + 1]
        y[row] = values[first:end] @ x[columns[first:end]]


def escape(cx, cy, x, y, counts, steps):
    for _ in range(steps):
        is_inside = x * x + y * y < 4
        new_x = np.where(is_inside, x * x - y * y + cx, x)
        y[:] = np.where(is_inside, 2 * x * y + cy, y)
        x[:] = new_x
        counts += is_inside


def sparse(n):
    starts = np.cumsum([0, *rng.integers(5, 40, n)], dtype=np.int32)
    columns = rng.integers(n, size=starts[-1], dtype=np.int32)
    return [starts, columns, rng.random(starts[-1]), rng.random(n), np.zeros(n)]


def points(n):
    return [*rng.uniform(-1, 0.25, (2, n)), *np.zeros((2, n)), np.zeros(n, np.int64), 20]


#: Each with its arguments at a size, and two sizes.
PROGRAMS = {
    diffuse: (lambda n: [*rng.random((2, n, n)), 5], 150, 1500),
    back_substitute: (lambda n: [rng.random((n, n)) + n * np.eye(n), rng.random(n)], 400, 4000),
    update: (lambda n: list(rng.random((3, n, n))), 128, 1000),
    collatz: (lambda n: [np.arange(1, n + 1), np.zeros(n, np.int64)], 500, 5000),
    sparse_product: (sparse, 2000, 100_000),
    escape: (points, 10_000, 1_000_000),
}
BLAS = {
    back_substitute: lambda upper, x: blas.dtrsv(upper.T, x, lower=1, trans=1, overwrite_x=1),
    update: lambda c, a, b: blas.dgemm(1, b.T, a.T, 1, c.T, overwrite_c=1),
}


def by_hand(function, arguments):
    words = []
    for each in arguments:
        words += [each.ctypes.data, len(each)] if isinstance(each, np.ndarray) else [each]
    return partial(function, *map(ctypes.c_long, words))


def race(library, function, trace, given):
    """The best of the baseline's methods and of the references, each as seconds and a name."""
    arguments, expected = copy.deepcopy(given), copy.deepcopy(given)
    function(*expected)
    written = [k for k, each in enumerate(given) if not np.array_equal(each, expected[k])]

    def reset():
        for k in written:
            arguments[k][...] = given[k]

    theirs = {"BLAS": partial(BLAS[function], *arguments)} if function in BLAS else {}
    if hasattr(library, function.__name__):
        theirs["C"] = by_hand(getattr(library, function.__name__), arguments)
    for name, call in theirs.items():
        reset()
        call()
        for k in written:
            np.testing.assert_allclose(arguments[k], expected[k], 1e-6, 1e-9, err_msg=name)
    program, ours = for_cpu(trace.program), {"NumPy": partial(function, *arguments)}
    for name, is_wide in (("native code", False), ("wide native code", True)):
        ours[name] = Run(NativeProgram(program, False, is_wide), trace.leaves(*arguments))
    best, watch = dict.fromkeys(ours | theirs, np.inf), Stopwatch()
    end = time.thread_time() + RACE_SECONDS
    for round_ in range(ROUNDS):
        for name, call in (ours | theirs).items():
            if round_ < 2 or best[name] < 5 * min(best.values()):
                reset()
                if isinstance(call, Run):
                    call.reset()
                best[name] = min(best[name], watch.once(lambda _, call=call: call()))
        if round_ >= 4 and time.thread_time() > end:
            break
    return (min((best[name], name) for name in side) for side in (ours, theirs))


def main():
    programs = {each.__name__: each for each in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help="all of them by default")
    names = parser.parse_args().names or list(programs)
    if unknown := set(names) - set(programs):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    sources = {"programs.c": Path(__file__).with_suffix(".c").read_text()}
    library = ctypes.CDLL(
        shared_library("native", "by_hand.so", sources, compiler_command(), FLAGS)
    )
    print(f"Measured on {processor_name()}. Times are in ms for a call.\n")
    print("| Program | Size | Baseline | By | Reference | By | Ratio | `estimate` | All cores |")
    print("| --- " * 9 + "|")
    ratios = {}
    for name in names:
        make, *sizes = PROGRAMS[function := programs[name]]
        for size in sizes:
            trace = trace_program(function, arguments := make(size))
            baseline = measure_program_baseline(function, trace, arguments, again=True)
            with threadpool_limits(1):
                (ours, method), (theirs, reference) = race(library, function, trace, arguments)
            ratios[name, size] = ours / theirs
            print(
                f"| {name} | {size:,} | {ours * 1e3:.3g} | {method} | {theirs * 1e3:.3g}"
                f" | {reference} | {ours / theirs:.2f} | {baseline.seconds(ONE_CALL) * 1e3:.3g}"
                f" | {baseline.all_cores_seconds(ONE_CALL) * 1e3:.3g} |",
                flush=True,
            )
    missed = [f"{name} at {size:,}" for (name, size), ratio in ratios.items() if ratio > TARGET]
    print(f"\nOver {TARGET}: {', '.join(missed) or 'none'}.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
