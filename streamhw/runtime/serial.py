"""The host's end of streamhw's serial link: a back end for the driver of a board's design.

    backend = SerialBackend.open("/dev/ttyUSB0")

It needs only NumPy and pyserial. It has been tried in simulation, never on a board.

A frame is little-endian 32-bit words and then their CRC-32, between two END bytes, escaped as in
SLIP. A request is a header, a byte address and any words to write. Its reply is a header and any
words read. A header holds the operation or the reply's flags in bits 0 to 3, the number of words
in bits 4 to 15, and a sequence number in the rest.

Each end ignores a damaged frame, so the host asks again. The board answers a repeated sequence
number with the reply that it kept, and so carries out no request twice.
"""

import struct
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

#: The reply to HELLO is MAGIC, VERSION and the bytes of memory. HELLO also resets the accelerator.
MAGIC, VERSION = 0x77687473, 1
END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD
MOST_WORDS = 256
DEFAULT_BAUD = 3_000_000

_ATTEMPTS = 8
#: Of every buffer: enough for any element.
_ALIGNMENT = 16


class Operation(IntEnum):
    READ_REGISTERS = 0
    WRITE_REGISTERS = 1
    READ_MEMORY = 2
    WRITE_MEMORY = 3
    HELLO = 4


class Reply(IntFlag):
    #: The request was malformed, or reached an address that answered with an error.
    REFUSED = 1
    INTERRUPT = 2
    #: There has been no HELLO since the board's reset, so nothing was done.
    NOT_OPEN = 4
    #: In every reply and no request, so that a line which echoes is not taken for a board.
    IS_REPLY = 8


class LinkError(OSError):
    """The board did not answer, or did not do what was asked."""


