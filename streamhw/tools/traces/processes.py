"""The calls of a program's child processes.

Each child writes a trace of its own into a folder beside the program's. They are merged by time
when the recording ends, or, if the program was killed, whenever its trace is opened.
"""

import heapq
import os
import shutil
import struct
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from time import perf_counter_ns

from streamhw.tools.traces import layout
from streamhw.tools.traces.layout import CALL, ENDING, WHOLE, Definitions, TraceWriter, blob
from streamhw.tools.traces.reader import Cursor, TracedJob, TraceReader
from streamhw.util.errors import InputError

_PAUSE = struct.Struct("<dd")


class Children:
    """The folder. Times in it are `perf_counter`'s, which all processes share."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pauses, self._failure = folder / "pauses", folder / "failed"

    @staticmethod
    def of(trace: Path) -> "Children":
        return Children(trace.with_name(f".{trace.name}.children"))

    def create(self) -> None:
        self.remove()
        self.folder.mkdir()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def pause(self, start: float, end: float) -> None:
        """The parent leaves this span out of its trace. The first runs from 0 to its beginning."""
        with suppress(OSError), self._pauses.open("ab") as file:
            file.write(_PAUSE.pack(start, end))

    def new_trace(self) -> tuple[Path, float]:
        """With the time that it counts from."""
        now = perf_counter_ns()
        return self.folder / f"{now}-{os.getpid()}.trace", now / 1e9

    def traces(self) -> list[tuple[float, Path]]:
        """Each with the time that it counts from, the earliest first."""
        paths = self.folder.glob("*-*.trace")
        return sorted((int(path.name.partition("-")[0]) / 1e9, path) for path in paths)

    def fail(self) -> None:
        with suppress(OSError):
            self._failure.touch()

    @property
    def has_failed(self) -> bool:
        return self._failure.exists()

    def merge(self, parent: Path, merged: Path, seconds: float | None) -> None:
        """`seconds` is the length of a recording that has ended."""
        with closing(TraceWriter(merged)) as writer:
            output = _Output(writer)
            for start, job, source in self._in_order(parent, output):
                output.add(job, start, source)
            if seconds is not None:
                writer.write(ENDING.pack(layout.ENDED, max(0, seconds - output.seconds), WHOLE))

    def _in_order(
        self, parent: Path, output: "_Output"
    ) -> Iterator[tuple[float, TracedJob, "_Input"]]:
        """A child's file is opened only when its time comes."""
        clock = _Clock(self._pauses.read_bytes())
        waiting = self.traces()[::-1]
        heads: list[tuple[float, int, TracedJob, _Input]] = []

        def advance(source: _Input) -> None:
            if job := next(source.jobs, None):
                start = job.start if source.origin is None else clock(source.origin + job.start)
                heapq.heappush(heads, (start, source.number, job, source))
            else:
                output.finish(source)

        advance(_Input(parent, len(waiting), None))
        while heads or waiting:
            if waiting and (not heads or clock(waiting[-1][0]) <= heads[0][0]):
                origin, path = waiting.pop()
                # A child that was killed as it made its file has no calls in it.
                if path.exists() and path.stat().st_size > len(layout.MAGIC):
                    advance(_Input(path, len(waiting), origin))
            else:
                start, _, job, source = heapq.heappop(heads)
                yield start, job, source
                advance(source)


def reader_of(path: Path) -> TraceReader:
    """With the children's calls, also where the recording did not end."""
    reader, children = TraceReader(path), Children.of(path.absolute())
    if not children.traces():
        return reader
    reading = Cursor(reader)
    for _ in reading:
        pass
    if reading.has_ended:
        return reader
    try:
        with tempfile.TemporaryDirectory() as scratch:
            children.merge(path, Path(scratch, path.name), None)
            return TraceReader(Path(scratch, path.name))
    except OSError as error:
        raise InputError(f"cannot read the calls in {children.folder}: {error.strerror}") from None


class _Clock:
    """From `perf_counter`'s time to that of the parent's trace."""

    def __init__(self, data: bytes) -> None:
        whole = data[: len(data) - len(data) % _PAUSE.size]
        self._pauses = list(_PAUSE.iter_unpack(whole))
        self._before = [0.0, *accumulate(end - start for start, end in self._pauses)]

    def __call__(self, time: float) -> float:
        if not (begun := bisect_right(self._pauses, (time, time))):
            return 0.0
        start, end = self._pauses[begun - 1]
        return time - self._before[begun - 1] - (min(time, end) - start)


class _Input:
    def __init__(self, path: Path, number: int, origin: float | None) -> None:
        self.number, self.origin = number, origin
        self.reader = TraceReader(path)
        self.reading = Cursor(self.reader)
        self.jobs = iter(self.reading)
        #: Those that have been passed on.
        self.marks = 0


class _Output:
    """Writes jobs again, with one number for each kernel whichever processes called it."""

    def __init__(self, writer: TraceWriter) -> None:
        self._write = writer.write
        self._definitions = Definitions(writer.write)
        #: By unit, the arguments that were last written.
        self._kept: dict[int, tuple[bytes, ...]] = {}
        self.seconds = 0.0

    def add(self, job: TracedJob, start: float, source: _Input) -> None:
        self._mark(source, job.marks)
        definition = source.reader.definitions[job.unit.number]
        if (unit := self._definitions.unit(definition, len(job.unit.kernels))) is None:
            self._definitions.note(layout.TOO_MANY_KERNELS)
            return
        before = self._kept.get(unit, (b"",) * len(job.kept))
        records = b"".join(
            blob(layout.ARGUMENT, at, new)
            for at, (old, new) in enumerate(zip(before, job.kept, strict=True))
            if new != old
        )
        self._kept[unit] = job.kept
        if job.result_bytes is not None:
            records += blob(layout.RESULT_BYTES, 0, job.result_bytes.to_bytes(8, "little"))
        calls = job.call_list
        length = self._definitions.slot(unit, calls.commands) if calls else job.length
        tag = layout.SIMULATED if job.was_simulated else layout.CALLED
        call = CALL.pack(tag, unit, length, start - self.seconds, job.seconds, WHOLE)
        self._write(records + call)
        # As the reader will have it, so that rounding does not add up.
        self.seconds += sum(CALL.unpack(call)[3:5])

    def finish(self, source: _Input) -> None:
        self._mark(source, source.reading.marks)
        for note in source.reading.notes:
            self._definitions.note(note)

    def _mark(self, source: _Input, marks: int) -> None:
        self._write(bytes([layout.SYNCHRONISED]) * (marks - source.marks))
        source.marks = marks
