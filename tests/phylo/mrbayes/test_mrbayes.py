import io
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw.api.chain import NativeChain
from streamhw.phylo.mrbayes.analysis import analyse, as_text
from streamhw.phylo.mrbayes.instance import EngineInstance
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.server import Server
from streamhw.runtime.machine import ChainedKernel

SEEDS = "set seed=3 swapseed=3"
QUICK = ["--backend", "cpu", "--no-projection", "--json"]


@pytest.fixture
def data(command):
    assert command("sequences", "--taxa", 7, "--sites", 90).status == 0
    return Path("7_90.nex")


@pytest.mark.slow
@pytest.mark.parametrize(
    "commands",
    [
        "lset nst=6 rates=invgamma; mcmc ngen=40 nchains=3 nruns=2",
        "charset a=1-30; charset b=31-90; partition p=2:a,b; set partition=p;"
        "lset applyto=(1) rates=gamma ngammacat=6; unlink statefreq=(all); mcmc ngen=40",
        "prset brlenspr=clock:uniform clockvarpr=igr; mcmc ngen=40",
        "set beaglescaling=always; mcmc ngen=40",
        "set beaglescaling=dynamic; lset rates=gamma; mcmc ngen=40",
    ],
)
def test_every_likelihood_agrees_with_the_real_beagle(command, data, commands):
    before = data.read_bytes()
    finished = command("mrbayes", data, "--commands", f"{SEEDS}; {commands}", "--check", *QUICK)
    assert finished.status == 0, finished.err
    assert finished.json["check"]["calls"] >= 40
    assert finished.json["check"]["mismatches"] == 0
    assert data.read_bytes() == before


@pytest.mark.slow
def test_the_rtl_runs_mrbayes_and_the_run_is_projected_and_recorded(command, data):
    commands = f"{SEEDS}; set beagleprecision=double; mcmc ngen=20 nchains=1 nruns=1"
    found = command(
        "mrbayes",
        data,
        "--commands",
        commands,
        "--check",
        "--record",
        "t",
        "--fcas",
        1,
        "--fold",
        8,
        "--json",
    ).json
    assert found["check"]["mismatches"] == 0
    assert found["cycles"] > found["calls"] * 30
    projection = found["projection"]
    terms = [projection[f"{term}_seconds"] for term in ("host", "driver", "engine")]
    assert min(terms) > 0
    assert projection["speedup"] == pytest.approx(projection["stock_seconds"] / sum(terms))
    assert projection["likelihood_speedup"] == pytest.approx(
        projection["stock_likelihood_seconds"] / sum(terms[1:])
    )
    assert any("float32" in notice for notice in found["notices"])
    assert len(streamhw.Trace("t")) == found["calls"]
    text = as_text(found)
    assert f"{found['cycles']:,}, with the FCAs busy" in text
    assert f"passed in all {found['check']['calls']} calls" in text
    assert "the Amdahl limit" in text and "notice: Double precision" in text


def test_the_drivers_time_has_the_command_lists_and_not_the_back_end(data, monkeypatch):
    clock = [0]

    def costing(seconds, function):
        def slowed(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return slowed

    monkeypatch.setattr("streamhw.phylo.mrbayes.server.thread_time", lambda: clock[0])
    monkeypatch.setattr(NativeChain, "execute", costing(1e6, NativeChain.execute))
    monkeypatch.setattr(ChainedKernel, "held_values", costing(1, ChainedKernel.held_values))
    server = Server("cpu", compares=False)
    timer = server.time_driver()
    analyse(Script(data, "mcmc ngen=5 nchains=1 nruns=1"), server, io.StringIO())
    assert timer.library_seconds > 0
    assert timer.seconds - timer.library_seconds == pytest.approx(server.engines[0].usage.calls)


@pytest.mark.parametrize(("word", "name"), [(".nex", "MrBayes"), ("mrbayes.comparison", "BEAGLE")])
def test_a_crash_of_mrbayes_or_beagle_is_reported(command, data, monkeypatch, word, name):
    started, likelihood = [], EngineInstance._likelihood

    class Noted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    def crash(*arguments):
        for process in started:
            if word in " ".join(map(str, process.args)):
                process.send_signal(signal.SIGSEGV)
        return likelihood(*arguments)

    monkeypatch.setattr(subprocess, "Popen", Noted)
    monkeypatch.setattr(EngineInstance, "_likelihood", crash)
    finished = command("mrbayes", data, "--commands", "mcmc ngen=100", "--check", *QUICK)
    assert finished.status == 2
    assert name in finished.err.splitlines()[-1]
    assert "Segmentation fault" in finished.err


@pytest.mark.slow
def test_proteins_run_on_the_20_state_engine(command):
    command("sequences", "--taxa", 5, "--sites", 30, "--model", "WAG")
    commands = "prset aamodelpr=fixed(wag); mcmc ngen=10 nchains=1 nruns=1"
    found = command("mrbayes", "5_30.nex", "--commands", commands, "--check", *QUICK).json
    assert (found["calls"] > 0, found["check"]["mismatches"]) == (True, 0)


def test_an_error_in_the_script_is_an_error_of_the_command(command, data):
    finished = command("mrbayes", data, "--commands", "nonsense", *QUICK)
    assert finished.status == 2
    assert "stopped at an error" in finished.err


def test_mrbayes_ends_when_the_simulator_dies(command, data, monkeypatch):
    def die(*arguments):
        raise streamhw.ToolError("the simulator died")

    monkeypatch.setattr(EngineInstance, "_likelihood", die)
    finished = command("mrbayes", data, "--commands", "mcmc ngen=100000", *QUICK)
    assert finished.status == 2
    assert "the simulator died" in finished.err


def test_simulated_sequences_are_likeliest_near_their_own_branch_lengths(command):
    command("sequences", "--taxa", 6, "--sites", 4000, "--model", "JC", "--seed", 2)
    found = [
        command(
            "likelihood",
            "6_4000.nex",
            "6_4000.nwk",
            "--model",
            "JC",
            "--backend",
            "cpu",
            "--min-branch",
            least,
            "--json",
        ).json["log_likelihood"]
        for least in (0, 0.1, 0.3)
    ]
    assert np.all(np.diff(found) < 0)
