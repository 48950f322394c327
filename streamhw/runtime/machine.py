"""A chain's hardware as its description gives it, and the layout of its data in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamhw.runtime.calls import Kind, Prototype, bytes_of
from streamhw.util.integers import ceil_div


class ChainMachine:
    """The kernels, scratchpad banks and instruction formats that programs are compiled for.

    A *row* is one item for each of the `lanes`, a *slot* holds a tile of at most `rows` rows, and
    a *bank* is the slots of one kind that have one writer.
    """

    def __init__(self, chain: dict[str, Any], members: Sequence[Prototype] | None = None) -> None:
        self.description = chain
        self.lanes: int = chain["lanes"]
        self.rows: int = chain["rows"]
        self.bus_bytes: int = chain["bus_bytes"]
        self.packed: dict[str, int] = chain["packed"]
        self.members = members or [Prototype(unit["kernel"]) for unit in chain["units"]]
        self.units = list(map(ChainedKernel, chain["units"], self.members))
        self.banks = [
            BankLayout(Kind.described(each), *(each[name] for name in BankLayout._fields[1:]))
            for each in chain["banks"]
        ]

    def item_bits(self, kind: Kind) -> int:
        return next(bank.row_bits for bank in self.banks if bank.kind == kind) // self.lanes

    def whole_words(self, size: int) -> int:
        """The bytes that the bus moves for so many."""
        return size + -size % self.bus_bytes


class BankLayout(NamedTuple):
    kind: Kind
    row_bits: int
    slots: int
    #: Its number among what loads fill, or among what stores empty.
    endpoint: int
    #: Bytes from one tile to the next in the device's memory.
    stride: int


class ChainedKernel:
    """One kernel as the chain's program sees it."""

    def __init__(self, unit: dict[str, Any], member: Prototype) -> None:
        self.member, self._unit = member, unit
        #: Each result item depends on that item alone, so calls can follow each other freely.
        self.is_itemwise: bool = unit["is_itemwise"]
        self.ii: int = unit["ii"]
        #: Of the instruction words that follow each of its calls, and hold `held_values`.
        self.held_bytes: int = unit["held_bytes"]
        #: For each stream that it reads: the argument, the port, and the bank that is loaded.
        self.operands: list[list[int]] = unit["operands"]
        #: For each stream that it makes: the result, and its bank.
        self.outputs: list[list[int]] = unit["outputs"]
        #: The transfers of its parameters and of its totals, if any: an endpoint and a size.
        self.parameters: dict[str, Any] | None = unit["parameters"]
        self.totals: dict[str, Any] | None = unit["totals"]

    def places(self, given: range) -> list[range | None]:
        """The positions of each stream result, for arguments at the `given` ones."""
        if self.is_itemwise:
            return [given] * len(self.member.results)
        shifts = (given.start + delay for delay in self._unit["delays"])
        return [
            each and range(each.start + shift, each.stop + shift, each.step)
            for each, shift in zip(self.member.places(len(given)), shifts, strict=True)
        ]

    def reach(self, given: range) -> int:
        """The positions that must pass before such a call is over."""
        if self.is_itemwise:
            return given[-1] + 1 if given else 0
        return given.start + (self._beats(given) + self._unit["flush_beats"]) * self._unit["lanes"]

    def held_values(self, params: Sequence[np.ndarray], positions: range) -> bytes:
        """Its parameters; or else its first and last beat, and the lanes that the last fills."""
        if self.is_itemwise:
            return b"".join([each.tobytes() for each in params])
        lanes, beats = self._unit["lanes"], self._beats(positions)
        first, filled = positions.start // lanes, len(positions) - (beats - 1) * lanes
        return np.array([first, first + beats - 1, filled], "<u4").tobytes()

    def parameter_writes(self, params: Sequence[np.ndarray], length: int) -> np.ndarray:
        """Beats for the core's `param` channel: a word of address, then one or two of data."""
        assert self.parameters
        beats = []
        for region in self.parameters["regions"]:
            at = region["param"]
            given = np.array(length, "<u8") if at is None else params[at]
            values = bytes_of(given).view(_scalar_bits(given.dtype)).astype("<u8")
            values = values if region["index"] is None else values[region["index"]]
            addresses = region["address"] + np.arange(len(values), dtype="<u4")
            data = values.view("<u4").reshape(-1, 2)[:, : self.parameters["data_words"]]
            beats.append(np.column_stack([addresses, data]).astype("<u4"))
        return bytes_of(np.concatenate(beats))

    def decoded_totals(self, octets: np.ndarray) -> dict[int, np.ndarray]:
        """By their numbers, from the beats of the `final` channel. Raises what the kernel would."""
        assert self.totals
        beats = octets.reshape(self.totals["beats"], -1)
        fields = [_kept_values(beats, each) for each in self.totals["fields"]]
        totals = [(at, each) for at, each in enumerate(self.member.results) if not each.is_stream]
        for number, failed in enumerate(fields[len(totals) :]):
            if failed.any():
                raise self.member.failure("checks", number)
        decoded = {}
        for (at, result), values in zip(totals, fields, strict=False):
            # A back end that runs nothing sends no beat, and `resize` then gives zeros.
            bits = np.resize(values, Kind.of(result).scalars).astype(_scalar_bits(result.dtype))
            decoded[at] = bits.view(result.dtype).reshape(result.shape)
        return decoded

    def _beats(self, positions: range) -> int:
        return max(1, ceil_div(len(positions), self._unit["lanes"]))


