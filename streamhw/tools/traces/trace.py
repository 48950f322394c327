"""An opened trace: its calls, one by one or as tables of NumPy records, and its profile."""

import json
import os
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.tools.traces.processes import reader_of
from streamhw.tools.traces.reader import Cursor, TracedJob, restored
from streamhw.tools.traces.units import Block, TracedKernel, TracedUnit, bytes_of
from streamhw.util.files import write_own_files
from streamhw.util.formats import PROFILE
from streamhw.util.integers import ceil_div
from streamhw.util.progress import working
from streamhw.util.rendering import render

_SUMMED = ("items", "operations", "bytes_read", "bytes_written", "seconds")
_MOST_SPANS = 1 << 15
LANES = (4, 16, 64)
_SLICES = 60
_BARS = " .:-=+*#%@"

#: A scatter's updates this far apart or further are taken not to meet.
_REACH = 8
#: Calls are worked out together, each batch under the parameters of its first.
_MOST_BATCHES = 32
_MOST_UPDATES = 1 << 12
Table: TypeAlias = NDArray[Any]
COLUMNS = np.dtype(
    [
        *((name, np.int64) for name in ("job", "sync", "kernel", "items", "operations")),
        *((name, np.int64) for name in ("bytes_read", "bytes_written", "arguments")),
        ("changed_words", np.int64),
        *((name, np.float64) for name in ("start", "seconds", "collisions")),
    ]
)
_MOST_ROWS = 4096
_MOST_HELD_BYTES = 1 << 20
_WORD_BYTES = 4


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
    _job: TracedJob = field(repr=False, compare=False)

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

    >>> import numpy as np, streamhw
    >>> double = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x + x)
    >>> with streamhw.record("job.trace"):
    ...     results = [double(np.ones(n, np.int32)) for n in (3, 100)]
    >>> [(call.items, call.bytes_read) for call in streamhw.Trace("job.trace")]
    [(3, 12), (100, 400)]
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._reader = reader_of(self.path)
        self.job_count = 0
        #: With at least one call under way. Those of threads and processes overlap.
        self._busy_seconds = 0.0
        #: Spent in calls that were simulated while they were recorded.
        self.simulated_seconds = 0.0
        totals = np.zeros((0, 1 + len(_SUMMED)))
        reading = Cursor(self._reader)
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
    def units(self) -> list[TracedUnit]:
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

    def jobs(self) -> Iterator[TracedJob]:
        return islice(Cursor(self._reader), self.job_count)

    def profile(self) -> "Profile":
        """What `streamhw profile` shows. Print it, or use its `as_json()` and `save(folder)`."""

        return Profile(self)

    def __repr__(self) -> str:
        return f"<trace {self.path}: {len(self):,} calls of {', '.join(self.kernels) or 'nothing'}>"

    def _noted(self, reading: Cursor) -> Iterator[TracedJob]:
        # The latest spans with a call under way. A thread's call is written when it ends, and may
        # then cover many of them.
        spans: deque[tuple[float, float]] = deque(maxlen=_MOST_SPANS)
        for job in reading:
            self.job_count += 1
            start, end = job.start, job.start + job.seconds
            while spans and start < spans[-1][1]:
                first, last = spans.pop()
                self._busy_seconds -= last - first
                start, end = min(first, start), max(last, end)
            spans.append((start, end))
            self._busy_seconds += end - start
            if job.was_simulated:
                self.simulated_seconds += job.seconds
            yield job


