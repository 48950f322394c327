"""A kernel for each idiom, from which an FPGA's profile is made."""

import numpy as np

from streamhw.frontend import Param, Stream, kernel

_VALUES, _KEYS = Stream(np.float32), Stream(np.uint8)
_SIDE = 4
_ROWS, _TILE = Stream(np.float32, (_SIDE,)), Param(np.float32, (_SIDE, _SIDE))


@kernel(a=_VALUES, b=_VALUES)
def stream(a, b):
    return a + b


@kernel(index=_KEYS, table=Param(np.float32, (256,)))
def gather(index, table):
    return table[index]


@kernel(index=_KEYS, value=_VALUES)
def scatter(index, value):
    bins = np.zeros(256, np.float32)
    np.add.at(bins, index, value)
    return bins


@kernel(tiles=Stream(np.float32, (_SIDE, _SIDE)))
def transpose(tiles):
    return tiles.transpose(0, 2, 1)


@kernel(a=_VALUES)
def reduction(a):
    return a.sum()


@kernel(a=_VALUES)
def stencil(a):
    return a[:-2] + a[2:]


@kernel(rows=_ROWS, vector=Param(np.float32, (_SIDE,)))
def matvec(rows, vector):
    return rows @ vector


@kernel(rows=_ROWS, tile=_TILE)
def matmul(rows, tile):
    return rows @ tile


KERNELS = (stream, gather, scatter, transpose, reduction, stencil, matvec, matmul)
MULTIPLY_ADDS = _SIDE * _SIDE
