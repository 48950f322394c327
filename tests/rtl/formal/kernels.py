import numpy as np

import streamhw
from streamhw import Stream


@streamhw.kernel(x=Stream(np.uint8))
def invert(x):
    return ~x


def mutated(verilog, old, new):
    assert old in verilog, f"the Verilog no longer has {old}"
    return verilog.replace(old, new)
