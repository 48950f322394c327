"""How a design is connected to the system around it."""

from dataclasses import dataclass

from streamhw.util.errors import InputError

INTERFACES = ("dma", "stream")
#: No AXI burst may cross a multiple of this many bytes.
PAGE_BYTES = 4096
#: Of counters, and of sizes in bytes.
COUNT_BITS = 48
MOST_MASTERS = 16


@dataclass(frozen=True)
class BusOptions:
    """What a user chooses of a design's data buses."""

    #: "dma" for AXI4 masters, or "stream" for AXI4-Stream ports.
    interface: str = "dma"
    #: Data bits of each port. None is what the datapath needs, from 32 to 512.
    width: int | None = None
    address_bits: int = 64
    #: The most words in a burst, and the most bursts that one buffer has under way.
    burst: int = 16
    in_flight: int = 16
    #: The buffers take turns on this many AXI4 ports.
    masters: int = 1

    def __post_init__(self) -> None:
        if self.interface not in INTERFACES:
            raise InputError(f"the interface is {self.interface!r}, but must be dma or stream")
        if self.width is not None:
            _require("the bus width", self.width, 8, 1024, power_of_two=True)
        _require("the address width", self.address_bits, 16, 64)
        _require("the burst length", self.burst, 1, 256, power_of_two=True)
        _require("the number of bursts in flight", self.in_flight, 1, 64)
        _require("the number of masters", self.masters, 1, MOST_MASTERS)

    @property
    def word_bytes(self) -> int:
        assert self.width is not None, "the width has not been chosen yet"
        return self.width // 8

    @property
    def burst_words(self) -> int:
        """Bursts end on multiples of this, which keeps them within a page."""
        return min(self.burst, PAGE_BYTES // self.word_bytes)

    @property
    def size_bits(self) -> int:
        return min(self.address_bits, COUNT_BITS)


def _require(what: str, value: int, least: int, most: int, power_of_two: bool = False) -> None:
    is_in_range = type(value) is int and least <= value <= most
    if not is_in_range or (power_of_two and value.bit_count() != 1):
        kind = "a power of two" if power_of_two else "a whole number"
        raise InputError(f"{what} is {value!r}, but must be {kind} from {least} to {most}")
