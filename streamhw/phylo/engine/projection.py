"""What the tree engine's work would take on a board. All of it is modelled."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from streamhw.chains import timing
from streamhw.chains.blueprint import Blueprint
from streamhw.chains.chain import blueprint_of
from streamhw.chains.design import ChainDesign
from streamhw.chains.plan import most_lanes
from streamhw.chains.program import programs_of
from streamhw.devices import Board, load_board
from streamhw.estimate.area import MARGINS
from streamhw.phylo.engine.kernels import DEFAULTS, PACKED, SLOTS, kernels_for
from streamhw.phylo.engine.ladders import ladder
from streamhw.phylo.engine.traversal import WAYS_OF_KEEPING, Counts, Shape, Traversal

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
    memory = timing.Memory(rate, math.ceil(_MEMORY_NANOSECONDS * 1e-9 * hertz))
    (program,) = programs_of(design.plan, ladder(shape, counts))
    time = timing.time_of(design.plan, program, memory)
    link = 0.0
    if board:
        # The list goes out and the total comes back, and the host waits for both.
        size = timing.program_bytes(design.plan, program) + 8 * shape.patterns * shape.per_site
        link = 2 * board.link_microseconds * 1e-6 + size / (board.link_gb_per_second * 1e9)
    moved = sum(timing.traffic(design.plan, program))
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

    most = most_lanes(_blueprint(states))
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
    return ChainDesign(_blueprint(states), fcas=fcas, **dict(options))


@cache
def _blueprint(states: int) -> Blueprint:
    return blueprint_of(kernels_for(states).links, SLOTS, PACKED)
