"""Times one call, by NumPy or by native code, within a deadline and without changing its inputs."""

import ctypes
import inspect
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamhw.estimate.program_baseline import counting
from streamhw.estimate.program_baseline.counting import Counter, Sizes
from streamhw.estimate.stopwatch import Stopwatch
from streamhw.frontend.program.tracing import Trace
from streamhw.ir.cpu.program.running import Run, watched
from streamhw.ir.program import statements as s
from streamhw.ir.program.interpret import Outcome
from streamhw.runtime.trees import flattened, rebuilt

_Found = TypeVar("_Found")

#: A call whose work cannot be counted is waited for this long.
PATIENCE_SECONDS = 8.0
#: Native code runs for this long before any of it is left out, and then each stage gets a share.
WHOLE_SECONDS, STAGE_SECONDS = 1.5, 0.4
#: Trips whose work the data decide stand for the rest only if there are so many.
_LEAST_TRIPS = 4
_MOST_RUNS = 30


class Time(NamedTuple):
    seconds: float
    is_extrapolated: bool
    is_by_blas: bool


class _Abandoned(BaseException):
    """Raised in Python code on another thread, to end it."""


def within(seconds: float, work: Callable[[], _Found]) -> _Found:
    """Raises TimeoutError. The work then ends, once any library call that it is in returns."""
    deadline, threads, found = time.monotonic() + seconds, list[int](), list[_Found]()

    def noted() -> None:
        threads.append(threading.get_ident())
        try:
            with np.errstate(all="ignore"):
                found.append(work())
        finally:
            threads.clear()

    def watch() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    def stop() -> None:
        for thread in threads[:]:
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(_Abandoned))

    watched(noted, watch, stop)
    return found[0]


def best_of(once: Callable[[], float], first: float, seconds: float) -> float:
    """Of the first time, and of as many more as take about so many seconds."""
    runs, end = [first], time.thread_time() + seconds
    while len(runs) < _MOST_RUNS and time.thread_time() + min(runs) < end:
        runs.append(once())
    return min(runs)


class NumpyCall:
    """The user's function, on copies of the arrays that it writes."""

    def __init__(
        self, function: Callable[..., Any], trace: Trace, arguments: Mapping[str, Any]
    ) -> None:
        self._function, self._trace, self._arguments = function, trace, arguments
        self._written = trace.program.written
        #: Of the latest call.
        self.outcome = Outcome([], {})

    def __call__(self, timer: Callable[[Callable[[int], None]], float]) -> float:
        self.outcome, arrays, returned = Outcome([], {}), {}, []
        for name, data in self._trace.program.arguments.items():
            if isinstance(data, s.ArrayData):
                given, is_written = (
                    np.asarray(self._arguments[name]),
                    data.layout.root in self._written,
                )
                arrays[name] = given.copy("K") if is_written else given.view()
                arrays[name].flags.writeable = is_written
        whole = rebuilt(self._trace.arguments, {**self._arguments, **arrays})
        bound = inspect.BoundArguments(self._trace.signature, whole)
        args, kwargs = bound.args, bound.kwargs
        seconds = timer(lambda _: returned.append(self._function(*args, **kwargs)))
        self.outcome = Outcome(list(flattened(returned[0])[1].values()), arrays)
        return seconds


def time_native(run: Run, counter: Counter, sizes: Sizes, watch: Stopwatch, seconds: float) -> Time:
    """A short call is repeated for about so many seconds. A long one is cut short, stage by stage.

    Raises TimeoutError if it is long, and nothing says how much of it is left.
    """
    body = counter.program.body
    started = entered = time.monotonic()
    current, is_cut, errors = 0, False, list[Exception]()

    def cut() -> None:
        nonlocal current, entered, is_cut
        now, stage = time.monotonic(), run.stage
        if stage != current:
            current, entered = stage, now
        if now - started < WHOLE_SECONDS or now - entered < STAGE_SECONDS:
            return
        is_loop, later = isinstance(body[stage], s.For | s.Nest), body[stage + 1 :]
        is_counted = counting.is_countable(body[stage:])
        if is_counted and is_loop and counting.is_safe_on_any_data(later):
            is_cut = True
            run.skip(stage)
        elif now - started > (2 * WHOLE_SECONDS if is_counted else PATIENCE_SECONDS):
            is_cut = True
            run.stop()

    def first() -> None:
        try:
            watch.once(lambda _: run(is_timed=True))
        except Exception as error:
            # A check may fail on what a stage that was cut short has left.
            if not is_cut or isinstance(error, MemoryError):
                raise
            errors.append(error)

    watched(first, cut, run.stop)
    if is_cut:
        return _extrapolated(run, counter, sizes, run.stage + 1 - len(errors))
    return Time(_repeated(run, watch, seconds), False, run.has_called_blas)


def time_whole(run: Run, watch: Stopwatch, seconds: float) -> float:
    """It is never cut short, so it has an outcome. Raises TimeoutError if it is long."""
    run.finish(PATIENCE_SECONDS, is_timed=True)
    return _repeated(run, watch, seconds)


def _repeated(run: Run, watch: Stopwatch, seconds: float) -> float:
    """The best of a call that has just been timed, and of more."""

    def again() -> float:
        run.reset()
        return watch.once(lambda _: run())

    # The stages' own times leave out the first touch of each temporary.
    best = [sum(map(run.seconds, range(len(run.native.program.body)))) or again()]
    watched(lambda: best.append(best_of(again, best[0], seconds)), lambda: None, run.stop)
    return best[-1]


def _extrapolated(run: Run, counter: Counter, sizes: Sizes, reached: int) -> Time:
    """Each stage at its own pace, and those that were not `reached` at the others'."""
    body = counter.program.body
    counts = [counter.work(sizes, (statement,)).operations for statement in body]
    seconds = list(map(run.seconds, range(reached)))
    if any(isinstance(each, s.Loop) for each in s.walk(body[reached:])):
        raise TimeoutError
    is_extrapolated = reached < len(body)
    for stage, statement in enumerate(body[:reached]):
        if position := run.position(stage):
            is_sampled = counting.has_known_trips(statement) and position.trips[0] >= _LEAST_TRIPS
            if not (is_sampled or counting.is_countable((statement,))):
                raise TimeoutError
            seconds[stage] *= max(counts[stage] / counter.operations_before(position, sizes), 1)
            is_extrapolated = True
    return Time(
        sum(seconds) * sum(counts) / sum(counts[:reached]), is_extrapolated, run.has_called_blas
    )
