"""The graph builder. Its functions broadcast, share equal nodes, and note the user's line.

Axes of size 1 are kept out of computing nodes, and a chain of rearrangements becomes one.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.frontend import context, exceptions
from streamhw.frontend.context import current, limit_elements, refuse, user_line
from streamhw.ir import nodes
from streamhw.ir.graph import in_order
from streamhw.ir.nodes import Argument, Node, Rate
from streamhw.operators.scalars import BOOL, INT64, FloatType, IntType, ScalarType, all_ones

Shape = tuple[int, ...]
Index = NDArray[np.intp]

COUNTER = IntType(32, signed=False)

_PREDICATES = {"lt", "le", "eq", "ne", "isnan", "isinf", "isfinite", "signbit"}
#: Merging rearrangements of more operands than this would make element-wise filling quadratic.
_MERGED_OPERANDS = 64

_WITHIN_AN_ITEM = nodes.Elementwise | nodes.Shuffle | nodes.ReduceAxis | nodes.Gather


def make(kind: type[Node], operands: tuple[Node, ...] = (), **fields: Any) -> Node:
    trace = current()
    if {Rate.STREAM, Rate.FINAL} <= {operand.rate for operand in operands}:
        context.refuse_whole_stream("using a result over the stream on its items")
    if "op" in fields:
        exceptions.require_quiet_arithmetic()
    if _rounds(fields.get("op"), fields["type"]) or fields.get("op") == "frexp_exponent":
        fields["inexact"] = trace.inexact
    key = (kind, operands, *((name, _hashable(value)) for name, value in sorted(fields.items())))
    node = trace.nodes.get(key)
    if node is None:
        node = trace.nodes[key] = kind(operands=operands, source=user_line(), **fields)
        if kind not in (nodes.Shuffle, nodes.Constant):
            _count(node)
    return node


def _rounds(op: str | None, type_: ScalarType) -> bool:
    arithmetic = op not in (None, "convert", "ldexp") and isinstance(type_, FloatType)
    return arithmetic and operators.error_ulps(str(op), type_) > 0


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hashlib.sha1(np.ascontiguousarray(value).data).digest()
    return value


def _count(node: Node) -> None:
    trace = current()
    trace.operations += 1
    trace.work += node.size
    if trace.operations > context.MAX_OPERATIONS:
        refuse(
            f"the kernel is past the limit of {context.MAX_OPERATIONS:,} array operations",
            "write long Python loops as operations on whole arrays, or as streamhw.scan",
        )
    if trace.work > context.MAX_WORK:
        refuse(
            f"the kernel is past the limit of {context.MAX_WORK:,} operations on each item",
            "stream the data in smaller items",
        )


def constant(bits: Any, type_: ScalarType) -> Node:
    bits = np.array(bits, np.uint64)
    if bits.size > 1 and (bits == bits.flat[0]).all():
        return broadcast(constant(bits.flat[0], type_), bits.shape)
    return make(nodes.Constant, type=type_, shape=bits.shape, bits=bits)


def literal(number: float, type_: ScalarType = INT64) -> Node:
    if isinstance(type_, FloatType):
        return constant(operators.encode(np.array(number, np.float64), type_), type_)
    return constant(int(number) & all_ones(type_), type_)


def identity(op: str, type_: ScalarType) -> Node:
    return constant(operators.identity(op, type_), type_)


def numbering(shape: Shape) -> Index:
    limit_elements(math.prod(shape))
    return np.arange(math.prod(shape)).reshape(shape)


def shuffle(operands: list[Node], index: Index) -> Node:
    """Picks from the operands' elements laid end to end."""
    limit_elements(np.size(index))
    index = np.asarray(index)
    if index.size == 0:
        return constant(np.zeros(index.shape), operands[0].type)
    sources, flat = _used(*_merged(operands, index.ravel()))
    if len(sources) == 1 and sources[0].shape == index.shape and _counts_up(flat):
        return sources[0]
    if len(sources) == 1 and isinstance(sources[0], nodes.Constant) and not index.shape:
        return constant(sources[0].bits.flat[flat[0]], sources[0].type)
    index = flat.reshape(index.shape)
    return make(nodes.Shuffle, tuple(sources), type=sources[0].type, shape=index.shape, index=index)


def _counts_up(flat: Index) -> bool:
    return bool((flat == np.arange(flat.size)).all())


def _merged(operands: list[Node], flat: Index) -> tuple[list[Node], Index]:
    """The same picks, made from the operands of those operands that only rearrange."""
    if len(operands) == 1 and isinstance(operands[0], nodes.Shuffle):
        return list(operands[0].operands), operands[0].index.ravel()[flat]
    starts: dict[Node, int] = {}
    end = 0
    places = []
    for operand in operands:
        sources: tuple[Node, ...] = (operand,)
        inner = np.arange(operand.size)
        if isinstance(operand, nodes.Shuffle) and len(operand.operands) <= _MERGED_OPERANDS:
            sources, inner = operand.operands, operand.index.ravel()
        for source in sources:
            if source not in starts:
                starts[source], end = end, end + source.size
        places.append(_moved(inner, sources, [starts[source] for source in sources]))
    return list(starts), np.concatenate(places)[flat]


