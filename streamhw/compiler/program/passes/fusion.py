"""Works a temporary out where it is read, so that it never goes through memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from streamhw.compiler.program.analysis.dependence import (
    assigned_in,
    facts_after,
    first_facts,
    is_affine,
    is_legal,
    never_meet,
    within,
)
from streamhw.compiler.program.passes.cleaning import clean, simplified
from streamhw.compiler.program.passes.nests import temporary
from streamhw.ir.graph import Check, in_order
from streamhw.ir.nodes import Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Index, Variable, index, product

#: Each stream is a reader in hardware, and each operation may be an operator in every FCA.
_MOST_STREAMS, _MOST_OPERATIONS = 8, 96


def fuse(program: s.Program) -> s.Program:
    while True:
        fusion = _Fusion(program)
        body = fusion.body(program.body, first_facts(program))
        if not fusion.has_changed:
            return program
        program = clean(replace(program, body=body))


def _sources(statement: s.Statement) -> set[Variable]:
    """The roots and variables whose values it reads."""
    roots = {element.layout.root for element in s.elements_read(statement)}
    written = {element.layout.root for element in s.elements_written(statement)}
    passed = {node for node in in_order(s.values_of(statement)) if isinstance(node, s.Pointer)}
    return (s.variables_read(statement) - written) | roots | passed


def _readers(body: Iterable[s.Statement]) -> Counter[Variable]:
    return Counter(source for each in s.walk(body) for source in _sources(each))


def _operations(statement: s.Statement) -> int:
    return sum(isinstance(node, Elementwise) for node in in_order(s.values_of(statement)))


def _streams(statement: s.Statement) -> int:
    """Neighbours along a row come through one."""
    return len({(e.layout.root, e.offset - e.offset.offset) for e in s.elements_read(statement)})


class _Fusion:
    def __init__(self, program: s.Program) -> None:
        statements = list(s.walk(program.body))
        self._readers = _readers(program.body)
        self._writers = Counter[Variable]()
        self._escaped = set[Variable](program.returned)
        for each in statements:
            self._writers.update({target.layout.root for target in s.elements_written(each)})
            self._writers.update(s.variables_written(each) * (not isinstance(each, s.Allocate)))
            self._escaped.update(n for n in in_order(s.values_of(each)) if isinstance(n, s.Pointer))
        self.has_changed = False

    def body(self, body: s.Body, facts: Facts) -> s.Body:
        statements, own = list(body), _readers(body)
        first = {v: k for k in reversed(range(len(body))) for v in _readers([body[k]])}
        known = [facts]
        for each in body:
            known.append(facts_after(each, known[-1]))
        for place in range(len(statements)):
            producer, rest = statements[place], statements[place + 1 :]
            made = self._made_by(producer)
            if not made or any(own[each] < self._readers[each] for each in made):
                continue
            is_private = all(self._writers[v] == 1 and v not in self._escaped for v in made)
            is_private = is_private and all(first.get(each, 0) > place for each in made)
            new = _fused(producer, made, rest, known[place + 1 :]) if is_private else None
            if new is None and _is_overwritten(producer, rest, known[place]):
                new = rest
            if new is not None:
                statements[place:] = [s.Assign((), ()), *new]
                self.has_changed = True
                if len(new) > len(rest):  # The places have moved, so the next round goes on.
                    return tuple(statements)
        return tuple(
            within(each, k, self.body) for each, k in zip(statements, known[:-1], strict=True)
        )

    def _made_by(self, producer: s.Statement) -> set[Variable]:
        """The one temporary that it fills, point by point, or the variables of a reduction."""
        targets = s.elements_written(producer)
        if isinstance(producer, s.Reduce) and not targets:
            return set(s.variables_written(producer))
        if not targets or s.variables_written(producer):
            return set()
        first, root = targets[0], targets[0].layout.root
        is_one = all((t.layout, t.indices) == (first.layout, first.indices) for t in targets)
        is_temporary = isinstance(root, s.Buffer) and not root.is_argument
        is_plain = not first.operands and _matching(first, _own_axes(producer)) is not None
        is_fresh = all(each.layout.root is not root for each in s.elements_read(producer))
        return {root} if is_one and is_temporary and is_plain and is_fresh else set()


def _own_axes(statement: s.Statement) -> Sequence[s.Axis]:
    """Those that its targets have."""
    return statement.kept if isinstance(statement, s.Reduce) else getattr(statement, "axes", ())


def _matching(element: s.Element, axes: Sequence[s.Axis]) -> list[Index] | None:
    """The extent along each of its indices, if they are these axes in some order, or 0."""
    extents = {index(axis.variable): axis.extent for axis in axes}
    named = [at for at in element.indices if at != ZERO]
    if len(named) != len(extents) or set(named) != set(extents):
        return None
    return [extents.get(at or ZERO, index(1)) for at in element.indices]


def covers(element: s.Element, axes: Sequence[s.Axis], facts: Facts) -> bool:
    extents = None if element.operands else _matching(element, axes)
    return extents is not None and all(map(facts.proves_equal, extents, element.layout.shape))


def _is_overwritten(producer: s.Statement, rest: Sequence[s.Statement], facts: Facts) -> bool:
    """Whether the next statement to touch a temporary fills all of it, as after `np.empty`."""
    targets = s.elements_written(producer)
    if not targets or any(isinstance(each, Check) for each in s.effects_of(producer)):
        return False
    root = targets[0].layout.root
    for statement in rest:
        inside = list(s.walk([statement]))
        reads = (read.layout.root for each in inside for read in s.elements_read(each))
        is_read = any(s.may_alias(root, each) for each in reads)
        if is_read or any(isinstance(each, s.Exit) or root in _sources(each) for each in inside):
            return False
        later = [t for t in s.elements_written(statement) if t.layout == targets[0].layout]
        whole = {(t.part, t.type) for t in later if covers(t, _own_axes(statement), facts)}
        if whole >= {(t.part, t.type) for t in targets}:
            return True
        facts = facts_after(statement, facts)
    return False


def _fused(
    producer: s.Statement, made: set[Variable], rest: list[s.Statement], known: Sequence[Facts]
) -> list[s.Statement] | None:
    """The statements that follow, with the producer's work in them."""
    users = [k for k, each in enumerate(rest) if any(made & _sources(e) for e in s.walk([each]))]
    if not users or not _can_move(producer, rest[: users[-1]]):
        return None
    consumers = [e for k in users for e in s.walk([rest[k]]) if made & _sources(e)]
    reads = [r for each in consumers for r in s.elements_read(each) if r.layout.root in made]
    targets = {(t.layout, t.part, t.type) for t in s.elements_written(producer)}
    if any(r.operands or (r.layout, r.part, r.type) not in targets for r in reads):
        return None
    if _is_free(producer) and _can_move(producer, rest[: users[-1] + 1]):
        return list(_inliner(producer).body(tuple(rest)))
    consumer, facts = rest[users[0]], known[users[0]]
    if consumers != [consumer] or s.variables_read(producer) & assigned_in([consumer]):
        return None
    if isinstance(producer, s.Reduce):
        new = _retargeted(producer, consumer, facts)
    else:
        new = _inlined(producer, consumer, reads, facts)
    if new is None:
        return None
    *copies, new = [new] if is_legal(new, facts) else _with_broadcasts_copied(new, facts)
    if not is_legal(new, facts):
        return None
    return [*rest[: users[0]], *copies, new, *rest[users[0] + 1 :]]


