"""Which images to label next: those that would tell the most about the others.

The model is a Gaussian process on the cosine of the images' embeddings. Each choice is the image
that most lowers the variance left at all unlabelled images.
"""

import numpy as np

from hybridnet_cli.learn.ridge import inverse
from hybridnet_cli.runtime.arrays import Array

NOISE = 0.5
# Added to every cosine. Else two classes of a centred set would seem to tell all about a third.
CONSTANT = 0.3


def next_to_label(known: Array, labels: Array, pool: Array, count: int) -> tuple[list[int], Array]:
    """Rows of the pool in order, and each one's likeliest class, or −1 if there is none yet.

    `known` and `pool` are embeddings of unit length, and `labels` class indexes of the first.
    """
    known = np.pad(known, [(0, 0), (0, 1)], constant_values=CONSTANT**0.5)
    pool = np.pad(pool, [(0, 0), (0, 1)], constant_values=CONSTANT**0.5)
    covariance = NOISE * inverse(known.T @ known, NOISE)
    guesses = np.full(len(pool), -1)
    if labels.max(initial=0) > 0:
        targets = np.eye(labels.max() + 1)[labels]
        guesses = (pool @ (covariance @ (known.T @ targets))).argmax(axis=1)
    left, chosen = (pool @ covariance).astype(np.float32) @ pool.T, list[int]()
    for _ in range(min(count, len(pool))):
        gains = np.einsum("nm,nm->m", left, left) / (left.diagonal() + NOISE)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        left -= np.outer(left[best], left[best] / (left[best, best] + NOISE))
    return chosen, guesses[chosen]
