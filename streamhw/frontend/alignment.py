"""Bringing operands together: NumPy's broadcasting, and the delays that line streams up."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NoReturn

import numpy as np

from streamhw.frontend import builder, items
from streamhw.frontend.context import refuse, refuse_whole_stream
from streamhw.frontend.domains import Domain, never, require_length
from streamhw.frontend.lengths import Length, larger, positive, smaller, when
from streamhw.frontend.values import Value
from streamhw.ir.nodes import Rate
from streamhw.operators.scalars import INT64

TOO_SHORT = "the stream is too short for its slices"


def synchronised(values: Sequence[Value]) -> list[Value]:
    """The values, delayed so that the streams among them hold item i at the same position."""
    domains = [value.domain for value in values if value.domain]
    if not domains:
        return list(values)
    if any(domain is not domains[0] for domain in domains):
        values = _in_step(values)
    domain = next(value.domain for value in values if value.domain)
    if not domain.streaming:
        return list(values)
    wait = max(items.wait_for(value, domain) for value in values)
    domain = domain.delayed(wait)
    return [v.delayed(wait) if v.domain else items.streamed(v, domain) for v in values]


def _in_step(values: Sequence[Value]) -> list[Value]:
    streams = [(value, value.domain) for value in values if value.domain]
    lead = next((domain for value, domain in streams if value.rate == Rate.STREAM), streams[0][1])
    count = reduce(_common_count, (domain.count for _, domain in streams))
    offsets = {value: _offset(value, domain, lead, count) for value, domain in streams}
    latest = max(offsets.values())
    moved = {value: value.delayed(latest - offset) for value, offset in offsets.items()}
    filters = {(v.domain.keep, v.domain.streaming) for v in moved.values() if v.domain}
    if len(filters) > 1:
        refuse(
            "these arrays are not filtered by the same mask, so their items do not line up",
            "filter both with one mask, or combine them first and filter the result",
        )
    first = lead.first + latest
    for value, new in moved.items():
        assert new.domain
        domain = replace(new.domain, first=first, count=count, step=lead.step)
        moved[value] = new.along(new.axis, domain)
    return [moved.get(value, value) for value in values]


def _common_count(a: Length, b: Length) -> Length:
    difference = a - b
    if difference.constant == 0:
        return a
    if difference.rise or difference.table[difference.head :].all():
        refuse(
            f"streams of {a} and {b} items cannot be combined",
            "slice them to the same length, as in x[1:] - x[:-1]",
        )
    # NumPy broadcasts one item against none.
    require_length(when(larger(a, b) - 1, difference), "the streams' lengths do not match")
    least = smaller(a, b)
    return next((count for count in (a, b) if never(count - least)), least)


def _offset(value: Value, domain: Domain, lead: Domain, count: Length) -> int:
    """How many positions after `lead` the value's items come."""
    difference = domain.first - lead.first
    offset = difference.eventual
    if offset is None or (domain.step != lead.step and count.most > 1):
        if value.rate < Rate.STREAM and domain.keep is None:
            return 0
        refuse_whole_stream("combining items that lie ever further apart in the stream")
    if value.rate == Rate.STREAM or domain.keep:
        require_length(when(count, difference - offset), TOO_SHORT)
    return offset


def _mismatch(values: Sequence[Value]) -> NoReturn:
    shapes = " and ".join(value.describe() for value in values)
    if len({value.axis for value in values if value.domain}) > 1:
        refuse(
            f"shapes {shapes} pair every item with every other, which needs the whole stream first",
            "pass one of them as a Param of fixed size, or line the stream axes up with [:, None]",
        )
    refuse(
        f"shapes {shapes} do not broadcast together for every length n",
        "keep the stream axis apart from axes of fixed size, as in x[:, None] * w",
    )


def with_ndim(value: Value, ndim: int) -> Value:
    """With axes of size 1 added in front."""
    extra = ndim - value.ndim
    if extra <= 0:
        return value
    shape = (1,) * extra + value.shape
    if value.known is not None:
        return Value(value.dtype, value.known.reshape(shape))
    padded = value.mapped(lambda part: builder.reshape(part, shape))
    return padded.along(None if value.axis is None else value.axis + extra, value.domain)


