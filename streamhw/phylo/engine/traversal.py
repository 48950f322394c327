"""The joins that a result needs, under each way of keeping nodes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: Which nodes stay in the board's memory: each one; those that are needed a second time and are
#: some work to make; or none, so that every result starts from the tips.
WAYS_OF_KEEPING = ("all", "reused", "none")
#: A large FPGA does about this many joins in the time that its memory takes to move one node.
_WORTH_KEEPING = 6


class Counts(NamedTuple):
    #: Counted once for all the categories, and with the root's edge if it has one.
    joins: int
    #: Children that come from the board's memory, and nodes that go there.
    tips_read: int
    nodes_read: int
    nodes_written: int


class Shape(NamedTuple):
    patterns: int
    categories: int
    #: The host is given each pattern's log-likelihood.
    per_site: bool


class Traversal(NamedTuple):
    patterns: int
    categories: int
    per_site: bool
    #: For each of `WAYS_OF_KEEPING`, whichever of them really ran.
    counts: tuple[Counts, ...]

    @property
    def shape(self) -> Shape:
        return Shape(self.patterns, self.categories, self.per_site)


def side_by_side(categories: int) -> list[range]:
    """The groups of rate categories that go through a tree together.

    Several at once hide the pipeline's latency, and no more than four fit the scratchpad.
    """
    return [range(categories)[first : first + 4] for first in range(0, categories, 4)]


@dataclass(eq=False, repr=False)
class Subtree:
    """Its meaning never changes, so a node can be joined anew while its parent stays as it was."""

    name: str
    #: Empty for a tip, or for a node whose likelihoods the host gave.
    children: tuple["Branch", ...] = ()
    is_tip: bool = False
    #: Some node's number still stands for it.
    is_current: bool = True
    was_needed: bool = False
    #: The ways of keeping under which it would now be in the board's memory.
    kept_by: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.joins: int = sum(each.subtree.joins for each in self.children) + bool(self.children)


class Branch(NamedTuple):
    subtree: Subtree
    matrices: NDArray[np.float32]


class Walk(NamedTuple):
    #: Children before parents, and larger ones first, so that few results wait on chip.
    joins: list[Subtree]
    kept: list[Subtree]
    counts: Counts


def route_to(root: Subtree, keep: str) -> Walk:
    #: For each join, those that making it again would take.
    efforts: dict[Subtree, int] = {}
    kept, read = [], set()
    stack = [(root, False)]
    while stack:
        subtree, has_children = stack.pop()
        children = [branch.subtree for branch in subtree.children]
        if has_children:
            effort = 1 + sum(efforts.get(child, 0) for child in children)
            is_reused = subtree.was_needed and effort >= _WORTH_KEEPING
            if subtree.is_current and (keep == "all" or (keep == "reused" and is_reused)):
                kept.append(subtree)
                effort = 0
            efforts[subtree] = effort
        elif not children or keep in subtree.kept_by:
            read.add(subtree)
        elif subtree not in efforts:
            stack.append((subtree, True))
            stack += [(child, False) for child in sorted(children, key=lambda each: each.joins)]
    tips = sum(each.is_tip for each in read)
    return Walk(list(efforts), kept, Counts(len(efforts), tips, len(read) - tips, len(kept)))
