"""Splits array nodes into scalars, and places each on its plane of FCAs: the work of one FCA."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, Port, Result, in_order, rewrite
from streamhw.ir.narrow import narrow
from streamhw.ir.nodes import (
    Input,
    Node,
    Parameter,
    Reduce,
    Scatter,
    apply,
    constant,
    converted,
    integer,
)
from streamhw.ir.simplify import Simplifier, simplify
from streamhw.operators.scalars import BOOL, IntType
from streamhw.util.errors import KernelError

#: An array of scalar nodes.
Elements: TypeAlias = NDArray[Any]

MOST_OPERATIONS = 50_000
#: Tables up to this size are multiplexers. So are larger ones that no memory can hold.
_MOST_MULTIPLEXED = 4
_MOST_COMPUTED_ENTRIES = 1024


def element_name(name: str, flat: int) -> str:
    return f"{name}:{flat}"


def element_of(leaf: g.Input | g.Parameter) -> tuple[str, int]:
    """The inverse of `element_name`."""
    name, _, flat = leaf.name.rpartition(":")
    return name, int(flat)


class Scalariser:
    """`scalariser[node]` is the node's elements. A `Gather`'s table stays whole if it is a leaf."""

    def __init__(self, roots: Iterable[g.Node], given: Mapping[g.Node, Elements] | None = None):
        self._elements: dict[g.Node, Elements] = dict(given or {})
        self._states: dict[g.Node, list[Elements]] = {}
        self._operations = 0
        for node in in_order(roots):
            if node.operands:
                self[node]

    def __getitem__(self, node: g.Node) -> Elements:
        # Leaves are split on demand, since a table may be large and never needed in pieces.
        if node not in self._elements:
            self._elements[node] = self._split(node)
        return self._elements[node]

    def _split(self, node: g.Node) -> Elements:
        match node:
            case g.Constant():
                return _each(node.shape, lambda flat: constant(node.bits.flat[flat], node.type))
            case g.Input() | g.Parameter():
                name = node.name
                return _each(
                    node.shape, lambda flat: replace(node, shape=(), name=element_name(name, flat))
                )
            case g.Shuffle():
                joined = np.concatenate([self[operand].ravel() for operand in node.operands])
                return joined[node.index.ravel()].reshape(node.shape)
            case g.ReduceAxis():
                self._count(node, node.operands[0].size)
                rows = self[node.operands[0]].reshape(node.size, -1)
                return _each(node.shape, lambda flat: _tree(node, list(rows[flat])))
            case g.Gather():
                indices = self[node.operands[1]].ravel()
                return _each(node.shape, lambda flat: self._look_up(node, indices[flat]))
            case g.Scan():
                self._states[node] = self._split_scan(node)
                return np.empty((), object)
            case g.State():
                return self._states[node.operands[0]][node.which]
        self._count(node, node.size)
        columns = [self[operand].ravel() for operand in node.operands]
        return _each(
            node.shape,
            lambda flat: replace(node, shape=(), operands=tuple(each[flat] for each in columns)),
        )

    def _count(self, node: g.Node, operations: int) -> None:
        self._operations += operations
        if self._operations > MOST_OPERATIONS:
            raise KernelError(
                f"one FCA would need more than {MOST_OPERATIONS:,} operations side by side",
                node.source,
                "make the items smaller, or remove `spread`, so that large items become loops",
            )

    def _look_up(self, node: g.Node, index: g.Node) -> g.Node:
        table = node.operands[0]
        index = converted(index, IntType.holding(0, table.size - 1))
        if isinstance(table, g.Constant | g.Parameter) and table.size > _MOST_MULTIPLEXED:
            self._count(node, 1)
            return replace(node, shape=(), operands=(table, index))
        if table.size > _MOST_COMPUTED_ENTRIES:
            raise KernelError(
                f"this computed table has {table.size:,} entries, and the limit is "
                f"{_MOST_COMPUTED_ENTRIES:,}",
                node.source,
                "compute the table in NumPy and pass it as a Param",
            )
        self._count(node, table.size)
        choices = list(self[table].ravel())
        for place in range(index.type.width):
            bit = apply("convert", BOOL, apply("shr", index.type, index, integer(place)))
            chosen = [
                g.Elementwise(
                    op="select", type=node.type, operands=(bit, high, low), source=node.source
                )
                for low, high in zip(choices[::2], choices[1::2], strict=False)
            ]
            choices = [*chosen, *choices[2 * len(chosen) :]]
        return choices[0]

    def _split_scan(self, node: g.Scan) -> list[Elements]:
        arguments: dict[g.Node, Elements] = {each: self._split(each) for each in node.arguments}
        step = Scalariser(node.step, arguments)
        self._count(node, step._operations)
        scan = replace(
            node,
            shape=(),
            operands=tuple(each for operand in node.operands for each in self[operand].flat),
            arguments=tuple(each for elements in arguments.values() for each in elements.flat),
            step=tuple(each for result in node.step for each in step[result].flat),
        )
        numbers = iter(range(len(scan.step)))

        def state(like: g.Node) -> Elements:
            return _each(
                like.shape,
                lambda _: g.State(
                    type=like.type, operands=(scan,), which=next(numbers), source=node.source
                ),
            )

        return [state(result) for result in node.step]


def _each(shape: tuple[int, ...], make: Callable[[int], g.Node]) -> Elements:
    elements = np.empty(shape, object)
    for flat in range(elements.size):
        elements.flat[flat] = make(flat)
    return elements


def _tree(node: g.ReduceAxis, terms: list[g.Node]) -> g.Node:
    while len(terms) > 1:
        level = [
            g.Elementwise(
                op=node.op, type=node.type, operands=pair, source=node.source, label=node.label
            )
            for pair in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms = [*level, *terms[2 * len(level) :]]
    return terms[0]


# Spreads an axis of the items over planes of FCAs.
#
# Each scalar belongs to the plane whose slice of the spread arguments it reads. Renamed to read
# slice 0, the planes' work coincides, and that is what every FCA does.


class Spread:
    def __init__(self, graph: Graph) -> None:
        self._ports = {port.name: port for port in graph.ports if port.spread is not None}
        self.planes = max((len(_slices(port)) for port in self._ports.values()), default=1)
        self._source = graph.source

    def elements(self, leaf: Input | Parameter) -> tuple[int, ...]:
        """The element that each plane reads where plane 0 reads `leaf`."""
        name, flat = element_of(leaf)
        if name not in self._ports:
            return (flat,) * self.planes
        slices = _slices(self._ports[name])
        (column,) = np.flatnonzero((slices == flat).any(axis=0))
        return tuple(slices[:, column].tolist())

    def place(self, scalars: Sequence[Node]) -> list[tuple[int, Node]]:
        """For each scalar, its plane and the node that computes it there."""
        if self.planes == 1:
            return [(0, scalar) for scalar in scalars]
        plane: dict[Node, int | None] = {}
        for node in in_order(scalars):
            read = {plane[operand] for operand in node.operands} | {self._plane_of_leaf(node)}
            read.discard(None)
            if len(read) > 1:
                raise KernelError(
                    "this needs several slices of the spread axis, but each FCA has only one",
                    node.source or self._source,
                    "remove `spread` from the arguments, or do this step in a second kernel",
                )
            plane[node] = read.pop() if read else None
        renamed = rewrite(scalars, self._in_plane_zero)
        return [(plane[scalar] or 0, renamed[scalar]) for scalar in scalars]

    def _plane_of_leaf(self, node: Node) -> int | None:
        if not isinstance(node, Input | Parameter):
            return None
        if node.name in self._ports:
            raise KernelError(
                f"{node.name} is a table here, which cannot be spread",
                self._source,
                f"remove `spread` from {node.name}",
            )
        if node.shape:
            return None
        name, flat = element_of(node)
        return self.elements(node).index(flat) if name in self._ports else None

    def _in_plane_zero(self, node: Node) -> Node:
        if isinstance(node, Input | Parameter) and not node.shape:
            return replace(node, name=element_name(element_of(node)[0], self.elements(node)[0]))
        return node


def _slices(port: Port) -> np.ndarray:
    """The flat index of each element, in one row for each plane."""
    assert port.spread is not None
    flat = np.arange(np.prod(port.graph_shape)).reshape(port.graph_shape)
    return np.moveaxis(flat, port.spread, 0).reshape(port.shape[port.spread], -1)


# The scalar work of one FCA, and what becomes of each of its outputs.


class Placed(NamedTuple):
    plane: int
    node: Node


@dataclass(frozen=True)
class Work:
    #: The arrays that were split.
    graph: Graph
    spread: Spread
    #: For each result: its mask, then its elements.
    results: list[list[Placed]]
    #: For each accumulator, the elements of each operand. A `Reduce` has its mask applied, and left
    #: out.
    accumulators: list[list[list[Placed]]]


def work_of(graph: Graph) -> Work:
    results = [(result.mask, result.value) for result in graph.results if result.mask is not None]
    operands = [
        operand for _, accumulator in graph.accumulators for operand in accumulator.operands
    ]
    split = Scalariser([*(node for pair in results for node in pair), *operands])
    result_rows = [[*split[mask].flat, *split[value].flat] for mask, value in results]
    accumulator_rows = [
        _accumulator_operands(accumulator, split) for _, accumulator in graph.accumulators
    ]

    rows = [*result_rows, *(row for rows in accumulator_rows for row in rows)]
    spread = Spread(graph)
    placed = spread.place([scalar for row in rows for scalar in row])
    best = _optimised(graph, [node for _, node in placed])
    ordered = iter(Placed(plane, node) for (plane, _), node in zip(placed, best, strict=True))
    return Work(
        graph,
        spread,
        [list(islice(ordered, len(row))) for row in result_rows],
        [[list(islice(ordered, len(row))) for row in rows] for rows in accumulator_rows],
    )


def _accumulator_operands(accumulator: Node, split: Scalariser) -> list[list[Node]]:
    columns = [list(split[operand].flat) for operand in accumulator.operands]
    if isinstance(accumulator, Scatter):
        return columns
    assert isinstance(accumulator, Reduce)
    if accumulator.in_order:
        raise KernelError(
            "a floating-point reduction of items this large cannot be spread",
            accumulator.source,
            "remove `spread` from the arguments",
        )
    values, (mask,), *step = columns
    identity = constant(operators.identity(accumulator.op, accumulator.type), accumulator.type)
    return [[apply("select", accumulator.type, mask, value, identity) for value in values], *step]


def _optimised(graph: Graph, scalars: list[Node]) -> list[Node]:
    """Simplified and narrowed element by element, and then given their own types again."""
    results = tuple(Result(scalar, None, np.dtype(bool), ()) for scalar in scalars)
    flat = narrow(simplify(replace(graph, results=results, accumulators=())))
    shared = Simplifier()
    shared.all_of(flat.roots)
    return [
        shared(converted(result.value, scalar.type))
        for result, scalar in zip(flat.results, scalars, strict=True)
    ]
