"""Writes a program's kernel calls to a trace as they happen. It changes no call's outcome."""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhw.compiler.passes import run_passes
from streamhw.frontend import Kernel, trace
from streamhw.ir.graph import Port
from streamhw.tools.traces import layout
from streamhw.tools.traces.layout import (
    ARGUMENT,
    BLOB,
    CALL,
    CALLED,
    MOST_BLOB_BYTES,
    SIMULATED,
    WHOLE,
    Definitions,
    TraceWriter,
    deflated,
    probe_step,
)
from streamhw.tools.traces.processes import Children
from streamhw.tools.traces.reader import Cursor, TraceReader
from streamhw.tools.traces.units import TracedKernel, bytes_of, chain_as_data, kernel_as_data
from streamhw.util import hooks
from streamhw.util.errors import InputError, StreamhwError
from streamhw.util.files import check_own_files, numbered, write_own_files
from streamhw.util.progress import log

if TYPE_CHECKING:
    from streamhw.compiler.chains.graph import KernelSet
    from streamhw.runtime.commands import CommandList

_WHOLE_BYTES = 4 << 20
_ALWAYS_WHOLE_BYTES = 256
#: Comparing more than this in every call would cost as much as many a call does.
_MOST_COMPARED_BYTES = 4096
#: An excerpt is one run of so many elements in every `_THINNING` of them.
_RUN_ELEMENTS, _LEAST_RUN_ITEMS, _THINNING = 64, 4, 32
_MOST_RUNS = 64
_GOLDEN = (math.sqrt(5) - 1) / 2

#: Kernel objects remembered at once. A program may make a new one for every call.
_MOST_REMEMBERED = 4096
_BAD_ARGUMENTS = (TypeError, ValueError, OverflowError)
_thread = hooks.thread
_pack_call = CALL.pack


class ByteBudget:
    """The bytes that may still be kept whole."""

    def __init__(self, keeps_all: bool) -> None:
        self.keeps_all = keeps_all
        self._left = math.inf if keeps_all else _WHOLE_BYTES

    def grants(self, size: int) -> bool:
        if size > self._left or size > MOST_BLOB_BYTES:
            return False
        self._left -= size
        return True


class Capture:
    """Keeps enough of one unit's arguments to give the same cycles, in little time and space.

    Parameters are kept when they change. A stream is kept only if its values can change the cycles.
    Once the budget is spent, excerpts stand for streams and probes for large parameters. It is used
    under the recorder's lock, in the order of the file.
    """

    def __init__(self, unit: int, kernel: TracedKernel, budget: ByteBudget) -> None:
        self.unit = unit
        self._kernel, self._budget = kernel, budget
        self.filters = kernel.filters
        self.result_element_bytes = [result.dtype.itemsize for result in kernel.graph.results]
        #: Its arguments must be copied before it runs.
        self.updates = any(result.updates for result in kernel.graph.results)
        self.first_stream = kernel.graph.ports.index(kernel.streams[0])
        self.item_elements = math.prod(kernel.streams[0].shape)
        self.forget()

    def forget(self) -> None:
        """The next call keeps every parameter again."""
        #: By position. Each takes an argument, and gives its blob if there is anything new.
        self.keepers: list[tuple[int, Callable[[Any], bytes]]] = []
        for at, port in enumerate(self._kernel.graph.ports):
            decides = port.name in self._kernel.deciding
            if not port.is_stream:
                self.keepers.append((at, _parameter_keeper(at, port, decides, self._budget)))
            elif decides:
                self.keepers.append((at, _stream_keeper(at, port, self._budget)))


def _parameter_keeper(
    number: int, port: Port, decides: bool, budget: ByteBudget
) -> Callable[[Any], bytes]:
    dtype, size, step = port.dtype, bytes_of(port), probe_step(math.prod(port.shape))
    header, asarray = BLOB.pack(ARGUMENT, number, size), np.asarray
    is_always_whole = size <= _ALWAYS_WHOLE_BYTES or decides or budget.keeps_all
    is_compared = is_always_whole or size <= _MOST_COMPARED_BYTES
    last = b""

    def keep(value: Any) -> bytes:
        nonlocal last
        array = asarray(value, dtype)
        seen = array.tobytes() if is_compared else array.flat[::step].tobytes()
        if seen == last:
            return b""
        if array.nbytes != size:
            raise ValueError(f"{port.name} has shape {array.shape}, which is not the declared one")
        last = seen
        if is_always_whole:
            return header + seen
        if budget.grants(size):
            return header + array.tobytes()
        probe = array.flat[::step].tobytes()
        return BLOB.pack(ARGUMENT, number, len(probe)) + probe

    return keep


