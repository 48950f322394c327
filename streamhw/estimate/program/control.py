"""Follows a program's control through one call, and says how often each statement is reached.

A *stretch* of statements assigns nothing that control reads, so its loops are counted for all its
visits at once, with no data. Most programs are one stretch. In the others, what lies between the
stretches is run on the given inputs, with a probe in the place of each stretch. A program has the
same stretches for any FCAs and fold, so one run serves every design.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.program.analysis.dependence import assigned_in
from streamhw.compiler.program.passes.cleaning import without_dead_code
from streamhw.compiler.program.passes.nests import tile
from streamhw.ir import nodes as g
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.program import run_native
from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import NO_FACTS, ONE, ZERO, Index, Variable, index, product
from streamhw.ir.program.interpret import Outcome, interpret
from streamhw.operators.scalars import BOOL, INT64, IntType
from streamhw.util.cache import digest
from streamhw.util.errors import SourceLine, ToolError
from streamhw.util.progress import working

#: A statement that is reached in more different ways than this is timed on so many of them.
_SAMPLES = 1 << 14
#: The most steps that are run: points of nests, and trips of loops at `_TRIP` points each.
MOST_STEPS, _TRIP = 4_000_000_000, 8
#: The same for the interpreter, which is tried first since it needs no compiler.
_INTERPRETED_STEPS, _INTERPRETED_TRIP = 400_000, 1000
#: 2**32 over the golden ratio. Its multiples spread evenly, and follow no period of a program's.
_GOLDEN = 2654435769
_WORD = np.dtype(np.int64)


class Visits(NamedTuple):
    """The ways in which a statement is reached: the variables in each, and how often it occurs."""

    values: Mapping[Variable, Any]
    weights: NDArray[np.float64]

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    def of(self, number: Index) -> NDArray[np.int64]:
        """Addresses and data that control does not need are taken as 0."""
        found = number.evaluated({each: self.values.get(each, 0) for each in number.variables})
        return np.broadcast_to(np.asarray(found, np.int64), self.weights.shape)

    def taken(self, which: NDArray[Any]) -> "Visits":
        values = {k: v[which] if isinstance(v, np.ndarray) else v for k, v in self.values.items()}
        return Visits(values, self.weights[which])


class Reached(NamedTuple):
    statement: Any
    visits: Visits
    #: Its own, or else that of the statement that it leads up to or stands in.
    source: SourceLine | None


class Course:
    """Of one call. `arguments` are by name, and are not changed."""

    def __init__(self, program: s.Program, arguments: Mapping[str, Any]) -> None:
        #: With tiles so wide that each is a whole row.
        self.program = program = tile(program, s.MAX_ELEMENTS)
        self.values = _integers(program, arguments)
        statements = list(s.walk(program.body))
        axes = {each.axis.variable for each in statements if isinstance(each, s.For)}
        self._deciding = set[Variable]().union(*map(_decided_by, statements)) - axes
        self._known = self._deciding | axes
        #: Whether its control reads any array, and those among the arguments that it reads.
        self.depends_on_data = False
        self.deciding_arrays: list[str] = []
        #: False if it raises or was given up at `MOST_STEPS`. Then only a part is counted.
        self.is_finished, self.error = True, ""
        #: The loops that were cut short, each with the share of its trips that stand for all.
        self.extrapolated: dict[SourceLine | None, float] = {}
        #: For each nest that filters what it stores, the share that it keeps.
        self.kept: dict[s.Statement, float] = {}
        #: The trips of loops that it may take, where it is run.
        self.most_trips = MOST_STEPS // _TRIP
        self._stretches = [Visits(self.values, np.ones(1))]
        try:
            interpret(*self._bare(replace(program, body=(), results=()), arguments))
            if any(map(self._is_open, program.body)):
                self._run(arguments)
        except tuple({check.error for check in _checks(program)}) as error:
            self.is_finished, self.error = False, f"{type(error).__name__}: {error}"
            self._stretches = [Visits({}, np.zeros(1)) for _ in self._split(program.body, None)]

    @property
    def key(self) -> str:
        """Two calls of one program with equal keys take equally long."""
        columns = (
            np.asarray(each).tolist()
            for v in self._stretches
            for each in (*v.values.values(), v[1])
        )
        return digest(repr((self.is_finished, self.error, [*columns], [*self.kept.values()])))

    def through(self, body: Sequence[Any]) -> Iterator[Reached]:
        """Each statement that is reached. `body` is the program's own, or a plan's `timed`."""
        stretches = self._split(body, self.program.source)
        for (stretch, source), visits in zip(stretches, self._stretches, strict=True):
            yield from _walk(stretch, visits, source)

    def _is_open(self, statement: Any) -> bool:
        """Whether it ends a stretch."""
        return any(
            isinstance(each, s.Loop | s.Block | s.Exit)
            or (isinstance(each, s.If) and s.index_of(each.condition) is None)
            or _is_filter(each)
            or not self._deciding.isdisjoint(s.variables_written(each))
            for each in s.walk([statement])
        )

    def _pieces(self, body: Iterable[Any]) -> Iterator[tuple[list[Any], Any]]:
        """Each stretch, and the open statement with bodies that follows it, if one does."""
        stretch: list[Any] = []
        for each in body:
            if not self._is_open(each):
                stretch.append(each)
                continue
            yield (stretch, each) if s.bodies_of(each) else ([*stretch, each], None)
            stretch = []
        yield stretch, None

    def _split(
        self, body: Iterable[Any], source: SourceLine | None
    ) -> Iterator[tuple[list[Any], SourceLine | None]]:
        for stretch, following in self._pieces(body):
            inner = (following and following.source) or source
            yield stretch, inner
            for part in s.bodies_of(following):
                yield from self._split(part, inner)

    def _run(self, arguments: Mapping[str, Any]) -> None:
        probes: list[_Probe] = []
        within: dict[Variable, list[_Probe]] = {}

        filters = {each: _Filter(each) for each in s.walk(self.program.body) if _is_filter(each)}

        def probed(body: s.Body) -> Iterator[s.Statement]:
            for stretch, following in self._pieces(body):
                inner = list(s.walk(stretch))
                read = set[Variable]().union(*map(s.variables_read, inner)) & self._known
                read -= {each.axis.variable for each in inner if isinstance(each, s.For)}
                probes.append(_Probe(v for v in read if v not in self.values and _is_whole(v)))
                yield from probes[-1].statements()
                yield from (filters[each].nest if each in filters else each for each in stretch)
                if following:
                    first = len(probes)
                    yield s.with_bodies(following, probed)
                    if isinstance(following, s.For):
                        within[following.axis.variable] = probes[first:]

        body = tuple(probed(self.program.body))
        counters: list[_Probe | _Filter] = [*probes, *filters.values()]
        results = tuple(result for each in counters for result in each.results())
        program = _needed(replace(self.program, body=body, results=results, preconditions=()))
        start = tuple(statement for each in counters for statement in each.start())
        program, arguments = self._bare(program, arguments)
        arrays = program.arguments.items()
        self.depends_on_data = any(map(s.elements_read, s.walk(program.body)))
        self.deciding_arrays = [name for name, each in arrays if isinstance(each, s.ArrayData)]

        def attempt(run: Callable[..., Outcome], most: int, trip: int, cuts: bool) -> None:
            limit = _Limit(program, start, most, trip, within if cuts else ())
            found = iter(run(limit.program, arguments).results)
            self._stretches = [
                each.visits(self.values, next(found), next(found)) for each in probes
            ]
            self.kept = {each: next(found) / max(1, next(found)) for each in filters}
            self.is_finished, self.most_trips = next(found) <= most, most // trip
            for loop, done, trips in zip(limit.cut, found, found, strict=False):
                if 0 < done < trips and self.is_finished:
                    self.extrapolated[loop.source] = done / trips
                    for place in map(probes.index, within[loop.axis.variable]):
                        self._stretches[place].weights[:] *= trips / done

        attempt(interpret, _INTERPRETED_STEPS, _INTERPRETED_TRIP, cuts=False)
        if not self.is_finished:
            try:
                with working(f"Following {program.name} on its inputs"):
                    attempt(run_native, MOST_STEPS, _TRIP, cuts=True)
            except (ToolError, Unsupported):
                attempt(interpret, 100 * _INTERPRETED_STEPS, _INTERPRETED_TRIP, cuts=True)

    def _bare(
        self, program: s.Program, arguments: Mapping[str, Any]
    ) -> tuple[s.Program, dict[str, Any]]:
        """With only the lengths of the arrays that it does not use, so that they are not copied."""
        used, kept, given = _accessed(program.body), dict[str, s.Data](), dict(arguments)
        for name, data in program.arguments.items():
            if isinstance(data, s.ScalarData) or data.layout.root in used:
                kept[name] = data
                continue
            for axis, length in enumerate(data.layout.shape):
                if isinstance(variable := length.atom, Variable):
                    key = f"{name}.shape[{axis}]"
                    kept[key], given[key] = _scalar(variable), self.values[variable]
        return replace(program, arguments=kept), {name: given[name] for name in kept}


def _integers(program: s.Program, arguments: Mapping[str, Any]) -> dict[Variable, int]:
    """The lengths and integers among them. It reads no array."""
    found: dict[Any, int] = {}
    for name, data in program.arguments.items():
        if isinstance(data, s.ArrayData):
            atoms = (each.atom for each in data.layout.shape)
            found.update(zip(atoms, map(int, arguments[name].shape), strict=True))
        elif data.dtype.kind in "biu":
            found[data.parts[0]] = int(arguments[name])
    return {key: value for key, value in found.items() if isinstance(key, Variable)}


def _checks(program: s.Program) -> Iterator[Check]:
    effects = (effect for each in s.walk(program.body) for effect in s.effects_of(each))
    return (each for each in (*program.preconditions, *effects) if isinstance(each, Check))


def _is_whole(variable: Variable) -> bool:
    return isinstance(variable.type, IntType) and not isinstance(variable, s.Pointer)


def _is_filter(statement: Any) -> bool:
    """Whether some stores' guards may be false. Beside a check they only keep it in bounds."""
    if not (isinstance(statement, s.Compute) and statement.axes and _guards(statement)):
        return False
    is_checked = any(isinstance(each, Check) for each in statement.effects)
    return bool(s.variables_written(statement)) or not is_checked


