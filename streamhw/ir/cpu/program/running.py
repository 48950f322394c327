"""Compiles a program's C, gives it memory, and runs it on a thread that can be stopped."""

import ctypes
import math
import time
from collections.abc import Callable, Mapping
from importlib.resources import files
from threading import Event, Thread
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.cpu.native import compiled_library, gemm_addresses
from streamhw.ir.cpu.program.codegen import ENDED, OUT_OF_MEMORY, generate
from streamhw.ir.interpret import failure
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable
from streamhw.ir.program.interpret import Interpreter, Outcome, bound_arguments
from streamhw.operators.scalars import IntType, all_ones
from streamhw.util.machine import aligned_zeros

#: Buffers are read as any type, and an index wraps as it does in hardware.
_FLAGS = "-fno-strict-aliasing -fwrapv"
_EVERY_STAGE = 1 << 62
_WATCH_SECONDS = 0.01
_PAGE = 4096
_Grow = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


class _Call(ctypes.Structure):
    """As in support.h."""

    _fields_ = (
        ("stop", ctypes.c_int64),
        ("stage", ctypes.c_int64),
        ("words", ctypes.c_void_p),
        ("slots", ctypes.c_void_p),
        ("grow", _Grow),
        ("gemm", ctypes.c_void_p),
        ("stages", ctypes.c_void_p),
        ("is_timed", ctypes.c_int64),
        ("has_called_blas", ctypes.c_int64),
    )


class NativeProgram:
    """Unless it `is_exact`, it may fuse a product with a sum, and call BLAS.

    If it `is_wide`, it has the longest vectors and unrolled loops, which suit some programs.
    """

    def __init__(self, program: s.Program, is_exact: bool = True, is_wide: bool = False) -> None:
        self.program, self.code = program, generate(program, is_exact)
        source = files(__package__).joinpath("support.h").read_text() + self.code.source
        vectors, flags = ("widest", f"{_FLAGS} -funroll-loops") if is_wide else ("usual", _FLAGS)
        self.function = compiled_library(source, not is_exact, vectors, flags).run
        self.gemm = np.array(gemm_addresses() if self.code.uses_blas else (), np.uintp)


class Position(NamedTuple):
    """Where a stage was given up."""

    #: The statements around that place, from the outside in.
    path: tuple[s.Statement, ...]
    #: The trip that each `For` among them was on.
    trips: list[int]
    #: What was done of the last: of a nest's points, or of a loop's trip.
    share: float


def watched(work: Callable[[], None], watch: Callable[[], None], stop: Callable[[], None]) -> None:
    """Does `work` on another thread, so that this one can `watch` it now and then, and take Ctrl-C.

    If either raises, the work is told to `stop`.
    """
    ended, errors = Event(), list[BaseException]()

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()

    try:
        Thread(target=guarded, daemon=True).start()
        while not ended.wait(_WATCH_SECONDS):
            watch()
    except BaseException:
        stop()
        ended.wait(1)
        raise
    if errors:
        raise errors[0]


class _Temporaries:
    """A slot only grows, and keeps its memory from call to call."""

    def __init__(self, count: int, room: float, stages: NDArray[np.float64], call: _Call) -> None:
        self.slots = np.zeros((count, 2), np.int64)
        self.arrays: dict[int, NDArray[np.uint8]] = {}
        self._room, self._stages, self._call = room, stages, call

    def grow(self, slot: int, size: int) -> bool:
        started = time.thread_time()
        size = max(size, 1, 2 * len(self.arrays.pop(slot, ())))
        self.slots[slot] = 0
        if size + self.slots[:, 1].sum() > self._room:
            return False
        try:
            array = self.arrays[slot] = aligned_zeros((size,), np.dtype(np.uint8), is_input=True)
        except (MemoryError, ValueError):
            return False
        self.slots[slot] = array.ctypes.data, size
        if self._call.is_timed:
            # The first touch of a page is slow, and a program that runs often does not pay for it.
            array[::_PAGE] = 0
            self._stages[self._call.stage, 0] -= time.thread_time() - started
        return True


