"""Gives each trip of a loop its own copy of a variable or temporary, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from streamhw.compiler.program.analysis.arithmetic import expanded
from streamhw.compiler.program.analysis.dependence import accesses_in, assigned_in, covers
from streamhw.ir import nodes as g
from streamhw.ir.graph import in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import (
    NO_FACTS,
    ONE,
    ZERO,
    Atom,
    Facts,
    Index,
    Named,
    Variable,
    index,
    is_truth,
    product,
)
from streamhw.operators.scalars import BOOL

#: The bytes that the copies for one strip of a loop's trips may take, unless one trip needs more.
STRIP_BYTES = 1 << 22
#: A copy needs no strips if it has at most so many bytes for each element of an argument.
_BYTES_AN_ELEMENT = 16

#: A counter's first and last value. None for a variable that stands still.
Ends = Callable[[Variable], tuple[Index, Index] | None]


def extreme(number: Index, ends: Ends, is_upper: bool = True) -> Index | None:
    """A bound on it that no moving counter enters into, by interval arithmetic."""

    def of_atom(atom: Atom, is_up: bool) -> Index | None:
        if not any(map(ends, atom.variables)):
            return index(atom)
        if isinstance(atom, Variable):
            return extreme((ends(atom) or (ZERO, ZERO))[is_up], ends, is_up)
        if is_truth(atom):
            return index(int(is_up))
        is_share = atom.op == "floordiv" and (atom.operands[1].constant or 0) > 0
        found = [n for each in atom.operands if (n := extreme(each, ends, is_up)) is not None]
        is_monotonic = atom.op in ("min", "max") or is_share
        return NO_FACTS.apply(atom.op, *found) if is_monotonic and found[1:] else None

    total = ZERO
    for monomial, factor in number.terms:
        is_up = is_upper == (factor > 0)
        found = [n for atom in monomial if (n := of_atom(atom, is_up)) is not None]
        if len(found) < len(monomial):
            return None
        if monomial[1:] and found != list(map(index, monomial)):
            if any(atom.range.low < 0 for atom in monomial):
                return None
            found = [NO_FACTS.max(each, 0) for each in found]
        total += product(found) * factor
    return total


def along(axis: s.Axis) -> Ends:
    return lambda variable: (ZERO, axis.extent - 1) if variable is axis.variable else None


def _of_counter(variable: Variable) -> tuple[Index, Index] | None:
    low, high = variable.low, variable.high
    return (low, high) if variable.sweeps and low is not None and high is not None else None


def ceiling(number: Index, facts: Facts) -> Index | None:
    """A bound that the host can work out, and that is not negative."""
    most = extreme(number, _of_counter)
    if most is not None and most.is_static:
        return facts.max(most, 0)
    atom = number.atom
    if atom is None or isinstance(atom, Variable) or atom.op != "min":
        return None
    return next(filter(None, (ceiling(each, facts) for each in atom.operands)), None)


class Copies(NamedTuple):
    allocate: s.Allocate
    #: For one trip.
    size: Index


class _Padding(NamedTuple):
    """Of a row whose length follows the counter. It keeps its columns, as in a hull."""

    longest: Index
    start: Index


class Expansion:
    """Of one loop. Its statements need not use the copies that it offers."""

    def __init__(self, loop: s.For, facts: Facts) -> None:
        self._axis, self._source, self._facts = loop.axis, loop.source, facts
        self._rows = ceiling(loop.axis.extent, facts) or loop.axis.extent
        self.copies: dict[Variable, Copies] = {}
        self.places: dict[Variable, s.Element] = {}
        self._paddings: dict[Variable, _Padding] = {}
        self._elements = [each.element for each in accesses_in(loop.body)]

    def _add(self, own: Variable, size: Index) -> s.Buffer:
        buffer = s.Buffer(name=own.name.removesuffix("_by_trip") + "_by_trip")
        self.copies[own] = Copies(s.Allocate(buffer, self._rows * size, (), self._source), size)
        return buffer

    def add_variable(self, variable: Variable) -> None:
        size = s.bytes_of(variable.type)
        layout = s.Layout.dense(self._add(variable, index(size)), [self._rows], size)
        at = (index(self._axis.variable),)
        self.places[variable] = s.Element(type=variable.type, layout=layout, indices=at)

    def add_temporary(self, allocate: s.Allocate) -> bool:
        """False if the data decide its size."""
        if (size := ceiling(allocate.size, self._facts)) is None:
            return False
        self._add(allocate.buffer, size)
        own = [each for each in self._elements if each.layout.root is allocate.buffer]
        if len({each.layout for each in own}) == 1 and not any(each.computed for each in own):
            layout = own[0].layout
            length = product(layout.shape).substituted({}, self._facts)
            is_row = len(layout.shape) == 1 and not layout.offset.terms
            if is_row and self._axis.variable in length.variables:
                if (longest := ceiling(length, self._facts)) and longest * layout.strides[
                    0
                ] == size:
                    self._paddings[layout.root] = _Padding(longest, shortfall(length, self._axis))
        return True

    def filled_by(self, nest: s.Statement) -> set[s.Buffer]:
        """The padded copies whose rows it fills, so that it may overwrite their padding too."""
        targets = [each for each in s.elements_written(nest) if each.layout.root in self._paddings]
        is_whole = all(covers(each, nest, self._facts) for each in targets)
        return {self.copies[each.layout.root].allocate.buffer for each in targets if is_whole}

    def with_copies(self, body: s.Body, temporaries: Iterable[Variable]) -> s.Body:
        """With each trip's own copy in the place of these."""
        chosen = set(temporaries)
        if not chosen:
            return body
        return moved(body, lambda e, _: self._copy_of(e) if e.layout.root in chosen else e)

    def _copy_of(self, element: s.Element) -> s.Element:
        layout, indices, (trip, _) = element.layout, element.indices, self._axis
        allocate, size = self.copies[layout.root]
        shape = layout.shape
        if padding := self._paddings.get(layout.root):
            shape, indices = (padding.longest,), (padding.start + (indices[0] or ZERO),)
        wider = s.Layout(
            allocate.buffer, (self._rows, *shape), (size, *layout.strides), layout.offset
        )
        return replace(element, layout=wider, indices=(index(trip), *indices))

    def in_memory(self, body: s.Body, variables: Iterable[Variable]) -> s.Body:
        """With each trip's own place for these. One that stands in an index is loaded first."""
        places = {each: self.places[each] for each in variables}
        rewriter = s.Rewriter(lambda node: places.get(node, node))  # type: ignore[call-overload]

        def stored(effect: s.Effect) -> Iterator[s.Effect]:
            if not isinstance(effect, s.Assign):
                yield effect
                return
            for target, value in zip(effect.targets, effect.values, strict=True):
                if target in places:
                    yield s.Store(places[target], value, effect.source)
                else:
                    yield s.Assign((target,), (value,), effect.source)

        def changed(statements: s.Body) -> Iterator[s.Statement]:
            for each in statements:
                is_writer = not places.keys().isdisjoint(s.variables_written(each))
                if is_writer and isinstance(each, s.Compute) and each.axes:
                    inner = replace(each, axes=each.axes[1:])
                    each = s.For(each.axes[0], (inner,), each.source)
                each = s.with_bodies(rewriter.statement(each), changed)
                read = s.variables_read(each)
                yield from (
                    s.Assign((v,), (at,), each.source) for v, at in places.items() if v in read
                )
                if is_writer and isinstance(each, s.Reduce):
                    targets = (
                        places.get(t, t) if isinstance(t, Variable) else t for t in each.targets
                    )
                    each = replace(each, targets=tuple(targets))
                elif is_writer and isinstance(each, s.Assign | s.Compute):
                    effects = (new for effect in s.effects_of(each) for new in stored(effect))
                    each = s.Compute((), tuple(effects), each.source)
                yield each

        return tuple(changed(body)) if places else body


