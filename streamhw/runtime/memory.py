"""The device's memory: a pool of the back end's buffers, and arrays that stay in it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from streamhw.runtime.backend import Backend, Buffer
from streamhw.runtime.calls import Kind, bytes_of
from streamhw.util.errors import InputError

_SPARE_BYTES = 32 << 20
#: Up to this size, buffers come in powers of two, so that jobs of other sizes can use them again.
_MOST_ROUNDED_BYTES = 1 << 20
#: Of one array, each in another layout.
_MOST_COPIES = 2
#: A striped memory begins at the multiple of this below its first buffer.
_STRIPED_SPAN, _PAGE = 1 << 40, 4096
_CACHED_BYTES = 1 << 19
#: The host's time to stripe a byte or to gather it, as `benchmarks/driver_time.py` measures it.
STRIPING_SECONDS = 0.2e-9


def _blocks(words: int, word_bytes: int) -> Iterator[slice]:
    """So few words at a time that they stay in the cache while each channel takes its part."""
    step = max(1, _CACHED_BYTES // word_bytes)
    return (slice(start, min(start + step, words)) for start in range(0, words, step))


def stripes_of(octets: np.ndarray, channels: int, grain: int) -> np.ndarray:
    """A row of bytes for each channel, filled up with zeros to a whole word."""
    whole, rest = divmod(len(octets), word := channels * grain)
    stripes = np.empty((channels, whole + bool(rest)), f"V{grain}")
    words = np.ascontiguousarray(octets[: whole * word]).view(stripes.dtype).reshape(-1, channels)
    for block in _blocks(whole, word):
        stripes[:, block] = words[block].T
    if rest:
        stripes[:, -1] = np.pad(octets[-rest:], (0, word - rest)).view(stripes.dtype)
    return stripes.view(np.uint8)


class StripedMemory:
    """A back end's channels as one memory, which takes `grain` bytes from each in turn.

    `bases` say where address 0 lies in each.
    """

    def __init__(self, backend: Any, channels: int, grain: int) -> None:
        if not hasattr(backend, "allocate_striped"):
            raise InputError(
                f"the hardware stripes its arrays over {channels} memory channels, and this back "
                'end has no allocate_striped: add that, or build with schedule="channels=1"'
            )
        self._backend, self._channels, self._grain = backend, channels, grain
        probes = backend.allocate_striped(grain, channels)
        self.bases = [int(each.address - probes[0].address % _STRIPED_SPAN) for each in probes]
        for each in probes:
            each.free()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def allocate(self, size: int) -> "StripedBuffer":
        words = -(-size // (self._channels * self._grain))
        parts = self._backend.allocate_striped(words * self._grain, self._channels)
        offsets = {int(each.address) - base for each, base in zip(parts, self.bases, strict=True)}
        offset = offsets.pop()
        if offsets or offset % self._grain or any(base % _PAGE for base in self.bases):
            for each in parts:
                each.free()
            raise InputError(
                "the back end's allocate_striped must give aligned buffers, which always lie the "
                "same number of 4 KB pages apart"
            )
        return StripedBuffer(parts, offset * self._channels, self._grain)


class StripedBuffer:
    def __init__(self, parts: Sequence[Buffer], address: int, grain: int) -> None:
        self._parts, self.address, self._grain = parts, address, grain

    def write(self, octets: np.ndarray) -> None:
        stripes = stripes_of(octets, len(self._parts), self._grain)
        for part, stripe in zip(self._parts, stripes, strict=True):
            part.write(stripe)

    def read(self, size: int) -> np.ndarray:
        word, grain = len(self._parts) * self._grain, f"V{self._grain}"
        words = np.empty((-(-size // word), len(self._parts)), grain)
        stripes = [each.read(len(words) * self._grain).view(grain) for each in self._parts]
        for block in _blocks(len(words), word):
            for channel, stripe in enumerate(stripes):
                words[block, channel] = stripe[block]
        return words.view(np.uint8).reshape(-1)[:size]

    def free(self) -> None:
        for each in self._parts:
            each.free()


class MemoryPool:
    """Hands out allocations at multiples of `alignment`, and keeps some spare for the next job.

    `link_bytes` counts what the host has written to them and read from them.
    """

    def __init__(self, backend: Backend, alignment: int = 1) -> None:
        self._backend, self._alignment = backend, alignment
        self._most_spare_bytes = getattr(backend, "most_spare_bytes", _SPARE_BYTES)
        self._spare: dict[int, list[Buffer]] = defaultdict(list)
        self._spare_bytes = 0
        #: The garbage collector may run in the middle of a request to the back end, so it only
        #: notes here what it has released.
        self.released: list[tuple[int, Buffer]] = []
        #: Apart, since another thread may fetch.
        self.sent_bytes = self.fetched_bytes = 0

    @property
    def link_bytes(self) -> int:
        return self.sent_bytes + self.fetched_bytes

    def allocate(self, size: int) -> "Allocation":
        self.collect()
        least = room = max(size + -size % self._alignment, self._alignment)
        if self._most_spare_bytes and least <= _MOST_ROUNDED_BYTES:
            room = 1 << (least - 1).bit_length()
        if self._spare[room]:
            self._spare_bytes -= room
            return Allocation(self, self._spare[room].pop(), room, self._alignment)
        try:
            return self._fresh(room)
        except Exception:  # Each back end has its own way to say that it is full.
            if not self._spare_bytes and room == least:
                raise
        self._free_spare()
        return self._fresh(least)

    def upload(self, octets: np.ndarray) -> "Allocation":
        allocation = self.allocate(len(octets))
        allocation.write(octets)
        return allocation

    def collect(self) -> None:
        """Takes back what nothing refers to any more."""
        while self.released:
            room, buffer = self.released.pop(0)
            if self._spare_bytes + room > self._most_spare_bytes:
                buffer.free()
            else:
                self._spare[room].append(buffer)
                self._spare_bytes += room

    def _fresh(self, room: int) -> "Allocation":
        buffer = self._backend.allocate(room)
        if buffer.address % self._alignment:
            buffer.free()
            buffer = self._backend.allocate(room + self._alignment)
        return Allocation(self, buffer, room, self._alignment)

    def _free_spare(self) -> None:
        spare, self._spare, self._spare_bytes = self._spare, defaultdict(list), 0
        for buffers in spare.values():
            for buffer in buffers:
                buffer.free()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # The back end may have been closed.
            self.collect()
            self._free_spare()


class Allocation:
    """Some of the device's memory. It goes back to its pool when nothing refers to it."""

    def __init__(self, pool: MemoryPool, buffer: Buffer, room: int, alignment: int) -> None:
        self._pool, self._buffer, self.room, self._alignment = pool, buffer, room, alignment
        self._skipped = -int(buffer.address) % alignment
        self.address = int(buffer.address) + self._skipped

    def write(self, octets: np.ndarray) -> None:
        self._buffer.write(np.pad(octets, (self._skipped, 0)) if self._skipped else octets)
        self._pool.sent_bytes += len(octets)

    def read(self, size: int) -> np.ndarray:
        self._pool.fetched_bytes += size
        words = self._buffer.read(self._skipped + size + -(self.address + size) % self._alignment)
        return words[self._skipped : self._skipped + size]

    def read_into(self, array: np.ndarray, offset: int = 0) -> None:
        """Fills an array of any type and layout, with no copy between if the buffer can."""
        if hasattr(self._buffer, "read_into") and array.flags.c_contiguous:
            self._buffer.read_into(bytes_of(array), self._skipped + offset)
            self._pool.fetched_bytes += array.nbytes
        else:
            octets = self.read(offset + array.nbytes)[offset:]
            array[...] = octets.view(array.dtype).reshape(array.shape)

    def part(self, offset: int) -> "Allocation":
        """From this byte on. It keeps the whole."""
        return _Part(self, offset) if offset else self

    def __del__(self) -> None:
        self._pool.released.append((self.room, self._buffer))


