"""Splits a task's arrays into scalars, each of which becomes an operator or a wire."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, ScalarOutput, in_order
from streamhw.ir.narrow import optimise
from streamhw.ir.nodes import apply, constant, converted, integer
from streamhw.ir.order import reduce_terms
from streamhw.ir.simplify import Simplifier
from streamhw.operators.scalars import BOOL, IntType
from streamhw.util.errors import KernelError

#: An array of scalar nodes.
Elements: TypeAlias = NDArray[Any]

#: The operands of a `Scatter`.
UPDATE_PARTS = ("index", "value", "mask", "seed")
#: A scalar output never becomes an array.
_NO_DTYPE = np.dtype(np.void)

MOST_OPERATIONS = 50_000
#: Tables up to this size are multiplexers. So are larger ones that no memory can hold.
_MOST_MULTIPLEXED = 4
_MOST_COMPUTED_ENTRIES = 1024


def scalarise(graph: Graph) -> Graph:
    """A task's results and the operands of its accumulators, element by element."""
    roots = [node for result in graph.results for node in (result.mask, result.value) if node]
    split = _Scalariser([*roots, *(o for _, node in graph.accumulators for o in node.operands)])
    parts: dict[tuple[int | str, str], Iterable[g.Node]] = {}
    for number, result in enumerate(graph.results):
        assert result.mask is not None
        parts[number, "mask"] = split[result.mask].flat
        parts[number, "value"] = split[result.value].flat
    for name, accumulator in graph.accumulators:
        parts |= {(name, part): each for part, each in _operands(accumulator, split).items()}
    outputs = tuple(
        ScalarOutput(scalar, None, _NO_DTYPE, (), target=target, part=part)
        for (target, part), scalars in parts.items()
        for scalar in scalars
    )
    return replace(graph, results=outputs, accumulators=())


def optimise_scalars(graph: Graph) -> Graph:
    """Each output then gets its own type again, which is that of its port."""
    narrowed = optimise(graph)
    shared = Simplifier()
    shared.all_of(narrowed.roots)
    outputs = tuple(
        replace(new, value=shared(converted(new.value, old.value.type)))
        for new, old in zip(narrowed.results, graph.results, strict=True)
    )
    return replace(graph, results=outputs)


def _operands(accumulator: g.Node, split: "_Scalariser") -> dict[str, list[g.Node]]:
    """A `Reduce` has its mask applied here."""
    columns = [list(split[operand].flat) for operand in accumulator.operands]
    if isinstance(accumulator, g.Scatter):
        return dict(zip(UPDATE_PARTS, columns, strict=True))
    assert isinstance(accumulator, g.Reduce)
    if accumulator.in_order:
        raise KernelError(
            "a floating-point reduction of items this large cannot be spread",
            accumulator.source,
            "remove `spread` from the arguments",
        )
    values, (mask,), *step = columns
    identity = constant(operators.identity(accumulator.op, accumulator.type), accumulator.type)
    terms = [apply("select", accumulator.type, mask, value, identity) for value in values]
    return {"value": terms, "when": step[0] if step else []}


class _Scalariser:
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
                return _each(node.shape, partial(_extract, node))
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
        step = _Scalariser(node.step, arguments)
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


def _extract(whole: g.Node, index: int) -> g.Node:
    return g.Extract(
        type=whole.type, operands=(whole,), index=index, source=whole.source, label=whole.label
    )


def _tree(node: g.ReduceAxis, terms: list[g.Node]) -> g.Node:
    def combined(*pair: g.Node) -> g.Node:
        return g.Elementwise(
            op=node.op, type=node.type, operands=pair, source=node.source, label=node.label
        )

    return reduce_terms(terms, combined)