def privatised(
    loop: s.For, facts: Facts, is_whole: Callable[[s.Layout, Facts], bool]
) -> s.For | None:
    """With a temporary for each work array, which every trip fills before it reads any of it."""
    body, varying = loop.body, assigned_in([loop])
    accesses = [each.element for each in accesses_in(body)]
    is_last = s.value_of(NO_FACTS.negative(loop.axis.extent - loop.axis.variable - 2), BOOL)
    seen, passed = set[Variable](), escaping(body)
    for nest in loop.body:
        read = {each.layout.root for each in s.elements_read(nest)}
        for layout in dict.fromkeys(each.layout for each in s.elements_written(nest)):
            root, size = layout.root, product(layout.shape) * (layout.strides or (ZERO,))[-1]
            own = [each for each in s.elements_written(nest) if each.layout == layout]
            uses = (each for each in accesses if s.may_alias(each.layout.root, root))
            if (
                root not in {*seen, *read, *varying, *passed}
                and size.is_static
                and is_whole(layout, facts)
                and all(each.layout == layout for each in uses)
                and all(covers(each, nest, facts) for each in own)
                and index(sum({e.part: s.bytes_of(e.type) for e in own}.values()))
                == layout.strides[-1]
            ):
                body = _with_private(body, own, s.Allocate(s.Buffer(name=root.name), size), is_last)
        seen |= {each.element.layout.root for each in accesses_in([nest])}
    return None if body is loop.body else replace(loop, body=body)


