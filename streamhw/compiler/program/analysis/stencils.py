"""Finds stencils: nests that read and write each array at fixed distances from a point of a grid.

Every array has its first element at the grid's origin. Much of what makes a stencil depends on the
call, such as lengths that agree and accesses that stay within their rows. That is taken from the
inputs, and kept as `Stencil.needs` for the host to test at each call.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from streamhw.compiler.program.analysis.arithmetic import computed_from
from streamhw.compiler.program.analysis.dependence import assigned_in
from streamhw.compiler.program.analysis.matching import Unfit, require
from streamhw.compiler.program.plan import stored
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order, rewrite
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable, product
from streamhw.ir.simplify import Simplifier
from streamhw.operators.scalars import FloatType, IntType, ScalarType

#: Along each axis, the outermost first.
Offset: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[Index, ...]
_MOST_AXES, _FARTHEST, _MOST_STAGES = 4, 1024, 64


class Box(NamedTuple):
    starts: Shape
    ends: Shape


class Tap(NamedTuple):
    array: s.Pointer
    offset: Offset
    #: 1 for an imaginary part.
    part: int = 0


class Array(NamedTuple):
    type: ScalarType
    shape: Shape
    #: Of that type, in each element: 2 if it is complex.
    parts: int

    @property
    def point_bytes(self) -> int:
        return s.bytes_of(self.type) * self.parts


@dataclass(frozen=True, eq=False)
class Stage:
    """One nest. It reads the arrays as it found them, and outside its box they stay so."""

    #: None is the whole grid.
    box: Box | None
    #: Each part, in terms of the taps' variables, and of the stencil's `settings`.
    values: Mapping[s.Pointer, Sequence[g.Node]]
    taps: Mapping[Variable, Tap]

    @property
    def roots(self) -> list[g.Node]:
        return [part for parts in self.values.values() for part in parts]

    @property
    def computes(self) -> bool:
        """One that only copies or fills needs no FCA."""
        return any(value.operands for value in self.roots)


@dataclass(frozen=True, eq=False)
class Stencil:
    #: A time loop, or statements in a row. Those are one trip.
    statements: s.Body
    loop: s.For | None
    #: A trip, for calls that meet the needs, once the `loads` have run.
    body: s.Body
    loads: s.Body
    #: The arrays that it makes for later statements.
    allocations: s.Body
    stages: tuple[Stage, ...]
    arrays: Mapping[s.Pointer, Array]
    #: The others never leave the chip.
    read: tuple[s.Pointer, ...]
    written: tuple[s.Pointer, ...]
    #: Values that are the same at every point of every trip.
    steady: Mapping[Variable, g.Node]
    #: Stands for the loop's counter, if a stage reads that.
    counter: Variable | None
    #: None of them may be negative.
    needs: tuple[Index, ...]
    #: So many trips must have run before, and after each `period` the arrays have their names back.
    warm_up: int
    period: int

    @property
    def trips(self) -> Index:
        return self.loop.axis.extent if self.loop else ONE

    @property
    def rank(self) -> int:
        return len(next(iter(self.arrays.values())).shape)

    @property
    def settings(self) -> list[Variable]:
        """Those that hold for a whole trip."""
        return [*self.steady, *filter(None, [self.counter])]

    @property
    def is_pointwise(self) -> bool:
        return _is_pointwise(self.stages)

    @cached_property
    def reach(self) -> tuple[int, int]:
        """Along axis 1: how far before and after a point one trip may read, at most."""
        offsets = [[0, *(tap.offset[1] for tap in each.taps.values())] for each in self.stages]
        return -sum(map(min, offsets)), sum(map(max, offsets))

    @cached_property
    def has_strips(self) -> bool:
        """Whether it can go over the grid in strips along axis 1, one after another.

        A loop writes into other memory than it reads. Anything else must not need an old value
        from a strip that it has written.
        """
        if self.rank == 1 or self.loop:
            return self.rank > 1
        updated = set(self.read) & set(self.written)
        taps = ((each, tap) for each in self.stages for tap in each.taps.values())
        return all(e is self.stages[-1] and not t.offset[1] for e, t in taps if t.array in updated)

    @cached_property
    def fcas(self) -> int:
        """For one point of one trip."""
        return max(1, sum(stage.computes for stage in self.stages))


@lru_cache(maxsize=8)
def stencils_of(program: s.Program) -> tuple[Stencil, ...]:
    return tuple(_found(program.body, program))


def _found(body: s.Body, program: s.Program) -> Iterator[Stencil]:
    #: The variables that hold a length which the host knows.
    known: dict[Variable, Index] = {}
    for is_plain, group in groupby(body, _is_plain):
        run = tuple(group)
        if is_plain:
            yield from _in_a_row(run, program, known)
            continue
        for each in run:
            if isinstance(each, s.For) and (loop := _matched((each,), program, known)):
                yield loop
            else:
                yield from (e for inner in s.bodies_of(each) for e in _found(inner, program))
            changed = assigned_in([each])
            known = {v: number for v, number in known.items() if v not in changed}
            for target, value in _assigned(each):
                number = s.index_of(value)
                if number is not None and number.is_static and not isinstance(target, s.Pointer):
                    known[target] = number


def _assigned(statement: s.Statement) -> Iterable[tuple[Variable, g.Node]]:
    if not isinstance(statement, s.Assign):
        return ()
    return zip(statement.targets, statement.values, strict=True)


def _is_plain(statement: s.Statement) -> bool:
    if isinstance(statement, Check):
        return (failed := s.index_of(statement.failed)) is not None and failed.is_static
    if isinstance(statement, s.Compute):
        return all(isinstance(e, s.Store) and not e.target.operands for e in statement.effects)
    return isinstance(statement, s.Allocate)


def _in_a_row(run: s.Body, program: s.Program, known: Mapping[Variable, Index]) -> list[Stencil]:
    """All of them as one stencil, or else each nest that is one."""
    nests = [each for each in run if isinstance(each, s.Compute)]
    if not nests:
        return []
    if whole := _matched(run[: run.index(nests[-1]) + 1], program, known):
        return [whole]
    return list(filter(None, (_matched((each,), program, known) for each in nests)))


def _matched(
    statements: s.Body, program: s.Program, known: Mapping[Variable, Index]
) -> Stencil | None:
    try:
        return _Matcher(statements, program, known).stencil()
    except Unfit:
        return None


class _Matcher:
    def __init__(
        self, statements: s.Body, program: s.Program, known: Mapping[Variable, Index]
    ) -> None:
        self._statements, self._program = statements, program
        self._loop = statements[0] if isinstance(statements[0], s.For) else None
        self._body = self._loop.body if self._loop else statements
        require(not any(s.bodies_of(e) or isinstance(e, s.Reduce | s.Exit) for e in self._body))
        self._changed = assigned_in(statements)
        self._counters = {self._loop.axis.variable} if self._loop else set()
        self._counter: Variable | None = None
        self._stored = {e.layout.root for each in self._body for e in s.elements_written(each)}
        self._lengths, self._scalars = dict(known), dict[g.Node, g.Node]()
        self._carried = self._changed & known.keys()
        self._loads: dict[object, tuple[Variable, s.Element]] = {}
        self._arrays: dict[s.Pointer, Array] = {}
        self._steady: dict[g.Node, Variable] = {}
        #: For each pointer, the one whose array it has in the next trip.
        self._sources: dict[s.Pointer, s.Pointer] = {}
        self._alike: dict[tuple[int, int], Index] = {}
        self._needs: list[Index] = []
        self._warm_up = 0

    def stencil(self) -> Stencil:
        body = [e for each in self._body for e in self._simplified(each)]
        stages = [self._stage(each) for each in body if isinstance(each, s.Compute | s.Store)]
        require(0 < len(stages) <= _MOST_STAGES)
        # Without a time loop, an ordinary task reuses as much within a row.
        require(self._loop or any(map(_reuses_rows, stages)))
        require(any(isinstance(each, s.Compute) for each in body))
        allocations = [each for each in body if isinstance(each, s.Allocate)]
        made = {each.buffer for each in allocations}
        local = made if self._loop else made - self._used_elsewhere
        stages = _forwarded(stages, local - {*self._sources.values()})
        stages = _joined(stages) if _is_pointwise(stages) else stages
        period = self._follow_pointers(local)
        if self._sources:
            stages.append(self._renaming())
        written = dict.fromkeys(array for each in stages for array in each.values)
        used = written | dict.fromkeys(tap.array for each in stages for tap in each.taps.values())
        for array in written:
            require(not any(s.may_alias(array, other) for other in used if other is not array))
        require(all(self._is_filled(each, stages, False) for each in used if each in made))
        kept = [each for each in used if each not in local]
        require(written.keys() - local)
        if self._loop:
            trips = self._loop.axis.extent
            require(trips.variables.isdisjoint(self._changed))
            # The estimate follows such a loop trip by trip, and must know how many are left to it.
            is_followed = self._warm_up or not self._changed.isdisjoint(self._lengths)
            require(trips.is_static or not is_followed)
        escaping = tuple(each for each in allocations if each.buffer not in local)
        loads = tuple(s.Assign((each,), (element,)) for each, element in self._loads.values())
        stencil = Stencil(
            self._statements,
            self._loop,
            tuple(each for each in body if each not in escaping),
            loads,
            escaping,
            tuple(stages),
            {each: self._arrays[each] for each in used},
            tuple(
                each
                for each in kept
                if self._loop or not (each in made or self._is_filled(each, stages, True))
            ),
            tuple(each for each in kept if each in written),
            {variable: node for node, variable in self._steady.items()},
            self._counter,
            tuple(dict.fromkeys(self._needs)),
            self._warm_up,
            period,
        )
        return _flattened(stencil)

    # What holds for the inputs, and must for a call.

    def _example(self, number: Index) -> int:
        require(number.is_static and number.variables <= self._program.examples.keys())
        return int(number.evaluated(self._program.examples))

    def _need(self, *numbers: Index) -> None:
        for each in (each for each in numbers if each.range.low < 0):
            require(self._example(each) >= 0)
            self._needs.append(each)

    def _need_equal(self, a: Index, b: Index) -> None:
        self._need(a - b, b - a)

    def _canonical(self, numbers: Iterable[Index]) -> Shape:
        """Lengths that are equal along an axis share one register."""
        found = []
        for axis, each in enumerate(numbers):
            same = self._alike.setdefault((axis, self._example(each)), each) if each.atoms else each
            self._need_equal(each, same)
            found.append(same)
        return tuple(found)

    # Statements other than nests.

    def _simplified(self, statement: s.Statement) -> Iterator[s.Statement]:
        """In terms of what the first trip finds. Checks and scalars are gone."""
        rewriter = s.Rewriter(self._leaf, lambda number: number.substituted(self._lengths))
        new = rewriter.statement(statement)
        varying = {each for each in s.variables_read(new) if not isinstance(each, s.Pointer)}
        require(varying.isdisjoint(self._changed - self._counters))
        if isinstance(new, s.Compute):
            met = [e for e in new.effects if isinstance(e, Check) and self._need_to_fit(e.failed)]
            new = replace(new, effects=tuple(each for each in new.effects if each not in met))
        if isinstance(new, s.Compute | s.Store | s.Allocate):
            self._forget_overwritten(new)
            yield statement if isinstance(statement, s.Allocate) and not self._loop else new
            return
        if isinstance(new, Check):
            failed = s.index_of(new.failed)
            if failed is not None and failed.is_static:
                self._need(-failed)
            elif not self._need_to_fit(new.failed):
                self._leave_to_first_trip(new.failed)
            return
        pointers = {}
        for target, value in _assigned(new):
            number = s.index_of(value)
            if isinstance(target, s.Pointer):
                require(isinstance(value, s.Pointer) and statement is self._body[-1])
                pointers[target] = value
            elif target in self._carried:
                require(number is not None)
                self._need_equal(number or ZERO, self._lengths[target])
            else:
                require(target not in self._lengths and target not in self._scalars)
                if target in self._used_elsewhere:
                    self._leave_to_first_trip(value)
                if number is None:
                    self._scalars[target] = value
                else:
                    self._lengths[target] = number
        if pointers:
            self._sources = pointers  # type: ignore[assignment]
            yield s.Assign(tuple(pointers), tuple(pointers.values()), new.source)

    def _need_to_fit(self, failed: g.Node) -> bool:
        """Whether it tests that the counter fits a type, as it does if it does at both ends."""
        match failed:
            case g.Elementwise(op="ne", operands=(g.Elementwise(op="convert") as cast, value)):
                number, type_ = s.index_of(value), cast.type
            case _:
                return False
        if not (self._loop and number and cast.operands == (value,) and isinstance(type_, IntType)):
            return False
        counter, trips = self._loop.axis
        if counter not in number.variables or not number.affine([counter]):
            return False
        for end in (number.substituted({counter: each}) for each in (ZERO, trips - 1)):
            self._need(end - type_.min, type_.max - end)
        return True

    def _leave_to_first_trip(self, value: g.Node) -> None:
        """It must be the same in every trip."""
        has_read = any(isinstance(each, s.Element) for each in in_order([value]))
        require(self._loop and not has_read and s.variables_in([value]).isdisjoint(self._changed))
        self._warm_up = 1

    def _forget_overwritten(self, statement: s.Statement) -> None:
        """A scalar stands for the elements that it was made of, for as long as they stay."""
        for target in s.elements_written(statement):
            for variable, value in list(self._scalars.items()):
                for read in (e for e in in_order([value]) if isinstance(e, s.Element)):
                    if read.layout.root is not target.layout.root:
                        continue
                    gap = read.offset - target.offset
                    if isinstance(statement, s.Store) and (apart := self._example(gap)):
                        self._need((gap if apart > 0 else -gap) - 1)
                    else:
                        self._scalars.pop(variable, None)

    def _leaf(self, node: g.Node) -> g.Node:
        """A coefficient in an array is loaded once."""
        if not isinstance(node, s.Element) or node.operands or not node.offset.is_static:
            return self._scalars.get(node, node)
        root = node.layout.root
        if root in self._changed or any(s.may_alias(root, each) for each in self._stored):
            return node
        loaded = Variable(name=root.name, type=node.type), node
        return self._loads.setdefault((root, node.offset, node.type), loaded)[0]

    @cached_property
    def _used_elsewhere(self) -> set[Variable]:
        own = set(s.walk(self._statements))
        others = (each for each in s.walk(self._program.body) if each not in own)
        return self._program.returned.union(*map(s.variables_read, others))

    def _follow_pointers(self, local: set[s.Buffer]) -> int:
        """Gives the period. The values move instead of the pointers, so each array is updated in
        place: one in a cycle is right again after a period, and any other must be a temporary.
        """
        sources, period = self._sources, 1
        require(len({*sources.values()}) == len(sources))
        for pointer in sources:
            chain = [pointer, sources[pointer]]
            while chain[-1] in sources and chain[-1] is not pointer:
                chain.append(sources[chain[-1]])
            if chain[-1] is pointer:
                period = math.lcm(period, len(chain) - 1)
            else:
                require(chain[-1] in local)
                self._warm_up = max(self._warm_up, len(chain) - 1)
            arrays = [self._arrays[each] for each in chain if each in self._arrays]
            require(arrays and len(set(arrays)) == 1)
            self._arrays |= dict.fromkeys(chain, arrays[0])
        return period

    def _renaming(self) -> Stage:
        values, taps = dict[s.Pointer, list[Variable]](), dict[Variable, Tap]()
        for pointer, source in self._sources.items():
            type_, shape, parts = self._arrays[source]
            values[pointer] = [Variable(name=source.name, type=type_) for _ in range(parts)]
            taps |= {e: Tap(source, (0,) * len(shape), k) for k, e in enumerate(values[pointer])}
        return Stage(None, values, taps)

    def _is_filled(self, array: s.Pointer, stages: Sequence[Stage], is_whole: bool) -> bool:
        """Whether it is written before it is read."""
        shape = self._arrays[array].shape
        for stage in stages:
            if any(tap.array is array for tap in stage.taps.values()):
                break
            if array in stage.values:
                return not is_whole or stage.box == Box((ZERO,) * len(shape), shape)
        return False

    # Nests.

    def _stage(self, nest: s.Compute | s.Store) -> Stage:
        axes, stores = getattr(nest, "axes", ()), s.effects_of(nest)
        require(stores and all(isinstance(each, s.Store) for each in stores))
        targets, reads = s.elements_written(nest), s.elements_read(nest)
        places = {each: self._place(each) for each in (*targets, *reads)}
        place = places[targets[0]]
        require(all(places[each] == place for each in targets))
        order = {(each.layout.root, _part_of(each)): k for k, each in enumerate(targets)}
        parts = {root: range(self._arrays[root].parts) for root, _ in order}
        require(len(targets) == len(order) == sum(map(len, parts.values())))
        starts, ends = self._box(place, axes, [each.layout.shape for each in places])
        self._need(*(end - start - 1 for start, end in zip(starts, ends, strict=True)))

        variables: dict[Tap, Variable] = {}
        new: dict[g.Node, g.Node] = {}
        for element, own in places.items():
            gaps = [(a - b).constant for a, b in zip(own, place, strict=True)]
            offset = tuple(each for each in gaps if each is not None and abs(each) <= _FARTHEST)
            require(len(offset) == len(place))
            for start, end, by, n in zip(starts, ends, offset, element.layout.shape, strict=True):
                self._need(start + by, n - end - by)
            if element in reads:
                root = element.layout.root
                variable = Variable(name=root.name, type=element.type)
                new[element] = variables.setdefault(Tap(root, offset, _part_of(element)), variable)

        def operand(node: g.Node) -> g.Node:
            if node in new or isinstance(node, g.Constant):
                return new.get(node, node)
            read = s.variables_in([node])
            require(read.isdisjoint(self._changed) and read.isdisjoint(a.variable for a in axes))
            return self._steady.setdefault(node, Variable(name="steady", type=node.type))

        roots = computed_from(s.values_of(nest), self._counters)
        for counter in self._counters & s.variables_in(roots):
            self._counter = self._counter or Variable(name="trip", type=stored(counter))
            new[counter] = g.converted(self._counter, counter.type)
        for node in in_order(roots):
            if any(each in new for each in node.operands):
                new[node] = replace(node, operands=tuple(map(operand, node.operands)))
        return Stage(
            Box(self._canonical(starts), self._canonical(ends)),
            {each: [operand(roots[order[each, k]]) for k in own] for each, own in parts.items()},
            {variable: tap for tap, variable in variables.items()},
        )

    def _place(self, element: s.Element) -> Shape:
        """Its indices, in an array that is the whole of its buffer."""
        layout, rank = element.layout, len(element.indices)
        size = s.bytes_of(element.type)
        is_complex = isinstance(element.type, FloatType) and layout.strides[-1:] == (
            ONE * 2 * size,
        )
        dense = s.Layout.dense(layout.root, layout.shape, size * (1 + is_complex))
        require(layout == dense and not element.operands and element.part in (0, size * is_complex))
        require(0 < rank <= _MOST_AXES and all(len(e.shape) == rank for e in self._arrays.values()))
        array = Array(element.type, self._canonical(layout.shape), 1 + is_complex)
        require(self._arrays.setdefault(layout.root, array) == array)
        return tuple(each for each in element.indices if each is not None)

    def _box(self, place: Shape, axes: Sequence[s.Axis], shapes: Sequence[Shape]) -> Box:
        starts, extents, left = list(place), dict[int, Index](), dict(axes)
        for axis, at in enumerate(place):
            if own := next((each for each in left if each in at.variables), None):
                starts[axis], extents[axis] = at - own, left.pop(own)
        require(not left and all(each.is_static for each in (*starts, *extents.values())))
        # An axis that runs on through several rows is two axes again.
        for axis in reversed(range(1, len(place))):
            if axis in extents and axis - 1 not in extents and starts[axis] == ZERO:
                for length in (shape[axis] for shape in shapes):
                    if (rows := extents[axis].divided(length)) not in (None, ONE):
                        extents[axis - 1], extents[axis] = rows or ZERO, length
                        for shape in shapes:
                            self._need_equal(shape[axis], length)
                        break
        ends = (start + extents.get(axis, ONE) for axis, start in enumerate(starts))
        return Box(tuple(starts), tuple(ends))


def _part_of(element: s.Element) -> int:
    return element.part // s.bytes_of(element.type)


def _is_pointwise(stages: Sequence[Stage]) -> bool:
    return not any(any(tap.offset) for each in stages for tap in each.taps.values())


def _reuses_rows(stage: Stage) -> bool:
    rows = {(tap.array, tap.offset[:-1]) for tap in stage.taps.values()}
    return len(rows) > len({array for array, _ in rows})


def _forwarded(stages: Sequence[Stage], local: set[s.Buffer]) -> list[Stage]:
    """Joins two stages if a temporary only takes a value from one to the next, as in `+=`."""
    found = [stages[0]]
    for stage in stages[1:]:
        earlier = found[-1]
        (array, parts), *others = earlier.values.items()
        uses = [(e, v) for e in stages for v, tap in e.taps.items() if tap.array is array]
        is_only = array in local and not others and sum(array in e.values for e in stages) == 1
        if not (is_only and len(uses) == 1 and uses[0][0] is stage):
            found.append(stage)
            continue
        taps, variable = dict(stage.taps), uses[0][1]
        _, shift, part = taps.pop(variable)
        for each, tap in earlier.taps.items():
            taps[each] = tap._replace(offset=tuple(map(sum, zip(tap.offset, shift, strict=True))))
        found[-1] = Stage(stage.box, _substituted(stage, {variable: parts[part]}), taps)
    return found


def _joined(stages: Sequence[Stage]) -> list[Stage]:
    """Pointwise stages over one box are one, so that no array waits from one to the next."""
    found = [stages[0]]
    for stage in stages[1:]:
        earlier = found[-1]
        if stage.box != earlier.box:
            found.append(stage)
            continue
        variables = {tap: variable for variable, tap in earlier.taps.items()}
        leaves = {
            variable: earlier.values[tap.array][tap.part]
            if tap.array in earlier.values
            else variables.setdefault(tap, variable)
            for variable, tap in stage.taps.items()
        }
        values, simplest = {**earlier.values, **_substituted(stage, leaves)}, Simplifier()
        found[-1] = Stage(
            stage.box,
            {array: list(map(simplest, parts)) for array, parts in values.items()},
            {variable: tap for tap, variable in variables.items()},
        )
    return found


def _flattened(stencil: Stencil) -> Stencil:
    """Pointwise work on whole arrays needs no rows, whose ends would leave lanes idle."""
    shape, *others = {each.shape for each in stencil.arrays.values()}
    whole = Box((ZERO,) * len(shape), shape)
    if (
        others
        or not stencil.is_pointwise
        or any(e.box not in (None, whole) for e in stencil.stages)
    ):
        return stencil
    flat = (product(shape),)
    stages = (
        Stage(
            each.box and Box((ZERO,), flat),
            each.values,
            {variable: tap._replace(offset=(0,)) for variable, tap in each.taps.items()},
        )
        for each in stencil.stages
    )
    arrays = {array: each._replace(shape=flat) for array, each in stencil.arrays.items()}
    return replace(stencil, stages=tuple(stages), arrays=arrays)


def _substituted(stage: Stage, leaves: Mapping[Any, g.Node]) -> dict[s.Pointer, list[g.Node]]:
    new = rewrite(stage.roots, lambda node: leaves.get(node, node))
    return {array: [new[each] for each in parts] for array, parts in stage.values.items()}
