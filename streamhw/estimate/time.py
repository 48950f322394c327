"""The time of a job on a design point and its board: one model of the link, one of the memory.

`compiler.schedule.timing` counts a core's cycles exactly, and `rtl.predictable` bounds a worst
case. Every other modelled time comes from `time_of`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamhw.compiler.chains.plan import QUEUE_DEPTH, ChainPlan, machine_of
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board
from streamhw.devices.dram import Dram
from streamhw.estimate.point import Point
from streamhw.runtime.commands import CommandList
from streamhw.runtime.programs import ChainProgram, Instruction, Op, programs_of
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div

#: Around a kernel's job: the driver's register accesses, and the DMA shell's own latency.
_SHELL_CYCLES = 120
#: A chain's rate is taken on so many items. Its FCAs wait if it is so much slower than they are.
_LONG_STREAM, _STALLED = 1 << 22, 1.02
_AMOUNTS = ("link_in", "execution", "link_out", "compute", "memory", "cycles", "bus_bytes")

#: Cycles that the RTL adds: through a reader, through a writer, from one transfer to the next,
#: and from the scratchpad to a kernel and back.
_READING, _WRITING = 14, 12
_BETWEEN_LOADS, _BETWEEN_STORES = 2, 5
_ROUND_TRIP = 5
_MODELLED_TILES = 4
#: A longer sum's tail grows only with its logarithm.
_LONGEST_SUM = 4096


class KernelJob(NamedTuple):
    """One call of a kernel behind the DMA shell, from the host's arrays to the host's arrays."""

    length: int
    #: Where it is known. By default a filter is taken to keep everything.
    result_bytes: int | None = None
    #: False if the core still holds them from the call before.
    loads_parameters: bool = True


class ChainJob(NamedTuple):
    """One command list. Its buffers stay in the board's memory, but for the values named here."""

    commands: CommandList
    sent: tuple[int, ...] = ()
    fetched: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Time:
    """Where a job's time goes, modelled, in seconds. Times add, and multiply by a count of jobs.

    >>> from streamhw import Time
    >>> twice = 2 * Time(link_in=1, execution=5, link_out=1, compute=4, memory=2)
    >>> twice.seconds, twice.overhead, twice.bound
    (14, 2, 'compute')
    """

    #: One after another: over the link to the board, on the FPGA, and over the link to the host.
    link_in: float = 0
    execution: float = 0
    link_out: float = 0
    #: What the FCAs, and the memory with its bus, would each take if they never waited.
    compute: float = 0
    memory: float = 0
    #: The execution in cycles, and what it moves between the FPGA and its memory.
    cycles: float = 0
    bus_bytes: float = 0
    #: The board's name. With none, the link takes no time and the memory has no peak rate.
    board: str | None = None

    @property
    def seconds(self) -> float:
        return self.link_in + self.execution + self.link_out

    @property
    def overhead(self) -> float:
        """Of the execution: starting, the memory's latency, and filling and draining pipelines."""
        return self.execution - max(self.compute, self.memory)

    @property
    def bound(self) -> str:
        """What takes the longest: "link", "overhead", "memory" or "compute"."""
        if self.link_in + self.link_out > self.execution:
            return "link"
        return max(("compute", "memory", "overhead"), key=lambda name: getattr(self, name))

    def __add__(self, other: "Time") -> "Time":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _AMOUNTS}
        return Time(**sums, board=self.board or other.board)

    def __radd__(self, zero: int) -> "Time":
        """For `sum`, which starts from 0."""
        return self if zero == 0 else NotImplemented

    def __rmul__(self, count: float) -> "Time":
        return replace(self, **{name: count * getattr(self, name) for name in _AMOUNTS})

    __mul__ = __rmul__


class HostLink(NamedTuple):
    """Between the host's memory and a device's, each way."""

    bytes_per_second: float = math.inf
    latency_seconds: float = 0

    @staticmethod
    def of(board: Board | None) -> "HostLink":
        if not board:
            return HostLink()
        return HostLink(board.link_gb_per_second * 1e9, board.link_microseconds * 1e-6)

    def seconds(self, size: float, transfers: float = 1) -> float:
        return transfers * self.latency_seconds + size / self.bytes_per_second


class Rates(NamedTuple):
    """The items a second that each part allows in an endless stream."""

    compute: float
    memory: float
    link: float

    @staticmethod
    def of(point: Point, board: Board | None) -> "Rates":
        traffic = point.traffic
        busier = max(traffic.in_per_element, traffic.out_per_element)
        memory = point.planes * _memory_bytes_per_second(board) / traffic.per_element
        if isinstance(point.plan, ChainPlan):
            # Its tiles also wait for its own bus, and for one loader and one storer.
            time = time_of(point, plain_job(point, _LONG_STREAM), board)
            if time.execution > _STALLED * time.compute:
                memory = _LONG_STREAM / time.execution
        link = point.planes * HostLink.of(board).bytes_per_second / busier
        return Rates(point.items_per_second, memory, link)

    @property
    def on_board(self) -> float:
        """With the data already in the board's memory."""
        return min(self.compute, self.memory)


