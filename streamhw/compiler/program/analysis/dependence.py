"""What is known at each statement, and whether two accesses can meet in memory."""

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, Facts, Index, Variable, index, product

#: Trips between a store and the read of it, over which a value is carried on the chip.
_LONGEST_DELAY = 8


def leaves(body: Sequence[s.Statement]) -> bool:
    """Whether control is known never to reach its end."""
    last = body[-1] if body else None
    if isinstance(last, Check):
        return s.index_of(last.failed) == ONE
    if isinstance(last, s.If):
        return leaves(last.then) and leaves(last.otherwise)
    return isinstance(last, s.Exit | s.Loop)


def assigned_in(body: Iterable[s.Statement]) -> set[Variable]:
    return {variable for each in s.walk(body) for variable in s.variables_written(each)}


def is_left(body: Sequence[s.Statement]) -> bool:
    """Whether an `Exit` may lead out of it."""
    own = {each.label for each in s.walk(body) if isinstance(each, s.Block)}
    return any(isinstance(each, s.Exit) and each.label not in own for each in s.walk(body))


def exposed_in(body: Iterable[s.Statement]) -> set[Variable]:
    """The variables that it may read before it assigns them."""
    found: set[Variable] = set()
    exits: dict[s.Label, list[frozenset[Variable]]] = defaultdict(list)

    def through(
        statements: Iterable[s.Statement], given: frozenset[Variable]
    ) -> frozenset[Variable]:
        for each in statements:
            found.update(s.variables_read(each) - given)
            written = given.union(s.variables_written(each))
            ends = [through(inner, written) for inner in s.bodies_of(each)]
            if isinstance(each, s.Exit):
                exits[each.label].append(given)
            elif isinstance(each, s.If | s.Block):
                pairs = zip(ends, s.bodies_of(each), strict=True)
                ends = [end for end, inner in pairs if not leaves(inner)]
                ends += exits[each.label] if isinstance(each, s.Block) else []
                given = frozenset.intersection(*ends) if ends else given
            elif not isinstance(each, s.For | s.Loop) and not (
                isinstance(each, s.Compute) and each.axes
            ):
                given = written
        return given

    through(body, frozenset())
    return found


def surviving(facts: Facts, statement: s.Statement) -> Facts:
    changed = assigned_in([statement])
    kept = tuple(fact for fact in facts.known if fact.variables.isdisjoint(changed))
    return facts if len(kept) == len(facts.known) else Facts(kept)


def facts_within(statement: s.Statement, facts: Facts) -> list[Facts]:
    """At the start of each of its bodies."""
    if isinstance(statement, s.If):
        truth = s.index_of(statement.condition)
        return [facts.given_truth(truth), facts.given_truth(1 - truth)] if truth else [facts] * 2
    if isinstance(statement, s.For):
        facts = facts.given(statement.axis.extent - 1)
    return [facts if isinstance(statement, s.Block) else surviving(facts, statement)]


def facts_after(statement: s.Statement, facts: Facts) -> Facts:
    if isinstance(statement, Check) and (failed := s.index_of(statement.failed)) is not None:
        return facts.given_truth(1 - failed)
    if isinstance(statement, s.If) and leaves(statement.then) != leaves(statement.otherwise):
        facts = facts_within(statement, facts)[leaves(statement.then)]
    return surviving(facts, statement)


def first_facts(program: s.Program) -> Facts:
    facts = Facts()
    for check in program.preconditions:
        facts = facts_after(check, facts)
    return facts


def within(
    statement: s.Statement, facts: Facts, change: Callable[[s.Body, Facts], Iterable[s.Statement]]
) -> s.Statement:
    """With each of its bodies changed, under what is known there."""
    if not s.bodies_of(statement):
        return statement
    known = iter(facts_within(statement, facts))
    return s.with_bodies(statement, lambda body: change(body, next(known)))


def each_statement(
    body: s.Body, facts: Facts, change: Callable[[s.Statement, Facts], Iterable[s.Statement]]
) -> s.Body:
    """With each statement replaced, those within others first."""
    new: list[s.Statement] = []
    for statement in body:
        inner = within(statement, facts, lambda part, known: each_statement(part, known, change))
        new += change(inner, facts)
        facts = facts_after(statement, facts)
    return tuple(new)


def place_of(element: s.Element) -> Hashable:
    return element.layout, element.indices, element.operands[1:], element.part, element.type


