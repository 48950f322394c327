"""Turns a `for` loop into a nest, which is pipelined, where no trip reads what another writes."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from streamhw.compiler.program.analysis import dependence
from streamhw.compiler.program.analysis.arithmetic import both, expanded, negated, selected
from streamhw.compiler.program.analysis.dependence import (
    assigned_in,
    is_affine,
    never_meet,
    never_meet_across,
)
from streamhw.compiler.program.passes.cleaning import clean, simplified, with_axes
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Term, Variable, index, is_truth
from streamhw.ir.simplify import Simplifier
from streamhw.operators.scalars import BOOL, INT64, IntType
from streamhw.util.errors import LimitError

#: An inner loop with a fixed count is unrolled into the nest, within these.
_MOST_TRIPS, _MOST_STATEMENTS = 16, 400
_MOST_CONDITIONS = 10

IsWhole = Callable[[s.Layout, Facts], bool]


class NotVectorised(Exception):
    """The loop is left to the sequencer."""


def vectorise(program: s.Program) -> s.Program:
    reads = reads_in(program.body) + Counter(program.returned)
    is_whole = dependence.whole_layouts(program)

    def body(statements: s.Body, facts: Facts) -> Iterator[s.Statement]:
        for statement in statements:
            yield from loop(statement, facts)
            facts = dependence.facts_after(statement, facts)

    def loop(statement: s.Statement, facts: Facts) -> Sequence[s.Statement]:
        if not isinstance(statement, s.For):
            return [dependence.within(statement, facts, body)]
        try:
            return of_scalars(statement, facts, set(reads - reads_in(statement.body)), is_whole)
        except NotVectorised:
            inner = dependence.within(statement, facts, body)
        try:
            assert isinstance(inner, s.For)
            return around_nest(inner, facts)
        except NotVectorised:
            return [inner]

    return clean(replace(program, body=tuple(body(program.body, dependence.first_facts(program)))))


def reads_in(body: s.Body) -> Counter[Variable]:
    return Counter(variable for each in s.walk(body) for variable in s.variables_read(each))


def is_hoistable(failed: Index | None, loop: s.Axis, varying: set[Variable]) -> bool:
    """Whether the trips that pass are consecutive, so that the first and the last speak for all."""
    if failed is None or failed.variables & (varying - {loop.variable}):
        return False
    moving = [atom for atom in failed.atoms if loop.variable in atom.variables]
    # Between the ends, a sum may overflow and come back.
    if not all(n.range.fits(INT64) for a in moving if isinstance(a, Term) for n in a.operands):
        return False
    steady = [atom for atom in failed.atoms if atom not in moving]
    is_monotonic = all(
        isinstance(atom, Term)
        and atom.op == "negative"
        and atom.operands[0].affine([loop.variable])
        for atom in moving
    )
    if not is_monotonic or len(failed.atoms) > _MOST_CONDITIONS or not all(map(is_truth, steady)):
        return not moving
    for setting in itertools.product((0, 1), repeat=len(steady)):
        passing = []
        for case in itertools.product((0, 1), repeat=len(moving)):
            values = dict(zip([*steady, *moving], (*setting, *case), strict=True))
            if not sum(factor for m, factor in failed.terms if all(values[atom] for atom in m)):
                passing.append(case)
        free = sum(len(set(column)) - 1 for column in zip(*passing, strict=True))
        if passing and len(passing) != 1 << free:
            return False
    return True


def _hoisted(check: Check, loop: s.Axis, facts: Facts) -> list[Check]:
    failed, runs = s.index_of(check.failed) or ZERO, facts.negative(-loop.extent)
    known = facts.given(loop.extent - 1)
    ends = (failed.substituted({loop.variable: end}, known) for end in (ZERO, loop.extent - 1))
    return [replace(check, failed=s.value_of(runs * end, BOOL)) for end in dict.fromkeys(ends)]


def _counted(loop: s.For, facts: Facts) -> list[Check]:
    """A nest's counters are no wider than an array needs."""
    failed = facts.negative(s.MAX_BYTES - facts.max(loop.axis.extent, 0))
    message = f"a pipelined loop takes at most {s.MAX_BYTES:,} trips: write two, one in the other"
    return [Check(s.value_of(failed, BOOL), LimitError, message, loop.source)] * (failed != ZERO)