def _guards(nest: s.Compute) -> list[g.Node]:
    guards = (each.guard for each in s.elements_written(nest))
    return [each for each in guards if each and s.index_of(each) != ONE]


def _decided_by(statement: s.Statement) -> set[Variable]:
    if isinstance(statement, s.If):
        return set(truth.variables) if (truth := s.index_of(statement.condition)) else set()
    axes = [statement.axis] if isinstance(statement, s.For) else getattr(statement, "axes", ())
    return set[Variable]().union(*(axis.extent.variables for axis in axes))


# Within a stretch.


def _walk(body: Sequence[Any], visits: Visits, source: SourceLine | None) -> Iterator[Reached]:
    if not visits.total:
        return
    for place, each in enumerate(body):
        line = next(filter(None, (getattr(e, "source", None) for e in body[place:])), source)
        yield Reached(each, visits, line)
        if isinstance(each, s.For):
            yield from _walk(each.body, _trips(each, visits), line)
        elif isinstance(each, s.If):
            truth = s.index_of(each.condition)
            assert truth is not None
            is_true = visits.of(truth) != 0
            yield from _walk(each.then, visits.taken(is_true), line)
            yield from _walk(each.otherwise, visits.taken(~is_true), line)


def _trips(loop: s.For, visits: Visits) -> Visits:
    counter, extents = loop.axis.variable, np.maximum(visits.of(loop.axis.extent), 0)
    shares = visits.weights * extents
    if not any(counter in s.variables_read(each) for each in s.walk(loop.body)):
        return Visits(visits.values, shares).taken(extents > 0)
    if extents.sum(dtype=float) <= _SAMPLES:
        which = np.repeat(np.arange(len(extents)), extents)
        trips = np.arange(len(which)) - (np.cumsum(extents) - extents)[which]
        weights = visits.weights[which]
    else:
        # One from each equal part of all the trips.
        ends, parts = np.cumsum(shares), np.arange(_SAMPLES)
        places = (parts + np.random.default_rng(0).random(_SAMPLES)) * (ends[-1] / _SAMPLES)
        which = np.searchsorted(ends, places, "right")
        trips = ((places - (ends - shares)[which]) / visits.weights[which]).astype(np.int64)
        trips, weights = trips.clip(0, extents[which] - 1), np.full(_SAMPLES, ends[-1] / _SAMPLES)
    return Visits({**visits.taken(which).values, counter: trips}, weights)


