"""What the tree engine's work would take on a board. All of it is modelled."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from typing import Literal, TypedDict, Unpack

import numpy as np

from streamhw import Call, Chain, InputError, Time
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

#: `SHW_MOST_COPIES` of the C driver.
MOST_COPIES = 8

_BOTTLENECKS = {
    "link": "the link to the host",
    "overhead": "latency: too few patterns to fill the pipelines",
    "memory": "the board's memory and the bus: each copy of the engine reaches one channel",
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
    #: Of all the copies together.
    fcas: int
    #: Of the engine, among which the sites are split. Several have a die and its memory each.
    copies: int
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
    #: Of its seconds, those in which the link holds the engine up.
    link_seconds: float

    @property
    def seconds(self) -> float:
        return self.seconds_by_keep[self.keep]


def project(
    work: Mapping[Traversal, int],
    states: int = 4,
    driver_seconds: Mapping[str, float] | None = None,
    copies: int | None = None,
    **options: Unpack[_Target],
) -> Projection:
    """Without `fcas`, takes the fastest count that leaves the planning margins free.

    Without `copies` too, that may be of one engine across the device, or of a copy in each of
    several dies. `driver_seconds`, by the way of keeping nodes, count only in choosing.
    """
    driver = driver_seconds or dict.fromkeys(WAYS_OF_KEEPING, 0.0)
    fcas = options.get("fcas")
    options["fold"] = options.get("fold") or (1 if fcas else "auto")
    # A user's file may have been edited since the last call. A bundled one has not.
    is_bundled = re.fullmatch(r"[\w-]*", f"{options.get('device', '')}{options.get('board', '')}")
    planned = _cached_chain if is_bundled else _chain
    dies = planned(states, False, **(options | {"fcas": None})).dies
    check_copies(copies, fcas, dies)
    kernels = kernels_for(states)
    ways = {keep: _bucketed(work, at) for at, keep in enumerate(WAYS_OF_KEEPING)}
    ladders = {each: _ladder(kernels, *each) for lists in ways.values() for each in lists}

    def on(count: int) -> Projection:
        chain = planned(states, count > 1, **(options | {"fcas": fcas and fcas // count}))
        by_fcas: dict[int, Projection] = {}

        def projection(chain: Chain) -> Projection:
            if chain.fcas not in by_fcas:
                once = {key: _time_of(chain, count, key[0], *each) for key, each in ladders.items()}
                idle = replace(chain.predict([]), host=0)
                times = {
                    keep: sum((often * once[each] for each, often in lists.items()), idle)
                    for keep, lists in ways.items()
                }
                by_fcas[chain.fcas] = _projection(chain, count, times, driver)
            return by_fcas[chain.fcas]

        return projection(chain if fcas else chain.fastest(lambda each: cost(projection(each))))

    def cost(found: Projection) -> float:
        return found.seconds + driver[found.keep]

    counts = [copies] if copies else [1] if fcas else range(1, min(dies, MOST_COPIES) + 1)
    return min(map(on, counts), key=lambda found: (not found.fits, cost(found)))


def check_copies(copies: int | None, fcas: int | None, dies: int) -> None:
    if copies is None:
        return
    if not 1 <= copies <= (most := min(dies, MOST_COPIES)):
        raise InputError(
            f"each copy of the engine needs a die and a memory channel: this board takes from 1 to"
            f" {most}, not {copies}"
        )
    if fcas and fcas % copies:
        raise InputError(f"{fcas} FCAs cannot be shared equally among {copies} copies")


def _time_of(chain: Chain, copies: int, shape: Shape, calls: list[Call], kept: list[str]) -> Time:
    """Of one list. The driver's time is measured in the run itself, and is a term of its own.

    The link carries one transfer at a time. The driver sends each copy its program and starts it,
    and then fetches from each as it ends. So a transfer is hidden only while other copies work.
    """
    fetch = ["sites"] * shape.per_site
    share = math.ceil(shape.patterns / copies)
    one = chain.predict(calls, kept + fetch, items=share, fetch=fetch)
    sending, fetching = copies * one.link_in, copies * one.link_out
    # The sites are fetched only when all have ended.
    hidden = 0 if shape.per_site else min(one.execution, sending - one.link_in)
    after = max(one.link_out, fetching - hidden)
    return replace(one, host=0, link_in=sending, link_out=after, bus_bytes=copies * one.bus_bytes)


def _projection(
    chain: Chain, copies: int, times: Mapping[str, Time], driver: Mapping[str, float]
) -> Projection:
    costs = {way: (not each.fits_memory, each.seconds + driver[way]) for way, each in times.items()}
    keep = min(costs, key=costs.__getitem__)
    time, shares = times[keep], chain.shares
    scarcest = max(shares, key=shares.__getitem__)
    return Projection(
        chain.device,
        time.board,
        copies * chain.fcas,
        copies,
        chain.fold,
        chain.mhz,
        shares[scarcest] <= 1 and time.fits_memory,
        {way: each.seconds for way, each in times.items()},
        tuple(way for way, each in times.items() if not each.fits_memory),
        keep,
        _BOTTLENECKS[time.bound].format(scarcest.upper()),
        round(time.bus_bytes),
        time.link_in + time.link_out,
    )


def _chain(states: int, per_die: bool, **options: Unpack[_Target]) -> Chain:
    return TreeEngine(states, "cpu", per_die=per_die, **options).chain


#: A chain keeps the points that it has planned, and planning is most of a projection's time.
_cached_chain: Callable[..., Chain] = lru_cache(maxsize=16)(_chain)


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
