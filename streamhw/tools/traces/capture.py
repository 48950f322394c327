"""What is kept of a call's arguments: enough to give the same cycles, in little time and space.

Parameters are kept when they change. A stream is kept only if its values can change the cycles.
Once `Allowance` is spent, excerpts stand for streams and probes for large parameters.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamhw.ir.graph import Port
from streamhw.tools.traces.layout import ARGUMENT, BLOB, MOST_BLOB_BYTES, probe_step
from streamhw.tools.traces.units import TracedKernel, bytes_of

_WHOLE_BYTES = 4 << 20
_ALWAYS_WHOLE_BYTES = 256
#: Comparing more than this in every call would cost as much as many a call does.
_MOST_COMPARED_BYTES = 4096
#: An excerpt is one run of so many elements in every `_THINNING` of them.
_RUN_ELEMENTS, _LEAST_RUN_ITEMS, _THINNING = 64, 4, 32
_MOST_RUNS = 64
_GOLDEN = (math.sqrt(5) - 1) / 2


class ByteBudget:
    """The bytes that may still be kept whole."""

    def __init__(self, keeps_all: bool) -> None:
        self.keeps_all = keeps_all
        self._left = math.inf if keeps_all else _WHOLE_BYTES

    def grants(self, size: int) -> bool:
        if size > self._left or size > MOST_BLOB_BYTES:
            return False
        self._left -= size
        return True


class Capture:
    """For one unit. It is used under the recorder's lock, in the order of the file."""

    def __init__(self, unit: int, kernel: TracedKernel, budget: ByteBudget) -> None:
        self.unit = unit
        self._kernel, self._budget = kernel, budget
        self.filters = kernel.filters
        self.result_element_bytes = [result.dtype.itemsize for result in kernel.graph.results]
        #: Its arguments must be copied before it runs.
        self.updates = any(result.updates for result in kernel.graph.results)
        self.first_stream = kernel.graph.ports.index(kernel.streams[0])
        self.item_elements = math.prod(kernel.streams[0].shape)
        self.forget()

    def forget(self) -> None:
        """The next call keeps every parameter again."""
        #: By position. Each takes an argument, and gives its blob if there is anything new.
        self.keepers: list[tuple[int, Callable[[Any], bytes]]] = []
        for at, port in enumerate(self._kernel.graph.ports):
            decides = port.name in self._kernel.deciding
            if not port.is_stream:
                self.keepers.append((at, _parameter_keeper(at, port, decides, self._budget)))
            elif decides:
                self.keepers.append((at, _stream_keeper(at, port, self._budget)))


def _parameter_keeper(
    number: int, port: Port, decides: bool, budget: ByteBudget
) -> Callable[[Any], bytes]:
    dtype, size, step = port.dtype, bytes_of(port), probe_step(math.prod(port.shape))
    header, asarray = BLOB.pack(ARGUMENT, number, size), np.asarray
    is_always_whole = size <= _ALWAYS_WHOLE_BYTES or decides or budget.keeps_all
    is_compared = is_always_whole or size <= _MOST_COMPARED_BYTES
    last = b""

    def keep(value: Any) -> bytes:
        nonlocal last
        array = asarray(value, dtype)
        seen = array.tobytes() if is_compared else array.flat[::step].tobytes()
        if seen == last:
            return b""
        if array.nbytes != size:
            raise ValueError(f"{port.name} has shape {array.shape}, which is not the declared one")
        last = seen
        if is_always_whole:
            return header + seen
        if budget.grants(size):
            return header + array.tobytes()
        probe = array.flat[::step].tobytes()
        return BLOB.pack(ARGUMENT, number, len(probe)) + probe

    return keep


def _stream_keeper(number: int, port: Port, budget: ByteBudget) -> Callable[[Any], bytes]:
    dtype, item_bytes = port.dtype, bytes_of(port)
    run = max(_LEAST_RUN_ITEMS, _RUN_ELEMENTS // math.prod(port.shape))
    place = 0.0

    def keep(value: Any) -> bytes:
        nonlocal place
        # Each call's runs lie elsewhere, but in the same places for all of its streams.
        place = (place + _GOLDEN) % 1
        length = len(value)
        if length > run and not budget.grants(length * item_bytes):
            value = _excerpt(np.asarray(value), run, place)
        data = np.asarray(value, dtype).tobytes()
        return BLOB.pack(ARGUMENT, number, len(data)) + data

    return keep


def _excerpt(stream: np.ndarray, run: int, place: float) -> np.ndarray:
    runs = min(len(stream) // (run * _THINNING), _MOST_RUNS) or 1
    stride = len(stream) // runs
    first = int(place * (stride - run))
    if runs == 1:
        return stream[first : first + run]
    return stream[: runs * stride].reshape(runs, stride, *stream.shape[1:])[:, first : first + run]
