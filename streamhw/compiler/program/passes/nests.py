"""Shapes each nest for its streams: indirect reads, the order of its axes, and tiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from streamhw import operators
from streamhw.compiler.program.analysis.arithmetic import offset_of, selected
from streamhw.compiler.program.analysis.costs import ALONE, ROW, typical
from streamhw.compiler.program.analysis.dependence import each_statement, first_facts, is_affine
from streamhw.compiler.program.analysis.streams import (
    is_burst,
    is_indirect,
    lanes_of,
    stride_along,
)
from streamhw.compiler.program.passes.cleaning import clean, with_axes
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, index, product
from streamhw.operators.scalars import BOOL, INT64, FloatType, ScalarType
from streamhw.util.errors import LimitError

#: The beats in a row of a reduction across FCAs, each of which has partial results on the chip.
COLUMNS = 16
#: Its memories have a place for each level of the tree.
MOST_TERMS = 1 << 33
#: A longer row than this is no faster for each point.
_LONG_ROW = 16

AnyNest = TypeVar("AnyNest", bound=s.Nest)


def gather(program: s.Program) -> s.Program:
    """Every read that is not affine takes its offsets from an array, which a nest before fills."""

    def change(statement: s.Statement, facts: Facts) -> Iterator[s.Statement]:
        while isinstance(statement, s.Nest) and statement.axes:
            reads = (each for each in s.elements_read(statement) if not is_indirect(each))
            nest = statement
            if (read := next((each for each in reads if not is_affine(each, nest)), None)) is None:
                break
            *before, statement = _with_offsets(statement, read)
            yield from before
        yield statement

    return clean(replace(program, body=each_statement(program.body, first_facts(program), change)))


def temporary(
    axes: Sequence[s.Axis], types: Sequence[ScalarType], name: str
) -> tuple[s.Allocate, list[s.Element]]:
    shape, size = [axis.extent for axis in axes], s.bytes_of(types[0])
    layout = s.Layout.dense(s.Buffer(name=name), shape, size * len(types))
    at = tuple(index(axis.variable) for axis in axes)
    parts = [
        s.Element(type=t, layout=layout, indices=at, part=k * size) for k, t in enumerate(types)
    ]
    assert isinstance(layout.root, s.Buffer)
    return s.Allocate(layout.root, product(shape) * (size * len(types))), parts


def _with_offsets(nest: s.Nest, read: s.Element) -> list[s.Statement]:
    allocate, (offsets,) = temporary(nest.axes, [INT64], "offsets")
    value = selected(read.guard or s.TRUE, offset_of(read, part=False), s.value_of(index(-1)))
    needed = set(in_order([value]))

    def goes_ahead(effect: s.Effect) -> bool:
        nodes = in_order(s.values_of(effect)) if isinstance(effect, Check) else [read]
        leaves = (n for n in nodes if isinstance(n, s.Element | Variable | s.IndexValue))
        return all(leaf in needed for leaf in leaves)

    checks = tuple(filter(goes_ahead, s.effects_of(nest)))
    if isinstance(nest, s.Compute):
        nest = replace(nest, effects=tuple(each for each in nest.effects if each not in checks))
    else:
        nest = replace(nest, checks=tuple(each for each in nest.checks if each not in checks))
    layout = s.Layout(read.layout.root, (index(s.MAX_BYTES),), (ONE,))
    operands = (g.apply("le", BOOL, s.value_of(ZERO), offsets), offsets)

    def rule(node: g.Node) -> g.Node:
        if isinstance(node, s.Element) and node.operands == read.operands:
            if (node.layout, node.indices) == (read.layout, read.indices):
                return replace(node, layout=layout, indices=(None,), operands=operands)
        return node

    fill = s.Compute(nest.axes, (*checks, s.Store(offsets, value, nest.source)), nest.source)
    return [replace(allocate, source=nest.source), fill, s.Rewriter(rule).statement(nest)]


def ordered(nest: s.Nest, examples: Mapping[Variable, int], facts: Facts) -> Iterator[s.Statement]:
    """With its best axis innermost, and axes joined that lie end to end in memory."""
    nest = joined(permuted(nest, examples), facts)
    if isinstance(nest, s.Reduce) and _needs_two_rounds(nest):
        axes = nest.axes[:-1]
        allocate, rows = temporary(axes, [term.type for term in nest.terms], "rows")
        yield replace(allocate, source=nest.source)
        yield joined(replace(nest, kept=axes, reduced=nest.axes[-1:], targets=tuple(rows)), facts)
        nest = joined(replace(nest, reduced=nest.reduced[:-1], terms=tuple(rows), checks=()), facts)
    yield nest


def join_axes(program: s.Program) -> s.Program:
    """For a CPU, which orders a nest's axes by other costs, but gains as much from long rows."""

    def change(statement: s.Statement, facts: Facts) -> Iterator[s.Statement]:
        yield joined(statement, facts) if isinstance(statement, s.Nest) else statement

    return replace(program, body=each_statement(program.body, first_facts(program), change))


