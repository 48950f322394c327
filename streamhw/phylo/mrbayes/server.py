"""Answers the calls that MrBayes makes to the stand-in library."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from socket import socket
from typing import Any

from streamhw.phylo.engine import TreeEngine
from streamhw.phylo.mrbayes import wire
from streamhw.phylo.mrbayes.comparison import DOUBLE, Beagle, ComparedInstance, Comparison
from streamhw.phylo.mrbayes.driver import DriverTimer
from streamhw.phylo.mrbayes.instance import LIKELIHOODS, STATES, EngineInstance, Instance, Sizes
from streamhw.phylo.mrbayes.wire import DECLINED, BeagleReply
from streamhw.util.progress import log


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
            for function, arguments in wire.calls(stream):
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
