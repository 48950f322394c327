import numpy as np
from kernels import inc, peak, scale

import streamhw

for step in range(12):
    scale(np.arange(40 * (1 + step % 3), dtype=np.int16), np.int16(step // 4))
    peak(inc(np.arange(50, dtype=np.int8)))
    streamhw.synchronise()