def is_same_place(a: s.Element, b: s.Element) -> bool:
    return place_of(a) == place_of(b)


def delay_line(read: s.Element, target: s.Element, trip: Variable) -> list[s.Element] | None:
    """What `read` is on this trip and on those that follow, until it is what this trip stores."""
    if not (read.offset.affine([trip]) and read.layout.root is target.layout.root):
        return None
    # With a step that may be 0, every trip could store to one place.
    moves = any(
        at is not None and at.affine([trip]) and at.split(trip)[0].constant for at in read.indices
    )
    line, step = [read], s.Rewriter.substituting({trip: index(trip) + 1})
    while len(line) <= (_LONGEST_DELAY if moves else 1):
        following = step.node(line[-1])
        assert isinstance(following, s.Element)
        if is_same_place(following, target):
            return line
        line.append(following)
    return None


def is_affine(element: s.Element, nest: s.Nest) -> bool:
    is_steady = element.offset.variables.isdisjoint(s.variables_written(nest))
    return bool(
        is_steady and not element.operands and element.offset.affine(a[0] for a in nest.axes)
    )


def made_once(statements: Iterable[s.Statement]) -> dict[s.Buffer, s.Allocate]:
    """Copies of a branch make one temporary in several places, each with a size of its own."""
    found = [each for each in statements if isinstance(each, s.Allocate)]
    counts = Counter(each.buffer for each in found)
    return {each.buffer: each for each in found if counts[each.buffer] == 1}


def buffer_sizes(program: s.Program) -> dict[s.Buffer, Index]:
    """In bytes, of those that have one size."""
    sizes = {b: index(b.contents.nbytes) for b in program.buffers if b.contents is not None}
    for each in program.arguments.values():
        if isinstance(each, s.ArrayData):
            sizes[each.layout.root.buffers[0]] = product(each.layout.shape) * each.dtype.itemsize
    made = made_once(s.walk(program.body))
    return sizes | {buffer: each.size for buffer, each in made.items()}


def whole_layouts(
    program: s.Program, later: dict[s.Buffer, Index] | None = None
) -> Callable[[s.Layout, Facts], bool]:
    """Tells those that lie within their buffer on every path, as a reshape's may not.

    The caller may put the bytes of the buffers that it makes into `later`.
    """
    known = ChainMap(buffer_sizes(program), {} if later is None else later)

    def is_whole(layout: s.Layout, facts: Facts) -> bool:
        root, itemsize = layout.root, layout.strides[-1].constant if layout.strides else None
        if not (isinstance(root, s.Buffer) and root in known and itemsize):
            return False
        is_dense = layout == s.Layout.dense(root, layout.shape, itemsize)
        return is_dense and facts.proves(known[root] - product(layout.shape) * itemsize)

    return is_whole


def covers(element: s.Element, nest: s.Statement, facts: Facts) -> bool:
    """Whether a nest has this target at each place of its layout."""
    axes = nest.kept if isinstance(nest, s.Reduce) else getattr(nest, "axes", ())
    extents = {index(axis.variable): axis.extent for axis in axes}
    if element.operands or len(element.indices) != len(extents) or {*element.indices} != {*extents}:
        return False
    pairs = zip(element.indices, element.layout.shape, strict=True)
    return all(at is not None and facts.proves_equal(extents[at], n) for at, n in pairs)


def is_inside(element: s.Element, facts: Facts) -> bool:
    """Whether it lies within its layout even where its guard is false."""
    pairs = zip(element.indices, element.layout.shape, strict=True)
    return all(at is not None and facts.proves(at) and facts.proves(n - 1 - at) for at, n in pairs)


def _fresh(axes: Sequence[s.Axis], given: dict[Variable, Index]) -> dict[Variable, Index]:
    """Another point of the box."""
    return given | {v: index(s.Axis.over(n.substituted(given)).variable) for v, n in axes}


def _are_apart(
    a: s.Element,
    b: s.Element,
    points: tuple[dict[Variable, Index], dict[Variable, Index]],
    facts: Facts,
    varying: set[Variable],
) -> bool:
    if not s.may_alias(a.layout.root, b.layout.root):
        return True
    # Equal indices say nothing of a view that moves, such as `m[i : i + 2].ravel()`.
    moving = varying | points[0].keys()
    if a.layout != b.layout or not moving.isdisjoint(a.layout.variables):
        return False
    if a.part >= b.part + s.bytes_of(b.type) or b.part >= a.part + s.bytes_of(a.type):
        return True
    for x, y in zip(a.indices, b.indices, strict=True):
        if x is not None and y is not None and varying.isdisjoint(x.variables | y.variables):
            gap = x.substituted(points[0]) - y.substituted(points[1])
            if facts.proves(gap - 1) or facts.proves(-gap - 1):
                return True
    return False


