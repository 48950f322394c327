"""Simulates a bare core: calls become transfers over its channels, and their records results.

A beat is a row of 32-bit words that holds the channel's fields in order, each padded to whole
words.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.ports import (
    Channel,
    Words,
    beat_words,
    pack,
    ports_of,
    unpack,
    words_of,
)
from streamhw.compiler.interface.prototype import describe_control, describe_kernel
from streamhw.compiler.interface.registers import COMMON, ERRORS, Csr, RegisterMap
from streamhw.compiler.schedule.plan import Array, Output, Plan
from streamhw.ir.graph import Result
from streamhw.ir.interpret import by_step, decode_result, encode_arguments, failure
from streamhw.operators.scalars import Bits
from streamhw.rtl.core.top import Rtl
from streamhw.runtime.backend import NullBackend
from streamhw.runtime.calls import bytes_of
from streamhw.sim.verilator import COUNT, VerilatedModel, blocks_of, testbench_library
from streamhw.util.errors import StreamhwError
from streamhw.util.progress import working

#: Operator-cycles between two returns to Python, where Ctrl-C is heard.
_WORK_PER_SLICE = 2_000_000
#: The columns of a record, ahead of the beat: the cycle, and whether the beat moved in it.
CYCLE, MOVED, BEAT = 0, 1, 2

_REGISTERS = RegisterMap.of(
    [*COMMON, Csr("length", "argument", ""), Csr("failed_check", "report", "")]
)
_CYCLES, _ERRORS, _FAILED_CHECK = (
    _REGISTERS[name].offset for name in ("cycles", "errors", "failed_check")
)


@dataclass(frozen=True)
class Transfer:
    """Writes the parameters, sends the beats, and waits for the last beat of each output."""

    parameters: Words
    beats: Words
    #: What the input fields hold while no beat is offered.
    idle: Words
    #: The most beats that any output may bring, and the most cycles in which nothing may move.
    most_beats: int
    timeout_cycles: int
    #: For each cycle, repeating: bit k holds channel k back. An offer, once made, stands.
    stalls: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(1, np.uint8))
    #: Cycles to watch the outputs after the end.
    linger: int = 0
    #: Give up so many cycles after the first beat is taken, and reset for one. 0 for never.
    reset_after: int = 0


class Ending(IntEnum):
    RUNNING = 0
    COMPLETE = 1
    RESET = 2
    HUNG = 3
    RAN_ON = 4


@dataclass(frozen=True)
class TransferRecord:
    """What a transfer did."""

    ending: Ending
    cycles: int
    #: The cycle in which each input beat was taken.
    taken: NDArray[np.uint32]
    #: For each output channel, a record of every cycle in which it was valid.
    offers: tuple[Words, ...]

    def beats(self, output: int) -> Words:
        offers = self.offers[output]
        return offers[offers[:, MOVED] == 1, BEAT:]


class Testbench(Protocol):
    """One instance of a core, from reset."""

    def run(self, transfer: Transfer, is_last: bool) -> TransferRecord:
        """A waveform need not begin before the transfer that `is_last`."""

    @property
    def close(self) -> Callable[[], object]: ...


class Simulator(ABC):
    """Keeps the core's state from one run to the next, unless a run is interrupted."""

    def __init__(self, rtl: Rtl) -> None:
        self._rtl = rtl
        self._lock = threading.Lock()
        self._kept: Testbench | None = None

    def run(
        self, transfers: Sequence[Transfer], waveform: Path | None = None
    ) -> list[TransferRecord]:
        """Runs transfers back to back, up to the first that hangs or runs on.

        A `waveform` is a VCD file that holds at least the last of them, all run from a fresh reset.
        """
        with self._lock:
            if waveform:
                bench = self._open(waveform)
            else:
                bench = self._kept = self._kept or self._open(None)
            records: list[TransferRecord] = []
            # A notice of progress would cost a short call a thread.
            is_short = sum(len(each.beats) + len(each.parameters) for each in transfers) < 32
            try:
                with nullcontext() if is_short else working("Simulating"):
                    for number, transfer in enumerate(transfers, start=1):
                        records.append(bench.run(transfer, is_last=number == len(transfers)))
                        if records[-1].ending in (Ending.HUNG, Ending.RAN_ON):
                            break
            except BaseException:
                self._kept = None
                raise
            finally:
                if bench is not self._kept:
                    bench.close()
            return records

    @abstractmethod
    def _open(self, waveform: Path | None) -> Testbench: ...


class CompiledSimulator(Simulator):
    """The core under Verilator, in this process, driven by core.cpp."""

    def _open(self, waveform: Path | None) -> Testbench:
        return _CompiledTestbench(self._rtl, waveform)