class _Cycles(NamedTuple):
    """A job on the FPGA, and the bytes that it takes each way over the link."""

    total: float
    compute: float
    memory: float
    bus_bytes: float
    sent: float
    fetched: float
    #: How often the host starts the hardware and waits for it.
    starts: int = 1


def time_of(
    point: Point, job: KernelJob | ChainJob, board: Board | None, dram: Dram | None = None
) -> Time:
    """`dram` takes the place of the board's memory, as it does in a simulation."""
    plan, hertz = point.plan, point.mhz * 1e6
    rate = dram.gigabytes_per_second * 1e9 if dram else _memory_bytes_per_second(board)
    latency = (dram or Dram).t_latency * 1e-9 * hertz
    if isinstance(job, KernelJob):
        assert isinstance(plan, Plan)
        cycles = _kernel_cycles(point, plan, job, rate / hertz, latency)
    else:
        assert isinstance(plan, ChainPlan)
        cycles = _chain_cycles(plan, job, rate / hertz, latency)
    link = HostLink.of(board)
    return Time(
        link.seconds(cycles.sent, cycles.starts),
        cycles.total / hertz,
        link.seconds(cycles.fetched, cycles.starts),
        cycles.compute / hertz,
        cycles.memory / hertz,
        cycles.total,
        cycles.bus_bytes,
        board.name if board else None,
    )


def _memory_bytes_per_second(board: Board | None) -> float:
    return board.memory_gb_per_second * 1e9 if board else math.inf


def _kernel_cycles(
    point: Point, plan: Plan, job: KernelJob, bytes_per_cycle: float, latency: float
) -> _Cycles:
    """The streams flow while the core works, so only the first read and the last write wait."""
    traffic, length = point.traffic, job.length
    read = length * traffic.in_per_element
    written: float | None = job.result_bytes
    if written is None:
        written = traffic.out_once + length * traffic.out_per_element
    core, sent = call_cycles(plan, length, replayed=0), read + traffic.in_once
    if not job.loads_parameters:
        core, sent = core - sum(region.size for region in plan.parameters), read
    memory = (read + written) / bytes_per_cycle
    total = max(core, memory) + _SHELL_CYCLES + 2 * latency
    compute = plan.main.beats(length) * plan.main.ii
    return _Cycles(total, compute, memory, read + written, sent, written)


def _chain_cycles(
    plan: ChainPlan, job: ChainJob, bytes_per_cycle: float, latency: float
) -> _Cycles:
    programs = programs_of(machine_of(plan), job.commands)
    rows = [program_cycles(plan, each, bytes_per_cycle, math.ceil(latency)) for each in programs]
    total, compute, memory, moved = map(sum, zip((0, 0, 0, 0), *rows, strict=True))
    # Instructions, parameters and totals always cross the link.
    once = [each for program in programs for each in program.instructions if each.once]
    sent = sum(program.size for program in programs)
    sent += sum(each.size for each in once if each.op is Op.LOAD)
    fetched = sum(each.size for each in once if each.op is Op.STORE)
    if job.sent or job.fetched:
        sent += job.commands.bytes_of(plan.kernel_set, job.sent)
        fetched += job.commands.bytes_of(plan.kernel_set, job.fetched)
    return _Cycles(total, compute, memory, moved, sent, fetched, len(programs))


def plain_job(point: Point, length: int) -> KernelJob | ChainJob:
    """Each kernel called once, on streams of its own that come from the host and go back to it."""
    if isinstance(point.plan, Plan):
        return KernelJob(length)
    commands = CommandList.each_once(point.plan.kernel_set, length)
    return ChainJob(commands, tuple(range(len(commands.lengths))), commands.keep)


def with_fitted_link(board: Board, timings: Sequence[tuple[float, float]]) -> Board:
    """The board with its link's two terms fitted to (bytes, seconds) pairs, by relative error."""
    if not all(0 < value < math.inf for pair in timings for value in pair):
        raise InputError("a link's timings need bytes and seconds above 0")
    if len({size for size, _ in timings}) < 2:
        raise InputError("fitting a link needs timings of at least two different sizes")
    sizes, seconds = np.array(timings, float).T
    per_byte, fixed = np.polyfit(sizes, seconds, 1, w=1 / seconds)
    if per_byte * np.ptp(sizes) <= 1e-9 * seconds.max():
        raise InputError("in these timings the larger transfers take no longer")
    return replace(
        board,
        link_gb_per_second=float(1e-9 / per_byte),
        link_microseconds=max(0.0, float(fixed * 1e6)),
    )


