"""Gives the stand-in library its engines, and gathers what it reports. It computes nothing."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from streamhw import InputError, ToolError, Usage, synchronise
from streamhw.phylo.engine import STATES, WAYS_OF_KEEPING, Counts, Traversal, TreeEngine
from streamhw.phylo.mrbayes.hosting import Answer, stand_in
from streamhw.phylo.projection import MOST_COPIES
from streamhw.util.progress import log

#: Of a log-likelihood, for each taxon and site: what float32 is held to.
TOLERANCE = 1e-7
#: Of BEAGLE's flags.
_DOUBLE = 1 << 1


@dataclass
class Comparison:
    """A run's likelihoods beside the real BEAGLE's, in double precision, for the same calls."""

    #: Likelihoods, and the calls that fetch one for each site.
    calls: int = 0
    mismatches: int = 0
    largest_error: float = 0
    #: The largest of the errors, each as a share of its own tolerance.
    largest_share: float = 0

    def add(self, found: float, expected: float, tolerance: float) -> None:
        error = 0 if found == expected else abs(found - expected)
        error = math.inf if math.isnan(error) else error
        self.calls += 1
        self.mismatches += error > tolerance
        self.largest_error = max(self.largest_error, error)
        self.largest_share = max(self.largest_share, error / tolerance)


class HostedEngine:
    """A tree engine that runs in MrBayes's process, and what it has done there."""

    def __init__(self, states: int, backend: str, copies: int, options: Mapping[str, Any]) -> None:
        self.states, self._backend, self._copies = states, backend, copies
        self._engine = TreeEngine(states, backend, **options)
        self.in_c = self._engine.chain.in_c()
        self.usage = Usage()
        #: Of a timed run: how often each kind of list ran, and for each way of keeping nodes the
        #: driver's processor time on a device that answers at once.
        self.work: Counter[Traversal] = Counter()
        self.driver_seconds: dict[str, float] = {}

    def describe(self) -> str:
        return self._engine.describe() + f", in {self._copies} copies" * (self._copies > 1)

    @property
    def most_copies(self) -> int:
        """That a projection for its board may have."""
        return min(self._engine.chain.dies, MOST_COPIES)

    @cached_property
    def library(self) -> Path:
        return self.in_c.library(self._backend)

    @cached_property
    def instant_library(self) -> Path:
        return self.in_c.library("instant")


class Supervisor:
    """`options` are the tree engine's. With `compares`, the real BEAGLE gets its calls too.

    The sites are split among so many `copies` of the engine.
    """

    def __init__(
        self,
        backend: str,
        compares: bool,
        options: Mapping[str, Any] | None = None,
        copies: int = 1,
    ) -> None:
        if not 1 <= copies <= MOST_COPIES:
            raise InputError(f"there are from 1 to {MOST_COPIES} copies of the engine")
        if copies > 1 and backend == "cpu":
            raise InputError("the cpu back end has no hardware to copy: --copies needs simulation")
        if backend == "cpu" and options and options.get("flush_subnormals"):
            raise InputError("the cpu back end cannot flush subnormals: use --backend simulation")
        self._copies = copies
        self.backend = backend
        self.comparison = Comparison() if compares else None
        #: Each call is then also made on devices that answer at once, one for each die.
        self.times_driver = False
        self.notices: list[str] = []
        #: What MrBayes has asked for.
        self.calls = self.likelihoods = self.joins = 0
        self._options = dict(options or {})
        # The first is made now, so that a bad option is found before MrBayes writes anything.
        self._engines = {STATES[0]: HostedEngine(STATES[0], backend, copies, self._options)}

    @property
    def engines(self) -> list[HostedEngine]:
        """Those that have done any work."""
        return [engine for engine in self._engines.values() if engine.usage.lists]

    def library(self) -> Path:
        return stand_in(self._engines[STATES[0]].in_c.headers())

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
            log.warning("notice: %s", text)

    def take(self, report: list[Any], accepts: Callable[[int], bool]) -> Answer:
        match report:
            case ["traversal", states, patterns, categories, per_site, *ways]:
                counts = tuple(Counts(*each) for each in ways)
                self._engines[states].work[Traversal(patterns, categories, per_site, counts)] += 1
            case ["list", states, (started, ended), commands]:
                self._engines[states].in_c.record(commands, (started, ended), self.backend)
                synchronise()
            case ["compared", *numbers] if self.comparison:
                found, expected, size = map(float.fromhex, numbers)
                self.comparison.add(found, expected, TOLERANCE * size)
            case ["instance", states, flags]:
                return self._instance(states, flags) if accepts(states) else [False]
            case ["usage", states, counts, seconds]:
                self._engines[states].usage = Usage(*counts)
                self._engines[states].driver_seconds = dict(
                    zip(WAYS_OF_KEEPING, seconds, strict=True)
                )
            case ["totals", calls, likelihoods, joins]:
                self.calls, self.likelihoods, self.joins = calls, likelihoods, joins
            case ["fault", problem]:
                raise ToolError(f"the tree engine has stopped MrBayes: {problem}")
        return []

    def _instance(self, states: int, flags: int) -> Answer:
        if flags & _DOUBLE:
            self.notice("Double precision was asked for. The engine computes in float32.")
        if states not in self._engines:
            self._engines[states] = HostedEngine(states, self.backend, self._copies, self._options)
        engine = self._engines[states]
        timed = engine.instant_library if self.times_driver else None
        libraries = engine.library, str(self._copies), timed, str(engine.most_copies)
        return [True, *libraries, self.comparison is not None, engine.in_c.is_recorded]
