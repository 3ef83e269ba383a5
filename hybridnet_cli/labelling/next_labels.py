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


def next_to_label(
    labelled: Array, labels: Array, pool: Array, count: int
) -> tuple[list[int], Array]:
    """Choose `count` images of the pool, and return their indices and their likeliest classes.

    `labelled` and `pool` are embeddings of unit length, and `labels` are the class indices of the
    former. The best choice comes first. Until two classes have labels, every class is −1.
    """
    labelled = _with_offset(labelled)
    pool = _with_offset(pool)
    weight_covariance = NOISE_VARIANCE * inverse(labelled.T @ labelled, NOISE_VARIANCE)

    guesses = np.full(len(pool), -1)
    if labels.max(initial=0) > 0:
        targets = np.eye(labels.max() + 1)[labels]
        weights = weight_covariance @ (labelled.T @ targets)
        guesses = (pool @ weights).argmax(axis=1)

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
    return chosen, guesses[chosen]


def _with_offset(embeddings: Array) -> Array:
    """Append the constant feature that adds KERNEL_OFFSET to the product of any two embeddings."""
    return np.pad(embeddings, [(0, 0), (0, 1)], constant_values=KERNEL_OFFSET**0.5)
