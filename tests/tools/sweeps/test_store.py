import sqlite3
from contextlib import closing

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Stream
from streamhw.api.design import Design
from streamhw.devices import load_device
from streamhw.devices.synthesis import find_tool
from streamhw.ir.storing import graph_key
from streamhw.tools.sweeps.tasks import tools_key
from streamhw.tools.sweeps.work import Store
from tests.tools.sweeps.samples import user_board, user_device, user_kernel


def test_a_result_is_reused_only_for_the_same_content(swept, cpu, tmp_path, monkeypatch):
    def computed(constant=3, lut=20_000, link=1.0, folder="a", **settings):
        kernel = user_kernel(tmp_path / folder, constant)
        user_board(tmp_path / folder / "board.toml", link)
        device = user_device(tmp_path / folder / "part.toml", lut=lut, board="board.toml")
        return swept(kernel, tmp_path, **{"fcas": "1,2", "device": device} | settings).computed

    assert computed() == 2
    assert computed() == computed(folder="moved") == computed(max_watts=1) == 0
    assert computed(fcas="1:3") == 1
    changes = [{"constant": 5}, {"lut": 900}, {"link": 2}, {"size": 9}, {"mhz": 50}, {"stages": 3}]
    assert [computed(**change) for change in changes] == [2] * len(changes)
    cpu(2e8)
    assert computed() == 2
    monkeypatch.setattr("streamhw.tools.sweeps.tasks.model_version", lambda: "another")
    assert computed() == 2


def test_the_key_sees_wiring_large_tables_and_the_step_of_a_scan():
    def key(function):
        return graph_key(Design(streamhw.kernel(x=Stream(np.uint16))(function)).traced)

    table = np.arange(1 << 16, dtype=np.uint16)
    altered = table.copy()
    altered[30_000] = 0
    functions = [
        lambda x: x - (x >> 1),
        lambda x: (x >> 1) - x,
        lambda x: table[x],
        lambda x: altered[x],
        lambda x: streamhw.scan(lambda s, v: (s ^ v, s), np.uint16(0), x)[1],
        lambda x: streamhw.scan(lambda s, v: (s | v, s), np.uint16(0), x)[1],
    ]
    assert len(set(map(key, functions))) == len(functions)
    assert key(functions[-1]) == key(functions[-1])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE mine (a)", "was not written by streamhw"),
        (f"PRAGMA application_id = {int.from_bytes(b'sthw')}; PRAGMA user_version = 9", "format 9"),
        (None, "is damaged, or is not a sweep's"),
    ],
)
def test_a_file_that_is_not_this_versions_is_refused_and_left_alone(tmp_path, script, message):
    path = tmp_path / "results.sqlite"
    if script:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
    else:
        path.write_text("notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        Store(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("tool", "repeated"),
    [("yosys", {"synthesis"}), ("nextpnr-ecp5", {"synthesis"}), ("verilator", {"simulation"})],
)
def test_another_version_of_a_tool_repeats_only_its_tasks(tmp_path, monkeypatch, tool, repeated):
    def keys():
        find_tool.cache_clear()
        kinds = ("model", "simulation", "synthesis")
        return {(kind, tools_key(kind, load_device("lfe5u-85f"))) for kind in kinds}

    before = keys()
    (tmp_path / tool).write_text("#!/bin/sh\necho 99")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    after = keys()
    find_tool.cache_clear()
    assert {kind for kind, _ in after - before} == repeated
