"""Ridge classifiers on a Gram matrix, where one inverse also gives every leave-one-out score.

The objective is the SVM's with the squared error in place of the squared hinge.
"""

from dataclasses import replace

import numpy as np

from hybridnet_cli.features.rows import mean_over_copies, rows_of_copies
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.splits import Folds, class_weights

FEW_ROWS = 2500  # Up to this many rows, working on their Gram matrix pays.
RIDGES = 0.01, 0.1, 1, 10, 100  # to choose from, in units of `ridge_unit`
SEARCH_RIDGE = 0.03
LEAST_RIDGE = 1e-5  # of a row's squared length, to outweigh the rounding of the Gram matrix


def ridge_unit(gram: Array, copies: int) -> float:
    """The rows' variance, counted once for each copy of an image."""
    return copies * max(float(gram.diagonal().mean() - gram.mean()), 1e-4)


def solve(
    gram: Array, ridge: Array | float, targets: Array, folds: Folds
) -> tuple[Array, HeldOutScores]:
    """Each row's dual coefficients, and the images' scores when each group is left out in turn.

    `gram` and `targets` have a row for each of the consecutive copies of each image.
    """
    copies, system = len(gram) // len(folds), gram + 1
    system.flat[:: len(gram) + 1] += np.maximum(ridge, LEAST_RIDGE * gram.diagonal().mean())
    root = _inverse_root(system)
    coefficients, scores = root @ (root.T @ targets), np.empty_like(targets)
    for images in folds.leave_one_group_out():
        rows = rows_of_copies(images, copies).reshape(len(images), -1)
        own = (part := root[rows]) @ part.transpose(0, 2, 1)  # blocks of the inverse
        scores[rows] = targets[rows] - np.linalg.solve(own, coefficients[rows])
    tested = np.flatnonzero(folds.testable)
    scores = mean_over_copies(scores, len(folds))
    return coefficients, HeldOutScores(tested, scores[tested], folds.labels[tested])


def _inverse_root(matrix: Array) -> Array:
    """Overwrite a positive definite matrix with the upper triangular R for which RRᵀ inverts it.

    By halves, so that nearly all the work is matrix products: under half that of an inverse.
    """
    if len(matrix) <= 48:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix, upper=True))
        return matrix
    half = len(matrix) // 2
    first, second = _inverse_root(matrix[:half, :half]), matrix[half:, half:]
    link = first.T @ matrix[:half, half:]
    second -= link.T @ link
    matrix[:half, half:], matrix[half:, :half] = -(first @ link) @ _inverse_root(second), 0
    return matrix


def leave_one_out(gram: Array, folds: Folds) -> HeldOutScores:
    """Score a Gram matrix by leave-one-group-out ridge regression, as the search does."""
    copies = len(gram) // len(folds)
    folds = replace(folds, labels=np.unique(folds.labels, return_inverse=True)[1])
    targets = np.eye(folds.labels.max() + 1)[folds.labels.repeat(copies)]
    return solve(gram, SEARCH_RIDGE * ridge_unit(gram, copies), targets, folds)[1]


def fit_ridge(
    gram: Array, folds: Folds, balance: bool, c: float | None
) -> tuple[Array, float, HeldOutScores]:
    """The dual coefficients, C and the held-out scores of the SVM with a squared loss.

    Unless C is given, it is lowered for as long as the held-out squared error falls.
    """
    copies, weights = len(gram) // len(folds), class_weights(folds.labels, balance).astype(float)
    labels, signs = folds.labels.repeat(copies), 2 * np.eye(len(weights)) - 1
    tried = [c] if c else [float(f"{0.5 / (r * ridge_unit(gram, copies)):.2g}") for r in RIDGES]
    least = np.inf
    for each in tried:
        coefficients, found = solve(gram, 0.5 / (each * weights[labels]), signs[labels], folds)
        loss = np.square(found.scores - signs[found.labels]).sum(axis=1) @ weights[found.labels]
        if loss >= least:
            break
        least, best = loss, (coefficients, each, found)
    return best
