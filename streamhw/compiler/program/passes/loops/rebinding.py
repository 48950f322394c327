"""Updates in place the arrays that a loop rebinds, as in `state = a * state + x[t]`."""

from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple

from streamhw.compiler.program.analysis.dependence import accesses_in, assigned_in
from streamhw.compiler.program.passes.loops.expansion import escaping, moved
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, Variable, index, product


class InPlace(NamedTuple):
    before: s.Body
    loop: s.For
    after: s.Body


def in_place(loop: s.For, facts: Facts, live: Container[Variable]) -> InPlace | None:
    """For a loop that runs, and ends each trip by rebinding arrays of one shape and type.

    Each gets a home, which a trip ends by copying into. That pays only if the copies are fused.
    """
    *body, last = loop.body
    if not isinstance(last, s.Assign) or escaping(tuple(body)):
        return None
    bound: dict[Any, Any] = dict(zip(last.targets, last.values, strict=True))
    made = {e.buffer: e for e in body if isinstance(e, s.Allocate) and e.buffer in bound.values()}
    if not all(isinstance(p, s.Pointer) and (v in made or v in bound) for p, v in bound.items()):
        return None
    accesses = list(accesses_in(body))
    own = [each.element for each in accesses if each.element.layout.root in (*bound, *made)]
    if not own or not (itemsize := own[0].layout.strides and own[0].layout.strides[-1].constant):
        return None
    shape, types = own[0].layout.shape, {each.part: each.type for each in own}
    size, varying = product(shape) * itemsize, assigned_in([loop])
    is_alike = all(
        each.layout == s.Layout.dense(each.layout.root, each.layout.shape, itemsize)
        and len(each.layout.shape) == len(shape)
        and all(map(facts.proves_equal, each.layout.shape, shape))
        and each.type == types[each.part]
        for each in own
    )
    is_whole = sum(map(s.bytes_of, types.values())) == itemsize
    is_steady = size.variables.isdisjoint(varying) and assigned_in(body).isdisjoint(bound)
    # The first trip may find any array there, and must then see what is written to it.
    targets = {each.element.layout.root for each in accesses if each.is_write} - made.keys()
    is_shared = any(s.may_alias(target, p) for target in targets for p in bound)
    kept = [bound[pointer] for pointer in bound if pointer in live]
    are_kept_apart = len(set(kept)) == len(kept) and made.keys() >= set(kept)
    if is_shared or not (is_alike and is_whole and is_steady and are_kept_apart):
        return None
    if not all(facts.proves_equal(e.size, size) and e.buffer not in live for e in made.values()):
        return None

    # What follows the loop knows which buffers a pointer may hold, so those are the homes.
    homes = {p: v if p in live else s.Buffer(name=p.name) for p, v in bound.items()}
    roots: dict[Any, Any] = {**homes, **{each: s.Buffer(name=each.name) for each in made}}

    def copying(sources: dict[Variable, Any]) -> s.Compute:
        axes = tuple(s.Axis.over(facts.max(extent, 0)) for extent in shape)

        def element(root: Any, part: int) -> s.Element:
            assert isinstance(root, s.Pointer)
            layout, at = s.Layout.dense(root, shape, itemsize), (index(a.variable) for a in axes)
            return s.Element(type=types[part], layout=layout, indices=tuple(at), part=part)

        stores = (
            s.Store(element(homes[pointer], part), element(source, part), loop.source)
            for pointer, source in sources.items()
            for part in types
        )
        return s.Compute(axes, tuple(stores), loop.source)

    def rehomed(element: s.Element, _: s.Statement) -> s.Element:
        root = roots.get(element.layout.root)
        return replace(element, layout=s.Layout.dense(root, shape, itemsize)) if root else element

    fresh: dict[s.Statement, s.Statement] = {
        e: s.Allocate(roots[b], size, (), e.source) for b, e in made.items()
    }
    trip = moved(tuple(fresh.get(each, each) for each in body), rehomed)
    places = (made.get(each) or s.Allocate(each, size, (), loop.source) for each in homes.values())
    return InPlace(
        (*places, copying({pointer: pointer for pointer in bound})),
        replace(loop, body=(*trip, copying({p: roots[v] for p, v in bound.items()}))),
        tuple(s.Assign((p,), (homes[p],), loop.source) for p in bound if p in live),
    )
