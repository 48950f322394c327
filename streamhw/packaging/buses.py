"""A top level's ports, grouped into the interfaces that an integrator connects."""

from dataclasses import dataclass
from itertools import cycle

from streamhw.rtl.shell.movers import input_ports, master_ports, output_ports
from streamhw.rtl.shell.system import System
from streamhw.rtl.verilog import Port

#: By the start of its name: an interface's protocol, and the design's role in it.
_KINDS = {
    "s_axi_control": ("AXI4-Lite", "slave"),
    "s_axis": ("AXI4-Stream", "slave"),
    "m_axis": ("AXI4-Stream", "master"),
    "s_axi": ("AXI4", "slave"),
    "m_axi": ("AXI4", "master"),
}


@dataclass(frozen=True)
class Bus:
    name: str
    protocol: str
    role: str
    #: By the name that the AXI specification gives them.
    signals: dict[str, Port]

    @property
    def data_bits(self) -> int:
        return next(port.bits for name, port in self.signals.items() if name.endswith("data"))


def buses_of(system: System) -> list[Bus]:
    signals: dict[str, dict[str, Port]] = {}
    for port in system.ports:
        name, _, signal = port.name.rpartition("_")
        signals.setdefault(name, {})[signal] = port
    return [
        Bus(name, *next(kind for start, kind in _KINDS.items() if name.startswith(start)), ports)
        for name, ports in signals.items()
        if name.startswith(tuple(_KINDS))
    ]


def carriers(system: System) -> dict[str, str]:
    """By label, the interface that each input and each output goes through."""
    layout = system.layout
    if system.bus.interface == "stream":
        ways = [input_ports(layout), output_ports(layout)]
    else:
        ways = [master_ports(layout, system.bus)] * 2
    return {
        array.label: port
        for arrays, ports in zip((layout.inputs, layout.outputs), ways, strict=True)
        for array, port in zip(arrays, cycle(ports))
    }
