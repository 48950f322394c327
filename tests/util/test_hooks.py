import subprocess
import sys

PROGRAM = """
import multiprocessing, os, threading
import streamhw

registered = []
os.register_at_fork = lambda **hooks: registered.append(hooks)
sent = vars(multiprocessing.current_process())["_config"]
before = dict(sent)
from streamhw.util import hooks

assert not registered and sent == before
for _ in range(2):
    hooks.pass_on(hooks.Inheritance("module:name", "folder", False))
    assert len(registered) == 1 and sent != before
    hooks.pass_on(None)
    assert sent == before
"""


def test_processes_are_left_alone_until_a_recording_starts():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