class Profile:
    """What a trace's program did: calls, operations, bytes, lane use and phases."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace

    def as_json(self) -> dict[str, Any]:
        return self._data

    def __str__(self) -> str:
        return render(__package__, "profile.txt", profile=self._data, bars=_bars)

    def save(self, directory: str | PathLike[str]) -> Path:
        """Writes profile.html and profile.json, and returns the page's path."""
        from streamhw.tools.traces.charts import profile_charts

        page, charts = Path(directory, "profile.html"), profile_charts(self._data)
        html = render(__package__, "profile.html", profile=self._data, charts=charts)
        write_own_files({page: html, page.with_suffix(".json"): json.dumps(self._data) + "\n"})
        return page

    @cached_property
    def _data(self) -> dict[str, Any]:
        trace = self._trace
        slots, phases, syncs = self._over_the_calls()
        kernels, mix = [], Counter[str]()
        for number, kernel in enumerate(trace.traced_kernels):
            totals = {name: float(each[number]) for name, each in trace.totals.items()}
            counts = {name: int(total) for name, total in totals.items() if name != "seconds"}
            if not counts["calls"]:
                continue
            blocks = []
            for block in kernel.blocks:
                times = block.executions(counts["calls"], counts["items"])
                operations = {kind: times * count for kind, count in block.operations.items()}
                mix.update(operations)
                blocks.append({"line": block.line, "phase": block.phase, "operations": operations})
            used = counts["items"] / np.maximum(1, slots[:, number])
            kernels.append(
                {
                    "name": kernel.name,
                    **counts,
                    "seconds": totals["seconds"],
                    "lane_use": dict(zip(map(str, LANES), used.tolist(), strict=True)),
                    "blocks": blocks,
                    "phases": phases[number].tolist(),
                }
            )
        return {
            **PROFILE.header,
            "trace": trace.path.name,
            "calls": len(trace),
            "jobs": trace.job_count,
            "synchronisation_points": syncs,
            "seconds": trace.seconds,
            "host_seconds": trace.host_seconds,
            "simulated_seconds": trace.simulated_seconds,
            "kernels": sorted(kernels, key=lambda each: -each["operations"]),
            "operations": dict((+mix).most_common()),
            "remarks": trace.remarks,
        }

    def _over_the_calls(self) -> tuple[np.ndarray, np.ndarray, int]:
        """By kernel: the lane slots taken at each width, and its operations in each time slice."""
        trace, count = self._trace, len(self._trace.traced_kernels)
        slots, phases = np.zeros((len(LANES), count)), np.zeros((count, _SLICES))
        syncs = trace.marks
        for table in trace.tables():
            for row, lanes in zip(slots, LANES, strict=True):
                row += np.bincount(table["kernel"], ceil_div(table["items"], lanes) * lanes, count)
            slices = (_SLICES * table["start"] / max(trace.seconds, 1e-9)).astype(int)
            np.add.at(phases, (table["kernel"], slices.clip(0, _SLICES - 1)), table["operations"])
            syncs = max(syncs, int(table["sync"][-1]))
        return slots, phases, syncs


def _bars(values: list[float]) -> str:
    levels = np.ceil((len(_BARS) - 1) * np.array(values) / max(1, *values))
    return "".join(_BARS[int(level)] for level in levels)


# The calls as tables, a bounded number of rows at a time.


def collisions(jobs: Sequence[TracedJob]) -> NDArray[np.float64]:
    """For calls of one kernel, the updates that wait. One right after its like counts as 1."""
    kernel = jobs[0].unit.kernels[0]
    by_parameters = any(port.name in kernel.deciding for port in kernel.params)
    size = ceil_div(len(jobs), _MOST_BATCHES) if by_parameters else len(jobs)
    return np.concatenate([_batch(jobs[at : at + size]) for at in range(0, len(jobs), size)])