def _stream_keeper(number: int, port: Port, budget: ByteBudget) -> Callable[[Any], bytes]:
    dtype, item_bytes = port.dtype, bytes_of(port)
    run = max(_LEAST_RUN_ITEMS, _RUN_ELEMENTS // math.prod(port.shape))
    place = 0.0

    def keep(value: Any) -> bytes:
        nonlocal place
        # Each call's runs lie elsewhere, but in the same places for all of its streams.
        place = (place + _GOLDEN) % 1
        length = len(value)
        if length > run and not budget.grants(length * item_bytes):
            value = _excerpt(np.asarray(value), run, place)
        data = np.asarray(value, dtype).tobytes()
        return BLOB.pack(ARGUMENT, number, len(data)) + data

    return keep


def _excerpt(stream: np.ndarray, run: int, place: float) -> np.ndarray:
    runs = min(len(stream) // (run * _THINNING), _MOST_RUNS) or 1
    stride = len(stream) // runs
    first = int(place * (stride - run))
    if runs == 1:
        return stream[first : first + run]
    return stream[: runs * stride].reshape(runs, stride, *stream.shape[1:])[:, first : first + run]


@contextmanager
def record(path: str | os.PathLike[str], *, all_data: bool = False) -> Iterator[None]:
    """Records the kernel calls and chain runs of this process, from any thread, and of the Python
    processes that it starts meanwhile, to a trace.

    With `all_data`, arguments whose values can change a call's cycles are always kept whole. An
    earlier trace is replaced only if the block ends without an exception.

    >>> import numpy as np, streamhw
    >>> double = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x + x)
    >>> with streamhw.record("job.trace"):
    ...     double(np.int32([1, 2, 3]))
    array([2, 4, 6], dtype=int32)
    >>> len(streamhw.Trace("job.trace"))
    1
    """
    recording = RecordingSession(Path(path), all_data)
    try:
        yield
    except BaseException as error:
        has_succeeded = isinstance(error, SystemExit) and not error.code
        try:
            recording.end(has_succeeded)
        except InputError as failure:
            if has_succeeded:
                raise
            log.warning("%s", failure)
        raise
    recording.end(has_succeeded=True)


class RecordingSession:
    """Begins when it is made. While an earlier trace has calls, it goes to a file beside that."""

    def __init__(self, path: Path, all_data: bool) -> None:
        if isinstance(hooks.current, Recorder) and not hooks.current.is_child:
            raise InputError("a recording is under way already, and a process makes one at a time")
        self.path, self._process = path.absolute(), os.getpid()
        try:
            self._file, writer = _begin(self.path)
            self._children = Children.of(self._file)
            self._children.create()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        self._outer = hooks.current, hooks.inheritance()
        factory = f"{__name__}:{child_recorder.__name__}"
        hooks.pass_on(hooks.Inheritance(factory, str(self._children.folder), all_data))
        self._recorder = hooks.current = Recorder(writer, all_data, self._children)
        if multiprocessing.active_children():
            self._recorder.note("Processes that started before the recording are not in it")

    def end(self, has_succeeded: bool) -> Path | None:
        """Where the calls are. None if they are not kept, or are a forked parent's to keep."""
        if os.getpid() != self._process:
            return None
        recorder, children = self._recorder, self._children
        hooks.current, inheritance = self._outer
        hooks.pass_on(inheritance)
        has_children = bool(children.traces())
        seconds = recorder.close(has_ended=not has_children)
        failure = recorder.failure or ("a child could not write" if children.has_failed else "")
        if has_children:
            try:
                children.merge(self._file, children.folder / "merged", None if failure else seconds)
                (children.folder / "merged").replace(self._file)
            except OSError as error:
                (children.folder / "merged").unlink(missing_ok=True)
                raise InputError(f"cannot finish {self._file}: {error.strerror}") from None
        children.remove()
        kept = self._keep(has_succeeded and not failure)
        if failure:
            raise InputError(f"{kept or 'the trace'} lacks the program's last calls: {failure}")
        return kept

    def _keep(self, is_good: bool) -> Path | None:
        if is_good or self._file == self.path:
            write_own_files({self.path: self._file})
            Children.of(self.path).remove()
            return self.path
        if not _has_calls(self._file):
            self._file.unlink()
            log.warning("The run did not finish, so %s is as it was.", self.path)
            return None
        log.warning(
            "The run did not finish, so %s is as it was, and its calls are in %s.",
            self.path,
            self._file,
        )
        return self._file


def _begin(path: Path) -> tuple[Path, TraceWriter]:
    if path.is_dir():
        raise InputError(f"{path} is not a file: name one, such as {path / 'run.trace'}")
    check_own_files([path])
    if path.exists():
        with path.open("rb") as existing:
            if existing.read(len(layout.MAGIC)) not in (layout.MAGIC, b""):
                raise InputError(f"{path} is not a trace, so it is kept: choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not _has_calls(path):
        write_own_files({}, obsolete=[path])
    spares = numbered(path.with_stem(f"{path.stem}.unfinished"))
    while True:
        with suppress(FileExistsError):
            return path, TraceWriter(path)
        path = next(spares)


def _has_calls(path: Path) -> bool:
    """Or may have: one that is damaged, or still being recorded."""
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        return Children.of(path).folder.exists() or any(True for _ in Cursor(TraceReader(path)))
    except InputError:
        return True


def child_recorder(inheritance: hooks.Inheritance) -> "Recorder | None":
    """None if the parent's recording has ended, or cannot be added to."""
    children = Children(Path(inheritance.folder))
    path, origin = children.new_trace()
    try:
        return Recorder(TraceWriter(path), inheritance.all_data, children, origin)
    except OSError:
        children.fail()
        return None


class Recorder:
    def __init__(
        self, writer: TraceWriter, all_data: bool, children: Children, origin: float | None = None
    ) -> None:
        """A child's has the `origin` of its times."""
        self._writer: TraceWriter | None = writer
        self._children, self.is_child = children, origin is not None
        self._budget = ByteBudget(all_data)
        self._lock = threading.RLock()
        #: For a kernel, its capture and how many arguments can be taken by position.
        self._known: dict[Kernel, tuple[Capture | None, int]] = {}
        self._chains: dict[KernelSet, int | None] = {}
        self._definitions = Definitions(self._write)
        self._captures: dict[int, Capture] = {}
        self._origin = self._last_end = origin or perf_counter()
        if not self.is_child:
            children.pause(0, self._origin)
        self.failure = ""

    def kernel_call(
        self, kernel: Kernel, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Every call pays for this, so its usual path calls no method of ours but `_write`."""
        if _thread.is_hidden:
            return run(*args, **kwargs)
        capture, positional = self._known.get(kernel) or self._meet(kernel)
        _thread.is_hidden = True
        try:
            if capture is None:
                return run(*args, **kwargs)
            is_plain = len(args) == positional and not capture.updates
            values = args if is_plain else _declared(kernel, args, kwargs, capture.updates)
            start = perf_counter()
            returned = run(*args, **kwargs)
            end = perf_counter()
        finally:
            _thread.is_hidden = False
        with self._lock:
            try:
                first, blobs = values[capture.first_stream], b""
                if type(first) is not np.ndarray:
                    first = np.asarray(first)
                if first.size != (length := len(first)) * capture.item_elements:
                    raise ValueError("a stream's items are not of the declared shape")
                for at, keep in capture.keepers:
                    blobs += keep(values[at])
            except _BAD_ARGUMENTS as error:
                capture.forget()
                self.note(f"Some calls of {kernel.name} count as host time: {error}")
                return returned
            if capture.filters:
                blobs += _result_blob(returned, capture)
            tag = CALLED if run is kernel.function else SIMULATED
            gap, self._last_end = start - self._last_end, end
            self._write(blobs + _pack_call(tag, capture.unit, length, gap, end - start, WHOLE))
        return returned

    def chain_job(
        self,
        chain: "KernelSet",
        job: "CommandList",
        run: Callable[[], Any],
        simulated: bool,
        span: tuple[float, float] | None = None,
    ) -> Any:
        if _thread.is_hidden or not job.steps:
            return run()
        with hooks.pause_recording():
            start = perf_counter()
            returned = run()
            end = perf_counter()
        start, end = span or (start, end)
        with self._lock:
            gap, self._last_end = start - self._last_end, end
            if chain not in self._chains:
                # Another process has not waited for this.
                with nullcontext() if span else self._own_time():
                    _remember(self._chains, chain, self._define(chain_as_data(chain)))
            if (unit := self._chains[chain]) is not None:
                slot, tag = self._definitions.slot(unit, job), SIMULATED if simulated else CALLED
                self._write(_pack_call(tag, unit, slot, gap, end - start, WHOLE))
        return returned

    def synchronise(self) -> None:
        if not _thread.is_hidden:
            with self._lock:
                self._write(bytes([layout.SYNCHRONISED]))

    def close(self, has_ended: bool) -> float:
        """Returns the seconds of the recording."""
        with self._lock:
            now = perf_counter()
            if has_ended:
                self._write(layout.ENDING.pack(layout.ENDED, now - self._last_end, WHOLE))
            if self._writer:
                self._writer.close()
                self._writer = None
        return now - self._origin

    def _meet(self, kernel: Kernel) -> tuple[Capture | None, int]:
        declared = list(kernel.arguments)
        is_in_order = list(kernel.signature.parameters)[: len(declared)] == declared
        with self._lock, self._own_time():
            known = self._capture_for(kernel), len(declared) if is_in_order else -1
            _remember(self._known, kernel, known)
        return known

    def _capture_for(self, kernel: Kernel) -> Capture | None:
        try:
            graph = run_passes(trace(kernel), "trace", "order")
            unit = self._define(kernel_as_data(graph, kernel.defaults))
        except StreamhwError as refusal:
            reason = str(refusal).splitlines()[0]
            self.note(f"{kernel.name} cannot be built, so its calls count as host time: {reason}")
            return None
        if unit is not None and unit not in self._captures:
            self._captures[unit] = Capture(unit, TracedKernel(graph), self._budget)
        return None if unit is None else self._captures[unit]

    def _define(self, data: dict[str, Any]) -> int | None:
        unit = self._definitions.unit(deflated(data), len(data["graphs"]))
        if unit is None:
            self.note(layout.TOO_MANY_KERNELS)
        return unit

    @contextmanager
    def _own_time(self) -> Iterator[None]:
        """What we spend inside is not the program's. The parent does wait for a child's."""
        started = perf_counter()
        yield
        if not self.is_child:
            ended = perf_counter()
            self._children.pause(started, ended)
            self._origin += ended - started
            self._last_end += ended - started

    def note(self, text: str) -> None:
        if self._definitions.note(text):
            log.warning("%s", text)

    def _write(self, records: bytes) -> None:
        if (writer := self._writer) is None:
            return
        try:
            writer.window.write(records)
        except ValueError:
            try:
                writer.overflow(records)
                if self.is_child and not self._children.folder.exists():
                    self.close(has_ended=False)
            except OSError as error:
                self.failure = error.strerror or str(error)
                self._children.fail()
                log.warning("Recording has stopped: %s", error.strerror)
                writer.close()
                self._writer = None


def _declared(
    kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], copied: bool
) -> tuple[Any, ...]:
    """One value for each declared argument. A call that lacks one goes on to fail by itself."""
    parameters = kernel.signature.parameters
    given = dict(zip(parameters, args, strict=False)) | kwargs
    values = (given.get(name, parameters[name].default) for name in kernel.arguments)
    return tuple(map(np.array, values) if copied else values)


def _result_blob(returned: Any, capture: Capture) -> bytes:
    results = returned if isinstance(returned, tuple | list) else (returned,)
    size = 0
    for result, element_bytes in zip(results, capture.result_element_bytes, strict=False):
        size += getattr(result, "size", 1) * element_bytes
    return BLOB.pack(layout.RESULT_BYTES, 0, 8) + size.to_bytes(8, "little")


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[key] = value
