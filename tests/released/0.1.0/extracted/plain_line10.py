# Extracted by streamhw from plain.py:10: step(a, a + 1).sum()
# step_a_a is step(a, a + 1)
# Pass each array flat, with ravel().
import numpy as np

import streamhw
from streamhw import Param, Stream


@streamhw.kernel(
    step_a_a=Stream(np.float32),
)
def plain_line10(step_a_a):
    return step_a_a.sum()
