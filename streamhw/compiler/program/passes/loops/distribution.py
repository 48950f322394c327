"""Splits a loop into one for each cycle of its dependences, and makes nests of those that it can.

This is Allen and Kennedy's vectorisation. A loop that carries nothing also goes inside the loops
and branches that it holds, so that their recurrences run side by side. A new form is kept only if
it gains on the inputs. Where a call has two errors, it may then raise the other.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from streamhw.compiler.choices import OFF, Schedule
from streamhw.compiler.program.analysis import costs, dependence
from streamhw.compiler.program.analysis.arithmetic import negated
from streamhw.compiler.program.analysis.dependence import Access, assigned_in, exposed_in
from streamhw.compiler.program.analysis.stencils import stencils_of
from streamhw.compiler.program.passes.cleaning import clean, simplified
from streamhw.compiler.program.passes.forwarding import sunk
from streamhw.compiler.program.passes.fusion import fuse
from streamhw.compiler.program.passes.loops import expansion, masking, sweeps
from streamhw.compiler.program.passes.loops.mirroring import mirrored
from streamhw.compiler.program.passes.loops.rebinding import in_place
from streamhw.compiler.program.passes.loops.skewing import skewed
from streamhw.compiler.program.passes.vectorising import (
    NotVectorised,
    around_nest,
    is_hoistable,
    of_scalars,
    reads_in,
)
from streamhw.ir.graph import Check, in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import NO_FACTS, ONE, ZERO, Facts, Index, Term, Variable, index
from streamhw.operators.scalars import BOOL

#: In a loop that is tried, with those within others. Each pair of them may need a proof.
_MOST_STATEMENTS = 120
#: The loops within it, one in the other. Each is tried in several forms.
_DEEPEST = 4
#: The tests of the counter in one condition. Each doubles the ranges.
_MOST_CUTS = 2

Live = frozenset[Variable]


def distribute(program: s.Program, schedule: Schedule) -> s.Program:
    has_loops = any(isinstance(each, s.For) for each in s.walk(program.body))
    if schedule.distribute == OFF or not has_loops:
        return program
    distributor = _Distributor(program, schedule)
    body = tuple(
        distributor.body(
            program.body, dependence.first_facts(program), costs.Site(program.examples)
        )
    )
    if not distributor.has_changed:
        return program
    return fuse(clean(replace(program, body=body, lean=program.lean or program)))


class _Distributor:
    def __init__(self, program: s.Program, schedule: Schedule) -> None:
        self._program, self.has_changed = program, False
        self._schedule, self._worth = schedule, costs.worth_of(schedule.distribute)
        self._reads = reads_in(program.body) + Counter(program.returned)
        #: The temporaries that expansion has offered: their bytes, and those for one trip.
        self.sizes: dict[s.Buffer, Index] = {}
        self.shares: dict[s.Buffer, Index] = {}
        self.is_whole = dependence.whole_layouts(program, self.sizes)

    def body(self, body: s.Body, facts: Facts, site: costs.Site) -> Iterator[s.Statement]:
        """The innermost loops first."""
        for each in body:
            inner = site.within(each)
            new = dependence.within(each, facts, lambda b, known, at=inner: self.body(b, known, at))  # type: ignore[misc]
            better = None
            if isinstance(new, s.For) and isinstance(each, s.For) and _is_regular(new):
                live = frozenset(self._reads - reads_in(each.body))
                better = self._better(new, facts, site, live)
                better = self._in_fronts(new, facts, site, live) if better is None else better
            if better and not any(getattr(e, "is_sweep", False) for e in s.walk(better)):
                # Blocking in time gains more, and needs the loop whole.
                better = None if any(e.loop is each for e in stencils_of(self._program)) else better
            self.has_changed |= better is not None
            yield from [new] if better is None else better
            facts = dependence.facts_after(each, facts)

    def cycles(self, body: Sequence[s.Statement], site: costs.Site) -> float:
        """With the transposed copies that it would be given."""
        return site.cycles(mirrored(tuple(body), site, self.is_whole, self._schedule))

    def _better(self, loop: s.For, facts: Facts, site: costs.Site, live: Live) -> s.Body | None:
        new = self.split(loop, facts, site, live)
        if new is None:
            return None
        most, old = self._worth * self.cycles([loop], site), assigned_in(loop.body)
        if self.cycles(new, site) > most:
            return None
        made = [b for b in assigned_in(new) - old if isinstance(b, s.Buffer) and b in self.shares]
        if all(expansion.is_modest(self.sizes[each], self._program, facts) for each in made):
            return new
        strips, part = expansion.in_strips(loop, sum((self.shares[each] for each in made), ZERO))
        outer = s.For(strips, loop.body, loop.source)
        known = dependence.facts_within(outer, facts)[0].given(
            part.axis.extent - 1, part.axis.extent
        )
        inner = self.split(part, known, site.within(outer), live)
        new = (replace(outer, body=inner or (part,)),)
        return new if self.cycles(new, site) <= most else None

    def _in_fronts(self, loop: s.For, facts: Facts, site: costs.Site, live: Live) -> s.Body | None:
        def change(ready: s.For, known: Facts) -> s.Body | None:
            if not (fronts := skewed(ready, known, live)):
                return None
            (points,), (within,) = fronts.body, dependence.facts_within(fronts, known)
            assert isinstance(points, s.For)
            body = self._better(points, within, site.within(fronts), live)
            return body and (replace(fronts, body=body),)

        new = _entered(loop, facts, live, change) if any(map(s.bodies_of, loop.body)) else None
        return (
            new
            if new and self.cycles(new, site) <= self._worth * self.cycles([loop], site)
            else None
        )

    def split(
        self, loop: s.For, facts: Facts, site: costs.Site, live: Live, is_users: bool = True
    ) -> s.Body | None:
        """None if it stays as it is. Only a loop that `is_users` may have work arrays."""

        def change(ready: s.For, known: Facts) -> s.Body | None:
            if (homed := in_place(ready, known, live)) and (sweep := _swept(homed.loop, known, ())):
                return *homed.before, *sweep, *homed.after
            private = expansion.privatised(ready, known, self.is_whole) if is_users else None
            forms = (
                _Split(self, each, known, site, live).result() for each in (ready, private) if each
            )
            found = [each for each in forms if each is not None]
            found.sort(key=lambda form: self.cycles(form, site) if private else 0)
            return found[0] if found else None

        return _entered(loop, facts, live, change)


def _swept(loop: s.For, facts: Facts, live: Container[Variable]) -> s.Body | None:
    merged = sweeps.as_one_nest(loop, facts, live)
    return (replace(merged, is_sweep=True),) if merged and sweeps.is_sweep(merged, facts) else None


def _with_snapshots(body: s.Body, tied: set[Variable]) -> Iterator[s.Statement]:
    """A nest reads a copy of a carried scalar, so that it need not stay in that scalar's loop."""
    for each in body:
        if isinstance(each, s.Nest) and each.axes and tied.isdisjoint(s.variables_written(each)):
            read = (node for node in in_order(s.values_of(each)) if node in tied)
            new = {v: Variable(name=v.name, type=v.type) for v in read if isinstance(v, Variable)}
            yield from (s.Assign((copy,), (v,), each.source) for v, copy in new.items())
            each = s.Rewriter(lambda node, new=new: new.get(node, node)).statement(each)  # type: ignore[misc]
        yield each