class SerialPort(Protocol):
    """What is used of a `serial.Serial`. A read gives nothing once its timeout has passed."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...
    def close(self) -> None: ...


def framed(body: bytes) -> bytes:
    checked = body + struct.pack("<I", zlib.crc32(body))
    for special, code in ((ESCAPE, ESCAPED_ESCAPE), (END, ESCAPED_END)):
        checked = checked.replace(bytes([special]), bytes([ESCAPE, code]))
    return bytes([END, *checked, END])


def unframed(escaped: bytes) -> bytes:
    """The body of what came between two END bytes, or nothing if that is damaged."""
    for special, code in ((END, ESCAPED_END), (ESCAPE, ESCAPED_ESCAPE)):
        escaped = escaped.replace(bytes([ESCAPE, code]), bytes([special]))
    body = escaped[:-4]
    return body if escaped[-4:] == struct.pack("<I", zlib.crc32(body)) else b""


class SerialLink:
    """Carries out each request once, or raises. `retries` counts those that were sent again."""

    def __init__(self, port: SerialPort) -> None:
        self._port = port
        self._sequence = 0
        self._unread = b""
        self.retries = 0

    def request(
        self, operation: Operation, address: int = 0, words: int = 0, data: bytes = b""
    ) -> tuple[Reply, bytes]:
        self._sequence = (self._sequence + 1) % (1 << 16)
        frame = framed(struct.pack("<HHI", operation | words << 4, self._sequence, address) + data)
        reply = self._exchange(frame)
        flags = Reply(reply[0] & 0xF)
        if Reply.NOT_OPEN in flags:
            raise LinkError("the board has been reset: open the link again, with a new driver")
        if Reply.REFUSED in flags:
            raise LinkError(f"the board refused {operation.name} of {words} words at {address:#x}")
        return flags, reply[4:]

    def write(self, operation: Operation, address: int, data: bytes) -> None:
        """Any number of whole words."""
        for start, words in _pieces(len(data)):
            self.request(operation, address + start, words, data[start : start + 4 * words])

    def _exchange(self, frame: bytes) -> bytes:
        sequence = struct.pack("<H", self._sequence)
        for attempt in range(_ATTEMPTS):
            self.retries += attempt > 0
            self._port.write(frame)
            for body in self._arrivals():
                if body[2:4] == sequence and body[0] & Reply.IS_REPLY:
                    return body
        raise LinkError(
            f"no intact reply in {_ATTEMPTS} attempts: check the port, the baud rate, "
            "and that the board holds the bitstream"
        )

    def _arrivals(self) -> Iterator[bytes]:
        """Frames until the line falls silent, or has brought more than any replies could be."""
        allowance = 32 * MOST_WORDS
        while allowance > 0 and (chunk := self._port.read(max(1, self._port.in_waiting))):
            allowance -= len(chunk)
            *whole, self._unread = (self._unread + chunk).split(bytes([END]))
            yield from map(unframed, whole)


class SerialBackend:
    """Buffers lie in the FPGA's block RAM. `wait` gives up after `job_seconds` of `clock`."""

    #: The memory is small, and a buffer costs nothing to allocate.
    most_spare_bytes = 0

    def __init__(
        self, port: SerialPort, job_seconds: float = 60, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.link = SerialLink(port)
        self.close = port.close
        self._job_seconds, self._clock = job_seconds, clock
        self._sizes: dict[int, int] = {}
        _, greeting = self.link.request(Operation.HELLO, words=3)
        if greeting[:8] != struct.pack("<II", MAGIC, VERSION):
            raise LinkError(f"the board does not speak version {VERSION} of streamhw's link")
        self.memory_bytes = int.from_bytes(greeting[8:], "little")

    @classmethod
    def open(
        cls, device: str, baud: int = DEFAULT_BAUD, job_seconds: float = 60
    ) -> "SerialBackend":
        import serial

        # The longest frame, every byte escaped, and the latency of a USB adapter.
        timeout = 10 * 8 * (MOST_WORDS + 4) / baud + 0.1
        port = serial.Serial(device, baud, timeout=timeout, exclusive=True)
        try:
            return cls(port, job_seconds)
        except BaseException:
            port.close()
            raise

    def read_register(self, offset: int) -> int:
        return int.from_bytes(self.link.request(Operation.READ_REGISTERS, offset, 1)[1], "little")

    def write_register(self, offset: int, value: int) -> None:
        self.link.request(Operation.WRITE_REGISTERS, offset, 1, struct.pack("<I", value))

    def write_registers(self, offset: int, words: NDArray[np.uint32]) -> None:
        self.link.write(Operation.WRITE_REGISTERS, offset, words.astype("<u4").tobytes())

    def wait(self) -> None:
        deadline = self._clock() + self._job_seconds
        while Reply.INTERRUPT not in self.link.request(Operation.READ_REGISTERS)[0]:
            if self._clock() > deadline:
                raise TimeoutError(f"the board raised no interrupt in {self._job_seconds:g} s")

    def allocate(self, nbytes: int) -> "SerialBuffer":
        size = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        address = 0
        for start, length in sorted(self._sizes.items()):
            if start - address < size:
                address = start + length
        if address + size > self.memory_bytes:
            raise MemoryError(
                f"the board's {self.memory_bytes:,} bytes, {sum(self._sizes.values()):,} of them "
                f"in use, have no room for {nbytes:,} more: make shorter calls, or package the "
                "design with a larger --board-memory"
            )
        self._sizes[address] = size
        return SerialBuffer(self.link, address, self._sizes)


@dataclass(frozen=True)
class SerialBuffer:
    link: SerialLink
    address: int
    _allocated: dict[int, int]

    def write(self, data: NDArray[np.uint8]) -> None:
        padded = data.tobytes() + bytes(-data.nbytes % 4)
        self.link.write(Operation.WRITE_MEMORY, self.address, padded)

    def read(self, nbytes: int) -> NDArray[np.uint8]:
        data = bytearray()
        for start, words in _pieces(nbytes):
            data += self.link.request(Operation.READ_MEMORY, self.address + start, words)[1]
        return np.frombuffer(data, np.uint8)[:nbytes]

    def free(self) -> None:
        self._allocated.pop(self.address, None)


def _pieces(nbytes: int) -> Iterator[tuple[int, int]]:
    """The first byte and the number of words of each frame."""
    words = -(-nbytes // 4)
    return ((4 * first, min(MOST_WORDS, words - first)) for first in range(0, words, MOST_WORDS))
