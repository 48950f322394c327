"""Real processes, on loopback."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

import streamhw
from streamhw import ToolError
from streamhw.tools.sweeps import cluster
from streamhw.tools.sweeps.request import Request
from streamhw.tools.sweeps.study import KernelSweep
from streamhw.tools.sweeps.work import Store
from tests.tools.sweeps.samples import user_board, user_device, user_kernel

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(streamhw.__file__).parents[1])}
GRID, POINTS = {"fcas": "1:750", "fold": "1,2"}, 1500
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def command(out, *more):
    flags = [word for name, values in GRID.items() for word in (f"--{name}", values)]
    return [
        sys.executable,
        "-m",
        "streamhw",
        "sweep",
        "saxpy",
        *flags,
        "--out",
        out,
        "--json",
        *more,
    ]


def saved(out):
    try:
        with closing(sqlite3.connect(f"file:{out}/results.sqlite?mode=rw", uri=True)) as database:
            return database.execute("SELECT count(*) FROM results").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def wait_until(holds):
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_goes_on(out, unbroken):
    before = saved(out)
    assert 0 < before < POINTS
    finished = subprocess.run(command(out), env=ENVIRONMENT, capture_output=True, check=True)
    summary = json.loads(finished.stdout)
    assert (summary["reused"], summary["computed"]) == (before, POINTS - before)
    assert json.loads((out / "points.json").read_text())["rows"] == unbroken


@pytest.fixture(scope="module")
def unbroken():
    return streamhw.sweep("saxpy", **GRID)


@pytest.mark.slow
def test_after_a_kill_the_workers_leave_and_the_same_command_goes_on(tmp_path, unbroken):
    with subprocess.Popen(command(tmp_path, "--workers", "1"), env=ENVIRONMENT) as client:
        wait_until(lambda: saved(tmp_path) or client.poll() is not None)
        workers = psutil.Process(client.pid).children(recursive=True)
        client.kill()
    assert workers
    assert_goes_on(tmp_path, unbroken)
    wait_until(lambda: all(map(is_gone, workers)))


@pytest.mark.slow
def test_after_a_full_disk_the_same_command_goes_on(tmp_path, unbroken):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))

    full = subprocess.run(
        command(tmp_path), env=ENVIRONMENT, capture_output=True, text=True, preexec_fn=limit_files
    )
    assert full.returncode == 2
    assert "make room" in full.stderr and "Traceback" not in full.stderr
    assert_goes_on(tmp_path, unbroken)


@contextmanager
def foreign_cluster(folder, count):
    """Each process has a folder and a cache of its own. Yields the address and the processes."""
    processes = []

    def start(program, *arguments):
        home = folder / f"{program}{len(processes)}"
        home.mkdir()
        words = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments, *LOOPBACK]
        own = {"STREAMHW_CACHE": str(home), "DASK_TEMPORARY_DIRECTORY": str(home)}
        environment = (ENVIRONMENT if program == "worker" else os.environ) | own
        processes.append(subprocess.Popen(words, cwd=home, env=environment))

    try:
        card = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        for _ in range(count):
            start("worker", address, "--no-nanny", "--nthreads", "1")
        with cluster.Client(address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=300)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def unseen_study(folder, **settings):
    """The user's files are gone before any worker could read them."""
    kernel = user_kernel(folder)
    user_board(folder / "board.toml")
    settings.setdefault("device", user_device(folder / "part.toml", board="board.toml"))
    study = KernelSweep(kernel, Request.of(settings))
    shutil.rmtree(folder)
    return study


@pytest.mark.slow
def test_a_cluster_needs_no_file_and_survives_a_lost_worker_but_not_a_lost_scheduler(
    tmp_path, cpu, monkeypatch
):
    alone = unseen_study(tmp_path / "user", **GRID)
    alone.run(None)
    put, victims = Store.put, []

    def put_and_kill(store, kind, results):
        put(store, kind, results)
        if victims:
            victims.pop().kill()

    monkeypatch.setattr(Store, "put", put_and_kill)
    with foreign_cluster(tmp_path, 2) as (address, (scheduler, worker, _)):
        victims.append(worker)
        study = unseen_study(tmp_path / "user", scheduler=address, **GRID)
        study.run(tmp_path / "first")
        assert study.rows() == alone.rows()
        assert study.computed == saved(tmp_path / "first") == POINTS

        victims.append(scheduler)
        with pytest.raises(ToolError, match="scheduler was lost"):
            unseen_study(tmp_path / "user", scheduler=address, **GRID).run(tmp_path / "second")
    resumed = unseen_study(tmp_path / "user", **GRID)
    resumed.run(tmp_path / "second")
    assert resumed.reused > 0 and resumed.rows() == alone.rows()


def test_a_worker_with_other_code_refuses_to_give_figures():
    with pytest.raises(ToolError, match="another streamhw"):
        cluster.on_worker("another", b"", b"")


@pytest.mark.long
def test_foreign_workers_confirm_points_and_only_a_failed_tool_is_tried_again(tmp_path, cpu):
    with foreign_cluster(tmp_path, 1) as (address, _):

        def confirmed(**more):
            settings = {"fcas": "1,2", "device": "ice40up5k", "confirm": 1, "scheduler": address}
            study = unseen_study(tmp_path / "user", **settings, **more)
            study.run(tmp_path)
            return study.computed, study.rows()[1]

        computed, row = confirmed(timeout=0.001)
        assert (computed, row["status"], row["verified"]) == (4, "failed", True)
        assert "did not finish" in row["reason"]
        computed, row = confirmed()
        assert (computed, row["clock_basis"], row["recommended"]) == (1, "placed and routed", True)
        assert row["items_per_second"] == pytest.approx(2e6 * row["fmax_mhz"], rel=0.01)
        assert confirmed() == (0, row)
