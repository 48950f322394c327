import json
import signal
from dataclasses import dataclass

import pytest

from streamhw.cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit_:
            status = exit_.code
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell's background jobs ignore it, and the tests that press it would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
