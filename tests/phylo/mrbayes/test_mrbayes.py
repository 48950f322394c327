import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streamhw
from streamhw.phylo import TreeEngine
from streamhw.phylo.mrbayes import hosting
from streamhw.phylo.mrbayes.analysis import as_text
from streamhw.phylo.mrbayes.supervisor import HostedEngine, Supervisor

SEEDS = "set seed=3 swapseed=3"
QUICK = ["--backend", "cpu", "--no-projection", "--json"]
CLIENT = """
int beagleCreateInstance(), beagleSetTipStates(), beagleUpdateTransitionMatrices();
int beagleUpdatePartials(), beagleCalculateEdgeLogLikelihoods();
#define JOIN(node, left, right) beagleUpdatePartials(0, (int[]){node, 0, 0, left, 0, right, 0}, 1)
#define EDGE(node, other) beagleCalculateEdgeLogLikelihoods( \\
    0, &(int){node}, &(int){other}, zeros, 0L, 0L, zeros, zeros, zeros, 1, &total)
int main(void) {
    int zeros[5] = {0};
    double total = 0, details[8];
    beagleCreateInstance(TAXA, TAXA, TAXA, 4, 5, 1, 1, RATES, 0, 0L, 0, 0L, 0L, details);
    for (int tip = 0; tip < TAXA; tip++) beagleSetTipStates(0, tip, zeros);
    beagleUpdateTransitionMatrices(0, 0, zeros, 0L, 0L, &total, 1);
    CALLS;
}
"""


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
        "--copies",
        3,
        "--json",
    ).json
    assert found["check"]["mismatches"] == 0
    assert found["cycles"] > found["calls"] * 30
    assert found["jobs"] == 3 * found["lists"]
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


@pytest.mark.slow
def test_the_library_makes_the_lists_and_counts_of_the_python_engine(tmp_path):
    """The same random edits of a tree, through `Partition` of engine.py and of partition.c."""
    supervisor, taxa, rates = Supervisor("cpu", compares=False), 14, 6
    engine, random = TreeEngine(backend="cpu"), np.random.default_rng(0)
    partition, same = engine.partition(5, rates), np.tile(np.eye(4), (rates, 1, 1))
    pool, children, calls = list(range(taxa)), {}, []
    for tip in range(taxa):
        partition.set_tip(tip, [1] * 5)
    for node in range(taxa, 2 * taxa - 2):
        random.shuffle(pool)
        children[node], pool = pool[:2], [node, *pool[2:]]
    with streamhw.record(tmp_path / "python"):
        for turn in range(40):
            changed = set(children) if not turn else {int(random.choice(list(children)))}
            for node, (left, right) in children.items():
                if changed & {node, left, right}:
                    changed.add(node)
                    partition.join(node, left, same, right, same)
                    calls.append(f"JOIN({node}, {left}, {right})")
            partition.log_likelihood(pool[0], np.ones(4), np.ones(rates), pool[1], same)
            calls.append(f"EDGE({pool[0]}, {pool[1]})")
    source = CLIENT.replace("CALLS", ";".join(calls)).replace("RATES", str(rates))
    (tmp_path / "client.c").write_text(source.replace("TAXA", str(taxa)))
    build = ["cc", "-w", "client.c", supervisor.library(), "-o", "client"]
    subprocess.run(build, cwd=tmp_path, check=True)
    supervisor.times_driver = True
    ours, theirs = socket.socketpair()
    with ours, theirs, streamhw.record(tmp_path / "c"):
        variables = {"STREAMHW_SOCKET": str(theirs.fileno())}
        with subprocess.Popen(tmp_path / "client", env=variables, pass_fds=[theirs.fileno()]):
            theirs.close()
            hosting._serve(ours, supervisor, lambda states: True)
    in_c, in_python = (
        [job.call_list.commands for job in streamhw.Trace(tmp_path / name).jobs()]
        for name in ("c", "python")
    )
    assert len(in_c) == 40
    assert in_c == in_python
    assert supervisor.engines[0].work == engine.work
    assert any(len(set(each.counts)) == 3 for each in engine.work)
    assert min(supervisor.engines[0].driver_seconds.values()) > 0


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--backend cpu --flush-subnormals", "cannot flush subnormals"),
        ("--backend cpu --copies 2", "needs simulation"),
        ("--copies 0", "from 1 to 8"),
        ("--board-copies 5", "from 1 to 4"),
        ("--board kv260 --board-copies 2", "from 1 to 1"),
        ("--board-copies 4 --board-fcas 6", "shared equally"),
    ],
)
def test_options_that_cannot_be_met_are_refused_before_the_run(command, data, flags, why):
    finished = command("mrbayes", data, "--commands", "mcmc ngen=5", *flags.split())
    assert finished.status == 2
    assert why in finished.err
    assert not list(Path().glob("*.p"))


def test_a_crash_of_mrbayes_is_reported(command, data, monkeypatch):
    started, take = [], Supervisor.take

    class Noted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    def crash(self, report, accepts):
        for process in started if report[0] == "compared" else ():
            process.send_signal(signal.SIGSEGV)
        return take(self, report, accepts)

    monkeypatch.setattr(subprocess, "Popen", Noted)
    monkeypatch.setattr(Supervisor, "take", crash)
    finished = command("mrbayes", data, "--commands", "mcmc ngen=100000", "--check", *QUICK)
    assert finished.status == 2
    assert "MrBayes" in finished.err.splitlines()[-1]
    assert "Segmentation fault" in finished.err


def test_a_likelihood_that_differs_from_beagles_fails_the_check(command, data, monkeypatch):
    monkeypatch.setattr("streamhw.phylo.mrbayes.supervisor.TOLERANCE", 1e-15)
    finished = command("mrbayes", data, "--commands", "mcmc ngen=5", "--check", *QUICK)
    assert finished.status == 1
    assert 0 < finished.json["check"]["largest_error"] < 1e-7 * 7 * 90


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


def test_mrbayes_ends_when_the_engine_fails(command, data, monkeypatch):
    monkeypatch.setattr(HostedEngine, "library", Path("/absent/engine.so"))
    finished = command("mrbayes", data, "--commands", "mcmc ngen=100000", *QUICK)
    assert finished.status == 2
    assert "the engine cannot be loaded: /absent/engine.so" in finished.err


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


def test_a_last_report_is_read_though_the_answer_before_it_finds_nobody():
    ours, theirs = socket.socketpair()
    taken = []
    with ours:
        with theirs:
            theirs.sendall(b'["instance"]\n["fault"]\n')
        service = SimpleNamespace(take=lambda report, _: taken.extend(report) or [True])
        hosting._serve(ours, service, bool)
    assert taken == ["instance", "fault"]
