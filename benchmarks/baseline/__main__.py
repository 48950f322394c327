"""The CPU baseline beside hand-written C and BLAS, on one core.

    python benchmarks/baseline [KERNEL ...]

Each kernel runs on a call that the second-level cache holds, and on one that no cache does. The
baseline's methods and the references take turns, and each time is the best of many, in the thread's
processor time. The references' results are first compared with NumPy's.
"""

import argparse
import ctypes
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from kernels import OTHERS
from threadpoolctl import threadpool_limits

from streamhw import designs
from streamhw.api.loading import load_kernel
from streamhw.estimate.baseline import baseline_of, contest_of, memory_bandwidth
from streamhw.estimate.stopwatch import Stopwatch, beyond_caches
from streamhw.frontend import trace
from streamhw.util.machine import aligned_zeros, compiler_command, processor_name, shared_library

TARGET = 1.25
#: The last three let loops with `sqrt`, a choice or a marked sum vectorise. They change no result.
FLAGS = "-O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp-simd -lmvec -lm".split()
SMALL_BYTES = 512 << 10
LENGTHS = {"product": 50_000_000}
RUN_SECONDS = 0.001
ROUNDS = 60
#: A race ends after this long, once it has had three rounds.
RACE_SECONDS = 0.4


def int8_by_blas(x, w, bias, y):
    weights = w.astype(np.float32)
    for start in range(0, len(x), 512):
        total = (x[start : start + 512].astype(np.float32) @ weights).astype(np.int32)
        total += bias
        total >>= 8
        np.clip(total, 0, 127, out=y[start : start + 512], casting="unsafe")


BLAS = {
    "matmul": lambda a, b, c: np.matmul(a.reshape(-1, 64), b, out=c.reshape(-1, 64)),
    "int8_layer": int8_by_blas,
    "dot": lambda x, y, total: np.copyto(total, x @ y),
}


def references(library, contest, length):
    """By name, each with its arrays ready."""
    kernel, graph = contest.kernel, contest.traced
    arguments = []
    for port, array in zip(graph.ports, contest.sample, strict=True):
        shape = (length, *port.shape) if port.is_stream else (1, *port.shape)
        arguments.append(aligned_zeros(shape, port.dtype, is_input=True))
        for start in range(0, length, len(array)) if port.is_stream else ():
            arguments[-1][start : start + len(array)] = array[: length - start]
        if not port.is_stream:
            arguments[-1] = arguments[-1].reshape(port.shape)
            arguments[-1][...] = array
    results = [
        aligned_zeros((length if result.mask else 1, *result.shape), result.dtype, is_input=False)
        for result in graph.results
    ]
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arguments + results]
    calls = {"C": partial(getattr(library, kernel.name), ctypes.c_long(length), *pointers)}
    if kernel.name in BLAS:
        calls["BLAS"] = partial(BLAS[kernel.name], *arguments, *results)
    return calls, arguments, results


def check(library, contest):
    calls, arguments, results = references(library, contest, contest.traced.lead + 200)
    expected = contest.kernel.function(*(array[()] for array in arguments))
    expected = expected if contest.traced.returns_tuple else [expected]
    for name, call in calls.items():
        for result in results:
            result[...] = 0
        call()
        for got, true in zip(results, map(np.ravel, expected), strict=True):
            limit = 1e-4 * np.abs(true).max() if true.dtype.kind in "fc" else 0
            message = f"{contest.kernel.name} in {name}"
            np.testing.assert_allclose(got.ravel()[: true.size], true, 0, limit, err_msg=message)


def repeated(call, times):
    for _ in range(times):
        call()


def race(library, contest, length):
    """The best of the baseline's methods and of the references, each as seconds and a name."""
    calls, *_arrays = references(library, contest, length)
    # Those that `estimate` dropped on shorter calls stay out.
    reach = min(length, max(each.curve.lengths[-1] for each in contest.contestants))
    entered = [each for each in contest.contestants if 4 * each.curve.lengths[-1] >= reach]
    ours = [(each.curve.method, each.prepare(length)(length)) for each in entered]
    theirs = [(name, partial(repeated, call)) for name, call in calls.items()]
    watch, runners = Stopwatch(), ours + theirs
    times = [int(RUN_SECONDS / min(watch.once(run), watch.once(run))) + 1 for _, run in runners]
    best, end = np.full(len(runners), np.inf), time.thread_time() + RACE_SECONDS
    for round_ in range(ROUNDS):
        for number, (_, run) in enumerate(runners):
            best[number] = min(best[number], watch.once(run, times[number]) / times[number])
        if round_ >= 2 and time.thread_time() > end:
            break
    found = [(seconds, name) for seconds, (name, _) in zip(best, runners, strict=True)]
    return min(found[: len(ours)]), min(found[len(ours) :])


def main():
    bundled = sorted(path.stem for path in Path(designs.__file__).parent.glob("[a-z]*.py"))
    kernels = {name: load_kernel(name) for name in bundled} | {each.name: each for each in OTHERS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="KERNEL", help="all of them by default")
    names = parser.parse_args().names or list(kernels)
    if unknown := set(names) - set(kernels):
        parser.error(f"no such kernel: {', '.join(sorted(unknown))}")
    sources = {"by_hand.c": Path(__file__).with_name("by_hand.c").read_text()}
    library = ctypes.CDLL(
        shared_library("native", "by_hand.so", sources, compiler_command(), FLAGS)
    )
    memory = memory_bandwidth(again=True)
    print(f"Measured on {processor_name()}. Its memory gives {memory.one_core / 1e9:.1f} GB/s to")
    print(f"one core and {memory.all_cores / 1e9:.1f} GB/s to all. Times are in ns for an item.\n")
    print("| Kernel | Items | Baseline | By | Reference | By | Ratio | `estimate` | All cores |")
    print("| --- " * 9 + "|")
    ratios = {}
    for name in names:
        contest = contest_of(kernels[name], trace(kernels[name], compare_values=False))
        check(library, contest)
        baseline = baseline_of(contest.run()[0], memory, 1)
        # The calls that `estimate` would not wait for either are cut short.
        timed = max(call.length for call in baseline.calls if not call.is_extrapolated)
        large = LENGTHS.get(name, min(timed, int(beyond_caches() / contest.item_bytes)))
        for length in (int(SMALL_BYTES / contest.item_bytes), large):
            with threadpool_limits(1):
                (ours, method), (theirs, reference) = race(library, contest, length)
            ratios[name, length], scale = ours / theirs, 1e9 / length
            print(
                f"| {name} | {length:,} | {ours * scale:.4g} | {method} | {theirs * scale:.4g}"
                f" | {reference} | {ours / theirs:.2f} | {baseline.seconds(length) * scale:.4g}"
                f" | {baseline.all_cores_seconds(length) * scale:.4g} |",
                flush=True,
            )
    missed = [f"{name} at {length:,}" for (name, length), ratio in ratios.items() if ratio > TARGET]
    mean = np.exp(np.log(list(ratios.values())).mean())
    print(
        f"\nThe ratios' geometric mean is {mean:.2f}, and the largest {max(ratios.values()):.2f}."
    )
    print(f"Over {TARGET}: {', '.join(missed) or 'none'}.")
    sys.exit(bool(missed))


main()
