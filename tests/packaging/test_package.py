import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rtl.shell import kernels

DESIGN = f"{kernels.__file__}:scaled"


def run(*words):
    return subprocess.run([str(word) for word in words], capture_output=True, text=True)


def fusesoc(target, top):
    return run(
        sys.executable, "-m", "fusesoc.main", "--cores-root=ip", "run", "--target", target, top
    )


@pytest.mark.parametrize("options", [[], ["--interface", "stream"], ["--predictable"]])
def test_the_core_lints_and_its_bench_passes(command, options):
    found = command("package", DESIGN, *options, "--out", "ip", "--json").json
    assert all(Path(path).is_file() for path in (*found["verilog"], found["core"], found["driver"]))
    linted, simulated = fusesoc("lint", found["top"]), fusesoc("sim", found["top"])
    assert linted.returncode == 0, linted.stderr
    assert "PASS" in simulated.stdout, simulated.stdout + simulated.stderr


def test_the_bench_fails_on_a_wrong_result(command):
    found = command("package", DESIGN, "--interface", "stream", "--out", "ip", "--json").json
    verilog, port = Path(found["verilog"][0]), "assign m_axis_tdata = "
    verilog.write_text(verilog.read_text().replace(port, f"{port}32'd64 ^ ", 1))
    simulated = fusesoc("sim", found["top"])
    assert "FAIL" in simulated.stdout
    assert simulated.returncode


def test_the_header_compiles_and_agrees_with_the_manifest(command):
    found = command("package", DESIGN, "--out", "ip", "--json").json
    registers = json.loads(Path(found["manifest"]).read_text())["system"]["registers"]
    assert [registers[name]["offset"] for name in ("control", "length")] == [0x00, 0x10]
    checks = (
        f'_Static_assert(SCALED_DMA_REG_{name.upper()} == {each["offset"]}, "{name}");'
        for name, each in registers.items()
    )
    Path("use.c").write_text("\n".join(['#include "ip/scaled_dma.h"', *checks]))
    compiled = run("cc", "-Wall", "-Wextra", "-Werror", "-c", "use.c")
    assert compiled.returncode == 0, compiled.stderr


def test_the_driver_imports_only_numpy_and_runs_its_own_verilog(command):
    command("package", DESIGN, "--out", "ip")
    program = (
        "import sys; sys.path.insert(0, 'ip'); import numpy as np, scaled_dma\n"
        "assert 'streamhw' not in sys.modules\n"
        "print(scaled_dma.simulated()(np.int32([1, 2, 3]), gain=-2))"
    )
    assert run(sys.executable, "-c", program).stdout == "[-2 -4 -6]\n"


def test_a_file_that_the_user_changed_is_kept(command):
    header = Path(command("package", DESIGN, "--out", "ip", "--json").json["header"])
    assert command("package", DESIGN, "--out", "ip", "--fcas", 2).status == 0
    header.write_text("mine")
    finished = command("package", DESIGN, "--out", "ip")
    assert (finished.status, header.read_text()) == (2, "mine")
    assert "move it" in finished.err


def test_the_boards_top_level_works_through_its_pins(command):
    found = command("package", DESIGN, "--board", "ulx3s-25f", "--no-bitstream", "--json").json
    assert max(each["length"] for each in found["board"]["simulated"]) > 100


@pytest.mark.long
def test_the_boards_bitstream_meets_timing(command):
    found = command("package", "saxpy", "--board", "ulx3s-25f", "--json").json
    assert found["synthesis"]["fmax_mhz"] >= found["board"]["mhz"]
    assert b"LFE5U-25F" in Path(found["bitstream"]).read_bytes()[:200]
