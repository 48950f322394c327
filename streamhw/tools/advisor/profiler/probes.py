"""The objects that rewritten code calls. They sit among its constants, so they need no names.

A probe never raises into the program, and hands back every value untouched.
"""

import math
import resource
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from operator import length_hint
from time import perf_counter
from typing import Any

from streamhw.tools.advisor.profiler.recorder import (
    SMALLEST,
    Place,
    Recorder,
    SiteName,
    attribute_of,
    describe,
    describe_key,
    item_of,
    place_of,
    sample_of,
)
from streamhw.tools.advisor.recognition.catalog import ARRAY, Fact, Role
from streamhw.tools.advisor.recognition.idioms import Dataflow
from streamhw.tools.advisor.recognition.nests import Nest
from streamhw.tools.advisor.recognition.sites import Site

_ALWAYS_OBSERVED = 16
#: Past the budget, the calls between two observations take this many times an observation's cost.
_THRIFT, _LONGEST_SKIP = 20, 20_000
#: Past this many, shapes within a tenth of each other's size are one variant.
_MOST_EXACT_VARIANTS, _STEPS_AN_OCTAVE = 24, 7
_PAGE, _HUGE_PAGE = resource.getpagesize(), 2 << 20
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
_UNSEEN = Fact()


@dataclass
class Variant:
    """The calls of one site with the same types and shapes."""

    number: int
    plan: Any
    size: int
    seconds: float = math.inf


class Watch:
    """One observed call."""

    def __init__(self, terms: int, is_sampled: bool, recorder: Recorder) -> None:
        self.facts = [_UNSEEN] * terms
        self.seconds = [0.0] * terms
        self.places: dict[int, Place] = {}
        self.samples: dict[int, Any] | None = {} if is_sampled else None
        #: The array that is about to be assigned into, until its key is known.
        self.target: Any = None
        self.counted_before, self.observing_before = recorder.counted, recorder.observing
        self.overhead = 0.0
        self.small_pages = self.huge_pages = 0.0
        self._faults = resource.getrusage(_THIS_THREAD).ru_minflt
        self.since = perf_counter()

    def note(self, number: int, value: Any, may_be_table: bool | None) -> None:
        """Only a value with `may_be_table` other than None is sampled."""
        fact = self.facts[number] = describe(value)
        if fact.kind != ARRAY:
            return
        if (size := fact.nbytes) >= SMALLEST:
            self.places[number] = place_of(value, size)
        if self.samples is not None and may_be_table is not None:
            self.samples[number] = sample_of(value, may_be_table)

    def count_pages(self, size: int) -> None:
        """The new pages that an operation touched. Only `size` tells huge ones from small."""
        faults = resource.getrusage(_THIS_THREAD).ru_minflt
        new, self._faults = faults - self._faults, faults
        huge = (size - new * _PAGE) / (_HUGE_PAGE - _PAGE) if size >= 2 * _HUGE_PAGE else 0
        self.huge_pages += (huge := min(new, max(0, huge)))
        self.small_pages += new - huge

    def resume(self, paused: float) -> None:
        self.since = perf_counter()
        self.overhead += self.since - paused


