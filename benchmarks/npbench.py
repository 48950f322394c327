"""Builds NPBench's programs unchanged, runs them in RTL, and prints the table.

    python -m benchmarks.npbench [NAME ...] [--preset S] [--fcas 4] [--no-rtl]

Each program is built once, for its "tiny" inputs, and called at both small sizes. Its row is kept
until streamhw changes, so a run can be stopped and resumed. The programs are in ../shared/npbench.
"""

import argparse
import copy
import runpy
import sys
from functools import cache
from pathlib import Path

import numpy as np

from streamhw import Accelerator, StreamhwError
from streamhw.api.program import ProgramDesign
from streamhw.estimate.program.model import ProgramJob
from streamhw.runtime.trees import flattened
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.version import code_version
from streamhw.util.wording import scaled, times

FOLDER = Path(__file__).absolute().parents[2] / "shared" / "npbench"
ABSENT = "skipped: NPBench's programs are not in ../shared/npbench"
BOARD, SIZES = "kv260", ("tiny", "other")
#: By the bytes of a float, the error allowed, as a share of the array's largest value.
TOLERANCE = {4: 1e-5, 8: 1e-10}
COLUMNS = {
    "builds": "Builds",
    "matches": "Matches",
    "cycles": "Simulated cycles (estimate's error)",
    "area": "Smallest design: LUT, FF, DSP, BRAM",
    "fits": "Fits",
    "fpga": "FPGA, modelled",
    "cpu": "One core, measured",
    "speedup": "Speedup",
}


@cache
def _loader():
    return runpy.run_path(str(FOLDER / "load.py"))


def names():
    return _loader()["names"]()


def load(name, size="tiny"):
    """The function and its arguments."""
    function, arguments = _loader()["load"](name, size)
    if name == "heat_3d":  # Its own input is a fixed point, which doing nothing would keep.
        random = np.random.default_rng(0)
        arguments[1:] = [each + random.random(each.shape) for each in arguments[1:]]
    return function, arguments


def smallest(design):
    """One FCA, at the fold that fills the device least."""
    return min((design.search.at(1, fold) for fold in design.search.folds), key=lambda p: p.fill)


def agrees(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if theirs.dtype.kind not in "fc":
        return np.array_equal(ours, theirs)
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    error = TOLERANCE[theirs.real.itemsize] * largest
    return np.allclose(ours, theirs, rtol=0, atol=error, equal_nan=True)


def simulated(name, design):
    accelerator, runs, wrong = Accelerator(design), [], []
    for size in SIZES:
        function, given = load(name, size)
        job = ProgramJob(design.reference, design.plan, design.trace.leaves(*given))
        ours, theirs = copy.deepcopy(given), copy.deepcopy(given)
        found = flattened({"result": accelerator(*ours), "argument": ours})[1]
        wanted = flattened({"result": function(*theirs), "argument": theirs})[1]
        keys = found.keys() | wanted.keys()
        wrong += [f"{size} {k}" for k in sorted(keys) if not agrees(found.get(k), wanted.get(k))]
        runs.append((accelerator.last_run.cycles, job.cycles(design.point)))
    cycles = ", ".join(f"{real:,} ({ours / real - 1:+.1%})" for real, ours in runs)
    return {
        "matches": f"NO: {', '.join(wrong)}" if wrong else "yes",
        "cycles": cycles + " *" * job.course.depends_on_data,
        "error": max(abs(ours / real - 1) for real, ours in runs),
    }


def sized(name, design):
    point = smallest(design)
    used = point.system
    return {
        "area": f"{used.lut:,.0f}, {used.ff:,.0f}, {used.dsp:,.0f}, {used.bram:g}",
        "fits": f"{'yes' if point.fits else 'NO'} ({point.fill:.0%})",
    }


def timed(name, preset, fcas):
    estimate = ProgramDesign(*load(name, preset), fcas=fcas, fold="auto", board=BOARD).estimate()
    verdict, cpu, course = estimate.verdict, estimate.cpu, estimate.job.course
    fpga = scaled(verdict.steps.seconds, "s") + " ~" * bool(course.extrapolated)
    return {
        "fpga": "does not fit" if verdict.misfit else fpga if course.is_finished else "unknown",
        "cpu": scaled(cpu.one_core, "s") + " ~" * cpu.is_extrapolated if cpu else "",
        "speedup": times(verdict.speedup) if verdict.speedup else "",
    }


def row_of(name, args):
    def kept(what, work):
        source = (FOLDER / "programs" / f"{name}.py").read_text(encoding="utf-8")
        key = digest(code_version(), Path(__file__).read_text(encoding="utf-8"), source, what)
        if not (found := load_record("npbench", key)):
            print(f"{name}: {what}", file=sys.stderr, flush=True)
            store_record("npbench", key, found := work())
        return found

    design, row = ProgramDesign(*load(name), fcas=args.fcas, board=BOARD), {"builds": "NO"}
    try:
        row |= kept("building", lambda: {"builds": "yes" if design.rtl.verilog else "NO"})
        row |= kept("sizing", lambda: sized(name, design))
        if not args.no_rtl:
            row["matches"] = "NO"
            row |= kept(f"simulating {args.fcas} FCAs", lambda: simulated(name, design))
        what = f"estimating {args.fcas} FCAs at {args.preset}"
        row |= kept(what, lambda: timed(name, args.preset, args.fcas))
    except StreamhwError as error:
        print(f"{name}: {error}", file=sys.stderr)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--preset", default="S", choices=("S", "M", "L", "paper"), help="to time")
    parser.add_argument("--fcas", type=int, default=4, help="to simulate and to time (4)")
    parser.add_argument("--no-rtl", action="store_true", help="simulate nothing")
    args = parser.parse_args()
    if not FOLDER.exists():
        return print(ABSENT)
    known = names()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no program {unknown[0]}: choose from {', '.join(known)}")
    rows = {name: row_of(name, args) for name in args.names or known}

    print(f"| Program | {' | '.join(COLUMNS.values())} |\n{'| --- ' * (len(COLUMNS) + 1)}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row.get(key, '') for key in COLUMNS)} |")

    def count(key):
        return sum(row.get(key, "").startswith("yes") for row in rows.values())

    print(
        f"\nOf {len(rows)}, {count('builds')} build and {count('fits')} fit a {BOARD} (modelled)."
    )
    if errors := [row["error"] for row in rows.values() if "error" in row]:
        print(f"{count('matches')} match NumPy. The cycles' worst error is {max(errors):.1%}.")
    print(f"Cycles and times are for {args.fcas} FCAs; times at {args.preset}, with transfers.")
    print("* Control depends on the data. ~ Extrapolated.")
    return int(
        any(row["builds"] == "NO" or "NO" in row.get("matches", "") for row in rows.values())
    )


if __name__ == "__main__":
    sys.exit(main())