def _is_regular(loop: s.For) -> bool:
    """Whether it makes all its trips, and each of them ends."""
    statements = list(s.walk(loop.body))
    return not (
        len(statements) > _MOST_STATEMENTS
        or _depth(loop.body) > _DEEPEST
        or dependence.is_left(loop.body)
        or any(isinstance(each, s.Loop) for each in statements)
        or loop.axis.extent.variables & assigned_in(loop.body)
    )


def _depth(body: s.Body) -> int:
    inner = (_depth(b) + isinstance(each, s.For) for each in body for b in s.bodies_of(each))
    return max(inner, default=0)


def _entered(
    loop: s.For, facts: Facts, live: Live, change: Callable[[s.For, Facts], s.Body | None]
) -> s.Body | None:
    """`change` is given a loop that runs, with its checks at its ends and its loads sunk."""
    axis, varying, (known,) = loop.axis, assigned_in([loop]), dependence.facts_within(loop, facts)
    checks, rest = dict[Index, Check](), list[s.Statement]()
    for each in loop.body:
        each = simplified(each, known) if isinstance(each, Check) else each
        failed = s.index_of(each.failed) if isinstance(each, Check) else None
        if not (isinstance(each, Check) and failed and is_hoistable(failed, axis, varying)):
            rest.append(each)
            continue
        for end in (ZERO, axis.extent - 1):
            if (there := failed.substituted({axis.variable: end}, known)) != ZERO:
                checks[there] = replace(each, failed=s.value_of(there, BOOL))
                known = dependence.facts_after(checks[there], known)
    body = sunk(tuple(simplified(each, known) for each in rest), known, live)
    new = change(s.For(axis, body, loop.source), known) if body else ()
    if new is None:
        return None
    runs, new = facts.negative(-axis.extent), (*checks.values(), *new)
    return new if runs == ONE else (s.If(s.value_of(runs, BOOL), new, (), loop.source),)


