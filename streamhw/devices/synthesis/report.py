"""What synthesis found."""

from dataclasses import dataclass

from streamhw.devices import Device


@dataclass(frozen=True)
class Hop:
    """One leg of a timing path: through a cell, or along a net."""

    kind: str
    name: str
    ns: float


@dataclass(frozen=True)
class Report:
    """Resources are Yosys's cells; the clock, where there is one, is nextpnr's.

    `lut` includes the LUTs of carry chains, LUT RAM and shift registers. Block RAM is in the
    family's own blocks, so an 18 kb half of a Xilinx block is 0.5.
    """

    lut: int
    ff: int
    dsp: int
    bram: float
    #: Every cell type, and how many there are.
    cells: dict[str, int]
    #: The programs that made this report, with their versions.
    tools: tuple[str, ...]
    #: None unless the design was placed and routed, and has a path between registers.
    fmax_mhz: float | None = None
    critical_path: tuple[Hop, ...] = ()
    #: nextpnr did not time the inside of the DSP blocks. `fmax_mhz` is capped at their limit.
    dsp_untimed: bool = False

    def fits(self, device: Device) -> bool:
        resources = ("lut", "ff", "dsp", "bram")
        return all(getattr(self, name) <= getattr(device, name) for name in resources)