def around_nest(loop: s.For, facts: Facts) -> list[s.Statement]:
    """A loop whose body is one nest becomes that nest's outermost axis."""
    *first, nest = loop.body or [None]
    axis, checks = loop.axis, [each for each in first if isinstance(each, Check)]
    if not isinstance(nest, s.Nest) or s.variables_written(nest) or checks != first:
        raise NotVectorised
    if not all(is_hoistable(s.index_of(each.failed), axis, {axis.variable}) for each in checks):
        raise NotVectorised
    (known,) = dependence.facts_within(loop, facts)
    for check in checks:
        known = dependence.facts_after(check, known)
    targets, reads = s.elements_written(nest), s.elements_read(nest)
    if any(axis.variable in inner.extent.variables for inner in nest.axes):
        raise NotVectorised
    for target, other in itertools.product(targets, [*targets, *reads]):
        if not never_meet_across(target, other, axis, nest.axes, known):
            raise NotVectorised
    # An extent may have been simplified on the knowledge that the loop runs.
    inner = [s.Axis(each.variable, facts.max(each.extent, 0)) for each in nest.axes]
    wider = with_axes(nest, [s.Axis(axis.variable, facts.max(axis.extent, 0)), *inner])
    # Rows that are read in bursts would then be gathered an element at a time.
    if any(is_affine(each, nest) > is_affine(each, wider) for each in (*targets, *reads)):
        raise NotVectorised
    hoisted = (each for check in checks for each in _hoisted(check, axis, facts))
    return [*hoisted, *_counted(loop, facts), wider]


@dataclass
class _Trip:
    """What one trip has done so far, on the paths that lead here."""

    path: g.Node = s.TRUE
    variables: dict[Variable, g.Node] = field(default_factory=dict)
    #: For each place, what is stored there and whether.
    stores: dict[s.Element, tuple[g.Node, g.Node]] = field(default_factory=dict)
    #: For each test, its check and whether it is made.
    checks: dict[g.Node, tuple[Check, g.Node]] = field(default_factory=dict)

    def along(self, condition: g.Node) -> "_Trip":
        path = both(self.path, condition)
        return _Trip(path, dict(self.variables), dict(self.stores), dict(self.checks))


def _merged(truth: g.Node, a: _Trip, b: _Trip, path: g.Node) -> _Trip:
    """`a` where `truth` holds, and else `b`."""
    trip = _Trip(path)
    for v in a.variables | b.variables:
        trip.variables[v] = selected(truth, a.variables.get(v, v), b.variables.get(v, v))
    for place, (value, _) in (a.stores | b.stores).items():
        (x, x_if), (y, y_if) = (each.stores.get(place, (value, s.FALSE)) for each in (a, b))
        trip.stores[place] = selected(truth, x, y), selected(truth, x_if, y_if)
    for test, (check, _) in (a.checks | b.checks).items():
        made = (each.checks.get(test, (check, s.FALSE))[1] for each in (a, b))
        trip.checks[test] = check, selected(truth, *made)
    return trip


