"""Compiles a command list into a chain's programs: a slot for each value, a wait for each hazard.

In a program every buffer's items have *positions*, and a tile is a range of positions. The program
runs once for each tile. Loads, calls and stores each go in order through a queue of their own, and
wait for the others as their `*_back` fields say: until all but so many of the loads, calls or
stores before them are done.
"""

import functools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from streamhw.runtime.calls import MOST_ITEMS
from streamhw.runtime.commands import ZEROS, CommandList, KernelCommand
from streamhw.runtime.machine import ChainMachine, TiledLayout
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div

#: So far back that it holds nothing up: the queues are shorter.
NO_WAIT = 255
#: Where a transfer's 64-bit address lies in its word.
_ADDRESS_BYTE = 8
#: A value, and its positions if it is loaded.
_OnChip: TypeAlias = tuple[int, range | None]


class Op(IntEnum):
    LOAD = 0
    CALL = 1
    STORE = 2


class PlacedCommand(NamedTuple):
    number: int
    step: KernelCommand
    #: Of its arguments' items.
    positions: range


class TileSlot(NamedTuple):
    bank: int
    number: int


@dataclass
class Instruction:
    op: Op
    call: PlacedCommand
    #: A call's operands, where None is zeros; or what a store reads.
    reads: tuple[TileSlot | None, ...] = ()
    writes: tuple[TileSlot, ...] = ()
    #: Of a transfer. With no value, it moves the call's parameters or totals.
    endpoint: int = 0
    size: int = 0
    value: int | None = None
    layout: TiledLayout | None = None
    #: For each kind of instruction, how many of those just before it need not be done.
    back: dict[Op, int] = field(default_factory=dict)

    @property
    def once(self) -> bool:
        """Only in the first tile, if it is a load, or in the last."""
        return self.op is not Op.CALL and self.value is None


@dataclass(frozen=True, eq=False)
class ChainProgram:
    """One job of a chain's hardware."""

    machine: ChainMachine
    calls: list[PlacedCommand]
    instructions: list[Instruction]
    tiles: int
    rows: int

    @functools.cached_property
    def size(self) -> int:
        """In bytes."""
        held = sum(self.machine.units[call.step.kernel].held_bytes for call in self.calls)
        return self.machine.description["word_bytes"] * len(self.instructions) + held

    @functools.cached_property
    def traffic(self) -> tuple[int, int]:
        """The bytes that it reads and writes, in whole words of the bus, itself included."""
        moved = {Op.LOAD: self.tiles * self.machine.whole_words(self.size), Op.CALL: 0, Op.STORE: 0}
        for each in self.instructions:
            moved[each.op] += self.machine.whole_words(each.size) * (1 if each.once else self.tiles)
        return moved[Op.LOAD], moved[Op.STORE]

    @functools.cached_property
    def encoded(self) -> tuple[bytes, list[int]]:
        """Its text, and for each instruction where its address or its held values belong."""
        text, gaps = bytearray(), []
        for each in self.instructions:
            if each.op is Op.CALL:
                text += self._word("call", self._call_fields(each))
                gaps.append(len(text))
                text += bytes(self.machine.units[each.call.step.kernel].held_bytes)
            else:
                gaps.append(len(text) + _ADDRESS_BYTE)
                text += self._word("transfer", _transfer_fields(each))
        return bytes(text), gaps

    def _word(self, layout: str, fields: Mapping[str, int]) -> bytes:
        word = offset = 0
        for name, width in self.machine.description[layout]:
            value = fields.get(name, 0)
            assert 0 <= value < 1 << width, f"{name} cannot hold {value}"
            word |= value << offset
            offset += width
        return word.to_bytes(self.machine.description["word_bytes"], "little")

    def _call_fields(self, call: Instruction) -> dict[str, int]:
        machine, unit = self.machine, call.call.step.kernel
        fields = {f"{op.name.lower()}s_back": back for op, back in call.back.items()}
        fields |= {"op": call.op, "unit": unit}
        for (_, port, _), slot in zip(machine.units[unit].operands, call.reads, strict=True):
            if slot:
                fields[f"bank{port}"] = 1 + machine.description["ports"][port].index(slot.bank)
                fields[f"operand{port}"] = slot.number
        for bank, number in call.writes:
            fields[f"result{machine.banks[bank].endpoint}"] = number
        return fields


