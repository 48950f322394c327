import numpy as np


def heat(steps, alpha, u):
    """The heat equation on a plate, by explicit time steps, with its edges held."""
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre
        u[1:-1, 1:-1] = centre + alpha * laplacian


def inputs(size=256, steps=100):
    """A cold plate with one hot edge. The steps are stable for an `alpha` up to 1/4."""
    u = np.zeros((size, size), np.float32)
    u[0] = 100
    return steps, 0.2, u
