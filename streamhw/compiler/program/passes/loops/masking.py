"""Runs a nest at points where it has no work, so that a branch or a triangle fits into a box."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from streamhw import operators
from streamhw.compiler.program.analysis.arithmetic import both, selected
from streamhw.compiler.program.analysis.dependence import is_inside, is_legal
from streamhw.compiler.program.passes.cleaning import with_axes
from streamhw.compiler.program.passes.loops.expansion import along, extreme, shortfall
from streamhw.compiler.program.passes.vectorising import IsWhole
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import NO_FACTS, ONE, ZERO, Facts, index
from streamhw.operators.scalars import BOOL, FloatType


def masked(
    nest: s.Nest, truth: g.Node, facts: Facts, is_whole: IsWhole, scratch: Container[object] = ()
) -> s.Nest | None:
    """It changes nothing where `truth` is false, but in the `scratch` buffers.

    None unless it stays within its arrays even there.
    """
    elements = (*s.elements_read(nest), *s.elements_written(nest))
    is_safe = (
        not e.operands and is_inside(e, facts) and is_whole(e.layout, facts) for e in elements
    )
    if s.variables_written(nest) or not all(is_safe):
        return None

    def changed(effect: s.Effect) -> s.Effect:
        if isinstance(effect, Check):
            return replace(effect, failed=both(truth, effect.failed))
        if isinstance(effect, s.Store) and effect.target.layout.root not in scratch:
            return replace(effect, value=selected(truth, effect.value, effect.target))
        return effect

    effects = tuple(map(changed, s.effects_of(nest)))
    if isinstance(nest, s.Compute):
        return replace(nest, effects=effects)
    return replace(nest, checks=effects)  # type: ignore[arg-type]


def over_hull(
    nest: s.Nest, loop: s.Axis, facts: Facts, is_whole: IsWhole, scratch: Container[object]
) -> Iterator[s.Nest]:
    """Forms of it whose extents are the same on every trip of the loop."""
    ragged = [axis for axis in nest.axes if loop.variable in axis.extent.variables]
    reduced = nest.reduced if isinstance(nest, s.Reduce) else ()
    # Zeros at the end of a float sum leave its tree as it was. Anywhere else they would not.
    is_ordered = isinstance(nest, s.Reduce) and order_matters(nest.op, nest.terms[0].type)
    if is_ordered and reduced[1:] and any(axis in ragged for axis in reduced):
        return
    if isinstance(nest, s.Reduce) and any(axis in ragged for axis in nest.kept):
        if not all(each.layout.root in scratch for each in s.elements_written(nest)):
            return
    starts = (
        dict.fromkeys([ZERO if is_ordered and a in reduced else shortfall(a.extent, loop), ZERO])
        for a in ragged
    )
    for chosen in itertools.product(*starts):
        hull, inside, counted = nest, s.TRUE, s.TRUE
        for axis, start in zip(ragged, chosen, strict=True):
            if (longest := extreme(axis.extent, along(loop))) is None:
                return
            wide = s.Axis.over(facts.max(longest, 0), axis.variable.name)
            at = index(wide.variable) - start
            hull = s.Rewriter.substituting({axis.variable: at}).statement(hull)
            hull = with_axes(hull, [wide if a.variable is axis.variable else a for a in hull.axes])
            truth = NO_FACTS.negative(at - axis.extent if start == ZERO else -at - ONE)
            inside = both(inside, s.value_of(truth, BOOL))
            counted = both(counted, s.value_of(truth, BOOL)) if axis in reduced else counted
        new = masked(hull, inside, facts, is_whole, scratch)
        if isinstance(new, s.Reduce):
            new = replace(new, terms=_padded(new.terms, new.op, counted))
        if new and is_legal(new, facts):
            yield new


def _padded(terms: Sequence[g.Node], op: str, truth: g.Node) -> tuple[g.Node, ...]:
    def identity(term: g.Node) -> g.Node:
        is_sum = op == "add" and isinstance(term.type, FloatType)
        return g.constant(0 if is_sum else operators.identity(op, term.type), term.type)

    return tuple(selected(truth, term, identity(term)) for term in terms)
