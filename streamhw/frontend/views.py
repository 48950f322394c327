"""Views, the parts of an array that can be read and replaced, and the storage that they share."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Protocol
from weakref import WeakSet

import numpy as np

from streamhw.frontend import alignment, builder, items, layout, lengths
from streamhw.frontend.context import refuse, refuse_whole_stream
from streamhw.frontend.domains import Bound, Domain, require_length
from streamhw.frontend.lengths import Length, length
from streamhw.frontend.values import Value
from streamhw.ir.nodes import Node
from streamhw.util.errors import SourceLine


class View(Protocol):
    def get(self, whole: Value) -> Value: ...

    def put(self, whole: Value, part: Value) -> Value:
        """The whole with this part replaced. `part` has its dtype, and broadcasts."""


def chosen(condition: Node, if_true: Value, if_false: Value) -> Value:
    """A choice between values that are in step, along `if_false`'s domain."""
    pairs = zip(if_true.parts, if_false.parts, strict=True)
    return if_false.holding(*(builder.select(condition, new, old) for new, old in pairs))


@dataclass(frozen=True)
class Moved:
    """Elements chosen within each item, by a NumPy function that only moves elements."""

    move: layout.Move

    def get(self, whole: Value) -> Value:
        return layout.rearranged(whole, self.move)

    def put(self, whole: Value, part: Value) -> Value:
        _, part = alignment.fitted(self.get(whole), part)
        places = np.ravel(self.move(builder.numbering(whole.shape)))
        if whole.known is not None and part.known is not None:
            data = whole.known.copy()
            data.reshape(-1)[places] = part.known.reshape(-1)
            return Value(whole.dtype, data)
        whole, part = alignment.synchronised([whole, part])

        def overwritten(arrays: list[builder.Index]) -> builder.Index:
            old, new = arrays
            old.reshape(-1)[places] = new.reshape(-1)
            return old

        return layout.joined([whole, part], overwritten, whole.axis)


@dataclass(frozen=True)
class Component:
    """The real (0) or imaginary (1) part of a complex array."""

    which: int

    def get(self, whole: Value) -> Value:
        dtype = np.finfo(whole.dtype).dtype
        if whole.known is not None:
            return Value(dtype, (whole.known.real, whole.known.imag)[self.which])
        return whole.holding(whole.parts[self.which], dtype=dtype)

    def put(self, whole: Value, part: Value) -> Value:
        _, part = alignment.fitted(self.get(whole), part)
        if whole.known is not None and part.known is not None:
            data = whole.known.copy()
            (data.real, data.imag)[self.which][...] = part.known
            return Value(whole.dtype, data)
        whole, part = alignment.synchronised([whole, part])
        return whole.holding(*(part.node if k == self.which else whole.parts[k] for k in (0, 1)))


@dataclass(frozen=True)
class Blocked:
    """The stream, with the elements of `size` positions at one."""

    size: int

    def get(self, whole: Value) -> Value:
        return layout.blocked(whole, self.size)

    def put(self, whole: Value, part: Value) -> Value:
        _, part = alignment.fitted(self.get(whole), part)
        assert whole.domain
        assert whole.axis is not None
        if whole.domain.group > 1:
            _refuse_grouped()
        for phase in range(self.size):
            index = builder.numbering(part.shape).take([phase], whole.axis)
            lane = layout.picked(part, index, whole.axis)
            whole = Sliced(phase, None, self.size).put(whole, lane)
        return whole


def _refuse_grouped() -> None:
    refuse(
        "a flattened or repeated stream cannot be sliced, shifted or indexed along its length",
        "do that before flattening, while each item is still a row",
    )


def require_ungrouped(value: Value) -> Domain:
    assert value.domain
    if value.domain.group > 1 or not value.domain.streaming:
        _refuse_grouped()
    return value.domain


@dataclass(frozen=True)
class Sliced:
    """`[start:stop:step]` along a stream that is not filtered."""

    start: Bound
    stop: Bound
    step: int = 1

    def get(self, whole: Value) -> Value:
        domain = require_ungrouped(whole).sliced(self.start, self.stop, self.step)
        return whole.along(whole.axis, domain).delayed(domain.lookahead)

    def put(self, whole: Value, part: Value) -> Value:
        region = require_ungrouped(whole).sliced(self.start, self.stop, self.step)
        old, part = alignment.fitted(self.get(whole), part)
        assert old.domain
        wait = (old.domain.first - region.first).eventual
        if wait is None or wait < 0 or (old.domain.step != region.step and region.count.most > 1):
            refuse_whole_stream("moving items ever further along the stream")
        drift = lengths.when(region.count, old.domain.first - region.first - wait)
        require_length(drift, alignment.TOO_SHORT)
        return chosen(region.delayed(wait).occupied(), part, whole.delayed(wait))