def _with_broadcasts_copied(nest: s.Statement, facts: Facts) -> list[s.Statement]:
    """In `a -= a[0]` only the row needs a copy, where NumPy's rule would copy all of the result."""
    if not isinstance(nest, s.Compute) or not all(isinstance(e, s.Store) for e in nest.effects):
        return [nest]
    copies: list[s.Statement] = []
    held: dict[Node, Node] = {}
    for read in s.elements_read(nest):
        axes = [axis for axis in nest.axes if axis.variable in read.offset.variables]
        is_broadcast = 0 < len(axes) < len(nest.axes) and is_affine(read, nest)
        targets = s.elements_written(nest)
        if is_broadcast and not all(never_meet(t, read, nest.axes, facts) for t in targets):
            allocate, (held[read],) = temporary(axes, [read.type], f"{read.layout.root.name}_line")
            # The element is known to lie within its array only where the nest has points.
            runs = product(facts.negative(-axis.extent) for axis in nest.axes if axis not in axes)
            own = [s.Axis.over(axis.extent * runs) for axis in axes]
            moves = {old.variable: index(new.variable) for old, new in zip(axes, own, strict=True)}
            store = s.Store(cast(s.Element, held[read]), read, nest.source)
            copy = s.Compute(
                tuple(own), (s.Rewriter.substituting(moves).statement(store),), nest.source
            )
            copies += [replace(allocate, source=nest.source), copy]
    return [*copies, s.Rewriter(lambda node: held.get(node, node)).statement(nest)]