class Probe:
    """Counts every call, and chooses which to observe."""

    def __init__(self, recorder: Recorder, name: SiteName, kind: str) -> None:
        self._recorder, self._name, self._kind = recorder, name, kind
        self._watches: dict[int, Watch] = {}
        self._reset()
        recorder.resets.append(self._reset)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A function that is sent to another process, code and all, runs there unobserved."""
        return Idle, ()

    def _reset(self) -> None:
        self._variants: dict[object, Variant] = {}
        self._last: Variant | None = None
        self._observed = self._calls = self._largest = 0
        self._wants_sample, self._ended = self._recorder.wants_samples, 0.0
        self._grant(0)

    def _grant(self, calls: int) -> None:
        self._granted, self._skips = calls, repeat(True, calls)
        self.skipping: Callable[[], bool] = partial(next, self._skips, False)

    def _open(self, terms: int) -> Watch:
        return Watch(terms, self._wants_sample, self._recorder)

    def _variant(self, watch: Watch, plan: Callable[[Sequence[Fact]], Any]) -> Variant:
        size = sum(fact.nbytes for fact in watch.facts if fact.kind == ARRAY)
        key: object = tuple(fact[:5] for fact in watch.facts)
        if key not in self._variants and len(self._variants) >= _MOST_EXACT_VARIANTS:
            key = round(_STEPS_AN_OCTAVE * math.log2(size + 1)), *(f[:3] for f in watch.facts)
        if key not in self._variants:
            recorder = self._recorder
            recorder.variants += 1
            facts = [tuple(fact) for fact in watch.facts]
            recorder.ledger.note("variant", (recorder.variants, self._kind, *self._name, facts))
            self._variants[key] = Variant(recorder.variants, plan(watch.facts), size)
        variant = self._variants[key]
        if size != variant.size:
            self._recorder.ledger.add(("excess", variant.number), size / max(variant.size, 1) - 1)
        return variant

    def _book(self, watch: Watch, variant: Variant, seconds: float, paused: float) -> None:
        """Skipped calls count as the faster of two, so that one stall is not multiplied."""
        recorder, is_new = self._recorder, variant.seconds == math.inf
        like = self._last if is_new else variant
        if like:
            self._book_skipped(like, like.seconds if is_new else min(seconds, like.seconds), paused)
        variant.seconds, self._last = seconds, variant
        self._observed += 1
        self._calls += 1
        recorder.counted += seconds
        for name, amount in (("calls", 1), ("observed", 1), ("seconds", seconds)):
            recorder.ledger.add((name, variant.number), amount)
        if recorder.wants_samples:
            self._keep_sample(watch, variant)
        self._ended = perf_counter()
        cost = watch.overhead + self._ended - paused
        recorder.charge(cost, is_observation=watch.samples is None)
        if self._observed >= _ALWAYS_OBSERVED and recorder.is_over_budget:
            wanted = min(_THRIFT * cost / max(seconds, 1e-8), self._calls / 4, _LONGEST_SKIP)
            # Uneven steps, or calls that take turns would always be met at the same turn.
            self._grant(int(wanted * (0.5 + self._observed * 0.618 % 1)))

    def _book_skipped(self, variant: Variant, seconds: float, now: float) -> None:
        if skipped := self._granted - length_hint(self._skips):
            recorder = self._recorder
            self._calls += skipped
            seconds = min(skipped * seconds, now - self._ended)
            recorder.counted += seconds
            recorder.ledger.add(("calls", variant.number), skipped)
            recorder.ledger.add(("seconds", variant.number), seconds)
            recorder.charge(skipped * recorder.guard_seconds)
        if self._granted:
            self._grant(0)

    def _keep_sample(self, watch: Watch, variant: Variant) -> None:
        """Later calls replace the first, whose arrays are often still zero."""
        if watch.samples:
            self._recorder.ledger.keep_sample(variant.number, watch.samples)
            self._largest = max(self._largest, variant.size)
        is_due = math.log(self._observed, 4).is_integer()
        self._wants_sample = variant.size > 0 and (is_due or variant.size > 1.5 * self._largest)

    def finish(self) -> None:
        with suppress(Exception), self._recorder.lock:
            if self._last:
                self._book_skipped(self._last, self._last.seconds, perf_counter())


def caller() -> int:
    """Tells apart the calls that are under way at once, by recursion or in threads."""
    return id(sys._getframe(2))


def _nothing() -> Callable[[], None]:
    return type(None)


class Idle:
    """A probe that observes nothing."""

    def __init__(self) -> None:
        self.ticks: dict[int, Callable[[], None]] = defaultdict(_nothing)

    def skipping(self) -> bool:
        return True

    def leave(self, entered: object, value: Any) -> Any:
        return value


# Observes an array expression. `y = f(x) * 2` runs as
#
# y = f(x) * 2 if P.skipping() else P.end(P.begin(), P.see(2, P.see(0, f(x)) * P.see(1, 2)))


_MAY_BE_ARGUMENTS = (Role.OPERAND, Role.INDEX, Role.VIEW, Role.TRANSPOSE)
_TAKE_TABLES = (Role.INDEX, Role.TAKE, Role.PUT, Role.PRODUCT, Role.WINDOW)


class _Keys:
    def __getitem__(self, key: Any) -> Any:
        return key


@dataclass(frozen=True)
class _Plan:
    """A dataflow, by the numbers of its terms."""

    timed: list[int]
    #: The arrays of each operation.
    steps: list[list[int]]
    sources: list[int]
    result: int | None
    is_in_place: bool


class SiteProbe(Probe):
    #: `P.keys[1:-1, i]` gives the key itself, since a slice can be written only in brackets.
    keys = _Keys()

    def __init__(self, recorder: Recorder, name: SiteName, site: Site) -> None:
        super().__init__(recorder, name, "site")
        self._root, self._size = site.root, len(site.terms)
        self._is_operand = [term.role is Role.OPERAND for term in site.terms]
        self._sampling: list[bool | None] = [None] * self._size
        for term in site.terms:
            for part in term.parts:
                if part.role in _MAY_BE_ARGUMENTS and term.role is not Role.FOREIGN:
                    self._sampling[part.number] = term.role in _TAKE_TABLES

    def begin(self) -> None:
        self._watches[caller()] = self._open(self._size)

    def see(self, number: int, value: Any, is_target: bool = False) -> Any:
        now = perf_counter()
        try:
            watch = self._watches[caller()]
            watch.seconds[number] = now - watch.since
            watch.note(number, value, self._sampling[number])
            if number in watch.places:
                watch.count_pages(0 if self._is_operand[number] else watch.facts[number].nbytes)
            if is_target:
                watch.target = value
            if self._is_operand[number]:
                watch.counted_before = self._recorder.counted
            watch.resume(now)
        except Exception:
            pass
        return value

    def key(self, number: int, key: Any, target: int | None = None) -> Any:
        """With `target`, also looks at what is about to be assigned into."""
        now = perf_counter()
        try:
            watch = self._watches[caller()]
            fact = watch.facts[number] = describe_key(key)
            if target is not None:
                container, watch.target = watch.target, None
                watch.note(target, item_of(container, key, fact), False)
            watch.resume(now)
        except Exception:
            pass
        return key

    def attribute(self, number: int, owner: Any, name: str) -> Any:
        """Looks at the target of `owner.name += ...`."""
        now = perf_counter()
        try:
            watch = self._watches[caller()]
            watch.note(number, attribute_of(owner, name), False)
            watch.resume(now)
        except Exception:
            pass
        return owner

    def end(self, begun: None, value: Any) -> Any:
        now = perf_counter()
        try:
            watch = self._watches.pop(caller())
            with self._recorder.lock:
                self._close(watch, now)
        except Exception:
            pass
        return value

    def _close(self, watch: Watch, now: float) -> None:
        recorder = self._recorder
        variant = self._variant(watch, self._plan)
        plan = variant.plan
        if self._root.role in (Role.STORE, Role.UPDATE):
            watch.seconds[-1] = now - watch.since
            if plan.result in watch.places:
                watch.count_pages(watch.facts[plan.result].nbytes)
        seconds = sum(watch.seconds[number] - recorder.stamp_seconds for number in plan.timed)
        if self._root.role is Role.FOREIGN:
            seconds -= recorder.counted - watch.counted_before
        if watch.places and plan.steps:
            self._follow_values(watch, variant)
            self._count_memory(watch, variant)
        self._book(watch, variant, max(seconds, 0.0), now)

    def _plan(self, facts: Sequence[Fact]) -> _Plan:
        flow = Dataflow(self._root, facts)
        return _Plan(
            flow.timed,
            [[t.number for t in (*flow.read_by(s), flow.written_by(s))] for s in flow.steps],
            [term.number for term in flow.sources],
            flow.result.number if flow.result else None,
            bool(flow.steps and flow.result is not flow.steps[-1]),
        )

    def _follow_values(self, watch: Watch, variant: Variant) -> None:
        """And counts the operands that were followed: the others must move at every call."""
        plan, values, add = variant.plan, self._recorder.values, self._recorder.ledger.add
        for number in plan.sources:
            if (place := watch.places.get(number)) and place.mark is not None:
                values.read(self._name, place)
                add(("followed", variant.number, number), 1)
        if (place := watch.places.get(plan.result)) and place.mark is not None:
            values.write(self._name, place, is_marked=not plan.is_in_place)
            add(("followed", variant.number, -1), 1)

    def _count_memory(self, watch: Watch, variant: Variant) -> None:
        add = self._recorder.ledger.add
        add(("small_pages", variant.number), watch.small_pages)
        add(("huge_pages", variant.number), watch.huge_pages)
        for step in variant.plan.steps:
            places = [watch.places[number] for number in step if number in watch.places]
            for place, distance in self._recorder.recency.touch(places).items():
                add(("reuse", variant.number, round(2 * math.log2(distance))), place.size)


# Times a nest of Python loops, and counts the passes through each of its statements.


_ENDLESS = 1 << 62


class NestProbe(Probe):
    def __init__(self, recorder: Recorder, name: SiteName, nest: Nest, sites: int) -> None:
        """`sites` is the number of other probes within it."""
        self._sites = sites
        self._attributes = [variable.split(".")[1:] for variable in nest.names]
        self._statements = len(nest.statements)
        super().__init__(recorder, name, "nest")

    def _reset(self) -> None:
        super()._reset()
        self._counters = [repeat(None, _ENDLESS) for _ in range(self._statements)]
        self._left = [_ENDLESS] * self._statements
        self.ticks = [counter.__next__ for counter in self._counters]

    def enter(self, *variables: Callable[[], Any]) -> None:
        """Each of `variables` fetches one, which may well be unbound."""
        now = perf_counter()
        with suppress(Exception):
            watch = self._watches[caller()] = self._open(len(variables))
            for number, (fetch, path) in enumerate(zip(variables, self._attributes, strict=True)):
                with suppress(NameError):
                    watch.note(number, reduce(attribute_of, path, fetch()), True)
            watch.resume(now)

    def leave(self, entered: object, value: Any) -> Any:
        if self._watches:
            now = perf_counter()
            with suppress(Exception):
                watch = self._watches.pop(caller())
                with self._recorder.lock:
                    self._close(watch, now)
        return value

    def finish(self) -> None:
        super().finish()
        with suppress(Exception), self._recorder.lock:
            if self._last:
                self._book_passes(self._last)

    def _close(self, watch: Watch, now: float) -> None:
        """The probes within the nest are no part of its time."""
        recorder, variant = self._recorder, self._variant(watch, lambda facts: None)
        passes = self._book_passes(variant)
        guards = passes * (1 + self._sites / self._statements) * recorder.guard_seconds
        seconds = now - watch.since - guards - (recorder.observing - watch.observing_before)
        self._book(watch, variant, max(seconds, 0.0), now)

    def _book_passes(self, variant: Variant) -> float:
        """Returns those of one call: the count also holds the calls that were skipped."""
        left = [length_hint(counter) for counter in self._counters]
        passes = [before - after for before, after in zip(self._left, left, strict=True)]
        self._left = left
        for number, count in enumerate(passes):
            self._recorder.ledger.add(("passes", variant.number, number), count)
        self._recorder.charge(sum(passes) * self._recorder.guard_seconds)
        return sum(passes) / (1 + self._granted)
