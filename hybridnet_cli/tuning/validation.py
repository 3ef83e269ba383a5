"""How the search judges a Gram matrix: by the leave-one-out scores of a ridge classifier."""

from dataclasses import dataclass

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.heads import ridge

RIDGE = 0.03  # of the rows' variance
SHARPNESS = 2


@dataclass(frozen=True)
class Verdict:
    """Of the images whose class has another: each one's loss, and the share of mistakes."""

    losses: Array
    error: float

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def __str__(self) -> str:
        return f"loss {self.loss:.3f}, error {self.error:.1%}"


def leave_one_out(gram: Array, labels: Array) -> Verdict:
    """`gram` may have several consecutive rows an image; they are left out together.

    The loss is 1 less the true class's softmax share of the standardised scores. It moves with
    every image, unlike the mistakes, and does not favour smooth scores, unlike squared error.
    """
    copies = len(gram) // len(labels)
    labels = np.unique(labels, return_inverse=True)[1]
    targets = np.eye(labels.max() + 1)[labels.repeat(copies)]
    scores = ridge.solve(gram, RIDGE * ridge.spread(gram, copies), targets, copies)[1]
    judged = np.bincount(labels)[labels] > 1
    scores, truth = scores[judged], labels[judged]
    scores -= scores.mean(axis=1, keepdims=True)
    odds = np.exp(SHARPNESS * (scores - scores.max(axis=1, keepdims=True)) / (scores.std() or 1))
    losses = 1 - odds[range(len(truth)), truth] / odds.sum(axis=1)
    return Verdict(losses, float(np.mean(scores.argmax(axis=1) != truth)))
