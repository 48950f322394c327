"""Holds the time model to the real driver, on a back end that takes set times.

python -m benchmarks.overlap

Each transfer sleeps for as long as the board's link would take, and each job for as long as the
cycle model gives for its own rows. So this checks how the steps are put together, not the steps.
The link and the clock are slowed, so that a late wake-up matters little.
"""

import time
from dataclasses import replace

import numpy as np

import streamhw
from streamhw import Driver, NullBackend, Stream
from streamhw.api.design import Design
from streamhw.api.program import ProgramDesign
from streamhw.estimate.program.model import ProgramJob
from streamhw.estimate.time import HostLink, KernelJob, time_of
from streamhw.runtime.program import ProgramDriver

SLOWER, RUNS = {"alveo-u55c": 50, "kv260": 10}, 3


class TimedBackend(NullBackend):
    """It moves no data. `seconds_of` gives a job's time from the first array that it was sent."""

    def __init__(self, description, board, seconds_of):
        self.is_duplex, self._link = board.link_is_duplex, HostLink.of(board)
        self._registers, self._seconds_of = description["registers"], seconds_of
        self._end, self._address, self._sent = 0.0, 0, 0

    def read_register(self, offset):
        if offset == self._registers["signature"]["offset"]:
            return self._registers["signature"]["reset"]
        return super().read_register(offset) if time.perf_counter() >= self._end else 0

    def write_register(self, offset, value):
        if not offset and value >> self._registers["control"]["flags"]["start"] & 1:
            self._end, self._sent = time.perf_counter() + self._seconds_of(self._sent), 0

    def wait(self):
        time.sleep(max(0, self._end - time.perf_counter()))

    def allocate(self, size):
        def write(octets):
            self._sent = self._sent or len(octets)
            time.sleep(self._link.seconds(len(octets)))

        def read(size):
            time.sleep(self._link.seconds(size))
            return np.zeros(size, np.uint8)

        buffer = super().allocate(size)
        buffer.address, self._address = self._address, self._address + size
        buffer.write, buffer.read = write, read
        buffer.read_into = lambda octets, offset: time.sleep(self._link.seconds(len(octets)))
        return buffer


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def smooth(a, b):
    b[:] = a[:-2] + a[1:-1] + a[2:]


def matrix_vector(a, x):
    return a @ x


@streamhw.kernel(x=Stream(np.float32))
def differences(x):
    return x[1:] - x[:-1]


def zeros(*shape):
    return np.full(shape, 0, np.float32)


def row(name, board_name, make, inputs_of, rows):
    design, inputs = make(board=board_name), inputs_of(rows)
    is_program, point = isinstance(design, ProgramDesign), design.point
    board, slower = design.board, SLOWER[board_name]
    board = replace(board, link_gb_per_second=board.link_gb_per_second / slower)
    point = replace(point, known_mhz=point.mhz / slower)

    def job_of(arguments, pieces):
        if not is_program:
            return KernelJob(len(arguments[0]), pieces=pieces)
        return ProgramJob(design.reference, design.plan, design.trace.leaves(*arguments), pieces)

    known = {}

    def seconds_of(size):
        if size not in known:
            own = inputs_of(rows - (inputs[0].nbytes - size) // inputs[0][0].nbytes)
            known[size] = time_of(point, job_of(own, 1), board).execution
        return known[size]

    cells = []
    for pieces in (1, 0):
        description = design.system().description | {"pieces": {"count": pieces, "room": None}}
        backend = TimedBackend(description, board, seconds_of)
        driver = (ProgramDriver if is_program else Driver)(description, backend)
        if not is_program:  # The hardware would report the bytes of each result.
            driver.report = lambda name, default=0: inputs[0].nbytes * name.endswith("_bytes")
        found = []
        for _ in range(1 + RUNS):
            started, jobs = time.perf_counter(), driver.totals.jobs
            driver(*inputs)
            found.append(time.perf_counter() - started)
        modelled = time_of(point, job_of(inputs, pieces), board)
        assert modelled.pieces == driver.totals.jobs - jobs
        error = modelled.seconds / min(found) - 1
        cells += [f"{1e3 * min(found):.0f} ms", f"{error:+.1%}"]
    print(f"| {name} | `{board_name}` | {modelled.pieces} | {' | '.join(cells)} |", flush=True)


def main():
    programs = {
        softmax: lambda rows: (zeros(rows, 1024),),
        smooth: lambda rows: (zeros(rows + 2, 1024), zeros(rows, 1024)),
        matrix_vector: lambda rows: (zeros(rows, 2048), zeros(2048)),
    }
    print("| Call | Board | Pieces | One job | Model | In pieces | Model |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for board in SLOWER:
        for function, inputs_of in programs.items():

            def make(function=function, inputs_of=inputs_of, **options):
                return ProgramDesign(
                    function, inputs_of(8000), fcas=16, schedule="channels=1", **options
                )

            row(function.__name__, board, make, inputs_of, 8000)

        def kernel(**options):
            return Design(differences, fcas=8, **options)

        row("differences, a kernel", board, kernel, lambda rows: (zeros(rows),), 8 * 10**6)


if __name__ == "__main__":
    main()
