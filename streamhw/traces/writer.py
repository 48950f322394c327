"""Appends records to a trace through a mapped window, which outlives a killed process."""

import json
import mmap
import os
import zlib
from pathlib import Path
from typing import Any

from streamhw.traces.layout import BLOB, MAGIC, SEGMENT, VERSION

#: Segments start small, since a program may have thousands of short processes.
_FIRST_SEGMENT_BYTES, _MOST_SEGMENT_BYTES = 1 << 12, 1 << 18


class Writer:
    """Call `write` with whole records. Or, in haste, `window.write` and then `overflow`."""

    def __init__(self, path: Path) -> None:
        """Makes a new file."""
        self._file = path.open("x+b", buffering=0)
        try:
            self._file.write(MAGIC + bytes([VERSION]))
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


def json_blob(tag: int, number: int, data: Any) -> bytes:
    payload = zlib.compress(json.dumps(data, separators=(",", ":"), default=int).encode(), 1)
    return blob(tag, number, payload)


def blob(tag: int, number: int, payload: bytes) -> bytes:
    return BLOB.pack(tag, number, len(payload)) + payload