def _streamed(elements: Sequence[s.Element]) -> list[s.Element]:
    return [each for each in elements if not is_indirect(each)]


def _needs_two_rounds(reduce: s.Reduce) -> bool:
    """FCAs side by side would start each row of terms afresh, which is another order."""
    strides = (stride_along(each, reduce.axes[-1]) for each in s.elements_read(reduce))
    is_wide = all(is_burst(stride) or stride == ZERO for stride in strides)
    is_ragged = len(reduce.reduced) > 1 and order_matters(reduce.op, reduce.terms[0].type)
    return is_wide and is_ragged and not reduce.is_across


def permuted(nest: s.Nest, examples: Mapping[Variable, int]) -> s.Nest:
    targets = s.elements_written(nest)
    if isinstance(nest, s.Compute) and (
        s.variables_written(nest) or any(t.operands for t in targets)
    ):
        return nest

    def cycles(axis: s.Axis) -> float:
        strides = {(e.layout.root, stride_along(e, axis)) for e in _streamed(s.elements_read(nest))}
        alone = sum(not is_burst(stride) and stride != ZERO for _, stride in strides)
        # A reduction writes seldom, but its FCAs write side by side.
        is_scattered = any(
            stride_along(each, axis) != ZERO and not is_burst(stride_along(each, axis))
            for each in targets
        )
        extent = min(max(typical(axis.extent, examples), 2), _LONG_ROW)
        least = (ALONE if isinstance(nest, s.Compute) else 1) * is_scattered
        return max(ALONE * alone + least, ROW / extent)

    best = min(reversed(nest.axes), key=cycles)

    def last(axes: Sequence[s.Axis]) -> tuple[s.Axis, ...]:
        return tuple(sorted(axes, key=lambda axis: axis is best))

    if isinstance(nest, s.Compute):
        return replace(nest, axes=last(nest.axes))
    return replace(
        nest, kept=last(nest.kept), reduced=last(nest.reduced), is_across=best in nest.kept
    )


def joined(nest: AnyNest, facts: Facts) -> AnyNest:
    """The inner axis of a pair then runs on past its array's row, into the next."""
    for place in reversed(range(len(nest.axes) - 1)):
        outer, inner = nest.axes[place : place + 2]
        is_border = isinstance(nest, s.Reduce) and place + 1 == len(nest.kept)
        if not is_border and _are_end_to_end(nest, outer, inner, facts):
            axis = s.Axis.over(outer.extent * inner.extent, outer.variable.name)
            moves = {outer.variable: ZERO, inner.variable: index(axis.variable)}
            axes = [*nest.axes[:place], axis, *nest.axes[place + 2 :]]
            nest = s.Rewriter.substituting(moves).statement(nest)
            if isinstance(nest, s.Reduce) and place >= len(nest.kept):
                nest = replace(nest, reduced=nest.reduced[1:])
            nest = cast(AnyNest, with_axes(nest, axes))
    return nest


