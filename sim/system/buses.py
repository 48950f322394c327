"""Finds a design's buses by the names of its ports, and describes them as bus.h does."""

import ctypes
import re

from streamhw.sim.native import COUNT, POINTER, VerilatedModel
from streamhw.util.errors import InputError

_ADDRESS = ("valid", "ready", "addr", "len", "size", "burst", "id")
#: The wires of each channel, in the order of `struct Bus`.
_CHANNELS = {
    "ar": _ADDRESS,
    "aw": _ADDRESS,
    "w": ("valid", "ready", "data", "strb", "last"),
    "b": ("valid", "ready", "resp", "id"),
    "r": ("valid", "ready", "resp", "id", "data", "last"),
}
_WIRES = tuple(channel + wire for channel, wires in _CHANNELS.items() for wire in wires)
_NEEDED_TO_READ = ("arvalid", "arready", "araddr", "rvalid", "rready", "rdata")
_NEEDED_TO_WRITE = ("awvalid", "awready", "awaddr", "wvalid", "wready", "wdata", "bvalid", "bready")
_STREAM_WIRES = ("tvalid", "tready", "tdata", "tkeep", "tlast")
_WORD_BYTES = (1, 2, 4, 8, 16, 32, 64, 128)
_INCR = 1
_CONTROL = "s_axi_control"
_BUS_PORT = re.compile(r"([ms]_axi(?:_\w+)?)_a[rw]valid")
_STREAM_PORT = re.compile(r"([ms]_axis(?:_\w+)?)_tvalid")


class Pin(ctypes.Structure):
    _fields_ = (("value", POINTER), ("bytes", COUNT))


class Bus(ctypes.Structure):
    _fields_ = (("name", POINTER), ("word_bytes", COUNT), ("pins", Pin * len(_WIRES)))


class StreamBus(ctypes.Structure):
    _fields_ = (
        ("pins", Pin * len(_STREAM_WIRES)),
        *(("name", POINTER), ("word_bytes", COUNT), ("is_source", COUNT)),
    )


class Design(ctypes.Structure):
    _fields_ = (
        *(("evaluate", POINTER), ("model", POINTER)),
        *(("clock", Pin), ("reset", Pin), ("interrupt", Pin)),
        *(("reset_level", COUNT), ("control", Bus)),
    )


class Wires:
    """A model's ports, and spare storage for the wires that it leaves out."""

    def __init__(self, model: VerilatedModel) -> None:
        self._model = model
        self._ports = model.ports
        self._spares: list[ctypes.Array[ctypes.c_char]] = []
        prefixes = {found[1] for name in self._ports if (found := _BUS_PORT.fullmatch(name))}
        outgoing = sorted(prefix for prefix in prefixes if prefix.startswith("m_axi"))
        #: Other masters' buses, which enter as `s_axi_NAME` and leave as `m_axi_NAME`.
        self.passages = [(f"s{name[1:]}", name) for name in outgoing if f"s{name[1:]}" in prefixes]
        self.masters = [name for name in outgoing if f"s{name[1:]}" not in prefixes]
        self.streams = [found[1] for name in self._ports if (found := _STREAM_PORT.fullmatch(name))]

    def design(self) -> Design:
        reset = self._one_of("aresetn", "rst")
        return Design(
            self._model.evaluate,
            self._model.handle,
            *map(self._pin, (self._one_of("aclk", "clk"), reset, self._one_of("interrupt"))),
            reset == "rst",
            self.bus(_CONTROL),
        )

    def address_bits(self, bus: str) -> int:
        return min(port.bits for port in self._present(bus, "araddr", "awaddr"))

    def bus(self, name: str) -> Bus:
        for needed in (_NEEDED_TO_READ, _NEEDED_TO_WRITE):
            if name == _CONTROL or self._present(name, *needed):
                for wire in needed:
                    self._one_of(f"{name}_{wire}")
        widths = {port.bits / 8 for port in self._present(name, "rdata", "wdata")}
        if len(widths) > 1 or not widths <= {*((4,) if name == _CONTROL else _WORD_BYTES)}:
            raise InputError(f"{name} cannot carry data of {max(widths) * 8:g} bits")
        return self.spare_bus(name, int(widths.pop()))

    def stream(self, name: str) -> StreamBus:
        pins = tuple(self._pin(self._one_of(f"{name}_{wire}")) for wire in _STREAM_WIRES)
        bits = self._ports[f"{name}_tdata"].bits
        if bits % 8 or bits > 8 * _WORD_BYTES[-1]:
            raise InputError(f"{name} cannot carry data of {bits} bits")
        return StreamBus(pins, self._kept(name), bits // 8, name.startswith("s"))

    def spare_bus(self, name: str, word_bytes: int) -> Bus:
        """Wires that the design lacks hold what AXI says they default to."""
        defaults = {"size": word_bytes.bit_length() - 1, "burst": _INCR, "last": 1}
        defaults["strb"] = (1 << word_bytes) - 1
        pins = (
            self._pin(f"{name}_{channel}{wire}", defaults.get(wire, 0), word_bytes)
            for channel, wires in _CHANNELS.items()
            for wire in wires
        )
        return Bus(self._kept(name), word_bytes, tuple(pins))

    def _kept(self, name: str) -> int:
        """The address of a C string that lasts as long as these wires."""
        self._spares.append(ctypes.create_string_buffer(name.encode()))
        return ctypes.addressof(self._spares[-1])

    def _present(self, bus: str, *wires: str) -> list[ctypes.Structure]:
        return [self._ports[name] for wire in wires if (name := f"{bus}_{wire}") in self._ports]

    def _one_of(self, *names: str) -> str:
        for name in names:
            if name in self._ports:
                return name
        raise InputError(f"the top level has no port {' or '.join(names)}")

    def _pin(self, name: str, default: int = 0, word_bytes: int = 0) -> Pin:
        if port := self._ports.get(name):
            return Pin(port.value, port.bytes)
        size = max(8, word_bytes) if name.endswith(("data", "strb")) else 8
        self._spares.append(ctypes.create_string_buffer(default.to_bytes(size, "little")))
        return Pin(ctypes.addressof(self._spares[-1]), size)
