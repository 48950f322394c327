"""What crosses the edge when a stream is cut into tiles: the halo, carried state, and totals.

This is all that the graph says about tiles. How long a tile is depends on where it must fit, so
the chain's sequencer, the predictable shell and the distributed runtime each choose their own.
"""

import math
from dataclasses import dataclass

from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph


@dataclass(frozen=True)
class Dependences:
    """How a graph's values at one position depend on the rest of the stream."""

    #: How many positions back each node looks, carried state aside. No node looks ahead.
    reach: dict[g.Node, int]
    #: The graph's spans repeat after so many positions, so tiles that start at multiples are alike.
    period: int
    #: The nodes whose state one tile hands to the next, operands first.
    carried: tuple[g.AssociativeScan | g.Scan, ...]
    #: The nodes to which every tile adds a part.
    accumulators: tuple[g.Reduce | g.Scatter, ...]
    #: Whether the graph reads its position or the stream's length.
    reads_position: bool

    @property
    def halo(self) -> int:
        """The items before its own that a tile needs."""
        return max(self.reach.values(), default=0)

    @property
    def recurrence(self) -> g.Scan | None:
        """The first state that only running the earlier tiles can give. Tiles then go in order."""
        return next((node for node in self.carried if isinstance(node, g.Scan)), None)

    @property
    def is_local(self) -> bool:
        """Whether a tile with its halo gives the same values wherever it lies in the stream."""
        return not (self.carried or self.reads_position)


def dependences(graph: Graph) -> Dependences:
    nodes = graph.nodes()
    reach: dict[g.Node, int] = {}
    for node in nodes:
        own = node.items if isinstance(node, g.Delay) else 0
        reach[node] = own + max((reach[operand] for operand in node.operands), default=0)
    return Dependences(
        reach,
        period=math.lcm(*(node.step for node in nodes if isinstance(node, g.Span))),
        carried=tuple(node for node in nodes if isinstance(node, g.AssociativeScan | g.Scan)),
        accumulators=tuple(node for node in nodes if isinstance(node, g.Reduce | g.Scatter)),
        reads_position=any(map(_reads_position, nodes)),
    )


def _reads_position(node: g.Node) -> bool:
    return isinstance(node, g.Position) or (isinstance(node, g.Parameter) and node.name == g.LENGTH)
