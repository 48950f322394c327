"""Times a program's NumPy on ever larger parts of a call, then checks and times its native code."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.passes.merging import merge
from streamhw.compiler.program.passes.nests import join_axes
from streamhw.estimate.contest import BLAS, NATIVE, NUMPY
from streamhw.estimate.program_baseline import parts, timing
from streamhw.estimate.program_baseline.counting import Counter, Sizes, is_countable, known
from streamhw.estimate.program_baseline.timing import NumpyCall, Time, best_of, within
from streamhw.estimate.stopwatch import Repeat, Stopwatch
from streamhw.frontend.program.tracing import Trace
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.program import NativeProgram, Run
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import sampled
from streamhw.ir.program.interpret import Outcome, interpret
from streamhw.util.errors import ResourceError, ToolError
from streamhw.util.machine import core_count
from streamhw.util.progress import working

#: For copies of the arguments, and temporaries. A call that needs more is timed on a part.
ROOM_BYTES = 1 << 30
#: NumPy is not started on a part that should take longer.
NUMPY_SECONDS = 0.6
#: For repeating a whole call, a part, and each form of native code.
_REPEAT_SECONDS, _PART_REPEAT_SECONDS, _CHOICE_SECONDS = 0.25, 0.01, 0.05
#: NumPy holds about so many temporaries at once.
_LIVE_TEMPORARIES = 3
_FITTED_PARTS = 3
#: Of the largest value, by the bytes of a float, where native code may round differently.
_TOLERANCE = {2: 3e-2, 4: 1e-3, 8: 1e-7}


@dataclass(frozen=True)
class Timing:
    method: str
    one_core: float
    #: Before memory bounds it.
    all_cores: float
    is_extrapolated: bool


@dataclass(frozen=True)
class Timings:
    timings: list[Timing]
    #: Why a method has none.
    missing: str
    #: What a call must move, of data that no cache holds.
    memory_bytes: float


def for_cpu(traced: s.Program) -> s.Program:
    """The later passes shape nests for the hardware's streams."""
    return join_axes(merge(run_passes(traced, "vectorise")))