def _are_end_to_end(nest: s.Nest, outer: s.Axis, inner: s.Axis, facts: Facts) -> bool:
    pair, moves = {outer.variable, inner.variable}, False
    known = facts.given(*(axis.extent - 1 for axis in nest.axes))
    for node in in_order([*s.values_of(nest), *s.elements_written(nest)]):
        if isinstance(node, Variable | s.IndexValue) and s.variables_in([node]) & pair:
            return False
        if isinstance(node, s.Element) and node.offset.variables & pair:
            steps = node.offset.affine([outer.variable, inner.variable])
            if steps is None:
                return False
            gap = (steps[1][0] - steps[1][1] * inner.extent).substituted({}, known)
            if not known.proves_equal(gap, 0):
                return False
            moves = True
    return moves


def tile(program: s.Program, lanes: int, sweep_beats: int = 0) -> s.Program:
    """Gives what hardware runs: no nest is empty, and a reduction across FCAs fits its memories."""

    def change(statement: s.Statement, facts: Facts) -> Iterator[s.Statement]:
        if not isinstance(statement, s.Nest) or not statement.axes:
            yield statement
            return
        work: s.Statement = statement
        instead: list[s.Statement] = []
        if isinstance(statement, s.Reduce):
            terms = product(axis.extent for axis in statement.reduced)
            if statement.reduced[1:] and (excess := facts.negative(MOST_TERMS - terms)) != ZERO:
                message = f"a reduction takes at most {MOST_TERMS:,} terms for each result"
                yield Check(s.value_of(excess, BOOL), LimitError, message, statement.source)
            fill = _emptied(statement)
            instead = (
                []
                if _runs(statement.reduced, facts) == ONE
                else [unless_empty(fill, statement.kept, facts)]
            )
            if statement.is_across:
                work = _tiled(statement, COLUMNS * lanes_of(statement, lanes), facts)
        elif statement.is_sweep:
            work = _tiled(statement, sweep_beats * lanes_of(statement, lanes), facts)
        yield unless_empty(work, statement.axes, facts, instead)

    return replace(program, body=each_statement(program.body, first_facts(program), change))


def _runs(axes: Sequence[s.Axis], facts: Facts) -> Index:
    """Whether the box has any point."""
    return product(facts.negative(-axis.extent) for axis in axes)


def unless_empty(
    work: s.Statement, axes: Sequence[s.Axis], facts: Facts, instead: Sequence[s.Statement] = ()
) -> s.Statement:
    """Also for a copy on behalf of a nest with these axes, which is safe only if that runs."""
    if (runs := _runs(axes, facts)) == ONE:
        return work
    return s.If(s.value_of(runs, BOOL), (work,), tuple(instead), work.source)


def _emptied(reduce: s.Reduce) -> s.Statement:
    """What it does with no terms."""
    effects: list[s.Effect] = []
    for target in reduce.targets:
        is_sum = reduce.op == "add" and isinstance(target.type, FloatType)
        value = g.constant(0 if is_sum else operators.identity(reduce.op, target.type), target.type)
        if isinstance(target, Variable):
            effects.append(s.Assign((target,), (value,)))
        else:
            effects.append(s.Store(target, value))
    return s.Compute(reduce.kept, tuple(effects), reduce.source, is_rare=True)


def _tiled(nest: s.Nest, width: int, facts: Facts) -> s.Statement:
    axis = nest.kept[-1] if isinstance(nest, s.Reduce) else nest.axes[-1]
    if facts.proves(width - axis.extent):
        return nest
    tiles = s.Axis.over(facts.floordiv(axis.extent + width - 1, width), "tile")
    start = index(tiles.variable) * width
    part = s.Axis.over(facts.min(axis.extent - start, width), axis.variable.name)
    moved = s.Rewriter.substituting({axis.variable: start + part.variable}).statement(nest)
    axes = [part if each.variable is axis.variable else each for each in moved.axes]
    return s.For(tiles, (with_axes(moved, axes),), nest.source)
