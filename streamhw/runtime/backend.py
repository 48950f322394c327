"""The little that the driver needs of a simulator, a board or a link, and two such back ends."""

import importlib
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

#: The `control` register is the first, and these of its bits say "done" and "idle".
_DONE_AND_IDLE = 0b110

_INTERRUPT_STATUS = 0x0C


class Buffer(Protocol):
    """Contiguous memory that the design can reach. The arrays are of uint8.

    It may also have `read_into(octets, offset)`, which saves the driver a copy.
    """

    @property
    def address(self) -> int: ...

    def write(self, octets: np.ndarray, /) -> None: ...

    def read(self, size: int, /) -> np.ndarray:
        """A copy of the first bytes."""

    def free(self) -> None: ...


class Backend(Protocol):
    """A design's registers, and either its memory or its streams.

    A back end may also have `write_registers(offset, words)`, which is then given runs of words;
    `most_packet_bytes`; `memory_bytes`, all that one call may use; `most_spare_bytes`, the memory
    that the driver may hold for reuse; and `is_duplex`, true if its link carries both ways at once
    and a second thread may read one buffer while the driver goes on with others.
    A striped design needs `allocate_striped(size, channels)`, which gives a buffer in each of the
    first so many memory channels, always at the same distances from one another.

    >>> from streamhw import Backend, NullBackend
    >>> backend: Backend = NullBackend()
    >>> backend.allocate(4).read(2)
    array([0, 0], dtype=uint8)
    """

    def read_register(self, offset: int, /) -> int: ...

    def write_register(self, offset: int, value: int, /) -> None: ...

    def wait(self) -> None:
        """Returns when the interrupt is high, or sooner. Raises if it has waited too long."""

    def allocate(self, size: int, /) -> Buffer:
        """Only for a design with DMA."""

    def exchange(
        self, send: dict[str, np.ndarray], receive: dict[str, int], /
    ) -> dict[str, np.ndarray]:
        """Only for a design with streams: a packet on each port at once, of at most these sizes."""


class NullBackend:
    """Takes every write and ends every job at once. A chain's results are then zero.

    What is left is the host's own share of a list, which can then be timed.

    >>> import numpy as np
    >>> from streamhw import Call, Chain, NullBackend
    >>> from streamhw.designs.saxpy import saxpy
    >>> chain = Chain([saxpy], backend=NullBackend())
    >>> chain["x"] = np.ones(3, np.float32)
    >>> chain.run([Call(saxpy, "y", a=2, x="x", y="x")])
    >>> chain["y"], chain.usage.jobs
    (array([0., 0., 0.], dtype=float32), 1)
    """

    def read_register(self, offset: int) -> int:
        return 0 if offset else _DONE_AND_IDLE

    def write_register(self, offset: int, value: int) -> None:
        pass

    def wait(self) -> None:
        pass

    def allocate(self, size: int) -> Buffer:
        return _NullBuffer()

    def exchange(
        self, send: dict[str, np.ndarray], receive: dict[str, int]
    ) -> dict[str, np.ndarray]:
        return {port: np.zeros(0, np.uint8) for port in receive}


class _NullBuffer:
    address = 0

    def write(self, octets: np.ndarray) -> None:
        pass

    def read(self, size: int) -> np.ndarray:
        return np.zeros(size, np.uint8)

    def free(self) -> None:
        pass


class PynqBuffer:
    def __init__(self, size: int) -> None:
        self.array = importlib.import_module("pynq").allocate(shape=(size,), dtype=np.uint8)
        self.address = int(self.array.physical_address)
        # A dirty cache line could later overwrite what the design has written.
        self.array.flush()

    def write(self, octets: np.ndarray) -> None:
        self.array[: len(octets)] = octets
        self.array.flush()

    def read(self, size: int) -> np.ndarray:
        self.array.invalidate()
        return np.array(self.array[:size])

    def read_into(self, octets: np.ndarray, offset: int) -> None:
        self.array.invalidate()
        octets[:] = self.array[offset : offset + len(octets)]

    def free(self) -> None:
        self.array.freebuffer()


class PynqBackend:
    """A board that runs PYNQ. `ip` is the design in the overlay, such as `overlay.saxpy_dma_0`.

    A design with streams needs `dma`: the overlay's AXI DMA, or one for each port by name. The
    interrupt is polled in its status register, for at most `timeout` seconds at a time. With
    `is_duplex`, as for a PCIe card, a large call fetches on a second thread while it sends. It has
    been tried on a mock of PYNQ, not on a board.

    >>> from types import SimpleNamespace
    >>> from streamhw import PynqBackend
    >>> ip = SimpleNamespace(read=lambda offset: 0, write=print)
    >>> PynqBackend(ip, timeout=0.01).wait()
    Traceback (most recent call last):
    TimeoutError: waited 0.01 s for the interrupt
    """

    def __init__(
        self, ip: Any, dma: Any = None, timeout: float = 60.0, is_duplex: bool = False
    ) -> None:
        self.is_duplex = is_duplex
        self._ip, self._dma, self._timeout = ip, dma, timeout
        engines = dma.values() if isinstance(dma, dict) else [dma] * (dma is not None)
        self.most_packet_bytes = min((each.buffer_max_size for each in engines), default=None)

    def read_register(self, offset: int) -> int:
        return int(self._ip.read(offset))

    def write_register(self, offset: int, value: int) -> None:
        self._ip.write(offset, int(value))

    def wait(self) -> None:
        self._poll(lambda: self.read_register(_INTERRUPT_STATUS) != 0, "the interrupt")

    def allocate(self, size: int) -> PynqBuffer:
        return PynqBuffer(size)

    def exchange(
        self, send: dict[str, np.ndarray], receive: dict[str, int]
    ) -> dict[str, np.ndarray]:
        # Receivers first, so that no result finds its way blocked.
        channels = {port: self._engine(port, receive).recvchannel for port in receive}
        channels |= {port: self._engine(port, send).sendchannel for port in send}
        buffers = {port: PynqBuffer(max(1, size)) for port, size in receive.items()}
        for port, octets in send.items():
            buffers[port] = PynqBuffer(len(octets))
            buffers[port].write(octets)
        for port, channel in channels.items():
            channel.transfer(buffers[port].array)
        for port, channel in channels.items():
            self._poll(lambda channel=channel: channel.idle or channel.error, f"TLAST on {port}")
            channel.wait()
        packets = {port: buffers[port].read(channels[port].transferred) for port in receive}
        for buffer in buffers.values():
            buffer.free()
        return packets

    def _engine(self, port: str, ports: dict[str, Any]) -> Any:
        engine = self._dma.get(port) if isinstance(self._dma, dict) else self._dma
        if engine is None or (len(ports) > 1 and engine is self._dma):
            example = ", ".join(f'"{name}": overlay.axi_dma_{k}' for k, name in enumerate(ports))
            raise ValueError(f"{port} has no DMA engine of its own: pass dma={{{example}, ...}}")
        return engine

    def _poll(self, has_come: Callable[..., bool], what: str) -> None:
        start = time.monotonic()
        while not has_come():
            waited = time.monotonic() - start
            if waited > self._timeout:
                raise TimeoutError(f"waited {self._timeout:g} s for {what}")
            time.sleep(min(waited / 16, 0.01))
