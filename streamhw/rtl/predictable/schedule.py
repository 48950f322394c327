"""The tiles of a job, when each phase runs, and so the most cycles that the job can take."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamhw.compiler.interface.bus import COUNT_BITS, PAGE_BYTES, BusOptions
from streamhw.compiler.interface.layout import ArrayRoute
from streamhw.compiler.interface.registers import Csr
from streamhw.devices.dram import Dram
from streamhw.rtl.predictable.wcet import DatapathWcet
from streamhw.util.errors import InputError

MOST_OTHERS = 8
MOST_SCRATCHPAD_BYTES = 16 << 20
TIME_BITS = 32
_SUMMARIES = {
    "lead_cycles": "From the job's beginning to its first window.",
    "window_cycles": "How long the memory is kept for a tile's load and write-back.",
    "period_cycles": "From one window to the next. Other masters have the rest.",
}

_MOST_AXI_BEATS = 256
#: Registers on the way through a `DmaReader` or `DmaWriter`, and between two of its commands.
_PIPELINE, _COMMAND = 12, 8
#: A `DmaReader` or `DmaWriter` begins a burst at least this often.
_BURST_INTERVAL = 3
#: From the arbiter's decision to the address on the bus, and from an answer to `drained`.
_ARBITER_PIPELINE = 8
#: By default a tile grows until one of these makes the fixed cost of a window small beside it.
_ENOUGH_WORDS, _ENOUGH_CYCLES = 4096, 4096
#: By default a tile is whole items, unless they need more scratchpad than this.
_MOST_DEFAULT_BYTES = 256 << 10
_MOST_BEATS = 1 << 24
_LEAST_FINAL_QUOTA = 16
#: From a window's opening to the first command of its phase.
PLANNING_CYCLES = 3
#: The most registers on any way between the arbiter, the mover and the control unit.
_CONTROL_CYCLES = 8


@dataclass(frozen=True)
class TileOptions:
    #: For two tiles of all buffers together. None is what makes a window's fixed cost small.
    scratchpad_bytes: int | None = None
    #: Of the memory's time, after a reset. The host can set another for each job.
    share: float = 0.5
    #: The other masters that the arbiter has ports for.
    others: int = 2
    #: Of the DDR3 that the windows are sized for. None is a bus word in each cycle.
    gigabytes_per_second: float | None = None
    latency_ns: float = Dram.t_latency

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"the share is {self.share!r}, but must be above 0 and at most 1")
        if not 1 <= self.others <= MOST_OTHERS:
            raise InputError(
                f"the arbiter takes 1 to {MOST_OTHERS} other masters, not {self.others}"
            )
        if (self.scratchpad_bytes or 0) > MOST_SCRATCHPAD_BYTES:
            raise InputError(
                f"a scratchpad of {self.scratchpad_bytes:,} bytes is more than the "
                f"{MOST_SCRATCHPAD_BYTES >> 20} MB that can be built"
            )
        rate = self.gigabytes_per_second
        if rate is not None and not 0.01 <= rate <= 1000:
            raise InputError(f"the memory's rate is {rate:g} GB/s, but must be 0.01 to 1000")
        if not 0 <= self.latency_ns <= 10_000:
            raise InputError(f"the latency is {self.latency_ns:g} ns, but must be 0 to 10000")

    def dram(self, word_bytes: int, mhz: float) -> Dram:
        rate = self.gigabytes_per_second or Dram.matching(word_bytes, mhz).gigabytes_per_second
        return Dram(mhz, rate, t_latency=self.latency_ns)


@dataclass(frozen=True)
class TdmSplit:
    """How a job divides the memory's time, in cycles. Each is the register NAME_cycles."""

    lead: int
    window: int
    period: int

    @property
    def share(self) -> float:
        """Of the memory's time that is kept for the design."""
        return self.window / self.period

    @property
    def registers(self) -> dict[str, int]:
        return {f"{name}_cycles": cycles for name, cycles in vars(self).items()}


