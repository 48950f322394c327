"""The host's side of a call: arrays to beats, and beats back to arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.ports import Channel, Words, pack, ports_of, unpack
from streamhw.compiler.schedule.plan import Array, Output, Plan
from streamhw.ir.boundary import by_step, decode_result, encode_arguments, failure
from streamhw.ir.graph import Result
from streamhw.operators.scalars import Bits
from streamhw.sim.core import Ending, Trace, Transfer
from streamhw.util.errors import StreamhwError


class ProtocolError(StreamhwError):
    """The hardware broke the rules of its ports."""


class Driver:
    """With `noise`, whatever the hardware must ignore is filled with random bits."""

    def __init__(self, plan: Plan, noise: np.random.Generator | None = None) -> None:
        self._plan = plan
        self._ports = ports_of(plan)
        self._noise = noise

    def transfer(self, arrays: Sequence[Any], loaded: Transfer | None = None) -> Transfer:
        """Parameters that the call before has `loaded` are not written again."""
        plan = self._plan
        bits, length = encode_arguments(plan.graph, arrays)
        writes, beats = self._parameter_writes(bits), self._input_beats(bits, length)
        idle = [self._filler((1, each.count), each.width) for each in self._ports.input.fields]
        epilogue_beats = plan.epilogue.beats(1) + plan.epilogue.flush_beats if plan.epilogue else 0
        return Transfer(
            parameters=writes[(writes != loaded.parameters).any(axis=1)] if loaded else writes,
            beats=beats,
            idle=pack(self._ports.input, idle)[0],
            most_beats=max(len(beats) + plan.main.flush_beats, epilogue_beats),
            timeout_cycles=longest_silence(plan),
        )

    def results(self, trace: Trace) -> list[NDArray[Any]]:
        """The kernel's results. Raises what the kernel would."""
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
        for check, (_, keep, data) in zip(graph.checks, kept[len(graph.results) :], strict=True):
            if data[keep].any():
                raise failure(check)
        decoded = {
            id(result): _decoded(result, *output)
            for result, output in zip([*streams, *finals], kept, strict=False)
        }
        return [decoded[id(result)] for result in graph.results]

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
