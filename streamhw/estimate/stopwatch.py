"""Timings of this machine that other work on it disturbs little, and its memory's bandwidth."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Barrier
from typing import Any, TypeVar

import numpy as np

from streamhw.util.cache import load_record, store_record
from streamhw.util.machine import cache_bytes, core_count

#: Does some work so many times.
Repeat = Callable[[int], None]
_Found = TypeVar("_Found")

_LEAST_BEYOND_CACHES, _MOST_BEYOND_CACHES = 256 << 20, 1 << 30
_RUN_SECONDS = 0.0005
_RUNS = 5
#: No more runs of one length start after this long.
_PATIENCE_SECONDS = 0.03
#: The machine was busy if the timed work had its cores for less than this share of the time.
_QUIET_SHARE = 0.8
#: What was timed on a busy machine is kept for this long.
_BUSY_LIFE_SECONDS = 3600


def beyond_caches() -> int:
    """So many bytes come from memory each time that they are passed through."""
    return min(max(4 * cache_bytes(), _LEAST_BEYOND_CACHES), _MOST_BEYOND_CACHES)


@cache
def _clock() -> Callable[[], float]:
    """The thread's own processor time, unless that moves in coarse ticks."""
    readings = {time.thread_time() for _ in range(200)}
    return time.thread_time if len(readings) > 20 else time.perf_counter


class Stopwatch:
    """Counts only the time for which the thread has a core, and notes how much of it that is."""

    def __init__(self) -> None:
        self._running = self._elapsed = 0.0

    @property
    def was_busy(self) -> bool:
        return self._running < _QUIET_SHARE * self._elapsed

    def once(self, repeat: Repeat, times: int = 1) -> float:
        clock = _clock()
        wall, started = time.perf_counter(), clock()
        repeat(times)
        seconds = clock() - started
        self._running += seconds
        self._elapsed += time.perf_counter() - wall
        return seconds

    def best(self, repeat: Repeat) -> float:
        """The least time for doing it once, over several runs that each do it often enough."""
        times = 1
        runs: list[float] = []
        while (seconds := self.once(repeat, times)) < _RUN_SECONDS:
            times = int(times * min(1.5 * _RUN_SECONDS / max(seconds, 1e-9), 100)) + 1
        while len(runs) < _RUNS and sum(runs) < _PATIENCE_SECONDS:
            runs.append(self.once(repeat, times))
        return min(seconds, *runs) / times

    def gain(self, make: Callable[[], Repeat]) -> float:
        """How many times one core's work all do, each on its own. Cores may share their units."""
        repeats = [make() for _ in range(core_count())]
        alone = self.best(repeats[0])
        times = int(4 * _RUN_SECONDS / alone) + 1
        runs = _together([partial(Stopwatch().once, repeat, times) for repeat in repeats], 3)
        gain = max(sum(alone * times / seconds for seconds in run) for run in runs)
        return min(max(gain, 1.0), len(repeats))


def _together(jobs: Sequence[Callable[[], _Found]], runs: int) -> list[tuple[_Found, ...]]:
    """For each run, what each job gives. They start at once, each on a thread."""
    start = Barrier(len(jobs))

    def work(job: Callable[[], _Found]) -> list[_Found]:
        found = []
        try:
            for _ in range(runs):
                start.wait()
                found.append(job())
        except BaseException:
            start.abort()
            raise
        return found

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(zip(*pool.map(work, jobs), strict=True))


def measure_bandwidth() -> tuple[dict[str, float], bool]:
    """Bytes read and written a second, on one core and on all, and whether the machine was busy.

    Each is the best of a read, a copy and an addition, as STREAM counts them.
    """
    words = np.ones(beyond_caches() // 8, np.uint64)

    def passes(part: Any) -> list[Callable[[], Any]]:
        halves, thirds = (part[: len(part) // 6 * 6].reshape(count, -1) for count in (2, 3))
        return [part.max, partial(np.copyto, *halves), partial(np.add, *thirds)]

    def span(job: Callable[[], Any]) -> tuple[float, float, float]:
        wall, started = time.perf_counter(), _clock()()
        job()
        return wall, time.perf_counter(), _clock()() - started

    one = max(words.nbytes / span(job)[2] for job in passes(words) for _ in range(2))
    every, was_busy = one, True
    for alike in zip(*map(passes, np.array_split(words, core_count())), strict=True):
        for run in _together([partial(span, job) for job in alike], 2):
            starts, ends, running = zip(*run, strict=True)
            seconds = max(ends) - min(starts)
            every = max(every, words.nbytes / seconds)
            was_busy &= sum(running) < _QUIET_SHARE * seconds * len(run)
    return {"one_core": one, "all_cores": every}, was_busy


def remembered(kind: str, key: str, measure: Callable[[], tuple[Any, bool]], again: bool) -> Any:
    """What `measure` found, from the cache. It also says whether the machine was busy."""
    stored = None if again else load_record(kind, key)
    if stored and not (stored["busy"] and abs(time.time() - stored["at"]) > _BUSY_LIFE_SECONDS):
        return stored["found"]
    found, was_busy = measure()
    store_record(kind, key, {"found": found, "busy": was_busy, "at": time.time()})
    return found
