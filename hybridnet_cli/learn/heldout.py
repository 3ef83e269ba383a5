"""Held-out scores: what a classifier said of images that it was not trained on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hybridnet_cli.features.rows import mean_over_copies
from hybridnet_cli.runtime.arrays import Array

SHARPNESS = 2


@dataclass(frozen=True)
class HeldOutScores:
    rows: Array  # the images that were scored
    scores: Array  # rows × classes
    labels: Array  # their true classes

    @classmethod
    def of_copies(cls, rows: Array, scores: Array, labels: Array) -> Self:
        """From the scores of each image's consecutive copies, which are averaged."""
        return cls(rows, mean_over_copies(scores, len(rows)), labels)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.scores.argmax(axis=1) == self.labels))

    @cached_property
    def losses(self) -> Array:
        """For each image, 1 less its true class's softmax share of the standardised scores.

        This moves with every image, unlike the mistakes, and does not favour smooth scores, unlike
        the squared error. Every class weighs the same, and its share of the images is taken off its
        scores, which are of targets 0 and 1. Else missing all of a rare class would cost little.
        """
        sizes = np.bincount(self.labels, minlength=self.scores.shape[1])
        scores = self.scores - sizes / sizes.sum()
        scores -= scores.mean(axis=1, keepdims=True)
        behind_best = scores - scores.max(axis=1, keepdims=True)
        odds = np.exp(SHARPNESS * behind_best / (scores.std() or 1))
        weights = sizes[sizes > 0].mean() / sizes[self.labels]
        return weights * (1 - odds[range(len(odds)), self.labels] / odds.sum(axis=1))

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def __str__(self) -> str:
        return f"loss {self.loss:.3f}, error {1 - self.accuracy:.1%}"
