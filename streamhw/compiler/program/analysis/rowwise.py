"""Finds row-wise work: nests over the same rows, which reduce each and use the result on that row.

Softmax and layer normalisation are such. The nests become one graph, whose values differ from
*point* to point or only from *row* to row. It is cut into `Stage`s at its reductions.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from streamhw.compiler.program.analysis.arithmetic import computed_from
from streamhw.compiler.program.analysis.dependence import facts_after, facts_within, first_facts
from streamhw.compiler.program.analysis.matching import Unfit, require
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order, rewrite
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, index, product
from streamhw.ir.simplify import Simplifier
from streamhw.operators.scalars import FloatType, ScalarType

_MOST_NESTS, _MOST_TOTALS, _MOST_ARRAYS = 32, 8, 10
#: The indices of a point, where a value depends on them.
ROW, COLUMN = (Variable(name=name, low=ZERO, high=index(s.MAX_BYTES)) for name in ("row", "column"))
Kind = Literal["point", "row", "column"]


class Array(NamedTuple):
    """Elements end to end in memory: one for each point, for each row or for each column."""

    kind: Kind
    root: s.Pointer
    offset: Index
    type: ScalarType
    #: Of that type, in each element: 2 if it is complex.
    parts: int

    @property
    def element_bytes(self) -> int:
        return s.bytes_of(self.type) * self.parts


class Total(NamedTuple):
    """A reduction along each row."""

    op: str
    term: g.Node


@dataclass(eq=False)
class Stage:
    """Work for each point, or for each row. It takes some nodes of the graph, and gives others."""

    is_per_point: bool
    #: The index that it counts for itself.
    position: Variable
    #: The parts of each array.
    reads: dict[Array, Sequence[Variable]] = field(default_factory=dict)
    writes: dict[Array, Sequence[g.Node]] = field(default_factory=dict)
    totals: dict[Variable, Total] = field(default_factory=dict)
    taken: list[g.Node] = field(default_factory=list)
    given: list[g.Node] = field(default_factory=list)


class Channel(NamedTuple):
    """A FIFO. From points to rows it carries the totals."""

    source: Stage
    sink: Stage
    values: tuple[g.Node, ...]

    @property
    def is_per_point(self) -> bool:
        return self.source.is_per_point and self.sink.is_per_point

    @property
    def has_totals(self) -> bool:
        return self.source.is_per_point and not self.sink.is_per_point


@dataclass(frozen=True, eq=False)
class RowWork:
    #: A run of statements: its nests, and others among them, which may go first.
    statements: s.Body
    nests: tuple[s.Nest, ...]
    #: So many of them have a step for each point.
    passes: int
    rows: Index
    length: Index
    #: The scalars in memory that it reads.
    loads: s.Body
    #: The nodes that are the same at every point, each with its register.
    steady: Mapping[g.Node, Variable]
    stages: tuple[Stage, ...]
    channels: tuple[Channel, ...]

    @cached_property
    def read(self) -> list[Array]:
        return [array for each in self.stages for array in each.reads]

    @cached_property
    def written(self) -> list[Array]:
        return [array for each in self.stages for array in each.writes]

    def count_of(self, array: Array) -> Index:
        return {"point": self.rows * self.length, "row": self.rows, "column": self.length}[
            array.kind
        ]


@lru_cache(maxsize=8)
def row_work_of(program: s.Program) -> tuple[RowWork, ...]:
    readers: dict[s.Buffer, set[s.Statement | None]] = defaultdict(set)
    for each in s.walk(program.body):
        for buffer in (b for read in s.elements_read(each) for b in read.layout.root.buffers):
            readers[buffer].add(each)
    for pointer in (each for each in program.returned if isinstance(each, s.Pointer)):
        for buffer in pointer.buffers:
            readers[buffer].add(None)
    return tuple(_found(program.body, first_facts(program), readers))


def _found(
    body: s.Body, facts: Facts, readers: Mapping[s.Buffer, set[s.Statement | None]]
) -> Iterator[RowWork]:
    known = [facts]
    for each in body:
        known.append(facts_after(each, known[-1]))
    free = 0
    for place, each in enumerate(body):
        for inner, own in zip(s.bodies_of(each), facts_within(each, known[place]), strict=False):
            yield from _found(inner, own, readers)
        if place < free or not isinstance(each, s.Reduce):
            continue
        places, graph = _grown(body, place, free, known)
        if graph and places[1:]:
            nests = {body[k] for k in places}
            used = {buffer for buffer, own in readers.items() if own - nests}
            if work := graph.staged(body[places[0] : places[-1] + 1], used):
                yield work
                free = places[-1] + 1


def _grown(
    body: s.Body, seed: int, free: int, known: Sequence[Facts]
) -> tuple[list[int], "_Graph | None"]:
    """The places of the nests that can join a reduction, from `free` on, and their graph."""

    def graph_of(places: list[int]) -> _Graph | None:
        try:
            return _Graph(body[seed], [body[k] for k in places], known[places[-1]])
        except Unfit:
            return None

    places, passed = [seed], list[int]()
    if not (graph := graph_of(places)):
        return places, None
    for place in range(seed + 1, len(body)):
        own = [body[k] for k in places]
        if _shares(body[place], own) and (larger := graph_of([*places, place])):
            places, graph = [*places, place], larger
        elif _may_go_first(body[place], own):
            passed.append(place)
        else:
            break
    passed = [each for each in passed if each < places[-1]]
    for place in reversed(range(free, seed)):
        statement, own = body[place], [body[k] for k in places]
        is_movable = all(_may_go_first(body[k], [statement]) for k in passed)
        if is_movable and _shares(statement, own) and (larger := graph_of([place, *places])):
            places, graph = [place, *places], larger
        elif _may_go_first(statement, []) and len(passed) < 4 * _MOST_NESTS:
            passed.append(place)
        else:
            break
    return places, graph


def _roots(elements: Sequence[s.Element]) -> set[s.Pointer]:
    return {each.layout.root for each in elements}


def _accessed(statement: s.Statement) -> set[s.Pointer]:
    return _roots([*s.elements_read(statement), *s.elements_written(statement)])


def _shares(statement: s.Statement, nests: Sequence[s.Statement]) -> bool:
    return any(_accessed(statement) & _accessed(each) for each in nests)


def _may_go_first(statement: s.Statement, nests: Sequence[s.Statement]) -> bool:
    """Nothing moves that the estimate follows in order: an integer, or a store with a guard."""
    targets = s.elements_written(statement)
    if isinstance(statement, s.Nest):
        if s.variables_written(statement) or any(each.operands for each in targets):
            return False
    elif isinstance(statement, s.Assign):
        read = set[Variable]().union(*map(s.variables_read, nests))
        if any(e in read or not isinstance(e.type, FloatType) for e in statement.targets):
            return False
    elif not isinstance(statement, s.Allocate | Check):
        return False
    return not any(
        s.may_alias(written, other)
        for nest in nests
        for writer, user in ((statement, nest), (nest, statement))
        for written in _roots(s.elements_written(writer))
        for other in _accessed(user)
    )


def _equalities(facts: Facts) -> dict[Variable, Index]:
    """Each variable that is known to equal something older. Products of lengths then compare."""
    same: dict[Variable, Index] = {}
    for fact in (each for each in facts.known if -each in facts.known):
        fact = fact.substituted(same)
        if fact.atoms and isinstance(newest := fact.atoms[-1], Variable):
            slope, rest = fact.split(newest)
            if slope.constant in (1, -1) and newest not in rest.variables:
                new = {newest: -rest * slope}
                same = {variable: each.substituted(new) for variable, each in same.items()} | new
    return same


class _Graph:
    """What the nests leave in each array, in terms of what they find there."""

    def __init__(self, seed: s.Statement, nests: Sequence[s.Statement], facts: Facts) -> None:
        assert isinstance(seed, s.Reduce)
        require(seed.kept and len(seed.reduced) == 1 and len(nests) <= _MOST_NESTS)
        self._rows, self._length = product(e.extent for e in seed.kept), seed.reduced[0].extent
        require(self._length != ONE)
        self._same, self._simplest = _equalities(facts), Simplifier()
        self._inputs: dict[Array, list[Variable]] = {}
        self._loads: dict[tuple[s.Pointer, Index, ScalarType], tuple[Variable, s.Element]] = {}
        self._totals: dict[Total, Variable] = {}
        self._contents: dict[Array, list[g.Node]] = {}
        self._nests: list[s.Nest] = []
        self._passes = 0
        for each in nests:
            self._add(each)
        used = [*self._inputs, *self._contents]
        for array in self._contents:
            others = [*(e.root for e in used if e != array), *(root for root, _, _ in self._loads)]
            require(not any(s.may_alias(array.root, each) for each in others))
        require(len(self._totals) <= _MOST_TOTALS and len(self._inputs) <= _MOST_ARRAYS)

    def _is_equal(self, a: Index, b: Index) -> bool:
        return (a - b).substituted(self._same) == ZERO

    def _add(self, nest: s.Statement) -> None:
        if not isinstance(nest, s.Nest):
            raise Unfit
        effects = s.effects_of(nest)
        require(all(isinstance(each, s.Store) for each in effects))
        require(not s.variables_written(nest) and not getattr(nest, "grouping", ""))
        targets, reads = s.elements_written(nest), s.elements_read(nest)
        require(targets and not any(each.operands for each in (*targets, *reads)))
        for kind, places, positions in self._readings(nest):
            arrays = {each: self._array(each, nest, places) for each in (*targets, *reads)}
            if all((array := arrays[each]) and array.kind == kind for each in targets):
                self._take(nest, arrays, positions)
                self._passes += "point" in places
                return
        raise Unfit

    def _readings(
        self, nest: s.Nest
    ) -> Iterator[tuple[Kind, dict[Kind, Index], dict[Variable, Variable]]]:
        """Each way to take its axes: what it writes, its place in each kind, and its indices."""

        def flat(axes: Sequence[s.Axis]) -> Index:
            place = ZERO
            for variable, extent in axes:
                place = place * extent + variable
            return place

        def is_count(axes: Sequence[s.Axis], count: Index) -> bool:
            return self._is_equal(product(each.extent for each in axes), count)

        def named(axes: Sequence[s.Axis]) -> dict[Variable, Variable]:
            return {axes[0].variable: ROW} if len(axes) == 1 else {}

        is_total = isinstance(nest, s.Reduce)
        if isinstance(nest, s.Reduce):
            require(len(nest.reduced) == 1)
        for along in nest.axes[-1:] if is_total else nest.axes[::-1]:
            outer = [each for each in nest.axes if each is not along]
            if is_count([along], self._length) and is_count(outer, self._rows):
                row, column = flat(outer), index(along.variable)
                yield (
                    "row" if is_total else "point",
                    {"point": row * self._length + column, "row": row, "column": column},
                    named(outer) | {along.variable: COLUMN},
                )
        if not is_total and is_count(nest.axes, self._rows):
            yield "row", {"row": flat(nest.axes)}, named(nest.axes)
        if not is_total and is_count(nest.axes, self._rows * self._length):
            yield "point", {"point": flat(nest.axes)}, {}

    def _array(
        self, element: s.Element, nest: s.Nest, places: Mapping[Kind, Index]
    ) -> Array | None:
        size, axes = s.bytes_of(element.type), [each.variable for each in nest.axes]
        for kind, place in places.items():
            for parts in (each for each in (1, 2) if element.part in range(0, each * size, size)):
                offset = (element.offset - element.part - place * size * parts).substituted(
                    self._same
                )
                if offset.variables.isdisjoint(axes):
                    return Array(kind, element.layout.root, offset, element.type, parts)
        return None

    def _take(
        self,
        nest: s.Nest,
        arrays: Mapping[s.Element, Array | None],
        positions: Mapping[Variable, Variable],
    ) -> None:
        axes = {each.variable for each in nest.axes}

        def rule(node: g.Node) -> g.Node:
            if isinstance(node, Variable) and node in axes:
                require(node in positions)
                return positions[node]
            if not isinstance(node, s.Element):
                return node
            if array := arrays[node]:
                return self._parts_of(array)[node.part // s.bytes_of(node.type)]
            require(node.offset.variables.isdisjoint(axes))
            loaded = Variable(name=node.layout.root.name, type=node.type), node
            return self._loads.setdefault((node.layout.root, node.offset, node.type), loaded)[0]

        roots = computed_from(s.values_of(nest), axes)
        new = rewrite(roots, rule)
        values = [self._simplest.all_of([new[each]])[new[each]] for each in roots]
        if isinstance(nest, s.Reduce):
            values = [
                self._totals.setdefault(Total(nest.op, e), Variable(name=nest.op, type=e.type))
                for e in values
            ]
        stored: dict[Array, dict[int, g.Node]] = defaultdict(dict)
        for target, value in zip(s.elements_written(nest), values, strict=True):
            array = arrays[target]
            assert array
            stored[array][target.part] = value
        require(all(len(parts) == array.parts for array, parts in stored.items()))
        self._contents |= {array: [own[k] for k in sorted(own)] for array, own in stored.items()}
        self._nests.append(nest)

    def _parts_of(self, array: Array) -> Sequence[g.Node]:
        new = [Variable(name=array.root.name, type=array.type) for _ in range(array.parts)]
        return self._contents.get(array) or self._inputs.setdefault(array, new)

    def staged(self, statements: s.Body, used_elsewhere: set[s.Buffer]) -> RowWork | None:
        found = [*(each.root for each in self._inputs), *(root for root, _, _ in self._loads)]
        live = used_elsewhere.union(*(each.buffers for each in found))
        results = {
            array: parts
            for array, parts in self._contents.items()
            if any(each.is_argument or each in live for each in array.root.buffers)
        }
        cut = _Cut(
            self._inputs, {variable: each for each, variable in self._totals.items()}, results
        )
        # Whole elements are fetched, so what lies between those that are used must be theirs too.
        is_packed = all(
            each in cut.homes for e in cut.stages for p in e.reads.values() for each in p
        )
        if not (is_packed and any(each.totals for each in cut.stages)):
            return None
        loads = tuple(s.Assign((each,), (element,)) for each, element in self._loads.values())
        shape = self._passes, self._rows, self._length
        return RowWork(
            statements, (*self._nests,), *shape, loads, cut.steady, cut.stages, cut.channels
        )


class _Cut:
    """Stages for rows and for points take turns, with even and odd numbers.

    A value is worked out in the first that needs it, and then passed from stage to stage. Results
    leave from the last ones, so that an array which is updated in place has been read by then.
    """

    def __init__(
        self,
        inputs: Mapping[Array, Sequence[Variable]],
        totals: Mapping[Variable, Total],
        results: Mapping[Array, Sequence[g.Node]],
    ) -> None:
        self._arrays = {part: array for array, parts in inputs.items() for part in parts}
        self._inputs, self._totals = inputs, totals
        self._per_point: set[g.Node] = {COLUMN}
        self._per_point.update(e for e, array in self._arrays.items() if array.kind != "row")
        self._varying: set[g.Node] = {ROW, COLUMN, *self._arrays, *totals}
        #: For each node, the reductions that it must wait for one after another.
        self._depths: dict[g.Node, int] = {}
        self._measure([part for parts in results.values() for part in parts])

        needed = [each for each in self._depths if each in totals]
        points = (e for array, parts in results.items() if array.kind == "point" for e in parts)
        last = max(
            [0, *(self._depths[e] - 1 for e in needed), *map(self._depths.__getitem__, points)]
        )
        self._stages = [Stage(bool(k % 2), COLUMN if k % 2 else ROW) for k in range(2 * last + 3)]
        self._carried: dict[tuple[int, int], list[g.Node]] = defaultdict(list)
        self.homes: dict[g.Node, int] = {}
        self.steady: dict[g.Node, Variable] = {}
        for each in needed:
            assert isinstance(each, Variable)
            self.homes[each] = number = 2 * self._depths[each]
            self._stages[number - 1].totals[each] = totals[each]
            self._stages[number].taken.append(each)
            self._carried[number - 1, number].append(each)
        for array, parts in results.items():
            self._stages[2 * last + 1 + (array.kind == "row")].writes[array] = parts
        for number, stage in enumerate(self._stages):
            terms = (each.term for each in stage.totals.values())
            for root in (*terms, *(part for parts in stage.writes.values() for part in parts)):
                self._give(root, number)
        self.stages = tuple(each for each in self._stages if each.given)
        self.channels = tuple(
            Channel(self._stages[source], self._stages[sink], tuple(values))
            for (source, sink), values in sorted(self._carried.items())
        )

    def _measure(self, roots: Sequence[g.Node]) -> None:
        for node in (each for each in in_order(roots) if each not in self._depths):
            if isinstance(node, Variable) and node in self._totals:
                self._measure([term := self._totals[node].term])
                self._depths[node] = self._depths[term] + 1
                continue
            self._depths[node] = max((self._depths[each] for each in node.operands), default=0)
            for kind in (self._varying, self._per_point):
                if not kind.isdisjoint(node.operands):
                    kind.add(node)

    def _give(self, root: g.Node, number: int) -> None:
        """Makes it one of that stage's outputs."""
        if root not in (given := self._stages[number].given):
            given.append(root)
            self._bring(root, number)

    def _bring(self, root: g.Node, number: int) -> None:
        stage, pending = self._stages[number], [root]
        while pending:
            node = pending.pop()
            if node in stage.taken or self.homes.get(node) == number:
                continue
            if node not in self._varying:
                if not isinstance(node, g.Constant):
                    self.steady.setdefault(node, Variable(name="steady", type=node.type))
            elif node is stage.position:
                stage.taken.append(node)
            elif stage.is_per_point and node not in self._per_point:
                self._pass_on(node, number - 1, number)
            elif node in self.homes:
                self._pass_on(node, number - 2, number)
            elif isinstance(node, Variable):
                self._read(node, number)
            else:
                self.homes[node] = number
                pending += node.operands

    def _pass_on(self, node: g.Node, source: int, sink: int) -> None:
        self._give(node, source)
        self._carried[source, sink].append(node)
        self._stages[sink].taken.append(node)

    def _read(self, part: Variable, number: int) -> None:
        """All the parts of an element come where the first is needed."""
        array = self._arrays[part]
        self.homes[part] = first = next(
            (k for k, each in enumerate(self._stages) if array in each.reads), number
        )
        self._stages[first].reads[array] = self._inputs[array]
        self._stages[first].taken.append(part)
        if first != number:
            self._pass_on(part, number - 2, number)


def graph_of(
    stage: Stage, steady: Mapping[g.Node, Variable]
) -> tuple[list[g.Node], dict[Variable, g.Node]]:
    """What it gives, over a variable for each node that it takes; and those nodes."""
    items = {
        stage.position if node is stage.position else Variable(name="item", type=node.type): node
        for node in stage.taken
    }
    new: dict[g.Node, g.Node] = {**steady, **{node: each for each, node in items.items()}}
    for node in (each for each in in_order(stage.given) if each not in new):
        new[node] = replace(node, operands=tuple(new[each] for each in node.operands))
    return [new[each] for each in stage.given], items
