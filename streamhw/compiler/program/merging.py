"""Joins neighbouring nests over one box into one pass, which reads what they share once.

It is for a CPU. In hardware, nests that take turns share their operators and streams.
"""

from collections.abc import Sequence
from dataclasses import replace

from streamhw.compiler.program.cleaning import clean
from streamhw.compiler.program.dependence import facts_after, first_facts, within
from streamhw.ir.graph import Check, in_order
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, index

#: A longer body runs out of registers, and is slow to compile.
_MOST_NODES = 160


def merge(program: s.Program) -> s.Program:
    """Where a call has two errors, it may then raise the other."""
    return clean(replace(program, body=_merged(program.body, first_facts(program))))


def _merged(body: s.Body, facts: Facts) -> s.Body:
    new: list[s.Statement] = []
    last = None
    for original in body:
        statement = within(original, facts, _merged)
        both = None if last is None else _together(new[last], statement, facts)
        if last is not None and both:
            del new[last]
        new.append(both or statement)
        if _is_parallel(statement):
            last = len(new) - 1
        elif not _may_go_first(statement):
            last = None
        facts = facts_after(original, facts)
    return tuple(new)


def _may_go_first(statement: s.Statement) -> bool:
    return isinstance(statement, s.Allocate | Check) and not s.elements_read(statement)


def _is_parallel(statement: s.Statement) -> bool:
    """A nest's checks may be what keeps the next one within its arrays."""
    return isinstance(statement, s.Compute) and all(
        isinstance(each, s.Store) and not each.target.operands for each in statement.effects
    )


def _place(element: s.Element) -> tuple[object, ...]:
    return element.layout, element.indices, element.part, element.type


def _meet_only_at_a_point(targets: Sequence[s.Element], others: Sequence[s.Element]) -> bool:
    return all(
        (a.layout, a.indices, a.type) == (b.layout, b.indices, b.type) and not b.operands
        for a in targets
        for b in others
        if s.may_alias(a.layout.root, b.layout.root)
    )


def _together(first: s.Statement, second: s.Statement, facts: Facts) -> s.Compute | None:
    if not (isinstance(first, s.Compute) and isinstance(second, s.Compute)):
        return None
    if len(first.axes) != len(second.axes) or not _is_parallel(second):
        return None
    pairs = list(zip(first.axes, second.axes, strict=True))
    if not all(facts.proves_equal(a.extent, b.extent) for a, b in pairs):
        return None
    moves = {b.variable: index(a.variable) for a, b in pairs}
    second = s.Rewriter.substituting(moves).statement(second)
    early, late = s.elements_written(first), s.elements_written(second)
    if not _meet_only_at_a_point(early, [*s.elements_read(second), *late]):
        return None
    if not _meet_only_at_a_point(late, s.elements_read(first)):
        return None
    stores = {_place(each.target): each for each in first.effects if isinstance(each, s.Store)}

    def forwarded(node: Node) -> Node:
        store = stores.get(_place(node)) if isinstance(node, s.Element) else None
        return store.value if store else node

    effects = s.Rewriter(forwarded).statement(second).effects
    stores |= {_place(each.target): each for each in effects if isinstance(each, s.Store)}
    both = replace(first, effects=tuple(stores.values()))
    return both if len(in_order(s.values_of(both))) <= _MOST_NODES else None
