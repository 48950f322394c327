"""The order of a reduction: a binary tree that pairs neighbours, level by level.

An odd term at the end of a level waits for the next. So five terms add up as

    ((a + b) + (c + d)) + e

The interpreter, the passes, the CPU back end, the hardware and its models all take the tree from
`tree`. The subtree over any aligned run of 2 ** k terms is whole. That is why hardware can build
the low levels across its lanes and the rest in time, and get the same bits from any lane count.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamhw.operators.scalars import FloatType, ScalarType

_Term = TypeVar("_Term")


class TreeLevel(NamedTuple):
    """The next level's terms are `op(terms[left], terms[right])`, and then `terms[waiting]`."""

    left: slice
    right: slice
    waiting: slice
    #: Whether there is a term in `waiting`.
    is_odd: bool


def tree(terms: int) -> list[TreeLevel]:
    """The levels that reduce so many terms to one, from the leaves up."""
    levels = []
    while terms > 1:
        pairs, odd = divmod(terms, 2)
        end = 2 * pairs
        levels.append(TreeLevel(slice(0, end, 2), slice(1, end, 2), slice(end, terms), bool(odd)))
        terms = pairs + odd
    return levels


def tree_levels(terms: int) -> int:
    return len(tree(terms))


def order_matters(op: str, type_: ScalarType) -> bool:
    """Whether another order could give other bits."""
    return isinstance(type_, FloatType) and op in ("add", "mul")


def reduce_terms(
    terms: Sequence[_Term],
    combine: Callable[[_Term, _Term], _Term],
    wait: Callable[[_Term], _Term] = lambda term: term,
) -> _Term:
    """One pair at a time. A term goes through `wait` at each level at which it has no neighbour."""
    for level in tree(len(terms)):
        pairs = map(combine, terms[level.left], terms[level.right])
        terms = [*pairs, *map(wait, terms[level.waiting])]
    return terms[0]


def reduce_axis(
    terms: NDArray[Any],
    combine: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]],
    axis: int = 0,
    xp: ModuleType = np,
) -> NDArray[Any]:
    """One level at a time, on an array of NumPy or CuPy."""
    axis %= terms.ndim
    before: Any = (slice(None),) * axis
    for level in tree(terms.shape[axis]):
        pairs = combine(terms[*before, level.left], terms[*before, level.right])
        waiting = terms[*before, level.waiting]
        terms = xp.concatenate([pairs, waiting], axis=axis) if level.is_odd else pairs
    return terms[*before, 0, ...]
