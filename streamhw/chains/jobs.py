"""Splits a call list where the scratchpad cannot carry it further, which most lists never need.

In a job every buffer's items have *positions*, and a tile is a range of positions. A window's
results come some positions after its arguments, and a decimation's leave gaps.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streamhw.chains.listing import ZEROS, Listing, Step
from streamhw.chains.plan import ChainPlan
from streamhw.chains.scratchpad import Bank


class Placed(NamedTuple):
    number: int
    step: Step
    #: Of its arguments' items.
    positions: range


@dataclass
class Job:
    calls: list[Placed] = field(default_factory=list)
    #: The positions of each stream that it makes. None for any other result.
    made: dict[int, range | None] = field(default_factory=dict)
    #: What must reach the board's memory: for the user, or for a later job.
    stored: set[int] = field(default_factory=set)


def split_into_jobs(chain: ChainPlan, listing: Listing) -> Iterator[Job]:
    streams = listing.streams(chain.blueprint)
    last_use = {value: at for at, step in enumerate(listing.steps) for value in step.streams}
    builder = _Builder(chain, last_use)
    for number, step in enumerate(listing.steps):
        length = streams[max(step.streams)][1]
        if not builder.add(number, step, length):
            yield builder.finished(listing.keep)
            builder = _Builder(chain, last_use)
            fits_alone = builder.add(number, step, length)
            assert fits_alone
    if listing.steps:
        yield builder.finished(listing.keep)


class _Builder:
    def __init__(self, chain: ChainPlan, last_use: dict[int, int]) -> None:
        self._chain = chain
        self._last_use = last_use
        self._job = Job()
        self._taken: set[int] = set()
        self._live: dict[int, Bank] = {}
        self._in_use: Counter[Bank] = Counter()

    def add(self, number: int, step: Step, length: int) -> bool:
        """False if the step needs a job of its own."""
        job, unit = self._job, self._chain.units[step.kernel]
        places = {job.made[value] for value in step.streams if value in job.made}
        if len(places) > 1 or any(value in job.made for value in step.totals):
            return False
        positions = next(iter(places), None) or range(length)
        if not unit.member.is_itemwise:
            is_aligned = positions.step == 1 and positions.start % self._chain.lanes == 0
            # Its state lasts from tile to tile, so no other call can have its FCAs.
            if step.kernel in self._taken or not is_aligned:
                return False
            self._taken.add(step.kernel)
        if not self._find_slots(number, step):
            return False
        job.calls.append(Placed(number, step, positions))
        job.made.update(zip(step.results, unit.places(positions), strict=True))
        return True

    def finished(self, keep: tuple[int, ...]) -> Job:
        job = self._job
        end = job.calls[-1].number
        job.stored = {value for value in job.made if self._last_use.get(value, end) > end}
        job.stored.update(job.made.keys() & keep)
        return job

    def _find_slots(self, number: int, step: Step) -> bool:
        for value in step.streams:
            if value != ZEROS and self._last_use[value] == number and value in self._live:
                self._in_use[self._live.pop(value)] -= 1
        banks = self._chain.scratchpad.banks_of[step.kernel]
        for at, bank in zip(self._chain.units[step.kernel].stream_results, banks, strict=True):
            if self._in_use[bank] == bank.slots:
                return False
            if step.results[at] in self._last_use:
                self._live[step.results[at]] = bank
                self._in_use[bank] += 1
        return True