@dataclass(frozen=True)
class Item:
    """One item of a stream that is not filtered, with its axis kept at size 1."""

    index: Length

    def _from_start(self, whole: Value) -> Length:
        count = require_ungrouped(whole).count
        index = lengths.where(lengths.positive(self.index * -1), self.index + count, self.index)
        outside = lengths.larger(index * -1, index + 1 - count)
        require_length(lengths.larger(outside, 0), "index is out of bounds", IndexError)
        return self.index + count if self.index.most < 0 else index

    def get(self, whole: Value) -> Value:
        return items.item(whole, self._from_start(whole))

    def put(self, whole: Value, part: Value) -> Value:
        index = self._from_start(whole)
        _, part = alignment.fitted(self.get(whole), part)
        return Sliced(index, index + 1).put(whole, part)


class Fixed:
    """A slice of bounded length, such as `x[:4]`, as an array of fixed size."""

    def get(self, whole: Value) -> Value:
        return items.as_fixed(whole, whole)

    def put(self, whole: Value, part: Value) -> Value:
        _, part = alignment.fitted(self.get(whole), part)
        return alignment.fitted(whole, part)[1]


@dataclass(frozen=True)
class Items:
    """A fixed list of items."""

    indices: Sequence[int]
    error: type[Exception] = IndexError

    def get(self, whole: Value) -> Value:
        assert whole.axis is not None
        needed = max((max(index + 1, -index) for index in self.indices), default=0)
        domain = require_ungrouped(whole)
        domain.require_elements(needed, f"this index needs {needed} items", self.error)
        picks = [Item(length(index)).get(whole) for index in self.indices]
        return layout.concatenated(picks, whole.axis) if picks else items.fixed(whole, 0)

    def put(self, whole: Value, part: Value) -> Value:
        _, part = alignment.fitted(self.get(whole), part)
        for k, index in enumerate(self.indices):
            piece = layout.picked(part, builder.numbering(part.shape).take([k], whole.axis), None)
            whole = Item(length(index)).put(whole, piece)
        return whole


@dataclass(frozen=True)
class Filtered:
    """The elements that a boolean mask keeps, over the mask's axes from `axis` on."""

    mask: Value
    axis: int

    def _mask_for(self, whole: Value) -> tuple[Value, Value]:
        after = whole.ndim - self.axis - self.mask.ndim
        covered = slice(self.axis, self.axis + self.mask.ndim)
        stream_axis = None if self.mask.axis is None else self.mask.axis + self.axis
        covers_stream = whole.axis in range(covered.start, covered.stop)
        if whole.shape[covered] != self.mask.shape or stream_axis != (
            whole.axis if covers_stream else None
        ):
            refuse(
                f"a mask of shape {self.mask.describe()} does not match shape {whole.describe()}",
                "compute the mask from the array that it filters, or from one of the same shape",
            )
        if whole.domain and self.mask.domain:
            require_length(
                whole.domain.count - self.mask.domain.count,
                "the boolean index does not match the array's length",
                IndexError,
            )
        mask = layout.expanded(self.mask, tuple(range(-after, 0)))
        whole, mask = alignment.aligned([whole, alignment.with_ndim(mask, whole.ndim)])
        return whole, mask

    def get(self, whole: Value) -> Value:
        if (whole.domain and whole.axis != self.axis) or self.mask.axis:
            refuse(
                "this mask would give each item a size that depends on the data",
                "keep the array's shape with np.where(mask, x, fill)",
            )
        whole, mask = self._mask_for(whole)
        if whole.element_mask() and mask.node.size != whole.shape[self.axis]:
            refuse("a filtered array cannot take a mask of more axes", "combine the masks with &")
        group = math.prod(self.mask.shape)
        domain = whole.domain or Domain(length(0), length(1), streaming=False)
        keep = builder.both(domain.keep, builder.reshape(mask.node, (group,) if group > 1 else ()))
        shape = (*whole.shape[: self.axis], group, *whole.shape[self.axis + self.mask.ndim :])
        merged = whole.mapped(lambda node: builder.reshape(node, shape))
        return merged.along(self.axis, replace(domain, group=group, keep=keep))

    def put(self, whole: Value, part: Value) -> Value:
        whole, mask = self._mask_for(whole)
        if part.ndim == 0:
            whole, mask, part = alignment.aligned([whole, mask, part])
            return chosen(mask.node, part, whole)
        old = Filtered(layout.rearranged(mask, self._own_axes(whole)), self.axis).get(whole)
        fitted_old, part = alignment.fitted(old, part)
        assert old.domain
        assert fitted_old.domain
        wait = (fitted_old.domain.first - old.domain.first).eventual or 0
        part = part.mapped(lambda node: builder.reshape(node, whole.shape))
        return chosen(mask.delayed(wait).node, part, whole.delayed(wait))

    def _own_axes(self, whole: Value) -> layout.Move:
        """Undoes the axes that `_mask_for` added."""
        added = (*range(self.axis), *range(self.axis + self.mask.ndim, whole.ndim))
        return lambda mask: mask.squeeze(added)


