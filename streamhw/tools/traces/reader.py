"""Reads a trace file as jobs, a segment at a time, up to its last whole call."""

import hashlib
import json
import math
import os
import stat
import struct
import weakref
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import Port
from streamhw.tools.traces import layout
from streamhw.tools.traces.layout import (
    BLOB,
    CALL,
    ENDING,
    MAGIC,
    SEGMENT,
    WHOLE,
    probe_step,
)
from streamhw.tools.traces.units import TracedUnit, bytes_of
from streamhw.util.errors import InputError
from streamhw.util.formats import TRACE
from streamhw.util.integers import ceil_div

if TYPE_CHECKING:
    from streamhw.runtime.commands import CommandList
_MOST_JSON_BYTES = 1 << 28
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error)


class ListedCall(NamedTuple):
    """One call of a chain's list. Only what enters or leaves the chip counts as read or written."""

    kernel: int
    items: int
    operations: int
    bytes_read: int
    bytes_written: int
    #: Says which of its streams are zeros, inputs, or results of earlier calls.
    wiring: int


class CallList:
    def __init__(self, unit: TracedUnit, commands: "CommandList") -> None:
        self.unit, self.commands = unit, commands

    @cached_property
    def steps(self) -> list[ListedCall]:
        commands, kernel_set = self.commands, self.unit.kernel_set
        assert kernel_set
        streams = commands.streams(kernel_set)
        sizes = {
            at: ceil_div(kernel_set.item_bits(kind) * n, 8) for at, (kind, n) in streams.items()
        }
        unread, steps = set(range(len(commands.lengths))), []
        for step in commands.steps:
            kernel, items = self.unit.kernels[step.kernel], streams[max(step.streams)][1]
            once, each = kernel.operations
            read = kernel.param_bytes + sum(sizes[at] for at in unread.intersection(step.streams))
            unread.difference_update(step.streams)
            results = zip(step.results, kernel.graph.results, strict=True)
            written = sum(sizes.get(at, bytes_of(r)) for at, r in results if at in commands.keep)
            wiring = bytes((at >= 0) + (at >= len(commands.lengths)) for at in step.streams)
            number = self.unit.first_kernel + step.kernel
            steps.append(
                ListedCall(number, items, once + each * items, read, written, zlib.crc32(wiring))
            )
        return steps


class TracedJob(NamedTuple):
    """One call of a kernel, or one list of a chain."""

    unit: TracedUnit
    #: A kernel's: the stream's length, what was kept of each argument, and its results' size.
    length: int
    kept: tuple[bytes, ...]
    result_bytes: int | None
    #: A chain's.
    call_list: CallList | None
    #: Measured, from the start of the recording.
    start: float
    seconds: float
    was_simulated: bool
    #: The synchronisation points that the program marked before it.
    marks: int

    def arguments(self) -> list[NDArray[Any]]:
        """To replay a kernel with. A stream that was not kept is zeros: any values would do."""
        ports = self.unit.kernels[0].graph.ports
        return [
            restored(port, data, self.length) for port, data in zip(ports, self.kept, strict=True)
        ]


def restored(port: Port, data: bytes, length: int) -> NDArray[Any]:
    """An excerpt is repeated, and each element of a probe stands for its neighbours."""
    shape = (length, *port.shape) if port.is_stream else port.shape
    if not data:
        return np.zeros(shape, port.dtype)
    values = np.frombuffer(data, port.dtype)
    if not port.is_stream and len(data) < bytes_of(port):
        values = values.repeat(probe_step(math.prod(shape)))
    return np.resize(values, shape)


class TraceReader:
    """Holds the file open, so that every pass reads the same recording."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"{path} is not a file: name a trace that `record` wrote")
            self._file = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        weakref.finalize(self, os.close, self._file)
        self._check_version(os.pread(self._file, len(MAGIC) + 1, 0))
        self.units: list[TracedUnit] = []
        #: The payload that defined each.
        self.definitions: list[bytes] = []

    def _check_version(self, head: bytes) -> None:
        if head[:-1] != MAGIC:
            raise InputError(
                f"{self.path} is not a trace: make one with `streamhw record SCRIPT.py`"
            )
        if head[-1] != TRACE.version:
            raise InputError(
                f"{self.path} is a trace of version {head[-1]}, and this streamhw reads "
                f"version {TRACE.version}: open it with the streamhw that recorded it"
            )

    def segments(self) -> Iterator[tuple[bytes, bool]]:
        """Each one's records, and whether it was sealed. One that was not is the last."""
        at = len(MAGIC) + 1
        while len(header := os.pread(self._file, SEGMENT.size, at)) == SEGMENT.size:
            (checksum, size), at = SEGMENT.unpack(header), at + SEGMENT.size
            left = os.fstat(self._file).st_size - at
            records = os.pread(self._file, min(size or layout.MOST_BLOB_BYTES, left), at)
            is_sealed = 0 < size == len(records)
            if is_sealed and zlib.crc32(records) != checksum:
                raise InputError(f"{self.path} is damaged between bytes {at:,} and {at + size:,}")
            yield records, is_sealed
            if not is_sealed:
                return
            at += size


