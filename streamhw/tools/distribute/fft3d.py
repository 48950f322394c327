"""The complex 3D FFT: 2D transforms of the planes, then 1D transforms of the lines through them.

The array is never transposed as a whole. A device gets its own lines transposed, and their
transforms go back to where they came from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType

import numpy as np
import scipy.fft

from streamhw.frontend import Stream, kernel, trace
from streamhw.ir.graph import Graph
from streamhw.tools.distribute.jobs import Array, Function, Method, Routine, Stage, Task, Workload
from streamhw.util.integers import ceil_div

_POINTS = Stream(np.complex64)
_LINES = 16
#: Of arguments and results, in a batch that stays in a core's cache.
_CPU_BYTES = 4 << 20


@kernel(even=_POINTS, odd=_POINTS, twiddle=_POINTS)
def butterfly(even: Array, odd: Array, twiddle: Array) -> tuple[Array, Array]:
    turned = odd * twiddle
    return even + turned, even - turned


@cache
def butterfly_graph() -> Graph:
    return trace(butterfly)


def transform(hardware: Function, lines: Array) -> Array:
    """Along the last axis. The host only moves data and makes constants."""
    size = lines.shape[-1]
    if size.bit_count() == 1:
        return _radix_2(hardware, lines)
    # Bluestein's algorithm: the transform is a convolution with a chirp.
    padded = _convolution_length(size)
    chirp = np.exp(-1j * np.pi * (np.arange(size) ** 2 % (2 * size)) / size)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * size + 1), chirp[:0:-1]]).conj()
    widths = [*[(0, 0)] * (lines.ndim - 1), (0, padded - size)]
    spectrum = _radix_2(hardware, np.pad(_times(hardware, lines, chirp), widths))
    product = _times(hardware, spectrum, np.fft.fft(taps) / padded)
    return _times(hardware, _radix_2(hardware, product, turn=1)[..., :size], chirp)


def calls_for(size: int, lines: int) -> list[tuple[int, int]]:
    """What `transform` asks of the hardware: pairs of a number of calls and their length."""
    if size.bit_count() == 1:
        return [(size.bit_length() - 1, lines * size // 2)]
    padded = _convolution_length(size)
    return [*2 * calls_for(padded, lines), (2, lines * size), (1, lines * padded)]


def _convolution_length(size: int) -> int:
    return 1 << (2 * size - 2).bit_length()


def _radix_2(hardware: Function, lines: Array, turn: int = -1) -> Array:
    """Each pass doubles the length of the transforms in the columns."""
    columns = lines[..., None, :]
    while columns.shape[-1] > 1:
        done, half = columns.shape[-2], columns.shape[-1] // 2
        twiddles = np.exp(turn * 1j * np.pi * np.arange(done) / done)[:, None]
        halves = _butterflies(hardware, columns[..., :half], columns[..., half:], twiddles)
        columns = np.concatenate(halves, axis=-2)
    return columns[..., 0]


def _times(hardware: Function, values: Array, factors: Array) -> Array:
    return _butterflies(hardware, np.zeros(()), values, factors)[0]


def _butterflies(hardware: Function, *arguments: Array) -> list[Array]:
    arrays = np.broadcast_arrays(*(each.astype(np.complex64) for each in arguments))
    return [each.reshape(arrays[0].shape) for each in hardware([a.ravel() for a in arrays])]


@dataclass(frozen=True)
class _Transform(Routine):
    axes: tuple[int, ...]

    def on_cpu(self, engine: str) -> Method:
        return Method("SciPy's FFT", self._with_scipy)

    def on_gpu(self, cupy: ModuleType, number: int) -> Method:
        return Method("cuFFT", lambda arguments: [cupy.fft.fftn(arguments[0], axes=self.axes)])

    def hardware(self) -> Graph:
        return butterfly_graph()

    def on_fpga(self, hardware: Function) -> Function:
        return partial(self._with_butterflies, hardware)

    def _with_scipy(self, arguments: Sequence[Array]) -> list[Array]:
        """The copy keeps the order in memory: SciPy transposes a few lines at a time itself."""
        own = arguments[0].copy(order="K")
        return [scipy.fft.fftn(own, axes=self.axes, overwrite_x=True, workers=1)]

    def _with_butterflies(self, hardware: Function, arguments: Sequence[Array]) -> list[Array]:
        (values,) = arguments
        for axis in self.axes:
            values = transform(hardware, values.swapaxes(axis, -1)).swapaxes(axis, -1)
        return [values]


class _Batches(Stage):
    """Transforms of the entries of `source` along its first axis, so many to a job."""

    def __init__(self, name: str, source: Array, target: Array, entries: int) -> None:
        self._source, self._target = source, target
        self._entries = entries = min(entries, len(source))
        job_bytes = 2 * source[:entries].nbytes
        key = f"fft {source.shape[1:]} {entries}"
        count = ceil_div(len(source), entries)
        super().__init__(name, count, key, job_bytes, cpu_batch=max(1, _CPU_BYTES // job_bytes))
        self.routine = _Transform(tuple(range(1, source.ndim)))

    def calls(self, jobs: range) -> list[Task]:
        part = slice(jobs.start * self._entries, jobs.stop * self._entries)
        return [Task([self._source[part]], lambda done: np.copyto(self._target[part], done[0]))]

    def hardware_calls(self, jobs: int) -> list[tuple[int, int]]:
        points = jobs * self._entries * self._source[0].size
        sizes = self._source.shape[1:]
        return [pair for size in sizes for pair in calls_for(size, points // size)]


class Fft3d(Workload):
    """`blocks` is the planes in a job of the first stage, and the lines in one of the second."""

    name = "fft3d"

    def __init__(self, values: Array, blocks: Sequence[int] | None = None) -> None:
        planes, lines = blocks or (1, _LINES)
        self._result = np.zeros(values.shape, values.dtype)
        through = self._result.reshape(len(values), -1).T
        self.stages = [
            _Batches("2D FFTs", values, self._result, planes),
            _Batches("1D FFTs", through, through, lines),
        ]
        self.stages[0].is_last = False
        self.notes = [f"A job is {planes:,} of the planes, and then {lines:,} of the lines."]

    def results(self) -> list[Array]:
        return [self._result]
