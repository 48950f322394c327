"""Time and memory of building and verifying plf, as a Markdown table.

Each command starts from an empty cache. Beside them stands the plain way to the same Verilog:
Amaranth elaborating every operator anew.
"""

import os
import subprocess
import sys
import tempfile
import time

STREAMHW = [sys.executable, "-m", "streamhw"]
PLAIN_AMARANTH = """
from amaranth.back import verilog
from amaranth.hdl import Module
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.operators.base import Operator

parts = [unit.part for unit in Design(plf, fcas=64).plan.main.fca.units]
operators = [part.create() for part in parts * 64 if isinstance(part, Operator)]
m = Module()
m.submodules += operators
verilog.convert(m, ports=[operator.y for operator in operators])
"""
RUNS = {
    "`build plf --fcas 64`": [*STREAMHW, "build", "plf", "--fcas", "64"],
    "`build plf --fcas 640`": [*STREAMHW, "build", "plf", "--fcas", "640"],
    "`verify plf --fcas 64`": [*STREAMHW, "verify", "plf", "--fcas", "64"],
    "`verify plf --fcas 64 --fold 1`": [*STREAMHW, "verify", "plf", "--fcas", "64", "--fold", "1"],
    "Plain Amaranth, the operators of those 64 FCAs": [sys.executable, "-c", PLAIN_AMARANTH],
}


def measured(command):
    """Seconds, and the megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "STREAMHW_CACHE": scratch}
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    measured([*STREAMHW, "build", "saxpy"])  # Yosys compiles itself at its first start.
    print("| Run | Seconds | MB |\n| --- | --- | --- |")
    for name, command in RUNS.items():
        seconds, megabytes = measured(command)
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