class Cursor:
    """Iterates over the jobs once. The attributes tell of what has been read so far."""

    def __init__(self, reader: TraceReader) -> None:
        self._reader = reader
        self._kept: list[tuple[bytes, ...]] = []
        self._lists: dict[int, CallList] = {}
        self._result_bytes: int | None = None
        self.hashed = hashlib.sha256()
        self.notes: list[str] = []
        self.marks = 0
        self.seconds = 0.0
        self.has_ended = False

    def __iter__(self) -> Iterator[TracedJob]:
        for records, is_sealed in self._reader.segments():
            self.hashed.update(records)
            try:
                yield from self._jobs(records)
            except (struct.error, *_MALFORMED) as error:
                if is_sealed:
                    raise InputError(f"{self._reader.path} is malformed: {error}") from None
            if self.has_ended:
                return

    def _jobs(self, records: bytes) -> Iterator[TracedJob]:
        """Raises at the first record that is not whole."""
        at, units, kept, unpack = 0, self._reader.units, self._kept, CALL.unpack_from
        arguments: list[tuple[int, bytes]] = []
        while at < len(records):
            tag = records[at]
            if tag in (layout.CALLED, layout.SIMULATED):
                _, number, length, gap, seconds, end = unpack(records, at)
                at += CALL.size
                if end != WHOLE or not 0 <= seconds < 1e9 or not -1e9 < gap < 1e9:
                    raise ValueError("a call is cut short")
                if arguments:
                    kept[number] = _replaced(kept[number], arguments)
                    arguments = []
                start = self.seconds + gap
                self.seconds = start + seconds
                unit = units[number]
                call_list = self._lists[length] if unit.kernel_set else None
                size, self._result_bytes = self._result_bytes, None
                timing = start, seconds, tag == layout.SIMULATED, self.marks
                yield TracedJob(
                    unit, 0 if call_list else length, kept[number], size, call_list, *timing
                )
            elif tag == layout.SYNCHRONISED:
                self.marks += 1
                at += 1
            elif tag == layout.ENDED:
                _, gap, end = ENDING.unpack_from(records, at)
                self.has_ended = end == WHOLE and -1e9 < gap < 1e9
                self.seconds += gap if self.has_ended else 0
                return
            else:
                _, number, size = BLOB.unpack_from(records, at)
                at += BLOB.size + size
                if at > len(records):
                    raise ValueError("a record is cut short")
                if tag == layout.ARGUMENT:
                    arguments.append((number, records[at - size : at]))
                else:
                    self._take(tag, number, records[at - size : at])

    def _take(self, tag: int, number: int, payload: bytes) -> None:
        units = self._reader.units
        match tag:
            case layout.RESULT_BYTES:
                (self._result_bytes,) = struct.unpack("<q", payload)
            case layout.UNIT:
                if len(self._kept) == len(units):
                    units.append(TracedUnit.from_data(_json(payload), units))
                    self._reader.definitions.append(payload)
                unit = units[len(self._kept)]
                self._kept.append(
                    () if unit.kernel_set else (b"",) * len(unit.kernels[0].graph.ports)
                )
            case layout.COMMANDS:
                from streamhw.runtime.commands import CommandList

                unit_number, lists = _json(payload)
                self._lists[number] = CallList(units[unit_number], CommandList.from_lists(lists))
            case layout.NOTE:
                self.notes.append("".join(filter(str.isprintable, _json(payload))))
            case _:
                raise ValueError(f"a record has the unknown tag {tag}")


def _replaced(kept: tuple[bytes, ...], arguments: list[tuple[int, bytes]]) -> tuple[bytes, ...]:
    new = list(kept)
    for position, data in arguments:
        new[position] = data
    return tuple(new)


def _json(payload: bytes) -> Any:
    return json.loads(zlib.decompressobj().decompress(payload, _MOST_JSON_BYTES))
