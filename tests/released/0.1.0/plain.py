import numpy as np


def step(a, b):
    return a * b + 2 * a


a = np.ones(50_000, np.float32)
for _ in range(30):
    step(a, a + 1).sum()
