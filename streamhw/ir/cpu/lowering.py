"""What is decided on the graph before any C is written: its rewrites, and which nodes to store."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.cpu.expressions import LIBRARY_FUNCTIONS
from streamhw.ir.cpu.halves import HALVES
from streamhw.ir.cpu.linear import tabulated
from streamhw.ir.cpu.nests import (
    INT32,
    Index,
    Spans,
    Window,
    indices,
    is_join,
    parts_of,
    through_views,
)
from streamhw.ir.graph import Graph, every_node, rewrite
from streamhw.ir.narrow import integer_ranges, never_wrapping
from streamhw.ir.order import order_matters
from streamhw.operators.scalars import FLOAT32, FLOAT64, INT64, FloatType

#: A longer reduction within an item is a loop, unless the whole item is unrolled.
MOST_UNROLLED_TERMS = 32
#: More would take the compiler too long, so the item's axes stay loops.
_MOST_UNROLLED_SCALARS = 1500
#: A power of two, so that each group is a whole subtree of `order.tree`.
_GROUP = 16
_MOST_PARTS = 64
#: Wider items take longer to transpose than vectors across them gain.
_WIDEST_ACROSS = 64
#: With a smaller matrix, BLAS spends its time on packing.
_LEAST_MATRIX = 1024
#: A value is stored where computing it at each use would add so many operations.
_STORE_COST = 3
_SLOW = {*LIBRARY_FUNCTIONS, "div", "sqrt", "floordiv", "mod", "fmod", "ldexp"}


@dataclass(frozen=True)
class Schedule:
    """One way to run a graph."""

    #: Vectors run across items. Otherwise they run along an item's last axis.
    across: bool
    #: Gives up the hardware's last bits as NumPy may: sums within an item take any order, products
    #: fuse with sums, and a zero that is summed or compared takes either sign.
    reorders: bool = False
    #: Products with a parameter's matrix go to BLAS. It needs `reorders`.
    blas: bool = False
    #: The widest vectors that the processor has, the compiler's usual ones, or none.
    vectors: Literal["widest", "usual", "none"] = "widest"
    #: Positions that each stage works through before the next. 0 suits the first-level cache.
    block: int = 0


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Gemm(g.Node):
    """Each run of k elements of the first operand, times the second, of shape (k, n)."""


def schedules(graph: Graph, reorders: bool = False) -> list[Schedule]:
    """Those that could be the fastest, the likeliest first."""
    streams = [node for node in every_node(graph) if node.rate is g.Rate.STREAM]
    ends = [node for node in streams if isinstance(node, g.Input)]
    widest = max(
        (node.size for node in ends + [r.value for r in graph.results if r.mask]), default=1
    )
    found = [Schedule(True, reorders)] * (widest <= _WIDEST_ACROSS)
    if widest >= 8 or not is_unrollable(streams) or decimation(graph):
        found.insert(widest % 16 > 0 or is_unrollable(streams), Schedule(False, reorders))
    # A window's loads straddle cache lines, and a vector of look-ups is put together from scalars.
    if any(isinstance(node, g.Delay | g.Gather) for node in streams) or (
        found[0].across and widest >= 16
    ):
        found.append(replace(found[0], vectors="usual"))
    # Each result ends by adding up a vector's lanes, which the compiler does one at a time.
    if decimation(graph) and any(isinstance(node, g.ReduceAxis) for node in streams):
        found.append(Schedule(False, reorders, vectors="usual"))
    if any(isinstance(node, g.Gather) for node in streams):
        found.append(replace(found[0], vectors="none"))
    if reorders and any(map(_as_gemm, streams)):
        found.insert(0, Schedule(False, reorders, blas=True))
    return found


def decimation(graph: Graph) -> g.Span | None:
    """The span of every stream result, if they have one and it skips positions."""
    masks = [result.mask for result in graph.results if result.mask]
    spans = [mask for mask in masks if isinstance(mask, g.Span) and mask.step > 1]
    is_common = len(spans) == len(masks) and len({(s.start % s.step, s.step) for s in spans}) == 1
    return spans[0] if is_common else None


def scalars_in(nodes: Sequence[g.Node]) -> int:
    """The operations for one position."""
    return sum(
        node.operands[0].size if isinstance(node, g.ReduceAxis) else node.size
        for node in nodes
        if node.rate is g.Rate.STREAM and not isinstance(node, g.Shuffle | g.Delay | g.Span)
    )


def is_unrollable(nodes: Sequence[g.Node]) -> bool:
    return scalars_in(nodes) <= _MOST_UNROLLED_SCALARS


def lowered(roots: Sequence[g.Node], schedule: Schedule, is_unrolled: bool) -> dict[g.Node, g.Node]:
    """What stands for each node."""

    def rule(node: g.Node) -> g.Node:
        if node.rate is not g.Rate.STREAM:
            return node
        if isinstance(node, g.Scan):
            inner = lowered(node.step, replace(schedule, blas=False), is_unrolled=False)
            return replace(node, step=tuple(tabulated(inner[each]) for each in node.step))
        if schedule.reorders and _only_signs_a_zero(node):
            return node.operands[2]
        if schedule.blas and (product := _as_gemm(node)):
            return product
        if is_unrolled:
            return node
        if isinstance(node, g.ReduceAxis) and (not schedule.reorders or node.type in HALVES):
            return _in_groups(node) if order_matters(node.op, node.type) else node
        return _as_window(node) or _pooled(node) if is_join(node) else node

    return rewrite(roots, rule)


def _picked(index: Index, *operands: g.Node) -> g.Node:
    first = operands[0]
    if index.shape == first.shape and np.array_equal(index, indices(first.shape)):
        return first
    return g.Shuffle(type=first.type, shape=index.shape, operands=operands, index=index)


def _only_signs_a_zero(node: g.Node) -> bool:
    """Whether it is `where(x == 0, 0, x)`."""
    match node:
        case g.Elementwise(
            op="select",
            type=FloatType() as type_,
            operands=(g.Elementwise(op="eq", operands=(tested, against)), chosen, otherwise),
        ):
            zeros = (0, type_.sign_bit)
            return tested is otherwise and all(
                g.uniform_bits(z) in zeros for z in (against, chosen)
            )
    return False


def _in_groups(node: g.ReduceAxis) -> g.Node:
    """The same tree, as short reductions of short reductions."""
    terms = node.operands[0]
    if terms.shape[-1] <= MOST_UNROLLED_TERMS or not node.size:
        return node
    index, whole = indices(terms.shape), terms.shape[-1] // _GROUP * _GROUP
    groups = np.moveaxis(index[..., :whole].reshape(*node.shape, -1, _GROUP), -2, 0)
    sums = [
        replace(node, shape=each.shape[:-1], operands=(_picked(each, terms),))
        for each in (groups, index[..., whole:])
        if each.size
    ]
    stacked = indices((len(groups) + len(sums) - 1, *node.shape))
    joined = g.Shuffle(type=node.type, shape=stacked.shape, operands=tuple(sums), index=stacked)
    return _in_groups(replace(node, operands=(_picked(np.moveaxis(stacked, 0, -1), joined),)))


def _as_window(join: g.Shuffle) -> g.Node | None:
    """So that a long filter is a loop over its taps, and copies nothing."""
    if not join.size or any(part.size != 1 for part in join.operands):
        return None
    spans = [part for part in join.operands if isinstance(part, g.Span) and part.step == 1]
    if len(spans) == len(join.operands):
        starts, overhangs = np.array([(span.start, span.overhang) for span in spans]).T[
            :, join.index
        ]
        return Spans(type=join.type, shape=join.shape, starts=starts, overhangs=overhangs)
    streams, back = zip(
        *((p.operands[0], p.items) if isinstance(p, g.Delay) else (p, 0) for p in join.operands),
        strict=True,
    )
    if len(set(streams)) > 1 or not any(back) or streams[0].rate is not g.Rate.STREAM:
        return None
    return Window(
        type=join.type, shape=join.shape, operands=streams[:1], back=np.array(back)[join.index]
    )


def _pooled(join: g.Shuffle) -> g.Node:
    """A join of too many parts for a loop each picks from its operands laid end to end."""
    most = max(_MOST_PARTS, 2 * len(join.operands))
    if not join.size or not list(islice(parts_of(join), most, most + 1)):
        return join
    size = sum(operand.size for operand in join.operands)
    return replace(join, operands=(replace(join, shape=(size,), index=np.arange(size)),))


def _as_gemm(node: g.Node) -> g.Node | None:
    """None unless it is a stream times a fixed matrix, which floats give exactly if it is whole."""
    if not isinstance(node, g.ReduceAxis) or node.op != "add":
        return None
    chain = [node.operands[0]]
    while isinstance(chain[-1], g.Elementwise) and chain[-1].op == "convert":
        chain.append(chain[-1].operands[0])
    product = chain[-1]
    if not isinstance(product, g.Elementwise) or product.op != "mul":
        return None
    fixed, stream = sorted(product.operands, key=lambda factor: factor.rate)
    if fixed.rate is g.Rate.STREAM or product.size < _LEAST_MATRIX:
        return None
    whole, terms = indices(product.shape), product.shape[-1]
    (rows, left), (matrix, right) = through_views(stream, whole), through_views(fixed, whole)
    across = [axis for axis, extent in enumerate(right.shape[:-1]) if extent > 1]
    if any(left.shape[axis] > 1 for axis in across) or min(left.shape[-1], right.shape[-1]) < terms:
        return None
    left, right = left.reshape(-1, terms), right.reshape(-1, terms).T
    type_ = _exact_float(node, chain)
    if not type_ or min(right.shape) < 8 or right.size < _LEAST_MATRIX:
        return None
    if not (left.size == rows.size and np.array_equal(left.ravel(), np.arange(rows.size))):
        rows = _picked(left, rows)
    places = _places(node.shape, stream, fixed, right.shape[1])
    in_place = np.array_equal(places, indices(node.shape))
    result: g.Node = Gemm(
        type=type_,
        shape=node.shape if in_place else (len(left), right.shape[1]),
        operands=(g.converted(rows, type_), g.converted(_picked(right, matrix), type_)),
    )
    if type_ != node.type:
        result = g.converted(g.converted(result, INT32 if type_ == FLOAT32 else INT64), node.type)
    return _picked(places, result)


def _places(shape: tuple[int, ...], stream: g.Node, fixed: g.Node, columns: int) -> Index:
    """Where each element of a contraction lies in the product of its two matrices."""
    row, column = (
        indices(through_views(factor, indices(factor.shape))[1].shape[:-1])
        for factor in (stream, fixed)
    )
    return np.broadcast_to(row * columns + column, shape)


def _exact_float(total: g.ReduceAxis, chain: Sequence[g.Node]) -> FloatType | None:
    """The type in which to sum the products at the end of a `chain` of conversions."""
    if isinstance(total.type, FloatType):
        return total.type if len(chain) == 1 and total.type in (FLOAT32, FLOAT64) else None
    nodes = list(rewrite([total], lambda node: node))
    ranges, fitting = integer_ranges(nodes), never_wrapping(nodes)
    # What wraps to at least the total's width leaves the total as it is.
    if not all(n in ranges and (n in fitting or n.type.width >= total.type.width) for n in chain):
        return None
    left, right = (ranges[factor].magnitude for factor in chain[-1].operands)
    largest = left * right * chain[-1].shape[-1]
    return next((each for each in (FLOAT32, FLOAT64) if largest <= 2 << each.fraction), None)


def costs_of(nodes: Sequence[g.Node], stored: Collection[g.Node]) -> dict[g.Node, int]:
    """Roughly the operations for one element of each, from what is `stored` or not among them."""
    costs: dict[g.Node, int] = {}
    for node in nodes:
        cost = sum(costs.get(each, 0) for each in set(node.operands) if each not in stored)
        if node.rate is not g.Rate.STREAM or isinstance(node, g.Scan | g.State | g.AssociativeScan):
            cost = 0
        elif isinstance(node, g.ReduceAxis):
            cost = (cost + 1) * node.operands[0].shape[-1]
        elif isinstance(node, g.Elementwise):
            cost += 8 if node.op in _SLOW else node.op not in ("convert", "bitcast")
        elif isinstance(node, g.Gather):
            cost += 4
        costs[node] = min(cost, 1000)
    return costs


def is_cheap(cost: int) -> bool:
    return cost < _STORE_COST


def shared_values(
    nodes: Sequence[g.Node],
    roots: Sequence[tuple[g.Node, Hashable]],
    stored: Collection[g.Node],
    levels: Mapping[g.Node, int] | None,
) -> set[g.Node]:
    """Those worth storing too, since the stages of `roots` and `stored` would compute them again.

    Unrolled code has `levels`: the nodes of one level share a loop, and all its values.
    """
    costs, shared = costs_of(nodes, stored), set()
    # How many elements of each node are computed, by the stage and the views that lead to it.
    uses: dict[g.Node, dict[Hashable, int]] = defaultdict(dict)
    in_a_sum: set[g.Node] = set()
    for node, stage in roots:
        uses[node][stage] = node.size
    for node in reversed(nodes):
        if node.rate is not g.Rate.STREAM or not node.size:
            continue
        again = (sum(uses[node].values()) / node.size - 1) * costs[node]
        is_nested = isinstance(node, g.ReduceAxis) and node in in_a_sum and costs[node] >= 8
        if not isinstance(node, g.Shuffle | g.Delay | Window) and (
            again > _STORE_COST - 0.5 or is_nested
        ):
            shared.add(node)
        if node in stored or node in shared:
            uses[node] = {levels[node] if levels else node: node.size}
            in_a_sum.discard(node)
        for operand in node.operands:
            if levels:
                uses[operand] |= dict.fromkeys(uses[node], operand.size)
                continue
            if isinstance(node, g.ReduceAxis) or node in in_a_sum:
                in_a_sum.add(operand)
            for path, elements in uses[node].items():
                if isinstance(node, g.ReduceAxis):
                    elements *= operand.shape[-1]
                elif is_join(node):
                    elements = min(elements, operand.size)
                uses[operand][path if isinstance(node, g.Elementwise) else (path, node)] = elements
    return shared