def _transfer_fields(transfer: Instruction) -> dict[str, int]:
    slot = next(iter(transfer.reads or transfer.writes), None)
    return {
        "op": transfer.op,
        "calls_back": transfer.back[Op.CALL],
        "once": transfer.once,
        "endpoint": transfer.endpoint,
        "slot": slot.number if slot else 0,
        "size": transfer.size,
    }


@functools.lru_cache(maxsize=4096)
def programs_of(machine: ChainMachine, commands: CommandList) -> tuple[ChainProgram, ...]:
    """One, unless the scratchpad cannot carry the list through."""
    return tuple(map(_compiled, _segments(machine, commands)))


class _Segment:
    """As much of a list as one program can hold."""

    def __init__(self, machine: ChainMachine, last_use: dict[int, int], keep: set[int]) -> None:
        self.machine = machine
        self.calls: list[PlacedCommand] = []
        #: The positions of each stream that it makes. None for any other result.
        self.made: dict[int, range | None] = {}
        self._last_use, self._keep = last_use, keep
        self._taken: set[int] = set()
        self._live: dict[int, int] = {}
        self._in_use: Counter[int] = Counter()

    def add(self, number: int, step: KernelCommand, length: int) -> bool:
        """False if the command needs a program of its own."""
        unit = self.machine.units[step.kernel]
        places = {self.made[value] for value in step.streams if value in self.made}
        if len(places) > 1 or any(value in self.made for value in step.totals):
            return False
        positions = next(iter(places), None) or range(length)
        if not unit.is_itemwise:
            is_aligned = positions.step == 1 and positions.start % self.machine.lanes == 0
            # Its state lasts from tile to tile, so no other call can have its FCAs.
            if step.kernel in self._taken or not is_aligned:
                return False
            self._taken.add(step.kernel)
        if not self._find_slots(number, step):
            return False
        self.calls.append(PlacedCommand(number, step, positions))
        self.made.update(zip(step.results, unit.places(positions), strict=True))
        return True

    def is_stored(self, value: int) -> bool:
        """Whether it must reach the device's memory: for the user, or for a later program."""
        return self._last_use.get(value, 0) > self.calls[-1].number or value in self._keep

    def _find_slots(self, number: int, step: KernelCommand) -> bool:
        for value in step.streams:
            if value != ZEROS and self._last_use[value] == number and value in self._live:
                self._in_use[self._live.pop(value)] -= 1
        for at, bank in self.machine.units[step.kernel].outputs:
            if self._in_use[bank] == self.machine.banks[bank].slots:
                return False
            if step.results[at] in self._last_use:
                self._live[step.results[at]] = bank
                self._in_use[bank] += 1
        return True


def _segments(machine: ChainMachine, commands: CommandList) -> Iterator[_Segment]:
    streams, keep = commands.streams(machine), set(commands.keep)
    last_use = {value: at for at, step in enumerate(commands.steps) for value in step.streams}
    segment = _Segment(machine, last_use, keep)
    for number, step in enumerate(commands.steps):
        length = streams[max(step.streams)][1]
        if not segment.add(number, step, length):
            yield segment
            segment = _Segment(machine, last_use, keep)
            fits_alone = segment.add(number, step, length)
            assert fits_alone
    if commands.steps:
        yield segment


def _compiled(segment: _Segment) -> ChainProgram:
    machine = segment.machine
    reach = max(machine.units[call.step.kernel].reach(call.positions) for call in segment.calls)
    if reach >= MOST_ITEMS // 2:
        raise InputError(f"a call takes fewer than {MOST_ITEMS // 2:,} items: split the stream")
    needed = max(1, ceil_div(reach, machine.lanes))
    tiles = ceil_div(needed, machine.rows)
    # Equal tiles, each of whole bytes.
    step = 8 // math.gcd(8, *(bank.row_bits for bank in machine.banks))
    rows = ceil_div(needed, tiles * step) * step
    instructions = _SlotAllocator(segment, rows, tiles).instructions
    _find_waits(machine, instructions, passes=min(tiles, 3))
    return ChainProgram(machine, segment.calls, instructions, tiles, rows)