def _moved(flat: Index, sources: Any, starts: Any) -> Index:
    """`flat`, for sources that begin at `starts` and no longer lie end to end."""
    if len(sources) == 1:
        return flat + starts[0]
    old = np.cumsum([0, *(source.size for source in sources[:-1])])
    return flat + (np.asarray(starts) - old)[np.searchsorted(old, flat, side="right") - 1]


def _used(sources: list[Node], flat: Index) -> tuple[list[Node], Index]:
    if len(sources) == 1:
        return sources, flat
    sizes = np.array([source.size for source in sources])
    used = np.zeros(len(sources), bool)
    used[np.searchsorted(np.cumsum(sizes), flat, side="right")] = True
    kept = sizes * used
    flat = _moved(flat, sources, np.cumsum(kept) - kept)
    return [source for source, wanted in zip(sources, used, strict=True) if wanted], flat


def pick(node: Node, index: Any) -> Node:
    return shuffle([node], index)


def reshape(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else shuffle([node], numbering(node.shape).reshape(shape))


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    return shuffle([node], np.broadcast_to(numbering(node.shape), shape))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _spread(node: Node, shape: Shape) -> Node:
    if node.shape == shape == squeezed(shape):
        return node
    limit_elements(math.prod(shape))
    return shuffle([node], np.broadcast_to(numbering(node.shape), shape).squeeze())


def apply(op: str, *operands: Node, to: ScalarType | None = None, inexact: str = "") -> Node:
    """An operator on operands that broadcast. The result has the last one's type, unless `to`."""
    type_ = to or (BOOL if op in _PREDICATES else operands[-1].type)
    types = tuple(operand.type for operand in operands)
    if not operators.supports(op, types, type_):
        refuse(
            f"there is no {op} operator for {' and '.join(map(str, dict.fromkeys(types)))}",
            "compute it in float32: x.astype(np.float32)",
        )
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    if 0 in shape:
        return constant(np.zeros(shape), type_)
    spread = tuple(_spread(operand, shape) for operand in operands)
    node = make(
        nodes.Elementwise, spread, type=type_, shape=squeezed(shape), op=op, inexact=inexact
    )
    return reshape(node, shape)


def convert(node: Node, type_: ScalarType) -> Node:
    return node if node.type == type_ else apply("convert", node, to=type_)


def select(condition: Node, if_true: Node, if_false: Node) -> Node:
    return apply("select", condition, if_true, if_false)


def both(first: Node | None, second: Node) -> Node:
    return second if first is None or first is second else apply("and", first, second)


def reduce_axis(op: str, node: Node) -> Node:
    """Reduces the last axis."""
    *shape, count = node.shape
    if count == 0 or node.size == 0:
        return broadcast(identity(op, node.type), tuple(shape))
    if count > 1:
        outer = squeezed(tuple(shape))
        operand = reshape(node, (*outer, count))
        node = make(nodes.ReduceAxis, (operand,), type=node.type, shape=outer, op=op)
    return reshape(node, tuple(shape))


def any_of(node: Node) -> Node:
    return reduce_axis("or", reshape(node, (node.size,)))


def _shaped_like(kind: type[Node], node: Node, *others: Node, **fields: Any) -> Node:
    if node.size == 0:
        return node
    shape = squeezed(node.shape)
    built = make(kind, (reshape(node, shape), *others), type=node.type, shape=shape, **fields)
    return reshape(built, node.shape)


def gather(table: Node, index: Node) -> Node:
    if table.size == 1:
        return broadcast(reshape(table, ()), index.shape)
    shape = squeezed(index.shape)
    operands = (reshape(table, squeezed(table.shape)), reshape(index, shape))
    return reshape(make(nodes.Gather, operands, type=table.type, shape=shape), index.shape)


def delay(node: Node, items: int) -> Node:
    """Rearrangements are applied after the delay, so that slices of one array share its memory."""
    if items == 0 or node.rate != Rate.STREAM:
        return node
    if isinstance(node, nodes.Shuffle):
        return shuffle([delay(operand, items) for operand in node.operands], node.index)
    if isinstance(node, nodes.Delay):
        return delay(node.operands[0], node.items + items)
    return make(nodes.Delay, (node,), type=node.type, shape=node.shape, items=items)


def prefix(op: str, node: Node, mask: Node) -> Node:
    return _shaped_like(nodes.AssociativeScan, select(mask, node, identity(op, node.type)), op=op)


def reduce(op: str, node: Node, mask: Node) -> Node:
    return _shaped_like(
        nodes.Reduce, node, mask, op=op, in_order=_rounds(op, node.type) and node.size > 64
    )


def span(start: int = 0, overhang: int = 0, step: int = 1) -> Node:
    return make(nodes.Span, type=BOOL, start=start, overhang=overhang, step=step)


def position(type_: IntType = COUNTER) -> Node:
    return make(nodes.Position, type=type_)


def stream_length() -> Node:
    return make(nodes.Parameter, type=COUNTER, name=nodes.LENGTH)


# State carried along the stream, for `scan` and for the NumPy functions that imply one.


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
    before: dict[Node, Node] = dict(zip(states, nodes.states_of(scan), strict=True))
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
    initial = broadcast(literal(0, node.type), node.shape)
    return carry([state], [initial], [node], mask, [state])[0]
