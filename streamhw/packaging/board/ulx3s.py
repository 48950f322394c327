"""The ULX3S board as amaranth-boards describes it, its PLL, and the choices that a user makes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from streamhw.devices import Device, load_device
from streamhw.rtl.serial.uart import LEAST_CYCLES_PER_BIT
from streamhw.runtime.serial import DEFAULT_BAUD
from streamhw.util.errors import InputError, ToolError
from streamhw.util.integers import ceil_div

#: The PLL's own oscillator runs at 400 to 800 MHz.
_VCO_MHZ = 600
_MOST_MHZ = 200
#: With a larger one, the phase detector would run below 10 MHz on a 25 MHz board.
_INPUT_DIVIDER = 2
NAMES = ("ulx3s-25f", "ulx3s-45f", "ulx3s-85f")
#: What the board's FT231X can send.
_BAUD_RATES = range(300, 3_000_001)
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
    mhz: float = 50
    baud: int = DEFAULT_BAUD
    memory_kib: int = 64
    #: For placement.
    seed: int = 1

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"the board is {self.name!r}: use one of {', '.join(NAMES)}")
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
    def pipelining_mhz(self) -> float:
        """The board has the slowest speed grade, and the delay model is for the fastest."""
        return 2 * self.mhz

    @property
    def memory_bytes(self) -> int:
        return 1024 * self.memory_kib

    @cached_property
    def device(self) -> Device:
        return replace(load_device(self._platform.device.lower()), speed=self._platform.speed)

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
        return getattr(ulx3s, f"{self.name.upper().replace('-', '_')}_Platform")()
