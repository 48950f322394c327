"""Area and clock of any Verilog, from Yosys and nextpnr. Results are cached by content."""

from streamhw.devices import Device
from streamhw.devices.synthesis import nextpnr, yosys
from streamhw.devices.synthesis.report import Hop, Report

__all__ = ["Hop", "Report", "can_route", "synthesise"]

DEFAULT_TIMEOUT_SECONDS = 3600.0


def can_route(device: Device) -> bool:
    """Whether there is an open place and route for the device."""
    return device.family in nextpnr.FAMILIES and bool(device.part)


def synthesise(
    verilog: str,
    top: str,
    device: Device,
    *,
    mhz: float | None = None,
    seed: int = 1,
    route: bool = True,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Report:
    """Maps module `top` to the device's cells, then places and routes it if that is possible.

    The module is taken out of context: its ports get no pins, and only paths between registers
    are timed. `mhz` is the clock that placement aims for. A design that does not fit the device is
    only mapped. Raises ToolError if a tool is missing, fails, or takes over `timeout_seconds`.
    """
    mapped = yosys.map_to_cells(verilog, top, device.family, timeout_seconds)
    report = yosys.read_report(mapped)
    if not (route and can_route(device) and report.fits(device)):
        return report
    mhz = mhz or device.default_mhz
    return nextpnr.place_and_route(report, mapped, top, device, mhz, seed, timeout_seconds)