class _CompiledTestbench:
    def __init__(self, rtl: Rtl, waveform: Path | None) -> None:
        self._rtl, self._waveform = rtl, waveform
        self._model = model = VerilatedModel(
            rtl.for_simulation, rtl.top, blocks_of(rtl), trace=waveform is not None
        )
        self._library = library = testbench_library("core")
        ports = model.ports
        self._handle = handle = library.core_open(
            model.evaluate, model.handle, ports["clk"].value, ports["rst"].value
        )
        self.close = weakref.finalize(self, lambda: (library.core_close(handle), model.close()))
        for channel in rtl.ports.channels:
            valid, ready = ports[f"{channel.name}_valid"], ports[f"{channel.name}_ready"]
            library.core_add_channel(handle, valid.value, ready.value)
            for each in channel.fields:
                port = ports[each.port]
                library.core_add_field(handle, port.value, port.bytes, words_of(each))

    def run(self, transfer: Transfer, is_last: bool) -> TransferRecord:
        if self._waveform and is_last:
            self._model.record(self._waveform)
        arrays = (transfer.parameters, transfer.beats, transfer.idle, transfer.stalls)
        parameters, beats, idle, stalls = map(np.ascontiguousarray, arrays)
        # The members of `struct Transfer`, which are all 64 bits wide.
        members = [
            *(parameters.ctypes.data, len(parameters), beats.ctypes.data, len(beats)),
            *(idle.ctypes.data, stalls.ctypes.data, len(stalls)),
            *(transfer.most_beats, transfer.timeout_cycles, transfer.linger, transfer.reset_after),
        ]
        self._library.core_start(self._handle, (COUNT * len(members))(*members))
        cycles = 1 + _WORK_PER_SLICE // (self._rtl.fcas * (1 + self._rtl.operators_per_fca))
        ending = Ending.RUNNING
        while ending == Ending.RUNNING:
            ending = self._library.core_run(self._handle, cycles)
        offers = (
            self._record(number).reshape(-1, BEAT + beat_words(channel))
            for number, channel in enumerate(self._rtl.ports.outputs, start=2)
        )
        elapsed = self._library.core_cycles(self._handle)
        return TransferRecord(Ending(ending), elapsed, self._record(1), tuple(offers))

    def _record(self, channel: int) -> Words:
        words = np.empty(self._library.core_record(self._handle, channel, None), "<u4")
        self._library.core_record(self._handle, channel, words.ctypes.data)
        return words


class ProtocolError(StreamhwError):
    """The hardware broke the rules of its ports."""


class BeatCodec:
    """Arrays to beats, and back. With `noise`, whatever the hardware must ignore is random."""

    def __init__(self, plan: Plan, noise: np.random.Generator | None = None) -> None:
        self._plan = plan
        self._ports = ports_of(plan)
        self._noise = noise

    def transfer(self, arrays: Sequence[Any], loaded: Transfer | None = None) -> Transfer:
        """Parameters that the call before has `loaded` are not written again."""
        plan = self._plan
        bits, length = encode_arguments(plan.graph, arrays)
        writes, beats = self._parameter_writes(bits), self._input_beats(bits, length)
        epilogue_beats = plan.epilogue.beats(1) + plan.epilogue.flush_beats if plan.epilogue else 0
        return Transfer(
            parameters=writes[(writes != loaded.parameters).any(axis=1)] if loaded else writes,
            beats=beats,
            idle=self._idle_beat(),
            most_beats=max(len(beats) + plan.flush_beats, epilogue_beats),
            timeout_cycles=longest_silence(plan),
        )

    def results(self, record: TransferRecord, ignoring: type | None = None) -> list[NDArray[Any]]:
        """The kernel's results. Raises what the kernel would, `ignoring` one class of error."""
        if isinstance(decoded := self.decoded(record, ignoring), int):
            raise failure(self._plan.graph.checks[decoded])
        return decoded

    def decoded(
        self, record: TransferRecord, ignoring: type | None = None
    ) -> list[NDArray[Any]] | int:
        """The kernel's results, or the number of the first check that failed."""
        if record.ending is Ending.HUNG:
            raise ProtocolError(
                f"the hardware stopped moving, and was given up at cycle {record.cycles}"
            )
        if record.ending is Ending.RAN_ON:
            raise ProtocolError("the hardware sent more beats than it was given")
        graph = self._plan.graph
        streams = [result for result in graph.results if result.mask is not None]
        finals = [result for result in graph.results if result.mask is None]
        arrays = [array for array in self._plan.arrays if array.outputs]
        kept = [
            output
            for number, (array, channel) in enumerate(zip(arrays, self._ports.outputs, strict=True))
            for output in _outputs(array, channel, record.beats(number))
        ]
        for number, (_, keep, data) in enumerate(kept[len(graph.results) :]):
            if data[keep].any() and graph.checks[number].error is not ignoring:
                return number
        decoded = {
            id(result): _decoded(result, *output)
            for result, output in zip([*streams, *finals], kept, strict=False)
        }
        return [decoded[id(result)] for result in graph.results]

    def _idle_beat(self) -> Words:
        channel = self._ports.input
        if self._noise is None:
            return np.zeros(beat_words(channel), "<u4")
        return pack(channel, [self._filler((1, f.count), f.width) for f in channel.fields])[0]

    def _filler(self, shape: tuple[int, ...], width: int) -> Bits:
        if self._noise is None:
            return np.zeros(shape, np.uint64)
        return self._noise.integers(1 << width, size=shape, dtype=np.uint64)

    def _parameter_writes(self, bits: dict[str, Bits]) -> Words:
        addresses, words = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for region in self._plan.parameters:
            bank = region.bank
            words.append(bits[bank.of].ravel()[bank.index] if bank else bits[region.name].ravel())
            addresses.append(region.address + np.arange(region.size, dtype=np.uint64))
        return pack(self._ports.param, [np.concatenate(addresses), np.concatenate(words)])

    def _input_beats(self, bits: dict[str, Bits], length: int) -> Words:
        array, lanes = self._plan.main, self._plan.lanes
        beats = self._plan.beats(length)
        groups = beats // array.trip_count
        keep = np.arange(groups * lanes).reshape(groups, lanes) < length
        fields: list[NDArray[Any]] = [
            np.arange(beats) == beats - 1,
            keep.repeat(array.trip_count, axis=0),
        ]
        for node in array.inputs:
            unused = groups * lanes - length
            filler = self._filler((unused, array.trip_count, node.size), node.type.width)
            items = np.concatenate([by_step(node, bits[node.name], array.trip_count), filler])
            by_lane = items.reshape(groups, lanes, array.trip_count, node.size)
            fields.append(by_lane.swapaxes(1, 2).reshape(beats, -1))
        return pack(self._ports.input, fields)


