"""An opened trace. It is read from its file in passes, so its size does not matter to memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamhw.progress import working
from streamhw.traces.blocks import Block
from streamhw.traces.jobs import CallList, Job, restored
from streamhw.traces.processes import reader_of
from streamhw.traces.reader import Pass
from streamhw.traces.tables import Table, tables_of
from streamhw.traces.units import TracedKernel, Unit

if TYPE_CHECKING:
    from streamhw.traces.profile import Profile

_SUMMED = ("items", "operations", "bytes_read", "bytes_written", "seconds")
_MOST_EXAMPLES = 64


@dataclass(frozen=True)
class TracedCall:
    kernel: str
    items: int
    operations: int
    bytes_read: int
    bytes_written: int
    #: Measured, in seconds from the start of the recording.
    start: float
    seconds: float
    #: The job that it is part of, and the synchronisation points before it.
    job: int
    sync: int
    _kernel: TracedKernel = field(repr=False, compare=False)
    _job: Job = field(repr=False, compare=False)

    @property
    def parameters(self) -> dict[str, NDArray[Any]]:
        """By name. A chain's calls have none in the trace."""
        kept = zip(self._kernel.graph.ports, self._job.kept, strict=False)
        return {port.name: restored(port, data, 0) for port, data in kept if not port.is_stream}

    @property
    def blocks(self) -> list[tuple[Block, int]]:
        """Each block of its kernel, and the times that it ran."""
        return [(block, block.executions(1, self.items)) for block in self._kernel.blocks]


class Trace:
    """Iterate over it for its calls in order, or use `tables()`. Opening one runs no code from it.

    `len` is the number of calls, and `kernels` their names. `is_complete` is false if the program
    crashed or is still running: the trace then ends at the last whole call.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._reader = reader_of(self.path)
        self.job_count = 0
        #: With at least one call under way. Those of threads and processes overlap.
        self._busy_seconds = 0.0
        #: Spent in calls that were simulated while they were recorded.
        self.simulated_seconds = 0.0
        #: By unit, some of a chain's lists from all over the trace.
        self.examples: dict[int, list[CallList]] = {}
        totals = np.zeros((0, 1 + len(_SUMMED)))
        reading = Pass(self._reader)
        with working(f"Reading {self.path}"):
            for table in tables_of(self._noted(reading), False, with_collisions=False):
                count = max(len(totals), table["kernel"].max() + 1)
                totals = np.pad(totals, ((0, count - len(totals)), (0, 0)))
                for at, weights in enumerate([None, *(table[name] for name in _SUMMED)]):
                    totals[:, at] += np.bincount(table["kernel"], weights, count)
        self.traced_kernels = [kernel for unit in self._reader.units for kernel in unit.kernels]
        totals = np.pad(totals, ((0, len(self.traced_kernels) - len(totals)), (0, 0)))
        #: For "calls" and each summed column, one total for each kernel.
        self.totals = dict(zip(("calls", *_SUMMED), totals.T, strict=True))
        self.is_complete, self.notes, self.marks = reading.has_ended, reading.notes, reading.marks
        #: Measured: the whole recording, and the part of it outside the calls.
        self.seconds = reading.seconds
        self.host_seconds = max(0.0, self.seconds - self._busy_seconds)
        self.digest = reading.hashed.hexdigest()[:24]

    @property
    def kernels(self) -> list[str]:
        return [kernel.name for kernel in self.traced_kernels]

    @property
    def units(self) -> list[Unit]:
        """Those that were called."""
        calls = self.totals["calls"]
        return [u for u in self._reader.units if calls[u.first_kernel :][: len(u.kernels)].any()]

    @property
    def remarks(self) -> list[str]:
        cut = "The recording did not end: this is the program up to its last whole call"
        return [cut] * (not self.is_complete) + self.notes

    def __len__(self) -> int:
        return int(self.totals["calls"].sum())

    def __iter__(self) -> Iterator[TracedCall]:
        jobs = enumerate(self.jobs())
        current, job = -1, None
        names = ["kernel", *_SUMMED[:-1], "start", "seconds", "job", "sync"]
        for table in self.tables():
            for number, *values in table[names].tolist():
                if values[-2] != current:
                    current, job = next(jobs)
                assert job
                kernel = self.traced_kernels[number]
                yield TracedCall(kernel.name, *values, kernel, job)  # type: ignore[call-arg]

    def tables(self, *, collisions: bool = False) -> Iterator[Table]:
        """The calls as NumPy structured arrays of a few thousand rows, which pandas takes too.

        `kernel` indexes `kernels`. The slow column `collisions` is 0 unless it is asked for.
        """
        return tables_of(self.jobs(), self.marks > 0, collisions)

    def jobs(self) -> Iterator[Job]:
        return islice(Pass(self._reader), self.job_count)

    def profile(self) -> "Profile":
        """What `streamhw profile` shows. Print it, or use its `as_json()` and `save(folder)`."""
        from streamhw.traces.profile import Profile

        return Profile(self)

    def __repr__(self) -> str:
        return f"<trace {self.path}: {len(self):,} calls of {', '.join(self.kernels) or 'nothing'}>"

    def _noted(self, reading: Pass) -> Iterator[Job]:
        seen: dict[int, int] = {}
        random = np.random.default_rng(0)
        first = last = 0.0
        for job in reading:
            self.job_count += 1
            start, end = job.start, job.start + job.seconds
            if start < last:
                self._busy_seconds -= last - first
                start, end = min(first, start), max(last, end)
            first, last = start, end
            self._busy_seconds += last - first
            if job.was_simulated:
                self.simulated_seconds += job.seconds
            if job.call_list:
                count = seen[job.unit.number] = seen.get(job.unit.number, 0) + 1
                examples = self.examples.setdefault(job.unit.number, [])
                if count <= _MOST_EXAMPLES:
                    examples.append(job.call_list)
                elif (place := random.integers(count)) < _MOST_EXAMPLES:
                    examples[place] = job.call_list
            yield job
