"""A program's work on a CPU, counted from its sizes alone. Only ratios of two counts are used."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.cpu.expressions import LIBRARY_FUNCTIONS
from streamhw.ir.cpu.program import loops
from streamhw.ir.cpu.program.running import Position
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable
from streamhw.util.machine import cache_bytes

Sizes: TypeAlias = Mapping[Variable, int]

#: In simple operations on the elements of vectors: a function of the C library, a term of a
#: product in BLAS, an operation outside a vector, and waking the other cores for a nest.
_FUNCTION, _BLAS_TERM, _SCALAR, _FORK = 16, 0.25, 4, 20_000
#: Stands for a count that the data decide.
_UNKNOWN = 16
#: Gauss's three points and weights, which sum a polynomial of the fifth degree.
_GAUSS = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))


class Work(NamedTuple):
    #: Each is a call of NumPy, or so.
    statements: float = 0
    operations: float = 0
    #: Those of the busiest core, if all share each nest that has no dependence.
    shared_operations: float = 0
    #: Of the nests that no cache holds.
    memory_bytes: float = 0


def known(number: Index | None, sizes: Sizes) -> int | None:
    is_known = number is not None and all(each in sizes for each in number.variables)
    return number.evaluated(sizes) if number is not None and is_known else None


class Counter:
    def __init__(self, program: s.Program, cores: float = 1) -> None:
        self.program, self._cores = program, cores
        self._costs = {each: _cost(each, program.examples) for each in s.walk(program.body)}

    def work(self, sizes: Sizes, body: s.Body | None = None) -> Work:
        return Work(*self._body(self.program.body if body is None else body, sizes).tolist())

    def operations_before(self, position: Position, sizes: Sizes) -> float:
        """Within its stage."""
        total, trips, sizes = 0.0, iter(position.trips), dict(sizes)
        for outer, inner in zip(position.path, (*position.path[1:], None), strict=True):
            if isinstance(outer, s.For):
                trip = next(trips)
                total += self._trips(outer, trip + (inner is None), sizes)[1]
                sizes[outer.axis.variable] = trip
            elif isinstance(outer, s.Nest):
                total += position.share * self._statement(outer, sizes)[1]
            for body in s.bodies_of(outer):
                if inner in body:
                    total += self._body(body[: body.index(inner)], sizes)[1]
        return float(total)

    def _body(self, body: s.Body, sizes: Sizes) -> NDArray[np.float64]:
        return sum((self._statement(each, sizes) for each in body), np.zeros(len(Work._fields)))

    def _trips(self, loop: s.For, count: int, sizes: Sizes) -> NDArray[np.float64]:
        """The first so many."""
        samples: Iterable[tuple[int, float]] = ((trip, 1) for trip in range(count))
        if count > len(_GAUSS):
            samples = ((int(at * count), weight * count) for at, weight in _GAUSS)
        parts = (w * self._body(loop.body, {**sizes, loop.axis.variable: t}) for t, w in samples)
        return sum(parts, np.array(Work(0, count, count), float))

    def _statement(self, statement: s.Statement, sizes: Sizes) -> NDArray[np.float64]:
        cost = self._costs[statement]
        own = np.array(Work(1, cost, cost), float)
        match statement:
            case s.Compute() | s.Reduce():
                return np.array(self._nest(statement, sizes), float)
            case s.For():
                return own + self._trips(statement, _extent(statement.axis, sizes), sizes)
            case s.Loop():
                return _UNKNOWN * self._body(statement.body, sizes)
            case s.Block():
                return self._body(statement.body, sizes)
            case s.If():
                truth = known(s.index_of(statement.condition), sizes)
                share = 0.5 if truth is None else truth
                then, otherwise = (self._body(each, sizes) for each in s.bodies_of(statement))
                return own + share * then + (1 - share) * otherwise
        return own

    def _nest(self, nest: s.Nest, sizes: Sizes) -> Work:
        extents = {axis.variable: float(_extent(axis, sizes)) for axis in nest.axes}
        operations = self._costs[nest] * math.prod(extents.values())
        shared = operations if loops.is_sequential(nest) else operations / self._cores + _FORK
        touched = 0.0
        for elements in (s.elements_read(nest), s.elements_written(nest)):
            parts = {
                (each.layout.root, each.part): s.bytes_of(each.type)
                * math.prod(extents.get(variable, 1) for variable in each.offset.variables)
                for each in elements
            }
            # A window's neighbours are counted once.
            spans = {e.layout.root: known(_span(e.layout), sizes) for e in elements}
            touched += sum(min(n, spans[root] or math.inf) for (root, _), n in parts.items())
        return Work(1, operations, min(operations, shared), touched * (touched > cache_bytes()))


def _span(layout: s.Layout) -> Index | None:
    return (
        layout.shape[0] * layout.strides[0]
        if layout.shape and layout.strides[0].range.low >= 0
        else None
    )


def _extent(axis: s.Axis, sizes: Sizes) -> int:
    extent = known(axis.extent, sizes)
    return _UNKNOWN if extent is None else max(extent, 0)


def _cost(statement: s.Statement, examples: Sizes) -> float:
    """Of a nest's point, or of a statement without those within it."""
    if isinstance(statement, s.Reduce) and loops.as_product(statement, examples):
        return _BLAS_TERM
    nodes = in_order(s.values_of(statement))
    operators = [node.op for node in nodes if isinstance(node, Elementwise)]
    cost = sum(_FUNCTION if op in LIBRARY_FUNCTIONS else 1 for op in operators)
    cost += len(s.elements_read(statement)) + len(s.elements_written(statement))
    is_vector = isinstance(statement, s.Nest) and not loops.is_sequential(statement)
    return max(cost, 1) * (1 if is_vector else _SCALAR)


