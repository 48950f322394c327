"""The host's side of a bare core: calls as beats, and its simulator as the driver's back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.ports import Channel, Words, beat_words, pack, ports_of, unpack
from streamhw.compiler.interface.prototype import describe_control, describe_kernel
from streamhw.compiler.interface.registers import COMMON, ERRORS, Csr, RegisterMap
from streamhw.compiler.schedule.plan import Array, Output, Plan
from streamhw.ir.graph import Result
from streamhw.ir.interpret import by_step, decode_result, encode_arguments, failure
from streamhw.operators.scalars import Bits
from streamhw.runtime.backend import NullBackend
from streamhw.runtime.calls import bytes_of
from streamhw.sim.core import Ending, Simulator, Transfer, TransferRecord
from streamhw.util.errors import StreamhwError

_REGISTERS = RegisterMap.of(
    [*COMMON, Csr("length", "argument", ""), Csr("failed_check", "report", "")]
)
_CYCLES, _ERRORS, _FAILED_CHECK = (
    _REGISTERS[name].offset for name in ("cycles", "errors", "failed_check")
)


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
            most_beats=max(len(beats) + plan.main.flush_beats, epilogue_beats),
            timeout_cycles=longest_silence(plan),
        )

    def results(self, trace: TransferRecord) -> list[NDArray[Any]]:
        """The kernel's results. Raises what the kernel would."""
        if isinstance(decoded := self.decoded(trace), int):
            raise failure(self._plan.graph.checks[decoded])
        return decoded

    def decoded(self, trace: TransferRecord) -> list[NDArray[Any]] | int:
        """The kernel's results, or the number of the first check that failed."""
        if trace.ending is Ending.HUNG:
            raise ProtocolError(
                f"the hardware stopped moving, and was given up at cycle {trace.cycles}"
            )
        if trace.ending is Ending.RAN_ON:
            raise ProtocolError("the hardware sent more beats than it was given")
        graph = self._plan.graph
        streams = [result for result in graph.results if result.mask is not None]
        finals = [result for result in graph.results if result.mask is None]
        arrays = [array for array in self._plan.arrays if array.outputs]
        kept = [
            output
            for number, (array, channel) in enumerate(zip(arrays, self._ports.outputs, strict=True))
            for output in _outputs(array, channel, trace.beats(number))
        ]
        for number, (_, keep, data) in enumerate(kept[len(graph.results) :]):
            if data[keep].any():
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
        array = self._plan.main
        beats = array.beats(length)
        groups = beats // array.trip_count
        keep = np.arange(groups * array.lanes).reshape(groups, array.lanes) < length
        fields: list[NDArray[Any]] = [
            np.arange(beats) == beats - 1,
            keep.repeat(array.trip_count, axis=0),
        ]
        for node in array.inputs:
            unused = groups * array.lanes - length
            filler = self._filler((unused, array.trip_count, node.size), node.type.width)
            items = np.concatenate([by_step(node, bits[node.name], array.trip_count), filler])
            by_lane = items.reshape(groups, array.lanes, array.trip_count, node.size)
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
        (trace,) = self._simulator.run([self._codec.transfer(arrays)])
        self._words = {_CYCLES: trace.cycles & 0xFFFF_FFFF, _CYCLES + 4: trace.cycles >> 32}
        if isinstance(results := self._codec.decoded(trace), int):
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
        (output, keep.astype(bool), data.reshape(len(beats), array.lanes, -1))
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
        beats = array.flush_beats + array.trip_count + array.credits
        cycles += 32 * (array.latency + beats * array.ii)
    return cycles
