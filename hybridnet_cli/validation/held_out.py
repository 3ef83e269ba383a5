"""Held-out scores: what a classifier said about images that it was not trained on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from hybridnet_cli.features.vectors import mean_over_copies
from hybridnet_cli.runtime.arrays import Array


@dataclass(frozen=True)
class HeldOutScores:
    """The scores of some training images, each from a classifier that had not seen its group."""

    indices: Array  # of the scored images, among the training images
    scores: Array  # images × outputs
    labels: Array  # each image's label in `Folds`, which for classes is its class index

    @classmethod
    def of_copies(cls, indices: Array, scores: Array, labels: Array) -> Self:
        """Average the scores of each image's augmented copies, which must be consecutive."""
        return cls(indices, mean_over_copies(scores, len(indices)), labels)

    def __len__(self) -> int:
        return len(self.indices)


class HeldOutAnomalies(NamedTuple):
    """The anomaly scores of the training images, each against the good images of other groups."""

    scores: Array
    groups: Array
    is_suspect: Array  # whether an image is labelled good, but looks faulty