class _Split:
    """Of one loop. A *group* is some of its statements, by their places."""

    def __init__(
        self, owner: _Distributor, loop: s.For, facts: Facts, site: costs.Site, live: Live
    ) -> None:
        self._owner, self._loop, self._facts, self._site = owner, loop, facts, site
        self._expansion = expansion.Expansion(loop, facts)
        self._varying = assigned_in(loop.body)
        #: What one trip leaves for another or for what follows the loop, and what cannot be copied.
        self._tied = self._varying & (live | exposed_in(loop.body) | expansion.escaping(loop.body))
        self._temporaries = {
            each.buffer: each
            for each in loop.body
            if isinstance(each, s.Allocate)
            and not (each.keeps or each.buffer in self._tied)
            and self._expansion.add_temporary(each)
        }
        body = _with_snapshots(loop.body, self._tied)
        self._body = [each for each in body if each not in self._temporaries.values()]
        self._varying |= assigned_in(self._body)
        self._reads = [exposed_in([each]) & self._varying for each in self._body]
        shared = set[Variable]().union(*self._reads) - self._temporaries.keys()
        self._tied |= {each for each in shared if isinstance(each, s.Pointer)}
        for variable in sorted(shared - self._tied, key=lambda each: each.serial):
            self._expansion.add_variable(variable)
        self._writes = [assigned_in([each]) & (shared | self._tied) for each in self._body]
        self._live = live | self._tied
        for allocate, size in self._expansion.copies.values():
            owner.sizes[allocate.buffer], owner.shares[allocate.buffer] = allocate.size, size

    def result(self) -> s.Body | None:
        if not self._body:
            return ()
        groups: list[tuple[list[int], s.Body, float]] = []
        for group in self._components():
            groups.append(self._best(group))
            if groups[1:] and (both := self._best(groups[-2][0] + group))[2] <= sum(
                each[2] for each in groups[-2:]
            ):
                groups[-2:] = [both]
        new = tuple(statement for _, body, _ in groups for statement in body)
        if len(new) == 1 and isinstance(new[0], s.For) and new[0].axis is self._loop.axis:
            return new if new[0].is_sweep else None
        used = reads_in(new)
        copies = (each.allocate for each in self._expansion.copies.values())
        return *(each for each in copies if each.buffer in used), *new

    # Dependences.

    @cached_property
    def _accesses(self) -> list[list[Access]]:
        return [list(dependence.accesses_in([each])) for each in self._body]

    def _is_carried(self, early: int, late: int) -> bool:
        """Whether a statement may depend through memory on another's earlier trip."""
        private = {v for v in self._varying - self._tied if isinstance(v, s.Buffer)}
        ours = [each for each in self._accesses[early] if each.element.layout.root not in private]
        return dependence.is_carried(
            ours, self._accesses[late], self._loop.axis, self._facts, self._varying
        )

    def _components(self) -> list[list[int]]:
        """The cycles of dependences, each after those that it depends on."""
        places = range(len(self._body))
        after: list[set[int]] = [set() for _ in places]
        for first, second in itertools.combinations(places, 2):
            shared = self._writes[first] & (self._reads[second] | self._writes[second])
            shared |= self._reads[first] & self._writes[second]
            effects = (e for each in s.walk([self._body[first]]) for e in s.effects_of(each))
            # A check may be what keeps a later access within its array.
            is_guard = any(isinstance(each, Check) for each in effects)
            if (
                shared
                or is_guard
                or dependence.may_conflict(self._accesses[first], self._accesses[second])
            ):
                after[first].add(second)
            if shared & self._tied or self._is_carried(second, first):
                after[second].add(first)
        for middle in places:
            for each in after:
                each |= after[middle] if middle in each else set()
        left, found = list(places), []
        while left:
            head = next(p for p in left if all(q in after[p] for q in left if p in after[q]))
            found.append([p for p in left if p == head or head in after[p]])
            left = [p for p in left if p not in found[-1]]
        return found

    # The forms of a group.

    def _best(self, group: list[int]) -> tuple[list[int], s.Body, float]:
        group = sorted(group)
        forms = list(self._forms(group))
        cycles = [self._owner.cycles(form, self._site) for form in forms]
        return group, forms[cycles.index(min(cycles))], min(cycles)

    def _forms(self, group: list[int]) -> Iterator[s.Body]:
        own = tuple(self._body[place] for place in group)
        used, others = (
            set[Variable]().union(
                *(
                    self._reads[k] | self._writes[k]
                    for k in range(len(self._body))
                    if (k in group) == side
                )
            )
            for side in (True, False)
        )
        places = {v: at for v, at in self._expansion.places.items() if v in used & others}
        # One that only some paths assign must keep what an earlier group gave it.
        kept = exposed_in([*own, s.Assign((), tuple(places))])
        source, written = self._loop.source, assigned_in(own)
        body = (
            *(each for buffer, each in self._temporaries.items() if buffer in used - others),
            *(s.Assign((v,), (at,), source) for v, at in places.items() if v in kept),
            *self._expansion.with_copies(own, self._temporaries.keys() & used & others),
            *(s.Store(at, v, source) for v, at in places.items() if v in written),
        )
        loop = replace(self._loop, body=body)
        try:
            yield tuple(of_scalars(loop, self._facts, set(self._live), self._owner.is_whole))
            return
        except NotVectorised:
            yield (loop,)
        scratch = set() if own[1:] else self._expansion.filled_by(own[0])
        if merged := sweeps.as_one_nest(
            replace(loop, body=sunk(body, self._facts, self._live)), self._facts, self._live
        ):
            yield from self._of_nest(merged.body[0], scratch)
            if sweeps.is_sweep(merged, self._facts):
                yield (replace(merged, is_sweep=True),)
        if len(group) == 1:
            copied = self._expansion.with_copies(own, self._temporaries.keys() & used)
            *loads, statement = self._expansion.in_memory(copied, places)
            if isinstance(statement, s.Nest) and (loads or not merged):
                statement = expansion.gathering(statement, places) if loads else statement
                if s.variables_read(statement).isdisjoint(places):
                    yield from self._of_nest(statement, scratch)
            elif isinstance(statement, s.If):
                yield from self._of_branch(statement, loads)
            elif isinstance(statement, s.For) and not loads:
                if not (self._writes[group[0]] & self._tied or self._is_carried(*group * 2)):
                    yield from self._interchanged(statement)

    def _of_nest(self, nest: s.Statement, scratch: Container[s.Buffer]) -> Iterator[s.Body]:
        assert isinstance(nest, s.Nest)
        axis, boxes = self._loop.axis, [nest]
        if any(axis.variable in each.extent.variables for each in nest.axes):
            boxes = list(masking.over_hull(nest, axis, self._facts, self._owner.is_whole, scratch))
        for box in boxes:
            try:
                yield tuple(around_nest(replace(self._loop, body=(box,)), self._facts))
            except NotVectorised:
                continue

    def _again(self, loop: s.For, facts: Facts, site: costs.Site | None = None) -> s.Body:
        new = self._owner.split(
            loop, facts, site or self._site, frozenset(self._live), is_users=False
        )
        return (loop,) if new is None else new

    def _interchanged(self, inner: s.For) -> Iterator[s.Body]:
        if self._loop.axis.variable in inner.axis.extent.variables:
            return
        (known,) = dependence.facts_within(inner, self._facts)
        body = self._again(replace(self._loop, body=inner.body), known, self._site.within(inner))
        outer, live = s.For(inner.axis, body, inner.source), frozenset(self._live)
        yield _entered(outer, self._facts, live, partial(_swept, live=live)) or (outer,)

    def _of_branch(self, branch: s.If, loads: Sequence[s.Statement]) -> Iterator[s.Body]:
        loop, trip = self._loop, self._loop.axis.variable
        truth, read = s.index_of(branch.condition), s.variables_read(branch)
        if not s.elements_read(branch) and read.isdisjoint({trip, *self._varying}):
            pairs = zip(
                s.bodies_of(branch), dependence.facts_within(branch, self._facts), strict=True
            )
            then, otherwise = (
                self._again(replace(loop, body=body), known) for body, known in pairs
            )
            yield (replace(branch, then=then, otherwise=otherwise),)
        elif truth and read.isdisjoint(self._varying) and (cut := _cut(truth, trip)):
            at, before, after = cut
            at = self._facts.min(self._facts.max(at, 0), loop.axis.extent)
            new: list[s.Statement] = []
            for start, count, holds in ((ZERO, at, before), (at, loop.axis.extent - at, after)):
                body: s.Body = (replace(branch, condition=s.value_of(holds, BOOL)),)
                body = {ONE: branch.then, ZERO: branch.otherwise}.get(holds, body)
                part = expansion.shifted(
                    replace(loop, body=body), s.Axis.over(count, trip.name), start
                )
                new += self._again(part, self._facts) if body else ()
            yield tuple(new)
        elif masks := self._masked(branch):
            yield self._again(replace(loop, body=(*loads, *masks)), self._facts)

    def _masked(self, branch: s.If) -> s.Body | None:
        """Both of its sides on every trip. None unless they are plain stores that may run so."""
        taken = Variable(name="taken", type=BOOL)
        new: list[s.Statement] = [s.Assign((taken,), (branch.condition,), branch.source)]
        for body, truth in zip(s.bodies_of(branch), (taken, negated(taken)), strict=True):
            for each in body:
                if isinstance(each, s.Store | Check):
                    each = s.Compute((), (each,), each.source)
                if not isinstance(each, s.Compute):
                    return None
                # Outside the branch, its counters may pass their bounds.
                axes = tuple(s.Axis.over(self._facts.max(n, 0), v.name) for v, n in each.axes)
                moves = {old[0]: index(new[0]) for old, new in zip(each.axes, axes, strict=True)}
                each = replace(s.Rewriter.substituting(moves).statement(each), axes=axes)
                if not (nest := masking.masked(each, truth, self._facts, self._owner.is_whole)):
                    return None
                if not dependence.is_legal(nest, self._facts):
                    return None
                new.append(nest)
        return tuple(new)


def _cut(truth: Index, trip: Variable) -> tuple[Index, Index, Index] | None:
    """A trip at which a test of the counter changes, and the condition before and from it."""
    tests = [atom for atom in truth.atoms if trip in atom.variables]
    test = tests[0] if 0 < len(tests) <= _MOST_CUTS else None
    if not (isinstance(test, Term) and test.op in ("negative", "zero")):
        return None
    steps = test.operands[0].affine([trip])
    if not steps or steps[1][0].constant not in (1, -1):
        return None
    (rest, (step,)), (slope, others) = steps, truth.split(test)
    if test.op == "zero":
        at = -rest * step
        return at, others, others + slope * NO_FACTS.negative(index(trip) - at - 1)
    return (-rest, others + slope, others) if step == ONE else (rest + 1, others, others + slope)
