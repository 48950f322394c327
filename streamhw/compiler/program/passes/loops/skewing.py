"""Runs two nested loops along wavefronts, whose points do not depend on each other."""

from collections.abc import Set

from streamhw.compiler.program.analysis.dependence import (
    accesses_in,
    assigned_in,
    exposed_in,
    facts_within,
    may_meet,
    two_trips,
)
from streamhw.compiler.program.passes.loops.expansion import escaping
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import NO_FACTS, ZERO, Facts, Variable, index

#: The inner trips by which each outer trip may lag behind the one before.
_LAGS = (1, 2, 3)


def skewed(outer: s.For, facts: Facts, live: Set[Variable]) -> s.For | None:
    """A loop over the fronts, around one over the points of each. `outer` runs."""
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, s.For):
        return None
    (step, steps), (row, rows), varying = outer.axis, inner.axis, assigned_in(inner.body)
    if rows.variables & {step, *varying}:
        return None
    if varying & {*live, *exposed_in(inner.body), *escaping(inner.body)}:
        return None
    accesses = [e for e in accesses_in(inner.body) if e.element.layout.root not in varying]
    (early, late), (known,) = two_trips(outer.axis), facts_within(inner, facts)

    def is_safe(lag: int) -> bool:
        ahead = s.Axis.over(rows).variable
        behind = Variable(name="behind", low=ZERO, high=index(ahead) - lag)
        trips = early | {row: index(ahead)}, late | {row: index(behind)}
        return not may_meet(accesses, accesses, trips, known, varying)

    if (lag := next(filter(is_safe, _LAGS), None)) is None:
        return None
    fronts = s.Axis.over(rows + (steps - 1) * lag, "front")
    front = index(fronts.variable)
    # The latest step comes first, so that the rows ascend.
    latest = NO_FACTS.min(steps - 1, NO_FACTS.floordiv(front, lag))
    earliest = NO_FACTS.max(0, NO_FACTS.floordiv(front - rows + lag, lag))
    points = s.Axis.over(latest - earliest + 1, step.name)
    at = latest - points.variable
    body = s.Rewriter.substituting({step: at, row: front - at * lag}).body(inner.body)
    return s.For(fronts, (s.For(points, body, inner.source),), outer.source)
