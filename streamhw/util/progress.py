"""Progress of long work. The command line shows it on standard error; libraries opt in."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("streamhw")

_FIRST_NOTICE_SECONDS = 1.5
_REPEAT_SECONDS = 15.0
_NOTICE_SECONDS = 2
#: The pace is that of so many recent steps, which forgets a slow start.
_PACE_STEPS = 16
_under_way: ContextVar[str] = ContextVar("under_way", default="")


@contextmanager
def working(what: str, so_far: Callable[[], str] | None = None) -> Iterator[None]:
    """Says `what` once the work has proved slow, and again now and then while it lasts.

    Work that may never end says how far it has come, as a warning, which Python shows unasked.
    Steps within it that have the same `what` say nothing more.
    """
    if _under_way.get() == what:
        yield
        return
    done = threading.Event()
    started = time.monotonic()

    def announce() -> None:
        if not done.wait(_FIRST_NOTICE_SECONDS):
            log.info("%s ...", what)
        while not done.wait(_REPEAT_SECONDS):
            level, note = (logging.WARNING, f", {so_far()}") if so_far else (logging.INFO, "")
            log.log(level, "%s ... %.0f s%s", what, time.monotonic() - started, note)

    threading.Thread(target=announce, daemon=True).start()
    outer = _under_way.get()
    _under_way.set(what)
    try:
        yield
    finally:
        _under_way.set(outer)
        done.set()


class Progress:
    """Logs how far work of a known size has come, and the time left."""

    def __init__(self, what: str, saved: int, to_do: int) -> None:
        self._what, self._done, self._total = what, saved, saved + to_do
        self._started = self._told = time.monotonic()
        self._steps = deque([(self._started, saved)], _PACE_STEPS)
        if saved and to_do:
            log.info("%s: going on from %s saved results", what, f"{saved:,}")

    def advance(self, count: int) -> None:
        self._done += count
        self._steps.append((time.monotonic(), self._done))
        if self._done < self._total:
            self._tell(_NOTICE_SECONDS, "")

    def idle(self, workers: int) -> None:
        self._tell(_REPEAT_SECONDS, "" if workers else "; waiting for a worker")

    def _tell(self, pause: float, remark: str) -> None:
        now = time.monotonic()
        if now - self._told < pause:
            return
        self._told = now
        (first, before), (last, done) = self._steps[0], self._steps[-1]
        text = f"{done:,} of {self._total:,} done in {_duration(now - self._started)}"
        if done > before:
            end = last + (last - first) * (self._total - done) / (done - before)
            text += f", about {_duration(end - now)} left" * (end > now)
        log.info("%s: %s%s", self._what, text, remark)


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 100 else f"{seconds / 60:.0f} min"
