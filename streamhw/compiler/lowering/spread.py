"""Spreads an axis of the items over planes of FCAs.

Each scalar belongs to the plane whose slice of the spread arguments it reads. Renamed to read
slice 0, the planes' work coincides, and that is what every FCA does.
"""

from dataclasses import replace

import numpy as np

from streamhw.ir.graph import Graph, Port, ScalarOutput, rewrite
from streamhw.ir.nodes import Extract, Gather, Node, Parameter
from streamhw.util.errors import KernelError


class Planes:
    """Which elements of the arguments each plane reads."""

    def __init__(self, graph: Graph) -> None:
        self.slices = {port.name: _slices(port) for port in graph.ports if port.spread is not None}
        self.count = max(map(len, self.slices.values()), default=1)

    def elements(self, element: Extract) -> tuple[int, ...]:
        """For each plane, the index that lies in its slice as `element` does in its own."""
        if (slices := self.slices.get(element.name)) is None:
            return (element.index,) * self.count
        (column,) = np.flatnonzero((slices == element.index).any(axis=0))
        return tuple(slices[:, column].tolist())


def spread(graph: Graph) -> Graph:
    """Gives each output of a scalar graph its plane, and the node that computes it there."""
    planes = Planes(graph)
    if planes.count == 1:
        return graph
    plane: dict[Node, int | None] = {}
    for node in graph.nodes():
        read = {plane[operand] for operand in node.operands}
        match node:
            case Extract() if node.name in planes.slices:
                read.add(planes.elements(node).index(node.index))
            case Gather(operands=(Parameter(name=name), _)) if name in planes.slices:
                raise KernelError(
                    f"{name} is a table here, which cannot be spread",
                    graph.source,
                    f"remove `spread` from {name}",
                )
        read.discard(None)
        if len(read) > 1:
            raise KernelError(
                "this needs several slices of the spread axis, but each FCA has only one",
                node.source or graph.source,
                "remove `spread` from the arguments, or do this step in a second kernel",
            )
        plane[node] = read.pop() if read else None

    def in_plane_zero(node: Node) -> Node:
        return replace(node, index=planes.elements(node)[0]) if isinstance(node, Extract) else node

    renamed = rewrite(graph.roots, in_plane_zero)
    outputs = tuple(
        replace(each, value=renamed[each.value], plane=plane[each.value] or 0)
        for each in graph.results
        if isinstance(each, ScalarOutput)
    )
    return replace(graph, results=outputs)


def _slices(port: Port) -> np.ndarray:
    """The flat index of each element, in one row for each plane."""
    assert port.spread is not None
    flat = np.arange(np.prod(port.graph_shape)).reshape(port.graph_shape)
    return np.moveaxis(flat, port.spread, 0).reshape(port.shape[port.spread], -1)