def _is_free(producer: s.Statement) -> bool:
    """Whether it is a constant, an index or a table, which may be worked out at every use."""
    is_plain = not isinstance(producer, s.Reduce) and not _operations(producer)
    are_stores = all(isinstance(effect, s.Store) for effect in s.effects_of(producer))
    tables = (element.layout.root for element in s.elements_read(producer))
    return is_plain and are_stores and all(getattr(t, "contents", None) is not None for t in tables)


def _can_move(producer: s.Statement, passed: Sequence[s.Statement]) -> bool:
    statements, reads = list(s.walk(passed)), s.elements_read(producer)
    written = (target for each in statements for target in s.elements_written(each))
    has_checks = any(isinstance(each, Check) for each in s.effects_of(producer))
    return not (
        s.variables_read(producer) & assigned_in(passed)
        or any(s.may_alias(w.layout.root, r.layout.root) for w in written for r in reads)
        or (has_checks and any(isinstance(each, s.Exit | s.Loop) for each in statements))
    )


def moved_to(target: s.Element, read: s.Element) -> s.Rewriter:
    """Moves the producer's work to the point that made the element that is read."""
    pairs = zip(target.indices, read.indices, strict=True)
    moves = {axis: at for own, at in pairs if own and at for axis in own.variables}
    return s.Rewriter.substituting(moves)


def _inliner(producer: s.Statement) -> s.Rewriter:
    stores = {
        (each.target.layout, each.target.part): each
        for each in s.effects_of(producer)
        if isinstance(each, s.Store)
    }

    def rule(node: Node) -> Node:
        if isinstance(node, s.Element) and (store := stores.get((node.layout, node.part))):
            return moved_to(store.target, node).node(store.value)
        return node

    return s.Rewriter(rule)


def _inlined(
    producer: s.Statement, consumer: s.Statement, reads: list[s.Element], facts: Facts
) -> s.Statement | None:
    axes = {axis.variable for axis in getattr(consumer, "axes", ())}
    named = [(at or ZERO).variables & axes for at in reads[0].indices]
    is_once = all(read.indices == reads[0].indices for read in reads) and all(
        len(each) <= 1 for each in named
    )
    # A recurrence is as slow as its whole body.
    is_carried = isinstance(consumer, s.Compute) and s.variables_written(consumer)
    if not is_once or axes != set().union(*named) or (is_carried and _operations(producer) > 2):
        return None
    new = _inliner(producer).statement(consumer)
    if checks := [each for each in s.effects_of(producer) if isinstance(each, Check)]:
        if not isinstance(new, s.Nest) or not covers(reads[0], new.axes, facts):
            return None
        moved = tuple(map(moved_to(s.elements_written(producer)[0], reads[0]).statement, checks))
        if isinstance(new, s.Compute):
            new = replace(new, effects=(*moved, *new.effects))
        else:
            new = replace(new, checks=(*moved, *new.checks))
    new = simplified(new, facts)
    is_copy = not _operations(consumer) or not _operations(producer)
    is_small = _streams(new) <= _MOST_STREAMS and _operations(new) <= _MOST_OPERATIONS
    return new if is_small or (is_copy and _streams(consumer) == 1) else None


def _retargeted(reduce: s.Reduce, copy: s.Statement, facts: Facts) -> s.Statement | None:
    """The reduction straight into the place that its result is only copied to."""
    stores = [each for each in s.effects_of(copy) if isinstance(each, s.Store)]
    if not len(stores) == len(s.effects_of(copy)) == len(reduce.targets) or isinstance(
        copy, s.Reduce
    ):
        return None
    targets = []
    for own, store in zip(reduce.targets, stores, strict=True):
        read, target = store.value, store.target
        if isinstance(own, s.Element) and isinstance(read, s.Element):
            is_whole = read.part == own.part and covers(read, _own_axes(copy), facts)
            if not is_whole or read.layout != own.layout:
                return None
            target = moved_to(read, own).target(target, {each: each for each in target.operands})
        elif read is not own or _own_axes(copy):
            return None
        if not is_affine(target, reduce) or not s.variables_in([target]).isdisjoint(
            s.variables_written(reduce)
        ):
            return None
        targets.append(target)
    return replace(reduce, targets=tuple(targets))
