"""Ridge classifiers on a Gram matrix, where one inverse also gives every leave-one-out score.

The objective is the SVM's with the squared error in place of the squared hinge.
"""

from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.features.rows import mean_over_copies, rows_of_copies
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.splits import Folds, class_weights

FEW_ROWS = 2500  # Up to this many rows, working on their Gram matrix pays.
RIDGES = 0.01, 0.1, 1, 10, 100  # to choose from, in units of the rows' variance
WEIGHING_RIDGE = 0.03
LEAST_RIDGE = 1e-5  # of a row's squared length, to outweigh the rounding of the Gram matrix


@dataclass(frozen=True)
class Ridge:
    coefficients: Array  # rows × classes. The bias is the weight of a constant feature of 1.
    c: float
    held_out: HeldOutScores

    def scores(self, gram: Array) -> Array:
        """From new images' products with the training rows."""
        return (gram + 1) @ self.coefficients


def variance_of(gram: Array) -> float:
    """The rows' mean squared distance from their mean."""
    return max(float(gram.diagonal().mean(dtype=float) - gram.mean(dtype=float)), 1e-4)


def inverse(gram: Array, ridge: Array | float) -> Array:
    """Of a Gram matrix with `ridge` added to its diagonal, in float64."""
    root = _root_of_inverse(gram.astype(float), ridge)
    return root @ root.T


def solve(
    gram: Array, ridge: Array | float, targets: Array, folds: Folds
) -> tuple[Array, HeldOutScores]:
    """Each row's dual coefficients, and the images' scores when each group is left out in turn.

    `gram` and `targets` have a row for each of the consecutive copies of each image.
    """
    root = _root_of_inverse(np.add(gram, 1, dtype=float), ridge)  # The 1 is the bias's feature.
    coefficients = root @ (root.T @ targets)
    scores = np.empty_like(targets)
    for groups in folds.leave_one_group_out():
        rows = rows_of_copies(groups, len(gram) // len(folds)).reshape(len(groups), -1)
        # A group's residuals without it are its coefficients over its block of the inverse.
        root_rows = root[rows]
        blocks = root_rows @ root_rows.transpose(0, 2, 1)
        scores[rows] = targets[rows] - np.linalg.solve(blocks, coefficients[rows])
    tested = np.flatnonzero(folds.testable)
    scores = mean_over_copies(scores, len(folds))
    return coefficients, HeldOutScores(tested, scores[tested], folds.labels[tested])


def _root_of_inverse(gram: Array, ridge: Array | float) -> Array:
    gram.flat[:: len(gram) + 1] += np.maximum(ridge, LEAST_RIDGE * gram.diagonal().mean())
    return _invert_by_halves(gram)


def _invert_by_halves(matrix: Array) -> Array:
    """Overwrite a positive definite matrix with the upper triangular R for which RRᵀ inverts it.

    By halves, so that nearly all the work is matrix products: under half that of an inverse.
    """
    if len(matrix) <= 48:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix, upper=True))
        return matrix
    half = len(matrix) // 2
    first, second = _invert_by_halves(matrix[:half, :half]), matrix[half:, half:]
    link = first.T @ matrix[:half, half:]
    second -= link.T @ link
    matrix[:half, half:] = -(first @ link) @ _invert_by_halves(second)
    matrix[half:, :half] = 0
    return matrix


def leave_one_out(gram: Array, folds: Folds) -> HeldOutScores:
    """Score a Gram matrix by ridge regression, leaving out one group at a time."""
    folds = replace(folds, labels=np.unique(folds.labels, return_inverse=True)[1])
    targets = np.eye(folds.labels.max() + 1)[folds.labels]
    return solve(gram, WEIGHING_RIDGE * variance_of(gram), targets, folds)[1]


def fit_ridge(gram: Array, folds: Folds, balance: bool, c: float | None) -> Ridge:
    """The SVM with a squared loss. Unless given, C is lowered while the held-out error falls."""
    copies, weights = len(gram) // len(folds), class_weights(folds.labels, balance).astype(float)
    labels, signs = folds.labels.repeat(copies), 2 * np.eye(len(weights)) - 1
    unit, least = copies * variance_of(gram), np.inf
    for tried in [c] if c else [float(f"{0.5 / (ridge * unit):.2g}") for ridge in RIDGES]:
        coefficients, held_out = solve(gram, 0.5 / (tried * weights[labels]), signs[labels], folds)
        errors = np.square(held_out.scores - signs[held_out.labels]).sum(axis=1)
        if (loss := errors @ weights[held_out.labels]) >= least:
            break
        least, best = loss, Ridge(coefficients, tried, held_out)
    return best
