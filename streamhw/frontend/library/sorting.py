"""Sorting within an item."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamhw.frontend.context import refuse
from streamhw.frontend.library.gathers import sorts_before
from streamhw.frontend.library.reductions import axes_of, sees_nan
from streamhw.frontend.library.shapes import within_items
from streamhw.frontend.registry import implements
from streamhw.frontend.tracer import Operand, Tracer, as_array, value_of


def _merge_exchange(size: int) -> Iterator[tuple[Any, Any]]:
    """Batcher's sorting network: for each round, the lower and upper places that it compares."""
    top = 1 << (size - 1).bit_length() >> 1
    for level in reversed(range(top.bit_length())):
        bit = 1 << level
        rounds = [
            (bit, 0),
            *((far - bit, bit) for far in (top >> k for k in range(top.bit_length() - 1 - level))),
        ]
        for distance, wanted in rounds:
            lower = np.flatnonzero(np.arange(size - distance) & bit == wanted)
            yield lower, lower + distance


def _last(a: Operand, axis: int | None, what: str) -> Any:
    x = as_array(a)
    within_items(x.value, axis, what)
    return x.flatten() if axis is None else np.moveaxis(x, axis, -1).copy()


@implements(np.sort)
def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Any:
    x = _last(a, axis, "sorting")
    for lower, upper in _merge_exchange(x.shape[-1]):
        pair = x[..., lower], x[..., upper]
        x[..., lower], x[..., upper] = np.fmin(*pair), np.maximum(*pair)  # NaN goes last
    return np.moveaxis(x, -1, axis or 0)


@implements(np.ndarray.sort)
def sort_in_place(
    a: Tracer, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> None:
    a.store(sort(a, axis))


@implements(np.argsort, np.ndarray.argsort)
def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Any:
    x = _last(a, axis, "sorting")
    if not stable and kind not in ("stable", "mergesort"):
        refuse(
            "np.argsort orders equal elements differently from one machine to another",
            "add kind='stable'",
        )
    places = np.arange(x.shape[-1])
    before = sorts_before(x[..., None, :], x[..., :, None])
    ranks = np.where(places < places[:, None], ~before.mT, before).sum(-1)
    order = np.bitwise_or.reduce(np.where(ranks[..., None, :] == places[:, None], places, 0), -1)
    return np.moveaxis(order, -1, axis or 0)


@implements(np.median)
def median(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = as_array(a)
    within_items(x.value, axis, "a median")
    axes = axes_of(axis, x.ndim)
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    for _ in axes[1:]:
        x = np.concatenate(np.unstack(x, axis=-2), -1)
    ordered, size = sort(x), x.shape[-1]
    middle = ordered[..., (size - 1) // 2 : size // 2 + 1].mean(-1)
    if sees_nan(x):
        middle = np.where(np.isnan(ordered[..., -1]), np.nan, middle)
    return value_of(np.expand_dims(middle, axes) if keepdims else middle)