# A chain's program, followed instruction by instruction through the sequencer's queues.


def program_cycles(
    chain: ChainPlan, program: ChainProgram, bytes_per_cycle: float, latency: int
) -> tuple[int, int, float, int]:
    """Its cycles in all, those of the FCAs alone and of the memory alone, and the bytes moved.

    It follows the first tiles through the three queues, and takes the rest to be like the last.
    """
    queues = _Queues(chain, program, bytes_per_cycle, latency)
    ends = [queues.run_tile(tile) for tile in range(min(program.tiles, _MODELLED_TILES))]
    pipelined = ends[-1]
    if program.tiles > len(ends):
        pipelined += (program.tiles - len(ends)) * (ends[-1] - ends[-3]) / 2
    read, written = program.traffic
    moving = max(max(read, written) / chain.bus.word_bytes, (read + written) / bytes_per_cycle)
    units = [chain.units[call.step.kernel] for call in program.calls]
    computing = program.tiles * program.rows * sum(unit.cycles_per_row for unit in units)
    # Final results come after the last tile, from a second array that runs once.
    lengths = (len(call.positions) for call in program.calls)
    ending = max(map(_epilogue, (unit.plan for unit in units), lengths)) + latency + _WRITING
    starting = 2 * (latency + _READING)
    return round(max(pipelined, starting + moving) + ending), computing, moving, read + written


def _epilogue(plan: Plan, length: int) -> int:
    if not plan.epilogue:
        return 0
    length = min(length, _LONGEST_SUM)
    writes = sum(region.size for region in plan.parameters)
    return call_cycles(plan, length) - writes - plan.main.beats(length) * plan.main.ii


class _Queues:
    """When each instruction starts and ends."""

    def __init__(
        self, chain: ChainPlan, program: ChainProgram, bytes_per_cycle: float, latency: int
    ) -> None:
        self._chain = chain
        self._program = program
        self._word_cycles = max(1, chain.bus.word_bytes / bytes_per_cycle)
        self._latency = latency + _READING
        self._dispatched = float(self._latency)
        self._starts: dict[Op, list[float]] = {op: [] for op in Op}
        self._ends: dict[Op, list[float]] = {op: [] for op in Op}
        #: When each call writes its first row, and when the last one had read all of its own.
        self._first_rows: list[float] = []
        self._issued = 0.0

    def run_tile(self, tile: int) -> float:
        for each in self._program.instructions:
            self._dispatch(each)
            start, end = self._call(each) if each.op is Op.CALL else self._transfer(each, tile)
            self._starts[each.op].append(start)
            self._ends[each.op].append(end)
        return max(ends[-1] for ends in self._ends.values() if ends)

    def _dispatch(self, each: Instruction) -> None:
        instructions = self._chain.instructions
        words = 1 + (instructions.held_words[each.call.step.kernel] if each.op is Op.CALL else 0)
        cycles = max(1, instructions.word_bytes / self._chain.bus.word_bytes * self._word_cycles)
        room = _before(self._starts[each.op], QUEUE_DEPTH)
        self._dispatched = max(self._dispatched, room) + words * cycles

    def _call(self, each: Instruction) -> tuple[float, float]:
        unit, back = self._chain.units[each.call.step.kernel], each.back
        start = max(
            self._dispatched + 3,
            self._issued,
            _before(self._ends[Op.LOAD], back[Op.LOAD]),
            _before(self._ends[Op.STORE], back[Op.STORE]),
            _before(self._first_rows, back[Op.CALL]),
        )
        self._issued = max(
            start + self._program.rows * unit.cycles_per_row,
            _before(self._ends[Op.CALL], back[Op.CALL]),
        )
        # Results are written in the order of their calls, a row in each cycle.
        latency = unit.plan.main.latency + _ROUND_TRIP
        first = max(start + latency, _before(self._ends[Op.CALL], 0))
        self._first_rows.append(first)
        return start, max(self._issued + latency, first + self._program.rows)

    def _transfer(self, each: Instruction, tile: int) -> tuple[float, float]:
        ready = max(self._dispatched + 2, _before(self._ends[Op.CALL], each.back[Op.CALL]))
        words = ceil_div(each.size, self._chain.bus.word_bytes) * self._word_cycles
        cycles = max(words, self._program.rows)
        if each.once:
            cycles = each.size // 8 if each.op is Op.LOAD and tile == 0 else 0
        previous = _before(self._ends[each.op], 0)
        if each.op is Op.LOAD:
            return ready, max(ready + self._latency, previous) + cycles + _BETWEEN_LOADS
        return max(ready, previous), max(ready, previous) + cycles + _BETWEEN_STORES


def _before(times: list[float], back: int) -> float:
    return times[-1 - back] if back < len(times) else 0
