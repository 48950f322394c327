"""The little that the driver needs of a simulator, a board or a link."""

from typing import Protocol

import numpy as np


class Buffer(Protocol):
    """Contiguous memory that the design can reach. The arrays are of uint8."""

    @property
    def address(self) -> int: ...

    def write(self, octets: np.ndarray, /) -> None: ...

    def read(self, size: int, /) -> np.ndarray:
        """A copy of the first bytes."""

    def free(self) -> None: ...


class Backend(Protocol):
    """A back end with `write_registers(offset, words)` is given runs of words through that."""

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
