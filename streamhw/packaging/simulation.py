"""Back ends that simulate a package's own files. Drivers that users keep call these by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamhw.packaging.board.pins import SimulatedPort
from streamhw.packaging.manifest import interface_of, manifest_name, read_manifest
from streamhw.runtime.serial import SerialBackend
from streamhw.sim.system import Competitor, Dram, Ideal, SystemSimulator
from streamhw.util.formats import read_text

_MOST_VERILOG_BYTES = 1 << 30
_IDEAL = Ideal()


def bus_backend(
    driver: str,
    top: str,
    *,
    memory: Ideal | Dram = _IDEAL,
    competitors: Sequence[Competitor] = (),
    seed: int = 0,
    timeout_cycles: int = 1 << 22,
    waveform: Path | None = None,
) -> SystemSimulator:
    """The design beside the file `driver`. The keywords are those of `SystemSimulator`."""
    manifest, verilog = _load(driver, top, "verilog", "models")
    return SystemSimulator(
        verilog,
        interface_of(manifest),
        blocks=manifest["repeated_modules"],
        memory=memory,
        competitors=competitors,
        seed=seed,
        timeout_cycles=timeout_cycles,
        waveform=waveform,
    )


def pin_backend(driver: str, top: str) -> SerialBackend:
    """The board's top level beside the file `driver`. Its time-outs count simulated time."""
    manifest, verilog = _load(driver, top, "board_verilog", "verilog", "models")
    board = manifest["board"]
    port = SimulatedPort(verilog, board["top"], board["oscillator_mhz"], board["baud"])
    return SerialBackend(port, clock=lambda: port.seconds)


def _load(driver: str, top: str, *roles: str) -> tuple[dict[str, Any], str]:
    directory = Path(driver).parent
    manifest = read_manifest(directory / manifest_name(top))
    names = [manifest["files"][role] for role in roles if role in manifest["files"]]
    return manifest, "".join(read_text(directory / name, _MOST_VERILOG_BYTES) for name in names)