class _Executor:
    """Runs a trip on symbols, taking both sides of each branch."""

    def __init__(
        self,
        loop: s.For,
        facts: Facts,
        passed: Sequence[g.Node],
        simplest: Simplifier,
        is_whole: IsWhole,
    ) -> None:
        self._facts, self._passed, self._simplest = facts, passed, simplest
        self._varying = assigned_in(loop.body)
        self._exits: dict[s.Label, list[_Trip]] = {}
        #: The tests from which an access may have been proved to lie within its array.
        self._relied_on: set[g.Node] = set()
        #: The layouts that every trip uses, which therefore lie within their buffers.
        self._used: set[s.Layout] = set()
        self._is_whole, self._count = is_whole, 0

    def body(self, body: s.Body, trip: _Trip | None) -> _Trip | None:
        """None where no path reaches the end."""
        for statement in body:
            self._count += 1
            if self._count > _MOST_STATEMENTS:
                raise NotVectorised
            trip = trip and self._statement(statement, trip)
        return trip

    def _statement(self, statement: s.Statement, trip: _Trip) -> _Trip | None:
        match statement:
            case s.Assign() | s.Store() | Check() | s.Compute(axes=()):
                self._effects(statement, trip)
                return trip
            case s.If():
                truth = self._values([statement.condition], trip)[statement.condition]
                then = self.body(statement.then, trip.along(truth))
                otherwise = self.body(statement.otherwise, trip.along(negated(truth)))
                if not (then and otherwise):
                    return then or otherwise
                is_whole = not any(isinstance(each, s.Exit) for each in s.walk([statement]))
                either = g.apply("or", BOOL, then.path, otherwise.path)
                return _merged(truth, then, otherwise, trip.path if is_whole else either)
            case s.Block():
                self._exits[statement.label], path = [], trip.path
                end = self.body(statement.body, trip)
                for left in self._exits.pop(statement.label):
                    end = (
                        _merged(left.path, left, end, g.apply("or", BOOL, left.path, end.path))
                        if end
                        else left
                    )
                labels = {each.label for each in s.walk([statement]) if isinstance(each, s.Exit)}
                return replace(end, path=path) if end and labels.isdisjoint(self._exits) else end
            case s.Exit() if statement.label in self._exits:
                self._exits[statement.label].append(trip)
                return None
            case s.For(axis=axis) if (axis.extent.constant or _MOST_TRIPS + 1) <= _MOST_TRIPS:
                end = trip
                for number in range(axis.extent.offset):
                    if end:
                        end.variables[axis.variable] = s.value_of(index(number))
                    end = self.body(statement.body, end)
                return end
        raise NotVectorised

    def _effects(self, statement: s.Statement, trip: _Trip) -> None:
        values = self._values(s.values_of(statement), trip)
        effects = s.effects_of(statement)
        places = {e: self._place(e.target, values, trip) for e in effects if isinstance(e, s.Store)}
        for effect in effects:
            if isinstance(effect, s.Assign):
                if any(isinstance(target, s.Pointer) for target in effect.targets):
                    raise NotVectorised
                new = [values[value] for value in effect.values]
                trip.variables.update(zip(effect.targets, new, strict=True))
            elif isinstance(effect, Check):
                failed = values[effect.failed]
                if issubclass(effect.error, IndexError) or s.index_of(effect.failed) is not None:
                    self._relied_on.add(failed)
                if failed not in self._passed and s.index_of(failed) != ZERO:
                    trip.checks[failed] = replace(effect, failed=failed), s.TRUE
            else:
                guard = values[effect.target.guard] if effect.target.guard else s.TRUE
                value, place = values[effect.value], places[effect]
                old, was = trip.stores.get(place, (value, s.FALSE))
                trip.stores[place] = selected(guard, value, old), selected(guard, s.TRUE, was)

    def _values(self, roots: Sequence[g.Node], trip: _Trip) -> dict[g.Node, g.Node]:
        values: dict[g.Node, g.Node] = {}
        for node in in_order(roots):
            if isinstance(node, s.Element):
                new = self._read(node, values, trip)
            elif isinstance(node, s.IndexValue):
                number = self._index(node.index, trip)
                assert isinstance(node.type, IntType)
                whole = s.value_of(number, node.type) if isinstance(number, Index) else number
                new = g.converted(whole, node.type)
            elif isinstance(node, Variable):
                new = trip.variables.get(node, node)
            else:
                new = replace(node, operands=tuple(values[each] for each in node.operands))
            values[node] = self._simplest.all_of([new])[new]
        return values

    def _index(self, number: Index, trip: _Trip) -> Index | g.Node:
        known = {v: s.index_of(trip.variables[v]) for v in number.variables & trip.variables.keys()}
        indices = {variable: each for variable, each in known.items() if each is not None}
        if len(indices) == len(known):
            return number.substituted(indices, self._facts)
        return expanded(
            number, lambda part: part.variables.isdisjoint(known), trip.variables.__getitem__
        )

    def _place(self, element: s.Element, values: dict[g.Node, g.Node], trip: _Trip) -> s.Element:
        """With a guard that is true, so that equal places are one node."""
        layout = element.layout
        sizes = (index(layout.root), layout.offset, *layout.strides)
        if any(size.variables & self._varying for size in sizes):
            raise NotVectorised
        computed = (values[each] for each in element.operands[1:])
        found = [next(computed) if at is None else self._index(at, trip) for at in element.indices]
        indices = tuple(at if isinstance(at, Index) else None for at in found)
        operands = (s.TRUE, *(at for at in found if isinstance(at, g.Node)))
        place = replace(element, indices=indices, operands=operands)
        simplest = self._simplest.all_of([place])[place]
        assert isinstance(simplest, s.Element)
        return simplest

    def _read(self, element: s.Element, values: dict[g.Node, g.Node], trip: _Trip) -> g.Node:
        place = self._place(element, values, trip)
        own = values[element.guard] if element.guard else s.TRUE
        read: g.Node = self.guarded(place, both(trip.path, own), trip)
        for other, (value, is_stored) in trip.stores.items():
            if other is place:
                read = selected(both(own, is_stored), value, read)
            elif not never_meet(other, place, (), self._facts):
                raise NotVectorised
        return read

    def guarded(self, place: s.Element, guard: g.Node, trip: _Trip) -> s.Element:
        """It is not accessed after a check that it may rest on has failed."""
        is_sound = place.layout in self._used or self._is_whole(place.layout, self._facts)
        is_steady = place.offset.variables.isdisjoint(self._varying)
        if is_sound and is_steady and dependence.is_inside(place, self._facts):
            return replace(place, operands=())
        for test, (_, is_made) in trip.checks.items():
            if test in self._relied_on:
                guard = both(guard, negated(both(is_made, test)))
        if s.index_of(guard) == ONE:
            self._used.add(place.layout)
        is_plain = s.index_of(guard) == ONE and not place.computed
        return replace(place, operands=() if is_plain else (guard, *place.operands[1:]))