def _with_private(
    body: s.Body, parts: list[s.Element], allocate: s.Allocate, is_last: g.Node
) -> s.Body:
    """The last trip leaves its values in the array."""
    layout, source = parts[0].layout, body[0].source
    private = replace(layout, root=allocate.buffer)
    axes = tuple(s.Axis.over(NO_FACTS.max(extent, 0)) for extent in layout.shape)
    at = tuple(index(axis.variable) for axis in axes)
    stores = (
        s.Store(replace(e, indices=at), replace(e, layout=private, indices=at)) for e in parts
    )
    return (
        replace(allocate, source=source),
        *moved(body, lambda e, _: replace(e, layout=private) if e.layout == layout else e),
        s.If(is_last, (s.Compute(axes, tuple(stores), source),), (), source),
    )


def shortfall(extent: Index, axis: s.Axis) -> Index:
    """By how much it has shrunk since the first trip, if it shrinks steadily. Otherwise 0."""
    steps = extent.affine([axis.variable])
    step = (steps[1][0].constant or 0) if steps else 0
    return index(axis.variable) * max(0, -step)


def moved(body: s.Body, change: Callable[[s.Element, s.Statement], s.Element]) -> s.Body:
    """With each element that is read or written changed. `change` is told its statement."""

    def statement(each: s.Statement) -> s.Statement:
        def rule(node: g.Node) -> g.Node:
            return change(node, each) if isinstance(node, s.Element) else node

        def effect(old: s.Effect) -> s.Effect:
            return (
                replace(old, target=change(old.target, each)) if isinstance(old, s.Store) else old
            )

        new = s.Rewriter(rule).statement(each)
        if isinstance(new, s.Reduce):
            return replace(new, targets=tuple(map(rule, new.targets)))  # type: ignore[arg-type]
        if isinstance(new, s.Compute):
            return replace(new, effects=tuple(map(effect, new.effects)))
        return (
            effect(new)
            if isinstance(new, s.Store)
            else s.with_bodies(new, lambda b: moved(b, change))
        )

    return tuple(map(statement, body))


def gathering(nest: s.Nest, places: Mapping[Variable, g.Node]) -> s.Statement:
    """With indices that are worked out at each point, where they hold one of these variables."""

    def is_kept(part: Index) -> bool:
        return part.variables.isdisjoint(places)

    def computed(number: Index) -> g.Node:
        return expanded(number, is_kept, places.__getitem__)

    def change(element: s.Element, _: s.Statement) -> s.Element:
        if all(at is None or is_kept(at) for at in element.indices):
            return element
        given, operands = iter(element.operands[1:]), [element.guard or s.TRUE]
        for at in element.indices:
            operands += [next(given)] if at is None else [] if is_kept(at) else [computed(at)]
        indices = tuple(at if at is not None and is_kept(at) else None for at in element.indices)
        return replace(element, indices=indices, operands=tuple(operands))

    def rule(node: g.Node) -> g.Node:
        is_moving = isinstance(node, s.IndexValue) and not is_kept(node.index)
        return g.converted(computed(node.index), node.type) if is_moving else node  # type: ignore[attr-defined]

    return moved((s.Rewriter(rule).statement(nest),), change)[0]


def escaping(body: s.Body) -> set[Variable]:
    """The pointers that it takes as values, so that others may come to hold them."""
    nodes = in_order([value for each in s.walk(body) for value in s.values_of(each)])
    return {
        v for n in nodes if (i := s.index_of(n)) for v in i.variables if isinstance(v, s.Pointer)
    }


def is_modest(size: Index, program: s.Program, facts: Facts) -> bool:
    """Whether it is small, or in proportion to an array that the program has, or to a length."""
    shapes = [a.layout.shape for a in program.arguments.values() if isinstance(a, s.ArrayData)]
    counts = {*(n for shape in shapes for n in shape), *map(product, shapes)}
    rooms = {count * _BYTES_AN_ELEMENT for count in counts}
    rooms |= {e.size for e in program.body if isinstance(e, s.Allocate) and e.size.is_static}
    is_covered = (facts.proves(room - size) for room in rooms)
    return size.range.high <= STRIP_BYTES or (size.is_static and any(is_covered))


def in_strips(loop: s.For, size: Index) -> tuple[s.Axis, s.For]:
    """A counter of strips, and the loop over one. Each trip takes `size` bytes."""
    fit = NO_FACTS.floordiv(STRIP_BYTES, NO_FACTS.max(size, ONE))
    most = index(Named("max", (fit, ONE), "strip_length")) if fit.atoms else NO_FACTS.max(fit, ONE)
    trip, extent = loop.axis
    strips = s.Axis.over(NO_FACTS.floordiv(extent - 1, most) + 1, "strip")
    start = most * strips.variable
    part = s.Axis.over(NO_FACTS.min(extent - start, most), trip.name)
    return strips, shifted(loop, part, start)


def shifted(loop: s.For, axis: s.Axis, start: Index) -> s.For:
    """Some of its trips, from `start`."""
    rewriter = s.Rewriter.substituting({loop.axis.variable: start + axis.variable})
    return s.For(axis, rewriter.body(loop.body), loop.source)
