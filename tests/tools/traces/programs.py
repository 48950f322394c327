import numpy as np

import streamhw
from streamhw import Stream
from tests.rtl.shell.kernels import scaled


@streamhw.kernel(key=Stream(np.uint8), weight=Stream(np.float16))
def weigh(key, weight):
    sums = np.zeros(16, np.float16)
    np.add.at(sums, key & 15, weight)
    return sums


def phases(steps):
    """Short calls and then long ones, and in the last third every update meets the one before."""
    random = np.random.default_rng(0)
    for step in range(steps):
        length = int(random.integers(10, 40) * (1 if step < steps // 2 else 8))
        scaled(np.ones(length, np.int32), step // 50 % 100)
        keys = random.integers(16 if 3 * step < 2 * steps else 1, size=length, dtype=np.uint8)
        weigh(keys, np.zeros(length, np.float16))
        streamhw.synchronise()
