"""What a model says of some images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from hybridnet_cli.data.groups import join_names
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.text import html_table

# The reasons that --reject and --min-probability give. Any other means that it could only guess.
UNFAMILIAR, UNSURE = ON_REQUEST = "unfamiliar", "unsure"
BY_IMAGE = "ids", "scores", "truth", "probabilities", "reasons", "groups", "trained_on", "points"
SHOWN_ROWS = 20  # in a notebook
ANOMALY = "anomaly"  # the label of an odd image of no known kind


def with_anomaly(classes: list[str]) -> list[str]:
    return classes if ANOMALY in classes else [*classes, ANOMALY]


@dataclass(frozen=True)
class GroupShare:
    """`count` images of the group got this label. The others estimate the class's true share."""

    group: str
    label: str  # empty for the images that got none
    count: int
    share: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Predictions:
    """`scores` is images × classes. `truth` has each image's own label, or an empty string.

    `attention`, if it was asked for, has weights images × cells under each view's name.
    `probabilities` are calibrated, images × classes. `reasons`, if images could be turned away,
    says why each was, or is empty. `groups` has each image's group, and `trained_on` whether the
    model was trained on it. `notes` has the text of every warning. `normal` is the good class, if
    the model has one. `points`, if asked for, has x and y of the strongest evidence, or −1.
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
    normal: str | None = None
    points: Array | None = None
    shares: list[GroupShare] | None = None  # by group and class, if they were asked for

    def __repr__(self) -> str:
        return f"<Predictions of {len(self.ids):,} images: {dict(Counter(self.labels))}>"

    def _repr_html_(self) -> str:
        columns = self.select(np.arange(min(len(self.ids), SHOWN_ROWS)))._columns()
        caption = f"{len(self.ids):,} images"
        if len(self.ids) > SHOWN_ROWS:
            caption += f", the first {SHOWN_ROWS}"
        return html_table([list(columns), *zip(*columns.values(), strict=True)], caption)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each image, or for each of any shares. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.shares or self._columns())

    def _columns(self) -> dict[str, Any]:
        columns = {"id": self.ids, "label": self.labels, "score": self.scores.max(axis=1)}
        optional = {"truth": self.truth, "reason": self.reasons, "group": self.groups}
        columns |= {name: values for name, values in optional.items() if any(values or ())}
        if self.points is not None:
            columns |= dict(zip("xy", self.points.T, strict=True))
        if self.probabilities is not None:
            names = (f"p({name})" for name in self.classes)
            columns |= dict(zip(names, self.probabilities.T, strict=True))
        return columns

    def with_unknown_as_anomaly(self) -> Self:
        """With a good class, `anomaly` is the right label for a class that the model lacks."""
        if not self.normal:
            return self
        known = {"", *self.classes}
        return replace(self, truth=[name if name in known else ANOMALY for name in self.truth])

    def select(self, rows: Array) -> Self:
        """The predictions of some of the images."""

        def of(values: Any) -> Any:
            if isinstance(values, list):
                return [values[row] for row in rows]
            return None if values is None else values[rows]

        attention = {view: of(weights) for view, weights in self.attention.items()}
        return replace(self, attention=attention, **{n: of(getattr(self, n)) for n in BY_IMAGE})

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
        truth = encode_labels(self.with_unknown_as_anomaly().truth, self.classes)[0]
        true = np.where(truth < 0, self.scores.min(axis=1), self.scores[range(len(truth)), truth])
        scored = self.answered & [*map(bool, self.truth)]
        wrong = np.flatnonzero((self.scores.argmax(axis=1) != truth) & scored)
        return wrong[np.argsort((true - self.scores.max(axis=1))[wrong], kind="stable")]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.ids] or parts

        def joined(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            if any(isinstance(value, list) for value in values):
                return cast(Array, join_names(values, [len(part.ids) for part in parts])).tolist()
            return None if any(value is None for value in values) else np.concatenate(values)

        views = [view for view in parts[0].attention if all(view in p.attention for p in parts)]
        attention = {view: np.concatenate([p.attention[view] for p in parts]) for view in views}
        return replace(parts[0], attention=attention, **{name: joined(name) for name in BY_IMAGE})