class _SlotAllocator:
    def __init__(self, segment: _Segment, rows: int, tiles: int) -> None:
        self._machine, self._segment = segment.machine, segment
        self._rows, self._tiles = rows, tiles
        # The slot freed longest ago goes first, so that a write seldom waits for a read.
        self._free = [deque(range(bank.slots)) for bank in self._machine.banks]
        self._slots: dict[_OnChip, TileSlot] = {}
        self._uses: dict[_OnChip, deque[int]] = defaultdict(deque)
        self.instructions: list[Instruction] = []
        for call in segment.calls:
            for held in dict.fromkeys(filter(None, self._operands(call))):
                self._uses[held].append(call.number)
        for call in segment.calls:
            self._add(call)

    def _operands(self, call: PlacedCommand) -> list[_OnChip | None]:
        step, made = call.step, self._segment.made
        values = (step.streams[at] for at, _, _ in self._machine.units[step.kernel].operands)
        return [None if v == ZEROS else (v, None if v in made else call.positions) for v in values]

    def _add(self, call: PlacedCommand) -> None:
        unit, operands = self._machine.units[call.step.kernel], self._operands(call)
        self._add_once(Op.LOAD, call, unit.parameters)
        for held, (_, _, bank) in zip(operands, unit.operands, strict=True):
            if held and held not in self._slots:
                self._load(call, held, bank)
        reads = tuple(held and self._slots[held] for held in operands)
        for held in dict.fromkeys(filter(None, operands)):
            self._uses[held].popleft()
            self._release_if_dead(held)
        writes = tuple(TileSlot(bank, self._free[bank].popleft()) for _, bank in unit.outputs)
        self.instructions.append(Instruction(Op.CALL, call, reads, writes))
        for (at, _), slot in zip(unit.outputs, writes, strict=True):
            value = call.step.results[at]
            if self._segment.is_stored(value):
                self._add_transfer(Op.STORE, call, value, slot, self._segment.made[value])
            self._slots[value, None] = slot
            self._release_if_dead((value, None))
        self._add_once(Op.STORE, call, unit.totals)

    def _load(self, call: PlacedCommand, held: _OnChip, bank: int) -> None:
        if not self._free[bank]:
            here = (each for each, slot in self._slots.items() if slot.bank == bank)
            self._release(max(here, key=lambda each: self._uses[each][0]))
        self._slots[held] = TileSlot(bank, self._free[bank].popleft())
        self._add_transfer(Op.LOAD, call, held[0], self._slots[held], call.positions)

    def _release_if_dead(self, held: _OnChip) -> None:
        if not self._uses[held]:
            self._release(held)

    def _release(self, held: _OnChip) -> None:
        bank, number = self._slots.pop(held)
        self._free[bank].append(number)

    def _add_transfer(
        self, op: Op, call: PlacedCommand, value: int, slot: TileSlot, at: range | None
    ) -> None:
        bank = self._machine.banks[slot.bank]
        reads, writes = ((), (slot,)) if op is Op.LOAD else ((slot,), ())
        layout = TiledLayout.of(self._machine, slot.bank, self._rows, self._tiles, at or range(0))
        size = self._rows * bank.row_bits // 8
        self.instructions.append(
            Instruction(op, call, reads, writes, bank.endpoint, size, value, layout)
        )

    def _add_once(self, op: Op, call: PlacedCommand, transfer: Mapping[str, int] | None) -> None:
        if transfer:
            self.instructions.append(
                Instruction(op, call, endpoint=transfer["endpoint"], size=transfer["size"])
            )


def _find_waits(machine: ChainMachine, instructions: list[Instruction], passes: int) -> None:
    """A slot's last user is at most two tiles back, so the third tile's waits serve them all."""
    counts = dict.fromkeys(Op, 0)
    writers: dict[TileSlot, tuple[Op, int]] = {}
    readers: dict[TileSlot, dict[Op, int]] = defaultdict(dict)
    parameters = -NO_WAIT
    for tile in range(passes):
        # Odd tiles swap a bank's halves, so a short program is double-buffered.
        swaps = [bank.slots // 2 * (tile % 2) for bank in machine.banks]
        for each in instructions:
            reads = [TileSlot(s.bank, s.number ^ swaps[s.bank]) for s in each.reads if s]
            writes = [TileSlot(s.bank, s.number ^ swaps[s.bank]) for s in each.writes]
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
