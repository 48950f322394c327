"""The tree engine: a chain of the kernels tree_join, tree_root and tree_total, and trees on it."""

import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhw import Backend, Call, Chain, InputError, Kernel, Link, Usage, load_board, synchronise
from streamhw.designs.protein_join import protein_join
from streamhw.designs.protein_root import protein_root
from streamhw.designs.tree_join import HEADROOM, ONE, tree_join
from streamhw.designs.tree_root import tree_root
from streamhw.designs.tree_total import tree_total
from streamhw.util.wording import counted

#: The numbers of states that the engine has designs for.
STATES = (4, 20)
#: Tiles of nodes on chip. With four rates, 250 taxa never need more, and larger trees seldom do.
SLOTS = 32
PACKED: dict[Any, int] = {np.uint8: 4}
DEVICE = "xcu250"

#: Which nodes stay in the board's memory: each one; those that are needed a second time and are
#: some work to make; or none, so that every result starts from the tips.
WAYS_OF_KEEPING = ("all", "reused", "none")
#: A large FPGA does about this many joins in the time that its memory takes to move one node.
_WORTH_KEEPING = 6

_SERIAL_NUMBERS = count()


class Kernels(NamedTuple):
    join: Kernel
    root: Kernel
    total: Kernel

    @property
    def links(self) -> list[Link]:
        # A site has one logarithm, and a root for each rate, but a join for each node and rate.
        root, total = Link(self.root, slots=2, narrowing=2), Link(self.total, slots=2, narrowing=4)
        return [Link(self.join), root, total]


@cache
def kernels_for(states: int) -> Kernels:
    if states not in STATES:
        raise InputError(f"the tree engine has designs for 4 and 20 states, not {states}")
    joining = (tree_join, tree_root) if states == 4 else (protein_join, protein_root)
    return Kernels(*joining, tree_total)


