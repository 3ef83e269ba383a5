"""Ridge regression on a Gram matrix, where one inverse also gives every leave-one-out score.

As a classifier, it has the SVM's objective with the squared error in place of the squared hinge.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from hybridnet_cli.features.vectors import indices_of_copies, mean_over_copies
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds, class_weights

# Up to this many feature vectors, it is quicker to work on their Gram matrix than on them.
MAX_GRAM_SIZE = 2500
# The ridge penalties to choose from, in units of the features' variance.
PENALTIES = 0.01, 0.1, 1, 10, 100
# The smallest penalty, as a share of a vector's squared length. It outweighs the rounding errors
# of a float32 Gram matrix.
MIN_PENALTY = 1e-5


@dataclass(frozen=True)
class Ridge:
    """A ridge regression in its dual form. The bias is the weight of a constant feature of 1."""

    coefficients: Array  # training vectors × outputs
    c: float  # the SVM's C, which is half the inverse of the penalty
    held_out: HeldOutScores
    offsets: Array  # that were taken off the targets

    @property
    def bias(self) -> Array:
        """Each output's score for a vector of zeros."""
        return self.coefficients.sum(axis=0) + self.offsets

    def scores(self, gram: Array) -> Array:
        """Score new images, from their products with the training vectors."""
        return (gram + 1) @ self.coefficients + self.offsets


def fit_ridge(gram: Array, targets: Targets, balance: bool, c: float | None) -> Ridge:
    """Regress on the targets. Unless C is given, it is lowered for as long as that helps."""
    folds = targets.folds
    copies = len(gram) // len(folds)
    encoded, offsets = targets.centred()
    weights = class_weights(folds.labels, balance).astype(float)[folds.labels]
    unit = copies * variance_of(gram)
    candidates = [c] if c else [float(f"{0.5 / (penalty * unit):.2g}") for penalty in PENALTIES]

    best_loss = np.inf
    for candidate in candidates:
        penalties = 0.5 / (candidate * weights.repeat(copies))
        coefficients, held_out = solve(gram, penalties, encoded.repeat(copies, axis=0), folds)
        errors = np.square(held_out.scores - encoded[held_out.indices]).sum(axis=1)
        loss = errors @ weights[held_out.indices]
        if loss >= best_loss:
            break
        best_loss = loss
        best = Ridge(
            coefficients, candidate, replace(held_out, scores=held_out.scores + offsets), offsets
        )
    return best


def solve(
    gram: Array, penalty: Array | float, encoded: Array, folds: Folds
) -> tuple[Array, HeldOutScores]:
    """Return the dual coefficients, and each image's scores when its group is left out.

    `gram` and `encoded` have a row for each of the consecutive augmented copies of each image.
    """
    copies = len(gram) // len(folds)
    root = _root_of_inverse(np.add(gram, 1, dtype=float), penalty)  # 1 is the bias's feature.
    coefficients = root @ (root.T @ encoded)

    scores = np.empty_like(encoded)
    for groups in folds.groups_by_size():
        indices = indices_of_copies(groups, copies).reshape(len(groups), -1)
        # Without a group, its residuals are its coefficients divided by its block of the inverse.
        root_rows = root[indices]
        blocks = root_rows @ root_rows.transpose(0, 2, 1)
        scores[indices] = encoded[indices] - np.linalg.solve(blocks, coefficients[indices])

    scores = mean_over_copies(scores, len(folds))
    tested = np.flatnonzero(folds.testable)
    return coefficients, HeldOutScores(tested, scores[tested], folds.labels[tested])


def variance_of(gram: Array) -> float:
    """Return the mean squared distance of a Gram matrix's vectors from their mean."""
    return max(float(gram.diagonal().mean(dtype=float) - gram.mean(dtype=float)), 1e-4)


def inverse(gram: Array, penalty: Array | float) -> Array:
    """Invert a Gram matrix with the penalty added to its diagonal, in float64."""
    root = _root_of_inverse(gram.astype(float), penalty)
    return root @ root.T


def _root_of_inverse(gram: Array, penalty: Array | float) -> Array:
    """Return the triangular R for which RRᵀ inverts the penalised matrix. `gram` is overwritten."""
    if not len(gram):
        return gram
    gram.flat[:: len(gram) + 1] += np.maximum(penalty, MIN_PENALTY * gram.diagonal().mean())
    # LAPACK works in place on the transpose, which is the same matrix in Fortran's order.
    factor, status = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError("the Gram matrix is not positive definite")
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
