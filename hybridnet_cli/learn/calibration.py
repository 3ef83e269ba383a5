"""Probabilities from a head's scores, by one temperature that is fitted to held-out scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.runtime.arrays import Array

SHARPNESS_RANGE = 1e-3, 1e3  # over the deviation of the held-out scores
# Label smoothing makes neural heads too modest. This suited their held-out images on real sets.
USUAL_SHARPNESS, USUAL_SPREAD = 1.8, 0.5  # The spread is that of its logarithm.
SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Calibration:
    sharpness: float  # the inverse of the temperature
    logarithmic: bool  # Scores that are probabilities already go in as their logarithms.
    # Of the held-out images: how many each class had, and its mean probability.
    class_sizes: list[int] | None = None
    mix: list[float] | None = None

    @classmethod
    def fit(cls, held_out: HeldOutScores, logarithmic: bool = False) -> Self:
        """Minimise the cross-entropy by bisection on its slope.

        A few images that are all right must not give certainty. For plain scores the targets allow
        for one more mistake, as in Platt scaling. Probabilities have a usual sharpness, as a prior.
        """
        logits = cls(1, logarithmic)._logits(held_out.scores)
        count, classes = logits.shape
        true = logits[range(count), held_out.labels]
        others = (logits.sum(axis=1) - true) / (classes - 1)
        target = np.sum(true if logarithmic else true + (others - true) / (count + 2))
        low, high = np.log(np.divide(SHARPNESS_RANGE, logits.std() or 1))
        for _ in range(30):
            middle = (low + high) / 2
            slope = np.exp(middle) * ((_softmax(np.exp(middle) * logits) * logits).sum() - target)
            if logarithmic:
                slope += (middle - np.log(USUAL_SHARPNESS)) / USUAL_SPREAD**2
            low, high = (middle, high) if slope < 0 else (low, middle)
        fitted = cls(float(f"{np.exp(middle):.4g}"), logarithmic)
        mix = fitted.probabilities(held_out.scores).mean(axis=0).clip(1e-6)
        sizes = np.bincount(held_out.labels, minlength=classes).tolist()
        return replace(fitted, class_sizes=sizes, mix=[float(f"{p:.3g}") for p in mix])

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
