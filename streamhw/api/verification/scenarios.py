"""The calls that `verify` makes, and how the ports are driven during each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.schedule.plan import Plan
from streamhw.ir.nodes import Rate
from streamhw.ir.samples import Sampler
from streamhw.sim.core import BeatCodec, Transfer
from streamhw.util.integers import ceil_div

_LONG_CALLS = 4
#: In any one array of a call. Large items go in more calls, to bound the interpreter's memory.
_MOST_ELEMENTS = 1 << 22
_STALL_CYCLES = 4093
_INPUTS, _OUTPUTS = 0b0011, 0b1100


class SampleCall(NamedTuple):
    name: str
    arrays: Sequence[NDArray[Any]]
    #: Its values are like a user's, so its errors are the ones to report.
    is_typical: bool = False
    #: Its values are made to overflow and cancel.
    is_extreme: bool = False


@dataclass(frozen=True)
class Scenario:
    """A call of a bare core, and how its ports are driven."""

    call: SampleCall
    transfer: Transfer

    @property
    def is_timed(self) -> bool:
        """Nothing holds the hardware back, so it must keep to its latency and rate."""
        return not self.transfer.stalls.any() and not self.transfer.reset_after


def _call_lengths(plan: Plan, sampler: Sampler, items: int) -> tuple[int, int, int]:
    """Of a short call and a long one, and how many long ones make `items` items."""
    array = plan.main
    # Past the longest window, so that there are results, and enough beats to use every credit.
    rounds = max(ceil_div(2 * array.credits, array.trip_count), 3 * plan.turns)
    least = plan.graph.lead + rounds * array.lanes + 1
    share = ceil_div(items, _LONG_CALLS * array.planes)
    largest = max(node.size if node.rate is Rate.STREAM else 1 for node in plan.graph.nodes())
    long = sampler.allowed_length(max(least, min(share, _MOST_ELEMENTS // largest)))
    return sampler.allowed_length(least), long, math.ceil(_LONG_CALLS * share / long)


def _odd_lengths(plan: Plan, sampler: Sampler) -> list[int]:
    odd = {0, 1, 2, 3, plan.graph.lead + 1}
    for lanes in plan.lanes, plan.main.lanes:
        odd |= {lanes - 1, lanes, lanes + 1, 2 * lanes + 1}
    return sorted({sampler.allowed_length(length) for length in odd})


def bus_calls(plan: Plan, sampler: Sampler, items: int) -> Iterator[SampleCall]:
    """For a system, whose bus models make their own stalls."""
    short, long, long_calls = _call_lengths(plan, sampler, items)
    yield SampleCall("ordinary values", sampler.ordinary(long), is_typical=True)
    special = sampler.special(long, streams=0.08, parameters=0.05)
    yield SampleCall("special values", special, is_extreme=True)
    yield SampleCall("special values throughout", sampler.unrestricted(short), is_extreme=True)
    for length in _odd_lengths(plan, sampler):
        yield SampleCall(f"length {length}, new parameters", sampler.ordinary(length))
    for _ in range(long_calls - 2):
        yield SampleCall("more ordinary values", sampler.ordinary(long))


class Scenarios:
    def __init__(self, plan: Plan, sampler: Sampler, random: np.random.Generator) -> None:
        self._plan = plan
        self._sampler = sampler
        self._random = random
        self.codec = BeatCodec(plan, noise=random)

    def of_user(self, arrays: Sequence[NDArray[Any]]) -> Iterator[Scenario]:
        yield self._unstalled(SampleCall("your inputs", arrays, is_typical=True))
        yield self._scenario("your inputs, with stalls", arrays, self._stalls(_INPUTS | _OUTPUTS))

    def standard(self, items: int) -> Iterator[Scenario]:
        """At least `items` items in all."""
        sampler = self._sampler
        short, long, long_calls = _call_lengths(self._plan, sampler, items)
        arrays = sampler.ordinary(long)
        yield self._unstalled(SampleCall("ordinary values", arrays, is_typical=True))
        yield self._again("parameters kept from the call before", arrays, sampler.ordinary(short))
        yield self._extreme("special values", sampler.special(long, streams=0.08))
        yield self._extreme("special parameters", sampler.special(short, 0.02, parameters=0.15))
        yield self._extreme("special values throughout", sampler.unrestricted(short))
        for length in _odd_lengths(self._plan, sampler):
            yield self._scenario(f"length {length}, new parameters", sampler.ordinary(length))
        yield self._scenario("input stalls", sampler.ordinary(long), self._stalls(_INPUTS))
        yield self._scenario("output stalls", sampler.ordinary(short), self._blocked_outputs())
        both = self._stalls(_INPUTS | _OUTPUTS)
        yield self._scenario("stalls on both sides", sampler.ordinary(long), both)
        yield from self._resets(short)
        for _ in range(long_calls - _LONG_CALLS):
            yield self._scenario("more ordinary values", sampler.ordinary(long))

    def _extreme(self, name: str, arrays: Sequence[NDArray[Any]]) -> Scenario:
        return self._unstalled(SampleCall(name, arrays, is_extreme=True))

    def _resets(self, length: int) -> Iterator[Scenario]:
        """With results waiting, and at each stage of the end of a call."""
        array = self._plan.main
        busy = (self._plan.beats(length) - 1) * self._plan.cycles_per_beat + array.ii
        moments = {"mid-stream": busy // 2, "the last beats": busy + array.fca.latency // 2}
        if self._plan.epilogue:
            writing = sum(region.size for region in self._plan.accumulators)
            moments["the reductions"] = busy + array.latency + writing // 2 + 2
        for name, cycles in moments.items():
            doomed = self._scenario(f"reset during {name}", self._sampler.ordinary(length))
            stalls = self._stalls(_OUTPUTS) if name == "mid-stream" else doomed.transfer.stalls
            after = 1 + cycles + int(self._random.integers(self._plan.cycles_per_beat))
            yield Scenario(doomed.call, replace(doomed.transfer, reset_after=after, stalls=stalls))
            fresh = self._sampler.ordinary(length)
            yield self._scenario(f"the call after a reset during {name}", fresh)

    def _scenario(
        self, name: str, arrays: Sequence[NDArray[Any]], stalls: NDArray[np.uint8] | None = None
    ) -> Scenario:
        scenario = self._unstalled(SampleCall(name, arrays))
        if stalls is None:
            return scenario
        transfer, linger = scenario.transfer, self._plan.latency + 8
        timeout_cycles = transfer.timeout_cycles + len(stalls)
        transfer = replace(transfer, stalls=stalls, linger=linger, timeout_cycles=timeout_cycles)
        return Scenario(scenario.call, transfer)

    def _unstalled(self, call: SampleCall) -> Scenario:
        """The next call starts at once, which tests that calls do not run together."""
        return Scenario(call, self.codec.transfer(call.arrays))

    def _again(
        self, name: str, before: Sequence[NDArray[Any]], fresh: Sequence[NDArray[Any]]
    ) -> Scenario:
        ports = self._plan.graph.ports
        arrays = [
            new if port.is_stream else old
            for port, old, new in zip(ports, before, fresh, strict=True)
        ]
        transfer = self.codec.transfer(arrays, loaded=self.codec.transfer(before))
        return Scenario(SampleCall(name, arrays), transfer)

    def _stalls(self, channels: int) -> NDArray[np.uint8]:
        """Each channel pauses for runs of random length, from one cycle to a few intervals."""
        stalls = np.zeros(_STALL_CYCLES, np.uint8)
        scale = self._plan.cycles_per_beat
        for channel in range(4):
            if channels >> channel & 1:
                runs = self._random.geometric(
                    self._random.choice([0.9, 0.5, 0.5 / scale], _STALL_CYCLES)
                )
                paused = np.repeat(np.arange(_STALL_CYCLES) % 2, np.minimum(runs, 200))
                stalls |= paused[:_STALL_CYCLES].astype(np.uint8) << channel
        return stalls

    def _blocked_outputs(self) -> NDArray[np.uint8]:
        """The outputs are refused until every queue is full, and then taken by fits and starts."""
        array = self._plan.main
        loading = sum(region.size for region in self._plan.parameters)
        blocked = np.full(
            loading + 2 * (self._plan.latency + array.credits * array.ii), _OUTPUTS, np.uint8
        )
        return np.concatenate([blocked, self._stalls(_OUTPUTS)])