class Contest:
    def __init__(
        self, function: Callable[..., Any], trace: Trace, arguments: Mapping[str, Any]
    ) -> None:
        self._function, self._trace, self._arguments = function, trace, arguments
        self.program = for_cpu(trace.program)
        self._whole: Sizes = parts.sizes_of(self.program, arguments)
        self._watch = Stopwatch()
        #: NumPy runs the program as it was written.
        self._written, self._counter = Counter(trace.program), Counter(self.program)
        self._is_countable = is_countable(self.program.body)
        self._rungs: list[Sizes] = []
        self._timed: list[tuple[Sizes, float]] = []

    def run(self) -> tuple[Timings, bool]:
        """And whether the machine was busy."""
        from threadpoolctl import threadpool_limits

        # SciPy's BLAS must be loaded before its threads can be limited.
        import scipy.linalg  # noqa: F401  # isort: skip

        name, timings, missing = self.program.name, [], ""
        with threadpool_limits(1), working(f"Timing {name} in NumPy"):
            call = self._climb()
        if isinstance(call, str):
            return Timings([], call, 0), False
        pace = None
        with threadpool_limits(1), working(f"Timing {name} as native code"):
            work = Counter(self.program, _cores(self._watch)).work(self._whole)
            try:
                native = self._checked_native(call.outcome)
                seconds, is_extrapolated, is_by_blas = self._time_native(native, self._whole)
            except ResourceError:
                raise
            except (Unsupported, ToolError) as error:
                missing = str(error).splitlines()[0]
            except (TimeoutError, MemoryError) as error:
                missing = self._failure(error)
            except Exception as error:
                return Timings([], self._failure(error), 0), self._watch.was_busy
            else:
                share = work.shared_operations / work.operations if work.operations else 1
                method = BLAS if is_by_blas else NATIVE
                timings.append(Timing(method, seconds, seconds * share, is_extrapolated))
                if not self._is_countable and self._timed[-1][0] is not self._whole:
                    with suppress(TimeoutError, MemoryError):
                        pace = seconds / self._time_native(native, self._timed[-1][0]).seconds
        last, part_seconds = self._timed[-1]
        if last is self._whole or self._is_countable or pace:
            seconds = part_seconds * pace if pace else self._predicted(self._whole)
            gain = self._threaded_gain(call, part_seconds)
            timings.append(Timing(NUMPY, seconds, seconds / gain, last is not self._whole))
        return Timings(timings, missing, work.memory_bytes), self._watch.was_busy

    def _failure(self, error: Exception) -> str:
        name = self.program.name
        if isinstance(error, TimeoutError):
            return (
                f"{name} has not ended in {timing.PATIENCE_SECONDS:g} s on the CPU, and nothing"
                " says how much is left: give the inputs of a shorter call"
            )
        if isinstance(error, MemoryError):
            return f"{name} needs over {ROOM_BYTES >> 20:,} MiB on the CPU: give smaller inputs"
        return f"{name} raises {error!r} on these inputs"

    def _part(self, sizes: Sizes) -> dict[str, Any]:
        return parts.cut_to(self.program, self._arguments, sizes)

    # NumPy.

    def _climb(self) -> NumpyCall | str:
        """The largest call that is worth waiting for, or why none has ended."""
        found: NumpyCall | str = ""
        for joins_equals in (True, False):
            self._rungs = parts.ladder(self._counter, self._whole, joins_equals)
            # The whole call is the last resort.
            for sizes in self._rungs:
                if self._timed and self._predicted(sizes) > NUMPY_SECONDS:
                    break
                if joins_equals and not self._timed and sizes is self._whole:
                    break
                try:
                    found = self._time_numpy(sizes)
                except (TimeoutError, MemoryError) as error:
                    return found if self._timed else self._failure(error)
                except Exception as error:
                    # A part may break a rule that the whole keeps, such as an index's range.
                    if sizes is self._whole:
                        return self._failure(error)
            if self._timed:
                break
        return found

    def _time_numpy(self, sizes: Sizes) -> NumpyCall:
        if self._numpy_bytes(sizes) > ROOM_BYTES:
            raise MemoryError
        call = NumpyCall(self._function, self._trace, self._part(sizes))
        once = partial(call, self._watch.once)
        repeats = _REPEAT_SECONDS if sizes is self._whole else _PART_REPEAT_SECONDS
        deadline = timing.PATIENCE_SECONDS / (2 if self._timed else 1)
        self._timed.append((sizes, within(deadline, lambda: best_of(once, once(), repeats))))
        return call

    def _numpy_bytes(self, sizes: Sizes) -> int:
        program, copies = self._trace.program, 0
        written = program.written
        for data in program.arguments.values():
            if isinstance(data, s.ArrayData) and data.layout.shape:
                size = data.layout.shape[0] * data.layout.strides[0]
                is_cut = known(size, sizes) != known(size, self._whole)
                copies += size.evaluated(sizes) * (is_cut + (data.layout.root in written))
        temporaries = (each.size for each in s.walk(program.body) if isinstance(each, s.Allocate))
        largest = sorted(max(sampled(each, sizes) or [0]) for each in temporaries)
        return copies + sum(largest[-_LIVE_TEMPORARIES:])

    def _predicted(self, sizes: Sizes) -> float:
        """From a cost for each statement and each operation, fitted to the largest parts."""
        from scipy.optimize import nnls

        fitted = self._timed[-_FITTED_PARTS:]
        rows = np.array([(*self._written.work(each)[:2], time) for each, time in fitted])
        relative = (rows[:, :2] + 1) / np.maximum(rows[:, 2:], 1e-9)
        scale = relative.max(axis=0)
        costs = nnls(relative / scale, np.ones(len(rows)))[0] / scale
        counts = np.array(self._written.work(sizes)[:2])
        return float(rows[-1, 2] * (costs @ (counts + 1)) / (costs @ (rows[-1, :2] + 1)))

    def _threaded_gain(self, call: NumpyCall, alone: float) -> float:
        """NumPy has threads only in BLAS and LAPACK, whose work has sums."""

        def by_the_wall(repeat: Repeat) -> float:
            started = time.perf_counter()
            repeat(1)
            return time.perf_counter() - started

        once, together = partial(call, by_the_wall), alone
        if any(isinstance(each, s.Reduce) for each in s.walk(self.program.body)):
            with suppress(TimeoutError):
                together = within(2 * NUMPY_SECONDS, lambda: best_of(once, once(), 0.05))
        # A smaller gain is within the noise of two timings.
        return min(alone / together, core_count()) if alone > 1.2 * together else 1

    # Native code.

    def _checked_native(self, expected: Outcome) -> NativeProgram:
        """The quickest form that gives NumPy's results on the largest call that NumPy has made."""

        def pace(native: NativeProgram, sizes: Sizes, true: Outcome) -> float:
            """Infinite if it gives other results."""
            # NumPy raised nothing, so an error is a disagreement too.
            with suppress(Exception):
                run = Run(native, self._part(sizes), 2 * ROOM_BYTES)
                seconds = timing.time_whole(run, self._watch, _CHOICE_SECONDS)
                if _agree(run.outcome(), true):
                    return seconds
            return math.inf

        for is_exact, widths in ((False, (False, True)), (True, (False,))):
            with ThreadPoolExecutor() as pool:
                forms = list(pool.map(partial(NativeProgram, self.program, is_exact), widths))
            paces = [pace(each, self._timed[-1][0], expected) for each in forms]
            if min(paces) < math.inf:
                return forms[paces.index(min(paces))]
        # NumPy may round in another way, and a program may magnify that.
        with suppress(Exception):
            smallest = self._timed[0][0]
            work = partial(interpret, self.program, self._part(smallest))
            if pace(forms[0], smallest, within(timing.PATIENCE_SECONDS / 2, work)) < math.inf:
                return forms[0]
        raise Unsupported("its native code gives neither NumPy's results nor the interpreter's")

    def _time_native(self, native: NativeProgram, sizes: Sizes) -> Time:
        """Or the largest part that there is room for."""
        smaller = self._rungs[: self._rungs.index(sizes)] if self._is_countable else []
        for part in (sizes, *reversed(smaller)):
            with suppress(MemoryError):
                if part is not sizes and self._numpy_bytes(part) > _LIVE_TEMPORARIES * ROOM_BYTES:
                    continue
                run = Run(native, self._part(part), ROOM_BYTES)
                found = timing.time_native(run, self._counter, part, self._watch, _REPEAT_SECONDS)
                if part is sizes:
                    return found
                whole, done = (self._counter.work(each).operations for each in (sizes, part))
                return Time(found.seconds * whole / done, True, found.is_by_blas)
        raise MemoryError


def _cores(watch: Stopwatch) -> float:
    """How many cores' work all of them do, since some may share their units."""

    def make() -> Repeat:
        factor, product = np.ones((2, 192, 192))

        def repeat(times: int) -> None:
            for _ in range(times):
                np.matmul(factor, factor, out=product)

        return repeat

    return watch.gain(make)


def _agree(ours: Outcome, true: Outcome) -> bool:
    pairs = [*zip(ours.results, true.results, strict=True)]
    pairs += [(ours.arguments[n], a) for n, a in true.arguments.items() if a.flags.writeable]
    for found, wanted in (map(np.asarray, pair) for pair in pairs):
        if found.shape != wanted.shape:
            return False
        if not np.array_equal(found, wanted):
            if wanted.dtype.kind not in "fc":
                return False
            limit = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            limit *= _TOLERANCE[wanted.real.dtype.itemsize]
            if not np.allclose(found, wanted, 0, limit, equal_nan=True):
                return False
    return True
