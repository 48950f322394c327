"""The kernels for each number of states, and the chain that they make."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamhw import Kernel, Link
from streamhw.designs.protein_join import protein_join
from streamhw.designs.protein_root import protein_root
from streamhw.designs.tree_join import tree_join
from streamhw.designs.tree_root import tree_root
from streamhw.designs.tree_total import tree_total
from streamhw.util.errors import InputError

#: Tiles of nodes on chip. With four rates, a traversal of 4,096 taxa never needs more.
SLOTS = 64
PACKED: dict[Any, int] = {np.uint8: 4}
DEVICE = "xcu250"


class Kernels(NamedTuple):
    join: Kernel
    root: Kernel
    total: Kernel

    @property
    def links(self) -> list[Link]:
        # The logarithm is needed once for a site, where the others are for each node and rate.
        return [Link(self.join), Link(self.root, slots=4), Link(self.total, slots=2, narrowing=4)]


@cache
def kernels_for(states: int) -> Kernels:
    if states not in (4, 20):
        raise InputError(f"the tree engine has designs for 4 and 20 states, not {states}")
    joining = (tree_join, tree_root) if states == 4 else (protein_join, protein_root)
    return Kernels(*joining, tree_total)
