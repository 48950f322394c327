# Extracted by streamhw from plain.py:5: return a * b + 2 * a
# Pass each array flat, with ravel().
import numpy as np

import streamhw
from streamhw import Param, Stream


@streamhw.kernel(
    a=Stream(np.float32),
    b=Stream(np.float32),
)
def step_line5(a, b):
    return a * b + 2 * a
