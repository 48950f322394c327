"""Plans the transposer, which runs copies whose two sides lie in order along different axes.

It reads a square tile row by row into RAM, and writes it out column by column while the next is
read. Any other nest that would go an element at a time gets such a copy before or after it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.costs import typical, typical_points
from streamhw.compiler.program.analysis.dependence import each_statement, first_facts, is_affine
from streamhw.compiler.program.analysis.streams import is_burst, is_packed, lanes_of, stride_along
from streamhw.compiler.program.analysis.transpositions import (
    LEAST_POINTS,
    LEAST_SIDE,
    MOST_SPAN,
    Transposition,
    transposition_of,
)
from streamhw.compiler.program.engines.planner import EnginePlanner, Resources
from streamhw.compiler.program.passes import nests
from streamhw.compiler.program.plan import ADDRESS, COUNT, Beat, Engine, EngineTask, Mover
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.ir import nodes as g
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Variable
from streamhw.operators.scalars import ScalarType
from streamhw.util.errors import InputError
from streamhw.util.integers import power_of_two
from streamhw.util.wording import counted

SOURCE, TARGET = Mover(False, True, 0), Mover(True, True, 0)
#: What a point costs an element at a time, in beats of a copy.
_ALONE = 1.5
#: The beats in a tile's row, over which the movers' cycles between two rows are spread.
_LEAST_BEATS, _WANTED_BEATS = 4, 16
_MOST_LANES, _MOST_SIDE = 128, 1024


@dataclass(frozen=True, eq=False)
class Transposer(Engine):
    #: The bytes of what it moves as one element, such as a complex number, and of one part of that.
    span: int
    alignment: int
    lanes: int
    side: int
    #: The axes beyond a tile's two.
    outer: int

    kind: ClassVar[str] = "transposer"
    #: From a tile's last beat in to its first beat out.
    latency: ClassVar[int] = 6
    datapaths: ClassVar[Sequence[Datapath]] = ()

    @property
    def element_bytes(self) -> int:
        return self.alignment

    @property
    def steps_per_cycle(self) -> float:
        return self.lanes

    @property
    def ram_bits(self) -> int:
        return _ram_bits(self.side, self.span)

    @cached_property
    def beats(self) -> Mapping[Mover, Beat]:
        size = self.lanes * self.span
        return dict.fromkeys((SOURCE, TARGET), Beat(self.lanes, size, size))

    @cached_property
    def registers(self) -> Mapping[str, Variable]:
        """Level 0 is along the source's rows, and level 1 along the target's."""
        types: dict[str, ScalarType] = {f"last_{level}": COUNT for level in range(2 + self.outer)}
        for name in ("source", "target"):
            steps = (f"step_{2 + level}" for level in range(self.outer))
            types |= {f"{name}_{each}": ADDRESS for each in ("start", "stride", *steps)}
        return {name: Variable(name=f"copy_{name}", type=each) for name, each in types.items()}

    def bytes_per_cycle(self, mover: Mover) -> float:
        return self.lanes * self.span

    def described(self) -> Iterator[str]:
        yield (
            f"tiles of up to {self.side} x {self.side} elements of {counted(self.span, 'byte')} "
            f"turn on the chip, {self.lanes} a cycle"
        )
        yield f"schedule: {Schedule(transposer=(self.lanes, self.side))}"


def _ram_bits(side: int, span: int) -> int:
    return 2 * side * side * 8 * span


class TransposerPlanner(EnginePlanner):
    """At one lane, only a schedule sends any nest through one."""

    ram_share = 1 / 8

    def __init__(self, given: Resources) -> None:
        super().__init__(given)
        self._examples, self._chosen = given.program.examples, given.schedule.transposer
        self._lanes = self._chosen[0] if self._chosen else 1 << given.lanes.bit_length() - 1

    def rewritten(self, program: s.Program) -> s.Program:
        def change(statement: s.Statement, facts: Facts) -> Sequence[s.Statement]:
            return self._split(statement, facts) if statement in ordinary else [statement]

        if self._lanes == 1 and not self._chosen:
            return program
        ordinary = self.given.ordinary
        return replace(program, body=each_statement(program.body, first_facts(program), change))

    def tasks(self, program: s.Program) -> Iterator[EngineTask]:
        """The copies whose elements have one size share a transposer."""
        alike: dict[int, dict[s.Statement, Transposition]] = defaultdict(dict)
        for statement in s.walk(program.body):
            if found := self._taken(statement):
                alike[found.span][statement] = found
        if self._chosen and not alike:
            raise InputError(
                "the schedule has a transposer, but no statement here reads along one axis and "
                "writes along another: leave it out"
            )
        ram_bits = self.given.ram_bits(self.ram_share)
        for span, copies in alike.items():
            alignment = min(each.alignment for each in copies.values())
            outer = max(len(each.axes) - 2 for each in copies.values())
            shape = self._shape(list(copies.values()), ram_bits / len(alike))
            self.given.engines.add(engine := Transposer(span, alignment, *shape, outer))
            yield from (_task(statement, each, engine) for statement, each in copies.items())

    def _extent(self, axis: s.Axis) -> float:
        return typical(axis.extent, self._examples)

    def _points(self, axes: Sequence[s.Axis]) -> float:
        return typical_points(axes, self._examples)

    def _taken(self, statement: s.Statement) -> Transposition | None:
        found = transposition_of(statement)
        if not found or self._chosen:
            return found
        assert isinstance(statement, s.Compute)
        is_large = min(map(self._extent, found.axes[:2])) >= LEAST_SIDE
        is_large = is_large and self._points(found.axes) >= LEAST_POINTS
        return found if is_large and lanes_of(statement, self._lanes) < self._lanes else None

    def _shape(self, copies: Sequence[Transposition], ram_bits: float) -> tuple[int, int]:
        """The lanes that a port feeds, and a side that makes the rows long, as the RAM allows."""
        if self._chosen:
            lanes, side = self._chosen
            are_powers = lanes.bit_count() == side.bit_count() == 1
            if not (are_powers and lanes <= _MOST_LANES and max(2, lanes) <= side <= _MOST_SIDE):
                raise InputError(
                    f"the transposer is {lanes}x{side}, but needs powers of two: up to "
                    f"{_MOST_LANES} lanes, and a side from the lanes, or 2, to {_MOST_SIDE}"
                )
            return lanes, side
        span, hertz = copies[0].span, 1e6 * self.given.target.mhz
        lanes = min(self._lanes, power_of_two(self.given.room.port_bytes / (hertz * span)))
        longest = max(self._extent(axis) for each in copies for axis in each.axes[:2])
        side = min(_WANTED_BEATS * max(lanes, MOST_SPAN // span), power_of_two(longest), _MOST_SIDE)
        while _ram_bits(side, span) > ram_bits and side > LEAST_SIDE:
            side //= 2
        return min(lanes, side // _LEAST_BEATS), side

    def _split(self, nest: s.Statement, facts: Facts) -> Sequence[s.Statement]:
        if not isinstance(nest, s.Nest) or len(nest.axes) < 2 or transposition_of(nest):
            return [nest]
        accesses = [*s.elements_read(nest), *s.elements_written(nest)]
        if lanes_of(nest, 2) > 1 or not all(is_affine(each, nest) for each in accesses):
            return [nest]
        if isinstance(nest, s.Reduce):
            if nest.grouping:
                return [nest]
            rows = [nest.kept[-1] if nest.is_across else nest.axes[-1]]
        else:
            rows = [] if nest.is_rare or s.variables_written(nest) else list(nest.axes[::-1])
        ways = filter(None, (self._along(nest, row, facts) for row in rows))
        copied, statements = min(ways, key=lambda way: way[0], default=(0.0, [nest]))
        pays = copied <= (_ALONE * self._lanes - 1) * self._points(nest.axes)
        return statements if pays or self._chosen else [nest]

    def _along(
        self, nest: s.Nest, row: s.Axis, facts: Facts
    ) -> tuple[float, list[s.Statement]] | None:
        """The points to copy for all to go in bursts along `row`, and the statements."""
        reads = [
            parts
            for parts in _by_element(s.elements_read(nest))
            if (stride := stride_along(parts[0], row)) != ZERO and not is_burst(stride)
        ]
        writes = [
            parts
            for parts in _by_element(s.elements_written(nest))
            if row.variable in parts[0].offset.variables and not is_packed(parts, row)
        ]
        before: list[s.Statement] = []
        after: list[s.Statement] = []
        sources: dict[g.Node, g.Node] = {}
        targets: dict[object, s.Element] = {}
        copied = 0.0
        for is_write, parts in (*((False, e) for e in reads), *((True, e) for e in writes)):
            own = [axis for axis in nest.axes if axis.variable in parts[0].offset.variables]
            own.sort(key=lambda axis: axis == row)
            allocate, stand_ins = nests.temporary(own, [each.type for each in parts], "transposed")
            pairs = list(zip(parts, stand_ins, strict=True))
            stores = (s.Store(*(pair if is_write else pair[::-1]), nest.source) for pair in pairs)
            copy = s.Compute(tuple(own), tuple(stores), nest.source)
            # A copy of windows would be larger than its array.
            variables = {axis.variable for axis in own}
            overlaps = any(len(at.variables & variables) > 1 for at in parts[0].indices if at)
            if overlaps or not self._taken(copy):
                return None
            copied += self._points(own)
            before.append(replace(allocate, source=nest.source))
            if is_write:
                after.append(copy)
                targets.update(pairs)
            else:
                before.append(nests.unless_empty(copy, nest.axes, facts))
                sources.update(pairs)
        if not before:
            return None
        moved = s.Rewriter(lambda node: sources.get(node, node)).statement(_stored(nest, targets))
        if isinstance(moved, s.Compute):
            moved = replace(moved, axes=tuple(sorted(moved.axes, key=lambda axis: axis == row)))
        return copied, [*before, nests.joined(moved, facts), *after]


def _by_element(accesses: Sequence[s.Element]) -> list[list[s.Element]]:
    """The parts of a complex number come together."""
    found: dict[object, list[s.Element]] = defaultdict(list)
    for each in sorted(accesses, key=lambda access: access.part):
        found[each.layout, each.indices, each.type].append(each)
    return list(found.values())


def _stored(nest: s.Nest, targets: Mapping[object, s.Element]) -> s.Nest:
    if isinstance(nest, s.Reduce):
        return replace(nest, targets=tuple(targets.get(each, each) for each in nest.targets))
    effects = (
        replace(e, target=targets.get(e.target, e.target)) if isinstance(e, s.Store) else e
        for e in nest.effects
    )
    return replace(nest, effects=tuple(effects))


def _task(statement: s.Statement, copy: Transposition, engine: Transposer) -> EngineTask:
    values = {f"last_{level}": axis.extent - 1 for level, axis in enumerate(copy.axes)}
    for name, walk, across in (("source", copy.source, 1), ("target", copy.target, 0)):
        values |= {f"{name}_start": walk.start, f"{name}_stride": walk.steps[across]}
        values |= {f"{name}_step_{level}": step for level, step in enumerate(walk.steps)}
    parameters = {v: s.value_of(values.get(name, ZERO)) for name, v in engine.registers.items()}
    return EngineTask(statement, engine, parameters)
