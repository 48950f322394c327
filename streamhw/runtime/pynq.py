"""A back end for a board that runs PYNQ. It has been tried on a mock of PYNQ, not on a board."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_INTERRUPT_STATUS = 0x0C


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

    def free(self) -> None:
        self.array.freebuffer()


class PynqBackend:
    """`ip` is the design in the overlay, such as `overlay.saxpy_dma_0`.

    A design with streams needs `dma`: the overlay's AXI DMA, or one for each port by name. The
    interrupt is polled in its status register, for at most `timeout` seconds at a time.

    >>> from types import SimpleNamespace
    >>> from streamhw import PynqBackend
    >>> ip = SimpleNamespace(read=lambda offset: 0, write=print)
    >>> PynqBackend(ip, timeout=0.01).wait()
    Traceback (most recent call last):
    TimeoutError: waited 0.01 s for the interrupt
    """

    def __init__(self, ip: Any, dma: Any = None, timeout: float = 60.0) -> None:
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
