"""Blocked matrix multiplication: a primitive job adds A[i, l] @ B[l, j] to C[i, j]."""

import math
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import product
from types import ModuleType

import numpy as np

from streamhw.frontend import Param, Stream, kernel, trace
from streamhw.ir.graph import Graph
from streamhw.tools.distribute.jobs import Array, Function, Method, Routine, Stage, Task, Workload
from streamhw.util.integers import ceil_div

#: The side of the matrix that the hardware holds, and by default of a block.
TILE = 64
#: Multiply-adds in a CPU's batch: a few seconds at most, so that Ctrl-C is answered.
_CPU_BATCH = 1 << 36
#: Rows of C under one lock.
_BAND = 64

Box = tuple[range, ...]


@kernel(rows=Stream(np.float32, (TILE,)), tile=Param(np.float32, (TILE, TILE)))
def tile_product(rows: Array, tile: Array) -> tuple[Array]:
    return (rows @ tile,)


@cache
def _tile_graph() -> Graph:
    return trace(tile_product)


def _product(arguments: Sequence[Array]) -> list[Array]:
    return [arguments[0] @ arguments[1]]


class _Product(Routine):
    def on_cpu(self, engine: str) -> Method:
        return Method("BLAS", _product)

    def on_gpu(self, cupy: ModuleType, number: int) -> Method:
        gemm = import_module("cupy.cublas").gemm

        def single_precision(arguments: Sequence[Array]) -> list[Array]:
            """With CUPY_TF32 set, `@` would keep only 11 bits of each factor."""
            a, b = arguments
            return [gemm("N", "N", a, b, out=cupy.empty((len(a), b.shape[1]), a.dtype))]

        return Method("cuBLAS", single_precision)

    def hardware(self) -> Graph:
        return _tile_graph()

    def on_fpga(self, hardware: Function) -> Function:
        return partial(_by_tiles, hardware)


def _by_tiles(hardware: Function, arguments: Sequence[Array]) -> list[Array]:
    """Padded with zeros to whole tiles."""
    a, b = arguments
    columns = b.shape[1]
    a = np.pad(a, [(0, 0), (0, -a.shape[1] % TILE)])
    b = np.pad(b, [(0, -side % TILE) for side in b.shape])
    c = np.zeros((len(a), b.shape[1]), np.float32)
    for inner, column in product(*(range(0, side, TILE) for side in b.shape)):
        across, down = slice(inner, inner + TILE), slice(column, column + TILE)
        c[:, down] += hardware([a[:, across], b[across, down]])[0]
    return [c[:, :columns]]


def boxes(jobs: range, grid: tuple[int, ...]) -> Iterator[Box]:
    """The fewest boxes that cover a run of a grid's cells, which are numbered row by row."""
    if len(grid) == 1:
        yield (jobs,)
        return
    inner = math.prod(grid[1:])
    start = jobs.start
    while start < jobs.stop:
        row, offset = divmod(start, inner)
        if not offset and (rows := (jobs.stop - start) // inner):
            yield range(row, row + rows), *map(range, grid[1:])
            start += rows * inner
        else:
            part = range(offset, min(inner, jobs.stop - row * inner))
            yield from ((range(row, row + 1), *box) for box in boxes(part, grid[1:]))
            start += len(part)


class MatrixProduct(Stage, Workload):
    """C[M, N] = A[M, K] @ B[K, N] in single precision, with blocks of sides P, Q and R.

    Neighbouring jobs run as one larger product, so small blocks cost the libraries no speed.
    """

    def __init__(self, a: Array, b: Array, blocks: Sequence[int] | None = None) -> None:
        self._a, self._b = a, b
        self._sides = (len(a), b.shape[1], len(b))
        blocks = blocks or [min(TILE, ceil_div(side, 2)) for side in self._sides]
        self._blocks = tuple(map(min, blocks, self._sides))
        self._grid = tuple(
            ceil_div(s, block) for s, block in zip(self._sides, self._blocks, strict=True)
        )
        key = f"matmul {self._sides[1:]} {self._blocks}"
        cpu_batch = max(1, _CPU_BATCH // math.prod(self._blocks))
        super().__init__("matmul", math.prod(self._grid), key, cpu_batch=cpu_batch)
        self.routine, self.stages = _Product(), [self]
        self.notes = [
            "A job is a product of blocks with P, Q, R = {}, {}, {}.".format(*self._blocks)
        ]
        self._locks = [threading.Lock() for _ in range(0, len(a), _BAND)]

    def begin(self) -> None:
        self._c = np.zeros(self._sides[:2], np.float32)

    def results(self) -> list[Array]:
        return [self._c]

    def footprint(self, jobs: range) -> int:
        sides = [[part.stop - part.start for part in box] for box in self._slices(jobs)]
        return 4 * sum(m * k + k * n + m * n for m, n, k in sides)

    def calls(self, jobs: range) -> list[Task]:
        return [
            Task([self._a[i, inner], self._b[inner, j]], partial(self._update, i, j, inner))
            for i, j, inner in self._slices(jobs)
        ]

    def hardware_calls(self, jobs: int) -> list[tuple[int, int]]:
        return [
            (math.prod(ceil_div(p.stop - p.start, TILE) for p in parts), i.stop - i.start)
            for i, *parts in self._slices(range(jobs))
        ]

    def _slices(self, jobs: range) -> list[list[slice]]:
        return [
            [
                slice(cells.start * block, min(cells.stop * block, side))
                for cells, block, side in zip(box, self._blocks, self._sides, strict=True)
            ]
            for box in boxes(jobs, self._grid)
        ]

    def _update(self, i: slice, j: slice, inner: slice, results: list[Array]) -> None:
        if inner.stop - inner.start == self._sides[2]:
            self._c[i, j] = results[0]  # No other job has a term of these sums.
            return
        for band in range(i.start // _BAND, ceil_div(i.stop, _BAND)):
            start, stop = max(i.start, band * _BAND), min(i.stop, (band + 1) * _BAND)
            with self._locks[band]:
                self._c[start:stop, j] += results[0][start - i.start : stop - i.start]
