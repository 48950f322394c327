"""Finds whether a program's work is independent along the first axis of its large arrays.

Each statement that touches a *cut* array must have a *row axis* `i`, reach every cut array at row
`i + c`, and use `i` for nothing else. A call on a slice of the rows then does a slice of each such
statement, and all the other work again. Near a slice's ends some rows lack a neighbour's work, so
they differ from the whole call's. `Margins` follow those rows from statement to statement.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from streamhw.compiler.pieces import host_can_merge
from streamhw.compiler.program.analysis.dependence import assigned_in, exposed_in, is_left
from streamhw.compiler.program.passes.overwriting import overwritten
from streamhw.ir.graph import Check, in_order
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, index, product
from streamhw.ir.program.transfers import Margins, RowCut, Transfers
from streamhw.util.errors import SourceLine

#: The largest arguments, whose rows are tried in turn.
_MOST_TRIES = 8
#: Rough times, as the bytes that a fast link moves meanwhile: to start a statement, for a point
#: of a nest, and for one that waits for the point before.
_START, _POINT, _SERIAL_POINT = 8192, 8, 256
#: Stands for the trips of a `while` loop.
_ENDLESS = index(1 << 31)
#: Margins that still grow after so many trips of a loop never stop.
_SETTLING_TRIPS = 4
_OTHER_BITS = "has a total whose bits would change"


class _Obstacle(Exception):
    def __init__(self, source: SourceLine | None, what: str) -> None:
        super().__init__(f"{source.short if source else 'it'} {what}")


def with_transfers(program: s.Program) -> s.Program:
    arrays = [d.layout for d in program.arguments.values() if isinstance(d, s.ArrayData)]
    examples = program.examples
    sizes = {each.root: _example(product(each.shape), examples) for each in arrays if each.shape}
    cut, obstacles, accesses = None, [], _Accesses()
    for seed in sorted(sizes, key=lambda root: -sizes[root])[:_MOST_TRIES]:
        try:
            cut = _Cutter(program, accesses, seed).cut()
            break
        except _Obstacle as obstacle:
            obstacles.append(str(obstacle))
    why = "" if cut else next(iter(obstacles), "it takes no array")
    written = overwritten(program)
    unsent = tuple(
        name
        for name, data in program.arguments.items()
        if name in written and isinstance(data, s.ArrayData)
        if not _example(written[name] - product(data.layout.shape) * data.dtype.itemsize, examples)
    )
    return replace(program, transfers=Transfers(written, unsent, cut, why))


def uncut_if_grouped(program: s.Program) -> s.Program:
    """A matrix product adds its groups of terms in turn. Any later pass may make a total one."""
    cut = program.transfers.cut
    if not (cut and cut.is_tree):
        return program
    rows = {counter_of(program.arguments[name]) for name in cut.arguments}
    for each in (e for e in s.walk(program.body) if isinstance(e, s.Reduce) and e.grouping):
        is_over_rows = any(axis.extent.variables & rows for axis in each.reduced)
        if is_over_rows and order_matters(each.op, each.terms[0].type):
            why = str(_Obstacle(each.source, _OTHER_BITS))
            return replace(program, transfers=replace(program.transfers, cut=None, obstacle=why))
    return program


def counter_of(data: s.Data) -> Any:
    """The variable that is less in a piece, for an argument that is cut."""
    return data.layout.shape[0].atom if isinstance(data, s.ArrayData) else data.parts[0]


def _example(number: Index, values: Mapping[Variable, int]) -> int:
    return int(number.evaluated(dict.fromkeys(number.variables, 1) | dict(values)))


class _Accesses:
    """Of a statement and those within it."""

    def __init__(self) -> None:
        self.read, self.written = cache(self._read), cache(self._written)

    def _read(self, statement: s.Statement) -> list[s.Element]:
        inner = (e for body in s.bodies_of(statement) for each in body for e in self.read(each))
        return [*s.elements_read(statement), *inner]

    def _written(self, statement: s.Statement) -> list[s.Element]:
        inner = (e for body in s.bodies_of(statement) for each in body for e in self.written(each))
        return [*s.elements_written(statement), *inner]

    def of(self, statement: s.Statement) -> list[s.Element]:
        return self.read(statement) + self.written(statement)


class _Cutter:
    def __init__(self, program: s.Program, accesses: _Accesses, seed: s.Pointer) -> None:
        self._program, self._accesses = program, accesses
        arrays = {n: d for n, d in program.arguments.items() if isinstance(d, s.ArrayData)}
        self._names = {data.layout.root: name for name, data in arrays.items()}
        self._layouts = {data.layout.root: data.layout for data in arrays.values()}
        self._uses = Counter[s.Pointer](
            b for each in program.body for e in accesses.of(each) for b in e.layout.root.buffers
        )
        written = (e for each in program.body for e in accesses.written(each))
        self._updated = {b for e in written for b in e.layout.root.buffers if b in self._names}
        self._cut: set[s.Pointer] = {seed, *self._updated}
        self._row_bytes = {root: e.strides[0] for root, e in self._layouts.items() if e.shape}
        self._margins: dict[s.Pointer, Margins] = {}
        #: The reductions over the rows, by their targets.
        self._totals: dict[Variable, s.Reduce] = {}
        #: The variables whose values belong to one row, or to one piece.
        self._spoilt: set[Variable] = set()
        #: Dicts, which keep their order: the row axes' extents, and every other index by its line.
        self._extents: dict[Index, None] = {}
        self._others: dict[Index, SourceLine | None] = {}
        self._holds: dict[Index, None] = {}
        self._reduced: dict[Index, None] = {}
        self._repeated: dict[s.Statement, Index] = {}

    def cut(self) -> RowCut:
        program = self._program
        self._grow()
        for each in program.results:
            if isinstance(each, s.ArrayData) and each.layout.root not in self._names:
                self._cut.update(set(each.layout.root.buffers) - self._totals.keys())
        self._grow()
        self._body(program.body, ONE, is_outermost=True)
        results = tuple(map(self._result, program.results))
        roots = [each.layout.root for each in program.results if isinstance(each, s.ArrayData)]
        new = [buffer for root in roots for buffer in root.buffers if buffer not in self._names]
        if len(set(new)) < len(new):
            raise _Obstacle(None, "returns arrays that may share memory")
        for total in self._totals.values():
            terms = _example(total.reduced[0].extent, program.examples)
            is_over_rows = total.reduced[0].extent in self._reduced
            if is_over_rows and any(_example(n, program.examples) < terms for n in self._extents):
                raise _Obstacle(total.source, "has a total over more rows than other work takes")
        shrinking = self._shrinking()
        steady = {n: line for n, line in self._others.items() if n.variables & shrinking.keys()}
        for number, source in steady.items():
            if not number.is_static:
                raise _Obstacle(source, "depends on the number of rows")
        return RowCut(
            tuple(name for name in program.arguments if name in shrinking.values()),
            tuple(self._extents),
            tuple(steady),
            tuple(self._holds),
            tuple(self._reduced),
            {name: self._margins[r] for r, name in self._names.items() if r in self._updated},
            results,
            any(order_matters(each.op, each.terms[0].type) for each in self._totals.values()),
            sum(self._repeated.values(), ZERO),
        )

    # Which arrays are cut.

    def _is_cut(self, element: s.Element) -> bool:
        return not self._cut.isdisjoint(element.layout.root.buffers)

    def _row_axis(self, statement: s.Statement) -> s.Axis | None:
        axes = [statement.axis] if isinstance(statement, s.For) else getattr(statement, "axes", ())
        elements = list(filter(self._is_cut, self._accesses.written(statement))) if axes else []
        if not elements and isinstance(statement, s.Nest):
            elements = list(filter(self._is_cut, self._accesses.read(statement)))
        firsts = [each.indices[0] for each in elements if each.indices and each.indices[0]]
        return next((a for a in axes if any(a.variable in at.variables for at in firsts)), None)

    def _with_rows(self, body: Iterable[s.Statement]) -> Iterator[tuple[s.Statement, s.Axis]]:
        for statement in body:
            if axis := self._row_axis(statement):
                yield statement, axis
            else:
                for inner in s.bodies_of(statement):
                    yield from self._with_rows(inner)

    def _grow(self) -> None:
        """An array that a row axis moves through is cut too."""
        count = 0
        while count != len(self._cut):
            count, self._totals = len(self._cut), {}
            for order in (self._program.body, self._program.body[::-1]):
                for statement, axis in self._with_rows(order):
                    for each in self._accesses.of(statement):
                        if axis.variable in each.offset.variables or self._is_cut(each):
                            self._cut.update(each.layout.root.buffers)
                    if isinstance(statement, s.Reduce) and axis in statement.reduced:
                        for target in statement.targets:
                            key = target.layout.root if isinstance(target, s.Element) else target
                            self._totals[key] = statement

    def _shrinking(self) -> dict[Variable, str]:
        """The lengths and integers that count the rows, with their arguments' names."""
        program, found, unread = self._program, {}, {}
        used = set[Variable]().union(*(each.variables for each in self._others))
        for name, data in program.arguments.items():
            if isinstance(data, s.ScalarData):
                if data.dtype.kind in "iu" and isinstance(data.parts[0], Variable):
                    unread[data.parts[0]] = name
            elif data.layout.shape and isinstance(length := data.layout.shape[0].atom, Variable):
                if data.layout.root in self._cut:
                    found[length] = name
                elif not self._uses[data.layout.root]:
                    unread[length] = name
        failures = [s.index_of(each.failed) or ZERO for each in program.preconditions]

        def faults(shrinking: Iterable[Variable]) -> int:
            """The host's tests that would fail for a piece of the inputs, one row short."""
            whole = program.examples
            piece = {**whole, **{each: whole.get(each, 1) - 1 for each in shrinking}}
            count = sum(_example(n, piece) != _example(n, whole) - 1 for n in self._extents)
            count += sum(_example(each, piece) < 0 for each in self._holds)
            return count + sum(_example(each, piece) != 0 for each in failures)

        for variable in [each for each in unread if each not in used]:
            if faults([*found, variable]) < faults(found):
                found[variable] = unread[variable]
        return found

    # Whether each statement allows it.

    def _body(self, body: s.Body, trips: Index, is_outermost: bool = False) -> None:
        for statement in body:
            self._repeated[statement] = trips * _START
            if axis := self._row_axis(statement):
                self._along_rows(statement, axis, is_outermost)
            else:
                self._shared(statement, trips)

    def _shared(self, statement: s.Statement, trips: Index) -> None:
        source = statement.source
        if s.variables_read(statement) & self._spoilt:
            raise _Obstacle(source, "needs a value that comes from all the rows")
        for each in filter(
            self._is_cut, s.elements_read(statement) + s.elements_written(statement)
        ):
            raise self._across(each, source)
        self._note(statement, None, Facts())
        if isinstance(statement, s.Nest):
            is_serial = isinstance(statement, s.Compute) and s.variables_written(statement)
            points = product(axis.extent for axis in statement.axes)
            self._repeated[statement] += trips * points * (_SERIAL_POINT if is_serial else _POINT)
        elif isinstance(statement, s.For | s.Loop):
            own = statement.axis.extent if isinstance(statement, s.For) else _ENDLESS
            for _ in range(_SETTLING_TRIPS):
                before = dict(self._margins), len(self._spoilt)
                self._body(statement.body, trips * own)
                if before == (self._margins, len(self._spoilt)):
                    return
            raise _Obstacle(source, "reaches further into the neighbouring rows with each trip")
        else:
            for body in s.bodies_of(statement):
                self._body(body, trips)

    def _along_rows(self, statement: s.Statement, axis: s.Axis, is_outermost: bool) -> None:
        source, accesses, assigned = statement.source, self._accesses, assigned_in([statement])
        exposed = exposed_in([statement])
        if exposed & assigned or is_left([statement]):
            raise _Obstacle(source, "may carry a value from one row to the next")
        if exposed & self._spoilt:
            raise _Obstacle(source, "needs a value that comes from all the rows")
        self._spoilt |= assigned
        self._add_extent(axis.extent, source)
        cut = filter(self._is_cut, accesses.of(statement))
        distances = {each: self._distance(each, axis, source) for each in cut}
        is_total = isinstance(statement, s.Reduce) and axis in statement.reduced
        if isinstance(statement, s.Reduce) and is_total:
            self._check_total(statement, is_outermost)
            self._reduced[axis.extent] = None
        for target in accesses.written(statement):
            if target in distances:
                self._check_store(statement, target, distances)
            elif not (is_total or assigned.issuperset(target.layout.root.buffers)):
                raise _Obstacle(source, "stores from many rows into one place")
        inner = list(s.walk([statement]))
        within = Facts().given(*self._within_arguments(axis, distances))
        may_fail = [self._note(each, axis, within) for each in inner]
        own = self._margins_of(
            axis, [(e, distances[e]) for e in accesses.read(statement) if e in distances], source
        )
        if is_total or any(may_fail) or any(isinstance(e, s.For | s.Loop) for e in inner[1:]):
            # On rows that differ from the whole call's, it might fail or never end.
            for number in (*(-n for n in own.starts), *(n - axis.extent for n in own.ends)):
                self._require(number, source, "needs rows that lie beyond a piece's edge")
        for target in filter(distances.__contains__, accesses.written(statement)):
            for buffer in target.layout.root.buffers:
                old, by = self._margins.get(buffer, Margins()), distances[target]
                self._margins[buffer] = _tightest(
                    [*old.starts, *(each + by for each in own.starts)],
                    [*old.ends, *(each + by for each in own.ends)],
                )

    def _margins_of(
        self, axis: s.Axis, reads: Sequence[tuple[s.Element, Index]], source: SourceLine | None
    ) -> Margins:
        """The points of the row axis whose operands are the whole call's."""
        starts, ends = [ZERO], [axis.extent]
        for element, distance in reads:
            for known in filter(None, map(self._margins.get, element.layout.root.buffers)):
                low, high = _bound(distance, False), _bound(distance, True)
                if low is None or high is None:
                    raise self._across(element, source)
                starts += [each - low for each in known.starts]
                ends += [each - high for each in known.ends]
        return _tightest(starts, ends)

    def _distance(self, element: s.Element, axis: s.Axis, source: SourceLine | None) -> Index:
        """From the row axis to the element's row."""
        first = element.indices[0] if element.indices else None
        if first is None or axis.variable in (first - axis.variable).variables:
            raise self._across(element, source)
        self._check_rows(element.layout, source)
        return first - axis.variable

    def _check_rows(self, layout: s.Layout, source: SourceLine | None) -> None:
        """Its rows must be those of the buffer."""
        itemsize = layout.strides[-1].constant if layout.strides else None
        if not itemsize or itemsize < 0 or any(b.contents is not None for b in layout.root.buffers):
            raise _Obstacle(source, "has an array whose rows do not lie in order")
        self._check_dense(layout, itemsize, source)
        for buffer in layout.root.buffers:
            gap = self._row_bytes.setdefault(buffer, layout.strides[0]) - layout.strides[0]
            for number in (gap, -gap):
                self._require(number, source, "reshapes an array across its rows")
        self._others |= dict.fromkeys((*layout.shape[1:], *layout.strides), source)

    def _check_dense(self, layout: s.Layout, itemsize: int, source: SourceLine | None) -> None:
        dense = s.Layout.dense(layout.root, layout.shape, itemsize)
        gaps = (a - b for a, b in zip(layout.strides, dense.strides, strict=True))
        for gap in (layout.offset, *gaps):
            for number in (gap, -gap):
                self._require(number, source, "has a view whose rows do not lie in order")

    def _check_store(
        self, statement: s.Statement, target: s.Element, distances: dict[s.Element, Index]
    ) -> None:
        """A nest's points are independent already, but a loop's trips may not be."""
        others = distances.items() if isinstance(statement, s.For) else ()
        same = {n for each, n in others if s.may_alias(each.layout.root, target.layout.root)}
        if len(same) > 1 or not distances[target].is_static:
            raise _Obstacle(statement.source, "uses what it stored for another row")

    def _check_total(self, reduce: s.Reduce, is_outermost: bool) -> None:
        (term, *more), target = reduce.terms, reduce.targets[0]
        if isinstance(target, s.Element):
            is_final = self._uses[target.layout.root] == 1 and not self._is_cut(target)
        else:
            writers = (e for e in s.walk(self._program.body) if target in s.variables_written(e))
            is_final = len(list(writers)) == 1
        if not (is_outermost and is_final):
            raise _Obstacle(reduce.source, "reduces over the rows, and other work needs the total")
        if more or (order_matters(reduce.op, term.type) and reduce.reduced[1:]):
            raise _Obstacle(reduce.source, _OTHER_BITS)

    def _within_arguments(self, axis: s.Axis, distances: dict[s.Element, Index]) -> list[Index]:
        """If none of these is negative, a bounds check on a row cannot fail."""
        static = ((e.layout.root, n) for e, n in distances.items() if n.is_static)
        pairs = [(self._layouts[root].shape[0], n) for root, n in static if root in self._layouts]
        return [each for rows, n in pairs for each in (n, rows - axis.extent - n)]

    def _note(self, statement: s.Statement, row: s.Axis | None, within: Facts) -> bool:
        """Notes the indices of one statement, and says whether it may fail."""
        source, checks = (
            statement.source,
            [e for e in s.effects_of(statement) if isinstance(e, Check)],
        )
        settled = [each for each in checks if self._never_fails(each, row, within)]
        if isinstance(statement, s.Compute):
            effects = tuple(each for each in statement.effects if each not in settled)
            statement = replace(statement, effects=effects)
        elif isinstance(statement, s.Reduce):
            statement = replace(statement, checks=tuple(c for c in checks if c not in settled))
        elif settled:
            return False
        axes = [statement.axis] if isinstance(statement, s.For) else getattr(statement, "axes", ())
        numbers = [each.extent for each in axes if not row or each.variable is not row.variable]
        for node in in_order([*s.values_of(statement), *s.elements_written(statement)]):
            if isinstance(node, s.Element) and row and self._is_cut(node):
                first, *rest = node.indices
                numbers += filter(None, (first and first - row.variable, *rest))
                numbers += node.layout.strides
            elif isinstance(node, s.Element):
                numbers += [node.offset, *(stride for _, stride in node.computed)]
            elif isinstance(node, Variable | s.IndexValue):
                numbers += filter(None, [s.index_of(node)])
        if row and any(row.variable in each.variables for each in numbers):
            raise _Obstacle(source, "uses a row's number, or reads across the rows")
        if isinstance(statement, s.Allocate):
            if not all(each.is_argument or each.sweeps for each in statement.size.variables):
                raise _Obstacle(source, "makes an array whose size the data decide")
        self._others |= dict.fromkeys(numbers, source)
        return len(settled) < len(checks)

    def _never_fails(self, check: Check, row: s.Axis | None, within: Facts) -> bool:
        """In a call that passes the host's tests, to which it adds."""
        if (failed := s.index_of(check.failed)) is None:
            return False
        if failed.is_static and failed.constant is None:
            self._holds[-failed] = None
            return True
        if row and row.variable in failed.variables and failed.substituted({}, within) == ZERO:
            self._holds |= dict.fromkeys(within.known)
            return True
        return False

    def _result(self, data: s.Data) -> Margins | dict[str, str] | None:
        if isinstance(data, s.ArrayData) and data.layout.root in self._names:
            if data.layout != self._layouts[data.layout.root]:
                raise _Obstacle(None, "returns a view of an argument")
            name = self._names[data.layout.root]
            if data.dtype == self._program.arguments[name].dtype:
                return {"argument": name}
        key = data.layout.root if isinstance(data, s.ArrayData) else data.parts[0]
        if total := self._totals.get(key):  # type: ignore[call-overload]
            is_python = isinstance(data, s.ScalarData) and data.is_python
            if is_python or not host_can_merge(total.op, total.terms[0].type, data.dtype):
                raise _Obstacle(total.source, "has a total that the host cannot merge")
            if isinstance(data, s.ArrayData):
                self._check_dense(data.layout, data.dtype.itemsize, total.source)
                self._others |= dict.fromkeys(data.layout.shape, total.source)
            return {"merge": total.op}
        if isinstance(data, s.ScalarData):
            self._shared(s.Assign((), data.parts), ONE)
            return None
        layout = data.layout
        if not self._names.keys().isdisjoint(layout.root.buffers) or layout.root in self._spoilt:
            raise _Obstacle(None, "may return an argument's memory, or one row's array")
        if not all(each.is_static for each in layout.shape):
            raise _Obstacle(None, "returns an array whose size the data decide")
        self._check_rows(layout, None)
        self._check_dense(layout, data.dtype.itemsize, None)
        self._add_extent(layout.shape[0], None)
        own = [self._margins.get(each, Margins()) for each in layout.root.buffers]
        starts, ends = ([n for each in own for n in each[side]] for side in (0, 1))
        return _tightest(starts, [*ends, layout.shape[0]])

    def _add_extent(self, extent: Index, source: SourceLine | None) -> None:
        if not extent.is_static or extent.constant is not None:
            raise _Obstacle(source, "has a number of rows that is fixed, or that changes")
        self._extents[extent] = None

    def _require(self, number: Index, source: SourceLine | None, otherwise: str) -> None:
        """That it is not negative."""
        if not number.is_static or (number.constant or 0) < 0:
            raise _Obstacle(source, otherwise)
        if number.constant is None:
            self._holds[number] = None

    def _across(self, element: s.Element, source: SourceLine | None) -> _Obstacle:
        name = self._names.get(element.layout.root, "an array")
        return _Obstacle(source, f"does not take {name} row by row")


def _tightest(starts: Iterable[Index], ends: Iterable[Index]) -> Margins:
    """Of those that differ by a constant, it keeps one."""

    def kept(numbers: Iterable[Index], sign: int) -> tuple[Index, ...]:
        best: dict[Index, Index] = {}
        for each in numbers:
            if sign * (each.offset - best.setdefault(each - each.offset, each).offset) > 0:
                best[each - each.offset] = each
        return tuple(best.values())

    return Margins(kept(starts, 1), kept(ends, -1))


def _bound(number: Index, is_high: bool) -> Index | None:
    """One that follows from the arguments."""
    while loose := [each for each in number.variables if not each.is_argument]:
        variable = max(loose, key=lambda each: each.serial)
        line = number.affine([variable])
        if not (line and (step := line[1][0].constant)):
            return None
        if (end := variable.high if (step > 0) == is_high else variable.low) is None:
            return None
        number = number.substituted({variable: end})
    return number