def never_meet(
    a: s.Element,
    b: s.Element,
    axes: Sequence[s.Axis],
    facts: Facts,
    varying: Iterable[Variable] = (),
) -> bool:
    """At any two points of the box. The `varying` variables change from point to point."""
    return _are_apart(a, b, (_fresh(axes, {}), _fresh(axes, {})), facts, set(varying))


def never_meet_across(
    a: s.Element,
    b: s.Element,
    loop: s.Axis,
    axes: Sequence[s.Axis],
    facts: Facts,
    varying: Iterable[Variable] = (),
) -> bool:
    """On two different trips of a loop around the box."""
    first, second = (_fresh(axes, trip) for trip in two_trips(loop))
    orders = (first, second), (second, first)
    return all(_are_apart(a, b, points, facts, set(varying)) for points in orders)


def two_trips(loop: s.Axis) -> tuple[dict[Variable, Index], dict[Variable, Index]]:
    """The earlier first."""
    early = s.Axis.over(loop.extent - 1).variable
    late = Variable(name="later", low=index(early) + 1, high=loop.extent - 1)
    return {loop.variable: index(early)}, {loop.variable: index(late)}


class Access(NamedTuple):
    element: s.Element
    is_write: bool
    #: Of the loops and the nest that it stands in, the outermost first.
    axes: tuple[s.Axis, ...]


def accesses_in(body: Iterable[s.Statement], around: tuple[s.Axis, ...] = ()) -> Iterator[Access]:
    for each in body:
        axes = (*around, *((each.axis,) if isinstance(each, s.For) else getattr(each, "axes", ())))
        yield from (Access(element, False, axes) for element in s.elements_read(each))
        yield from (Access(element, True, axes) for element in s.elements_written(each))
        for inner in s.bodies_of(each):
            yield from accesses_in(inner, axes)


def _pairs(first: Sequence[Access], second: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """Those whose order matters if they meet."""
    for a, b in itertools.product(first, second):
        if (a.is_write or b.is_write) and s.may_alias(a.element.layout.root, b.element.layout.root):
            yield a, b


def may_conflict(first: Sequence[Access], second: Sequence[Access]) -> bool:
    return any(_pairs(first, second))


def is_carried(
    early: Sequence[Access],
    late: Sequence[Access],
    loop: s.Axis,
    facts: Facts,
    varying: set[Variable],
) -> bool:
    """Whether one of the `late` may depend on one of the `early` in a trip before."""
    return may_meet(early, late, two_trips(loop), facts, varying)


def may_meet(
    early: Sequence[Access],
    late: Sequence[Access],
    trips: tuple[dict[Variable, Index], dict[Variable, Index]],
    facts: Facts,
    varying: set[Variable],
) -> bool:
    """Whether a write may meet an access, with these counters for the `early` and the `late`."""
    for pair in _pairs(early, late):
        counters = {axis.variable for each in pair for axis in each.axes}
        changing, points = varying - counters, []
        for each, point in zip(pair, trips, strict=True):
            for variable, extent in each.axes:
                # An extent that the data give differs from trip to trip.
                most = extent.substituted(point) if changing.isdisjoint(extent.variables) else None
                high = None if most is None else most - 1
                point = point | {variable: index(Variable(name="at", low=index(0), high=high))}
            points.append(point)
        if not _are_apart(
            pair[0].element, pair[1].element, (points[0], points[1]), facts, changing
        ):
            return True
    return False


def is_legal(statement: s.Statement, facts: Facts) -> bool:
    """Whether no point of a nest reads what another writes."""
    if not isinstance(statement, s.Nest):
        return True
    carried = s.variables_written(statement)

    def is_own(target: s.Element, read: s.Element) -> bool:
        is_plain = isinstance(statement, s.Compute) and not target.operands
        return is_plain and (target.layout, target.indices) == (read.layout, read.indices)

    return all(
        is_own(target, read) or never_meet(target, read, statement.axes, facts, carried)
        for target in s.elements_written(statement)
        for read in s.elements_read(statement)
    )