def _batch(jobs: Sequence[TracedJob]) -> NDArray[np.float64]:
    kernel = jobs[0].unit.kernels[0]
    ports = list(enumerate(kernel.graph.ports))
    most = max(2, _MOST_UPDATES // max(each.operands[0].size for each in kernel.scatters))
    known = [(at, bytes_of(p)) for at, p in ports if p.is_stream and p.name in kernel.deciding]
    held = [len(job.kept[known[0][0]]) // known[0][1] if known else job.length for job in jobs]
    counts = np.clip(held, 1, most)
    # Of a long stream, the middle.
    firsts = np.maximum(held - counts, 0) // 2
    arrays = []
    for at, port in ports:
        size = bytes_of(port)
        if port.is_stream and port.name in kernel.deciding:
            parts = zip(jobs, (firsts * size).tolist(), (counts * size).tolist(), strict=True)
            data = b"".join(
                job.kept[at][start : start + n].ljust(n, b"\0") for job, start, n in parts
            )
        else:
            data = jobs[0].kept[at]
        arrays.append(restored(port, data, int(counts.sum())))
    roots = tuple(("", each.operands[at]) for each in kernel.scatters for at in (0, 2))
    graph = replace(kernel.simplified, results=(), checks=(), length_rules=(), accumulators=roots)
    bits, length = encode_arguments(graph, arrays)
    values = evaluate(graph, bits, length)
    waits = np.zeros(length)
    for scatter in kernel.scatters:
        shape = (length, *scatter.operands[0].shape)
        index, mask = (np.broadcast_to(values[scatter.operands[k]][:length], shape) for k in (0, 2))
        each = _waits(index.ravel(), mask.ravel().astype(bool))
        waits = np.maximum(waits, each.reshape(length, -1).sum(axis=1))
    lengths = np.array([job.length for job in jobs])
    found: NDArray[np.float64] = np.add.reduceat(waits, counts.cumsum() - counts) * lengths / counts
    return found


def _waits(index: NDArray[np.uint64], mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    waits = np.zeros(len(index))
    for back in range(_REACH - 1, 0, -1):
        meets = (index[back:] == index[:-back]) & mask[back:] & mask[:-back]
        waits[back:][meets] = (_REACH - back) / (_REACH - 1)
    return waits


def tables_of(jobs: Iterable[TracedJob], is_marked: bool, with_collisions: bool) -> Iterator[Table]:
    """No job is split between two. Unless `is_marked`, a job that reports to the host is a sync."""
    rows: list[tuple[Any, ...]] = []
    scattering: list[tuple[int, TracedJob]] = []
    held = reports = 0
    states: dict[int, _KernelState] = {}
    for number, job in enumerate(jobs):
        unit, sync = job.unit, job.marks if is_marked else reports
        if job.call_list:
            rows += _chain_rows(number, sync, job)
            reports += 1
        else:
            kernel = unit.kernels[0]
            if not (state := states.get(unit.number)):
                state = states[unit.number] = _KernelState(kernel)
            if with_collisions and kernel.scatters:
                scattering.append((len(rows), job))
                held += sum(map(len, job.kept))
            rows.append(
                (number, sync, unit.first_kernel, *state.row(job), job.start, job.seconds, 0)
            )
            reports += kernel.reports
        if len(rows) >= _MOST_ROWS or held >= _MOST_HELD_BYTES:
            yield _table(rows, scattering)
            rows, scattering, held = [], [], 0
    if rows:
        yield _table(rows, scattering)


def _table(rows: list[tuple[Any, ...]], scattering: list[tuple[int, TracedJob]]) -> Table:
    table = np.array(rows, COLUMNS)
    for number in {job.unit.number for _, job in scattering}:
        places, jobs = zip(
            *(each for each in scattering if each[1].unit.number == number), strict=True
        )
        table["collisions"][list(places)] = collisions(jobs)
    return table


def _chain_rows(number: int, sync: int, job: TracedJob) -> Iterator[tuple[Any, ...]]:
    """A list is timed as a whole, so its calls share that time by their operations."""
    assert job.call_list
    steps, start = job.call_list.steps, job.start
    rate = job.seconds / sum(step.operations + 1 for step in steps)
    for step in steps:
        seconds = rate * (step.operations + 1)
        yield number, sync, *step, 0, start, seconds, 0
        start += seconds


class _KernelState:
    """Follows one kernel's parameters from call to call."""

    def __init__(self, kernel: TracedKernel) -> None:
        self._kernel = kernel
        self._params = [(at, p) for at, p in enumerate(kernel.graph.ports) if not p.is_stream]
        self._result_bytes = lru_cache(maxsize=4096)(kernel.result_bytes)
        self._kept: tuple[bytes, ...] = ()
        self._key = 0

    def row(self, job: TracedJob) -> tuple[int, ...]:
        kernel, length, written = self._kernel, job.length, job.result_bytes
        once, each = kernel.operations
        changed = 0 if job.kept is self._kept else self._load(job.kept)
        return (
            length,
            once + each * length,
            kernel.param_bytes + kernel.item_bytes * length,
            self._result_bytes(length) if written is None else written,
            self._key,
            changed,
        )

    def _load(self, kept: tuple[bytes, ...]) -> int:
        """The words that the driver would write."""
        changed = self._key = 0
        for at, port in self._params:
            new, old = kept[at], self._kept[at] if self._kept else b""
            self._key = zlib.crc32(new, self._key)
            if new == old:
                continue
            if not old or len(new) <= _WORD_BYTES:
                changed += ceil_div(bytes_of(port), _WORD_BYTES)
                continue
            if not len(old) == len(new) == bytes_of(port):
                old, new = (restored(port, data, 0).tobytes() for data in (old, new))
            changed += int(np.count_nonzero(_words(old) != _words(new)))
        self._kept = kept
        return changed


def _words(data: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(data + bytes(-len(data) % _WORD_BYTES), np.uint32)
