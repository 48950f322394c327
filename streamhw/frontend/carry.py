"""State carried along the stream, for `scan` and for the NumPy functions that imply one."""

from collections.abc import Sequence
from dataclasses import replace

from streamhw.frontend import builder
from streamhw.frontend.context import current, refuse, user_line
from streamhw.ir import nodes
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Argument, Node, Rate
from streamhw.operators.scalars import BOOL

_WITHIN_AN_ITEM = nodes.Elementwise | nodes.Shuffle | nodes.ReduceAxis | nodes.Gather


def placeholder(like: Node) -> Argument:
    return Argument(type=like.type, shape=like.shape, source=user_line())


def carry(
    states: Sequence[Argument],
    initial: Sequence[Node],
    following: Sequence[Node],
    mask: Node,
    outputs: Sequence[Node],
) -> list[Node]:
    """Closes the loop from `following` back to `states`, and gives `outputs` over that loop.

    Work that does not depend on a state stays outside the loop, where it does not limit the rate.
    """
    dependent: set[Node] = set(states)
    ordered = in_order([*following, *outputs])
    for node in ordered:
        if any(operand in dependent for operand in node.operands):
            if not isinstance(node, _WITHIN_AN_ITEM):
                refuse(
                    "a scan's step works along a whole stream",
                    "let the step use only its state, its item and parameters",
                )
            dependent.add(node)
    looped = [node for node in in_order(following) if node in dependent]
    needed = [*(operand for node in looped for operand in node.operands), *following]
    outside = [n for n in dict.fromkeys(needed) if n not in dependent and n.rate != Rate.CONSTANT]
    passed = {node: placeholder(node) for node in outside}
    inside = _substituted(looped, dict(passed))
    scan = nodes.Scan(
        type=BOOL,
        operands=(mask, *initial, *outside),
        arguments=(*states, *passed.values()),
        step=tuple(inside.get(node, node) for node in following),
        source=user_line(),
    )
    before: dict[Node, Node] = {
        state: nodes.State(
            type=state.type, shape=state.shape, operands=(scan,), which=which, source=scan.source
        )
        for which, state in enumerate(states)
    }
    closed = _substituted([node for node in ordered if node in dependent], before)
    return [closed.get(node, node) for node in outputs]


def _substituted(ordered: list[Node], new: dict[Node, Node]) -> dict[Node, Node]:
    labels = current().labels
    for node in ordered:
        if node.operands:
            operands = tuple(new.get(operand, operand) for operand in node.operands)
            new[node] = replace(node, operands=operands, label=labels.get(node, ""))
    return new


def previous(node: Node, mask: Node) -> Node:
    """The node's value at the last earlier position where the mask was true."""
    if node.rate != Rate.STREAM:
        return node
    state = placeholder(node)
    initial = builder.broadcast(builder.literal(0, node.type), node.shape)
    return carry([state], [initial], [node], mask, [state])[0]
