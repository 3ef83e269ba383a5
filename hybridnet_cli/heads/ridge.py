"""Ridge classifiers on a Gram matrix, where one inverse also gives every leave-one-out score.

The objective is the SVM's with the squared error in place of the squared hinge.
"""

from typing import Any

import numpy as np

from hybridnet_cli.arrays import Array

RIDGES = 0.01, 0.1, 1, 10, 100  # of the rows' variance


def spread(gram: Array, copies: int) -> float:
    """The rows' variance, counted once for each copy of an image: the unit of a ridge."""
    return copies * max(float(gram.diagonal().mean() - gram.mean()), 1e-4)


def solve(gram: Array, ridge: Array | float, targets: Array, copies: int) -> tuple[Array, Array]:
    """Each row's factors, and each image's scores when its consecutive rows are left out."""
    count = len(gram) // copies
    inverse = np.linalg.inv(gram + 1 + ridge * np.eye(len(gram)))
    factors = inverse @ targets
    own = inverse.reshape(count, copies, count, copies)[range(count), :, range(count)]
    residuals = np.linalg.solve(own, factors.reshape(count, copies, -1))
    return factors, targets[::copies] - residuals.mean(axis=1)


def fit(
    gram: Array, labels: Array, shares: Array, copies: int, c: float | None
) -> tuple[Array, dict[str, Any]]:
    """Factors and notes. Unless C is given, it falls while the leave-one-out squared error does."""
    signs = np.where(labels[:, None] == np.arange(labels.max() + 1), 1.0, -1.0)
    truth = labels[::copies]
    judged = np.bincount(truth)[truth] > 1
    tried = [c] if c else [float(f"{0.5 / (r * spread(gram, copies)):.2g}") for r in RIDGES]
    if c or not judged.any():
        return solve(gram, 0.5 / (tried[0] * shares), signs, copies)[0], {"c": tried[0]}
    least = np.inf
    for each in tried:
        factors, scores = solve(gram, 0.5 / (each * shares), signs, copies)
        loss = np.square(scores - signs[::copies]).sum(axis=1)[judged] @ shares[::copies][judged]
        if loss >= least:
            break
        accuracy = float(np.mean((scores.argmax(axis=1) == truth)[judged]))
        least, best = loss, (factors, {"c": each, "validation_accuracy": accuracy})
    return best
