"""Keeps a transposed copy of an array whose columns a loop walks, so that they come in bursts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.costs import Site, worth_of
from streamhw.compiler.program.analysis.dependence import assigned_in, is_left, whole_layouts
from streamhw.compiler.program.passes.cleaning import clean
from streamhw.compiler.program.passes.loops.expansion import escaping, moved
from streamhw.compiler.program.passes.vectorising import IsWhole
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, Variable, index, product


def mirror(program: s.Program, schedule: Schedule) -> s.Program:
    site, is_whole = Site(program.examples), whole_layouts(program)
    body = mirrored(program.body, site, is_whole, schedule, program.returned)
    if body is program.body:
        return program
    return clean(replace(program, body=body, lean=program.lean or program))


def mirrored(
    body: s.Body,
    site: Site,
    is_whole: IsWhole,
    schedule: Schedule,
    returned: Iterable[Variable] = (),
) -> s.Body:
    """Each copy is made outside as many loops as pays. A temporary may simply lie the other way."""
    worth = worth_of(schedule.mirror)
    for turn in dict.fromkeys(_columns(body)) if worth else ():
        layout = turn.layout
        if all(each.is_static for each in layout.shape) and is_whole(layout, Facts()):
            forms = [body, turn.placed(body, site, worth)]
            if layout.root not in returned and turn.is_private(body):
                turned = moved(body, lambda e, _, turn=turn: turn.of(e, turn.layout.root))  # type: ignore[misc]
                forms += [turned] * (site.cycles(turned) <= worth * site.cycles(body))
            body = min(forms, key=site.cycles)
    return body


def _columns(body: s.Body, is_in_a_loop: bool = False) -> Iterator["_Turn"]:
    for each in body:
        if is_in_a_loop and isinstance(each, s.Nest):
            for element in (*s.elements_read(each), *s.elements_written(each)):
                turns = (_Turn(element.layout, axis) for axis in range(len(element.indices) - 1))
                yield from (turn for turn in turns if turn.is_column(element, each))
        for inner in s.bodies_of(each):
            yield from _columns(inner, is_in_a_loop or isinstance(each, s.For | s.Loop))


class _Turn(NamedTuple):
    """An array, with the axis that its copy has last."""

    layout: s.Layout
    axis: int

    def is_column(self, element: s.Element, statement: s.Statement) -> bool:
        own = {axis.variable for axis in getattr(statement, "axes", ())}
        if element.layout != self.layout or element.operands:
            return False
        down, across = (element.indices[k] for k in (self.axis, -1))
        return bool(down and across and down.variables & own and not across.variables & own)

    def of(self, element: s.Element, root: s.Pointer) -> s.Element:
        """Its place in the copy."""
        if element.layout != self.layout:
            return element
        order = sorted(range(len(element.indices)), key=lambda axis: axis == self.axis)
        shape = [self.layout.shape[axis] for axis in order]
        open_ = [axis for axis, at in enumerate(element.indices) if at is None]
        computed = dict(zip(open_, element.operands[1:], strict=True))
        return replace(
            element,
            layout=s.Layout.dense(root, shape, self.layout.strides[-1].offset),
            indices=tuple(element.indices[axis] for axis in order),
            operands=(*element.operands[:1], *(computed[k] for k in order if k in computed)),
        )

    def _accesses(self, body: s.Body) -> tuple[list[s.Element], list[s.Element]]:
        """The reads and the writes that may be of it."""
        reads, writes = (
            [
                e
                for each in s.walk(body)
                for e in of(each)
                if s.may_alias(e.layout.root, self.layout.root)
            ]
            for of in (s.elements_read, s.elements_written)
        )
        return reads, writes

    def is_private(self, body: s.Body) -> bool:
        root, (reads, writes) = self.layout.root, self._accesses(body)
        is_alike = all(each.layout == self.layout for each in (*reads, *writes))
        return is_alike and root in assigned_in(body) and root not in escaping(body)

    def placed(self, body: s.Body, site: Site, worth: float) -> s.Body:
        """With a copy for each of its loops, or one for them all, or with those within them."""
        places = [k for k, each in enumerate(body) if self in _columns((each,))]
        if not places:
            return body
        parts: list[s.Body] = [(each,) for each in body]
        for k in places:
            within = partial(self.placed, site=site.within(body[k]), worth=worth)
            inner = s.with_bodies(body[k], within)
            is_loop = isinstance(inner, s.For | s.Loop)
            parts[k] = self._cheapest((inner,), parts[k], site, worth) if is_loop else (inner,)
        first, end = places[0], places[-1] + 1
        span: s.Body = sum(parts[first:end], ())
        span = self._cheapest(span, body[first:end], site, worth) if places[1:] else span
        return *body[:first], *span, *body[end:]

    def _cheapest(self, best: s.Body, plain: s.Body, site: Site, worth: float) -> s.Body:
        most = worth * site.cycles(plain)
        forms = (form for form in self._around(plain) if site.cycles(form) <= most)
        return min((best, *forms), key=site.cycles)

    def _around(self, body: s.Body) -> Iterator[s.Body]:
        """With stores to both the array and its copy; and with the copy alone, put back after."""
        if self.layout.root in assigned_in(body):
            return
        (reads, writes), source = self._accesses(body), body[0].source
        own = [each for each in (*reads, *writes) if each.layout == self.layout]
        types = {each.part: each.type for each in own}
        if any(e.layout != self.layout for e in writes) or any(
            types[e.part] != e.type for e in own
        ):
            return
        copy = s.Buffer(name=f"{self.layout.root.name}_transposed")
        size = product(self.layout.shape) * self.layout.strides[-1]

        def copying(is_back: bool) -> s.Compute:
            axes = tuple(s.Axis.over(Facts().max(extent, 0)) for extent in self.layout.shape)
            at = tuple(index(axis.variable) for axis in axes)
            parts = (
                s.Element(type=type_, layout=self.layout, indices=at, part=part)
                for part, type_ in sorted(types.items())
            )
            pairs = ((self.of(each, copy), each)[:: -1 if is_back else 1] for each in parts)
            return s.Compute(axes, tuple(s.Store(to, of, source) for to, of in pairs), source)

        start = s.Allocate(copy, size, (), source), copying(is_back=False)
        yield *start, *self._with_both(body, copy)
        if writes and len(own) == len(reads) + len(writes) and not is_left(body):
            yield *start, *moved(body, lambda e, _: self.of(e, copy)), copying(is_back=True)

    def _with_both(self, body: s.Body, copy: s.Buffer) -> Iterator[s.Statement]:
        for each in body:
            if not any(self._accesses((each,))):
                yield each
                continue

            def rule(node: Node, each: s.Statement = each) -> Node:
                is_turned = isinstance(node, s.Element) and self.is_column(node, each)
                return self.of(node, copy) if is_turned else node  # type: ignore[arg-type]

            new = s.with_bodies(
                s.Rewriter(rule).statement(each), lambda b: self._with_both(b, copy)
            )
            targets = [t for t in s.elements_written(new) if t.layout == self.layout]
            if not targets:
                yield new
            elif isinstance(new, s.Reduce):
                again = tuple(s.Store(self.of(t, copy), t, new.source) for t in targets)
                yield from (new, s.Compute(new.kept, again, new.source))
            else:
                effects = s.effects_of(new)
                stores = (e for e in effects if isinstance(e, s.Store) and e.target in targets)
                again = tuple(replace(e, target=self.of(e.target, copy)) for e in stores)
                yield s.Compute(getattr(new, "axes", ()), (*effects, *again), new.source)
