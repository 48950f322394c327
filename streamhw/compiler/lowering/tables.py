"""Moves each look-up in a large computed table down to the constants and parameters under it.

`(2 * table.T)[i]` becomes `2 * table[j]`, so that only what is loaded needs a memory.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import Graph
from streamhw.ir.nodes import (
    Elementwise,
    Gather,
    Node,
    Rate,
    ReduceAxis,
    Shuffle,
    apply,
    constant,
    integer,
)
from streamhw.operators.scalars import BOOL, IntType

#: A computed table up to this size is computed whole, and read through multiplexers.
_SMALL = 16


def gather_from_leaves(graph: Graph) -> Graph:
    def rule(node: Node) -> Node:
        return (
            _LookUp(node, node.operands[1])(node.operands[0]) if isinstance(node, Gather) else node
        )

    return graph.rewritten(rule)


class _LookUp:
    """Looks one index up in any table."""

    def __init__(self, origin: Node, index: Node) -> None:
        self.origin = origin
        self.index = index
        self.found: dict[Node, Node] = {}

    def __call__(self, table: Node) -> Node:
        if table not in self.found:
            self.found[table] = self._in(table)
        return self.found[table]

    def _in(self, table: Node) -> Node:
        shape = self.index.shape
        if table.size > _SMALL and table.rate is not Rate.STREAM:
            if isinstance(table, Elementwise):
                return replace(table, shape=shape, operands=tuple(map(self, table.operands)))
            if isinstance(table, Shuffle):
                return self._in_arrangement(table)
            if isinstance(table, Gather):
                return _LookUp(self.origin, self(table.operands[1]))(table.operands[0])
            if isinstance(table, ReduceAxis):
                terms = table.operands[0]
                row = _LookUp(self.origin, self._rows(terms))(terms)
                return replace(table, shape=shape, operands=(row,))
        return replace(self.origin, type=table.type, shape=shape, operands=(table, self.index))

    def _in_arrangement(self, table: Shuffle) -> Node:
        places = table.index.ravel()
        starts = np.cumsum([0, *(operand.size for operand in table.operands)])
        found: Node | None = None
        for start, operand in zip(starts, table.operands, strict=False):
            inside = (places >= start) & (places < start + operand.size)
            index = self._mapped(np.where(inside, places - start, 0))
            part = _LookUp(self.origin, index)(operand)
            if found is not None:
                is_here = self(constant(inside, BOOL, inside.shape))
                part = apply("select", table.type, is_here, part, found)
            found = part
        assert found is not None
        return found

    def _mapped(self, places: NDArray[np.intp]) -> Node:
        """`places[index]`, by arithmetic if they are evenly spaced."""
        type_ = IntType.holding(0, int(places.max()))
        first, stride = int(places[0]), int(places[1] - places[0])
        if (np.diff(places) != stride).any():
            return self(constant(places, type_, places.shape))
        scaled = apply("mul", type_, self.index, integer(stride, shape=self.index.shape))
        return apply("add", type_, scaled, integer(first, shape=self.index.shape))

    def _rows(self, terms: Node) -> Node:
        """The flat indices of the rows of `terms` that the index names."""
        length = terms.shape[-1]
        shape = (*self.index.shape, length)
        type_ = IntType.holding(0, terms.size - 1)
        places = np.arange(self.index.size).repeat(length).reshape(shape)
        rows = Shuffle(type=self.index.type, shape=shape, operands=(self.index,), index=places)
        starts = apply("mul", type_, rows, integer(length, shape=shape))
        return apply("add", type_, starts, constant(np.arange(length), type_, shape))
