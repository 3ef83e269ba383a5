"""Which labels and images look wrong, from the images' embedding."""

import numpy as np

from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.ridge import FEW_ROWS, solve
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds, class_weights

RIDGE = 0.3  # It is high, so that a wrong label cannot pull its neighbours along.
FOLDS = 10  # for more than FEW_ROWS images
NEIGHBOUR, COMPARED_IMAGES = 5, 3000


def held_out_scores(points: Array, folds: Folds) -> HeldOutScores:
    """By ridge regression without each image's group. Every class weighs the same."""
    weights = class_weights(folds.labels, balance=True)[folds.labels]
    targets = np.eye(folds.labels.max() + 1, dtype=np.float32)[folds.labels]
    if len(points) <= FEW_ROWS:
        return solve((points @ points.T).astype(float), RIDGE / weights, targets, folds)[1]

    def sums(rows: Array) -> tuple[Array, Array]:
        weighted = with_bias(rows).T * weights[rows]
        return (weighted @ with_bias(rows)).astype(float), weighted @ targets[rows]

    def with_bias(rows: Array) -> Array:
        return np.pad(points[rows], [(0, 0), (0, 1)], constant_values=1)

    parts = [split.test for split in folds.k_fold(FOLDS)]
    tested = np.concatenate(parts)
    own = [sums(rows) for rows in (*parts, np.delete(np.arange(len(points)), tested))]
    products, matches = (np.sum(each, axis=0) for each in zip(*own, strict=True))
    products += RIDGE * np.eye(points.shape[1] + 1)
    scores = [
        with_bias(rows) @ np.linalg.solve(products - part[0], matches - part[1]).astype(np.float32)
        for rows, part in zip(parts, own, strict=False)
    ]
    return HeldOutScores(tested, np.concatenate(scores), folds.labels[tested])


def isolation(points: Array, seed: int) -> Array:
    """Each image's distance to its fifth nearest other, in robust deviations above the median.

    A few foreign images of one kind therefore do not hide each other.
    """
    others = points[sample(len(points), COMPARED_IMAGES, seed)]
    if len(others) < 4 * NEIGHBOUR:
        return np.zeros(len(points))

    def distances(rows: Array) -> Array:
        squares = np.square(others).sum(axis=1) - 2 * points[rows] @ others.T
        return np.partition(squares, NEIGHBOUR)[:, NEIGHBOUR] + np.square(points[rows]).sum(axis=1)

    found = np.sqrt(collect(distances, len(points), 256, "comparing images").clip(0))
    middle, high = np.quantile(found, [0.5, 0.84])
    return (found - middle) / max(high - middle, 0.025 * middle, 1e-6)
