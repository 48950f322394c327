"""A design on a ULX3S board: its top level, a check through its pins, and its bitstream."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BITSTREAM_BUS
from streamhw.devices import Board, Device
from streamhw.devices.synthesis import (
    NETLIST,
    Report,
    find_tool,
    map_to_cells,
    read_report,
)
from streamhw.estimate.host import room_of
from streamhw.estimate.point import RESOURCE_NAMES
from streamhw.packaging.examples import Example, agree, examples, most_cycles
from streamhw.packaging.simulation import SimulatedPort
from streamhw.rtl.serial import LEAST_CYCLES_PER_BIT, SerialHost
from streamhw.rtl.shell.top import KernelSystem
from streamhw.rtl.verilog import flat_verilog
from streamhw.runtime.driver import DeviceError, Driver
from streamhw.runtime.serial import DEFAULT_BAUD, LinkError, SerialBackend
from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import InputError, StreamhwError, ToolError
from streamhw.util.integers import ceil_div
from streamhw.util.progress import working
from streamhw.util.rendering import render

#: The PLL's own oscillator runs at 400 to 800 MHz.
_VCO_MHZ = 600
_MOST_MHZ = 200
#: With a larger one, the phase detector would run below 10 MHz on a 25 MHz board.
_INPUT_DIVIDER = 2
#: What the board's FT231X can send.
_BAUD_RATES = range(300, 3_000_001)
#: On the line, with its start and stop bits.
_BITS_A_BYTE = 10
#: Above this many cycles a bit, the UART's 16-bit phase rounds its rate by over 1%.
_MOST_CYCLES_PER_BIT = 1300
#: The bytes of an ECP5's block RAM that 32-bit words can use.
_KIB_PER_BLOCK = 2
#: Each port of the top level: the board's resource, its number, and the subsignal.
_PORTS = {
    "oscillator": ("clk25", 0, None),
    "reset_n": ("button_pwr", 0, None),
    "uart_rx": ("uart", 0, "rx"),
    "uart_tx": ("uart", 0, "tx"),
    "led_running": ("led", 0, None),
    "led_interrupt": ("led", 1, None),
    "esp32_gpio0": ("esp32", 0, "gpio0"),
}

_SMALLER = "use fewer --fcas, a larger --fold, a narrower --format or less --board-memory"


class BoardCheckError(StreamhwError):
    """The board's top level misses timing, or fails in simulation."""


@dataclass(frozen=True)
class Pll:
    """The dividers of an ECP5's PLL."""

    input_mhz: float
    input_divider: int
    feedback_divider: int
    output_divider: int

    @classmethod
    def between(cls, input_mhz: float, mhz: float) -> "Pll":
        step = input_mhz / _INPUT_DIVIDER
        if not step <= mhz <= _MOST_MHZ or mhz % step:
            raise InputError(
                f"the board's clock cannot be {mhz:g} MHz: "
                f"use a multiple of {step:g} up to {_MOST_MHZ}"
            )
        dividers = (1, mhz / input_mhz) if mhz % input_mhz == 0 else (_INPUT_DIVIDER, mhz / step)
        return cls(input_mhz, dividers[0], round(dividers[1]), round(_VCO_MHZ / mhz))

    @property
    def mhz(self) -> float:
        return self.input_mhz * self.feedback_divider / self.input_divider

    def fastest_within(self, mhz: float) -> float:
        """The fastest clock, up to this one, that the board's oscillator can give. It may be 0."""
        return mhz - mhz % (self.input_mhz / _INPUT_DIVIDER)


@dataclass(frozen=True)
class Pin:
    port: str
    site: str
    attributes: dict[str, str]


