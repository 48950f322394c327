"""The tree engine in simulation: MrBayes's trace beside stock MrBayes's, the bytes of a tree, and
the modelled cycles of one die's copy beside those of its Verilog.

python -m benchmarks.mrbayes.engine [trace] [bytes] [cycles]
"""

import io
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from streamhw import NullBackend
from streamhw.api.accelerator import simulated
from streamhw.api.chain import chain_driver
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.devices.dram import Dram
from streamhw.estimate.time import ChainJob, time_of
from streamhw.phylo import TreeEngine, load_problem, log_likelihood
from streamhw.phylo.mrbayes.analysis import analyse
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor
from streamhw.runtime.commands import BoundList
from streamhw.runtime.memory import DeviceArray
from streamhw.sim.system import timing_simulator
from streamhw.util.programs import run_program

SHARED = Path(__file__).resolve().parents[3] / "shared" / "phylo"
CHAIN = "mcmc ngen=1000 samplefreq=1 nchains=1 nruns=1"
MODELS = {"the default, F81": "lset nst=1", "GTR+I+G": "lset nst=6 rates=invgamma"}
COPIES = 4


def log_likelihoods(folder):
    return np.loadtxt(next(folder.glob("*.p")), skiprows=2, usecols=1)


def trace():
    for (name, model), copies in zip(MODELS.items(), (COPIES, 1), strict=True):
        commands = f"set seed=1 swapseed=1 precision=12 beagleprecision=double; {model}; {CHAIN}"
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = Path(scratch, "ours"), Path(scratch)
            script, supervisor = (
                Script(SHARED / "primates.nex", commands),
                Supervisor("simulation", False, copies=copies),
            )
            (theirs / "stock.nex").write_text(script.copies()[script.path])
            run_program(["mb", "stock.nex"], theirs)
            started = time.perf_counter()
            analyse(script, supervisor, io.StringIO(), ours)
            seconds = time.perf_counter() - started
            error = np.abs(log_likelihoods(ours) - log_likelihoods(theirs)).max()
        cycles = supervisor.engines[0].usage.cycles
        found = f"within {error:.2g}, {cycles:,} cycles, {seconds:.0f} s"
        print(f"{name}, {supervisor.engines[0].describe()}: {found}", flush=True)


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


def cycles(taxa=60, patterns=12_500, lists=24):
    """A random tree in which one branch after another changes."""
    engine = TreeEngine(backend=NullBackend(), keep="reused", fcas=16, per_die=True)
    design, random = engine.chain._design, np.random.default_rng(0)
    dram = Dram.matching(design.plan.bus.word_bytes, design.point.mhz)
    partition, bound = engine.partition(patterns, 4), []
    engine.chain.execute = lambda each, run=engine.chain.execute: bound.append(each) or run(each)
    pool, children, same = list(range(taxa)), {}, np.tile(np.eye(4), (4, 1, 1))
    for tip in pool:
        partition.set_tip(tip, np.ones(patterns, int))
    for node in range(taxa, 2 * taxa - 1):
        random.shuffle(pool)
        children[node], pool = pool[:2], [node, *pool[2:]]
    for turn in range(lists):
        changed = {int(random.choice(list(children)))} if turn else set(children)
        for node, (left, right) in children.items():
            if changed & {node, left, right}:
                changed.add(node)
                partition.join(node, left, same, right, same)
        partition.log_likelihood(pool[0], np.ones(4), np.ones(4))
    driver, errors = chain_driver(design, timing_simulator(design.rtl, dram)), []
    for each in bound:
        before, zeros = driver.usage.cycles, [DeviceArray.of(a.host) for a in each.inputs]
        driver.execute(BoundList(each.commands, zeros, each.params))
        modelled = time_of(design.point, ChainJob(each.commands), design.board, dram).cycles
        errors.append((modelled, driver.usage.cycles - before))
    modelled, counted = np.transpose(errors)
    print(f"{lists} lists: {counted.sum():,.0f} cycles in simulation")
    print(f"The model: {modelled.sum() / counted.sum() - 1:+.1%} in all; for each list", end=" ")
    print(*(f"{each:+.0%}" for each in modelled / counted - 1))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("trace", "bytes", "cycles"):
        {"trace": trace, "bytes": bytes_, "cycles": cycles}[part]()
