"""A trace's calls as NumPy records, a bounded number at a time."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.tools.traces.reader import TracedJob, restored
from streamhw.tools.traces.units import TracedKernel, bytes_of
from streamhw.util.integers import ceil_div

#: Updates this far apart or further are taken not to meet.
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
