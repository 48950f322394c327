import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

KERNEL = """\
import numpy as np
import streamhw
from streamhw import Param, Stream
print("noise from the user's file")

@streamhw.kernel(x=Stream(np.int16), a=Param(np.int16))
def shift(x, a):
    return x + a

@streamhw.kernel(x=Stream(np.float32))
def ordered(x):
    return np.partition(x, 1)

@streamhw.kernel(x=Stream(np.float64))
def wide(x):
    return x * x + x

def plain(x):
    return x
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)
    return "mine.py"


@pytest.mark.slow
def test_build_writes_verilog_a_manifest_and_a_report(command):
    built = command("build", "plf", "--fcas", 64, "--json").json
    assert (built["top"], built["fcas"]) == ("plf_top", 64)
    assert {"lut", "ff", "dsp", "bram", "fmax_mhz", "fits", "speedup"} <= built["estimate"].keys()
    assert "module plf_top" in Path(built["verilog"][0]).read_text()
    manifest = json.loads(Path(built["manifest"]).read_text())
    assert (manifest["format"], manifest["version"]) == ("streamhw-build", 1)
    assert manifest["latency_cycles"] == built["latency_cycles"]
    assert manifest["ports"]["in"]["in_data_left"] == 16 * 16 * 32
    report = Path(built["report"]).read_text()
    assert all(word in report for word in ("xc4vlx100", "xc5vlx110", "lfe5u-85f", "Modelled"))


@pytest.mark.slow
def test_a_design_that_does_not_fit_builds_and_says_so(command):
    finished = command("build", "plf", "--fcas", 64, "--fold", 1)
    assert finished.status == 0
    assert "does not fit" in finished.out


def test_the_report_on_float64_says_what_float32_would_save(command, mine):
    assert "With --format float32" in command("build", f"{mine}:wide").out


def test_json_is_alone_on_standard_output(command, mine):
    finished = command("verify", f"{mine}:shift", "--simulator", "icarus", "--json")
    assert (finished.status, finished.json["passed"], finished.json["mismatches"]) == (0, True, 0)
    assert "noise" in finished.err


def test_a_build_replaces_its_own_files_but_not_the_users(command, mine, tmp_path):
    assert command("build", f"{mine}:shift", "--out", "out").status == 0
    assert command("build", f"{mine}:shift", "--out", "out", "--fcas", 2).status == 0
    (tmp_path / "out/shift.v").write_text("module mine; endmodule")
    finished = command("build", f"{mine}:shift", "--out", "out")
    assert finished.status == 2
    assert (tmp_path / "out/shift.v").read_text() == "module mine; endmodule"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["build", "plff"], "Did you mean plf?"),
        (["build", "absent.py:f"], "there is no file absent.py"),
        (["build", "mine.py"], "holds several kernels"),
        (["build", "mine.py:plain"], "is not a kernel"),
        (["build", "mine.py:other"], "has no kernel other"),
        (["build", "mine.py:ordered"], "mine.py:12"),
        (["build", "plf", "--fcas", "6"], "multiples of 4"),
        (["build", "plf", "--fcas", "many"], "not a whole number"),
        (["build", "saxpy", "--out", "mine.py"], "cannot write"),
        (["verify", "mine.py:shift", "--inputs", "mine.py"], "not an .npz"),
        (["verify", "mine.py:shift", "--inputs", "absent.npz"], "cannot read"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(command, mine, words, message):
    finished = command(*words)
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize(
    ("text", "message"),
    [("def f(:\n", "bad.py:1"), ("\nimport absent\n", "bad.py:2"), ("exit(3)", "SystemExit")],
)
def test_a_file_that_does_not_load_is_reported_at_its_line(command, tmp_path, text, message):
    (tmp_path / "bad.py").write_text(text)
    finished = command("build", "bad.py:f")
    assert finished.status == 2
    assert message in finished.err


def test_a_kernel_file_may_have_a_bom_crlf_and_any_name(command, tmp_path):
    name = 'my "kernel" *) ü.py'
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + KERNEL.replace("\n", "\r\n").encode())
    assert command("verify", f"{name}:shift", "--simulator", "icarus").status == 0
    assert command("show", f"{name}:shift", "--out", ".").status == 0
    drawing = ElementTree.parse(tmp_path / "shift.graph.svg")
    assert f"{name}:8" in "".join(drawing.getroot().itertext())


def test_verify_runs_the_users_own_arrays(command, mine):
    np.savez("data.npz", x=np.arange(50, dtype=np.int16), a=np.int16(3))
    words = ["verify", f"{mine}:shift", "--inputs", "data.npz", "--simulator", "icarus"]
    assert command(*words, "--json").json["items"] == 100
    np.savez("data.npz", x=np.arange(50, dtype=np.int16))
    assert "holds x, but no a" in command(*words).err


def test_list_and_show_describe_the_bundled_designs(command):
    assert {"plf", "plf_root"} <= command("list", "--json").json["designs"].keys()
    shown = command("show", "plf", "--fold", 12).out
    assert "dot (" in shown
    assert "a beat every 12 cycles" in shown


@pytest.mark.parametrize("words", [[], ["build"], ["verify"], ["estimate"], ["likelihood"]])
def test_help_imports_no_heavy_library(words):
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamhw", *words, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "usage: streamhw" in finished.stdout
    assert not {"numpy", "amaranth"} & set(finished.stderr.split())
