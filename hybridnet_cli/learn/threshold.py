"""--min-recall: moving one class's threshold until it finds enough of its held-out images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.runtime.arrays import Array

MARGIN = 1e-4  # keeps the image that sets the threshold on the right side of it


@dataclass(frozen=True)
class Threshold:
    """`offset` is added to one class's score. The counts are of the held-out images."""

    index: int  # of the class
    recall: float  # that was asked for
    offset: float
    images: int  # of the class
    others: int
    false_alarms: int
    false_alarms_before: int  # with no offset
    accuracy: float | None = None

    @classmethod
    def fit(
        cls, held_out: HeldOutScores | None, classes: list[str], name: str, recall: float
    ) -> Self:
        """The least offset with which a *new* image of the class is found with this probability."""
        index = classes.index(name)
        if held_out is None or not (of_class := held_out.labels == index).any():
            raise HybridNetError(
                f"--min-recall: no image of {name!r} could be held out to set its threshold; the "
                "class needs two images or groups, or three for cross-validation, and a neural "
                "head needs a --validation above 0"
            )
        scores = held_out.scores.astype(float)
        leads = scores[:, index] - np.delete(scores, index, axis=1).max(axis=1)
        offset = max(0, round(MARGIN + highest_to_pass(-leads[of_class], 1 - recall), 6))
        alarms = (int(np.count_nonzero(leads[~of_class] + shift > 0)) for shift in (offset, 0))
        counts = int(of_class.sum()), int((~of_class).sum()), *alarms
        threshold = cls(index, recall, float(offset), *counts)
        accuracy = replace(held_out, scores=threshold.moved(scores)).accuracy
        return replace(threshold, accuracy=accuracy)

    @property
    def assured_recall(self) -> float:
        """The most that so few held-out images can vouch for."""
        return min(self.recall, self.images / (self.images + 1))

    def moved(self, scores: Array, way: int = 1) -> Array:
        """Scores N × classes with the offset, or with `way` −1 without it again."""
        moved = scores.copy()
        moved[:, self.index] += way * self.offset
        return moved


def highest_to_pass(values: Array, share: float) -> float:
    """The least of these that a new value exceeds with at most this probability, or else the most.

    A new value is as likely to fall in any of the n + 1 gaps between n held-out ones.
    """
    return float(np.sort(values)[-max(1, int(share * (len(values) + 1) + 1e-9))])