# What the data decide.


def _follows_sizes(variables: Iterable[Variable]) -> bool:
    return all(each.is_argument or each.sweeps for each in variables)


def _reads_no_data(roots: Iterable[Node]) -> bool:
    nodes = in_order(roots)
    is_read = any(isinstance(node, s.Element) for node in nodes)
    return not is_read and _follows_sizes(s.variables_in(nodes))


def _extents(statement: s.Statement) -> list[Index]:
    if isinstance(statement, s.For):
        return [statement.axis.extent]
    return [axis.extent for axis in statement.axes] if isinstance(statement, s.Nest) else []


def has_known_trips(statement: s.Statement) -> bool:
    """Whether it is a `For` that the sizes count, and that nothing leaves early."""
    if not isinstance(statement, s.For):
        return False
    inside = list(s.walk(statement.body))
    own = {each.label for each in inside if isinstance(each, s.Block)}
    is_left = any(isinstance(each, s.Exit) and each.label not in own for each in inside)
    return not is_left and _follows_sizes(statement.axis.extent.variables)


def is_countable(body: s.Body) -> bool:
    """Whether the sizes settle its work, but for branches that hold no loop."""
    for each in s.walk(body):
        if isinstance(each, s.Loop) or (isinstance(each, s.For) and not has_known_trips(each)):
            return False
        if not all(_follows_sizes(extent.variables) for extent in _extents(each)):
            return False
        if isinstance(each, s.If) and any(map(_extents, s.walk([each]))):
            truth = s.index_of(each.condition)
            if truth is None or not _follows_sizes(truth.variables):
                return False
    return True


def is_safe_on_any_data(body: s.Body) -> bool:
    """Whether it stays within its buffers, and ends, whatever they hold."""
    for each in s.walk(body):
        numbers = [each.size] if isinstance(each, s.Allocate) else []
        for element in (*s.elements_read(each), *s.elements_written(each)):
            numbers += [element.offset, *(stride for _, stride in element.computed)]
            if not _reads_no_data(element.operands):
                return False
        if not all(_follows_sizes(number.variables) for number in numbers):
            return False
    return is_countable(body)


def depends_on_data(program: s.Program) -> bool:
    """Whether other values in its arrays could lead it along another path, or to other places."""
    branches = (each.condition for each in s.walk(program.body) if isinstance(each, s.If))
    return not (_reads_no_data(branches) and is_safe_on_any_data(program.body))
