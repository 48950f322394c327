"""Sampled replay against full replay, beside a random sample and the estimator alone.

    python -m benchmarks.traces.sampling [NAME ...] [--scale 1]

Each selection is made on the first design point, and reused on the other three. Traces and full
replays are cached.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np

import streamhw
from benchmarks.traces.workloads import WORKLOADS
from streamhw.cli import main as command
from streamhw.phylo.mrbayes.analysis import analyse
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor
from streamhw.tools.traces.machine import Machine
from streamhw.tools.traces.replaying import job_cycles, replay_sample
from streamhw.tools.traces.sampling import choose
from streamhw.util.cache import cached_directory, digest

POINTS = [
    {"fcas": 1, "device": "xcu250"},
    {"fcas": 4, "device": "xcu250"},
    {"fcas": 1, "fold": 2, "device": "xc7z020"},
    {"fcas": 2, "mhz": 100, "device": "lfe5u-85f"},
]
DRAWS = 400
PARTITIONED = """
set seed=1 swapseed=1; charset a=1-30; charset b=31-150; charset c=151-500;
partition three=3:a,b,c; set partition=three; lset applyto=(1) nst=6 rates=gamma;
unlink statefreq=(all) revmat=(all); mcmc ngen={} nchains=1 nruns=1
"""


def mrbayes(scale):
    with tempfile.TemporaryDirectory() as folder:
        command(["sequences", "--taxa", "16", "--sites", "500", "--out", folder])
        script = Script(next(Path(folder).glob("*.nex")), PARTITIONED.format(int(900 * scale)))
        analyse(script, Supervisor("cpu", compares=False), io.StringIO())


def recorded(workload, scale):
    def record(folder):
        with streamhw.record(folder / "run.trace"):
            workload(scale)

    source = Path(__file__).with_name("workloads.py").read_text()
    key = digest(source, PARTITIONED, workload.__name__, str(scale))
    return streamhw.Trace(cached_directory("benchmark-traces", key, record) / "run.trace")


def every_job(trace, point):
    def replay(folder):
        machine = Machine(trace.units, **point)
        np.save(folder / "cycles.npy", [cycles for _, cycles in job_cycles(trace, machine)])

    key = digest(trace.digest, repr(point))
    return np.load(cached_directory("benchmark-replays", key, replay) / "cycles.npy")


def random_error(cycles, budget):
    """The mean error of random jobs that take as many cycles as the sample."""
    count = max(1, round(budget / cycles.mean()))
    drawn = np.random.default_rng(0).choice(cycles, (DRAWS, count))
    return np.abs(drawn.mean(axis=1) / cycles.mean() - 1).mean()


def row(name, trace):
    selection = choose(trace, Machine(trace.units, **POINTS[0]))
    truths = [every_job(trace, point) for point in POINTS]
    found = [replay_sample(trace, Machine(trace.units, **point), selection) for point in POINTS]
    errors = [each.cycles / truth.sum() - 1 for each, truth in zip(found, truths, strict=True)]
    first, total = found[0], truths[0].sum()
    inside = sum(abs(error) <= each.error for error, each in zip(errors, found, strict=True))
    return [
        name,
        f"{len(trace):,}",
        f"{total / 1e6:.1f} M",
        f"{selection.division}, {selection.features}, {len(selection.centres)}",
        f"{total / first.simulated_cycles:,.0f}x",
        f"{errors[0]:+.2%}",
        ", ".join(f"{error:+.2%}" for error in errors[1:]),
        f"{inside} of {len(POINTS)}",
        f"{random_error(truths[0], first.simulated_cycles):.1%}",
        f"{first.modelled_cycles / total - 1:+.1%}",
    ]


def main():
    workloads = WORKLOADS | {"mrbayes": mrbayes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(workloads), metavar="NAME")
    parser.add_argument("--scale", type=float, default=1)
    args = parser.parse_args()
    heading = ["Workload", "Calls", "Cycles", "Division, vector, clusters", "Fewer", "Error"]
    heading += ["On three other points", "In the interval", "Random", "Estimator"]
    for cells in (heading, ["---"] * len(heading)):
        print("|", " | ".join(cells), "|")
    for name in args.names:
        print("|", " | ".join(row(name, recorded(workloads[name], args.scale))), "|", flush=True)


if __name__ == "__main__":
    main()
