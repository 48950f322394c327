"""The cocotb testbench of a bare core. It runs transfers cycle for cycle as core.cpp does."""

from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import Timer

from streamhw.compiler.interface.ports import Channel, Ports, Words, beat_words, words_of
from streamhw.sim.cocotb.link import serve
from streamhw.sim.core import BEAT, Ending, Transfer, TransferRecord

_UNKNOWN_AS_ONE = str.maketrans("XZxz", "1111")


class _Pins:
    def __init__(self, dut: Any, channel: Channel) -> None:
        self.valid = getattr(dut, f"{channel.name}_valid")
        self.ready = getattr(dut, f"{channel.name}_ready")
        self._fields = [(getattr(dut, each.port), words_of(each)) for each in channel.fields]

    def drive(self, beat: Words) -> None:
        start = 0
        for handle, words in self._fields:
            handle.value = int.from_bytes(beat[start : start + words].tobytes(), "little")
            start += words

    def sample(self) -> list[int]:
        data = b"".join(
            _read(handle).to_bytes(4 * words, "little") for handle, words in self._fields
        )
        return np.frombuffer(data, "<u4").tolist()


def _read(handle: Any) -> int:
    """Lanes that are not kept may be unknown. Anywhere else, ones will be seen to be wrong."""
    return int(str(handle.value).translate(_UNKNOWN_AS_ONE), 2)


class _CoreBench:
    def __init__(self, dut: Any) -> None:
        self._dut = dut

    async def connect(self, ports: Ports) -> None:
        dut, self._ports = self._dut, ports
        self._inputs = [_Pins(dut, ports.param), _Pins(dut, ports.input)]
        self._outputs = [_Pins(dut, channel) for channel in ports.outputs]
        for pins, channel in zip(self._inputs, ports.channels, strict=False):
            pins.drive(np.zeros(beat_words(channel), np.uint32))
        for pins in self._outputs:
            pins.ready.value = 0
        await self.reset()

    async def _set_clock(self, level: int) -> None:
        self._dut.clk.value = level
        await Timer(5, "ns")

    async def reset(self) -> None:
        for pins in self._inputs:
            pins.valid.value = 0
        self._dut.rst.value = 1
        await self._set_clock(0)
        await self._set_clock(1)
        self._dut.rst.value = 0

    async def run(self, transfer: Transfer) -> TransferRecord:
        sends = [transfer.parameters, transfer.beats]
        sent: list[list[int]] = [[], []]
        offering = [False, False]
        offers: list[list[list[int]]] = [[] for _ in self._outputs]
        received = [0] * len(offers)
        ended = [False] * len(offers)
        cycle = quiet = lingered = 0
        while True:
            is_complete = all(ended) and list(map(len, sent)) == list(map(len, sends))
            if transfer.reset_after and sent[1] and cycle == sent[1][0] + transfer.reset_after:
                ending = Ending.RESET
            elif is_complete and lingered == transfer.linger:
                ending = Ending.COMPLETE
            elif not is_complete and quiet > transfer.timeout_cycles:
                ending = Ending.HUNG
            elif max(received) > transfer.most_beats:
                ending = Ending.RAN_ON
            else:
                ending = Ending.RUNNING
            if ending is not Ending.RUNNING:
                break
            lingered += is_complete
            stalls = 0 if lingered else int(transfer.stalls[cycle % len(transfer.stalls)])

            may_send = [True, len(sent[0]) == len(sends[0])]
            for k, pins in enumerate(self._inputs):
                if not offering[k]:
                    offering[k] = (
                        may_send[k] and len(sent[k]) < len(sends[k]) and not stalls >> k & 1
                    )
                    pins.valid.value = int(offering[k])
                    if offering[k] or k:
                        pins.drive(sends[k][len(sent[k])] if offering[k] else transfer.idle)
            readies = [1 - (stalls >> k + 2 & 1) for k in range(len(offers))]
            for pins, ready in zip(self._outputs, readies, strict=True):
                pins.ready.value = ready
            await self._set_clock(0)

            quiet += 1
            for k, pins in enumerate(self._inputs):
                if offering[k] and _read(pins.ready):
                    sent[k].append(cycle)
                    offering[k], quiet = False, 0
            for k, pins in enumerate(self._outputs):
                if _read(pins.valid):
                    beat = pins.sample()
                    offers[k].append([cycle, readies[k], *beat])
                    if readies[k]:
                        received[k] += 1
                        ended[k] |= bool(beat[0])
                        quiet = 0
            await self._set_clock(1)
            cycle += 1

        if ending is not Ending.COMPLETE:
            await self.reset()
        records = (
            np.array(rows, np.uint32).reshape(-1, BEAT + beat_words(channel))
            for rows, channel in zip(offers, self._ports.outputs, strict=True)
        )
        return TransferRecord(ending, cycle, np.array(sent[1], np.uint32), tuple(records))


@cocotb.test()
async def run(dut: Any) -> None:
    await serve(_CoreBench(dut))