# The joins that a result needs, under each way of keeping nodes.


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

    children: tuple["Branch", ...] = ()
    #: The name of a tip's buffer.
    tip: str | None = None
    #: The branches above it that are held, by their matrices.
    branches: dict[bytes, "Branch"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.joins: int = sum(each.subtree.joins for each in self.children) + bool(self.children)


@dataclass(eq=False, repr=False)
class Branch:
    """A subtree seen from the top of a branch: what a join makes, unless the subtree is a tip."""

    subtree: Subtree
    matrices: NDArray[np.float32]
    name: str = field(default_factory=lambda: _named("node"))
    #: The subtrees that have it as a child, and that some node's number still stands for.
    holders: int = 0
    was_needed: bool = False
    #: The ways of keeping under which it would now be in the board's memory.
    kept_by: set[str] = field(default_factory=set)


class Route(NamedTuple):
    #: Children before parents, and larger ones first, so that few results wait on chip.
    joins: list[Branch]
    kept: list[Branch]
    counts: Counts


def route_to(root: Branch, keep: str) -> Route:
    #: For each join, those that making it again would take.
    efforts: dict[Branch, int] = {}
    kept, tips, read = [], set(), set()
    stack = [(root, False)]
    while stack:
        branch, has_children = stack.pop()
        children = branch.subtree.children
        if has_children:
            effort = 1 + sum(efforts.get(child, 0) for child in children)
            is_reused = branch.was_needed and effort >= _WORTH_KEEPING
            if branch.holders and (keep == "all" or (keep == "reused" and is_reused)):
                kept.append(branch)
                effort = 0
            efforts[branch] = effort
        elif not children:
            tips.add(branch.subtree)
        elif keep in branch.kept_by:
            read.add(branch)
        elif branch not in efforts:
            stack.append((branch, True))
            stack += [(each, False) for each in sorted(children, key=lambda c: c.subtree.joins)]
    return Route(list(efforts), kept, Counts(len(efforts), len(tips), len(read), len(kept)))


# One tree over one set of site patterns, as buffers and calls of the chain.


class Likelihood(NamedTuple):
    total: float
    #: For each pattern, if asked for.
    sites: NDArray[np.float64] | None


class Partition:
    """Nodes go by numbers. Joins wait until a likelihood needs them, and then run as one list.

    Matrices have the axes (category, from, to), and each row sums to 1.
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
        self._categories, self._patterns, self._states = shape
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
        name = _named("tip")
        tip, self._chain[name] = Subtree(tip=name), sets.astype(dtype)
        # It cannot be made again, so it stays for as long as any subtree holds it.
        weakref.finalize(tip, _remove, self._chain, [name]).atexit = False
        if np.any((sets & sets - 1 != 0) & (sets != (1 << self._states) - 1)):
            tip = Subtree((Branch(tip, self._identity),) * 2)
        self._replace(node, tip)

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
        self._replace(parent, Subtree(children))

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
        root = self._branch(node, self._identity)
        if (other is None) != (matrices is None) or (other is None and root.subtree.tip):
            raise InputError("a likelihood is taken at an inner node, or on an edge with matrices")
        if other is not None and matrices is not None:
            root = Branch(Subtree((root, self._branch(other, matrices))), self._identity)
        routes = {keep: route_to(root, keep) for keep in WAYS_OF_KEEPING}
        route = routes[self._keep]
        kept = [name for each in route.kept for name in self._names(each)]
        results = [self._total, self._sites] if per_site else [self._total]
        self._chain.run(self._calls(route, root, priors), keep=kept + results)
        self._note(routes, per_site)
        total, *sites = (self._chain[name] for name in results)
        synchronise()
        return Likelihood(float(total), sites[0] if sites else None)

    def close(self) -> None:
        """Gives the board's memory back."""
        while self._nodes:
            self._retire(self._nodes.popitem()[1])
        _remove(self._chain, [self._weights, self._invariant, self._sites, self._total])

    def _calls(self, route: Route, root: Branch, priors: NDArray[np.float32]) -> Iterator[Call]:
        kernels = self._kernels
        so_far = self._invariant if self._invariant in self._chain else None
        for group in side_by_side(self._categories):
            for branch in route.joins:
                left, right = branch.subtree.children
                for rate in group:
                    sides = _side("left", left, rate) | _side("right", right, rate)
                    yield Call(kernels.join, _name(branch, rate), p=branch.matrices[rate], **sides)
            for rate in group:
                name = _name(root, rate)
                yield Call(kernels.root, self._site, root=name, site=so_far, prior=priors[rate])
                so_far = self._site
        yield Call(kernels.total, (self._sites, self._total), site=so_far, count=self._weights)

    def _note(self, routes: dict[str, Route], per_site: bool) -> None:
        """Follows every way of keeping, so that a projection can compare them."""
        for keep, route in routes.items():
            for branch in route.kept:
                branch.kept_by.add(keep)
        for branch in routes["all"].joins:
            branch.was_needed = True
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
        subtree = self._subtree(node)
        return subtree.branches.get(matrices.tobytes()) or Branch(subtree, matrices)

    def _replace(self, node: int, subtree: Subtree) -> None:
        for branch in subtree.children:
            branch.holders += 1
            branch.subtree.branches[branch.matrices.tobytes()] = branch
        if node in self._nodes:
            self._retire(self._nodes[node])
        self._nodes[node] = subtree

    def _retire(self, subtree: Subtree) -> None:
        for branch in subtree.children:
            branch.holders -= 1
            if not branch.holders:
                if self._keep in branch.kept_by:
                    _remove(self._chain, self._names(branch))
                branch.kept_by.clear()
                branch.subtree.branches.pop(branch.matrices.tobytes(), None)

    def _names(self, branch: Branch) -> list[str]:
        return [_name(branch, rate) for rate in range(self._categories)]


def _named(what: str) -> str:
    return f"{what} {next(_SERIAL_NUMBERS)}"


def _name(branch: Branch, rate: int) -> str:
    return f"{branch.name} rate {rate}"


def _side(side: str, branch: Branch, rate: int) -> dict[str, Any]:
    tip = branch.subtree.tip
    return {
        side: None if tip else _name(branch, rate),
        f"{side}_tip": tip,
        f"{side}_table": branch.matrices[rate].T * ONE,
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


class TreeEngine:
    """A chain that computes trees' likelihoods. An FCA works on one site at one rate.

    `keep` is which nodes stay in the board's memory between results: "all", "reused" or "none".
    The other keywords are those of `streamhw.Chain`.

    >>> import numpy as np
    >>> from streamhw.phylo import TreeEngine
    >>> pair = TreeEngine(backend="cpu").partition(patterns=1, categories=1)
    >>> pair.set_tip(0, [0b0001])
    >>> pair.set_tip(1, [0b0011])
    >>> found = pair.log_likelihood(0, [0.25] * 4, [1], other=1, matrices=np.eye(4)[None])
    >>> round(float(np.exp(found.total)), 4)
    0.25
    """

    def __init__(
        self,
        states: int = 4,
        backend: str | Backend = "simulation",
        keep: str = "all",
        *,
        fcas: int | None = None,
        fold: int | Literal["auto"] | None = None,
        device: str | PathLike[str] | None = None,
        board: str | PathLike[str] | None = None,
        mhz: float | None = None,
        format: Any = None,
        flush_subnormals: bool | None = None,
        fuse: bool | None = None,
        primitives: bool | None = None,
        dsps_per_multiplier: int | None = None,
        stages: int | None = None,
        tile: int | None = None,
        slots: int | None = None,
        bus_bits: int | None = None,
        per_die: bool = False,
    ) -> None:
        if format:
            raise InputError("the tree engine rescales float32's bits, so it takes no --format")
        if device is None and (board is None or not load_board(board).device):
            device = DEVICE
        self.states = states
        self._kernels = kernels_for(states)
        self.chain = Chain(
            self._kernels.links,
            fcas,
            fold,
            device,
            board=board,
            tile=tile,
            slots=SLOTS if slots is None else slots,
            packed=PACKED,
            bus_bits=bus_bits,
            per_die=per_die,
            backend=backend,
            mhz=mhz,
            flush_subnormals=flush_subnormals,
            fuse=fuse,
            primitives=primitives,
            dsps_per_multiplier=dsps_per_multiplier,
            stages=stages,
        )
        #: How often each kind of list has run.
        self.work: Counter[Traversal] = Counter()
        self._backend = backend
        self._keep = keep

    @property
    def usage(self) -> Usage:
        return self.chain.usage

    def partition(self, patterns: int, categories: int, keep: str | None = None) -> Partition:
        keep = keep or self._keep
        if keep not in WAYS_OF_KEEPING:
            raise InputError(f"keep is {keep!r}, but must be one of {', '.join(WAYS_OF_KEEPING)}")
        if patterns < 1 or categories < 1:
            raise InputError("a partition has at least one site pattern and one rate category")
        shape = categories, patterns, self.states
        return Partition(self.chain, self._kernels, self.work, shape, keep)

    def plf(self, *arguments: NDArray[np.float32]) -> NDArray[np.float64]:
        """One node, called like `designs.plf.plf`. In float64, which undoes the rescaling."""
        left, right, p_left, p_right = arguments
        calls, results = [], [f"product {rate}" for rate in range(len(p_left))]
        dtype = self._kernels.join.arguments["left_tip"].dtype
        identity = np.eye(self.states, dtype=np.float32)
        self.chain["any"] = np.full(len(left), (1 << self.states) - 1, dtype)
        join = partial(
            Call, self._kernels.join, left_tip=None, left_table=identity, right_table=identity
        )
        for rate, result in enumerate(results):
            for side, node, p in (("left", left, p_left), ("right", right, p_right)):
                self.chain[name := f"{side} {rate}"] = np.pad(node[:, rate], [(0, 0), (0, 1)])
                calls.append(join(side, left=name, right=None, right_tip="any", p=p[rate]))
            calls.append(join(result, left="left", right="right", right_tip=None, p=identity))
        self.chain.run(calls)
        items = np.stack([self.chain[result] for result in results], axis=1).astype(np.float64)
        return np.ldexp(items[..., :-1], items[..., -1:].astype(int) + HEADROOM)

    def describe(self) -> str:
        name = f"{self.states}-state tree engine"
        if self._backend == "cpu":
            return f"{name}, as native code"
        return f"{name}, {counted(self.chain.fcas, 'FCA')}, fold {self.chain.fold}"
