"""What the tree engine's work would take on a board. All of it is modelled."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from streamhw.api.chain import kernel_set_of
from streamhw.api.design import ChainDesign
from streamhw.compiler.chains.graph import ZEROS, CommandList, KernelSet, Step
from streamhw.compiler.chains.plan import most_lanes
from streamhw.compiler.chains.program import programs_of
from streamhw.devices import Board, load_board
from streamhw.estimate import chain_time
from streamhw.estimate.area import MARGINS
from streamhw.phylo.engine.kernels import DEFAULTS, PACKED, SLOTS, kernels_for
from streamhw.phylo.engine.traversal import WAYS_OF_KEEPING, Counts, Shape, Traversal, side_by_side

_JOIN, _ROOT, _TOTAL = range(3)


def ladder(shape: Shape, counts: Counts) -> CommandList:
    """Each join takes the one before it, as along the path from a changed branch to the root.

    No tree has fewer joins that can run at once.
    """
    leaves = max(1, counts.tips_read + counts.nodes_read)
    tips = iter(count())
    nodes = iter(count(leaves, shape.categories))
    #: For each leaf: its first category's value if it is a node, and else its value as a tip.
    children = [
        (next(nodes), ZEROS) if _is_among(at, counts.nodes_read, leaves) else (ZEROS, next(tips))
        for at in range(leaves)
    ]
    weights = next(nodes)
    values = count(weights + 1)

    def leaf(at: int, category: int) -> tuple[int, int]:
        node, tip = children[at % leaves]
        return (node, tip) if node == ZEROS else (node + category, tip)

    steps, keep, site = [], [], ZEROS
    for group in side_by_side(shape.categories):
        latest = {category: leaf(0, category) for category in group}
        for join in range(counts.joins):
            for category in group:
                made = next(values)
                steps.append(Step(_JOIN, latest[category] + leaf(join + 1, category), (), (made,)))
                latest[category] = made, ZEROS
                if _is_among(join, counts.nodes_written, counts.joins):
                    keep.append(made)
        for category in group:
            steps.append(Step(_ROOT, (latest[category][0], site), (), (site := next(values),)))
    sites, total = next(values), next(values)
    steps.append(Step(_TOTAL, (site, weights), (), (sites, total)))
    keep += [sites, total] if shape.per_site else [total]
    return CommandList(tuple(steps), (shape.patterns,) * (weights + 1), tuple(keep))


def _is_among(at: int, chosen: int, of: int) -> bool:
    """True at `chosen` evenly spread places."""
    return (at + 1) * chosen // of > at * chosen // of


#: AXI's widest.
_BUS_BITS = 1024
#: Assumed: from asking the board's memory for a word to having it.
_MEMORY_NANOSECONDS = 150
#: tree_total has a quarter of the FCAs, if their number allows it.
_FCA_STEP = 4

#: How often each kind of list runs.
_Lists = dict[tuple[Shape, Counts], float]


@dataclass(frozen=True)
class Projection:
    device: str
    #: None where the device has no usual board: then only the bus limits the data's movement.
    board: str | None
    fcas: int
    fold: int
    mhz: float
    fits: bool
    #: For each way of keeping nodes, as `TreeEngine` takes it.
    seconds_by_keep: dict[str, float]
    #: The fastest of those, and what holds for it.
    keep: str
    bottleneck: str
    bus_bytes: int

    @property
    def seconds(self) -> float:
        return self.seconds_by_keep[self.keep]


class _Spent(NamedTuple):
    """Seconds, but for the last."""

    on_chip: float
    link: float
    computing: float
    moving: float
    bus_bytes: float

    @property
    def seconds(self) -> float:
        return self.on_chip + self.link

    def bottleneck(self, design: ChainDesign) -> str:
        working = max(self.computing, self.moving)
        if self.link > self.on_chip:
            return "the link to the host"
        if self.on_chip > 2 * working:
            return "latency: too few patterns to fill the pipelines"
        if self.moving > self.computing:
            return "the board's memory and the bus"
        scarcest = max(MARGINS, key=lambda name: design.shares[name] / MARGINS[name])
        return f"the FCAs, whose scarcest resource is {scarcest.upper()}"


def project(
    work: Mapping[Traversal, int],
    states: int = 4,
    device: str | PathLike[str] | None = None,
    board: str | PathLike[str] | None = None,
    fcas: int | None = None,
    **options: Any,
) -> Projection:
    """Without `fcas`, takes the fastest count that leaves the planning margins free."""
    given = {name: value for name, value in options.items() if value is not None}
    options = {"device": device or DEFAULTS["device"], "bus_bits": _BUS_BITS, **given}
    designs = iter([_design(states, fcas, options)]) if fcas else _halving(states, options)
    ways = {keep: _bucketed(work, at) for at, keep in enumerate(WAYS_OF_KEEPING)}
    best = None
    for design in designs:
        name = board or design.device.board
        found = _projected(design, load_board(name) if name else None, ways)
        if best and found.seconds >= best.seconds:
            break
        best = found
    assert best
    return best


def _projected(design: ChainDesign, board: Board | None, ways: Mapping[str, _Lists]) -> Projection:
    spent = {}
    for keep, lists in ways.items():
        parts = (times * np.array(_spent(design, board, *each)) for each, times in lists.items())
        spent[keep] = _Spent(*map(float, sum(parts, np.zeros(len(_Spent._fields)))))
    fastest = min(spent, key=lambda keep: spent[keep].seconds)
    return Projection(
        design.device.name,
        board.name if board else None,
        design.lanes,
        design.fold,
        design.mhz,
        design.fits,
        {keep: each.seconds for keep, each in spent.items()},
        fastest,
        spent[fastest].bottleneck(design),
        round(spent[fastest].bus_bytes),
    )


def _spent(design: ChainDesign, board: Board | None, shape: Shape, counts: Counts) -> _Spent:
    hertz = design.mhz * 1e6
    rate = board.memory_gb_per_second * 1e9 / hertz if board else math.inf
    memory = chain_time.Memory(rate, math.ceil(_MEMORY_NANOSECONDS * 1e-9 * hertz))
    (program,) = programs_of(design.plan, ladder(shape, counts))
    time = chain_time.time_of(design.plan, program, memory)
    link = 0.0
    if board:
        # The list goes out and the total comes back, and the host waits for both.
        size = chain_time.program_bytes(design.plan, program) + 8 * shape.patterns * shape.per_site
        link = 2 * board.link_microseconds * 1e-6 + size / (board.link_gb_per_second * 1e9)
    moved = sum(chain_time.traffic(design.plan, program))
    return _Spent(time.cycles / hertz, link, time.computing / hertz, time.moving / hertz, moved)


def _bucketed(work: Mapping[Traversal, int], way: int) -> _Lists:
    """Lists of about one length as their mean, which has as many joins in all."""
    buckets: dict[tuple[Shape, int], Counter[Counts]] = defaultdict(Counter)
    for traversal, times in work.items():
        counts = traversal.counts[way]
        buckets[traversal.shape, counts.joins.bit_length()][counts] += times
    means: _Lists = {}
    for (shape, _), members in buckets.items():
        exact = np.average(list(members), axis=0, weights=list(members.values()))
        mean = Counts(*map(round, exact))
        means[shape, mean] = members.total() * (exact[0] / mean.joins if mean.joins else 1)
    return means


def _halving(states: int, options: Mapping[str, Any]) -> Iterator[ChainDesign]:
    """From the most FCAs that leave the margins free. If not one does, one that is folded."""

    def is_too_large(fcas: int) -> bool:
        shares = _design(states, fcas, options).shares
        return any(shares[name] > margin for name, margin in MARGINS.items())

    most = most_lanes(_kernel_set(states))
    counts = [*range(1, _FCA_STEP), *range(_FCA_STEP, most + 1, _FCA_STEP)]
    fitting = bisect_left(counts, True, key=is_too_large)
    if not fitting:
        yield _design(states, 1, {"fold": "auto", **options})
    while fitting:
        yield _design(states, counts[fitting - 1], options)
        fitting = bisect_left(counts, counts[fitting - 1] // 2 + 1)


def _design(states: int, fcas: int, options: Mapping[str, Any]) -> ChainDesign:
    return _cached_design(states, fcas, tuple(sorted(options.items())))


@cache
def _cached_design(states: int, fcas: int, options: tuple[tuple[str, Any], ...]) -> ChainDesign:
    return ChainDesign(_kernel_set(states), fcas=fcas, **dict(options))


@cache
def _kernel_set(states: int) -> KernelSet:
    return kernel_set_of(kernels_for(states).links, SLOTS, PACKED)
