"""A damaged or unwritable cache, and too little memory or disk, as a command meets them."""

import errno
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from streamhw.cli import designs

KERNEL = """
import numpy as np, streamhw
@streamhw.kernel(x=streamhw.Stream(np.int8))
def twice(x):
    return x + x
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text(KERNEL)
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def assert_one_line(finished, words):
    [line] = [line for line in finished.err.splitlines() if " ..." not in line]
    assert (finished.status, line) == (2, f"error: {finished.json['error']}")
    assert words in line


@pytest.mark.slow
def test_a_build_from_a_truncated_cache_is_the_same(command, cache):
    assert command("build", "k.py", "--out", "first").status == 0
    for path in cache.rglob("*.*"):
        if path.is_file() and path.suffix in (".v", ".json"):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert command("build", "k.py", "--out", "second").status == 0
    assert Path("second/twice.v").read_text() == Path("first/twice.v").read_text()


def test_a_cache_that_cannot_be_written_is_named(command, cache):
    cache.write_text("my notes")
    assert_one_line(command("build", "k.py", "--json"), f"cannot write to the cache in {cache}")
    assert cache.read_text() == "my notes"


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (MemoryError(), "out of memory"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "out of memory"),
        (ImportError("advice\nlibm.so: failed to map segment from shared object"), "out of memory"),
        (RuntimeError("can't start new thread"), "out of memory"),
        (OSError(errno.ENOSPC, "No space left on device", "a.v"), "out of disk space: a.v"),
    ],
)
def test_running_out_gives_one_line(command, monkeypatch, error, words):
    def fail(args):
        raise error

    monkeypatch.setattr(designs, "run_list", fail)
    assert_one_line(command("list", "--json"), words)


def test_a_file_that_a_tool_left_short_without_a_word_is_not_kept(tmp_path, cache):
    script = "from streamhw.util.programs import run_program; import pathlib; "
    script += "run_program(['sh', '-c', 'head -c 9999 /dev/zero >out.v; true'], pathlib.Path())"
    finished = subprocess.run(
        [sys.executable, "-Bc", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "ResourceError: sh ran out of disk space" in finished.stderr


def test_a_full_standard_output_is_an_error():
    with Path("/dev/full").open("w") as full:
        words = [sys.executable, "-m", "streamhw", "list", "--json"]
        finished = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert finished.returncode == 2
    assert finished.stderr == "error: cannot write to standard output: No space left on device\n"
