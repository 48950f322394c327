"""Stencils of each kind, in integer arithmetic, with inputs of any size."""

import numpy as np


def two_sweeps(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1] = a[1:-1, 1:-1] + a[1:-1, :-2] - a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        a[1:-1, 1:-1] = b[:-2, :-2] - b[2:, 2:] + b[1:-1, 1:-1]


def wide_line(steps, a, b):
    for _ in range(1, steps):
        b[5:-2] = a[:-7] + a[7:] - a[5:-2]
        a[1:] = b[:-1] + a[1:]
        a[0], a[-1] = a[1] + 3, a[-2]


def cube(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1, 1:-1] = a[2:, 1:-1, 1:-1] - a[:-2, 2:, :-2] + a[1:-1, :-2, 2:]
        a[1:] = b[:-1] + a[1:]


def swapped(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] - a[1:-1, 2:]
        a, b = b, a
    return a.copy()


def in_place(steps, a, b):
    """With a smaller array of coefficients, a table of them, and a scalar."""
    inner, weights = b[1:-1, 1:-1].copy(), b.ravel()[:2].copy()
    for _ in range(steps):
        a[1:-1, 1:-1] += inner * (a[:-2, 1:-1] + weights[0] * a[2:, :-2]) + np.int8(steps)
        a[:, 0] = a[:, 1]


def three_fields(steps, ex, ey):
    hz = ex + ey
    for _ in range(steps):
        ey[0] = 1
        ey[1:] -= hz[1:] - hz[:-1]
        ex[:, 1:] -= hz[:, 1:] - hz[:, :-1]
        hz[:-1, :-1] -= ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
    return hz


def wave(steps, u, before):
    for _ in range(steps):
        new = u.copy()
        new[1:-1] = u[2:] + u[:-2] - before[1:-1]
        before, u = u, new
    return u, before


def padded(steps, a, b):
    """A temporary that is larger than the arrays, and a mask."""
    mask = b > 0
    for _ in range(steps):
        around = np.pad(a, 1)
        a = np.where(mask, around[2:, 1:-1] + around[:-2, 2:], around[1:-1, :-2])
    return a


def written_as_loops(steps, a, b):
    for _ in range(steps):
        for i in range(2, a.shape[0]):
            for j in range(a.shape[1] - 1):
                b[i, j] = a[i - 2, j] + a[i, j + 1]
        a[:] = b


def edges(steps, a, b):
    """No time loop, a temporary that is read twice, and results of other shapes and types."""
    down = a[2:] - a[:-2]
    b[1:-1, 1:-1] = down[:, :-2] + down[:, 2:] + a[1:-1, 1:-1]
    return down[1:] > down[:-1]


def counting(steps, a, b):
    for step in range(2, steps):
        a[1:] += a[:-1] * (step % 3 == 0)
        b[a > b] = step


def escaping(steps, a, b):
    """Pointwise, under a mask, on complex numbers, and with the counter."""
    z, c = a.astype(np.complex64), b * np.complex64(0.25j)
    trips = np.zeros(a.shape, np.int32)
    for step in range(steps):
        is_near = z.real < 60
        trips[is_near] = step
        z[is_near] = z[is_near].conj() + c[is_near]
    return z, trips


RANKS = {
    counting: 1,
    escaping: 2,
    two_sweeps: 2,
    wide_line: 1,
    cube: 3,
    swapped: 2,
    in_place: 2,
    three_fields: 2,
    wave: 1,
    padded: 2,
    written_as_loops: 2,
    edges: 2,
}


def inputs(steps, shape, dtype=np.int16, seed=0):
    random = np.random.default_rng(seed)
    return steps, *((50 * random.normal(size=shape)).astype(dtype) for _ in range(2))


def example(function, dtype=np.int16):
    return inputs(9, (20, 17, 13)[: RANKS[function]], dtype)


def calls(rank, count, dtype=np.int16, seed=0):
    """Sizes that are empty, shorter than a beat, and no multiple of one."""
    random = np.random.default_rng(seed)
    for number in range(count):
        shape = random.integers(2, (60, 14, 9)[rank - 1], rank)
        yield inputs(int(random.integers(0, 9)), tuple(shape), dtype, number)
