"""Single items of a stream, such as `x[0]` and `x[-1]`.

An item is a result over the whole stream. Unlike a sum, it can also rejoin the stream, at the
positions that come after it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamhw.frontend import builder, lengths
from streamhw.frontend.context import current, refuse, refuse_whole_stream
from streamhw.frontend.domains import Domain, length_node, never, require_length
from streamhw.frontend.lengths import Length, length, when
from streamhw.frontend.values import Value
from streamhw.ir import nodes
from streamhw.ir.nodes import Node, Rate
from streamhw.operators.scalars import FloatType


def _keeper(node: Node) -> str:
    """An exact operator that passes one value through among identities."""
    return "fmax" if isinstance(node.type, FloatType) else "or"


def only(node: Node, mask: Node) -> Node:
    """The node's value at the one position where the mask is true."""
    return builder.reduce(_keeper(node), node, mask)


def _at(position: Length) -> Node:
    reach = int(max(0, (position + 1 - lengths.N).most))
    here = builder.apply("eq", builder.position(), length_node(position))
    return builder.both(builder.span(0, reach), here)


def _picked(node: Node, position: Length) -> Node:
    if node.rate != Rate.STREAM:
        return node
    picked = only(node, _at(position))
    whole = picked.operands[0] if isinstance(picked, nodes.Shuffle) else picked
    current().picks[whole] = (whole.operands[0], position)
    return picked


def item(value: Value, index: Length | int) -> Value:
    """Item `index`, counted from the start, with the stream axis kept at size 1."""
    assert value.domain
    position = value.domain.first + length(index) * value.domain.step
    return value.mapped(lambda part: _picked(part, position)).along(None, None)


def fixed(value: Value, count: int) -> Value:
    """The first `count` items, as an array of fixed size."""
    assert value.axis is not None
    picks = [item(value, index) for index in range(count)]
    index = builder.numbering((count, *value.shape))
    index = np.moveaxis(index.squeeze(value.axis + 1), 0, value.axis)
    columns = zip(*(pick.parts for pick in picks or [value]), strict=True)
    return Value(value.dtype, tuple(builder.shuffle(list(parts), index) for parts in columns))


def as_fixed(value: Value, target: Value) -> Value:
    """A slice of bounded length, for storing in an array of fixed size."""
    assert value.domain
    count = value.domain.count.eventual
    if count is None or not value.domain.plain:
        refuse(
            f"an array of shape {value.describe()} does not fit into shape {target.describe()}",
            "give the target a stream axis, as in np.zeros((len(x), 3)), or reduce over the stream",
        )
    require_length(value.domain.count - count, f"the stream must supply {count} items here")
    return fixed(value, count)


def fixed_if_far_apart(values: Sequence[Value]) -> list[Value]:
    """Slices from the two ends of a stream, such as `x[:3]` and `x[-3:]`, meet as fixed arrays."""
    domains = [value.domain for value in values if value.domain]
    if (
        all(d.count.eventual is not None for d in domains)
        and len({d.first.slope for d in domains}) > 1
    ):
        return [as_fixed(value, value) if value.domain else value for value in values]
    return list(values)


def _final_nodes(value: Value) -> list[Node]:
    """The nodes between the value and the reductions that it comes from, operands first."""
    ordered: dict[Node, None] = {}
    stack = [(part, False) for part in value.parts] if value.rate == Rate.FINAL else []
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node.rate == Rate.FINAL and node not in ordered:
            stack.append((node, True))
            if not isinstance(node, nodes.Reduce | nodes.Scatter):
                stack.extend((operand, False) for operand in node.operands)
    return list(ordered)


def wait_for(value: Value, domain: Domain) -> int:
    """The delay after which the whole domain comes later than the items that the value needs."""
    wait = 0.0
    for node in _final_nodes(value):
        if isinstance(node, nodes.Reduce | nodes.Scatter):
            pick = current().picks.get(node)
            wait = max(wait, when(domain.count, pick[1] - domain.first).most if pick else np.inf)
            if wait == np.inf:
                line = f" (line {node.source.line})" if node.source else ""
                refuse_whole_stream(f"using a result over the stream{line} on its items")
    return int(wait)


def streamed(value: Value, domain: Domain) -> Value:
    """The value, recomputed at each position of a domain that has waited for it."""
    new: dict[Node, Node] = {}
    for node in _final_nodes(value):
        if node in current().picks:
            source, position = current().picks[node]
            gap = (domain.first - position).eventual
            steady = gap is not None and never(when(domain.count, domain.first - position - gap))
            if gap is not None and steady and domain.count.most <= 1:
                new[node] = builder.delay(source, gap)
            else:
                new[node] = builder.prefix(_keeper(source), source, _at(position))
        else:
            new[node] = replace(node, operands=tuple(new.get(o, o) for o in node.operands))
    return value.mapped(lambda part: new.get(part, part)) if new else value


def after(domain: Domain) -> Node:
    """True at one position that comes after all of the domain."""
    overhang = domain.reach
    return builder.both(
        builder.apply("not", builder.span(0, overhang)), builder.span(0, overhang + 1)
    )
