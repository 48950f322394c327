# Extracted by streamhw from plain.py:10: a + 1
# Pass each array flat, with ravel().
import numpy as np

import streamhw
from streamhw import Param, Stream


@streamhw.kernel(
    a=Stream(np.float32),
)
def plain_line10_2(a):
    return a + 1
