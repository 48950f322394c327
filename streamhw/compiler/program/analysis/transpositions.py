"""Finds the copies whose two sides lie in order along different axes."""

from collections.abc import Sequence
from typing import NamedTuple

from streamhw.compiler.program.analysis.dependence import is_affine
from streamhw.compiler.program.analysis.streams import stride_along
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, index

#: In the inputs: along each of the two axes, and in all. With fewer, single elements do as well.
LEAST_SIDE, LEAST_POINTS = 8, 4096
#: The bytes of what moves as one element.
MOST_SPAN = 16


class Walk(NamedTuple):
    """One side of a copy: its first address, and the bytes along each axis."""

    start: Index
    steps: tuple[Index, ...]


class Transposition(NamedTuple):
    #: That along the source's rows, that along the target's, and then the others outwards.
    axes: tuple[s.Axis, ...]
    source: Walk
    target: Walk
    span: int
    alignment: int


def transposition_of(nest: s.Statement) -> Transposition | None:
    if not isinstance(nest, s.Compute) or nest.is_rare or nest.is_sweep or not nest.effects:
        return None
    pairs = [
        (each.value, each.target)
        for each in nest.effects
        if isinstance(each, s.Store) and isinstance(each.value, s.Element)
    ]
    if len(pairs) < len(nest.effects) or not all(is_affine(e, nest) for p in pairs for e in p):
        return None
    pairs.sort(key=lambda pair: pair[1].offset.offset)
    span = 0
    for pair in pairs:
        for part, first in zip(pair, pairs[0], strict=True):
            if part.layout.root is not first.layout.root or part.offset != first.offset + span:
                return None
        span += s.bytes_of(pair[0].type)
    along, down = (
        next((axis for axis in nest.axes if stride_along(each, axis) == index(span)), None)
        for each in pairs[0]
    )
    if not along or not down or along == down or span.bit_count() > 1 or span > MOST_SPAN:
        return None
    axes = (along, down, *(axis for axis in reversed(nest.axes) if axis not in (along, down)))
    source, target = (_walk(each, axes) for each in pairs[0])
    return Transposition(axes, source, target, span, s.bytes_of(pairs[0][0].type))


def _walk(element: s.Element, axes: Sequence[s.Axis]) -> Walk:
    found = element.offset.affine(axis.variable for axis in axes)
    assert found is not None
    return Walk(found[0] + element.layout.root, found[1])
