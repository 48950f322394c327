"""Small kernels that between them need every stateful unit and accumulator."""

import numpy as np

import streamhw
from streamhw import Param, Stream

F32, I16, U8 = Stream(np.float32), Stream(np.int16), Stream(np.uint8)


@streamhw.kernel(x=I16, y=I16, a=Param(np.int16))
def products(x, y, a):
    return a * x + y * y, np.maximum(x * y, a * a * a + 1)


@streamhw.kernel(x=I16)
def window(x):
    return x[:-2] - x[2:], x[1::3], x[40:] + x[:-40]


@streamhw.kernel(x=I16)
def edges(x):
    y = np.zeros_like(x)
    y[1:-1] = x[:-2] + x[2:]
    return y, x * np.arange(len(x))


@streamhw.kernel(x=I16)
def filtered(x):
    kept = x[x > 0]
    return kept, np.cumsum(kept), np.maximum.accumulate(x)


@streamhw.kernel(x=I16)
def totals(x):
    return x.sum(), x.max(), x.argmin(), x.prod(dtype=np.int16), x + 1


@streamhw.kernel(x=Stream(np.float16))
def float_sum(x):
    return x.astype(np.float32).sum() * 3


@streamhw.kernel(x=Stream(np.float16), start=Param(np.float16))
def running(x, start):
    return streamhw.scan(lambda total, item: (total + item, total), start, x)


@streamhw.kernel(x=U8)
def checksum(x):
    table = (np.arange(256) * 167 % 251).astype(np.uint8)
    return streamhw.scan(lambda state, item: (table[state ^ item], state), np.uint8(0), x)


@streamhw.kernel(i=Stream(np.int8, shape=(2,)), table=Param(np.int16, shape=(20, 2)))
def gather(i, table):
    return (table * 3)[i, 1], table[i[:, 0]]


@streamhw.kernel(i=Stream(np.uint8, sample=(0, 5)))
def counts(i):
    return np.bincount(i, minlength=6)


@streamhw.kernel(i=Stream(np.uint8, sample=(0, 5)), w=Stream(np.float16))
def weights(i, w):
    bins = np.zeros(6, np.float16)
    np.add.at(bins, i, w)
    return bins


@streamhw.kernel(x=Stream(np.uint8, shape=(12, 12)))
def transposed(x):
    return x.transpose(0, 2, 1) + x, x.sum(axis=0), x.max()


@streamhw.kernel(rows=Stream(np.uint8, shape=(140,)))
def image(rows):
    return rows[2:, 2:] ^ rows[1:-1, 1:-1] ^ rows[:-2, :-2]


@streamhw.kernel(
    x=Stream(np.int16, shape=(3, 2), spread=0), a=Param(np.int16, (3,), spread=0), b=I16
)
def planes(x, a, b):
    y = x[:, :, 0] * a + x[:, :, 1] * b[:, None]
    return y[1:] - y[:-1], y.sum(axis=0)


@streamhw.kernel(x=I16, a=Param(np.int16))
def idle(x, a):
    return a * 2


@streamhw.kernel(x=Stream(np.int16, shape=(4,)), m=Param(np.int16, shape=(4, 3)))
def many_parameters(x, m):
    return (x @ m) * x[:, :3] + m[0]


@streamhw.kernel(x=I16, w=Param(np.int16, shape=(4,)))
def derived(x, w):
    return x + (w * w[::-1]).sum(dtype=np.int16) * w[0]


@streamhw.kernel(x=I16)
def padded(x):
    return np.pad(x, (0, 1)), np.pad(x, (2, 2)), np.pad(x, (0, 5)), np.pad(x, (3, 11))