@dataclass(frozen=True)
class Ulx3s:
    """One size of the board, with the clock, the link and the memory that its top level gets."""

    name: str
    device: Device
    mhz: float
    baud: int
    memory_kib: int
    #: For placement.
    seed: int = 1

    @classmethod
    def of(cls, board: Board, device: Device, **changes: Any) -> "Ulx3s":
        """As the board's file has it, which is what estimates count."""
        own = {"mhz": board.most_mhz, "baud": DEFAULT_BAUD, "memory_kib": _memory_kib(board)}
        fields: dict[str, Any] = own | changes
        return cls(board.name, device, **fields)

    def modelled(self, board: Board) -> Board:
        """The file's figures, with this clock, link and memory."""
        blocks = ceil_div(self.memory_kib, _KIB_PER_BLOCK) - _memory_kib(board) / _KIB_PER_BLOCK
        return replace(
            board,
            most_mhz=self.mhz,
            memory_gb_per_second=2 * BITSTREAM_BUS.word_bytes * self.mhz / 1000,
            link_gb_per_second=self.baud / _BITS_A_BYTE / 1e9,
            contiguous_mib=self.memory_kib / 1024,
            platform=replace(board.platform, bram=board.platform.bram + blocks),
        )

    def __post_init__(self) -> None:
        hertz = round(self.pll.mhz * 1e6)
        least = max(_BAUD_RATES[0], ceil_div(hertz, _MOST_CYCLES_PER_BIT))
        most = min(_BAUD_RATES[-1], hertz // LEAST_CYCLES_PER_BIT)
        if not least <= self.baud <= most:
            raise InputError(f"at {self.mhz:g} MHz, --baud must be from {least} to {most}")
        most = self.device.bram * _KIB_PER_BLOCK
        if not 0 < self.memory_kib < most:
            raise InputError(f"on the {self.name}, --board-memory must be from 1 to {most - 1} KiB")
        if self.seed >> 31:
            raise InputError(f"--seed must be below {1 << 31}")

    @property
    def memory_bytes(self) -> int:
        return 1024 * self.memory_kib

    @cached_property
    def pll(self) -> Pll:
        return Pll.between(self._platform.default_clk_frequency / 1e6, self.mhz)

    @cached_property
    def pins(self) -> list[Pin]:
        return [self._pin(port, *place) for port, place in _PORTS.items()]

    def _pin(self, port: str, name: str, number: int, part: str | None) -> Pin:
        resource = self._platform.lookup(name, number)
        signal = next(each for each in resource.ios if each.name == part) if part else resource
        return Pin(port, signal.ios[0].names[0], {**resource.attrs, **signal.attrs})

    @cached_property
    def _platform(self) -> Any:
        try:
            from amaranth_boards import ulx3s
        except ImportError:
            raise ToolError(
                "amaranth-boards is not installed. Install it with: pip install amaranth-boards"
            ) from None
        size = self.device.part.upper().replace("K", "F")
        if not (platform := getattr(ulx3s, f"ULX3S_{size}_Platform", None)):
            raise InputError(f"no ULX3S has the device {self.device.name}")
        return platform()


def _memory_kib(board: Board) -> int:
    return int(room_of(board)) // 1024


@dataclass(frozen=True)
class PinRun:
    """One call of the driver, from its first byte on the line to its last."""

    length: int
    seconds: float


@dataclass(frozen=True)
class BoardTop:
    """A kernel's DMA shell with a PLL, block RAM and a serial link to the host."""

    design: Design
    system: KernelSystem
    board: Ulx3s

    @classmethod
    def of(cls, design: Design, board: Ulx3s) -> "BoardTop":
        assert design.board
        design = design.varied(board=board.modelled(design.board), device=design.options.device)
        return cls(design, design.system(), board)

    @property
    def name(self) -> str:
        return f"{self.system.top}_ulx3s"

    @cached_property
    def verilog(self) -> str:
        """Without the system's own, which it instantiates."""
        interface, board = self.system.interface, self.board
        cycles_per_bit, control_bits = board.mhz * 1e6 / board.baud, interface.control.address_bits
        host = SerialHost(cycles_per_bit, board.memory_bytes, control_bits, interface.options)
        top = render(__package__, "board.v", top=self.name, interface=interface, board=board)
        return f"{top}\n\n{flat_verilog(f'{self.name}_host', host)}"

    @property
    def constraints(self) -> str:
        return render(__package__, "board.lpf", board=self.board) + "\n"

    @cached_property
    def examples(self) -> list[Example]:
        return examples(self.design)

    def check(self) -> list[PinRun]:
        """Runs those of the examples that the board's memory holds. One of some length must be."""
        shortest = min((each.length for each in self.examples if each.length), default=0)
        timeout_seconds = most_cycles(self.system.plan, self.examples) / (1e6 * self.board.mhz)
        runs = []
        verilog, board = self.verilog + self.system.for_simulation, self.board
        port = SimulatedPort(verilog, self.name, board.pll.input_mhz, board.baud)
        with closing(port), working("Simulating the board through its pins"):
            try:
                backend: Any = SerialBackend(port, timeout_seconds, clock=lambda: port.seconds)
                driver = Driver(self.system.description, backend)
                for example in self.examples:
                    began = port.seconds
                    if self._fits_and_is_right(
                        driver, example, must_fit=example.length <= shortest
                    ):
                        runs.append(PinRun(example.length, port.seconds - began))
            except (DeviceError, LinkError, TimeoutError) as error:
                raise BoardCheckError(f"{self.name} fails in simulation: {error}") from error
        return runs

    def _fits_and_is_right(self, driver: Driver, example: Example, must_fit: bool) -> bool:
        try:
            # A kernel may store a result into its argument.
            returned = driver(**{name: each.copy() for name, each in example.arguments.items()})
        except MemoryError as error:
            if must_fit:
                raise InputError(f"not even the shortest call fits: {error}") from None
            return False
        results = returned if isinstance(returned, tuple) else (returned,)
        if not all(map(agree, results, example.results)):
            raise BoardCheckError(f"{self.name} gives wrong results in simulation")
        return True


@dataclass(frozen=True)
class Bitstream:
    content: bytes
    #: Yosys's cells, and nextpnr's clock with the pins and the PLL in place.
    report: Report


def make_bitstream(verilog: str, top: str, constraints: str, board: Ulx3s) -> Bitstream:
    mapped = map_to_cells(verilog, top, board.device.family)
    report = read_report(mapped)
    check_fit(report, board, "synthesised")
    routed = _place_and_route(mapped, top, constraints, board)
    (clock,) = json.loads((routed / "timing.json").read_text(encoding="utf-8"))["fmax"].values()
    if clock["achieved"] < board.mhz:
        slower = board.pll.fastest_within(clock["achieved"])
        raise BoardCheckError(
            f"{top} misses timing: placed and routed, it runs at {clock['achieved']:.1f} MHz, not "
            f"{board.mhz:g}. Try {f'--board-mhz {slower:g}, ' if slower else ''}a higher --mhz "
            "to pipeline for, or another --seed"
        )
    tools = (*report.tools, find_tool("nextpnr-ecp5").version)
    report = replace(report, fmax_mhz=round(clock["achieved"], 1), tools=tools)
    return Bitstream(_pack(routed), report)


def check_fit(needs: object, board: Ulx3s, source: str) -> None:
    """`needs` has `lut`, `ff`, `dsp` and `bram`, and `source` says where they come from."""
    short = [
        f"{getattr(needs, name):,.0f} {noun} of {getattr(board.device, name):,}"
        for name, noun in RESOURCE_NAMES.items()
        if getattr(needs, name) > getattr(board.device, name)
    ]
    if short:
        raise InputError(
            f"the design does not fit the {board.name}: it needs {' and '.join(short)} "
            f"({source}). To make it smaller, {_SMALLER}"
        )


def _place_and_route(mapped: Path, top: str, constraints: str, board: Ulx3s) -> Path:
    tool, device = find_tool("nextpnr-ecp5"), board.device
    arguments = [f"--{device.part}", "--package", device.package, "--speed", device.speed]
    arguments += ["--freq", f"{board.mhz:g}", "--timing-allow-fail", "--seed", str(board.seed)]
    arguments += ["--json", NETLIST, "--lpf", "board.lpf"]
    arguments += ["--textcfg", "board.config", "--report", "timing.json"]

    def run(directory: Path) -> None:
        (directory / "board.lpf").write_text(constraints, encoding="utf-8")
        shutil.copyfile(mapped / NETLIST, directory / NETLIST)
        tool.run(arguments, directory, f"Placing and routing {top}")
        (directory / NETLIST).unlink()

    key = digest(mapped.name, constraints, tool.version, *arguments)
    return cached_directory("routing", key, run)


def _pack(routed: Path) -> bytes:
    tool = find_tool("ecppack", "nextpnr-ecp5")

    def run(directory: Path) -> None:
        shutil.copyfile(routed / "board.config", directory / "board.config")
        arguments = ["--compress", "board.config", "board.bit"]
        tool.run(arguments, directory, "Packing the bitstream")
        (directory / "board.config").unlink()

    packed = cached_directory("bitstreams", digest(routed.name, tool.version), run)
    return (packed / "board.bit").read_bytes()
