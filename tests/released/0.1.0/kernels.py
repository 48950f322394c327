import numpy as np

import streamhw
from streamhw import Param, Stream


@streamhw.kernel(x=Stream(np.int16), gain=Param(np.int16))
def scale(x, gain):
    return x * gain


@streamhw.kernel(x=Stream(np.int8))
def inc(x):
    return x + 1


@streamhw.kernel(x=Stream(np.int8))
def peak(x):
    return x.max()


@streamhw.kernel(x=Stream(np.float32, shape=(3,)), table=Param(np.float32, shape=(4,)))
def varied(x, table):
    """Has a node of every kind."""
    level = x.sum(axis=1)
    index = np.clip(level, 0, 3).astype(np.int8)
    counts = np.zeros(4, np.int16)
    np.add.at(counts, index, 1)
    _, held = streamhw.scan(lambda most, y: (np.maximum(most, y), most), 0.0, level)
    edges = np.cumsum(x, axis=1)[1:, ::-1] - x[:-1]
    return table[index] - level[0], counts, held[level > 0], edges, np.cumsum(index), level.mean()
