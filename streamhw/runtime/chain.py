"""A chain's face on the driver: named buffers, and lists of calls that run as its programs."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhw.runtime.backend import Backend
from streamhw.runtime.calls import Prototype
from streamhw.runtime.commands import BoundList, Call, CommandList, ListBuilder, buffer_named
from streamhw.runtime.driver import Driver, Launch
from streamhw.runtime.instructions import ChainProgram, Instruction, Op, programs_of
from streamhw.runtime.machine import ChainMachine
from streamhw.runtime.memory import Allocation, DeviceArray, MemoryPool
from streamhw.util.errors import InputError


@dataclass(frozen=True)
class Usage:
    """What a chain's lists have taken. The cycles are the hardware's own count.

    >>> from streamhw import Usage
    >>> (Usage(lists=1, bytes_read=64) + Usage(lists=1, bytes_written=8)).bus_bytes
    72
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
        return Usage(*[count + getattr(other, name) for name, count in vars(self).items()])


@functools.lru_cache(maxsize=4096)
def planned_usage(machine: ChainMachine, commands: CommandList) -> Usage:
    """What follows from the list alone: all but the cycles and the link's bytes."""
    items = commands.work(machine).items
    busy = sum(count * machine.units[kernel].ii for kernel, count in items.items()) // machine.lanes
    traffic = [program.traffic for program in programs_of(machine, commands)]
    read, written = (sum(each[way] for each in traffic) for way in range(2))
    return Usage(1, len(commands.steps), len(traffic), 0, busy, read, written)


class NamedBuffers:
    """`self[name]` is a buffer in the device's memory, and `run` runs lists of calls over them."""

    def __init__(self, members: Sequence[Prototype], packed: Mapping[str, int]) -> None:
        self._members, self._packed = members, packed
        self._buffers: dict[str, DeviceArray] = {}

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        if not isinstance(name, str) or not isinstance(array, np.ndarray | np.generic):
            raise InputError("a buffer is a NumPy array under a string: chain['x'] = np.zeros(9)")
        bits = self._packed.get(array.dtype.name)
        if bits and array.size and int(array.max()) >> bits:
            raise InputError(
                f"{name!r} holds {array.max()}, but the chain packs {array.dtype} into {bits} bits"
            )
        self._buffers[name] = DeviceArray.of(np.array(array))

    def __getitem__(self, name: str) -> Any:
        return buffer_named(self._buffers, name).host.copy()[()]

    def __delitem__(self, name: str) -> None:
        buffer_named(self._buffers, name)
        del self._buffers[name]

    def __contains__(self, name: object) -> bool:
        return name in self._buffers

    def run(self, calls: Iterable[Call], keep: Iterable[str] | None = None) -> None:
        """Runs the calls as if one after another, and keeps the results that `keep` names.

        By default those are the results that no later call takes as a stream. The others never
        leave the chip, and their names have no buffer afterwards.
        """
        builder = self._list_builder()
        kept = self.execute(builder.built(calls, keep))
        for name, value in builder.written.items():
            self._buffers.pop(name, None)
            if value in kept:
                self._buffers[name] = kept[value]

    def _list_builder(self) -> ListBuilder:
        return ListBuilder(self._members, self._buffers)

    def execute(self, bound: BoundList) -> dict[int, DeviceArray]:
        """Runs a list that has been numbered, and gives the values that it keeps."""
        raise NotImplementedError


class ChainDriver(NamedBuffers):
    """Runs a chain's lists on a back end that has registers and memory."""

    def __init__(
        self, description: dict[str, Any], backend: Backend, machine: ChainMachine | None = None
    ) -> None:
        self.driver = Driver(description, backend)
        self.machine = machine or ChainMachine(description["chain"])
        self._planned = Usage()
        super().__init__(self.machine.members, self.machine.packed)

    @property
    def usage(self) -> Usage:
        """Running totals. The jobs of a list that failed count only with their cycles."""
        cycles, link_bytes = self.driver.totals.cycles, self.driver.memory.link_bytes
        return replace(self._planned, cycles=cycles, link_bytes=link_bytes)

    def execute(self, bound: BoundList) -> dict[int, DeviceArray]:
        """Each result goes to fresh memory, so a list that fails changes nothing."""
        self.driver.abort()
        values = dict(enumerate(bound.inputs))
        for program in programs_of(self.machine, bound.commands):
            job = self.driver.launch(ProgramLaunch(self.driver.memory, program, bound, values))
            for store, allocation in job.result():
                values |= self._stored(store, allocation)
        self._planned += planned_usage(self.machine, bound.commands)
        return {value: values[value] for value in bound.commands.keep}

    def _stored(self, store: Instruction, allocation: Allocation) -> dict[int, DeviceArray]:
        step, layout = store.call.step, store.layout
        if layout is None or store.value is None:
            totals = self.machine.units[step.kernel].decoded_totals(allocation.read(store.size))
            return {step.results[at]: DeviceArray.of(array) for at, array in totals.items()}
        array = DeviceArray(
            layout.kind.dtype,
            (len(layout.positions), *layout.kind.shape),
            lambda: layout.unpacked(allocation.read(layout.nbytes)),
            {(self.driver.memory, layout): allocation},
        )
        return {store.value: array}


class ProgramLaunch(Launch):
    """A program with its addresses and parameters filled in. Its results are what it has stored."""

    def __init__(
        self,
        memory: MemoryPool,
        program: ChainProgram,
        bound: BoundList,
        values: Mapping[int, DeviceArray],
    ) -> None:
        super().__init__()
        self._program = program
        template, gaps = program.encoded
        text = bytearray(template)
        for number, (each, gap) in enumerate(zip(program.instructions, gaps, strict=True)):
            call, layout = each.call, each.layout
            unit = program.machine.units[call.step.kernel]
            if each.op is Op.CALL:
                held = unit.held_values(bound.params_of(call.number, values), call.positions)
                text[gap : gap + len(held)] = held
                continue
            if each.op is Op.STORE:
                allocation = memory.allocate(layout.nbytes if layout else each.size)
            elif layout and each.value is not None:
                allocation = values[each.value].placed(memory, layout, layout.packed)
            else:
                params = bound.params_of(call.number, values)
                allocation = memory.upload(unit.parameter_writes(params, len(call.positions)))
            self.allocations[number] = allocation
            text[gap : gap + 8] = allocation.address.to_bytes(8, "little")
        self.allocations["program"] = memory.upload(np.frombuffer(text, np.uint8))
        self.registers = {
            "program_address": self.allocations["program"].address,
            "program_size": len(text),
            "tiles": program.tiles,
            "last_row": program.rows - 1,
        }

    def bytes_moved(self) -> tuple[int, int]:
        return self._program.traffic

    def results(self) -> list[tuple[Instruction, Allocation]]:
        numbered = enumerate(self._program.instructions)
        return [(each, self.allocations[at]) for at, each in numbered if each.op is Op.STORE]