# Between the stretches.


def _scalar(variable: Variable) -> s.ScalarData:
    return s.ScalarData(_WORD, (s.value_of(index(variable)),), True)


def _set(variable: Variable, number: Index) -> s.Assign:
    assert isinstance(variable.type, IntType)
    return s.Assign((variable,), (s.value_of(number, variable.type),))


def _below(number: Index, limit: Index | int) -> Any:
    return s.value_of(NO_FACTS.negative(number - limit), BOOL)


class _Probe:
    """Counts its visits, and keeps the variables of some in a table, by reservoir sampling."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._variables = sorted(variables, key=lambda each: each.serial)
        self._count = Variable(name="visits", low=ZERO, high=index(1 << 31))
        self._buffer = s.Buffer(name="samples")
        rows = _SAMPLES if self._variables else 1
        self._table = s.Layout.dense(self._buffer, map(index, (rows, len(self._variables))), 8)

    def start(self) -> Iterator[s.Statement]:
        yield _set(self._count, ZERO)
        yield s.Allocate(self._buffer, product(self._table.shape) * 8 + 8)

    def statements(self) -> Iterator[s.Statement]:
        visits, row = index(self._count), Variable(name="row")
        if self._variables:
            # A variable of its own, since the terms of its product would overflow.
            chance, turns = Variable(name="chance"), visits * _GOLDEN
            yield _set(chance, turns - NO_FACTS.floordiv(turns, 1 << 32) * (1 << 32))
            later = NO_FACTS.floordiv((visits + 1) * chance, 1 << 32)
            yield _set(row, later + NO_FACTS.negative(visits - _SAMPLES) * (visits - later))
        for column, variable in enumerate(self._variables):
            operands = _below(index(row), _SAMPLES), row
            cell = s.Element(
                type=INT64, layout=self._table, indices=(None, index(column)), operands=operands
            )
            yield s.Store(cell, s.value_of(index(variable)))
        yield _set(self._count, visits + 1)

    def results(self) -> tuple[s.Data, s.Data]:
        return _scalar(self._count), s.ArrayData(_WORD, self._table)

    def visits(self, values: Mapping[Variable, int], total: int, table: NDArray[Any]) -> Visits:
        if not (total and self._variables):
            return Visits(values, np.full(1, float(total)))
        rows, counts = np.unique(table[:total], axis=0, return_counts=True)
        columns = dict(zip(self._variables, rows.T, strict=True))
        return Visits({**values, **columns}, counts * (total / counts.sum()))


class _Filter:
    """A nest that also counts its guards: those that are true, and all."""

    def __init__(self, nest: Any) -> None:
        self._counts = kept, seen = Variable(name="kept"), Variable(name="seen")
        guards, total = _guards(nest), cast(g.Node, kept)
        for guard in guards:
            total = g.apply("add", INT64, total, g.converted(guard, INT64))
        counting = s.Assign((kept, seen), (total, s.value_of(index(seen) + len(guards))))
        self.nest = replace(nest, effects=(*nest.effects, counting))

    def start(self) -> Iterator[s.Statement]:
        return (_set(each, ZERO) for each in self._counts)

    def results(self) -> Iterator[s.Data]:
        return map(_scalar, self._counts)


def _accessed(body: s.Body) -> set[s.Buffer]:
    elements = (
        e for each in s.walk(body) for e in s.elements_read(each) + s.elements_written(each)
    )
    return {buffer for each in elements for buffer in each.layout.root.buffers}


def _needed(program: s.Program) -> s.Program:
    """What the probes depend on, with those checks that could guard it."""

    def checking(body: s.Body, memory: set[s.Buffer], live: set[Variable]) -> Iterator[Any]:
        def is_kept(effect: s.Effect) -> bool:
            if not isinstance(effect, Check):
                return True
            read = {each for each in s.variables_read(effect) if not isinstance(each, s.Pointer)}
            unknown = (each for each in read - live if not (each.is_argument or each.sweeps))
            return _accessed((effect,)) <= memory and all(map(_is_whole, unknown))

        for each in body:
            if isinstance(each, s.Compute):
                yield replace(each, effects=tuple(filter(is_kept, each.effects)))
            elif isinstance(each, s.Reduce):
                yield replace(each, checks=tuple(filter(is_kept, each.checks)))
            elif not isinstance(each, Check) or is_kept(each):
                yield s.with_bodies(each, lambda inner: checking(inner, memory, live))

    memory, live = set[s.Buffer](), set[Variable]()
    while True:
        body = tuple(checking(program.body, memory, live))
        needed = without_dead_code(replace(program, body=body), keeps_arguments=False)
        if (found := (_accessed(needed.body), assigned_in(needed.body))) == (memory, live):
            return needed
        memory, live = found


class _Limit:
    """A program that ends after so many steps. Halfway, its outermost `cuttable` loops end early.

    Its further results are the steps, and for each such loop the trips that ran and that were due.
    """

    def __init__(
        self, program: s.Program, start: s.Body, most: int, trip: int, cuttable: Iterable[Variable]
    ) -> None:
        self._most, self._trip, self._cuttable = most, trip, set(cuttable)
        self._steps, self._end = Variable(name="steps"), s.Label("end")
        self.cut: list[s.For] = []
        self._counts = [self._steps]
        body = s.Block(self._end, tuple(self._body(program.body, is_outermost=True)))
        zeros = (_set(each, ZERO) for each in self._counts)
        results = (*program.results, *map(_scalar, self._counts))
        self.program = replace(program, body=(*start, *zeros, body), results=results)

    def _spend(self, steps: Index | int) -> Iterator[s.Statement]:
        yield _set(self._steps, index(self._steps) + steps)
        yield s.If(_below(index(self._most), index(self._steps)), (s.Exit(self._end),))

    def _body(self, body: s.Body, is_outermost: bool = False) -> Iterator[s.Statement]:
        for each in body:
            if isinstance(each, s.Nest):
                points = product(axis.extent for axis in each.axes)
                # The interpreter takes a carried value through the points one by one.
                is_serial = isinstance(each, s.Compute) and s.variables_written(each)
                yield from (*self._spend(points * (self._trip // 4 if is_serial else 1)), each)
            elif isinstance(each, s.For | s.Loop):
                loop = replace(each, body=(*self._spend(self._trip), *self._body(each.body)))
                is_cut = isinstance(loop, s.For) and loop.axis.variable in self._cuttable
                yield from self._cut(loop) if is_cut and is_outermost else [loop]  # type: ignore[arg-type]
            else:
                yield s.with_bodies(each, lambda inner: self._body(inner, is_outermost))

    def _cut(self, loop: s.For) -> Iterator[s.Statement]:
        done, due, label = Variable(name="done"), Variable(name="due"), s.Label("cut")
        self.cut.append(loop)
        self._counts += [done, due]
        leave = (_set(done, index(loop.axis.variable) + 1), s.Exit(label))
        is_late = _below(index(self._most // 2), index(self._steps))
        yield _set(due, loop.axis.extent)
        yield s.Block(label, (replace(loop, body=(*loop.body, s.If(is_late, leave))),))
