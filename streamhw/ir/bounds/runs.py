"""Runs of a program that end within a budget: plain, with a ball for each value, or perturbed.

Balls and perturbations need the program as it was traced: passes lose what NumPy leaves open.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.bounds.balls import Ball, Reals, after_operator, after_reduction, or_infinite
from streamhw.ir.graph import Check, in_order
from streamhw.ir.interpret import failure
from streamhw.ir.nodes import Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable
from streamhw.ir.program.interpret import Interpreter, Outcome
from streamhw.operators.scalars import Bits, FloatType, ScalarType, scalar_type
from streamhw.util.errors import SourceLine

#: The results and the arrays among the arguments, as `labelled` names them, or what was raised.
Ending: TypeAlias = dict[str, NDArray[Any]] | Exception

#: Roughly the cycles that a nest takes to start, and that a scalar statement takes.
_NEST_POINTS, _SCALAR_POINTS = 100, 20
#: So many elements take about as long as one more call of an operator.
_ELEMENTS_PER_OPERATION = 512
_SURE = np.zeros(())


@dataclass(frozen=True)
class Budget:
    """Without a deadline, whether a run fits does not depend on the machine."""

    #: Points of nests, with a charge for each statement: roughly the cycles of one FCA.
    points: int
    #: Nodes that the interpreter evaluates.
    operations: int
    #: By `time.thread_time`, which a busy machine does not hurry.
    deadline: float = math.inf

    def times(self, factor: int) -> "Budget":
        return Budget(factor * self.points, factor * self.operations, self.deadline)

    @property
    def is_late(self) -> bool:
        return self.deadline < math.inf and time.thread_time() > self.deadline


class OverBudget(Exception):
    """The call is too large, or does not end."""


def labelled(results: Sequence[Any], arguments: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    named = {f"result {number}": each for number, each in enumerate(results)}
    named |= {f"argument {name}": each for name, each in arguments.items()}
    return {label: np.asarray(each) for label, each in named.items()}


def data_of(program: s.Program) -> dict[str, s.Data]:
    """What each label of an `Ending` stands for."""
    arrays = {n: each for n, each in program.arguments.items() if isinstance(each, s.ArrayData)}
    labels = labelled([0] * len(program.results), dict.fromkeys(arrays, 0))
    return dict(zip(labels, (*program.results, *arrays.values()), strict=True))


class BudgetedRun(Interpreter):
    """`fill` is the byte that `np.empty` gives, in place of the program's zeros."""

    def __init__(self, program: s.Program, budget: Budget, fill: int | None = None) -> None:
        super().__init__(program)
        self._budget, self._fill = budget, fill
        self.points = self.operations = 0
        #: Of the checks in one nest that fail, hardware may meet any first.
        self.errors: list[Exception] = []

    def ending(self, arguments: Mapping[str, Any]) -> Ending:
        """Raises `OverBudget`."""
        if sum(np.size(each) for each in arguments.values()) > self._budget.points:
            raise OverBudget
        try:
            with np.errstate(all="ignore"):
                outcome: Outcome = self.run(arguments)
        except Exception as error:
            if not self.errors:
                raise
            return error
        return labelled(*outcome)

    def execute(self, body: s.Body) -> None:
        self._spend(1)
        super().execute(body)

    def step(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Nest):
            self._spend(_NEST_POINTS + math.prod(max(1, n) for n in self._extents(statement.axes)))
        elif isinstance(statement, s.Allocate):
            if statement.size.evaluated(self.variables) > 16 * self._budget.points:
                raise OverBudget
        else:
            self._spend(_SCALAR_POINTS)
        super().step(statement)
        if isinstance(statement, s.Compute) and statement.is_arbitrary and self._fill is not None:
            for target in s.elements_written(statement):
                self._memory[self.variables[target.layout.root]][:] = self._fill

    def _extents(self, axes: Sequence[s.Axis]) -> list[int]:
        return [axis.extent.evaluated(self.variables) for axis in axes]

    def _spend(self, points: int, operations: int = 1) -> None:
        self.points += points
        self.operations += operations
        most = self._budget
        is_spent = self.points > most.points or self.operations > most.operations
        if is_spent or (points and most.is_late):
            raise OverBudget

    def _value(self, node: Node, values: Mapping[Node, Bits]) -> Bits:
        bits = super()._value(node, values)
        self._spend(0, 1 + np.size(bits) // _ELEMENTS_PER_OPERATION)
        return bits

    def _apply(
        self, effects: Sequence[s.Effect], values: Mapping[Node, Bits], shape: tuple[int, ...]
    ) -> None:
        checks = (each for each in effects if isinstance(each, Check))
        self.errors = [failure(each) for each in checks if values[each.failed].any()]
        super()._apply(effects, values, shape)


class _ReducingRun(BudgetedRun):
    """Shows each reduction's terms to `_reduced`, beside the totals that it has stored."""

    def _reduce(self, reduce: s.Reduce) -> None:
        super()._reduce(reduce)
        extents = self._extents(reduce.reduced)
        count = math.prod(extents)
        for shape in self._pieces(reduce.kept, count):
            kept = {axis.variable: self.variables[axis.variable] for axis in reduce.kept}
            totals = self.evaluate(reduce.targets)
            values = dict.fromkeys(reduce.terms, np.zeros((), np.uint64))
            if count:
                places = np.unravel_index(np.arange(count), extents) if extents else ()
                self.variables |= {a.variable: at for a, at in zip(reduce.reduced, places)}  # noqa: B905
                self.variables |= {variable: at[:, None] for variable, at in kept.items()}
                values = self.evaluate(reduce.terms)
                self.variables |= kept
            for term, target in zip(reduce.terms, reduce.targets, strict=True):
                box, total = (*shape, count), np.broadcast_to(totals[target], shape)
                given = self._radius_of(term) if count else _SURE
                terms = Ball(
                    term.type, np.broadcast_to(values[term], box), np.broadcast_to(given, box)
                )
                radius = after_reduction(reduce.op, total, terms, _by_row, bool(reduce.inexact))
                self._reduced(target, Ball(term.type, total, or_infinite(radius)))

    def _radius_of(self, node: Node) -> Reals:
        return _SURE

    def _reduced(self, target: s.Element | Variable, total: Ball) -> None:
        raise NotImplementedError


def _by_row(ufunc: np.ufunc, terms: NDArray[Any], identity: float) -> NDArray[Any]:
    return np.asarray(ufunc.reduce(terms, axis=-1, initial=identity))


class PathUnsure(Exception):
    """A branch, a loop's end, a length or a slice depends on a value that NumPy may not share."""

    def __init__(self, source: SourceLine | None) -> None:
        self.source = source


class BallRun(_ReducingRun):
    """Gives each variable and each element of memory a radius. Raises `PathUnsure`."""

    def __init__(self, program: s.Program, budget: Budget) -> None:
        super().__init__(program, budget)
        #: Whether NumPy may raise where this run does not, or the reverse.
        self.may_end_otherwise = False
        self._in_indices = _index_variables(program)
        self._source: SourceLine | None = None
        #: Of the nodes that were last evaluated, and of the variables.
        self._radii: dict[Node, Reals] = {}
        self._held: dict[Node, Reals] = {}
        #: By its address, for each byte of a buffer: the radius of the element that it is part of,
        #: and which type that has. A buffer that is not here is sure.
        self._shadows: dict[int, tuple[Reals, NDArray[np.uint8]]] = {}
        self._types: dict[ScalarType, int] = {}

    def radii(self) -> dict[str, Reals]:
        """Once it has ended. A complex number has the larger of its parts'."""
        with np.errstate(all="ignore"):
            return {label: self._final(data) for label, data in data_of(self.program).items()}

    def _final(self, data: s.Data) -> Reals:
        if isinstance(data, s.ScalarData):
            self.evaluate(data.parts)
            return np.asarray(max(self._radii[part].max() for part in data.parts))
        layout, type_ = data.layout, scalar_type(data.dtype)
        places = np.indices(self._numbers(layout.shape), sparse=True)
        steps = (at * by for at, by in zip(places, self._numbers(layout.strides), strict=True))
        offsets = np.asarray(sum(steps, layout.offset.evaluated(self.variables)))
        parts = range(0, data.dtype.itemsize, s.bytes_of(type_))
        return np.asarray(np.max([self._read(layout.root, offsets + p, type_) for p in parts], 0))

    def step(self, statement: s.Statement) -> None:
        self._source = statement.source or self._source
        if isinstance(statement, s.If):
            self.evaluate([statement.condition])
            if self._radii[statement.condition].any():
                raise PathUnsure(self._source)
        super().step(statement)
        if isinstance(statement, s.Allocate):
            self._shadows.pop(self.variables[statement.buffer], None)

    def _value(self, node: Node, values: Mapping[Node, Bits]) -> Bits:
        bits, radius = np.asarray(super()._value(node, values)), self._held.get(node, _SURE)
        if isinstance(node, Elementwise):
            operands = [Ball(x.type, values[x], self._radii[x]) for x in node.operands]
            radius = or_infinite(after_operator(node, bits, operands))
        elif isinstance(node, s.Element):
            _, at, guard = self._locate(node, values)
            radius = np.zeros(at.shape)
            offsets = at[guard] * s.bytes_of(node.type)
            radius[guard] = self._read(node.layout.root, offsets, node.type)
            for operand in node.operands:
                radius = np.where(self._radii[operand] > 0, np.inf, radius)
        self._radii[node] = np.broadcast_to(radius, bits.shape)
        return bits

    def _compute(self, compute: s.Compute) -> None:
        if not s.variables_written(compute):
            return super()._compute(compute)
        roots = s.values_of(compute)
        for point in np.ndindex(*self._extents(compute.axes)):
            self.variables |= {a.variable: at for a, at in zip(compute.axes, point, strict=True)}
            self._apply(compute.effects, self.evaluate(roots), ())

    def _apply(
        self, effects: Sequence[s.Effect], values: Mapping[Node, Bits], shape: tuple[int, ...]
    ) -> None:
        checks = (each for each in effects if isinstance(each, Check))
        self.may_end_otherwise |= any(self._radii[each.failed].any() for each in checks)
        super()._apply(effects, values, shape)
        for effect in effects:
            if isinstance(effect, s.Store):
                self._write(effect.target, self._radii[effect.value], values, shape)
        for effect in effects:
            if isinstance(effect, s.Assign):
                for target, value in zip(effect.targets, effect.values, strict=True):
                    self._hold(target, self._radii[value])

    def _radius_of(self, node: Node) -> Reals:
        return self._radii[node]

    def _reduced(self, target: s.Element | Variable, total: Ball) -> None:
        if isinstance(target, Variable):
            self._hold(target, total.radius)
        else:
            self._write(target, total.radius, {}, total.bits.shape)

    def _hold(self, variable: Variable, radius: Reals) -> None:
        if radius.any() and variable in self._in_indices:
            raise PathUnsure(self._source)
        self._held[variable] = radius.reshape(())

    def _read(self, root: s.Pointer, offsets: NDArray[Any], type_: ScalarType) -> Reals:
        """Unsure bytes that are viewed as another type may be anything."""
        if not offsets.size or self.variables[root] not in self._shadows:
            return np.zeros(offsets.shape)
        octets = offsets[..., None] + np.arange(s.bytes_of(type_))
        radii, types = (each[octets] for each in self._shadows[self.variables[root]])
        is_cast = (radii > 0) & (types != self._types.get(type_, -1))
        return np.asarray(np.where(is_cast, np.inf, radii).max(axis=-1))

    def _write(
        self, target: s.Element, radius: Reals, values: Mapping[Node, Bits], shape: tuple[int, ...]
    ) -> None:
        address = self.variables[target.layout.root]
        guard_doubt, *index_doubts = [self._radii[x] > 0 for x in target.operands] or [_SURE > 0]
        is_astray = any(x.any() for x in index_doubts)
        if not (address in self._shadows or radius.any() or is_astray or guard_doubt.any()):
            return
        size, length = s.bytes_of(target.type), len(self._memory[address])
        if address not in self._shadows:
            self._shadows[address] = np.zeros(length), np.zeros(length, np.uint8)
        radii, types = self._shadows[address]
        _, at, guard = self._locate(target, values, shape)
        octets = at[guard][:, None] * size + np.arange(size)
        radii[octets] = np.broadcast_to(radius, at.shape)[guard][:, None]
        types[octets] = self._types.setdefault(target.type, len(self._types))
        unsure = at[np.broadcast_to(guard_doubt, at.shape)][:, None] * size + np.arange(size)
        radii[slice(None) if is_astray else unsure[(unsure >= 0) & (unsure < length)]] = np.inf


def _index_variables(program: s.Program) -> set[Variable]:
    """Those that decide an address, a length or a count."""
    indices: list[Index] = []
    layouts = [each.layout for each in program.results if isinstance(each, s.ArrayData)]
    nodes = in_order(p for e in program.results if isinstance(e, s.ScalarData) for p in e.parts)
    for each in s.walk(program.body):
        nodes += [*in_order(s.values_of(each)), *s.elements_written(each)]
        if isinstance(each, s.Nest):
            indices += [axis.extent for axis in each.axes]
        elif isinstance(each, s.For | s.Allocate):
            indices.append(each.axis.extent if isinstance(each, s.For) else each.size)
    for node in nodes:
        if isinstance(node, s.Element):
            indices.append(node.offset)
            layouts.append(node.layout)
        elif isinstance(node, s.IndexValue):
            indices.append(node.index)
    indices += [size for each in layouts for size in (each.offset, *each.shape, *each.strides)]
    return {each.root for each in layouts}.union(*(each.variables for each in indices))


class PerturbedRun(_ReducingRun):
    """Moves each result that NumPy leaves open, by as much as that one step's rounding allows.

    It moves them all in one `direction`, or at random if that is a generator. 0 moves none.
    """

    def __init__(
        self, program: s.Program, budget: Budget, direction: int | np.random.Generator
    ) -> None:
        super().__init__(program, budget)
        self._direction = direction
        #: Each comparison of floats in turn, with how far apart its operands were.
        self.margins: list[tuple[Node, Reals]] = []
        #: The lines with a result that is open by more than a rounding, as at an overflow.
        self.open_lines: list[SourceLine | None] = []

    def _value(self, node: Node, values: Mapping[Node, Bits]) -> Bits:
        bits = np.asarray(super()._value(node, values))
        if not isinstance(node, Elementwise):
            return bits
        operands = [Ball(x.type, values[x], _SURE) for x in node.operands]
        if node.op in ("lt", "le", "eq", "ne") and isinstance(operands[0].type, FloatType):
            self.margins.append((node, operands[0].value - operands[1].value))
        return self._moved(node, Ball(node.type, bits, after_operator(node, bits, operands)))

    def _reduced(self, target: s.Element | Variable, total: Ball) -> None:
        if isinstance(target, Variable):
            self._assign(target, self._moved(target, total))
        else:
            self._store(target, self._moved(target, total), {}, total.bits.shape)

    def _moved(self, node: Node, ball: Ball) -> Bits:
        if not ball.radius.any():
            return ball.bits
        is_rounded = np.isfinite(ball.radius) & isinstance(ball.type, FloatType)
        if not is_rounded.all():
            self.open_lines.append(node.source)
        if not isinstance(ball.type, FloatType) or self._direction == 0:
            return ball.bits
        way: Any = self._direction
        if isinstance(way, np.random.Generator):
            way = way.choice([-1, -0.5, 0.5, 1], ball.bits.shape)
        moved = operators.encode(np.asarray(ball.value + way * ball.radius), ball.type)
        return np.where(is_rounded & (ball.radius > 0), moved, ball.bits)


def inexact_lines(program: s.Program) -> list[tuple[SourceLine, str]]:
    """The lines at which NumPy may give other bits, each with the reason."""

    def marked() -> Iterator[tuple[SourceLine | None, str]]:
        returned = [p for e in program.results if isinstance(e, s.ScalarData) for p in e.parts]
        yield from ((node.source, node.inexact) for node in in_order(returned))
        for each in s.walk(program.body):
            yield from ((n.source or each.source, n.inexact) for n in in_order(s.values_of(each)))
            if isinstance(each, s.Reduce):
                yield each.source, each.inexact

    found = {(line, reason) for line, reason in marked() if line and reason}
    return sorted(found, key=lambda each: (each[0].file, each[0].line, each[1]))