class _Part(Allocation):
    def __init__(self, whole: Allocation, offset: int) -> None:
        vars(self).update(vars(whole), _whole=whole)
        self._skipped += offset
        self.address += offset

    def __del__(self) -> None:
        pass


class DeviceArray:
    """An array that stays in the device's memory between jobs. `np.asarray` fetches a copy.

    `Driver.to_device` makes one, and a call that is given one returns its streams as such.

    >>> import numpy as np, streamhw
    >>> from streamhw.designs.saxpy import saxpy
    >>> driver = streamhw.build(saxpy).driver()
    >>> x = y = driver.to_device(np.float32([1, 2, 3]))
    >>> for _ in range(3):
    ...     y = driver(2, x, y)
    >>> y, np.asarray(y)
    (<device array of float32, shape (3,)>, array([ 7., 14., 21.], dtype=float32))
    """

    __slots__ = ("_copies", "_fetch", "_host", "dtype", "shape")

    def __init__(
        self,
        dtype: np.dtype,
        shape: tuple[int, ...],
        fetch: Callable[[], np.ndarray] | None,
        copies: dict[Hashable, Allocation] | None = None,
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self._fetch, self._copies = fetch, copies or {}
        self._host: np.ndarray | None = None

    @staticmethod
    def of(array: np.ndarray) -> "DeviceArray":
        """It goes to the device when a job first needs it. The array must not change."""
        made = DeviceArray(array.dtype, array.shape, None)
        made._host = array
        return made

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype, self.shape[1:])

    @property
    def host(self) -> np.ndarray:
        """Its values, which are fetched once and must not be changed."""
        if self._host is None:
            assert self._fetch
            self._host, self._fetch = self._fetch(), None
        return self._host

    def placed(
        self, pool: MemoryPool, layout: Hashable, packed: Callable[[np.ndarray], np.ndarray]
    ) -> Allocation:
        """Its copy in this memory and layout. If there is none, `packed` gives the bytes."""
        if (pool, layout) not in self._copies:
            octets = packed(self.host)
            if len(self._copies) >= _MOST_COPIES:
                self._copies.popitem()
            self._copies[pool, layout] = pool.upload(octets)
        return self._copies[pool, layout]

    def assign(self, other: "DeviceArray") -> None:
        """As `self[...] = other`. Jobs that were given the old values keep them."""
        self._fetch, self._host, self._copies = other._fetch, other._host, dict(other._copies)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the device can only be copied to the host")
        return np.array(self.host, dtype)

    def __eq__(self, other: object) -> Any:
        return self.host == other

    def __ne__(self, other: object) -> Any:
        return self.host != other

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<device array of {self.dtype}, shape {self.shape}>"
