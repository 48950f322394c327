from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw.designs.fir import fir
from tests.rtl.shell import kernels

X, TAPS = np.arange(50_000, dtype=np.float32) % 17, np.arange(8, dtype=np.float32)


@pytest.mark.parametrize(
    "words",
    [
        ["matmul", "--size", "70,33,129", "--blocks", "16,8,32"],
        ["matmul", "--size", "1", "--scheduler", "fcfs"],
        ["fft3d", "--size", "9,20,7", "--scheduler", "exhaustive"],
        ["fft3d", "--size", "32", "--memory", "0.04"],
        ["histogram", "--size", "5000"],
    ],
)
def test_a_run_matches_numpy_at_any_size(command, words):
    found = command("run", *words, "--workers", 2, "--no-fpga", "--json").json
    assert found["max_error"] < 1e-5
    assert sum(found["jobs"].values()) == sum(stage["jobs"] for stage in found["stages"])
    assert (found["clock"], found["projected"]["clock"]) == ("real", "virtual")
    assert "<svg" in Path(found["timeline"]).read_text()


@pytest.mark.slow
def test_the_simulated_fpga_gets_one_job(command):
    found = command("run", f"{kernels.__file__}:scaled", "--size", 4000, "--json").json
    assert (found["jobs"]["fpga"], found["max_error"]) == (1, 0)


@pytest.mark.long
@pytest.mark.parametrize("study", ["matmul", "fft3d"])
def test_the_studies_go_through_generated_hardware(command, study):
    found = command("run", study, "--size", 24, "--json").json
    assert (found["jobs"]["fpga"], found["passed"]) == (1, True)


def test_devices_shows_the_history_of_earlier_runs(command):
    command("run", "matmul", "--size", 200, "--no-fpga", "--clock", "real")
    cpu = command("devices", "--json").json["devices"][0]
    assert cpu["history"][0]["work"] == "matmul (BLAS)"
    assert "matmul" in command("devices").out


def test_a_distributed_kernel_is_called_like_the_kernel():
    shared = streamhw.distribute(fir, workers=2, gpu=False, scheduler="fcfs")
    assert (shared(X, taps=TAPS) == fir(X, TAPS)).all()
    assert sum(shared.last_run.jobs.values()) > 2


def test_dask_workers_take_jobs():
    from distributed import Client

    options = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        shared = streamhw.distribute(fir, workers=0, gpu=False, dask=client)
        assert (shared(X, TAPS) == fir(X, TAPS)).all()
    assert set(shared.last_run.jobs) == {"dask0", "dask1"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["matmul", "--size", "0"], "from 1 up"),
        (["matmul", "--size", "1000000"], "smaller --size"),
        (["fft3d", "--memory", "0.001", "--no-fpga"], "no device can run"),
    ],
)
def test_bad_options_are_bad_input(command, words, message):
    finished = command("run", *words)
    assert (finished.status, message in finished.err) == (2, True)
