"""What a model says of some images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.arrays import Array


@dataclass(frozen=True)
class Predictions:
    """`scores` is images × classes. `truth` has each image's own label, or an empty string."""

    ids: list[str]
    classes: list[str]
    scores: Array
    truth: list[str]

    @property
    def labels(self) -> list[str]:
        """The best class of each image."""
        return [self.classes[best] for best in self.scores.argmax(axis=1)]

    def ranking(self, top: int) -> Array:
        """The indexes of each image's `top` best classes."""
        return np.argsort(-self.scores, axis=1, kind="stable")[:, :top]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            [name for part in parts for name in part.ids],
            parts[0].classes,
            np.concatenate([part.scores for part in parts]),
            [name for part in parts for name in part.truth],
        )
