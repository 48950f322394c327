"""Saves the sequencer's trips to memory, each of which costs the memory's whole latency."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

from streamhw.compiler.program.analysis.dependence import (
    assigned_in,
    exposed_in,
    facts_after,
    first_facts,
    is_same_place,
    never_meet,
    place_of,
    surviving,
    within,
)
from streamhw.compiler.program.passes.cleaning import clean
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, Variable

#: The statements over which a value is followed.
_FARTHEST = 24


def _may_touch(
    statement: s.Statement, element: s.Element, facts: Facts, reads: bool = False
) -> bool:
    """Whether it may write that place, or with `reads` read it."""
    varying = assigned_in([statement]) - {
        e.axis.variable for e in s.walk([statement]) if isinstance(e, s.For)
    }
    facts = surviving(facts, statement)
    return any(
        not never_meet(other, element, getattr(each, "axes", ()), facts, varying)
        for each in s.walk([statement])
        for other in (s.elements_read(each) if reads else s.elements_written(each))
    )


def _changes(statement: s.Statement, value: Node, facts: Facts) -> bool:
    if not s.variables_in([value]).isdisjoint(assigned_in([statement])):
        return True
    loads = s.elements_read(s.Assign((), (value,)))
    return any(_may_touch(statement, each, facts) for each in loads)


def sunk(body: s.Body, facts: Facts, live: Collection[Variable]) -> s.Body:
    """With scalars worked out in the statements that read them, where they can come in streams."""
    kept, statements = {*live, *exposed_in(body)}, list(body)
    for place in reversed(range(len(body))):
        if not isinstance(assign := statements[place], s.Assign):
            continue
        others = assigned_in([*statements[:place], *statements[place + 1 :]])
        left = []
        for target, value in zip(assign.targets, assign.values, strict=True):
            is_free = target not in kept and target not in others
            is_free = is_free and s.variables_in([value]).isdisjoint(assign.targets)
            if is_free and (rest := _with_value(statements[place + 1 :], target, value, facts)):
                statements[place + 1 :] = rest
            else:
                left.append((target, value))
        targets, values = tuple(t for t, _ in left), tuple(v for _, v in left)
        statements[place : place + 1] = [replace(assign, targets=targets, values=values)] * bool(
            left
        )
    return tuple(statements)


def _with_value(
    statements: Sequence[s.Statement], variable: Variable, value: Node, facts: Facts
) -> list[s.Statement] | None:
    """None if the value could change on the way, or must be in a register."""
    rewriter, new = s.Rewriter(lambda node: value if node is variable else node), list(statements)
    users = [k for k, each in enumerate(statements) if variable in exposed_in([each])]
    for place in users:
        new[place] = rewriter.statement(statements[place])
        if variable in exposed_in([new[place]]):
            return None
    passed = statements[: users[-1]] if users else []
    passed = [*passed, *(statements[k] for k in users[-1:] if getattr(statements[k], "axes", ()))]
    return None if any(_changes(each, value, facts) for each in passed) else new


def forward(program: s.Program) -> s.Program:
    """A scalar that a register holds is not loaded, and one that is overwritten is not stored."""
    saved = 0

    def body(statements: s.Body, facts: Facts) -> Iterator[s.Statement]:
        nonlocal saved
        known, new = [facts], list[s.Statement]()
        for each in statements:
            new.append(within(each, known[-1], body))
            known.append(facts_after(each, known[-1]))
        for place in range(len(new)):
            for element, value in _held(new[place]):
                holder = (
                    value if isinstance(value, Variable) else Variable(name="held", type=value.type)
                )
                if _reuse(element, holder, new, place, known):
                    saved += 1
                    if holder is not value:
                        yield s.Assign((holder,), (value,), new[place].source)
                        new[place] = s.Store(element, holder, new[place].source)
            if _is_overwritten(new[place], new[place + 1 :], known[place + 1 :]):
                saved += 1
            else:
                yield new[place]

    new = tuple(body(program.body, first_facts(program)))
    return clean(replace(program, body=new)) if saved else program


def _held(statement: s.Statement) -> Iterator[tuple[s.Element, Node]]:
    """The places whose values are known after it."""
    if isinstance(statement, s.Store) and not statement.target.operands:
        yield statement.target, statement.value
    elif isinstance(statement, s.Assign):
        for target, value in zip(statement.targets, statement.values, strict=True):
            if isinstance(value, s.Element) and not value.operands:
                if s.variables_in([value]).isdisjoint(statement.targets):
                    yield value, target


def _reuse(
    element: s.Element, holder: Variable, body: list[s.Statement], first: int, known: list[Facts]
) -> bool:
    """Changes the scalar statements after the `first`, and says whether any read the element."""
    at: Hashable = place_of(element)

    def is_same(node: Node) -> bool:
        return isinstance(node, s.Element) and not node.operands and place_of(node) == at

    rewriter, is_used = s.Rewriter(lambda node: holder if is_same(node) else node), False
    for place in range(first + 1, min(len(body), first + _FARTHEST)):
        each = body[place]
        if not getattr(each, "axes", ()) and any(map(is_same, s.elements_read(each))):
            body[place], is_used = rewriter.statement(each), True
        if holder in assigned_in([each]) or _changes(each, element, known[place]):
            break
    return is_used


def _is_overwritten(store: s.Statement, rest: Sequence[s.Statement], known: list[Facts]) -> bool:
    if not isinstance(store, s.Store) or store.target.operands:
        return False
    for each, facts in zip(rest[:_FARTHEST], known, strict=False):
        is_moved = not s.variables_in([store.target]).isdisjoint(s.variables_written(each))
        if is_moved or s.bodies_of(each) or _may_touch(each, store.target, facts, reads=True):
            return False
        if isinstance(each, s.Store) and not each.target.operands:
            if is_same_place(each.target, store.target):
                return True
    return False
