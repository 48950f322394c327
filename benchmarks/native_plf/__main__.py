"""The CPU baseline's native `plf` beside MrBayes's own AVX loops, on one core.

    python benchmarks/native_plf SOURCE

SOURCE is the folder of MrBayes 3.2.7a's source, which `apt-get source mrbayes` fetches. Debian's
program will not do: it is built without SIMD. Each time is the best of many, taken in turns.
"""

import argparse
import ctypes
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from streamhw.designs.plf import plf
from streamhw.frontend import trace
from streamhw.ir.cpu.lowering import Schedule
from streamhw.ir.cpu.native import Native, loaded
from streamhw.ir.interpret import encode_arguments
from streamhw.ir.simplify import simplify
from streamhw.util.machine import compiler_command, processor_name
from streamhw.util.programs import run_program

SITES = (128, 1024, 16_384, 1_048_576)
SITES_PER_RUN = 1 << 20
RUNS = 15
LANES = 8
SCHEDULE = Schedule(across=True, reorders=True)
CACHE_LINE = 64
FLAGS = "-O3 -march=native -w -shared -fPIC -fvisibility=hidden -ffunction-sections".split()
FLAGS += ["-fdata-sections", "-Wl,--gc-sections", "-DHAVE_CONFIG_H", "-I."]
CONFIGURATION = "".join(f"#define HAVE_{name} 1\n" for name in ("SSE", "AVX", "FMA3"))


def compile_mrbayes(source):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.h").write_text(CONFIGURATION)
        caller = Path(__file__).resolve().with_name("caller.c")
        command = [*compiler_command(), *FLAGS, f"-I{source}", caller, "-o", "caller.so"]
        run_program(command, Path(scratch))
        return ctypes.CDLL(f"{scratch}/caller.so").repeat


def in_mrbayes_layout(likelihoods):
    """By rate, group of eight sites, state and site, on a cache line."""
    arranged = likelihoods.reshape(-1, LANES, 4, 4).transpose(2, 0, 3, 1)
    raw = np.empty(arranged.nbytes + CACHE_LINE, np.uint8)
    aligned = raw[-raw.ctypes.data % CACHE_LINE :][: arranged.nbytes].view(np.float32)
    aligned[:] = arranged.ravel()
    return aligned


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def nanoseconds_per_site(native, mrbayes, sites):
    """Of our code, and of MrBayes's without and with fused multiply-adds."""
    random = np.random.default_rng(0)
    children, transitions = (
        list(random.uniform(0.05, 0.95, (2, rows, 4, 4)).astype(np.float32)) for rows in (sites, 4)
    )
    ours = loaded(native, *encode_arguments(native.graph, [*children, *transitions]))
    nodes = [in_mrbayes_layout(each) for each in (*children, np.zeros_like(children[0]))]

    def theirs(fused, times):
        mrbayes(times, fused, sites, pointers(nodes), pointers(transitions))

    calls, times = [ours, partial(theirs, 0), partial(theirs, 1)], SITES_PER_RUN // sites
    seconds = np.empty((RUNS, len(calls)))
    for run, number in np.ndindex(seconds.shape):
        started = time.perf_counter()
        calls[number](times)
        seconds[run, number] = time.perf_counter() - started
    np.testing.assert_allclose(in_mrbayes_layout(ours.outputs()[0]), nodes[2], rtol=1e-5)
    return seconds.min(axis=0) * 1e9 / SITES_PER_RUN


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="MrBayes's source folder")
    source = parser.parse_args().source.resolve() / "src"
    if not (source / "likelihood.c").is_file():
        sys.exit(f"{source / 'likelihood.c'} is absent")
    native, mrbayes = Native(simplify(trace(plf)), SCHEDULE), compile_mrbayes(source)
    print(f"Nanoseconds for a site of four rates, measured on {processor_name()}\n")
    print("| Sites | Ours | MrBayes, AVX | MrBayes, AVX and FMA | Ours over its best |")
    print("| --- " * 5 + "|")
    for sites in SITES:
        ours, *theirs = found = nanoseconds_per_site(native, mrbayes, sites)
        cells = " | ".join(f"{each:.2f}" for each in found)
        print(f"| {sites:,} | {cells} | {ours / min(theirs):.2f} |", flush=True)


main()
