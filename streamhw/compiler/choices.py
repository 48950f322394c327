"""What a user may choose of a program's schedule, and what the compiler knows of its board."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from streamhw.devices import Board, Device
from streamhw.operators.base import family_named
from streamhw.util.errors import InputError

#: The choice "off".
OFF: tuple[int, ...] = (0,)
#: Fused statements take no turns on their operators. With fewer FCAs, a small area matters more.
FUSING_FCAS = 4


@dataclass(frozen=True)
class Schedule:
    """No choice changes a bit of a result. One that is empty is the compiler's."""

    #: A systolic array's rows and columns of processing elements.
    array: tuple[int, ...] = field(default=(), metadata={"form": "ROWSxCOLUMNS"})
    #: The rows and columns of a product that it holds at once, and the terms that it loads at once.
    tile: tuple[int, ...] = field(default=(), metadata={"form": "ROWSxCOLUMNSxTERMS"})
    #: The elements that a transposer moves in a cycle, and those along the side of its tile.
    transposer: tuple[int, ...] = field(default=(), metadata={"form": "LANESxSIDE"})
    #: A stencil's neighbours that are worked on at once, and its trips in one pass over memory.
    block: tuple[int, ...] = field(default=(), metadata={"form": "LANESxTRIPS or off"})
    #: The longest row of a stencil, or with three axes plane, that its line buffers hold.
    line: tuple[int, ...] = field(default=(), metadata={"form": "POINTS"})
    #: The indices along a stencil's axis 1 that one pass takes, with those that passes share.
    strip: tuple[int, ...] = field(default=(), metadata={"form": "POINTS or off"})
    #: The most arrays that stay on the chip.
    banks: tuple[int, ...] = field(default=(), metadata={"form": "ARRAYS or off"})
    #: The memory's channels that every array is striped over.
    channels: tuple[int, ...] = field(default=(), metadata={"form": "CHANNELS"})
    #: A row's neighbours that a row pipeline works on at once, and the longest row that it holds.
    rows: tuple[int, ...] = field(default=(), metadata={"form": "LANESxPOINTS or off"})
    #: The most streams of a task that is made of neighbouring statements.
    merge: tuple[int, ...] = field(default=(), metadata={"form": "STREAMS or off"})
    #: A loop is split or reordered, or gets a transposed copy of an array, if that leaves no more
    #: than this share of its rough cycles.
    distribute: tuple[int, ...] = field(default=(), metadata={"form": "PERCENT or off"})
    mirror: tuple[int, ...] = field(default=(), metadata={"form": "PERCENT or off"})
    #: The beats of a row of recurrences that are interleaved at once.
    sweep: tuple[int, ...] = field(default=(), metadata={"form": "BEATS or off"})
    #: The jobs that the driver cuts a call into, to overlap its transfers. A kernel has it too.
    pieces: tuple[int, ...] = field(default=(), metadata={"form": "COUNT or off"})

    @staticmethod
    def of(given: "str | Mapping[str, Any] | None") -> "Schedule":
        """From text such as "array=2x4,tile=64x64x32", or a dict of numbers or their tuples."""
        forms = {each.name: each.metadata["form"] for each in fields(Schedule)}
        known = ", ".join(f"{name}={form}" for name, form in forms.items())
        if isinstance(given, str):
            pairs = [part.partition("=") for part in given.replace(" ", "").split(",") if part]
            given = {name: value for name, _, value in pairs}
            for name in (name for name, _, value in pairs if given[name] != value):
                raise InputError(f"the schedule has {name} twice")
        if not isinstance(given, Mapping | None):
            raise InputError(
                f"schedule is {given!r}, but must be text or a dict with any of {known}"
            )
        chosen = {}
        for name, value in (given or {}).items():
            if name not in forms:
                raise InputError(f"a schedule has no {name!r}: it may have {known}")
            if isinstance(value, str) and value == "off" and forms[name].endswith("off"):
                chosen[name] = OFF
                continue
            numbers = _numbers(value)
            if len(numbers) != forms[name].count("x") + 1:
                raise InputError(f"the schedule's {name} is {value!r}, but must be {forms[name]}")
            chosen[name] = numbers
        return Schedule(**chosen)

    @property
    def of_passes(self) -> "Schedule":
        """The choices that are made before any plan."""
        return Schedule(distribute=self.distribute, mirror=self.mirror)

    def __str__(self) -> str:
        texts = []
        for each in fields(self):
            if numbers := getattr(self, each.name):
                is_off = numbers == OFF and each.metadata["form"].endswith("off")
                texts.append(f"{each.name}={'off' if is_off else 'x'.join(map(str, numbers))}")
        return ",".join(texts)


def _numbers(value: Any) -> tuple[int, ...]:
    """None of them, unless all are whole numbers from 1."""
    if isinstance(value, str):
        value = [int(each) if re.fullmatch(r"[0-9]{1,9}", each) else 0 for each in value.split("x")]
    numbers = value if isinstance(value, tuple | list) else [value]
    are_whole = all(isinstance(each, Integral) and not isinstance(each, bool) for each in numbers)
    return tuple(map(int, numbers)) if are_whole and min(numbers, default=0) > 0 else ()


@dataclass(frozen=True)
class Room:
    """What a schedule has to work with. By default, a small board's."""

    ram_bits: int = 1 << 22
    #: In a second: through one master, and through all.
    port_bytes: float = 4e9
    memory_bytes: float = 8e9
    #: The memory's channels that one master can be striped over, and the widest port of one.
    channels: int = 1
    port_bits: int = 512
    #: In a second, each way. It is known only for a board.
    link_bytes: float | None = None
    board: str = field(default="", compare=False)

    @staticmethod
    def of(device: Device, board: Board | None) -> "Room":
        taken = board.controller.bram + board.platform.bram if board else 0
        ram_bits = int((device.bram - taken) * family_named(device.family).bram_bits)
        if not board:
            return Room(ram_bits)
        channels = 1 << board.memory_channels.bit_length() - 1
        rate = 1e9 * board.channel_gb_per_second * channels
        port_bits = min(board.port_bits or 512, 512)
        link = 1e9 * board.link_gb_per_second
        return Room(ram_bits, rate, rate, channels, port_bits, link, board.name)
