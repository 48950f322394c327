import numpy as np

import streamhw
from streamhw import Param, Stream


@streamhw.kernel(x=Stream(np.int32), gain=Param(np.int8))
def scaled(x, gain):
    return x * gain
