"""The tree engine in simulation: MrBayes's trace beside stock MrBayes's, and the bytes of a tree.

python -m benchmarks.mrbayes.engine [trace] [bytes]
"""

import io
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from streamhw.api.accelerator import simulated
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.phylo import TreeEngine, load_problem, log_likelihood
from streamhw.phylo.mrbayes.analysis import analyse
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor
from streamhw.util.programs import run_program

SHARED = Path(__file__).resolve().parents[3] / "shared" / "phylo"
CHAIN = "mcmc ngen=1000 samplefreq=1 nchains=1 nruns=1"
MODELS = {"the default, F81": "lset nst=1", "GTR+I+G": "lset nst=6 rates=invgamma"}


def log_likelihoods(folder):
    return np.loadtxt(next(folder.glob("*.p")), skiprows=2, usecols=1)


def trace():
    for name, model in MODELS.items():
        commands = f"set seed=1 swapseed=1 precision=12 beagleprecision=double; {model}; {CHAIN}"
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = Path(scratch, "ours"), Path(scratch)
            script, supervisor = (
                Script(SHARED / "primates.nex", commands),
                Supervisor("simulation", False),
            )
            (theirs / "stock.nex").write_text(script.copies()[script.path])
            run_program(["mb", "stock.nex"], theirs)
            started = time.perf_counter()
            analyse(script, supervisor, io.StringIO(), ours)
            seconds = time.perf_counter() - started
            error = np.abs(log_likelihoods(ours) - log_likelihoods(theirs)).max()
        cycles = supervisor.engines[0].usage.cycles
        print(f"{name}: within {error:.2g}, {cycles:,} cycles, {seconds:.0f} s", flush=True)


def bytes_():
    (case,) = (c for c in json.loads((SHARED / "cases.json").read_text()) if c["name"] == "rbcl500")
    expected = case["expected"]["gtr_i_g4"]
    problem = load_problem(SHARED / case["alignment"], SHARED / case["tree"], expected["model"])
    engine, driver = TreeEngine(fcas=4), simulated(Design(plf, fcas=4, fold=1, device="xcu250"))
    errors = [
        log_likelihood(problem, each) - expected["log_likelihood"] for each in (engine, driver)
    ]
    usage, totals = engine.usage, driver.totals
    per_node = totals.bytes_in + totals.bytes_out + totals.parameter_bytes
    print(f"A call of plf for each node: {per_node:,} bytes, error {errors[1]:.2g}")
    print(f"The engine: {usage.bus_bytes:,} bytes, error {errors[0]:.2g}")
    print(
        f"{per_node / usage.bus_bytes:.1f}x fewer; busy in {usage.busy_cycles / usage.cycles:.1%}"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("trace", "bytes"):
        {"trace": trace, "bytes": bytes_}[part]()