def window_registers(split: TdmSplit) -> tuple[Csr, ...]:
    """After a reset they hold `split`."""
    return (
        *(
            Csr(name, "argument", _SUMMARIES[name], TIME_BITS, reset=cycles)
            for name, cycles in split.registers.items()
        ),
        Csr("windows", "report", "The windows that the job took.", COUNT_BITS),
        Csr(
            "late_cycles",
            "report",
            "By how much the windows slipped. If not 0, an assumption of the bound was broken.",
            COUNT_BITS,
        ),
    )


@dataclass(frozen=True)
class BurstCosts:
    """The worst-case cycles of memory time that the arbiter counts for another master's burst.

    Bursts under way may add up to `allowance`, and must be over `guard` cycles before a window.
    """

    read_word: int
    write_word: int
    burst: int
    allowance: int
    guard: int


@dataclass(frozen=True)
class MemoryWcet:
    """Worst-case execution times of DRAM accesses, in cycles."""

    dram: Dram
    bus: BusOptions

    def phase(self, loads: Sequence[int], stores: Sequence[int]) -> int:
        """For one master alone to read runs of so many words, and then to write others."""
        gathering = 2 * self.bus.burst_words
        return self._with_refresh(self._runs(loads, 0) + self._runs(stores, gathering))

    @property
    def costs(self) -> BurstCosts:
        read_word = math.ceil(self._word)
        # A write's data crosses the bus before the memory begins with it.
        write_word = read_word + 1
        # A burst stays within its page, and may need every row of that.
        burst = math.ceil(math.ceil(PAGE_BYTES / self._row) * self._switch)
        allowance = 2 * (self._longest_burst * write_word + burst)
        drained = self._with_refresh(allowance + self._access + _ARBITER_PIPELINE)
        return BurstCosts(read_word, write_word, burst, allowance, drained - allowance)

    def _runs(self, runs: Sequence[int], gathering: int) -> float:
        """Bursts follow each other at the memory's rate, if enough of them are in flight."""
        if not runs:
            return 0
        burst = self.bus.burst_words
        latency = self._access + gathering + _PIPELINE
        in_flight = min(self.bus.in_flight, self.dram.depth)
        least = max(_BURST_INTERVAL, (latency + burst * self._word) / in_flight)
        word = max(self._word, least / burst)
        # A run may begin within a word, and it begins and ends with a short burst.
        return latency + sum(
            (words + 1) * word + 2 * least + self._rows(words + 1) + _COMMAND for words in runs
        )

    def _rows(self, words: int) -> float:
        """A run's first two rows may each meet a busy bank. Later ones open behind a whole row."""
        rows = math.ceil(words * self.bus.word_bytes / self._row) + 1
        is_hidden = self.dram.banks > 1 and self._row / self.dram.bytes_per_cycle >= self._switch
        return 2 * self._switch + (rows - 2) * (1 if is_hidden else self._switch)

    def _with_refresh(self, cycles: float) -> int:
        dram = self.dram
        each = dram.cycles(dram.t_rfc) + self._switch
        # One that fell due before may still be under way, and may have waited for a burst.
        before = each + self._longest_burst * self._word + self._switch
        refreshes = 0
        while refreshes <= (before + cycles + refreshes * each) / dram.cycles(dram.t_refi):
            refreshes += 1
        return math.ceil(cycles + refreshes * each)

    @property
    def _row(self) -> int:
        return self.dram.row_bytes

    @property
    def _word(self) -> float:
        return max(1, self.bus.word_bytes / self.dram.bytes_per_cycle)

    @property
    def _longest_burst(self) -> int:
        return min(_MOST_AXI_BEATS, PAGE_BYTES // self.bus.word_bytes)

    @property
    def _access(self) -> float:
        """From a request to its first word, in a bank that is free to change its row."""
        dram = self.dram
        return dram.cycles(dram.t_latency + dram.t_rp + dram.t_rcd + dram.t_cl) + 2

    @property
    def _switch(self) -> float:
        """The longest gap between two accesses: a write, and then another row of its bank."""
        dram = self.dram
        recovery = max(dram.t_wr, dram.t_ras - dram.t_rcd - dram.t_cl)
        new_row = recovery + dram.t_rp + dram.t_rcd + dram.t_cl
        return dram.cycles(max(new_row, dram.t_wtr + dram.t_cl, dram.t_rtw, dram.t_rrd)) + 1


@dataclass(frozen=True)
class RingSize:
    """One buffer's scratchpad, in bus words."""

    #: The most that one window moves.
    quota: int
    depth: int
    #: Of a result that is no stream: all its words. It is written when no more is loaded.
    total: int | None = None


@dataclass(frozen=True)
class ScratchpadTiling:
    """How much of a stream is one tile, and the scratchpads that hold two."""

    wcet: DatapathWcet
    #: Of one tile.
    beats: int

    @cached_property
    def inputs(self) -> list[RingSize]:
        return [self._stream_ring(route) for route in self.wcet.inputs]

    @cached_property
    def outputs(self) -> list[RingSize]:
        return [
            self._stream_ring(route) if route.array.is_stream else self._final_ring(route)
            for route in self.wcet.outputs
        ]

    @property
    def items(self) -> float:
        """In one tile. Less than one, if an item is too large for the scratchpad."""
        main = self.wcet.plan.main
        rounds, rest = divmod(self.beats, main.trip_count)
        return main.lanes * (self.beats / main.trip_count if rest else rounds)

    @property
    def scratchpad_bytes(self) -> int:
        return sum(ring.depth for ring in (*self.inputs, *self.outputs)) * self.wcet.word_bytes

    def _stream_ring(self, route: ArrayRoute) -> RingSize:
        # A tile need not end with a word, and a gearbox must see one element past what it gives.
        size = self.wcet.most_bytes(route, self.beats) + route.array.element_bytes
        quota = math.ceil(size / self.wcet.word_bytes) + 1
        return RingSize(quota, 2 * quota)

    def _final_ring(self, route: ArrayRoute) -> RingSize:
        total = math.ceil(route.array.item_bytes / self.wcet.word_bytes) + 1
        finals = sum(not each.array.is_stream for each in self.wcet.outputs)
        quota = max(_LEAST_FINAL_QUOTA, sum(ring.quota for ring in self.inputs) // finals)
        return RingSize(min(total, quota), min(total, 2 * quota), total)


def tiling_for(wcet: DatapathWcet, scratchpad_bytes: int | None) -> ScratchpadTiling:
    """The largest tile of whole items that fits, or else the largest part of an item."""
    steps = wcet.plan.main.trip_count
    smallest = ScratchpadTiling(wcet, steps if wcet.needs_whole_rounds else 1)
    if scratchpad_bytes is None:
        enough = _ENOUGH_WORDS * wcet.word_bytes
        whole = _largest(
            wcet,
            steps,
            lambda t: t.scratchpad_bytes <= enough and wcet.cycles(t.beats) <= _ENOUGH_CYCLES,
        )
        if whole:
            return whole
        one_round = ScratchpadTiling(wcet, steps).scratchpad_bytes
        room = max(min(one_round, _MOST_DEFAULT_BYTES), smallest.scratchpad_bytes)
    else:
        room = scratchpad_bytes
    for unit in (steps, smallest.beats):
        if tiling := _largest(wcet, unit, lambda t: t.scratchpad_bytes <= room):
            return tiling
    raise InputError(
        f"a scratchpad of {room:,} bytes cannot hold two tiles of {wcet.plan.graph.name}: "
        f"the smallest that can is {smallest.scratchpad_bytes:,} bytes"
    )


def _largest(
    wcet: DatapathWcet, unit: int, fits: Callable[[ScratchpadTiling], bool]
) -> ScratchpadTiling | None:
    # With no stream in memory any tile fits, and a long one only delays the end.
    most = _MOST_BEATS if wcet.streams else _ENOUGH_CYCLES
    choices = range(unit, max(unit, most) + 1, unit)
    count = bisect_right(choices, False, key=lambda beats: not fits(ScratchpadTiling(wcet, beats)))
    return ScratchpadTiling(wcet, choices[count - 1]) if count else None


@dataclass(frozen=True)
class TdmSchedule:
    """When each phase of a job runs at the latest, and so the most cycles that the job can take.

    Window k opens at `lead + k * period`, and loads tile k. The datapath works on that tile from
    when the window closes. The period is long enough for it to be done before window k + 2 opens,
    which reuses that half of each scratchpad. The hardware does everything as soon as it can, and
    nothing in it is made later by something else being earlier.
    """

    tiling: ScratchpadTiling
    memory: MemoryWcet

    @cached_property
    def costs(self) -> BurstCosts:
        return self.memory.costs

    @cached_property
    def memory_cycles(self) -> int:
        """The most that a memory phase can take."""
        loads = [ring.quota for ring in self.tiling.inputs]
        streams = [ring.quota for ring in self.tiling.outputs if ring.total is None]
        every = [ring.quota for ring in self.tiling.outputs]
        longest = max(self.memory.phase(loads, streams), self.memory.phase([], every))
        return PLANNING_CYCLES + longest + _CONTROL_CYCLES

    @cached_property
    def compute_cycles(self) -> int:
        """The most that the datapath can take over a tile."""
        return self.tiling.wcet.cycles(self.tiling.beats)

    def split(self, share: float) -> TdmSplit:
        """Keeps `share` of the memory's time, or less if the datapath could not use that much."""
        if not 0 < share <= 1:
            raise InputError(f"the share is {share!r}, but must be above 0 and at most 1")
        window = self.memory_cycles
        if max(window / share, self._least_period(window)) >= 1 << TIME_BITS:
            raise InputError(
                f"a period would pass 2**{TIME_BITS} cycles: use a larger share or a smaller "
                "scratchpad"
            )
        period = max(math.ceil(window / share), self._least_period(window))
        return TdmSplit(self._least_lead(window), window, period)

    def bound(self, length: int, split: TdmSplit) -> int:
        """The most that the `cycles` register can read after a job of `length` items."""
        self._require_room(split)
        wcet, beats = self.tiling.wcet, self.tiling.beats
        earlier, rest = divmod(wcet.beats(length) - 1, beats)
        # Times count from the opening of window 0.
        computed = earlier * split.period + self._results_by(split.window, rest + 1)
        finished = computed + wcet.epilogue
        windows = [
            self._last_for_stream(split, earlier, computed)
            if ring.total is None
            else math.ceil(finished / split.period) + _further_windows(ring, ring.total)
            for ring in self.tiling.outputs
        ]
        written = (window * split.period + self.memory_cycles for window in windows)
        return split.lead + max(finished, *written, 0) + _CONTROL_CYCLES

    def _results_by(self, window: int, beats: int) -> int:
        """From the opening of a tile's window until its results are in the scratchpad."""
        wcet = self.tiling.wcet
        return window + _CONTROL_CYCLES + wcet.cycles(beats) + wcet.latency

    def _last_for_stream(self, split: TdmSplit, earlier_tiles: int, computed: int) -> int:
        """A window writes one tile back, so the last may have to wait for the one before."""
        lag = math.ceil(self._results_by(split.window, self.tiling.beats) / split.period)
        return earlier_tiles + lag if earlier_tiles else math.ceil(computed / split.period)

    def _least_period(self, window: int) -> int:
        two_periods = self._results_by(window, self.tiling.beats)
        return max(window + 1, self.compute_cycles, math.ceil(two_periods / 2))

    def _least_lead(self, window: int) -> int:
        """Other masters must drain, and the core must be ready when the first window closes."""
        draining = self.costs.allowance + self.costs.guard
        return max(draining, self.tiling.wcet.prologue - window)

    def _require_room(self, split: TdmSplit) -> None:
        window = split.window
        least = TdmSplit(self._least_lead(window), self.memory_cycles, self._least_period(window))
        for name, cycles in split.registers.items():
            if cycles < least.registers[name]:
                raise InputError(
                    f"there is no bound with {name} at {cycles:,}: "
                    f"it must be at least {least.registers[name]:,}"
                )


def _further_windows(ring: RingSize, words: int) -> int:
    """For a result that is no stream. One that overfills its scratchpad waits for the swaps too."""
    return math.ceil(words / ring.quota) + (2 if words > ring.depth else -1)
