"""One tree over one set of site patterns, as buffers and calls of the engine's chain."""

import weakref
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhw import Call, Chain
from streamhw.designs.tree_join import HEADROOM
from streamhw.phylo.engine.kernels import Kernels
from streamhw.phylo.engine.traversal import (
    WAYS_OF_KEEPING,
    Branch,
    Subtree,
    Traversal,
    Walk,
    route_to,
    side_by_side,
)
from streamhw.util import hooks
from streamhw.util.errors import InputError

_SERIAL_NUMBERS = count()


class Likelihood(NamedTuple):
    total: float
    #: For each pattern, if asked for.
    sites: NDArray[np.float64] | None


class Partition:
    """Nodes go by numbers. Joins wait until a likelihood needs them, and then run as one list.

    Matrices have the axes (category, from, to), and no row may sum to much over 1.
    """

    def __init__(
        self,
        chain: Chain,
        kernels: Kernels,
        work: Counter[Traversal],
        shape: tuple[int, int, int],
        keep: str,
    ) -> None:
        self._chain, self._kernels, self._work, self._keep = chain, kernels, work, keep
        self._categories, self._patterns, self._states = self._shape = shape
        self._identity = np.tile(np.eye(self._states, dtype=np.float32), (self._categories, 1, 1))
        self._nodes: dict[int, Subtree] = {}
        self._weights, self._invariant, self._site, self._sites, self._total = (
            _named(what) for what in ("weights", "invariant", "site", "sites", "total")
        )
        self.set_weights(np.ones(self._patterns))

    def set_tip(self, node: int, sets: ArrayLike) -> None:
        """For each pattern, a bit for each state that the tip allows."""
        sets = _shaped("a tip", sets, (self._patterns,))
        if sets.dtype.kind not in "iu" or sets.min() < 0 or sets.max() >= 1 << self._states:
            raise InputError(f"a tip's sets of states are whole numbers of {self._states} bits")
        dtype = self._kernels.join.arguments["left_tip"].dtype
        self._set_leaf(node, Subtree(_named("tip"), is_tip=True), sets.astype(dtype)[None])

    def set_partials(self, node: int, partials: ArrayLike) -> None:
        """With the axes (category, pattern, state)."""
        items = _items(_probabilities("partials", partials, self._shape))
        self._set_leaf(node, Subtree(_named("node")), items)

    def set_weights(self, weights: ArrayLike) -> None:
        """How often each pattern occurs."""
        weights = _probabilities("weights", weights, (self._patterns,))
        self._chain[self._weights] = weights.astype(np.float32)

    def set_invariant(self, likelihoods: ArrayLike) -> None:
        """What each pattern's likelihood starts from: the share of sites that never change."""
        likelihoods = _probabilities("likelihoods", likelihoods, (self._patterns,))
        self._chain[self._invariant] = _items(likelihoods[:, None])

    def join(
        self, parent: int, left: int, p_left: ArrayLike, right: int, p_right: ArrayLike
    ) -> None:
        children = self._branch(left, p_left), self._branch(right, p_right)
        self._replace(parent, Subtree(_named("node"), children))

    def log_likelihood(
        self,
        node: int,
        frequencies: ArrayLike,
        category_weights: ArrayLike,
        other: int | None = None,
        matrices: ArrayLike | None = None,
        per_site: bool = False,
    ) -> Likelihood:
        """With `node` as the root, or else at its end of the edge to `other`. Zero gives -inf."""
        priors = np.outer(
            _probabilities("category weights", category_weights, (self._categories,)),
            _probabilities("frequencies", frequencies, (self._states,)),
        ).astype(np.float32)
        root = self._subtree(node)
        if (other is None) != (matrices is None) or (other is None and root.is_tip):
            raise InputError("a likelihood is taken at an inner node, or on an edge with matrices")
        if other is not None and matrices is not None:
            ends = Branch(root, self._identity), self._branch(other, matrices)
            root = Subtree(_named("edge"), ends, is_current=False)
        routes = {keep: route_to(root, keep) for keep in WAYS_OF_KEEPING}
        route = routes[self._keep]
        kept = [name for each in route.kept for name in self._names(each)]
        results = [self._total, self._sites] if per_site else [self._total]
        self._chain.run(self._calls(route, root, priors), keep=kept + results)
        self._note(routes, per_site)
        total, *sites = (self._chain[name] for name in results)
        hooks.synchronise()
        return Likelihood(float(total), sites[0] if sites else None)

    def close(self) -> None:
        """Gives the board's memory back."""
        while self._nodes:
            self._retire(self._nodes.popitem()[1])
        _remove(self._chain, [self._weights, self._invariant, self._sites, self._total])

    def _calls(self, route: Walk, root: Subtree, priors: NDArray[np.float32]) -> Iterator[Call]:
        kernels = self._kernels
        so_far = self._invariant if self._invariant in self._chain else None
        for group in side_by_side(self._categories):
            for subtree in route.joins:
                left, right = subtree.children
                for rate in group:
                    sides = _side("left", left, rate) | _side("right", right, rate)
                    yield Call(kernels.join, _name(subtree, rate), **sides)
            for rate in group:
                name = _name(root, rate)
                yield Call(kernels.root, self._site, root=name, site=so_far, prior=priors[rate])
                so_far = self._site
        yield Call(kernels.total, (self._sites, self._total), site=so_far, count=self._weights)

    def _note(self, routes: dict[str, Walk], per_site: bool) -> None:
        """Follows every way of keeping, so that a projection can compare them."""
        for keep, route in routes.items():
            for subtree in route.kept:
                subtree.kept_by.add(keep)
        for subtree in routes["all"].joins:
            subtree.was_needed = True
        counts = tuple(route.counts for route in routes.values())
        self._work[Traversal(self._patterns, self._categories, per_site, counts)] += 1

    def _subtree(self, node: int) -> Subtree:
        if node not in self._nodes:
            raise InputError(f"node {node} has not been set or joined")
        return self._nodes[node]

    def _branch(self, node: int, matrices: ArrayLike) -> Branch:
        matrices = _shaped("matrices", matrices, (self._categories, self._states, self._states))
        # An eigendecomposition leaves tiny negative entries, and tree_join takes no sign.
        matrices = np.abs(np.maximum(matrices, 0), dtype=np.float32)
        if not matrices.sum(axis=2).max() <= 2:
            raise InputError("a transition matrix holds NaN, or has a row that sums to more than 1")
        return Branch(self._subtree(node), matrices)

    def _set_leaf(self, node: int, leaf: Subtree, arrays: NDArray[Any]) -> None:
        """It cannot be made again, so it stays for as long as any subtree holds it."""
        names = self._names(leaf)[: len(arrays)]
        for name, array in zip(names, arrays, strict=True):
            self._chain[name] = array
        weakref.finalize(leaf, _remove, self._chain, names).atexit = False
        self._replace(node, leaf)

    def _replace(self, node: int, subtree: Subtree) -> None:
        if node in self._nodes:
            self._retire(self._nodes[node])
        self._nodes[node] = subtree

    def _retire(self, subtree: Subtree) -> None:
        if self._keep in subtree.kept_by:
            _remove(self._chain, self._names(subtree))
        subtree.is_current = False
        subtree.kept_by.clear()

    def _names(self, subtree: Subtree) -> list[str]:
        return [_name(subtree, rate) for rate in range(self._categories)]


