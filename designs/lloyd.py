import numpy as np


def lloyd(points, centres, most_steps):
    """K-means by Lloyd's algorithm: moves the centres until no point changes its cluster."""
    nearest = np.full(len(points), -1)
    for _ in range(most_steps):
        distances = np.sum((points[:, None, :] - centres) ** 2, axis=2)
        before, nearest = nearest, distances.argmin(axis=1)
        if np.all(nearest == before):
            break
        members = (nearest == np.arange(len(centres))[:, None]).astype(points.dtype)
        counts = members.sum(axis=1, keepdims=True)
        centres[:] = np.where(counts > 0, members @ points / np.maximum(counts, 1), centres)
    return nearest


def inputs(size=2000, clusters=8, features=16):
    """Points around a few random means. The first points serve as the first centres."""
    random = np.random.default_rng(0)
    means = random.uniform(-3, 3, (clusters, features))
    points = means[random.integers(clusters, size=size)] + random.standard_normal((size, features))
    return points.astype(np.float32), points[:clusters].astype(np.float32), 100
