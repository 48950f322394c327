"""The bytes of a trace file, and their writer. See docs/traces.md.

After `MAGIC` and a version byte come segments of records. A segment's header is filled in when it
is full, so one that a crash left open has a size of 0. Each call ends in `WHOLE`, and the blobs
before it count only once it is there.
"""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamhw.util.formats import TRACE
from streamhw.util.integers import ceil_div

MAGIC = TRACE.name.encode()

#: CRC-32 and size of the records.
SEGMENT = struct.Struct("<II")
#: Tag, unit, stream length or command list slot, seconds since the last call, its own seconds,
#: `WHOLE`.
CALL = struct.Struct("<BHIffB")
#: Tag, a number, and the size of the payload that follows.
BLOB = struct.Struct("<BHI")
#: Tag, seconds since the last call, `WHOLE`.
ENDING = struct.Struct("<BfB")
WHOLE = 0xA5

CALLED, SIMULATED, SYNCHRONISED, ENDED = 1, 2, 3, 4
#: Blobs of deflated JSON: a kernel or chain, a chain's command list for a slot, and a remark.
UNIT, COMMANDS, NOTE = 5, 6, 7
#: Blobs of raw bytes: an argument by its position, and the size of a call's results.
ARGUMENT, RESULT_BYTES = 8, 9

MOST_KERNELS = 1024
TOO_MANY_KERNELS = f"Kernels after the first {MOST_KERNELS:,} count as host time"
COMMANDS_SLOTS = 4096
_MOST_NOTES = 64
MOST_BLOB_BYTES = 1 << 30
#: Of a large parameter, this many evenly spaced elements may stand for the whole.
PROBE_ELEMENTS = 64
#: Segments start small, since a program may have thousands of short processes.
_FIRST_SEGMENT_BYTES, _MOST_SEGMENT_BYTES = 1 << 12, 1 << 18


def probe_step(elements: int) -> int:
    return ceil_div(elements, PROBE_ELEMENTS)


class TraceWriter:
    """Appends records through a mapped window, which outlives a killed process.

    Call `write` with whole records. Or, in haste, `window.write` and then `overflow`.
    """

    def __init__(self, path: Path) -> None:
        """Makes a new file."""
        self._file = path.open("x+b", buffering=0)
        try:
            self._file.write(MAGIC + bytes([TRACE.version]))
            self._open_segment(len(MAGIC) + 1, 0)
        except OSError:
            self._file.close()
            path.unlink()
            raise

    def write(self, records: bytes) -> None:
        try:
            self.window.write(records)
        except ValueError:
            self.overflow(records)

    def overflow(self, records: bytes) -> None:
        self._open_segment(self._seal(), len(records))
        self.window.write(records)

    def close(self) -> None:
        with self._file:
            if not self.window.closed:
                self._file.truncate(self._seal())

    def _open_segment(self, start: int, least: int) -> None:
        size = SEGMENT.size + max(least, _FIRST_SEGMENT_BYTES, min(start, _MOST_SEGMENT_BYTES))
        # With real zeros, a full disk is an error here, and not a fatal signal later.
        self._file.seek(start)
        zeros = memoryview(bytes(size))
        while zeros:
            zeros = zeros[self._file.write(zeros) :]
        self._header = start % mmap.ALLOCATIONGRANULARITY
        self._base = start - self._header
        self.window = mmap.mmap(self._file.fileno(), self._header + size, offset=self._base)
        self.window.seek(self._header + SEGMENT.size, os.SEEK_SET)

    def _seal(self) -> int:
        """Returns where the next segment begins."""
        with self.window as window:
            first, end = self._header + SEGMENT.size, window.tell()
            window[self._header : first] = SEGMENT.pack(zlib.crc32(window[first:end]), end - first)
        return self._base + (end if end > first else self._header)


class Definitions:
    """Writes each unit, command list and note once, and gives the numbers that calls refer to."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._units: dict[bytes, int] = {}
        self._kernels = 0
        self._slots: dict[tuple[int, object], int] = {}
        self._notes: set[str] = set()

    def unit(self, definition: bytes, kernels: int) -> int | None:
        """None if the trace has no room for so many more kernels."""
        if definition not in self._units:
            if self._kernels + kernels > MOST_KERNELS:
                return None
            self._kernels += kernels
            self._write(blob(UNIT, 0, definition))
            self._units[definition] = len(self._units)
        return self._units[definition]

    def slot(self, unit: int, commands: object) -> int:
        if (slot := self._slots.get((unit, commands))) is None:
            if len(self._slots) == COMMANDS_SLOTS:
                self._slots.clear()
            slot = len(self._slots)
            self._write(blob(COMMANDS, slot, deflated([unit, commands])))
            self._slots[unit, commands] = slot
        return slot

    def note(self, text: str) -> bool:
        """Whether it was written."""
        if is_new := text not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add(text)
            self._write(blob(NOTE, 0, deflated(text)))
        return is_new


def deflated(data: Any) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":"), default=int).encode(), 1)


def blob(tag: int, number: int, payload: bytes) -> bytes:
    return BLOB.pack(tag, number, len(payload)) + payload
