"""Which labels and images look wrong, from the images' embedding."""

import numpy as np

from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE, inverse, solve
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds, class_weights, tested_indices

RIDGE = 0.3  # It is high, so that a wrong label cannot pull its neighbours along.
FOLDS = 10
NEIGHBOUR, COMPARED_IMAGES = 5, 3000


def held_out_scores(points: Array, folds: Folds) -> HeldOutScores:
    """By ridge regression without each image's group. Every class weighs the same.

    A large set is scored in folds, whose time grows only in step with the images.
    """
    weights = class_weights(folds.labels, balance=True)[folds.labels]
    targets = np.eye(folds.labels.max() + 1)[folds.labels]
    if len(points) <= MAX_GRAM_SIZE:
        return solve(points @ points.T, RIDGE / weights, targets, folds)[1]
    points, splits = np.pad(points, [(0, 0), (0, 1)], constant_values=1), folds.k_fold(FOLDS)
    scores = np.zeros_like(targets)
    for train, test in splits:
        weighted = points[train].T * weights[train]
        coefficients = inverse(weighted @ points[train], RIDGE) @ (weighted @ targets[train])
        scores[test] = points[test] @ coefficients
    rows = tested_indices(splits)
    return HeldOutScores(rows, scores[rows], folds.labels[rows])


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

    distance = np.sqrt(collect(distances, len(points), 256, "comparing images").clip(0))
    middle, high = np.quantile(distance, [0.5, 0.84])
    return (distance - middle) / max(high - middle, 0.025 * middle, 1e-6)