def _named(what: str) -> str:
    return f"{what} {next(_SERIAL_NUMBERS)}"


def _name(subtree: Subtree, rate: int) -> str:
    return subtree.name if subtree.is_tip else f"{subtree.name} rate {rate}"


def _side(side: str, branch: Branch, rate: int) -> dict[str, Any]:
    name, is_tip = _name(branch.subtree, rate), branch.subtree.is_tip
    return {
        side: None if is_tip else name,
        f"{side}_tip": name if is_tip else None,
        f"p_{side}": branch.matrices[rate],
    }


def _remove(chain: Chain, names: list[str]) -> None:
    for name in names:
        if name in chain:
            del chain[name]


def _shaped(what: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != shape:
        raise InputError(f"{what} must have shape {shape} in this partition, not {array.shape}")
    return array


def _probabilities(what: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    array = _shaped(what, values, shape).astype(np.float64)
    if not 0 <= array.min() <= array.max() < np.inf:
        raise InputError(f"{what} must be finite, and 0 or more")
    return np.abs(array)


def _items(likelihoods: NDArray[np.float64]) -> NDArray[np.float32]:
    """As tree_join holds them: scaled to its headroom, and followed by their power."""
    _, power = np.frexp(likelihoods.max(axis=-1, keepdims=True))
    scaled = np.ldexp(likelihoods, HEADROOM - power)
    return np.concatenate([scaled, power], axis=-1).astype(np.float32)
