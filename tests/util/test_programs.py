import sys

import pytest

from streamhw.util.errors import ResourceError, ToolError
from streamhw.util.programs import program_version, run_program


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -9 $$", "killed, most likely because memory ran out"),
        ("echo 'g++: fatal error: Killed signal terminated program cc1plus'; exit 2", "killed"),
        ("echo a; echo 'cc1plus: out of memory allocating 8 bytes'; exit 1", "ran out of memory"),
        ("echo a; echo b | cat >/dev/full", "ran out of disk space"),
        ("ulimit -f 1; exec head -c 9999 /dev/zero >big", "ran out of disk space"),
    ],
)
def test_a_program_that_runs_out_gives_one_line(tmp_path, script, message):
    with pytest.raises(ResourceError, match=message) as raised:
        run_program(["sh", "-c", script], tmp_path)
    assert "\n" not in str(raised.value)


def test_any_other_failure_shows_what_the_program_printed():
    with pytest.raises(ToolError, match=r"json\.tool failed with status 1:\nExpecting value"):
        run_program([sys.executable, "-m", "json.tool"])


def test_the_version_is_that_of_the_program_now_on_the_path(tmp_path, monkeypatch):
    for version in "12":
        program = tmp_path / version / "tool"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\necho {version}")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent))
        assert program_version("tool") == f"{version}\n"
