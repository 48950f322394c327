"""The processor time that our own driver would take on the host of a board."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time
from typing import Any, TypeVar

import numpy as np

from streamhw import NullBackend
from streamhw.phylo.engine import TreeEngine
from streamhw.phylo.mrbayes.instance import EngineInstance, Instance, Sizes
from streamhw.phylo.mrbayes.wire import BeagleReply
from streamhw.util import hooks

_Result = TypeVar("_Result")


class DriverTimer:
    """Each call is also made as a dry run, which is the same work on either back end.

    The clock runs while the server does, but for the back end and the building of hardware.
    `options` are the tree engine's.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        #: In MrBayes's process, as the stand-in library reports it.
        self.library_seconds = 0.0
        self._own_seconds = 0.0
        self._options = options
        self._engines: dict[int, TreeEngine] = {}

    @property
    def seconds(self) -> float:
        return self._own_seconds + self.library_seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        started = thread_time()
        yield
        self._own_seconds += thread_time() - started

    def untimed(self, action: Callable[..., _Result], *arguments: Any) -> _Result:
        started = thread_time()
        result = action(*arguments)
        self._own_seconds -= thread_time() - started
        return result

    def timed(self, inner: Instance, sizes: Sizes) -> Instance:
        if sizes.states not in self._engines:
            self._engines[sizes.states] = _dry_engine(sizes.states, self._options)
        return _TimedInstance(self, inner, EngineInstance(self._engines[sizes.states], sizes))


class _TimedInstance:
    def __init__(self, timer: DriverTimer, inner: Instance, dry: Instance) -> None:
        self._timer, self._inner, self._dry = timer, inner, dry

    def call(self, function: str, *arguments: Any) -> BeagleReply | None:
        answer = self._timer.untimed(self._inner.call, function, *arguments)
        with hooks.unwatched():
            self._dry.call(function, *arguments)
        return answer


def _dry_engine(states: int, options: dict[str, Any]) -> TreeEngine:
    """Its first list schedules the kernels, which a board has long had done."""
    engine = TreeEngine(states, NullBackend(), **options)
    pair = engine.partition(patterns=1, categories=1)
    for tip in range(2):
        pair.set_tip(tip, [1])
    with hooks.unwatched():
        pair.log_likelihood(0, np.ones(states), [1], 1, np.eye(states)[None])
    pair.close()
    return engine
