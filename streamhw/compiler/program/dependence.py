"""What is known at each statement, and whether two accesses can meet in memory."""

from collections.abc import Callable, Iterable, Sequence

from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, Facts, Index, Variable, index, product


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


def _surviving(facts: Facts, statement: s.Statement) -> Facts:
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
    return [facts if isinstance(statement, s.Block) else _surviving(facts, statement)]


def facts_after(statement: s.Statement, facts: Facts) -> Facts:
    if isinstance(statement, Check) and (failed := s.index_of(statement.failed)) is not None:
        return facts.given_truth(1 - failed)
    if isinstance(statement, s.If) and leaves(statement.then) != leaves(statement.otherwise):
        facts = facts_within(statement, facts)[leaves(statement.then)]
    return _surviving(facts, statement)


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


def is_same_place(a: s.Element, b: s.Element) -> bool:
    fields = [(e.layout, e.indices, e.operands[1:], e.part, e.type) for e in (a, b)]
    return fields[0] == fields[1]


def is_affine(element: s.Element, nest: s.Nest) -> bool:
    is_steady = element.offset.variables.isdisjoint(s.variables_written(nest))
    return bool(
        is_steady and not element.operands and element.offset.affine(a[0] for a in nest.axes)
    )


def whole_layouts(program: s.Program) -> Callable[[s.Layout, Facts], bool]:
    """Tells those that lie within their buffer on every path, as a reshape's may not."""
    sizes = {
        each.buffer: each.size for each in s.walk(program.body) if isinstance(each, s.Allocate)
    }
    sizes |= {b: index(b.contents.nbytes) for b in program.buffers if b.contents is not None}
    for each in program.arguments.values():
        if isinstance(each, s.ArrayData):
            sizes[each.layout.root.buffers[0]] = product(each.layout.shape) * each.dtype.itemsize

    def is_whole(layout: s.Layout, facts: Facts) -> bool:
        root, itemsize = layout.root, layout.strides[-1].constant if layout.strides else None
        if not (isinstance(root, s.Buffer) and itemsize):
            return False
        is_dense = layout == s.Layout.dense(root, layout.shape, itemsize)
        return is_dense and facts.proves(sizes[root] - product(layout.shape) * itemsize)

    return is_whole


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
    early = s.Axis.over(loop.extent - 1).variable
    late = Variable(name="later", low=index(early) + 1, high=loop.extent - 1)
    first, second = (_fresh(axes, {loop.variable: index(trip)}) for trip in (early, late))
    orders = (first, second), (second, first)
    return all(_are_apart(a, b, points, facts, set(varying)) for points in orders)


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
