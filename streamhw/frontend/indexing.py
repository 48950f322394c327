"""Turns a NumPy index into views and gathers."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhw.frontend import alignment, builder, layout, lengths, views
from streamhw.frontend.context import refuse, refuse_whole_stream
from streamhw.frontend.domains import Bound, Domain, never, require_length
from streamhw.frontend.lengths import length
from streamhw.frontend.values import Value, cast
from streamhw.frontend.views import View
from streamhw.ir.nodes import Node, Rate
from streamhw.operators.scalars import INT64, IntType

EVERYTHING = slice(None)


def wrapped_index(index: Value, size: int) -> Value:
    """The index counted from the start, as int64. One that is out of bounds raises IndexError."""
    assert isinstance(index.type, IntType)
    declared = index.type if index.type.width < 64 else INT64
    index = cast(index, np.int64)
    node, bound = index.node, builder.literal(size)
    if declared.signed:
        node = builder.select(
            builder.apply("lt", node, builder.literal(0)), builder.apply("add", node, bound), node
        )
    if declared.min < -size or declared.max >= size:
        below = builder.apply("lt", index.node, builder.literal(-size))
        outside = builder.apply("or", below, builder.apply("le", bound, index.node))
        index.check_never(outside, f"index is out of bounds for an axis of size {size}", IndexError)
    return index.holding(node)


@dataclass(frozen=True)
class LookedUp:
    """NumPy's integer array indexing, where `indices` stand at some places of `key`.

    `indices` maps a place to the axis that it indexes and the index. An index of the stream axis
    must be `np.arange(len(x))`.
    """

    key: tuple[Any, ...]
    indices: dict[int, tuple[int, Value]]

    def flat_index(self, whole: Value) -> tuple[Value, Value]:
        """The whole, and in step with it, each chosen element's place in its item."""
        whole, *indices = alignment.synchronised(
            [whole, *(index for _, index in self.indices.values())]
        )
        axes = [axis for axis, _ in self.indices.values()]
        base = np.asarray(builder.numbering(whole.shape)[self._key(indices)])
        flat: Node | None = builder.constant(base, INT64) if base.any() else None
        for place, axis, index in zip(self.indices, axes, indices, strict=True):
            if axis != whole.axis:
                term = self._term(whole, indices, place, axis, index)
                flat = term if flat is None else builder.apply("add", term, flat)
        flat = builder.broadcast(flat or builder.literal(0), base.shape)
        domain = next((value.domain for value in (*indices, whole) if value.domain), None)
        axis_ = self._stream_axis(whole, indices, base.shape) if domain else None
        if domain and axis_ is not None and base.shape[axis_] != domain.group:
            views.require_ungrouped(whole)
        return whole, Value(np.dtype(np.int64), (flat,), axis_, domain)

    def _key(self, indices: list[Value], stretch: int = 1) -> tuple[Any, ...]:
        key = list(self.key)
        for place, index in zip(self.indices, indices, strict=True):
            key[place] = np.zeros(_stretched(index, stretch), np.intp)
        return tuple(key)

    def _term(
        self, whole: Value, indices: list[Value], place: int, axis: int, index: Value
    ) -> Node:
        size, count = whole.shape[axis], math.prod(index.shape)
        if index.rate == Rate.STREAM and not index.domain:
            index = index.along(None, next((v.domain for v in (whole, *indices) if v.domain), None))
        node = wrapped_index(index, size).node
        stride = math.prod(whole.shape[axis + 1 :])
        if stride > 1:
            node = builder.apply("mul", node, builder.literal(stride))
        # NumPy itself says which element of the index each chosen element comes from.
        ruler = np.arange(count).reshape(-1, *(1,) * (whole.ndim - axis - 1))
        key = list(self._key(indices))
        key[place] = builder.numbering(index.shape)
        ruler = np.broadcast_to(ruler, layout.resized(whole.shape, axis, count))
        return builder.shuffle([node], ruler[tuple(key)])

    def _stream_axis(self, whole: Value, indices: list[Value], shape: builder.Shape) -> int:
        longer = np.broadcast_to(np.False_, _stretched(whole, 2))[self._key(indices, 2)].shape
        axes = [axis for axis, size in enumerate(shape) if size != longer[axis]]
        if len(axes) != 1:
            refuse(
                "this index pairs every item with every other",
                "to pick from each item by its own index, write x[np.arange(len(x)), i]",
            )
        return axes[0]

    def get(self, whole: Value) -> Value:
        whole, flat = self.flat_index(whole)
        parts = (builder.gather(part, flat.node) for part in whole.parts)
        return flat.holding(*parts, dtype=whole.dtype)

    def put(self, whole: Value, part: Value) -> Value:
        whole, flat = self.flat_index(whole)
        if flat.domain and not whole.domain:
            refuse(
                "assigning through a stream of indices keeps only one of the items that share an "
                "index, even with +=",
                "accumulate with np.add.at(h, i, w), np.maximum.at or np.bincount",
            )
        flat, part = alignment.fitted(flat, part)
        whole, flat, part = alignment.synchronised([whole, flat, part])
        places = builder.constant(builder.numbering(whole.shape), INT64)
        for element in np.arange(math.prod(flat.shape)):
            here = builder.apply("eq", places, builder.pick(flat.node, element))
            new = part.mapped(functools.partial(builder.pick, index=element))
            whole = views.chosen(here, new, whole)
        return whole