def _refuse_filtered_assignment() -> NoReturn:
    refuse(
        "part of a filtered stream cannot be assigned to",
        "assign before filtering, or use np.where",
    )


@dataclass(frozen=True)
class FilteredSlice:
    """A slice of a filtered stream. Dropping the last items means waiting for later ones."""

    start: Bound
    stop: Bound
    step: int

    def get(self, whole: Value) -> Value:
        domain = require_ungrouped(whole)
        start, stop = self.start or 0, self.stop
        if not isinstance(start, int) or not isinstance(stop, int | None) or start < 0:
            refuse_whole_stream("slicing a filtered stream from its end")
        rank, keep = builder.reshape(domain.index(), ()), domain.keep
        if stop is not None and stop < 0:
            for _ in range(-stop):
                whole = whole.mapped(functools.partial(builder.previous, mask=domain.mask()))
            start -= stop
        elif stop is not None:
            keep = builder.both(keep, builder.apply("lt", rank, builder.literal(stop)))
        if start:
            keep = builder.both(keep, builder.apply("le", builder.literal(start), rank))
        if self.step > 1:
            phase = builder.apply("mod", rank, builder.literal(self.step))
            keep = builder.both(
                keep, builder.apply("eq", phase, builder.literal(start % self.step))
            )
        return whole.along(whole.axis, replace(domain, keep=keep))

    def put(self, whole: Value, part: Value) -> Value:
        _refuse_filtered_assignment()


@dataclass(frozen=True)
class FilteredItem:
    """One item of a filtered stream, such as the first that passes."""

    index: Length

    def get(self, whole: Value) -> Value:
        domain, index = require_ungrouped(whole), self.index.constant
        if index is None:
            refuse("this index depends on the stream's length", "count from either end")
        domain.require_elements(max(index + 1, -index), "index is out of bounds", IndexError)

        def picked(node: Node) -> Node:
            if index >= 0:
                here = builder.apply(
                    "eq", builder.reshape(domain.index(), ()), builder.literal(index)
                )
                return items.only(node, builder.both(here, domain.mask()))
            for _ in range(-index - 1):
                node = builder.previous(node, domain.mask())
            return items.only(builder.previous(node, domain.mask()), items.after(domain))

        return whole.mapped(picked).along(None, None)

    def put(self, whole: Value, part: Value) -> Value:
        _refuse_filtered_assignment()


class Storage:
    """What an array and its views share."""

    def __init__(self, value: Value) -> None:
        self.value = value
        #: Why it may not be written, and what to write instead.
        self.read_only: tuple[str, str] | None = None
        #: Storage that NumPy may or may not share with this, depending on strides.
        self.aliases: WeakSet[Storage] = WeakSet()
        self.in_doubt = False
        #: The kernel's argument that this is, if any.
        self.argument = ""
        self.first_change: SourceLine | None = None


def changing_an_argument(name: str) -> tuple[str, str]:
    return (
        f"this changes the argument {name} in place, but the change would not reach the caller",
        f"return {name} itself, or work on a copy: {name} = {name}.copy()",
    )


def read(value: Value, chain: list[View]) -> Value:
    return functools.reduce(lambda whole, view: view.get(whole), chain, value)


def written(whole: Value, chain: list[View], part: Value) -> Value:
    view, *rest = chain
    return view.put(whole, written(view.get(whole), rest, part) if rest else part)
