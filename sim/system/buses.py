"""Binds the buses of an `Interface` to the ports of a compiled model, as bus.h takes them."""

import ctypes
from collections.abc import Mapping

from streamhw.compiler.interface.bus import AxiBus, TopPort
from streamhw.compiler.interface.top import Interface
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
_STREAM_WIRES = ("tvalid", "tready", "tdata", "tkeep", "tlast")
_INCR = 1


class _Pin(ctypes.Structure):
    _fields_ = (("value", POINTER), ("bytes", COUNT))


class _BusPins(ctypes.Structure):
    _fields_ = (("name", POINTER), ("word_bytes", COUNT), ("pins", _Pin * len(_WIRES)))


class _StreamPins(ctypes.Structure):
    _fields_ = (
        ("pins", _Pin * len(_STREAM_WIRES)),
        *(("name", POINTER), ("word_bytes", COUNT), ("is_source", COUNT)),
    )


class _DesignPins(ctypes.Structure):
    _fields_ = (
        *(("evaluate", POINTER), ("model", POINTER)),
        *(("clock", _Pin), ("reset", _Pin), ("interrupt", _Pin)),
        *(("reset_level", COUNT), ("control", _BusPins)),
    )


class Wires:
    """A model's ports, and spare storage for the signals that its buses leave out."""

    def __init__(self, model: VerilatedModel, interface: Interface) -> None:
        self._model, self._interface = model, interface
        self._spares: list[ctypes.Array[ctypes.c_char]] = []
        for port in interface.ports:
            if port.name not in model.ports or model.ports[port.name].bits != port.bits:
                raise InputError(f"{interface.top} has no {port.bits}-bit port {port.name}")

    def design(self) -> _DesignPins:
        model, interface = self._model, self._interface
        pins = map(self._pin, (interface.clock, interface.reset, interface.interrupt))
        return _DesignPins(model.evaluate, model.handle, *pins, 0, self.bus(interface.control))

    def bus(self, bus: AxiBus) -> _BusPins:
        return self.spare_bus(bus.name, bus.data_bits // 8, bus.signals)

    def stream(self, bus: AxiBus) -> _StreamPins:
        pins = tuple(self._pin(bus.signals[wire].name) for wire in _STREAM_WIRES)
        return _StreamPins(
            pins, self._kept(bus.name.encode()), bus.data_bits // 8, bus.role == "slave"
        )

    def spare_bus(
        self, name: str, word_bytes: int, ports: Mapping[str, TopPort] | None = None
    ) -> _BusPins:
        """Signals that are not among the `ports` hold what AXI says they default to."""
        defaults = {"size": word_bytes.bit_length() - 1, "burst": _INCR, "last": 1}
        defaults["strb"] = (1 << word_bytes) - 1

        def pin(channel: str, wire: str) -> _Pin:
            if ports and channel + wire in ports:
                return self._pin(ports[channel + wire].name)
            size = max(8, word_bytes) if wire in ("data", "strb") else 8
            return _Pin(self._kept(defaults.get(wire, 0).to_bytes(size, "little")), size)

        pins = tuple(pin(channel, wire) for channel, wires in _CHANNELS.items() for wire in wires)
        return _BusPins(self._kept(name.encode()), word_bytes, pins)

    def _kept(self, content: bytes) -> int:
        """The address of a C string that lasts as long as these wires."""
        self._spares.append(ctypes.create_string_buffer(content))
        return ctypes.addressof(self._spares[-1])

    def _pin(self, name: str) -> _Pin:
        port = self._model.ports[name]
        return _Pin(port.value, port.bytes)
