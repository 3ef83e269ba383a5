"""Probabilities from a head's scores, by one temperature that is fitted to held-out scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.selection.heldout import HeldOutScores

SHARPNESS_RANGE = 1e-3, 1e3  # over the deviation of the held-out scores
SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Calibration:
    sharpness: float  # the inverse of the temperature
    logarithmic: bool  # Scores that are probabilities already go in as their logarithms.

    @classmethod
    def fit(cls, held_out: HeldOutScores, logarithmic: bool = False) -> Self:
        """Minimise the cross-entropy, whose slope rises with the sharpness, by bisection.

        As in Platt scaling, the targets allow for one mistake more than was seen. Otherwise a few
        images that are all right would give certainty.
        """
        logits = cls(1, logarithmic)._logits(held_out.scores)
        count, classes = logits.shape
        own = logits[range(count), held_out.labels]
        others = (logits.sum(axis=1) - own) / (classes - 1)
        target = np.mean(own + (others - own) / (count + 2))
        low, high = np.log(np.divide(SHARPNESS_RANGE, logits.std() or 1))
        for _ in range(30):
            middle = (low + high) / 2
            expected = (_softmax(np.exp(middle) * logits) * logits).sum(axis=1).mean()
            low, high = (middle, high) if expected < target else (low, middle)
        return cls(float(f"{np.exp(middle):.4g}"), logarithmic)

    def probabilities(self, scores: Array) -> Array:
        """float64 N × classes, in the order of the scores."""
        return _softmax(self._logits(scores))

    def _logits(self, scores: Array) -> Array:
        values = scores.astype(float)
        values = np.log(values.clip(SMALLEST_PROBABILITY)) if self.logarithmic else values
        return self.sharpness * (values - values.max(axis=1, keepdims=True))


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits)
    return odds / odds.sum(axis=1, keepdims=True)
