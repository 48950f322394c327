"""Simplifies a program, and drops what no result depends on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from streamhw.compiler.program.analysis.dependence import (
    facts_after,
    first_facts,
    is_same_place,
    leaves,
    within,
)
from streamhw.ir.graph import Check
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Variable
from streamhw.ir.simplify import Simplifier


def clean(program: s.Program) -> s.Program:
    program = without_dead_code(replace(program, body=_tidy(program.body, first_facts(program))))
    return replace(program, body=_tidy(program.body, first_facts(program)))


def simplified(statement: s.AnyStatement, facts: Facts) -> s.AnyStatement:
    """Layouts stay as they are, so that they can be compared between statements."""
    simplest = Simplifier()
    if isinstance(statement, s.Nest):
        extents = [axis.extent.substituted({}, facts) for axis in statement.axes]
        inner = facts.given(*(extent - 1 for extent in extents))
        rewriter = s.Rewriter(
            lambda n: simplest(_direct(n)), lambda i: i.substituted({}, inner), True
        )
        # What holds at a point says nothing of an extent, which may be 0.
        axes = [s.Axis(axis.variable, n) for axis, n in zip(statement.axes, extents, strict=True)]
        return with_axes(rewriter.statement(statement), axes)  # type: ignore[return-value]
    rewriter = s.Rewriter(lambda n: simplest(_direct(n)), lambda i: i.substituted({}, facts), True)
    return rewriter.statement(statement)


def with_axes(nest: s.Nest, axes: Sequence[s.Axis]) -> s.Nest:
    """A reduction keeps as many reduced axes."""
    if isinstance(nest, s.Compute):
        return replace(nest, axes=tuple(axes))
    kept = len(axes) - len(nest.reduced)
    return replace(nest, kept=tuple(axes[:kept]), reduced=tuple(axes[kept:]))


def _direct(node: Node) -> Node:
    """A read with indices in the place of the operands that have become them."""
    if not isinstance(node, s.Element) or node.guard is None:
        return node
    computed, operands, indices = iter(node.operands[1:]), [node.guard], []
    for at in node.indices:
        if at is None and (at := s.index_of(operand := next(computed))) is None:
            operands.append(operand)
        indices.append(at)
    is_plain = len(operands) == 1 and s.index_of(node.guard) == ONE
    return replace(node, indices=tuple(indices), operands=() if is_plain else tuple(operands))


def _tidy(body: s.Body, facts: Facts) -> s.Body:
    new: list[s.Statement] = []
    for statement in body:
        for each in _tidied(within(simplified(statement, facts), facts, _tidy), facts):
            new.append(each)
            facts = facts_after(each, facts)
            if leaves(new):
                return tuple(new)
    return tuple(new)


def _tidied(statement: s.Statement, facts: Facts) -> Iterator[s.Statement]:
    match statement:
        case Check() | s.Assign() | s.Store():
            yield from _effective([statement])
        case s.Compute() | s.Reduce():
            yield from _tidied_nest(statement)
        case s.For(axis=axis, body=body):
            if axis.extent == ONE:
                yield from _tidy(s.Rewriter.substituting({axis.variable: ZERO}).body(body), facts)
            elif body and not facts.proves(-axis.extent):
                yield statement
        case s.If():
            yield from _tidied_branch(statement)
        case s.Block(label=label):
            body = _without_last_exit(statement.body, label)
            is_left = any(isinstance(e, s.Exit) and e.label is label for e in s.walk(body))
            yield from [replace(statement, body=body)] if is_left else body
        case _:
            yield statement


def _effective(effects: Sequence[s.Effect]) -> Iterator[s.Effect]:
    for effect in effects:
        if isinstance(effect, s.Assign):
            pairs = [
                (t, v) for t, v in zip(effect.targets, effect.values, strict=True) if t is not v
            ]
            if pairs:
                targets, values = zip(*pairs, strict=True)
                yield replace(effect, targets=targets, values=values)
        elif isinstance(effect, Check):
            yield from [effect] * (s.index_of(effect.failed) != ZERO)
        else:
            target, value = effect.target, effect.value
            is_copy = isinstance(value, s.Element) and is_same_place(target, value)
            if not is_copy or value.operands or target.operands:
                yield effect


def _tidied_nest(nest: s.Nest) -> Iterator[s.Statement]:
    single = {axis.variable: ZERO for axis in nest.axes if axis.extent == ONE}
    nest = s.Rewriter.substituting(single).statement(nest) if single else nest
    if isinstance(nest, s.Reduce):
        kept, reduced = (
            tuple(axis for axis in axes if axis.variable not in single)
            for axes in (nest.kept, nest.reduced)
        )
        if all(axis.extent != ZERO for axis in kept):
            checks = tuple(each for each in nest.checks if s.index_of(each.failed) != ZERO)
            yield replace(nest, kept=kept, reduced=reduced or (s.Axis.over(ONE),), checks=checks)
        return
    axes = tuple(axis for axis in nest.axes if axis.variable not in single)
    effects = tuple(_effective(nest.effects))
    if effects and all(axis.extent != ZERO for axis in axes):
        yield replace(nest, axes=axes, effects=effects) if axes or effects[1:] else effects[0]


def _tidied_branch(branch: s.If) -> Iterator[s.Statement]:
    truth = s.index_of(branch.condition)
    if truth in (ZERO, ONE):
        yield from branch.then if truth == ONE else branch.otherwise
    elif len(branch.then) == 1 and isinstance(branch.then[0], Check) and leaves(branch.then):
        yield from (replace(branch.then[0], failed=branch.condition), *branch.otherwise)
    elif leaves(branch.then):
        yield from (replace(branch, otherwise=()), *branch.otherwise)
    elif leaves(branch.otherwise):
        yield from (replace(branch, then=()), *branch.then)
    elif branch.then or branch.otherwise:
        yield branch


def _without_last_exit(body: s.Body, label: s.Label) -> s.Body:
    last = body[-1] if body else None
    if isinstance(last, s.Exit) and last.label is label:
        return body[:-1]
    if isinstance(last, s.If | s.Block):
        return (*body[:-1], s.with_bodies(last, lambda part: _without_last_exit(part, label)))
    return body


def without_dead_code(program: s.Program, keeps_arguments: bool = True) -> s.Program:
    """What is left gives the results, the errors and, if it `keeps_arguments`, their updates."""
    variables = set(program.returned)
    arrays = [each for each in program.results if isinstance(each, s.ArrayData)]
    memory = {buffer for array in arrays for buffer in array.layout.root.buffers}
    memory |= {buffer for buffer in program.buffers if buffer.is_argument and keeps_arguments}
    while True:
        known = len(variables), len(memory)
        body = _Live(variables, memory).body(program.body)
        if known == (len(variables), len(memory)):
            return replace(program, body=body)


class _Live:
    """Adds what the live statements read to the sets."""

    def __init__(self, variables: set[Variable], memory: set[s.Buffer]) -> None:
        self._variables, self._memory = variables, memory

    def body(self, body: s.Body) -> s.Body:
        kept = []
        for statement in reversed(body):
            if (live := self._part(s.with_bodies(statement, self.body))) is not None:
                self._variables |= s.variables_read(live)
                self._memory.update(*(e.layout.root.buffers for e in s.elements_read(live)))
                kept.append(live)
        return tuple(reversed(kept))

    def _is_read(self, target: s.Element | Variable) -> bool:
        if isinstance(target, Variable):
            return target in self._variables
        return not self._memory.isdisjoint(target.layout.root.buffers)

    def _part(self, statement: s.Statement) -> s.Statement | None:
        match statement:
            case s.Assign():
                live = [k for k, target in enumerate(statement.targets) if self._is_read(target)]
                targets = tuple(statement.targets[k] for k in live)
                values = tuple(statement.values[k] for k in live)
                return replace(statement, targets=targets, values=values) if live else None
            case s.Store():
                return statement if self._is_read(statement.target) else None
            case s.Allocate():
                keeps = tuple(filter(self._is_read, statement.keeps))
                return replace(statement, keeps=keeps) if self._is_read(statement.buffer) else None
            case s.Compute():
                effects = tuple(filter(None, map(self._part, statement.effects)))
                return replace(statement, effects=effects) if effects else None  # type: ignore[arg-type]
            case s.Reduce() if not any(map(self._is_read, statement.targets)):
                checks = statement.checks
                return s.Compute(statement.axes, checks, statement.source) if checks else None
            case s.For() | s.If() | s.Block() if not any(s.bodies_of(statement)):
                return None
        return statement
