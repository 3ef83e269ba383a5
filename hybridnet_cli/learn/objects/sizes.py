"""What a box's size and shape say about its class. A crop that is stretched has lost both."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.runtime.arrays import Array

# The distributions are Student's, with heavy tails, since an object may be cut off by an edge.
DEGREES_OF_FREEDOM = 2
MIN_SPREAD = 0.1  # of the logarithms, as boxes are drawn and found only roughly


@dataclass(frozen=True)
class SizeModel:
    """For each class, the usual logarithms of a box's longer and shorter side."""

    centres: Array  # classes × 2
    spreads: Array  # of each side, for all the classes together

    @classmethod
    def fit(cls, boxes: Boxes, class_indices: Array) -> Self:
        """Measure the training boxes."""
        logs = _log_sides(boxes)
        classes = range(class_indices.max() + 1)
        centres = np.array([np.median(logs[class_indices == index], axis=0) for index in classes])
        return cls(centres, np.hypot((logs - centres[class_indices]).std(axis=0), MIN_SPREAD))

    def update(self, probabilities: Array, boxes: Boxes) -> Array:
        """Apply Bayes' rule to probabilities, boxes × classes. Each row keeps its sum."""
        deviations = (_log_sides(boxes)[:, None] - self.centres) / self.spreads
        distances = np.square(deviations).sum(axis=2)
        likelihoods = (1 + distances / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 2) / 2)
        posterior = probabilities.clip(1e-12) * likelihoods
        return posterior * (probabilities.sum(axis=1) / posterior.sum(axis=1))[:, None]


def _log_sides(boxes: Boxes) -> Array:
    return np.log(np.sort(boxes.sides.clip(1), axis=1))
