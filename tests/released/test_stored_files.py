"""What release 0.1.0 stored opens whole, and every JSON key that it printed is still there."""

import json
import runpy
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import streamhw


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def key_paths(data, prefix=""):
    if isinstance(data, list):
        return {path for each in data for path in key_paths(each, prefix)}
    if isinstance(data, dict):
        inner = (key_paths(value, f"{prefix}{key}.") for key, value in data.items())
        return {prefix + key for key in data}.union(*inner)
    return set()


def assert_keeps_keys(old, new):
    assert key_paths(old) - key_paths(new) == set()


@pytest.mark.parametrize("name", ["job.trace", "every_node.trace"])
def test_a_trace_gives_every_call(stored, name):
    trace = streamhw.Trace(name)
    figures = ("kernel", "items", "operations", "bytes_read", "bytes_written", "seconds", "sync")
    calls = [
        [*(getattr(call, f) for f in figures), {k: v.tolist() for k, v in call.parameters.items()}]
        for call in trace
    ]
    assert trace.is_complete
    assert calls == read(stored / "calls.json")[name]


def test_a_profile_has_its_keys(stored, command):
    done = command("profile", "job.trace", "--out", "new", "--json")
    assert_keeps_keys(read(stored / "profile/profile.json"), done.json)


@pytest.mark.slow
def test_a_selection_is_reused(stored, command):
    done = command("replay", "job.trace", "--sample", "--json")
    assert done.status == 0, done.err
    old, new = read(stored / "replay.json"), done.json
    assert new["selection"] == old["selection"] | {"reused": True}
    assert new["simulated_jobs"] == old["simulated_jobs"]
    assert_keeps_keys(old, new)


def test_a_ranking_has_its_keys(stored, command):
    words = "sweep --trace job.trace --fcas 1,2 --device xc7z020 --confirm 0 --out new"
    assert command(*words.split()).status == 0
    assert_keeps_keys(read(stored / "ranking/ranking.json"), read(stored / "new/ranking.json"))


@pytest.mark.parametrize("driver", ["dma/inc_dma.py", "stream/inc_axis.py"])
def test_a_generated_driver_simulates_its_package(stored, driver):
    kernel = runpy.run_path(driver)["simulated"]()
    x = np.arange(-128, 128).astype(np.int8)
    np.testing.assert_array_equal(kernel(x), x + 1)


def test_a_build_folder_is_rebuilt_with_its_manifest_keys(stored, command):
    old = read(stored / "build/scale.manifest.json")
    assert command("build", "kernels.py:scale", "--fcas", 2, "--out", "build").status == 0
    new = read(stored / "build/scale.manifest.json")
    assert new["fcas"] == 2
    assert_keeps_keys(old, new)


def test_a_package_folder_is_rebuilt_with_its_manifest_keys(stored, command):
    old = read(stored / "dma/inc_dma.manifest.json")
    assert command("package", "kernels.py:inc", "--fcas", 2, "--out", "dma").status == 0
    new = read(stored / "dma/inc_dma.manifest.json")
    assert new["sha256"]["inc_dma.v"] != old["sha256"]["inc_dma.v"]
    assert_keeps_keys(old, new)


def test_device_and_board_files_are_read(stored, command):
    old = read(stored / "estimate.json")
    new = command("estimate", "kernels.py:scale", "--device", "device.toml", "--json").json
    assert (new["device"], new["board"]) == (old["device"], old["board"])
    assert_keeps_keys(old, new)


def test_a_sweep_goes_on_in_its_folder_and_loses_no_result(stored, command):
    def results():
        with closing(sqlite3.connect("sweep/results.sqlite")) as store:
            return set(store.execute("SELECT key, json FROM results"))

    old_results, old_points = results(), read(stored / "sweep/points.json")
    done = command(
        "sweep", "kernels.py:scale", "--config", "sweep.toml", "--out", "sweep", "--json"
    )
    assert done.json["points"] == 2
    assert old_results and old_results <= results()
    assert_keeps_keys(old_points, read(stored / "sweep/points.json"))


def test_a_signature_is_priced_on_a_stored_machine_profile(stored, command):
    words = "advise --signature advice/signature.json --profile machine/machine.json --out new"
    idioms = command(*words.split(), "--json").json["idioms"]
    instances = read(stored / "advice/signature.json")["instances"]
    assert sorted(each["line"] for each in idioms) == sorted(each["line"] for each in instances)


def test_a_history_keeps_its_timings(stored):
    from streamhw.tools.distribute.history import History

    [(device, records)] = read(stored / "history.json")["devices"].items()
    opened = History(stored / "history.json").of(device)
    assert [[[jobs, list(phases)] for jobs, phases in each.samples] for each in opened] == [
        each["samples"] for each in records.values()
    ]


def test_an_extracted_kernel_verifies_on_its_inputs(stored, command):
    kernel, inputs = "extracted/step_line5.py", "extracted/step_line5.npz"
    assert command("verify", kernel, "--inputs", inputs, "--json").json["passed"]
