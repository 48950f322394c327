"""Predicted against measured CPU time, what a measured run costs, and the speed of a scan.

python -m benchmarks.advisor.prediction    # on an idle machine
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.advisor import programs
from benchmarks.advisor.sample import located
from streamhw.tools.advisor.machines import measure_cpu
from streamhw.tools.advisor.measuring import measure
from streamhw.tools.advisor.prediction import on_cpu
from streamhw.tools.advisor.program import UserProgram, run
from streamhw.tools.advisor.recognition.scanning import files_under, scan

SCALES, REPEATS = (0.6, 1.7), 7
SCANNED_LINES = 100_000


def wall(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def compared(cpu, name, scale):
    """Predicted and measured seconds of all instances in the quickest run, and the slowest's."""
    program = UserProgram(programs.__file__, arguments=(name, str(scale)))
    runs = [measure(program, samples=False, to_stderr=True)[0] for _ in range(REPEATS)]
    variants = [[v for each in found.instances for v in each.variants] for found in runs]
    seconds = [sum(v.seconds for v in each) for each in variants]
    quickest = variants[np.argmin(seconds)]
    return sum(v.calls * on_cpu(cpu, v) for v in quickest), min(seconds), max(seconds)


def slowdown(name, folder):
    program, words = UserProgram(programs.__file__, arguments=(name,)), [programs.__file__, name]
    plain = min(
        wall(lambda: subprocess.run([sys.executable, *words], stdout=sys.stderr, check=True))
        for _ in range(REPEATS)
    )
    observed = (run(program, folder, samples=False, to_stderr=True) for _ in range(REPEATS))
    return min(each.seconds for each in observed) / plain


def main():
    cpu, errors, spreads = measure_cpu(), [], []
    print(
        "| Program | Measured | Predicted | Errors | A measured run takes |\n" + "| --- " * 5 + "|"
    )
    for name in (each.__name__ for each in programs.PROGRAMS):
        predicted, measured, slowest = np.array([compared(cpu, name, size) for size in SCALES]).T
        spreads += list(slowest / measured - 1)
        errors += list(predicted / measured - 1)
        with tempfile.TemporaryDirectory() as folder:
            slower = slowdown(name, Path(folder))
        times = (", ".join(f"{s:.2f} s" for s in each) for each in (measured, predicted))
        both = ", ".join(f"{error:+.0%}" for error in errors[-len(SCALES) :])
        print(f"| {name} | {' | '.join(times)} | {both} | {slower:.2f}x |", flush=True)
    print(f"Median {np.median(np.abs(errors)):.0%}, worst {np.abs(errors).max():.0%}")
    print(f"Runs of one program differ by {np.median(spreads):.0%}, at worst {max(spreads):.0%}")
    files, lines = [], 0
    for file in files_under(located("sklearn/")):
        if lines < SCANNED_LINES:
            files.append(file)
            lines += Path(file).read_bytes().count(b"\n")
    print(f"{lines:,} lines of scikit-learn are scanned in {wall(lambda: scan(files)):.1f} s")


if __name__ == "__main__":
    main()
