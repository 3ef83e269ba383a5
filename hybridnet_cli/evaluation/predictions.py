"""What a model says of some images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hybridnet_cli.images.labels.names import encode_labels
from hybridnet_cli.runtime.arrays import Array


@dataclass(frozen=True)
class Predictions:
    """`scores` is images × classes. `truth` has each image's own label, or an empty string.

    `attention`, if it was asked for, has weights images × cells under each view's name.
    """

    ids: list[str]
    classes: list[str]
    scores: Array
    truth: list[str]
    attention: dict[str, Array] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        """The best class of each image."""
        return [self.classes[best] for best in self.scores.argmax(axis=1)]

    def ranking(self, top: int) -> Array:
        """The indexes of each image's `top` best classes."""
        return np.argsort(-self.scores, axis=1, kind="stable")[:, :top]

    def mistakes(self) -> Array:
        """The rows that are wrong, first those where the best class leads the true one most."""
        truth = encode_labels(self.truth, self.classes)[0]
        own = np.where(truth < 0, self.scores.min(axis=1), self.scores[range(len(truth)), truth])
        wrong = np.flatnonzero((self.scores.argmax(axis=1) != truth) & [*map(bool, self.truth)])
        return wrong[np.argsort((own - self.scores.max(axis=1))[wrong], kind="stable")]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.ids] or parts
        return cls(
            [name for part in parts for name in part.ids],
            parts[0].classes,
            np.concatenate([part.scores for part in parts]),
            [name for part in parts for name in part.truth],
            {
                view: np.concatenate([part.attention[view] for part in parts])
                for view in parts[0].attention
                if all(view in part.attention for part in parts)
            },
        )