def _scalar_bits(dtype: np.dtype) -> str:
    """The unsigned dtype that holds one scalar. A complex number is two."""
    return f"<u{dtype.itemsize // (2 if dtype.kind == 'c' else 1)}"


def _kept_values(beats: np.ndarray, field: Mapping[str, Any]) -> np.ndarray:
    """As 64 bits each. `keep` and `data` are the bytes of a beat at which those begin."""
    kept, width = beats[beats[:, field["keep"]] & 1 == 1, field["data"] :], field["width"]
    bits = np.unpackbits(kept, axis=1, bitorder="little")[:, : width * field["count"]]
    bits = np.pad(bits.reshape(-1, width), [(0, 0), (0, 64 - width)])
    if field["signed"]:
        bits[:, width:] = bits[:, width - 1 : width]
    return np.packbits(bits, axis=1, bitorder="little").view("<u8").ravel()


class TiledLayout(NamedTuple):
    """A buffer's items at their positions, tile after tile, with a stride between tiles."""

    kind: Kind
    item_bits: int
    positions: range
    tiles: int
    #: Positions in a tile.
    span: int
    stride: int

    @staticmethod
    def of(machine: ChainMachine, bank: int, rows: int, tiles: int, at: range) -> "TiledLayout":
        kind, row_bits, _, _, stride = machine.banks[bank]
        if tiles == 1:
            stride = machine.whole_words(rows * row_bits // 8)
        return TiledLayout(kind, row_bits // machine.lanes, at, tiles, rows * machine.lanes, stride)

    @property
    def nbytes(self) -> int:
        return self.tiles * self.stride

    def packed(self, array: np.ndarray) -> np.ndarray:
        items = np.zeros((self.tiles * self.span, *self.kind.shape), self.kind.dtype)
        items[self._slice] = array
        octets = items.view(np.uint8).reshape(self.tiles, -1)
        if self._is_narrowed:
            values = octets.reshape(self.tiles, -1, self._value_bytes)
            bits = np.unpackbits(values, axis=-1, count=self._value_bits, bitorder="little")
            octets = np.packbits(bits.reshape(self.tiles, -1), axis=-1, bitorder="little")
        return np.pad(octets, [(0, 0), (0, self.stride - octets.shape[1])]).ravel()

    def unpacked(self, memory: np.ndarray) -> np.ndarray:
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
