"""A back end whose buffers lie between guard bytes, so that a stray write is found."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.util.errors import StreamhwError

#: Longer than the widest bus word.
_FENCE_BYTES = 256


class StrayWrite(StreamhwError):
    """The design changed memory that is no part of a result."""


class FencedBackend:
    """Any simulator, whose buffers then begin at random multiples of `alignment`.

    Each begins just before the end of a page, between random bytes. `check` raises if a buffer
    that has been freed was changed anywhere but in the result that the driver read from it.
    """

    #: So that each buffer has its exact size, and is checked as soon as its job is over.
    most_spare_bytes = 0

    def __init__(self, simulator: Any, alignment: int, random: np.random.Generator) -> None:
        self._simulator, self._alignment, self._random = simulator, alignment, random
        self._buffers: list[FencedBuffer] = []
        self.allocations = 0
        #: Memory refuses the first byte of the buffer that is allocated after so many.
        self.refused: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def allocate(self, size: int) -> "FencedBuffer":
        random = self._random
        before = _FENCE_BYTES + self._alignment * int(random.integers(256 // self._alignment))
        octets = random.integers(256, size=before + size + _FENCE_BYTES, dtype=np.uint8)
        whole = self._simulator.allocate(len(octets), PAGE_BYTES - 2 * _FENCE_BYTES)
        buffer = FencedBuffer(whole, octets, slice(before, before + size))
        self._buffers.append(buffer)
        if self.refused == self.allocations:
            self._simulator.fail(buffer.address)
        self.allocations += 1
        return buffer

    def check(self) -> None:
        strays = [each.stray for each in self._buffers if each.stray]
        self._buffers = [each for each in self._buffers if not each.is_freed]
        if strays:
            raise StrayWrite(strays[0])


class FencedBuffer:
    def __init__(self, whole: Any, octets: NDArray[np.uint8], own: slice) -> None:
        self._whole, self._expected, self._own = whole, octets, own
        #: What the design may have changed. A job that failed may have written any part of it.
        self._result = own
        self.address = whole.address + own.start
        self.is_freed, self.stray = False, ""
        whole.write(octets)

    def write(self, octets: NDArray[np.uint8]) -> None:
        self._expected[self._own][: len(octets)] = octets
        self._whole.write(self._expected)
        self._result = slice(0)

    def read(self, size: int) -> NDArray[np.uint8]:
        self._result = slice(self._own.start, self._own.start + size)
        return np.array(self._whole.read(self._result.stop)[self._result])

    def free(self) -> None:
        changed = self._whole.read(len(self._expected)) != self._expected
        changed[self._result] = False
        self._whole.free()
        self.is_freed = True
        if changed.any():
            place, size = changed.argmax() - self._own.start, self._own.stop - self._own.start
            self.stray = f"byte {place} of a buffer of {size} was written, and is in no result"
