"""Row-wise work of each kind, on a matrix and a vector along its rows."""

import numpy as np


def softmax(x, w):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, w):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + w[0]


def centred(x, w):
    """In place, and the totals are a result too."""
    totals = x.sum(axis=-1, dtype=x.dtype)
    x -= totals[..., None] * w
    return totals


def peaks(x, w):
    """With no result for a point, and with the indices."""
    return (x * w).argmax(axis=-1)


def ranged(x, w):
    """Two totals at once, an operand for each row, and a statement between that is none of it."""
    first = x[..., 0].copy()
    low, high = x.min(-1), x.max(-1)
    flipped = w[::-1].copy()
    above = x - low[..., None] > (high - first)[..., None]
    return above, np.where(above, x, flipped) + np.arange(x.shape[-1], dtype=x.dtype), first


def complex_rows(x, w):
    z = (x + w * np.complex64(1j)).astype(np.complex64)
    z -= z.sum(-1, keepdims=True)
    return z


def in_a_loop(x, w):
    """On a part of an array that the loop moves, and on one that it rebinds."""
    y = x.copy()
    for k in range(1, 3):
        y[k:] -= y[k:].max(-1, keepdims=True)
    for _ in range(3):
        x = x + x.min(-1, keepdims=True)
    return x, y


ALL = softmax, layer_norm, centred, peaks, ranged, complex_rows, in_a_loop


def inputs(shape, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    return tuple((9 * random.normal(size=each)).astype(dtype) for each in (shape, shape[-1:]))


def calls(rank, count, longest, dtype=np.float32, seed=0):
    """Rows that are shorter than a beat, no multiple of one, and too long; and no rows."""
    random = np.random.default_rng(seed)
    for number in range(count):
        shape = *random.integers(2, 6, rank - 1), int(random.integers(2, longest + 3))
        yield inputs(shape, dtype, number)
    for shape in ((0, 3), (3, 0), (1, longest), (70, 1)):
        yield inputs((*[1] * (rank - 2), *shape), dtype)
