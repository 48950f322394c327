"""Answers the calls that MrBayes makes to the stand-in library, and times our side of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from socket import socket
from time import thread_time
from typing import Any, TypeVar

import numpy as np

from streamhw import NullBackend, pause_recording
from streamhw.phylo.engine import TreeEngine
from streamhw.phylo.mrbayes.comparison import DOUBLE, Beagle, ComparedInstance, Comparison
from streamhw.phylo.mrbayes.instance import (
    DECLINED,
    LIKELIHOODS,
    STATES,
    BeagleReply,
    EngineInstance,
    Instance,
    Sizes,
    read_calls,
)
from streamhw.util.progress import log

_Result = TypeVar("_Result")


class DriverTimer:
    """The processor time that our own driver would take on the host of a board.

    Each call is also made as a dry run, which is the same work on either back end. The clock runs
    while the server does, but for the back end and the building of hardware.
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
        with pause_recording():
            self._dry.call(function, *arguments)
        return answer


def _dry_engine(states: int, options: dict[str, Any]) -> TreeEngine:
    """Its first list schedules the kernels, which a board has long had done."""
    engine = TreeEngine(states, NullBackend(), **options)
    pair = engine.partition(patterns=1, categories=1)
    for tip in range(2):
        pair.set_tip(tip, [1])
    with pause_recording():
        pair.log_likelihood(0, np.ones(states), [1], 1, np.eye(states)[None])
    pair.close()
    return engine


class Server:
    """`options` are the tree engine's. With `compares`, the real BEAGLE gets its calls too."""

    def __init__(
        self, backend: str, compares: bool, options: Mapping[str, Any] | None = None
    ) -> None:
        self.backend = backend
        self.comparison = Comparison() if compares else None
        self.notices: list[str] = []
        #: By function.
        self.calls: Counter[str] = Counter()
        self.likelihoods = 0
        self._timer: DriverTimer | None = None
        self._beagle = Beagle()
        self._options = dict(options or {})
        # The first is made now, so that a bad option is found before MrBayes writes anything.
        self._engines = {STATES[0]: TreeEngine(STATES[0], backend, **self._options)}
        self._instances: list[Instance] = []

    @property
    def engines(self) -> list[TreeEngine]:
        """Those that have done any work."""
        return [engine for engine in self._engines.values() if engine.work]

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
            log.warning("notice: %s", text)

    def time_driver(self) -> DriverTimer:
        """From the next run on, which this slows."""
        self._timer = DriverTimer(self._options)
        return self._timer

    def serve(self, connection: socket, accepts: Callable[[int], bool]) -> None:
        timing = self._timer.running() if self._timer else nullcontext()
        stream = connection.makefile("rb")
        with closing(self._beagle), stream, timing, suppress(ConnectionError):
            for function, arguments in read_calls(stream):
                self.calls[function] += 1
                if function != "CreateInstance":
                    answer = self._answer(function, *arguments)
                elif self._timer:
                    answer = self._timer.untimed(self._create, accepts, *arguments)
                else:
                    answer = self._create(accepts, *arguments)
                if answer:
                    connection.sendall(answer.encoded())

    def _answer(self, function: str, instance: int, *arguments: Any) -> BeagleReply | None:
        self.likelihoods += function in LIKELIHOODS
        if function == "FinalizeInstance":
            (seconds,), arguments = arguments, ()
            if self._timer:
                self._timer.library_seconds = float(seconds[0])
        return self._instances[instance].call(function, *arguments)

    def _create(self, accepts: Callable[[int], bool], flags: int, *counts: int) -> BeagleReply:
        sizes = Sizes(*counts)
        if not accepts(sizes.states):
            return BeagleReply(DECLINED)
        if flags & DOUBLE:
            self.notice("Double precision was asked for. The engine computes in float32.")
        if sizes.states not in self._engines:
            self._engines[sizes.states] = TreeEngine(sizes.states, self.backend, **self._options)
        instance: Instance = EngineInstance(self._engines[sizes.states], sizes)
        if self.comparison:
            instance = ComparedInstance(instance, sizes, self._beagle, self.comparison)
        if self._timer:
            instance = self._timer.timed(instance, sizes)
        self._instances.append(instance)
        return BeagleReply(len(self._instances) - 1)