def _stretched(value: Value, times: int) -> builder.Shape:
    if value.axis is None:
        return value.shape
    return layout.resized(value.shape, value.axis, times * value.shape[value.axis])


def views_for(whole: Value, key: list[Any]) -> list[View]:
    """For a key of None, Ellipsis, integers, values, and slices of integers or values."""
    key = list(key)
    axes = _first_axes(whole, key)
    chain: list[View] = []
    for place, entry in enumerate(key):
        if isinstance(entry, Value) and entry.known is None:
            mask = _as_mask(whole, axes[place], entry)
            if mask is not None:
                _require_lone_mask(key, place)
                key[place] = EVERYTHING
                filtered = views.Filtered(mask, axes[place])
                rest = [] if _takes_all(key) else views_for(filtered.get(whole), key)
                return [filtered, *rest]
    for place, entry in enumerate(key):
        if entry is not Ellipsis and whole.axis in range(axes[place], axes[place + 1]):
            key[place] = _along_stream(whole, entry, chain)
    indices = {}
    for place, entry in enumerate(key):
        if isinstance(entry, slice):
            key[place] = _fixed_slice(entry)
        elif isinstance(entry, Value) and entry.known is not None:
            key[place] = entry.known if entry.known.size else entry.known.astype(np.intp)
        elif isinstance(entry, Value):
            if entry.dtype.kind not in "iu":
                raise IndexError("arrays used as indices must be of integer (or boolean) type")
            indices[place] = (axes[place], entry)
    if indices:
        return [*chain, LookedUp(tuple(key), indices)]
    if chain and _takes_all(key):
        return chain
    return [*chain, views.Moved(operator.itemgetter(tuple(key)))]


def _takes_all(key: list[Any]) -> bool:
    return all(
        entry is Ellipsis or (isinstance(entry, slice) and entry == EVERYTHING) for entry in key
    )


def _first_axes(whole: Value, key: list[Any]) -> list[int]:
    """The first axis that each entry indexes, and then the axis after the last."""

    def width(entry: Any) -> int:
        if isinstance(entry, Value) and entry.dtype.kind == "b":
            return entry.ndim
        return 0 if entry is None or entry is Ellipsis else 1

    spare = whole.ndim - sum(map(width, key))
    if spare < 0:
        raise IndexError(f"too many indices for an array of shape {whole.describe()}")
    return np.cumsum([0, *(spare if e is Ellipsis else width(e) for e in key)]).tolist()


def counts_items(index: Value) -> bool:
    """Whether the index is `np.arange(len(x))`, perhaps with more axes or filtered."""
    if index.domain is None or not index.domain.streaming or index.node.size != 1:
        return False
    return builder.reshape(index.node, (1,)) is replace(index.domain, keep=None).index()


def _as_mask(whole: Value, axis: int, entry: Value) -> Value | None:
    if entry.dtype.kind == "b":
        if entry.ndim == 0:
            refuse("an index that is a single boolean adds an axis", "use np.where")
        return entry
    domain = entry.domain
    if axis == whole.axis and domain and domain.keep and entry.ndim == 1 and counts_items(entry):
        keep = builder.reshape(domain.keep, (1,))  # the index is np.nonzero(mask)
        return Value(np.dtype(bool), (keep,), 0, replace(domain, keep=None))
    return None