def of_scalars(
    loop: s.For, facts: Facts, read_elsewhere: set[Variable], is_whole: IsWhole
) -> list[s.Statement]:
    axis, varying, simplest = loop.axis, assigned_in([loop]), Simplifier()
    (known,) = dependence.facts_within(loop, facts)
    hoisted: dict[g.Node, Check] = {}
    while True:
        executor = _Executor(loop, known, list(hoisted), simplest, is_whole)
        trip = executor.body(loop.body, _Trip())
        if trip is None:
            raise NotVectorised
        more = {
            test: check
            for test, (check, is_made) in trip.checks.items()
            if s.index_of(is_made) == ONE and is_hoistable(s.index_of(test), axis, varying)
        }
        if not more:
            break
        hoisted |= more
        for check in more.values():
            known = dependence.facts_after(check, known)
    effects: list[s.Effect] = [
        replace(check, failed=both(is_made, test)) for test, (check, is_made) in trip.checks.items()
    ]
    for place, (value, is_stored) in trip.stores.items():
        target = executor.guarded(place, is_stored, trip)
        value = value if target.operands else selected(is_stored, value, target)
        effects.append(s.Store(target, value, loop.source))
    nest = s.Compute(
        (s.Axis(axis.variable, facts.max(axis.extent, 0)),), tuple(effects), loop.source
    )
    nest = simplified(_carrying(nest, trip.variables, read_elsewhere), facts)
    checks = [each for check in hoisted.values() for each in _hoisted(check, axis, facts)]
    return [*checks, *_counted(loop, facts), *_without_dependence(nest, axis, known)]