class Run:
    """The memory of a call, which can be made again and again. The arguments are not changed.

    Its copies and temporaries take at most `room` bytes, or it raises MemoryError.
    """

    def __init__(
        self, native: NativeProgram, arguments: Mapping[str, Any], room: float = math.inf
    ) -> None:
        self.native, program, code = native, native.program, native.code
        self._arrays: dict[Variable, NDArray[Any]] = {}
        self._originals: list[tuple[NDArray[Any], NDArray[Any]]] = []
        written = program.written
        for name, data in program.arguments.items():
            if isinstance(data, s.ArrayData):
                buffer, given = data.layout.root.buffers[0], np.asarray(arguments[name], data.dtype)
                if buffer in written or not (given.flags.c_contiguous and given.flags.aligned):
                    if (room := room - given.nbytes) < 0:
                        raise MemoryError(f"there is no room for a copy of {name}")
                    self._arrays[buffer] = copy = np.array(given, order="C")
                    self._originals += [(copy, given)] * (buffer in written)
                else:
                    self._arrays[buffer] = given.view()
                    self._arrays[buffer].flags.writeable = False
        for buffer in program.buffers:
            if buffer.contents is not None:
                self._arrays[buffer] = np.array(buffer.contents, order="C")
        self._values = bound_arguments(program, arguments)
        self._values |= {buffer: array.ctypes.data for buffer, array in self._arrays.items()}
        first = [self._values.get(each, 0) % (1 << 64) for each in code.variables]
        self._first, self._words = np.array(first, np.uint64), np.array(first, np.uint64)
        self._stages = np.zeros((len(program.body), code.row))
        self._call = call = _Call(words=self._words.ctypes.data, gemm=native.gemm.ctypes.data)
        # A twin that owns nothing, or the callback would keep the memory alive in a cycle.
        twin = _Call.from_address(ctypes.addressof(call))
        self._temporaries = _Temporaries(code.slots, room, self._stages, twin)
        call.slots, call.stages = self._temporaries.slots.ctypes.data, self._stages.ctypes.data
        call.grow, self._pointer = _Grow(self._temporaries.grow), ctypes.byref(call)

    def reset(self) -> None:
        """For another call on the same arguments."""
        for copy, given in self._originals:
            copy[...] = given
        self._words[:], self._stages[:], self._call.stop = self._first, 0, 0

    def __call__(self, is_timed: bool = False) -> None:
        """On this thread, which takes no signal meanwhile. Raises what the program would."""
        self._call.is_timed = is_timed
        status = self.native.function(self._pointer)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"there is no room for the temporaries of {self.native.program.name}")
        if status != ENDED:
            raise failure(self.native.code.checks[status])

    def finish(self, seconds: float | None = None, is_timed: bool = False) -> None:
        """Makes the call, or raises TimeoutError."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)

        def watch() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.native.program.name} has not ended in {seconds:g} s")

        watched(lambda: self(is_timed), watch, self.stop)

    @property
    def stage(self) -> int:
        """The place in the program's body of the statement that is running, or ran last."""
        return int(self._call.stage)

    @property
    def has_called_blas(self) -> bool:
        return bool(self._call.has_called_blas)

    def stop(self) -> None:
        self._call.stop = _EVERY_STAGE

    def skip(self, stage: int) -> None:
        """Goes on with the next. That is safe only if no later address depends on its results."""
        self._call.stop = max(self._call.stop, stage + 1)

    def seconds(self, stage: int) -> float:
        """Of the thread's processor time, in a call that was timed."""
        return max(float(self._stages[stage, 0]), 0)

    def position(self, stage: int) -> Position | None:
        """None if it was not given up."""
        _, site, share, *trips = self._stages[stage].tolist()
        path = self.native.code.sites[int(site) - 1] if site else None
        return Position(path, list(map(int, trips)), share) if path else None

    def outcome(self) -> Outcome:
        program, values = self.native.program, dict(self._values)
        for variable, word in zip(self.native.code.variables, self._words.tolist(), strict=True):
            type_, bits = variable.type, word & all_ones(variable.type)
            is_negative = isinstance(type_, IntType) and bits > type_.max
            values[variable] = bits - (is_negative << type_.width)
        arrays = (*self._arrays.values(), *self._temporaries.arrays.values())
        memory = {each.ctypes.data: each.reshape(-1).view(np.uint8) for each in arrays if each.size}
        return Interpreter(program, values, memory).outcome()
