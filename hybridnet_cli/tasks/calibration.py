"""From a head's scores to probabilities: temperature scaling for classes, and Platt's for tags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.validation.held_out import HeldOutScores

# The inverse temperature stays in this range, in units of one over the scores' deviation.
SEARCH_RANGE = 1e-3, 1e3
# Label smoothing makes neural heads too modest. This inverse temperature suited their held-out
# images on real sets, so it is the centre of a log-normal prior with this deviation.
PRIOR_INVERSE_TEMPERATURE = 1.8
PRIOR_DEVIATION = 0.5
MIN_PROBABILITY = 1e-12
BISECTION_STEPS = 30
NEWTON_STEPS = 25
# In Platt scaling, the slope has a normal prior, in units of one over the scores' deviation. A
# narrower one steadies a rare tag's probabilities, and keeps those of an easy tag too modest.
PRIOR_SLOPE = 1.5
PRIOR_SLOPE_DEVIATION = 1.5
MIN_SLOPE = 0.01  # A higher score must never mean a lower probability.


@dataclass(frozen=True)
class Calibration:
    """Gives probabilities as the softmax of the scores times an inverse temperature."""

    inverse_temperature: float
    logarithmic: bool  # whether the scores are probabilities already, and go in as logarithms
    # For counting by group: each class's number of held-out images, and its mean probability.
    class_sizes: list[int] | None = None
    mix: list[float] | None = None

    @classmethod
    def fit(cls, held_out: HeldOutScores, logarithmic: bool = False) -> Self:
        """Find the temperature that minimises the cross-entropy of the held-out scores.

        A few images that are all right must not give certainty. So for plain scores, the targets
        allow for one more mistake, as in Platt scaling. For probabilities, a prior does that job.
        """
        logits = cls(1, logarithmic)._logits(held_out.scores)
        image_count, class_count = logits.shape
        target_logits = logits[range(image_count), held_out.labels]
        if not logarithmic:
            other_logits = (logits.sum(axis=1) - target_logits) / (class_count - 1)
            target_logits = target_logits + (other_logits - target_logits) / (image_count + 2)

        def slope_of_loss(log_factor: float) -> float:
            factor = np.exp(log_factor)
            expected_logits = (_softmax(factor * logits) * logits).sum(axis=1)
            slope = factor * np.sum(expected_logits - target_logits)
            if logarithmic:
                slope += (log_factor - np.log(PRIOR_INVERSE_TEMPERATURE)) / PRIOR_DEVIATION**2
            return slope

        # This is a bisection. Importing scipy.optimize for it would cost every run 13 MB and 0.1 s.
        low, high = np.log(np.divide(SEARCH_RANGE, logits.std() or 1))
        for _ in range(BISECTION_STEPS):
            best = (low + high) / 2
            if slope_of_loss(best) < 0:
                low = best
            else:
                high = best
        fitted = cls(float(f"{np.exp(best):.4g}"), logarithmic)

        mix = fitted.probabilities(held_out.scores).mean(axis=0).clip(1e-6)
        class_sizes = np.bincount(held_out.labels, minlength=class_count).tolist()
        return replace(
            fitted, class_sizes=class_sizes, mix=[float(f"{share:.3g}") for share in mix]
        )

    def probabilities(self, scores: Any) -> Any:
        """Convert scores, images × classes. An array gives float64, and a tensor gives a tensor."""
        if not isinstance(scores, np.ndarray):
            logits = scores.clamp(MIN_PROBABILITY).log() if self.logarithmic else scores
            return (logits * self.inverse_temperature).softmax(dim=-1)
        return _softmax(self._logits(scores))

    def _logits(self, scores: Array) -> Array:
        """Scale the scores, and shift each image's highest to 0 so that nothing overflows."""
        values = scores.astype(float)
        if self.logarithmic:
            values = np.log(values.clip(MIN_PROBABILITY))
        return self.inverse_temperature * (values - values.max(axis=1, keepdims=True))

    def describe(self) -> dict[str, Any]:
        """Return it as plain data. Files call the inverse temperature `sharpness`."""
        return {
            "sharpness": self.inverse_temperature,
            "logarithmic": self.logarithmic,
            "class_sizes": self.class_sizes,
            "mix": self.mix,
        }

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a calibration from the result of `describe`."""
        return cls(
            stored["sharpness"], stored["logarithmic"], stored.get("class_sizes"), stored.get("mix")
        )


def fit_platt(scores: Array, is_positive: Array) -> tuple[float, float]:
    """Return the slope and intercept that turn held-out scores into the logit of a probability.

    The targets allow for one more mistake on each side, so that a few images give no certainty.
    """
    positives = np.count_nonzero(is_positive)
    negatives = len(scores) - positives
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    deviation = scores.std() or 1
    inputs = np.column_stack([(scores - scores.mean()) / deviation, np.ones(len(scores))])
    precision = np.diag([PRIOR_SLOPE_DEVIATION**-2, 0])

    weights = np.array([0, np.log((positives + 1) / (negatives + 1))])
    for _ in range(NEWTON_STEPS):
        probabilities = sigmoid(inputs @ weights)
        gradient = inputs.T @ (probabilities - targets) + precision @ (weights - [PRIOR_SLOPE, 0])
        hessian = (inputs.T * (probabilities * (1 - probabilities))) @ inputs + precision
        weights -= np.linalg.solve(hessian, gradient).clip(-1, 1)

    slope = max(weights[0], MIN_SLOPE) / deviation
    return float(slope), float(weights[1] - slope * scores.mean())


def sigmoid(logits: Any) -> Any:
    """Turn an array or a tensor of logits into probabilities, without overflow."""
    return (1 + namespace(logits).tanh(logits / 2)) / 2


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits)
    return odds / odds.sum(axis=1, keepdims=True)
