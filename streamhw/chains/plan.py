"""The plan of a chain at one design point, and the planner that makes it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from streamhw.chains.blueprint import Blueprint, Member
from streamhw.chains.instructions import InstructionSet
from streamhw.chains.scratchpad import Scratchpad
from streamhw.chains.units import Unit, delays_of, prepared
from streamhw.errors import InputError
from streamhw.operators.base import Target
from streamhw.options import Options
from streamhw.schedule.planner import MOST_FCAS, Planner
from streamhw.system.options import BusOptions

#: A tile is long enough to hide a pipeline's latency, and to dwarf its instructions.
_WANTED_ROWS, _WANTED_ITEMS = 64, 1024
#: Eight rows of any kind are whole bytes.
_LEAST_ROWS = 8
_MOST_TILE = 1 << 20
#: Amaranth's limit for one signal, less room for the words that a gearbox holds beside two rows.
_MOST_ROW_BITS = (65_535 - 2048) // 2


@dataclass(frozen=True, eq=False)
class ChainPlan:
    blueprint: Blueprint
    target: Target
    lanes: int
    fold: int
    units: tuple[Unit, ...]
    scratchpad: Scratchpad
    #: In a slot: the most that a tile can have.
    rows: int
    bus: BusOptions

    @cached_property
    def instructions(self) -> InstructionSet:
        return InstructionSet(self.units, self.scratchpad, self.rows, self.bus.word_bytes)


class ChainPlanner:
    """Without a `tile`, slots shrink until `has_room(scratchpad, rows)`."""

    def __init__(
        self,
        blueprint: Blueprint,
        kernel_options: Sequence[Options],
        has_room: Callable[[Scratchpad, int], bool],
        tile: int | None = None,
        bus_bits: int | None = None,
    ) -> None:
        if tile is not None and not (type(tile) is int and 1 <= tile <= _MOST_TILE):
            raise InputError(f"tile is {tile!r}, but must be from 1 to {_MOST_TILE:,} items")
        self.blueprint = blueprint
        self._kernel_options = kernel_options
        self._has_room = has_room
        self._tile = tile
        self._bus = BusOptions(width=bus_bits)

    def plan(self, fcas: int, fold: int, target: Target) -> ChainPlan:
        units = self._units(fcas, fold, target)
        scratchpad = Scratchpad(self.blueprint, units, fcas)
        widest = max(bank.row_bits for bank in scratchpad.banks)
        bus = replace(self._bus, width=self._bus.width or min(512, max(64, _power_of_two(widest))))
        rows = self._rows(scratchpad, fcas)
        return ChainPlan(self.blueprint, target, fcas, fold, units, scratchpad, rows, bus)

    def _units(self, lanes: int, fold: int, target: Target) -> tuple[Unit, ...]:
        units = []
        kernels = self.blueprint.members, self.blueprint.defaults, self._kernel_options
        for member, own, options in zip(*kernels, strict=True):
            parts = max(n for n in range(1, own.get("narrowing", 1) + 1) if lanes % n == 0)
            delays = delays_of(member, lanes)
            planner = _planner(
                self.blueprint, member, options.format, options.flush_subnormals, delays
            )
            units.append(Unit(member, planner.plan(lanes // parts, fold, target), parts, delays))
        return tuple(units)

    def _rows(self, scratchpad: Scratchpad, lanes: int) -> int:
        if self._tile:
            return max(_LEAST_ROWS, _power_of_two(self._tile / lanes))
        rows = max(_WANTED_ROWS, _power_of_two(_WANTED_ITEMS / lanes))
        while rows > _LEAST_ROWS and not self._has_room(scratchpad, rows):
            rows //= 2
        return rows


def most_lanes(blueprint: Blueprint) -> int:
    """That a chain's RTL could have, whatever the device."""
    widest = 1
    for member in blueprint.members:
        results = sum(map(blueprint.item_bits, filter(None, member.result_kinds)))
        widest = max(widest, results, *map(blueprint.item_bits, member.stream_kinds))
    return min(MOST_FCAS, _MOST_ROW_BITS // widest)


@lru_cache(maxsize=64)
def _planner(
    blueprint: Blueprint, member: Member, format_: Any, flush: bool, delays: tuple[int, ...]
) -> Planner:
    options = Options(format=format_, flush_subnormals=flush)
    return Planner(prepared(blueprint, member, options, delays))


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
