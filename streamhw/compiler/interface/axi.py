"""AXI buses as plain data: their signals, by the names that the specification gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from streamhw.compiler.interface.bus import BusOptions

Protocol: TypeAlias = Literal["AXI4", "AXI4-Lite", "AXI4-Stream"]
Role: TypeAlias = Literal["master", "slave"]
#: By channel, the bits of each signal beside `valid` and `ready`.
_Channels: TypeAlias = Mapping[str, Mapping[str, int]]

#: Of the IDs of another master, whose traffic passes through the design.
OTHER_ID_BITS = 16
#: The channels that a slave drives.
_ANSWERS = ("b", "r")


@dataclass(frozen=True)
class TopPort:
    """A port of a Verilog top level."""

    name: str
    bits: int
    is_output: bool


@dataclass(frozen=True)
class AxiBus:
    """One AXI interface of a top level. `role` is the design's own."""

    name: str
    protocol: Protocol
    role: Role
    #: The port of each signal, such as "awaddr" or "tlast".
    signals: Mapping[str, TopPort]

    @property
    def data_bits(self) -> int:
        return self._bits("tdata", "rdata", "wdata")

    @property
    def address_bits(self) -> int:
        return self._bits("araddr", "awaddr")

    def _bits(self, *signals: str) -> int:
        return next((self.signals[each].bits for each in signals if each in self.signals), 0)


def axi(name: str, role: Role, options: BusOptions, id_bits: int = 1) -> AxiBus:
    address = {"id": id_bits, "addr": options.address_bits, "len": 8, "size": 3, "burst": 2}
    address |= {"lock": 1, "cache": 4, "prot": 3, "qos": 4}
    channels = {
        "aw": address,
        "w": {"data": 8 * options.word_bytes, "strb": options.word_bytes, "last": 1},
        "b": {"id": id_bits, "resp": 2},
        "ar": address,
        "r": {"id": id_bits, "data": 8 * options.word_bytes, "resp": 2, "last": 1},
    }
    return _bus(name, "AXI4", role, channels)


def axi_lite(name: str, role: Role, address_bits: int) -> AxiBus:
    channels = {
        "aw": {"addr": address_bits},
        "w": {"data": 32, "strb": 4},
        "b": {"resp": 2},
        "ar": {"addr": address_bits},
        "r": {"data": 32, "resp": 2},
    }
    return _bus(name, "AXI4-Lite", role, channels)


def axi_stream(name: str, role: Role, word_bytes: int) -> AxiBus:
    signals = {"data": 8 * word_bytes, "keep": word_bytes, "last": 1}
    return _bus(name, "AXI4-Stream", role, {"t": signals})


def _bus(name: str, protocol: Protocol, role: Role, channels: _Channels) -> AxiBus:
    signals = {}
    for channel, payload in channels.items():
        sends = (role == "master") != (channel in _ANSWERS)
        for field, bits in {**payload, "valid": 1, "ready": 1}.items():
            signal = channel + field
            signals[signal] = TopPort(f"{name}_{signal}", bits, sends != (field == "ready"))
    return AxiBus(name, protocol, role, signals)
