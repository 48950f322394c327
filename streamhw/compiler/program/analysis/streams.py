"""How a nest's accesses fall into streams, and how many FCAs those can feed."""

from collections.abc import Sequence

from streamhw.compiler.program.analysis.dependence import is_affine
from streamhw.ir import nodes as g
from streamhw.ir.order import order_matters
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, index

#: Elements this far apart, in bytes, are still read in bursts, with what lies between them.
_WIDEST_BURST_STRIDE = 32


def stride_along(element: s.Element, axis: s.Axis) -> Index | None:
    """In bytes. None if its address is not affine in that axis."""
    steps = None if element.operands else element.offset.affine([axis.variable])
    return steps and steps[1][0]


def is_burst(stride: Index | None) -> bool:
    return stride is not None and 0 < (stride.constant or 0) <= _WIDEST_BURST_STRIDE


def has_unit_stride(element: g.Node, axis: s.Axis, parts: int = 1) -> bool:
    if not isinstance(element, s.Element):
        return False
    return stride_along(element, axis) == index(parts * s.bytes_of(element.type))


def is_indirect(element: s.Element) -> bool:
    """Whether it is in the one form that hardware gathers: at an offset that an array holds."""
    return element.layout.strides == (ONE,) and element.layout.shape == (index(s.MAX_BYTES),)


def grouped(elements: Sequence[s.Element]) -> list[list[s.Element]]:
    """Those that lie close together at every point, each group in the order of its addresses."""
    groups: dict[object, list[list[s.Element]]] = {}
    for each in sorted(elements, key=lambda element: element.offset.offset):
        key = (each.layout.root, each.offset - each.offset.offset, each.operands)
        near = groups.setdefault(key, [[each]])
        if each.offset.offset - near[-1][0].offset.offset > 2 * _WIDEST_BURST_STRIDE:
            near.append([each])
        elif each is not near[-1][0]:
            near[-1].append(each)
    return [group for near in groups.values() for group in near]


def span_of(group: Sequence[s.Element]) -> int:
    return max(e.offset.offset + s.bytes_of(e.type) for e in group) - group[0].offset.offset


def is_packed(group: Sequence[s.Element], axis: s.Axis) -> bool:
    """Whether these targets fill a row with no gap."""
    stride, size = stride_along(group[0], axis), sum(s.bytes_of(each.type) for each in group)
    return is_burst(stride) and stride == index(size) and span_of(group) == size


def lanes_of(nest: s.Nest, fcas: int) -> int:
    """How many FCAs it can keep busy."""
    is_across = isinstance(nest, s.Reduce) and nest.is_across
    axis = nest.kept[-1] if isinstance(nest, s.Reduce) and is_across else nest.axes[-1]
    reads = [stride_along(each, axis) for each in s.elements_read(nest)]
    is_wide = all(is_burst(stride) or stride == ZERO for stride in reads)
    is_wide = is_wide and all(is_affine(each, nest) for each in s.elements_written(nest))
    if isinstance(nest, s.Compute) or is_across:
        is_wide = is_wide and all(
            is_packed(group, axis) for group in grouped(s.elements_written(nest))
        )
    if isinstance(nest, s.Compute):
        return fcas if is_wide and not (nest.is_rare or s.variables_written(nest)) else 1
    if is_across or not is_wide:
        return fcas if is_wide else 1
    is_ragged = len(nest.reduced) > 1 and order_matters(nest.op, nest.terms[0].type)
    # Only a whole subtree of a sum can be added up across lanes.
    return 1 if is_ragged else 1 << fcas.bit_length() - 1
