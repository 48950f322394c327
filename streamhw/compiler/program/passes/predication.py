"""Turns work on the elements that a mask picks into work on all of them, under that mask.

`z[m] = f(z[m])` is traced as a *compaction*, which lists the places where the mask holds, and nests
along that list, which gather and scatter. Each such nest gets a twin over the mask's whole box. The
twin of a scatter or of an exact reduction replaces it, and what nothing then reads is dead code.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamhw import operators
from streamhw.compiler.program.analysis.arithmetic import both, selected
from streamhw.compiler.program.analysis.dependence import (
    assigned_in,
    facts_after,
    first_facts,
    is_inside,
    is_legal,
    within,
)
from streamhw.compiler.program.analysis.matching import Unfit, require
from streamhw.compiler.program.passes.cleaning import clean
from streamhw.compiler.program.passes.fusion import covers, moved_to
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Index, Variable, index, product
from streamhw.operators.scalars import INT64

#: Two masks are compared through so many of the temporaries that they were made from.
_DEEPEST = 4


def predicate(program: s.Program) -> s.Program:
    if not any(map(_compaction, s.walk(program.body))):
        return program
    program = clean(replace(program, body=_predicated(program.body, first_facts(program))))
    return clean(replace(program, body=tuple(_counted(program.body))))


class _Compaction(NamedTuple):
    axes: tuple[s.Axis, ...]
    mask: g.Node
    counter: Variable
    #: For each list, what it holds of a place.
    lists: dict[s.Pointer, g.Node]


def _compaction(nest: s.Statement) -> _Compaction | None:
    """Its count must start from 0."""
    if not isinstance(nest, s.Compute) or not nest.axes:
        return None
    match nest.effects:
        case (s.Assign(targets=(count,), values=(g.Elementwise(op="add") as after,)), *stores):
            step = after.operands[after.operands[0] is count]
        case _:
            return None
    if count not in after.operands or not (_is(step, "convert") and count.type == INT64):
        return None
    mask, lists = step.operands[0], {}
    if mask.type != s.TRUE.type or count in s.variables_in([mask]):
        return None
    for each in stores:
        if not isinstance(each, s.Store) or (at := s.index_of(each.value)) is None:
            return None
        is_listed = each.target.operands == (mask, count) and each.target.indices == (None,)
        if not is_listed or count in at.variables:
            return None
        lists[each.target.layout.root] = each.value
    return _Compaction(nest.axes, mask, count, lists)


def _is(node: g.Node, op: str) -> bool:
    return isinstance(node, g.Elementwise) and node.op == op


def _compaction_at(body: Sequence[s.Statement], place: int) -> _Compaction | None:
    found, before = _compaction(body[place]), body[place - 1] if place else None
    if not (found and isinstance(before, s.Assign) and before.targets == (found.counter,)):
        return None
    return found if s.index_of(before.values[0]) == ZERO else None


def _counted(body: s.Body) -> Iterator[s.Statement]:
    """A compaction whose lists nothing reads is a sum."""
    for place, each in enumerate(body):
        if (found := _compaction_at(body, place)) and not found.lists:
            term = g.converted(found.mask, INT64)
            yield s.Reduce((), found.axes, "add", (term,), (found.counter,), source=each.source)
        else:
            yield s.with_bodies(each, _counted)


def _predicated(body: s.Body, facts: Facts) -> s.Body:
    new, place = list(body), 0
    while place < len(new):
        new[place] = within(new[place], facts, _predicated)
        facts = facts_after(new[place], facts)
        if found := _compaction_at(new, place):
            new[place + 1 :] = _Twins(found, new, place).rest(facts)
        place += 1
    return tuple(new)


def _written(body: Sequence[s.Statement]) -> set[s.Pointer]:
    return {target.layout.root for each in s.walk(body) for target in s.elements_written(each)}


def _changes(body: Sequence[s.Statement], node: g.Node) -> bool:
    read = [each.layout.root for each in in_order([node]) if isinstance(each, s.Element)]
    is_stored = any(s.may_alias(a, b) for a in _written(body) for b in read)
    return is_stored or not assigned_in(body).isdisjoint(s.variables_in([node]))


def _value_number(node: g.Node, before: Sequence[s.Statement], depth: int = _DEEPEST) -> Hashable:
    """Two nodes of one body have equal numbers only if they have equal values."""
    numbers: dict[g.Node, Hashable] = {}
    for each in in_order([node]):
        operands = tuple(numbers[operand] for operand in each.operands)
        if isinstance(each, g.Elementwise):
            numbers[each] = each.op, each.type, operands
            continue
        if isinstance(each, g.Constant):
            numbers[each] = int(each.bits), each.type
            continue
        last = next((k for k in reversed(range(len(before))) if _changes([before[k]], each)), None)
        if not isinstance(each, s.Element):
            numbers[each] = s.index_of(each) or each, each.type, last
        elif depth and last is not None and (value := _stored(before[last], each)):
            numbers[each] = _value_number(value, before[:last], depth - 1)
        else:
            numbers[each] = each.layout, each.indices, each.part, each.type, operands, last
    return numbers[node]


def _stored(nest: s.Statement, read: s.Element) -> g.Node | None:
    """What the nest leaves there, if it fills that whole array and does nothing else."""
    match nest:
        case s.Compute(effects=(s.Store(target=target, value=value),)) if not read.operands:
            is_same = all(
                getattr(target, n) == getattr(read, n) for n in ("layout", "part", "type")
            )
            if is_same and covers(target, nest.axes, Facts()):
                return moved_to(target, read).node(value)
    return None


class _Twins:
    """For the statements that follow one compaction."""

    def __init__(self, compaction: _Compaction, body: Sequence[s.Statement], place: int) -> None:
        self._first, self._body, self._place = compaction, body, place
        self._mask, self._lists = compaction.mask, dict(compaction.lists)
        #: The temporaries along the list, each with the axis that it lies along and its twin.
        self._twins: dict[s.Layout, tuple[int, s.Layout]] = {}
        self._has_gained = False

    def rest(self, facts: Facts) -> list[s.Statement]:
        first, body = self._first, self._body
        rest, counts = list(body[self._place + 1 :]), dict[Variable, Index]()
        shape = [axis.extent for axis in first.axes]
        if any(_changes(rest, s.value_of(each)) for each in (*shape, index(first.counter))):
            return rest
        new = self._copy_mask() if _changes(rest, first.mask) else []
        for place, original in enumerate(rest, self._place + 1):
            (statement,) = s.Rewriter.substituting(counts).body((original,))
            other = _compaction_at(body, place)
            lists = self._lists_of(other, place, facts) if other else None
            try:
                new += self._instead(statement, facts)
            except Unfit:
                new.append(statement)
                self._forget(_written([statement]))
            if other and lists is not None:
                self._lists |= lists
                counts[other.counter] = index(first.counter)
            facts = facts_after(statement, facts)
        return new if self._has_gained else rest

    def _copy_mask(self) -> list[s.Statement]:
        axes, buffer = self._first.axes, s.Buffer(name="mask")
        layout = s.Layout.dense(buffer, (axis.extent for axis in axes), 1)
        at = tuple(index(axis.variable) for axis in axes)
        self._mask = copy = s.Element(type=self._mask.type, layout=layout, indices=at)
        source = self._body[self._place].source
        fill = s.Compute(axes, (s.Store(copy, self._first.mask, source),), source)
        return [s.Allocate(buffer, product(layout.shape), (), source), fill]

    def _lists_of(
        self, other: _Compaction, place: int, facts: Facts
    ) -> dict[s.Pointer, g.Node] | None:
        """In terms of the first's axes, if its mask is the same, as in `x[x > 0] += y[x > 0]`."""
        first, body = self._first, self._body
        if len(other.axes) != len(first.axes) or other.counter in assigned_in(body[place + 1 :]):
            return None
        pairs = list(zip(first.axes, other.axes, strict=True))
        moved = s.Rewriter.substituting({b.variable: index(a.variable) for a, b in pairs})
        if not all(facts.proves_equal(a.extent, b.extent) for a, b in pairs):
            return None
        ours = _value_number(first.mask, body[: self._place])
        if ours != _value_number(moved.node(other.mask), body[:place]):
            return None
        return {root: moved.node(at) for root, at in other.lists.items()}

    def _forget(self, written: set[s.Pointer]) -> None:
        def stays(root: s.Pointer) -> bool:
            return not any(s.may_alias(root, each) for each in written)

        self._lists = {root: at for root, at in self._lists.items() if stays(root)}
        self._twins = {layout: each for layout, each in self._twins.items() if stays(layout.root)}

    def _instead(self, nest: s.Statement, facts: Facts) -> list[s.Statement]:
        if not isinstance(nest, s.Nest):
            raise Unfit
        along = [axis for axis in nest.axes if self._first.counter in axis.extent.variables]
        require(len(along) == 1 and along[0].extent == index(self._first.counter))
        self._along = along[0]
        self._inner = facts.given(*(axis.extent - 1 for axis in self._spliced(nest.axes)))
        new = s.Rewriter(self._read).nodes(s.values_of(nest))
        checks = tuple(
            replace(each, failed=both(self._mask, new[each.failed]))
            for each in s.effects_of(nest)
            if isinstance(each, Check)
        )
        allocations, made = list[s.Statement](), dict[s.Layout, tuple[int, s.Layout]]()
        twin: s.Nest
        if isinstance(nest, s.Reduce):
            twin = self._reduction(nest, new, checks)
        else:
            require(not s.variables_written(nest))
            axes, stores = (
                self._spliced(nest.axes),
                [e for e in nest.effects if isinstance(e, s.Store)],
            )
            if stores and not any(each.target.operands for each in stores):
                allocation, made, own = self._filled(nest, stores, new, facts)
                allocations.append(allocation)
            else:
                own = [self._scattered(each, new, axes) for each in stores]
            twin = s.Compute(axes, (*checks, *own), nest.source)
        require(self._along.variable not in s.variables_read(twin) and is_legal(twin, facts))
        self._forget(_written([nest]))
        self._twins |= made
        self._has_gained |= not made
        # Something may yet read the temporary itself.
        kept = [s.Compute(nest.axes, tuple(stores), nest.source)] if made else []
        return [*allocations, twin, *kept]

    def _spliced(self, axes: Sequence[s.Axis]) -> tuple[s.Axis, ...]:
        return tuple(
            e for axis in axes for e in (self._first.axes if axis == self._along else [axis])
        )

    def _in_twin(self, element: s.Element, axis: int, layout: s.Layout) -> s.Element:
        at, own = element.indices, (index(each.variable) for each in self._first.axes)
        require(at[axis] == index(self._along.variable) and not element.operands)
        return replace(element, layout=layout, indices=(*at[:axis], *own, *at[axis + 1 :]))

    def _read(self, node: g.Node) -> g.Node:
        if not isinstance(node, s.Element):
            return node
        is_along = index(self._along.variable) in node.indices
        if is_along and node.layout.root in self._lists and not node.operands:
            require(len(node.indices) == 1 and node.offset == index(self._along.variable) * 8)
            return self._lists[node.layout.root]
        if is_along and node.layout in self._twins:
            node = self._in_twin(node, *self._twins[node.layout])
        return self._direct(node)

    def _direct(self, element: s.Element) -> s.Element:
        """With no guard if it lies within its array at every point, and else under the mask."""
        computed = (_as_index(each) for each in element.operands[1:])
        indices = tuple(next(computed) if at is None else at for at in element.indices)
        plain = replace(element, indices=indices, operands=())
        if s.index_of(element.guard or s.TRUE) == s.index_of(s.TRUE) and is_inside(
            plain, self._inner
        ):
            return plain
        require(element.guard)
        guard = both(self._mask, element.operands[0])
        return replace(element, operands=(guard, *element.operands[1:]))

    def _filled(
        self, nest: s.Compute, stores: Sequence[s.Store], new: dict[g.Node, g.Node], facts: Facts
    ) -> tuple[s.Allocate, dict[s.Layout, tuple[int, s.Layout]], list[s.Store]]:
        """Each write of a whole temporary makes a new twin, which can then be fused."""
        targets = [each.target for each in stores]
        old, at, size = (
            targets[0].layout,
            targets[0].indices,
            sum(s.bytes_of(e.type) for e in targets),
        )
        require(all((each.layout, each.indices) == (old, at) for each in targets))
        require(covers(targets[0], nest.axes, facts))
        require(isinstance(old.root, s.Buffer) and old == s.Layout.dense(old.root, old.shape, size))
        axis, buffer = at.index(index(self._along.variable)), s.Buffer(name=old.root.name)
        shape = (*old.shape[:axis], *(e.extent for e in self._first.axes), *old.shape[axis + 1 :])
        layout = s.Layout.dense(buffer, shape, size)
        own = [
            replace(each, target=self._in_twin(each.target, axis, layout), value=new[each.value])
            for each in stores
        ]
        return (
            s.Allocate(buffer, product(shape) * size, (), nest.source),
            {old: (axis, layout)},
            own,
        )

    def _scattered(
        self, store: s.Store, new: dict[g.Node, g.Node], axes: Sequence[s.Axis]
    ) -> s.Store:
        require(store.target.operands)
        target = self._direct(s.Rewriter().target(store.target, new))
        if target.operands:
            return replace(store, target=target, value=new[store.value])
        # Each point must have a place of its own, since it writes back what it does not change.
        variables = [axis.variable for axis in axes]
        steps = [(at or ZERO).affine(variables) for at in target.indices]
        require(all(steps))
        moving = [[k for k, by in enumerate(each[1]) if by != ZERO] for each in steps if each]
        require(sorted(filter(None, moving)) == [[k] for k in range(len(axes))])
        require(all(by.constant is not None for each in steps if each for by in each[1]))
        return replace(store, target=target, value=selected(self._mask, new[store.value], target))

    def _reduction(
        self, reduce: s.Reduce, new: dict[g.Node, g.Node], checks: tuple[Check, ...]
    ) -> s.Reduce:
        """The gaps would change the tree of a float sum."""
        type_ = reduce.terms[0].type
        require(self._along in reduce.reduced and not order_matters(reduce.op, type_))
        nothing = g.constant(operators.identity(reduce.op, type_), type_)
        terms = tuple(selected(self._mask, new[each], nothing) for each in reduce.terms)
        return replace(reduce, reduced=self._spliced(reduce.reduced), terms=terms, checks=checks)


def _as_index(node: g.Node) -> Index | None:
    """Of the sums and products that a view puts around an index."""
    if node.type != INT64 or not (_is(node, "add") or _is(node, "mul") or _is(node, "neg")):
        return s.index_of(node) if node.type == INT64 else None
    operands = [each for each in map(_as_index, node.operands) if each is not None]
    if len(operands) < len(node.operands):
        return None
    if _is(node, "neg"):
        return -operands[0]
    return sum(operands, ZERO) if _is(node, "add") else product(operands)
