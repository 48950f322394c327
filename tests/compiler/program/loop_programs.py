"""Loops as users write them. Each takes two matrices of one shape, a row, a column and indices."""

import numpy as np


def arguments(rows, columns, dtype=np.float64):
    """Small whole numbers, so that no sum depends on its order."""
    rng = np.random.default_rng([rows, columns])
    shapes = (rows, columns), (rows, columns), columns, rows
    arrays = (rng.integers(-9, 10, shape).astype(dtype) for shape in shapes)
    return *arrays, rng.integers(0, max(1, rows), rows)


def activation(a, b, x, y, at):
    for i in range(len(a)):
        y[i] = max(a[i] @ x, y[i]) * 2


def normalise(a, b, x, y, at):
    for i in range(len(a)):
        centred = a[i] - a[i].max()
        b[i] = centred / (1 + np.abs(centred).sum())


def running_scale(a, b, x, y, at):
    total = y[0]
    for i in range(len(a)):
        total = total * 0.5 + a[i].sum()
        b[i] = a[i] * total
    return total


def some_rows(a, b, x, y, at):
    for i in range(len(a)):
        largest = a[i].max()
        if largest > 8:
            a[i] /= largest


def first_row_apart(a, b, x, y, at):
    for i in range(len(a)):
        if i == 0:
            b[i] = x
        else:
            b[i] = a[i] - a[i - 1]


def one_behind(a, b, x, y, at):
    for i in range(1, len(a)):
        y[i] = a[i].sum()
        b[i] = y[i - 1] * x


def triangle(a, b, x, y, at):
    for i in range(len(a)):
        y[i] = a[i, :i].sum()
        b[i, :i] = 0


def gram(a, b, x, y, at):
    n = a.shape[1]
    out = np.zeros((n, n))
    for i in range(n):
        out[i, i:] = a[:, i] @ a[:, i:] / 3
    return out


def partly_filled(a, b, x, y, at):
    for i in range(len(a)):
        row = a[i] * 2
        row[:i] = 0
        y[i] = row.sum()


def work_array(a, b, x, y, at):
    for i in range(len(a)):
        x[:] = a[i] * 3
        b[i] = x - x.max()


def relax(a, b, x, y, at):
    for _ in range(len(x)):
        for i in range(1, a.shape[0] - 1):
            a[i] += a[i - 1] - a[i + 1]
            for j in range(1, a.shape[1]):
                a[i, j] = (a[i, j] + a[i, j - 1]) / 9


def chosen_rows(a, b, x, y, at):
    for i in range(len(a)):
        b[i, :3] = a[at[i], :3] - a[i, :3]


def along_rows(a, b, x, y, at):
    for i in range(a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] += 0.5 * a[i, j - 1]


def biquads(a, b, x, y, at):
    for channel in range(a.shape[1]):
        first = second = a.dtype.type(0)
        for t in range(a.shape[0]):
            out = a[t, channel] + first
            first = second - x[channel] / 16 * out
            second = a[t, channel] - 0.25 * out
            b[t, channel] = out


def two_rows_back(a, b, x, y, at):
    for t in range(len(a) - 3, -1, -1):
        b[t] = a[t] + 0.5 * b[t + 1] - 0.25 * b[t + 2]


def accumulate(a, b, x, y, at):
    for k in range(len(a)):
        x[:] += y[k] / 7 * a[k]


def smoothing(a, b, x, y, at):
    state = np.zeros(a.shape[1])
    for t in range(len(a)):
        state = 0.75 * state + a[t]
        b[t] = state
    return state


def rebound_twice(a, b, x, y, at):
    older, old = x * 0, x * 1
    for t in range(len(a)):
        older, old = old, a[t] + 0.5 * old - 0.25 * older
        b[t] = old


def three_loops(a, b, x, y, at):
    out = np.zeros((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] / 7 * b[j, k]
    return out


def tridiagonal(a, b, x, y, at):
    for j in range(1, a.shape[1]):
        a[:, j] = 1 / (30.5 - a[:, j - 1])
        b[:, j] = (b[:, j] - b[:, j - 1]) * a[:, j]
    for j in range(a.shape[1] - 2, -1, -1):
        b[:, j] -= a[:, j] * b[:, j + 1]


def all_but_one(a, b, x, y, at):
    """Each range of its loop gets a copy of the branch, with `rest` of another size."""
    for i in range(len(y)):
        if i != len(y) - 3:
            b[i, 0] = a[i].max() + a[i].min()
            rest = y[i:] + y[i - 1]
            y[i] = (rest - rest.max()).min()
