"""Interleaves the independent recurrences of a row in one pipeline.

A *sweep* is a loop around one nest, in which a point depends only on the same point of earlier
trips, as in `x[k] += a * x[k - 1]`. It runs as one task. Each column's values wait on the chip for
the next row, so memory is read for them in the first row alone, and a total is stored in the last.
"""

import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from streamhw.compiler.choices import OFF, Schedule
from streamhw.compiler.program.analysis import costs
from streamhw.compiler.program.analysis.arithmetic import selected
from streamhw.compiler.program.analysis.dependence import (
    delay_line,
    facts_within,
    is_affine,
    is_same_place,
    never_meet,
    never_meet_across,
    place_of,
)
from streamhw.compiler.program.analysis.streams import grouped, lanes_of
from streamhw.compiler.program.passes.merging import MOST_NODES, in_one_pass
from streamhw.ir import nodes as g
from streamhw.ir.graph import in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Variable
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import InputError

#: In a row: by default enough to fill a cycle through a float64 divider.
_BEATS, _MOST_BEATS = 128, 4096
#: In nests that are joined. Each is a mover.
_MOST_STREAMS = 10


def as_one_nest(loop: s.For, facts: Facts, live: Container[Variable]) -> s.For | None:
    """With its body's nests joined, and the temporaries between them gone."""
    allocates = [each for each in loop.body if isinstance(each, s.Allocate)]
    private = {each.buffer for each in allocates if not each.keeps and each.buffer not in live}
    nest: s.Compute | None = None
    for each in (each for each in loop.body if each not in allocates):
        if not (isinstance(each, s.Compute) and each.axes) or s.variables_written(each):
            return None
        if not (nest := _joined(nest, each, facts) if nest else each):
            return None
    if not nest or len(private) < len(allocates):
        return None
    effects = (
        e for e in nest.effects if not isinstance(e, s.Store) or e.target.layout.root not in private
    )
    nest = replace(nest, effects=tuple(effects))
    streams = len(grouped(s.elements_read(nest)) + grouped(s.elements_written(nest)))
    is_small = streams <= _MOST_STREAMS and len(in_order(s.values_of(nest))) <= MOST_NODES
    is_closed = nest.effects and private.isdisjoint(s.variables_read(nest))
    return replace(loop, body=(nest,)) if is_closed and (is_small or not loop.body[1:]) else None


def _joined(first: s.Compute, second: s.Compute, facts: Facts) -> s.Compute | None:
    def is_safe(a: s.Element, b: s.Element) -> bool:
        return (is_same_place(a, b) and not b.operands) or never_meet(a, b, first.axes, facts)

    return in_one_pass(first, second, facts, is_safe)


def is_sweep(loop: s.For, facts: Facts) -> bool:
    """To be asked before axes are joined, while each index still lies within its row."""
    if (nest := _as_nest(loop)) is None:
        return False
    (known,), trip = facts_within(loop, facts), loop.axis.variable
    inner = [axis for axis in nest.axes if axis is not loop.axis]
    own = {axis.variable for axis in inner}

    def stays_in_its_column(target: s.Element, other: s.Element) -> bool:
        if trip not in target.offset.variables:
            return is_same_place(target, other)
        moving = [at.variables for at in target.indices if at and trip in at.variables]
        is_apart = all(map(own.isdisjoint, moving)) and trip not in target.layout.variables
        return is_apart and delay_line(other, target, trip) is not None

    targets, reads = s.elements_written(nest), s.elements_read(nest)
    return all(
        never_meet_across(target, other, loop.axis, inner, known)
        or ((other is target or other in reads) and stays_in_its_column(target, other))
        for target, other in itertools.product(targets, [*targets, *reads])
    )


def _as_nest(loop: s.For) -> s.Compute | None:
    """None unless its streams can run through all the trips."""
    nest = loop.body[0] if len(loop.body) == 1 else None
    if not (isinstance(nest, s.Compute) and nest.axes) or s.variables_written(nest):
        return None
    if any(loop.axis.variable in axis.extent.variables for axis in nest.axes):
        return None
    nest = replace(nest, axes=(*nest.axes[:-1], loop.axis, nest.axes[-1]), is_sweep=True)
    elements = (*s.elements_read(nest), *s.elements_written(nest))
    is_counted = loop.axis.extent.range.high <= s.MAX_BYTES
    return nest if is_counted and all(is_affine(each, nest) for each in elements) else None


def beats_of(schedule: Schedule) -> int:
    (beats,) = schedule.sweep or (_BEATS,)
    if beats > _MOST_BEATS:
        raise InputError(f"the schedule's sweep is {beats}, but may be {_MOST_BEATS:,} at most")
    return beats


def swept(
    program: s.Program, fcas: int, taken: Container[s.Statement], schedule: Schedule
) -> s.Program:
    """With a nest for each sweep that gains on the inputs. Engines have `taken` some nests."""

    def gains(nest: s.Compute) -> bool:
        *outer, trips, row = (max(1.0, costs.typical(n, program.examples)) for _, n in nest.axes)
        rows, beats = float(math.prod(outer)), row / lanes_of(nest, fcas)
        tasks = max(1.0, beats / _BEATS)
        together = tasks * costs.TASK + rows * trips * max(beats, costs.RECURRENCE)
        return together <= trips * (costs.TASK + rows * max(beats, costs.ROW)) or trips == 1

    def body(statements: s.Body) -> Iterator[s.Statement]:
        for each in statements:
            is_free = isinstance(each, s.For) and each.is_sweep and each.body[0] not in taken
            nest = _as_nest(each) if is_free and isinstance(each, s.For) else None
            yield nest if nest and (schedule.sweep or gains(nest)) else s.with_bodies(each, body)

    has_any = any(isinstance(each, s.For) and each.is_sweep for each in s.walk(program.body))
    return (
        replace(program, body=tuple(body(program.body)))
        if has_any and schedule.sweep != OFF
        else program
    )


class Carrying(NamedTuple):
    #: Its variables go from a point to the one below it.
    nest: s.Nest
    #: The reads that only the first row makes.
    first: frozenset[s.Element] = frozenset()


def carrying(nest: s.Compute) -> Carrying:
    """With variables for what a row reads of the rows before."""
    trip = nest.axes[-2].variable
    is_first, start = g.apply("eq", BOOL, trip, s.value_of(ZERO)), {trip: ZERO}
    stores = [each for each in nest.effects if isinstance(each, s.Store)]
    #: For each place that is carried: its element, and what it is in the next row.
    carried: dict[object, tuple[s.Element, g.Node]] = {}
    for read, store in itertools.product(s.elements_read(nest), stores):
        if line := delay_line(read, store.target, trip):
            for each, later in zip(line, [*line[1:], store.value], strict=True):
                carried[place_of(each)] = each, later
    variables = {at: Variable(name="carried", type=each.type) for at, (each, _) in carried.items()}
    moved = s.Rewriter.substituting(start)
    first = {at: moved.target(each, {}) for at, (each, _) in carried.items()}
    values = {at: selected(is_first, first[at], variables[at]) for at in carried}

    def rule(node: g.Node) -> g.Node:
        return values.get(place_of(node), node) if isinstance(node, s.Element) else node

    onward = s.Assign(tuple(variables.values()), tuple(later for _, later in carried.values()))
    nest = s.Rewriter(rule).statement(replace(nest, effects=(*nest.effects, onward)))
    return Carrying(nest, frozenset(first.values()))
