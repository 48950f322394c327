"""The cocotb testbench of a system: cocotbext-axi's bus models, and a memory behind them."""

import random
from collections.abc import Callable
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext import axi

from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.compiler.interface.top import Interface
from streamhw.sim.cocotb.link import serve
from streamhw.util.errors import SimulationError

#: Pauses come in runs, of about one of these lengths.
_RUNS = (1, 1, 1, 3, 12)
#: Bursts and words that the slave takes ahead. By default it takes two.
_QUEUED = 64


class _Memory:
    """Buffers with an unmapped page between any two. Only their own bytes may be written."""

    def __init__(self) -> None:
        self.lowest_address = 0
        self._buffers: dict[int, bytearray] = {}
        self._failing: list[range] = []

    def allocate(self, size: int, offset: int) -> int:
        page = self.lowest_address
        for address, octets in sorted(self._buffers.items()):
            if page + offset + size + 2 * PAGE_BYTES <= address:
                break
            page = ((address + len(octets)) // PAGE_BYTES + 2) * PAGE_BYTES
        self._buffers[page + offset] = bytearray(size)
        return page + offset

    def allocate_striped(self, size: int, channels: int, offset: int) -> list[int]:
        first, apart = self.allocate(size, offset), self.lowest_address // channels
        addresses = [first + k * apart for k in range(channels)]
        self._buffers |= {each: bytearray(size) for each in addresses}
        return addresses

    def free(self, address: int) -> None:
        del self._buffers[address]

    def store(self, address: int, data: bytes) -> None:
        self._buffers[address][: len(data)] = data

    def load(self, address: int, size: int) -> bytes:
        return bytes(self._buffers[address][:size])

    def fail(self, address: int, size: int) -> None:
        self._failing.append(range(address, address + size))

    def mend(self) -> None:
        self._failing.clear()

    async def read(self, address: int, size: int) -> bytes:
        """A word may reach past either end of its buffer."""
        octets, place = self._find(address, size)
        within = octets[max(0, place) : place + size]
        return bytes(bytes(max(0, -place)) + within).ljust(size, b"\0")

    async def write(self, address: int, data: bytes) -> None:
        octets, place = self._find(address, len(data))
        if place < 0 or place + len(data) > len(octets):
            raise LookupError(f"{address:#x} is at the edge of a buffer")
        octets[place : place + len(data)] = data

    def _find(self, address: int, size: int) -> tuple[bytearray, int]:
        if not any(address < each.stop and each.start < address + size for each in self._failing):
            for start, octets in self._buffers.items():
                if -size < address - start < len(octets):
                    return octets, address - start
        raise LookupError(f"{address:#x} is in no working buffer")


class _AxiBench:
    def __init__(self, dut: Any) -> None:
        self._dut = dut
        self._cycles = 0
        self.memory = _Memory()

    async def connect(
        self,
        interface: Interface,
        pauses: float,
        seed: int,
        timeout_cycles: int,
        lowest_address: int,
    ) -> None:
        dut = self._dut
        # By name, before the models list them: a listing finds Verilator's inner copies instead.
        lines = {port.name: dut[port.name] for port in interface.ports}
        clock = lines[interface.clock]
        self._edge, self._interrupt = RisingEdge(clock), lines[interface.interrupt]
        self._timeout_cycles = timeout_cycles
        # High, so that every bit of an address counts.
        self.memory.lowest_address = lowest_address
        for port in interface.ports:
            if not port.is_output:
                lines[port.name].value = 0
        Clock(clock, 10, "ns").start(start_high=False)
        await ClockCycles(clock, 2)
        lines[interface.reset].value = 1

        control = axi.AxiLiteBus.from_prefix(dut, interface.control.name)
        self._control = axi.AxiLiteMaster(control, clock)
        channels = _channels(self._control)
        for bus in (*interface.masters, *(exit_ for _, exit_ in interface.passages)):
            slave = axi.AxiSlave(axi.AxiBus.from_prefix(dut, bus.name), clock, target=self.memory)
            for channel in _channels(slave):
                channel.queue_occupancy_limit = _QUEUED
            channels += _channels(slave)
        models = {"slave": axi.AxiStreamSource, "master": axi.AxiStreamSink}
        self._streams = {
            bus.name: models[bus.role](axi.AxiStreamBus.from_prefix(dut, bus.name), clock)
            for bus in interface.streams
        }
        self._data_lines = [
            (lines[port.name], lines[bus.signals[signal.replace("valid", "ready")].name])
            for bus in interface.data_buses
            for signal, port in bus.signals.items()
            if signal.endswith("valid")
        ]
        cocotb.start_soon(self._tick([*channels, *self._streams.values()], pauses, seed))

    async def read_register(self, offset: int) -> int:
        answer = await self._answered(self._control.read(offset, 4))
        return int.from_bytes(answer.data, "little")

    async def write_registers(self, offset: int, data: bytes) -> None:
        for start in range(0, len(data), 4 * _QUEUED):
            await self._answered(self._control.write(offset + start, data[start:][: 4 * _QUEUED]))

    async def wait(self) -> None:
        await self._until(lambda: self._interrupt.value == 1)

    async def exchange(self, send: dict[str, bytes], receive: list[str]) -> dict[str, bytes]:
        streams = self._streams
        for name, packet in send.items():
            frame = axi.AxiStreamFrame(packet) if packet else axi.AxiStreamFrame(b"\0", tkeep=[0])
            streams[name].send_nowait(frame)
        await self._until(
            lambda: (
                all(streams[name].idle() for name in send)
                and not any(streams[name].empty() for name in receive)
            )
        )
        return {name: _packed(streams[name].recv_nowait(compact=False)) for name in receive}

    async def _tick(self, channels: list[Any], pauses: float, seed: int) -> None:
        """Counts the cycles, and pauses each channel at random."""
        chance = random.Random(seed)
        changes = [0] * len(channels)
        while True:
            for number, channel in enumerate(channels):
                if changes[number] <= self._cycles:
                    channel.pause = chance.random() < pauses
                    changes[number] += chance.randint(1, 2 * chance.choice(_RUNS) - 1)
            await self._edge
            self._cycles += 1

    async def _answered(self, transfer: Any) -> Any:
        task = cocotb.start_soon(transfer)
        await self._until(task.done)
        assert task.result().resp == axi.AxiResp.OKAY, f"the control bus answered {task.result()}"
        return task.result()

    async def _until(self, has_come: Callable[[], bool]) -> None:
        quiet = 0
        while not has_come():
            await self._edge
            # Reading every handshake is slow, so it begins only once the wait is long.
            lines = self._data_lines if quiet >= self._timeout_cycles else ()
            quiet = 0 if any(valid.value & ready.value for valid, ready in lines) else quiet + 1
            if quiet > 2 * self._timeout_cycles:
                still = f"nothing moved in {self._timeout_cycles:,} cycles"
                raise SimulationError(f"hung: {still}, up to {self._cycles:,}")


def _channels(model: Any) -> list[Any]:
    writing, reading = model.write_if, model.read_if
    return [
        *(writing.aw_channel, writing.w_channel, writing.b_channel),
        *(reading.ar_channel, reading.r_channel),
    ]


def _packed(frame: Any) -> bytes:
    size = sum(frame.tkeep)
    assert all(frame.tkeep[:size]), f"TKEEP has a gap: {frame.tkeep}"
    return bytes(frame.tdata[:size])


@cocotb.test()
async def run(dut: Any) -> None:
    bench = _AxiBench(dut)
    await serve(bench, bench.memory)
