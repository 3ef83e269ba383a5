"""What a model says of some images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.groups import join_names
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array

# The reasons that --reject and --min-probability give. Any other means that it could only guess.
UNFAMILIAR, UNSURE = ON_REQUEST = "unfamiliar", "unsure"


@dataclass(frozen=True)
class Predictions:
    """`scores` is images × classes. `truth` has each image's own label, or an empty string.

    `attention`, if it was asked for, has weights images × cells under each view's name.
    `probabilities` are calibrated, images × classes. `reasons`, if images could be turned away,
    says why each was, or is empty. `groups` has each image's group, and `trained_on` whether the
    model was trained on it. `notes` has the text of every warning.
    """

    ids: list[str]
    classes: list[str]
    scores: Array
    truth: list[str]
    attention: dict[str, Array] = field(default_factory=dict)
    probabilities: Array | None = None
    reasons: list[str] | None = None
    groups: list[str] | None = None
    trained_on: Array | None = None
    notes: list[str] = field(default_factory=list)

    def select(self, rows: Array) -> Self:
        """The predictions of some of the images."""

        def of(values: Any) -> Any:
            if isinstance(values, list):
                return [values[row] for row in rows]
            return None if values is None else values[rows]

        names = "ids", "scores", "truth", "probabilities", "reasons", "groups", "trained_on"
        attention = {view: of(weights) for view, weights in self.attention.items()}
        return replace(self, attention=attention, **{n: of(getattr(self, n)) for n in names})

    @property
    def labels(self) -> list[str]:
        """The best class of each image, or the empty string if the image was rejected."""
        pairs = zip(self.scores.argmax(axis=1), self.answered, strict=True)
        return [self.classes[best] if answered else "" for best, answered in pairs]

    @property
    def answered(self) -> Array:
        """For each image, whether it was not rejected."""
        return np.array([not reason for reason in self.reasons or [""] * len(self.ids)], bool)

    @property
    def sureness(self) -> Array:
        """The probability of each image's best class. With a threshold, another's may be higher."""
        assert self.probabilities is not None
        return self.probabilities[range(len(self.ids)), self.scores.argmax(axis=1)]

    def ranking(self, top: int) -> Array:
        """The indexes of each image's `top` best classes."""
        return np.argsort(-self.scores, axis=1, kind="stable")[:, :top]

    def mistakes(self) -> Array:
        """The rows that are wrong, first those where the best class leads the true one most."""
        truth = encode_labels(self.truth, self.classes)[0]
        own = np.where(truth < 0, self.scores.min(axis=1), self.scores[range(len(truth)), truth])
        wrong = np.flatnonzero(
            (self.scores.argmax(axis=1) != truth) & [*map(bool, self.truth)] & self.answered
        )
        return wrong[np.argsort((own - self.scores.max(axis=1))[wrong], kind="stable")]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.ids] or parts
        counts = [len(part.ids) for part in parts]
        reasons = join_names([part.reasons for part in parts], counts)
        groups = join_names([part.groups for part in parts], counts)
        known = [part.probabilities for part in parts if part.probabilities is not None]
        trained = [part.trained_on for part in parts if part.trained_on is not None]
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
            np.concatenate(known) if len(known) == len(parts) else None,
            None if reasons is None else reasons.tolist(),
            None if groups is None else groups.tolist(),
            np.concatenate(trained) if len(trained) == len(parts) else None,
        )