def aligned(values: Sequence[Value]) -> list[Value]:
    """Values of one rank along one domain. Their other axes are left to broadcast."""
    values = items.fixed_if_far_apart(values)
    if not any(value.domain for value in values):
        return list(values)
    ndim = max(value.ndim for value in values)
    padded = [with_ndim(value, ndim) if value.ndim else value for value in values]
    longest = max(padded, key=lambda value: value.domain.count.most if value.domain else -1)
    assert longest.domain
    assert longest.axis is not None
    axis = longest.axis
    padded = [_unless_single(value, longest.domain) for value in padded]
    if any(v.domain and (v.axis, v.domain.group) != (axis, longest.domain.group) for v in padded):
        _mismatch(padded)
    for value in padded:
        if not value.domain and value.ndim and value.shape[axis] != 1:
            if value.shape[axis] > longest.domain.count.most or longest.domain.count.rise:
                _mismatch(padded)
    padded = synchronised(padded)
    domain = next(value.domain for value in padded if value.domain)
    return [_laid_along(with_ndim(value, ndim), axis, domain) for value in padded]


def _unless_single(value: Value, longest: Domain) -> Value:
    """A slice of one item, such as `x[:1]`, broadcasts along a longer stream."""
    domain = value.domain
    if domain is None or not domain.plain or not domain.count.most <= 1 < longest.count.most:
        return value
    require_length(when(longest.count, domain.count - 1), "the streams' lengths do not match")
    return items.fixed(value, 1)


def _laid_along(value: Value, axis: int, domain: Domain) -> Value:
    """An array of fixed size, as a stream: repeated, or one entry for each item."""
    size = value.shape[axis]
    if value.domain or size == 1:
        return value.along(axis, domain)
    if not domain.plain:
        _mismatch([value])
    require_length(domain.count - size, f"the stream must supply {size} items here")
    if size == 0:
        shape = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        return Value(value.dtype, np.zeros(shape, value.dtype)).along(axis, domain)
    offsets = builder.numbering(value.shape).take([0], axis)
    if (
        value.known is not None
        and value.known.tobytes() == value.known.take([0] * size, axis).tobytes()
    ):
        return value.mapped(lambda part: builder.shuffle([part], offsets)).along(axis, domain)
    stride = builder.literal(int(np.prod(value.shape[axis + 1 :])))
    row = builder.apply("mul", builder.reshape(domain.index(), ()), stride)
    index = builder.apply("add", row, builder.constant(offsets, INT64))
    return value.mapped(lambda part: builder.gather(part, index)).along(axis, domain)


def broadcast(values: Sequence[Value]) -> list[Value]:
    """Values of one shape along one domain."""
    together = aligned(values)
    try:
        shape = np.broadcast_shapes(*(value.shape for value in together))
    except ValueError:
        _mismatch(values)
    return [_expanded(value, shape) for value in together]


def _expanded(value: Value, shape: builder.Shape) -> Value:
    if value.known is not None:
        return Value(value.dtype, np.broadcast_to(value.known, shape))
    return value.mapped(lambda part: builder.broadcast(part, shape))


def fitted(target: Value, new: Value) -> tuple[Value, Value]:
    """Both sides of `target[...] = new`, in the target's shape."""
    extra = new.ndim - target.ndim
    if extra > 0 and set(new.shape[:extra]) == {1} and new.axis not in range(extra):
        axis = None if new.axis is None else new.axis - extra
        shape = new.shape[extra:]
        new = new.mapped(lambda part: builder.reshape(part, shape)).along(axis, new.domain)
    if new.domain and not target.domain:
        new = items.as_fixed(new, target)
    if target.domain and new.domain and target.domain.plain and new.domain.plain:
        new = _supplying(target.domain, new, new.domain)
    fitted_target, fitted_new = broadcast([target, new])
    if fitted_target.shape != target.shape:
        refuse(
            f"could not broadcast shape {new.describe()} into shape {target.describe()}",
            "give the value the shape of the part that it replaces",
        )
    return fitted_target, fitted_new


def _supplying(target: Domain, new: Value, source: Domain) -> Value:
    """A few items that go to the stream's other end are held as an array of fixed size."""
    wanted = source.count.eventual
    if wanted is None or (source.first - target.first).rise == 0:
        empty = when(target.count, positive(source.count) - 1)
        require_length(empty, "could not broadcast an empty array into a slice")
        return new
    require_length(when(target.count, source.count - wanted), TOO_SHORT)
    return items.fixed(new, wanted)
