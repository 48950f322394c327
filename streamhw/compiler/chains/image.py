"""What a chain keeps in the board's memory: tiles of buffers, programs, parameters and totals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.chains.graph import Kind
from streamhw.compiler.chains.plan import ADDRESS_BYTE, ChainPlan, Endpoint, Op, Unit
from streamhw.compiler.chains.program import Instruction, Program
from streamhw.compiler.interface.ports import pack, ports_of, unpack
from streamhw.ir.boundary import decode_result, failure
from streamhw.ir.nodes import LENGTH
from streamhw.operators.scalars import to_bits
from streamhw.util.integers import ceil_div

Bytes = NDArray[np.uint8]


class Tiling(NamedTuple):
    """A buffer's items at their positions, tile after tile, with a stride between tiles."""

    kind: Kind
    item_bits: int
    positions: range
    tiles: int
    #: Positions in a tile.
    span: int
    stride: int

    @staticmethod
    def of(chain: ChainPlan, program: Program, endpoint: Endpoint, at: range) -> "Tiling":
        assert endpoint.bank
        item_bits, span = endpoint.row_bits // chain.lanes, program.rows * chain.lanes
        word = chain.bus.word_bytes
        alone = ceil_div(span * item_bits, 8 * word) * word
        stride = endpoint.stride if program.tiles > 1 else alone
        return Tiling(endpoint.bank.kind, item_bits, at, program.tiles, span, stride)

    @property
    def nbytes(self) -> int:
        return self.tiles * self.stride

    def packed(self, array: NDArray[Any]) -> Bytes:
        items = np.zeros((self.tiles * self.span, *self.kind.shape), self.kind.dtype)
        items[self._slice] = array
        octets = items.view(np.uint8).reshape(self.tiles, -1)
        if self._is_narrowed:
            values = octets.reshape(self.tiles, -1, self._value_bytes)
            bits = np.unpackbits(values, axis=-1, count=self._value_bits, bitorder="little")
            octets = np.packbits(bits.reshape(self.tiles, -1), axis=-1, bitorder="little")
        return np.pad(octets, [(0, 0), (0, self.stride - octets.shape[1])]).ravel()

    def unpacked(self, memory: Bytes) -> NDArray[Any]:
        octets = memory.reshape(self.tiles, -1)[:, : self.span * self.item_bits // 8]
        if self._is_narrowed:
            bits = np.unpackbits(octets, axis=-1, bitorder="little").reshape(-1, self._value_bits)
            bits = np.pad(bits, [(0, 0), (0, 8 * self._value_bytes - self._value_bits)])
            octets = np.packbits(bits, axis=-1, bitorder="little")
        items = np.ascontiguousarray(octets).ravel().view(self.kind.dtype)
        return items.reshape(-1, *self.kind.shape)[self._slice]

    @property
    def _slice(self) -> slice:
        return slice(self.positions.start, self.positions.stop, self.positions.step)

    @property
    def _value_bits(self) -> int:
        return self.item_bits // self.kind.scalars

    @property
    def _value_bytes(self) -> int:
        return self.kind.nbytes // self.kind.scalars

    @property
    def _is_narrowed(self) -> bool:
        return self.item_bits < 8 * self.kind.nbytes


def encoded(chain: ChainPlan, program: Program) -> tuple[bytes, list[int]]:
    """The program, and for each instruction where its address or its held values belong."""
    text, gaps = bytearray(), []
    instructions = chain.instructions
    for each in program.instructions:
        if each.op is Op.CALL:
            text += instructions.encoded(instructions.call, _call_fields(chain, each))
            gaps.append(len(text))
            text += bytes(instructions.word_bytes * instructions.held_words[each.call.step.kernel])
        else:
            gaps.append(len(text) + ADDRESS_BYTE)
            text += instructions.encoded(instructions.transfer, _transfer_fields(each))
    return bytes(text), gaps


def _call_fields(chain: ChainPlan, call: Instruction) -> dict[str, int]:
    scratchpad, unit = chain.scratchpad, call.call.step.kernel
    fields = {f"{op.name.lower()}s_back": back for op, back in call.back.items()}
    fields |= {"op": call.op, "unit": unit}
    for port, slot in zip(scratchpad.ports_of[unit], call.reads, strict=True):
        if slot:
            number = scratchpad.ports.index(port)
            fields[f"bank{number}"] = 1 + port.banks.index(slot.bank)
            fields[f"operand{number}"] = slot.number
    for bank, number in call.writes:
        fields[f"result{scratchpad.computed.index(bank)}"] = number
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


def held_values(unit: Unit, params: Sequence[NDArray[Any]], positions: range) -> bytes:
    if unit.member.is_itemwise:
        return b"".join([each.tobytes() for each in params])
    main = unit.plan.main
    first, beats = positions.start // main.lanes, main.beats(len(positions))
    filled = len(positions) - (beats - 1) * main.lanes
    return np.array([first, first + beats - 1, filled], "<u4").tobytes()


def parameter_writes(unit: Unit, params: Sequence[NDArray[Any]], length: int) -> Bytes:
    """Beats for the kernel's `param` channel."""
    bits = {port.name: to_bits(each) for port, each in zip(unit.member.params, params, strict=True)}
    bits[LENGTH] = np.asarray(length, np.uint64)
    addresses, words = [], []
    for region in unit.plan.parameters:
        bank = region.bank
        words.append(bits[bank.of].ravel()[bank.index] if bank else bits[region.name].ravel())
        addresses.append(region.address + np.arange(region.size, dtype=np.uint64))
    fields = [np.concatenate(addresses), np.concatenate(words)]
    return pack(ports_of(unit.plan).param, fields).view(np.uint8).ravel()


def final_results(unit: Unit, memory: Bytes) -> dict[int, NDArray[Any]]:
    """By their numbers, from the beats of the `final` channel. Raises what the kernel would."""
    graph, epilogue = unit.plan.graph, unit.plan.epilogue
    assert epilogue
    beats = memory.view("<u4").reshape(epilogue.beats(1) + epilogue.flush_beats, -1)
    _, *fields = unpack(ports_of(unit.plan).outputs[-1], beats)
    kept = [data[keep[:, 0] == 1] for keep, data in zip(fields[::2], fields[1::2], strict=True)]
    finals = [(at, result) for at, result in enumerate(graph.results) if result.mask is None]
    for check, failed in zip(graph.checks, kept[len(finals) :], strict=True):
        if failed.any():
            raise failure(check)
    return {
        at: decode_result(result, bits, output.type)
        for (at, result), bits, output in zip(finals, kept, epilogue.outputs, strict=False)
    }
