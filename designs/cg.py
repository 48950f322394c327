import numpy as np


def cg(a, b, tolerance):
    """Solves a @ x = b by conjugate gradients, for a symmetric, positive definite matrix."""
    x = np.zeros_like(b)
    residual, direction = b.copy(), b.copy()
    squared = residual @ residual
    enough = tolerance * tolerance * squared
    steps = 0
    while squared > enough and steps < 10 * len(b):
        product = a @ direction
        alpha = squared / (direction @ product)
        x += alpha * direction
        residual -= alpha * product
        before, squared = squared, residual @ residual
        direction[:] = residual + squared / before * direction
        steps += 1
    return x, steps


def inputs(size=256):
    """A random system whose eigenvalues lie between about 1 and 5."""
    random = np.random.default_rng(0)
    root = random.standard_normal((size, size))
    a = root @ root.T / size + np.eye(size)
    return a.astype(np.float32), random.standard_normal(size).astype(np.float32), 1e-5
