"""The library's own loops and branches, inside a user's."""

import numpy as np
import pytest

from tests.frontend.program.harness import matches


def k_means(points, centres):
    while True:
        labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        sums = np.zeros_like(centres)
        np.add.at(sums, labels, points)
        counts = np.bincount(labels, minlength=len(centres))
        new = sums / np.maximum(counts, 1)[:, None]
        if np.linalg.norm(new - centres) < 1e-9:
            return labels, new
        centres = new


def clipped_means(points, centres):
    found = np.zeros(points.shape[1])
    for j, column in enumerate(points.T):
        for _ in range(3):
            keep = abs(column - np.median(column)) <= column.std()
            if keep.all():
                break
            column = column[keep]
        found[j] = np.sort(column).cumsum()[-1] / np.histogram(column, 3)[0].sum()
    return found


def leading_minors(points, centres):
    gram, total = np.cov(points.T), 0.0
    for k in range(1, len(gram) + 1):
        corner = gram[:k, :k]
        if np.linalg.det(corner) > 0.5:
            total += np.linalg.solve(np.linalg.cholesky(corner), centres[0, :k]).sum()
        else:
            total += np.linalg.matrix_power(corner, k).trace()
    return total


def spectra_of_prefixes(points, centres):
    peaks = np.zeros(len(centres))
    for k in range(len(centres)):
        peaks[k] = abs(np.fft.rfft(points[: 4 + k, 0])).max()
    return peaks, np.apply_along_axis(lambda row: row if row[0] > 0 else -row, 1, centres)


@pytest.mark.parametrize("program", [k_means, clipped_means, leading_minors, spectra_of_prefixes])
def test_programs_made_of_library_calls(program):
    rng = np.random.default_rng(3)
    calls = [
        (rng.normal(size=(n, d)), rng.normal(size=(k, d))) for n, k, d in ((9, 3, 2), (8, 2, 3))
    ]
    assert not matches(program, *calls, rtol=1e-11).program.fixed
