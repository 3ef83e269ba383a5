"""This module chooses the images whose labels would tell the most about the others.

The model is a Gaussian process on the cosine of the images' embeddings. Each choice is the image
that most lowers the variance left at all unlabelled images.
"""

import numpy as np

from hybridnet_cli.learn.ridge import inverse
from hybridnet_cli.runtime.arrays import Array

# The variance of a label's noise. With more, a labelled image settles less about its neighbours.
NOISE_VARIANCE = 0.5
# This is added to every cosine. Without it, two classes of a centred set would seem to tell all
# about a third.
KERNEL_OFFSET = 0.3


def next_to_label(labelled: Array, pool: Array, count: int) -> list[int]:
    """Choose `count` images of the pool, and return their indices, the best first.

    `labelled` and `pool` are embeddings of unit length. The labels themselves do not matter.
    """
    pool = _with_offset(pool)
    weight_covariance = _weight_covariance(_with_offset(labelled))

    # The covariance of the pool's predictions, given the labels so far and the images chosen.
    covariance = (pool @ weight_covariance).astype(np.float32) @ pool.T
    chosen: list[int] = []
    for _ in range(min(count, len(pool))):
        label_variances = covariance.diagonal() + NOISE_VARIANCE
        gains = np.einsum("nm,nm->m", covariance, covariance) / label_variances
        gains[chosen] = -1
        best = int(gains.argmax())
        chosen.append(best)
        covariance -= np.outer(covariance[best], covariance[best] / label_variances[best])
    return chosen


def likeliest_classes(labelled: Array, labels: Array, others: Array) -> Array:
    """Return the class index that the same model gives each of the others."""
    labelled = _with_offset(labelled)
    targets = np.eye(labels.max() + 1)[labels]
    weights = _weight_covariance(labelled) @ (labelled.T @ targets)
    return (_with_offset(others) @ weights).argmax(axis=1)


def _weight_covariance(labelled: Array) -> Array:
    return NOISE_VARIANCE * inverse(labelled.T @ labelled, NOISE_VARIANCE)


def _with_offset(embeddings: Array) -> Array:
    """Append the constant feature that adds KERNEL_OFFSET to the product of any two embeddings."""
    return np.pad(embeddings, [(0, 0), (0, 1)], constant_values=KERNEL_OFFSET**0.5)
