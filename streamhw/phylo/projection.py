"""What the tree engine's work would take on a board. All of it is modelled."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from typing import Literal, TypedDict, Unpack

import numpy as np

from streamhw import Call, Chain, Time
from streamhw.phylo.engine import (
    WAYS_OF_KEEPING,
    Counts,
    Kernels,
    Shape,
    Traversal,
    TreeEngine,
    kernels_for,
    side_by_side,
)

_BOTTLENECKS = {
    "link": "the link to the host",
    "overhead": "latency: too few patterns to fill the pipelines",
    "memory": "the board's memory and the bus: a chain has one master, which reaches one channel",
    "compute": "the FCAs, whose scarcest resource is {}",
}


class _Target(TypedDict, total=False):
    fcas: int | None
    fold: int | Literal["auto"] | None
    device: str | PathLike[str]
    board: str | PathLike[str]
    mhz: float
    flush_subnormals: bool
    fuse: bool
    primitives: bool
    dsps_per_multiplier: int
    stages: int


@dataclass(frozen=True)
class Projection:
    """The engine's design for a board, and the time that its traversals would take there."""

    device: str
    #: None where the device has no usual board: then only the bus limits the data's movement.
    board: str | None
    fcas: int
    fold: int
    mhz: float
    #: The design fits the device, and some way of keeping nodes fits the board's memory.
    fits: bool
    #: For each way of keeping nodes, as `TreeEngine` takes it.
    seconds_by_keep: dict[str, float]
    #: The ways that need more memory than the board has.
    too_large: tuple[str, ...]
    #: The fastest of the others, and what holds for it.
    keep: str
    bottleneck: str
    bus_bytes: int

    @property
    def seconds(self) -> float:
        return self.seconds_by_keep[self.keep]


def project(
    work: Mapping[Traversal, int],
    states: int = 4,
    driver_seconds: Mapping[str, float] | None = None,
    **options: Unpack[_Target],
) -> Projection:
    """Without `fcas`, takes the fastest count that leaves the planning margins free.

    `driver_seconds`, by the way of keeping nodes, count only in choosing that.
    """
    driver = driver_seconds or dict.fromkeys(WAYS_OF_KEEPING, 0.0)
    kernels = kernels_for(states)
    fcas = options.get("fcas")
    options["fold"] = options.get("fold") or (1 if fcas else "auto")
    # A user's file may have been edited since the last call. A bundled one has not.
    is_bundled = re.fullmatch(r"[\w-]*", f"{options.get('device', '')}{options.get('board', '')}")
    chain = (_cached_chain if is_bundled else _chain)(states, **options)
    ways = {keep: _bucketed(work, at) for at, keep in enumerate(WAYS_OF_KEEPING)}
    ladders = {each: _ladder(kernels, *each) for lists in ways.values() for each in lists}
    by_fcas: dict[int, dict[str, Time]] = {}

    def time_on(chain: Chain, shape: Shape, counts: Counts) -> Time:
        (calls, kept), fetch = ladders[shape, counts], ["sites"] * shape.per_site
        time = chain.predict(calls, kept + fetch, items=shape.patterns, fetch=fetch)
        # The driver's time is measured in the run itself, and is a term of its own.
        return replace(time, host=0)

    def times_on(chain: Chain) -> dict[str, Time]:
        if chain.fcas not in by_fcas:
            once = {each: time_on(chain, *each) for each in ladders}
            idle = chain.predict([])
            by_fcas[chain.fcas] = {
                keep: sum((count * once[each] for each, count in lists.items()), idle)
                for keep, lists in ways.items()
            }
        return by_fcas[chain.fcas]

    def best_on(chain: Chain) -> tuple[str, Time]:
        times = times_on(chain).items()
        return min(times, key=lambda way: (not way[1].fits_memory, way[1].seconds + driver[way[0]]))

    if not fcas:
        chain = chain.fastest(lambda each: best_on(each)[1].seconds)
    times, shares = times_on(chain), chain.shares
    seconds = {keep: time.seconds for keep, time in times.items()}
    keep, scarcest = best_on(chain)[0], max(shares, key=shares.__getitem__)
    return Projection(
        chain.device,
        times[keep].board,
        chain.fcas,
        chain.fold,
        chain.mhz,
        shares[scarcest] <= 1 and times[keep].fits_memory,
        seconds,
        tuple(way for way, time in times.items() if not time.fits_memory),
        keep,
        _BOTTLENECKS[times[keep].bound].format(scarcest.upper()),
        round(times[keep].bus_bytes),
    )


def _chain(states: int, **options: Unpack[_Target]) -> Chain:
    return TreeEngine(states, "cpu", **options).chain


#: A chain keeps the points that it has planned, and planning is most of a projection's time.
_cached_chain: Callable[..., Chain] = lru_cache(maxsize=8)(_chain)


def _ladder(kernels: Kernels, shape: Shape, counts: Counts) -> tuple[list[Call], list[str]]:
    """The calls, and the names to keep, of a tree in which each join takes the one before it.

    So it is along the path from a changed branch to the root. No tree has fewer joins that can
    run at once.
    """
    leaves = max(1, counts.tips_read + counts.nodes_read)

    def leaf(at: int, rate: int) -> tuple[str | None, str | None]:
        """As a node and as a tip."""
        at %= leaves
        is_node = _is_among(at, counts.nodes_read, leaves)
        return (f"leaf {at} rate {rate}", None) if is_node else (None, f"tip {at}")

    calls, kept, site = [], ["total"], None
    for group in side_by_side(shape.categories):
        latest = {rate: leaf(0, rate) for rate in group}
        for join in range(counts.joins):
            for rate in group:
                made, children = f"node {join} rate {rate}", latest[rate] + leaf(join + 1, rate)
                given = dict(zip(("left", "left_tip", "right", "right_tip"), children, strict=True))
                calls.append(Call(kernels.join, made, **given))
                latest[rate] = made, None
                kept += [made] * _is_among(join, counts.nodes_written, counts.joins)
        for rate in group:
            calls.append(Call(kernels.root, "site", root=latest[rate][0], site=site))
            site = "site"
    return [*calls, Call(kernels.total, ("sites", "total"), site=site, count="weights")], kept


def _is_among(at: int, chosen: int, of: int) -> bool:
    """True at `chosen` evenly spread places."""
    return (at + 1) * chosen // of > at * chosen // of


def _bucketed(work: Mapping[Traversal, int], way: int) -> dict[tuple[Shape, Counts], float]:
    """How often each kind of list runs. Those of about one length count as their mean."""
    buckets: dict[tuple[Shape, int], Counter[Counts]] = defaultdict(Counter)
    for traversal, times in work.items():
        counts = traversal.counts[way]
        buckets[traversal.shape, counts.joins.bit_length()][counts] += times
    means: dict[tuple[Shape, Counts], float] = {}
    for (shape, _), members in buckets.items():
        exact = np.average(list(members), axis=0, weights=list(members.values()))
        mean = Counts(*map(round, exact))
        means[shape, mean] = members.total() * (exact[0] / mean.joins if mean.joins else 1)
    return means
