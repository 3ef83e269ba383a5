"""Which labels and images look wrong, from the images' embedding."""

from dataclasses import replace
from math import ceil

import numpy as np

from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.ridge import FEW_ROWS, solve
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds, class_weights

RIDGE = 0.3  # It is high, so that a wrong label cannot pull its neighbours along.
NEIGHBOUR, COMPARED_IMAGES = 5, 3000


def held_out_scores(points: Array, folds: Folds) -> HeldOutScores:
    """By ridge regression without each image's group. Every class weighs the same.

    A large set is cut into parts, each of which is judged by itself.
    """
    weights = class_weights(folds.labels, balance=True)[folds.labels]
    targets = np.eye(folds.labels.max() + 1)[folds.labels]

    def of_part(rows: Array) -> HeldOutScores:
        gram, ridge = points[rows] @ points[rows].T, RIDGE / weights[rows]
        held_out = solve(gram, ridge, targets[rows], folds[rows])[1]
        return replace(held_out, rows=rows[held_out.rows])

    splits = folds.k_fold(ceil(len(points) / FEW_ROWS))
    if not splits:
        return of_part(np.arange(len(points)))
    # A class with one group is never judged, but every part must know it.
    lone = np.flatnonzero(~folds.testable)
    parts = [of_part(np.union1d(split.test, lone)) for split in splits]
    rows = np.concatenate([part.rows for part in parts])
    return HeldOutScores(rows, np.concatenate([part.scores for part in parts]), folds.labels[rows])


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
