"""Compiles a command list into jobs, with a slot for each value and a wait for each hazard."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import NamedTuple

from streamhw.compiler.chains.graph import ZEROS, CommandList, Step
from streamhw.compiler.chains.plan import NO_WAIT, Bank, ChainPlan, Op, endpoint_number
from streamhw.ir.nodes import MAX_POSITIONS
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div

# Splits a command list where the scratchpad cannot carry it further, which most lists never need.
#
# In a job every buffer's items have *positions*, and a tile is a range of positions. A window's
# results come some positions after its arguments, and a decimation's leave gaps.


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


def split_into_jobs(chain: ChainPlan, commands: CommandList) -> Iterator[Job]:
    streams = commands.streams(chain.kernel_set)
    last_use = {value: at for at, step in enumerate(commands.steps) for value in step.streams}
    builder = _Builder(chain, last_use)
    for number, step in enumerate(commands.steps):
        length = streams[max(step.streams)][1]
        if not builder.add(number, step, length):
            yield builder.finished(commands.keep)
            builder = _Builder(chain, last_use)
            fits_alone = builder.add(number, step, length)
            assert fits_alone
    if commands.steps:
        yield builder.finished(commands.keep)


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


# A job as instructions: a slot for every value, and what each instruction must wait for.


class Slot(NamedTuple):
    bank: Bank
    number: int

    def in_tile(self, tile: int) -> "Slot":
        """Odd tiles swap a bank's halves, so a short program is double-buffered."""
        return Slot(self.bank, self.number ^ (self.bank.slots // 2 * (tile % 2)))


@dataclass
class Instruction:
    op: Op
    call: Placed
    #: A call's operands, where None is zeros; or what a store reads.
    reads: tuple[Slot | None, ...] = ()
    writes: tuple[Slot, ...] = ()
    #: Of a transfer. With no value, it moves the call's parameters or final results.
    endpoint: int = 0
    size: int = 0
    value: int | None = None
    #: For each kind of instruction, how many of those just before it need not be done.
    back: dict[Op, int] = field(default_factory=dict)

    @property
    def once(self) -> bool:
        return self.op is not Op.CALL and self.value is None


@dataclass(frozen=True, eq=False)
class Program:
    job: Job
    instructions: list[Instruction]
    tiles: int
    rows: int


@lru_cache(maxsize=4096)
def programs_of(chain: ChainPlan, commands: CommandList) -> tuple[Program, ...]:
    return tuple(compile_job(chain, job) for job in split_into_jobs(chain, commands))


def compile_job(chain: ChainPlan, job: Job) -> Program:
    reach = max(chain.units[call.step.kernel].reach(call.positions) for call in job.calls)
    if reach >= MAX_POSITIONS // 2:
        raise InputError(f"a call takes fewer than {MAX_POSITIONS // 2:,} items: split the stream")
    needed = max(1, ceil_div(reach, chain.lanes))
    tiles = ceil_div(needed, chain.rows)
    # Equal tiles, each of whole bytes.
    step = 8 // math.gcd(8, *(bank.row_bits for bank in chain.scratchpad.banks))
    rows = ceil_div(needed, tiles * step) * step
    instructions = _Allocator(chain, job, rows).instructions()
    _find_waits(instructions, passes=min(tiles, 3))
    return Program(job, instructions, tiles, rows)


#: A value, and where it is loaded its positions.
_Held = tuple[int, range | None]


class _Allocator:
    def __init__(self, chain: ChainPlan, job: Job, rows: int) -> None:
        self._chain = chain
        self._job = job
        self._rows = rows
        # The slot freed longest ago goes first, so that a write seldom waits for a read.
        self._free = {bank: deque(range(bank.slots)) for bank in chain.scratchpad.banks}
        self._slots: dict[_Held, Slot] = {}
        self._uses: dict[_Held, deque[int]] = defaultdict(deque)
        for call in job.calls:
            for held in dict.fromkeys(filter(None, self._operands(call))):
                self._uses[held].append(call.number)
        self._made: list[Instruction] = []

    def instructions(self) -> list[Instruction]:
        for call in self._job.calls:
            self._add(call)
        return self._made

    def _operands(self, call: Placed) -> list[_Held | None]:
        values = (call.step.streams[at] for at in self._chain.units[call.step.kernel].operands)
        return [
            None if value == ZEROS else (value, None if value in self._job.made else call.positions)
            for value in values
        ]

    def _add(self, call: Placed) -> None:
        kernel, scratchpad = call.step.kernel, self._chain.scratchpad
        unit, operands = self._chain.units[kernel], self._operands(call)
        if unit.plan.parameters:
            self._add_once(Op.LOAD, call, sum(region.size for region in unit.plan.parameters))
        for held, at in zip(operands, unit.operands, strict=True):
            if held and held not in self._slots:
                self._load(call, held, scratchpad.loaded[unit.member.stream_kinds[at]])
        reads = tuple(held and self._slots[held] for held in operands)
        for held in dict.fromkeys(filter(None, operands)):
            self._uses[held].popleft()
            self._release_if_dead(held)
        values = [call.step.results[at] for at in unit.stream_results]
        writes = tuple(
            Slot(bank, self._free[bank].popleft()) for bank in scratchpad.banks_of[kernel]
        )
        self._made.append(Instruction(Op.CALL, call, reads, writes))
        for value, slot in zip(values, writes, strict=True):
            if value in self._job.stored:
                self._add_transfer(Op.STORE, call, value, slot)
            self._slots[value, None] = slot
            self._release_if_dead((value, None))
        if epilogue := unit.plan.epilogue:
            self._add_once(Op.STORE, call, epilogue.beats(1) + epilogue.flush_beats)

    def _load(self, call: Placed, held: _Held, bank: Bank) -> None:
        if not self._free[bank]:
            here = (each for each, slot in self._slots.items() if slot.bank is bank)
            self._release(max(here, key=lambda each: self._uses[each][0]))
        self._slots[held] = Slot(bank, self._free[bank].popleft())
        self._add_transfer(Op.LOAD, call, held[0], self._slots[held])

    def _release_if_dead(self, held: _Held) -> None:
        if not self._uses[held]:
            self._release(held)

    def _release(self, held: _Held) -> None:
        bank, number = self._slots.pop(held)
        self._free[bank].append(number)

    def _add_transfer(self, op: Op, call: Placed, value: int, slot: Slot) -> None:
        instructions = self._chain.instructions
        endpoints = instructions.destinations if op is Op.LOAD else instructions.sources
        reads, writes = ((), (slot,)) if op is Op.LOAD else ((slot,), ())
        number, size = endpoint_number(endpoints, slot.bank), self._rows * slot.bank.row_bits // 8
        self._made.append(Instruction(op, call, reads, writes, number, size, value))

    def _add_once(self, op: Op, call: Placed, beats: int) -> None:
        instructions = self._chain.instructions
        endpoints = instructions.destinations if op is Op.LOAD else instructions.sources
        number = endpoint_number(endpoints, call.step.kernel)
        size = beats * endpoints[number].row_bits // 8
        self._made.append(Instruction(op, call, endpoint=number, size=size))


def _find_waits(instructions: list[Instruction], passes: int) -> None:
    """A slot's last user is at most two tiles back, so the third tile's waits serve them all."""
    counts = dict.fromkeys(Op, 0)
    writers: dict[Slot, tuple[Op, int]] = {}
    readers: dict[Slot, dict[Op, int]] = defaultdict(dict)
    parameters = -NO_WAIT
    for tile in range(passes):
        for each in instructions:
            reads = [slot.in_tile(tile) for slot in each.reads if slot]
            writes = [slot.in_tile(tile) for slot in each.writes]
            needed = [writers[slot] for slot in reads]
            # Instructions of one kind keep their order, so a write waits only for other kinds.
            needed += [(op, n) for s in writes for op, n in readers[s].items() if op is not each.op]
            if each.op is Op.STORE and each.once:
                needed.append((Op.CALL, counts[Op.CALL]))
            if each.op is Op.CALL:
                needed.append((Op.LOAD, parameters))
            each.back = dict.fromkeys(Op, NO_WAIT)
            for op, number in needed:
                each.back[op] = min(each.back[op], counts[op] - number)
            counts[each.op] += 1
            for slot in reads:
                readers[slot][each.op] = counts[each.op]
            for slot in writes:
                writers[slot] = each.op, counts[each.op]
            if each.op is Op.LOAD and each.once:
                parameters = counts[Op.LOAD]


@dataclass(frozen=True)
class Usage:
    """What a chain's lists have taken. Usages add.

    >>> from streamhw import Usage
    >>> (Usage(bytes_read=64) + Usage(bytes_written=32)).bus_bytes
    96
    """

    lists: int = 0
    calls: int = 0
    #: Runs of the hardware. A list is one, unless the scratchpad cannot carry it through.
    jobs: int = 0
    cycles: int = 0
    #: Those in which some kernel's FCAs were taking items at their full rate.
    busy_cycles: int = 0
    #: Between the FPGA and its memory, instructions included.
    bytes_read: int = 0
    bytes_written: int = 0
    #: Between that memory and the host, both ways.
    link_bytes: int = 0

    @property
    def bus_bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in _NAMES))


_NAMES = [field.name for field in fields(Usage)]


def counts(chain: ChainPlan, commands: CommandList) -> Usage:
    """What follows from the list alone: all but the cycles and the bytes."""
    items = commands.work(chain.kernel_set).items
    busy = sum(count * chain.units[k].plan.main.ii for k, count in items.items())
    jobs = len(programs_of(chain, commands))
    return Usage(1, len(commands.steps), jobs, busy_cycles=busy // chain.lanes)
