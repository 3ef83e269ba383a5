"""The threshold of --min-recall, which favours one class until enough of its images are found."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, constant_like
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.validation.held_out import HeldOutScores

# Keeps the image that sets a threshold on the right side of it, despite rounding.
MARGIN = 1e-4


@dataclass(frozen=True)
class Threshold:
    """An offset that is added to one class's score. The counts are of the held-out images."""

    index: int  # of the class
    recall: float  # that was asked for
    offset: float
    images: int  # of the class
    others: int  # of the other classes
    false_alarms: int
    false_alarms_before: int  # without the offset
    accuracy: float | None = None

    @classmethod
    def fit(
        cls, held_out: HeldOutScores | None, classes: list[str], name: str, recall: float
    ) -> Self:
        """Find the smallest offset with which a new image of the class is found this often."""
        index = classes.index(name)
        if held_out is None or index not in held_out.labels:
            raise HybridNetError(
                f"--min-recall: no image of {quoted(name)} could be held out to set its "
                "threshold; the class needs two images or groups, or three for cross-validation, "
                "and a neural head needs a --validation above 0"
            )
        in_class = held_out.labels == index
        scores = held_out.scores.astype(float)
        margins = scores[:, index] - np.delete(scores, index, axis=1).max(axis=1)
        shortfall = conformal_limit(-margins[in_class], 1 - recall)
        offset = max(0, round(MARGIN + shortfall, 6))

        threshold = cls(
            index,
            recall,
            float(offset),
            images=int(in_class.sum()),
            others=int((~in_class).sum()),
            false_alarms=int(np.count_nonzero(margins[~in_class] + offset > 0)),
            false_alarms_before=int(np.count_nonzero(margins[~in_class] > 0)),
        )
        is_right = threshold.apply(scores).argmax(axis=1) == held_out.labels
        return replace(threshold, accuracy=float(is_right.mean()))

    @property
    def assured_recall(self) -> float:
        """The highest recall that so few held-out images can assure."""
        return min(self.recall, self.images / (self.images + 1))

    def apply(self, scores: Any) -> Any:
        """Add the offset to scores, images × classes, as arrays or tensors."""
        return scores + self._offsets(scores)

    def undo(self, scores: Any) -> Any:
        """Take the offset off again."""
        return scores - self._offsets(scores)

    def _offsets(self, scores: Any) -> Any:
        is_class = np.arange(scores.shape[-1]) == self.index
        return constant_like(scores, np.where(is_class, self.offset, 0))


def conformal_limit(values: Array, share: float) -> float:
    """Return the lowest of these values that a new one exceeds with at most this probability.

    A new value is equally likely to fall in any of the n + 1 gaps between n held-out ones. If
    there are too few values for so small a probability, the result is the highest.
    """
    rank = max(1, int(share * (len(values) + 1) + 1e-9))
    return float(np.sort(values)[-rank])
