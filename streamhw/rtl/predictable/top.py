"""A predictable system, and what can be said of its timing."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import kernel_interface, predictable_interface
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.tiling import dependences
from streamhw.devices.dram import Dram
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.rtl.core.top import Rtl
from streamhw.rtl.predictable.mover import TileMover
from streamhw.rtl.predictable.schedule import (
    MemoryWcet,
    TdmSchedule,
    TdmSplit,
    TileOptions,
    tiling_for,
    window_registers,
)
from streamhw.rtl.predictable.wcet import DatapathWcet
from streamhw.rtl.shell.top import KernelSystem
from streamhw.util.errors import InputError
from streamhw.util.rendering import render


@dataclass(frozen=True)
class Predictable:
    system: KernelSystem
    schedule: TdmSchedule
    #: What the registers hold after a reset.
    split: TdmSplit
    others: int

    @property
    def dram(self) -> Dram:
        return self.schedule.memory.dram

    @property
    def halo(self) -> int:
        """The items before a tile that it needs. They stay on chip, and are not loaded twice."""
        return dependences(self.system.plan.graph).halo

    def bound(self, length: int, split: TdmSplit | None = None) -> int:
        """The most cycles that a job of `length` items takes, under the `assumptions`."""
        return self.schedule.bound(length, split or self.split)

    @property
    def assumptions(self) -> list[str]:
        return self._paragraphs("assumptions.txt")

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Each is a label and a text."""
        rows = (text.partition(": ") for text in self._paragraphs("facts.txt"))
        return [(label, text) for label, _, text in rows]

    def as_json(self) -> dict[str, Any]:
        schedule = self.schedule
        return {
            "tile_items": schedule.tiling.items,
            "halo_items": self.halo,
            "scratchpad_bytes": schedule.tiling.scratchpad_bytes,
            "compute_cycles": schedule.compute_cycles,
            **self.split.registers,
            "share": self.split.share,
            "others": self.others,
            "dram": asdict(self.dram),
            "assumptions": self.assumptions,
        }

    def _paragraphs(self, template: str) -> list[str]:
        text = render(
            __package__, template, predictable=self, schedule=self.schedule, split=self.split
        )
        return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def build_predictable(
    plan: Plan, rtl: Rtl, bus: BusOptions, options: TileOptions, arguments: ArgumentCheck
) -> Predictable:
    if bus.interface != "dma":
        raise InputError("a predictable design reads memory itself: use the dma interface")
    if bus.masters not in (None, 1):
        raise InputError("a predictable design moves one buffer at a time: give it one master")
    plain = kernel_interface(plan, bus)
    bus = plain.options
    dram = options.dram(bus.word_bytes, plan.target.mhz)
    tiling = tiling_for(DatapathWcet(plan, plain.layout, bus.word_bytes), options.scratchpad_bytes)
    schedule = TdmSchedule(tiling, MemoryWcet(dram, bus))
    split = schedule.split(options.share)
    interface = predictable_interface(plan, bus, options.others, window_registers(split))
    system = KernelSystem(plan, rtl, interface, arguments, partial(TileMover, schedule=schedule))
    return Predictable(system, schedule, split, options.others)
