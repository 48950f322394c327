import numpy as np
from kernels import inc, peak, varied

from streamhw import Call, Chain

varied(np.arange(30, dtype=np.float32).reshape(10, 3) / 20, np.ones(4, np.float32))
chain = Chain([inc, peak], backend="cpu")
chain["x"] = np.arange(20, dtype=np.int8)
chain.run([Call(inc, "y", x="x"), Call(peak, "most", x="y")])