def _require_lone_mask(key: list[Any], place: int) -> None:
    others = key[:place] + key[place + 1 :]
    integers = place > 0 and any(isinstance(entry, int) for entry in others)
    if integers or any(isinstance(entry, Value) for entry in others):
        refuse(
            "a mask cannot be combined with other index arrays",
            "index in two steps, as in x[mask][:, columns]",
        )


def _bound(bound: int | Value | None) -> Bound:
    if not isinstance(bound, Value):
        return bound
    if bound.length is None:
        refuse(
            "this slice's bound is not known when the hardware is built",
            "slice with constants and len(x), or select with a mask: np.arange(len(x)) < k",
        )
    return bound.length


def _fixed_slice(entry: slice) -> slice:
    if any(isinstance(bound, Value) for bound in (entry.start, entry.stop, entry.step)):
        refuse(
            "this slice would give each item a size or place that is not known until the call",
            "slice with constants, or index with an array: table[start + np.arange(size)]",
        )
    return entry


def _along_stream(whole: Value, entry: Any, chain: list[View]) -> Any:
    """Adds the view for the stream axis, and gives the entry that remains for it."""
    assert whole.domain
    filtered = whole.domain.keep is not None
    if isinstance(entry, slice):
        if isinstance(entry.step, Value):
            refuse("this slice's step is not known until the call", "use a constant step")
        start, stop = _bound(entry.start), _bound(entry.stop)
        step = 1 if entry.step is None else entry.step
        if step == 0:
            raise ValueError("slice step cannot be zero")
        if step < 0:
            return _backwards(whole, entry, chain)
        if (start or 0, stop, step) == (0, None, 1):
            return EVERYTHING
        group = whole.domain.group
        phase = start or 0
        takes_lanes = not filtered and group > 1 and group % step == 0 and stop is None
        if takes_lanes and isinstance(phase, int) and 0 <= phase < step:
            return slice(phase, None, step)
        chain.append((views.FilteredSlice if filtered else views.Sliced)(start, stop, step))
        return EVERYTHING
    index = length(entry) if isinstance(entry, int) else entry.length
    if index is not None:
        chain.append(views.FilteredItem(index) if filtered else views.Item(index))
        return 0
    if entry.known is not None and entry.dtype.kind in "iu" and not filtered:
        chain.append(views.Items(entry.known.ravel().tolist()))
        return builder.numbering(entry.shape)
    if entry.last_of is not None:
        chain += [
            views.Filtered(entry.last_of, whole.axis or 0),
            views.FilteredItem(length(-1)),
        ]
        return 0
    if entry.domain and _same_filter(entry, whole.domain):
        return entry
    if entry.domain and whole.domain.plain and counts_items(entry):
        excess = lengths.larger(entry.domain.count - whole.domain.count, 0)
        require_length(excess, "index is out of bounds", IndexError)
        if not never(entry.domain.count - whole.domain.count):
            chain.append(views.Sliced(None, entry.domain.count))
        return entry
    refuse(
        "this picks items from anywhere in the stream, which needs the whole stream first",
        "declare the table as a Param; to shift or thin a stream, slice it",
    )


def _same_filter(index: Value, domain: Domain) -> bool:
    """Whether the index is `np.arange(len(y))` for this filtered `y`."""
    if domain.keep is None or domain.group > 1 or index.node.size != 1:
        return False
    return builder.reshape(index.node, (1,)) is domain.index()


def _backwards(whole: Value, entry: slice, chain: list[View]) -> slice:
    """A reversed slice of a few items at one end of the stream."""
    start = -1 if entry.start is None else entry.start
    stop = -1 if entry.stop is None and isinstance(start, int) and start >= 0 else entry.stop
    if (
        not isinstance(start, int)
        or not isinstance(stop, int)
        or (whole.domain and whole.domain.keep)
    ):
        refuse_whole_stream("reversing a stream")
    if entry.stop is not None and (start < 0) != (stop < 0):
        refuse_whole_stream("reversing a stream")
    chain.append(views.Items(range(start, stop, entry.step), ValueError))
    return EVERYTHING