class CoreBackend(NullBackend):
    """A bare core in simulation. Each argument and result is a packet, parameters too.

    The core has no registers, so those that a job needs are kept here.
    """

    def __init__(self, plan: Plan, simulator: Simulator) -> None:
        self._graph, self._codec, self._simulator = plan.graph, BeatCodec(plan), simulator
        self._words: dict[int, int] = {}
        kernel = describe_kernel(plan.graph)
        labels = [each["label"] for each in (*kernel["arguments"], *kernel["results"])]
        ports = {"ports": {label: label for label in labels}}
        self.description = describe_control(plan.graph.name, "core", _REGISTERS) | kernel | ports

    def read_register(self, offset: int) -> int:
        return self._words.get(offset) or super().read_register(offset)

    def exchange(
        self, send: dict[str, NDArray[np.uint8]], receive: dict[str, int]
    ) -> dict[str, NDArray[np.uint8]]:
        arrays = []
        for port in self._graph.ports:
            values = send.get(port.name, np.empty(0, np.uint8)).view(port.dtype)
            arrays.append(values.reshape((-1,) * port.is_stream + port.shape))
        (record,) = self._simulator.run([self._codec.transfer(arrays)])
        self._words = {_CYCLES: record.cycles & 0xFFFF_FFFF, _CYCLES + 4: record.cycles >> 32}
        if isinstance(results := self._codec.decoded(record), int):
            self._words |= {_ERRORS: 1 << ERRORS.bit("check"), _FAILED_CHECK: results + 1}
            return {}
        by_item = map(_by_item, results, self._graph.results)
        return dict(zip(receive, map(bytes_of, by_item), strict=True))


def _by_item(array: NDArray[Any], result: Result) -> NDArray[Any]:
    return np.moveaxis(array, result.axis, 0) if result.axis else array


def _outputs(
    array: Array, channel: Channel, beats: Words
) -> list[tuple[Output, NDArray[np.bool_], Bits]]:
    """Each output's keep mask and data, by beat and lane."""
    last, *fields = unpack(channel, beats)
    if not len(last) or last[:-1].any():
        raise ProtocolError(f"{channel.name}_valid rose again after {channel.name}_last")
    return [
        (output, keep.astype(bool), data.reshape(*keep.shape, -1))
        for output, keep, data in zip(array.outputs, fields[::2], fields[1::2], strict=True)
    ]


def _decoded(result: Result, output: Output, keep: NDArray[np.bool_], data: Bits) -> NDArray[Any]:
    words = int(np.prod(result.graph_shape)) // data.shape[2]
    counts = keep.sum(axis=0)
    if (counts % words).any() or (result.mask is None and counts.sum() != words):
        raise ProtocolError("the hardware sent part of a result")
    # A lane sends an item's words in a row. Items go by the beat and lane of their first word.
    lane, beat = (index.reshape(-1, words) for index in np.nonzero(keep.T))
    order = np.lexsort((lane[:, 0], beat[:, 0]))
    return decode_result(result, data[beat[order], lane[order]], output.type)


def longest_silence(plan: Plan) -> int:
    """Far more cycles than working hardware can spend without moving a beat."""
    cycles = 10_000 + 8 * sum(region.size for region in plan.accumulators)
    for array in plan.arrays:
        beats = array.flush_beats + array.trip_count + array.credits + plan.turns
        cycles += 32 * (array.latency + beats * array.ii)
    return cycles