def _carrying(
    nest: s.Compute, final: dict[Variable, g.Node], read_elsewhere: set[Variable]
) -> s.Compute:
    """With the variables that a later trip, or what follows the loop, reads."""
    carried: list[Variable] = []
    while True:
        read = read_elsewhere | s.variables_read(nest) | s.variables_in(final[v] for v in carried)
        if len(needed := [v for v in final if v in read]) == len(carried):
            break
        carried = needed
    assign = s.Assign(tuple(carried), tuple(final[v] for v in carried), nest.source)
    return replace(nest, effects=(*nest.effects, assign)) if carried else nest


def _without_dependence(nest: s.Compute, axis: s.Axis, facts: Facts) -> list[s.Statement]:
    """What a trip stores and a later one reads is carried in variables. Other dependences stay."""
    stores = [each for each in nest.effects if isinstance(each, s.Store)]
    varying, trip = s.variables_written(nest), axis.variable
    #: For each element that is carried, its variable, its value on the next trip, and its store.
    promoted: dict[g.Node, tuple[Variable, g.Node, s.Store]] = {}
    for read, store in itertools.product(s.elements_read(nest), stores):
        if never_meet_across(store.target, read, axis, (), facts, varying):
            continue
        is_plain = not (read.operands or store.target.operands)
        if not (is_plain and s.variables_in([read]).isdisjoint(varying)):
            raise NotVectorised
        if not (line := dependence.delay_line(read, store.target, trip)):
            raise NotVectorised
        for place, later in zip(line, [*line[1:], store.value], strict=True):
            carried = Variable(name="carried", type=read.type), later, store
            if promoted.setdefault(place, carried)[2] is not store:
                raise NotVectorised
    held = {v: by for v, _, by in promoted.values() if trip not in by.target.offset.variables}
    effects: list[s.Effect] = []
    for effect in nest.effects:
        new = (
            _ordered(effect, stores, axis, facts, varying)
            if isinstance(effect, s.Store)
            else effect
        )
        effects += [new] * (effect not in held.values())
    variables = tuple(variable for variable, _, _ in promoted.values())
    if promoted:
        effects.append(s.Assign(variables, tuple(later for _, later, _ in promoted.values())))
    nest = s.Rewriter(lambda node: promoted[node][0] if node in promoted else node).statement(
        replace(nest, effects=tuple(effects))
    )
    # An address that waits for the trip before cannot be fetched ahead.
    if not s.variables_in(s.elements_read(nest)).isdisjoint(s.variables_written(nest)):
        raise NotVectorised
    if not promoted:
        return [nest]
    start = s.Rewriter.substituting({trip: ZERO}).statement(s.Assign(variables, tuple(promoted)))
    ends = [replace(store, value=variable) for variable, store in held.items()]
    runs = s.value_of(Facts().negative(-axis.extent), BOOL)
    return [s.If(runs, (replace(start, source=nest.source), nest, *ends), (), nest.source)]


def _ordered(
    store: s.Store,
    stores: Sequence[s.Store],
    axis: s.Axis,
    facts: Facts,
    varying: Sequence[Variable],
) -> s.Store:
    """One store may meet itself, since a guard keeps it in order. Two may not meet."""
    target = store.target
    for other in (each.target for each in stores if each is not store):
        is_apart = never_meet_across(target, other, axis, (), facts, varying)
        if not (is_apart and never_meet(target, other, (), facts)):
            raise NotVectorised
    if target.operands or never_meet_across(target, target, axis, (), facts, varying):
        return store
    return replace(store, target=replace(target, operands=(s.TRUE,)))
