"""Simulated main memory: its timing, its buffers, and its other masters."""

import ctypes
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.devices.dram import Dram
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div

_TIMES = ("rcd", "rp", "cl", "ras", "rrd", "wr", "wtr", "rtw", "rfc", "refi")
#: Tells the memory of a buffer: its address, its data or None if it is gone, and its size.
Mapper = Callable[[int, int | None, int], None]
#: Enough to move a buffer over all banks.
_MOST_SKIPPED_PAGES = 64
#: Each competitor has a region of its own, above the design's buffers.
FIRST_ADDRESS, _REGION_BYTES = 0xC000_0000, 1 << 26
MOST_COMPETITORS = 16
_MOST_BEATS = 256


@dataclass(frozen=True)
class Ideal:
    """Gives every port a word in each cycle in each direction, `latency` cycles after it asks.

    With `pauses`, each channel holds back in that share of the cycles, at random.
    """

    latency: int = 1
    pauses: float = 0.0
    depth: int = 64

    def __post_init__(self) -> None:
        if not (self.latency >= 1 and 0 <= self.pauses < 1 and self.depth >= 1):
            raise InputError(f"{self} would never answer, or answer before it is asked")


IDEAL = Ideal()


class TimingStruct(ctypes.Structure):
    """`struct Timing` in C++."""

    _fields_ = (
        *((name, ctypes.c_double) for name in ("latency", "pauses", "bytes_per_cycle", *_TIMES)),
        *((name, ctypes.c_uint64) for name in ("banks", "row_bytes", "depth", "most_overtakes")),
    )


def timing_of(memory: Ideal | Dram) -> TimingStruct:
    if isinstance(memory, Ideal):
        return TimingStruct(latency=memory.latency, pauses=memory.pauses, depth=memory.depth)
    return TimingStruct(
        bytes_per_cycle=memory.bytes_per_cycle,
        banks=memory.banks,
        row_bytes=memory.row_bytes,
        depth=memory.depth,
        most_overtakes=memory.most_overtakes,
        **{name: memory.cycles(getattr(memory, f"t_{name}")) for name in ("latency", *_TIMES)},
    )


@dataclass(frozen=True, eq=False)
class SimulatedBuffer:
    """`array` is the very memory that the design sees at `address`."""

    address: int
    array: NDArray[np.uint8] = field(repr=False)
    _heap: "Heap" = field(repr=False)

    def write(self, data: NDArray[np.uint8]) -> None:
        self.array[: len(data)] = data

    def read(self, size: int) -> NDArray[np.uint8]:
        return self.array[:size].copy()

    def free(self) -> None:
        self._heap.free(self)


class Heap:
    """Hands out addresses in `span`, with an unmapped page between any two buffers.

    With a `seed` other than 0, buffers lie further apart by chance, and so in other banks.
    """

    def __init__(self, span: range, seed: int, map_: Mapper) -> None:
        self._span = span
        self._random = random.Random(seed) if seed else None
        self._map = map_
        self._buffers: dict[int, SimulatedBuffer] = {}
        self._next = span.start

    def allocate(self, size: int, offset: int = 0) -> SimulatedBuffer:
        if size < 1 or not 0 <= offset < PAGE_BYTES:
            raise InputError(f"no buffer has {size} bytes, {offset} bytes into a page")
        skipped = self._random.randrange(_MOST_SKIPPED_PAGES) * PAGE_BYTES if self._random else 0
        address = self._place(skipped + offset + size) + skipped + offset
        buffer = self._buffers[address] = SimulatedBuffer(address, np.zeros(size, np.uint8), self)
        self._next = max(self._next, _after(buffer))
        self._map(address, buffer.array.ctypes.data, size)
        return buffer

    def free(self, buffer: SimulatedBuffer) -> None:
        if self._buffers.get(buffer.address) is buffer:
            self._map(buffer.address, None, len(buffer.array))
            del self._buffers[buffer.address]
            if not self._buffers:
                self._next = self._span.start

    def _place(self, size: int) -> int:
        """After all others while there is room, and then in the first gap."""
        if self._next + size <= self._span.stop:
            return self._next
        start = self._span.start
        for address, buffer in sorted(self._buffers.items()):
            if start + size + 2 * PAGE_BYTES <= address:
                return start
            start = _after(buffer)
        if start + size > self._span.stop:
            raise InputError(f"the simulated memory has no room for another {size:,} bytes")
        return start


def _after(buffer: SimulatedBuffer) -> int:
    return (ceil_div(buffer.address + len(buffer.array), PAGE_BYTES) + 1) * PAGE_BYTES


class Pattern(IntEnum):
    #: One address after the other, which keeps rows open.
    SEQUENTIAL = 0
    RANDOM = 1
    #: A new row of the same bank each time: the slowest that DRAM can be.
    ONE_BANK = 2


@dataclass(frozen=True)
class Competitor:
    """Another master of main memory. It has timing and addresses, but no data."""

    pattern: Pattern = Pattern.SEQUENTIAL
    #: Words in a burst: a power of two, cut to 4 KB on a wide bus.
    burst_beats: int = 8
    in_flight: int = 8
    #: The share of its bursts that are writes.
    writes: float = 0.0
    #: The words that it asks for in a cycle. At 1 it takes all that it can get.
    load: float = 1.0
    #: If not 0, it works and rests by turns, each for this many cycles on average.
    spell_cycles: int = 0

    def __post_init__(self) -> None:
        beats = self.burst_beats
        if not 1 <= beats <= _MOST_BEATS or beats & (beats - 1):
            raise InputError(f"a competitor's bursts are 1, 2, 4 ... 256 words long, not {beats}")
        if not (0 <= self.writes <= 1 and 0 < self.load <= 1):
            raise InputError("a competitor's writes and load are shares, and its load is not 0")
        if self.in_flight < 1 or self.spell_cycles < 0:
            raise InputError("a competitor needs a burst in flight, and spells of 0 cycles or more")


class TrafficStruct(ctypes.Structure):
    """`struct Traffic` in C++: a competitor, and where its addresses lie."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("pattern", "burst_beats", "in_flight", "spell")),
        *((name, ctypes.c_double) for name in ("writes", "load")),
        *((name, ctypes.c_uint64) for name in ("base", "span", "bank_stride")),
    )


def traffic_of(
    competitor: Competitor, number: int, word_bytes: int, timing: TimingStruct
) -> TrafficStruct:
    return TrafficStruct(
        pattern=competitor.pattern,
        burst_beats=min(competitor.burst_beats, PAGE_BYTES // word_bytes),
        in_flight=competitor.in_flight,
        spell=competitor.spell_cycles,
        writes=competitor.writes,
        load=competitor.load,
        base=FIRST_ADDRESS + number * _REGION_BYTES,
        span=_REGION_BYTES,
        bank_stride=max(timing.banks * timing.row_bytes, PAGE_BYTES),
    )
